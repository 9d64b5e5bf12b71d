//! The events of a file, as they are stored.

use std::ops::Range;
use std::sync::Arc;

use spotsne_core::Source;

use super::channels::{Channel, Storage};
use super::keywords::Keywords;
use super::segments::Segments;
use crate::number::{Kind, NumberType};
use crate::{Error, Result, read_bytes};

pub struct Events {
    source: Arc<dyn Source>,
    pub(super) keywords: Keywords,
    pub(super) channels: Vec<Channel>,
    pub(super) count: u64,
    /// Names the DATA offsets that were overruled, if any.
    pub(super) offset_notice: Option<String>,
    big_endian: bool,
    event_bytes: u64,
    offset: u64,
}

impl Events {
    pub fn open(source: Arc<dyn Source>) -> Result<Self> {
        let invalid = |problem| Error::invalid(source.name(), problem);
        let segments = Segments::read(&*source)?;
        let channels = Channel::read_all(&segments.keywords).map_err(invalid)?;
        let order = segments.keywords.get_text("$BYTEORD").unwrap_or_default().replace(' ', "");
        let big_endian = match order.as_str() {
            "1" | "1,2" | "1,2,3" | "1,2,3,4" | "1,2,3,4,5,6,7,8" => false,
            "2,1" | "3,2,1" | "4,3,2,1" | "8,7,6,5,4,3,2,1" => true,
            _ => return Err(invalid(format!("its $BYTEORD {order:?} is neither little- nor big-endian"))),
        };
        let event_bytes = channels.iter().map(|channel| channel.bytes as u64).sum();
        let (offset, count) = segments.locate_events(event_bytes).map_err(invalid)?;
        let offset_notice = segments.describe_overruled_offsets(offset..offset + count * event_bytes);
        Ok(Self {
            source,
            keywords: segments.keywords,
            channels,
            count,
            offset_notice,
            big_endian,
            event_bytes,
            offset,
        })
    }

    /// Returns the unscaled values of `events` in row-major order.
    pub fn read_stored_values(&self, events: Range<u64>) -> Result<Vec<f64>> {
        let index = |event: u64| self.offset + event * self.event_bytes;
        let bytes = read_bytes(&*self.source, index(events.start)..index(events.end))?;
        let mut values = Vec::with_capacity((events.end - events.start) as usize * self.channels.len());
        if self.channels.iter().all(|channel| channel.storage == Storage::Float && channel.bytes == 4) {
            NumberType { kind: Kind::F32, big_endian: self.big_endian }.decode(&bytes, &mut values);
            return Ok(values);
        }
        for mut event in bytes.chunks_exact(self.event_bytes as usize) {
            values.extend(self.channels.iter().map(|channel| {
                let word = event.split_off(..channel.bytes).unwrap_or_default().iter();
                let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
                let bits = if self.big_endian { word.fold(0, append) } else { word.rfold(0, append) };
                match channel.storage {
                    Storage::Integer { mask } => (bits & mask) as f64,
                    Storage::Float if channel.bytes == 4 => f32::from_bits(bits as u32).into(),
                    Storage::Float => f64::from_bits(bits),
                }
            }));
        }
        Ok(values)
    }
}
