//! The resampler against a direct evaluation of the image that it samples.

use std::convert::Infallible;
use std::ops::Range;

use spotsne_registration::{Affine, ImageId, ImageSource, ImageTransform, Layout, Resampler, TileTransform, Warp};
use spotsne_simd::Level;
use spotsne_simd::random::Random;

const LAYOUT: Layout =
    Layout { round_count: 1, channel_count: 1, plane_count: 3, height: 150, width: 203, has_anchor: false };
const IMAGE: ImageId = ImageId { round: 0, channel: 0 };

struct FunctionImage(fn([f64; 3]) -> f64);

impl ImageSource for FunctionImage {
    type Error = Infallible;

    fn get_layout(&self) -> Layout {
        LAYOUT
    }

    fn read_rows(&self, _: ImageId, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<(), Infallible> {
        assert!(z < LAYOUT.plane_count && rows.end <= LAYOUT.height && out.len() == rows.len() * LAYOUT.width);
        for (index, value) in out.iter_mut().enumerate() {
            *value = self.0([rows.start + index / LAYOUT.width, index % LAYOUT.width, z].map(|at| at as f64)) as f32;
        }
        Ok(())
    }
}

/// Its period of 12 to 15 pixels is that of a spot's profile.
fn evaluate_waves([y, x, z]: [f64; 3]) -> f64 {
    (0.5 * y).sin() * (0.42 * x + 1.0).cos() + z
}

fn draw_transform(seed: u64) -> TileTransform {
    let mut random = Random::new(seed, 0);
    let mut draw = |bound: f64| bound * (2.0 * random.uniform() - 1.0);
    // The largest slopes exceed what a vector can share, and so take the scalar path.
    let slope = [0.0, 0.005, 0.025, 0.1][seed as usize % 4];
    let affine = Affine { rows: [0, 1].map(|_| [draw(slope), draw(slope), draw(20.0)]) };
    let displacements = (0..30).map(|_| [0, 1].map(|_| draw(2.0) as f32)).collect();
    let warp = seed.is_multiple_of(3).then_some(Warp { size: [150.0, 203.0], grid_shape: [5, 6], displacements });
    TileTransform { images: vec![ImageTransform { affine, z_shift: draw(0.9) }], warps: vec![warp] }
}

fn read_image(resampler: &Resampler<FunctionImage>, level: Level, band_height: usize) -> Vec<f32> {
    let mut values = vec![0.0; LAYOUT.height * LAYOUT.width];
    for (band, out) in values.chunks_mut(band_height * LAYOUT.width).enumerate() {
        let rows = band * band_height..band * band_height + out.len() / LAYOUT.width;
        let Ok(()) = resampler.read_rows_at_level(level, IMAGE, 1, rows, out);
    }
    values
}

#[test]
fn pixels_match_the_function_and_are_missing_outside_the_image() {
    for seed in 0..12 {
        let resampler =
            Resampler { source: FunctionImage(evaluate_waves), transform: draw_transform(seed), margin: 3.0 };
        for (index, value) in read_image(&resampler, Level::current(), LAYOUT.height).into_iter().enumerate() {
            let pixel = [index / LAYOUT.width, index % LAYOUT.width].map(|at| at as f32);
            let displacement = resampler.transform.compute_displacement(IMAGE, pixel);
            let [y, x] = [0, 1].map(|axis| f64::from(pixel[axis] + displacement[axis]));
            let depth = y.min(x).min(149.0 - y).min(202.0 - x);
            let expected = evaluate_waves([y, x, 1.0 + resampler.transform.images[0].z_shift]);
            assert!(depth < 1.1 || (f64::from(value) - expected).abs() < 0.03, "seed {seed} at {pixel:?}: {value}");
            assert!((depth + 3.0).abs() < 0.1 || value.is_nan() == (depth < -3.0), "seed {seed} at {pixel:?}");
        }
    }
}

#[test]
fn pixels_are_bit_identical_across_simd_levels_and_bands() {
    for seed in 0..6 {
        let resampler =
            Resampler { source: FunctionImage(evaluate_waves), transform: draw_transform(seed), margin: 3.0 };
        let read_bits = |level, band_height| {
            Vec::from_iter(read_image(&resampler, level, band_height).into_iter().map(f32::to_bits))
        };
        let expected = read_bits(Level::current(), LAYOUT.height);
        assert!(
            Level::available().into_iter().zip([1, 7, 44]).all(|(level, height)| read_bits(level, height) == expected)
        );
    }
}

#[test]
fn constant_image_keeps_its_exact_value() {
    let resampler = Resampler { source: FunctionImage(|_| -15_000.0), transform: draw_transform(3), margin: 1000.0 };
    assert!(read_image(&resampler, Level::current(), 32).iter().all(|&value| value == -15_000.0));
}
