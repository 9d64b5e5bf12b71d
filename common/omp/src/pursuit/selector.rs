//! The selection step of OMP: finds the atom with the largest weighted correlation with each pixel's residual.

use spotsne_simd::{LANES, f32x16, prelude::*};

use super::Dictionary;
use super::active_pixels::{ActivePixels, Iteration, SQUARED_RESIDUAL};
use super::ldlt::Problem;
use super::scorer::{PAIR, Pair, ScoreTable};
use crate::lanes::{POWER_BATCH, apply_power, transpose_lanes};

/// Scratch memory for two lane groups of pixels.
pub struct AtomSelector<'a> {
    dictionary: &'a Dictionary,
    /// Component-major, padded to a multiple of [`LANES`] components.
    residual: Vec<Pair>,
    round_weights: Vec<Pair>,
    selected_atoms: Vec<Pair>,
    table: ScoreTable,
}

impl<'a> AtomSelector<'a> {
    pub fn new(dictionary: &'a Dictionary) -> AtomSelector<'a> {
        AtomSelector {
            dictionary,
            residual: vec![Pair::default(); dictionary.value_count().next_multiple_of(LANES)],
            round_weights: vec![Pair::default(); dictionary.round_count.next_multiple_of(POWER_BATCH / PAIR)],
            selected_atoms: vec![Pair::default(); dictionary.compute_max_sparsity()],
            table: dictionary.scorer.allocate_table(),
        }
    }

    /// Stores the atom for iteration `current`, and the squared residual norm before it, for `group_count` active
    /// groups.
    #[inline(always)]
    pub fn select_atoms<S: Simd>(
        &mut self,
        simd: S,
        problem: &Problem,
        active: &mut ActivePixels,
        current: Iteration,
        group_count: usize,
    ) {
        for first_group in (0..group_count).step_by(PAIR) {
            for half in 0..PAIR {
                self.compute_residual(simd, problem, active, current, first_group + half);
                for (selected_atoms, iteration) in self.selected_atoms.iter_mut().zip(current.iter_earlier()) {
                    selected_atoms[half] = *active.get_lanes(iteration.atom_field(), first_group + half);
                }
            }
            let squared_norms = self.compute_round_weights(simd);
            let AtomSelector { dictionary, residual, round_weights, selected_atoms, table } = self;
            let atoms =
                dictionary.scorer.find_best_atoms(simd, residual, round_weights, &selected_atoms[..current.0], table);
            for half in 0..PAIR {
                active.store_field(current.atom_field(), first_group + half, f32x16::from_bits(atoms[half]));
                active.store_field(SQUARED_RESIDUAL, first_group + half, squared_norms[half]);
            }
        }
    }

    #[inline(always)]
    fn compute_residual<S: Simd>(
        &mut self,
        simd: S,
        problem: &Problem,
        active: &ActivePixels,
        current: Iteration,
        group: usize,
    ) {
        for (chunk, residual) in self.residual.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            let matrix = problem.compute_residual(simd, active, current, group, chunk);
            for (residual, value) in residual.iter_mut().zip(transpose_lanes(matrix)) {
                value.store_array(&mut residual[group % PAIR].0);
            }
        }
    }

    /// Computes the weights (‖r_k‖ + λ)^(-σ) from each round's residual r_k, and returns the squared residual norms.
    #[inline(always)]
    fn compute_round_weights<S: Simd>(&mut self, simd: S) -> [f32x16<S>; PAIR] {
        let Dictionary { params, round_count, channel_count, .. } = *self.dictionary;
        let mut totals = [f32x16::splat(simd, 0.0); PAIR];
        for (round, weights) in self.round_weights[..round_count].iter_mut().enumerate() {
            let mut squared_norms = [f32x16::splat(simd, 0.0); PAIR];
            for values in &self.residual[round * channel_count..][..channel_count] {
                for half in 0..PAIR {
                    squared_norms[half] =
                        values[half].load(simd).mul_add_precise(values[half].load(simd), squared_norms[half]);
                }
            }
            for half in 0..PAIR {
                totals[half] += squared_norms[half];
                (squared_norms[half].sqrt() + params.weight_shift as f32).store_array(&mut weights[half].0);
            }
        }
        apply_power(simd, self.round_weights.as_flattened_mut(), -params.weight_power as f32);
        totals
    }
}
