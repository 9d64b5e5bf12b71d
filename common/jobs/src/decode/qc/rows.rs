//! Builds the rows of `qc.csv`, and flags the outliers among them.

use spotsne_formats::qc::{QcFlag, QcRow};
use spotsne_registration::{RoundStatus, compute_median};

use crate::decode::registration::TileSurvey;
use crate::decode::state::DecodeState;
use crate::stages::calls::TileCalls;

/// In binned pixels. Aligned real tissue has residuals of 0.3 to 0.6.
const MAX_RESIDUAL: f32 = 1.0;
const MAX_SATURATED_FRACTION: f32 = 0.1;
const MIN_RELATIVE_SIGNAL: f32 = 0.25;
/// A fraction of fewer spots is too uncertain to flag.
const MIN_SPOT_COUNT: u64 = 50;

/// Returns a row for each tile and stored round, with what is known before decoding.
pub fn create_rows(state: &DecodeState, surveys: &[TileSurvey]) -> Vec<QcRow> {
    let rounds = surveys.iter().flat_map(|survey| survey.rounds.iter().filter(|_| survey.is_estimated));
    let needs_registration = rounds.into_iter().any(|round| round.shift.iter().any(|shift| shift.abs() > MAX_RESIDUAL));
    let mut rows = Vec::new();
    for (tile_index, (survey, tile)) in surveys.iter().zip(&state.tiles).enumerate() {
        let has_spots = survey.rounds.iter().any(|round| round.analysis.status == RoundStatus::Registered);
        for (round_index, round) in survey.rounds.iter().enumerate() {
            let (analysis, mut flags) = (&round.analysis, [round.flags.as_slice(), &survey.flags].concat());
            let brightest = analysis
                .channels
                .iter()
                .max_by(|left, right| left.signal.total_cmp(&right.signal))
                .copied()
                .unwrap_or_default();
            let spot_count: u32 = analysis.channels.iter().map(|image| image.landmark_count).sum();
            let saturated_count: u32 = analysis.channels.iter().map(|image| image.saturated_count).sum();
            let saturated_fraction = saturated_count as f32 / spot_count.max(1) as f32;
            let is_unregistered = analysis.status == RoundStatus::TooFewSpots && round.blank_channels.is_empty();
            let conditions = [
                (QcFlag::Unregistered, is_unregistered && needs_registration && (has_spots || spot_count > 3)),
                (QcFlag::HighResidual, analysis.residual > Some(MAX_RESIDUAL)),
                (QcFlag::Saturated, saturated_fraction > MAX_SATURATED_FRACTION),
            ];
            flags.extend(conditions.into_iter().filter_map(|(flag, holds)| holds.then_some(flag)));
            rows.push(QcRow {
                tile_index,
                round: round_index,
                shift: round.shift,
                rotation_degrees: round.rotation_degrees,
                warp: round.warp,
                residual: analysis.residual.map(|residual| residual * state.settings.binning as f32),
                peak_sigma: analysis.peak_sigma,
                signal: brightest.signal * tile.gain,
                noise: brightest.noise * tile.gain,
                saturated_fraction,
                origin_correction: [0, 1].map(|axis| (tile.origin[axis] - survey.geometry.origin[axis]) as f32),
                flags,
                ..QcRow::default()
            });
        }
    }
    flag_dim_rounds(&mut rows, state.shape.round_count);
    rows
}

/// Only registered rounds are compared, since a tile without tissue is not faulty.
fn flag_dim_rounds(rows: &mut [QcRow], round_count: usize) {
    for round in 0..round_count {
        let is_compared = |row: &QcRow| row.round == round && row.residual.is_some();
        let median = compute_median(rows.iter().filter(|row| is_compared(row)).map(|row| row.signal)).unwrap_or(0.0);
        for row in rows.iter_mut().filter(|row| is_compared(row) && row.flags.is_empty()) {
            row.flags.extend((row.signal < MIN_RELATIVE_SIGNAL * median).then_some(QcFlag::Dim));
        }
    }
}

pub fn add_call_counts(rows: &mut [QcRow], tiles: &[TileCalls], state: &DecodeState, surveys: &[TileSurvey]) {
    /// An outlier exceeds this multiple of the median, plus the following margin.
    const OUTLIER_FACTOR: f32 = 2.0;
    const OUTLIER_MARGIN: f32 = 0.1;
    const MIN_DECOY_CALL_COUNT: u64 = 5;
    let is_outlier = |value: Option<f32>, median: Option<f32>| {
        value.zip(median).is_some_and(|(value, median)| value > OUTLIER_FACTOR * median + OUTLIER_MARGIN)
    };
    let compute_decoy_rate = |calls: &TileCalls| {
        let has_estimate = calls.call_count > 0 && !state.experiment.decoy_names.is_empty();
        has_estimate.then(|| (calls.false_call_estimate / calls.call_count as f64).min(1.0) as f32)
    };
    // Negating selects the lower median, so that one of two tiles can be an outlier.
    let median_rate = compute_median(tiles.iter().filter_map(compute_decoy_rate).map(|rate| -rate)).map(|rate| -rate);
    for (tile_index, (rows, calls)) in rows.chunks_mut(state.shape.round_count).zip(tiles).enumerate() {
        let round_order = surveys[tile_index].round_order.as_ref().filter(|_| state.tiles[tile_index].is_reordered);
        let compute_mismatch = |round: usize| {
            let count = calls.disagreement_counts.get(round).copied().unwrap_or(0);
            (calls.tested_count > 0).then(|| count as f32 / calls.tested_count as f32)
        };
        let median_mismatch = compute_median((0..rows.len()).filter_map(compute_mismatch));
        for round in 0..rows.len() {
            let row = &mut rows[round_order.map_or(round, |order| order[round])];
            (row.call_count, row.decoy_rate) = (calls.call_count, compute_decoy_rate(calls));
            row.mismatched_fraction = compute_mismatch(round);
            if calls.tested_count >= MIN_SPOT_COUNT
                && row.flags.is_empty()
                && is_outlier(row.mismatched_fraction, median_mismatch)
            {
                row.flags.push(QcFlag::Mismatched);
            }
            if calls.decoy_call_count >= MIN_DECOY_CALL_COUNT && is_outlier(row.decoy_rate, median_rate) {
                row.flags.push(QcFlag::HighDecoyRate);
            }
        }
    }
}
