//! A plotted column and its scale, which maps each value to a 16-bit code and each code to a colour.

use std::collections::HashMap;

use spotsne_core::{Error, Result};
use spotsne_formats::text::remove_formula_guard;
use spotsne_formats::typed_column::compare_labels;

use crate::Colour;
use crate::label_statistics::{LabelStatistics, MAX_COUNTED_LABELS, parse_number};
use crate::palette::{NEUTRAL_COLOUR, get_category_colour, map_viridis_colour};

/// The code of a row without a value. Classes and the levels of a quantity count from 1.
pub const MISSING_CODE: u16 = 0;
pub const MAX_LEVEL: u16 = 255;

/// A column to plot.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    /// The transform that the values have had, such as `arcsinh(x / 5)`. May be empty.
    pub unit: String,
    pub values: FieldValues,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldValues {
    /// A column of [`RowChunk::markers`](super::RowChunk::markers).
    Marker(usize),
    /// An index in [`RowChunk::annotations`](super::RowChunk::annotations).
    Annotation(usize, Interpretation),
    /// The local density of the rows.
    Density,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpretation {
    Inferred,
    Quantity,
    Classes,
    /// Classes that are shown without their common directory, and that a page exports with each row id.
    FileNames,
}

pub struct Variable {
    pub field: Field,
    pub scale: Scale,
}

pub enum Scale {
    /// Values are clipped to the range from `low` to `high`, which is not empty.
    Quantity {
        low: f64,
        high: f64,
    },
    Classes(Classes),
    Density,
}

/// In the natural order of their labels. Both vectors are indexed by code, so they start with the missing value.
pub struct Classes {
    pub labels: Vec<String>,
    pub row_counts: Vec<u64>,
    /// The directory that was removed from every label.
    pub prefix: String,
    codes: HashMap<Vec<u8>, u16>,
}

impl Scale {
    /// Spans the 1st to the 99th percentile of `sample`, or its whole range if those are equal, as for a rare gene.
    pub(super) fn from_sample(mut sample: Vec<f64>) -> Self {
        let Some(last) = sample.len().checked_sub(1) else { return Self::Quantity { low: 0.0, high: 1.0 } };
        let mut find_rank = |rank: usize| *sample.select_nth_unstable_by(rank, f64::total_cmp).1;
        let mut ranges = [(last + 1) / 100, 0].into_iter().map(|tail| (find_rank(tail), find_rank(last - tail)));
        let range = ranges.find(|(low, high)| low < high);
        let (low, high) = range.unwrap_or((sample[0], sample[0] + sample[0].abs().max(1.0)));
        Self::Quantity { low, high }
    }

    pub(super) fn from_labels(statistics: LabelStatistics, interpretation: Interpretation) -> Self {
        let is_quantity = match interpretation {
            Interpretation::Inferred => statistics.is_quantity(false),
            Interpretation::Quantity => !statistics.numbers.is_empty(),
            Interpretation::Classes | Interpretation::FileNames => false,
        };
        if is_quantity {
            return Self::from_sample(statistics.numbers);
        }
        let mut classes = Vec::from_iter(statistics.counts);
        classes.sort_unstable_by(|a, b| compare_labels(&a.0, &b.0).then_with(|| a.0.cmp(&b.0)));
        let texts = Vec::from_iter(classes.iter().map(|class| String::from_utf8_lossy(&class.0)));
        let texts = Vec::from_iter(texts.iter().map(|text| remove_formula_guard(text)));
        let prefix = if interpretation == Interpretation::FileNames { find_common_directory(&texts) } else { "" };

        let missing_label = if classes.len() < MAX_COUNTED_LABELS { "no value" } else { "others" };
        let labels = [missing_label].into_iter().chain(texts.iter().map(|text| &text[prefix.len()..]));
        let mut row_counts = Vec::from_iter([0].into_iter().chain(classes.iter().map(|class| class.1)));
        row_counts[0] = statistics.row_count - row_counts.iter().sum::<u64>();
        let codes = classes.iter().map(|class| class.0.clone()).zip(1..).collect();
        Self::Classes(Classes { labels: labels.map(String::from).collect(), row_counts, prefix: prefix.into(), codes })
    }

    pub(super) fn encode_label(&self, label: &[u8]) -> u16 {
        match self {
            Self::Quantity { low, high } => parse_number(label).map_or(MISSING_CODE, |value| {
                // Halving keeps the differences of extreme values finite.
                encode_fraction(((value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0)) as f32)
            }),
            Self::Classes(classes) => classes.codes.get(label).copied().unwrap_or(MISSING_CODE),
            Self::Density => MAX_LEVEL,
        }
    }

    /// The colour of each code.
    pub(super) fn list_colours(&self) -> Vec<Colour> {
        let mut colours = vec![NEUTRAL_COLOUR];
        match self {
            Self::Classes(classes) => colours.extend((0..classes.count_classes()).map(get_category_colour)),
            _ => colours.extend((1..=MAX_LEVEL).map(|level| map_viridis_colour(decode_level(level)))),
        }
        colours
    }
}

impl Classes {
    /// Without the missing value.
    pub fn count_classes(&self) -> usize {
        self.labels.len() - 1
    }

    /// The codes that have rows, with the missing value last.
    pub(super) fn list_codes(&self) -> Vec<usize> {
        (1..self.labels.len()).chain([0]).filter(|&code| self.row_counts[code] > 0).collect()
    }
}

impl Variable {
    /// Fails unless the variable has from 1 to `max_count` classes. `option` is the option that names it.
    pub(super) fn get_classes(&self, option: &str, max_count: usize) -> Result<&Classes> {
        let found = match &self.scale {
            Scale::Classes(classes) if (1..=max_count).contains(&classes.count_classes()) => return Ok(classes),
            Scale::Classes(classes) if classes.count_classes() >= MAX_COUNTED_LABELS => {
                format!("has {MAX_COUNTED_LABELS} or more")
            }
            Scale::Classes(classes) => format!("has {}", classes.count_classes()),
            _ => "is a measurement".to_owned(),
        };
        let name = &self.field.name;
        Err(Error::bad_input(format!("{option} must name a column of 1 to {max_count} classes, but {name:?} {found}")))
    }
}

/// The level of a position on a quantity's scale, which is clipped to [0, 1]. NaN is missing.
#[inline]
pub fn encode_fraction(fraction: f32) -> u16 {
    (fraction.clamp(0.0, 1.0) * f32::from(MAX_LEVEL - 1) + 1.5) as u16
}

pub fn decode_level(level: u16) -> f32 {
    f32::from(level - 1) / f32::from(MAX_LEVEL - 1)
}

fn find_common_directory<'a>(paths: &[&'a str]) -> &'a str {
    let first = paths.first().copied().unwrap_or_default();
    let mut prefixes = first.rmatch_indices(['/', '\\']).map(|(offset, _)| &first[..=offset]);
    prefixes.find(|prefix| paths.iter().all(|path| path.starts_with(prefix))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantity_spans_percentiles_unless_they_are_equal() {
        let fit_range = |sample: Vec<f64>| match Scale::from_sample(sample) {
            Scale::Quantity { low, high } => (low, high),
            _ => unreachable!(),
        };
        assert_eq!(fit_range((0..1000).rev().map(f64::from).collect()), (10.0, 989.0));
        assert_eq!(fit_range([vec![0.0; 999], vec![3.0]].concat()), (0.0, 3.0));
        assert_eq!(fit_range(vec![0.0; 5]), (0.0, 1.0));
        assert_eq!([-1.0, 0.0, 0.5, 1.0, 9.0, f32::NAN].map(encode_fraction), [1, 1, 128, 255, 255, MISSING_CODE]);
    }
}
