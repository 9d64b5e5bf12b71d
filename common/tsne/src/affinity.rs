//! Conditional affinities p(j|i) = exp(-β_i d_ij²) / Σ_k exp(-β_i d_ik²), over the k nearest neighbours of row i.

use bytemuck::{Pod, Zeroable};
use spotsne_simd::matmul::Lanes;
use spotsne_simd::{LANES, Simd, dispatch, exp, f32x16, prelude::*};

use crate::neighbours::{Neighbour, Neighbours};
use crate::rows::Groups;

const ENTROPY_TOLERANCE: f64 = 5e-6;

/// p(`to` | `from`), with each row indexed within its block. It is packed so that stored bytes can be cast without a
/// copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct ConditionalAffinity {
    /// The row i.
    pub from: u16,
    /// The neighbour j.
    pub to: u16,
    /// p(j|i).
    pub affinity: f32,
}

/// Returns the perplexity, lowered if `row_count` rows are too few for it, and the neighbour count k = 3 · perplexity.
pub fn clamp_perplexity(perplexity: f64, row_count: u64) -> (f64, usize) {
    let other_count = row_count.saturating_sub(1) as f64;
    if other_count < 3.0 * perplexity {
        (other_count / 3.0, other_count as usize)
    } else {
        (perplexity, (3.0 * perplexity) as usize)
    }
}

/// Calibrates the affinities of one block's rows to `perplexity`, and groups them by the block of their target.
pub fn compute_conditional_affinities(
    mut neighbours: Neighbours,
    perplexity: f64,
    block_count: usize,
) -> Groups<ConditionalAffinity> {
    let k = neighbours.k.max(1);
    let mut scratch = [(); 2].map(|()| vec![Lanes::default(); k.div_ceil(LANES)]);
    dispatch!(simd => for row in neighbours.all.chunks_exact_mut(k) {
        calibrate_perplexity(simd, row, perplexity, &mut scratch);
    });
    let keyed = neighbours.all.chunks_exact(k).enumerate().flat_map(|(from, row)| {
        row.iter().map(move |&Neighbour { squared_distance: affinity, id }| {
            (id.block(), ConditionalAffinity { from: from as u16, to: id.row() as u16, affinity })
        })
    });
    Groups::new(block_count, keyed)
}

/// Finds the precision β at which the entropy of p(·|i) is ln `perplexity`, and overwrites each squared distance with
/// p(j|i).
#[inline(always)]
fn calibrate_perplexity<S: Simd>(
    simd: S,
    row: &mut [Neighbour],
    perplexity: f64,
    [offsets, weights]: &mut [Vec<Lanes>; 2],
) {
    let bits = row.iter().map(|neighbour| neighbour.squared_distance.to_bits());
    let min_distance = f32::from_bits(bits.clone().min().unwrap_or(0));
    let distance_range = f32::from_bits(bits.clone().max().unwrap_or(0)) - min_distance;
    let tie_count = bits.filter(|&bits| bits == min_distance.to_bits()).count();
    if tie_count as f64 >= perplexity || !distance_range.is_normal() {
        // No precision brings the entropy below that of a uniform distribution over the tied nearest neighbours.
        let uniform_affinity = 1.0 / tie_count as f32;
        return row.iter_mut().for_each(|neighbour| {
            neighbour.squared_distance = if neighbour.squared_distance == min_distance { uniform_affinity } else { 0.0 }
        });
    }
    let flat: &mut [f32] = bytemuck::cast_slice_mut(offsets);
    flat.iter_mut()
        .zip(row.iter())
        .for_each(|(offset, neighbour)| *offset = (neighbour.squared_distance - min_distance) / distance_range);
    flat[row.len()..].fill(f32::MAX);

    // Newton's method on ln β, safeguarded by bisection.
    let target = libm::log(perplexity);
    let (mut low, mut high, mut log_precision, mut total) = (-20.0, 80.0, 1.7, 1.0);
    for _ in 0..100 {
        let [sum, first, second] = compute_moments(simd, offsets, libm::expf(log_precision), weights);
        total = sum;
        let (mean, square) = (f64::from(first) / f64::from(sum), f64::from(second) / f64::from(sum));
        let excess = libm::log(f64::from(sum)) + mean - target;
        if excess.abs() < ENTROPY_TOLERANCE {
            break;
        }
        *(if excess > 0.0 { &mut low } else { &mut high }) = log_precision;
        let next = log_precision + (excess / (square - mean * mean).max(1e-9)).clamp(-3.0, 3.0) as f32;
        log_precision = if low < next && next < high { next } else { (low + high) / 2.0 };
    }
    let flat: &[f32] = bytemuck::cast_slice(weights);
    row.iter_mut().zip(flat).for_each(|(neighbour, weight)| neighbour.squared_distance = weight / total);
}

/// With e = `precision` · `offsets`, stores exp(-e) in `weights` and returns Σ exp(-e), Σ e exp(-e) and Σ e² exp(-e).
#[inline(always)]
fn compute_moments<S: Simd>(simd: S, offsets: &[Lanes], precision: f32, weights: &mut [Lanes]) -> [f32; 3] {
    // Clamping keeps negligible weights out of the slow subnormal range.
    const MAX_ENERGY: f32 = 50.0;
    let mut sums = [f32x16::splat(simd, 0.0); 3];
    for (offsets, weights) in offsets.iter().zip(weights) {
        let energy = (offsets.load(simd) * precision).min(MAX_ENERGY);
        let weight = exp(-energy);
        weight.store_array(&mut weights.0);
        let weighted = weight * energy;
        sums = [sums[0] + weight, sums[1] + weighted, weighted.mul_add_precise(energy, sums[2])];
    }
    [sums[0].reduce_sum(), sums[1].reduce_sum(), sums[2].reduce_sum()]
}

/// The attractive term of the KLD, Σ p(j|i) ln(1 + |y_i - y_j|²), over `edges` between blocks positioned at `from` and
/// `to`.
pub fn compute_attraction_loss(edges: &[ConditionalAffinity], from: &[f32], to: &[f32], dims: usize) -> f64 {
    let mut total = 0.0;
    dispatch!(simd => for edges in edges.chunks(LANES) {
        let (mut affinities, mut inverse_kernels) = ([0.0; LANES], [1.0; LANES]);
        for ((edge, affinity), inverse_kernel) in edges.iter().zip(&mut affinities).zip(&mut inverse_kernels) {
            *affinity = edge.affinity;
            let ends = from[usize::from(edge.from) * dims..][..dims].iter().zip(&to[usize::from(edge.to) * dims..]);
            *inverse_kernel += ends.map(|(from, to)| (from - to) * (from - to)).sum::<f32>();
        }
        let terms = spotsne_simd::ln(f32x16::load_array(simd, inverse_kernels)) * f32x16::load_array(simd, affinities);
        total += f64::from(terms.reduce_sum());
    });
    total
}
