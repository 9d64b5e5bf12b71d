//! The exchange of moments between shards, through the coordinator.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::bins::{Bins, LeafCell};
use super::grid::{Grid, OFFSET_BITS};
use super::moments::{Moments, count_words};
use spotsne_core::codec::pod_bytes;

/// The moments of coarse cells, sorted by key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CoarseMoments {
    #[serde(with = "pod_bytes")]
    pub(super) coarse_cells: Vec<u32>,
    #[serde(with = "pod_bytes")]
    words: Vec<u64>,
}

/// The encoded leaf cells of some coarse cells, sorted by key. A coarse cell appears once for each shard that occupies
/// it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct EncodedLeafCells {
    #[serde(with = "pod_bytes")]
    coarse_cells: Vec<u32>,
    #[serde(with = "pod_bytes")]
    ends: Vec<u64>,
    #[serde(with = "pod_bytes")]
    bytes: Vec<u8>,
}

/// The moments of one shard's rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShardMoments {
    coarse_moments: CoarseMoments,
    leaf_cells: EncodedLeafCells,
}

/// The moments of all coarse cells, and of other shards' leaf cells near one shard's rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EssentialTreeData {
    pub(super) coarse_moments: CoarseMoments,
    leaf_cells: EncodedLeafCells,
}

impl<const D: usize> Bins<D> {
    /// The leaf cells are omitted if `is_only_shard`.
    pub(crate) fn export_moments(&self, is_only_shard: bool) -> ShardMoments {
        let mut shard_moments =
            ShardMoments { coarse_moments: CoarseMoments::default(), leaf_cells: EncodedLeafCells::default() };
        for coarse_cell in &self.coarse_cells {
            shard_moments.coarse_moments.coarse_cells.push(coarse_cell.key);
            shard_moments.coarse_moments.words.extend({ coarse_cell.total }.words_mut().map(|word| *word));
        }
        if !is_only_shard {
            let encoded: Vec<Vec<u8>> =
                self.coarse_cells.par_iter().map(|coarse_cell| encode_leaf_cells(&coarse_cell.cells)).collect();
            self.coarse_cells
                .iter()
                .zip(encoded)
                .for_each(|(coarse_cell, bytes)| shard_moments.leaf_cells.push(coarse_cell.key, &bytes));
        }
        shard_moments
    }
}

/// Sums the shards' coarse moments, and selects for each shard the others' leaf cells near its own.
pub(crate) fn exchange_moments(grid: &Grid, all_moments: &[ShardMoments]) -> (CoarseMoments, Vec<EssentialTreeData>) {
    let coarse_moments = CoarseMoments::sum(grid, all_moments);
    let leaf_cells = all_moments.iter().enumerate().flat_map(|(source_shard, shard_moments)| {
        shard_moments
            .leaf_cells
            .coarse_cells
            .iter()
            .enumerate()
            .map(move |(index, &coarse_cell)| (coarse_cell, source_shard, shard_moments.leaf_cells.get(index)))
    });
    let mut leaf_cells: Vec<_> = leaf_cells.collect();
    leaf_cells.sort_by_key(|&(coarse_cell, ..)| coarse_cell);
    let essential_tree = |(shard, shard_moments): (usize, &ShardMoments)| {
        let near = mark_near_cells(grid, &shard_moments.leaf_cells.coarse_cells);
        let mut selected = EncodedLeafCells::default();
        for &(coarse_cell, _, bytes) in leaf_cells.iter().filter(|&&(coarse_cell, source_shard, _)| {
            source_shard != shard && near[to_row_major_index(grid, coarse_cell)]
        }) {
            selected.push(coarse_cell, bytes);
        }
        EssentialTreeData { coarse_moments: coarse_moments.clone(), leaf_cells: selected }
    };
    let essential_tree = all_moments.iter().enumerate().map(essential_tree).collect();
    (coarse_moments, essential_tree)
}

/// Converts a coarse cell's Morton key to its row-major index.
fn to_row_major_index(grid: &Grid, coarse_cell: u32) -> usize {
    grid.decode_coarse_key(coarse_cell)
        .iter()
        .rfold(0, |index, &coordinates| (index << grid.coarse_levels) + coordinates as usize)
}

fn mark_near_cells(grid: &Grid, coarse_cells: &[u32]) -> Vec<bool> {
    let (side, near_radius) = (1usize << grid.coarse_levels, grid.near_radius as usize);
    let mut near = vec![false; grid.count_coarse_cells()];
    coarse_cells.iter().for_each(|&coarse_cell| near[to_row_major_index(grid, coarse_cell)] = true);
    for stride in (0..grid.dims as u32).map(|axis| side.pow(axis)) {
        for (index, _) in near.clone().into_iter().enumerate().filter(|&(_, near)| near) {
            let coordinates = index / stride % side;
            for other in coordinates.saturating_sub(near_radius)..side.min(coordinates + near_radius + 1) {
                near[index - coordinates * stride + other * stride] = true;
            }
        }
    }
    near
}

impl CoarseMoments {
    fn sum(grid: &Grid, all_moments: &[ShardMoments]) -> CoarseMoments {
        let width = count_words(grid.dims);
        let mut sums = vec![0; grid.count_coarse_cells() * width];
        for (coarse_cell, words) in all_moments.iter().flat_map(|shard_moments| shard_moments.coarse_moments.iter(grid))
        {
            sums[coarse_cell as usize * width..].iter_mut().zip(words).for_each(|(sum, word)| *sum += word);
        }
        let mut coarse_moments = CoarseMoments::default();
        for (coarse_cell, words) in (0..).zip(sums.chunks_exact(width)).filter(|(_, words)| words[0] > 0) {
            coarse_moments.coarse_cells.push(coarse_cell);
            coarse_moments.words.extend(words);
        }
        coarse_moments
    }

    fn iter(&self, grid: &Grid) -> impl Iterator<Item = (u32, &[u64])> {
        self.coarse_cells.iter().copied().zip(self.words.chunks_exact(count_words(grid.dims)))
    }

    pub(super) fn get_moments<const D: usize>(&self, index: usize) -> Moments<D> {
        let mut moments = Moments::ZERO;
        moments.words_mut().zip(&self.words[index * count_words(D)..]).for_each(|(slot, word)| *slot = *word);
        moments
    }

    /// The mean position of all rows.
    pub(crate) fn compute_centre(&self, grid: &Grid) -> [f32; 3] {
        let (mut count, mut sums) = (0, [0; 3]);
        for (coarse_cell, words) in self.iter(grid) {
            count += words[0];
            for ((sum, coordinates), first) in
                sums.iter_mut().zip(grid.decode_coarse_key(coarse_cell)).zip(&words[1..=grid.dims])
            {
                *sum += first + words[0] * u64::from(coordinates << (grid.get_subtree_depth() + OFFSET_BITS));
            }
        }
        let mean =
            |axis: usize| f64::from(grid.corner[axis]) + sums[axis] as f64 / count as f64 * f64::from(grid.resolution);
        std::array::from_fn(|axis| if axis < grid.dims { mean(axis) as f32 } else { 0.0 })
    }

    /// Counts the rows in each coarse cell, projected along the third axis. Returns the side length and the row-major
    /// counts.
    pub(crate) fn compute_density(&self, grid: &Grid) -> (usize, Vec<u64>) {
        let side = 1 << grid.coarse_levels;
        let mut counts = vec![0; side * side];
        for (coarse_cell, words) in self.iter(grid) {
            let [x, y, _] = grid.decode_coarse_key(coarse_cell).map(|coordinates| coordinates as usize);
            counts[if grid.dims == 1 { side / 2 } else { side - 1 - y } * side + x] += words[0];
        }
        (side, counts)
    }
}

impl EncodedLeafCells {
    fn push(&mut self, coarse_cell: u32, bytes: &[u8]) {
        self.coarse_cells.push(coarse_cell);
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len() as u64);
    }

    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[index] as usize]
    }
}

impl EssentialTreeData {
    /// The leaf cells of each other shard within a coarse cell.
    pub(super) fn decode_leaf_cells<const D: usize>(&self, coarse_cell: u32) -> impl Iterator<Item = Vec<LeafCell<D>>> {
        let coarse_cells = &self.leaf_cells.coarse_cells;
        let found = coarse_cells.partition_point(|&other| other < coarse_cell)
            ..coarse_cells.partition_point(|&other| other <= coarse_cell);
        found.map(|index| decode_cells(self.leaf_cells.get(index)))
    }
}

/// Delta-encodes the keys and writes every number as a varint. A single row's second moments follow from its first.
fn encode_leaf_cells<const D: usize>(cells: &[LeafCell<D>]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(cells.len() * 4 * count_words(D));
    let mut write_varint = |mut word: u64| {
        while word >= 0x80 {
            bytes.push(word as u8 | 0x80);
            word >>= 7;
        }
        bytes.push(word as u8);
    };
    let mut previous = 0;
    for &LeafCell { key, mut moments } in cells {
        write_varint(u64::from(key - std::mem::replace(&mut previous, key)));
        let words = if moments.count == 1 { 1 + D } else { count_words(D) };
        moments.words_mut().take(words).for_each(|word| write_varint(*word));
    }
    bytes
}

fn decode_cells<const D: usize>(bytes: &[u8]) -> Vec<LeafCell<D>> {
    let mut cells = Vec::with_capacity(bytes.len() / count_words(D));
    let mut bytes = bytes.iter();
    let mut read_varint = || {
        let mut word = 0;
        for (shift, &byte) in (0..).step_by(7).zip(&mut bytes) {
            word |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(word);
            }
        }
        None
    };
    let mut key = 0;
    while let Some((key_delta, count)) = read_varint().zip(read_varint()) {
        key += key_delta as u32;
        let mut moments = Moments { count, first: [(); D].map(|()| read_varint().unwrap_or(0)), ..Moments::ZERO };
        if count == 1 {
            moments = Moments::from_offset(moments.first.map(|offset| offset as u32));
        } else {
            moments.words_mut().skip(1 + D).for_each(|word| *word = read_varint().unwrap_or(0));
        }
        cells.push(LeafCell { key, moments });
    }
    cells
}
