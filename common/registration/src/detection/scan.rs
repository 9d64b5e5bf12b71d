//! Scans the images of one round for landmarks, in all rows or in a sample of them.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use spotsne_simd::even_parts;

use super::Landmark;
use super::band::{BandDetector, find_parabola_vertex};
use crate::point_grid::PointGrid;
use crate::statistics::compute_quantile;
use crate::{ImageId, ImageSource, Layout, compute_median};

const COMPLETE_BAND_ROWS: usize = 64;
const SAMPLED_BAND_ROWS: usize = 32;
/// Fewer bands would not show a non-rigid deformation.
const MIN_BAND_COUNT: usize = 8;
/// A round's rows are sampled until they hold about this many landmarks.
const TARGET_LANDMARK_COUNT: usize = 4000;
/// Only the brightest landmarks of each cell are kept. Cells widen in large images, which bounds the memory.
const CELL_SIZE: [usize; 2] = [32, 64];
const MAX_CELL_COUNT: usize = 4096;
const MAX_LANDMARKS_PER_CELL: usize = 10;
/// The maxima of one spot in adjacent planes are closer than this.
const LINK_RADIUS: f32 = 1.2;

#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    /// The reference is scanned completely, so that a sample of another round finds its spots at any shift.
    Complete,
    Sampled,
}

#[derive(Default)]
pub struct ImageScan {
    pub landmarks: Vec<Landmark>,
    /// Those of the middle plane.
    pub sharp_pixels: Vec<[u32; 2]>,
    band_noise: Vec<f32>,
    scanned_row_count: usize,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ImageStatistics {
    pub landmark_count: u32,
    /// The fraction of the rows that were scanned.
    pub coverage: f32,
    /// The 90th percentile of the landmarks' filtered amplitude, in stored units.
    pub signal: f32,
    /// The standard deviation of the filtered background, in stored units.
    pub noise: f32,
    /// The largest stored value at any landmark.
    pub max_value: f32,
    /// The landmarks that are clipped at `max_value`.
    pub saturated_count: u32,
}

impl ImageStatistics {
    /// Extrapolates the landmark count to the whole image.
    pub fn estimate_spot_count(&self) -> f32 {
        self.landmark_count as f32 / self.coverage
    }
}

impl ImageScan {
    pub fn from_landmarks(landmarks: Vec<Landmark>) -> ImageScan {
        ImageScan { landmarks, ..ImageScan::default() }
    }

    pub fn compute_statistics(&self, layout: &Layout) -> ImageStatistics {
        /// Fewer landmarks can have equal peaks by chance.
        const MIN_SATURATED_COUNT: usize = 3;
        let max_value = self.landmarks.iter().map(|landmark| landmark.peak_value).fold(0.0, f32::max);
        let saturated_count = self.landmarks.iter().filter(|landmark| landmark.peak_value == max_value).count();
        ImageStatistics {
            landmark_count: self.landmarks.len() as u32,
            coverage: self.scanned_row_count as f32 / layout.height as f32,
            signal: compute_quantile(self.landmarks.iter().map(|landmark| landmark.amplitude), 0.9).unwrap_or(0.0),
            noise: compute_median(self.band_noise.iter().copied()).unwrap_or(0.0),
            max_value,
            saturated_count: if saturated_count < MIN_SATURATED_COUNT { 0 } else { saturated_count as u32 },
        }
    }
}

/// Returns a scan of each channel of `round`, which may be the anchor's.
pub fn scan_round<S: ImageSource>(source: &S, round: usize, coverage: Coverage) -> Result<Vec<ImageScan>, S::Error> {
    let layout = source.get_layout();
    let channel_count = if round == layout.round_count { 1 } else { layout.channel_count };
    let mut scans: Vec<ImageScan> = (0..channel_count).map(|_| ImageScan::default()).collect();
    if coverage == Coverage::Complete {
        scan_bands(source, round, &Vec::from_iter(even_parts(0..layout.height, COMPLETE_BAND_ROWS)), &mut scans)?;
        return Ok(scans);
    }
    let mut unscanned: Vec<Range<usize>> = even_parts(0..layout.height, SAMPLED_BAND_ROWS).collect();
    let (mut band_count, mut scanned_count) = (MIN_BAND_COUNT, 0);
    while band_count > 0 && !unscanned.is_empty() {
        let bands = extract_spread_bands(&mut unscanned, band_count, scanned_count == 0);
        scan_bands(source, round, &bands, &mut scans)?;
        scanned_count += bands.len();
        let landmark_count: usize = scans.iter().map(|scan| scan.landmarks.len()).sum();
        band_count = (scanned_count * TARGET_LANDMARK_COUNT / landmark_count.max(1)).saturating_sub(scanned_count);
    }
    Ok(scans)
}

/// Removes `count` evenly spaced bands. `includes_ends` selects the first and the last, so that no fit extrapolates.
fn extract_spread_bands(bands: &mut Vec<Range<usize>>, count: usize, includes_ends: bool) -> Vec<Range<usize>> {
    let (length, count) = (bands.len(), count.min(bands.len()));
    let get_index = |index: usize| match includes_ends {
        true => index * (length - 1) / (count - 1).max(1),
        false => (2 * index + 1) * length / (2 * count),
    };
    let mut extracted: Vec<_> = (0..count).rev().map(|index| bands.remove(get_index(index))).collect();
    extracted.reverse();
    extracted
}

fn scan_bands<S: ImageSource>(
    source: &S,
    round: usize,
    bands: &[Range<usize>],
    scans: &mut [ImageScan],
) -> Result<(), S::Error> {
    let layout = source.get_layout();
    // Adjacent bands are merged, so that the rows of their margins are read once.
    let merged_bands: Vec<Range<usize>> = (bands.chunk_by(|upper, lower| upper.end == lower.start))
        .flat_map(|run| even_parts(run[0].start..run[run.len() - 1].end, COMPLETE_BAND_ROWS))
        .collect();
    // The maxima of the planes z - 2, z - 1 and z in each channel.
    let mut windows = vec![<[Vec<Landmark>; 3]>::default(); scans.len()];
    for z in 0..=layout.plane_count {
        let channels = scans.par_iter_mut().zip(&mut windows).enumerate();
        let results = channels.map_init(BandDetector::default, |detector, (channel, (scan, window))| {
            window.rotate_left(1);
            window[2].clear();
            for rows in merged_bands.iter().filter(|_| z < layout.plane_count) {
                let mut detections = detector.detect_spots(source, ImageId { round, channel }, z, rows.clone())?;
                retain_brightest(&mut detections.landmarks, &layout);
                window[2].append(&mut detections.landmarks);
                if z == layout.plane_count / 2 {
                    scan.sharp_pixels.append(&mut detections.sharp_pixels);
                    scan.band_noise.push(detections.noise);
                    scan.scanned_row_count += rows.len();
                }
            }
            link_planes(window, &mut scan.landmarks);
            if layout.plane_count > 1 {
                retain_brightest(&mut scan.landmarks, &layout);
            }
            Ok(())
        });
        // Collecting every result makes the reported error the first channel's, whatever the scheduling.
        results.collect::<Vec<_>>().into_iter().collect::<Result<(), _>>()?;
    }
    Ok(())
}

/// Appends the maxima of the middle plane that are also maxima along z.
fn link_planes([below, middle, above]: &[Vec<Landmark>; 3], out: &mut Vec<Landmark>) {
    if below.is_empty() && above.is_empty() {
        return out.extend(middle);
    }
    let planes = [below, above].map(|plane| (plane, PointGrid::new(plane.iter().map(|landmark| landmark.position))));
    for landmark in middle {
        let [before, after] = planes.each_ref().map(|(plane, grid)| {
            grid.find_nearest(landmark.position, LINK_RADIUS, |_| true).map_or(0.0, |index| plane[index].amplitude)
        });
        if landmark.amplitude > before && landmark.amplitude >= after {
            let has_depth = before > 0.0 && after > 0.0;
            // A Gaussian profile is a parabola in the logarithm.
            let offset = match has_depth {
                true => {
                    find_parabola_vertex([before / landmark.amplitude, 1.0, after / landmark.amplitude].map(libm::logf))
                }
                false => (after - before) / (before + landmark.amplitude + after),
            };
            out.push(Landmark { z: landmark.z + offset, has_depth, ..*landmark });
        }
    }
}

fn retain_brightest(landmarks: &mut Vec<Landmark>, layout: &Layout) {
    let cell_count = layout.height.div_ceil(CELL_SIZE[0]) * layout.width.div_ceil(CELL_SIZE[1]);
    let cell_width = CELL_SIZE[1] * cell_count.div_ceil(MAX_CELL_COUNT);
    let get_cell =
        |Landmark { position: [y, x], .. }: &Landmark| (*y as usize / CELL_SIZE[0], *x as usize / cell_width);
    // Amplitudes are positive, so their bits have their order.
    landmarks.sort_by_cached_key(|landmark| (get_cell(landmark), !landmark.amplitude.to_bits()));
    let cells = landmarks.chunk_by(|left, right| get_cell(left) == get_cell(right));
    *landmarks = cells.flat_map(|cell| cell.iter().take(MAX_LANDMARKS_PER_CELL)).copied().collect();
}
