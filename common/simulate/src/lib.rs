//! Synthetic in situ sequencing data with ground-truth cells and spots, for the demo and for tests.
//!
//! A [`SyntheticTissue`] is a deterministic function of its [`TissueParams`]. [`OverviewPlot`] draws it beside its
//! decoded spots and the embedding of its cells.
//!
//! # Example
//!
//! ```
//! use spotsne_simulate::{SyntheticTissue, TissueParams};
//!
//! let params = TissueParams { tile_size: 96, grid_size: 1, ..TissueParams::default() };
//! let tissue = SyntheticTissue::new(params);
//! assert_eq!(tissue.render_tile(0).len(), params.round_count * params.channel_count * 96 * 96);
//! assert_eq!(tissue.render_labels().into_iter().max(), Some(tissue.cells.len() as u32));
//! ```

mod misalignment;
mod overview;
mod tissue;

pub use misalignment::Misalignment;
pub use overview::OverviewPlot;
pub use tissue::{Cell, GroundTruthSpot, SyntheticTissue, TissueParams};
