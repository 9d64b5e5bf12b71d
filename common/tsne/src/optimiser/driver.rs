//! The coordinator's side of the optimiser: it reduces the shards' responses and issues their next requests.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::expansion::{Expansion, ScaleSchedule};
use super::halo::RowSet;
use super::messages::{ShardRequest, ShardResponse, UpdateParams};
use crate::repulsion::{Bounds, Grid, Z_UNIT, exchange_moments};
use crate::schedule::{Ending, Reading, Rules, Trace};

/// An embedding with a smaller extent is scaled up. The gradient is linear there, so this only preserves f32 precision.
const MIN_EXTENT: f32 = 1e-5;
const MAX_EXTENT: f32 = 1e15;

/// The update parameters of one phase.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseParams {
    /// The step size, before the per-coordinate gains.
    pub learning_rate: f64,
    /// The fraction of the previous update that is retained.
    pub momentum: f32,
    /// Evaluates each gradient after the momentum's part of the step (Nesterov's accelerated gradient).
    pub nesterov: bool,
    /// Added to a coordinate's gain while its gradient keeps its sign.
    pub gain_increment: f32,
    /// Each row's update is clipped to this norm.
    #[serde(rename = "longest_step")]
    pub max_step_norm: f32,
}

/// Decays the exaggeration after the switch. An abrupt expansion leaves many rows in poor local minima.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExaggerationDecay {
    /// The exaggeration at the switch. It decays geometrically to 1.
    pub factor: f64,
    /// The duration of the decay.
    pub iterations: u32,
}

/// The parameters of an optimisation.
#[derive(Clone, Debug)]
pub struct OptimiserParams {
    /// The embedding's dimension count, from 1 to 3.
    pub dims: usize,
    /// N.
    pub row_count: u64,
    /// The Barnes-Hut accuracy parameter. 0 is exact.
    pub theta: f32,
    /// The factor on P during early exaggeration.
    pub exaggeration: f64,
    /// Applies during early exaggeration.
    pub early: PhaseParams,
    /// Applies after early exaggeration.
    pub late: PhaseParams,
    /// `None` ends the exaggeration abruptly.
    pub exaggeration_decay: Option<ExaggerationDecay>,
    /// `None` leaves the expansion to gradient descent.
    pub scale_schedule: Option<ScaleSchedule>,
    /// The optimisation stops here unless its [`Rules`] stop it earlier.
    pub max_iterations: u32,
    /// The KLD is also evaluated at multiples of this iteration count, unless it is 0.
    pub log_interval: u32,
    /// Σ weight · ln weight over all edges.
    pub negative_entropy: f64,
}

/// The coordinator's part of a checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OptimiserCheckpoint {
    iteration: u32,
    trace: Trace,
    expansion: Expansion,
    /// `None` until the shards are loaded.
    grid: Option<Grid>,
}

/// The summary of a finished optimisation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OptimiserResult {
    /// When and why it stopped.
    pub stop: Ending,
    /// Its KLD evaluations and its switch.
    pub trace: Trace,
    /// The normalisation constant Z of the final embedding.
    pub z: f64,
}

impl OptimiserParams {
    /// Returns KL(P‖Q), given Z and `attraction_loss` = Σ weight · ln(1 + |y_i - y_j|²).
    pub fn compute_kld(&self, z: f64, attraction_loss: f64) -> f64 {
        let row_count = self.row_count as f64;
        if z > 0.0 { (self.negative_entropy + attraction_loss) / row_count + libm::log(z / row_count) } else { 0.0 }
    }
}

/// The embedding's coordinates overflowed.
#[derive(Debug, thiserror::Error)]
#[error(
    "gradient descent diverged at iteration {iteration}: coordinates are non-finite or span {MAX_EXTENT:e} or more \
     (learning_rate={learning_rate:e})"
)]
pub struct DivergenceError {
    iteration: u32,
    learning_rate: f64,
}

/// The result of one superstep.
pub enum Advance {
    /// Another superstep is required.
    Continue {
        /// One request for each shard.
        requests: Vec<ShardRequest>,
        /// Forms a checkpoint together with the states that the shards saved in the last superstep.
        checkpoint: Option<OptimiserCheckpoint>,
        /// Set once in each iteration.
        progress: Option<Progress>,
    },
    /// The shards saved the final embedding in the last superstep.
    Finished(OptimiserResult),
}

/// The state of the optimisation, for display.
pub struct Progress {
    /// The number of updates so far.
    pub iteration: u32,
    /// Set if the KLD was evaluated in this iteration, as is `density`.
    pub kld: Option<f64>,
    /// A square 2-D histogram of the embedding: its side length and its counts.
    pub density: Option<(usize, Vec<u64>)>,
}

/// The state machine that drives the shards. It does no I/O.
pub struct Optimiser {
    params: OptimiserParams,
    rules: Box<dyn Rules>,
    state: OptimiserCheckpoint,
    /// The row range of each shard.
    shard_ranges: Vec<Range<u32>>,
    /// For each shard, the indices of its halo rows in the concatenated exports of all shards.
    halos: Vec<Vec<u32>>,
    bounds: Bounds,
    centre: [f32; 3],
    /// Set while the shards evaluate the KLD.
    density: Option<(usize, Vec<u64>)>,
    is_checkpointing: bool,
    result: Option<OptimiserResult>,
}

impl Optimiser {
    /// Call [`begin`](Self::begin) next.
    pub fn new(params: OptimiserParams, rules: Box<dyn Rules>) -> Optimiser {
        Optimiser {
            params,
            rules,
            state: OptimiserCheckpoint::default(),
            shard_ranges: Vec::new(),
            halos: Vec::new(),
            bounds: Bounds::EMPTY,
            centre: [0.0; 3],
            density: None,
            is_checkpointing: false,
            result: None,
        }
    }

    /// Starts or resumes with shards that hold these row ranges. Their first responses come from
    /// [`ShardBuilder::build`](super::ShardBuilder::build).
    pub fn begin(&mut self, shard_ranges: Vec<Range<u32>>, checkpoint: Option<OptimiserCheckpoint>) {
        (self.shard_ranges, self.state) = (shard_ranges, checkpoint.unwrap_or_default());
        (self.density, self.is_checkpointing, self.result) = (None, false, None);
    }

    /// Consumes one response from each shard, in shard order.
    pub fn advance(
        &mut self,
        responses: Vec<ShardResponse>,
        checkpoint_requested: bool,
    ) -> Result<Advance, DivergenceError> {
        if let Some(result) = self.result.take() {
            return Ok(Advance::Finished(result));
        }
        let checkpoint = std::mem::take(&mut self.is_checkpointing).then(|| self.state.clone());
        let (mut halos, mut shard_moments, mut exports, mut sums) = (Vec::new(), Vec::new(), Vec::new(), (0, 0));
        let mut bounds = Some(Bounds::EMPTY);
        let mut include = |other: Option<Bounds>| bounds = bounds.zip(other).map(|(bounds, other)| bounds.union(other));
        for response in responses {
            match response {
                ShardResponse::Loaded { halo, bounds } => {
                    include(bounds);
                    halos.push(halo);
                }
                ShardResponse::Binned { exports: positions, bounds, moments } => {
                    include(bounds);
                    exports.extend(positions);
                    shard_moments.push(moments);
                }
                ShardResponse::Forces { z, attraction_loss } => sums = (sums.0 + z, sums.1 + attraction_loss),
                ShardResponse::Finished => {}
            }
        }
        let bounds = bounds.filter(|bounds| bounds.extent() < MAX_EXTENT).ok_or_else(|| DivergenceError {
            iteration: self.state.iteration,
            learning_rate: self.get_phase_params().learning_rate,
        })?;

        let (requests, progress) = if !halos.is_empty() {
            (self.request_exports(halos, bounds), None)
        } else if !shard_moments.is_empty() {
            (self.request_forces(bounds, &shard_moments, &exports), None)
        } else {
            let z = (sums.0 as f64 * Z_UNIT - self.params.row_count as f64).max(0.0);
            let kld = self.density.is_some().then(|| self.record_kld(z, sums.1 as f64 * Z_UNIT));
            let progress = Progress { iteration: self.state.iteration, kld, density: self.density.take() };
            (vec![self.request_update_or_finish(z, checkpoint_requested); self.shard_ranges.len()], Some(progress))
        };
        Ok(Advance::Continue { requests, checkpoint, progress })
    }

    fn fit_grid(&self, bounds: Bounds) -> Grid {
        Grid::enclose(bounds, self.params.dims, self.params.row_count, self.params.theta)
    }

    fn request_exports(&mut self, mut halos: Vec<Vec<u32>>, bounds: Bounds) -> Vec<ShardRequest> {
        let exported_rows =
            RowSet::new(self.params.row_count as usize, |add| halos.iter().flatten().copied().for_each(add));
        halos.iter_mut().flatten().for_each(|row| *row = exported_rows.rank(*row));
        self.halos = halos;
        let grid = self.state.grid.unwrap_or_else(|| self.fit_grid(bounds));
        self.state.grid = Some(grid);
        let members = exported_rows.list_members();
        let build_request = |range: &Range<u32>| {
            let exported = &members[exported_rows.rank(range.start) as usize..exported_rows.rank(range.end) as usize];
            ShardRequest::SetExports {
                rows: exported.iter().map(|row| row - range.start).collect(),
                is_only_shard: self.shard_ranges.len() == 1,
                grid,
            }
        };
        self.shard_ranges.iter().map(build_request).collect()
    }

    fn request_forces(
        &mut self,
        bounds: Bounds,
        shard_moments: &[crate::repulsion::ShardMoments],
        exports: &[f32],
    ) -> Vec<ShardRequest> {
        // The grid was chosen before the update, so the embedding may have outgrown it.
        let Some(grid) = self.state.grid.filter(|grid| grid.contains(bounds)) else {
            let grid = *self.state.grid.insert(self.fit_grid(bounds));
            return vec![ShardRequest::BinPoints(grid); self.shard_ranges.len()];
        };
        let (coarse_moments, essential_tree) = exchange_moments(&grid, shard_moments);
        (self.bounds, self.centre) = (bounds, coarse_moments.compute_centre(&grid));
        let OptimiserCheckpoint { iteration, trace, .. } = &self.state;
        let is_logged = iteration.checked_rem(self.params.log_interval) == Some(0);
        let evaluate_kld = is_logged || self.rules.reads(*iteration, trace) || self.find_due_schedule().is_some();
        self.density = evaluate_kld.then(|| coarse_moments.compute_density(&grid));
        let gather = [gather::<1>, gather::<2>, gather::<3>][self.params.dims - 1];
        let build_request = |(indices, essential_tree): (&Vec<u32>, _)| ShardRequest::ComputeForces {
            halo: gather(exports, indices),
            essential_tree,
            evaluate_kld,
        };
        self.halos.iter().zip(essential_tree).map(build_request).collect()
    }

    fn get_phase_params(&self) -> PhaseParams {
        if self.state.trace.switch.is_none() { self.params.early } else { self.params.late }
    }

    fn count_iterations_since_switch(&self) -> Option<u32> {
        self.state.trace.switch.as_ref().map(|switch| self.state.iteration - switch.iteration)
    }

    /// The factor α on the attractive term in this iteration.
    fn get_exaggeration(&self) -> f64 {
        match (self.count_iterations_since_switch(), self.params.exaggeration_decay) {
            (None, _) => self.params.exaggeration,
            (Some(elapsed), Some(ExaggerationDecay { factor, iterations })) if elapsed < iterations => {
                libm::pow(factor, 1.0 - f64::from(elapsed) / f64::from(iterations))
            }
            _ => 1.0,
        }
    }

    fn get_scale_factor(&self) -> f32 {
        if self.bounds.extent() < MIN_EXTENT {
            return 16.0;
        }
        let Some((schedule, elapsed)) = self.find_active_schedule() else { return 1.0 };
        (1.0 + self.state.expansion.get_rate(schedule, elapsed)) as f32
    }

    /// Once all exaggeration has ended, returns the scale schedule and the iterations since then.
    fn find_active_schedule(&self) -> Option<(ScaleSchedule, u32)> {
        let delay = self.params.exaggeration_decay.map_or(0, |exaggeration_decay| exaggeration_decay.iterations);
        self.params.scale_schedule.zip(self.count_iterations_since_switch()?.checked_sub(delay))
    }

    /// Returns the scale schedule if it requires the KLD of this iteration.
    fn find_due_schedule(&self) -> Option<ScaleSchedule> {
        let (schedule, elapsed) = self.find_active_schedule()?;
        Expansion::requires_kld(schedule, self.state.iteration, elapsed).then_some(schedule)
    }

    fn record_kld(&mut self, z: f64, attraction_loss: f64) -> f64 {
        let exaggeration = if self.count_iterations_since_switch().is_none() { self.params.exaggeration } else { 1.0 };
        let kld = exaggeration * (self.params.compute_kld(z, attraction_loss) + libm::log(exaggeration));
        self.state.trace.readings.push(Reading { iteration: self.state.iteration, kld });
        if let Some(schedule) = self.find_due_schedule() {
            let row_count = self.params.row_count as f64;
            self.state.expansion.record_kld(schedule, kld, z / (row_count * row_count));
        }
        kld
    }

    fn request_update_or_finish(&mut self, z: f64, checkpoint_requested: bool) -> ShardRequest {
        let iteration = self.state.iteration;
        let mut ending = self.rules.ends_phase(iteration, &self.state.trace).map(|reason| Ending { iteration, reason });
        if self.state.trace.switch.is_none() {
            self.state.trace.switch = ending.take();
        }
        if ending.is_none() && iteration >= self.params.max_iterations {
            ending = Some(Ending { iteration, reason: "it had reached the limit on iterations".to_owned() });
        }
        if let Some(stop) = ending {
            self.result = Some(OptimiserResult { stop, trace: self.state.trace.clone(), z });
            return ShardRequest::Finish { centre: if iteration == 0 { [0.0; 3] } else { self.centre } };
        }

        let row_count = self.params.row_count as f64;
        let phase = self.get_phase_params();
        let (centre, scale_factor) = (self.centre, self.get_scale_factor());
        let step = UpdateParams {
            exaggeration: self.get_exaggeration() as f32,
            repulsion: if z > 0.0 { (row_count / z) as f32 } else { 0.0 },
            momentum: phase.momentum,
            look_ahead: if phase.nesterov { phase.momentum } else { 0.0 },
            gain_increment: phase.gain_increment,
            learning_rate: (phase.learning_rate / row_count) as f32,
            max_step_norm: phase.max_step_norm,
            centre,
            scale_factor,
        };
        let mut expected = self.bounds;
        for corner in [&mut expected.low, &mut expected.high] {
            corner[..self.params.dims]
                .iter_mut()
                .zip(centre)
                .for_each(|(value, centre)| *value = (*value - centre) * scale_factor);
        }
        let grid = *self.state.grid.insert(self.fit_grid(expected));
        self.state.iteration += 1;
        self.is_checkpointing = checkpoint_requested;
        ShardRequest::ApplyUpdate { step, grid, checkpoint_requested }
    }
}

fn gather<const D: usize>(positions: &[f32], indices: &[u32]) -> Vec<f32> {
    let positions = positions.as_chunks::<D>().0;
    indices.iter().map(|&index| positions[index as usize]).collect::<Vec<_>>().into_flattened()
}
