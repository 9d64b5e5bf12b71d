//! Tests each round of a spot against the alternative symbols.
//!
//! A spot of a gene that the codebook lacks is fitted by the nearest code, with a high cosine if only one round
//! differs. In that round, however, another symbol matches the colour better than the code's own.

use ndarray::{Array3, ArrayView1, ArrayView2};

use crate::statistics;

/// Margins at which the factor reaches [`MIN_FACTOR`] and 1.
const MARGIN_RANGE: [f32; 2] = [-0.4, 0.3];
/// Added to the mean margin of several rounds: a long code identifies its gene even if some rounds have no signal.
const LONG_CODE_TOLERANCE: f32 = 0.25;
/// Added to the worst margin of a long code, which then matters only if that round clearly shows another symbol.
const WORST_ROUND_TOLERANCE: f32 = 0.6;
/// The margins of one round in this many are tested, and of at least one.
const ROUNDS_PER_TESTED_ROUND: usize = 3;
/// Overlapping spots also disagree, so the factor is positive and the decoys decide whether they are called.
const MIN_FACTOR: f32 = 0.3;
/// A round is substituted if its margin is below this, and its own symbol has less than this fraction of the amplitude.
const MAX_SUBSTITUTED_MARGIN: f32 = -0.6;
const MAX_SUBSTITUTED_AMPLITUDE: f32 = 0.15;
/// Symbols with a higher cosine are indistinguishable, and not compared.
const MAX_COSINE: f32 = 0.995;

/// The unit spectra of the symbols, and the coefficients that convert projections on them to margins.
#[derive(Debug)]
pub struct SymbolTable {
    /// Shape `[round, symbol, channel]`; zero for a symbol with no observed dye.
    directions: Array3<f32>,
    /// Scale and offset of the margin, with shape `[round, symbol, alternative]`. An infinite offset skips the pair.
    coefficients: Array3<(f32, f32)>,
}

/// Scratch buffers for [`SymbolTable::measure_agreement`].
#[derive(Default)]
pub struct AgreementScratch {
    projections: Vec<f32>,
    values: Vec<f32>,
}

pub struct Agreement {
    /// Multiplier of the spot's quality, from [`MIN_FACTOR`] to 1.
    pub factor: f32,
    /// Median projection on the code's own symbols, over the rounds in which it has a dye.
    pub amplitude: f32,
    /// Bit r is set if another symbol matches round r better than the code's own.
    pub disagreeing_rounds: u64,
    /// Whether some round shows another dye instead of the code's own, whereas an overlapping spot shows both.
    pub has_substitution: bool,
}

impl SymbolTable {
    /// `spectra` has shape `[round, symbol, channel]`. Only the symbols that occur in `codes` are alternatives.
    pub fn new(mut spectra: Array3<f32>, codes: ArrayView2<u8>) -> SymbolTable {
        let (round_count, symbol_count, _) = spectra.dim();
        for mut spectrum in spectra.rows_mut() {
            let norm = statistics::compute_norm(spectrum.iter()) as f32;
            spectrum.mapv_inplace(|value| if norm > 0.0 { value / norm } else { 0.0 });
        }
        let mut is_used = vec![false; symbol_count];
        codes.iter().for_each(|&symbol| is_used[usize::from(symbol)] = true);
        let coefficients = Array3::from_shape_fn((round_count, symbol_count, symbol_count), |(round, own, other)| {
            let compute_cosine = |left: usize, right: usize| -> f32 {
                (0..spectra.dim().2)
                    .map(|channel| spectra[(round, left, channel)] * spectra[(round, right, channel)])
                    .sum()
            };
            let cosine = compute_cosine(own, other);
            match (compute_cosine(own, own) > 0.0, compute_cosine(other, other) > 0.0) {
                (true, true) if is_used[other] && cosine < MAX_COSINE => (1.0 / (1.0 - cosine), 0.0),
                (true, false) if is_used[other] => (2.0, -1.0),
                (false, true) if is_used[other] => (2.0, 1.0),
                _ => (0.0, f32::INFINITY),
            }
        });
        SymbolTable { directions: spectra, coefficients }
    }

    /// Compares the background-subtracted colour `signal` with `code`, in the rounds that satisfy `is_tested`.
    ///
    /// A round's margin is the minimum over the other symbols t of (⟨s, u⟩ - ⟨s, u_t⟩) / (A (1 - ⟨u, u_t⟩)), for the
    /// code's unit spectrum u and the mean projection A. It is 1 for the code's symbol and -1 for another.
    pub fn measure_agreement(
        &self,
        signal: &[f32],
        code: ArrayView1<u8>,
        is_tested: impl Fn(usize) -> bool,
        AgreementScratch { projections, values }: &mut AgreementScratch,
    ) -> Agreement {
        let (round_count, symbol_count, channel_count) = self.directions.dim();
        let directions = self.directions.as_slice().expect("the array is contiguous and row-major");
        let coefficients = self.coefficients.as_slice().expect("the array is contiguous and row-major");
        projections.clear();
        values.clear();
        let rounds = signal.chunks(channel_count).zip(directions.chunks(symbol_count * channel_count));
        for (round, (signal, directions)) in rounds.enumerate() {
            let project = |direction: &[f32]| direction.iter().zip(signal).map(|(a, b)| a * b).sum::<f32>();
            projections.extend(directions.chunks(channel_count).map(project));
            let own = usize::from(code[round]);
            if is_tested(round) && directions[own * channel_count..][..channel_count].iter().any(|&value| value != 0.0)
            {
                values.push(projections[round * symbol_count + own]);
            }
        }
        let mean = values.iter().sum::<f32>() / values.len().max(1) as f32;
        if mean <= 0.0 {
            return Agreement { factor: MIN_FACTOR, amplitude: 0.0, disagreeing_rounds: 0, has_substitution: false };
        }
        let amplitude = statistics::compute_median(values);

        values.clear();
        let (mut disagreeing_rounds, mut has_substitution) = (0, false);
        for round in (0..round_count).filter(|&round| is_tested(round)) {
            let (own, projections) = (usize::from(code[round]), &projections[round * symbol_count..][..symbol_count]);
            let margin = projections
                .iter()
                .zip(&coefficients[(round * symbol_count + own) * symbol_count..])
                .map(|(other, (scale, offset))| (projections[own] - other) * scale + offset * mean)
                .fold(f32::INFINITY, f32::min);
            disagreeing_rounds |= u64::from(margin < 0.0).unbounded_shl(round as u32);
            if margin < MAX_SUBSTITUTED_MARGIN * mean {
                let pairs = projections.iter().zip(&coefficients[(round * symbol_count + own) * symbol_count..]);
                has_substitution |= pairs.filter(|(_, (_, offset))| *offset == 0.0).any(|(other, (scale, _))| {
                    // The least-squares coefficient of the code's symbol in a fit of the two symbols.
                    let cosine = 1.0 - 1.0 / scale;
                    let own_amplitude = (projections[own] - cosine * other) / (1.0 - cosine * cosine);
                    (projections[own] - other) * scale < MAX_SUBSTITUTED_MARGIN * mean
                        && own_amplitude < MAX_SUBSTITUTED_AMPLITUDE * mean
                });
            }
            values.extend(margin.is_finite().then_some(margin / mean));
        }
        // In a long code, that is more often a round without signal beside another spot than an unlisted gene.
        has_substitution &= values.len() / ROUNDS_PER_TESTED_ROUND < 2;
        values.sort_unstable_by(f32::total_cmp);
        let margin = match values.len() / ROUNDS_PER_TESTED_ROUND {
            0 | 1 => values.first().copied().unwrap_or(1.0),
            count => (values[..count].iter().sum::<f32>() / count as f32 + LONG_CODE_TOLERANCE)
                .min(values[0] + WORST_ROUND_TOLERANCE),
        };
        let factor = MIN_FACTOR + (1.0 - MIN_FACTOR) * statistics::compute_ramp(margin, MARGIN_RANGE);
        Agreement { factor, amplitude, disagreeing_rounds, has_substitution }
    }
}
