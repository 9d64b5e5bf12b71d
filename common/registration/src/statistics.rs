//! Order statistics, and the weights of robust fits.

/// Returns the upper median, or `None` if there are no values.
pub fn compute_median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    compute_quantile(values, 0.5)
}

pub fn compute_quantile(values: impl IntoIterator<Item = f32>, fraction: f32) -> Option<f32> {
    let mut values = Vec::from_iter(values);
    let index = ((values.len() as f32 * fraction) as usize).min(values.len().checked_sub(1)?);
    Some(*values.select_nth_unstable_by(index, f32::total_cmp).1)
}

pub fn compute_squared_distance(left: [f32; 2], right: [f32; 2]) -> f32 {
    (left[0] - right[0]) * (left[0] - right[0]) + (left[1] - right[1]) * (left[1] - right[1])
}

/// Returns the mean of weighted vectors and their total weight, or `None` if there are none.
pub fn compute_weighted_mean(vectors: impl Iterator<Item = ([f32; 2], f32)>) -> Option<([f32; 2], f32)> {
    let (mut sums, mut weight_sum) = ([0.0_f64; 2], 0.0);
    for (vector, weight) in vectors {
        (0..2).for_each(|axis| sums[axis] += f64::from(weight) * f64::from(vector[axis]));
        weight_sum += f64::from(weight);
    }
    (weight_sum > 0.0).then(|| (sums.map(|sum| (sum / weight_sum) as f32), weight_sum as f32))
}

/// Returns the Cauchy weight 1 / (1 + d² / s²) of each squared residual d², where s² is twice their median.
pub fn compute_cauchy_weights(squared_residuals: &[f32]) -> impl Iterator<Item = f32> {
    /// The median of this many evenly spaced values is accurate enough for a scale.
    const SAMPLE_COUNT: usize = 512;
    let sample = squared_residuals.iter().copied().step_by(squared_residuals.len() / SAMPLE_COUNT + 1);
    let squared_scale = (2.0 * compute_median(sample).unwrap_or(0.0)).max(1e-4);
    squared_residuals.iter().map(move |residual| squared_scale / (squared_scale + residual))
}

/// Returns how many standard deviations `count` exceeds a Poisson mean `expected`: the root of the deviance.
pub fn compute_poisson_sigma(count: f32, expected: f32) -> f32 {
    if count <= expected { 0.0 } else { (2.0 * (count * libm::logf(count / expected) - (count - expected))).sqrt() }
}
