//! Gradient descent on the KLD, distributed over shards that each hold a range of blocks.
//!
//! The [`Optimiser`] sends each [`OptimiserShard`] a [`ShardRequest`] and waits for every [`ShardResponse`]. An
//! iteration takes two such supersteps. In the first, the shards compute the gradient and return their terms of Z and
//! the KLD. In the second, they update their positions and return their moments.
//!
//! With w_ij = 1 / (1 + |y_i - y_j|²), Z = Σ_{i≠j} w_ij and q_ij = w_ij / Z, the gradient under exaggeration α is 4 Σ_j
//! (α p_ij - q_ij) w_ij (y_i - y_j). As in other implementations, the learning rate absorbs the factor of 4.

mod driver;
mod expansion;
mod halo;
mod messages;
mod shard;
mod state;

pub use driver::{
    Advance, DivergenceError, ExaggerationDecay, Optimiser, OptimiserCheckpoint, OptimiserParams, OptimiserResult,
    PhaseParams, Progress,
};
pub use expansion::ScaleSchedule;
pub use messages::{ShardRequest, ShardResponse};
pub use shard::{OptimiserShard, ShardBuilder};
pub use state::get_state_width;
