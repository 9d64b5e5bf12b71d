//! Solver state of the pixels in a batch that have not terminated, compacted to keep SIMD lanes occupied.

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{LANES, f32x16, mask32x16, prelude::*};

use super::BATCH_GROUPS;
use super::vector_table::LaneIndices;

/// Field index of the squared residual norm. It is recomputed in each iteration, so compaction skips it.
pub const SQUARED_RESIDUAL: usize = 0;
/// Field index of the pixel's index within the batch.
pub const PIXEL_INDEX: usize = 1;
/// Field index of the minimum decrease in residual norm for accepting an atom.
pub const THRESHOLD: usize = 2;

/// A zero-based OMP iteration. Its fields are the atom index, the coefficient, 1/D and one row of L.
#[derive(Clone, Copy)]
pub struct Iteration(pub usize);

impl Iteration {
    /// Returns the field index of the atom, which equals the number of fields before this iteration.
    #[inline(always)]
    pub fn atom_field(self) -> usize {
        THRESHOLD + 1 + self.0 * (self.0 + 5) / 2
    }

    #[inline(always)]
    pub fn coefficient_field(self) -> usize {
        self.atom_field() + 1
    }

    /// Returns the field index of 1/D, where D is the squared norm of the atom orthogonalised against earlier ones.
    #[inline(always)]
    pub fn inverse_diagonal_field(self) -> usize {
        self.atom_field() + 2
    }

    /// Returns the field index of the entry of L in this iteration's row and column `earlier`.
    #[inline(always)]
    pub fn lower_factor_field(self, earlier: Iteration) -> usize {
        self.atom_field() + 3 + earlier.0
    }

    #[inline(always)]
    pub fn next(self) -> Iteration {
        Iteration(self.0 + 1)
    }

    #[inline(always)]
    pub fn iter_earlier(self) -> impl DoubleEndedIterator<Item = Iteration> {
        (0..self.0).map(Iteration)
    }
}

/// Structure-of-arrays state. Lanes beyond `len` hold stale pixels or zeros, so computing on them is safe.
pub struct ActivePixels {
    /// The odd array length avoids cache set conflicts between a group's fields.
    fields: Vec<[Lanes; BATCH_GROUPS + 1]>,
    len: usize,
}

impl ActivePixels {
    pub fn new(max_sparsity: usize) -> ActivePixels {
        ActivePixels { fields: vec![[Lanes::default(); _]; Iteration(max_sparsity).atom_field()], len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns the pixel count and resets it to zero. The data stays readable for [`Self::retain_lanes`].
    pub fn begin_pass(&mut self) -> usize {
        std::mem::take(&mut self.len)
    }

    /// Appends the lanes in `mask`, with their fields before iteration `next`, in place. Call in ascending `group`
    /// order.
    #[inline(always)]
    pub fn retain_lanes<S: Simd>(&mut self, simd: S, group: usize, mask: mask32x16<S>, next: Iteration) {
        for field in &mut self.fields[PIXEL_INDEX..next.atom_field()] {
            let retained = field[group].load(simd).compress(mask);
            retained.store_slice(&mut bytemuck::cast_slice_mut(field)[self.len..][..LANES]);
        }
        self.len += mask.to_bitmask().count_ones() as usize;
    }

    #[inline(always)]
    pub fn get_lanes(&self, field: usize, group: usize) -> &Lanes {
        &self.fields[field][group]
    }

    #[inline(always)]
    pub fn get_indices(&self, field: usize, group: usize) -> &LaneIndices {
        bytemuck::cast_ref(self.get_lanes(field, group))
    }

    #[inline(always)]
    pub fn load_field<S: Simd>(&self, simd: S, field: usize, group: usize) -> f32x16<S> {
        self.get_lanes(field, group).load(simd)
    }

    #[inline(always)]
    pub fn store_field<S: Simd>(&mut self, field: usize, group: usize, value: f32x16<S>) {
        value.store_array(&mut self.fields[field][group].0);
    }
}
