//! Writes each tile's registered images, at the stored resolution, as OME-Zarr.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Output, Result};
use spotsne_formats::ome_zarr::OmeZarrImage;
use spotsne_registration::{ImageId, ImageSource, Layout, Resampler};
use spotsne_runtime::{PlanContext, Stage, Task, TaskContext};

use super::{TileCorrection, TileSurvey};
use crate::decode::state::DecodeState;
use crate::decode::tasks::DecodeContext;
use crate::stages::omp::BASE_MEMORY;

const CHUNK_PIXELS: usize = 1 << 20;
/// The values of a chunk, of its second plane, and their encoding.
const CHUNK_COPY_COUNT: usize = 4;

pub async fn write_registered_images(
    state: &DecodeState,
    surveys: &[TileSurvey],
    context: &PlanContext,
) -> Result<Vec<Output>> {
    let memory = BASE_MEMORY + (CHUNK_COPY_COUNT * CHUNK_PIXELS * size_of::<f32>()) as u64;
    let images = surveys.iter().flat_map(|survey| &survey.rounds).flat_map(|round| &round.analysis.channels);
    let display_max = spotsne_registration::compute_median(images.map(|image| image.max_value)).unwrap_or(0.0).max(1.0);
    let rounds = (0..state.tile_count()).flat_map(|tile| (0..state.shape.round_count).map(move |round| (tile, round)));
    let tasks = rounds.map(|(tile_index, round)| (WriteRound { tile_index, round, display_max }, memory));
    let files = context.run_stage(Stage::new("write", state, tasks)).await?.outputs;
    Ok(files.into_iter().flatten().map(|(name, range)| Output::new(name, [range])).collect())
}

/// Writes the chunks of one of the codebook's rounds. Round 0 also writes the tile's metadata.
#[derive(Serialize, Deserialize)]
pub struct WriteRound {
    tile_index: usize,
    round: usize,
    display_max: f32,
}

impl Task for WriteRound {
    const NAME: &str = "decode.registered";
    type Broadcast = DecodeState;
    /// The name and the contents of each file.
    type Output = Vec<(String, BlobRange)>;

    fn run_task(self, state: DecodeState, context: &TaskContext) -> Result<Self::Output> {
        let decode = DecodeContext::new(state, context)?;
        let Layout { round_count, channel_count, plane_count, height, width, .. } = decode.state.stored_layout;
        let geometry = &decode.state.tiles[self.tile_index];
        let correction: TileCorrection = context.read_value(geometry.correction)?;
        let transform = correction.transform.rescale_pixels(decode.state.settings.binning as f64);
        let images = Resampler { source: decode.open_stored_images(self.tile_index)?, transform, margin: 0.5 };
        let zarr = OmeZarrImage {
            shape: [round_count, channel_count, plane_count, height, width],
            channel_names: decode.get_channel_names(),
            origin: geometry.origin,
            pixel_size: decode.manifest.pixel_size,
            chunk_height: (CHUNK_PIXELS / width).min(height),
            display_range: [0.0, self.display_max],
        };
        let (stored_round, mut outputs, mut values) =
            (correction.resolve_round_order(geometry)[self.round], Vec::new(), Vec::new());
        let mut write_file = |(name, bytes): (String, Vec<u8>)| {
            let name = format!("registered/tile_{}.ome.zarr/{name}", self.tile_index);
            context.append_bytes(&bytes).map(|range| outputs.push((name, range)))
        };
        if self.round == 0 {
            zarr.encode_metadata().into_iter().try_for_each(&mut write_file)?;
        }
        for (channel, z, chunk_index) in
            ndarray::indices((channel_count, plane_count, height.div_ceil(zarr.chunk_height)))
        {
            let rows = chunk_index * zarr.chunk_height..((chunk_index + 1) * zarr.chunk_height).min(height);
            values.resize(rows.len() * width, 0.0);
            images.read_rows(ImageId { round: stored_round, channel }, z, rows, &mut values)?;
            write_file(zarr.encode_chunk([self.round, channel, z], chunk_index, &values))?;
        }
        Ok(outputs)
    }
}
