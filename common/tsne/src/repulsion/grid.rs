//! The bounding cube of the embedding, its fixed-point coordinates and their Morton keys.

use serde::{Deserialize, Serialize};

/// Positions are quantised to this many bits within a leaf cell.
pub(super) const OFFSET_BITS: u32 = 10;

/// The kernel is smooth at a scale of 1, so the multipole of a cell of this width times θ is accurate at any distance.
const CELL_WIDTH_PER_THETA: f32 = 1.2;

/// An axis-aligned bounding box. Unused axes are empty.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub low: [f32; 3],
    pub high: [f32; 3],
}

impl Bounds {
    pub const EMPTY: Bounds = Bounds { low: [f32::MAX; 3], high: [f32::MIN; 3] };

    pub fn union(self, other: Bounds) -> Bounds {
        Bounds {
            low: std::array::from_fn(|axis| self.low[axis].min(other.low[axis])),
            high: std::array::from_fn(|axis| self.high[axis].max(other.high[axis])),
        }
    }

    pub fn extent(&self) -> f32 {
        self.low.iter().zip(self.high).fold(0.0, |max_width, (low, high)| (high - low).max(max_width))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub(super) dims: usize,
    pub(super) corner: [f32; 3],
    /// The length of one unit of the integer coordinates.
    pub(super) resolution: f32,
    /// The tree depth of the leaf cells.
    pub(super) levels: u32,
    /// The tree depth of the coarse cells.
    pub(super) coarse_levels: u32,
    /// Nodes at most this Chebyshev distance apart are in each other's near field, and must be opened.
    pub(super) near_radius: u32,
}

impl Grid {
    /// Returns a grid that encloses `bounds` with a margin.
    pub(crate) fn enclose(bounds: Bounds, dims: usize, row_count: u64, theta: f32) -> Grid {
        let (max_coarse_levels, max_levels) = [(8, 20), (6, 16), (4, 10)][dims - 1];
        let coarse_levels = ((row_count / 64).max(1).ilog2() / dims as u32).clamp(1, max_coarse_levels);
        // A coarse cell's second moments must fit in 64 bits.
        let max_levels = max_levels.min(coarse_levels + (63 - row_count.ilog2()) / 2 - OFFSET_BITS);

        let max_magnitude =
            (0..dims).fold(1e-12, |max, axis| bounds.low[axis].abs().max(bounds.high[axis].abs()).max(max));
        let side = (1.125 * bounds.extent()).max(1e-5 * max_magnitude);
        let max_width = CELL_WIDTH_PER_THETA * theta.min(1.0);
        let get_width = |levels: u32| side / (1u32 << levels) as f32;
        let (levels, width) = match (coarse_levels..=max_levels).find(|&levels| get_width(levels) <= max_width) {
            Some(levels) if levels == coarse_levels => (levels, get_width(levels)),
            Some(levels) => (levels, max_width),
            None => (max_levels, get_width(max_levels)),
        };
        let half_side = width * (1u32 << levels) as f32 / 2.0;
        let get_midpoint = |axis: usize| if axis < dims { (bounds.low[axis] + bounds.high[axis]) / 2.0 } else { 0.0 };
        Grid {
            dims,
            corner: std::array::from_fn(|axis| get_midpoint(axis) - half_side),
            resolution: width / (1 << OFFSET_BITS) as f32,
            levels,
            coarse_levels,
            near_radius: ((0.5 / theta).ceil() as u32).clamp(1, 1 << levels),
        }
    }

    pub(crate) fn contains(&self, bounds: Bounds) -> bool {
        let side = self.get_width(0);
        (0..self.dims).all(|axis| self.corner[axis] <= bounds.low[axis] && bounds.high[axis] < self.corner[axis] + side)
    }

    /// The width of a node at depth `level`.
    #[inline(always)]
    pub(super) fn get_width(&self, level: u32) -> f32 {
        self.resolution * (1u32 << (self.levels - level + OFFSET_BITS)) as f32
    }

    pub(super) fn count_coarse_cells(&self) -> usize {
        1 << (self.coarse_levels as usize * self.dims)
    }

    /// The number of levels between a coarse cell and its leaf cells.
    #[inline(always)]
    pub(super) fn get_subtree_depth(&self) -> u32 {
        self.levels - self.coarse_levels
    }

    /// The coordinates of a coarse cell.
    pub(super) fn decode_coarse_key(&self, coarse_cell: u32) -> [u32; 3] {
        std::array::from_fn(|axis| if axis < self.dims { contract_bits(coarse_cell >> axis, self.dims) } else { 0 })
    }
}

/// Interleaves the bits of `coordinates`.
#[inline(always)]
pub(super) fn encode_morton<const D: usize>(coordinates: [u32; D]) -> u32 {
    let mut key = 0;
    for (axis, coordinate) in coordinates.into_iter().enumerate() {
        key |= dilate_bits(coordinate, D) << axis;
    }
    key
}

#[inline(always)]
pub(super) fn decode_morton<const D: usize>(key: u32) -> [u32; D] {
    std::array::from_fn(|axis| contract_bits(key >> axis, D))
}

/// For 2 and 3 dimensions: the bits in use after each round of moving groups of bits apart.
const MASKS: [[u32; 5]; 2] = [
    [0x0000_ffff, 0x00ff_00ff, 0x0f0f_0f0f, 0x3333_3333, 0x5555_5555],
    [0x0000_03ff, 0x0300_00ff, 0x0300_f00f, 0x030c_30c3, 0x0924_9249],
];

#[inline(always)]
fn dilate_bits(mut bits: u32, dims: usize) -> u32 {
    if dims > 1 {
        for (round, mask) in MASKS[dims - 2].iter().enumerate().skip(1) {
            bits = (bits | bits << ((dims - 1) << (4 - round))) & mask;
        }
    }
    bits
}

#[inline(always)]
fn contract_bits(mut bits: u32, dims: usize) -> u32 {
    if dims > 1 {
        bits &= MASKS[dims - 2][4];
        for round in (1..5).rev() {
            bits = (bits | bits >> ((dims - 1) << (4 - round))) & MASKS[dims - 2][round - 1];
        }
    }
    bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn morton_keys_interleave_bits_and_round_trip() {
        assert_eq!(encode_morton([0b11, 0b10]), 0b1101);
        assert_eq!(encode_morton([0b11, 0b00, 0b10]), 0b101_001);
        assert_eq!(decode_morton(encode_morton([65_535, 40_001])), [65_535, 40_001]);
        assert_eq!(decode_morton(encode_morton([1023, 517, 730])), [1023, 517, 730]);
    }

    #[test]
    fn moments_fit_in_64_bits_for_any_row_count_and_extent() {
        for dims in 1..=3 {
            for row_count in [1, 1000, 1 << 31] {
                for extent in [0.0, 1e-6, 300.0, 1e9] {
                    let bounds = Bounds { low: [-extent; 3], high: [extent; 3] };
                    let grid = Grid::enclose(bounds, dims, row_count, 0.5);
                    assert!(grid.contains(bounds) && grid.levels * dims as u32 <= 32);
                    assert!(u128::from(row_count) << (2 * (grid.get_subtree_depth() + OFFSET_BITS)) <= 1 << 64);
                }
            }
        }
    }
}
