//! SIMD arithmetic and random numbers that are bit-identical on every CPU.
//!
//! A kernel is generic over a [`Simd`] token, operates on vectors of [`LANES`] lanes, and is entered through
//! [`dispatch!`], which selects the instruction set ([`Level`]) at run time. It may use only correctly rounded
//! operations: `mul_add_precise` (never `mul_add`), division and `sqrt` (never `approximate_recip`), and this crate's
//! [`exp`], [`ln`] and [`compute_powers`]. [`matmul`] provides a deterministic matrix product, and [`random`] a
//! counter-based generator.
//!
//! # Example
//!
//! A kernel must be inlined into the dispatch to be compiled with its target features.
//!
//! ```
//! use spotsne_simd::{LANES, Level, Simd, dispatch, f32x16, prelude::*};
//!
//! #[inline(always)]
//! fn sum_squares<S: Simd>(simd: S, values: &[[f32; LANES]]) -> f32 {
//!     let mut sums = f32x16::splat(simd, 0.0);
//!     for values in values {
//!         let vector = f32x16::load_array_ref(simd, values);
//!         sums = vector.mul_add_precise(vector, sums);
//!     }
//!     // The order of the final reduction is fixed, whatever the hardware's vector width.
//!     sums.to_array().iter().sum()
//! }
//!
//! let values = [[0.1; LANES]; 100];
//! let expected = dispatch!(simd => sum_squares(simd, &values));
//! assert!((expected - 16.0).abs() < 1e-3);
//! for level in Level::available() {
//!     assert_eq!(dispatch!(level, simd => sum_squares(simd, &values)).to_bits(), expected.to_bits());
//! }
//! ```

mod level;
mod math;
pub mod matmul;
mod parts;
mod prefetch;
pub mod random;

pub use fearless_simd::{Simd, f32x8, f32x16, i32x16, mask32x16, prelude, u32x16};
pub use fearless_simd_macros::simd;
pub use level::{Level, UnknownLevelError};
pub use math::{compute_powers, exp, ln};
pub use parts::even_parts;
pub use prefetch::prefetch;

/// Number of `f32` lanes in a logical vector, independent of the hardware's register width.
pub const LANES: usize = 16;
