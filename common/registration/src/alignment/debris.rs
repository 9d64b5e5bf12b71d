//! Finds debris that is stationary while the tissue moves. It would pull every shift towards zero.

use super::molecules::visit_groups;
use crate::detection::{ImageScan, Landmark};
use crate::point_grid::PointGrid;
use crate::statistics::compute_quantile;

const BRIGHT_QUANTILE: f32 = 0.7;
/// With fewer channels, debris cannot be told from a dye.
const MIN_CHANNEL_COUNT: usize = 3;
const MATCH_RADIUS: f32 = 1.0;
/// A clipped particle has maxima off its centre too.
const REMOVAL_RADIUS: f32 = 3.0;

/// The stored positions that are bright in most channels of two or more rounds.
pub struct Debris(PointGrid);

impl Debris {
    pub fn find_particles<'a>(rounds: impl Iterator<Item = &'a [ImageScan]>) -> Debris {
        let particles: Vec<Landmark> = rounds.flat_map(find_achromatic_spots).collect();
        let mut positions = Vec::new();
        visit_groups(&particles, 0, MATCH_RADIUS, |group| {
            positions.extend((group.len() > 1).then_some(particles[group[0]].position))
        });
        Debris(PointGrid::new(positions))
    }

    pub fn remove_landmarks(&self, scans: &mut [ImageScan]) {
        for scan in scans {
            scan.landmarks
                .retain(|landmark| self.0.find_nearest(landmark.position, REMOVAL_RADIUS, |_| true).is_none());
        }
    }
}

/// Returns the spots that are among the brightest in three quarters of a round's channels.
fn find_achromatic_spots(scans: &[ImageScan]) -> Vec<Landmark> {
    let select_bright = |scan: &ImageScan| {
        let threshold = compute_quantile(scan.landmarks.iter().map(|landmark| landmark.amplitude), BRIGHT_QUANTILE);
        Vec::from_iter(scan.landmarks.iter().copied().filter(|landmark| Some(landmark.amplitude) > threshold))
    };
    let (landmarks, mut spots) = (Vec::from_iter(scans.iter().flat_map(select_bright)), Vec::new());
    let min_count = (3 * scans.len()).div_ceil(4).max(MIN_CHANNEL_COUNT);
    visit_groups(&landmarks, 0, 2.0 * MATCH_RADIUS, |group| {
        spots.extend((group.len() >= min_count).then_some(landmarks[group[0]]))
    });
    spots
}
