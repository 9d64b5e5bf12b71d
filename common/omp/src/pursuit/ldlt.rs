//! The projection step of OMP: least squares by an incremental LDLᵀ factorisation, one pixel per lane.
//!
//! For the selected unit-norm atoms A and the signal s, the coefficients x solve the normal equations AᵀA x = Aᵀs, with
//! AᵀA = L D Lᵀ. Each new atom appends one row to L and one entry to D.

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{LANES, f32x16, mask32x16, prelude::*};

use super::active_pixels::{ActivePixels, Iteration, PIXEL_INDEX, SQUARED_RESIDUAL, THRESHOLD};
use super::vector_table::VectorTable;
use crate::lanes::LaneMatrix;

/// A smaller entry of D means that the atom is in the span of the selected atoms, to `f32` precision.
const MIN_DIAGONAL: f32 = 1e-5;
/// A larger entry of 1/D makes the normal equations ill-conditioned, and triggers iterative refinement.
const REFINEMENT_THRESHOLD: f32 = 16.0;
/// Refinement stops when no coefficient has a larger relative change.
const REFINEMENT_TOLERANCE: f32 = 1e-3;
const MAX_REFINEMENTS: usize = 8;

/// The operands of the least-squares problems of a batch.
pub struct Problem<'a> {
    pub atoms: &'a VectorTable,
    /// Background-subtracted colours, indexed by pixel within the batch.
    pub signals: VectorTable,
}

impl Problem<'_> {
    /// Returns one chunk of the residuals s - A x, using the atoms of the iterations before `end`.
    #[inline(always)]
    pub fn compute_residual<S: Simd>(
        &self,
        simd: S,
        active: &ActivePixels,
        end: Iteration,
        group: usize,
        chunk: usize,
    ) -> LaneMatrix<S> {
        let mut matrix = self.signals.gather_chunk(simd, chunk, active.get_indices(PIXEL_INDEX, group));
        for iteration in end.iter_earlier() {
            let (atom_indices, coefficients) = (
                active.get_indices(iteration.atom_field(), group),
                active.get_lanes(iteration.coefficient_field(), group),
            );
            self.atoms.subtract_scaled_chunk(simd, chunk, atom_indices, coefficients, &mut matrix);
        }
        matrix
    }
}

/// Scratch memory for the triangular solves.
pub struct LdltSolver {
    /// Solution of the current triangular solve, with one entry per iteration.
    unknowns: Vec<Lanes>,
    residuals: VectorTable,
}

impl LdltSolver {
    pub fn new(value_count: usize, max_sparsity: usize) -> LdltSolver {
        LdltSolver { unknowns: vec![Lanes::default(); max_sparsity], residuals: VectorTable::new(LANES, value_count) }
    }

    /// Extends the factorisation with the atom a selected in iteration `current`, and computes its coefficient.
    ///
    /// Solves L z = Aᵀa; the new row of L is z / D, and the new entry of D is 1 - Σ z² / D. Returns the lanes in which
    /// the residual norm decreases by more than the threshold.
    #[inline(always)]
    pub fn append_atom<S: Simd>(
        &mut self,
        simd: S,
        Problem { atoms, signals }: &Problem,
        active: &mut ActivePixels,
        current: Iteration,
        group: usize,
    ) -> mask32x16<S> {
        let mut correlation = atoms.compute_dot_products(
            simd,
            active.get_indices(current.atom_field(), group),
            signals,
            active.get_indices(PIXEL_INDEX, group),
        );
        let mut diagonal = f32x16::splat(simd, 1.0);
        for iteration in current.iter_earlier() {
            let dot = atoms.compute_dot_products(
                simd,
                active.get_indices(current.atom_field(), group),
                atoms,
                active.get_indices(iteration.atom_field(), group),
            );
            correlation =
                (-dot).mul_add_precise(active.load_field(simd, iteration.coefficient_field(), group), correlation);
            let solution = self.substitute_forward(simd, active, iteration, group, dot);
            let lower_factor = solution * active.load_field(simd, iteration.inverse_diagonal_field(), group);
            diagonal = (-lower_factor).mul_add_precise(solution, diagonal);
            active.store_field(current.lower_factor_field(iteration), group, lower_factor);
        }
        let inverse_diagonal = f32x16::splat(simd, 1.0) / diagonal;
        let coefficient = correlation * inverse_diagonal;
        active.store_field(current.inverse_diagonal_field(), group, inverse_diagonal);
        active.store_field(current.coefficient_field(), group, coefficient);

        // ‖r‖ - ‖r'‖ = (‖r‖² - ‖r'‖²) / (‖r‖ + ‖r'‖) avoids catastrophic cancellation.
        let (squared_residual, explained) =
            (active.load_field(simd, SQUARED_RESIDUAL, group), correlation * coefficient);
        let norm_sum = squared_residual.sqrt() + (squared_residual - explained).max(0.0).sqrt();
        diagonal.simd_gt(MIN_DIAGONAL) & explained.simd_gt(active.load_field(simd, THRESHOLD, group) * norm_sum)
    }

    /// Updates the earlier coefficients for the atom of iteration `current`, by back substitution with Lᵀ.
    #[inline(always)]
    pub fn update_coefficients<S: Simd>(
        &mut self,
        simd: S,
        active: &mut ActivePixels,
        current: Iteration,
        group: usize,
    ) {
        self.unknowns[current.0] = *active.get_lanes(current.coefficient_field(), group);
        for iteration in current.iter_earlier().rev() {
            let change =
                self.substitute_backward(simd, active, iteration, current.next(), group, f32x16::splat(simd, 0.0));
            active.store_field(
                iteration.coefficient_field(),
                group,
                active.load_field(simd, iteration.coefficient_field(), group) + change,
            );
        }
    }

    /// Applies iterative refinement to the coefficients before iteration `end`, in the ill-conditioned lanes of `mask`.
    ///
    /// This recovers the precision lost by the normal equations, which square the condition number.
    #[inline(always)]
    pub fn refine_coefficients<S: Simd>(
        &mut self,
        simd: S,
        problem: &Problem,
        active: &mut ActivePixels,
        end: Iteration,
        group: usize,
        mask: mask32x16<S>,
    ) {
        let mut needs_refinement = mask32x16::splat(simd, false);
        for iteration in end.iter_earlier() {
            needs_refinement |=
                mask & active.load_field(simd, iteration.inverse_diagonal_field(), group).simd_gt(REFINEMENT_THRESHOLD);
        }
        for _ in 0..MAX_REFINEMENTS {
            if needs_refinement.all_false() {
                return;
            }
            needs_refinement &= self.fit_residual(simd, problem, active, end, group, needs_refinement);
        }
    }

    /// Adds the solution of L D Lᵀ δ = Aᵀr to the coefficients, and returns the lanes that have not converged.
    #[inline(always)]
    fn fit_residual<S: Simd>(
        &mut self,
        simd: S,
        problem: &Problem,
        active: &mut ActivePixels,
        end: Iteration,
        group: usize,
        mask: mask32x16<S>,
    ) -> mask32x16<S> {
        for chunk in 0..self.residuals.chunk_count() {
            self.residuals.store_chunk(chunk, 0, problem.compute_residual(simd, active, end, group, chunk));
        }
        let identity_indices = std::array::from_fn(|lane| lane as u32);
        for iteration in end.iter_earlier() {
            let dot = problem.atoms.compute_dot_products(
                simd,
                active.get_indices(iteration.atom_field(), group),
                &self.residuals,
                &identity_indices,
            );
            self.substitute_forward(simd, active, iteration, group, dot);
        }
        let mut is_unconverged = mask32x16::splat(simd, false);
        for iteration in end.iter_earlier().rev() {
            let scaled_solution = self.unknowns[iteration.0].load(simd)
                * active.load_field(simd, iteration.inverse_diagonal_field(), group);
            let change = self.substitute_backward(simd, active, iteration, end, group, scaled_solution);
            let coefficient = active.load_field(simd, iteration.coefficient_field(), group);
            active.store_field(iteration.coefficient_field(), group, mask.select(coefficient + change, coefficient));
            is_unconverged |= change.abs().simd_gt(coefficient.abs() * REFINEMENT_TOLERANCE);
        }
        is_unconverged
    }

    /// Solves row `iteration` of L z = b, where `dot` is that entry of b. Call in ascending order.
    #[inline(always)]
    fn substitute_forward<S: Simd>(
        &mut self,
        simd: S,
        active: &ActivePixels,
        iteration: Iteration,
        group: usize,
        mut dot: f32x16<S>,
    ) -> f32x16<S> {
        for (earlier, solution) in iteration.iter_earlier().zip(&self.unknowns) {
            dot = (-solution.load(simd))
                .mul_add_precise(active.load_field(simd, iteration.lower_factor_field(earlier), group), dot);
        }
        dot.store_array(&mut self.unknowns[iteration.0].0);
        dot
    }

    /// Solves row `iteration` of Lᵀ x = y, where `value` is that entry of y. Call in descending order from `end`.
    #[inline(always)]
    fn substitute_backward<S: Simd>(
        &mut self,
        simd: S,
        active: &ActivePixels,
        iteration: Iteration,
        end: Iteration,
        group: usize,
        mut value: f32x16<S>,
    ) -> f32x16<S> {
        for later in (iteration.0 + 1..end.0).map(Iteration) {
            let lower_factor = active.load_field(simd, later.lower_factor_field(iteration), group);
            value = (-lower_factor).mul_add_precise(self.unknowns[later.0].load(simd), value);
        }
        value.store_array(&mut self.unknowns[iteration.0].0);
        value
    }
}
