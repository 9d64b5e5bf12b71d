//! The exact integer moments of a cell's rows, and the multipole derived from them.

/// The moments of the offsets from a cell's corner. Only the upper triangle of `second` is used.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moments<const D: usize> {
    pub count: u64,
    pub first: [u64; D],
    pub second: [[u64; D]; D],
}

impl<const D: usize> Moments<D> {
    pub const ZERO: Self = Moments { count: 0, first: [0; D], second: [[0; D]; D] };

    #[inline(always)]
    pub fn from_offset(offset: [u32; D]) -> Self {
        let mut moments = Self::ZERO;
        moments.add(&Moments { count: 1, ..Self::ZERO }, offset);
        moments
    }

    /// Adds the moments of a cell whose corner is at `shift` (the parallel axis theorem).
    #[inline(always)]
    pub fn add(&mut self, other: &Self, shift: [u32; D]) {
        let shift = shift.map(u64::from);
        self.count += other.count;
        for a in 0..D {
            let first = other.first[a] + other.count * shift[a];
            self.first[a] += first;
            for b in a..D {
                self.second[a][b] += other.second[a][b] + first * shift[b] + other.first[b] * shift[a];
            }
        }
    }

    /// The sums in a fixed order, the count and the first moments leading.
    #[inline(always)]
    pub fn words_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let second = self.second.iter_mut().enumerate().flat_map(|(a, row)| &mut row[a..]);
        std::iter::once(&mut self.count).chain(&mut self.first).chain(second)
    }

    #[inline(always)]
    pub fn compute_multipole(&self, corner: [u32; D], resolution: f32) -> Multipole<D> {
        let count = self.count as f64;
        let mean = self.first.map(|sum| sum as f64 / count);
        let scale = 4.0 * f64::from(resolution) * f64::from(resolution);
        let covariance =
            |a: usize, b: usize| ((self.second[a][b] as f64 - self.first[a] as f64 * mean[b]) * scale) as f32;
        Multipole {
            centre: std::array::from_fn(|axis| (f64::from(corner[axis]) + mean[axis]) as f32 * resolution),
            count: count as f32,
            covariance: std::array::from_fn(|a| std::array::from_fn(|b| covariance(a.min(b), a.max(b)))),
        }
    }
}

/// The number of sums in [`Moments::words_mut`].
pub(super) fn count_words(dims: usize) -> usize {
    1 + dims + dims * (dims + 1) / 2
}

/// A multipole expansion to quadrupole order. Positions are relative to the grid's corner.
#[derive(Clone, Copy, Debug)]
pub(super) struct Multipole<const D: usize> {
    pub centre: [f32; D],
    pub count: f32,
    /// Four times the second central moments, the scaling that the kernel uses.
    pub covariance: [[f32; D]; D],
}

impl<const D: usize> Multipole<D> {
    #[inline(always)]
    pub fn merge<'a>(parts: impl Iterator<Item = &'a Multipole<D>> + Clone) -> Multipole<D> {
        let mut merged = Multipole { centre: [0.0; D], count: 0.0, covariance: [[0.0; D]; D] };
        for part in parts.clone() {
            merged.count += part.count;
            merged.centre = std::array::from_fn(|axis| merged.centre[axis] + part.count * part.centre[axis]);
        }
        merged.centre = merged.centre.map(|sum| sum / merged.count);
        for part in parts {
            let difference: [f32; D] = std::array::from_fn(|axis| 2.0 * (part.centre[axis] - merged.centre[axis]));
            for a in 0..D {
                for b in 0..D {
                    merged.covariance[a][b] += part.covariance[a][b] + part.count * (difference[a] * difference[b]);
                }
            }
        }
        merged
    }
}
