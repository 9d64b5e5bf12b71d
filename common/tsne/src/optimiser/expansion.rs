//! Scales the embedding up after early exaggeration, which gradient descent alone does only in hundreds of iterations.

use serde::{Deserialize, Serialize};

/// The iterations between the KLD evaluations that control the rate.
const CONTROL_INTERVAL: u32 = 5;

/// Multiplies the embedding by 1 + r in each iteration after all exaggeration has ended.
///
/// r starts at `rate`. Once the KLD's decrease per iteration has peaked, r is at most that decrease divided by
/// `min_slope`, so the expansion dies out at the scale where -dKLD / d ln(scale) falls below `min_slope`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaleSchedule {
    /// The initial r.
    pub rate: f64,
    /// The smallest decrease of the KLD, per unit of ln(scale), that sustains the expansion.
    pub min_slope: f64,
    /// The expansion lasts at most this long.
    pub iterations: u32,
}

/// The state of a [`ScaleSchedule`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Expansion {
    /// The reduction of r so far.
    rate_reduction: f64,
    last_kld: Option<f64>,
    /// The largest decrease of the KLD per iteration.
    peak_decrease: f64,
}

impl Expansion {
    /// Above this Z / N², most rows are within the kernel's width of each other, and the KLD is on a plateau.
    const MAX_MEAN_KERNEL: f64 = 0.1;
    /// Below this fraction of `min_slope`, the slope has no peak ahead.
    const NEGLIGIBLE_SLOPE: f64 = 0.25;

    /// Whether [`record_kld`](Self::record_kld) is due in `iteration`, which is `elapsed` iterations into the expansion.
    pub fn requires_kld(schedule: ScaleSchedule, iteration: u32, elapsed: u32) -> bool {
        elapsed < schedule.iterations && iteration.is_multiple_of(CONTROL_INTERVAL)
    }

    /// `mean_kernel` is Z / N².
    pub fn record_kld(&mut self, schedule: ScaleSchedule, kld: f64, mean_kernel: f64) {
        let Some(last_kld) = self.last_kld.replace(kld) else { return };
        let decrease = (last_kld - kld) / f64::from(CONTROL_INTERVAL);
        let has_peaked = decrease < self.peak_decrease.max(Self::NEGLIGIBLE_SLOPE * schedule.min_slope * schedule.rate);
        if has_peaked && mean_kernel < Self::MAX_MEAN_KERNEL {
            let reduction = schedule.rate - decrease.max(0.0) / schedule.min_slope;
            self.rate_reduction = self.rate_reduction.max(reduction);
        }
        self.peak_decrease = self.peak_decrease.max(decrease);
    }

    /// Returns r.
    pub fn get_rate(&self, schedule: ScaleSchedule, elapsed: u32) -> f64 {
        if elapsed < schedule.iterations { schedule.rate - self.rate_reduction } else { 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEDULE: ScaleSchedule = ScaleSchedule { rate: 0.1, min_slope: 0.5, iterations: 200 };

    /// Returns the final ln(scale), given the KLD as a function of it. The plateau lasts until `plateau_end`.
    fn simulate_expansion(plateau_end: f64, compute_kld: impl Fn(f64) -> f64) -> f64 {
        let (mut expansion, mut log_scale) = (Expansion::default(), 0.0);
        for iteration in 0..300 {
            if Expansion::requires_kld(SCHEDULE, iteration, iteration) {
                expansion.record_kld(SCHEDULE, compute_kld(log_scale), f64::from(log_scale < plateau_end));
            }
            log_scale += expansion.get_rate(SCHEDULE, iteration);
        }
        log_scale
    }

    #[test]
    fn expansion_crosses_a_plateau_and_ends_near_the_minimum_of_the_kld() {
        for minimum in [4.0, 8.0] {
            let log_scale =
                simulate_expansion(minimum - 3.0, |log_scale| (0.5 * (log_scale - minimum).powi(2)).min(6.0));
            assert!((log_scale - minimum).abs() < 0.6, "ended at {log_scale}, expected {minimum}");
        }
    }

    #[test]
    fn constant_kld_ends_the_expansion_at_once_unless_it_is_on_the_plateau() {
        assert!((simulate_expansion(0.0, |_| 1.0) - 0.5).abs() < 1e-9);
        assert!((simulate_expansion(f64::MAX, |_| 1.0) - 20.0).abs() < 1e-9);
    }
}
