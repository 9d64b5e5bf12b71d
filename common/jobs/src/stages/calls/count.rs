//! Selects the minimum quality of a call by the target-decoy method, and counts the calls.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::decode_summary::{CallTotals, ExperimentSummary};
use spotsne_formats::phrases::format_name_notice;
use spotsne_omp::calls::{
    CallThresholds, HighQualitySpots, MAX_DEFAULT_QUALITY, QualityHistogram, find_expressed_decoys,
};
use spotsne_runtime::{Task, TaskContext};

use super::CallState;
use super::candidate::{get_metrics, visit_candidates};
use super::options::QualityRule;
use crate::stages::omp::release_row_buffers;

/// Larger spots are molecules even if they are not called, as when one of their rounds is misregistered.
const LARGE_SPOT_NEIGHBOURS: u32 = 28;

#[derive(Serialize, Deserialize)]
pub(super) struct CountCalls {
    pub candidates: Vec<BlobRange>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct CallCounts {
    pub min_quality: f32,
    /// For each gene, and then each decoy.
    pub candidate_counts: Vec<u64>,
    pub call_counts: Vec<u64>,
    /// The candidates that pass every threshold except `min_quality`.
    pub qualities: QualityHistogram,
    /// The ascending indices, among all codes, of the decoys that equal an unlisted gene. No estimate includes them.
    pub expressed_decoys: Vec<usize>,
}

/// The calls of one tile.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TileCalls {
    pub call_count: u64,
    pub decoy_call_count: u64,
    /// The estimated number of false calls: `decoy_call_count` times the number of genes per decoy.
    pub false_call_estimate: f64,
    /// The genes' candidates that are called, or that pass and have a neighbour count above [`LARGE_SPOT_NEIGHBOURS`].
    pub tested_count: u64,
    /// For each round, the tested spots that match another dye better than their code's. Trailing zeros are omitted.
    pub disagreement_counts: Vec<u64>,
}

impl TileCalls {
    fn add_tested_spot(&mut self, disagreeing_rounds: u64) {
        self.tested_count += 1;
        let round_count = (u64::BITS - disagreeing_rounds.leading_zeros()) as usize;
        self.disagreement_counts.resize(self.disagreement_counts.len().max(round_count), 0);
        self.disagreement_counts
            .iter_mut()
            .zip(0..)
            .for_each(|(count, round)| *count += disagreeing_rounds >> round & 1);
    }
}

impl Task for CountCalls {
    const NAME: &str = "calls.count";
    type Broadcast = CallState;
    type Output = (CallCounts, Vec<TileCalls>);

    fn run_task(self, mut state: CallState, context: &TaskContext) -> Result<Self::Output> {
        release_row_buffers();
        let gene_count = state.experiment.gene_names.len();
        let code_count = gene_count + state.experiment.decoy_names.len();
        state.counts.expressed_decoys = self.find_expressed_decoys(&state, context)?;
        let (decoy_weight, counts) = (state.compute_decoy_weight(), &mut state.counts);
        (counts.candidate_counts, counts.call_counts) = (vec![0; code_count], vec![0; code_count]);
        let is_excluded = |code: usize| counts.expressed_decoys.binary_search(&code).is_ok();
        visit_candidates(context, &self.candidates, |candidate| {
            let code = candidate.gene as usize;
            counts.candidate_counts[code] += 1;
            if state.settings.accepts_spot(get_metrics(&candidate)) && !is_excluded(code) {
                counts.qualities.add_spot(candidate.quality, code >= gene_count);
            }
            Ok(())
        })?;
        counts.min_quality = match state.settings.quality {
            QualityRule::Fixed(quality) => quality,
            QualityRule::TargetFdr(rate) => counts.qualities.find_fdr_threshold(rate, decoy_weight),
            QualityRule::Default => counts.qualities.find_default_threshold(decoy_weight),
            QualityRule::DefaultWithoutDecoys => MAX_DEFAULT_QUALITY,
        };

        let mut tiles = vec![TileCalls::default(); state.experiment.tile_bounds.len()];
        visit_candidates(context, &self.candidates, |candidate| {
            let (code, metrics) = (candidate.gene as usize, get_metrics(&candidate));
            let passes = state.settings.accepts_spot(metrics);
            let is_called = passes && candidate.quality >= counts.min_quality;
            counts.call_counts[code] += u64::from(is_called);
            let Some(tile) = tiles.get_mut(candidate.tile as usize) else { return Ok(()) };
            if code >= gene_count {
                tile.decoy_call_count += u64::from(is_called && !is_excluded(code));
            } else if is_called || passes && metrics.neighbour_count > LARGE_SPOT_NEIGHBOURS {
                tile.call_count += u64::from(is_called);
                tile.add_tested_spot(candidate.disagreeing_rounds);
            }
            Ok(())
        })?;
        tiles.iter_mut().for_each(|tile| tile.false_call_estimate = tile.decoy_call_count as f64 * decoy_weight);
        Ok((state.counts, tiles))
    }
}

impl CountCalls {
    /// The codebook's own controls are never excluded, since the user states that no molecule has their codes.
    fn find_expressed_decoys(&self, state: &CallState, context: &TaskContext) -> Result<Vec<usize>> {
        let ExperimentSummary { gene_names, decoy_names, control_count, .. } = &state.experiment;
        let mut codes = vec![HighQualitySpots::default(); gene_names.len() + decoy_names.len()];
        visit_candidates(context, &self.candidates, |candidate| {
            codes[candidate.gene as usize].add_spot(candidate.quality);
            Ok(())
        })?;
        let (genes, decoys) = codes.split_at(gene_names.len());
        let indices = find_expressed_decoys(genes, decoys).into_iter().filter(|index| index >= control_count);
        Ok(indices.map(|index| genes.len() + index).collect())
    }
}

impl CallState {
    /// The number of genes per decoy, which scales decoy calls to an estimate of false gene calls.
    pub fn compute_decoy_weight(&self) -> f64 {
        let decoy_count = self.experiment.decoy_names.len() - self.counts.expressed_decoys.len();
        self.experiment.gene_names.len() as f64 / decoy_count.max(1) as f64
    }

    pub fn describe_expressed_decoys(&self) -> Option<String> {
        let ExperimentSummary { gene_names, decoy_names, decoy_codes, .. } = &self.experiment;
        let describe_decoy = |&code: &usize| {
            let index = code - gene_names.len();
            format!(
                "{} ({} spots)",
                decoy_codes.get(index).unwrap_or(&decoy_names[index]),
                self.counts.call_counts[code]
            )
        };
        format_name_notice(
            "the codebook may lack genes, because these unused codes have spots of high quality",
            &self.counts.expressed_decoys.iter().map(describe_decoy).collect::<Vec<_>>(),
        )
    }

    pub fn compute_totals(&self) -> CallTotals {
        let (genes, decoys) = self.counts.call_counts.split_at(self.experiment.gene_names.len());
        let (spot_count, decoy_spot_count) = (genes.iter().sum::<u64>(), decoys.iter().sum::<u64>());
        let excluded_count: u64 = self.counts.expressed_decoys.iter().map(|&code| self.counts.call_counts[code]).sum();
        let decoy_spot_count = decoy_spot_count - excluded_count;
        // The threshold lies just above a decoy, so without the pseudocount the estimate would be biased low.
        let rate = ((decoy_spot_count + 1) as f64 * self.compute_decoy_weight() / spot_count as f64).min(1.0);
        let CallThresholds { min_neighbours, min_intensity, min_score } = self.settings.thresholds;
        CallTotals {
            spot_count,
            candidate_count: self.counts.candidate_counts.iter().sum(),
            decoy_spot_count,
            false_call_rate: (spot_count > 0 && !decoys.is_empty()).then_some(rate),
            min_quality: self.counts.min_quality,
            min_neighbours,
            min_intensity,
            min_score,
        }
    }
}

/// Returns a notice if the totals suggest a problem with the experiment.
pub(super) fn diagnose_totals(totals: &CallTotals, rule: QualityRule) -> Option<String> {
    /// Real tissue stays well below this, so a higher rate suggests that the codebook does not match the images.
    const MAX_PLAUSIBLE_FDR: f64 = 0.25;
    const ADVICE: &str = "check the codebook, the order of the rounds and channels, and the registration";
    Some(match *totals {
        CallTotals { candidate_count: 0, .. } => {
            "no spots were found: no gene's code was detected in the images".into()
        }
        CallTotals { spot_count: 0, candidate_count, .. } => {
            format!("none of the {candidate_count} candidates meets the thresholds; if the images have spots, {ADVICE}")
        }
        CallTotals { false_call_rate: Some(rate), decoy_spot_count: 1.., .. } if rate > MAX_PLAUSIBLE_FDR => {
            format!("the decoys suggest that {:.0}% of the spots are false: {ADVICE}", 100.0 * rate)
        }
        CallTotals { min_quality, .. } if rule == QualityRule::Default && min_quality > MAX_DEFAULT_QUALITY => {
            format!("few spots have a higher quality than the decoys; if the images have many, {ADVICE}")
        }
        _ if rule == QualityRule::DefaultWithoutDecoys => {
            format!(
                "with no decoys, false calls cannot be estimated, and spots need a quality of {MAX_DEFAULT_QUALITY}"
            )
        }
        _ => return None,
    })
}
