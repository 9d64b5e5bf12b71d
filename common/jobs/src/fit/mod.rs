//! The `fit` job: orthogonal matching pursuit alone, on an array of colours.

mod plan;
mod tasks;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use spotsne_core::{Output, Result};
use spotsne_omp::OmpParams;
use spotsne_runtime::{FileBindings, InputFile, JobKind, PlanContext, TaskRegistry};

use self::tasks::{DensifyCoefficients, FitPixels, ValidateArrays};
use crate::stages::omp::OmpOptions;

/// Fit genes and a background to each of an array of colours
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(after_help = "Example:\n  spotsne fit --colors colors.npy --bled-codes codes.npy -o fitted")]
#[serde(default, deny_unknown_fields)]
pub struct FitOptions {
    /// A .npy of [pixels, rounds, channels], scaled so that a bright spot is near 1
    #[arg(long, alias = "colours", value_name = "FILE")]
    #[serde(alias = "colours")]
    pub colors: InputFile,
    /// A .npy of [genes, rounds, channels], which is not normalised
    #[arg(long, value_name = "FILE")]
    pub bled_codes: InputFile,
    /// A .npy of [genes, rounds] [default: all 1]
    #[arg(long, value_name = "FILE")]
    pub gene_efficiency: Option<InputFile>,
    /// The directory for gene_coefs.npy and background_coefs.npy
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    #[command(flatten)]
    #[serde(flatten)]
    pub omp: OmpOptions,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FitReport {
    pub settings: OmpParams,
    /// The pixels that were fitted: those whose values are all finite.
    #[serde(rename = "pixels")]
    pub pixel_count: u64,
}

pub struct Fit;

impl JobKind for Fit {
    const NAME: &str = "fit";
    type Options = FitOptions;
    type Report = FitReport;

    fn validate_options(options: &FitOptions) -> Result<()> {
        options.omp.resolve_params().map(drop)
    }

    fn bind_files(options: &mut FitOptions, files: &mut FileBindings) -> Result<()> {
        files.bind_input("colors", &mut options.colors)?;
        files.bind_input("bled_codes", &mut options.bled_codes)?;
        files.bind_optional_input("gene_efficiency", &mut options.gene_efficiency)?;
        files.bind_output_directory(&mut options.output);
        options.omp.load_params_file(files)
    }

    fn register_tasks(registry: &mut TaskRegistry) {
        registry.add_task::<ValidateArrays>().add_task::<FitPixels>().add_task::<DensifyCoefficients>();
    }

    async fn run_plan(&self, options: FitOptions, context: &PlanContext) -> Result<(Vec<Output>, FitReport)> {
        plan::run_plan(options, context).await
    }
}
