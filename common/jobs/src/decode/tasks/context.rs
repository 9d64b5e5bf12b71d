//! An experiment as a task sees it: its files, and what earlier stages have estimated.

use std::sync::Arc;

use ndarray::{Array2, s};
use spotsne_core::{Error, Result};
use spotsne_formats::experiment::Experiment;
use spotsne_formats::image::Files;
use spotsne_omp::{Decoder, Filter, Model, Preprocessing, Spot};
use spotsne_runtime::TaskContext;

use crate::decode::registration::{StoredImages, TileReader};
use crate::decode::state::DecodeState;
use crate::stages::input_files::open_input_files;

/// Parses experiment.toml once per job and worker, since its size grows with the number of tiles.
pub fn load_manifest(input_index: usize, context: &TaskContext) -> Result<Arc<Experiment>> {
    context.get_or_load(|| Experiment::read_manifest(&*context.open_input(input_index)?))
}

pub struct DecodeContext {
    pub state: DecodeState,
    pub manifest: Arc<Experiment>,
    files: Arc<dyn Files>,
    task: TaskContext,
}

impl DecodeContext {
    pub fn new(state: DecodeState, context: &TaskContext) -> Result<Self> {
        Ok(Self {
            manifest: load_manifest(state.manifest_input, context)?,
            files: open_input_files(context),
            task: context.clone(),
            state,
        })
    }

    pub fn get_channel_names(&self) -> Vec<String> {
        self.manifest.get_channel_names(self.state.shape.channel_count)
    }

    pub fn open_stored_images(&self, tile_index: usize) -> Result<StoredImages> {
        Ok(StoredImages { tile: self.manifest.open_tile(tile_index, &self.files)?, layout: self.state.stored_layout })
    }

    pub fn open_tile(&self, tile_index: usize) -> Result<TileReader> {
        let geometry = &self.state.tiles[tile_index];
        let filter_support = if self.manifest.is_filtered { 0 } else { 2 * self.state.settings.spot_radius };
        let (images, correction) = (self.open_stored_images(tile_index)?, self.task.read_value(geometry.correction)?);
        Ok(TileReader::new(images, correction, geometry, &self.state, filter_support))
    }

    /// The y, x and z of a spot in the whole experiment.
    pub fn compute_position(&self, tile_index: usize, Spot { peak, z, .. }: &Spot) -> [f64; 3] {
        let [offset_y, offset_x] =
            if self.state.settings.original { [0.0; 2] } else { peak.centroid_offset.map(f64::from) };
        let (origin, scales) = (self.state.tiles[tile_index].origin, self.state.get_pixel_scales());
        let position = [peak.y as f64 + offset_y, peak.x as f64 + offset_x, *z as f64];
        [0, 1, 2].map(|axis| origin[axis] + position[axis] * scales[axis] + (scales[axis] - 1.0) / 2.0)
    }

    /// Channel norms that are not yet known are 1.
    pub fn create_preprocessing(&self, tile_index: usize) -> Preprocessing {
        let DecodeState { channel_norms, shape, settings, .. } = &self.state;
        let is_raw = !self.manifest.is_filtered;
        Preprocessing {
            filter: is_raw.then(|| Filter::new(settings.spot_radius)),
            channel_norms: if channel_norms.is_empty() {
                vec![1.0; shape.channel_count]
            } else {
                channel_norms.clone()
            },
            // Registration pads with a stored zero, but in filtered images without an offset, zero is a common value.
            padding: (is_raw || self.manifest.offset() != 0.0).then(|| -self.manifest.offset()),
            missing_indices: self.state.list_missing_indices(tile_index),
            saturation_levels: self.state.saturation_levels.clone(),
        }
    }

    /// The model of the first `code_count` codes. Efficiencies that are not known are 1.
    pub fn create_model(&self, code_count: usize, missing_indices: &[usize]) -> Result<Model> {
        let dyes = self.state.view_dyes().slice(s![..code_count, ..]).to_owned();
        let mut efficiency = Array2::ones(dyes.dim());
        efficiency.iter_mut().zip(&self.state.efficiency).for_each(|(value, known)| *value = *known);
        let spectra = self.state.view_genes().compute_spectra(self.state.view_bleed_matrix());
        Model::new(dyes, efficiency, spectra, missing_indices, self.state.settings.omp).map_err(Error::bad_input)
    }

    pub fn create_decoder(&self, tile_index: usize) -> Result<Decoder> {
        let preprocessing = self.create_preprocessing(tile_index);
        Ok(Decoder {
            model: self.create_model(self.state.view_dyes().nrows(), &preprocessing.missing_indices)?,
            preprocessing,
            spot_radius: self.state.settings.spot_radius,
            min_brightness: self.state.settings.min_brightness as f32,
        })
    }
}
