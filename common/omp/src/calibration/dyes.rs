//! Estimates the dyes' spectra and the channels' scales robustly, using the codebook to identify the dyes.
//!
//! Every estimate is an order statistic over spots, so an object has the same influence whatever its brightness or area.

use ndarray::Array2;

use super::BrightSpots;
use super::code_matching::SequenceCounts;
use super::spot_sample::{Clustering, SpotSample};
use crate::Codes;

/// After scaling, the maximum of each column of the bleed matrix.
const NORMALISED_AMPLITUDE: f32 = 0.8;
/// The same for a channel that has no dye of its own.
const MAX_BLEED_AMPLITUDE: f32 = 0.4;
/// At a lower match fraction, other assignments of the dyes and other orders of the rounds are tried.
const MIN_EXPECTED_MATCH: f64 = 0.6;
/// An alternative must reach this match fraction, and exceed the nominal one by this factor.
const MIN_ALTERNATIVE_MATCH: f64 = 0.5;
const MIN_ALTERNATIVE_RATIO: f64 = 1.7;
/// With this fraction of dark vectors, each dye is tested for absence; that must match this many more spots.
const MIN_DARK_FRACTION: f64 = 0.08;
const MIN_DARK_GAIN: f64 = 0.15;
/// As a fraction of the minimum norm, which is twice the 99th percentile of the channel.
const MAX_NOISE_AMPLITUDE: f32 = 0.5;
const RESTART_COUNT: u64 = 6;

#[derive(Clone, Debug, PartialEq)]
pub struct DyeEstimate {
    /// The factor by which to multiply each channel's norm.
    pub norm_factors: Vec<f32>,
    /// Shape `[dye, channel]`, for the multiplied norms.
    pub bleed: Array2<f32>,
    /// These dyes had too few vectors, and default to a diagonal row (no bleed-through).
    pub defaulted_dyes: Vec<usize>,
    /// Set if the spots match the codebook only when this dye is dark. Its channel's factor is 0.
    pub dark_dye: Option<usize>,
    /// Set if the spots match the codebook only when the images' rounds are read in this order.
    pub round_order: Option<Vec<usize>>,
}

/// A clustering of a sample, and how well it matches the codebook.
struct Hypothesis<'a> {
    sample: SpotSample<'a>,
    clustering: Clustering,
}

impl<'a> Hypothesis<'a> {
    fn new(sample: SpotSample<'a>) -> Self {
        Hypothesis { clustering: sample.cluster_from_identity(), sample }
    }

    fn count_sequences(&self, clustering: &Clustering) -> SequenceCounts<'_> {
        SequenceCounts::new(
            self.sample.iter_sequences(clustering).map(|(_, sequence)| sequence),
            &self.sample.visible_codes,
        )
    }

    fn compute_match_fraction(&self) -> f64 {
        self.count_sequences(&self.clustering).compute_match_fraction()
    }

    /// Returns the bleed matrix and match fraction of the best assignment of unconstrained clusters to the dyes.
    ///
    /// Each symbol must have at most one dye, so that permuting the dyes permutes the symbols.
    fn reassign_dyes(&self) -> (Array2<f32>, f64) {
        let restarts =
            (0..RESTART_COUNT).map(|seed| self.sample.cluster_vectors(self.sample.draw_initial_spectra(seed), false));
        let restarted = restarts.max_by(|a, b| a.cosine_sum.total_cmp(&b.cosine_sum));
        let best =
            restarted.as_ref().filter(|best| best.cosine_sum > self.clustering.cosine_sum).unwrap_or(&self.clustering);
        let dyes = self.sample.list_active_dyes();
        let symbols: Vec<u8> = dyes.iter().map(|&dye| dye as u8).collect();
        let (permutation, fraction) = self.count_sequences(best).find_symbol_permutation(&symbols);
        let mut bleed = best.bleed.clone();
        dyes.iter().zip(permutation).for_each(|(&from, to)| bleed.row_mut(dyes[to]).assign(&best.bleed.row(from)));
        (bleed, fraction)
    }

    /// Returns the fraction of all spots that spell a code.
    fn compute_spot_fraction(&self) -> f64 {
        let is_match = self.sample.find_matching_spots(&self.clustering.symbols);
        is_match.iter().filter(|&&is_match| is_match).count() as f64 / is_match.len().max(1) as f64
    }

    /// Returns the dye that is absent, with its hypothesis, if reading its rounds as dark matches more spots.
    ///
    /// The gain must be clear, unless the dye's amplitude is within the noise that `min_factors` reflects.
    fn find_dark_dye(&self, min_factors: &[f32]) -> Option<(usize, Self)> {
        if self.sample.compute_dark_fraction() < MIN_DARK_FRACTION {
            return None;
        }
        let (spot_fraction, match_fraction) = (self.compute_spot_fraction(), self.compute_match_fraction());
        let test_dye = |dye: usize| {
            let amplitude = self.clustering.bleed.row(dye).fold(0.0, |max: f32, &value| max.max(value));
            let (min_spot_fraction, min_match) = if amplitude < MAX_NOISE_AMPLITUDE * min_factors[dye] {
                (spot_fraction, MIN_ALTERNATIVE_MATCH)
            } else {
                (spot_fraction + MIN_DARK_GAIN, match_fraction.max(MIN_ALTERNATIVE_MATCH))
            };
            let other = (min_spot_fraction < 1.0).then(|| Hypothesis::new(self.sample.remove_channel(dye)))?;
            let is_better = other.compute_spot_fraction() > min_spot_fraction
                && other.count_sequences(&other.clustering).compute_significant_fraction() > min_match;
            is_better.then_some((dye, other))
        };
        let alternatives = self.sample.list_active_dyes().into_iter().filter_map(test_dye);
        alternatives.max_by(|a, b| a.1.compute_spot_fraction().total_cmp(&b.1.compute_spot_fraction()))
    }
}

/// Estimates the dyes in `is_active` from `spots`, whose missing values are NaN.
///
/// `min_factors` bounds each channel's norm factor from below.
pub fn estimate_dyes(spots: &BrightSpots, codes: Codes, is_active: &[bool], min_factors: &[f32]) -> DyeEstimate {
    let mut hypothesis = Hypothesis::new(SpotSample::new(spots, codes, is_active));
    let (nominal_match, mut round_order, mut dark_dye) = (hypothesis.compute_match_fraction(), None, None);
    if let Some((dye, alternative)) = hypothesis.find_dark_dye(min_factors) {
        (dark_dye, hypothesis) = (Some(dye), alternative);
    } else if nominal_match < MIN_EXPECTED_MATCH {
        let mut required_match = MIN_ALTERNATIVE_MATCH.max(MIN_ALTERNATIVE_RATIO * nominal_match);
        let counts = hypothesis.count_sequences(&hypothesis.clustering);
        let (order, fraction) = counts.find_round_permutation(codes.symbols.ncols());
        if fraction > required_match {
            (round_order, required_match) = (Some(order), fraction);
        }
        if codes.dye_sets.iter().all(|dyes| dyes.len() <= 1)
            && let (bleed, fraction) = hypothesis.reassign_dyes()
            && fraction > required_match
        {
            (hypothesis.clustering, round_order) = (hypothesis.sample.cluster_vectors(bleed, true), None);
        }
    }
    let (active_dyes, mut bleed) = (hypothesis.sample.list_active_dyes(), hypothesis.clustering.bleed);
    let is_empty = |bleed: &Array2<f32>, dye: usize| bleed.row(dye).iter().all(|&value| value == 0.0);
    let mut norm_factors = Vec::new();
    for (channel, &min_factor) in min_factors.iter().enumerate() {
        // Without an estimate of its own dye, a channel has only bleed-through, which must not dominate any spectrum.
        let (min_factor, amplitude) =
            if is_empty(&bleed, channel) { (1.0, MAX_BLEED_AMPLITUDE) } else { (min_factor, NORMALISED_AMPLITUDE) };
        norm_factors.push(bleed.column(channel).fold(min_factor, |factor, value| factor.max(value / amplitude)));
    }
    bleed.indexed_iter_mut().for_each(|((_, channel), value)| *value /= norm_factors[channel]);
    let defaulted_dyes: Vec<usize> = active_dyes.into_iter().filter(|&dye| is_empty(&bleed, dye)).collect();
    defaulted_dyes.iter().for_each(|&dye| bleed[(dye, dye)] = NORMALISED_AMPLITUDE);
    dark_dye.into_iter().for_each(|dye| norm_factors[dye] = 0.0);
    DyeEstimate { norm_factors, bleed, defaulted_dyes, dark_dye, round_order }
}
