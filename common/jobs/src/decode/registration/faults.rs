//! Compares the surveys of the tiles, to find the faults that decoding must allow for.

use std::collections::BTreeMap;

use ndarray::Array2;
use spotsne_formats::qc::QcFlag;
use spotsne_registration::{ImageStatistics, RoundStatus, compute_median};

use super::TileSurvey;
use crate::decode::state::DecodeState;

/// An image or round is compared only with ones that have this many spots.
const MIN_COMPARABLE_SPOT_COUNT: f32 = 30.0;
/// A blank image has less than this fraction of their spots, and a failed round this fraction of their signal.
const BLANK_SPOT_FRACTION: f32 = 0.03;
const FAILED_SIGNAL_FRACTION: f32 = 0.08;
/// An image that fewer genes use may be empty because they are not expressed.
const MIN_BLANK_GENE_COUNT: usize = 3;

pub fn correct_faults(state: &mut DecodeState, surveys: &mut [TileSurvey]) {
    reorder_rounds(state, surveys);
    rescale_bit_depths(state, surveys);
    let (genes, mut gene_counts) =
        (state.view_genes(), Array2::zeros((state.shape.round_count, state.shape.channel_count)));
    (0..genes.symbols.nrows()).flat_map(|gene| genes.iter_images(gene)).for_each(|image| gene_counts[image] += 1);
    for (tile_index, survey) in surveys.iter_mut().enumerate() {
        let stored_rounds = survey.round_order.clone().filter(|_| state.tiles[tile_index].is_reordered);
        let stored_rounds = stored_rounds.unwrap_or_else(|| (0..survey.rounds.len()).collect());
        for (round, (flag, channels)) in find_blank_images(survey, &stored_rounds, &gene_counts) {
            state.blank_images.extend(channels.iter().map(|&channel| (tile_index, round, channel)));
            let round = &mut survey.rounds[stored_rounds[round]];
            round.flags.push(flag);
            round.blank_channels = channels;
        }
    }
    state.saturation_levels = find_saturation_levels(state, surveys);
}

/// Reads a tile's rounds in the order that its spots suggest, provided that most tiles agree with the codebook.
fn reorder_rounds(state: &mut DecodeState, surveys: &mut [TileSurvey]) {
    let is_minority = 2 * surveys.iter().filter(|survey| survey.round_order.is_some()).count() <= surveys.len();
    for (tile, survey) in state.tiles.iter_mut().zip(surveys).filter(|(_, survey)| survey.round_order.is_some()) {
        tile.is_reordered = is_minority;
        survey.flags.push(QcFlag::RoundOrder);
    }
}

/// Scales the tiles of a rarer data type to the others' signal, since the conversion between the types is unknown.
fn rescale_bit_depths(state: &mut DecodeState, surveys: &mut [TileSurvey]) {
    /// Tissue alone can change a tile's signal by this factor.
    const MAX_NATURAL_RATIO: f32 = 3.0;
    let mut counts = BTreeMap::new();
    surveys.iter().for_each(|survey| *counts.entry(survey.sample_type).or_insert(0) += 1);
    let Some((common_type, _)) = counts.into_iter().max_by_key(|&(sample_type, count)| (count, sample_type.bit_count))
    else {
        return;
    };
    let measure_signal = |survey: &TileSurvey| {
        compute_median(survey.iter_images().map(|image| image.signal).filter(|&signal| signal > 0.0))
    };
    let common_signal =
        compute_median(surveys.iter().filter(|survey| survey.sample_type == common_type).filter_map(measure_signal));
    for (tile, survey) in state.tiles.iter_mut().zip(surveys).filter(|(_, survey)| survey.sample_type != common_type) {
        let gain = common_signal.zip(measure_signal(survey)).map_or(1.0, |(expected, signal)| expected / signal);
        if gain.max(1.0 / gain) > MAX_NATURAL_RATIO {
            tile.gain = gain;
            survey.flags.push(QcFlag::BitDepth);
        }
    }
}

/// Returns the reason and the channels for each of the codebook's rounds that has missing images.
fn find_blank_images(
    survey: &TileSurvey,
    stored_rounds: &[usize],
    gene_counts: &Array2<usize>,
) -> BTreeMap<usize, (QcFlag, Vec<usize>)> {
    let (round_count, channel_count) = gene_counts.dim();
    let get_image = |round: usize, channel: usize| &survey.rounds[stored_rounds[round]].analysis.channels[channel];
    // The median over the other rounds in which genes use the channel.
    let find_typical = |round: usize, channel: usize, measure: &dyn Fn(&ImageStatistics) -> f32| {
        let others = (0..round_count).filter(|&other| other != round && gene_counts[(other, channel)] > 0);
        compute_median(others.map(|other| measure(get_image(other, channel)))).unwrap_or(0.0)
    };
    let count_spots =
        |round| (0..channel_count).map(|channel| get_image(round, channel).estimate_spot_count()).sum::<f32>();
    let typical_spot_count = compute_median((0..round_count).map(count_spots)).unwrap_or(0.0);
    let find_blank_channels = |round: usize| {
        let used_channels = (0..channel_count).filter(|&channel| gene_counts[(round, channel)] > 0);
        let is_comparable = |&channel: &usize| {
            find_typical(round, channel, &ImageStatistics::estimate_spot_count) >= MIN_COMPARABLE_SPOT_COUNT
        };
        let is_faint = |channel| {
            get_image(round, channel).signal
                < FAILED_SIGNAL_FRACTION * find_typical(round, channel, &|image| image.signal)
        };
        let is_empty = typical_spot_count >= MIN_COMPARABLE_SPOT_COUNT
            && count_spots(round) < BLANK_SPOT_FRACTION * typical_spot_count;
        let has_failed = used_channels.clone().all(|channel| is_comparable(&channel) && is_faint(channel));
        if used_channels.clone().count() > 0 && (is_empty || has_failed) {
            return Some((QcFlag::BlankRound, (0..channel_count).collect()));
        }
        if survey.is_estimated && survey.rounds[stored_rounds[round]].analysis.status == RoundStatus::Unmatched {
            return Some((QcFlag::Unmatched, (0..channel_count).collect()));
        }
        let is_blank = |&channel: &usize| {
            let expected_count = find_typical(round, channel, &ImageStatistics::estimate_spot_count);
            gene_counts[(round, channel)] >= MIN_BLANK_GENE_COUNT
                && get_image(round, channel).estimate_spot_count() < BLANK_SPOT_FRACTION * expected_count
        };
        let channels = Vec::from_iter(used_channels.filter(is_comparable).filter(is_blank));
        (!channels.is_empty()).then_some((QcFlag::BlankImage, channels))
    };
    (0..round_count).filter_map(|round| Some((round, find_blank_channels(round)?))).collect()
}

/// A channel is clipped at its largest value if several spots of one image reach exactly that.
fn find_saturation_levels(state: &DecodeState, surveys: &[TileSurvey]) -> Vec<f32> {
    let find_level = |channel: usize| {
        let unscaled_surveys = surveys.iter().zip(&state.tiles).filter(|(_, tile)| tile.gain == 1.0);
        let images =
            unscaled_surveys.flat_map(|(survey, _)| &survey.rounds).map(|round| &round.analysis.channels[channel]);
        let brightest = images.max_by(|left, right| {
            left.max_value.total_cmp(&right.max_value).then(left.saturated_count.cmp(&right.saturated_count))
        });
        brightest.filter(|image| image.saturated_count > 0).map_or(f32::INFINITY, |image| image.max_value)
    };
    let levels: Vec<f32> = (0..state.shape.channel_count).map(find_level).collect();
    if levels.iter().any(|level| level.is_finite()) { levels } else { Vec::new() }
}

impl TileSurvey {
    fn iter_images(&self) -> impl Iterator<Item = &ImageStatistics> {
        self.rounds.iter().flat_map(|round| &round.analysis.channels)
    }
}
