//! The numerical kernels of opt-SNE (Belkina et al. 2019), partitioned so that no process needs the whole table.
//!
//! t-SNE minimises the Kullback-Leibler divergence KL(P‖Q) between the affinities P of a table's rows and the affinities Q
//! of their embedded positions. The rows are partitioned into blocks, and each stage works on one block or one range of
//! blocks. The crate does no I/O, and its results are bit-identical for any CPU, thread count and sharding.
//!
//! | Stage | Module | Main items |
//! |---|---|---|
//! | Scaling, PCA and partitioning | [`preprocessor`], [`kmeans`] | [`Preprocessor`](preprocessor::Preprocessor) |
//! | kNN search | [`neighbours`] | [`IvfIndex`](neighbours::IvfIndex), [`search_block`](neighbours::search_block) |
//! | Affinities | [`affinity`], [`graph`] | [`AffinityMatrix`](graph::AffinityMatrix) |
//! | Multilevel initialisation | [`layout`] | [`CoarseLayout`](layout::CoarseLayout) |
//! | Gradient descent | [`optimiser`], [`schedule`] | [`Optimiser`](optimiser::Optimiser), [`Rules`](schedule::Rules) |
//! | Clustering | [`leiden`] | [`BlockGraph`](leiden::BlockGraph), [`Clustering`](leiden::Clustering) |
//! | New rows | [`transform`] | [`Reference`](transform::Reference) |
//!
//! # Example
//!
//! A schedule that ends early exaggeration at iteration 50, and stops once the KLD is under a threshold:
//!
//! ```
//! use spotsne_tsne::schedule::{Ending, Reading, Rules, Trace};
//!
//! struct KldThreshold(f64);
//!
//! impl Rules for KldThreshold {
//!     fn reads(&self, iteration: u32, _: &Trace) -> bool {
//!         iteration.is_multiple_of(10)
//!     }
//!
//!     fn ends_phase(&mut self, iteration: u32, trace: &Trace) -> Option<String> {
//!         match trace.switch {
//!             None => (iteration >= 50).then(|| "50 iterations had passed".to_owned()),
//!             Some(_) => (trace.readings.last()?.kld < self.0).then(|| format!("the KLD was under {}", self.0)),
//!         }
//!     }
//! }
//!
//! let (mut rules, mut trace) = (KldThreshold(2.0), Trace::default());
//! assert_eq!(rules.ends_phase(49, &trace), None);
//! trace.switch = rules.ends_phase(50, &trace).map(|reason| Ending { iteration: 50, reason });
//! trace.readings.push(Reading { iteration: 200, kld: 1.9 });
//! assert_eq!(rules.ends_phase(200, &trace).as_deref(), Some("the KLD was under 2"));
//! ```

#![warn(missing_docs)]

pub mod affinity;
mod attraction;
pub mod graph;
pub mod kmeans;
pub mod layout;
pub mod leiden;
pub mod neighbours;
pub mod optimiser;
pub mod pca;
pub mod preprocessor;
mod repulsion;
pub mod rows;
pub mod schedule;
pub mod transform;
