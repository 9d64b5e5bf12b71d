//! What is decided about a table before its rows are read, and what reading a split of it returns.

use serde::{Deserialize, Serialize};
use spotsne_core::codec::pod_bytes;

use super::{Preprocessing, TableColumns, TableSpec};
use crate::Error;

#[derive(Serialize, Deserialize)]
pub struct TableSchema {
    /// With its choice of an AnnData matrix.
    pub spec: TableSpec,
    pub inputs: Vec<InputSchema>,
    pub columns: TableColumns,
    pub preprocessing: Preprocessing,
    /// The keys of `table` in `run.json`, as a JSON object.
    pub report: String,
    pub notices: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct InputSchema {
    /// A serialised `InputPlan`.
    #[serde(with = "pod_bytes")]
    pub plan: Vec<u8>,
    /// Whether the plan has [`shared_channels`](super::plan::InputPlan::shared_channels).
    pub shares_channels: bool,
    /// An estimate, for text.
    pub row_count: u64,
    /// Text must be read before its row count is known, and its errors are located by line.
    pub is_text: bool,
    pub lines_before_rows: u64,
    /// The boundaries of splits that can be read independently: byte offsets in text, and otherwise rows.
    pub split_offsets: Vec<u64>,
    /// The bytes needed to read a split, in addition to its batches of rows.
    pub split_memory: u64,
}

/// The part of an input between two of its [`InputSchema::split_offsets`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Split {
    /// An index in [`TableSpec::inputs`].
    pub input: u32,
    pub start: u64,
    pub end: u64,
    /// `None` keeps every row.
    pub sampling: Option<RowSampling>,
    /// [`InputSchema::plan`].
    #[serde(with = "pod_bytes")]
    pub plan: Vec<u8>,
}

/// Keeps `sample_count` of an input's `row_count` valid rows. With a `sample_count` of 0, the rows are only counted.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RowSampling {
    pub sample_count: u64,
    pub row_count: u64,
    /// The valid rows of the input before this split.
    pub first_row: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SplitResult {
    /// Includes the bad rows, and those that a filter rejects.
    pub row_count: u64,
    pub bad_row_count: u64,
    pub filtered_row_count: u64,
    /// Lines of text, and otherwise rows.
    pub line_count: u64,
    pub first_error: Option<RowError>,
    /// The split ends within a quoted field, so the next one does not start at a row.
    pub ends_in_quotes: bool,
    /// Lines with nothing but separators. They are not rows.
    pub empty_row_count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowError {
    /// Counts from 0, at the start of the split. The methods require it to count from the start of the file.
    pub line: u64,
    /// Empty if the error concerns the whole row.
    pub column: String,
    pub problem: String,
}

impl RowError {
    fn describe_location(&self, is_text: bool) -> String {
        let Self { line, column, problem } = self;
        let row = if is_text { format!("line {}", line + 1) } else { format!("row {line} (counting from 0)") };
        if column.is_empty() { format!("{row}: {problem}") } else { format!("{row}, column {column:?}: {problem}") }
    }

    pub fn to_notice(&self, file: &str, is_text: bool, bad_row_count: u64) -> String {
        format!(
            "left out {bad_row_count} of the rows of {file} as bad; the first is {}",
            self.describe_location(is_text)
        )
    }

    pub fn to_error(&self, file: &str, is_text: bool, spec: &TableSpec) -> Error {
        let hint = match self.column.as_str() {
            _ if !spec.has_flags() => "correct the row, or remove it".to_owned(),
            "" => "correct the row, or leave such rows out with --drop-bad-rows".to_owned(),
            name => format!("leave the column out with --exclude {name:?}, or such rows with --drop-bad-rows"),
        };
        Error::invalid(file, self.describe_location(is_text)).with_hint(hint)
    }
}
