//! The gradient, the KLD and the update rule.

use spotsne_core::codec::{decode, encode};
use spotsne_simd::random::Random;
use spotsne_tsne::affinity::compute_attraction_loss;
use spotsne_tsne::graph::AffinityMatrix;
use spotsne_tsne::optimiser::{
    Advance, ExaggerationDecay, Optimiser, OptimiserCheckpoint, OptimiserParams, OptimiserResult, PhaseParams,
    ScaleSchedule, ShardBuilder, get_state_width,
};
use spotsne_tsne::rows::{RowMatrix, even_parts};
use spotsne_tsne::schedule::FixedSchedule;

use crate::pipeline::{BlockedTable, generate_clusters};
use crate::reference::{self, relative_error};

const ROW_COUNT: usize = 1000;
const SWITCH_ITERATION: u32 = 60;

struct Problem {
    blocked: BlockedTable,
    matrices: Vec<AffinityMatrix>,
    params: OptimiserParams,
}

struct Run {
    result: OptimiserResult,
    /// Positions, velocities and gains.
    state: RowMatrix,
    checkpoints: Vec<(OptimiserCheckpoint, RowMatrix)>,
}

impl Problem {
    fn new(dims: usize) -> Problem {
        let blocked = BlockedTable::new(&generate_clusters(ROW_COUNT, 10), 200);
        let (matrices, negative_entropy) = blocked.build_matrices(&blocked.compute_affinities(30.0), 0.0);
        let early = PhaseParams {
            learning_rate: ROW_COUNT as f64 / 12.0,
            momentum: 0.5,
            nesterov: false,
            gain_increment: 0.2,
            max_step_norm: f32::MAX,
        };
        let params = OptimiserParams {
            dims,
            row_count: ROW_COUNT as u64,
            theta: 0.5,
            exaggeration: 12.0,
            early,
            late: PhaseParams { momentum: 0.8, ..early },
            exaggeration_decay: None,
            scale_schedule: None,
            max_iterations: 300,
            log_interval: 1,
            negative_entropy,
        };
        Problem { blocked, matrices, params }
    }

    fn create_initial_embedding(&self) -> RowMatrix {
        let mut random = Random::new(5, 0);
        RowMatrix::new((0..ROW_COUNT * self.params.dims).map(|_| random.normal() as f32).collect(), self.params.dims)
    }

    /// Takes a checkpoint after every update.
    fn run(
        &self,
        params: OptimiserParams,
        switch: u32,
        shard_count: usize,
        from: (Option<OptimiserCheckpoint>, RowMatrix),
    ) -> Run {
        let blocks = &self.blocked.blocks;
        let assignments: Vec<_> = even_parts(0..blocks.len(), blocks.len().div_ceil(shard_count)).collect();
        let rows: Vec<_> =
            assignments.iter().map(|run| blocks[run.start].start as u32..blocks[run.end - 1].end as u32).collect();
        let load = |(assignments, rows): (&std::ops::Range<usize>, &std::ops::Range<u32>)| {
            let (block_row_counts, state) =
                (blocks.iter().map(|item| item.len()), from.1.select_rows(rows.clone().map(|item| item as usize)));
            let matrices = self.matrices[assignments.clone()].to_vec();
            ShardBuilder { block_row_counts: block_row_counts.collect(), blocks: assignments.clone(), matrices, state }
                .build()
        };
        let (mut shards, mut responses): (Vec<_>, Vec<_>) = assignments.iter().zip(&rows).map(load).unzip();
        let width = get_state_width(params.dims);
        let mut optimiser = Optimiser::new(params, Box::new(FixedSchedule { exaggeration_iterations: switch }));
        optimiser.begin(rows, from.0);
        let mut checkpoints = Vec::new();
        loop {
            let state = RowMatrix::new(shards.iter().flat_map(|shard| shard.export_state()).collect(), width);
            match optimiser.advance(responses, true).unwrap() {
                Advance::Finished(result) => return Run { result, state, checkpoints },
                Advance::Continue { requests, checkpoint, .. } => {
                    checkpoints.extend(checkpoint.map(|checkpoint| (decode(&encode(&checkpoint)).unwrap(), state)));
                    responses =
                        shards.iter_mut().zip(requests).map(|(shard, request)| shard.handle_request(request)).collect();
                }
            }
        }
    }

    fn run_to_end(&self, shard_count: usize) -> Run {
        self.run(
            self.params.clone(),
            SWITCH_ITERATION,
            shard_count,
            (None, ShardBuilder::create_initial_state(&self.create_initial_embedding())),
        )
    }

    /// Recovers the gradient and the KLD at `embedding` from one update with zero initial velocity.
    fn measure_gradient(&self, embedding: &RowMatrix, exaggerated: bool, theta: f32) -> (Vec<f64>, f64) {
        let params = OptimiserParams { theta, max_iterations: 1, ..self.params.clone() };
        let rate = params.early.learning_rate;
        let run = self.run(params, u32::from(exaggerated), 2, (None, ShardBuilder::create_initial_state(embedding)));
        let [velocities, gains] =
            [1, 2].map(|part| run.state.select_columns(part * embedding.width..(part + 1) * embedding.width).values);
        let gradient = velocities.iter().zip(gains).map(|(&velocity, gain)| -f64::from(velocity / gain) / rate);
        let kld = run.result.trace.readings[0].kld;
        (gradient.collect(), if exaggerated { kld } else { kld / 12.0 - 12f64.ln() })
    }
}

#[test]
fn gradient_and_kld_match_the_reference_in_every_phase() {
    for dims in 1..=3 {
        let problem = Problem::new(dims);
        let joint = reference::compute_joint_affinities(&problem.blocked.table, 30.0);
        let run = problem.run_to_end(1);
        let embeddings = [
            (problem.create_initial_embedding(), true),
            (run.checkpoints[40].1.select_columns(0..dims), true),
            (run.state.select_columns(0..dims), false),
        ];
        for (phase, (embedding, exaggerated)) in embeddings.iter().enumerate() {
            let exact = reference::compute_forces(&joint, embedding, if *exaggerated { 12.0 } else { 1.0 });
            let errors = |theta: f32| {
                let (gradient, kld) = problem.measure_gradient(embedding, *exaggerated, theta);
                let repulsion: Vec<f64> =
                    exact.attraction.iter().zip(gradient).map(|(attraction, gradient)| attraction - gradient).collect();
                (relative_error(&repulsion, &exact.repulsion), (kld / exact.kld - 1.0).abs())
            };
            let classic = relative_error(&reference::compute_classic_repulsion(embedding, 0.5), &exact.repulsion);
            let (at_zero, default) = (errors(0.0), errors(0.5));
            let case = format!("{dims}-D, phase {phase}: {at_zero:?} and {default:?}, against {classic}");
            // Weights are stored to 12 bits, and the attraction can be many times the repulsion.
            assert!(at_zero.0 < 1e-3 && at_zero.1 < 1e-4, "{case}");
            assert!(default.0 < classic && default.1 < 5e-3, "{case}");
        }
    }
}

#[test]
fn updates_apply_gains_nesterov_momentum_and_exaggeration_decay() {
    let problem = Problem::new(2);
    let joint = reference::compute_joint_affinities(&problem.blocked.table, 30.0);
    let exaggeration_decay = Some(ExaggerationDecay { factor: 4.0, iterations: 2 });
    let late = PhaseParams { nesterov: true, gain_increment: 1.0, ..problem.params.late };
    let params = OptimiserParams { theta: 0.0, late, exaggeration_decay, max_iterations: 5, ..problem.params.clone() };
    let run =
        problem.run(params, 2, 1, (None, ShardBuilder::create_initial_state(&problem.create_initial_embedding())));

    let mut embedding = problem.create_initial_embedding();
    let (mut velocities, mut gains) = (vec![0.0; 2 * ROW_COUNT], vec![1.0; 2 * ROW_COUNT]);
    for (exaggeration, momentum) in [(12.0, 0.5), (12.0, 0.5), (4.0, 0.8), (2.0, 0.8), (1.0, 0.8)] {
        let (gain_increment, look_ahead) = if exaggeration == 12.0 { (0.2, 0.0) } else { (1.0, momentum) };
        let forces = reference::compute_forces(&joint, &embedding, exaggeration);
        for (index, (velocity, gain)) in velocities.iter_mut().zip(&mut gains).enumerate() {
            let gradient = forces.attraction[index] - forces.repulsion[index];
            *gain = if gradient * *velocity > 0.0 { 0.8 * *gain + 0.01 } else { *gain + gain_increment };
            let previous = *velocity;
            *velocity = momentum * *velocity - ROW_COUNT as f64 / 12.0 * *gain * gradient;
            embedding.values[index] += (*velocity + look_ahead * (*velocity - previous)) as f32;
        }
    }
    let mean = |axis: usize| embedding.iter().map(|row| f64::from(row[axis])).sum::<f64>() / ROW_COUNT as f64;
    let centred: Vec<f64> =
        embedding.values.iter().enumerate().map(|(index, &item)| f64::from(item) - mean(index % 2)).collect();
    let found: Vec<f64> = run.state.select_columns(0..2).values.into_iter().map(f64::from).collect();
    assert!(relative_error(&found, &centred) < 2e-3, "{}", relative_error(&found, &centred));
}

#[test]
fn final_kld_includes_pruned_edges() {
    let mut problem = Problem::new(2);
    let edges = problem.blocked.compute_affinities(30.0);
    (problem.matrices, problem.params.negative_entropy) = problem.blocked.build_matrices(&edges, 0.002);
    let run = problem.run_to_end(1);
    let (embedding, blocks) = (run.state.select_columns(0..2), &problem.blocked.blocks);
    let mut total = 0.0;
    for (edges, from) in edges.iter().zip(blocks) {
        for (edges, to) in edges.iter().zip(blocks) {
            total +=
                compute_attraction_loss(edges, embedding.slice_rows(from.clone()), embedding.slice_rows(to.clone()), 2);
        }
    }
    let exact =
        reference::compute_forces(&reference::compute_joint_affinities(&problem.blocked.table, 30.0), &embedding, 1.0)
            .kld;
    assert!((problem.params.compute_kld(run.result.z, total) - exact).abs() < 5e-3);
    assert!(exact - run.result.trace.readings.last().unwrap().kld > 0.02);
}

#[test]
fn embedding_is_bit_identical_across_sharding_and_resume() {
    for dims in 1..=3 {
        let mut problem = Problem::new(dims);
        problem.params.late.nesterov = true;
        problem.params.scale_schedule = Some(ScaleSchedule { rate: 0.05, min_slope: 0.5, iterations: 100 });
        let expected = problem.run_to_end(1);
        assert_eq!(problem.run_to_end(5).state, expected.state);
        for (shard_count, steps) in [(2, 1), (3, SWITCH_ITERATION as usize + 17), (1, 299)] {
            let (checkpoint, state) = expected.checkpoints[steps].clone();
            let resumed = problem.run(problem.params.clone(), SWITCH_ITERATION, shard_count, (Some(checkpoint), state));
            assert_eq!((&resumed.state, &resumed.result.trace), (&expected.state, &expected.result.trace));
        }
    }
}
