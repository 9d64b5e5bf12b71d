//! Vector `exp`, `ln` and powers, built from exactly rounded operations.

use std::hint::black_box;

use fearless_simd::{f32x16, i32x16, prelude::*};

// Cody-Waite split of ln 2: the high part has few enough bits that its product with an exponent is exact.
const LN2_HIGH: f32 = 355.0 / 512.0;
const LN2_LOW: f32 = (std::f64::consts::LN_2 - LN2_HIGH as f64) as f32;

/// Returns e^x with a relative error below 2e-7. `x` is clamped to [-87, 88], so the result is a normal number.
///
/// Range reduction gives e^x = 2^k · e^r with |r| ≤ ln 2 / 2, and e^r is a Taylor polynomial of degree 7.
#[inline(always)]
pub fn exp<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    const TAYLOR: [f32; 8] = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let x = x.max(-87.0).min(88.0);
    let binary_exponent = (x * std::f32::consts::LOG2_E).round_ties_even();
    let reduced = binary_exponent.mul_add_precise(-LN2_LOW, binary_exponent.mul_add_precise(-LN2_HIGH, x));
    let scale: f32x16<S> = ((binary_exponent.to_int::<i32x16<S>>() + 127) << 23).bitcast();
    evaluate_polynomials([reduced], &TAYLOR)[0] * scale
}

/// Returns ln x for a positive, normal `x`, with a relative error below 3e-7.
///
/// For x = m · 2^k, ln x = k ln 2 + 2 artanh((m - 1) / (m + 1)), using five terms of the artanh series.
#[inline(always)]
pub fn ln<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    const ARTANH: [f32; 5] = [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
    let (mantissa, binary_exponent) = split_exponent(x);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    binary_exponent.mul_add_precise(
        LN2_HIGH,
        binary_exponent.mul_add_precise(LN2_LOW, ratio * evaluate_polynomials([ratio * ratio], &ARTANH)[0]),
    )
}

/// Returns 2^(`exponent` · log₂ base) for positive, normal `bases`, clamped to normal numbers.
///
/// The relative error is below 2e-6 for |`exponent`| ≤ 2 and results in [1e-4, 1e4]. Interleaving `N` vectors hides the
/// latency of each dependency chain.
#[inline(always)]
pub fn compute_powers<S: Simd, const N: usize>(bases: [f32x16<S>; N], exponent: f32) -> [f32x16<S>; N] {
    // Minimax polynomials for log2(1 + x) / x on the mantissa range, and for 2^x on [-1/2, 1/2].
    const LOG2: [f32; 7] = [0.17063443, -0.2726979, 0.2972626, -0.35896185, 0.48046502, -0.7213759, 1.4426997];
    const EXP2: [f32; 6] = [0.0013276471, 0.009675541, 0.05550713, 0.2402212, 0.69314694, 1.0000001];
    /// Adding 1.5 · 2^23 rounds a small value to an integer, which then occupies the low mantissa bits.
    const ROUNDING_CONSTANT: f32 = (3 << 22) as f32;
    let (mut reduced, mut binary_exponent) = (bases, bases);
    for index in 0..N {
        (reduced[index], binary_exponent[index]) = split_exponent(bases[index]);
        reduced[index] -= 1.0;
    }
    // `black_box` hides the length: full unrolling would serialise the chains and halve the throughput.
    let slopes = evaluate_polynomials(reduced, black_box(&LOG2[..]));
    for index in 0..N {
        let log2 =
            (slopes[index].mul_add_precise(reduced[index], binary_exponent[index]) * exponent).max(-125.0).min(125.0);
        binary_exponent[index] = log2 + ROUNDING_CONSTANT;
        reduced[index] = log2 - (binary_exponent[index] - ROUNDING_CONSTANT);
    }
    let mut results = evaluate_polynomials(reduced, black_box(&EXP2[..]));
    for index in 0..N {
        results[index] = f32x16::from_bits(results[index].to_bits() + (binary_exponent[index].to_bits() << 23));
    }
    results
}

/// Returns (m, k) with x = m · 2^k and m in [√½, √2).
#[inline(always)]
fn split_exponent<S: Simd>(x: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
    let bits: i32x16<S> = x.bitcast();
    let binary_exponent = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    ((bits - (binary_exponent << 23)).bitcast(), binary_exponent.to_float())
}

/// Evaluates one polynomial at each of `xs` by Horner's method.
#[inline(always)]
fn evaluate_polynomials<S: Simd, const N: usize>(
    xs: [f32x16<S>; N],
    descending_coefficients: &[f32],
) -> [f32x16<S>; N] {
    let mut sums = [f32x16::splat(xs[0].simd, descending_coefficients[0]); N];
    for &coefficient in &descending_coefficients[1..] {
        for index in 0..N {
            sums[index] = sums[index].mul_add_precise(xs[index], coefficient);
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Level, dispatch};

    #[test]
    fn exp_and_ln_are_accurate_and_bit_identical_across_levels() {
        for step in 0..2000 {
            let exponents: [f32; 16] = std::array::from_fn(|lane| -86.0 + (step * 16 + lane) as f32 * 0.0054);
            let values = exponents.map(libm::expf);
            let results: Vec<_> = Level::available()
                .into_iter()
                .map(|level| {
                    dispatch!(level, simd => (
                        exp(f32x16::load_array(simd, exponents)).to_array(),
                        ln(f32x16::load_array(simd, values)).to_array(),
                    ))
                })
                .collect();
            assert!(results.iter().all(|result| *result == results[0]));
            for lane in 0..16 {
                assert!((f64::from(results[0].0[lane]) / f64::from(exponents[lane]).exp() - 1.0).abs() < 2e-7);
                assert!((f64::from(results[0].1[lane]) / f64::from(values[lane]).ln() - 1.0).abs() < 3e-7);
            }
        }
    }

    #[test]
    fn powers_are_accurate_and_bit_identical_across_levels() {
        for (step, exponent) in (0..2000).zip([-2.0, -1.8, -0.9, 0.0, 0.6].into_iter().cycle()) {
            let bases: [f32; 16] = std::array::from_fn(|lane| libm::expf((step * 16 + lane) as f32 * 2.87e-4 - 4.6));
            let compute = |level| dispatch!(level, simd => compute_powers([f32x16::load_array(simd, bases)], exponent)[0].to_array());
            let results = compute(Level::current());
            assert!(Level::available().into_iter().all(|level| compute(level) == results));
            for (result, base) in results.into_iter().zip(bases) {
                assert!((f64::from(result) / f64::from(base).powf(exponent.into()) - 1.0).abs() < 2e-6);
            }
        }
    }
}
