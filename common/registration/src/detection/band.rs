//! Detects spots in a band of rows, as local maxima of a band-pass filter.
//!
//! The filter smooths with the 5-tap binomial kernel along both axes, and subtracts the mean of the four smoothed
//! values at a distance of 3 pixels.

use std::ops::Range;

use spotsne_simd::{LANES, dispatch, f32x16, prelude::*};

use super::Landmark;
use crate::{ImageId, ImageSource, compute_median};

/// The distance from a detected pixel to the image's edge: 2 for smoothing, 3 for the surround, and 1 for the maximum.
const MARGIN: usize = 6;
const SURROUND_DISTANCE: usize = 3;
const MIN_CONTRAST: f32 = 5.0;
const NOISE_SAMPLE_COUNT: usize = 400;
/// The minimum ratio of the smaller to the larger curvature. Edges and fibres cannot be located along their length.
const MIN_ROUNDNESS: f32 = 0.3;
/// Light spreads to a pixel's neighbours: for a spot 1.2 pixels wide, their excess is this fraction of its own.
const MAX_HOT_PIXEL_SPREAD: f32 = 0.15;

#[derive(Default)]
pub struct BandDetections {
    pub landmarks: Vec<Landmark>,
    /// The `[y, x]` of maxima that are too sharp to be light.
    pub sharp_pixels: Vec<[u32; 2]>,
    /// The standard deviation of the filter's response, estimated from its median magnitude.
    pub noise: f32,
}

/// Holds the buffers that successive bands reuse.
#[derive(Default)]
pub struct BandDetector {
    values: Vec<f32>,
    smoothed: Vec<f32>,
    line: Vec<f32>,
    first_row: usize,
    width: usize,
}

impl BandDetector {
    pub fn detect_spots<S: ImageSource>(
        &mut self,
        source: &S,
        image: ImageId,
        z: usize,
        rows: Range<usize>,
    ) -> Result<BandDetections, S::Error> {
        let [height, width] = source.get_layout().get_size();
        let rows = rows.start.saturating_sub(MARGIN)..(rows.end + MARGIN).min(height);
        let (row_count, mut detections) = (rows.len(), BandDetections::default());
        if row_count.min(width) <= 2 * MARGIN {
            return Ok(detections);
        }
        (self.first_row, self.width) = (rows.start, width);
        self.values.resize(row_count * width, 0.0);
        source.read_rows(image, z, rows, &mut self.values)?;
        self.smooth_values();
        detections.noise = self.estimate_noise();
        if detections.noise > 0.0 {
            for index in self.find_maxima(MIN_CONTRAST * detections.noise) {
                self.measure_maximum(index, z, &mut detections);
            }
        }
        Ok(detections)
    }

    /// Returns the smoothed value at a pixel of the last band, or `None` too near its edge.
    pub fn get_smoothed(&self, y: isize, x: isize) -> Option<f32> {
        let (row, width) = (y - self.first_row as isize, self.width as isize);
        let is_inside = (2..self.values.len() as isize / width - 2).contains(&row) && (2..width - 2).contains(&x);
        is_inside.then(|| self.smoothed[(row * width + x) as usize])
    }

    fn smooth_values(&mut self) {
        let Self { values, smoothed, line, width, .. } = self;
        let width = *width;
        // The padding lets the last vector of a row be loaded whole.
        smoothed.resize(values.len() + LANES, 0.0);
        line.resize(width, 0.0);
        dispatch!(_simd => for row in 2..values.len() / width - 2 {
            apply_binomial_kernel(&values[(row - 2) * width..], width, line);
            apply_binomial_kernel(line, 1, &mut smoothed[row * width + 2..][..width - 4]);
        });
    }

    #[inline(always)]
    fn compute_response(&self, index: usize) -> f32 {
        let (values, vertical) = (&self.smoothed, SURROUND_DISTANCE * self.width);
        let surround = (values[index - vertical] + values[index + vertical])
            + (values[index - SURROUND_DISTANCE] + values[index + SURROUND_DISTANCE]);
        values[index] - surround * 0.25
    }

    fn estimate_noise(&self) -> f32 {
        let (row_count, column_count) = (self.values.len() / self.width - 2 * MARGIN, self.width - 2 * MARGIN);
        let magnitudes = (0..NOISE_SAMPLE_COUNT).map(|sample| {
            // The golden ratio in 16-bit fixed point spreads the rows evenly.
            let row = (((sample * 40_503) & 0xffff) * row_count) >> 16;
            let column = sample * column_count / NOISE_SAMPLE_COUNT;
            self.compute_response((MARGIN + row) * self.width + MARGIN + column).abs()
        });
        // Padding and clipped regions respond with exactly 0, and missing data with NaN.
        1.4826 * compute_median(magnitudes.filter(|&magnitude| magnitude > 0.0)).unwrap_or(0.0)
    }

    /// Returns the indices at which the response exceeds `threshold` and that of all 8 neighbours.
    fn find_maxima(&self, threshold: f32) -> Vec<usize> {
        let (width, mut maxima) = (self.width, Vec::new());
        dispatch!(simd => for row in MARGIN..self.values.len() / width - MARGIN {
            for column in (MARGIN..width - MARGIN).step_by(LANES) {
                let start = row * width + column;
                let response = self.compute_responses(simd, start);
                let mut mask = response.simd_gt(threshold);
                if !mask.any_true() {
                    continue;
                }
                for distance in [1, width] {
                    mask &= response.simd_gt(self.compute_responses(simd, start - distance))
                        & response.simd_ge(self.compute_responses(simd, start + distance));
                }
                let mut lanes = mask.to_bitmask() & ((1 << (width - MARGIN - column).min(LANES)) - 1);
                while lanes != 0 {
                    maxima.push(start + lanes.trailing_zeros() as usize);
                    lanes &= lanes - 1;
                }
            }
        });
        maxima.retain(|&index| {
            let response = self.compute_response(index);
            [width - 1, width + 1].into_iter().all(|distance| {
                response > self.compute_response(index - distance)
                    && response >= self.compute_response(index + distance)
            })
        });
        maxima
    }

    #[inline(always)]
    fn compute_responses<S: Simd>(&self, simd: S, start: usize) -> f32x16<S> {
        let vertical = SURROUND_DISTANCE * self.width;
        let window = &self.smoothed[start - vertical..][..2 * vertical + LANES];
        let mut taps = [f32x16::splat(simd, 0.0); 5];
        let offsets = [0, 2 * vertical, vertical - SURROUND_DISTANCE, vertical + SURROUND_DISTANCE, vertical];
        for (tap, offset) in taps.iter_mut().zip(offsets) {
            *tap = f32x16::from_slice(simd, &window[offset..offset + LANES]);
        }
        taps[4] - ((taps[0] + taps[1]) + (taps[2] + taps[3])) * 0.25
    }

    fn measure_maximum(&self, index: usize, z: usize, detections: &mut BandDetections) {
        let (width, amplitude) = (self.width, self.compute_response(index));
        let pixel = [self.first_row + index / width, index % width];
        if is_sharp_pixel(&self.values, width, index) {
            return detections.sharp_pixels.push(pixel.map(|coordinate| coordinate as u32));
        }
        let compute_curvature =
            |distance| 2.0 * self.smoothed[index] - self.smoothed[index - distance] - self.smoothed[index + distance];
        let is_round = [[2 * width, 2], [2 * width + 2, 2 * width - 2]].into_iter().all(|distances| {
            let [first, second] = distances.map(compute_curvature);
            first.min(second) > MIN_ROUNDNESS * first.max(second)
        });
        let position = [0, 1].map(|axis| {
            let distance = [width, 1][axis];
            let [before, after] = [index - distance, index + distance].map(|index| self.compute_response(index));
            pixel[axis] as f32 + find_parabola_vertex([before, amplitude, after])
        });
        if is_round && amplitude.is_finite() && position.iter().all(|coordinate| coordinate.is_finite()) {
            let neighbours = [index - width, index - 1, index, index + 1, index + width];
            detections.landmarks.push(Landmark {
                position,
                z: z as f32,
                has_depth: false,
                amplitude,
                contrast: amplitude / detections.noise,
                peak_value: neighbours.into_iter().map(|index| self.values[index]).fold(f32::MIN, f32::max),
            });
        }
    }
}

/// Sets `out[i]` to the sum of `values[i + k * stride]` with the weights (1, 4, 6, 4, 1) / 16.
#[inline(always)]
fn apply_binomial_kernel(values: &[f32], stride: usize, out: &mut [f32]) {
    let length = out.len();
    let get_tap = |tap: usize| &values[tap * stride..][..length];
    let (a, b, c, d, e) = (get_tap(0), get_tap(1), get_tap(2), get_tap(3), get_tap(4));
    for index in 0..length {
        out[index] = ((a[index] + e[index]) * 0.0625 + (b[index] + d[index]) * 0.25) + c[index] * 0.375;
    }
}

/// Returns the offset of the vertex of the parabola through three equally spaced values, from the middle one.
pub fn find_parabola_vertex([before, centre, after]: [f32; 3]) -> f32 {
    0.5 * (after - before) / (2.0 * centre - before - after)
}

/// Tests whether a pixel, at least 2 from each edge of `values`, is brighter than optics could make it.
pub fn is_sharp_pixel(values: &[f32], width: usize, index: usize) -> bool {
    let [near, far] = [1, 2].map(|distance| {
        let indices = [index - distance * width, index - distance, index + distance, index + distance * width];
        compute_median_of_four(indices.map(|index| values[index]))
    });
    (near - far).abs() < MAX_HOT_PIXEL_SPREAD * (values[index] - near)
}

pub fn compute_median_of_four([a, b, c, d]: [f32; 4]) -> f32 {
    0.5 * (a.min(b).max(c.min(d)) + a.max(b).min(c.max(d)))
}
