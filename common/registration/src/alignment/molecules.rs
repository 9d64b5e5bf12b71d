//! Groups the landmarks that are images of one molecule.

use std::cmp::Reverse;

use crate::detection::{ImageScan, Landmark};
use crate::point_grid::PointGrid;

/// Landmarks that are farther apart along z, in planes, are different molecules.
pub const MAX_Z_DISTANCE: f32 = 2.5;

/// Clusters greedily in descending order of contrast. Each group is a list of indices that starts with its centre.
///
/// Only the landmarks from `first_centre` on can be centres.
pub fn visit_groups(landmarks: &[Landmark], first_centre: usize, radius: f32, mut visit: impl FnMut(&[usize])) {
    let grid = PointGrid::new(landmarks.iter().map(|landmark| landmark.position));
    let mut order: Vec<_> = (0..)
        .zip(landmarks)
        .skip(first_centre)
        .map(|(index, landmark)| (Reverse(landmark.contrast.to_bits()), index))
        .collect();
    order.sort_unstable();
    let (mut is_grouped, mut group) = (vec![false; landmarks.len()], Vec::new());
    for first in order.into_iter().map(|(_, index): (_, u32)| index as usize) {
        if std::mem::replace(&mut is_grouped[first], true) {
            continue;
        }
        group.clear();
        group.push(first);
        grid.visit_square(landmarks[first].position, radius, |index, [y, x]| {
            let is_near =
                y * y + x * x < radius * radius && (landmarks[index].z - landmarks[first].z).abs() < MAX_Z_DISTANCE;
            if is_near && !std::mem::replace(&mut is_grouped[index], true) {
                group.push(index);
            }
        });
        visit(&group);
    }
}

/// Returns one landmark for each spot of a round, in descending order of contrast.
pub fn merge_channels(scans: &[ImageScan]) -> Vec<Landmark> {
    const RADIUS: f32 = 2.0;
    let landmarks: Vec<Landmark> = scans.iter().flat_map(|scan| &scan.landmarks).copied().collect();
    let mut merged = Vec::new();
    visit_groups(&landmarks, 0, RADIUS, |group| merged.push(landmarks[group[0]]));
    merged
}
