//! Fits transforms to landmarks: first each round to the reference, and then all images jointly.

mod affine_fit;
mod bundle;
mod debris;
mod image_offsets;
mod molecules;
mod patches;
mod round;
mod voting;
mod warp_fit;

pub use bundle::{Bundle, BundleImage, BundleInput};
pub use debris::Debris;
pub use molecules::merge_channels;
pub use round::{RoundFit, Template};
pub use voting::OffsetHistogram;

/// An observation of a transform: `position` in the output frame moves by `displacement`.
#[derive(Clone, Copy, Debug)]
pub struct Correspondence {
    pub position: [f32; 2],
    pub displacement: [f32; 2],
    /// The inverse variance of `displacement`.
    pub weight: f32,
}
