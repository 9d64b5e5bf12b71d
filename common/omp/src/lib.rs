//! Numerics of spot decoding by Josh Duffield's variant of orthogonal matching pursuit (OMP). The crate does no I/O.
//!
//! A pixel's *colour* c is its vector of values over rounds and channels. OMP greedily finds a sparse x such that
//! c ≈ background + Σ_g x_g a_g, where the atom a_g is the *bled code* of gene g.
//!
//! - [`OmpSolver`] fits rows of pixels against a [`Dictionary`] of atoms.
//! - [`calibration`] estimates the channel norms, bleed matrix and gene efficiencies that define a [`Model`].
//! - [`Decoder`] runs band-pass filtering, OMP and non-maximum suppression on a [`Tile`], and returns [`Spot`]s.
//! - [`calls`] thresholds those spots at a target-decoy false discovery rate.
//!
//! Results are bit-identical for every instruction set and every partition into strips or batches.
//!
//! # Example
//!
//! Recover one gene and a constant background from a pixel with 3 rounds and 2 channels:
//!
//! ```
//! use ndarray::{Array2, array};
//! use spotsne_omp::{Dictionary, OmpParams, OmpSolver, PixelRow, SparseCoefficients};
//!
//! // Shape [gene, round, channel].
//! let codes = array![[[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]], [[0.0, 1.0], [0.0, 1.0], [1.0, 0.0]]];
//! let dictionary = Dictionary::new(codes.view(), Array2::ones((2, 3)).view(), OmpParams::default())?;
//!
//! // Gene 1 with coefficient 0.8, on a background of 0.02.
//! let mut colours = PixelRow::default();
//! colours.load_pixels(&[0.02, 0.82, 0.02, 0.82, 0.82, 0.02], dictionary.value_count());
//!
//! let (mut background, mut coefficients) = (PixelRow::default(), SparseCoefficients::default());
//! OmpSolver::new(&dictionary).fit_pixels(&colours, &[u16::MAX], &mut background, &mut coefficients);
//!
//! let [(gene, coefficient)] = Vec::from_iter(coefficients.iter_pixel(0))[..] else { panic!("expected one gene") };
//! assert!(gene == 1 && (coefficient - 0.8).abs() < 0.01);
//! assert!(background.iter_pixel(0).all(|value| (value - 0.02).abs() < 0.01));
//! # Ok::<(), spotsne_omp::ValidationError>(())
//! ```

mod agreement;
mod brightness;
pub mod calibration;
pub mod calls;
mod codes;
mod colours;
mod decoys;
mod filter;
mod lanes;
mod metrics;
mod model;
mod params;
mod peaks;
mod pursuit;
mod ring_buffer;
mod saturation;
mod statistics;
mod strip;
#[cfg(test)]
mod tests;

pub use codes::Codes;
pub use colours::{Layer, Preprocessing, Shape, Tile, clear_row_pool, read_colour};
pub use decoys::draw_decoys;
pub use filter::{Filter, compute_filter_radius};
pub use lanes::PixelRow;
pub use metrics::Spot;
pub use model::{Model, compute_bled_codes};
pub use params::{MAX_CODES, MAX_COLOUR_VALUES, MAX_ROW_PIXELS, OmpParams, ValidationError, validate_sizes};
pub use peaks::Peak;
pub use pursuit::{
    BATCH_PIXELS, Dictionary, OmpIteration, OmpSolver, OmpTrace, SparseCoefficients, Uncallable, estimate_solver_memory,
};
pub use strip::{DEFAULT_MIN_BRIGHTNESS, DecodedStrip, Decoder, estimate_strip_memory};
