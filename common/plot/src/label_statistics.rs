//! Counts the values of a copied column, and infers whether they are classes or a quantity.

use std::collections::HashMap;

use spotsne_formats::embedding::TypeInference;
use spotsne_formats::table::TextColumn;
use spotsne_formats::typed_column::ColumnType;

use crate::palette::CATEGORY_COLOUR_COUNT;

/// Labels beyond this many distinct ones are counted together.
pub const MAX_COUNTED_LABELS: usize = 10_000;
/// Fractional numbers with more distinct values than this are a quantity.
const MAX_FRACTIONAL_CLASSES: usize = 12;
const MAX_SPARSE_IDS: usize = 1000;
const SAMPLED_NUMBERS: u64 = 20_000;

pub struct LabelStatistics {
    inference: TypeInference,
    stride: u64,
    pub row_count: u64,
    pub counts: HashMap<Vec<u8>, u64>,
    /// The values of evenly spaced rows, where they are finite numbers.
    pub numbers: Vec<f64>,
}

pub fn parse_number(label: &[u8]) -> Option<f64> {
    fast_float2::parse::<f64, _>(label).ok().filter(|value| value.is_finite())
}

impl LabelStatistics {
    pub fn new(total_row_count: u64) -> Self {
        let stride = total_row_count / SAMPLED_NUMBERS + 1;
        Self { inference: TypeInference::default(), stride, row_count: 0, counts: HashMap::new(), numbers: Vec::new() }
    }

    pub fn add_column(&mut self, column: &TextColumn) {
        self.inference.add(column);
        for label in column.iter() {
            if let Some(count) = self.counts.get_mut(label) {
                *count += 1;
            } else if self.counts.len() < MAX_COUNTED_LABELS && !label.is_empty() {
                self.counts.insert(label.to_vec(), 1);
            }
            if self.row_count.is_multiple_of(self.stride) {
                self.numbers.extend(parse_number(label));
            }
            self.row_count += 1;
        }
    }

    /// If the column `is_measurement`, its integers are not tested for being cluster ids.
    pub fn is_quantity(&self, is_measurement: bool) -> bool {
        let schema = self.inference.resolve();
        if schema.is_categorical || schema.column_type == ColumnType::Text || self.numbers.is_empty() {
            false
        } else if self.numbers.iter().any(|value| value.fract() != 0.0) {
            self.counts.len() > MAX_FRACTIONAL_CLASSES
        } else {
            self.counts.len() > CATEGORY_COLOUR_COUNT && (is_measurement || !self.has_cluster_ids())
        }
    }

    /// Cluster ids count from 0 or 1, or else are few and rarely have one row. Integer measurements have sparse tails.
    fn has_cluster_ids(&self) -> bool {
        let values = || self.counts.keys().filter_map(|label| parse_number(label));
        let (min, max) = (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
        let (class_count, singleton_count) = (self.counts.len(), self.counts.values().filter(|&&it| it == 1).count());
        let is_consecutive = min.abs() <= 1.0 && class_count as f64 >= 0.8 * max && singleton_count < class_count;
        is_consecutive || class_count <= MAX_SPARSE_IDS && 50 * singleton_count <= class_count
    }
}
