//! A table of vectors (atoms or signals), from which any 16 can be gathered with contiguous loads.

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{LANES, f32x16, prelude::*, u32x16};

use crate::lanes::{LaneMatrix, sum_each_vector};

/// Each vector is split into chunks of [`LANES`] values, and the last chunk is zero-padded.
#[derive(Clone, Debug)]
pub struct VectorTable {
    /// Indexed by chunk, then by vector.
    chunks: Vec<Vec<Lanes>>,
}

/// One index into a [`VectorTable`] per lane.
pub type LaneIndices = [u32; LANES];

impl VectorTable {
    pub fn new(vector_count: usize, value_count: usize) -> VectorTable {
        VectorTable { chunks: vec![vec![Lanes::default(); vector_count]; value_count.div_ceil(LANES)] }
    }

    pub fn from_vectors<'a>(vectors: impl ExactSizeIterator<Item = &'a [f32]>, value_count: usize) -> VectorTable {
        let mut table = VectorTable::new(vectors.len(), value_count);
        for (index, vector) in vectors.enumerate() {
            for (chunks, values) in table.chunks.iter_mut().zip(vector.chunks(LANES)) {
                chunks[index].0[..values.len()].copy_from_slice(values);
            }
        }
        table
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    /// Stores `chunk` of the [`LANES`] vectors starting at index `first`.
    #[inline(always)]
    pub fn store_chunk<S: Simd>(&mut self, chunk: usize, first: usize, matrix: LaneMatrix<S>) {
        for (stored, vector) in self.chunks[chunk][first..][..LANES].iter_mut().zip(matrix) {
            vector.store_array(&mut stored.0);
        }
    }

    /// Loads `chunk` of each vector in `indices`.
    #[inline(always)]
    pub fn gather_chunk<S: Simd>(&self, simd: S, chunk: usize, indices: &LaneIndices) -> LaneMatrix<S> {
        let (chunks, mut matrix) = (&self.chunks[chunk][..], [f32x16::splat(simd, 0.0); LANES]);
        assert!(u32x16::load_array_ref(simd, indices).simd_lt(chunks.len() as u32).all_true());
        for lane in 0..LANES {
            // SAFETY: the assertion above bounds-checks every index.
            matrix[lane] = unsafe { chunks.get_unchecked(indices[lane] as usize) }.load(simd);
        }
        matrix
    }

    /// Subtracts `scales[i]` times `chunk` of vector `indices[i]` from row i of `matrix`.
    #[inline(always)]
    pub fn subtract_scaled_chunk<S: Simd>(
        &self,
        simd: S,
        chunk: usize,
        indices: &LaneIndices,
        scales: &Lanes,
        matrix: &mut LaneMatrix<S>,
    ) {
        let vectors = self.gather_chunk(simd, chunk, indices);
        for lane in 0..LANES {
            matrix[lane] = (-vectors[lane]).mul_add_precise(scales.0[lane], matrix[lane]);
        }
    }

    /// Returns in lane i the dot product of vector `indices[i]` with vector `other_indices[i]` of `other`.
    #[inline(always)]
    pub fn compute_dot_products<S: Simd>(
        &self,
        simd: S,
        indices: &LaneIndices,
        other: &VectorTable,
        other_indices: &LaneIndices,
    ) -> f32x16<S> {
        let mut sums = [f32x16::splat(simd, 0.0); LANES];
        for chunk in 0..self.chunks.len() {
            let (left, right) =
                (self.gather_chunk(simd, chunk, indices), other.gather_chunk(simd, chunk, other_indices));
            for lane in 0..LANES {
                sums[lane] = left[lane].mul_add_precise(right[lane], sums[lane]);
            }
        }
        sum_each_vector(sums)
    }
}
