//! Chooses what the colours mean, and draws their legend.

use std::collections::BTreeMap;

use spotsne_formats::embedding::{EmbeddedRows, Embedding};
use spotsne_formats::phrases::format_count;
use spotsne_formats::typed_column::compare_labels;

use crate::label_statistics::{LabelStatistics, parse_number};
use crate::palette::{self, CATEGORY_COLOUR_COUNT, MUTED_COLOUR, NEUTRAL_COLOUR, TEXT_COLOUR};
use crate::{Align, Canvas, Colour, Rect, measure_text_width, truncate_text};

const LEGEND_ROWS: usize = 16;

pub struct LabelCounts {
    title: String,
    metadata_index: Option<usize>,
    /// Whether the label is also a feature, and hence a measurement.
    is_embedded: bool,
    statistics: LabelStatistics,
}

pub struct Colouring {
    title: String,
    metadata_index: Option<usize>,
    scheme: Scheme,
}

enum Scheme {
    Density,
    /// The colour and count of each label that has its own, in the order of the legend, and the rows of all others.
    Classes {
        colours: BTreeMap<Vec<u8>, Colour>,
        legend: Vec<(Vec<u8>, u64)>,
        other_rows: u64,
    },
    Quantity {
        low: f64,
        high: f64,
    },
}

impl LabelCounts {
    pub fn new(embedding: &Embedding) -> Self {
        let metadata_index = embedding.table.columns.label.map(|label| label as usize);
        let title = metadata_index.map_or("density".to_owned(), |metadata_index| {
            embedding.table.columns.metadata_names[metadata_index].clone()
        });
        let is_embedded = embedding.table.columns.feature_names.contains(&title);
        Self { title, metadata_index, is_embedded, statistics: LabelStatistics::new(embedding.count_rows()) }
    }

    pub fn add(&mut self, part: &EmbeddedRows) {
        if let Some(metadata_index) = self.metadata_index {
            self.statistics.add_column(&part.metadata[metadata_index]);
        }
    }

    pub fn finish(self) -> Colouring {
        let Self { title, metadata_index, is_embedded, statistics } = self;
        let is_quantity = statistics.is_quantity(is_embedded);
        let LabelStatistics { row_count, counts, mut numbers, .. } = statistics;
        let scheme = if metadata_index.is_none() {
            Scheme::Density
        } else if is_quantity {
            numbers.sort_by(f64::total_cmp);
            let tail_count = numbers.len() / 100;
            Scheme::Quantity { low: numbers[tail_count], high: numbers[numbers.len() - 1 - tail_count] }
        } else {
            let mut legend: Vec<_> = counts.into_iter().collect();
            legend.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| compare_labels(&a.0, &b.0)));
            // Beyond the distinct colours, classes share them. Labels of one row, such as barcodes, stay grey.
            legend.truncate(CATEGORY_COLOUR_COUNT.max(legend.partition_point(|class| class.1 > 1)));
            let colours =
                legend.iter().enumerate().map(|(rank, class)| (class.0.clone(), palette::get_category_colour(rank)));
            let other_rows = row_count - legend.iter().map(|class| class.1).sum::<u64>();
            Scheme::Classes { colours: colours.collect(), other_rows, legend }
        };
        Colouring { title, metadata_index, scheme }
    }
}

impl Colouring {
    pub fn is_density(&self) -> bool {
        matches!(self.scheme, Scheme::Density)
    }

    /// The colour of each row, and of any number more.
    pub fn get_colours(&self, part: &EmbeddedRows) -> impl Iterator<Item = Colour> {
        let colours =
            self.metadata_index.into_iter().flat_map(|metadata_index| part.metadata[metadata_index].iter()).map(
                |label| match &self.scheme {
                    Scheme::Density => None,
                    Scheme::Classes { colours, .. } => colours.get(label).copied(),
                    Scheme::Quantity { low, high } => parse_number(label).map(|value| {
                        palette::map_sequential_colour(((value - low) / (high - low).max(f64::MIN_POSITIVE)) as f32)
                    }),
                },
            );
        colours.map(|colour| colour.unwrap_or(NEUTRAL_COLOUR)).chain(std::iter::repeat(NEUTRAL_COLOUR))
    }

    pub fn draw_legend(&self, canvas: &mut Canvas, area: Rect) {
        canvas.draw_text(
            &truncate_text(&self.title, 24.0, area.width),
            [area.left, area.top],
            24.0,
            Align::Left,
            TEXT_COLOUR,
        );
        let area = Rect { top: area.top + 38.0, ..area };
        match &self.scheme {
            Scheme::Density => draw_ramp(canvas, area, ["sparse", "dense"]),
            Scheme::Quantity { low, high } => draw_ramp(canvas, area, [&format!("{low:.2}"), &format!("{high:.2}")]),
            Scheme::Classes { colours, legend, other_rows } => {
                let (shown, hidden) = legend.split_at(legend.len().min(2 * LEGEND_ROWS - 1));
                let name = |label: &[u8]| String::from_utf8_lossy(label).into_owned();
                let mut entries: Vec<_> =
                    shown.iter().map(|(label, rows)| (name(label), *rows, colours[label])).collect();
                let other_rows = other_rows + hidden.iter().map(|class| class.1).sum::<u64>();
                entries.extend((other_rows > 0).then(|| ("others".to_owned(), other_rows, NEUTRAL_COLOUR)));
                draw_classes(canvas, area, &entries);
            }
        }
    }
}

fn draw_ramp(canvas: &mut Canvas, area: Rect, [low, high]: [&str; 2]) {
    const WIDTH: u16 = 360;
    for step in 0..WIDTH {
        let strip = Rect { left: area.left + f32::from(step), top: area.top - 8.0, width: 1.0, height: 20.0 };
        canvas.fill_rect(strip, palette::map_sequential_colour(f32::from(step) / f32::from(WIDTH - 1)));
    }
    canvas.draw_text(low, [area.left, area.top + 30.0], 19.0, Align::Left, MUTED_COLOUR);
    canvas.draw_text(high, [area.left + f32::from(WIDTH), area.top + 30.0], 19.0, Align::Right, MUTED_COLOUR);
}

fn draw_classes(canvas: &mut Canvas, area: Rect, entries: &[(String, u64, Colour)]) {
    let columns = entries.len().div_ceil(LEGEND_ROWS).max(1);
    let (width, rows) = (area.width / columns as f32, entries.len().div_ceil(columns));
    for (index, (name, row_count, colour)) in entries.iter().enumerate() {
        let (x, y) = (area.left + (index / rows) as f32 * width, area.top + (index % rows) as f32 * 28.0);
        canvas.draw_disc([x + 8.0, y], 7.0, *colour, 1.0);
        let row_count = format_count(*row_count);
        let name_width = width - 50.0 - measure_text_width(&row_count, 17.0);
        canvas.draw_text(&truncate_text(name, 19.0, name_width), [x + 24.0, y], 19.0, Align::Left, TEXT_COLOUR);
        canvas.draw_text(&row_count, [x + width - 18.0, y], 17.0, Align::Right, MUTED_COLOUR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spotsne_formats::table::TextColumnBuilder;
    use spotsne_formats::typed_column::Scalar;

    /// Returns the labels of the legend in order, or nothing for a colour bar.
    fn build_legend(values: impl Iterator<Item = i64>, push: fn(&mut TextColumnBuilder, Scalar)) -> Option<Vec<i64>> {
        let mut texts = TextColumnBuilder::default();
        values.for_each(|value| push(&mut texts, Scalar::Integer(value)));
        let mut counts = LabelCounts {
            title: String::new(),
            metadata_index: Some(0),
            is_embedded: false,
            statistics: LabelStatistics::new(0),
        };
        counts.add(&EmbeddedRows {
            input: 0,
            source_rows: Vec::new(),
            positions: Vec::new(),
            metadata: vec![texts.into_column()],
        });
        let Scheme::Classes { legend, .. } = counts.finish().scheme else { return None };
        Some(legend.iter().map(|class| parse_number(&class.0).unwrap() as i64).collect())
    }

    #[test]
    fn cluster_ids_are_classes_and_ties_sort_numerically() {
        for step in [1, 1000] {
            let legend = build_legend((0..1000).map(|row| row % 100 * step), TextColumnBuilder::push_scalar);
            assert_eq!(legend, Some((0..100).map(|id| id * step).collect()));
        }
        let with_singletons = (0..900).map(|row| row % 50).chain(50..150);
        assert_eq!(build_legend(with_singletons, TextColumnBuilder::push_scalar).unwrap()[..3], [0, 1, 2]);
    }

    #[test]
    fn integer_measurements_are_a_quantity_unless_categorical() {
        let generate_counts = || (1..1000).map(|row| 100_000 / row);
        assert_eq!(build_legend(generate_counts(), TextColumnBuilder::push_scalar), None);
        assert_eq!(build_legend((0..9000).map(|row| 200 + row % 3000), TextColumnBuilder::push_scalar), None);
        assert!(build_legend(generate_counts(), TextColumnBuilder::push_category).is_some());
    }
}
