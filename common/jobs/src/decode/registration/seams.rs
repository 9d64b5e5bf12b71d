//! Selects the candidates that each tile reports, so that none is doubled or lost where tiles meet.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::spots::Spot;
use spotsne_registration::seams::{SeamSpot, TileOwnership, resolve_seam_spots};
use spotsne_runtime::{PlanContext, Stage, Task, TaskContext};

use super::stitch::split_tiles;
use crate::decode::state::DecodeState;
use crate::stages::omp::BASE_MEMORY;

/// Two tiles locate one spot within this many binned pixels, or planes, of each other.
const SEAM_RADIUS: f64 = 2.0;
const SPOT_BYTES: u64 = size_of::<Spot>() as u64;

/// The parts of a strip's blob.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StripCandidates {
    /// The candidates at positions that the tile owns.
    owned: BlobRange,
    /// Those near a seam that it does not own.
    unowned: BlobRange,
    /// A list of [`SeamEntry`], unless it would be empty.
    seam_entries: Option<BlobRange>,
}

/// A candidate near a seam, and the number of owned candidates before it in its strip.
type SeamEntry = (SeamSpot, u64);

fn get_seam_radius(state: &DecodeState) -> [f64; 3] {
    let [y, x, z] = state.get_pixel_scales().map(|scale| scale * SEAM_RADIUS);
    [y, x, if state.shape.plane_count > 1 { z } else { 0.0 }]
}

/// Writes the candidates of a strip that its tile may report.
pub fn write_candidates(
    candidates: impl Iterator<Item = Spot>,
    tile_index: usize,
    state: &DecodeState,
    context: &TaskContext,
) -> Result<StripCandidates> {
    let (ownership, radius) = (state.compute_ownership(tile_index), get_seam_radius(state));
    let (mut owned, mut unowned, mut seam_entries) = (Vec::new(), Vec::new(), Vec::<SeamEntry>::new());
    for candidate @ Spot { y, x, z, gene, tile, quality, .. } in candidates {
        let (position, is_owned) = ([y, x, z], ownership.owns_position([y, x, z]));
        if ownership.is_near_seam(position, radius) {
            seam_entries.push((SeamSpot { position, gene, tile_index: tile, is_owned, quality }, owned.len() as u64));
            unowned.extend((!is_owned).then_some(candidate));
        }
        owned.extend(is_owned.then_some(candidate));
    }
    Ok(StripCandidates {
        owned: context.append_array(&owned)?,
        unowned: context.append_array(&unowned)?,
        seam_entries: (!seam_entries.is_empty()).then(|| context.append_value(&seam_entries)).transpose()?,
    })
}

/// Takes the strips of each tile, and returns the ranges of each tile's reported candidates, in order.
pub async fn merge_seams(
    state: &DecodeState,
    strips: Vec<Vec<StripCandidates>>,
    context: &PlanContext,
) -> Result<Vec<Vec<BlobRange>>> {
    if strips.iter().flatten().all(|strip| strip.seam_entries.is_none()) {
        return Ok(strips.iter().map(|tile| tile.iter().map(|strip| strip.owned).collect()).collect());
    }
    let tasks = split_tiles(strips.len()).map(|tiles| (MergeSeams { tiles }, BASE_MEMORY));
    Ok(context.run_stage(Stage::new("stitch", &(state.clone(), strips), tasks)).await?.outputs.concat())
}

/// Few candidates change sides, so the result refers to the strips' blobs instead of copying them.
#[derive(Serialize, Deserialize)]
pub struct MergeSeams {
    tiles: Range<usize>,
}

impl Task for MergeSeams {
    const NAME: &str = "decode.seams";
    type Broadcast = (DecodeState, Vec<Vec<StripCandidates>>);
    type Output = Vec<Vec<BlobRange>>;

    fn run_task(self, (state, strips): Self::Broadcast, context: &TaskContext) -> Result<Self::Output> {
        let read_entries = |tile_index: usize| {
            context.read_values::<Vec<SeamEntry>>(&Vec::from_iter(
                strips[tile_index].iter().filter_map(|strip| strip.seam_entries),
            ))
        };
        let merge_tile = |tile_index: usize| {
            let (own_entries, ownership): (_, TileOwnership) =
                (read_entries(tile_index)?, state.compute_ownership(tile_index));
            let mut spots = Vec::from_iter(own_entries.iter().flatten().map(|entry| entry.0));
            for neighbour in ownership.iter_neighbours() {
                spots.extend(read_entries(neighbour)?.iter().flatten().map(|entry| entry.0));
            }
            let mut decisions = resolve_seam_spots(&spots, get_seam_radius(&state)).into_iter();
            let (mut own_entries, mut ranges) = (own_entries.into_iter(), Vec::new());
            for strip in &strips[tile_index] {
                let entries = strip.seam_entries.and_then(|_| own_entries.next()).unwrap_or_default();
                strip.splice_ranges(entries.into_iter().zip(&mut decisions), &mut ranges);
            }
            Ok(ranges)
        };
        self.tiles.map(merge_tile).collect()
    }
}

impl StripCandidates {
    /// Appends the owned range, without the entries that are not reported and with the unowned ones that are.
    fn splice_ranges(&self, decisions: impl Iterator<Item = (SeamEntry, bool)>, ranges: &mut Vec<BlobRange>) {
        let (mut start, mut unowned_start) = (0, 0);
        for ((SeamSpot { is_owned, .. }, index), is_reported) in decisions {
            if is_owned != is_reported {
                ranges.push(self.owned.slice(start..index * SPOT_BYTES));
                ranges.extend(is_reported.then(|| self.unowned.slice(unowned_start..unowned_start + SPOT_BYTES)));
                start = (index + u64::from(is_owned)) * SPOT_BYTES;
            }
            unowned_start += u64::from(!is_owned) * SPOT_BYTES;
        }
        ranges.push(self.owned.slice(start..self.owned.length));
    }
}
