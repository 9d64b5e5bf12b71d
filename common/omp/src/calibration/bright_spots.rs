//! Detects spots without the codebook, as training data for the bleed matrix.

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{dispatch, f32x16, mask32x16, prelude::*};

use super::channel_norms::compute_finite_mask;
use super::{NormMethod, Patch};
use crate::colours::{ColourWindow, Preprocessing, Shape, Tile};
use crate::lanes::PixelRow;
use crate::peaks::{WINDOW_RADIUS, iter_window};
use crate::ring_buffer::{RingBuffer, expand_index, expand_range};
use crate::statistics;

/// Minimum median round norm of a spot, used when there is no anchor.
const MIN_SPOT_BRIGHTNESS: f32 = 0.15;
/// The same for [`NormMethod::Robust`], whose initial norms may be several times too large.
const MIN_ROBUST_BRIGHTNESS: f32 = 0.04;
/// Minimum ratio of that norm to its median over the patch, which rejects noise peaks in dim images.
const MIN_CONTRAST: f32 = 2.0;
/// Inner (exclusive) and outer (inclusive) radii of the band-pass filter's negative lobe around an isolated spot.
const HALO_RADII: (usize, usize) = (2, 7);
/// A spot is isolated if its halo mean is below `-HALO_DEPTH` times the anchor threshold.
const HALO_DEPTH: f32 = 0.2;

/// Concatenated spot colours, each of `round_count * channel_count` values. A missing value is NaN.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct BrightSpots {
    pub isolated: Vec<f32>,
    pub crowded: Vec<f32>,
}

/// Returns the colours at local maxima of the median of the `labelled_round_count` largest round norms.
///
/// All are classed as isolated.
pub fn find_bright_spots<T: Tile>(
    tile: &T,
    preprocessing: &Preprocessing,
    patch: &Patch,
    labelled_round_count: usize,
    method: NormMethod,
) -> Result<BrightSpots, T::Error> {
    let shape = tile.shape();
    let rows = expand_range(&patch.rows, WINDOW_RADIUS, shape.height);
    let colours = ColourWindow::load_colours(tile, preprocessing, patch.z, rows.clone())?;
    let mut image = RingBuffer::new(rows.len());
    for y in rows {
        compute_median_round_norms(&colours.rows()[y], &shape, labelled_round_count, &mut image[y]);
    }
    let sampled_values = patch.rows.clone().flat_map(|y| image[y].get_component(0).iter().map(|lanes| lanes.0[0]));
    let min_brightness = if method == NormMethod::Robust { MIN_ROBUST_BRIGHTNESS } else { MIN_SPOT_BRIGHTNESS };
    let threshold =
        min_brightness.max(MIN_CONTRAST * statistics::compute_median(&mut sampled_values.collect::<Vec<_>>()));
    let peaks = find_local_maxima(&image, patch, &shape, threshold);
    Ok(BrightSpots {
        isolated: peaks.flat_map(|(y, x)| iter_colour(&colours.rows()[y], x, preprocessing)).collect(),
        crowded: Vec::new(),
    })
}

/// Returns the colours at local maxima of the filtered anchor that exceed `threshold`.
pub fn find_anchor_spots<T: Tile>(
    tile: &T,
    preprocessing: &Preprocessing,
    patch: &Patch,
    threshold: f32,
) -> Result<BrightSpots, T::Error> {
    let shape = tile.shape();
    let colours = ColourWindow::load_colours(tile, preprocessing, patch.z, patch.rows.clone())?;
    let anchor =
        ColourWindow::load_anchor(tile, preprocessing, patch.z, expand_range(&patch.rows, HALO_RADII.1, shape.height))?;
    let mut spots = BrightSpots::default();
    for (y, x) in find_local_maxima(anchor.rows(), patch, &shape, threshold) {
        if colours.rows()[y].iter_pixel(x).all(f32::is_finite) {
            let is_isolated = compute_halo_mean(anchor.rows(), &shape, y, x) < -HALO_DEPTH * threshold;
            if is_isolated { &mut spots.isolated } else { &mut spots.crowded }.extend(iter_colour(
                &colours.rows()[y],
                x,
                preprocessing,
            ));
        }
    }
    Ok(spots)
}

fn iter_colour(row: &PixelRow, x: usize, preprocessing: &Preprocessing) -> impl Iterator<Item = f32> {
    let mark_missing = |(index, value)| if preprocessing.missing_indices.contains(&index) { f32::NAN } else { value };
    row.iter_pixel(x).enumerate().map(mark_missing)
}

/// Writes the median of the `count` largest ‖max(c_r, 0)‖ for each pixel's colour c, or 0 if c is not finite.
fn compute_median_round_norms(colours: &PixelRow, shape: &Shape, count: usize, out: &mut PixelRow) {
    out.resize(shape.width, 1);
    let finite_mask = compute_finite_mask(colours);
    let mut sorted = vec![Lanes::default(); shape.round_count];
    dispatch!(simd => for (group, out) in out.get_component_mut(0).iter_mut().enumerate() {
        let zero = f32x16::splat(simd, 0.0);
        for round in 0..shape.round_count {
            let mut squared_norm = zero;
            for index in round * shape.channel_count..(round + 1) * shape.channel_count {
                let positive = colours.get_component(index)[group].load(simd).max(0.0);
                squared_norm = positive.mul_add_precise(positive, squared_norm);
            }
            for earlier in &mut sorted[..round] {
                let smaller = squared_norm.min(earlier.load(simd));
                squared_norm = squared_norm.max(earlier.load(simd));
                smaller.store_array(&mut earlier.0);
            }
            squared_norm.store_array(&mut sorted[round].0);
        }
        let largest = &sorted[shape.round_count - count..];
        let middle = largest[(count - 1) / 2].load(simd).sqrt() + largest[count / 2].load(simd).sqrt();
        mask32x16::from_bitmask(simd, finite_mask[group].into()).select(middle * 0.5, zero).store_array(&mut out.0);
    });
}

fn find_local_maxima<'a>(
    image: &'a RingBuffer<PixelRow>,
    patch: &Patch,
    shape: &'a Shape,
    threshold: f32,
) -> impl Iterator<Item = (usize, usize)> + use<'a> {
    patch.rows.clone().flat_map(move |y| {
        let row: &[f32] = &bytemuck::cast_slice(image[y].get_component(0))[..shape.width];
        let is_row_maximum =
            |&x: &usize| (row[x] >= row[x.saturating_sub(1)]) & (row[x] >= row[(x + 1).min(row.len() - 1)]);
        let is_window_maximum = move |&x: &usize| {
            iter_window(y, x, shape.height, shape.width).all(|(y, column)| image[y].get_value(column, 0) <= row[x])
        };
        (0..shape.width)
            .filter(move |&x| row[x] > threshold)
            .filter(is_row_maximum)
            .filter(is_window_maximum)
            .map(move |x| (y, x))
    })
}

fn compute_halo_mean(image: &RingBuffer<PixelRow>, shape: &Shape, y: usize, x: usize) -> f32 {
    let (mut sum, mut count) = (0.0, 0.0);
    for row in expand_index(y, HALO_RADII.1, shape.height) {
        for column in expand_index(x, HALO_RADII.1, shape.width) {
            let squared_norm = row.abs_diff(y).pow(2) + column.abs_diff(x).pow(2);
            if squared_norm > HALO_RADII.0.pow(2) && squared_norm <= HALO_RADII.1.pow(2) {
                sum += image[row].get_value(column, 0);
                count += 1.0;
            }
        }
    }
    sum / count
}
