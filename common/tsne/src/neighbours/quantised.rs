//! A first pass in 16-bit integers that finds the rows of a list that may be within a query's bound.
//!
//! Integer dot products have twice the throughput of f32 ones. The bound is widened by the largest possible rounding
//! error, so the pass misses no row.

use bytemuck::{Pod, Zeroable};
use fearless_simd::i16x32;
use spotsne_simd::matmul::STRIPE;
use spotsne_simd::{LANES, Simd, i32x16, prelude::*};

use super::BlockRowId;
use crate::rows::{BATCH_VECTORS, dot, mean, reduce_sums};

/// The largest norm of a quantised row. With [`MAX_QUERY_NORM`], it keeps every sum within an `i32`.
const MAX_ROW_NORM: f32 = 8000.0;
const MAX_QUERY_NORM: f32 = 32_000.0;
/// Adding this rounds a small `f32` to an integer, and leaves that integer in the low bits.
const ROUNDING_OFFSET: f32 = 1.5 * (1 << 23) as f32;

/// Two adjacent columns of [`LANES`] rows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct ColumnPair([i16; 2 * LANES]);

/// The rows of an inverted list, with a quantised copy.
pub(super) struct QuantisedList<'a> {
    pub values: &'a [f32],
    pub first: BlockRowId,
    origin: Vec<f32>,
    scale: f32,
    /// Panels of [`LANES`] rows.
    column_pairs: Vec<ColumnPair>,
    /// -|t|² / 2 for each row t, and `i32::MIN` for padding.
    biases: Vec<[i32; LANES]>,
}

/// Up to [`STRIPE`] quantised queries, and the rows that passed for each.
pub(super) struct QueryStripe {
    pairs: Vec<[i16; 2]>,
    thresholds: [i32; STRIPE],
    rounded: Vec<f32>,
    masks: Vec<[u16; BATCH_VECTORS]>,
}

impl QueryStripe {
    pub fn new(list: &QuantisedList<'_>) -> Self {
        let width = list.origin.len();
        Self {
            pairs: vec![[0; 2]; STRIPE * width.div_ceil(2)],
            thresholds: [i32::MAX; STRIPE],
            rounded: vec![0.0; width],
            masks: vec![[0; BATCH_VECTORS]; STRIPE * list.biases.len().div_ceil(BATCH_VECTORS)],
        }
    }

    /// Sets the query at `index`, whose squared distances must be under `bound`.
    #[inline(always)]
    pub fn set_query(&mut self, index: usize, query: &[f32], bound: f32, list: &QuantisedList<'_>) {
        let pairs = &mut self.pairs[index * query.len().div_ceil(2)..][..query.len().div_ceil(2)];
        let squared_norm = list.quantise_row(query, &mut self.rounded, pairs.as_flattened_mut());
        // Rounding moves each of the two rows by at most √width / 2.
        let radius = 1.001 * list.scale * bound.max(0.0).sqrt() + (query.len() as f32).sqrt() + 16.0;
        self.thresholds[index] = if squared_norm < MAX_QUERY_NORM * MAX_QUERY_NORM {
            (0.5 * (squared_norm - radius * radius)) as i32
        } else {
            // The query is out of range, so the triangle inequality decides for the whole list.
            pairs.fill([0; 2]);
            let is_beyond = squared_norm.is_finite() && squared_norm.sqrt() > radius + MAX_ROW_NORM;
            if is_beyond { i32::MAX } else { i32::MIN }
        };
    }

    /// Returns a bit for each row of the list, set if it passed for the query at `index`.
    #[inline(always)]
    pub fn iter_masks(&self, index: usize) -> impl Iterator<Item = u64> {
        let word_count = self.masks.len() / STRIPE;
        let join_masks =
            |masks: &[u16; BATCH_VECTORS]| masks.iter().rfold(0, |word, &mask| word << LANES | u64::from(mask));
        self.masks[index * word_count..][..word_count].iter().map(join_masks)
    }
}

impl<'a> QuantisedList<'a> {
    /// The rows have consecutive ids from `first`.
    #[inline(always)]
    pub fn new(values: &'a [f32], width: usize, first: BlockRowId) -> Self {
        let (rows, pair_count) = (values.chunks_exact(width), width.div_ceil(2));
        let origin = mean(rows.clone(), width);
        let max_norm = rows.clone().map(|row| compute_squared_distance(row, &origin)).fold(0.0, f32::max).sqrt();
        let scale = (MAX_ROW_NORM / max_norm).min(1e15);
        let mut list = Self { values, first, origin, scale, column_pairs: Vec::new(), biases: Vec::new() };

        let mut biases = vec![[i32::MIN; LANES]; rows.len().div_ceil(LANES)];
        let mut column_pairs = vec![ColumnPair::zeroed(); biases.len() * pair_count];
        let (mut rounded, mut pairs) = (vec![0.0; width], vec![[0; 2]; pair_count]);
        for (index, row) in rows.enumerate() {
            let (panel, lane) = (index / LANES, index % LANES);
            biases[panel][lane] = (-0.5 * list.quantise_row(row, &mut rounded, pairs.as_flattened_mut())) as i32;
            for (column_pair, pair) in column_pairs[panel * pair_count..].iter_mut().zip(&pairs) {
                column_pair.0.as_chunks_mut().0[lane] = *pair;
            }
        }
        (list.column_pairs, list.biases) = (column_pairs, biases);
        list
    }

    /// Returns the squared norm of the quantised row.
    #[inline(always)]
    fn quantise_row(&self, row: &[f32], rounded: &mut [f32], integers: &mut [i16]) -> f32 {
        for ((value, origin), (rounded, integer)) in row.iter().zip(&self.origin).zip(rounded.iter_mut().zip(integers))
        {
            let shifted = (value - origin) * self.scale + ROUNDING_OFFSET;
            (*rounded, *integer) = (shifted - ROUNDING_OFFSET, shifted.to_bits() as i16);
        }
        dot(rounded, rounded)
    }

    /// Sets the masks of `stripe` to q·t - |t|² / 2 > (|q|² - radius²) / 2, for each query q and row t.
    #[inline(always)]
    pub fn filter_rows<S: Simd>(&self, simd: S, stripe: &mut QueryStripe) {
        let (pair_count, mask_count) = (stripe.pairs.len() / STRIPE, stripe.masks.len() / STRIPE * BATCH_VECTORS);
        let queries: [&[[i16; 2]]; STRIPE] =
            std::array::from_fn(|index| &stripe.pairs[index * pair_count..][..pair_count]);
        let masks = stripe.masks.as_flattened_mut();
        for (panel, biases) in self.biases.iter().enumerate() {
            let column_pairs = &self.column_pairs[panel * pair_count..][..pair_count];
            let mut sums = [i32x16::load_array_ref(simd, biases); STRIPE];
            for step in 0..pair_count {
                let targets = i16x32::load_array_ref(simd, &column_pairs[step].0);
                for index in 0..STRIPE {
                    let query: i16x32<S> = i32x16::splat(simd, bytemuck::cast(queries[index][step])).bitcast();
                    sums[index] += targets.pairwise_dot_product(query);
                }
            }
            for index in 0..STRIPE {
                masks[index * mask_count + panel] = sums[index].simd_gt(stripe.thresholds[index]).to_bitmask() as u16;
            }
        }
    }
}

/// Uses eight accumulators, which vectorises without reassociation.
#[inline(always)]
pub(super) fn compute_squared_distance(left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (left, right) in left.iter().zip(right) {
        sums = std::array::from_fn(|lane| sums[lane] + (left[lane] - right[lane]) * (left[lane] - right[lane]));
    }
    let rest: f32 = left_rest.iter().zip(right_rest).map(|(left, right)| (left - right) * (left - right)).sum();
    reduce_sums(sums, rest)
}

#[cfg(test)]
mod tests {
    use spotsne_simd::random::Random;
    use spotsne_simd::{Level, dispatch};

    use super::*;

    fn list_passing_rows(level: Level, list: &QuantisedList<'_>, query: &[f32], bound: f32) -> Vec<usize> {
        let mut stripe = QueryStripe::new(list);
        stripe.set_query(2, query, bound, list);
        dispatch!(level, simd => list.filter_rows(simd, &mut stripe));
        let words: Vec<u64> = stripe.iter_masks(2).collect();
        (0..64 * words.len()).filter(|row| words[row / 64] >> (row % 64) & 1 == 1).collect()
    }

    #[test]
    fn filter_passes_every_row_within_the_bound_and_few_others_at_every_level() {
        let mut random = Random::new(1, 0);
        for width in [13, 32, 301] {
            for (spread, query_spread) in [(1.0, 1.0), (1e-3, 2e-3), (1e4, 1e4), (1.0, 30.0), (0.0, 1.0), (0.0, 0.0)] {
                let mut draw =
                    |count, spread: f64| (0..count).map(|_| (0.5 + spread * random.normal()) as f32).collect();
                let (values, query): (Vec<f32>, Vec<f32>) = (draw(100 * width, spread), draw(width, query_spread));
                let list = QuantisedList::new(&values, width, BlockRowId::default());
                let distances: Vec<f32> =
                    values.chunks(width).map(|row| compute_squared_distance(row, &query)).collect();
                let mut sorted = distances.clone();
                sorted.sort_by(f32::total_cmp);
                for level in Level::available() {
                    let passing = list_passing_rows(level, &list, &query, sorted[9]);
                    assert!((0..100).all(|row| distances[row] > sorted[9] || passing.contains(&row)));
                    let is_in_range = spread > 0.0 && query_spread <= 2.0 * spread;
                    assert!(passing.len() <= if is_in_range { 20 } else { 100 }, "{width}, {spread}: {passing:?}");
                }
            }
        }
    }
}
