//! The first task: finds every error that headers and small files reveal, and samples the decoys.

use ndarray::Axis;
use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result, Source};
use spotsne_formats::calibration::Calibration;
use spotsne_formats::decode_summary::ExperimentSummary;
use spotsne_formats::experiment::{Experiment, TileShape};
use spotsne_formats::phrases::format_name_notice;
use spotsne_omp::{DEFAULT_MIN_BRIGHTNESS, MAX_ROW_PIXELS, OmpParams, Shape, compute_filter_radius};
use spotsne_registration::{Layout, MAX_BINNING};
use spotsne_runtime::{Task, TaskContext};

use super::context::load_manifest;
use crate::decode::DecodeSettings;
use crate::decode::codes::CodeTable;
use crate::decode::state::DecodeState;
use crate::stages::input_files::open_input_files;
use crate::stages::omp::read_efficiency;

/// Returns the initial state, and notices.
#[derive(Serialize, Deserialize)]
pub struct ValidateExperiment {
    pub manifest_input: usize,
    pub calibration_input: Option<usize>,
    pub efficiency_input: Option<usize>,
    pub omp: OmpParams,
    pub original: bool,
    pub learn_efficiency: bool,
    pub decoy_count: Option<u32>,
    pub seed: u64,
    pub min_brightness: Option<f64>,
}

impl Task for ValidateExperiment {
    const NAME: &str = "decode.validate";
    type Broadcast = ();
    type Output = (DecodeState, Vec<String>);

    fn run_task(self, (): (), context: &TaskContext) -> Result<Self::Output> {
        let (manifest, files) = (load_manifest(self.manifest_input, context)?, open_input_files(context));
        let (codebook, shape) = manifest.validate_files(&files)?;
        let TileShape { round_count, channel_count, plane_count, height, width, has_anchor } = shape;
        if width > MAX_ROW_PIXELS {
            let problem = format!("a tile's width must be at most {MAX_ROW_PIXELS} pixels, got {width}");
            return Err(Error::invalid(&manifest.tiles[0].path, problem).with_hint("split it into tiles"));
        }

        let codes = CodeTable::new(&codebook, channel_count, self.decoy_count, self.original, self.seed)?;
        let mut notices = codebook.notices;
        notices.extend(codes.describe_controls());
        let tile_bounds =
            manifest.tiles.iter().map(|tile| [tile.origin[0], tile.origin[1], height as f64, width as f64]);
        let chunk_height = manifest.open_tile(0, &files)?.get_chunk_height();
        let mut state = DecodeState {
            manifest_input: self.manifest_input,
            settings: DecodeSettings {
                omp: self.omp,
                original: self.original,
                learn_efficiency: self.learn_efficiency || self.original,
                decoy_count: codes.decoy_names.len(),
                seed: self.seed,
                min_brightness: self.min_brightness.unwrap_or(DEFAULT_MIN_BRIGHTNESS),
                spot_radius: compute_filter_radius(manifest.pixel_size),
                spot_width: None,
                binning: 1,
            },
            experiment: ExperimentSummary {
                decoy_names: codes.decoy_names,
                gene_names: codes.gene_names,
                control_count: codes.control_count,
                decoy_codes: codes.decoy_codes,
                pixel_size: manifest.pixel_size,
                tile_bounds: tile_bounds.collect(),
                has_z: plane_count > 1 || manifest.tiles.iter().any(|tile| tile.origin[2] != 0.0),
            },
            shape: Shape { round_count, channel_count, plane_count, height, width, chunk_height },
            stored_layout: Layout { round_count, channel_count, plane_count, height, width, has_anchor },
            fixed_binning: self.original.then_some(1),
            tiles: Vec::new(),
            dyes: codes.symbols,
            dye_sets: codebook.dye_sets,
            blank_images: Vec::new(),
            saturation_levels: Vec::new(),
            min_channel_norms: Vec::new(),
            channel_norms: Vec::new(),
            bleed_matrix: Vec::new(),
            efficiency: Vec::new(),
            anchor_threshold: 0.0,
        };
        if let Some(index) = self.calibration_input {
            notices.extend(load_calibration(&*context.open_input(index)?, &manifest, &mut state)?);
        }
        if let Some(index) = self.efficiency_input {
            let efficiency = read_efficiency(&*context.open_input(index)?, codebook.gene_names.len(), round_count)?;
            state.efficiency = efficiency.select(Axis(0), &codes.codebook_indices).iter().copied().collect();
        }
        state.settings.learn_efficiency &= state.efficiency.is_empty();
        Ok((state, notices))
    }
}

/// Copies a calibration.json into `state`. Returns a notice if it lacks the efficiencies of some genes.
fn load_calibration(source: &dyn Source, manifest: &Experiment, state: &mut DecodeState) -> Result<Option<String>> {
    let Shape { round_count, channel_count, .. } = state.shape;
    let calibration = Calibration::read_json(source, round_count, channel_count)?;
    let binning = calibration.binning.unwrap_or(1);
    if !(1..=MAX_BINNING).contains(&binning) {
        return Err(Error::invalid(source.name(), format!("`binning` must be in [1, {MAX_BINNING}], got {binning}")));
    }
    state.fixed_binning = Some(binning);
    let expected_radius = state.compute_spot_radius(binning);
    if let Some([radius, _]) = calibration.filter_radii.filter(|radii| radii[0] != expected_radius) {
        let problem = format!("its filter radius is {radius}; expected {expected_radius} for this experiment");
        return Err(Error::invalid(source.name(), problem).with_hint("check `pixel_size`"));
    }
    let (expected_channels, channels) = (manifest.get_channel_names(channel_count), &calibration.channels);
    if expected_channels != *channels && expected_channels.iter().all(|name| channels.contains(name)) {
        let problem = format!("its channel order is {channels:?}; expected {expected_channels:?} for this experiment");
        return Err(Error::invalid(source.name(), problem));
    }
    state.channel_norms = calibration.channel_norm;
    state.bleed_matrix = calibration.bleed_matrix_dye_by_channel.concat();
    if calibration.gene_efficiency.is_empty() {
        return Ok(None);
    }
    let (ones, mut missing_genes) = (vec![1.0; round_count], Vec::new());
    for gene in &state.experiment.gene_names {
        let efficiency = calibration.gene_efficiency.get(gene);
        state.efficiency.extend(efficiency.unwrap_or(&ones));
        missing_genes.extend(efficiency.is_none().then(|| gene.clone()));
    }
    Ok(format_name_notice("genes that the calibration does not list have efficiencies of 1", &missing_genes))
}
