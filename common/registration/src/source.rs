//! The interface through which a tile's images are read.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The dimensions of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub round_count: usize,
    pub channel_count: usize,
    pub plane_count: usize,
    pub height: usize,
    pub width: usize,
    pub has_anchor: bool,
}

/// The anchor is channel 0 of the round after the last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ImageId {
    pub round: usize,
    pub channel: usize,
}

impl Layout {
    pub fn get_size(&self) -> [usize; 2] {
        [self.height, self.width]
    }

    pub fn get_anchor(&self) -> ImageId {
        ImageId { round: self.round_count, channel: 0 }
    }

    /// Drops the rows and columns that do not fill a bin. An axis that is shorter than `factor` keeps one pixel.
    pub fn apply_binning(self, factor: usize) -> Layout {
        Layout { height: (self.height / factor).max(1), width: (self.width / factor).max(1), ..self }
    }
}

pub trait ImageSource: Sync {
    type Error: Send;

    fn get_layout(&self) -> Layout;

    /// Reads full-width `rows` of plane `z` into `out`, in row-major order.
    fn read_rows(&self, image: ImageId, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<(), Self::Error>;
}

impl<S: ImageSource> ImageSource for &S {
    type Error = S::Error;

    fn get_layout(&self) -> Layout {
        S::get_layout(self)
    }

    fn read_rows(&self, image: ImageId, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<(), S::Error> {
        S::read_rows(self, image, z, rows, out)
    }
}

/// Averages `factor` x `factor` pixels. Binned position p is `factor * p + (factor - 1) / 2` in `source`.
pub struct Binned<S> {
    pub source: S,
    pub factor: usize,
}

impl<S: ImageSource> ImageSource for Binned<S> {
    type Error = S::Error;

    fn get_layout(&self) -> Layout {
        self.source.get_layout().apply_binning(self.factor)
    }

    fn read_rows(&self, image: ImageId, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<(), S::Error> {
        let (Layout { height, width, .. }, factor) = (self.source.get_layout(), self.factor);
        if factor == 1 {
            return self.source.read_rows(image, z, rows, out);
        }
        let source_rows = rows.start * factor..(rows.end * factor).min(height);
        let mut values = vec![0.0; source_rows.len() * width];
        self.source.read_rows(image, z, source_rows, &mut values)?;
        let scale = 1.0 / (factor.min(height) * factor.min(width)) as f32;
        for (out, bin_rows) in out.chunks_mut(self.get_layout().width).zip(values.chunks_mut(factor * width)) {
            let (sums, other_rows) = bin_rows.split_at_mut(width);
            for row in other_rows.chunks(width) {
                sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            }
            out.iter_mut().zip(sums.chunks(factor)).for_each(|(out, bin)| *out = bin.iter().sum::<f32>() * scale);
        }
        Ok(())
    }
}
