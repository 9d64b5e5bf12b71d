//! Row-major matrices, squared Euclidean distances as a matrix product, and grouping by key.

use std::ops::Range;

use serde::{Deserialize, Serialize};
pub use spotsne_simd::even_parts;
use spotsne_simd::matmul::{Lanes, Panels, STRIPE, strided_product};
use spotsne_simd::{LANES, Simd, f32x8, f32x16, prelude::*, u32x16};

/// [`Distances`] are padded to a multiple of this many vectors, whose lanes fill a `u64` bit mask.
pub(crate) const BATCH_VECTORS: usize = 4;

/// A row-major matrix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowMatrix {
    /// The rows, concatenated.
    #[serde(with = "spotsne_core::codec::pod_bytes")]
    pub values: Vec<f32>,
    /// The column count.
    pub width: usize,
}

impl RowMatrix {
    /// `width` must be positive and divide the length of `values`.
    pub fn new(values: Vec<f32>, width: usize) -> RowMatrix {
        debug_assert!(width > 0 && values.len().is_multiple_of(width));
        RowMatrix { values, width }
    }

    /// A matrix of no rows.
    pub fn empty(width: usize) -> RowMatrix {
        RowMatrix::new(Vec::new(), width)
    }

    /// The row count.
    pub fn len(&self) -> usize {
        self.values.len() / self.width
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The row at `index`.
    #[inline(always)]
    pub fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.width..][..self.width]
    }

    /// The values of a range of rows.
    pub fn slice_rows(&self, rows: Range<usize>) -> &[f32] {
        &self.values[rows.start * self.width..rows.end * self.width]
    }

    /// Iterates over the rows.
    pub fn iter(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.width)
    }

    /// Copies the rows at the given indices, in that order.
    pub fn select_rows(&self, rows: impl IntoIterator<Item = usize>) -> RowMatrix {
        let mut selected = RowMatrix::empty(self.width);
        for row in rows {
            selected.values.extend_from_slice(self.row(row));
        }
        selected
    }

    /// Copies a range of columns.
    pub fn select_columns(&self, columns: Range<usize>) -> RowMatrix {
        let mut values = Vec::with_capacity(self.len() * columns.len());
        self.iter().for_each(|row| values.extend_from_slice(&row[columns.clone()]));
        RowMatrix::new(values, columns.len())
    }

    /// Returns at most `count` evenly spaced rows.
    pub fn subsample_rows(&self, count: usize) -> RowMatrix {
        let count = count.min(self.len());
        self.select_rows((0..count).map(|index| index * self.len() / count))
    }

    /// Returns the transposed matrix.
    pub fn transpose(&self) -> RowMatrix {
        let row_count = self.len();
        let mut values = vec![0.0; self.values.len()];
        for (chunk, rows) in self.values.chunks(LANES * self.width).enumerate() {
            for column in 0..self.width {
                for (row, value) in rows[column..].iter().step_by(self.width).enumerate() {
                    values[column * row_count + chunk * LANES + row] = *value;
                }
            }
        }
        RowMatrix::new(values, row_count)
    }

    pub(crate) fn pack_panels(&self) -> Panels {
        Panels::pack(self.iter(), self.width)
    }
}

/// The mean of one or more rows, accumulated in f64.
pub(crate) fn mean<'a>(rows: impl Iterator<Item = &'a [f32]>, width: usize) -> Vec<f32> {
    let (mut sums, mut count) = (vec![0.0; width], 0.0);
    for row in rows {
        sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
        count += 1.0;
    }
    sums.iter().map(|sum| (sum / count) as f32).collect()
}

/// Subtracts `origin` from `row` in place.
pub(crate) fn subtract(row: &mut [f32], origin: &[f32]) {
    row.iter_mut().zip(origin).for_each(|(value, origin)| *value -= origin);
}

/// A dot product with eight accumulators, which vectorises without reassociation and so is deterministic.
#[inline(always)]
pub(crate) fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (left, right) in left.iter().zip(right) {
        sums = std::array::from_fn(|lane| sums[lane] + left[lane] * right[lane]);
    }
    reduce_sums(sums, left_rest.iter().zip(right_rest).map(|(left, right)| left * right).sum())
}

/// Adds the accumulators in a fixed order, and then `rest`, the sum over the columns that fill no chunk.
#[inline(always)]
pub(crate) fn reduce_sums(sums: [f32; 8], rest: f32) -> f32 {
    ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7])) + rest
}

/// Writes `row` - `origin` to `out`, and returns its squared norm.
#[inline(always)]
fn subtract_origin<S: Simd>(simd: S, row: &[f32], origin: &[f32], out: &mut [f32]) -> f32 {
    let ((row, row_rest), (origin, origin_rest)) = (row.as_chunks::<8>(), origin.as_chunks::<8>());
    let (out, out_rest) = out.as_chunks_mut::<8>();
    let mut sums = f32x8::splat(simd, 0.0);
    for ((row, origin), out) in row.iter().zip(origin).zip(out) {
        let shifted = f32x8::load_array_ref(simd, row) - f32x8::load_array_ref(simd, origin);
        shifted.store_array(out);
        sums += shifted * shifted;
    }
    out_rest.iter_mut().zip(row_rest.iter().zip(origin_rest)).for_each(|(out, (value, origin))| *out = value - origin);
    reduce_sums(sums.to_array(), out_rest.iter().map(|value| value * value).sum())
}

/// Target rows t, packed for computing squared distances from queries q as |q|² - 2 q·t + |t|².
///
/// That sum suffers catastrophic cancellation far from the origin, so the origin is moved near the rows.
pub(crate) struct PackedTargets {
    origin: Vec<f32>,
    /// Each row is (-2 t, |t|²), to be multiplied by (q, 1).
    panels: Panels,
}

/// The squared distances from one query to every target, minus `offset`. Padding lanes hold `f32::MAX`.
pub(crate) struct Distances<'a> {
    pub reduced: &'a mut [Lanes],
    pub offset: f32,
}

impl Distances<'_> {
    #[inline(always)]
    pub fn get(&self, target: usize) -> f32 {
        (self.reduced[target / LANES].0[target % LANES] + self.offset).max(0.0)
    }

    #[inline(always)]
    pub fn exclude(&mut self, target: usize) {
        self.reduced[target / LANES].0[target % LANES] = f32::MAX;
    }
}

impl PackedTargets {
    /// Uses the row of median norm as the origin, which is robust to outliers.
    pub fn new(values: &[f32], width: usize) -> PackedTargets {
        let rows = values.chunks_exact(width);
        let mut lengths: Vec<_> = rows.map(|row| dot(row, row).to_bits()).zip(0..).collect();
        let median_rank = (lengths.len() - 1) / 2;
        let (_, row) = *lengths.select_nth_unstable(median_rank).1;
        PackedTargets::with_origin(&values[row * width..][..width], values.chunks_exact(width))
    }

    pub fn with_origin<'a>(origin: &[f32], rows: impl ExactSizeIterator<Item = &'a [f32]>) -> PackedTargets {
        let width = origin.len();
        let mut extended = vec![0.0; rows.len().next_multiple_of(LANES) * (width + 1)];
        let mut slots = extended.chunks_exact_mut(width + 1);
        for (row, slot) in rows.zip(&mut slots) {
            let (shifted, length) = slot.split_at_mut(width);
            shifted.iter_mut().zip(row.iter().zip(origin)).for_each(|(out, (value, origin))| *out = value - origin);
            length[0] = dot(shifted, shifted);
            shifted.iter_mut().for_each(|value| *value *= -2.0);
        }
        slots.for_each(|padding| padding[width] = f32::MAX);
        PackedTargets { origin: origin.to_vec(), panels: Panels::pack(extended.chunks_exact(width + 1), width + 1) }
    }

    /// Calls `visit` with each of `query_indices` and the distances from that row of `queries`.
    #[inline(always)]
    pub fn compute_distances<S: Simd>(
        &self,
        simd: S,
        queries: &RowMatrix,
        query_indices: &[u32],
        mut visit: impl FnMut(usize, Distances<'_>),
    ) {
        let (width, panels) = (queries.width, self.panels.panels().next_multiple_of(BATCH_VECTORS));
        let mut shifted = vec![1.0; STRIPE * (width + 1)];
        let mut reduced = vec![Lanes([f32::MAX; LANES]); STRIPE * panels];
        for stripe in query_indices.chunks(STRIPE) {
            let mut offsets = [0.0; STRIPE];
            for ((&query, slot), offset) in stripe.iter().zip(shifted.chunks_exact_mut(width + 1)).zip(&mut offsets) {
                *offset = subtract_origin(simd, queries.row(query as usize), &self.origin, &mut slot[..width]);
            }
            strided_product(simd, &shifted, &self.panels, bytemuck::cast_slice_mut(&mut reduced), panels * LANES);
            for ((&query, reduced), offset) in stripe.iter().zip(reduced.chunks_exact_mut(panels)).zip(offsets) {
                visit(query as usize, Distances { reduced, offset });
            }
        }
    }
}

/// The argmin of `reduced`. Ties go to the lowest index.
#[inline(always)]
pub(crate) fn find_nearest<S: Simd>(simd: S, reduced: &[Lanes]) -> usize {
    let mut minima = f32x16::splat(simd, f32::INFINITY);
    let mut argmin = u32x16::splat(simd, 0);
    let mut index = u32x16::from_fn(simd, |lane| lane as u32);
    for lanes in reduced {
        let nearer = lanes.load(simd).simd_lt(minima);
        minima = nearer.select(lanes.load(simd), minima);
        argmin = nearer.select(index, argmin);
        index += LANES as u32;
    }
    minima.simd_eq(minima.reduce_min()).select(argmin, u32x16::splat(simd, u32::MAX)).reduce_min() as usize
}

/// Items grouped by a small integer key, in compressed sparse row layout. Each group keeps its input order.
#[derive(Clone, Debug, Default)]
pub struct Groups<T> {
    /// All items, in key order.
    pub items: Vec<T>,
    starts: Vec<usize>,
}

impl<T: Copy + Default> Groups<T> {
    /// Groups `keyed` items, whose keys are less than `group_count`.
    #[inline(always)]
    pub fn new(group_count: usize, keyed: impl Iterator<Item = (usize, T)> + Clone) -> Groups<T> {
        let mut new = Groups::default();
        new.refill(group_count, keyed);
        new
    }

    /// A stable counting sort that reuses this allocation. It iterates over `keyed` twice.
    #[inline(always)]
    pub fn refill(&mut self, group_count: usize, keyed: impl Iterator<Item = (usize, T)> + Clone) {
        self.starts.clear();
        self.starts.resize(group_count + 2, 0);
        let starts = self.starts.as_mut_slice();
        keyed.clone().for_each(|(key, _)| starts[key + 2] += 1);
        for group in 2..starts.len() {
            starts[group] += starts[group - 1];
        }
        if self.items.len() != starts[group_count + 1] {
            self.items = vec![T::default(); starts[group_count + 1]];
        }
        let items = self.items.as_mut_slice();
        keyed.for_each(|(key, item)| {
            items[starts[key + 1]] = item;
            starts[key + 1] += 1;
        });
        self.starts.pop();
    }

    /// The range of a group in `items`.
    pub fn range(&self, group: usize) -> Range<usize> {
        self.starts[group]..self.starts[group + 1]
    }

    /// The items of a group.
    pub fn group(&self, group: usize) -> &[T] {
        &self.items[self.range(group)]
    }

    /// Iterates over the groups in key order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[T]> + Clone {
        self.starts.windows(2).map(|bounds| &self.items[bounds[0]..bounds[1]])
    }
}

/// Returns consecutive ranges of the given `lengths`, starting at 0.
pub fn accumulate_ranges(lengths: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
    let mut end = 0;
    let next = |length| {
        end += length;
        end - length..end
    };
    lengths.into_iter().map(next).collect()
}
