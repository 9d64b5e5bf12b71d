//! The messages between the optimiser and its shards.

use serde::{Deserialize, Serialize};

use crate::repulsion::{Bounds, EssentialTreeData, Grid, ShardMoments};
use spotsne_core::codec::pod_bytes;

/// A shard's work in one superstep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ShardRequest {
    /// Sets the rows whose positions other shards need, and then acts as `BinPoints`.
    SetExports {
        /// Indices within the shard.
        #[serde(with = "pod_bytes")]
        rows: Vec<u32>,
        /// If set, the shard need not export its leaf cells.
        is_only_shard: bool,
        /// The grid to bin on.
        grid: Grid,
    },
    /// Bins the shard's positions on this grid. The response is `Binned`.
    BinPoints(Grid),
    /// Computes both terms of the gradient. The response is `Forces`.
    ComputeForces {
        /// The positions of the rows that `Loaded` listed.
        #[serde(with = "pod_bytes")]
        halo: Vec<f32>,
        /// The other shards' part of the Barnes-Hut tree.
        essential_tree: EssentialTreeData,
        /// Whether to compute `attraction_loss` too.
        evaluate_kld: bool,
    },
    /// Updates the positions, and then acts as `BinPoints`.
    ApplyUpdate {
        /// The coefficients of the update.
        step: UpdateParams,
        /// The grid to bin on.
        grid: Grid,
        /// Whether the caller must store the shard's state afterwards.
        checkpoint_requested: bool,
    },
    /// Centres the final embedding. The caller then stores the positions.
    Finish {
        /// Subtracted from every position.
        centre: [f32; 3],
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UpdateParams {
    pub(super) exaggeration: f32,
    /// N / Z.
    pub(super) repulsion: f32,
    pub(super) momentum: f32,
    /// The multiple of the change in velocity that is added to the step.
    pub(super) look_ahead: f32,
    pub(super) gain_increment: f32,
    /// The learning rate over N.
    pub(super) learning_rate: f32,
    pub(super) max_step_norm: f32,
    /// Subtracted from every position.
    pub(super) centre: [f32; 3],
    /// Multiplies the centred positions and the velocities.
    pub(super) scale_factor: f32,
}

/// A shard's result of one superstep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ShardResponse {
    /// The shard was built.
    Loaded {
        /// The rows of other shards that this shard has edges to, ascending.
        #[serde(with = "pod_bytes")]
        halo: Vec<u32>,
        /// `None` if a position is not finite.
        bounds: Option<Bounds>,
    },
    /// The positions were binned.
    Binned {
        /// The positions of the rows that `SetExports` listed.
        #[serde(with = "pod_bytes")]
        exports: Vec<f32>,
        /// `None` if a position is not finite.
        bounds: Option<Bounds>,
        /// The shard's part of the Barnes-Hut tree.
        moments: ShardMoments,
    },
    /// The gradient was computed.
    Forces {
        /// Σ w_ij over the shard's rows i and all rows j, in fixed point.
        z: i128,
        /// Σ weight · ln(1 + |y_i - y_j|²), in the same fixed point.
        attraction_loss: i128,
    },
    /// The positions are final.
    Finished,
}
