//! Out-of-sample embedding: positions new rows in a fixed embedding of reference rows.
//!
//! A row's position, cluster and novelty depend only on that row and on its nearest reference rows.

mod position;
mod reference;

pub use reference::{Calibration, Reference, TransformedRows};
