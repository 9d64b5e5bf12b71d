//! Recovers the size of the spots' unit from the columns `y_um` and `x_um`, which `decode` writes beside `y` and `x`.

use serde::{Deserialize, Serialize};

pub const MICROMETRE_COLUMNS: [&str; 2] = ["y_um", "x_um"];
/// The greatest rms error, in micrometres, that rounding the columns to two decimals explains.
const MAX_ROUNDING_ERROR: f64 = 0.02;
/// Coordinates are read as `f32`.
const MAX_RELATIVE_ERROR: f64 = 1e-6;

/// The sums for a least-squares fit of micrometres = size * coordinate.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct UnitSizeFit {
    count: f64,
    coordinate_squares: f64,
    products: f64,
    micrometre_squares: f64,
}

impl UnitSizeFit {
    pub fn add_sample(&mut self, coordinate: f32, micrometres: f32) {
        let (x, y) = (f64::from(coordinate), f64::from(micrometres));
        *self =
            self.merge_fit(Self { count: 1.0, coordinate_squares: x * x, products: x * y, micrometre_squares: y * y });
    }

    pub fn merge_fit(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            coordinate_squares: self.coordinate_squares + other.coordinate_squares,
            products: self.products + other.products,
            micrometre_squares: self.micrometre_squares + other.micrometre_squares,
        }
    }

    /// Returns the shortest decimal that fits about as well as any size, or `None` if the columns are not proportional.
    pub fn estimate_size(&self) -> Option<f64> {
        let compute_error = |size: f64| {
            let squares = self.micrometre_squares - 2.0 * size * self.products + size * size * self.coordinate_squares;
            (squares.max(0.0) / self.count).sqrt()
        };
        let best_size = Some(self.products / self.coordinate_squares).filter(|size| size.is_normal() && *size > 0.0)?;
        let float_error = MAX_RELATIVE_ERROR * (self.micrometre_squares / self.count).sqrt();
        let max_error = (2.0 * compute_error(best_size)).min(MAX_ROUNDING_ERROR) + float_error;
        let mut sizes = (0..12).filter_map(|decimals| format!("{best_size:.decimals$e}").parse().ok());
        sizes.find(|&size| compute_error(size) <= max_error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate_size(convert: impl Fn(f64) -> f64) -> Option<f64> {
        let round_value = |value: f64| ((value * 100.0).round() / 100.0) as f32;
        let mut fit = UnitSizeFit::default();
        (0..500)
            .map(|index| f64::from(index) * 41.2371)
            .for_each(|x| fit.add_sample(round_value(x), round_value(convert(x))));
        fit.estimate_size()
    }

    #[test]
    fn pixel_size_is_recovered_only_from_proportional_columns() {
        for size in [0.1625, 0.26, 0.10833, 1.0] {
            assert_eq!(estimate_size(|x| x * size), Some(size));
        }
        assert_eq!(estimate_size(|x| x * 0.2 + 1.0), None);
        assert_eq!(estimate_size(|_| 0.0), None);
        assert_eq!(UnitSizeFit::default().estimate_size(), None);
    }
}
