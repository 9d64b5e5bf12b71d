//! The positions of the aggregates, and the interpolation of rows between them.

use serde::{Deserialize, Serialize};
use spotsne_simd::random::Random;

use super::geodesics::compute_distance_matrix;
use super::stress::minimise_stress;
use super::{AggregateLabels, CoarseGraph};
use crate::rows::{RowMatrix, dot, mean, subtract};

/// The initial length of a step, about half its final length. A more compressed trajectory buckles and breaks as it expands.
const LAYOUT_SCALE: f32 = 0.8;
/// By dimension count, the largest initial coordinate that leaves the Barnes-Hut grid room for the embedding to expand.
const MAX_COORDINATE: [f32; 3] = [100_000.0, 6500.0, 100.0];

/// An embedding of a [`CoarseGraph`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CoarseLayout {
    block_offsets: Vec<usize>,
    adjacency: Vec<Vec<usize>>,
    centroids: RowMatrix,
    positions: RowMatrix,
}

impl CoarseLayout {
    /// Embeds `graph` in `dims` dimensions. `centroids` has one row for each aggregate, in block order.
    pub fn compute(graph: CoarseGraph, centroids: RowMatrix, dims: usize, random: Random) -> Self {
        let mut positions = minimise_stress(&compute_distance_matrix(&graph, &centroids), dims, random);
        let centre = mean(positions.iter(), dims);
        positions.values.chunks_exact_mut(dims).for_each(|position| subtract(position, &centre));
        let max_coordinate = positions.values.iter().fold(0.0, |max, value| value.abs().max(max));
        let scale = LAYOUT_SCALE.min(MAX_COORDINATE[dims - 1] / max_coordinate);
        positions.values.iter_mut().for_each(|value| *value *= scale);
        CoarseLayout { block_offsets: graph.block_offsets, adjacency: graph.adjacency, centroids, positions }
    }

    /// Adds the interpolated position of each of a block's `rows` to `positions`.
    ///
    /// A row is projected onto the nearest segment from its aggregate's centroid to an adjacent one, and takes the
    /// corresponding position on the embedded segment. That is continuous across aggregates and blocks.
    pub fn add_positions(&self, block: usize, rows: &RowMatrix, labels: &AggregateLabels, positions: &mut RowMatrix) {
        for (node, members) in (self.block_offsets[block]..).zip(labels.group_rows().iter()) {
            let get_offset = |row: &[f32]| {
                let mut offset = row.to_vec();
                subtract(&mut offset, self.centroids.row(node));
                offset
            };
            let to_segment = |&other: &usize| {
                let direction = get_offset(self.centroids.row(other));
                let squared_length = dot(&direction, &direction);
                squared_length.is_normal().then_some(Segment { other, direction, squared_length })
            };
            let segments: Vec<_> = self.adjacency[node].iter().filter_map(to_segment).collect();
            for &row in members {
                let (other, fraction) =
                    find_nearest_segment(&segments, &get_offset(rows.row(row))).unwrap_or((node, 0.0));
                let ends = self.positions.row(node).iter().zip(self.positions.row(other));
                for (value, (start, end)) in positions.values[row * positions.width..].iter_mut().zip(ends) {
                    *value += start + fraction * (end - start);
                }
            }
        }
    }
}

/// The segment from an aggregate's centroid to that of the adjacent aggregate `other`.
struct Segment {
    other: usize,
    direction: Vec<f32>,
    squared_length: f32,
}

/// Returns the far end of the segment nearest to `offset`, and the fraction of its length at which `offset` projects.
///
/// If every segment points away, as at the tip of a trajectory, the fraction is negative and extrapolates.
fn find_nearest_segment(segments: &[Segment], offset: &[f32]) -> Option<(usize, f32)> {
    let projections = segments.iter().map(|segment| {
        let product = dot(offset, &segment.direction);
        let fraction = (product / segment.squared_length).clamp(-1.0, 1.0);
        // The magnitude is the squared distance to the centroid minus that to the projection.
        let score = fraction.abs() * (2.0 * product - fraction * segment.squared_length);
        (score, (segment.other, fraction))
    });
    projections.max_by(|left, right| left.0.total_cmp(&right.0)).map(|(_, projection)| projection)
}
