//! Compares the symbol sequences of bright spots with the codebook, also under permutations of dyes or rounds.

use std::collections::{BTreeMap, HashSet};

/// The symbol of a round without signal.
pub(super) const DARK: u8 = u8::MAX;
/// Only the most frequent sequences are compared, which bounds the time and omits most misread ones.
const MAX_SEQUENCES: usize = 128;
/// Cap on a sequence's weight, as a fraction of the spots, so that one abundant gene cannot decide a permutation.
const MAX_WEIGHT_FRACTION: f64 = 0.03;
/// Any few sequences equal some codes under some permutation, so fewer matching ones than this are no evidence.
const MIN_MATCHING_SEQUENCES: usize = 4;
/// Longer permutations are not enumerated exhaustively.
const MAX_EXHAUSTIVE_LENGTH: usize = 7;

/// The most frequent sequences, with weights that sum to 1.
pub(super) struct SequenceCounts<'a> {
    sequences: Vec<(Vec<u8>, f64)>,
    codes: &'a HashSet<Vec<u8>>,
}

impl<'a> SequenceCounts<'a> {
    pub fn new<'b>(sequences: impl Iterator<Item = &'b [u8]>, codes: &'a HashSet<Vec<u8>>) -> Self {
        let mut counts = BTreeMap::<_, usize>::new();
        sequences.for_each(|sequence| *counts.entry(sequence).or_default() += 1);
        let max_weight = (MAX_WEIGHT_FRACTION * counts.values().sum::<usize>() as f64).max(1.0);
        let mut counts = Vec::from_iter(counts);
        // The hash breaks ties, because the lexicographic order would favour the first symbols.
        let hash = |sequence: &[u8]| {
            sequence.iter().fold(0, |hash, &symbol| spotsne_simd::random::mix(hash + 1 + u64::from(symbol)) >> 1)
        };
        counts.sort_by_cached_key(|&(sequence, count)| (std::cmp::Reverse(count), hash(sequence)));
        counts.truncate(MAX_SEQUENCES);
        let weigh = |count: usize| (count as f64).min(max_weight);
        let total: f64 = counts.iter().map(|&(_, count)| weigh(count)).sum();
        let sequences = counts.into_iter().map(|(sequence, count)| (sequence.to_vec(), weigh(count) / total));
        SequenceCounts { sequences: sequences.collect(), codes }
    }

    /// Returns the weighted fraction of the sequences that are codes.
    pub fn compute_match_fraction(&self) -> f64 {
        self.match_transformed(|sequence, round| sequence[round]).0
    }

    /// Returns that fraction, or 0 if too few sequences match to be evidence.
    pub fn compute_significant_fraction(&self) -> f64 {
        let (fraction, count) = self.match_transformed(|sequence, round| sequence[round]);
        if count >= MIN_MATCHING_SEQUENCES { fraction } else { 0.0 }
    }

    /// Returns the permutation p that maximises the match fraction if each symbol `symbols[i]` is replaced by
    /// `symbols[p[i]]`, and that fraction.
    pub fn find_symbol_permutation(&self, symbols: &[u8]) -> (Vec<usize>, f64) {
        let mut replacements: [u8; 256] = std::array::from_fn(|symbol| symbol as u8);
        search_permutations(symbols.len(), |permutation| {
            (symbols.iter().zip(permutation)).for_each(|(&from, &to)| replacements[usize::from(from)] = symbols[to]);
            self.match_transformed(|sequence, round| replacements[usize::from(sequence[round])])
        })
    }

    /// Returns the permutation p that maximises the match fraction if round `p[r]` is read as round r, and that fraction.
    pub fn find_round_permutation(&self, round_count: usize) -> (Vec<usize>, f64) {
        search_permutations(round_count, |permutation| {
            self.match_transformed(|sequence, round| sequence[permutation[round]])
        })
    }

    /// Returns the weight and the number of the sequences that are codes after `get_symbol` rewrites each round.
    fn match_transformed(&self, get_symbol: impl Fn(&[u8], usize) -> u8) -> (f64, usize) {
        let (mut fraction, mut count, mut transformed) = (0.0, 0, Vec::new());
        for (sequence, weight) in &self.sequences {
            transformed.clear();
            transformed.extend((0..sequence.len()).map(|round| get_symbol(sequence, round)));
            if self.codes.contains(&transformed) {
                (fraction, count) = (fraction + weight, count + 1);
            }
        }
        (fraction, count)
    }
}

/// Returns the first permutation with the maximum fraction, or the identity and 0 if none matches enough sequences.
///
/// Above [`MAX_EXHAUSTIVE_LENGTH`], the candidates are the rotations, their reversals, the transpositions, and the
/// orders that result from sorting numbers as text (1, 10, 2).
fn search_permutations(length: usize, mut evaluate: impl FnMut(&[usize]) -> (f64, usize)) -> (Vec<usize>, f64) {
    let identity = Vec::from_iter(0..length);
    let mut candidates = vec![identity.clone()];
    for last in 1..length {
        let base_count = if length <= MAX_EXHAUSTIVE_LENGTH { candidates.len() } else { 1 };
        for (base, other) in ndarray::indices((base_count, last)) {
            let mut permutation = candidates[base].clone();
            permutation.swap(other, last);
            candidates.push(permutation);
        }
    }
    if length > MAX_EXHAUSTIVE_LENGTH {
        for shift in 0..length {
            let rotation = Vec::from_iter((0..length).map(|index| (index + shift) % length));
            candidates.extend([rotation.iter().rev().copied().collect(), rotation]);
        }
        for first_number in [0, 1] {
            let rank = |number: usize| {
                (0..length)
                    .filter(|other| (other + first_number).to_string() < (number + first_number).to_string())
                    .count()
            };
            candidates.push((0..length).map(rank).collect());
        }
    }
    candidates.into_iter().fold((identity, 0.0), |best, permutation| {
        let (fraction, count) = evaluate(&permutation);
        if count >= MIN_MATCHING_SEQUENCES && fraction > best.1 { (permutation, fraction) } else { best }
    })
}
