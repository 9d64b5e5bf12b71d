//! Estimates each gene's relative brightness per round from spots that a single gene dominates.

use ndarray::Array2;
use spotsne_simd::LANES;
use spotsne_simd::matmul::{Panels, product};

use super::Patch;
use crate::brightness::mark_bright_pixels;
use crate::colours::{ColourWindow, Preprocessing, Shape, Tile};
use crate::lanes::{PixelRow, iter_set_bits};
use crate::peaks::{TIE_TOLERANCE, WINDOW_RADIUS, iter_window};
use crate::ring_buffer::{RingBuffer, expand_range};
use crate::{Model, statistics};

// Exclusive lower bounds for a training spot.
const MIN_BRIGHTNESS: f32 = 0.1;
const MIN_GAIN: f32 = 0.1;
const MIN_GAIN_MARGIN: f32 = 0.01;
const MIN_COEFFICIENT: f32 = 0.5;
const MIN_INTENSITY: f32 = 0.1;
/// A gene with fewer training spots keeps the default efficiency of 1.
const MIN_SPOT_COUNT: u64 = 10;

/// Per-gene sums of the training spots' efficiencies ⟨c_r, b⟩ / ‖b‖², for round colour c_r and dye spectrum b.
#[derive(Clone, Debug, PartialEq)]
pub struct EfficiencySums {
    /// Shape `[gene, round]`.
    pub sums: Array2<f64>,
    pub spot_counts: Vec<u64>,
}

/// Least-squares fits of each single gene, plus a constant per channel, to the bright pixels of one row.
#[derive(Default)]
struct SingleGeneFits {
    columns: Vec<usize>,
    /// Norm of each pixel's centred colour.
    norms: Vec<f32>,
    /// Projection of the centred colour on each centred unit code, with shape `[pixel, gene]`.
    projections: Vec<f32>,
}

impl EfficiencySums {
    pub fn new(gene_count: usize, round_count: usize) -> EfficiencySums {
        EfficiencySums { sums: Array2::zeros((gene_count, round_count)), spot_counts: vec![0; gene_count] }
    }

    /// Accumulates the training spots of `patch`. `model` must have efficiencies of 1.
    pub fn add_patch<T: Tile>(
        &mut self,
        tile: &T,
        preprocessing: &Preprocessing,
        patch: &Patch,
        model: &Model,
    ) -> Result<(), T::Error> {
        let shape = tile.shape();
        let rows = expand_range(&patch.rows, WINDOW_RADIUS, shape.height);
        let colours = ColourWindow::load_colours(tile, preprocessing, patch.z, rows.clone())?;
        let (codes, code_norms) = compute_centred_codes(model, &shape);
        let mut fits = RingBuffer::<SingleGeneFits>::new(2 * WINDOW_RADIUS + 1);
        let mut unfitted_rows = rows;
        for y in patch.rows.clone() {
            while unfitted_rows.start < unfitted_rows.end.min(y + WINDOW_RADIUS + 1) {
                fits[unfitted_rows.start] = SingleGeneFits::new(&colours.rows()[unfitted_rows.start], &shape, &codes);
                unfitted_rows.start += 1;
            }
            for (pixel, &x) in fits[y].columns.iter().enumerate() {
                let Some((gene, gain)) = fits[y].find_dominant_gene(pixel, &code_norms) else { continue };
                let mut neighbours = iter_window(y, x, shape.height, shape.width);
                if neighbours
                    .all(|(row, column)| fits[row].compute_gain_at_column(column, gene) <= gain + TIE_TOLERANCE)
                {
                    self.add_spot(model, gene, &colours.rows()[y].iter_pixel(x).collect::<Vec<_>>());
                }
            }
        }
        Ok(())
    }

    fn add_spot(&mut self, model: &Model, gene: usize, colour: &[f32]) {
        let mut dye_values: Vec<f32> = model.iter_dye_indices(gene).map(|index| colour[index]).collect();
        if dye_values.iter().sum::<f32>() <= MIN_INTENSITY * dye_values.len() as f32
            || statistics::compute_median(&mut dye_values) <= MIN_INTENSITY
        {
            return;
        }
        self.spot_counts[gene] += 1;
        for (round, values) in colour.chunks(model.bleed.ncols()).enumerate() {
            let dye = model.bleed.row(usize::from(model.dyes[(gene, round)]));
            let dot_product: f64 = values.iter().zip(dye).map(|(&value, &dye)| f64::from(value) * f64::from(dye)).sum();
            let norm = statistics::compute_norm(dye.iter());
            self.sums[(gene, round)] += if norm > 0.0 { dot_product / (norm * norm) } else { 1.0 };
        }
    }

    pub fn has_estimate(&self, gene: usize) -> bool {
        self.spot_counts[gene] >= MIN_SPOT_COUNT
    }

    /// Returns the mean efficiencies, with shape `[gene, round]`.
    pub fn compute_efficiency(&self) -> Array2<f32> {
        Array2::from_shape_fn(self.sums.dim(), |(gene, round)| {
            if self.has_estimate(gene) {
                (self.sums[(gene, round)] / self.spot_counts[gene] as f64) as f32
            } else {
                1.0
            }
        })
    }
}

impl SingleGeneFits {
    fn new(colours: &PixelRow, shape: &Shape, codes: &Panels) -> SingleGeneFits {
        let mut bright_mask = Vec::new();
        mark_bright_pixels(colours, shape.round_count, MIN_BRIGHTNESS, &mut bright_mask);
        let mask_to_columns =
            |(group, &bits): (usize, &u16)| iter_set_bits(bits.into()).map(move |lane| group * LANES + lane);
        let columns = bright_mask[1..].iter().enumerate().flat_map(mask_to_columns);
        let columns: Vec<usize> = columns.filter(|&x| colours.iter_pixel(x).all(f32::is_finite)).collect();
        let mut centred_colours: Vec<f32> = columns.iter().flat_map(|&x| colours.iter_pixel(x)).collect();
        let norms = centred_colours
            .chunks_mut(shape.value_count())
            .map(|colour| subtract_channel_means(colour, shape))
            .collect();
        let mut projections = vec![0.0; columns.len() * codes.rows()];
        product(&centred_colours, codes, &mut projections);
        SingleGeneFits { columns, norms, projections }
    }

    fn get_projections(&self, pixel: usize) -> &[f32] {
        let gene_count = self.projections.len() / self.columns.len();
        &self.projections[pixel * gene_count..][..gene_count]
    }

    /// Returns the decrease in residual norm, ‖c‖ - √(‖c‖² - projection²).
    fn compute_gain(&self, pixel: usize, projection: f32) -> f32 {
        let norm = self.norms[pixel];
        norm - (norm * norm - projection * projection).max(0.0).sqrt()
    }

    fn compute_gain_at_column(&self, x: usize, gene: usize) -> f32 {
        self.columns.binary_search(&x).map_or(0.0, |pixel| self.compute_gain(pixel, self.get_projections(pixel)[gene]))
    }

    /// Returns the best gene and its gain if they exceed `MIN_GAIN`, `MIN_GAIN_MARGIN` and `MIN_COEFFICIENT`.
    fn find_dominant_gene(&self, pixel: usize, code_norms: &[f32]) -> Option<(usize, f32)> {
        let (mut gene, mut best, mut second) = (0, 0.0_f32, 0.0_f32);
        for (index, &projection) in self.get_projections(pixel).iter().enumerate() {
            second = second.max(projection.abs().min(best.abs()));
            if projection.abs() > best.abs() {
                (gene, best) = (index, projection);
            }
        }
        let gain = self.compute_gain(pixel, best);
        let is_dominant = gain > MIN_GAIN && gain - self.compute_gain(pixel, second) > MIN_GAIN_MARGIN;
        (is_dominant && best / code_norms[gene] > MIN_COEFFICIENT).then_some((gene, gain))
    }
}

/// Subtracts the channel means from each code. Returns the normalised results and their original norms.
fn compute_centred_codes(model: &Model, shape: &Shape) -> (Panels, Vec<f32>) {
    let genes = 0..model.dictionary.gene_count();
    let mut codes: Vec<f32> = genes.flat_map(|gene| model.dictionary.get_unit_code(gene)).copied().collect();
    let mut norms = Vec::new();
    for code in codes.chunks_mut(shape.value_count()) {
        let norm = subtract_channel_means(code, shape);
        // A code that is constant across rounds centres to zero, up to rounding error.
        code.iter_mut().for_each(|value| *value = if norm > 1e-4 { *value / norm } else { 0.0 });
        norms.push(norm);
    }
    (Panels::pack(codes.chunks(shape.value_count()), shape.value_count()), norms)
}

/// Subtracts each channel's mean over rounds in place, and returns the norm of the result.
fn subtract_channel_means(colour: &mut [f32], shape: &Shape) -> f32 {
    for channel in 0..shape.channel_count {
        let mean = colour[channel..].iter().step_by(shape.channel_count).sum::<f32>() / shape.round_count as f32;
        colour[channel..].iter_mut().step_by(shape.channel_count).for_each(|value| *value -= mean);
    }
    statistics::compute_norm(colour.iter()) as f32
}
