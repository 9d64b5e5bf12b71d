//! One worker's shard of the optimiser: a contiguous range of blocks.

use std::ops::Range;

use rayon::prelude::*;
use spotsne_simd::LANES;

use super::halo::RowSet;
use super::messages::{ShardRequest, ShardResponse};
use super::state::ShardState;
use crate::attraction::compute_attraction;
use crate::graph::{AffinityMatrix, WINDOW_SIZE};
use crate::neighbours::BlockRowId;
use crate::repulsion::{Bins, EssentialTreeData, Grid, RepulsiveForces, Z_UNIT, bin_points, compute_repulsion};
use crate::rows::{RowMatrix, accumulate_ranges};

/// The state and the affinities of a range of rows.
pub trait OptimiserShard: Send {
    /// Executes one superstep.
    fn handle_request(&mut self, request: ShardRequest) -> ShardResponse;

    /// Returns [`get_state_width`](super::get_state_width) values for each row, for a checkpoint.
    fn export_state(&self) -> Vec<f32>;

    /// The coordinates of the shard's rows, row-major.
    fn positions(&self) -> &[f32];
}

/// The inputs of an [`OptimiserShard`].
pub struct ShardBuilder {
    /// The row count of every block of the table.
    pub block_row_counts: Vec<usize>,
    /// The shard's blocks.
    pub blocks: Range<usize>,
    /// One for each of `blocks`.
    pub matrices: Vec<AffinityMatrix>,
    /// [`get_state_width`](super::get_state_width) values for each row.
    pub state: RowMatrix,
}

impl ShardBuilder {
    /// Returns the state of rows at `positions` with zero velocity and unit gains.
    pub fn create_initial_state(positions: &RowMatrix) -> RowMatrix {
        let dims = positions.width;
        let mut state = RowMatrix::empty(super::get_state_width(dims));
        for position in positions.iter() {
            state.values.extend(position.iter().chain(&[0.0; 3][..dims]).chain(&[1.0; 3][..dims]));
        }
        state
    }

    /// Returns the shard and its first response.
    pub fn build(self) -> (Box<dyn OptimiserShard>, ShardResponse) {
        match self.state.width / super::get_state_width(1) {
            1 => self.build_for_dims::<1>(),
            2 => self.build_for_dims::<2>(),
            _ => self.build_for_dims::<3>(),
        }
    }

    fn build_for_dims<const D: usize>(mut self) -> (Box<dyn OptimiserShard>, ShardResponse) {
        let halo = self.renumber_targets();
        let row_count = self.state.len();
        let mut state = ShardState::<D>::from_state(&self.state.values);
        state.positions.resize(row_count + halo.len(), [0.0; D]);
        let bounds = state.compute_bounds();
        let shard = LocalShard {
            matrices: self.matrices,
            state,
            attractive_forces: vec![[0.0; D]; row_count],
            repulsive_forces: RepulsiveForces::new(row_count),
            bins: None,
            exports: Vec::new(),
            is_only_shard: true,
        };
        (Box::new(shard), ShardResponse::Loaded { halo, bounds })
    }

    /// Rewrites each edge's target as an index into the shard's positions. Returns the halo: the targets in other
    /// shards.
    fn renumber_targets(&mut self) -> Vec<u32> {
        let starts: Vec<u32> =
            accumulate_ranges(self.block_row_counts.iter().copied()).iter().map(|rows| rows.start as u32).collect();
        let get_row_index = |target: u32| starts[BlockRowId(target).block()] + BlockRowId(target).row() as u32;
        let (first, row_count) = (starts[self.blocks.start], self.state.len() as u32);
        let halo = RowSet::new(self.block_row_counts.iter().sum(), |add| {
            if self.blocks.len() < starts.len() {
                let targets = self.matrices.iter().flat_map(|matrix| &matrix.columns).flat_map(|column| column.targets);
                targets
                    .filter(|&target| !self.blocks.contains(&BlockRowId(target).block()))
                    .map(get_row_index)
                    .for_each(add);
            }
        });
        self.matrices.par_iter_mut().for_each(|matrix| {
            for target in matrix.columns.iter_mut().flat_map(|column| &mut column.targets) {
                let row = get_row_index(*target);
                *target = if row.wrapping_sub(first) < row_count { row - first } else { row_count + halo.rank(row) };
            }
        });
        halo.list_members()
    }
}

struct LocalShard<const D: usize> {
    matrices: Vec<AffinityMatrix>,
    state: ShardState<D>,
    attractive_forces: Vec<[f32; D]>,
    repulsive_forces: RepulsiveForces<D>,
    bins: Option<Bins<D>>,
    exports: Vec<u32>,
    is_only_shard: bool,
}

impl<const D: usize> OptimiserShard for LocalShard<D> {
    fn handle_request(&mut self, request: ShardRequest) -> ShardResponse {
        match request {
            ShardRequest::SetExports { rows, is_only_shard, grid } => {
                (self.exports, self.is_only_shard) = (rows, is_only_shard);
                self.bin_and_export(grid)
            }
            ShardRequest::BinPoints(grid) => self.bin_and_export(grid),
            ShardRequest::ComputeForces { halo, essential_tree, evaluate_kld } => {
                self.compute_forces(&halo, &essential_tree, evaluate_kld)
            }
            ShardRequest::ApplyUpdate { step, grid, .. } => {
                self.state.apply_update(&step, &self.attractive_forces, &self.repulsive_forces);
                self.bin_and_export(grid)
            }
            ShardRequest::Finish { centre } => {
                for position in &mut self.state.positions {
                    position.iter_mut().zip(centre).for_each(|(value, centre)| *value -= centre);
                }
                ShardResponse::Finished
            }
        }
    }

    fn export_state(&self) -> Vec<f32> {
        self.state.export_state()
    }

    fn positions(&self) -> &[f32] {
        self.state.own_positions().as_flattened()
    }
}

impl<const D: usize> LocalShard<D> {
    fn bin_and_export(&mut self, grid: Grid) -> ShardResponse {
        let positions = self.state.own_positions();
        let bins = bin_points(positions, grid, self.bins.take());
        let moments = self.bins.insert(bins).export_moments(self.is_only_shard);
        let exports: Vec<_> = self.exports.iter().map(|&row| positions[row as usize]).collect();
        ShardResponse::Binned { exports: exports.into_flattened(), bounds: self.state.compute_bounds(), moments }
    }

    fn compute_forces(
        &mut self,
        halo: &[f32],
        essential_tree: &EssentialTreeData,
        evaluate_kld: bool,
    ) -> ShardResponse {
        self.state.positions[self.attractive_forces.len()..].as_flattened_mut().copy_from_slice(halo);
        let positions = self.state.positions.as_slice();

        let mut windows = Vec::new();
        let (mut rest, mut first) = (self.attractive_forces.as_mut_slice(), 0);
        for matrix in &self.matrices {
            let attractive_forces;
            (attractive_forces, rest) = rest.split_at_mut(matrix.row_count);
            for (attractive_forces, slices) in
                attractive_forces.chunks_mut(WINDOW_SIZE).zip(matrix.slices.chunks(WINDOW_SIZE / LANES))
            {
                let window_positions = &positions[first..][..attractive_forces.len()];
                first += attractive_forces.len();
                windows.push((slices, &matrix.columns, window_positions, attractive_forces));
            }
        }
        let windows = windows.into_par_iter().with_max_len(16);
        let losses = windows.map(|(slices, columns, window_positions, attractive_forces)| {
            compute_attraction(slices, columns, positions, window_positions, attractive_forces, evaluate_kld)
        });
        let bins = self.bins.as_ref().expect("BinPoints precedes ComputeForces");
        let (z, attraction_loss) = rayon::join(
            || compute_repulsion(bins, essential_tree, &self.repulsive_forces),
            || losses.map(|attraction_loss| (attraction_loss / Z_UNIT) as i128).sum(),
        );
        ShardResponse::Forces { z, attraction_loss }
    }
}
