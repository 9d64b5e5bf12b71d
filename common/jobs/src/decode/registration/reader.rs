//! Reads a tile's images with every correction: binning, hot pixels, registration, the order of rounds, and gain.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_formats::experiment;
use spotsne_omp::{Layer, Shape};
use spotsne_registration::{Binned, HotPixels, ImageId, ImageSource, Layout, Resampler, TileTransform};

use super::TileGeometry;
use crate::decode::state::DecodeState;

/// What the survey found that is too large for the broadcast. Coordinates are in binned pixels.
#[derive(Serialize, Deserialize)]
pub struct TileCorrection {
    pub transform: TileTransform,
    pub hot_pixels: HotPixels,
    /// The stored round that each of the codebook's rounds appears to be.
    pub round_order: Vec<usize>,
}

/// A tile's images as they are stored.
pub struct StoredImages {
    pub tile: experiment::Tile,
    pub layout: Layout,
}

impl ImageSource for StoredImages {
    type Error = Error;

    fn get_layout(&self) -> Layout {
        self.layout
    }

    fn read_rows(&self, image: ImageId, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        match image == self.layout.get_anchor() {
            true => self.tile.read_anchor(z, rows, out),
            false => self.tile.read_rows(image.round, image.channel, z, rows, out),
        }
    }
}

/// Hot pixels are removed before resampling, which would spread them and move them differently in each round.
pub struct RepairedImages {
    images: Binned<StoredImages>,
    hot_pixels: HotPixels,
}

impl ImageSource for RepairedImages {
    type Error = Error;

    fn get_layout(&self) -> Layout {
        self.images.get_layout()
    }

    fn read_rows(&self, image: ImageId, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        self.images.read_rows(image, z, rows.clone(), out)?;
        self.hot_pixels.repair_rows(rows, self.get_layout().width, out);
        Ok(())
    }
}

/// Adapts a tile's files to the interface of the kernels.
pub struct TileReader {
    pub images: Resampler<RepairedImages>,
    round_order: Vec<usize>,
    gain: f32,
    shape: Shape,
}

impl TileReader {
    /// `filter_support` is the distance by which the band-pass filter spreads missing data.
    pub fn new(
        stored: StoredImages,
        correction: TileCorrection,
        geometry: &TileGeometry,
        state: &DecodeState,
        filter_support: usize,
    ) -> TileReader {
        let round_order = correction.resolve_round_order(geometry);
        let TileCorrection { transform, hot_pixels, .. } = correction;
        let source = RepairedImages { images: Binned { source: stored, factor: state.settings.binning }, hot_pixels };
        // Repeating the edge over the filter's support leaves exactly the pixels without data undecoded.
        let images = Resampler { source, transform, margin: filter_support as f32 + 0.5 };
        TileReader { images, round_order, gain: geometry.gain, shape: state.shape }
    }
}

impl TileCorrection {
    /// Returns the stored round that is read for each of the codebook's.
    pub fn resolve_round_order(&self, geometry: &TileGeometry) -> Vec<usize> {
        if geometry.is_reordered { self.round_order.clone() } else { (0..self.round_order.len()).collect() }
    }
}

impl spotsne_omp::Tile for TileReader {
    type Error = Error;

    fn shape(&self) -> Shape {
        self.shape
    }

    fn read_rows(&self, layer: Layer, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        let image = match layer {
            Layer::Colour { round, channel } => ImageId { round: self.round_order[round], channel },
            Layer::Anchor => self.images.get_layout().get_anchor(),
        };
        self.images.read_rows(image, z, rows, out)?;
        if self.gain != 1.0 {
            out.iter_mut().for_each(|value| *value *= self.gain);
        }
        Ok(())
    }
}
