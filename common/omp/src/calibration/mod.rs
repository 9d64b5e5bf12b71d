//! Estimates channel norms, the bleed matrix and gene efficiencies from a deterministic sample of rows.

mod bleed;
mod bright_spots;
mod channel_norms;
mod code_matching;
mod dyes;
mod efficiency;
mod histogram;
mod spot_sample;

use std::ops::Range;

pub use bleed::{BleedEstimate, BleedQuality, estimate_bleed_matrix};
pub use bright_spots::{BrightSpots, find_anchor_spots, find_bright_spots};
pub use channel_norms::{ChannelHistograms, NormMethod};
pub use dyes::{DyeEstimate, estimate_dyes};
pub use efficiency::EfficiencySums;
pub use histogram::Histogram;

use crate::Shape;

pub const PATCH_ROWS: usize = 32;
/// Lower bound on the sample size; a smaller experiment is sampled in full.
const MIN_SAMPLE_VALUES: usize = 16 << 20;
const MAX_SAMPLE_VALUES: usize = 256 << 20;
/// Within the size bounds, one patch in this many is sampled.
const SAMPLING_INTERVAL: usize = 24;
/// Multiplier of the sample size for efficiency estimation, which needs spots of every gene.
pub const EFFICIENCY_SAMPLE_FACTOR: usize = 8;

/// A range of full-width rows in one plane of one tile.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Patch {
    pub tile_index: usize,
    pub z: usize,
    pub rows: Range<usize>,
}

/// Draws a stratified sample of patches that depends only on the arguments. `size_factor` scales its size.
pub fn sample_patches(tile_count: usize, shape: &Shape, size_factor: usize) -> Vec<Patch> {
    let patches_per_plane = shape.height.div_ceil(PATCH_ROWS);
    let total_count = tile_count * shape.plane_count * patches_per_plane;
    let patch_values = (shape.height * shape.width * shape.value_count()).div_ceil(patches_per_plane);
    let value_count =
        ((total_count / SAMPLING_INTERVAL) * patch_values).clamp(MIN_SAMPLE_VALUES, MAX_SAMPLE_VALUES) * size_factor;
    let sample_count = value_count.div_ceil(patch_values).max(8).min(total_count);
    let patch = |index: usize| {
        // A random index within each stratum avoids aliasing with the tile layout.
        let stratum = index * total_count / sample_count..(index + 1) * total_count / sample_count;
        let patch_index =
            stratum.start + spotsne_simd::random::Random::new(0, index as u64).below(stratum.len() as u64) as usize;
        let (plane, band) = (patch_index / patches_per_plane, patch_index % patches_per_plane);
        let rows = band * shape.height / patches_per_plane..(band + 1) * shape.height / patches_per_plane;
        Patch { tile_index: plane / shape.plane_count, z: plane % shape.plane_count, rows }
    };
    (0..sample_count).map(patch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_covers_small_experiment_and_is_bounded_for_large_one() {
        let small =
            Shape { round_count: 4, channel_count: 4, plane_count: 1, height: 1000, width: 1000, chunk_height: 1 };
        assert!(sample_patches(1, &small, 1).into_iter().flat_map(|patch| patch.rows).eq(0..1000));

        let large =
            Shape { round_count: 7, channel_count: 7, plane_count: 50, height: 2048, width: 2048, chunk_height: 1 };
        let patches = sample_patches(1000, &large, 1);
        assert!(patches.len() < 100 && patches.is_sorted_by(|a, b| a.tile_index < b.tile_index));
        assert!(patches[patches.len() - 1].tile_index > 980);
    }
}
