//! Aggregate outputs of decoding: `summary.json` and `gene_counts.csv`.

use std::io::Write;

use serde::{Deserialize, Serialize};
use spotsne_core::Source;

use crate::text::{push_field, read_json, write_json};
use crate::{Error, Result};

const VERSION: u32 = 1;
const MAX_PIXEL_SIZE: f64 = 1000.0;

#[derive(Debug, Serialize, Deserialize)]
pub struct CallTotals {
    #[serde(rename = "spots")]
    pub spot_count: u64,
    /// Includes the candidates of decoys.
    #[serde(rename = "candidates")]
    pub candidate_count: u64,
    /// Number of decoy candidates that pass every threshold, except those of decoys that equal an unlisted gene.
    #[serde(rename = "decoy_spots")]
    pub decoy_spot_count: u64,
    /// Target-decoy estimate of the fraction of false spots, or `None` if there are no decoys or no spots.
    pub false_call_rate: Option<f64>,
    pub min_quality: f32,
    pub min_neighbours: u32,
    pub min_intensity: f32,
    pub min_score: f32,
}

/// The experiment metadata that `threshold` needs in addition to the candidates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExperimentSummary {
    #[serde(rename = "genes")]
    pub gene_names: Vec<String>,
    #[serde(rename = "decoys")]
    pub decoy_names: Vec<String>,
    /// The first decoys are the codebook's negative controls, and the others are random.
    #[serde(default, rename = "controls")]
    pub control_count: usize,
    /// The code of each decoy, as channel indices.
    #[serde(default)]
    pub decoy_codes: Vec<String>,
    /// Each tile's `[y, x, height, width]`.
    #[serde(rename = "tiles")]
    pub tile_bounds: Vec<[f64; 4]>,
    /// Whether spots have a z coordinate.
    #[serde(rename = "stack")]
    pub has_z: bool,
    /// In micrometres.
    #[serde(default)]
    pub pixel_size: Option<f64>,
}

impl ExperimentSummary {
    pub fn read_json(source: &dyn Source) -> Result<ExperimentSummary> {
        let summary: ExperimentSummary = read_json(source, VERSION)?;
        match summary.pixel_size {
            Some(size) if !(size > 0.0 && size <= MAX_PIXEL_SIZE) => {
                Err(Error::invalid(source.name(), format!("pixel_size must be in (0, {MAX_PIXEL_SIZE}], got {size}")))
            }
            _ => Ok(summary),
        }
    }

    pub fn format_json(&self, totals: &CallTotals) -> Vec<u8> {
        #[derive(Serialize)]
        struct Summary<'a> {
            #[serde(flatten)]
            totals: &'a CallTotals,
            #[serde(flatten)]
            experiment: &'a ExperimentSummary,
        }
        write_json(&Summary { totals, experiment: self }, VERSION)
    }

    /// Formats `gene_counts.csv`. Both slices are indexed by gene, with the decoys last.
    pub fn format_gene_counts(&self, spot_counts: &[u64], candidate_counts: &[u64]) -> Vec<u8> {
        let mut out = b"Gene,spots,candidates,decoy\n".to_vec();
        for (index, name) in self.gene_names.iter().chain(&self.decoy_names).enumerate() {
            push_field(&mut out, name);
            let decoy = u8::from(index >= self.gene_names.len());
            writeln!(out, ",{},{},{decoy}", spot_counts[index], candidate_counts[index])
                .expect("writing to memory cannot fail");
        }
        out
    }
}
