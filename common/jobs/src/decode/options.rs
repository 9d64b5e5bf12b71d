//! The options of `decode`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_formats::Feature;
use spotsne_formats::experiment::Experiment;
use spotsne_runtime::{FileBindings, InputFile, validate_finite};

use super::SPOT_PLOT;
use crate::stages::calls::CallOptions;
use crate::stages::input_files::bind_image;
use crate::stages::omp::OmpOptions;
use crate::stages::{validate_distinct, validate_png_path};

/// Decode an in situ sequencing experiment's tiles into gene spots
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(after_help = "Example:\n  spotsne decode experiment.toml -o spots")]
#[serde(default, deny_unknown_fields)]
pub struct DecodeOptions {
    /// The experiment.toml that names the codebook and the tiles
    pub experiment: InputFile,
    /// The directory for spots.csv, the candidates, the calibration, the transforms and the report
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    /// Write spots.parquet too
    #[arg(long)]
    pub parquet: bool,
    /// Write the registered images too, as registered/tile_N.ome.zarr
    #[arg(long)]
    pub save_registered: bool,
    /// The rows in one task; it changes speed and memory, never the result [default: about 256]
    #[arg(long, value_name = "N", help_heading = "Running")]
    pub strip_rows: Option<usize>,
    /// Set by `spotsne explain`. The only output is then a plot of how this spot was fitted, and `output` is its file.
    #[arg(skip)]
    pub explain: Option<Position>,
    #[command(flatten)]
    #[serde(flatten)]
    pub registration: RegistrationOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub calls: CallOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub candidates: CandidateOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub omp: OmpOptions,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Registration")]
#[serde(default)]
pub struct RegistrationOptions {
    /// Decode the images where they are, at the given origins
    #[arg(long)]
    pub no_register: bool,
    /// Use this transforms.json instead of registering and stitching
    #[arg(long, value_name = "FILE", conflicts_with = "no_register")]
    pub transforms: Option<InputFile>,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Decoding")]
#[serde(default)]
pub struct CandidateOptions {
    /// Use this calibration.json instead of estimating one
    #[arg(long, value_name = "FILE")]
    pub calibration: Option<InputFile>,
    /// Use these efficiencies: a .npy of [genes, rounds], in the codebook's order
    #[arg(long, value_name = "FILE", conflicts_with = "learn_efficiency")]
    pub gene_efficiency: Option<InputFile>,
    /// Estimate how bright each gene is in each round; best with 6 rounds or more
    #[arg(long)]
    pub learn_efficiency: bool,
    /// Follow the original method: estimated efficiencies, its thresholds alone, no decoys, spots at whole pixels
    #[arg(long)]
    pub original: bool,
    /// Unused codes that are decoded with the genes, to estimate false calls [default: half the genes, at least 16]
    #[arg(long, value_name = "N")]
    pub decoys: Option<u32>,
    /// The seed for sampling the decoys
    #[arg(long, value_name = "S", default_value_t = 0)]
    pub seed: u64,
    /// Fit only the pixels near one that is brighter than this [default: 0.015]
    #[arg(long, value_name = "X")]
    pub min_brightness: Option<f64>,
}

/// In the pixels and planes of the whole experiment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Position {
    pub y: f64,
    pub x: f64,
    /// Defaults to the middle plane.
    pub z: Option<f64>,
}

impl DecodeOptions {
    pub(super) fn validate_ranges(&self) -> Result<()> {
        if self.strip_rows == Some(0) {
            return Err(Error::bad_input("strip_rows must be at least 1, got 0"));
        }
        if self.registration.no_register && self.registration.transforms.is_some() {
            return Err(Error::bad_input("no_register and transforms cannot be used together"));
        }
        validate_finite("min_brightness", self.candidates.min_brightness)?;
        validate_finite("the position", self.explain.iter().flat_map(|at| [at.y, at.x].into_iter().chain(at.z)))?;
        if self.parquet {
            Feature::Parquet.validate_enabled("spots.parquet")?;
        }
        self.calls.validate_ranges()?;
        self.omp.resolve_params().map(drop)
    }

    /// Each file that the manifest names becomes an input, under the name that it has there.
    pub(super) fn bind_files(&mut self, files: &mut FileBindings) -> Result<()> {
        if let Some(calibration) = &self.candidates.calibration {
            validate_distinct(calibration.get_path("calibration")?, &self.output.join("calibration.json"))?;
        }
        if let Some(transforms) = &self.registration.transforms {
            validate_distinct(transforms.get_path("transforms")?, &self.output.join("transforms.json"))?;
        }
        self.omp.load_params_file(files)?;
        let manifest = self.experiment.get_path("experiment")?.to_owned();
        let paths = Experiment::read_manifest(&*files.resolve_input(&manifest).open()?)?.list_paths();
        files.bind_input("experiment", &mut self.experiment)?;
        files.bind_optional_input("calibration", &mut self.candidates.calibration)?;
        files.bind_optional_input("gene_efficiency", &mut self.candidates.gene_efficiency)?;
        files.bind_optional_input("transforms", &mut self.registration.transforms)?;
        for path in paths {
            bind_image(files, manifest.parent().unwrap_or(&manifest), &path)?;
        }

        if self.explain.is_none() || self.output.as_os_str().is_empty() {
            files.bind_output_directory(&mut self.output);
        } else {
            // A path without an extension may be a device, such as /dev/stdout.
            self.output.extension().map_or(Ok(()), |_| validate_png_path("output", &self.output))?;
            files.add_output(SPOT_PLOT, std::mem::take(&mut self.output));
        }
        Ok(())
    }
}
