//! Orthogonal matching pursuit (OMP): fits each pixel's colour as a background plus a sparse sum of bled codes.
//!
//! A batch of pixels runs iteration 0, the pixels that remain active run iteration 1, and so on. Each SIMD lane holds
//! one pixel and no reduction crosses lanes, so results are independent of batching. The signal (colour minus
//! background) stays at a fixed index and each residual is recomputed from it. Compaction therefore moves only the atom
//! indices, the coefficients and the LDLᵀ factors of the Gram matrix.

mod active_pixels;
mod background;
mod coefficients;
mod dictionary;
mod ldlt;
mod scorer;
mod selector;
mod trace;
mod vector_table;

use std::ops::Range;

use spotsne_simd::matmul::Lanes;
use spotsne_simd::{LANES, Level, dispatch, even_parts, f32x16, mask32x16, prefetch, prelude::*, u32x16};

use active_pixels::{ActivePixels, Iteration, PIXEL_INDEX, THRESHOLD};
use coefficients::CoefficientBuilder;
pub use coefficients::SparseCoefficients;
pub use dictionary::{Dictionary, Uncallable};
use ldlt::{LdltSolver, Problem};
use scorer::Pair;
use selector::AtomSelector;
pub use trace::{OmpIteration, OmpTrace};
use vector_table::VectorTable;

use crate::MAX_ROW_PIXELS;
use crate::lanes::{POWER_BATCH, PixelRow, transpose_lanes};

/// Pixels per batch: large enough to keep lanes occupied after compaction, and small enough to fit in the cache.
pub const BATCH_PIXELS: usize = 1024;
const BATCH_GROUPS: usize = BATCH_PIXELS / LANES;

/// Returns an upper estimate, in bytes, of the memory of a [`Dictionary`] and one [`OmpSolver`].
pub fn estimate_solver_memory(gene_count: usize, round_count: usize, channel_count: usize, max_genes: usize) -> u64 {
    let value_count = round_count * channel_count;
    let batch_bytes = BATCH_GROUPS
        * (Iteration(max_genes.min(gene_count).min(value_count)).atom_field() + value_count + LANES)
        * size_of::<Lanes>();
    // Each gene has several copies of its code, and at most two rows of the score table per round.
    let bytes_per_gene = 8 * (value_count + LANES) * size_of::<f32>() + 2 * round_count * size_of::<Pair>();
    (batch_bytes + gene_count * bytes_per_gene) as u64
}

/// The OMP solver and scratch memory of one thread.
pub struct OmpSolver<'a> {
    dictionary: &'a Dictionary,
    level: Level,
    problem: Problem<'a>,
    active: ActivePixels,
    selector: AtomSelector<'a>,
    ldlt: LdltSolver,
    output: CoefficientBuilder,
    /// Colours of one lane group, component-major and padded to a multiple of [`LANES`] components.
    colour: Vec<Lanes>,
    weights: Vec<Lanes>,
}

impl<'a> OmpSolver<'a> {
    pub fn new(dictionary: &'a Dictionary) -> OmpSolver<'a> {
        OmpSolver::with_simd_level(dictionary, Level::current())
    }

    /// Creates a solver for the instruction set `level`. Results are bit-identical for every level.
    pub fn with_simd_level(dictionary: &'a Dictionary, level: Level) -> OmpSolver<'a> {
        let padded_length = dictionary.value_count().next_multiple_of(LANES);
        OmpSolver {
            dictionary,
            level,
            problem: Problem {
                atoms: &dictionary.atoms,
                signals: VectorTable::new(BATCH_PIXELS, dictionary.value_count()),
            },
            active: ActivePixels::new(dictionary.compute_max_sparsity()),
            selector: AtomSelector::new(dictionary),
            ldlt: LdltSolver::new(dictionary.value_count(), dictionary.compute_max_sparsity()),
            output: CoefficientBuilder::default(),
            colour: vec![Lanes::default(); padded_length],
            weights: vec![Lanes::default(); dictionary.value_count().next_multiple_of(POWER_BATCH)],
        }
    }

    /// Fits the pixels that are set in `selection_mask`, one word per lane group, and returns how many were finite.
    ///
    /// Writes each channel's background to `background`. Other pixels get no coefficients and a background of zero.
    pub fn fit_pixels(
        &mut self,
        colours: &PixelRow,
        selection_mask: &[u16],
        background: &mut PixelRow,
        coefficients: &mut SparseCoefficients,
    ) -> usize {
        assert!(colours.pixel_count() <= MAX_ROW_PIXELS && selection_mask.len() >= colours.group_count());
        background.resize(colours.pixel_count(), self.dictionary.channel_count);
        let mut fitted_count = 0;
        for batch in even_parts(0..colours.group_count(), BATCH_GROUPS) {
            let first_pixel = batch.start * LANES;
            dispatch!(self.level, simd => self.initialise_batch(simd, colours, selection_mask, batch, background));
            fitted_count += self.active.len();
            for iteration in (0..self.dictionary.compute_max_sparsity()).map(Iteration) {
                let pixel_count = self.active.begin_pass();
                if pixel_count == 0 {
                    break;
                }
                let group_count = pixel_count.div_ceil(LANES);
                dispatch!(self.level, simd => self.selector.select_atoms(simd, &self.problem, &mut self.active, iteration, group_count));
                dispatch!(self.level, simd => self.test_selected_atoms(simd, iteration, pixel_count, first_pixel));
            }
        }
        self.output.drain_into(coefficients, colours.pixel_count(), &self.dictionary.code_norms);
        fitted_count
    }

    /// Computes the signals and thresholds of the groups in `batch`, and activates their selected, finite pixels.
    #[inline(always)]
    fn initialise_batch<S: Simd>(
        &mut self,
        simd: S,
        colours: &PixelRow,
        selection_mask: &[u16],
        batch: Range<usize>,
        background: &mut PixelRow,
    ) {
        let (dictionary, value_count) = (self.dictionary, self.dictionary.value_count());
        for (batch_group, group) in batch.enumerate() {
            let is_selected =
                mask32x16::from_bitmask(simd, u64::from(selection_mask[group] & colours.get_lane_mask(group)));
            if is_selected.all_false() {
                (0..dictionary.channel_count)
                    .for_each(|channel| background.get_component_mut(channel)[group] = Lanes::default());
                continue;
            }
            colours.iter_group(group + 1).for_each(prefetch);
            for (copy, value) in self.colour.iter_mut().zip(colours.iter_group(group)) {
                *copy = *value;
            }
            let (threshold, is_finite) = dictionary.compute_stop_thresholds(simd, &self.colour[..value_count]);
            let is_active = is_selected & is_finite;
            dictionary.subtract_background(
                simd,
                &mut self.colour[..value_count],
                &mut self.weights,
                #[inline(always)]
                |channel, value| {
                    is_active
                        .select(value, f32x16::splat(simd, 0.0))
                        .store_array(&mut background.get_component_mut(channel)[group].0)
                },
            );
            for (chunk, values) in self.colour.as_chunks::<LANES>().0.iter().enumerate() {
                let mut matrix = [f32x16::splat(simd, 0.0); LANES];
                for index in 0..LANES {
                    matrix[index] = values[index].load(simd);
                }
                self.problem.signals.store_chunk(chunk, batch_group * LANES, transpose_lanes(matrix));
            }
            let pixel_indices = u32x16::from_fn(simd, |lane| lane as u32) + (batch_group * LANES) as u32;
            self.active.store_field(PIXEL_INDEX, batch_group, f32x16::from_bits(pixel_indices));
            self.active.store_field(THRESHOLD, batch_group, threshold);
            self.active.retain_lanes(simd, batch_group, is_active, Iteration(0));
        }
    }

    /// Applies the stopping rule: retains the pixels that accept their new atom, and emits the others' coefficients.
    #[inline(always)]
    fn test_selected_atoms<S: Simd>(&mut self, simd: S, current: Iteration, pixel_count: usize, first_pixel: usize) {
        let next = current.next();
        for group in 0..pixel_count.div_ceil(LANES) {
            let is_active = u32x16::from_fn(simd, |lane| lane as u32).simd_lt((pixel_count - group * LANES) as u32);
            let accepted = is_active & self.ldlt.append_atom(simd, &self.problem, &mut self.active, current, group);
            self.emit_coefficients(simd, current, group, is_active & !accepted, first_pixel);
            self.ldlt.update_coefficients(simd, &mut self.active, current, group);
            if next.0 == self.dictionary.compute_max_sparsity() {
                self.emit_coefficients(simd, next, group, accepted, first_pixel);
            } else {
                self.active.retain_lanes(simd, group, accepted, next);
            }
        }
    }

    /// Refines and outputs the coefficients of the iterations before `end`, for the lanes in `mask`.
    #[inline(always)]
    fn emit_coefficients<S: Simd>(
        &mut self,
        simd: S,
        end: Iteration,
        group: usize,
        mask: mask32x16<S>,
        first_pixel: usize,
    ) {
        self.ldlt.refine_coefficients(simd, &self.problem, &mut self.active, end, group, mask);
        let pixel_indices = self.active.load_field(simd, PIXEL_INDEX, group).to_bits() + first_pixel as u32;
        for iteration in end.iter_earlier() {
            let gene = self.active.load_field(simd, iteration.atom_field(), group).to_bits();
            self.output.push_lanes(
                mask,
                pixel_indices,
                gene,
                self.active.load_field(simd, iteration.coefficient_field(), group),
            );
        }
    }
}
