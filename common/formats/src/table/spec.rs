//! The parameters with which files are read as one table.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::phrases::format_list;

/// `docs/tables.md` describes the options that set these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSpec {
    /// Indices in the job's inputs, in the order of their rows.
    pub inputs: Vec<u32>,
    /// Names, markers, patterns or positions. Empty selects the default columns.
    pub columns: Vec<String>,
    pub exclude: Vec<String>,
    /// The column that colours the plot. May be empty.
    pub label: String,
    /// Instead of `label`: the index of an input with one label for each row.
    pub label_input: Option<u32>,
    /// Columns to copy to the output, besides those that are copied by default.
    pub keep: Vec<String>,
    /// The indices of the inputs that hold the sample metadata, the panel and the spillover matrix.
    pub metadata_input: Option<u32>,
    pub panel_input: Option<u32>,
    pub spillover_input: Option<u32>,
    /// Conditions that a row must all satisfy. See [`RowFilter`](super::study::RowFilter).
    pub filters: Vec<String>,
    /// The cofactor c of asinh(x / c). 0 is no transform, and `None` is automatic.
    pub arcsinh: Option<f64>,
    /// The number of rows to sample at random. 0 is all.
    pub sample: u64,
    /// Sample each input in proportion to its row count, rather than equally.
    pub sample_in_proportion: bool,
    pub seed: u64,
    /// The maximum number of rows to read from each input. 0 is all.
    pub first_rows: u64,
    pub drop_bad_rows: bool,
    pub header: Header,
    pub decimal: Decimal,
    /// Whether to apply the spillover matrix of an FCS file. `None` is automatic.
    pub compensate: Option<bool>,
    /// Whether to normalise the values as gene counts. `None` is automatic.
    pub normalise: Option<bool>,
    /// The matrix of an AnnData file. Empty is automatic.
    pub matrix: String,
    pub metric: Metric,
    /// The values are coordinates: they are never transformed, and columns such as `tsne1` are selected by default.
    pub is_embedding: bool,
    pub listing: InputListing,
}

/// Each metric is the Euclidean distance between transformed rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    #[default]
    Euclidean,
    /// Each row is scaled to unit norm.
    Cosine,
    /// Each row is centred on its mean, and then scaled to unit norm.
    Correlation,
}

/// Whether the first line of a text file names the columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Header {
    #[default]
    Detect,
    Present,
    Absent,
    /// The first line is skipped whatever it holds, and every numeric column is embedded.
    SkipLine,
}

/// The decimal separator of a text file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Decimal {
    #[default]
    Detect,
    Point,
    Comma,
}

impl TableSpec {
    /// Reads one input as coordinates.
    pub fn for_coordinates(input: u32) -> Self {
        Self { inputs: vec![input], is_embedding: true, ..Self::default() }
    }

    /// Whether the user can select its rows and columns, so that a hint may name the flags for that.
    pub(super) fn has_flags(&self) -> bool {
        !self.is_embedding && self.header != Header::SkipLine
    }

    /// Whether the output may lack some of the inputs' rows.
    pub fn skips_rows(&self) -> bool {
        self.sample > 0 || self.drop_bad_rows || !self.filters.is_empty()
    }

    /// The job's inputs that describe the table, and are not part of it.
    pub fn list_auxiliary_inputs(&self) -> Vec<u32> {
        [self.label_input, self.metadata_input, self.panel_input, self.spillover_input].into_iter().flatten().collect()
    }
}

/// What the client found when it listed a table's inputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputListing {
    /// The directories that were expanded. Their subdirectories named KEY=VALUE become columns.
    pub directories: Vec<String>,
    pub skipped: Vec<SkippedFile>,
    /// The job's inputs that are FCS files, whatever their extension. Ascending, like `zarr_inputs`.
    pub fcs_inputs: Vec<u32>,
    /// The job's inputs that stand for AnnData Zarr stores. The keys of a store are further inputs, named STORE/KEY.
    pub zarr_inputs: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SkippedFile {
    pub name: String,
    pub reason: String,
}

impl InputListing {
    /// Whether the job's input `index` is an AnnData Zarr store.
    pub fn is_store(&self, index: u32) -> bool {
        self.zarr_inputs.binary_search(&index).is_ok()
    }

    /// Returns notices that list the files used and skipped, given the names of the table's inputs.
    pub fn describe_files(&self, input_names: &[&str]) -> Vec<String> {
        const MAX_LISTED_COUNT: usize = 32;
        let mut names_by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
        self.skipped.iter().for_each(|file| names_by_reason.entry(&file.reason).or_default().push(&file.name));
        let used =
            (!self.directories.is_empty()).then(|| format!("reading {}", format_list(input_names, MAX_LISTED_COUNT)));
        let skipped = names_by_reason
            .iter()
            .map(|(reason, names)| format!("skipped {}: {reason}", format_list(names, MAX_LISTED_COUNT)));
        used.into_iter().chain(skipped).collect()
    }
}

/// Returns the stem of a path's file name, and its extension in lower case, which may end in ".gz".
pub fn split_name(path: &str) -> (&str, String) {
    let name = Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path);
    match name.rsplit_once('.') {
        Some((rest, last)) if last.eq_ignore_ascii_case("gz") && rest.contains('.') => {
            let (stem, inner) = rest.rsplit_once('.').unwrap_or_default();
            (stem, format!("{}.gz", inner.to_lowercase()))
        }
        Some((stem, extension)) => (stem, extension.to_lowercase()),
        None => (name, String::new()),
    }
}
