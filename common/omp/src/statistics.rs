//! Norms and exact percentiles of short arrays.

/// Returns the Euclidean norm, accumulated in `f64`.
pub fn compute_norm<'a>(values: impl Iterator<Item = &'a f32>) -> f64 {
    values.map(|&value| f64::from(value) * f64::from(value)).sum::<f64>().sqrt()
}

/// Returns the zero-based fractional rank of a percentile among `count` values, by Hazen's rule: p · n / 100 - 0.5.
pub fn compute_percentile_rank(percent: f64, count: u64) -> f64 {
    (percent * count as f64 / 100.0 - 0.5).clamp(0.0, count.saturating_sub(1) as f64)
}

/// Interpolates linearly between adjacent order statistics. Sorts `values`, which must not be empty.
pub fn compute_percentile(values: &mut [f32], percent: f64) -> f32 {
    let rank = compute_percentile_rank(percent, values.len() as u64);
    // For short arrays, a branchless integer sort is faster than selection on floats.
    let keys: &mut [i32] = bytemuck::cast_slice_mut(values);
    let flip_negatives = |keys: &mut [i32]| keys.iter_mut().for_each(|key| *key ^= *key >> 31 & i32::MAX);
    flip_negatives(keys);
    keys.sort_unstable();
    flip_negatives(keys);
    let (below, above) = (values[rank as usize], values[(rank as usize + 1).min(values.len() - 1)]);
    below + (above - below) * rank.fract() as f32
}

pub fn compute_median(values: &mut [f32]) -> f32 {
    compute_percentile(values, 50.0)
}

/// Returns 0 for a `value` up to `low`, 1 from `high`, and interpolates linearly in between.
pub fn compute_ramp(value: f32, [low, high]: [f32; 2]) -> f32 {
    ((value - low) / (high - low)).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentile_interpolates_and_clamps_to_extremes() {
        let percentile = |percent| compute_percentile(&mut [40.0, 10.0, 30.0, 20.0], percent);
        assert_eq!(
            [percentile(0.0), percentile(25.0), percentile(50.0), percentile(62.5), percentile(99.0)],
            [10.0, 15.0, 25.0, 30.0, 40.0]
        );
        assert_eq!([compute_median(&mut [3.0, -1.0, 2.0]), compute_median(&mut [-3.0, 1.0, -2.0])], [2.0, -2.0]);
    }
}
