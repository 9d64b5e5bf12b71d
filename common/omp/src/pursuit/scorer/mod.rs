//! Finds the atom with the maximum absolute score, with common subexpressions shared between atoms.
//!
//! The score of gene g is Σ_k e_gk w_k ⟨r_k, u_gk⟩ over rounds k, for efficiency weight e, residual weight w, residual
//! r and unit direction u. Directions come from a few dyes, so each distinct projection is computed once. Rounds are
//! then split into groups, and each distinct partial sum is computed once, which leaves one addition per gene and
//! group. For dense codes with nothing in common, the cost is that of a matrix product.

mod layout;

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{f32x16, mask32x16, prelude::*, u32x16};

/// Lane groups scored together, which amortises the loads of row offsets and weights.
pub const PAIR: usize = 2;
/// Independent accumulators per lane group.
const BLOCK: usize = 4;

pub type Pair = [Lanes; PAIR];
type Sums<S> = [[f32x16<S>; PAIR]; BLOCK];

/// Byte offset of a row of the score table; x86 addressing cannot scale an index by the vector size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct RowOffset(u32);

impl RowOffset {
    const fn new(block: usize, index: usize) -> RowOffset {
        RowOffset(((block * BLOCK + index) * size_of::<Pair>()) as u32)
    }
}

#[derive(Clone, Debug)]
pub struct AtomScorer {
    channels: usize,
    /// Unit directions, indexed by round and then by block and channel.
    directions: Vec<Vec<[f32; BLOCK]>>,
    round_groups: Vec<RoundGroup>,
    /// For each block of genes and each round group, the table rows of the genes' partial sums.
    gene_rows: Vec<[RowOffset; BLOCK]>,
    rows_per_gene: usize,
    table_block_count: usize,
}

/// Terms (row and weight) of the distinct partial sums over a range of rounds, ordered by block and then by round.
#[derive(Clone, Debug)]
struct RoundGroup {
    round_count: usize,
    terms: Vec<([RowOffset; BLOCK], [f32; BLOCK])>,
}

/// Scratch memory: one block of zeros, then the projections, then the partial sums.
pub struct ScoreTable(Vec<[Pair; BLOCK]>);

impl AtomScorer {
    pub fn allocate_table(&self) -> ScoreTable {
        ScoreTable(vec![Default::default(); self.table_block_count])
    }

    /// Returns the atom of maximum absolute score that is not in `selected_atoms`. Ties go to the lowest index.
    #[inline(always)]
    pub fn find_best_atoms<S: Simd>(
        &self,
        simd: S,
        residual: &[Pair],
        round_weights: &[Pair],
        selected_atoms: &[Pair],
        table: &mut ScoreTable,
    ) -> [u32x16<S>; PAIR] {
        assert_eq!(table.0.len(), self.table_block_count);
        let projections = self.project_residual(simd, residual, round_weights, table);
        self.sum_round_groups(simd, projections, table);
        // The residual is orthogonal to the selected atoms, so they rarely score highest; mask them only if one does.
        let atoms = self.find_argmax(simd, &[], table);
        let mut is_selected = mask32x16::splat(simd, false);
        for selected_atoms in selected_atoms {
            for half in 0..PAIR {
                is_selected |= selected_atoms[half].load(simd).to_bits().simd_eq(atoms[half]);
            }
        }
        if is_selected.any_true() { self.find_argmax(simd, selected_atoms, table) } else { atoms }
    }

    /// Writes the weighted projections w_k ⟨r_k, u⟩ to `table`, and returns the number of blocks in use.
    #[inline(always)]
    fn project_residual<S: Simd>(
        &self,
        simd: S,
        residual: &[Pair],
        round_weights: &[Pair],
        table: &mut ScoreTable,
    ) -> usize {
        let mut block_count = 1;
        for (round, (directions, weights)) in self.directions.iter().zip(round_weights).enumerate() {
            let values = &residual[round * self.channels..][..self.channels];
            for block in directions.chunks(self.channels) {
                let mut sums = [[f32x16::splat(simd, 0.0); PAIR]; BLOCK];
                for (values, components) in values.iter().zip(block) {
                    for (index, half) in iter_accumulators() {
                        sums[index][half] =
                            values[half].load(simd).mul_add_precise(components[index], sums[index][half]);
                    }
                }
                for (index, half) in iter_accumulators() {
                    sums[index][half] *= weights[half].load(simd);
                }
                table.store_block(block_count, sums);
                block_count += 1;
            }
        }
        block_count
    }

    #[inline(always)]
    fn sum_round_groups<S: Simd>(&self, simd: S, mut block_count: usize, table: &mut ScoreTable) {
        for round_group in &self.round_groups {
            for block in round_group.terms.chunks(round_group.round_count) {
                let mut sums = [[f32x16::splat(simd, 0.0); PAIR]; BLOCK];
                for (rows, weights) in block {
                    let terms = table.load_rows(simd, rows);
                    for (index, half) in iter_accumulators() {
                        sums[index][half] = terms[index][half].mul_add_precise(weights[index], sums[index][half]);
                    }
                }
                table.store_block(block_count, sums);
                block_count += 1;
            }
        }
    }

    /// Compares absolute scores as integers, with the two low bits replaced by the atom's index within its block.
    #[inline(always)]
    fn find_argmax<S: Simd>(&self, simd: S, selected_atoms: &[Pair], table: &ScoreTable) -> [u32x16<S>; PAIR] {
        const INDEX_MASK: u32 = BLOCK as u32 - 1;
        let zero = u32x16::splat(simd, 0);
        let (mut best, mut best_block, mut first_gene) = ([zero + INDEX_MASK; PAIR], [zero; PAIR], zero);
        for block in self.gene_rows.chunks(self.rows_per_gene) {
            let mut scores = table.load_rows(simd, &block[0]);
            for rows in &block[1..] {
                let terms = table.load_rows(simd, rows);
                for (index, half) in iter_accumulators() {
                    scores[index][half] += terms[index][half];
                }
            }
            for selected_atoms in selected_atoms {
                for (index, half) in iter_accumulators() {
                    let is_selected = (selected_atoms[half].load(simd).to_bits() - first_gene).simd_eq(index as u32);
                    scores[index][half] = is_selected.select(f32x16::splat(simd, 0.0), scores[index][half]);
                }
            }
            for half in 0..PAIR {
                let mut block_max = zero;
                for (scores, index) in scores.iter().zip(0..) {
                    block_max =
                        block_max.max(scores[half].to_bits() & (i32::MAX as u32 - INDEX_MASK) | (INDEX_MASK - index));
                }
                let is_better = block_max.simd_gt(best[half] | INDEX_MASK);
                best[half] = is_better.select(block_max, best[half]);
                best_block[half] = is_better.select(first_gene, best_block[half]);
            }
            first_gene += BLOCK as u32;
        }
        [best_block[0] + (!best[0] & INDEX_MASK), best_block[1] + (!best[1] & INDEX_MASK)]
    }
}

/// Iterates over the accumulators as (index within the block, index within the pair).
#[inline(always)]
fn iter_accumulators() -> impl Iterator<Item = (usize, usize)> {
    (0..BLOCK * PAIR).map(|index| (index / PAIR, index % PAIR))
}

impl ScoreTable {
    #[inline(always)]
    fn load_rows<S: Simd>(&self, simd: S, rows: &[RowOffset; BLOCK]) -> Sums<S> {
        let mut sums = [[f32x16::splat(simd, 0.0); PAIR]; BLOCK];
        for (index, half) in iter_accumulators() {
            // SAFETY: all offsets are within `table_block_count` blocks, and `find_best_atoms` asserts that length.
            let row = unsafe { &*self.0.as_ptr().cast::<Pair>().byte_add(rows[index].0 as usize) };
            sums[index][half] = row[half].load(simd);
        }
        sums
    }

    #[inline(always)]
    fn store_block<S: Simd>(&mut self, block: usize, sums: Sums<S>) {
        let rows = &mut self.0[block];
        for (index, half) in iter_accumulators() {
            sums[index][half].store_array(&mut rows[index][half].0);
        }
    }
}
