//! A uniform grid that finds the points near a position.

const MIN_CELL_SIZE: f32 = 8.0;

pub struct PointGrid {
    origin: [f32; 2],
    inverse_cell_size: f32,
    cell_counts: [usize; 2],
    /// The start of each cell's entries, in row-major order.
    starts: Vec<u32>,
    entries: Vec<([f32; 2], u32)>,
}

impl PointGrid {
    pub fn new(points: impl IntoIterator<Item = [f32; 2]>) -> PointGrid {
        let points = Vec::from_iter(points);
        let (min, max) = compute_bounds(points.iter().copied());
        let extent = [0, 1].map(|axis| (max[axis] - min[axis]).max(0.0) + 1.0);
        let cell_size = (extent[0] * extent[1] / (2 * points.len() + 1) as f32).sqrt().max(MIN_CELL_SIZE);
        let cell_counts = extent.map(|extent| (extent / cell_size) as usize + 1);
        let mut grid = PointGrid {
            origin: min,
            inverse_cell_size: 1.0 / cell_size,
            cell_counts,
            starts: vec![0; cell_counts[0] * cell_counts[1] + 2],
            entries: vec![([0.0; 2], 0); points.len()],
        };
        let cells: Vec<usize> =
            points.iter().map(|&[y, x]| grid.find_cell(0, y) * cell_counts[1] + grid.find_cell(1, x)).collect();
        // A counting sort. Filling the entries advances each start by one cell, hence the offset of 2.
        cells.iter().for_each(|&cell| grid.starts[cell + 2] += 1);
        (1..grid.starts.len()).for_each(|cell| grid.starts[cell] += grid.starts[cell - 1]);
        for (index, (&cell, &point)) in cells.iter().zip(&points).enumerate() {
            grid.entries[grid.starts[cell + 1] as usize] = (point, index as u32);
            grid.starts[cell + 1] += 1;
        }
        grid
    }

    /// Visits the index of each point within `radius` of `centre` along both axes, and its offset from `centre`.
    #[inline]
    pub fn visit_square(&self, centre: [f32; 2], radius: f32, mut visit: impl FnMut(usize, [f32; 2])) {
        let [rows, columns] =
            [0, 1].map(|axis| [centre[axis] - radius, centre[axis] + radius].map(|at| self.find_cell(axis, at)));
        for row in rows[0]..=rows[1] {
            let starts = &self.starts[row * self.cell_counts[1]..];
            for &(point, index) in &self.entries[starts[columns[0]] as usize..starts[columns[1] + 1] as usize] {
                let offset = [point[0] - centre[0], point[1] - centre[1]];
                if (offset[0].abs() < radius) & (offset[1].abs() < radius) {
                    visit(index as usize, offset);
                }
            }
        }
    }

    /// Returns the index of the nearest point within `radius` of `centre` that `is_eligible` accepts.
    pub fn find_nearest(&self, centre: [f32; 2], radius: f32, is_eligible: impl Fn(usize) -> bool) -> Option<usize> {
        let (mut nearest, mut min_distance) = (None, radius * radius);
        self.visit_square(centre, radius, |index, [y, x]| {
            if y * y + x * x < min_distance && is_eligible(index) {
                (nearest, min_distance) = (Some(index), y * y + x * x);
            }
        });
        nearest
    }

    #[inline]
    fn find_cell(&self, axis: usize, coordinate: f32) -> usize {
        (((coordinate - self.origin[axis]) * self.inverse_cell_size) as u32 as usize).min(self.cell_counts[axis] - 1)
    }
}

/// Returns the minimum and the maximum of each coordinate.
pub fn compute_bounds(points: impl IntoIterator<Item = [f32; 2]>) -> ([f32; 2], [f32; 2]) {
    points.into_iter().fold(([f32::MAX; 2], [f32::MIN; 2]), |(min, max), [y, x]| {
        ([min[0].min(y), min[1].min(x)], [max[0].max(y), max[1].max(x)])
    })
}

#[cfg(test)]
mod tests {
    use spotsne_simd::random::Random;

    use super::*;

    #[test]
    fn square_query_matches_linear_scan() {
        let mut random = Random::new(1, 0);
        let mut draw_point = || [random.uniform() as f32 * 300.0 - 50.0, random.uniform() as f32 * 90.0];
        for point_count in [0, 1, 500] {
            let points: Vec<[f32; 2]> = (0..point_count).map(|_| draw_point()).collect();
            let grid = PointGrid::new(points.iter().copied());
            for radius in [1.5, 12.0, 400.0].repeat(30) {
                let (centre, mut found) = (draw_point().map(|coordinate| coordinate * 1.2 - 10.0), Vec::new());
                grid.visit_square(centre, radius, |index, _| found.push(index));
                found.sort_unstable();
                let is_near = |&index: &usize| (0..2).all(|axis| (points[index][axis] - centre[axis]).abs() < radius);
                assert_eq!(found, Vec::from_iter((0..point_count).filter(is_near)));
            }
        }
    }
}
