//! Pairs points with those of a template by block matching, which tolerates an error of several spot spacings.

use crate::point_grid::{PointGrid, compute_bounds};
use crate::statistics::{compute_poisson_sigma, compute_squared_distance};

const MAX_PATCH_POINTS: usize = 40;
/// The offsets of a patch's true pairs are within this distance of their mode.
const MODE_RADIUS: f32 = 1.6;
const MIN_MODE_COUNT: usize = 4;
const MIN_MODE_SIGMA: f32 = 3.5;

/// Orders `points` so that each chunk of at most [`MAX_PATCH_POINTS`] is compact, and returns the chunks' lengths.
pub fn partition_points<T>(points: &mut [T], get_position: &impl Fn(&T) -> [f32; 2]) -> Vec<usize> {
    if points.len() <= MAX_PATCH_POINTS {
        return vec![points.len()];
    }
    let (min, max) = compute_bounds(points.iter().map(get_position));
    let axis = usize::from(max[1] - min[1] > max[0] - min[0]);
    // A stable sort, since the order that selection leaves may differ between targets.
    points.sort_by(|left, right| get_position(left)[axis].total_cmp(&get_position(right)[axis]));
    let (lower, upper) = points.split_at_mut(points.len() / 2);
    [partition_points(lower, get_position), partition_points(upper, get_position)].concat()
}

/// Returns the `(point, template point)` index pairs whose offsets agree, if a significant number do.
///
/// `is_compatible` takes the same two indices.
pub fn match_patch(
    positions: impl Iterator<Item = [f32; 2]>,
    template: &PointGrid,
    search_radius: f32,
    is_compatible: impl Fn(usize, usize) -> bool,
) -> Vec<(usize, usize)> {
    let (mut pairs, mut offsets) = (Vec::new(), Vec::new());
    for (point, position) in positions.enumerate() {
        template.visit_square(position, search_radius, |other, offset| {
            if is_compatible(point, other) {
                pairs.push((point, other));
                offsets.push(offset);
            }
        });
    }
    let is_near = |left, right| compute_squared_distance(left, right) < MODE_RADIUS * MODE_RADIUS;
    let count_neighbours =
        |centre| offsets.iter().map(|&other| u32::from(is_near(centre, other))).sum::<u32>() as usize;
    let Some((count, mode)) =
        offsets.iter().map(|&offset| (count_neighbours(offset), offset)).max_by_key(|mode| mode.0)
    else {
        return Vec::new();
    };
    let mode_area = std::f32::consts::PI * MODE_RADIUS * MODE_RADIUS;
    let expected = (offsets.len() - count + 1) as f32 * mode_area / (4.0 * search_radius * search_radius - mode_area);
    if count < MIN_MODE_COUNT || compute_poisson_sigma(count as f32, expected) < MIN_MODE_SIGMA {
        return Vec::new();
    }
    // The densest offset may be at the rim of the mode, so the pairs are selected around the mode's mean.
    let members = offsets.iter().filter(|&&offset| is_near(mode, offset));
    let mean = [0, 1].map(|axis| members.clone().map(|offset| offset[axis]).sum::<f32>() / count as f32);
    pairs.into_iter().zip(&offsets).filter(|&(_, &offset)| is_near(mean, offset)).map(|(pair, _)| pair).collect()
}
