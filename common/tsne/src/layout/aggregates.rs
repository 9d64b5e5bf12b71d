//! Partitions the rows of one block into aggregates: groups that are connected by strong affinities.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::affinity::ConditionalAffinity;
use crate::rows::{Groups, RowMatrix, dot, mean, subtract};

/// An affinity p(j|i) is strong from this multiple of 1 / perplexity. The uniform affinity of duplicates, 1/3, is strong.
const STRONG_AFFINITY: f64 = 0.25;
const UNASSIGNED: u16 = u16::MAX;

/// The aggregate of each row of a block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AggregateLabels {
    #[serde(with = "spotsne_core::codec::pod_bytes")]
    pub(super) labels: Vec<u16>,
    pub(super) aggregate_count: usize,
}

/// The size of an aggregate, and the sums that give the typical distance between its neighbouring rows.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct AggregateStats {
    pub(super) row_count: u32,
    /// Σ p(j|i) over its pairs of rows.
    pub(super) affinity_sum: f32,
    /// Σ p(j|i) (t_i - t_j)², where t is the coordinate along its principal axis. Noise on other axes does not count.
    pub(super) squared_step_sum: f32,
}

/// The aggregates of one block.
#[derive(Clone, Debug)]
pub struct Aggregates {
    /// The aggregate of each row.
    pub labels: AggregateLabels,
    /// The statistics of each aggregate.
    pub stats: Vec<AggregateStats>,
    /// The mean of each aggregate's rows.
    pub centroids: RowMatrix,
}

/// An upper bound on the aggregates of `block_count` blocks that hold `row_count` rows in total.
pub fn count_max_aggregates(row_count: usize, block_count: usize, target_size: usize) -> usize {
    3 * row_count / target_size + 8 * block_count
}

impl Aggregates {
    /// Grows aggregates of about `target_size` rows by breadth-first search along the strong `affinities`, which must be
    /// those from the block to itself.
    pub fn build(rows: &RowMatrix, affinities: &[ConditionalAffinity], perplexity: f64, target_size: usize) -> Self {
        let threshold = (STRONG_AFFINITY / perplexity) as f32;
        let strong = affinities.iter().filter(|edge| edge.affinity >= threshold);
        let adjacency = Groups::new(rows.len(), strong.map(|edge| (usize::from(edge.from), *edge)));

        let mut labels = vec![UNASSIGNED; rows.len()];
        let mut aggregate_count = 0;
        // Bounds the aggregates that are under half the target size.
        let mut undersized_budget = rows.len() / target_size + 8;
        let mut members = Vec::new();
        for seed in 0..rows.len() {
            if labels[seed] != UNASSIGNED {
                continue;
            }
            let adjacent = grow_aggregate(&adjacency, seed, aggregate_count, target_size, &mut labels, &mut members);
            let is_undersized = 2 * members.len() < target_size;
            let merged_label = match adjacent {
                _ if !is_undersized => None,
                Some(label) => Some(label),
                None if undersized_budget == 0 => Some(labels[seed - 1]),
                None => {
                    undersized_budget -= 1;
                    None
                }
            };
            match merged_label {
                Some(label) => members.iter().for_each(|&row| labels[row] = label),
                None => aggregate_count += 1,
            }
        }

        Self::summarise(rows, affinities, AggregateLabels { labels, aggregate_count: aggregate_count.into() })
    }

    fn summarise(rows: &RowMatrix, affinities: &[ConditionalAffinity], labels: AggregateLabels) -> Self {
        let (mut stats, mut centroids) = (Vec::new(), RowMatrix::empty(rows.width));
        let mut coordinates = vec![0.0; rows.len()];
        for members in labels.group_rows().iter() {
            let mut centred = rows.select_rows(members.iter().copied());
            let centroid = mean(centred.iter(), rows.width);
            centred.values.chunks_exact_mut(rows.width).for_each(|row| subtract(row, &centroid));
            let axis = estimate_principal_axis(&centred);
            members.iter().zip(centred.iter()).for_each(|(&row, values)| coordinates[row] = dot(values, &axis));
            stats.push(AggregateStats { row_count: members.len() as u32, ..AggregateStats::default() });
            centroids.values.extend(centroid);
        }
        for edge in affinities {
            let (from, to) = (usize::from(edge.from), usize::from(edge.to));
            if labels.labels[from] == labels.labels[to] {
                let (stats, step) = (&mut stats[usize::from(labels.labels[from])], coordinates[from] - coordinates[to]);
                stats.affinity_sum += edge.affinity;
                stats.squared_step_sum += edge.affinity * step * step;
            }
        }
        Aggregates { labels, stats, centroids }
    }
}

impl AggregateLabels {
    /// The row indices of each aggregate.
    pub(super) fn group_rows(&self) -> Groups<usize> {
        Groups::new(self.aggregate_count, self.labels.iter().map(|&label| usize::from(label)).zip(0..))
    }
}

/// One power iteration from the longest of the `centred` rows. Returns a unit vector, or zero if all rows are zero.
fn estimate_principal_axis(centred: &RowMatrix) -> Vec<f32> {
    let normalise = |mut vector: Vec<f32>| {
        let norm = dot(&vector, &vector).sqrt();
        vector.iter_mut().for_each(|value| *value = if norm.is_normal() { *value / norm } else { 0.0 });
        vector
    };
    let longest_row = centred.iter().max_by_key(|row| dot(row, row).to_bits()).unwrap_or_default();
    let initial_axis = normalise(longest_row.to_vec());
    let mut axis = vec![0.0; centred.width];
    for row in centred.iter() {
        let score = dot(row, &initial_axis);
        axis.iter_mut().zip(row).for_each(|(sum, value)| *sum += score * value);
    }
    normalise(axis)
}

/// Assigns `label` to up to `target_size` unassigned rows around `seed`, and lists them in `members`.
///
/// Returns the earlier aggregate with the strongest edge from them, if there is one.
fn grow_aggregate(
    adjacency: &Groups<ConditionalAffinity>,
    seed: usize,
    label: u16,
    target_size: usize,
    labels: &mut [u16],
    members: &mut Vec<usize>,
) -> Option<u16> {
    let (mut adjacent, mut max_affinity) = (None, 0.0);
    labels[seed] = label;
    members.clear();
    members.push(seed);
    let mut expanded_count = 0;
    while expanded_count < members.len() && members.len() < target_size {
        for &ConditionalAffinity { to, affinity, .. } in adjacency.group(members[expanded_count]) {
            let target_label = &mut labels[usize::from(to)];
            if *target_label == UNASSIGNED {
                *target_label = label;
                members.push(usize::from(to));
            } else if *target_label != label && affinity > max_affinity {
                (adjacent, max_affinity) = (Some(*target_label), affinity);
            }
        }
        expanded_count += 1;
    }
    adjacent
}
