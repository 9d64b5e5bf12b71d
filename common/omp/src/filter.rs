//! Band-pass filter that preserves spots and removes low-frequency background.
//!
//! The 1D filter h is a difference of Hann windows of radii R and 2R. The McClellan transform makes it circularly
//! symmetric: H = h₀ + 2 Σ_k h_k T_k(t), for Chebyshev polynomials T_k of one 3 x 3 kernel t. It is evaluated as a
//! cascade of 2R such kernels instead of one of size (4R + 1)². The first stage applies the factor t - 1, which maps a
//! constant image to exactly zero and makes later rounding independent of the offset. The other stages are Clenshaw's
//! recurrence.

use std::ops::Range;

use ndarray::ArrayView2;
use spotsne_simd::matmul::Lanes;
use spotsne_simd::{LANES, Level, dispatch, even_parts, f32x16, prefetch, prelude::*};

/// Lane groups per column chunk, chosen so that all stage buffers fit in the L1 cache.
const LINE_GROUPS: usize = 17;
/// Rows that each stage outputs per step. `BUFFERED_ROWS` adds the two that the following stages read.
const ROWS_PER_STEP: usize = 2;
const BUFFERED_ROWS: usize = ROWS_PER_STEP + 2;

/// Returns the inner radius R in pixels: 0.5 µm for a `pixel_size` in µm, or 3 if it is unknown.
pub fn compute_filter_radius(pixel_size: Option<f64>) -> usize {
    pixel_size.map_or(3, |size| (0.5 / size).round().max(1.0) as usize)
}

/// A difference-of-Hann band-pass filter, as a cascade of 3 x 3 convolutions.
#[derive(Clone, Debug)]
pub struct Filter {
    stages: Vec<Stage>,
    /// Scale factor of the last stage's output.
    gain: f32,
}

/// Coefficients of one step of Clenshaw's recurrence, which also subtracts the output of stage n - 2 if n > 2.
#[derive(Clone, Copy, Debug)]
struct Stage {
    /// Weight of the previous stage's output after convolution with the separable kernel (1, 2, 1).
    smoothed_weight: f32,
    previous_weight: f32,
    first_weight: f32,
}

/// Scratch memory for [`Filter::filter_rows`]: ring buffers of rows for the input and for each stage.
#[derive(Default)]
pub struct FilterScratch(Vec<Vec<Line>>);

/// One row of a column chunk, including its margins.
type Line = [Lanes; LINE_GROUPS];

static ZEROS: Line = [Lanes([0.0; LANES]); LINE_GROUPS];

impl Filter {
    /// Builds the cascade for inner radius `radius`, which must be in [1, 50].
    pub fn new(radius: usize) -> Filter {
        let support_radius = 2 * radius;
        // Chebyshev coefficients of H / (t - 1), with the constant term doubled.
        let mut series = vec![0.0; support_radius + 2];
        for degree in (1..=support_radius).rev() {
            series[degree - 1] = 4.0 * compute_filter_tap(radius, degree) + 2.0 * series[degree] - series[degree + 1];
        }
        // t(image) = smoothed / 8 - image. Dividing by `gain` lets the recurrence start from the unscaled first stage.
        let gain = series[support_radius - 1];
        let step = |degree: usize| {
            let multiplier = if degree == 0 { 1.0 } else { 2.0 };
            Stage {
                smoothed_weight: multiplier / 8.0,
                previous_weight: -multiplier,
                first_weight: (series[degree] / gain) as f32 * multiplier / 2.0,
            }
        };
        let first_stage = Stage { smoothed_weight: 1.0 / 8.0, previous_weight: -2.0, first_weight: 0.0 };
        Filter {
            stages: [first_stage].into_iter().chain((0..support_radius - 1).rev().map(step)).collect(),
            gain: gain as f32,
        }
    }

    /// Returns the radius of the kernel's support, 2R.
    pub fn support_radius(&self) -> usize {
        self.stages.len()
    }

    /// Filters `rows` of `image` with edge replication, and writes them to `out`, multiplied by `scale`.
    pub fn filter_rows(
        &self,
        level: Level,
        image: ArrayView2<f32>,
        rows: Range<usize>,
        scale: f32,
        out: &mut [&mut [Lanes]],
        scratch: &mut FilterScratch,
    ) {
        let (group_count, support_radius) = (image.ncols().div_ceil(LANES), self.support_radius());
        let margin_groups = (2 * support_radius).div_ceil(LANES);
        scratch.resize_buffers(support_radius);
        for chunk in even_parts(0..group_count, LINE_GROUPS - margin_groups) {
            let width = chunk.len() + margin_groups;
            dispatch!(level, simd => for input_row in (0..rows.len() + 2 * support_radius).step_by(ROWS_PER_STEP) {
                for y in input_row..input_row + ROWS_PER_STEP {
                    let row = image.row((rows.start + y).saturating_sub(support_radius).min(image.nrows() - 1));
                    let padded = bytemuck::cast_slice_mut(&mut scratch.0[0][y % BUFFERED_ROWS][..width]);
                    copy_clamped(row.to_slice().expect("rows are contiguous"), chunk.start * LANES, support_radius, padded);
                }
                let output_rows = input_row.saturating_sub(2 * support_radius)..(input_row + ROWS_PER_STEP).saturating_sub(2 * support_radius).min(rows.len());
                out[output_rows.clone()].iter().for_each(|out| prefetch(&out[chunk.clone()]));
                // Each stage starts two input rows later than the previous one.
                for (stage_index, &stage) in (1..=input_row / 2).zip(&self.stages) {
                    scratch.advance_stage(simd, stage_index, stage, input_row - stage_index, width);
                }
                for y in output_rows {
                    let filtered: &[f32] = bytemuck::cast_slice(get_line(&scratch.0[support_radius], y + support_radius));
                    for (out, values) in out[y][chunk.clone()].iter_mut().zip(filtered[support_radius..].as_chunks::<LANES>().0) {
                        (f32x16::load_array_ref(simd, values) * (self.gain * scale)).store_array(&mut out.0);
                    }
                }
            });
        }
    }
}

impl FilterScratch {
    fn resize_buffers(&mut self, stage_count: usize) {
        self.0.resize_with(stage_count + 1, Vec::new);
        for (stage_index, lines) in self.0.iter_mut().enumerate() {
            // Every later stage reads stage 1, with a lag that grows by one row per stage.
            lines.resize(if stage_index == 1 { (stage_count + 1).next_power_of_two() } else { BUFFERED_ROWS }, ZEROS);
        }
    }

    /// Computes rows `y` and `y + 1` of a stage. Each stage invalidates one more column of each margin.
    #[inline(always)]
    fn advance_stage<S: Simd>(&mut self, simd: S, stage_index: usize, stage: Stage, y: usize, width: usize) {
        let (earlier, [out, ..]) = self.0.split_at_mut(stage_index) else { unreachable!("each stage has a buffer") };
        let stage_line = |stage: usize, y: usize| {
            if (1..stage_index).contains(&stage) { get_line(&earlier[stage], y) } else { &ZEROS }
        };
        let last: [&Line; BUFFERED_ROWS] = std::array::from_fn(|row| get_line(&earlier[stage_index - 1], y + row - 1));
        let first: [&Line; ROWS_PER_STEP] = std::array::from_fn(|row| stage_line(1, y + row));
        let before_last: [&Line; ROWS_PER_STEP] =
            std::array::from_fn(|row| stage_line(stage_index.saturating_sub(2), y + row));
        let slots = [y, y + 1].map(|y| y & (out.len() - 1));
        let out = out.get_disjoint_mut(slots).expect("neighbouring rows have different slots");

        let width = width.min(LINE_GROUPS);
        let mut columns = smooth_vertically(simd, last, 0);
        let mut lefts = columns;
        for group in 0..width {
            let rights = smooth_vertically(simd, last, (group + 1).min(LINE_GROUPS - 1));
            for row in 0..ROWS_PER_STEP {
                let (left, column, right) = (lefts[row], columns[row], rights[row]);
                let smoothed = (left.slide::<{ LANES - 1 }>(column) + column.slide::<1>(right)) + (column + column);
                let sum = first[row][group]
                    .load(simd)
                    .mul_add_precise(stage.first_weight, -before_last[row][group].load(simd));
                let sum = last[row + 1][group].load(simd).mul_add_precise(stage.previous_weight, sum);
                smoothed.mul_add_precise(stage.smoothed_weight, sum).store_array(&mut out[row][group].0);
            }
            (lefts, columns) = (columns, rights);
        }
    }
}

/// Indexes a ring buffer of rows, whose length is a power of two.
#[inline(always)]
fn get_line(lines: &[Line], y: usize) -> &Line {
    &lines[y & (lines.len() - 1)]
}

#[inline(always)]
fn smooth_vertically<S: Simd>(simd: S, lines: [&Line; BUFFERED_ROWS], group: usize) -> [f32x16<S>; ROWS_PER_STEP] {
    let mut smoothed = [f32x16::splat(simd, 0.0); ROWS_PER_STEP];
    for (smoothed, [above, centre, below]) in smoothed.iter_mut().zip(lines.array_windows()) {
        *smoothed = centre[group].load(simd).mul_add_precise(2.0, above[group].load(simd) + below[group].load(simd));
    }
    smoothed
}

/// Copies `row` from index `start - margin` into `out`, clamping indices to the row.
fn copy_clamped(row: &[f32], start: usize, margin: usize, out: &mut [f32]) {
    let (before, rest) = out.split_at_mut(margin.saturating_sub(start));
    let source = &row[start.saturating_sub(margin)..];
    let (inside, after) = rest.split_at_mut(source.len().min(rest.len()));
    before.fill(row[0]);
    inside.copy_from_slice(&source[..inside.len()]);
    after.fill(row[row.len() - 1]);
}

/// Returns the 1D filter's coefficient at `distance` from its centre.
fn compute_filter_tap(radius: usize, distance: usize) -> f64 {
    compute_hann_tap(radius, distance) - compute_hann_tap(2 * radius, distance)
}

/// Returns a coefficient of the unit-sum Hann window: (1 + cos(π · distance / (radius + 1))) / (2 (radius + 1)).
fn compute_hann_tap(radius: usize, distance: usize) -> f64 {
    let period = 2.0 * (radius + 1) as f64;
    if distance > radius { 0.0 } else { (1.0 + libm::cos(std::f64::consts::TAU * distance as f64 / period)) / period }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, s};
    use spotsne_simd::random::Random;

    use super::*;

    /// Returns the equivalent dense kernel of size (4R + 1)², which sums to zero.
    fn build_dense_kernel(radius: usize) -> Array2<f64> {
        let support_radius = 2 * radius;
        let tap = |distance| compute_filter_tap(radius, distance);
        let mut previous = Array2::zeros((2 * support_radius + 1, 2 * support_radius + 1));
        previous[(support_radius, support_radius)] = 1.0;
        let mut current = apply_mcclellan_kernel(&previous);
        let mut kernel = &previous * tap(0);
        // The McClellan transform substitutes T_k(t) for cos(kω) in the 1D frequency response.
        for distance in 1..=support_radius {
            kernel.scaled_add(2.0 * tap(distance), &current);
            let next = apply_mcclellan_kernel(&current) * 2.0 - &previous;
            previous = std::mem::replace(&mut current, next);
        }
        kernel
    }

    /// Convolves with McClellan's 3 x 3 kernel, whose frequency response approximates cos ‖ω‖.
    fn apply_mcclellan_kernel(image: &Array2<f64>) -> Array2<f64> {
        const WEIGHTS: [[f64; 3]; 3] = [[1.0, 2.0, 1.0], [2.0, -4.0, 2.0], [1.0, 2.0, 1.0]];
        let side = image.nrows();
        let mut padded = Array2::zeros((side + 2, side + 2));
        for (y, x) in ndarray::indices((3, 3)) {
            padded.slice_mut(s![y..y + side, x..x + side]).scaled_add(WEIGHTS[y][x] / 8.0, image);
        }
        padded.slice_move(s![1..=side, 1..=side])
    }

    #[test]
    fn kernel_matches_published_profile() {
        let kernel = build_dense_kernel(3);
        let published = [0.03976, 0.03287, 0.01720, -0.00120, -0.00870, -0.00488, -0.00160];
        assert!(
            kernel.slice(s![6, 6..]).iter().zip(published).all(|(actual, expected)| (actual - expected).abs() < 5e-6)
        );
        assert!(kernel.sum().abs() < 1e-12);
    }

    #[test]
    fn constant_image_filters_to_exact_zero() {
        let mut row = [Lanes([1.0; LANES])];
        let image = Array2::from_elem((9, LANES), 15_000.3);
        Filter::new(3).filter_rows(Level::current(), image.view(), 4..5, 1.0, &mut [&mut row], &mut Default::default());
        assert_eq!(row, [Lanes::default()]);
    }

    #[test]
    fn filter_matches_direct_convolution_and_is_bit_identical_across_simd_levels() {
        let mut random = Random::new(1, 0);
        for (radius, height, width, rows) in
            [(3, 20, 500, 2..19), (1, 1, 1, 0..1), (5, 9, 37, 0..9), (3, 30, 241, 7..8), (50, 2, 70, 0..1)]
        {
            let image = Array2::from_shape_simple_fn((height, width), || random.uniform() as f32 * 1000.0);
            let results: Vec<_> = Level::available()
                .into_iter()
                .map(|level| {
                    let mut result = vec![vec![Lanes::default(); width.div_ceil(LANES)]; rows.len()];
                    let mut out: Vec<_> = result.iter_mut().map(Vec::as_mut_slice).collect();
                    Filter::new(radius).filter_rows(
                        level,
                        image.view(),
                        rows.clone(),
                        0.5,
                        &mut out,
                        &mut Default::default(),
                    );
                    result
                })
                .collect();
            assert!(results.iter().all(|result| *result == results[0]));

            // Rounding error grows with the stage count; at radius 50 it is below 1% of the filtered noise.
            let (kernel, tolerance) = (build_dense_kernel(radius), 1e-3 * (radius as f64 / 5.0).powi(2).max(1.0));
            let clamped = |index: usize, size: usize| index.saturating_sub(2 * radius).min(size - 1);
            for (row, x) in ndarray::indices((rows.len(), width)) {
                let pixel = |dy, dx| image[(clamped(rows.start + row + dy, height), clamped(x + dx, width))];
                let sum: f64 = kernel.indexed_iter().map(|((dy, dx), w)| w * f64::from(pixel(dy, dx))).sum();
                assert!((f64::from(results[0][row][x / LANES].0[x % LANES]) - 0.5 * sum).abs() < tolerance);
            }
        }
    }
}
