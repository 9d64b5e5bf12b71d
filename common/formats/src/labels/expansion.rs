//! Expands labels into the background by a Euclidean distance, as scikit-image's `expand_labels` does.
//!
//! This is an exact separable feature transform (Meijster et al. 2000) along z, y and then x, in blocks with a halo.
//! Each pass resolves a tie to the lower index, which is also the rule of `scipy.ndimage.distance_transform_edt`.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{LabelRun, Labels};
use crate::Result;

/// The greatest distance, in pixels. Memory grows with its square.
pub const MAX_EXPANSION_DISTANCE: f64 = 1000.0;
/// Squared distances are integers in units of 2^-20 square pixels, so that ties are exact.
const COST_SCALE: i64 = 1 << 20;
const MIN_BLOCK_WIDTH: usize = 256;
const MIN_STRIP_HEIGHT: usize = 64;
const MAX_ALIGNED_STRIP_HEIGHT: usize = 1024;
const PIXELS_PER_STRIP: usize = 1 << 22;
/// A run takes 16 bytes, and cells are several times this wide.
const MIN_MEAN_RUN_LENGTH: usize = 4;

/// Both lengths are in pixels.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Expansion {
    pub distance: f64,
    pub plane_spacing: f64,
}

/// The nearest label found so far, or 0, and the squared distance to it.
#[derive(Clone, Copy, Default)]
struct Feature {
    cost: i64,
    label: u64,
}

/// The runs of some rows of every plane, each row sorted by x.
struct RunRows {
    rows: Range<usize>,
    runs_by_plane: Vec<Vec<Row>>,
}

/// The columns and the label of each run.
type Row = Vec<(Range<u32>, u64)>;

impl Expansion {
    /// The margin admits a distance such as 0.3 / 0.1, which rounds to just below 3.
    fn get_max_cost(&self) -> i64 {
        (self.distance * self.distance * COST_SCALE as f64 + 0.5) as i64
    }

    fn get_radius(&self) -> usize {
        (self.get_max_cost() / COST_SCALE).isqrt() as usize
    }

    fn get_block_width(&self) -> usize {
        MIN_BLOCK_WIDTH.max(2 * self.get_radius())
    }

    /// Returns the planes within the distance of plane `z`, with their costs, in order of increasing precedence.
    fn list_source_planes(&self, z: usize, plane_count: usize) -> Vec<(i64, usize)> {
        let max_offset = (self.distance / self.plane_spacing) as usize + 1;
        let compute_cost = |plane: usize| {
            let offset = plane.abs_diff(z) as f64 * self.plane_spacing;
            ((offset * offset * COST_SCALE as f64 + 0.5) as i64, plane)
        };
        let planes = z.saturating_sub(max_offset)..plane_count.min(z + max_offset + 1);
        let mut planes: Vec<_> = planes.map(compute_cost).filter(|plane| plane.0 <= self.get_max_cost()).collect();
        planes.sort_unstable_by(|left, right| right.cmp(left));
        planes
    }
}

impl Labels {
    /// As [`Self::visit_runs`], after giving each background pixel the nearest label within the distance.
    pub fn visit_expanded_runs(
        &self,
        rows: Range<usize>,
        expansion: Expansion,
        mut visit: impl FnMut(LabelRun),
    ) -> Result<()> {
        let ([plane_count, height, width], radius) = (self.shape, expansion.get_radius());
        let (mut block, mut envelope) = (Vec::new(), LowerEnvelope::new(expansion.get_max_cost()));
        for strip in split_range(rows, self.get_strip_height(expansion)) {
            let sources = RunRows::read(self, add_halo(&strip, radius, height))?;
            for z in 0..plane_count {
                let planes = expansion.list_source_planes(z, plane_count);
                for block_rows in split_range(strip.clone(), expansion.get_block_width()) {
                    for block_columns in split_range(0..width, expansion.get_block_width()) {
                        let halo = [add_halo(&block_rows, radius, height), add_halo(&block_columns, radius, width)];
                        if sources.rasterise_planes(&planes, &halo, &mut block) {
                            let core = [block_rows.clone(), block_columns];
                            expand_block(&mut block, &halo, &core, &mut envelope, |label, y, x| {
                                visit(LabelRun { label, z: z as u32, y: y as u32, x: x.start as u32..x.end as u32 })
                            });
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns the memory that [`Self::visit_expanded_runs`] needs in addition to [`Self::estimate_read_memory`].
    pub fn estimate_expansion_memory(&self, expansion: Expansion) -> u64 {
        let ([plane_count, height, width], halo) = (self.shape, 2 * expansion.get_radius());
        let row_count = plane_count * height.min(self.get_strip_height(expansion) + halo);
        let block_width = expansion.get_block_width() + halo;
        let block_bytes = block_width.min(height) * block_width.min(width) * size_of::<Feature>();
        (block_bytes + row_count * (64 + 16 * width / MIN_MEAN_RUN_LENGTH)) as u64
    }

    /// Strips are high enough that their halos and their chunks are not read many times.
    fn get_strip_height(&self, expansion: Expansion) -> usize {
        let [plane_count, _, width] = self.shape;
        let chunk_height = self.get_chunk_height().min(MAX_ALIGNED_STRIP_HEIGHT);
        MIN_STRIP_HEIGHT.max(2 * expansion.get_radius()).max(chunk_height).max(PIXELS_PER_STRIP / (plane_count * width))
    }
}

impl RunRows {
    fn read(labels: &Labels, rows: Range<usize>) -> Result<RunRows> {
        let mut runs_by_plane = vec![vec![Vec::new(); rows.len()]; labels.shape[0]];
        labels.visit_runs(rows.clone(), |LabelRun { label, z, y, x }| {
            runs_by_plane[z as usize][y as usize - rows.start].push((x, label));
        })?;
        runs_by_plane.iter_mut().flatten().for_each(|runs| runs.sort_unstable_by_key(|run| run.0.start));
        Ok(RunRows { rows, runs_by_plane })
    }

    /// The pass along z: draws each of `planes` over the previous ones. Returns false if the window has no label.
    fn rasterise_planes(
        &self,
        planes: &[(i64, usize)],
        [rows, columns]: &[Range<usize>; 2],
        block: &mut Vec<Feature>,
    ) -> bool {
        block.clear();
        for &(cost, z) in planes {
            for (row, y) in rows.clone().enumerate() {
                let runs = &self.runs_by_plane[z][y - self.rows.start];
                let runs = &runs[runs.partition_point(|run| run.0.end as usize <= columns.start)..];
                for (x, label) in runs.iter().take_while(|run| (run.0.start as usize) < columns.end) {
                    block.resize(rows.len() * columns.len(), Feature::default());
                    let [start, end] =
                        [x.start, x.end].map(|x| (x as usize).clamp(columns.start, columns.end) - columns.start);
                    block[row * columns.len()..][start..end].fill(Feature { cost, label: *label });
                }
            }
        }
        !block.is_empty()
    }
}

/// The passes along y and x. `block` covers `halo`; `visit` receives the label, row and columns of each run of `core`.
fn expand_block(
    block: &mut [Feature],
    halo: &[Range<usize>; 2],
    core: &[Range<usize>; 2],
    envelope: &mut LowerEnvelope,
    mut visit: impl FnMut(u64, usize, Range<usize>),
) {
    let (width, [top, left]) = (halo[1].len(), [halo[0].start, halo[1].start]);
    for column in 0..width {
        envelope.fit_features(block[column..].iter().step_by(width), top);
        let cells = block[(core[0].start - top) * width + column..].iter_mut().step_by(width);
        cells.zip(envelope.iter_nearest(core[0].clone())).for_each(|(cell, nearest)| *cell = nearest);
    }
    let mut labels = Vec::new();
    for y in core[0].clone() {
        envelope.fit_features(block[(y - top) * width..][..width].iter(), left);
        labels.clear();
        labels.extend(envelope.iter_nearest(core[1].clone()).map(|nearest| nearest.label));
        let mut x = core[1].start;
        for run in labels.chunk_by(u64::eq) {
            if run[0] != 0 {
                visit(run[0], y, x..x + run.len());
            }
            x += run.len();
        }
    }
}

/// The minimum of the parabolas f(x) = cost + (x - position)² of the features on one line.
struct LowerEnvelope {
    max_cost: i64,
    parabolas: Vec<Parabola>,
}

struct Parabola {
    position: i64,
    feature: Feature,
    /// The first x at which it is lower than every earlier parabola.
    start: i64,
}

impl LowerEnvelope {
    fn new(max_cost: i64) -> LowerEnvelope {
        LowerEnvelope { max_cost, parabolas: Vec::new() }
    }

    fn fit_features<'a>(&mut self, features: impl Iterator<Item = &'a Feature>, first_position: usize) {
        self.parabolas.clear();
        for (position, &feature) in (first_position as i64..).zip(features).filter(|pair| pair.1.label != 0) {
            let mut start = i64::MIN;
            while let Some(last) = self.parabolas.last() {
                let numerator = (position * position - last.position * last.position) * COST_SCALE;
                let denominator = 2 * (position - last.position) * COST_SCALE;
                start = (numerator + feature.cost - last.feature.cost).div_euclid(denominator) + 1;
                if start > last.start {
                    break;
                }
                self.parabolas.pop();
            }
            self.parabolas.push(Parabola { position, feature, start });
        }
    }

    /// Yields the label 0 where no feature is within the maximum cost.
    fn iter_nearest(&self, positions: Range<usize>) -> impl Iterator<Item = Feature> {
        let mut index = 0;
        positions.map(move |x| {
            index += self.parabolas.iter().skip(index + 1).take_while(|next| next.start <= x as i64).count();
            let nearest = self.parabolas.get(index).map(|&Parabola { position, feature, .. }| Feature {
                cost: feature.cost + (x as i64 - position).pow(2) * COST_SCALE,
                ..feature
            });
            nearest.filter(|nearest| nearest.cost <= self.max_cost).unwrap_or_default()
        })
    }
}

pub(super) fn split_range(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(length).map(move |start| start..range.end.min(start + length))
}

fn add_halo(range: &Range<usize>, radius: usize, extent: usize) -> Range<usize> {
    range.start.saturating_sub(radius)..extent.min(range.end + radius)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ndarray::Array3;
    use spotsne_simd::random::Random;

    use super::*;
    use crate::image::{Files, LocalFiles};
    use crate::npy;

    /// Compares each pixel with every labelled one. Of equally near ones, that of least x, then y, then z is chosen.
    fn expand_naively(image: &Array3<u16>, Expansion { distance, plane_spacing }: Expansion) -> Array3<u16> {
        let sources: Vec<_> = image.indexed_iter().filter(|pixel| *pixel.1 != 0).collect();
        Array3::from_shape_fn(image.dim(), |(z, y, x)| {
            let candidates = sources.iter().map(|&((source_z, source_y, source_x), &label)| {
                let depth = z.abs_diff(source_z) as f64 * plane_spacing;
                let squared_distance =
                    depth * depth + (y.abs_diff(source_y).pow(2) + x.abs_diff(source_x).pow(2)) as f64;
                (squared_distance, source_x, source_y, source_z, label)
            });
            let nearest = candidates.min_by(|left, right| left.partial_cmp(right).unwrap());
            nearest.filter(|nearest| nearest.0.sqrt() <= distance).map_or(0, |nearest| nearest.4)
        })
    }

    #[test]
    fn expansion_matches_naive_search_across_blocks_and_bands() {
        let cases = [
            ([1, 270, 300], 60, 17.0, 1.0),
            ([1, 20, 600], 5, 140.5, 1.0),
            ([1, 30, 31], 200, 1.5, 1.0),
            ([1, 9, 9], 9, 0.5, 1.0),
            ([7, 24, 280], 90, 5.0, 1.0),
            ([9, 20, 21], 30, 6.0, 2.5),
            ([9, 20, 21], 30, 3.0, 0.5),
        ];
        let directory = tempfile::TempDir::new().unwrap();
        let files: Arc<dyn Files> = Arc::new(LocalFiles(directory.path().into()));
        for (seed, (shape, label_count, distance, plane_spacing)) in (0..).zip(cases) {
            let (mut image, mut random) = (Array3::<u16>::zeros(shape), Random::new(seed, 0));
            for label in 1..=label_count {
                let [z, y, x] = shape.map(|extent| random.below(extent as u64) as usize);
                (x..shape[2].min(x + 1 + usize::from(label % 3))).for_each(|x| image[[z, y, x]] = label);
            }
            let bytes = npy::encode_array(&shape.map(|extent| extent as u64), image.as_slice().unwrap());
            std::fs::write(directory.path().join("labels.npy"), bytes).unwrap();

            let (labels, expansion) =
                (Labels::open(&files, "labels.npy").unwrap(), Expansion { distance, plane_spacing });
            let mut actual = Array3::<u16>::zeros(shape);
            for band in [0..7, 7..shape[1]] {
                let add_run = |LabelRun { label, z, y, x }| {
                    x.for_each(|x| actual[[z as usize, y as usize, x as usize]] += label as u16);
                };
                labels.visit_expanded_runs(band, expansion, add_run).unwrap();
            }
            assert!(actual == expand_naively(&image, expansion), "{shape:?}, {expansion:?}");
        }
    }
}
