//! Order statistics of a sampled column.

/// The finite values of a sample, sorted.
#[derive(Clone, Debug, Default)]
pub struct Distribution(Vec<f64>);

/// The median and the first quartile of |x| for a standard normal x.
const HALF_NORMAL_MEDIAN: f64 = 0.6745;
const HALF_NORMAL_QUARTILE: f64 = 0.3186;

impl Distribution {
    pub fn new(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
        values.sort_unstable_by(f64::total_cmp);
        Self(values)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// 0 if there are no values.
    pub fn get_quantile(&self, fraction: f64) -> f64 {
        self.0.get(((self.len() as f64 * fraction) as usize).min(self.len().saturating_sub(1))).copied().unwrap_or(0.0)
    }

    /// Applies an increasing function to each value.
    pub fn map_monotonic(&self, function: impl Fn(f64) -> f64) -> Self {
        Self(self.0.iter().map(|&value| function(value)).collect())
    }

    pub fn get_min(&self) -> f64 {
        self.get_quantile(0.0)
    }

    pub fn get_max(&self) -> f64 {
        self.get_quantile(1.0)
    }

    /// The distance from the 2nd to the 98th percentile.
    pub fn get_spread(&self) -> f64 {
        self.get_quantile(0.98) - self.get_quantile(0.02)
    }

    pub fn is_constant(&self) -> bool {
        self.get_min() == self.get_max()
    }

    pub fn is_integer(&self) -> bool {
        self.0.iter().all(|value| value.fract() == 0.0)
    }

    pub fn count_distinct(&self) -> usize {
        self.0.chunk_by(|a, b| a == b).count()
    }

    /// The fraction of the values that equal the most frequent one.
    pub fn get_mode_fraction(&self) -> f64 {
        self.0.chunk_by(|a, b| a == b).map(<[f64]>::len).max().unwrap_or(0) as f64 / self.len().max(1) as f64
    }

    /// The fraction of the values that are at most `bound`.
    pub fn get_fraction_up_to(&self, bound: f64) -> f64 {
        self.0.partition_point(|&value| value <= bound) as f64 / self.len().max(1) as f64
    }

    /// Whether each decile is within 15% of the range from where a uniform distribution has it.
    pub fn is_uniform(&self) -> bool {
        let range = self.get_max() - self.get_min();
        let deviation = |fraction: f64| (self.get_quantile(fraction) - self.get_min() - fraction * range).abs();
        range > 0.0 && (1..10).all(|decile| deviation(f64::from(decile) / 10.0) < 0.15 * range)
    }

    /// The first decile of the positive values: about where a detector's dimmest population lies.
    pub fn get_positive_floor(&self) -> Option<f64> {
        let positive = &self.0[self.0.partition_point(|&value| value <= 0.0)..];
        positive.get(positive.len() / 10).copied()
    }

    /// Whether the instrument reported all values below some non-negative limit as that limit.
    pub fn is_clipped(&self) -> bool {
        let fraction = self.get_fraction_up_to(self.get_min());
        self.get_min() >= 0.0 && (0.02..1.0).contains(&fraction) && fraction * self.len() as f64 >= 4.0
    }

    /// The standard deviation of a detector's noise about zero, if enough events show it. Noise is the only cause of
    /// negative values; where they were clipped, their mirror image above the limit is measured.
    pub fn estimate_noise(&self) -> Option<f64> {
        let negative_count = self.0.partition_point(|&value| value < 0.0);
        if negative_count >= (self.len() / 100).max(4) {
            return Some(-self.0[negative_count / 2] / HALF_NORMAL_MEDIAN);
        }
        let clipped = self.get_fraction_up_to(self.get_min());
        let mirrored = self.get_quantile(clipped + clipped.min(1.0 - clipped) / 4.0);
        (self.is_clipped() && mirrored > 0.0).then_some(mirrored / HALF_NORMAL_QUARTILE)
    }
}

/// The median of the finite `values`, if there are any.
pub fn find_median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

#[cfg(test)]
mod tests {
    use spotsne_simd::random::Random;

    use super::*;

    #[test]
    fn noise_is_measured_beside_a_bright_population_with_or_without_clipping() {
        let mut random = Random::new(1, 0);
        let values: Vec<_> = (0..4000).map(|row| 80.0 * random.normal() + f64::from(row % 2) * 9000.0).collect();
        for floor in [f64::MIN, 0.0] {
            let noise = Distribution::new(values.iter().map(|value| value.max(floor))).estimate_noise().unwrap();
            assert!((68.0..92.0).contains(&noise), "{noise}");
        }
        assert_eq!(Distribution::new(values.iter().map(|value| value + 1000.0)).estimate_noise(), None);
    }
}
