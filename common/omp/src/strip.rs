//! Decodes a strip of tile rows into spots, in one streaming pass per plane.
//!
//! Each pipeline stage lags the previous one by its window radius, so only one band of colours is in memory. A strip
//! also processes the margins that those stages read, so its spots are independent of the strip boundaries.

use std::ops::Range;

use crate::Model;
use crate::brightness::{SELECTION_RADIUS, dilate_bright_mask, mark_bright_pixels};
use crate::colours::{ColourWindow, Preprocessing, Shape, Tile};
use crate::lanes::PixelRow;
use crate::metrics::{FittedRow, Spot, SpotMetricsScratch};
use crate::peaks::{Peak, TIE_TOLERANCE, WINDOW_RADIUS, find_peaks, is_exceeded_in_window};
use crate::pursuit::{OmpSolver, SparseCoefficients};
use crate::ring_buffer::{RingBuffer, expand_index, expand_range};

/// Default for [`Decoder::min_brightness`].
pub const DEFAULT_MIN_BRIGHTNESS: f64 = 0.015;
/// Radius of non-maximum suppression along z, in planes.
const PLANE_RADIUS: usize = 2;
/// Exclusive lower bounds for a spot to exclude its rounds from another gene's score.
const COMPETITOR_MIN_NEIGHBOURS: u8 = 10;
const COMPETITOR_MIN_INTENSITY: f32 = 0.005;

/// The preprocessing, model and parameters that map images to spots.
pub struct Decoder {
    pub preprocessing: Preprocessing,
    pub model: Model,
    /// Spot radius in pixels, within which another gene's spot competes for rounds.
    pub spot_radius: usize,
    /// Only pixels near one whose brightness exceeds this threshold are decoded.
    pub min_brightness: f32,
}

/// The result of [`Decoder::decode_strip`].
#[derive(Debug, Default, PartialEq)]
pub struct DecodedStrip {
    /// Sorted by row, column, plane and gene.
    pub spots: Vec<Spot>,
    /// Number of pixels fitted, excluding the margins.
    pub fitted_pixel_count: u64,
}

impl Decoder {
    /// Filters `rows` of every plane of `tile`, fits them by OMP, and returns the coefficient peaks with their metrics.
    pub fn decode_strip<T: Tile>(&self, tile: &T, rows: Range<usize>) -> Result<DecodedStrip, T::Error> {
        let Shape { plane_count, height, .. } = tile.shape();
        let mut pipeline = StripPipeline::new(self, tile, rows);
        let buffered_row_count = if plane_count > 1 { pipeline.fit_rows.len() } else { pipeline.count_buffered_rows() };
        let mut coefficients: Vec<RingBuffer<SparseCoefficients>> =
            (0..plane_count.min(PLANE_RADIUS + 1)).map(|_| RingBuffer::new(buffered_row_count)).collect();
        let slot = |z: usize| z % (PLANE_RADIUS + 1);
        let mut spots = Vec::new();
        let mut candidates: Vec<Spot> = Vec::new();
        for z in 0..plane_count {
            let mut plane_spots = pipeline.decode_plane(z, &mut coefficients[slot(z)])?;
            // A tie across planes keeps the lowest z, so that each spot is reported once.
            for earlier in z.saturating_sub(PLANE_RADIUS)..z {
                plane_spots.retain(|spot| {
                    !is_exceeded_in_window(
                        &coefficients[slot(earlier)],
                        height,
                        &spot.peak,
                        spot.peak.coefficient - TIE_TOLERANCE,
                    )
                });
            }
            candidates.retain(|spot| {
                !is_exceeded_in_window(
                    &coefficients[slot(z)],
                    height,
                    &spot.peak,
                    spot.peak.coefficient + TIE_TOLERANCE,
                )
            });
            candidates.append(&mut plane_spots);
            spots.extend(candidates.extract_if(.., |spot| spot.z + PLANE_RADIUS <= z || z + 1 == plane_count));
        }
        spots.sort_by_key(|spot| (spot.peak.y, spot.peak.x, spot.z, spot.peak.gene));
        Ok(DecodedStrip { spots, fitted_pixel_count: pipeline.fitted_pixel_count })
    }
}

/// Returns an upper estimate, in bytes, of the memory for decoding a strip of `row_count` rows.
pub fn estimate_strip_memory(shape: &Shape, row_count: usize, spot_radius: usize) -> u64 {
    const COEFFICIENT_BYTES_PER_PIXEL: usize = 64;
    const SPOT_BYTES_PER_PIXEL: usize = 4;
    let margin = SELECTION_RADIUS + WINDOW_RADIUS + spot_radius;
    let colour_bytes = (2 * shape.compute_band_height() + margin) * shape.estimate_row_memory();
    let coefficient_bytes =
        (row_count + 2 * margin) * shape.width * shape.plane_count.min(PLANE_RADIUS + 1) * COEFFICIENT_BYTES_PER_PIXEL;
    (colour_bytes + coefficient_bytes + row_count * shape.width * shape.plane_count * SPOT_BYTES_PER_PIXEL) as u64
}

/// State of the streaming pass over a plane.
struct StripPipeline<'a, T> {
    decoder: &'a Decoder,
    shape: Shape,
    rows: Range<usize>,
    peak_rows: Range<usize>,
    fit_rows: Range<usize>,
    colour_rows: Range<usize>,
    colours: ColourWindow<'a, T>,
    bright_masks: RingBuffer<Vec<u16>>,
    selection_mask: Vec<u16>,
    solver: OmpSolver<'a>,
    background: RingBuffer<PixelRow>,
    /// Each row's peaks and their intensities.
    peaks: RingBuffer<Vec<(Peak, f32)>>,
    metrics_scratch: SpotMetricsScratch<'a>,
    fitted_pixel_count: u64,
}

impl<'a, T: Tile> StripPipeline<'a, T> {
    fn new(decoder: &'a Decoder, tile: &'a T, rows: Range<usize>) -> Self {
        let shape = tile.shape();
        let peak_rows = expand_range(&rows, decoder.spot_radius, shape.height);
        let fit_rows = expand_range(&peak_rows, WINDOW_RADIUS, shape.height);
        let colour_rows = expand_range(&fit_rows, SELECTION_RADIUS, shape.height);
        let lag = SELECTION_RADIUS + WINDOW_RADIUS + decoder.spot_radius;
        StripPipeline {
            decoder,
            shape,
            colours: ColourWindow::new(tile, &decoder.preprocessing, colour_rows.len(), lag),
            rows,
            peak_rows,
            fit_rows,
            colour_rows,
            bright_masks: RingBuffer::new(2 * SELECTION_RADIUS + 1),
            selection_mask: Vec::new(),
            solver: OmpSolver::new(&decoder.model.dictionary),
            background: RingBuffer::new(lag),
            peaks: RingBuffer::new(2 * decoder.spot_radius + 1),
            metrics_scratch: SpotMetricsScratch::new(&decoder.model),
            fitted_pixel_count: 0,
        }
    }

    /// Returns the number of coefficient rows that the pipeline reads concurrently.
    fn count_buffered_rows(&self) -> usize {
        2 * WINDOW_RADIUS + self.decoder.spot_radius + 1
    }

    fn decode_plane(
        &mut self,
        z: usize,
        coefficients: &mut RingBuffer<SparseCoefficients>,
    ) -> Result<Vec<Spot>, T::Error> {
        let fit_lag = SELECTION_RADIUS;
        let peak_lag = fit_lag + WINDOW_RADIUS;
        let spot_lag = peak_lag + self.decoder.spot_radius;
        let mut spots = Vec::new();
        self.colours.start_plane(z, self.colour_rows.clone());
        for input_row in self.colour_rows.start..self.rows.end + spot_lag {
            let lagged_row = |lag: usize, rows: &Range<usize>| input_row.checked_sub(lag).filter(|y| rows.contains(y));
            if let Some(y) = lagged_row(0, &self.colour_rows) {
                self.colours.advance_to_row(y)?;
                let threshold = self.decoder.min_brightness;
                mark_bright_pixels(
                    &self.colours.rows()[y],
                    self.decoder.model.min_labelled_round_count,
                    threshold,
                    &mut self.bright_masks[y],
                );
            }
            if let Some(y) = lagged_row(fit_lag, &self.fit_rows) {
                self.fit_row(y, &mut coefficients[y]);
            }
            if let Some(y) = lagged_row(peak_lag, &self.peak_rows) {
                self.find_row_peaks(y, coefficients);
            }
            if let Some(y) = lagged_row(spot_lag, &self.rows) {
                self.measure_row(z, y, &coefficients[y], &mut spots);
            }
        }
        Ok(spots)
    }

    fn fit_row(&mut self, y: usize, coefficients: &mut SparseCoefficients) {
        let colours = &self.colours.rows()[y];
        self.selection_mask.clear();
        self.selection_mask.resize(colours.group_count(), 0);
        for row in expand_index(y, SELECTION_RADIUS, self.shape.height) {
            dilate_bright_mask(&self.bright_masks[row], row.abs_diff(y), &mut self.selection_mask);
        }
        let fitted_count = self.solver.fit_pixels(colours, &self.selection_mask, &mut self.background[y], coefficients);
        if self.rows.contains(&y) {
            self.fitted_pixel_count += fitted_count as u64;
        }
    }

    fn find_row_peaks(&mut self, y: usize, coefficients: &RingBuffer<SparseCoefficients>) {
        let peaks = find_peaks(coefficients, y, self.shape.height);
        let colours = &self.colours.rows()[y];
        self.peaks[y] =
            peaks.into_iter().map(|peak| (peak, self.metrics_scratch.compute_intensity(colours, &peak))).collect();
    }

    fn measure_row(&mut self, z: usize, y: usize, coefficients: &SparseCoefficients, spots: &mut Vec<Spot>) {
        let row = FittedRow { colours: &self.colours.rows()[y], background: &self.background[y], coefficients };
        let mut competing_genes = Vec::new();
        for &(peak, intensity) in &self.peaks[y] {
            let others =
                coefficients.iter_pixel(peak.x).filter(|&(gene, coefficient)| gene != peak.gene && coefficient > 0.0);
            competing_genes.clear();
            competing_genes
                .extend(others.map(|(gene, _)| gene).filter(|&gene| self.has_competing_spot(gene, y, peak.x)));
            spots.push(self.metrics_scratch.measure_spot(row, z, peak, intensity, &competing_genes));
        }
    }

    /// Tests whether `gene` has a spot within `spot_radius` of `(y, x)` that exceeds the competitor thresholds.
    fn has_competing_spot(&self, gene: usize, y: usize, x: usize) -> bool {
        let radius = self.decoder.spot_radius;
        expand_index(y, radius, self.shape.height).any(|row| {
            let half_width = (radius.pow(2) - row.abs_diff(y).pow(2)).isqrt();
            let peaks = &self.peaks[row];
            let from_left = &peaks[peaks.partition_point(|(peak, _)| peak.x + half_width < x)..];
            from_left.iter().take_while(|(peak, _)| peak.x <= x + half_width).any(|(peak, intensity)| {
                peak.gene == gene
                    && peak.count_neighbours() > COMPETITOR_MIN_NEIGHBOURS
                    && *intensity > COMPETITOR_MIN_INTENSITY
            })
        })
    }
}
