//! Chooses one channel for each of a cytometer's detectors, and leaves out the detectors that measure no marker.

use std::collections::BTreeMap;

use super::keywords::ParsedName;
use super::kind::TableKind;
use super::matching::MatchedTable;
use super::names::Pulse;
use super::roles::{Candidate, Decision, exclude_where, iter_features};
use crate::table::Role;

/// Elements of the argon, the water, the beads and the intercalator, to which no antibody is conjugated.
const BACKGROUND_ELEMENTS: &[&str] =
    &["ar", "ba", "br", "cs", "hg", "ir", "kr", "os", "pb", "rb", "sn", "sr", "tl", "xe"];
/// A detector that is named after one of these measures it without an antibody.
const REPORTER_PROTEINS: &[&str] = &["bfp", "cfp", "cherry", "gfp", "rfp", "tomato", "yfp"];
/// A channel is on an unusable scale if more than this fraction of its events have one value.
const MAX_MODE_FRACTION: f64 = 0.5;

pub fn assign_detector_roles(table: &MatchedTable, candidates: &mut [Candidate], kind: TableKind) {
    if kind == TableKind::Mass {
        exclude_unused_metals(candidates);
    } else {
        exclude_duplicate_channels(table, candidates);
        exclude_raw_detectors(table, candidates);
    }
}

fn exclude_unused_metals(candidates: &mut [Candidate]) {
    exclude_where(candidates, |it| {
        it.name.names_non_antibody().then_some((Role::QualityControl, "it measures DNA, barcodes, beads or background"))
    });
    let has_antibodies =
        iter_features(candidates).any(|it| it.name.channel.isotope.is_some() && !it.name.channel.marker.is_empty());
    exclude_where(candidates, |Candidate { name, .. }| {
        let isotope = name.channel.isotope.as_ref().filter(|_| name.channel.marker.is_empty())?;
        (has_antibodies || BACKGROUND_ELEMENTS.contains(&isotope.element.as_str()))
            .then_some((Role::Unused, "its metal has no antibody"))
    });
}

fn exclude_duplicate_channels(table: &MatchedTable, candidates: &mut [Candidate]) {
    let mut detectors: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (index, candidate) in candidates.iter().enumerate() {
        detectors.entry(candidate.name.channel.detector.clone()).or_default().push(index);
    }
    for indices in detectors.values() {
        // Viability may be named on only one of a detector's channels.
        let is_viability = |&index: &usize| candidates[index].name.names_viability();
        let shared_exclusion =
            indices.iter().copied().find(is_viability).and_then(|index| candidates[index].exclusion.clone());
        let rank_channel = |&index: &usize| {
            let Candidate { column, name, statistics, .. } = &candidates[index];
            let channel = &name.channel;
            let stored = &table.columns[*column].channel;
            (
                channel.pulse != Pulse::Width,
                statistics.distribution.get_mode_fraction() <= MAX_MODE_FRACTION,
                channel.is_compensated,
                !channel.marker.is_empty(),
                stored.has_spillover,
                stored.is_log_amplified || channel.is_logarithmic == Some(true),
                channel.pulse,
                std::cmp::Reverse(index),
            )
        };
        let remaining = indices.iter().copied().filter(|&index| candidates[index].exclusion.is_none());
        let Some(best) = remaining.max_by_key(rank_channel) else { continue };
        let (best_channel, best_name) =
            (candidates[best].name.channel.clone(), &table.columns[candidates[best].column].name);
        let mut inherited_marker = None;
        for &index in indices {
            let candidate = &mut candidates[index];
            let channel = &candidate.name.channel;
            let is_same_measurement = (channel.pulse, channel.is_logarithmic, channel.is_compensated)
                == (best_channel.pulse, best_channel.is_logarithmic, best_channel.is_compensated);
            if candidate.exclusion.is_some() {
                continue;
            } else if shared_exclusion.is_some() {
                candidate.exclusion = shared_exclusion.clone();
            } else if channel.pulse == Pulse::Width {
                candidate.exclusion = Some(Decision::new(Role::QualityControl, "it measures the width of a pulse"));
            } else if !is_same_measurement {
                inherited_marker =
                    inherited_marker.or(Some(channel.marker.clone()).filter(|marker| !marker.is_empty()));
                candidate.exclusion =
                    Some(Decision::new(Role::Duplicate, format!("{best_name} measures the same detector")));
            }
        }
        if best_channel.marker.is_empty() {
            candidates[best].name.channel.marker = inherited_marker.unwrap_or_default();
        }
    }
}

fn exclude_raw_detectors(table: &MatchedTable, candidates: &mut [Candidate]) {
    if iter_features(candidates).any(|it| table.columns[it.column].channel.is_unmixed) {
        exclude_where(candidates, |it| {
            table.columns[it.column]
                .channel
                .is_raw_detector
                .then_some((Role::Duplicate, "the file also has unmixed channels"))
        });
    }
}

pub fn exclude_unlabelled_channels(candidates: &mut [Candidate]) {
    // Where only a few channels have a marker, the operator named some and left the others to their dyes' names.
    let is_majority = |test: &dyn Fn(&ParsedName) -> bool| {
        let count = iter_features(candidates).filter(|it| test(&it.name)).count();
        count >= 4 && 3 * count >= 2 * iter_features(candidates).count()
    };
    let is_labelled = |name: &ParsedName| !name.channel.marker.is_empty() || name.names_antigen();
    let (most_are_labelled, most_have_markers) =
        (is_majority(&is_labelled), is_majority(&|it| !it.channel.marker.is_empty()));
    exclude_where(candidates, |Candidate { name, .. }| {
        // Beside columns that are named after antigens, a name without a pulse may be a marker's too.
        let is_unlabelled =
            !is_labelled(name) && (most_have_markers || most_are_labelled && name.channel.pulse != Pulse::Unspecified);
        let is_reporter = REPORTER_PROTEINS.iter().any(|protein| name.normalised.contains(protein));
        (is_unlabelled && !is_reporter).then_some((Role::Unused, "it has no marker, and most channels have one"))
    });
}
