//! Copied columns as FCS channels: numbers as they are, and text as integer codes with a key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spotsne_core::Error;

use super::types::{TypeInference, parse_scalar};
use super::{EmbeddedRows, Embedding};
use crate::fcs::AddedChannel;
use crate::table::{ColumnOrigin, TextColumn, ValueType};
use crate::typed_column::compare_labels;

/// A key lives in TEXT, which must end within the first 100 MB and which readers load whole.
const MAX_KEY_BYTES: usize = 4 << 20;
/// What a key takes for each code, besides the label.
const KEY_ENTRY_BYTES: usize = 12;
const NULL_CODE: u32 = 0;

#[derive(Serialize, Deserialize)]
pub struct CopiedChannel {
    pub channel: AddedChannel,
    /// An index among the table's copied columns.
    column: usize,
    /// Unset if the channel holds the values themselves.
    codes: Option<BTreeMap<Vec<u8>, u32>>,
}

/// Returns the channels, and the names of the columns whose key would be too large. The codes are those of all inputs.
/// `has_input_channels` says that the file already has the columns that come from its inputs.
pub fn plan_copied_channels(
    embedding: &Embedding,
    has_input_channels: bool,
) -> Result<(Vec<CopiedChannel>, Vec<String>), Error> {
    let origins = &embedding.table.columns.metadata_origins;
    let is_added = |&column: &usize| !has_input_channels || origins[column] != ColumnOrigin::Input;
    let columns: Vec<_> = (0..origins.len()).filter(is_added).collect();
    let mut statistics = vec![ColumnStatistics::default(); columns.len()];
    if !columns.is_empty() {
        for part in embedding.read_all_parts() {
            let part = part?;
            statistics
                .iter_mut()
                .zip(&columns)
                .for_each(|(statistics, &column)| statistics.add(&part.metadata[column]));
        }
    }
    let (names, mut channels, mut omitted_names) = (embedding.list_metadata_names(), Vec::new(), Vec::new());
    for (column, statistics) in columns.into_iter().zip(statistics) {
        match statistics.create_channel(&names[column], column) {
            Some(mut copied) => {
                copied.channel.replaces = origins[column] == ColumnOrigin::Result;
                if matches!(origins[column], ColumnOrigin::SampleMetadata | ColumnOrigin::Result) {
                    copied.channel.key.get_or_insert_default();
                }
                channels.push(copied);
            }
            None => omitted_names.push(names[column].clone()),
        }
    }
    Ok((channels, omitted_names))
}

#[derive(Clone, Default)]
struct ColumnStatistics {
    inference: TypeInference,
    max_magnitude: f64,
    needs_double: bool,
    /// The distinct values, until their key is too large.
    codes: BTreeMap<Vec<u8>, u32>,
    key_bytes: usize,
}

impl ColumnStatistics {
    fn add(&mut self, column: &TextColumn) {
        self.inference.add(column);
        for (value_type, text) in column.iter_typed().filter(|(value_type, _)| *value_type != ValueType::Null) {
            let value = parse_scalar(value_type, text).to_f64();
            if value.is_finite() {
                self.max_magnitude = self.max_magnitude.max(value.abs());
                self.needs_double |= f64::from(value as f32) != value;
            }
            if self.key_bytes <= MAX_KEY_BYTES && !self.codes.contains_key(text) {
                self.codes.insert(text.to_vec(), NULL_CODE);
                self.key_bytes += text.len() + KEY_ENTRY_BYTES;
            }
        }
    }

    fn create_channel(mut self, name: &str, column: usize) -> Option<CopiedChannel> {
        if self.inference.is_exact_in_f64() {
            let channel = AddedChannel::new(name, self.max_magnitude + 1.0);
            let channel = AddedChannel { needs_double: self.needs_double, ..channel };
            return Some(CopiedChannel { channel, column, codes: None });
        }
        if self.key_bytes > MAX_KEY_BYTES {
            return None;
        }
        let mut entries: Vec<_> = self.codes.iter_mut().collect();
        entries.sort_unstable_by(|a, b| compare_labels(a.0, b.0));
        let mut channel = AddedChannel::new_counter(name, entries.len() as u64);
        for ((label, code), rank) in entries.into_iter().zip(NULL_CODE + 1..) {
            *code = rank;
            channel.key.get_or_insert_default().insert(rank, String::from_utf8_lossy(label).into_owned());
        }
        Some(CopiedChannel { channel, column, codes: Some(self.codes) })
    }
}

impl CopiedChannel {
    /// A null is NaN among numbers, and 0 among codes.
    pub fn encode_values(&self, part: &EmbeddedRows) -> Vec<f64> {
        let values = part.metadata[self.column].iter_typed().map(|(value_type, text)| match &self.codes {
            None => parse_scalar(value_type, text).to_f64(),
            Some(_) if value_type == ValueType::Null => NULL_CODE.into(),
            Some(codes) => codes[text].into(),
        });
        values.collect()
    }
}
