//! Gradient descent with momentum and per-coordinate adaptive gains (delta-bar-delta; Jacobs 1988).

use std::hint::select_unpredictable;

use rayon::prelude::*;
use spotsne_simd::{LANES, Simd, dispatch, f32x16, prelude::*};

use super::messages::UpdateParams;
use crate::repulsion::{Bounds, RepulsiveForces};

const BATCH_SIZE: usize = 2048;

/// The number of values in a row's state: `dims` each for its position, velocity and gain.
pub fn get_state_width(dims: usize) -> usize {
    3 * dims
}

#[derive(Default)]
pub(super) struct ShardState<const D: usize> {
    /// The shard's own rows, followed by its halo.
    pub positions: Vec<[f32; D]>,
    velocities: Vec<[f32; D]>,
    gains: Vec<[f32; D]>,
}

impl<const D: usize> ShardState<D> {
    /// Takes [`get_state_width`] values for each row.
    pub fn from_state(state: &[f32]) -> Self {
        let rows = state.as_chunks::<D>().0.as_chunks::<3>().0;
        let [positions, velocities, gains] = [0, 1, 2].map(|part| rows.iter().map(|row| row[part]).collect());
        ShardState { positions, velocities, gains }
    }

    pub fn export_state(&self) -> Vec<f32> {
        let rows = self.positions.iter().zip(&self.velocities).zip(&self.gains);
        let rows: Vec<_> = rows.map(|((&position, &velocity), &gain)| [position, velocity, gain]).collect();
        rows.into_flattened().into_flattened()
    }

    pub fn own_positions(&self) -> &[[f32; D]] {
        &self.positions[..self.gains.len()]
    }

    pub fn apply_update(
        &mut self,
        step: &UpdateParams,
        attractive_forces: &[[f32; D]],
        repulsive_forces: &RepulsiveForces<D>,
    ) {
        let positions = self.positions[..self.gains.len()].par_chunks_mut(BATCH_SIZE);
        let batches = (positions, self.velocities.par_chunks_mut(BATCH_SIZE), self.gains.par_chunks_mut(BATCH_SIZE));
        batches.into_par_iter().enumerate().for_each(|(batch, (positions, velocities, gains))| {
            let mut repulsion = [[0.0; D]; BATCH_SIZE];
            repulsive_forces.copy_range(batch * BATCH_SIZE, &mut repulsion[..gains.len()]);
            let forces = [&attractive_forces[batch * BATCH_SIZE..], &repulsion].map(|forces| forces.as_flattened());
            dispatch!(_simd => update_batch(*step, forces, positions, velocities, gains));
        });
    }

    /// The bounding box of the shard's own rows, or `None` if a position is not finite.
    pub fn compute_bounds(&self) -> Option<Bounds> {
        let compute_batch_bounds = |positions: &[[f32; D]]| dispatch!(simd => compute_lane_bounds(simd, positions));
        self.own_positions()
            .par_chunks(16 * BATCH_SIZE)
            .map(compute_batch_bounds)
            .try_reduce(|| Bounds::EMPTY, |a, b| Some(a.union(b)))
    }
}

/// Its loops are branchless and run over flat coordinates, so that they vectorise.
#[inline(always)]
fn update_batch<const D: usize>(
    step: UpdateParams,
    [attraction, repulsion]: [&[f32]; 2],
    positions: &mut [[f32; D]],
    velocities: &mut [[f32; D]],
    gains: &mut [[f32; D]],
) {
    let mut look_aheads = [[0.0; D]; BATCH_SIZE];
    let coordinates = velocities.as_flattened_mut().iter_mut().zip(gains.as_flattened_mut());
    for (((velocity, gain), look_ahead), (attraction, repulsion)) in
        coordinates.zip(look_aheads.as_flattened_mut()).zip(attraction.iter().zip(repulsion))
    {
        let (gradient, previous) = (step.exaggeration * attraction - step.repulsion * repulsion, *velocity);
        let has_overshot = ((gradient > 0.0) == (previous > 0.0)) & ((gradient < 0.0) == (previous < 0.0));
        *gain = select_unpredictable(has_overshot, 0.8 * *gain + 0.01, *gain + step.gain_increment);
        *velocity = step.momentum * previous - step.learning_rate * *gain * gradient;
        *look_ahead = step.look_ahead * (*velocity - previous);
    }
    for ((position, velocity), look_ahead) in positions.iter_mut().zip(velocities).zip(look_aheads) {
        let norm = velocity.iter().map(|part| part * part).sum::<f32>().sqrt();
        let scale = select_unpredictable(norm > step.max_step_norm, step.max_step_norm / norm, 1.0);
        for axis in 0..D {
            velocity[axis] *= scale * step.scale_factor;
            position[axis] =
                (position[axis] - step.centre[axis]) * step.scale_factor + velocity[axis] + scale * look_ahead[axis];
        }
    }
}

#[inline(always)]
fn compute_lane_bounds<S: Simd, const D: usize>(simd: S, positions: &[[f32; D]]) -> Option<Bounds> {
    // D vectors hold a whole number of rows, so each lane always holds the same axis.
    let (mut lows, mut highs) = ([f32x16::splat(simd, f32::MAX); D], [f32x16::splat(simd, f32::MIN); D]);
    let mut zero_if_finite = f32x16::splat(simd, 0.0);
    let (full_chunks, rest) = positions.as_chunks::<LANES>();
    let padded: [[f32; D]; LANES] = std::array::from_fn(|lane| *rest.get(lane).unwrap_or(&positions[0]));
    for rows in full_chunks.iter().chain([&padded]) {
        for (vector, values) in rows.as_flattened().as_chunks::<LANES>().0.iter().enumerate() {
            let values = f32x16::from_slice(simd, values);
            (lows[vector], highs[vector]) = (lows[vector].min(values), highs[vector].max(values));
            zero_if_finite += values * 0.0;
        }
    }
    let mut bounds = Bounds::EMPTY;
    for value in 0..D * LANES {
        // Adding zero turns -0 into 0, since `min` may return either.
        bounds.low[value % D] = bounds.low[value % D].min(lows[value / LANES][value % LANES]) + 0.0;
        bounds.high[value % D] = bounds.high[value % D].max(highs[value / LANES][value % LANES]) + 0.0;
    }
    (zero_if_finite.reduce_sum() == 0.0).then_some(bounds)
}
