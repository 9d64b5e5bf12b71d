//! Distinguishes metadata, such as a sample sheet, a panel or notes, from the data files beside it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::table::{self, Format, TableInput, TableSpec, split_name};

/// A larger text file is data, unless it has no numeric columns.
const MAX_SHEET_BYTES: u64 = 256 << 10;
/// A table that is mostly text is data if it has more rows than this, and than twice the number of files.
const MAX_SHEET_ROW_COUNT: usize = 100;

/// The index of each candidate, by its file name and by its stem, in lower case.
pub struct SiblingNames(HashMap<String, usize>);

impl SiblingNames {
    pub fn new(paths: &[PathBuf]) -> Self {
        let mut indices = HashMap::new();
        for (index, path) in paths.iter().enumerate() {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            indices.insert(split_name(&name).0.to_owned(), index);
            indices.insert(name, index);
        }
        Self(indices)
    }

    /// Whether `text` names other candidates, each in one line. A data file repeats a sample's name in many lines.
    fn are_listed_in(&self, text: &str, own_index: usize) -> bool {
        let mut line_counts = HashMap::new();
        for line in text.to_lowercase().lines().skip(1) {
            let fields = line.split([',', ';', '\t']).map(|field| field.trim_matches([' ', '"']));
            let names =
                fields.filter(|field| field.parse::<f64>().is_err()).filter_map(|field| field.rsplit('/').next());
            let indices: HashSet<_> = names.filter_map(|name| self.0.get(name)).collect();
            indices.into_iter().for_each(|&index| *line_counts.entry(index).or_insert(0) += 1);
        }
        line_counts.remove(&own_index);
        // A single match could be a coincidence, except in a sheet of one or two samples.
        let names_enough = line_counts.len() >= 2 || line_counts.len() == 1 && text.lines().count() <= 3;
        names_enough && line_counts.values().all(|&count| count == 1)
    }
}

/// Returns why the text table or `.npy` file at `index` of the candidates is not data, if it is not.
/// `has_binary_sibling` says that FCS, AnnData, Parquet or `.npy` data is beside it.
pub fn detect_metadata(
    input: &TableInput,
    format: Format,
    (siblings, index): (&SiblingNames, usize),
    has_binary_sibling: bool,
    spec: &TableSpec,
) -> Option<&'static str> {
    let source = &input.source;
    let is_small_text = format == Format::Text && source.len() <= MAX_SHEET_BYTES;
    if is_small_text && siblings.are_listed_in(&String::from_utf8_lossy(&source.read_all().ok()?), index) {
        return Some("a sample sheet");
    }
    // Among text tables a CSV file that is corrupt or small is still a sample, which must not be dropped.
    let is_txt = Path::new(source.name()).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("txt"));
    let may_be_notes = is_small_text && (has_binary_sibling || is_txt);
    let Ok(file) = table::open(input.clone(), spec) else { return may_be_notes.then_some("not a table") };

    let (columns, row_count) = (&file.get_layout().columns, file.get_layout().row_count);
    let numeric_count = columns.iter().filter(|column| column.is_number).count();
    let is_mostly_text =
        2 * numeric_count <= columns.len() && row_count <= MAX_SHEET_ROW_COUNT.max(siblings.0.len()) as u64;
    let is_spillover_matrix = row_count == numeric_count as u64;
    if numeric_count == 0 && (row_count > 0 || may_be_notes) {
        Some("no numeric columns")
    } else if columns.len() == 1 && (format == Format::Npy || may_be_notes) {
        Some("a single column, such as labels")
    } else {
        (may_be_notes && has_binary_sibling && (is_mostly_text || is_spillover_matrix))
            .then_some("metadata, such as a sample sheet or a panel")
    }
}
