//! Estimates the width of the spots, and the binning that brings it into the decoder's range.

use super::band::BandDetector;
use crate::{Binned, ImageId, ImageSource, compute_median};

pub const MAX_BINNING: usize = 8;
/// The standard deviation, in pixels, that suits the decoder's filter and window, and the largest that it accepts.
const TARGET_SIGMA: f32 = 1.6;
const MAX_SIGMA: f32 = 2.4;
/// The distances from a spot's centre at which its profile is sampled.
const PROFILE_DISTANCES: [isize; 2] = [2, 5];
const BAND_ROWS: usize = 48;
/// Sampling ends at this many spots, or after this many pixels.
const TARGET_SPOT_COUNT: usize = 400;
const MAX_SAMPLE_PIXELS: usize = 8 << 20;
const MIN_SPOT_COUNT: usize = 12;
/// Fainter spots have too noisy a profile.
const MIN_CONTRAST: f32 = 9.0;

/// Returns the Gaussian standard deviation of a sample of spots, in the pixels of `source`.
///
/// It measures on binned images if the spots are too wide, or too faint, to measure at full resolution.
pub fn measure_spot_sigmas<S: ImageSource>(source: &S) -> Result<Vec<f32>, S::Error> {
    let mut sigmas = Vec::new();
    for factor in [1, 2, 4] {
        let sample = sample_spot_sigmas(&Binned { source, factor })?;
        if sample.len() >= MIN_SPOT_COUNT {
            sigmas = sample.iter().map(|sigma| sigma * factor as f32).collect();
            if compute_median(sample) < Some(MAX_SIGMA) {
                break;
            }
        }
    }
    Ok(sigmas)
}

/// Returns the binning factor for spots of standard deviation `sigma`.
pub fn estimate_binning(sigma: f32) -> usize {
    if sigma < MAX_SIGMA { 1 } else { ((sigma / TARGET_SIGMA).round() as usize).clamp(2, MAX_BINNING) }
}

fn sample_spot_sigmas<S: ImageSource>(source: &S) -> Result<Vec<f32>, S::Error> {
    let layout = source.get_layout();
    let band_count = layout.height.div_ceil(BAND_ROWS);
    let (mut detector, mut sigmas, mut pixel_count) = (BandDetector::default(), Vec::new(), 0);
    // The samples start in the middle of the tile, and change the round in each band.
    for sample in 0..band_count * layout.round_count {
        let band = (band_count / 2 + sample) % band_count;
        let round = (band + sample / band_count) % layout.round_count;
        let rows = band * BAND_ROWS..((band + 1) * BAND_ROWS).min(layout.height);
        for channel in 0..layout.channel_count {
            let image = ImageId { round, channel };
            let landmarks = detector.detect_spots(source, image, layout.plane_count / 2, rows.clone())?.landmarks;
            let bright_landmarks = landmarks.iter().filter(|landmark| landmark.contrast > MIN_CONTRAST);
            sigmas.extend(bright_landmarks.filter_map(|landmark| measure_sigma(&detector, landmark.position)));
            pixel_count += rows.len() * layout.width;
        }
        if sigmas.len() >= TARGET_SPOT_COUNT || pixel_count >= MAX_SAMPLE_PIXELS {
            break;
        }
    }
    Ok(sigmas)
}

/// Inverts the ratio of a Gaussian's decrease at two distances, which depends on neither amplitude nor background.
fn measure_sigma(detector: &BandDetector, position: [f32; 2]) -> Option<f32> {
    /// The variance that the detector's smoothing adds.
    const SMOOTHING_VARIANCE: f32 = 1.0;
    let [y, x] = position.map(|coordinate| coordinate.round() as isize);
    let measure_decrease = |distance: isize| {
        let sum_pair = |dy, dx| Some(detector.get_smoothed(y - dy, x - dx)? + detector.get_smoothed(y + dy, x + dx)?);
        Some(detector.get_smoothed(y, x)? - (sum_pair(distance, 0)? + sum_pair(0, distance)?) / 4.0)
    };
    let [near, far] = [measure_decrease(PROFILE_DISTANCES[0])?, measure_decrease(PROFILE_DISTANCES[1])?];
    let compute_ratio = |sigma: f32| {
        let variance = sigma * sigma + SMOOTHING_VARIANCE;
        let [near, far] = PROFILE_DISTANCES.map(|distance| 1.0 - libm::expf(-0.5 * distance.pow(2) as f32 / variance));
        near / far
    };
    let bisect = |sigma: f32, step: u32| {
        let change = 4.0 / (1 << step) as f32;
        if compute_ratio(sigma) * far > near { sigma + change } else { sigma - change }
    };
    (far > 0.0).then(|| (0..8).fold(8.0, bisect))
}
