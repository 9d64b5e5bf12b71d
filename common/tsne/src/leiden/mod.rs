//! Leiden clustering (Traag, Waltman and van Eck 2019) of the kNN graph, with its first level sharded by block.
//!
//! It maximises the modularity Q = Σ_c (e_c / 2m - γ (K_c / 2m)²), where e_c is twice the edge count within cluster c,
//! its volume K_c is the sum of its degrees, 2m is the graph's volume and γ is the resolution. One iteration is:
//!
//! 1. [`BlockGraph::refine_clusters`]: each block moves its rows between clusters, with the other blocks fixed, and then
//!    divides each cluster's rows into connected subclusters.
//! 2. [`BlockGraph::aggregate_edges`]: each block sums its edges by subcluster.
//! 3. [`Clustering::new`]: one process runs the remaining levels on the graph of all subclusters.

mod block_graph;
mod clustering;
mod graph;
mod moves;

pub use block_graph::{BlockGraph, KnnEdge, Subclusters, select_nearest_edges};
pub use clustering::{Clustering, Objective};
pub use graph::AggregateGraph;
