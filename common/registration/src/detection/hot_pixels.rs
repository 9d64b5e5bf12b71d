//! Sensor pixels that are bright whatever the sample.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::ImageScan;
use super::band::{compute_median_of_four, is_sharp_pixel};
use crate::{ImageId, ImageSource};

/// The `[y, x]` of a tile's hot pixels, sorted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HotPixels(pub Vec<[u32; 2]>);

impl HotPixels {
    /// Keeps the sharp pixels of a complete scan of `round` that are sharp in most of its channels, or in one channel
    /// of every round. A real spot, however small, is neither.
    pub(crate) fn confirm_candidates<S: ImageSource>(
        source: &S,
        round: usize,
        scans: &[ImageScan],
    ) -> Result<HotPixels, S::Error> {
        /// Bounds the reads for images whose noise is salt and pepper.
        const MAX_READ_PIXELS: usize = 512;
        let layout = source.get_layout();
        let mut candidates: Vec<([u32; 2], usize)> = (scans.iter().enumerate())
            .flat_map(|(channel, scan)| scan.sharp_pixels.iter().map(move |&pixel| (pixel, channel)))
            .collect();
        candidates.sort_unstable();
        let (mut pixels, mut unconfirmed) = (Vec::new(), Vec::new());
        for group in candidates.chunk_by(|left, right| left.0 == right.0) {
            if group.len() > (layout.channel_count / 2).max(2) {
                pixels.push(group[0].0);
            } else if unconfirmed.len() < MAX_READ_PIXELS && layout.round_count > 1 {
                unconfirmed.push((group[0].1, group[0].0));
            }
        }
        unconfirmed.sort_unstable();
        let mut values = vec![0.0; 5 * layout.width];
        for round in (0..layout.round_count).filter(|&other| other != round) {
            for (channel, pixel) in std::mem::take(&mut unconfirmed) {
                let [y, x] = pixel.map(|coordinate| coordinate as usize);
                source.read_rows(ImageId { round, channel }, layout.plane_count / 2, y - 2..y + 3, &mut values)?;
                if is_sharp_pixel(&values, layout.width, 2 * layout.width + x) {
                    unconfirmed.push((channel, pixel));
                }
            }
        }
        pixels.extend(unconfirmed.into_iter().map(|(_, pixel)| pixel));
        pixels.sort_unstable();
        Ok(HotPixels(pixels))
    }

    /// Replaces each hot pixel in `rows` with the median of the two pixels on each side of it.
    ///
    /// It uses only the pixel's own row, so that the result does not depend on `rows`.
    pub fn repair_rows(&self, rows: Range<usize>, width: usize, values: &mut [f32]) {
        let [start, end] = [rows.start, rows.end].map(|row| self.0.partition_point(|pixel| (pixel[0] as usize) < row));
        for &[y, x] in &self.0[start..end] {
            let index = (y as usize - rows.start) * width + x as usize;
            values[index] = compute_median_of_four([index - 2, index - 1, index + 1, index + 2].map(|at| values[at]));
        }
    }
}
