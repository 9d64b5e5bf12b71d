//! `transforms.json`: the refined origin of each tile, and the transform from its output frame to each of its images.

use serde::{Deserialize, Serialize};
use spotsne_core::Source;

use crate::text::read_json;
use crate::{Error, Result};

const VERSION: u32 = 1;
/// Bounds how far a matrix may be from the identity, and so the rows that one output row reads.
const MAX_LINEAR_DEVIATION: f64 = 0.25;
const MAX_CONTROL_POINTS: usize = 64;
const MAX_ORIGIN: f64 = 1e9;

/// Lengths are in the pixels and planes of the stored images.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedTransforms {
    /// The height and width of a tile.
    pub tile_size: [usize; 2],
    pub tiles: Vec<SavedTile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedTile {
    /// `[y, x, z]`
    pub origin: [f64; 3],
    /// In the stored order.
    pub rounds: Vec<SavedRound>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedRound {
    pub channels: Vec<SavedImage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warp: Option<SavedWarp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedImage {
    /// Maps `[y, x, 1]` in the output frame to `[y, x]` in the image.
    pub matrix: [[f64; 3]; 2],
    #[serde(default)]
    pub z_shift: f64,
}

/// A cubic B-spline whose displacement is added to that of each channel's matrix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedWarp {
    /// The height and width that the spline spans.
    pub size: [f32; 2],
    /// `[row, column]` of `[y, x]` displacements.
    pub control_points: Vec<Vec<[f32; 2]>>,
}

/// The dimensions of the experiment to which saved transforms are applied.
#[derive(Clone, Copy, Debug)]
pub struct TransformLimits {
    pub tile_count: usize,
    pub round_count: usize,
    pub channel_count: usize,
    pub height: usize,
    pub width: usize,
}

impl SavedTransforms {
    pub fn read_json(source: &dyn Source, limits: &TransformLimits) -> Result<SavedTransforms> {
        let transforms: SavedTransforms = read_json(source, VERSION)?;
        transforms.validate_limits(limits).map_err(|problem| Error::invalid(source.name(), problem))?;
        Ok(transforms)
    }

    /// Writes one tile on each line, since indenting every number would quadruple the size.
    pub fn to_json(&self) -> Vec<u8> {
        let tiles = self.tiles.iter().map(|tile| serde_json::to_string(tile).expect("its keys are strings"));
        let (tile_size, tiles) = (self.tile_size, Vec::from_iter(tiles).join(",\n"));
        format!("{{\"version\": {VERSION}, \"tile_size\": {tile_size:?}, \"tiles\": [\n{tiles}\n]}}\n").into_bytes()
    }

    fn validate_limits(&self, limits: &TransformLimits) -> Result<(), String> {
        let expected_size = [limits.height, limits.width];
        if self.tile_size != expected_size {
            return Err(format!("`tile_size` is {:?}; expected {expected_size:?} for this experiment", self.tile_size));
        }
        validate_length("tiles", self.tiles.len(), limits.tile_count)?;
        let validate_tile = |tile: &SavedTile| {
            if !tile.origin.iter().all(|coordinate| coordinate.abs() <= MAX_ORIGIN) {
                return Err(format!("`origin` must be within {MAX_ORIGIN:e} of 0, got {:?}", tile.origin));
            }
            validate_length("rounds", tile.rounds.len(), limits.round_count)?;
            tile.rounds.iter().try_for_each(|round| round.validate_limits(limits))
        };
        let mut tiles = self.tiles.iter().enumerate();
        tiles.try_for_each(|(index, tile)| validate_tile(tile).map_err(|problem| format!("tile {index}: {problem}")))
    }
}

impl SavedRound {
    fn validate_limits(&self, limits: &TransformLimits) -> Result<(), String> {
        let max_shift = limits.height.max(limits.width) as f64;
        validate_length("channels", self.channels.len(), limits.channel_count)?;
        for &SavedImage { matrix: matrix @ [[a, b, y], [c, d, x]], z_shift } in &self.channels {
            let is_near_identity = [a - 1.0, b, c, d - 1.0].iter().all(|term| term.abs() <= MAX_LINEAR_DEVIATION);
            if !is_near_identity || ![y, x, z_shift].iter().all(|shift| shift.abs() <= max_shift) {
                return Err(format!(
                    "`matrix` must be within {MAX_LINEAR_DEVIATION} of the identity, with shifts of at most \
                     {max_shift}, got {matrix:?} and `z_shift` {z_shift}"
                ));
            }
        }
        let Some(SavedWarp { size, control_points }) = &self.warp else { return Ok(()) };
        let shape = [control_points.len(), control_points.first().map_or(0, Vec::len)];
        if !shape.iter().all(|length| (4..=MAX_CONTROL_POINTS).contains(length))
            || control_points.iter().any(|row| row.len() != shape[1])
        {
            return Err(format!("`control_points` must be a matrix of 4 to {MAX_CONTROL_POINTS} rows and columns"));
        }
        let mut displacements = control_points.iter().flatten().flatten();
        if !size.iter().all(|&length| (1.0..=max_shift).contains(&length.into()))
            || !displacements.all(|&length| f64::from(length.abs()) <= max_shift)
        {
            return Err(format!("a warp's `size` must be in [1, {max_shift}], and so must its largest displacement"));
        }
        Ok(())
    }
}

fn validate_length(key: &str, length: usize, expected: usize) -> Result<(), String> {
    if length == expected { Ok(()) } else { Err(format!("`{key}` has {length} entries; expected {expected}")) }
}
