//! Repulsive term of the t-SNE gradient, Σ_j w_ij² (y_i - y_j), and Z = Σ w_ij, by a distributed Barnes-Hut tree with
//! quadrupole moments and the local expansions of the fast multipole method.
//!
//! A [`Grid`] divides the embedding into coarse cells, and those into leaf cells. Each shard bins its rows
//! ([`bin_points`]) and exports their [`ShardMoments`]. The coordinator sums the coarse moments and sends each shard
//! the leaf cells near its rows ([`exchange_moments`]): its locally essential tree. Moments are integers and every
//! decision depends on global counts, so a row's force does not depend on the sharding.

mod bins;
mod exchange;
mod expansion;
mod grid;
mod moments;
mod traversal;
mod tree;

pub(crate) use bins::{Bins, bin_points};
pub(crate) use exchange::exchange_moments;
pub use exchange::{EssentialTreeData, ShardMoments};
pub use grid::{Bounds, Grid};
pub(crate) use traversal::{RepulsiveForces, Z_UNIT, compute_repulsion};
