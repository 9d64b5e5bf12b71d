//! An FCS file as a table of scale values.

use std::ops::Range;
use std::sync::Arc;

use spotsne_core::Source;

use super::channels::{Channel, Scale};
use super::events::Events;
use super::spillover::read_spillover;
use super::write::AddedChannel;
use crate::table::spillover::Compensation;
use crate::table::{Batch, BatchVisitor, ChannelMetadata, Column, Content, Layout, Projection, ReadStats, TableFile};
use crate::typed_column::Scalar;
use crate::{Result, phrases};

pub struct FcsTable {
    events: Events,
    compensation: Option<Compensation>,
    layout: Layout,
}

impl FcsTable {
    pub fn open(source: Arc<dyn Source>) -> Result<Self> {
        let name = source.name().to_owned();
        let events = Events::open(source)?;
        let mut notices = Vec::from_iter(events.offset_notice.iter().map(|notice| format!("in {name}, {notice}")));
        let overruled = events.channels.iter().filter(|channel| channel.has_overruled_amplification);
        let overruled = phrases::format_list(overruled.map(|channel| &channel.name), 8);
        if !overruled.is_empty() {
            notices
                .push(format!("in {name}, $PnE is overruled for {overruled}: floating-point values are always linear"));
        }
        if events.keywords.get_number::<u64>("$NEXTDATA").is_some_and(|next| next > 0) {
            notices.push(format!("{name} holds more than one data set, and only the first is read"));
        }

        let spillover = read_spillover(&events.keywords, &events.channels);
        let matrix =
            spillover.as_ref().and_then(|it| it.interpretations.as_ref().ok()?.first()).filter(|it| !it.is_identity());
        let create_column = |channel: &Channel| Column {
            name: channel.name.clone(),
            marker: channel.marker.clone(),
            is_number: true,
            declared_role: channel.declared_role,
            channel: ChannelMetadata {
                has_spillover: matrix.is_some_and(|matrix| matrix.channel_names.contains(&channel.name)),
                ..channel.metadata.clone()
            },
        };
        let columns = events.channels.iter().map(create_column).collect();
        let layout = Layout {
            name,
            columns,
            row_count: events.count,
            content: Content::Channels,
            spillover,
            notices,
            ..Layout::default()
        };
        Ok(Self { events, compensation: None, layout })
    }

    /// A channel of another file that can hold the scale values of the channel `index`.
    pub fn describe_channel(&self, index: usize) -> AddedChannel {
        let channel = &self.events.channels[index];
        let (marker, needs_double) = (channel.marker.clone(), channel.needs_double());
        AddedChannel {
            marker,
            needs_double,
            ..AddedChannel::new(&channel.name, channel.convert_to_scale(channel.range))
        }
    }

    /// The values of `channels` in the events with these ascending indices, in row-major order.
    pub fn read_events(&self, events: &[u64], channels: &[usize]) -> Result<Vec<f64>> {
        let (width, mut selected) = (self.layout.columns.len(), Vec::with_capacity(events.len() * channels.len()));
        let capacity = Batch::compute_capacity(width) as u64;
        for batch in events.chunk_by(|event, next| event / capacity == next / capacity) {
            let values = self.read_scale_values(batch[0]..batch[batch.len() - 1] + 1)?;
            for offset in batch.iter().map(|event| (event - batch[0]) as usize * width) {
                selected.extend(channels.iter().map(|channel| values[offset + channel]));
            }
        }
        Ok(selected)
    }

    fn read_scale_values(&self, events: Range<u64>) -> Result<Vec<f64>> {
        let (mut values, channels) = (self.events.read_stored_values(events)?, &self.events.channels);
        let is_scaled = |&index: &usize| channels[index].scale != Scale::Linear { factor: 1.0 };
        let scaled_indices: Vec<_> = (0..channels.len()).filter(is_scaled).collect();
        for event in values.chunks_exact_mut(channels.len()) {
            scaled_indices.iter().for_each(|&index| event[index] = channels[index].convert_to_scale(event[index]));
        }
        if let Some(compensation) = &self.compensation {
            compensation.apply_to_events(&mut values, channels.len());
        }
        Ok(values)
    }
}

impl TableFile for FcsTable {
    fn get_layout(&self) -> &Layout {
        &self.layout
    }

    fn set_compensation(&mut self, compensation: Option<Compensation>) {
        self.compensation = compensation;
    }

    fn read(&self, span: Range<u64>, projection: &Projection, visit: BatchVisitor) -> Result<ReadStats> {
        let width = self.layout.columns.len();
        Batch::read_in_batches(span, Batch::compute_capacity(width), projection, visit, |events, batch| {
            let values = self.read_scale_values(events)?;
            for event in values.chunks_exact(width) {
                batch.values.extend(projection.numbers.iter().map(|&channel| event[channel]));
            }
            for (texts, &channel) in batch.metadata.iter_mut().zip(&projection.metadata) {
                let key = &self.events.channels[channel].key;
                for &value in values.iter().skip(channel).step_by(width) {
                    match key.get(&(value as u32)) {
                        _ if key.is_empty() => texts.push_number(value),
                        label => texts.push_category(label.map_or(Scalar::Null, |it| Scalar::Text(it.as_bytes()))),
                    }
                }
            }
            Ok(())
        })
    }
}
