//! Sorts a shard's rows into the grid's cells, in Morton order.

use rayon::prelude::*;
use spotsne_simd::{LANES, Simd, dispatch, f32x16, i32x16, prelude::*};

use super::grid::{Grid, OFFSET_BITS, decode_morton, encode_morton};
use super::moments::Moments;
use crate::rows::{Groups, accumulate_ranges};

/// A row at its integer coordinates.
#[derive(Clone, Copy)]
pub(super) struct Point<const D: usize> {
    pub key: u32,
    pub row: u32,
    pub position: [u32; D],
}

impl<const D: usize> Default for Point<D> {
    fn default() -> Self {
        Point { key: 0, row: 0, position: [0; D] }
    }
}

#[derive(Clone, Copy)]
pub(super) struct LeafCell<const D: usize> {
    pub key: u32,
    pub moments: Moments<D>,
}

pub(super) struct CoarseCell<const D: usize> {
    pub key: u32,
    pub total: Moments<D>,
    pub cells: Vec<LeafCell<D>>,
}

/// A shard's rows and the coarse cells that they occupy, both sorted by Morton key.
pub(crate) struct Bins<const D: usize> {
    pub(super) grid: Grid,
    pub(super) points: Vec<Point<D>>,
    pub(super) coarse_cells: Vec<CoarseCell<D>>,
    /// Batches of rows, each sorted by coarse cell. They are retained only to reuse their allocations.
    batches: Vec<Groups<Point<D>>>,
}

/// Bins `positions`, clamping them to the grid. Reuses the allocations of the `previous` bins.
pub(crate) fn bin_points<const D: usize>(positions: &[[f32; D]], grid: Grid, previous: Option<Bins<D>>) -> Bins<D> {
    let batch = positions.len().div_ceil(rayon::current_num_threads()).clamp(1024, 1 << 17);
    let (mut points, mut batches) = previous.map(|bins| (bins.points, bins.batches)).unwrap_or_default();
    batches.resize_with(positions.len().div_ceil(batch), Groups::default);
    batches.par_iter_mut().zip(positions.par_chunks(batch)).enumerate().for_each(
        |(index, (by_coarse_cell, positions))| {
            let points = dispatch!(simd => quantise_points(simd, positions, index * batch, &grid));
            let shift = grid.get_subtree_depth() * D as u32;
            by_coarse_cell
                .refill(grid.count_coarse_cells(), points.iter().map(|point| ((point.key >> shift) as usize, *point)));
        },
    );

    points.resize(positions.len(), Point::default());
    let sizes = (0..grid.count_coarse_cells())
        .map(|coarse_cell| batches.iter().map(|batch| batch.range(coarse_cell).len()).sum());
    let mut rest = points.as_mut_slice();
    let mut occupied = Vec::new();
    for (coarse_cell, range) in accumulate_ranges(sizes).into_iter().enumerate().filter(|(_, range)| !range.is_empty())
    {
        let sorted;
        (sorted, rest) = rest.split_at_mut(range.len());
        occupied.push((coarse_cell, sorted));
    }
    let fill = |starts: &mut Vec<u32>, (coarse_cell, sorted): (usize, &mut [Point<D>])| {
        sort_coarse_cell(batches.iter().flat_map(|batch| batch.group(coarse_cell)), &grid, starts, sorted);
        build_coarse_cell(coarse_cell as u32, sorted, &grid)
    };
    let coarse_cells = occupied.into_par_iter().map_init(Vec::new, fill).collect();
    Bins { grid, points, coarse_cells, batches }
}

#[inline(always)]
fn quantise_points<S: Simd, const D: usize>(
    simd: S,
    positions: &[[f32; D]],
    first_row: usize,
    grid: &Grid,
) -> Vec<Point<D>> {
    let last = ((1u32 << (grid.levels + OFFSET_BITS)) as f32).next_down().floor();
    let mut points = Vec::with_capacity(positions.len());
    for positions in positions.chunks(LANES) {
        let mut padded = [[0.0; D]; LANES];
        padded[..positions.len()].copy_from_slice(positions);
        let mut axes = [[0; LANES]; D];
        for (axis, integers) in axes.iter_mut().enumerate() {
            let scaled =
                (f32x16::from_fn(simd, |lane| padded[lane][axis]) - grid.corner[axis]) * (1.0 / grid.resolution);
            *integers = scaled.round_ties_even().max_precise(0.0).min(last).to_int::<i32x16<S>>().to_array();
        }
        let position = |lane: usize| axes.map(|axis| axis[lane] as u32);
        let keys: [u32; LANES] =
            std::array::from_fn(|lane| encode_morton(position(lane).map(|position| position >> OFFSET_BITS)));
        let row = (first_row + points.len()) as u32;
        points.extend((0..positions.len()).map(|lane| Point {
            key: keys[lane],
            row: row + lane as u32,
            position: position(lane),
        }));
    }
    points
}

fn sort_coarse_cell<'a, const D: usize>(
    points: impl Iterator<Item = &'a Point<D>> + Clone,
    grid: &Grid,
    starts: &mut Vec<u32>,
    sorted: &mut [Point<D>],
) {
    let cells = 1usize << (grid.get_subtree_depth() * D as u32);
    if cells > 24 * sorted.len() {
        sorted.iter_mut().zip(points).for_each(|(slot, point)| *slot = *point);
        return sorted.sort_unstable_by_key(|point| point.key);
    }
    starts.clear();
    starts.resize(cells, 0);
    points.clone().for_each(|point| starts[point.key as usize & (cells - 1)] += 1);
    let mut end = 0;
    for start in starts.iter_mut() {
        (*start, end) = (end, end + *start);
    }
    points.for_each(|point| {
        let start = &mut starts[point.key as usize & (cells - 1)];
        sorted[*start as usize] = *point;
        *start += 1;
    });
}

fn build_coarse_cell<const D: usize>(key: u32, sorted: &[Point<D>], grid: &Grid) -> CoarseCell<D> {
    let max_cell_count = sorted.len().min(1 << (grid.get_subtree_depth() * D as u32));
    let mut cells = vec![LeafCell { key: 0, moments: Moments::ZERO }; max_cell_count];
    // Cell boundaries are unpredictable, so every row stores its cell's running sums without a branch.
    let (mut last, mut cell) = (0, LeafCell { key: sorted[0].key, moments: Moments::ZERO });
    for point in sorted {
        let is_same_cell = point.key == cell.key;
        last += usize::from(!is_same_cell);
        cell.key = point.key;
        cell.moments.words_mut().for_each(|word| *word &= u64::from(is_same_cell).wrapping_neg());
        cell.moments.add(&Moments::from_offset(point.position.map(|position| position % (1 << OFFSET_BITS))), [0; D]);
        cells[last] = cell;
    }
    cells.truncate(last + 1);
    let mut total = Moments::ZERO;
    for cell in &cells {
        total.add(
            &cell.moments,
            decode_morton(cell.key).map(|coordinates| (coordinates % (1 << grid.get_subtree_depth())) << OFFSET_BITS),
        );
    }
    CoarseCell { key, total, cells }
}
