//! SplitMix64 streams keyed by a seed and an index, so that draws are independent of scheduling.

/// The bijective 64-bit finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
#[inline]
pub fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// The SplitMix64 generator for one seed and key.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

    pub fn new(seed: u64, key: u64) -> Random {
        Random(mix(mix(seed.wrapping_add(Random::GOLDEN_GAMMA)) ^ key))
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(Random::GOLDEN_GAMMA);
        mix(self.0)
    }

    /// Draws a uniform integer in `0..bound` by multiply-shift range reduction.
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    /// Draws a uniform value in the open interval (0, 1).
    pub fn uniform(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// Draws a standard normal value by the Box-Muller transform.
    pub fn normal(&mut self) -> f64 {
        (-2.0 * libm::log(self.uniform())).sqrt() * libm::cos(std::f64::consts::TAU * self.uniform())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_draws_of_consecutive_keys_are_standard_normal() {
        let draws: Vec<f64> = (0..40_000).map(|key| Random::new(7, key).normal()).collect();
        let mean_of = |value: &dyn Fn(&[f64]) -> f64| draws.windows(2).map(value).sum::<f64>() / draws.len() as f64;
        assert!(mean_of(&|pair| pair[0]).abs() < 0.02);
        assert!((mean_of(&|pair| pair[0] * pair[0]) - 1.0).abs() < 0.03);
        assert!(mean_of(&|pair| pair[0] * pair[1]).abs() < 0.02);
    }
}
