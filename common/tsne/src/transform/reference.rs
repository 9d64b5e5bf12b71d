//! The reference rows with their results, and the results of new rows.

use serde::{Deserialize, Serialize};
use spotsne_simd::dispatch;

use super::position::{NEIGHBOUR_COUNT, find_position};
use crate::neighbours::{QueryIndex, hash_rows};
use crate::rows::RowMatrix;

/// The nearest rows that vote on the cluster, and whose mean distance is the novelty.
const NEAREST_COUNT: usize = 10;
/// The reference rows on which the unit of novelty is measured.
const SAMPLE_ROW_COUNT: usize = 256;
/// The queries of the exhaustive searches, which measure the recall and the embedding's density.
const EXACT_QUERY_COUNT: usize = 64;
const TARGET_RECALL: f64 = 0.95;

/// The preprocessed rows of an embedded table, and their results.
pub struct Reference {
    index: QueryIndex,
    /// The index in the table of each row of `index`.
    row_indices: Vec<u32>,
    /// Each row's hash and index in the table, ascending.
    hashes: Vec<(u64, u32)>,
    /// Evenly spaced rows of `index`.
    sample: RowMatrix,
    /// In the table's order, like `clusters`.
    positions: RowMatrix,
    clusters: Option<Vec<u32>>,
}

/// The scales of a [`Reference`], measured on a sample of its own rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Calibration {
    /// The inverted lists that each query scans.
    pub probe_count: usize,
    /// The median squared distance in the embedding from a row to the last of its nearest rows there.
    squared_radius: f32,
    /// The median of the positive mean distances from a row to its nearest other rows: the unit of novelty.
    novelty_unit: f32,
}

/// The results of some rows, in their order.
#[derive(Debug, Default, PartialEq)]
pub struct TransformedRows {
    /// Row-major.
    pub positions: Vec<f32>,
    /// Empty if the reference has no clusters.
    pub clusters: Vec<u32>,
    /// The mean distance to the nearest reference rows, relative to that of a typical reference row.
    pub novelties: Vec<f32>,
}

impl Reference {
    /// `read_list` returns each inverted list's indices in the table and its values, and then `None`.
    ///
    /// The lists must be non-empty and contain each row of `positions` once. `clusters` has one for each row too.
    pub fn new<E>(
        width: usize,
        positions: RowMatrix,
        clusters: Option<Vec<u32>>,
        mut read_list: impl FnMut() -> Result<Option<(Vec<u32>, RowMatrix)>, E>,
    ) -> Result<Reference, E> {
        let (mut index, mut sample) = (QueryIndex::new(width), RowMatrix::empty(width));
        let (mut row_indices, mut hashes) = (Vec::with_capacity(positions.len()), Vec::with_capacity(positions.len()));
        let stride = positions.len().div_ceil(SAMPLE_ROW_COUNT);
        while let Some((indices, rows)) = read_list()? {
            let sampled = (0..rows.len()).filter(|row| (row_indices.len() + row) % stride == 0);
            sample.values.extend(rows.select_rows(sampled).values);
            index.push_list(&rows);
            hashes.extend(hash_rows(&rows).into_iter().zip(indices.iter().copied()));
            row_indices.extend(indices);
        }
        hashes.sort_unstable();
        Ok(Reference { index, row_indices, hashes, sample, positions, clusters })
    }

    /// Measures the scales that [`Self::transform_rows`] needs.
    pub fn calibrate_scales(&self) -> Calibration {
        let k = NEIGHBOUR_COUNT.min(self.positions.len());
        let mut embedding_index = QueryIndex::new(self.positions.width);
        for values in self.positions.values.chunks(4096 * self.positions.width) {
            embedding_index.push_list(&RowMatrix::new(values.to_vec(), self.positions.width));
        }
        let nearest = embedding_index.search(&self.positions.subsample_rows(EXACT_QUERY_COUNT), usize::MAX, k);
        let radii = nearest.all.chunks(k).map(|row| row.iter().fold(0.0, |max, it| it.squared_distance.max(max)));
        let calibration = Calibration {
            probe_count: self.index.tune_probe_count(&self.sample.subsample_rows(EXACT_QUERY_COUNT), k, TARGET_RECALL),
            squared_radius: compute_positive_median(radii.collect()),
            novelty_unit: 1.0,
        };
        let novelties = self.transform_rows(&self.sample, calibration).novelties;
        Calibration { novelty_unit: compute_positive_median(novelties), ..calibration }
    }

    /// Returns the results of preprocessed `rows`. One that equals a reference row has that row's position and cluster.
    pub fn transform_rows(&self, rows: &RowMatrix, calibration: Calibration) -> TransformedRows {
        let neighbours = self.index.search(rows, calibration.probe_count, NEIGHBOUR_COUNT.min(self.positions.len()));
        let (mut results, mut nearest) = (TransformedRows::default(), Vec::new());
        dispatch!(simd => for (row, hash) in hash_rows(rows).into_iter().enumerate() {
            let found = neighbours.get_row(row).iter().filter(|it| it.squared_distance.is_finite());
            nearest.clear();
            nearest.extend(found.map(|it| (it.squared_distance, self.row_indices[it.id.0 as usize] as usize)));
            nearest.sort_unstable_by_key(|&(distance, index)| u64::from(distance.to_bits()) << 32 | index as u64);
            let identical_row = self.find_identical_row(hash);
            match identical_row {
                Some(index) => results.positions.extend(self.positions.row(index)),
                None => {
                    let position = find_position(simd, &nearest, &self.positions, calibration.squared_radius);
                    results.positions.extend(&position[..self.positions.width]);
                }
            }
            // A reference row is not its own neighbour, so its novelty is comparable with that of a new row.
            let others = &nearest[usize::from(identical_row.is_some())..];
            let others = &others[..others.len().min(NEAREST_COUNT)];
            if let Some(clusters) = &self.clusters {
                results.clusters.push(identical_row.map_or_else(|| vote_on_cluster(others, clusters), |it| clusters[it]));
            }
            let mean_distance = others.iter().fold(0.0, |sum, it| sum + it.0.sqrt()) / others.len().max(1) as f32;
            results.novelties.push((mean_distance / calibration.novelty_unit).min(f32::MAX));
        });
        results
    }

    /// Returns the index of the first row of the table that has this `hash`.
    fn find_identical_row(&self, hash: u64) -> Option<usize> {
        let &(found, index) = self.hashes.get(self.hashes.partition_point(|entry| entry.0 < hash))?;
        (found == hash).then_some(index as usize)
    }
}

/// The most frequent cluster of the `nearest` rows. A tie goes to the cluster of the nearer row.
fn vote_on_cluster(nearest: &[(f32, usize)], clusters: &[u32]) -> u32 {
    let votes: [_; NEAREST_COUNT] = std::array::from_fn(|rank| nearest.get(rank).map(|it| clusters[it.1]));
    let count_votes = |cluster: &&u32| votes.iter().filter(|&&vote| vote == Some(**cluster)).count();
    *votes.iter().rev().flatten().max_by_key(count_votes).expect("a query has at least one neighbour")
}

/// The median of the positive `values`, or 1 if there are none.
fn compute_positive_median(mut values: Vec<f32>) -> f32 {
    values.retain(|value| value.is_normal());
    values.sort_unstable_by(f32::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(1.0)
}
