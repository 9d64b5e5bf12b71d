//! Everything that is learned from one tile's images before they are decoded.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::alignment::{Bundle, BundleImage, BundleInput, Debris, RoundFit, Template, merge_channels};
use crate::detection::{Coverage, ImageScan, Landmark, scan_round};
use crate::transform::InverseTransform;
use crate::{HotPixels, ImageSource, ImageStatistics, ImageTransform, Layout, TileTransform, compute_median};

/// A round with fewer spots cannot be the reference, unless every round has fewer.
const MIN_REFERENCE_SPOT_COUNT: usize = 8;
/// A round with this many spots has failed if they match no other round's. With fewer, that can be chance.
const MIN_DECISIVE_SPOT_COUNT: usize = 60;
const MAX_REFERENCE_ATTEMPTS: usize = 3;
const MAX_WORD_COUNT: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RoundStatus {
    Registered,
    /// Its transform is the identity.
    TooFewSpots,
    /// It has many spots, but not those of the other rounds. Its transform is the identity.
    Unmatched,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundAnalysis {
    pub status: RoundStatus,
    /// The height of its cross-correlation with the reference, in standard deviations. The reference has none.
    pub peak_sigma: Option<f32>,
    /// The median distance, in pixels, from its registered spots to the same molecules in the other images.
    pub residual: Option<f32>,
    pub channels: Vec<ImageStatistics>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TileAnalysis {
    pub transform: TileTransform,
    pub hot_pixels: HotPixels,
    pub rounds: Vec<RoundAnalysis>,
    /// The `[y, x, z]` of the reference's spots in the output frame, in descending order of contrast.
    pub spots: Vec<[f32; 3]>,
    /// For bright molecules that are seen in every round, the brightest channel in each round.
    pub words: Vec<Vec<u8>>,
}

/// A round's scans, and its spots over all channels.
struct ScannedRound {
    round: usize,
    scans: Vec<ImageScan>,
    spots: Vec<Landmark>,
}

/// Registers the images of `source`. Displacements of less than `tolerance` pixels rms are left uncorrected.
pub fn analyse_tile<S: ImageSource>(source: &S, tolerance: f64) -> Result<TileAnalysis, S::Error> {
    let layout = source.get_layout();
    // The anchor comes first, since this is the order of preference for the reference.
    let order = layout.has_anchor.then_some(layout.round_count).into_iter().chain(0..layout.round_count);
    let get_coverage =
        |round| if (1..layout.round_count).contains(&round) { Coverage::Sampled } else { Coverage::Complete };
    let scans =
        order.clone().map(|round| scan_round(source, round, get_coverage(round))).collect::<Result<Vec<_>, _>>()?;
    let hot_pixels = HotPixels::confirm_candidates(source, 0, &scans[usize::from(layout.has_anchor)])?;
    let debris = Debris::find_particles(scans.iter().map(Vec::as_slice));
    let prepare_round = |(round, mut scans): (usize, Vec<ImageScan>)| {
        debris.remove_landmarks(&mut scans);
        ScannedRound { round, spots: merge_channels(&scans), scans }
    };
    let mut rounds = Vec::from_iter(order.zip(scans).map(prepare_round));

    let candidates =
        Vec::from_iter((0..rounds.len()).filter(|&index| rounds[index].spots.len() >= MIN_REFERENCE_SPOT_COUNT));
    let (mut reference, mut fits) = (0, vec![None; rounds.len()]);
    let count_fits = |fits: &[Option<RoundFit>]| fits.iter().flatten().count();
    for &candidate in candidates.iter().take(MAX_REFERENCE_ATTEMPTS) {
        let round = rounds[candidate].round;
        if get_coverage(round) == Coverage::Sampled {
            rounds[candidate] = prepare_round((round, scan_round(source, round, Coverage::Complete)?));
        }
        let candidate_fits = align_rounds(&rounds, candidate, &layout);
        if count_fits(&candidate_fits) > count_fits(&fits).max(1) {
            (reference, fits) = (candidate, candidate_fits);
        }
        if 2 * count_fits(&fits) > candidates.len() {
            break;
        }
    }

    let mut analysis = TileAnalysis {
        transform: TileTransform::create_identity(&layout),
        hot_pixels,
        rounds: Vec::new(),
        spots: rounds[reference].spots.iter().map(|spot| [spot.position[0], spot.position[1], spot.z]).collect(),
        words: Vec::new(),
    };
    for (index, (round, fit)) in rounds.iter().zip(&fits).enumerate().skip(usize::from(layout.has_anchor)) {
        let is_decisive = round.spots.len().min(rounds[reference].spots.len()) >= MIN_DECISIVE_SPOT_COUNT;
        let failure = if is_decisive { RoundStatus::Unmatched } else { RoundStatus::TooFewSpots };
        analysis.rounds.push(RoundAnalysis {
            status: if fit.is_some() { RoundStatus::Registered } else { failure },
            peak_sigma: fit.as_ref().filter(|_| index != reference).map(|fit| fit.peak_sigma),
            residual: None,
            channels: round.scans.iter().map(|scan| scan.compute_statistics(&layout)).collect(),
        });
    }
    if count_fits(&fits) > 1 {
        let order = [reference].into_iter().chain((0..rounds.len()).filter(|&index| index != reference));
        let inputs = order.filter_map(|index| {
            Some(BundleInput { round: rounds[index].round, scans: &rounds[index].scans, fit: fits[index].take()? })
        });
        let bundle = Bundle::fit_transforms(layout, inputs.collect());
        analysis.apply_bundle(&bundle, &layout, tolerance);
        if !analysis.transform.is_identity() {
            analysis.spots = map_spots(&bundle, &rounds[reference]);
        }
    }
    Ok(analysis)
}

/// Aligns each round with `reference`, or else with the rounds that were aligned, which hold more molecules.
fn align_rounds(rounds: &[ScannedRound], reference: usize, layout: &Layout) -> Vec<Option<RoundFit>> {
    let mut fits = vec![None; rounds.len()];
    fits[reference] = Some(RoundFit::default());
    let mut aligned_count = 0;
    while (aligned_count + 1..rounds.len()).contains(&fits.iter().flatten().count()) {
        aligned_count = fits.iter().flatten().count();
        let aligned_rounds = rounds.iter().zip(&fits).filter_map(|(round, fit)| Some((round, fit.as_ref()?)));
        let scans = Vec::from_iter(
            aligned_rounds.map(|(round, fit)| map_round(&round.spots, &fit.create_inverse(), fit.z_shift)),
        );
        let spots = if aligned_count == 1 { rounds[reference].spots.clone() } else { merge_channels(&scans) };
        let template = Template::new(spots, layout.get_size());
        let unaligned = fits.par_iter_mut().zip(rounds).filter(|(fit, _)| fit.is_none());
        unaligned.for_each(|(fit, round)| *fit = template.align_round(&round.spots));
    }
    fits
}

fn map_round(landmarks: &[Landmark], inverse: &InverseTransform, z_shift: f32) -> ImageScan {
    let map_landmark = |landmark: &Landmark| Landmark {
        position: inverse.map_position(landmark.position),
        z: landmark.z - z_shift,
        ..*landmark
    };
    ImageScan::from_landmarks(landmarks.iter().map(map_landmark).collect())
}

/// Returns the spots of the reference without their chromatic offsets.
fn map_spots(bundle: &Bundle, reference: &ScannedRound) -> Vec<[f32; 3]> {
    let scans = reference.scans.iter().zip(&bundle.images).map(|(scan, image)| {
        map_round(&scan.landmarks, &InverseTransform::new(image.transform.affine, None), image.transform.z_shift as f32)
    });
    merge_channels(&Vec::from_iter(scans)).iter().map(|spot| [spot.position[0], spot.position[1], spot.z]).collect()
}

impl TileAnalysis {
    fn apply_bundle(&mut self, bundle: &Bundle, layout: &Layout, tolerance: f64) {
        /// A displacement of this many tolerances is corrected even if it could be noise.
        const MAX_NOISE_FACTOR: f64 = 5.0;
        /// Among the many images of an aligned tile, one can exceed its threshold by chance, but not by this factor.
        const MIN_TILE_SIGNIFICANCE: f64 = 1.7;
        const Z_TOLERANCE: f64 = 0.1;
        for (round, analysis) in self.rounds.iter_mut().enumerate() {
            analysis.residual = bundle.compute_residual(round);
        }
        let frame_match_count = bundle.find_frame_image().match_count;
        let measure_significance = |image: &BundleImage| {
            // The standard error of 3 parameters on each axis, in this image and in the frame's.
            let variance_factor = 3.0 / (image.match_count + 1) as f64 + 3.0 / (frame_match_count + 1) as f64;
            let error = 1.2 * f64::from(self.rounds[image.id.round].residual.unwrap_or(1.0)) * variance_factor.sqrt();
            let threshold = (2.0 * error).clamp(tolerance, MAX_NOISE_FACTOR * tolerance);
            image.transform.affine.compute_rms_displacement(layout.get_size()) / threshold
        };
        let images = Vec::from_iter(bundle.images.iter().filter(|image| image.id != layout.get_anchor()));
        let significances = Vec::from_iter(images.iter().map(|image| measure_significance(image)));
        let is_misaligned = significances.iter().any(|&significance| significance > MIN_TILE_SIGNIFICANCE);
        for (image, significance) in images.into_iter().zip(significances) {
            let (ImageTransform { affine, z_shift }, warp) = (image.transform, bundle.get_warp(image));
            let transform = &mut self.transform.images[image.id.round * layout.channel_count + image.id.channel];
            if (is_misaligned && significance > 1.0) || warp.is_some() {
                transform.affine = affine;
            }
            transform.z_shift =
                if (z_shift - z_shift.round()).abs() < Z_TOLERANCE { z_shift.round() + 0.0 } else { z_shift };
            self.transform.warps[image.id.round] = warp.cloned();
        }
        self.read_words(bundle, layout);
    }

    fn read_words(&mut self, bundle: &Bundle, layout: &Layout) {
        let get_signal =
            |channel: usize| compute_median(self.rounds.iter().map(|round| round.channels[channel].signal));
        let signals: Vec<f32> = (0..layout.channel_count).map(|channel| get_signal(channel).unwrap_or(0.0)).collect();
        bundle.visit_molecules(|landmarks| {
            if self.words.len() == MAX_WORD_COUNT {
                return;
            }
            let mut brightest = vec![(0.0, 0); layout.round_count];
            for (image, amplitude) in landmarks.filter(|(image, _)| *image != layout.get_anchor()) {
                let relative_amplitude = amplitude / signals[image.channel].max(f32::MIN_POSITIVE);
                if relative_amplitude > brightest[image.round].0 {
                    brightest[image.round] = (relative_amplitude, image.channel as u8);
                }
            }
            if brightest.iter().all(|&(amplitude, _)| amplitude > 0.0) {
                self.words.push(brightest.iter().map(|&(_, channel)| channel).collect());
            }
        });
    }
}
