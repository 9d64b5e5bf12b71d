//! Selects the bright spots that can be molecules, and clusters their per-round channel vectors by spherical k-medians.

use std::collections::HashSet;

use ndarray::{Array1, Array2, ArrayView2};
use spotsne_simd::random::Random;

use super::BrightSpots;
use super::code_matching::DARK;
use crate::{Codes, statistics};

/// Spots beyond this number add time but no precision.
const MAX_SPOTS: usize = 2048;
/// With fewer isolated spots, the crowded ones are used too.
const MIN_ISOLATED_SPOTS: usize = 200;
/// A spot is a bead or debris if the cosine of every round with the mean of the rounds exceeds this value.
const MIN_PERSISTENT_COSINE: f32 = 0.99;
/// Spots dimmer than this fraction of the bright ones are mostly noise and autofluorescence.
const MIN_RELATIVE_BRIGHTNESS: f32 = 0.15;
/// In a sparse image most maxima are not molecules, so the spot of this rank also represents the bright ones.
const BRIGHT_SPOT_RANK: usize = 20;
/// A round is dark if its norm is below this fraction of its spot's brightness.
const MAX_DARK_FRACTION: f32 = 0.35;
/// Minimum number of vectors from which a dye's spectrum is estimated.
const MIN_CLUSTER_SIZE: usize = 10;
const MAX_ITERATIONS: usize = 12;
/// Clustering stops when at most one assignment in this many changes.
const CONVERGENCE_INTERVAL: usize = 200;
/// The percentile of a dye's amplitudes that is the length of its spectrum.
const AMPLITUDE_PERCENTILE: f64 = 75.0;

/// The channel vector of each spot in each round.
pub(super) struct SpotSample<'a> {
    codes: Codes<'a>,
    /// The dyes to estimate, by channel.
    is_active: Vec<bool>,
    /// Shape `[spot, round, channel]`.
    values: Vec<f32>,
    /// Shape `[spot, round]`. NaN if an image of the round is missing.
    norms: Vec<f32>,
    /// Shape `[spot, round]`: whether the round is neither dark nor missing.
    is_labelled: Vec<bool>,
    /// The codes, with [`DARK`] for each symbol that has no active dye.
    pub visible_codes: HashSet<Vec<u8>>,
}

/// The result of [`SpotSample::cluster_vectors`].
pub(super) struct Clustering {
    /// Shape `[dye, channel]`. A row is zero if the dye has too few vectors.
    pub bleed: Array2<f32>,
    /// The nearest symbol of each `[spot, round]`.
    pub symbols: Vec<u8>,
    /// The sum of the labelled vectors' cosines with their symbols.
    pub cosine_sum: f64,
}

impl<'a> SpotSample<'a> {
    pub fn new(spots: &BrightSpots, codes: Codes<'a>, is_active: &[bool]) -> Self {
        let (channel_count, labelled_round_count) = (is_active.len(), codes.count_labelled_rounds());
        let value_count = codes.symbols.ncols() * channel_count;
        let crowded = if spots.isolated.len() < MIN_ISOLATED_SPOTS * value_count { &spots.crowded[..] } else { &[] };
        let mut molecules: Vec<(&[f32], f32)> = (spots.isolated.chunks(value_count).chain(crowded.chunks(value_count)))
            .map(|colour| (colour, compute_brightness(colour, channel_count, labelled_round_count)))
            .collect();
        let mut ranked = molecules.clone();
        ranked.sort_by(|left, right| right.1.total_cmp(&left.1));
        let mut brightnesses = ranked.iter().filter(|spot| !is_persistent(spot.0, channel_count)).map(|spot| spot.1);
        // The initial norms scale a bright spot to at most about 1, so higher values at this rank may be debris.
        let ranked_brightness = brightnesses.clone().take(BRIGHT_SPOT_RANK).last().unwrap_or(0.0).min(1.0);
        let upper_decile = brightnesses.nth(ranked.len() / 10).unwrap_or(0.0);
        molecules.retain(|spot| spot.1 > MIN_RELATIVE_BRIGHTNESS * ranked_brightness.max(upper_decile));

        let colours = molecules.iter().map(|spot| spot.0).step_by(molecules.len().div_ceil(MAX_SPOTS).max(1));
        let values = colours.filter(|colour| !is_persistent(colour, channel_count)).flatten().copied().collect();
        SpotSample::from_values(values, codes, is_active.to_vec())
    }

    fn from_values(values: Vec<f32>, codes: Codes<'a>, is_active: Vec<bool>) -> Self {
        let (round_count, channel_count) = (codes.symbols.ncols(), is_active.len());
        let norms: Vec<f32> =
            values.chunks(channel_count).map(|vector| compute_dot_product(vector, vector).sqrt()).collect();
        let (labelled_round_count, mut is_labelled) = (codes.count_labelled_rounds(), Vec::new());
        for (colour, norms) in values.chunks(round_count * channel_count).zip(norms.chunks(round_count)) {
            let min_norm = MAX_DARK_FRACTION * compute_brightness(colour, channel_count, labelled_round_count);
            is_labelled.extend(norms.iter().map(|&norm| norm > min_norm));
        }
        let to_visible = |&symbol: &u8| {
            if codes.dye_sets[usize::from(symbol)].iter().any(|&dye| is_active[usize::from(dye)]) {
                symbol
            } else {
                DARK
            }
        };
        let visible_codes = codes.symbols.outer_iter().map(|code| code.iter().map(to_visible).collect()).collect();
        SpotSample { codes, is_active, values, norms, is_labelled, visible_codes }
    }

    /// Returns the sample that a dead `channel` would give.
    pub fn remove_channel(&self, channel: usize) -> Self {
        let (mut values, mut is_active) = (self.values.clone(), self.is_active.clone());
        values.iter_mut().skip(channel).step_by(is_active.len()).for_each(|value| *value = 0.0);
        is_active[channel] = false;
        SpotSample::new(&BrightSpots { isolated: values, crowded: Vec::new() }, self.codes, &is_active)
    }

    pub fn list_active_dyes(&self) -> Vec<usize> {
        (0..self.is_active.len()).filter(|&dye| self.is_active[dye]).collect()
    }

    /// Returns the fraction of the vectors that are dark.
    pub fn compute_dark_fraction(&self) -> f64 {
        let dark_vectors =
            self.is_labelled.iter().zip(&self.norms).filter(|(is_labelled, norm)| !**is_labelled && norm.is_finite());
        dark_vectors.count() as f64 / self.norms.len().max(1) as f64
    }

    /// Returns whether each spot's `symbols` are a code.
    pub fn find_matching_spots(&self, symbols: &[u8]) -> Vec<bool> {
        symbols.chunks(self.codes.symbols.ncols()).map(|sequence| self.visible_codes.contains(sequence)).collect()
    }

    /// Clusters the vectors, starting with each dye in its own channel alone.
    pub fn cluster_from_identity(&self) -> Clustering {
        let diagonal: Array1<f32> = self.is_active.iter().map(|&is_active| f32::from(is_active)).collect();
        self.cluster_vectors(Array2::from_diag(&diagonal), true)
    }

    /// Iterates over the index and the symbols of each spot that has no missing image.
    pub fn iter_sequences<'b>(&'b self, clustering: &'b Clustering) -> impl Iterator<Item = (usize, &'b [u8])> {
        let round_count = self.codes.symbols.ncols();
        let is_complete =
            move |spot: usize| self.norms[spot * round_count..][..round_count].iter().all(|norm| norm.is_finite());
        clustering.symbols.chunks(round_count).enumerate().filter(move |&(spot, _)| is_complete(spot))
    }

    /// Alternates between assigning each vector to a symbol and estimating the dyes, starting from `bleed`.
    ///
    /// Spots that spell a code are molecules. With `prefers_codes`, they alone give each dye that enough of them have.
    pub fn cluster_vectors(&self, mut bleed: Array2<f32>, prefers_codes: bool) -> Clustering {
        let has_dark_symbol = self.visible_codes.iter().any(|code| code.contains(&DARK));
        let (mut symbols, mut cosine_sum) = (vec![DARK; self.norms.len()], 0.0);
        for _ in 0..MAX_ITERATIONS {
            let spectra = self.codes.compute_spectra(bleed.view());
            let directions: Vec<(u8, Vec<f32>)> = (spectra.outer_iter().enumerate())
                .map(|(symbol, spectrum)| (symbol as u8, normalise_vector(spectrum.to_vec())))
                .filter(|(_, direction)| direction.iter().any(|&value| value > 0.0))
                .collect();
            let mut change_count = 0;
            cosine_sum = 0.0;
            for (index, vector) in self.values.chunks(bleed.ncols()).enumerate() {
                let mut best = (DARK, f32::NEG_INFINITY);
                for (symbol, direction) in directions.iter().filter(|_| self.is_labelled[index] || !has_dark_symbol) {
                    let projection = compute_dot_product(vector, direction);
                    best = if projection > best.1 { (*symbol, projection) } else { best };
                }
                if self.is_labelled[index] {
                    cosine_sum += f64::from(best.1.max(0.0) / self.norms[index]);
                }
                change_count += usize::from(std::mem::replace(&mut symbols[index], best.0) != best.0);
            }
            let is_match = self.find_matching_spots(&symbols);
            let mut estimate = self.estimate_spectra(bleed.view(), &symbols, |spot| prefers_codes && is_match[spot]);
            let mut absent_dyes = self.list_active_dyes();
            absent_dyes.retain(|&dye| estimate.row(dye).iter().all(|&value| value == 0.0));
            if !absent_dyes.is_empty() {
                let fallback = self.estimate_spectra(bleed.view(), &symbols, |_| true);
                absent_dyes.into_iter().for_each(|dye| estimate.row_mut(dye).assign(&fallback.row(dye)));
            }
            bleed = estimate;
            if change_count <= symbols.len() / CONVERGENCE_INTERVAL {
                break;
            }
        }
        Clustering { bleed, symbols, cosine_sum }
    }

    /// Returns each dye's spectrum from the spots that satisfy `is_selected`: the componentwise median of its unit
    /// vectors, scaled to a percentile of their norms. The other dyes of a symbol are first subtracted, using `bleed`.
    fn estimate_spectra(
        &self,
        bleed: ArrayView2<f32>,
        symbols: &[u8],
        is_selected: impl Fn(usize) -> bool,
    ) -> Array2<f32> {
        let (round_count, channel_count) = (self.codes.symbols.ncols(), self.is_active.len());
        let spectra = self.codes.compute_spectra(bleed);
        // For each dye, the unit vectors' components by channel, and then the norms.
        let mut clusters = vec![vec![Vec::new(); channel_count + 1]; channel_count];
        let mut remainder = Vec::new();
        for (index, (vector, &symbol)) in self.values.chunks(channel_count).zip(symbols).enumerate() {
            if symbol == DARK || !self.is_labelled[index] || !is_selected(index / round_count) {
                continue;
            }
            let dyes = &self.codes.dye_sets[usize::from(symbol)];
            for dye in dyes.iter().map(|&dye| usize::from(dye)).filter(|&dye| self.is_active[dye]) {
                vector.clone_into(&mut remainder);
                if dyes.len() > 1 {
                    let spectrum = spectra.row(usize::from(symbol)).to_vec();
                    let amplitude = compute_dot_product(vector, &spectrum) / compute_dot_product(&spectrum, &spectrum);
                    for (channel, value) in remainder.iter_mut().enumerate() {
                        *value -= amplitude * (spectrum[channel] - bleed[(dye, channel)]);
                    }
                }
                let norm = compute_dot_product(&remainder, &remainder).sqrt();
                if norm.is_normal() {
                    let components = remainder.iter().map(|value| value / norm).chain([norm]);
                    clusters[dye].iter_mut().zip(components).for_each(|(values, value)| values.push(value));
                }
            }
        }
        let mut estimate = Array2::zeros(bleed.dim());
        for (mut row, cluster) in estimate.outer_iter_mut().zip(&mut clusters) {
            let (components, [norms]) = cluster.split_at_mut(channel_count) else { unreachable!("one list follows") };
            if norms.len() >= MIN_CLUSTER_SIZE {
                let medians = components.iter_mut().map(|values| statistics::compute_median(values).max(0.0));
                let amplitude = statistics::compute_percentile(norms, AMPLITUDE_PERCENTILE);
                row.iter_mut().zip(normalise_vector(medians.collect())).for_each(|(out, unit)| *out = amplitude * unit);
            }
        }
        estimate
    }

    /// Draws one labelled vector for each active dye by k-means++ seeding, with 1 - cosine as the squared distance.
    pub fn draw_initial_spectra(&self, seed: u64) -> Array2<f32> {
        let (channel_count, mut random) = (self.is_active.len(), Random::new(seed, 0));
        let mut distances: Vec<f64> = self.is_labelled.iter().map(|&is_labelled| f64::from(is_labelled)).collect();
        let mut bleed = Array2::zeros((channel_count, channel_count));
        for dye in (0..channel_count).filter(|&dye| self.is_active[dye]) {
            let mut remaining = random.uniform() * distances.iter().sum::<f64>();
            let Some(drawn) = distances.iter().position(|distance| {
                remaining -= distance;
                remaining < 0.0
            }) else {
                break;
            };
            let direction = normalise_vector(self.values[drawn * channel_count..][..channel_count].to_vec());
            for ((distance, vector), norm) in
                distances.iter_mut().zip(self.values.chunks(channel_count)).zip(&self.norms)
            {
                *distance = distance.min(f64::from(1.0 - compute_dot_product(vector, &direction) / norm).max(0.0));
            }
            bleed.row_mut(dye).iter_mut().zip(direction).for_each(|(out, value)| *out = value);
        }
        bleed
    }
}

/// Returns the median of the `labelled_round_count` largest round norms, rounded down. A missing round counts as 0.
fn compute_brightness(colour: &[f32], channel_count: usize, labelled_round_count: usize) -> f32 {
    let mut norms: Vec<f32> =
        colour.chunks(channel_count).map(|vector| compute_dot_product(vector, vector).max(0.0)).collect();
    norms.select_nth_unstable_by(labelled_round_count / 2, |left, right| right.total_cmp(left)).1.sqrt()
}

/// Tests whether the complete rounds of `colour` have one direction, or one brightest channel with similar values.
fn is_persistent(colour: &[f32], channel_count: usize) -> bool {
    let rounds = || colour.chunks(channel_count).filter(|round| round.iter().all(|value| value.is_finite()));
    let mean = normalise_vector((0..channel_count).map(|channel| rounds().map(|round| round[channel]).sum()).collect());
    let is_parallel = |round: &[f32]| {
        compute_dot_product(round, &mean) > MIN_PERSISTENT_COSINE * compute_dot_product(round, round).sqrt()
    };
    let brightest = (0..channel_count).max_by(|&a, &b| mean[a].total_cmp(&mean[b])).unwrap_or(0);
    let min_value = MAX_DARK_FRACTION * rounds().fold(0.0, |max: f32, round| max.max(round[brightest]));
    let is_dominant =
        |round: &[f32]| round[brightest] > min_value && round.iter().all(|&value| value <= round[brightest]);
    rounds().all(is_parallel) || rounds().all(is_dominant)
}

fn compute_dot_product(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// Scales `vector` to unit length, unless it is zero.
fn normalise_vector(mut vector: Vec<f32>) -> Vec<f32> {
    let norm = statistics::compute_norm(vector.iter()) as f32;
    vector.iter_mut().for_each(|value| *value = if norm > 0.0 { *value / norm } else { 0.0 });
    vector
}
