//! The errors of a real microscope's stage and optics.

use std::f64::consts::TAU;

use spotsne_simd::random::Random;

/// The size of each error, in pixels or planes. The default is a perfect microscope.
///
/// Round 0, channel 0 is never displaced, so it is the frame of the ground truth.
#[derive(Clone, Copy, Debug, Default)]
pub struct Misalignment {
    /// Each round's shift, in a random direction.
    pub shift: f64,
    /// Each round's rotation, in a random sense.
    pub rotation_degrees: f64,
    /// The amplitude of each round's smooth, non-rigid deformation.
    pub warp: f64,
    /// The bound on each round's shift along z.
    pub z_shift: f64,
    /// The last channel's shift. It is also magnified, by this much at the tile's edge.
    pub chromatic_shift: f64,
    /// The error of each origin but the first, in a random direction.
    pub origin_error: f64,
}

impl Misalignment {
    /// Returns the map from `[y, x, z]` in a tile to the position in one image.
    ///
    /// `random` must depend on the tile and the round, and `channel_fraction` is 0 for the first channel and 1 for the last.
    pub(crate) fn draw_transform(
        self,
        mut random: Random,
        round: usize,
        channel_fraction: f64,
        tile_size: f64,
    ) -> impl Fn([f64; 3]) -> [f64; 3] {
        let motion = if round == 0 { Misalignment::default() } else { self };
        let (shift, phases) = (draw_vector(&mut random, motion.shift), [0, 1].map(|_| TAU * random.uniform()));
        let (sine, cosine) = libm::sincos(motion.rotation_degrees.to_radians().copysign(random.uniform() - 0.5));
        let z_shift = motion.z_shift * (2.0 * random.uniform() - 1.0);
        let (centre, chromatic_shift) = ((tile_size - 1.0) / 2.0, self.chromatic_shift * channel_fraction);
        move |[y, x, z]| {
            let (dy, dx) = (y - centre, x - centre);
            let rotation = [(cosine - 1.0) * dy - sine * dx, sine * dy + (cosine - 1.0) * dx];
            let [y, x] = [0, 1].map(|axis| {
                let warp = motion.warp * libm::sin(TAU * [x, y][axis] / tile_size + phases[axis]);
                let moved = [y, x][axis] + shift[axis] + rotation[axis] + warp;
                moved + chromatic_shift * ([0.6, -0.8][axis] + (moved - centre) / centre)
            });
            [y, x, z + z_shift]
        }
    }
}

pub(crate) fn draw_vector(random: &mut Random, length: f64) -> [f64; 2] {
    <[f64; 2]>::from(libm::sincos(TAU * random.uniform())).map(|component| component * length)
}
