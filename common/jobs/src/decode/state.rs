//! What is known about an experiment so far. It is the broadcast of every stage after validation.

use ndarray::{ArrayView2, s};
use serde::{Deserialize, Serialize};
use spotsne_formats::decode_summary::ExperimentSummary;
use spotsne_omp::{Codes, Shape, compute_filter_radius, estimate_solver_memory, estimate_strip_memory};
use spotsne_registration::Layout;
use spotsne_registration::seams::TileOwnership;

use super::DecodeSettings;
use super::registration::TileGeometry;
use crate::stages::omp::BASE_MEMORY;

#[derive(Clone, Serialize, Deserialize)]
pub struct DecodeState {
    /// The index of experiment.toml in the job's inputs.
    pub manifest_input: usize,
    pub settings: DecodeSettings,
    pub experiment: ExperimentSummary,
    /// Of every tile, after binning.
    pub shape: Shape,
    pub stored_layout: Layout,
    /// The binning of a supplied calibration, whose norms hold for no other.
    pub fixed_binning: Option<usize>,
    /// Empty until the tiles are registered.
    pub tiles: Vec<TileGeometry>,
    /// Indices into `dye_sets`, `[code, round]`: the genes, and then the decoys.
    pub dyes: Vec<u8>,
    /// The channels of each symbol.
    pub dye_sets: Vec<Vec<u8>>,
    /// The tile index, round and channel of each image without spots.
    pub blank_images: Vec<(usize, usize, usize)>,
    /// The raw value at which each channel is clipped, or infinity. Empty if none is.
    pub saturation_levels: Vec<f32>,
    /// This and the following fields are empty until they are estimated or supplied.
    pub channel_norms: Vec<f32>,
    /// The lower bound of each estimated norm.
    pub min_channel_norms: Vec<f32>,
    /// `[dye, channel]`
    pub bleed_matrix: Vec<f32>,
    /// `[gene, round]`, without the decoys.
    pub efficiency: Vec<f32>,
    pub anchor_threshold: f32,
}

impl DecodeState {
    pub fn tile_count(&self) -> usize {
        self.experiment.tile_bounds.len()
    }

    pub fn apply_binning(&mut self, binning: usize) {
        let Layout { height, width, .. } = self.stored_layout.apply_binning(binning);
        self.shape = Shape { height, width, chunk_height: self.shape.chunk_height.div_ceil(binning), ..self.shape };
        self.settings.binning = binning;
        self.settings.spot_radius = self.compute_spot_radius(binning);
    }

    pub fn compute_spot_radius(&self, binning: usize) -> usize {
        // The window of a peak suits the default radius, and binning has fitted the spots to that window.
        compute_filter_radius(self.experiment.pixel_size.filter(|_| binning == 1))
    }

    /// The `[y, x, z]` size of a decoded pixel, in stored pixels and planes.
    pub fn get_pixel_scales(&self) -> [f64; 3] {
        [self.settings.binning as f64, self.settings.binning as f64, 1.0]
    }

    pub fn compute_ownership(&self, tile_index: usize) -> TileOwnership {
        TileOwnership::new(&Vec::from_iter(self.tiles.iter().map(TileGeometry::compute_global_box)), tile_index)
    }

    pub fn view_dyes(&self) -> ArrayView2<'_, u8> {
        view_matrix(&self.dyes, self.shape.round_count)
    }

    /// The codes without the decoys.
    pub fn view_genes(&self) -> Codes<'_> {
        let symbols = self.view_dyes().slice_move(s![..self.experiment.gene_names.len(), ..]);
        Codes { symbols, dye_sets: &self.dye_sets }
    }

    pub fn view_bleed_matrix(&self) -> ArrayView2<'_, f32> {
        view_matrix(&self.bleed_matrix, self.shape.channel_count)
    }

    /// The peak memory of a task that processes `row_count` rows of `plane_count` planes.
    pub fn estimate_task_memory(&self, row_count: usize, plane_count: usize) -> u64 {
        let shape = Shape { plane_count, ..self.shape };
        let (code_count, max_genes) = (self.view_dyes().nrows(), self.settings.omp.max_genes);
        let solver = estimate_solver_memory(code_count, shape.round_count, shape.channel_count, max_genes);
        // Readers cache the chunks that they have decompressed, whose 16-bit values are half the size of ours.
        let cached_rows =
            if shape.chunk_height > 1 { (row_count + 2 * shape.chunk_height).min(shape.height) } else { 0 };
        let cache = (cached_rows * shape.estimate_row_memory() / 2) as u64;
        BASE_MEMORY + solver + cache + estimate_strip_memory(&shape, row_count, self.settings.spot_radius)
    }
}

/// Views row-major values as a matrix.
pub fn view_matrix<T>(values: &[T], column_count: usize) -> ArrayView2<'_, T> {
    ArrayView2::from_shape((values.len() / column_count, column_count), values).expect("the values are whole rows")
}
