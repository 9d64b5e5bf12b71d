//! Partitions space among overlapping tiles, so that exactly one tile reports each spot.
//!
//! Two tiles locate a spot slightly differently, so near their boundary both could claim it, or neither. The spots
//! there are therefore matched across tiles, and each pair is reported once.

use serde::{Deserialize, Serialize};

use crate::point_grid::PointGrid;

/// The minimum and maximum `[y, x, z]` at which a tile has data in every image, in global coordinates.
pub type TileBox = [[f64; 3]; 2];

/// The positions that a tile owns: those that are deeper inside it than inside any other tile.
pub struct TileOwnership {
    own_box: TileBox,
    /// The index and box of each overlapping tile.
    neighbours: Vec<(usize, TileBox)>,
    tile_index: usize,
}

impl TileOwnership {
    pub fn new(boxes: &[TileBox], tile_index: usize) -> TileOwnership {
        /// Spots are decoded slightly beyond a box, which is inscribed in the area with data.
        const MARGIN: f64 = 16.0;
        let own_box = boxes[tile_index];
        let is_neighbour = |&(index, other): &(usize, TileBox)| {
            index != tile_index
                && (0..3).all(|axis| {
                    other[0][axis] < own_box[1][axis] + MARGIN && own_box[0][axis] < other[1][axis] + MARGIN
                })
        };
        TileOwnership {
            own_box,
            neighbours: boxes.iter().copied().enumerate().filter(is_neighbour).collect(),
            tile_index,
        }
    }

    pub fn iter_neighbours(&self) -> impl Iterator<Item = usize> {
        self.neighbours.iter().map(|&(index, _)| index)
    }

    /// The lower index wins a tie.
    pub fn owns_position(&self, position: [f64; 3]) -> bool {
        let own_depth = compute_depth(&self.own_box, position);
        self.neighbours.iter().all(|(index, other_box)| {
            let depth = compute_depth(other_box, position);
            depth < own_depth || (depth == own_depth && *index > self.tile_index)
        })
    }

    /// Tests whether the boundary of the owned positions passes within `radius`, along each axis, of `position`.
    ///
    /// The radius doubles for an owned position, so that it is listed whenever another tile's image of it is.
    pub fn is_near_seam(&self, position: [f64; 3], radius: [f64; 3]) -> bool {
        let radius = if self.owns_position(position) { radius.map(|length| 2.0 * length) } else { radius };
        let is_in_reach = |(_, [min, max]): &(usize, TileBox)| {
            (0..3).all(|axis| min[axis] - radius[axis] <= position[axis] && position[axis] <= max[axis] + radius[axis])
        };
        let owns_corner = |corner: usize| {
            self.owns_position([0, 1, 2].map(|axis| position[axis] + [-radius[axis], radius[axis]][corner >> axis & 1]))
        };
        self.neighbours.iter().any(is_in_reach) && (1..8).any(|corner| owns_corner(corner) != owns_corner(0))
    }
}

/// Returns the product of the distances to the nearest face along each axis, or minus the distance from the box.
fn compute_depth([min, max]: &TileBox, position: [f64; 3]) -> f64 {
    let depths = [0, 1, 2].map(|axis| (position[axis] - min[axis]).min(max[axis] - position[axis]));
    let outside: f64 = depths.iter().map(|depth| depth.min(0.0)).sum();
    if outside < 0.0 { outside } else { depths.iter().product() }
}

/// A spot near a seam.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SeamSpot {
    pub position: [f64; 3],
    pub gene: u32,
    pub tile_index: u32,
    pub is_owned: bool,
    pub quality: f32,
}

/// Returns whether each of `spots` is reported. They are those of one tile and of all its neighbours.
///
/// Spots of one gene in different tiles are the same if they are within `radius`, along each axis. If exactly one of
/// them is owned, it is reported; otherwise the one of highest quality is.
pub fn resolve_seam_spots(spots: &[SeamSpot], radius: [f64; 3]) -> Vec<bool> {
    // Single precision suffices for the coarse search, with a margin for mosaics of a million pixels.
    let get_point = |spot: &SeamSpot| [spot.position[0] as f32, spot.position[1] as f32];
    let grid = PointGrid::new(spots.iter().map(get_point));
    let is_reported = |spot: &SeamSpot| {
        let get_rank = |spot: &SeamSpot| (spot.is_owned, spot.quality, !spot.tile_index);
        let (mut has_match, mut is_best) = (false, true);
        grid.visit_square(get_point(spot), radius[0].max(radius[1]) as f32 + 1.0, |index, _| {
            let other = &spots[index];
            let is_near = (0..3).all(|axis| (other.position[axis] - spot.position[axis]).abs() <= radius[axis]);
            if other.gene == spot.gene && other.tile_index != spot.tile_index && is_near {
                (has_match, is_best) = (true, is_best && get_rank(spot) > get_rank(other));
            }
        });
        if has_match { is_best } else { spot.is_owned }
    };
    spots.iter().map(is_reported).collect()
}

#[cfg(test)]
mod tests {
    use spotsne_simd::random::Random;

    use super::*;

    fn create_boxes() -> [TileBox; 4] {
        [[0.0, 0.0], [0.0, 80.0], [78.5, 3.25], [83.0, 85.0]].map(|[y, x]| [[y, x, -0.5], [y + 100.0, x + 100.0, 0.5]])
    }

    #[test]
    fn each_covered_position_has_exactly_one_owner() {
        let boxes = create_boxes();
        let ownerships = [0, 1, 2, 3].map(|tile| TileOwnership::new(&boxes, tile));
        for index in 0..370 * 370 {
            let position = [f64::from(index / 370) / 2.0, f64::from(index % 370) / 2.0, 0.0];
            let covering = (0..4).filter(|&tile| compute_depth(&boxes[tile], position) > 0.0);
            let owner_count = covering.clone().filter(|&tile| ownerships[tile].owns_position(position)).count();
            assert_eq!(owner_count, covering.count().min(1), "at {position:?}");
        }
    }

    #[test]
    fn spot_that_tiles_locate_differently_is_reported_once() {
        let (boxes, radius, mut random) = (create_boxes(), [2.0, 2.0, 0.0], Random::new(1, 0));
        let ownerships = [0, 1, 2, 3].map(|tile| TileOwnership::new(&boxes, tile));
        let mut conflict_count = 0;
        for _ in 0..20_000 {
            let centre = [0, 1].map(|_| 10.0 + 160.0 * random.uniform());
            let (mut seam_spots, mut interior_count, mut owner_count) = (Vec::new(), 0, 0);
            for (tile, ownership) in ownerships.iter().enumerate() {
                let [y, x] = centre.map(|coordinate| coordinate + 1.4 * (random.uniform() - 0.5));
                let (position, quality) = ([y, x, 0.0], random.uniform() as f32);
                if compute_depth(&boxes[tile], position) > 0.0 {
                    let is_owned = ownership.owns_position(position);
                    owner_count += usize::from(is_owned);
                    match ownership.is_near_seam(position, radius) {
                        true => {
                            seam_spots.push(SeamSpot { position, gene: 0, tile_index: tile as u32, is_owned, quality })
                        }
                        false => interior_count += usize::from(is_owned),
                    }
                }
            }
            conflict_count += usize::from(owner_count != 1);
            let seam_count =
                resolve_seam_spots(&seam_spots, radius).into_iter().filter(|&is_reported| is_reported).count();
            assert_eq!(interior_count + seam_count, 1, "at {centre:?}: {seam_spots:?}");
        }
        assert!(conflict_count > 50);
    }
}
