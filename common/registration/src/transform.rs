//! Transforms from a tile's output frame to the coordinates of its stored images.

use serde::{Deserialize, Serialize};

use crate::{ImageId, Layout, Warp};

/// An affine map, stored as its displacement: `[y, x]` moves by `rows · [y, x, 1]`. The default is the identity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Affine {
    pub rows: [[f64; 3]; 2],
}

impl Affine {
    pub fn from_translation([y, x]: [f64; 2]) -> Affine {
        Affine { rows: [[0.0, 0.0, y], [0.0, 0.0, x]] }
    }

    /// Converts a matrix that maps `[y, x, 1]` to a position.
    pub fn from_matrix([[a, b, y], [c, d, x]]: [[f64; 3]; 2]) -> Affine {
        Affine { rows: [[a - 1.0, b, y], [c, d - 1.0, x]] }
    }

    pub fn to_matrix(self) -> [[f64; 3]; 2] {
        let [[a, b, y], [c, d, x]] = self.rows;
        [[a + 1.0, b, y], [c, d + 1.0, x]]
    }

    #[inline]
    pub fn compute_displacement(&self, [y, x]: [f32; 2]) -> [f32; 2] {
        self.rows.map(|row| (row[0] * f64::from(y) + row[1] * f64::from(x) + row[2]) as f32)
    }

    #[inline]
    pub fn map_position(&self, position: [f32; 2]) -> [f32; 2] {
        add_vectors(position, self.compute_displacement(position))
    }

    /// Returns the map whose displacement is that of `self` plus `factor` times that of `other`.
    pub fn add_scaled(self, factor: f64, other: Affine) -> Affine {
        Affine { rows: [0, 1].map(|row| [0, 1, 2].map(|term| self.rows[row][term] + factor * other.rows[row][term])) }
    }

    /// Returns the map that applies `inner`, and then `self`.
    pub fn compose_after(self, inner: Affine) -> Affine {
        let [upper, lower] = inner.to_matrix();
        let multiply = |[a, b, offset]: [f64; 3]| {
            [a * upper[0] + b * lower[0], a * upper[1] + b * lower[1], a * upper[2] + b * lower[2] + offset]
        };
        Affine::from_matrix(self.to_matrix().map(multiply))
    }

    pub fn compute_inverse(self) -> Affine {
        let [[a, b, y], [c, d, x]] = self.to_matrix();
        let adjugate = [[d, -b, b * x - d * y], [-c, a, c * y - a * x]];
        Affine::from_matrix(adjugate.map(|row| row.map(|value| value / (a * d - b * c))))
    }

    /// Returns the root mean square displacement over an image of `size`.
    pub fn compute_rms_displacement(&self, size: [usize; 2]) -> f64 {
        let [height, width] = size.map(|extent| extent as f64);
        let mean_square = |[a, b, offset]: [f64; 3]| {
            let at_centre = (a * (height - 1.0) + b * (width - 1.0)) / 2.0 + offset;
            at_centre * at_centre + (a * a * height * height + b * b * width * width) / 12.0
        };
        (mean_square(self.rows[0]) + mean_square(self.rows[1])).sqrt()
    }
}

#[inline]
pub fn add_vectors(left: [f32; 2], right: [f32; 2]) -> [f32; 2] {
    [left[0] + right[0], left[1] + right[1]]
}

#[inline]
pub fn subtract_vectors(left: [f32; 2], right: [f32; 2]) -> [f32; 2] {
    [left[0] - right[0], left[1] - right[1]]
}

/// Maps image positions to the output frame: the inverse of an affine map plus a warp.
pub struct InverseTransform<'a> {
    inverse: Affine,
    warp: Option<&'a Warp>,
}

impl<'a> InverseTransform<'a> {
    pub fn new(affine: Affine, warp: Option<&'a Warp>) -> Self {
        InverseTransform { inverse: affine.compute_inverse(), warp }
    }

    #[inline]
    pub fn map_position(&self, position: [f32; 2]) -> [f32; 2] {
        let estimate = self.inverse.map_position(position);
        // A fixed-point iteration, which converges by the warp's gradient, a few percent, in each step.
        self.warp.map_or(estimate, |warp| {
            (0..2).fold(estimate, |estimate, _| {
                self.inverse.map_position(subtract_vectors(position, warp.compute_displacement(estimate)))
            })
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageTransform {
    pub affine: Affine,
    /// Added to a plane's index.
    pub z_shift: f64,
}

/// Output position p is at `affine(p) + warp(p)` in an image. The anchor is never transformed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TileTransform {
    /// `[round, channel]`
    pub images: Vec<ImageTransform>,
    /// One for each round.
    pub warps: Vec<Option<Warp>>,
}

impl TileTransform {
    pub fn create_identity(layout: &Layout) -> TileTransform {
        TileTransform {
            images: vec![ImageTransform::default(); layout.round_count * layout.channel_count],
            warps: vec![None; layout.round_count],
        }
    }

    pub fn is_identity(&self) -> bool {
        self.images.iter().all(|image| *image == ImageTransform::default()) && self.warps.iter().all(Option::is_none)
    }

    pub fn get_image(&self, ImageId { round, channel }: ImageId) -> (ImageTransform, Option<&Warp>) {
        match self.warps.get(round) {
            Some(warp) => (self.images[round * self.count_channels() + channel], warp.as_ref()),
            None => (ImageTransform::default(), None),
        }
    }

    pub fn count_channels(&self) -> usize {
        self.images.len() / self.warps.len()
    }

    pub fn compute_displacement(&self, image: ImageId, position: [f32; 2]) -> [f32; 2] {
        let (transform, warp) = self.get_image(image);
        let displacement = transform.affine.compute_displacement(position);
        warp.map_or(displacement, |warp| add_vectors(displacement, warp.compute_displacement(position)))
    }

    /// Returns the same transform in the coordinates `scale * p + (scale - 1) / 2`, which undo or apply binning.
    pub fn rescale_pixels(&self, scale: f64) -> TileTransform {
        let offset = (scale - 1.0) / 2.0;
        let rescale = |image: &ImageTransform| {
            let rows = image.affine.rows.map(|[a, b, shift]| [a, b, scale * shift - (a + b) * offset]);
            ImageTransform { affine: Affine { rows }, ..*image }
        };
        TileTransform {
            images: self.images.iter().map(rescale).collect(),
            warps: self.warps.iter().map(|warp| Some(warp.as_ref()?.rescale_pixels(scale as f32))).collect(),
        }
    }

    /// Returns the minimum and maximum `[y, x, z]` of the box in which every image has data.
    pub fn compute_valid_box(&self, layout: &Layout) -> [[f64; 3]; 2] {
        const SAMPLES_PER_EDGE: usize = 9;
        let extents = [layout.height, layout.width, layout.plane_count].map(|extent| extent as f64);
        let (mut min_shift, mut max_shift) = ([0.0_f64; 3], [0.0_f64; 3]);
        for (index, image) in self.images.iter().enumerate() {
            let id = ImageId { round: index / layout.channel_count, channel: index % layout.channel_count };
            (min_shift[2], max_shift[2]) = (min_shift[2].min(image.z_shift), max_shift[2].max(image.z_shift));
            for (axis, sample) in (0..2).flat_map(|axis| (0..SAMPLES_PER_EDGE).map(move |sample| (axis, sample))) {
                let mut position = [0.0; 2];
                position[1 - axis] = (extents[1 - axis] * sample as f64 / (SAMPLES_PER_EDGE - 1) as f64) as f32;
                min_shift[axis] = min_shift[axis].min(self.compute_displacement(id, position)[axis].into());
                position[axis] = extents[axis] as f32;
                max_shift[axis] = max_shift[axis].max(self.compute_displacement(id, position)[axis].into());
            }
        }
        [min_shift.map(|shift| -0.5 - shift), [0, 1, 2].map(|axis| extents[axis] - 0.5 - max_shift[axis])]
    }
}
