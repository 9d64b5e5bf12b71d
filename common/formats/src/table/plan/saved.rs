//! A table's preprocessing in a form that can be saved, and applied to other files.
//!
//! No step then depends on the new files' values, so a row's result does not depend on the other rows.

use serde::{Deserialize, Serialize};
use spotsne_core::{BytesSource, Error};

use super::distribution::Distribution;
use super::matching::{MatchedTable, have_different_markers};
use super::selection::list_titles;
use super::{Steps, TableKind};
use crate::table::spillover::{MAX_DETECTOR_COUNT, SpilloverMatrix};
use crate::table::transform::RowTransform;
use crate::table::{Column, MAX_COLUMN_COUNT, Metric, Role, TableSpec};
use crate::text::{read_json, write_json};

const VERSION: u32 = 1;
/// The magnitude is measured on up to this many columns, and this many values of each.
const MAGNITUDE_SAMPLE_SIZE: usize = 256;
const MIN_MAGNITUDE_VALUE_COUNT: usize = 200;
/// Raw and transformed values differ by more than this factor, and the samples of one study by less.
const MAX_MAGNITUDE_RATIO: f64 = 6.0;

/// Its field names, and those of its members, are the keys of the saved JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preprocessing {
    /// The matrix of an AnnData file. Empty if the reference had no such file.
    matrix: String,
    /// The columns that are read, before gene selection, as the reference's files name them.
    columns: Vec<SavedColumn>,
    /// The columns are genes, so one that a file lacks was not detected.
    has_genes: bool,
    /// If the columns have no names but their positions, the width of the array.
    array_width: Option<usize>,
    /// The embedded columns, as outputs name them.
    pub(super) feature_names: Vec<String>,
    /// `None` if no file of the reference was compensated.
    pub(super) compensation: Option<SavedCompensation>,
    pub(super) transform: RowTransform,
    /// The 99th percentile of the absolute non-zero values before any step.
    magnitude: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SavedColumn {
    name: String,
    marker: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedCompensation {
    pub matrix: SpilloverMatrix,
    /// If set, a file's own matrix takes precedence, and this is an index among its interpretations.
    pub own_interpretation: Option<usize>,
}

impl Preprocessing {
    /// Of files whose steps differ, the one that is closest to raw data stands for all.
    pub(super) fn new(
        table: &MatchedTable,
        (features, feature_names): (&[usize], &[String]),
        steps: &Steps,
        kind: TableKind,
        spec: &TableSpec,
    ) -> Self {
        let rank_file = |&file: &usize| {
            let transform = &steps.transforms[file];
            (transform.cofactors.iter().filter(|&&it| it > 0.0).count(), !transform.inverts_logarithm)
        };
        let file = (0..table.files.len()).rev().max_by_key(rank_file).unwrap_or(0);
        let save_column = |&column: &usize| {
            let Column { name, marker, .. } = table.get_file_column(file, column).unwrap_or(&table.columns[column]);
            let has_one_marker = table.conflicts.iter().all(|conflict| conflict.column != column);
            SavedColumn { name: name.clone(), marker: if has_one_marker { marker.clone() } else { String::new() } }
        };
        Self {
            matrix: spec.matrix.clone(),
            columns: features.iter().map(save_column).collect(),
            has_genes: kind == TableKind::Genes,
            array_width: find_array_width(table, file),
            feature_names: feature_names.to_vec(),
            compensation: steps.compensations.iter().find_map(|it| it.saved.clone()),
            transform: steps.transforms[file].clone(),
            magnitude: measure_magnitude(table, file, features),
        }
    }

    /// The width of the preprocessed rows.
    pub fn count_features(&self) -> usize {
        self.feature_names.len()
    }

    pub fn to_json(&self) -> Vec<u8> {
        write_json(self, VERSION)
    }

    /// Reads what [`Self::to_json`] wrote into the file `file_name`.
    pub fn from_json(file_name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let saved: Self = read_json(&BytesSource::new(file_name, bytes.to_vec()), VERSION)?;
        saved.is_consistent().then_some(saved).ok_or_else(|| Error::invalid(file_name, "its preprocessing is corrupt"))
    }

    fn is_consistent(&self) -> bool {
        let (RowTransform { genes, cofactors, origin, .. }, width) = (&self.transform, self.count_features());
        let is_square = |SavedCompensation { matrix: SpilloverMatrix { channel_names, coefficients }, .. }: &_| {
            let size = channel_names.len();
            size <= MAX_DETECTOR_COUNT && coefficients.len() == size && coefficients.iter().all(|row| row.len() == size)
        };
        (1..=MAX_COLUMN_COUNT).contains(&self.columns.len())
            && width == if genes.is_empty() { self.columns.len() } else { genes.len() }
            && genes.is_sorted_by(|gene, next| gene < next)
            && genes.last().is_none_or(|&gene| (gene as usize) < self.columns.len())
            && [cofactors, origin].iter().all(|values| values.is_empty() || values.len() == width)
            && self.compensation.iter().all(is_square)
    }

    /// Returns `spec` with the reference's matrix as its default. Fails if it sets an option that is saved.
    pub(crate) fn complete_spec(&self, spec: &TableSpec) -> Result<TableSpec, Error> {
        let options = [
            ("columns", !spec.columns.is_empty()),
            ("exclude", !spec.exclude.is_empty()),
            ("panel", spec.panel_input.is_some()),
            ("arcsinh", spec.arcsinh.is_some()),
            ("normalise", spec.normalise.is_some()),
            ("metric", ![Metric::default(), self.transform.metric].contains(&spec.metric)),
        ];
        if let Some((name, _)) = options.iter().find(|(_, is_set)| *is_set) {
            return Err(Error::bad_input(format!("{name} cannot be set, because the model fixes the preprocessing")));
        }
        let matrix = [&spec.matrix, &self.matrix].into_iter().find(|it| !it.is_empty()).map_or("X", String::as_str);
        Ok(TableSpec { matrix: matrix.to_owned(), metric: self.transform.metric, ..spec.clone() })
    }

    /// Returns the index in `table` of each saved column. A gene that no file has is appended to its columns.
    pub(super) fn match_columns(
        &self,
        table: &mut MatchedTable,
        notices: &mut Vec<String>,
    ) -> Result<Vec<usize>, Error> {
        let create_column = |SavedColumn { name, marker }: &SavedColumn| Column {
            marker: marker.clone(),
            ..Column::with_role(name, true, Role::Feature)
        };
        let saved: Vec<_> = self.columns.iter().map(create_column).collect();
        let features = table.find_or_append_columns(&saved, self.has_genes);
        for file in 0..table.files.len() {
            let name = table.get_file_name(file);
            if let Some((expected, width)) =
                self.array_width.zip(find_array_width(table, file)).filter(|it| it.0 != it.1)
            {
                return Err(Error::bad_input(format!("{name} has {width} columns; the model expects {expected}")));
            }
            let own_columns = features.iter().map(|&column| table.get_file_column(file, column));
            let mut missing = Vec::new();
            for (saved, own) in saved.iter().zip(own_columns) {
                match own {
                    Some(own) if !self.has_genes && have_different_markers(saved, own) => {
                        let [saved, own] = [saved, own].map(Column::format_title);
                        return Err(Error::bad_input(format!(
                            "the markers differ: the model has {saved}, but {name} has {own}"
                        )));
                    }
                    Some(_) => {}
                    None => missing.push(saved),
                }
            }
            if self.has_genes && (1..=saved.len() / 2).contains(&missing.len()) {
                let counts = format!("{} of the model's {} genes", missing.len(), saved.len());
                notices.push(format!("{name} lacks {counts}, which are taken as 0"));
            } else if !missing.is_empty() {
                return Err(Error::bad_input(format!("{name} lacks columns of the model: {}", list_titles(missing)))
                    .with_hint(format!("it has {}", list_titles(table.files[file].columns.iter()))));
            }
            notices.extend(self.compare_magnitudes(name, measure_magnitude(table, file, &features)));
        }
        if self.matrix.starts_with("obsm/") {
            notices.push(format!("{} must be in the basis of the model's files, which is not checked", self.matrix));
        }
        Ok(features)
    }

    fn compare_magnitudes(&self, file_name: &str, magnitude: Option<f64>) -> Option<String> {
        let (expected, found) = self.magnitude.zip(magnitude)?;
        ((found / expected).max(expected / found) > MAX_MAGNITUDE_RATIO).then(|| {
            format!(
                "the values of {file_name} reach {found:.1}, and those of the model's files {expected:.1}; \
                 if only one of the two is already transformed, the result is wrong"
            )
        })
    }
}

fn find_array_width(table: &MatchedTable, file: usize) -> Option<usize> {
    let columns = table.files[file].columns.iter().filter(|column| column.declared_role != Some(Role::Sample));
    let is_positional =
        |(column, position): (&Column, usize)| column.declared_role.is_some() && column.name.parse() == Ok(position);
    columns.clone().zip(1..).all(is_positional).then(|| columns.count())
}

fn measure_magnitude(table: &MatchedTable, file: usize, features: &[usize]) -> Option<f64> {
    let columns = features.iter().step_by(features.len().div_ceil(MAGNITUDE_SAMPLE_SIZE));
    let entries = columns.filter_map(|&column| table.get_file_index(file, column)).flat_map(|index| {
        let entries = table.files[file].sample.iter_entries(index);
        entries.clone().step_by(entries.count().div_ceil(MAGNITUDE_SAMPLE_SIZE).max(1))
    });
    let values = Distribution::new(entries.map(|(_, value)| value.abs()));
    (values.len() >= MIN_MAGNITUDE_VALUE_COUNT).then(|| values.get_quantile(0.99))
}
