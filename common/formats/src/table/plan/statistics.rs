//! What the sampled values of a column, over all files, say about its role.

use super::distribution::Distribution;
use super::matching::MatchedTable;

/// Quantiles come from at most about this many values.
const MAX_SORTED_COUNT: usize = 1024;
/// Fewer pairs of consecutive rows than this show no order.
const MIN_PAIR_COUNT: usize = 7;
const MIN_MONOTONIC_PAIR_COUNT: usize = 30;
/// An integer column with more levels than this is not taken for classes.
const MAX_LEVEL_COUNT: usize = 200;

#[derive(Default)]
pub struct ColumnStatistics {
    pub distribution: Distribution,
    pub is_integer: bool,
    /// The pairs of consecutive sampled rows within a file, and those in which the value rises by 1, rises, or falls.
    pair_count: usize,
    unit_step_count: usize,
    rise_count: usize,
    fall_count: usize,
}

impl ColumnStatistics {
    pub fn new(table: &MatchedTable, column: usize) -> Self {
        let mut statistics = Self::default();
        let mut pooled = Vec::new();
        for file in 0..table.files.len() {
            let mut values = table.get_values(file, column);
            values.retain(|value| value.is_finite());
            for step in values.array_windows().map(|[value, next]| next - value) {
                statistics.pair_count += 1;
                statistics.unit_step_count += usize::from(step == 1.0);
                statistics.rise_count += usize::from(step > 0.0);
                statistics.fall_count += usize::from(step < 0.0);
            }
            pooled.append(&mut values);
        }
        statistics.is_integer = pooled.iter().all(|value| value.fract() == 0.0);
        let stride = pooled.len().div_ceil(MAX_SORTED_COUNT).max(1);
        statistics.distribution = Distribution::new(pooled.into_iter().step_by(stride));
        statistics
    }

    /// Whether it counts up by one, with or without restarts and gaps.
    pub fn is_counter(&self) -> bool {
        self.is_integer && self.pair_count >= MIN_PAIR_COUNT && 10 * self.unit_step_count >= 8 * self.pair_count
    }

    /// Whether it rises from row to row, but for a few restarts, as time and the row numbers of a subsample do.
    pub fn is_monotonic(&self) -> bool {
        self.pair_count >= MIN_MONOTONIC_PAIR_COUNT && 25 * self.fall_count < self.rise_count
    }

    /// Whether it has one value in each file, and not the same in all.
    pub fn is_file_constant(&self) -> bool {
        self.pair_count >= MIN_PAIR_COUNT && self.rise_count + self.fall_count == 0 && !self.distribution.is_constant()
    }

    /// Whether it consists of long runs of rising integers, as the sample number of concatenated samples does.
    pub fn is_block_number(&self) -> bool {
        let range = self.distribution.get_max() - self.distribution.get_min();
        let is_blocked = self.fall_count == 0 && self.rise_count > 0 && 20 * self.rise_count < self.pair_count;
        self.has_few_levels() && is_blocked && range <= 2.0 * self.distribution.count_distinct() as f64
    }

    /// Whether its values are integers that repeat, as class numbers do.
    pub fn has_few_levels(&self) -> bool {
        self.is_integer && self.distribution.count_distinct() <= MAX_LEVEL_COUNT.min(self.distribution.len() / 2)
    }

    /// Whether its values are nearly all the integers from 0 or 1 up to some small number, as cluster numbers are.
    pub fn has_consecutive_levels(&self) -> bool {
        let values = &self.distribution;
        let is_consecutive = values.count_distinct() as f64 >= 0.9 * values.get_max();
        self.has_few_levels() && (-1.0..=1.0).contains(&values.get_min()) && is_consecutive
    }

    /// Whether its values are integers that hardly ever repeat and fill their range evenly, as shuffled ids do.
    pub fn has_unique_integers(&self) -> bool {
        let distribution = &self.distribution;
        let is_unique = 100 * distribution.count_distinct() >= 98 * distribution.len();
        self.is_integer && distribution.len() > MIN_MONOTONIC_PAIR_COUNT && is_unique && distribution.is_uniform()
    }
}
