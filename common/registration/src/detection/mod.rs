//! Finds landmarks, hot pixels and the spot size in a tile's images.

mod band;
mod hot_pixels;
mod scan;
mod spot_size;

pub use hot_pixels::HotPixels;
pub use scan::{Coverage, ImageScan, ImageStatistics, scan_round};
pub use spot_size::{MAX_BINNING, estimate_binning, measure_spot_sigmas};

/// A spot's position in one image.
#[derive(Clone, Copy, Debug)]
pub struct Landmark {
    pub position: [f32; 2],
    pub z: f32,
    /// Whether `z` is interpolated from the planes on both sides, and so is unbiased.
    pub has_depth: bool,
    /// The response of the detection filter.
    pub amplitude: f32,
    /// `amplitude` in standard deviations of the noise.
    pub contrast: f32,
    /// The largest stored value at the spot.
    pub peak_value: f32,
}

impl Landmark {
    /// Returns the inverse variance of `position`. Overlapping spots limit the accuracy of even the brightest.
    pub fn compute_weight(&self) -> f32 {
        1.0 / (3.0 / (self.contrast * self.contrast) + 0.015)
    }
}
