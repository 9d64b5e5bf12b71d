//! Converts between the tiles' transforms and `transforms.json`, which is in stored pixels.

use spotsne_core::Result;
use spotsne_formats::transforms::{SavedImage, SavedRound, SavedTile, SavedTransforms, SavedWarp, TransformLimits};
use spotsne_registration::{Affine, ImageTransform, Layout, TileTransform, Warp};
use spotsne_runtime::TaskContext;

use super::TileCorrection;
use crate::decode::state::DecodeState;

/// Returns the origin and the transform of one tile. The file is parsed once per job and worker.
pub fn load_transform(
    input_index: usize,
    tile_index: usize,
    state: &DecodeState,
    context: &TaskContext,
) -> Result<([f64; 3], TileTransform)> {
    let Layout { round_count, channel_count, height, width, .. } = state.stored_layout;
    let limits = TransformLimits { tile_count: state.tile_count(), round_count, channel_count, height, width };
    let saved = context.get_or_load(|| SavedTransforms::read_json(&*context.open_input(input_index)?, &limits))?;
    let SavedTile { origin, rounds } = &saved.tiles[tile_index];
    let load_image =
        |image: &SavedImage| ImageTransform { affine: Affine::from_matrix(image.matrix), z_shift: image.z_shift };
    let load_warp = |SavedWarp { size, control_points }: &SavedWarp| Warp {
        size: *size,
        grid_shape: [control_points.len(), control_points[0].len()],
        displacements: control_points.concat(),
    };
    let transform = TileTransform {
        images: rounds.iter().flat_map(|round| &round.channels).map(load_image).collect(),
        warps: rounds.iter().map(|round| round.warp.as_ref().map(load_warp)).collect(),
    };
    Ok((*origin, transform.rescale_pixels(1.0 / state.settings.binning as f64)))
}

pub fn format_transforms(state: &DecodeState, context: &TaskContext) -> Result<Vec<u8>> {
    let save_image = |image: &ImageTransform| SavedImage { matrix: image.affine.to_matrix(), z_shift: image.z_shift };
    let save_warp = |warp: &Warp| SavedWarp {
        size: warp.size,
        control_points: warp.displacements.chunks(warp.grid_shape[1]).map(<[_]>::to_vec).collect(),
    };
    let mut tiles = Vec::new();
    for tile in &state.tiles {
        let transform = context
            .read_value::<TileCorrection>(tile.correction)?
            .transform
            .rescale_pixels(state.settings.binning as f64);
        let rounds = transform.images.chunks(state.shape.channel_count).zip(&transform.warps);
        let rounds = rounds.map(|(images, warp)| SavedRound {
            channels: images.iter().map(save_image).collect(),
            warp: warp.as_ref().map(save_warp),
        });
        tiles.push(SavedTile { origin: tile.origin, rounds: rounds.collect() });
    }
    Ok(SavedTransforms { tile_size: state.stored_layout.get_size(), tiles }.to_json())
}
