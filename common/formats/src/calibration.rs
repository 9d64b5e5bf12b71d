//! `calibration.json`: the estimated channel norms, bleed matrix and gene efficiencies of an experiment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spotsne_core::Source;

use crate::text::{read_json, write_json};
use crate::{Error, Result};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<String>,
    /// Radii of the band-pass filter with which the norms were estimated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter_radii: Option<[usize; 2]>,
    /// The binning of the images before that filter, if they were binned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binning: Option<usize>,
    /// Divisor of each filtered channel, or 0 for a dead channel.
    pub channel_norm: Vec<f32>,
    pub bleed_matrix_dye_by_channel: Vec<Vec<f32>>,
    /// Per-round efficiencies by gene name. An unlisted gene defaults to 1.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gene_efficiency: BTreeMap<String, Vec<f32>>,
}

impl Calibration {
    /// Parses `source` and validates its dimensions against `round_count` and `channel_count`.
    pub fn read_json(source: &dyn Source, round_count: usize, channel_count: usize) -> Result<Calibration> {
        let calibration: Calibration = read_json(source, VERSION)?;
        let Calibration { channel_norm, bleed_matrix_dye_by_channel: bleed, gene_efficiency, .. } = &calibration;
        let is_valid = |values: &[f32], len| values.len() == len && values.iter().all(|value| value.is_finite());
        let problem = if !is_valid(channel_norm, channel_count) || channel_norm.iter().any(|&norm| norm < 0.0) {
            format!("`channel_norm` must have {channel_count} finite values >= 0, got {channel_norm:?}")
        } else if bleed.len() != channel_count || !bleed.iter().all(|dye| is_valid(dye, channel_count)) {
            format!(
                "`bleed_matrix_dye_by_channel` must be a finite {channel_count} x {channel_count} matrix, got {bleed:?}"
            )
        } else if let Some((gene, values)) = gene_efficiency.iter().find(|(_, values)| !is_valid(values, round_count)) {
            format!("`gene_efficiency` of {gene} must have {round_count} finite values, one per round, got {values:?}")
        } else {
            return Ok(calibration);
        };
        Err(Error::invalid(source.name(), problem))
    }

    pub fn to_json(&self) -> Vec<u8> {
        write_json(self, VERSION)
    }
}
