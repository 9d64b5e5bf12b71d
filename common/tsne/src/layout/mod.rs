//! Multilevel initialisation for tables whose kNN graph is elongated, such as lines, spirals and trees.
//!
//! Gradient descent propagates a change by about one graph edge per iteration. It can therefore neither stretch a long
//! trajectory nor remove the crossings of its PCA projection, and the trajectory breaks. This module solves the global
//! problem on a graph of bounded size instead:
//!
//! 1. [`Aggregates`] partitions each block's rows into connected groups.
//! 2. [`sum_coarse_edges`] sums the affinities between groups, which form the [`CoarseGraph`].
//! 3. [`CoarseLayout`] positions the groups by stress minimisation on geodesic distances, and interpolates each row.

mod aggregates;
mod coarse_graph;
mod geodesics;
mod interpolation;
mod stress;

pub use aggregates::{AggregateLabels, AggregateStats, Aggregates, count_max_aggregates};
pub use coarse_graph::{CoarseEdge, CoarseGraph, sum_coarse_edges};
pub use interpolation::CoarseLayout;
