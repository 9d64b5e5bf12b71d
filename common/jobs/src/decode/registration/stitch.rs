//! The stage that measures the overlaps of the tiles, and the refinement of their origins.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::qc::QcFlag;
use spotsne_registration::stitching::{Overlap, SEARCH_RADIUS, measure_overlap, solve_corrections};
use spotsne_runtime::{PlanContext, Stage, Task, TaskContext};

use super::TileSurvey;
use super::survey::TOLERANCE;
use crate::decode::state::DecodeState;
use crate::stages::omp::BASE_MEMORY;

/// Each task decodes the whole broadcast, so this bounds their number in a large mosaic.
const MAX_TASK_COUNT: usize = 256;
/// An overlap with this many spots in each tile should have matched.
const MIN_DECISIVE_SPOT_COUNT: usize = 50;

/// Splits the tiles among tasks that do little for each one.
pub fn split_tiles(tile_count: usize) -> impl Iterator<Item = Range<usize>> {
    spotsne_simd::even_parts(0..tile_count, tile_count.div_ceil(MAX_TASK_COUNT))
}

/// Iterates over the tiles that could overlap one, with the offset of their origins from its own in binned pixels.
pub fn iter_neighbours(
    origins: &[[f64; 3]],
    tile_index: usize,
    state: &DecodeState,
) -> impl Iterator<Item = (usize, [f64; 3])> {
    let (scales, shape) = (state.get_pixel_scales(), state.shape);
    let reach = [
        shape.height as f64 + f64::from(SEARCH_RADIUS),
        shape.width as f64 + f64::from(SEARCH_RADIUS),
        shape.plane_count as f64,
    ];
    let offsets = origins
        .iter()
        .map(move |origin| [0, 1, 2].map(|axis| (origin[axis] - origins[tile_index][axis]) / scales[axis]));
    offsets
        .enumerate()
        .filter(move |(index, offset)| *index != tile_index && (0..3).all(|axis| offset[axis].abs() < reach[axis]))
}

/// Measures the overlaps of `tiles` with the tiles before them. Also returns the pairs that should have matched.
#[derive(Serialize, Deserialize)]
pub struct MeasureOverlaps {
    tiles: Range<usize>,
}

impl Task for MeasureOverlaps {
    const NAME: &str = "decode.overlaps";
    /// With each tile's [`TileSurvey::overlap_spots`].
    type Broadcast = (DecodeState, Vec<BlobRange>);
    type Output = (Vec<Overlap>, Vec<[usize; 2]>);

    fn run_task(self, (state, spot_blobs): Self::Broadcast, context: &TaskContext) -> Result<Self::Output> {
        let origins = Vec::from_iter(state.tiles.iter().map(|tile| tile.origin));
        let (size, scales) = ([state.shape.height, state.shape.width], state.get_pixel_scales());
        let (mut overlaps, mut failures) = (Vec::new(), Vec::new());
        for tile_index in self.tiles {
            let spots: Vec<[f32; 3]> = context.read_array(spot_blobs[tile_index])?;
            for (other, offset) in
                iter_neighbours(&origins, tile_index, &state).filter(|&(other, _)| other < tile_index)
            {
                let (tiles, other_spots) = ([tile_index, other], context.read_array(spot_blobs[other])?);
                match measure_overlap([&spots, &other_spots], offset, size, (TOLERANCE / scales[0]) as f32) {
                    Some((correction, match_count)) => {
                        let correction = [0, 1, 2].map(|axis| correction[axis] * scales[axis]);
                        overlaps.push(Overlap { tiles, correction, match_count });
                    }
                    None => {
                        let count_inside = |spots: &[[f32; 3]], sign: f64| {
                            let is_inside = |spot: &&[f32; 3]| {
                                (0..2).all(|axis| {
                                    (0.0..size[axis] as f64).contains(&(f64::from(spot[axis]) - sign * offset[axis]))
                                })
                            };
                            spots.iter().filter(is_inside).count()
                        };
                        let spot_count = count_inside(&spots, 1.0).min(count_inside(&other_spots, -1.0));
                        failures.extend((spot_count >= MIN_DECISIVE_SPOT_COUNT).then_some(tiles));
                    }
                }
            }
        }
        Ok((overlaps, failures))
    }
}

pub async fn stitch_tiles(state: &mut DecodeState, surveys: &mut [TileSurvey], context: &PlanContext) -> Result<()> {
    let broadcast = (state.clone(), surveys.iter().map(|survey| survey.overlap_spots).collect());
    let tasks = split_tiles(surveys.len()).map(|tiles| (MeasureOverlaps { tiles }, BASE_MEMORY));
    let (overlaps, failures): (Vec<_>, Vec<_>) =
        context.run_stage(Stage::new("stitch", &broadcast, tasks)).await?.outputs.into_iter().unzip();
    let overlaps = overlaps.concat();
    for (tile, correction) in state.tiles.iter_mut().zip(solve_corrections(surveys.len(), &overlaps)) {
        // The precision of the output coordinates.
        tile.origin = [0, 1, 2].map(|axis| tile.origin[axis] + (correction[axis] * 100.0).round() / 100.0);
    }
    let mut is_unstitched = vec![false; surveys.len()];
    failures.iter().flatten().flatten().for_each(|&tile| is_unstitched[tile] = true);
    overlaps.iter().flat_map(|overlap| overlap.tiles).for_each(|tile| is_unstitched[tile] = false);
    for (survey, is_unstitched) in surveys.iter_mut().zip(is_unstitched) {
        survey.flags.extend(is_unstitched.then_some(QcFlag::Unstitched));
    }
    Ok(())
}
