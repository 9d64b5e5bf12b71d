//! A table that has been read into a job's blobs.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spotsne_core::BlobRange;
use spotsne_core::codec::pod_bytes;

use super::TableSpec;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub values: StoredRows,
    pub columns: TableColumns,
    /// One for each range of `values`.
    pub segments: Vec<RowSegment>,
    pub spec: TableSpec,
    /// For several FCS files, the serialised [`InputPlan`](super::plan::InputPlan) of each, to concatenate them.
    pub input_plans: Vec<BlobRange>,
}

impl Table {
    /// The first row of each segment, and the end of the last.
    pub fn list_row_offsets(&self) -> Vec<u64> {
        let mut offsets = vec![0];
        self.segments.iter().for_each(|segment| offsets.push(offsets[offsets.len() - 1] + segment.row_count));
        offsets
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableColumns {
    /// The columns that are embedded.
    pub feature_names: Vec<String>,
    /// If `feature_names` are markers, the names of their channels.
    pub detectors: Vec<String>,
    /// The columns that are copied to the output.
    pub metadata_names: Vec<String>,
    /// One for each of `metadata_names`.
    pub metadata_origins: Vec<ColumnOrigin>,
    /// The index in `metadata_names` of the column that colours the plot.
    pub label: Option<u32>,
    /// The label is coloured by this embedded column or else, if `label_cofactor` is not 0, by its arcsinh.
    pub label_column: Option<u32>,
    pub label_cofactor: f64,
    /// The embedded values are (x - `origin`) · 2^`exponent`, so that f32 can hold them. `origin` may be empty.
    pub origin: Vec<f64>,
    pub exponent: i32,
}

impl TableColumns {
    /// Appends a copied column, and returns its index.
    pub fn add_metadata_column(&mut self, name: &str, origin: ColumnOrigin) -> u32 {
        self.metadata_names.push(name.to_owned());
        self.metadata_origins.push(origin);
        self.metadata_names.len() as u32 - 1
    }

    /// The indices in `metadata_names` of the columns with one of `origins`.
    pub fn find_metadata_columns(&self, origins: &[ColumnOrigin]) -> Vec<usize> {
        (0..self.metadata_origins.len()).filter(|&column| origins.contains(&self.metadata_origins[column])).collect()
    }

    /// Inverts the shift and scale of an embedded value of `feature`.
    pub fn restore_value(&self, feature: usize, value: f64) -> f64 {
        libm::scalbn(value, self.exponent.saturating_neg()) + self.origin.get(feature).unwrap_or(&0.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnOrigin {
    Input,
    SampleMetadata,
    LabelFile,
    /// The job computed it. It takes its name from any other column.
    Result,
}

/// A row-major matrix of little-endian `f32`: the concatenation of `ranges`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoredRows {
    pub width: u32,
    pub ranges: Vec<BlobRange>,
}

impl StoredRows {
    pub fn row_bytes(&self) -> u64 {
        u64::from(self.width) * size_of::<f32>() as u64
    }

    pub fn row_count(&self) -> u64 {
        self.ranges.iter().map(|range| range.length).sum::<u64>() / self.row_bytes().max(1)
    }

    pub fn slice(&self, rows: Range<u64>) -> Self {
        let requested = rows.start * self.row_bytes()..rows.end * self.row_bytes();
        let (mut ranges, mut offset) = (Vec::new(), 0);
        for range in &self.ranges {
            let (start, end) = (requested.start.max(offset), requested.end.min(offset + range.length));
            if start < end {
                ranges.push(range.slice(start - offset..end - offset));
            }
            offset += range.length;
        }
        assert!(requested.end <= offset, "rows {rows:?} are outside the table");
        Self { width: self.width, ranges }
    }
}

/// Consecutive rows of the table that come from one input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RowSegment {
    /// An index in [`TableSpec::inputs`].
    pub input: u32,
    pub row_count: u64,
    /// A serialised [`RowMetadata`].
    pub metadata: BlobRange,
    /// The row of the input to which [`RowMetadata::source_rows`] are relative.
    pub first_source_row: u64,
}

impl RowSegment {
    /// The index of each row in its input.
    pub fn list_source_rows(&self, metadata: &RowMetadata) -> Vec<u64> {
        let get_source_row = |row: u64| self.first_source_row + metadata.source_rows.get(row as usize).unwrap_or(&row);
        (0..self.row_count).map(get_source_row).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub struct RowMetadata {
    /// Empty if they are 0, 1, 2 and so on.
    pub source_rows: Vec<u64>,
    pub columns: Vec<TextColumn>,
}

/// A copied column: each value as text, with its type.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TextColumn {
    #[serde(with = "pod_bytes")]
    pub text: Vec<u8>,
    pub lengths: Vec<u32>,
    pub value_types: Vec<ValueType>,
    pub is_categorical: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValueType {
    #[default]
    Null,
    /// A field of a text file. The writers infer its type.
    Untyped,
    Text,
    Boolean,
    Integer,
    Unsigned,
    Float,
    Double,
}

impl TextColumn {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.text[..];
        self.lengths.iter().map(move |&length| rest.split_off(..length as usize).unwrap_or_default())
    }

    pub fn iter_typed(&self) -> impl Iterator<Item = (ValueType, &[u8])> {
        self.value_types.iter().copied().zip(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use spotsne_core::BlobId;

    use super::*;

    #[test]
    fn slice_handles_offsets_beyond_32_bits() {
        let half = 3_000_000_000 * 128;
        let ranges = [0, 1].map(|task| BlobId::for_task(2, task).range(8..8 + half)).to_vec();
        let rows = StoredRows { width: 32, ranges };
        assert_eq!(rows.row_count(), 6_000_000_000);
        let spans: Vec<_> = rows.slice(2_999_999_999..3_000_000_002).ranges.iter().map(BlobRange::span).collect();
        assert_eq!(spans, [8 + half - 128..8 + half, 8..8 + 256]);
    }
}
