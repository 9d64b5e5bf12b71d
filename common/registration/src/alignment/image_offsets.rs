//! Finds each image's offset from its round's transform, which is several pixels if channels use different cameras.

use std::cmp::Reverse;
use std::ops::Range;

use super::voting::{OffsetHistogram, OffsetPeak, PEAK_RADIUS};
use crate::detection::Landmark;
use crate::point_grid::PointGrid;
use crate::statistics::{compute_median, compute_squared_distance};
use crate::transform::add_vectors;

const SEARCH_RADIUS: f32 = 16.0;
const MAX_VOTER_COUNT: usize = 256;
/// A landmark that is this near to one of the template is the same molecule.
const MERGE_RADIUS: f32 = 3.0;

/// Returns the offset to add to the positions of each image, or zero if it shares too few spots with the others.
///
/// `images` are ranges of `landmarks`. The template starts as the image `first`, and each aligned image adds its new
/// spots, since two images share only the genes that have those two dyes.
pub fn find_image_offsets(landmarks: &[Landmark], images: &[Range<usize>], first: usize) -> Vec<[f32; 2]> {
    let grid = PointGrid::new(landmarks.iter().map(|landmark| landmark.position));
    let mut offsets = vec![[0.0; 2]; images.len()];
    // The offset of each landmark that is in the template.
    let mut template: Vec<Option<[f32; 2]>> = vec![None; landmarks.len()];
    template[images[first].clone()].fill(Some([0.0; 2]));
    let mut pending: Vec<usize> = (0..images.len()).filter(|&image| image != first).collect();
    pending.sort_by_key(|&image| Reverse(images[image].len()));
    for _ in 0..2 {
        pending.retain(|&image| {
            let voters = images[image].clone().step_by(images[image].len() / MAX_VOTER_COUNT + 1);
            let (mut histogram, mut votes) = (OffsetHistogram::new(SEARCH_RADIUS), Vec::new());
            for voter in voters.clone() {
                grid.visit_square(landmarks[voter].position, SEARCH_RADIUS, |other, offset| {
                    let offset = template[other].map(|other_offset| add_vectors(offset, other_offset));
                    if let Some(offset) = offset.filter(|[y, x]| y.abs().max(x.abs()) < SEARCH_RADIUS) {
                        histogram.add_offset(offset);
                        votes.push(offset);
                    }
                });
            }
            let is_credible =
                |peak: &OffsetPeak| !peak.is_ambiguous || peak.offset.iter().all(|length| length.abs() < PEAK_RADIUS);
            let Some(peak) = histogram.find_peak().filter(is_credible) else { return true };
            // The bundle adjustment cannot remove the bins' error from images that share no spot with the frame's.
            let is_in_peak =
                |&vote: &[f32; 2]| compute_squared_distance(vote, peak.offset) < MERGE_RADIUS * MERGE_RADIUS;
            votes.retain(is_in_peak);
            let image_offset = [0, 1].map(|axis| compute_median(votes.iter().map(|vote| vote[axis])).unwrap_or(0.0));
            offsets[image] = image_offset;
            for voter in voters {
                let mut is_new = true;
                let position = add_vectors(landmarks[voter].position, image_offset);
                grid.visit_square(position, SEARCH_RADIUS / 2.0, |other, offset| {
                    let offset = template[other].map(|other_offset| add_vectors(offset, other_offset));
                    is_new &= offset.is_none_or(|[y, x]| y.abs().max(x.abs()) > MERGE_RADIUS);
                });
                template[voter] = is_new.then_some(image_offset);
            }
            false
        });
    }
    offsets
}
