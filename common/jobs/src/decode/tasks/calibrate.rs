//! Estimates the channel norms, the bleed matrix and the gene efficiencies from a sample of patches.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Error, Result};
use spotsne_formats::phrases::format_name_notice;
use spotsne_omp::Preprocessing;
use spotsne_omp::calibration::{
    BleedQuality, BrightSpots, ChannelHistograms, EfficiencySums, NormMethod, Patch, estimate_bleed_matrix,
    estimate_dyes, find_anchor_spots, find_bright_spots,
};
use spotsne_runtime::{Task, TaskContext};

use super::context::DecodeContext;
use crate::decode::registration::TileReader;
use crate::decode::state::{DecodeState, view_matrix};
use crate::stages::omp::release_row_buffers;

/// Each depends on those before it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Quantity {
    ChannelNorms,
    BleedMatrix,
    Efficiency,
}

/// The fields of [`EfficiencySums`]: `sums` in row-major order, and `spot_counts`.
type EfficiencySample = (Vec<f64>, Vec<u64>);

/// Writes the statistics of `patches` from which `quantity` is estimated.
#[derive(Serialize, Deserialize)]
pub struct SamplePatches {
    pub quantity: Quantity,
    pub patches: Vec<Patch>,
}

impl Task for SamplePatches {
    const NAME: &str = "decode.sample";
    type Broadcast = DecodeState;
    type Output = ();

    fn run_task(self, state: DecodeState, context: &TaskContext) -> Result<()> {
        let decode = DecodeContext::new(state, context)?;
        match self.quantity {
            Quantity::ChannelNorms => context.append_value(&self.sample_histograms(&decode)?),
            Quantity::BleedMatrix => context.append_value(&self.sample_bright_spots(&decode)?),
            Quantity::Efficiency => context.append_value(&self.sample_efficiency(&decode)?),
        }
        .map(drop)
    }
}

impl SamplePatches {
    fn visit_patches(
        &self,
        decode: &DecodeContext,
        mut visit: impl FnMut(&TileReader, &Preprocessing, &Patch) -> Result<()>,
    ) -> Result<()> {
        for patches in self.patches.chunk_by(|left, right| left.tile_index == right.tile_index) {
            let tile = decode.open_tile(patches[0].tile_index)?;
            let preprocessing = decode.create_preprocessing(patches[0].tile_index);
            patches.iter().try_for_each(|patch| visit(&tile, &preprocessing, patch))?;
        }
        Ok(())
    }

    fn sample_histograms(&self, decode: &DecodeContext) -> Result<ChannelHistograms> {
        let (state, method) = (&decode.state, select_norm_method(&decode.state));
        let mut histograms = ChannelHistograms::new(state.shape.channel_count);
        self.visit_patches(decode, |tile, preprocessing, patch| {
            histograms.add_patch(tile, preprocessing, patch, state.stored_layout.has_anchor, method)
        })?;
        Ok(histograms)
    }

    fn sample_bright_spots(&self, decode: &DecodeContext) -> Result<BrightSpots> {
        let (round_count, mut spots) = (decode.state.view_genes().count_labelled_rounds(), BrightSpots::default());
        self.visit_patches(decode, |tile, preprocessing, patch| {
            let patch_spots = if decode.state.stored_layout.has_anchor {
                find_anchor_spots(tile, preprocessing, patch, decode.state.anchor_threshold)?
            } else {
                find_bright_spots(tile, preprocessing, patch, round_count, select_norm_method(&decode.state))?
            };
            merge_bright_spots(&mut spots, patch_spots);
            Ok(())
        })?;
        Ok(spots)
    }

    fn sample_efficiency(&self, decode: &DecodeContext) -> Result<EfficiencySample> {
        let gene_count = decode.state.experiment.gene_names.len();
        let model = decode.create_model(gene_count, &[])?;
        // A missing image would lower the estimates, which matters only if other tiles have it.
        let has_complete_tile =
            (0..decode.state.tile_count()).any(|tile| decode.state.list_missing_indices(tile).is_empty());
        let mut sums = EfficiencySums::new(gene_count, decode.state.shape.round_count);
        self.visit_patches(decode, |tile, preprocessing, patch| {
            let is_skipped = has_complete_tile && !preprocessing.missing_indices.is_empty();
            if is_skipped { Ok(()) } else { sums.add_patch(tile, preprocessing, patch, &model) }
        })?;
        Ok((sums.sums.into_iter().collect(), sums.spot_counts))
    }
}

fn select_norm_method(state: &DecodeState) -> NormMethod {
    if state.settings.original { NormMethod::Original } else { NormMethod::Robust }
}

/// Combines the blobs of [`SamplePatches`] in order. Returns the state with `quantity` set, and notices.
#[derive(Serialize, Deserialize)]
pub struct EstimateQuantity {
    pub quantity: Quantity,
    pub samples: Vec<BlobRange>,
}

impl Task for EstimateQuantity {
    const NAME: &str = "decode.estimate";
    type Broadcast = DecodeState;
    type Output = (DecodeState, Vec<String>);

    fn run_task(self, state: DecodeState, context: &TaskContext) -> Result<Self::Output> {
        let decode = DecodeContext::new(state, context)?;
        let (channel_names, mut state) = (decode.get_channel_names(), decode.state);
        let notices = match self.quantity {
            Quantity::ChannelNorms => {
                Vec::from_iter(set_channel_norms(&mut state, context.read_values(&self.samples)?, channel_names))
            }
            Quantity::BleedMatrix => {
                release_row_buffers();
                set_bleed_matrix(&mut state, context.read_values(&self.samples)?, channel_names)?
            }
            Quantity::Efficiency => Vec::from_iter(set_efficiency(&mut state, context.read_values(&self.samples)?)),
        };
        Ok((state, notices))
    }
}

fn set_channel_norms(state: &mut DecodeState, samples: Vec<ChannelHistograms>, names: Vec<String>) -> Option<String> {
    let mut total = ChannelHistograms::new(state.shape.channel_count);
    for sample in samples {
        total.channels.iter_mut().zip(&sample.channels).for_each(|(total, histogram)| total.merge(histogram));
        total.anchor.merge(&sample.anchor);
        let magnitudes = total.max_raw_magnitudes.iter_mut().zip(sample.max_raw_magnitudes);
        magnitudes.for_each(|(max, magnitude)| *max = max.max(magnitude));
    }
    state.channel_norms = total.compute_norms(select_norm_method(state));
    state.min_channel_norms = total.compute_min_norms();
    state.anchor_threshold = total.compute_anchor_threshold();

    let channels = names.into_iter().zip(&state.channel_norms);
    let dead_channels: Vec<String> = channels.filter(|(_, norm)| **norm == 0.0).map(|(name, _)| name).collect();
    if dead_channels.len() == total.channels.len() {
        return Some("the images are blank: no channel has any signal".into());
    }
    format_name_notice(
        "these channels are dead, with no signal, and genes that use them may be missed or confused",
        &dead_channels,
    )
}

fn merge_bright_spots(total: &mut BrightSpots, spots: BrightSpots) {
    total.isolated.extend(spots.isolated);
    total.crowded.extend(spots.crowded);
}

fn set_bleed_matrix(state: &mut DecodeState, samples: Vec<BrightSpots>, names: Vec<String>) -> Result<Vec<String>> {
    let mut spots = BrightSpots::default();
    samples.into_iter().for_each(|sample| merge_bright_spots(&mut spots, sample));
    // A channel that no code uses has no dye to estimate.
    let is_used = state.view_genes().find_used_images(names.len());
    let has_dye =
        |(channel, &norm): (usize, &f32)| norm > 0.0 && is_used.column(channel).iter().any(|&is_used| is_used);
    let is_active: Vec<bool> = state.channel_norms.iter().enumerate().map(has_dye).collect();
    let mut dark_notice = None;
    let (bleed, defaulted_dyes) = if state.settings.original {
        let estimate = estimate_bleed_matrix(&spots, &is_active);
        (estimate.matrix, if let BleedQuality::Defaulted(dyes) = estimate.quality { dyes } else { Vec::new() })
    } else {
        let norms = state.min_channel_norms.iter().zip(&state.channel_norms);
        let min_factors: Vec<f32> = norms.map(|(min, &norm)| if norm > 0.0 { min / norm } else { 1.0 }).collect();
        let estimate = estimate_dyes(&spots, state.view_genes(), &is_active, &min_factors);
        if let Some(order) = estimate.round_order {
            let problem =
                format!("the spots match the codebook only if the rounds are in the order {order:?} (counting from 0)");
            return Err(Error::bad_input(problem).with_hint("reorder `rounds`, or list this order in `use_rounds`"));
        }
        state.channel_norms.iter_mut().zip(estimate.norm_factors).for_each(|(norm, factor)| *norm *= factor);
        dark_notice = estimate.dark_dye.map(|dye| {
            format!("the spots have no dye where the codes use channel {}, so it is decoded as a dark base", names[dye])
        });
        (estimate.bleed, estimate.defaulted_dyes)
    };
    state.bleed_matrix = bleed.iter().copied().collect();

    let describe_displaced_dye = |dye: usize| {
        let brightest = (0..names.len()).max_by(|&a, &b| bleed[(dye, a)].total_cmp(&bleed[(dye, b)]))?;
        (bleed[(dye, brightest)] > bleed[(dye, dye)]).then(|| format!("{} in {}", names[dye], names[brightest]))
    };
    let displaced = format_name_notice(
        "these dyes are brightest in another channel; if that is unexpected, check the channel order and `bases`",
        &(0..names.len()).filter_map(describe_displaced_dye).collect::<Vec<_>>(),
    );
    let defaulted = format_name_notice(
        "too few spots were found to estimate these channels' dyes, so they are assumed not to bleed",
        &defaulted_dyes.iter().map(|&dye| names[dye].clone()).collect::<Vec<_>>(),
    );
    Ok([dark_notice, displaced, defaulted].into_iter().flatten().collect())
}

fn set_efficiency(state: &mut DecodeState, samples: Vec<EfficiencySample>) -> Option<String> {
    let (gene_names, round_count) = (&state.experiment.gene_names, state.shape.round_count);
    let mut total = EfficiencySums::new(gene_names.len(), round_count);
    for (sums, spot_counts) in samples {
        total.sums += &view_matrix(&sums, round_count);
        total.spot_counts.iter_mut().zip(spot_counts).for_each(|(total, count)| *total += count);
    }
    state.efficiency = total.compute_efficiency().into_iter().collect();
    let defaulted_genes = (0..gene_names.len()).filter(|&gene| !total.has_estimate(gene));
    let names: Vec<String> = defaulted_genes.map(|gene| gene_names[gene].clone()).collect();
    format_name_notice("genes with too few unambiguous spots keep efficiencies of 1", &names)
}
