//! Decides which columns of an embedding's source are markers, and makes its plan read only the plotted ones.

use std::sync::Arc;

use spotsne_core::Result;
use spotsne_formats::table::plan::{ColumnUse, InputPlan, PreprocessingPlan, TableKind, match_columns};
use spotsne_formats::table::profile::FileProfile;
use spotsne_formats::table::{Column, Role, TableSchema, TableSpec};

use super::catalogue::{ADDED_COLUMNS, ColumnId};

/// A channel with a higher value is on a linear scale.
const MAX_TRANSFORMED_VALUE: f64 = 16.0;
/// Linear intensities span decades: a quarter of them are below this fraction of their maximum.
const DIM_FRACTION: f64 = 0.01;

/// Indices are those of the first file's columns.
pub struct SourceColumns {
    pub file_name: String,
    /// With the markers as the plan names them: without their metal, or as the panel gives them.
    pub columns: Vec<Column>,
    pub is_marker: Vec<bool>,
    /// The columns that look like linear intensities, in a table that is not known to be cytometry.
    pub suspected_intensities: Vec<usize>,
    stored_columns: Arc<[Column]>,
    /// Whether `embed` selects the column, or would without a panel.
    is_default: Vec<bool>,
    features: Vec<usize>,
}

impl SourceColumns {
    /// `profile` is that of the first file.
    pub fn new(profile: &FileProfile, plan: &PreprocessingPlan) -> Self {
        let (kind, reports) = (plan.report.kind, &plan.report.columns);
        let columns = profile.columns.iter().zip(reports);
        let columns =
            Vec::from_iter(columns.map(|(column, it)| Column { marker: it.marker.clone(), ..column.clone() }));
        let iter_values = |index| profile.sample.iter_entries(index).map(|it| it.1).filter(|value| value.is_finite());
        let is_marker = Vec::from_iter((0..columns.len()).map(|index| {
            let is_measurement = match reports[index].role {
                Role::Feature if kind == TableKind::Genes || kind.is_cytometry() => true,
                // Integers in another kind of table may be classes, which the figure decides from all rows.
                Role::Feature => iter_values(index).any(|value| value.fract() != 0.0),
                Role::Duplicate | Role::Unused | Role::QualityControl => {
                    kind.is_cytometry() && iter_values(index).any(|value| value > MAX_TRANSFORMED_VALUE)
                }
                _ => false,
            };
            is_measurement && !ADDED_COLUMNS.contains(&columns[index].name.as_str())
        }));
        let spans_decades = |&index: &usize| {
            let max = iter_values(index).fold(0.0, f64::max);
            let bright_count = iter_values(index).filter(|&value| value > DIM_FRACTION * max).count();
            max > MAX_TRANSFORMED_VALUE && 4 * bright_count < 3 * profile.sample.row_count
        };
        let may_be_linear = |&index: &usize| is_marker[index] && matches!(kind, TableKind::Plain | TableKind::Markers);
        Self {
            file_name: profile.layout.name.clone(),
            suspected_intensities: (0..columns.len()).filter(may_be_linear).filter(spans_decades).collect(),
            columns,
            is_marker,
            stored_columns: profile.columns.clone(),
            is_default: reports.iter().map(|it| it.usage == ColumnUse::Embedded || it.role == Role::Feature).collect(),
            features: plan.inputs[0].list_features(),
        }
    }

    pub fn list_default_markers(&self) -> Vec<ColumnId> {
        (0..self.columns.len()).filter(|&it| self.is_marker[it] && self.is_default[it]).map(ColumnId::Marker).collect()
    }

    /// A marker names each channel of its detector, and then means the one that `embed` selects.
    pub fn match_term(&self, term: &str) -> Vec<usize> {
        let mut indices = match_columns(&self.columns, term);
        if indices.is_empty() {
            indices = match_columns(&self.stored_columns, term);
        }
        if indices.iter().any(|&index| self.is_default[index]) {
            indices.retain(|&index| self.is_default[index]);
        }
        indices
    }

    /// Makes `spec` also read the `markers` that `embed` would leave out. Its other features stay, since cofactors and
    /// a row's total count depend on them.
    pub fn extend_features(&self, markers: &[usize], spec: &mut TableSpec) {
        let extra_markers = Vec::from_iter(markers.iter().filter(|marker| !self.features.contains(marker)));
        if !extra_markers.is_empty() {
            let indices = self.features.iter().chain(extra_markers);
            spec.columns = indices.map(|&index| self.columns[index].name.clone()).collect();
        }
    }
}

/// Makes `schema` store only `markers`, which are sorted into the order of its values. Returns a description of each
/// one's transform.
pub fn retain_markers(schema: &mut TableSchema, markers: &mut [usize]) -> Result<Vec<String>> {
    let features = InputPlan::from_bytes(&schema.inputs[0].plan)?.list_features();
    let find_feature = |marker: &usize| features.iter().position(|it| it == marker).map(|it| it as u32);
    markers.sort_by_cached_key(find_feature);
    let mut indices = Vec::from_iter(markers.iter().filter_map(find_feature));
    // A table has at least one feature.
    indices.resize(indices.len().max(1), 0);
    let mut descriptions = vec![String::new(); indices.len()];
    for input in &mut schema.inputs {
        let mut plan = InputPlan::from_bytes(&input.plan)?;
        plan.retain_features(&indices);
        for (feature, description) in descriptions.iter_mut().enumerate().filter(|it| it.1.is_empty()) {
            if let Some(cofactor) = plan.transform.cofactors.get(feature).filter(|&&cofactor| cofactor > 0.0) {
                *description = format!("arcsinh(x / {cofactor})");
            } else if plan.transform.count_total > 0.0 {
                "ln(1 + normalised count)".clone_into(description);
            }
        }
        input.plan = plan.to_bytes();
    }
    schema.columns.feature_names = vec![String::new(); indices.len()];
    schema.notices.clear();
    Ok(descriptions)
}
