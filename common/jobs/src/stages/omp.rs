//! The options and inputs of orthogonal matching pursuit (OMP), which `decode` and `fit` share.

use std::ffi::OsString;
use std::path::PathBuf;

use ndarray::{Array, Array2, Dimension};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spotsne_core::{Error, Result, Source};
use spotsne_formats::{npy, text};
use spotsne_omp::OmpParams;
use spotsne_runtime::{FileBindings, parse_options};

/// The memory that any decoding or fitting task needs for its files and codes.
pub(crate) const BASE_MEMORY: u64 = 16 << 20;
const MAX_PARAMS_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Fitting a pixel", allow_negative_numbers = true)]
#[serde(default)]
pub struct OmpOptions {
    /// A JSON file of the options below, with _ for -; a flag overrides it
    #[arg(long, value_name = "FILE")]
    pub params: Option<ParamsSource>,
    /// The maximum number of genes in one pixel [default: 6]
    #[arg(long, value_name = "N")]
    pub max_genes: Option<usize>,
    /// A gene must reduce the residual norm by this fraction of the colour's second largest magnitude [default: 0.0612]
    #[arg(long, value_name = "X")]
    pub threshold_factor: Option<f64>,
    /// The lower bound of this threshold [default: 0.01]
    #[arg(long, value_name = "X")]
    pub threshold_min: Option<f64>,
    /// Its upper bound [default: 3]
    #[arg(long, value_name = "X")]
    pub threshold_max: Option<f64>,
    /// Added to a brightness before it becomes a weight [default: 0.01]
    #[arg(long, value_name = "X")]
    pub weight_shift: Option<f64>,
    /// How strongly bright and dim rounds are equalised, from 0 to 1 [default: 0.9]
    #[arg(long, value_name = "X")]
    pub weight_power: Option<f64>,
    /// The slope of the sigmoid from a round's efficiency to its weight [default: 7]
    #[arg(long, value_name = "X")]
    pub efficiency_scale: Option<f64>,
    /// The efficiency that gives half the full weight [default: 0.5]
    #[arg(long, value_name = "X")]
    pub efficiency_shift: Option<f64>,
}

/// The values that the other options of [`OmpOptions`] override. The client replaces a path with its contents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a path, or an object of OMP parameters")]
pub enum ParamsSource {
    Path(PathBuf),
    Values(OmpParams),
}

impl From<OsString> for ParamsSource {
    fn from(path: OsString) -> Self {
        Self::Path(path.into())
    }
}

impl OmpOptions {
    pub(crate) fn load_params_file(&mut self, files: &mut FileBindings) -> Result<()> {
        if let Some(ParamsSource::Path(path)) = &self.params {
            self.params = Some(ParamsSource::Values(read_params(&*files.open_client_input(path)?)?));
        }
        Ok(())
    }

    /// Applies the defaults, and validates the result.
    pub(crate) fn resolve_params(&self) -> Result<OmpParams> {
        let base = match &self.params {
            None => OmpParams::default(),
            Some(ParamsSource::Values(params)) => *params,
            Some(ParamsSource::Path(path)) => {
                return Err(Error::bad_input(format!("params must be an object, got the path {path:?}")));
            }
        };
        let params = OmpParams {
            weight_shift: self.weight_shift.unwrap_or(base.weight_shift),
            weight_power: self.weight_power.unwrap_or(base.weight_power),
            efficiency_scale: self.efficiency_scale.unwrap_or(base.efficiency_scale),
            efficiency_shift: self.efficiency_shift.unwrap_or(base.efficiency_shift),
            threshold_factor: self.threshold_factor.unwrap_or(base.threshold_factor),
            threshold_min: self.threshold_min.unwrap_or(base.threshold_min),
            threshold_max: self.threshold_max.unwrap_or(base.threshold_max),
            max_genes: self.max_genes.unwrap_or(base.max_genes),
        };
        params.validate_ranges().map_err(Error::bad_input)?;
        Ok(params)
    }
}

/// Reads a JSON object of parameters, which may be nested under the key `params`.
fn read_params(source: &dyn Source) -> Result<OmpParams> {
    let text = text::read_text(source, MAX_PARAMS_FILE_BYTES)?;
    let document: Value = serde_json::from_str(&text).map_err(|cause| Error::invalid(source.name(), cause))?;
    let mut params = document.get("params").unwrap_or(&document).clone();
    // MATLAB and NumPy write 6 as 6.0.
    if let Some(count) = params["max_genes"].as_f64().filter(|count| count.fract() == 0.0) {
        params["max_genes"] = (count as i64).into();
    }
    parse_options(params)
        .map_err(|cause| Error::invalid(source.name(), cause).with_hint("`spotsne fit --help` lists the options"))
}

/// Reads a `.npy` file of efficiencies, `[gene, round]`. The shape is validated before any value is read.
pub(crate) fn read_efficiency(source: &dyn Source, gene_count: usize, round_count: usize) -> Result<Array2<f32>> {
    let shape = npy::Header::read(source)?.shape;
    if shape != [gene_count as u64, round_count as u64] {
        let problem = format!("its shape is {shape:?}; expected [{gene_count}, {round_count}] (genes, rounds)");
        return Err(Error::invalid(source.name(), problem));
    }
    read_finite_array(source)
}

pub(crate) fn read_finite_array<D: Dimension>(source: &dyn Source) -> Result<Array<f32, D>> {
    let array = npy::read_array::<f32>(source)?;
    if let Some((index, _)) = array.indexed_iter().find(|(_, value)| !value.is_finite()) {
        return Err(Error::invalid(source.name(), format!("its value at {:?} is not finite", index.slice())));
    }
    array.into_dimensionality().map_err(|cause| Error::invalid(source.name(), cause))
}

/// Frees the row buffers that decoding tasks reuse, before a task that needs the memory for something else.
pub(crate) fn release_row_buffers() {
    spotsne_omp::clear_row_pool();
    spotsne_runtime::resources::release_free_memory();
}
