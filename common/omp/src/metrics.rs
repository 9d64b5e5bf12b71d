//! Computes the metrics that quantify how well a peak's colour supports its gene.

use crate::agreement::AgreementScratch;
use crate::lanes::PixelRow;
use crate::peaks::Peak;
use crate::pursuit::SparseCoefficients;
use crate::{Model, statistics};

/// Rounds with a lower efficiency are excluded from a gene's score.
const MIN_EFFICIENCY: f32 = 0.1;
/// Ratios of a spot's amplitude to its colour's maximum magnitude, at which its quality is zero and is unaffected.
///
/// On a bead or debris, genes fit only noise and variation between rounds, which are a small fraction of the colour.
const CONTRAST_RANGE: [f32; 2] = [0.03, 0.2];

/// A peak and its metrics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spot {
    pub peak: Peak,
    pub z: usize,
    /// Median over rounds of the colour in the channel of the gene's dye.
    pub intensity: f32,
    /// Relative reduction of the residual in those channels by the gene; about 1 per round for a noise-free spot.
    pub score: f32,
    /// Maximum coefficient magnitude at the pixel, minus this gene's coefficient.
    pub coefficient_gap: f32,
    /// Neighbour count times the cosine between the background-subtracted colour and the gene's bled code, reduced if
    /// a round matches another symbol better or if the spot is far dimmer than the colour's maximum.
    pub quality: f32,
    /// Bit r is set if another symbol matches round r better than the gene's own.
    pub disagreeing_rounds: u64,
}

/// The colours of one image row and their OMP solution.
#[derive(Clone, Copy)]
pub struct FittedRow<'a> {
    pub colours: &'a PixelRow,
    pub background: &'a PixelRow,
    pub coefficients: &'a SparseCoefficients,
}

/// Scratch buffers for computing spot metrics.
pub struct SpotMetricsScratch<'a> {
    model: &'a Model,
    /// Colour minus background.
    signal: Vec<f32>,
    /// `signal` minus the contributions of the pixel's other genes.
    partial_residual: Vec<f32>,
    sort_buffer: Vec<f32>,
    scored_indices: Vec<usize>,
    agreement: AgreementScratch,
}

impl<'a> SpotMetricsScratch<'a> {
    pub fn new(model: &'a Model) -> SpotMetricsScratch<'a> {
        SpotMetricsScratch {
            model,
            signal: Vec::new(),
            partial_residual: Vec::new(),
            sort_buffer: Vec::new(),
            scored_indices: Vec::new(),
            agreement: AgreementScratch::default(),
        }
    }

    pub fn compute_intensity(&mut self, colours: &PixelRow, peak: &Peak) -> f32 {
        self.sort_buffer.clear();
        self.sort_buffer.extend(self.model.iter_dye_indices(peak.gene).map(|index| colours.get_value(peak.x, index)));
        if self.sort_buffer.is_empty() { 0.0 } else { statistics::compute_median(&mut self.sort_buffer) }
    }

    /// Computes all metrics of `peak`. `competing_genes` are the pixel's other genes that have their own spot nearby.
    pub fn measure_spot(
        &mut self,
        row: FittedRow,
        z: usize,
        peak: Peak,
        intensity: f32,
        competing_genes: &[usize],
    ) -> Spot {
        let dictionary = &self.model.dictionary;
        self.signal.clear();
        self.signal.extend(row.colours.iter_pixel(peak.x));
        let max_value = self.signal.iter().fold(0.0, |max: f32, value| max.max(value.abs()));
        for (channel, background) in row.background.iter_pixel(peak.x).enumerate() {
            self.signal[channel..].iter_mut().step_by(dictionary.channel_count).for_each(|value| *value -= background);
        }
        dictionary.missing_indices.iter().for_each(|&index| self.signal[index] = 0.0);
        self.partial_residual.clone_from(&self.signal);
        let mut max_magnitude = peak.coefficient;
        for (gene, coefficient) in row.coefficients.iter_pixel(peak.x).filter(|&(gene, _)| gene != peak.gene) {
            max_magnitude = max_magnitude.max(coefficient.abs());
            let unit_coefficient = coefficient * dictionary.code_norms[gene];
            self.partial_residual
                .iter_mut()
                .zip(dictionary.get_unit_code(gene))
                .for_each(|(value, unit)| *value -= unit_coefficient * unit);
        }
        let is_expressed = |round| self.model.efficiency[(peak.gene, round)] >= MIN_EFFICIENCY;
        let code = self.model.dyes.row(peak.gene);
        let agreement =
            self.model.symbol_table.measure_agreement(&self.signal, code, is_expressed, &mut self.agreement);
        // Under a brighter gene, a round in which this one has no signal also looks substituted.
        let is_other_code = agreement.has_substitution && max_magnitude == peak.coefficient;
        let quality = f32::from(peak.count_neighbours())
            * compute_cosine(&self.signal, dictionary.get_unit_code(peak.gene)).max(0.0)
            * agreement.factor
            * f32::from(!is_other_code)
            * statistics::compute_ramp(agreement.amplitude / max_value, CONTRAST_RANGE);
        Spot {
            peak,
            z,
            intensity,
            score: self.compute_score(&peak, competing_genes),
            coefficient_gap: max_magnitude - peak.coefficient,
            quality,
            disagreeing_rounds: agreement.disagreeing_rounds,
        }
    }

    /// Returns Σ_r clamp((2^(1 - e'_r / e_r) - 1) · clamp(e_r / e₈₀, 1, 3) · R / n, -3, 3) over the n scored rounds of
    /// R.
    ///
    /// e_r and e'_r are the absolute residuals in the dye's channel without and with the gene, and e₈₀ is the 80th
    /// percentile of the absolute partial residual.
    fn compute_score(&mut self, peak: &Peak, competing_genes: &[usize]) -> f32 {
        let Model { dyes, efficiency, dictionary, .. } = self.model;
        let is_expressed = |gene: usize, round: usize| efficiency[(gene, round)] >= MIN_EFFICIENCY;
        let shares_dye = |competitor: usize, round: usize| {
            is_expressed(competitor, round) && dyes[(competitor, round)] == dyes[(peak.gene, round)]
        };
        let is_scored = |&round: &usize| {
            is_expressed(peak.gene, round) && !competing_genes.iter().any(|&competitor| shares_dye(competitor, round))
        };
        let scored_rounds = (0..dictionary.round_count).filter(is_scored);
        self.scored_indices.clear();
        self.scored_indices.extend(scored_rounds.filter_map(|round| self.model.get_dye_index(peak.gene, round)));
        let round_scale = dictionary.round_count as f32 / self.scored_indices.len().max(1) as f32;

        self.sort_buffer.clear();
        self.sort_buffer.extend(self.partial_residual.iter().map(|value| value.abs()));
        let reference_error = statistics::compute_percentile(&mut self.sort_buffer, 80.0);

        let unit_coefficient = peak.coefficient * dictionary.code_norms[peak.gene];
        let mut score = 0.0;
        for &index in &self.scored_indices {
            let error_without = self.partial_residual[index].abs();
            let error_with =
                (self.partial_residual[index] - unit_coefficient * dictionary.get_unit_code(peak.gene)[index]).abs();
            if error_without > 0.0 {
                let improvement = libm::exp2f((error_without - error_with) / error_without) - 1.0;
                score +=
                    (improvement * (error_without / reference_error).clamp(1.0, 3.0) * round_scale).clamp(-3.0, 3.0);
            }
        }
        score
    }
}

fn compute_cosine(colour: &[f32], unit_code: &[f32]) -> f32 {
    let (mut dot_product, mut squared_norm) = (0.0, 0.0);
    for (value, unit) in colour.iter().zip(unit_code) {
        dot_product += value * unit;
        squared_norm += value * value;
    }
    dot_product / squared_norm.sqrt()
}
