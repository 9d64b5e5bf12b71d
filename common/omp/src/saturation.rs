//! Restores a peak on each plateau of clipped pixels.
//!
//! The band-pass filter turns a plateau into a ring, whose maxima are off-centre and may be called as several spots.

use crate::ring_buffer::expand_index;

/// Values above this fraction of the saturation level count as clipped, since resampling perturbs a plateau.
const CLIPPED_FRACTION: f32 = 0.97;
/// The rows on each side of a pixel that determine its restored value.
pub const SATURATION_RADIUS: usize = 1;

/// Adds `level` · f² to each clipped pixel of the row-major `image`, for the clipped fraction f of its 3 x 3 window.
pub fn restore_clipped_peaks(image: &mut [f32], width: usize, level: f32) {
    let (threshold, height) = (CLIPPED_FRACTION * level, image.len() / width);
    for y in 0..height {
        // A fold auto-vectorises, whereas `any` does not.
        if !image[y * width..][..width].iter().fold(false, |found, &value| found | (value >= threshold)) {
            continue;
        }
        for x in 0..width {
            // Restored pixels stay above the threshold, so updating in place does not change the counts.
            if image[y * width + x] >= threshold {
                let count_in_row = |row: usize| {
                    expand_index(x, SATURATION_RADIUS, width)
                        .filter(|column| image[row * width + column] >= threshold)
                        .count()
                };
                let fraction = expand_index(y, SATURATION_RADIUS, height).map(count_in_row).sum::<usize>() as f32 / 9.0;
                image[y * width + x] += level * fraction * fraction;
            }
        }
    }
}
