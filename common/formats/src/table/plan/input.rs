//! The part of the plan that a read task needs.

use serde::{Deserialize, Serialize};
use spotsne_core::Error;

use super::matching::MatchedTable;
use super::selection::ColumnSelection;
use crate::table::spillover::Compensation;
use crate::table::study::Condition;
use crate::table::transform::RowTransform;

/// How one input is read. Indices are those of the file's own columns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputPlan {
    /// The features as ranges, since each read task carries a copy, and there may be 30,000 genes.
    feature_ranges: Vec<(u32, u32)>,
    /// The positions among the features of genes that the file lacks. Another feature is read there, and set to 0.
    pub absent_features: Vec<u32>,
    pub copied: Vec<ColumnSource>,
    pub filters: Vec<(ColumnSource, Condition)>,
    /// If there are several inputs and all are FCS files, the channels that all have.
    pub shared_channels: Vec<usize>,
    pub compensation: Option<Compensation>,
    pub transform: RowTransform,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ColumnSource {
    Stored(usize),
    /// The file's value in the sample metadata. Empty is null, as for a column that the file lacks.
    Constant(String),
}

impl InputPlan {
    /// `shared_channels` are columns of `table`.
    pub(super) fn new(
        (table, file): (&MatchedTable, usize),
        selection: &ColumnSelection,
        shared_channels: &[usize],
        (compensation, transform): (Option<Compensation>, RowTransform),
    ) -> Self {
        let find_index = |&column: &usize| table.get_file_index(file, column);
        let find_source = |column: &usize| {
            let profile = &table.files[file];
            let stored_count = profile.columns.len() - profile.sample_values.len();
            match find_index(column) {
                Some(index) if index < stored_count => ColumnSource::Stored(index),
                index => {
                    ColumnSource::Constant(index.map_or_default(|it| profile.sample_values[it - stored_count].clone()))
                }
            }
        };
        let features = selection.features.iter().map(find_index);
        let substitute = features.clone().flatten().next().unwrap_or(0);
        Self {
            feature_ranges: compress_indices(features.clone().map(|index| index.unwrap_or(substitute))),
            absent_features: (0..).zip(features).filter(|(_, index)| index.is_none()).map(|it| it.0).collect(),
            copied: selection.copied.iter().map(find_source).collect(),
            filters: selection.filters.iter().map(|(column, it)| (find_source(column), it.clone())).collect(),
            shared_channels: shared_channels.iter().filter_map(find_index).collect(),
            compensation,
            transform,
        }
    }

    pub fn list_features(&self) -> Vec<usize> {
        self.feature_ranges.iter().flat_map(|&(start, end)| start as usize..end as usize).collect()
    }

    /// Reduces the preprocessed rows to these ascending positions in [`Self::list_features`], each on its own planned
    /// scale: without gene selection, the metric's normalisation, or the shift and scale.
    pub fn retain_features(&mut self, positions: &[u32]) {
        let (features, transform) = (self.list_features(), std::mem::take(&mut self.transform));
        let RowTransform { inverts_logarithm, count_total, genes, cofactors, .. } = transform;
        let get_cofactor = |position: &u32| match genes.binary_search(position) {
            _ if genes.is_empty() => cofactors.get(*position as usize),
            found => cofactors.get(found.unwrap_or(0)),
        };
        let cofactors = positions.iter().filter_map(get_cofactor).copied().collect();
        self.transform = RowTransform { inverts_logarithm, count_total, cofactors, ..RowTransform::default() };
        // The total of a row needs all of its features.
        if count_total > 0.0 || !self.absent_features.is_empty() {
            self.transform.genes = positions.to_vec();
        } else {
            self.feature_ranges = compress_indices(positions.iter().map(|&position| features[position as usize]));
        }
    }

    /// The stored columns among the copied ones, and then among those of the filters.
    pub fn list_text_columns(&self) -> Vec<usize> {
        let sources = self.copied.iter().chain(self.filters.iter().map(|(source, _)| source));
        sources
            .filter_map(|source| if let ColumnSource::Stored(index) = source { Some(*index) } else { None })
            .collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        spotsne_core::codec::encode(self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        spotsne_core::codec::decode(bytes)
    }
}

/// The start and end of each range of consecutive indices.
fn compress_indices(indices: impl Iterator<Item = usize>) -> Vec<(u32, u32)> {
    let indices: Vec<_> = indices.map(|index| index as u32).collect();
    indices.chunk_by(|a, b| a + 1 == *b).map(|range| (range[0], range[0] + range.len() as u32)).collect()
}
