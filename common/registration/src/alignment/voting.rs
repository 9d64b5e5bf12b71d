//! Finds the translation between two sets of points as the mode of their pairwise offsets.
//!
//! The histogram of the offsets is the cross-correlation of the two sets.

use crate::statistics::{compute_poisson_sigma, compute_squared_distance};

const BIN_SIZE: f32 = 2.0;
/// Offsets that are nearer than this belong to one peak.
pub const PEAK_RADIUS: f32 = 6.0;
const MIN_RIVAL_RATIO: f32 = 0.65;
/// The background is the mean over this many bins on each side of a peak, since spots cluster in cells.
const BACKGROUND_RADIUS: usize = 5;

pub struct OffsetHistogram {
    radius: f32,
    side: usize,
    counts: Vec<u16>,
}

#[derive(Clone, Copy, Debug)]
pub struct OffsetPeak {
    /// Accurate to about one pixel.
    pub offset: [f32; 2],
    /// The number of offsets above the background.
    pub excess: f32,
    /// The height above the background, in standard deviations.
    pub sigma: f32,
    /// Whether another peak is comparable, as when the spots form a lattice.
    pub is_ambiguous: bool,
}

impl OffsetHistogram {
    pub fn new(radius: f32) -> OffsetHistogram {
        let side = (2.0 * radius / BIN_SIZE) as usize + 2;
        OffsetHistogram { radius, side, counts: vec![0; side * side] }
    }

    /// Both coordinates must be within the radius.
    #[inline]
    pub fn add_offset(&mut self, offset: [f32; 2]) {
        let [row, column] = offset.map(|coordinate| ((coordinate + self.radius) * (1.0 / BIN_SIZE)) as u32 as usize);
        let count = &mut self.counts[row * self.side + column];
        *count = count.saturating_add(1);
    }

    /// Returns the most significant 2 x 2 bins, unless chance could produce such a peak somewhere in the histogram.
    ///
    /// Of several comparable peaks, it returns the one nearest to zero.
    pub fn find_peak(&self) -> Option<OffsetPeak> {
        const MIN_COUNT: u32 = 5;
        /// The natural logarithm of the odds against a false peak.
        const MIN_LOG_ODDS: f32 = 7.0;
        let side = self.side;
        let (upper, lower) = (self.counts.array_windows(), self.counts[side..].array_windows());
        let sums: Vec<u32> =
            upper.zip(lower).map(|(&[a, b], &[c, d])| [a, b, c, d].map(u32::from).iter().sum()).collect();
        let min_count = (sums.iter().max()? / 2).max(MIN_COUNT);
        let candidates = sums.iter().enumerate().filter(|&(index, &sum)| sum >= min_count && index % side < side - 1);
        let peaks = candidates.map(|(index, &sum)| self.measure_peak([index / side, index % side], sum as f32));
        let min_sigma = (2.0 * (libm::logf(self.counts.len() as f32) + MIN_LOG_ODDS)).sqrt();
        let mut peaks = Vec::from_iter(peaks.filter(|peak| peak.sigma >= min_sigma));
        let max_sigma = peaks.iter().map(|peak| peak.sigma).fold(0.0, f32::max);
        peaks.retain(|peak| peak.sigma >= MIN_RIVAL_RATIO * max_sigma);
        let measure_length = |peak: &OffsetPeak| compute_squared_distance(peak.offset, [0.0; 2]);
        let nearest = *peaks.iter().min_by(|left, right| measure_length(left).total_cmp(&measure_length(right)))?;
        let is_same_peak =
            |peak: &&OffsetPeak| compute_squared_distance(peak.offset, nearest.offset) < PEAK_RADIUS * PEAK_RADIUS;
        let best = peaks.iter().filter(is_same_peak).max_by(|left, right| left.sigma.total_cmp(&right.sigma))?;
        Some(OffsetPeak { is_ambiguous: !peaks.iter().all(|peak| is_same_peak(&peak)), ..*best })
    }

    fn measure_peak(&self, bin: [usize; 2], count: f32) -> OffsetPeak {
        let [rows, columns] =
            bin.map(|index| index.saturating_sub(BACKGROUND_RADIUS)..(index + 2 + BACKGROUND_RADIUS).min(self.side));
        let sum_row =
            |row: usize| self.counts[row * self.side..][columns.clone()].iter().map(|&count| u32::from(count));
        let surrounding_count = rows.clone().flat_map(sum_row).sum::<u32>() as f32 - count;
        let expected = 4.0 * (surrounding_count + 2.0) / (rows.len() * columns.len() - 3) as f32;
        let get_count =
            |row: usize, column: usize| f32::from(self.counts[(bin[0] + row) * self.side + bin[1] + column]);
        let upper_fractions = [get_count(1, 0), get_count(0, 1)].map(|other| (other + get_count(1, 1)) / count);
        OffsetPeak {
            offset: [0, 1].map(|axis| (bin[axis] as f32 + 0.5 + upper_fractions[axis]) * BIN_SIZE - self.radius),
            excess: count - expected,
            sigma: compute_poisson_sigma(count, expected),
            is_ambiguous: false,
        }
    }
}
