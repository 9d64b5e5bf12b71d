//! `experiment.toml`: the paths of the codebook and tiles, and the axis layout of the images.

mod axes;
mod manifest;
#[cfg(test)]
mod tests;
mod tile;

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;
pub use tile::{Tile, TileShape};

use crate::codebook::Codebook;
use crate::image::{Files, files};
use crate::{Error, Result};

/// The path placeholders, each with its axis letter and the manifest key that lists its values.
const PLACEHOLDERS: [(&str, char, &str); 3] =
    [("{round}", 'r', "rounds"), ("{channel}", 'c', "channels"), ("{z}", 'z', "planes")];

#[derive(Clone, Debug)]
pub struct Experiment {
    /// Pixel width in micrometres.
    pub pixel_size: Option<f64>,
    /// Whether the images are already band-pass filtered.
    pub is_filtered: bool,
    pub tiles: Vec<TileEntry>,
    name: String,
    codebook_path: String,
    bases: Option<String>,
    axes: Option<String>,
    offset: Option<f32>,
    /// Labels of the rounds, channels and planes; empty if not given.
    labels: [Vec<String>; 3],
    /// Indices of the rounds and channels to decode; `None` selects all.
    selected_indices: [Option<Vec<usize>>; 2],
}

#[derive(Clone, Debug)]
pub struct TileEntry {
    pub path: String,
    /// Position of the first pixel as `[y, x, z]`.
    pub origin: [f64; 3],
    pub anchor: Option<String>,
}

impl Experiment {
    /// Returns every input path, absolute or relative to the manifest. A Zarr path is a directory.
    pub fn list_paths(&self) -> Vec<String> {
        let patterns = self.tiles.iter().flat_map(|tile| [&tile.path].into_iter().chain(&tile.anchor));
        let images = patterns.flat_map(|pattern| self.expand_pattern(pattern));
        images.chain([self.codebook_path.clone()]).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Expands the placeholders of `pattern` in round-major order.
    fn expand_pattern(&self, pattern: &str) -> Vec<String> {
        let mut paths = vec![pattern.to_owned()];
        for ((placeholder, ..), labels) in PLACEHOLDERS.iter().zip(&self.labels) {
            if pattern.contains(placeholder) {
                let substitute = |path: String| labels.iter().map(move |label| path.replace(placeholder, label));
                paths = paths.into_iter().flat_map(substitute).collect();
            }
        }
        paths
    }

    /// Returns the offset that is subtracted from every stored value.
    pub fn offset(&self) -> f32 {
        self.offset.unwrap_or(0.0)
    }

    pub fn read_codebook(&self, files: &Arc<dyn Files>) -> Result<Codebook> {
        Codebook::read_source(files::open(files.as_ref(), &self.codebook_path)?.as_ref(), self.bases.as_deref())
    }

    /// Validates, from headers only, that all tiles exist, have equal shapes and match the codebook.
    pub fn validate_files(&self, files: &Arc<dyn Files>) -> Result<(Codebook, TileShape)> {
        let codebook = self.read_codebook(files)?;
        let shape = self.validate_tile(0, files)?;
        self.validate_codebook(&codebook, shape)?;
        let find_mismatch = |index: usize| match self.validate_tile(index, files) {
            Ok(other) if other == shape => None,
            Ok(other) => {
                let problem = format!("the tile has {other}; expected {shape}, as in {}", self.tiles[0].path);
                Some(Error::invalid(&self.tiles[index].path, problem))
            }
            Err(error) => Some(error),
        };
        (1..self.tiles.len()).into_par_iter().find_map_first(find_mismatch).map_or(Ok((codebook, shape)), Err)
    }

    fn validate_codebook(&self, codebook: &Codebook, shape: TileShape) -> Result<()> {
        let TileShape { round_count, channel_count, .. } = shape;
        let tile = &self.tiles[0].path;
        if codebook.round_count != round_count {
            let problem = format!("the codes have {} rounds, but {tile} has {round_count}", codebook.round_count);
            let hint = if codebook.round_count < round_count {
                "check `axes`, or choose the rounds with `use_rounds`"
            } else {
                "check `axes`, or truncate the codes to the rounds that were imaged"
            };
            return Err(Error::invalid(&self.codebook_path, problem).with_hint(hint));
        }
        if let Some(bases) = self.bases.as_ref().filter(|bases| bases.len() != channel_count) {
            let problem = format!("`bases` has {} letters, but {tile} has {channel_count} channels", bases.len());
            return Err(Error::invalid(&self.name, problem).with_hint("choose the channels with `use_channels`"));
        }
        let (channel, gene) = codebook.find_max_channel();
        if channel >= channel_count {
            let problem = format!("{gene} uses channel {channel}, but {tile} has channels 0 to {}", channel_count - 1);
            let hint = "channels count from 0; write a round that has no dye as \"-\"";
            return Err(Error::invalid(&self.codebook_path, problem).with_hint(hint));
        }
        Ok(())
    }

    /// Returns the display name of each selected channel: its label, base letter or index.
    pub fn get_channel_names(&self, channel_count: usize) -> Vec<String> {
        let name = |channel: usize| {
            let stored_index = self.selected_indices[1]
                .as_ref()
                .and_then(|selected| selected.get(channel).copied())
                .unwrap_or(channel);
            let base = self.bases.as_ref().and_then(|bases| bases.get(channel..=channel));
            self.labels[1]
                .get(stored_index)
                .map(String::as_str)
                .or(base)
                .map_or_else(|| stored_index.to_string(), str::to_owned)
        };
        (0..channel_count).map(name).collect()
    }
}
