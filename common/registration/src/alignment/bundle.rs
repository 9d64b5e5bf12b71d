//! Refines the transforms of all images together with the positions of the molecules: a bundle adjustment.
//!
//! An image's displacement is the sum of its round's, its channel's and a small one of its own. So an image with few
//! spots borrows its transform from the others of its round and channel.

use std::ops::Range;

use super::affine_fit::{AffineSums, refine_affine, subtract_affine};
use super::image_offsets::find_image_offsets;
use super::molecules::visit_groups;
use super::warp_fit::{fit_warp_robustly, select_stiffness};
use super::{Correspondence, RoundFit};
use crate::detection::{ImageScan, Landmark};
use crate::statistics::{compute_cauchy_weights, compute_squared_distance, compute_weighted_mean};
use crate::transform::{InverseTransform, subtract_vectors};
use crate::{Affine, ImageId, ImageTransform, Layout, Warp, compute_median};

/// The radius within which landmarks are grouped in each pass, and its number of iterations.
const PASSES: [(f32, usize); 2] = [(2.5, 4), (1.5, 5)];
/// Prior standard deviations, in pixels at the tile's corners.
const ROUND_SIGMA: f32 = 10.0;
const CHANNEL_SIGMA: f32 = 3.0;
const IMAGE_SIGMA: f32 = 0.3;
/// A channel can define the output frame if this many of its landmarks are seen in other rounds.
const MIN_FRAME_MATCH_COUNT: usize = 20;

/// A registered round.
pub struct BundleInput<'a> {
    pub round: usize,
    pub scans: &'a [ImageScan],
    pub fit: RoundFit,
}

pub struct Bundle {
    layout: Layout,
    /// The first is the reference.
    rounds: Vec<RoundFit>,
    channels: Vec<Affine>,
    pub images: Vec<BundleImage>,
    landmarks: Vec<Landmark>,
    /// The index in `images` of each landmark.
    landmark_images: Vec<u32>,
    observations: Vec<Observation>,
    /// Ranges of `observations`. Each molecule is seen in at least two rounds.
    molecules: Vec<Range<usize>>,
}

pub struct BundleImage {
    pub id: ImageId,
    pub transform: ImageTransform,
    /// The number of its landmarks that are seen in another round.
    pub match_count: usize,
    /// The index in `Bundle::rounds`.
    round_index: usize,
}

struct Observation {
    landmark: Landmark,
    image: usize,
    weight: f32,
    /// The molecule's `[y, x]` and z in the output frame.
    position: [f32; 2],
    z: f32,
    squared_residual: f32,
}

impl Bundle {
    /// The first of `inputs` defines the output frame.
    pub fn fit_transforms(layout: Layout, inputs: Vec<BundleInput>) -> Bundle {
        let (mut images, mut ranges, mut landmarks, mut landmark_images) = (vec![], vec![], vec![], vec![]);
        for (round_index, BundleInput { round, scans, fit }) in inputs.iter().enumerate() {
            for (channel, scan) in scans.iter().enumerate() {
                ranges.push(landmarks.len()..landmarks.len() + scan.landmarks.len());
                landmarks.extend(&scan.landmarks);
                landmark_images.resize(landmarks.len(), images.len() as u32);
                let transform = ImageTransform { affine: fit.affine, z_shift: fit.z_shift.into() };
                images.push(BundleImage {
                    id: ImageId { round: *round, channel },
                    transform,
                    match_count: 0,
                    round_index,
                });
            }
        }
        let first = (0..inputs[0].scans.len()).rev().max_by_key(|&image| ranges[image].len()).unwrap_or(0);
        let mut bundle = Bundle {
            layout,
            rounds: inputs.into_iter().map(|input| input.fit).collect(),
            // The anchor has a channel of its own.
            channels: vec![Affine::default(); layout.channel_count + 1],
            images,
            landmarks,
            landmark_images,
            observations: Vec::new(),
            molecules: Vec::new(),
        };
        let offsets = find_image_offsets(&bundle.map_landmarks(), &ranges, first);
        for (image, offset) in bundle.images.iter_mut().zip(offsets) {
            let translation = Affine::from_translation(offset.map(|length| -f64::from(length)));
            image.transform.affine = image.transform.affine.compose_after(translation);
        }
        for (radius, iteration_count) in PASSES {
            bundle.group_molecules(radius);
            for _ in 0..iteration_count {
                bundle.locate_molecules();
                bundle.fit_images();
            }
            bundle.select_frame();
            bundle.fit_warps();
        }
        bundle.locate_molecules();
        bundle
    }

    pub fn get_warp(&self, image: &BundleImage) -> Option<&Warp> {
        self.rounds[image.round_index].warp.as_ref()
    }

    /// Returns the median distance of a round's landmarks from the mean of their molecule's other landmarks.
    pub fn compute_residual(&self, round: usize) -> Option<f32> {
        let observations =
            self.observations.iter().filter(|observation| self.images[observation.image].id.round == round);
        compute_median(observations.map(|observation| observation.squared_residual)).map(f32::sqrt)
    }

    /// Visits each molecule's landmarks, as their image and amplitude.
    pub fn visit_molecules(&self, mut visit: impl FnMut(&mut dyn Iterator<Item = (ImageId, f32)>)) {
        for range in &self.molecules {
            let observations = self.observations[range.clone()].iter();
            visit(
                &mut observations
                    .map(|observation| (self.images[observation.image].id, observation.landmark.amplitude)),
            );
        }
    }

    fn create_inverses(&self) -> Vec<InverseTransform<'_>> {
        self.images.iter().map(|image| InverseTransform::new(image.transform.affine, self.get_warp(image))).collect()
    }

    /// Returns the landmarks in the output frame.
    fn map_landmarks(&self) -> Vec<Landmark> {
        let inverses = self.create_inverses();
        let map_landmark = |(landmark, &image): (&Landmark, &u32)| Landmark {
            position: inverses[image as usize].map_position(landmark.position),
            z: landmark.z - self.images[image as usize].transform.z_shift as f32,
            ..*landmark
        };
        self.landmarks.iter().zip(&self.landmark_images).map(map_landmark).collect()
    }

    fn group_molecules(&mut self, radius: f32) {
        let mapped_landmarks = self.map_landmarks();
        let Bundle { images, landmarks, landmark_images, observations, molecules, .. } = self;
        observations.clear();
        molecules.clear();
        images.iter_mut().for_each(|image| image.match_count = 0);
        // Most of the reference's landmarks are in rows that no other round has scanned.
        let reference_count = landmark_images.partition_point(|&image| images[image as usize].round_index == 0);
        visit_groups(&mapped_landmarks, reference_count, radius, |group| {
            let get_round = |index: usize| images[landmark_images[index] as usize].round_index;
            if group.iter().all(|&index| get_round(index) == get_round(group[0])) {
                return;
            }
            molecules.push(observations.len()..observations.len() + group.len());
            for &index in group {
                let (landmark, image) = (landmarks[index], landmark_images[index] as usize);
                images[image].match_count += 1;
                let weight = landmark.compute_weight();
                observations.push(Observation {
                    landmark,
                    image,
                    weight,
                    position: [0.0; 2],
                    z: 0.0,
                    squared_residual: 0.0,
                });
            }
        });
    }

    /// Moves each molecule to the weighted mean of its landmarks, and updates the robust weights.
    fn locate_molecules(&mut self) {
        let mut observations = std::mem::take(&mut self.observations);
        let (inverses, mut normalised_residuals) = (self.create_inverses(), Vec::with_capacity(observations.len()));
        for range in &self.molecules {
            let (mut z_sum, mut z_weight_sum) = (0.0, 0.0);
            for observation in &mut observations[range.clone()] {
                observation.position = inverses[observation.image].map_position(observation.landmark.position);
                let z = observation.landmark.z - self.images[observation.image].transform.z_shift as f32;
                (z_sum, z_weight_sum) =
                    (z_sum + observation.get_z_weight() * z, z_weight_sum + observation.get_z_weight());
            }
            let positions =
                observations[range.clone()].iter().map(|observation| (observation.position, observation.weight));
            let (position, weight_sum) = compute_weighted_mean(positions).expect("weights are positive");
            for observation in &mut observations[range.clone()] {
                // This factor turns the distance from the mean into the distance from the mean of the others.
                let leverage = weight_sum / (weight_sum - observation.weight).max(1e-4);
                observation.squared_residual =
                    compute_squared_distance(observation.position, position) * leverage * leverage;
                (observation.position, observation.z) = (position, z_sum / z_weight_sum);
                normalised_residuals.push(observation.squared_residual * observation.landmark.compute_weight());
            }
        }
        for (observation, factor) in observations.iter_mut().zip(compute_cauchy_weights(&normalised_residuals)) {
            observation.weight = observation.landmark.compute_weight() * factor.max(1e-3);
        }
        self.observations = observations;
    }

    fn fit_images(&mut self) {
        const BACKFIT_ITERATION_COUNT: usize = 8;
        let (size, mut sums) = (self.layout.get_size(), vec![AffineSums::default(); self.images.len()]);
        let mut z_sums = vec![[0.0_f64; 2]; self.images.len()];
        for observation in &self.observations {
            let (mut pair, image) = (observation.create_correspondence(), &self.images[observation.image]);
            if let Some(warp) = self.get_warp(image) {
                pair.displacement = subtract_vectors(pair.displacement, warp.compute_displacement(pair.position));
            }
            sums[observation.image].add_correspondence(pair);
            z_sums[observation.image][0] +=
                f64::from(observation.get_z_weight() * (observation.landmark.z - observation.z));
            z_sums[observation.image][1] += f64::from(observation.get_z_weight());
        }
        // However many spots an image has, its own term limits what it says about its round and channel.
        let image_weight = f64::from(4.0 / (IMAGE_SIGMA * IMAGE_SIGMA));
        let factors: Vec<f64> =
            sums.iter().map(|sums| image_weight / (image_weight + sums.get_total_weight())).collect();
        let anchor = self.layout.get_anchor();
        let get_channel =
            |image: &BundleImage| if image.id == anchor { self.layout.channel_count } else { image.id.channel };
        let mut rounds: Vec<Affine> = self.rounds.iter().map(|round| round.affine).collect();
        let mut z_shifts = [vec![0.0; rounds.len()], vec![0.0; self.channels.len()]];
        for _ in 0..BACKFIT_ITERATION_COUNT {
            for level in 0..2 {
                let (terms, other_terms) =
                    if level == 0 { (&mut rounds, &self.channels) } else { (&mut self.channels, &rounds) };
                let mut totals = vec![(AffineSums::default(), [0.0; 2]); terms.len()];
                for (index, image) in self.images.iter().enumerate() {
                    let groups = [image.round_index, get_channel(image)];
                    let ((total, z_total), other) = (&mut totals[groups[level]], groups[1 - level]);
                    total.add_residuals(factors[index], &sums[index], other_terms[other]);
                    let [z_sum, z_weight] = z_sums[index];
                    *z_total = [z_total[0] + z_sum - z_weight * z_shifts[1 - level][other], z_total[1] + z_weight];
                }
                for (group, (total, [z_sum, z_weight])) in totals.into_iter().enumerate() {
                    let (expected, sigma, expected_z) = match level {
                        0 => (self.rounds[group].affine, ROUND_SIGMA, self.rounds[group].z_shift.into()),
                        _ => (Affine::default(), CHANNEL_SIGMA, 0.0),
                    };
                    terms[group] = total.with_prior(size, expected, sigma).solve_affine();
                    z_shifts[level][group] = (z_sum + expected_z) / (z_weight + 1.0);
                }
            }
        }
        for (image, sums) in self.images.iter_mut().zip(sums) {
            let channel = get_channel(image);
            let expected = rounds[image.round_index].add_scaled(1.0, self.channels[channel]);
            image.transform = ImageTransform {
                affine: sums.with_prior(size, expected, IMAGE_SIGMA).solve_affine(),
                z_shift: z_shifts[0][image.round_index] + z_shifts[1][channel],
            };
        }
    }

    /// Returns the image that defines the output frame: the reference's first channel with enough matches.
    pub fn find_frame_image(&self) -> &BundleImage {
        let count_matches = |reference: &&BundleImage| {
            let images = self.images.iter().filter(|image| image.id.channel == reference.id.channel);
            images.map(|image| image.match_count).sum::<usize>().min(MIN_FRAME_MATCH_COUNT)
        };
        let references = self.images.iter().filter(|image| image.round_index == 0);
        references.rev().max_by_key(count_matches).expect("the reference has an image")
    }

    fn select_frame(&mut self) {
        let frame = self.find_frame_image().transform;
        let inverse = frame.affine.compute_inverse();
        for BundleImage { transform, .. } in &mut self.images {
            *transform = ImageTransform {
                affine: transform.affine.compose_after(inverse),
                z_shift: transform.z_shift - frame.z_shift,
            };
        }
    }

    /// Refits each warp, and drops one that only reflected regional differences in the chromatic offsets.
    fn fit_warps(&mut self) {
        let size = self.layout.get_size();
        let refit_warp = |round_index: usize| {
            self.rounds[round_index].warp.as_ref()?;
            let residuals = self.list_warp_residuals(round_index);
            let affine = refine_affine(&residuals, Affine::default(), |sums| sums.solve_shrunk_affine(size));
            let stiffness = select_stiffness(&subtract_affine(&residuals, affine), size)?;
            Some(fit_warp_robustly(&residuals, size, stiffness))
        };
        let warps = Vec::from_iter((0..self.rounds.len()).map(refit_warp));
        self.rounds.iter_mut().zip(warps).for_each(|(round, warp)| round.warp = warp);
    }

    /// Returns what the affine maps leave unexplained in one round, with one entry for each molecule.
    fn list_warp_residuals(&self, round_index: usize) -> Vec<Correspondence> {
        /// An error that all warps share could never be corrected if the warped rounds located the molecules.
        const WARPED_ROUND_WEIGHT: f32 = 0.02;
        let inverses = self.create_inverses();
        let compute_residual = |range: &Range<usize>| {
            let observations = self.observations[range.clone()]
                .iter()
                .map(|observation| (observation, &self.images[observation.image]));
            let (position, position_weight) =
                compute_weighted_mean(observations.clone().filter(|(_, image)| image.round_index != round_index).map(
                    |(observation, image)| {
                        let factor = if self.get_warp(image).is_some() { WARPED_ROUND_WEIGHT } else { 1.0 };
                        (
                            inverses[observation.image].map_position(observation.landmark.position),
                            factor * observation.landmark.compute_weight(),
                        )
                    },
                ))?;
            let (displacement, weight) = compute_weighted_mean(
                observations.filter(|(_, image)| image.round_index == round_index).map(|(observation, image)| {
                    let expected = image.transform.affine.map_position(position);
                    (subtract_vectors(observation.landmark.position, expected), observation.landmark.compute_weight())
                }),
            )?;
            Some(Correspondence { position, displacement, weight: 1.0 / (1.0 / weight + 1.0 / position_weight) })
        };
        self.molecules.iter().filter_map(compute_residual).collect()
    }
}

impl Observation {
    fn create_correspondence(&self) -> Correspondence {
        let displacement = subtract_vectors(self.landmark.position, self.position);
        Correspondence { position: self.position, displacement, weight: self.weight }
    }

    fn get_z_weight(&self) -> f32 {
        if self.landmark.has_depth { self.weight } else { 0.005 * self.weight }
    }
}
