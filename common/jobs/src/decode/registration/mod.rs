//! The stages that survey, register and stitch the tiles before they are calibrated.

mod faults;
mod reader;
mod registered_images;
mod saved;
mod seams;
mod stitch;
mod survey;

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_registration::seams::TileBox;
use spotsne_registration::{compute_median, estimate_binning};
use spotsne_runtime::{InputFile, PlanContext, Stage, TaskRegistry};

pub use self::reader::{StoredImages, TileCorrection, TileReader};
pub use self::registered_images::write_registered_images;
pub use self::saved::format_transforms;
pub use self::seams::{StripCandidates, merge_seams, write_candidates};
use self::stitch::MeasureOverlaps;
use self::survey::{MeasureSpots, SurveyTile, TransformSource};
pub use self::survey::{PREVIEW_SIZE, TileSurvey, estimate_survey_memory};
use super::options::RegistrationOptions;
use super::state::DecodeState;

/// The spot size is measured on this many tiles.
const SPOT_SAMPLE_TILE_COUNT: usize = 4;
/// The full width at half maximum of a Gaussian, in standard deviations.
const WIDTH_PER_SIGMA: f32 = 2.355;

/// Where a tile is, and how its images are read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TileGeometry {
    /// The refined `[y, x, z]` of its first pixel.
    pub origin: [f64; 3],
    /// Relative to `origin`.
    valid_box: TileBox,
    /// Holds its [`TileCorrection`].
    pub correction: BlobRange,
    /// Multiplies its values, to match the other tiles' bit depth.
    pub gain: f32,
    /// Whether its rounds are read in [`TileCorrection::round_order`].
    pub is_reordered: bool,
}

impl TileGeometry {
    pub fn compute_global_box(&self) -> TileBox {
        self.valid_box.map(|corner| [0, 1, 2].map(|axis| self.origin[axis] + corner[axis]))
    }
}

pub fn register_tasks(registry: &mut TaskRegistry) {
    registry.add_task::<MeasureSpots>().add_task::<SurveyTile>().add_task::<MeasureOverlaps>();
    registry.add_task::<seams::MergeSeams>().add_task::<registered_images::WriteRound>();
}

/// Sets the binning, the tiles' geometry, the blank images and the saturation levels of `state`.
pub async fn register_tiles(
    options: &RegistrationOptions,
    state: &mut DecodeState,
    context: &PlanContext,
) -> Result<Vec<TileSurvey>> {
    let (tile_count, memory) = (state.tile_count(), estimate_survey_memory(state));
    let sample_count = tile_count.min(SPOT_SAMPLE_TILE_COUNT);
    let tile_indices = (0..sample_count).map(|index| (2 * index + 1) * tile_count / (2 * sample_count));
    let tasks = tile_indices.map(|tile_index| (MeasureSpots { tile_index }, memory));
    let sigmas = context.run_stage(Stage::new("register", state, tasks)).await?.outputs;
    let sigma = compute_median(sigmas.into_iter().flatten());
    state.settings.spot_width = sigma.map(|sigma| (sigma * WIDTH_PER_SIGMA * 10.0).round() / 10.0);
    let binning = state.fixed_binning.or(sigma.map(estimate_binning)).unwrap_or(1);
    state.apply_binning(binning);

    let transform_source = match options.transforms.as_ref().map(InputFile::get_index).transpose()? {
        Some(input_index) => TransformSource::Saved { input_index },
        None if options.no_register => TransformSource::Identity,
        None => TransformSource::Estimated,
    };
    let tasks = (0..tile_count).map(|tile_index| (SurveyTile { tile_index, transform_source }, memory));
    let stage = Stage::new("register", state, tasks).with_tile_count(tile_count as u64);
    let mut surveys = context.run_stage(stage).await?.outputs;
    state.tiles = surveys.iter().map(|survey| survey.geometry).collect();
    if transform_source == TransformSource::Estimated && tile_count > 1 {
        stitch::stitch_tiles(state, &mut surveys, context).await?;
    }
    for (bounds, tile) in state.experiment.tile_bounds.iter_mut().zip(&state.tiles) {
        bounds[..2].copy_from_slice(&tile.origin[..2]);
    }
    faults::correct_faults(state, &mut surveys);
    Ok(surveys)
}
