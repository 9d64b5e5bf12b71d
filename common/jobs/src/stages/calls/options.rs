//! The thresholds that a candidate must pass to be called.

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_omp::calls::{CallThresholds, SpotMetrics};
use spotsne_runtime::validate_finite;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Calling spots", allow_negative_numbers = true)]
#[serde(default)]
pub struct CallOptions {
    /// Set the minimum quality so that the decoys estimate this false discovery rate
    /// [default: below 0.01, but normally no quality above 20]
    #[arg(long, value_name = "RATE", conflicts_with = "min_quality")]
    pub false_call_rate: Option<f64>,
    /// Call spots of this quality or more, from 0 to 46
    #[arg(long, value_name = "Q")]
    pub min_quality: Option<f64>,
    /// A spot's intensity must be above this [default: 0.005]
    #[arg(long, value_name = "X")]
    pub min_intensity: Option<f64>,
    /// Its score must be above this [default: 1.1]
    #[arg(long, value_name = "X")]
    pub min_score: Option<f64>,
    /// Its neighbour count, 2 x near + ring, must be above this [default: 10]
    #[arg(long, value_name = "N")]
    pub min_neighbours: Option<u32>,
}

/// [`CallOptions`] with the defaults applied.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CallSettings {
    pub(super) thresholds: CallThresholds,
    /// Whether the decoys alone decide on a large, dominant spot.
    waives_score: bool,
    pub(super) quality: QualityRule,
}

/// How the minimum quality is selected.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum QualityRule {
    Fixed(f32),
    TargetFdr(f64),
    Default,
    DefaultWithoutDecoys,
}

impl CallOptions {
    pub(crate) fn validate_ranges(&self) -> Result<()> {
        validate_finite("min_quality", self.min_quality)?;
        validate_finite("min_intensity", self.min_intensity)?;
        validate_finite("min_score", self.min_score)?;
        match self.false_call_rate {
            Some(_) if self.min_quality.is_some() => {
                Err(Error::bad_input("min_quality and false_call_rate cannot both be set"))
            }
            Some(rate) if !(0.0..1.0).contains(&rate) => {
                Err(Error::bad_input(format!("false_call_rate must be in [0, 1), got {rate}")).with_hint("2% is 0.02"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn resolve_settings(&self, decoy_count: usize) -> Result<CallSettings> {
        let quality = match (self.min_quality, self.false_call_rate) {
            (Some(quality), _) => QualityRule::Fixed(quality as f32),
            (None, Some(_)) if decoy_count == 0 => {
                let error = Error::bad_input("false_call_rate cannot be estimated, because there are no decoys");
                return Err(error.with_hint("give --min-quality instead"));
            }
            (None, Some(rate)) => QualityRule::TargetFdr(rate),
            (None, None) if decoy_count == 0 => QualityRule::DefaultWithoutDecoys,
            (None, None) => QualityRule::Default,
        };
        let defaults = CallThresholds::default();
        let thresholds = CallThresholds {
            min_neighbours: self.min_neighbours.unwrap_or(defaults.min_neighbours),
            min_intensity: self.min_intensity.map_or(defaults.min_intensity, |threshold| threshold as f32),
            min_score: self.min_score.map_or(defaults.min_score, |threshold| threshold as f32),
        };
        Ok(CallSettings { thresholds, quality, waives_score: self.min_score.is_none() && decoy_count > 0 })
    }
}

impl CallSettings {
    /// The score assumes equally bright rounds, so it would reject every spot of a gene whose rounds differ severalfold.
    pub(super) fn accepts_spot(&self, metrics: SpotMetrics) -> bool {
        const MIN_WAIVED_NEIGHBOURS: u32 = 38;
        let is_waived =
            self.waives_score && metrics.neighbour_count >= MIN_WAIVED_NEIGHBOURS && metrics.coefficient_gap == 0.0;
        self.thresholds
            .accepts_spot(SpotMetrics { score: if is_waived { f32::INFINITY } else { metrics.score }, ..metrics })
    }
}
