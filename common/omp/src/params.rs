//! Parameters of the OMP solver, and limits on its input sizes.

/// Maximum number of codes in a dictionary, including decoys.
pub const MAX_CODES: usize = 60_000;
/// Maximum of `round_count * channel_count`.
pub const MAX_COLOUR_VALUES: usize = 1024;
/// Maximum image width.
pub const MAX_ROW_PIXELS: usize = 65_520;

/// Parameters of the per-pixel fit. Absolute values assume normalised colours, in which a bright spot is near 1.
///
/// The field names are keys of `run.json` and `--params`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OmpParams {
    /// λ in the weights 1 / (magnitude + λ)^σ, which bounds the weight of a zero value.
    pub weight_shift: f64,
    /// σ in those weights: 0 disables brightness normalisation, and 1 applies it fully.
    pub weight_power: f64,
    /// Slope of the logistic function that maps a round's efficiency to its weight.
    pub efficiency_scale: f64,
    /// Efficiency at which that function equals 0.5.
    pub efficiency_shift: f64,
    /// Minimum decrease in residual norm for accepting a gene, as a fraction of the colour's second largest magnitude.
    pub threshold_factor: f64,
    /// Lower bound on that threshold.
    pub threshold_min: f64,
    /// Upper bound on that threshold.
    pub threshold_max: f64,
    /// Maximum number of genes per pixel.
    pub max_genes: usize,
}

impl Default for OmpParams {
    fn default() -> OmpParams {
        OmpParams {
            weight_shift: 0.01,
            weight_power: 0.9,
            efficiency_scale: 7.0,
            efficiency_shift: 0.5,
            threshold_factor: 0.0612,
            threshold_min: 0.01,
            threshold_max: 3.0,
            max_genes: 6,
        }
    }
}

/// A parameter or an input array is out of range.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ValidationError {
    #[error("{name} must be {constraint}, got {value}")]
    Parameter { name: &'static str, value: f64, constraint: &'static str },
    #[error("the number of codes must be in [1, {MAX_CODES}], got {0}")]
    CodeCount(usize),
    #[error("rounds x channels must be in [1, {MAX_COLOUR_VALUES}], got {round_count} x {channel_count}")]
    ColourSize { round_count: usize, channel_count: usize },
    #[error("gene_efficiency has shape {actual:?}; expected {expected:?} (genes, rounds)")]
    EfficiencyShape { actual: (usize, usize), expected: (usize, usize) },
    #[error("the {array_name} of gene {gene} (zero-based) contains a non-finite value")]
    NotFinite { array_name: &'static str, gene: usize },
}

impl OmpParams {
    pub fn validate_ranges(&self) -> Result<(), ValidationError> {
        let constraints = [
            (
                "weight_shift",
                self.weight_shift,
                (self.weight_shift as f32).is_normal() && self.weight_shift > 0.0,
                "finite and > 0",
            ),
            ("weight_power", self.weight_power, true, "finite"),
            ("efficiency_scale", self.efficiency_scale, true, "finite"),
            ("efficiency_shift", self.efficiency_shift, true, "finite"),
            ("threshold_factor", self.threshold_factor, true, "finite"),
            ("threshold_min", self.threshold_min, self.threshold_min >= 0.0, "finite and >= 0"),
            (
                "threshold_max",
                self.threshold_max,
                self.threshold_max >= self.threshold_min,
                "finite and >= threshold_min",
            ),
            ("max_genes", self.max_genes as f64, self.max_genes >= 1, ">= 1"),
        ];
        match constraints.into_iter().find(|(_, value, is_satisfied, _)| !is_satisfied || !value.is_finite()) {
            Some((name, value, _, constraint)) => Err(ValidationError::Parameter { name, value, constraint }),
            None => Ok(()),
        }
    }
}

/// Validates the dimensions of a dictionary, so that callers can reject them before allocating.
pub fn validate_sizes(code_count: usize, round_count: usize, channel_count: usize) -> Result<(), ValidationError> {
    if !(1..=MAX_CODES).contains(&code_count) {
        return Err(ValidationError::CodeCount(code_count));
    }
    if !(1..=MAX_COLOUR_VALUES).contains(&round_count.saturating_mul(channel_count)) {
        return Err(ValidationError::ColourSize { round_count, channel_count });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validation_error_names_parameter_bound_and_value() {
        let defaults = OmpParams::default();
        assert_eq!(defaults.validate_ranges(), Ok(()));
        for (invalid, expected) in [
            (OmpParams { weight_shift: 0.0, ..defaults }, "weight_shift must be finite and > 0, got 0"),
            (OmpParams { weight_power: f64::NAN, ..defaults }, "weight_power must be finite, got NaN"),
            (OmpParams { threshold_min: -0.1, ..defaults }, "threshold_min must be finite and >= 0, got -0.1"),
            (
                OmpParams { threshold_max: 0.001, ..defaults },
                "threshold_max must be finite and >= threshold_min, got 0.001",
            ),
            (OmpParams { max_genes: 0, ..defaults }, "max_genes must be >= 1, got 0"),
        ] {
            assert_eq!(invalid.validate_ranges().unwrap_err().to_string(), expected);
        }
    }
}
