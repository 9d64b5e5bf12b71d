//! Reads rows of registered images, by Catmull-Rom interpolation within a plane and linear interpolation across planes.

use std::cell::Cell;
use std::ops::{Add, Mul, Range, Sub};

use spotsne_simd::{LANES, Level, dispatch, f32x16, prelude::*};

use crate::transform::add_vectors;
use crate::warp::evaluate_spline;
use crate::{Affine, ImageId, ImageSource, Layout, TileTransform, Warp};

/// The lanes of a vector share their 4 x 4 taps if the displacement varies by less than this across the vector. The
/// outer lanes then extrapolate the cubic slightly beyond its interval, which avoids a gather.
const MAX_SHARED_VARIATION: f32 = 0.5;
/// Rows are resampled in bands of at most this many, which bounds the memory for any number of rows.
const BAND_ROWS: usize = 128;

thread_local! {
    /// Reused between reads, because page faults on a new buffer cost as much as the interpolation.
    static BUFFERS: Cell<(Vec<f32>, Vec<[f32; 2]>)> = const { Cell::new((Vec::new(), Vec::new())) };
}

/// Presents the images of `source` in the output frame of `transform`. An image with the identity is read unchanged.
pub struct Resampler<S> {
    pub source: S,
    pub transform: TileTransform,
    /// A pixel is NaN if it maps farther than this beyond the outermost pixel centres. Nearer ones repeat the edge.
    pub margin: f32,
}

impl<S: ImageSource> ImageSource for Resampler<S> {
    type Error = S::Error;

    fn get_layout(&self) -> Layout {
        self.source.get_layout()
    }

    fn read_rows(&self, image: ImageId, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<(), S::Error> {
        self.read_rows_at_level(Level::current(), image, z, rows, out)
    }
}

impl<S: ImageSource> Resampler<S> {
    /// [`ImageSource::read_rows`] with a given instruction set.
    pub fn read_rows_at_level(
        &self,
        level: Level,
        image: ImageId,
        z: usize,
        rows: Range<usize>,
        out: &mut [f32],
    ) -> Result<(), S::Error> {
        let Layout { height, width, .. } = self.get_layout();
        let (transform, warp) = self.transform.get_image(image);
        let source_z = z as f64 + transform.z_shift;
        if transform.affine == Affine::default() && warp.is_none() {
            return self.read_plane(image, source_z, rows, out);
        }
        let (mut values, mut nodes) = BUFFERS.take();
        for (first_row, out) in rows.clone().step_by(BAND_ROWS).zip(out.chunks_mut(BAND_ROWS * width)) {
            let rows = first_row..(first_row + BAND_ROWS).min(rows.end);
            let [min_y, max_y] =
                dispatch!(level, _simd => compute_nodes(transform.affine, warp, rows.clone(), width, &mut nodes));
            let clamp_row = |y: f32| (y.max(0.0) as usize).min(height - 1);
            let source_rows = clamp_row(min_y - 1.0)..clamp_row(max_y + 2.0) + 1;
            let length = source_rows.len() * width;
            values.resize(values.len().max(length), 0.0);
            self.read_plane(image, source_z, source_rows.clone(), &mut values[..length])?;
            let band = Band { values: &values, rows: source_rows, height, width, margin: self.margin };
            let row_nodes = nodes.chunks(width.div_ceil(LANES) + 1);
            dispatch!(level, simd => for ((y, nodes), out) in rows.zip(row_nodes).zip(out.chunks_mut(width)) {
                band.resample_row(simd, y, nodes, out);
            });
        }
        BUFFERS.set((values, nodes));
        Ok(())
    }

    fn read_plane(&self, image: ImageId, z: f64, rows: Range<usize>, out: &mut [f32]) -> Result<(), S::Error> {
        let last_plane = (self.get_layout().plane_count - 1) as f64;
        if !(-0.5..=last_plane + 0.5).contains(&z) {
            out.fill(f32::NAN);
            return Ok(());
        }
        let z = z.clamp(0.0, last_plane);
        self.source.read_rows(image, z as usize, rows.clone(), out)?;
        if z.fract() > 0.0 {
            let (mut next, weight) = (vec![0.0; out.len()], z.fract() as f32);
            self.source.read_rows(image, z as usize + 1, rows, &mut next)?;
            out.iter_mut().zip(next).for_each(|(value, next)| *value += weight * (next - *value));
        }
        Ok(())
    }
}

/// Sets `nodes` to the displacement at every 16th column of `rows`. Returns the range of y that they map to.
#[inline(always)]
fn compute_nodes(
    affine: Affine,
    warp: Option<&Warp>,
    rows: Range<usize>,
    width: usize,
    nodes: &mut Vec<[f32; 2]>,
) -> [f32; 2] {
    let columns = (0..width.div_ceil(LANES) as u32 + 1).map(|node| (node * LANES as u32) as f32);
    let bases: Vec<_> = warp.iter().flat_map(|warp| columns.clone().map(|x| warp.compute_basis(1, x))).collect();
    let slopes = affine.rows.map(|row| row[1] as f32);
    let (mut min_y, mut max_y, mut control_points) = (f32::MAX, f32::MIN, Vec::new());
    nodes.clear();
    for y in rows.map(|y| y as f32) {
        let (start, at_zero) = (nodes.len(), affine.compute_displacement([y, 0.0]));
        nodes.extend(columns.clone().map(|x| [at_zero[0] + slopes[0] * x, at_zero[1] + slopes[1] * x]));
        let row = &mut nodes[start..];
        let mut include_node = |node: [f32; 2]| (min_y, max_y) = (min_y.min(y + node[0]), max_y.max(y + node[0]));
        if let Some(warp) = warp {
            warp.extract_row(y, &mut control_points);
            for (node, &basis) in row.iter_mut().zip(&bases) {
                *node = add_vectors(*node, evaluate_spline(&control_points, basis));
                include_node(*node);
            }
        } else {
            include_node(row[0]);
            include_node(row[row.len() - 1]);
        }
    }
    // The slack covers the rounding of the sums.
    [min_y - 0.25, max_y + 0.25]
}

/// The source rows that a band of output rows reads.
struct Band<'a> {
    values: &'a [f32],
    rows: Range<usize>,
    height: usize,
    width: usize,
    margin: f32,
}

impl Band<'_> {
    #[inline(always)]
    fn resample_row<S: Simd>(&self, simd: S, y: usize, nodes: &[[f32; 2]], out: &mut [f32]) {
        let fractions = f32x16::load_array(simd, std::array::from_fn(|lane| lane as f32 / LANES as f32));
        for (group, (&[start, end], out)) in nodes.array_windows().zip(out.chunks_mut(LANES)).enumerate() {
            let change = [end[0] - start[0], end[1] - start[1]];
            let whole = [(start[0] + 0.5 * change[0]).floor(), (start[1] + 0.5 * change[1]).floor()];
            let (row, column) = (y as isize + whole[0] as isize, (group * LANES) as isize + whole[1] as isize);
            let get_displacement = |lane: usize| {
                let fraction = lane as f32 / LANES as f32;
                [start[0] + fraction * change[0], start[1] + fraction * change[1]]
            };
            if change[0].abs().max(change[1].abs()) >= MAX_SHARED_VARIATION {
                for (lane, out) in out.iter_mut().enumerate() {
                    *out = self.interpolate_pixel([y, group * LANES + lane], get_displacement(lane));
                }
                continue;
            }
            let row_weights = compute_weights(fractions * change[0] + (start[0] - whole[0]));
            let column_weights = compute_weights(fractions * change[1] + (start[1] - whole[1]));
            let is_inside = (1..self.height as isize - 2).contains(&row)
                && (1..self.width as isize - LANES as isize - 1).contains(&column);
            if is_inside && out.len() == LANES {
                let taps = &self.values[(row as usize - 1 - self.rows.start) * self.width + column as usize - 1..];
                interpolate_vector(simd, taps, self.width, row_weights, column_weights).store_slice(out);
                continue;
            }
            let taps = self.gather_clamped_taps(row, column);
            let values =
                interpolate_vector(simd, taps.as_flattened(), LANES + 3, row_weights, column_weights).to_array();
            for (lane, (out, value)) in out.iter_mut().zip(values).enumerate() {
                *out = if self.has_data([y, group * LANES + lane], get_displacement(lane)) { value } else { f32::NAN };
            }
        }
    }

    /// Returns the taps of the vector that starts at `row` and `column`, repeating the image's edges.
    #[inline(always)]
    fn gather_clamped_taps(&self, row: isize, column: isize) -> [[f32; LANES + 3]; 4] {
        let mut taps = [[0.0; LANES + 3]; 4];
        for (taps, row) in taps.iter_mut().zip(row - 1..) {
            let row = row.clamp(0, self.height as isize - 1) as usize;
            let line = &self.values[(row - self.rows.start) * self.width..][..self.width];
            for (tap, column) in taps.iter_mut().zip(column - 1..) {
                *tap = line[column.clamp(0, self.width as isize - 1) as usize];
            }
        }
        taps
    }

    #[inline(always)]
    fn has_data(&self, pixel: [usize; 2], displacement: [f32; 2]) -> bool {
        let is_within = |axis: usize, extent: usize| {
            (-self.margin..=(extent - 1) as f32 + self.margin).contains(&(pixel[axis] as f32 + displacement[axis]))
        };
        is_within(0, self.height) && is_within(1, self.width)
    }

    #[inline(always)]
    fn interpolate_pixel(&self, pixel: [usize; 2], displacement: [f32; 2]) -> f32 {
        if !self.has_data(pixel, displacement) {
            return f32::NAN;
        }
        let (mut indices, mut weights) = ([[0; 4]; 2], [[0.0; 3]; 2]);
        for (axis, extent) in [self.height, self.width].into_iter().enumerate() {
            let whole = displacement[axis].floor();
            let centre = pixel[axis] as isize + whole as isize;
            for (tap, index) in indices[axis].iter_mut().enumerate() {
                *index = (centre + tap as isize - 1).clamp(0, extent as isize - 1) as usize;
            }
            weights[axis] = compute_weights(displacement[axis] - whole);
        }
        let combine = |[a, b, c, d]: [f32; 4], weights: [f32; 3]| {
            b + weights[0] * (a - b) + weights[1] * (c - b) + weights[2] * (d - b)
        };
        let mut sums = [0.0; 4];
        for (sum, row) in sums.iter_mut().zip(indices[0]) {
            let (line, [a, b, c, d]) = (&self.values[(row - self.rows.start) * self.width..], indices[1]);
            *sum = combine([line[a], line[b], line[c], line[d]], weights[1]);
        }
        combine(sums, weights[0])
    }
}

/// Interpolates 16 adjacent pixels from 4 rows of `values`, which start `stride` apart.
#[inline(always)]
fn interpolate_vector<S: Simd>(
    simd: S,
    values: &[f32],
    stride: usize,
    row_weights: [f32x16<S>; 3],
    column_weights: [f32x16<S>; 3],
) -> f32x16<S> {
    let mut sums = [row_weights[0]; 4];
    for (index, sum) in sums.iter_mut().enumerate() {
        let (line, mut taps) = (&values[index * stride..][..LANES + 3], [row_weights[0]; 4]);
        for (offset, tap) in taps.iter_mut().enumerate() {
            *tap = f32x16::from_slice(simd, &line[offset..offset + LANES]);
        }
        *sum = combine_vectors(taps, column_weights);
    }
    combine_vectors(sums, row_weights)
}

/// Returns the Catmull-Rom weights of the taps at -1, 1 and 2, for a position `t` after the tap at 0.
#[inline(always)]
fn compute_weights<T>(t: T) -> [T; 3]
where
    T: Copy + Mul<Output = T> + Sub<Output = T> + Mul<f32, Output = T> + Add<f32, Output = T>,
{
    let last = t * t * (t * 0.5 + -0.5);
    [t * (t * 0.5 + -0.5) - last, t * (t * 0.5 + 0.5) - last * 3.0, last]
}

/// Weights the differences from the second tap, so that a constant region, such as padding, keeps its exact value.
#[inline(always)]
fn combine_vectors<S: Simd>([a, b, c, d]: [f32x16<S>; 4], weights: [f32x16<S>; 3]) -> f32x16<S> {
    (d - b).mul_add_precise(weights[2], (c - b).mul_add_precise(weights[1], (a - b).mul_add_precise(weights[0], b)))
}
