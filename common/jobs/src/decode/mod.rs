//! The `decode` job: from an experiment's tiles to gene spots.

mod blank_images;
mod codes;
mod options;
mod plan;
mod qc;
mod registration;
mod state;
mod tasks;

use serde::{Deserialize, Serialize};
use spotsne_core::{Output, Result};
use spotsne_formats::decode_summary::CallTotals;
use spotsne_omp::OmpParams;
use spotsne_runtime::{FileBindings, JobKind, PlanContext, TaskRegistry};

pub use self::options::{CandidateOptions, DecodeOptions, Position, RegistrationOptions};
use crate::stages::calls;

/// The only output if [`DecodeOptions::explain`] is set.
pub const SPOT_PLOT: &str = "spot.png";

/// With [`DecodeOptions::explain`], only `settings` is present.
#[derive(Debug, Serialize, Deserialize)]
pub struct DecodeReport {
    pub settings: DecodeSettings,
    /// The pixels that were fitted.
    #[serde(rename = "pixels", skip_serializing_if = "Option::is_none")]
    pub pixel_count: Option<u64>,
    #[serde(rename = "tiles", skip_serializing_if = "Option::is_none")]
    pub tile_count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<CallTotals>,
}

/// The options that determine the candidates, with the defaults applied.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DecodeSettings {
    #[serde(rename = "pursuit")]
    pub omp: OmpParams,
    pub original: bool,
    /// False if efficiencies were supplied.
    pub learn_efficiency: bool,
    #[serde(rename = "decoys")]
    pub decoy_count: usize,
    pub seed: u64,
    pub min_brightness: f64,
    /// In binned pixels.
    pub spot_radius: usize,
    /// The spots' full width at half maximum, in stored pixels, if it could be measured.
    pub spot_width: Option<f32>,
    /// The number of stored pixels along each side of a decoded pixel.
    pub binning: usize,
}

pub struct Decode;

impl JobKind for Decode {
    const NAME: &str = "decode";
    /// Blobs are only streamed, so caching them would make memory grow with the number of tiles for no gain.
    const MAX_BLOB_CACHE_BYTES: u64 = 2 << 20;
    type Options = DecodeOptions;
    type Report = DecodeReport;

    fn validate_options(options: &DecodeOptions) -> Result<()> {
        options.validate_ranges()
    }

    fn bind_files(options: &mut DecodeOptions, files: &mut FileBindings) -> Result<()> {
        options.bind_files(files)
    }

    fn register_tasks(registry: &mut TaskRegistry) {
        tasks::register_tasks(registry);
        registration::register_tasks(registry);
        qc::register_tasks(registry);
        calls::register_tasks(registry);
    }

    async fn run_plan(&self, options: DecodeOptions, context: &PlanContext) -> Result<(Vec<Output>, DecodeReport)> {
        plan::run_plan(options, context).await
    }

    fn summarise_report(report: &DecodeReport) -> Option<String> {
        report.calls.as_ref().map(calls::summarise_totals)
    }

    fn release_caches() {
        spotsne_omp::clear_row_pool();
    }
}
