//! Writes FCS 3.1 in parts: the HEADER with TEXT, ranges of events, and the end.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::channels::{Channel, EXACT_IN_F32, MAX_CHANNEL_COUNT, Scale};
use super::events::Events;
use super::keywords::Keywords;
use super::segments::{HEADER_BYTES, MAX_HEADER_OFFSET};
use crate::embedding::reserve_unique_name;
use crate::table::Batch;
use crate::{Error, Result};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AddedChannel {
    pub name: String,
    /// `$PnS`. May be empty.
    pub marker: String,
    /// An upper bound on the absolute values.
    pub range: f64,
    /// Whether f32 would round a value that must be exact.
    pub needs_double: bool,
    /// Whether it replaces a source channel of the same name. Otherwise it gets a name that is not taken.
    pub replaces: bool,
    /// The text that each code stands for. It is empty for numbers that are no measurements, and are thus not embedded
    /// when the file is read again.
    pub key: Option<BTreeMap<u32, String>>,
}

impl AddedChannel {
    pub fn new(name: &str, range: f64) -> Self {
        // $PnN may not hold a comma.
        Self { name: name.replace(',', " "), range, ..Self::default() }
    }

    /// Creates a channel of the integers from 0 to `max`.
    pub fn new_counter(name: &str, max: u64) -> Self {
        Self { needs_double: max >= EXACT_IN_F32, ..Self::new(name, max as f64 + 1.0) }
    }
}

/// Writes the channels of a source file, if there is one, and added ones.
///
/// All values become floats, since added ones are. Floats are linear, so log-amplified channels get their scale values.
pub struct FcsWriter {
    source: Option<Events>,
    added: Vec<AddedChannel>,
    /// The index of each added channel among all.
    added_indexes: Vec<usize>,
    width: usize,
    is_double: bool,
    /// The options that selected the events, if they are not all of the source's.
    pub row_selection: Option<Value>,
}

impl FcsWriter {
    /// The placeholder for a checksum that was not computed.
    pub const END: &[u8] = b"00000000";

    pub fn new(source: Option<Events>, mut added: Vec<AddedChannel>) -> Self {
        let own = source.as_ref().map_or(&[][..], |events| &events.channels);
        let reserved_names = added.iter().filter(|added| added.replaces).map(|added| &added.name);
        let mut names: HashSet<_> = own.iter().map(|channel| &channel.name).chain(reserved_names).cloned().collect();
        let (mut added_indexes, mut width) = (Vec::new(), own.len());
        for AddedChannel { name, replaces, .. } in &mut added {
            let replaced_index = own.iter().position(|channel| *replaces && channel.name == *name);
            added_indexes.push(replaced_index.unwrap_or(width));
            width += usize::from(replaced_index.is_none());
            if !*replaces {
                *name = reserve_unique_name(&mut names, name);
            }
        }
        let is_double = own.iter().any(Channel::needs_double) || added.iter().any(|added| added.needs_double);
        Self { source, added, added_indexes, width, is_double, row_selection: None }
    }

    fn get_value_bytes(&self) -> u64 {
        if self.is_double { 8 } else { 4 }
    }

    /// Returns all that comes before the events. `omitted_names` are the copied columns that have no channel.
    pub fn encode_header(&self, event_count: u64, omitted_names: &[String]) -> Result<Vec<u8>, String> {
        if self.width > MAX_CHANNEL_COUNT {
            return Err(format!("it would have {} channels, and the limit is {MAX_CHANNEL_COUNT}", self.width));
        }
        let mut keywords = self.build_keywords(event_count);
        if !omitted_names.is_empty() {
            keywords.set("SPOTSNE_OMITTED_COLUMNS", json!(omitted_names).to_string());
        }
        // Offsets have a fixed number of digits, so that setting them does not move DATA.
        let mut encode_text = |[first, last]: [u64; 2]| {
            keywords.set("$BEGINDATA", format!("{first:016}"));
            keywords.set("$ENDDATA", format!("{last:016}"));
            keywords.to_segment().ok_or("its keywords leave no character free to be the delimiter")
        };
        let first = HEADER_BYTES + encode_text([0, 0])?.len() as u64;
        if first > MAX_HEADER_OFFSET {
            return Err(format!("its keywords would take {first} bytes, and the limit is {MAX_HEADER_OFFSET}"));
        }
        let data = if event_count == 0 {
            [0, 0]
        } else {
            [first, first + event_count * self.width as u64 * self.get_value_bytes() - 1]
        };
        let [data_first, data_last] = if data[1] > MAX_HEADER_OFFSET { [0, 0] } else { data };
        let header = format!("FCS3.1    {HEADER_BYTES:8}{:8}{data_first:8}{data_last:8}{:8}{:8}", first - 1, 0, 0);
        Ok([header.into_bytes(), encode_text(data)?].concat())
    }

    fn build_keywords(&self, event_count: u64) -> Keywords {
        let mut keywords = self.source.as_ref().map_or_else(Keywords::default, |source| source.keywords.clone());
        for key in ["$BEGINANALYSIS", "$ENDANALYSIS", "$BEGINSTEXT", "$ENDSTEXT", "$NEXTDATA"] {
            keywords.set(key, "0");
        }
        if self.source.is_some() {
            // Analysis software identifies a sample by these, and would take the copy for its source.
            keywords.rename("$FIL", "SPOTSNE_SOURCE_FIL");
            keywords.rename("GUID", "SPOTSNE_SOURCE_GUID");
            keywords.set("$ORIGINALITY", "DataModified");
        }
        keywords.set("SPOTSNE_VERSION", env!("CARGO_PKG_VERSION"));
        if let Some(selection) = &self.row_selection {
            keywords.set("SPOTSNE_ROW_SELECTION", selection.to_string());
            self.source.iter().for_each(|source| keywords.set("SPOTSNE_SOURCE_TOT", source.count.to_string()));
        }
        for (index, added) in self.added_indexes.iter().zip(&self.added) {
            if let Some(key) = &added.key {
                keywords.set(format!("SPOTSNE_P{}_KEY", index + 1), json!(key).to_string());
            }
            if !added.marker.is_empty() {
                keywords.set(format!("$P{}S", index + 1), added.marker.as_str());
            }
        }
        let kind = if self.is_double { "D" } else { "F" };
        keywords.set("$BYTEORD", "1,2,3,4");
        keywords.set("$DATATYPE", kind);
        keywords.set("$MODE", "L");
        keywords.set("$PAR", self.width.to_string());
        keywords.set("$TOT", event_count.to_string());
        let key = |index: usize, suffix: &str| format!("$P{}{suffix}", index + 1);
        let mut replace = |key: String, value: &str, is_required: bool| {
            if is_required || keywords.get_text(&key).is_some() {
                keywords.set(key, value);
            }
        };
        for index in 0..self.width {
            replace(key(index, "B"), &(8 * self.get_value_bytes()).to_string(), true);
            replace(key(index, "E"), "0,0", true);
            replace(key(index, "DATATYPE"), kind, false);
        }
        let own = self.source.iter().flat_map(|source| &source.channels).enumerate();
        let logarithmic = own.filter(|(_, channel)| matches!(channel.scale, Scale::Logarithmic { .. }));
        let rescaled =
            logarithmic.map(|(index, channel)| (index, &channel.name, channel.convert_to_scale(channel.range)));
        let added = self.added_indexes.iter().zip(&self.added).map(|(&index, added)| (index, &added.name, added.range));
        for (index, name, range) in rescaled.chain(added) {
            replace(key(index, "N"), name, true);
            replace(key(index, "R"), &(range.ceil().max(1.0) as u64).to_string(), true);
            replace(key(index, "G"), "1", false);
        }
        keywords
    }

    /// The events of the source with these ascending indexes. `added` has the added channels of each in turn.
    pub fn encode_events(&self, source_rows: &[u64], added: &[f64]) -> Result<Vec<u8>, Error> {
        let own = self.source.as_ref().map_or(&[][..], |events| &events.channels);
        let mut bytes = Vec::with_capacity(source_rows.len() * self.width * self.get_value_bytes() as usize);
        let (mut event, mut added) = (vec![0.0; self.width], added.iter());
        let capacity = Batch::compute_capacity(self.width) as u64;
        for run in source_rows.chunk_by(|row, next| row / capacity == next / capacity) {
            let stored = self
                .source
                .as_ref()
                .map_or(Ok(Vec::new()), |source| source.read_stored_values(run[0]..run[run.len() - 1] + 1))?;
            for row in run {
                let stored = &stored[(row - run[0]) as usize * own.len()..];
                for ((value, channel), &stored) in event.iter_mut().zip(own).zip(stored) {
                    *value = if matches!(channel.scale, Scale::Linear { .. }) {
                        stored
                    } else {
                        channel.convert_to_scale(stored)
                    };
                }
                self.added_indexes.iter().zip(&mut added).for_each(|(&index, &value)| event[index] = value);
                if self.is_double {
                    bytes.extend(event.iter().flat_map(|value| value.to_le_bytes()));
                } else {
                    bytes.extend(event.iter().flat_map(|&value| (value as f32).to_le_bytes()));
                }
            }
        }
        Ok(bytes)
    }
}
