//! Numerics of registering the images of a tile, and of stitching tiles. The crate does no I/O.
//!
//! Spots are point sources, so registration works on their subpixel positions, the *landmarks*, instead of on pixels.
//! That needs only a sample of each image's rows, and no Fourier transform.
//!
//! - [`estimate_binning`] chooses the factor by which [`Binned`] shrinks large spots.
//! - [`analyse_tile`] detects landmarks and hot pixels, and fits a [`TileTransform`].
//! - [`Resampler`] reads rows of the registered images.
//! - [`stitching`] refines the tiles' origins, and [`seams`] assigns each spot in an overlap to one tile.
//! - [`find_round_order`] detects rounds that are stored in another order than the codebook's.
//!
//! Positions are `[y, x]` or `[y, x, z]`, with 0 at the centre of the first pixel. Results are bit-identical for every
//! instruction set and thread count.

mod alignment;
mod analysis;
mod detection;
mod linear_algebra;
mod point_grid;
mod resampler;
mod round_order;
pub mod seams;
mod source;
mod statistics;
pub mod stitching;
mod transform;
mod warp;

pub use analysis::{RoundAnalysis, RoundStatus, TileAnalysis, analyse_tile};
pub use detection::{HotPixels, ImageStatistics, MAX_BINNING, estimate_binning, measure_spot_sigmas};
pub use resampler::Resampler;
pub use round_order::find_round_order;
pub use source::{Binned, ImageId, ImageSource, Layout};
pub use statistics::compute_median;
pub use transform::{Affine, ImageTransform, TileTransform};
pub use warp::Warp;
