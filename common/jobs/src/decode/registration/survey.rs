//! The tasks that measure the spot size, and that analyse each tile.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::image::SampleType;
use spotsne_formats::qc::QcFlag;
use spotsne_registration::stitching::is_near_overlap;
use spotsne_registration::{
    Binned, ImageId, ImageSource, Layout, RoundAnalysis, RoundStatus, TileAnalysis, TileTransform, analyse_tile,
    find_round_order, measure_spot_sigmas,
};
use spotsne_runtime::{Task, TaskContext};

use super::saved::load_transform;
use super::{TileCorrection, TileGeometry};
use crate::decode::state::DecodeState;
use crate::decode::tasks::DecodeContext;
use crate::stages::omp::BASE_MEMORY;

/// A displacement of less than this many stored pixels, rms, is not worth the blur and the time of resampling.
pub const TOLERANCE: f64 = 0.06;
/// The height and width of the region that the report shows, in binned pixels.
pub const PREVIEW_SIZE: usize = 80;
const MAX_OVERLAP_SPOTS: usize = 4000;

/// Returns the standard deviation of a sample of a tile's spots.
#[derive(Serialize, Deserialize)]
pub struct MeasureSpots {
    pub tile_index: usize,
}

impl Task for MeasureSpots {
    const NAME: &str = "decode.measure_spots";
    type Broadcast = DecodeState;
    type Output = Vec<f32>;

    fn run_task(self, state: DecodeState, context: &TaskContext) -> Result<Vec<f32>> {
        measure_spot_sigmas(&DecodeContext::new(state, context)?.open_stored_images(self.tile_index)?)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum TransformSource {
    Estimated,
    Identity,
    Saved { input_index: usize },
}

/// Analyses a tile even if its transforms are given, since the analysis also finds its faults.
#[derive(Serialize, Deserialize)]
pub struct SurveyTile {
    pub tile_index: usize,
    pub transform_source: TransformSource,
}

#[derive(Serialize, Deserialize)]
pub struct TileSurvey {
    /// Before stitching.
    pub geometry: TileGeometry,
    pub is_estimated: bool,
    /// In the stored order.
    pub rounds: Vec<RoundSurvey>,
    /// The stored round of each of the codebook's, if it appears to be another.
    pub round_order: Option<Vec<usize>>,
    pub sample_type: SampleType,
    pub hot_pixel_count: usize,
    /// The `[y, x, z]` of the brightest spots that other tiles may show, in binned pixels.
    pub overlap_spots: BlobRange,
    /// The top left corner of the region with the most spots, in binned pixels.
    pub preview_corner: [usize; 2],
    pub flags: Vec<QcFlag>,
}

/// Lengths are in stored pixels, except in `analysis`.
#[derive(Serialize, Deserialize)]
pub struct RoundSurvey {
    pub analysis: RoundAnalysis,
    /// The measured `[y, x, z]` displacement of the tile's centre, averaged over the channels.
    pub shift: [f32; 3],
    pub rotation_degrees: f32,
    pub warp: f32,
    pub blank_channels: Vec<usize>,
    pub flags: Vec<QcFlag>,
}

/// The landmarks of a tile are limited in number, so only the bands of rows that are scanned depend on its size.
pub fn estimate_survey_memory(state: &DecodeState) -> u64 {
    const LANDMARK_BYTES_PER_PIXEL: usize = 2;
    const MAX_LANDMARK_PIXELS: usize = 16 << 20;
    const BAND_ROWS: usize = 80;
    let Layout { height, width, channel_count, .. } = state.stored_layout;
    let landmark_bytes = (height * width).min(MAX_LANDMARK_PIXELS) * channel_count * LANDMARK_BYTES_PER_PIXEL / 4;
    let band_bytes = 2 * (BAND_ROWS + state.shape.chunk_height).min(height) * width * channel_count * size_of::<f32>();
    BASE_MEMORY + (landmark_bytes + band_bytes) as u64
}

impl Task for SurveyTile {
    const NAME: &str = "decode.survey";
    type Broadcast = DecodeState;
    type Output = TileSurvey;

    fn run_task(self, state: DecodeState, context: &TaskContext) -> Result<TileSurvey> {
        let decode = DecodeContext::new(state, context)?;
        let (binning, given_origin) = (decode.state.settings.binning, decode.manifest.tiles[self.tile_index].origin);
        let images = Binned { source: decode.open_stored_images(self.tile_index)?, factor: binning };
        let (layout, analysis) = (images.get_layout(), analyse_tile(&images, TOLERANCE / binning as f64)?);
        let (origin, transform) = match self.transform_source {
            TransformSource::Estimated => (given_origin, analysis.transform.clone()),
            TransformSource::Identity => (given_origin, TileTransform::create_identity(&layout)),
            TransformSource::Saved { input_index } => {
                load_transform(input_index, self.tile_index, &decode.state, context)?
            }
        };
        let rounds = Vec::from_iter(
            (0..layout.round_count).map(|round| survey_round(round, &analysis, &transform, &layout, binning)),
        );
        let round_order = find_round_order(&analysis.words, &list_single_dye_codes(&decode.state));
        let valid_box = transform.rescale_pixels(binning as f64).compute_valid_box(&decode.state.stored_layout);
        let correction = TileCorrection {
            transform,
            hot_pixels: analysis.hot_pixels.clone(),
            round_order: round_order.clone().unwrap_or_else(|| (0..layout.round_count).collect()),
        };
        let correction = context.append_value(&correction)?;
        Ok(TileSurvey {
            geometry: TileGeometry { origin, valid_box, correction, gain: 1.0, is_reordered: false },
            is_estimated: self.transform_source == TransformSource::Estimated,
            rounds,
            round_order,
            sample_type: images.source.tile.get_sample_type(0, 0)?,
            hot_pixel_count: analysis.hot_pixels.0.len(),
            overlap_spots: context.append_array(&select_overlap_spots(&analysis.spots, &decode, self.tile_index))?,
            preview_corner: find_densest_region(&analysis.spots, &layout),
            flags: Vec::new(),
        })
    }
}

fn survey_round(
    round: usize,
    tile: &TileAnalysis,
    applied: &TileTransform,
    layout: &Layout,
    binning: usize,
) -> RoundSurvey {
    const MAX_ALIGNED_ERROR: f64 = 1.0;
    let centre = layout.get_size().map(|extent| (extent - 1) as f32 / 2.0);
    let (mut sums, mut error, scale) = ([0.0; 4], 0.0, binning as f32);
    for image in (0..layout.channel_count).map(|channel| ImageId { round, channel }) {
        let (transform, [y, x]) =
            (tile.transform.get_image(image).0, tile.transform.compute_displacement(image, centre));
        let rotation = (transform.affine.rows[1][0] - transform.affine.rows[0][1]) / 2.0;
        let terms = [y * scale, x * scale, transform.z_shift as f32, rotation.to_degrees() as f32];
        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term / layout.channel_count as f32);
        let difference = transform.affine.add_scaled(-1.0, applied.get_image(image).0.affine);
        error += difference.compute_rms_displacement(layout.get_size()) / layout.channel_count as f64;
    }
    let get_warp =
        |transform: &TileTransform| transform.warps[round].as_ref().map_or(0.0, |warp| warp.compute_rms_displacement());
    error += f64::from((get_warp(&tile.transform) - get_warp(applied)).abs());
    let is_misaligned = tile.rounds[round].status == RoundStatus::Registered && error > MAX_ALIGNED_ERROR;
    RoundSurvey {
        analysis: tile.rounds[round].clone(),
        shift: [sums[0], sums[1], sums[2]],
        rotation_degrees: sums[3],
        warp: get_warp(&tile.transform) * scale,
        blank_channels: Vec::new(),
        flags: Vec::from_iter(is_misaligned.then_some(QcFlag::Misaligned)),
    }
}

/// Returns the channels of the genes that have one dye in every round.
fn list_single_dye_codes(state: &DecodeState) -> Vec<Vec<u8>> {
    let get_channel = |&symbol: &u8| state.dye_sets[usize::from(symbol)].as_array().map(|&[channel]| channel);
    state.view_genes().symbols.outer_iter().filter_map(|code| code.iter().map(get_channel).collect()).collect()
}

fn select_overlap_spots(spots: &[[f32; 3]], decode: &DecodeContext, tile_index: usize) -> Vec<[f32; 3]> {
    let origins = Vec::from_iter(decode.manifest.tiles.iter().map(|tile| tile.origin));
    let neighbours = Vec::from_iter(super::stitch::iter_neighbours(&origins, tile_index, &decode.state));
    let size = [decode.state.shape.height, decode.state.shape.width];
    let is_shared = |&spot: &[f32; 3]| neighbours.iter().any(|&(_, offset)| is_near_overlap(spot, offset, size));
    spots.iter().copied().filter(is_shared).take(MAX_OVERLAP_SPOTS).collect()
}

fn find_densest_region(spots: &[[f32; 3]], layout: &Layout) -> [usize; 2] {
    const BRIGHT_SPOT_COUNT: usize = 1000;
    let (size, mut counts) = (layout.get_size(), BTreeMap::new());
    for spot in spots.iter().take(BRIGHT_SPOT_COUNT) {
        let corner = [0, 1].map(|axis| {
            (spot[axis] as usize / PREVIEW_SIZE * PREVIEW_SIZE).min(size[axis].saturating_sub(PREVIEW_SIZE))
        });
        *counts.entry(corner).or_insert(0) += 1;
    }
    // A region at the edge may lack data in a shifted round.
    let is_interior =
        |corner: [usize; 2]| (0..2).all(|axis| corner[axis] > 0 && corner[axis] + 2 * PREVIEW_SIZE <= size[axis]);
    counts.into_iter().max_by_key(|&(corner, count)| (is_interior(corner), count)).map_or([0; 2], |(corner, _)| corner)
}
