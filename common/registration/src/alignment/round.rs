//! Aligns the spots of one round with a template, starting from any shift.
//!
//! A vote finds the translation of a small seed region. The fitted region then doubles until it covers the tile, so
//! that rotation and scale never move a spot beyond the search radius (Stewart, Tsai and Roysam, 2003).

use super::Correspondence;
use super::affine_fit::{refine_affine, subtract_affine};
use super::molecules::MAX_Z_DISTANCE;
use super::patches::{match_patch, partition_points};
use super::voting::{OffsetHistogram, OffsetPeak};
use super::warp_fit::{fit_warp_robustly, select_stiffness};
use crate::detection::Landmark;
use crate::point_grid::PointGrid;
use crate::statistics::{compute_poisson_sigma, compute_squared_distance};
use crate::transform::{InverseTransform, subtract_vectors};
use crate::{Affine, Warp, compute_median};

const SEED_POINT_COUNT: usize = 96;
/// The centres of the seed regions, as fractions of the tile's size.
const SEED_CENTRES: [[f32; 2]; 5] = [[0.5, 0.5], [0.25, 0.25], [0.75, 0.75], [0.25, 0.75], [0.75, 0.25]];
/// Most shifts are within the first radius, which is much cheaper to search.
const NARROW_VOTE_RADIUS: f32 = 48.0;
const MAX_VOTE_RADIUS: f32 = 512.0;
/// The rotations that are tried, in degrees, if a translation alone finds no convincing peak.
const SEED_ROTATIONS: [f64; 9] = [0.0, 0.6, -0.6, 1.5, -1.5, 2.5, -2.5, 4.0, -4.0];
/// A peak with this fraction of the seed's points cannot be due to stationary dust, and ends the search.
const DECISIVE_FRACTION: f32 = 0.3;
const DECISIVE_SIGMA: f32 = 9.0;
const SEARCH_RADIUS: f32 = 9.0;
/// The significance of the matches over the whole tile, below which the round is not registered.
const MIN_PEAK_SIGMA: f32 = 6.0;

/// The spots to which rounds are aligned, in the output frame.
pub struct Template {
    landmarks: Vec<Landmark>,
    grid: PointGrid,
    size: [usize; 2],
}

#[derive(Clone, Debug, Default)]
pub struct RoundFit {
    pub affine: Affine,
    pub warp: Option<Warp>,
    pub z_shift: f32,
    /// The height of the cross-correlation at the fitted transform, in standard deviations above its surroundings.
    pub peak_sigma: f32,
}

impl RoundFit {
    pub fn create_inverse(&self) -> InverseTransform<'_> {
        InverseTransform::new(self.affine, self.warp.as_ref())
    }
}

struct Seed {
    centre: [f32; 2],
    radius: f32,
    affine: Affine,
    peak: OffsetPeak,
}

impl Template {
    pub fn new(landmarks: Vec<Landmark>, size: [usize; 2]) -> Template {
        Template { grid: PointGrid::new(landmarks.iter().map(|landmark| landmark.position)), landmarks, size }
    }

    /// Returns `None` if no transform aligns a significant number of `spots`, which are in descending order of contrast.
    pub fn align_round(&self, spots: &[Landmark]) -> Option<RoundFit> {
        let seed = self.find_seed(spots)?;
        let mut spots = spots.to_vec();
        let lengths = partition_points(&mut spots, &|spot| spot.position);
        let mut remaining = spots.as_slice();
        let patches: Vec<&[Landmark]> = lengths.iter().filter_map(|&length| remaining.split_off(..length)).collect();

        let mut fit = RoundFit { affine: seed.affine, ..RoundFit::default() };
        fit.z_shift = self.estimate_z_shift(&spots, &seed);
        let mut radius = seed.radius.max(16.0);
        loop {
            let is_near = |spot: &Landmark| compute_squared_distance(spot.position, seed.centre) <= radius * radius;
            let near_patches: Vec<_> = patches.iter().copied().filter(|patch| patch.iter().any(is_near)).collect();
            let pairs = self.match_patches(&near_patches, &fit, SEARCH_RADIUS);
            fit.affine = refine_affine(&pairs, fit.affine, |sums| sums.solve_similarity(1e5));
            if near_patches.len() == patches.len() {
                break;
            }
            radius *= 2.0;
        }
        let mut pairs = self.match_patches(&patches, &fit, SEARCH_RADIUS);
        fit.affine = refine_affine(&pairs, fit.affine, |sums| sums.solve_shrunk_affine(self.size));
        // Each warp brings more patches into agreement, which may justify a more flexible one.
        for search_radius in [6.0, 0.0] {
            let residuals = subtract_affine(&pairs, fit.affine);
            let Some(stiffness) = select_stiffness(&residuals, self.size) else { break };
            fit.warp = Some(fit_warp_robustly(&residuals, self.size, stiffness));
            if search_radius > 0.0 {
                pairs = self.match_patches(&patches, &fit, search_radius);
            }
        }
        fit.peak_sigma = self.measure_peak(&spots, &fit);
        (fit.peak_sigma >= MIN_PEAK_SIGMA).then_some(fit)
    }

    fn find_seed(&self, spots: &[Landmark]) -> Option<Seed> {
        let wide_radius = (self.size[0].min(self.size[1]) as f32 / 2.0).min(MAX_VOTE_RADIUS);
        let bright_spots = &spots[..(spots.len() / 2).max(2 * SEED_POINT_COUNT).min(spots.len())];
        let searches = SEED_ROTATIONS.into_iter().map(|degrees| (wide_radius, degrees));
        let mut best: Option<Seed> = None;
        for (radius, degrees) in [(NARROW_VOTE_RADIUS.min(wide_radius), 0.0)].into_iter().chain(searches) {
            if degrees != 0.0 && best.as_ref().is_some_and(|seed| seed.peak.sigma >= DECISIVE_SIGMA) {
                break;
            }
            for fractions in SEED_CENTRES {
                let centre = [0, 1].map(|axis| fractions[axis] * self.size[axis] as f32);
                let Some(seed) = self.vote_seed(bright_spots, centre, radius, degrees) else { continue };
                if seed.peak.excess >= DECISIVE_FRACTION * SEED_POINT_COUNT.min(spots.len()) as f32 {
                    return Some(seed);
                }
                best = best.filter(|best| best.peak.sigma >= seed.peak.sigma).or(Some(seed));
            }
        }
        best
    }

    fn vote_seed(&self, spots: &[Landmark], centre: [f32; 2], vote_radius: f32, degrees: f64) -> Option<Seed> {
        let mut by_distance: Vec<(u32, usize)> = (spots.iter().enumerate())
            .map(|(index, spot)| (compute_squared_distance(spot.position, centre).to_bits(), index))
            .collect();
        by_distance.sort_unstable();
        by_distance.truncate(SEED_POINT_COUNT);
        let ((sine, cosine), [y, x]) = (libm::sincos(degrees.to_radians()), centre.map(f64::from));
        let rotation = Affine::from_matrix([[cosine, -sine, 0.0], [sine, cosine, 0.0]]);
        let rotation =
            Affine::from_translation([y, x]).compose_after(rotation.compose_after(Affine::from_translation([-y, -x])));
        let mut histogram = OffsetHistogram::new(vote_radius);
        for &(_, index) in &by_distance {
            let position = rotation.map_position(spots[index].position);
            self.grid.visit_square(position, vote_radius, |_, offset| histogram.add_offset(offset));
        }
        let peak = histogram.find_peak()?;
        let affine = Affine::from_translation(peak.offset.map(f64::from)).compose_after(rotation).compute_inverse();
        Some(Seed { centre, radius: f32::from_bits(by_distance.last()?.0).sqrt(), affine, peak })
    }

    /// Returns the mode of the z differences of the seed's pairs.
    fn estimate_z_shift(&self, spots: &[Landmark], seed: &Seed) -> f32 {
        let (inverse, mut differences) = (seed.affine.compute_inverse(), Vec::new());
        let is_in_seed =
            |spot: &&Landmark| compute_squared_distance(spot.position, seed.centre).sqrt() <= seed.radius + 1.0;
        for spot in spots.iter().filter(is_in_seed) {
            let position = inverse.map_position(spot.position);
            self.grid.visit_square(position, 2.0, |other, _| differences.push(spot.z - self.landmarks[other].z));
        }
        let select_near = |centre: f32| differences.iter().copied().filter(move |other| (other - centre).abs() < 1.0);
        let mode = differences.iter().copied().max_by_key(|&difference| select_near(difference).count());
        mode.and_then(|mode| compute_median(select_near(mode))).unwrap_or(0.0)
    }

    fn is_at_same_depth(&self, spot: &Landmark, other: usize, fit: &RoundFit) -> bool {
        (spot.z - fit.z_shift - self.landmarks[other].z).abs() < MAX_Z_DISTANCE
    }

    fn match_patches(&self, patches: &[&[Landmark]], fit: &RoundFit, search_radius: f32) -> Vec<Correspondence> {
        let (inverse, mut correspondences) = (fit.create_inverse(), Vec::new());
        for patch in patches {
            let positions = patch.iter().map(|spot| inverse.map_position(spot.position));
            let is_compatible = |index: usize, other| self.is_at_same_depth(&patch[index], other, fit);
            for (index, other) in match_patch(positions, &self.grid, search_radius, is_compatible) {
                let (spot, other) = (&patch[index], &self.landmarks[other]);
                correspondences.push(Correspondence {
                    position: other.position,
                    displacement: subtract_vectors(spot.position, other.position),
                    weight: 1.0 / (1.0 / spot.compute_weight() + 1.0 / other.compute_weight()),
                });
            }
        }
        correspondences
    }

    /// Compares the number of pairs at an offset of about zero with the number in a ring around it.
    fn measure_peak(&self, spots: &[Landmark], fit: &RoundFit) -> f32 {
        const RADII: [f32; 3] = [1.5, 4.0, 8.0];
        let [peak_area, inner_area, outer_area] = RADII.map(|radius| radius * radius);
        let (inverse, mut peak_count, mut ring_count) = (fit.create_inverse(), 0.0, 1.0);
        for spot in spots {
            self.grid.visit_square(inverse.map_position(spot.position), RADII[2], |other, [y, x]| {
                if self.is_at_same_depth(spot, other, fit) {
                    peak_count += f32::from(y * y + x * x < peak_area);
                    ring_count += f32::from((inner_area..outer_area).contains(&(y * y + x * x)));
                }
            });
        }
        compute_poisson_sigma(peak_count, ring_count * peak_area / (outer_area - inner_area))
    }
}
