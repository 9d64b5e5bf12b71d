//! Colour bars, and lists of classes.

use std::cmp::Reverse;

use super::scene::{Scene, Shape, TEXT_SIZE, Text, measure_max_width};
use super::variable::{Classes, Scale, Variable};
use crate::chart::compute_ticks;
use crate::palette::MUTED_COLOUR;
use crate::{Align, Colour, Rect, truncate_text};

const BAR_WIDTH: f32 = 20.0;
const MAX_BAR_HEIGHT: f32 = 400.0;
const LINE_HEIGHT: f32 = 35.0;
const SWATCH_WIDTH: f32 = 32.0;
const COLUMN_GAP: f32 = 22.0;
const MAX_COLUMN_COUNT: usize = 3;
const MAX_LABEL_WIDTH: f32 = 420.0;

pub enum Legend {
    /// Each tick has its fraction of the bar's height, from the bottom.
    Bar { ticks: Vec<(f32, String)>, title: String },
    /// An entry without a colour counts the classes that are not listed.
    List { columns: Vec<Vec<(Option<Colour>, String)>> },
}

impl Legend {
    /// If `is_numbered`, each class is listed with its code.
    pub fn new(Variable { field, scale }: &Variable, height: f32, is_numbered: bool) -> Self {
        match scale {
            Scale::Quantity { low, high } => Self::create_bar(*low, *high, &field.unit),
            Scale::Density => Self::Bar { ticks: vec![(0.03, "low".into()), (0.97, "high".into())], title: "".into() },
            Scale::Classes(classes) => Self::create_list(classes, &scale.list_colours(), height, is_numbered),
        }
    }

    pub fn create_bar(low: f64, high: f64, title: &str) -> Self {
        let format_tick = |(value, label): (f64, String)| {
            (((value - low) / (high - low)) as f32, if label.len() > 8 { format!("{value:.2e}") } else { label })
        };
        Self::Bar {
            ticks: compute_ticks(&(low..high), 6.0).into_iter().map(format_tick).collect(),
            title: title.into(),
        }
    }

    /// If the classes do not fit, the largest are listed.
    fn create_list(classes: &Classes, colours: &[Colour], height: f32, is_numbered: bool) -> Self {
        let (mut codes, max_line_count) = (classes.list_codes(), ((height / LINE_HEIGHT) as usize).max(1));
        let (class_count, capacity) = (codes.len(), MAX_COLUMN_COUNT * max_line_count);
        if class_count > capacity {
            codes.sort_by_key(|&code| Reverse(classes.row_counts[code]));
            codes.truncate(capacity - 1);
            codes.sort_by_key(|&code| (code == 0, code));
        }
        let format_entry = |code: usize| match shorten_label(&classes.labels[code]) {
            label if is_numbered && code > 0 => format!("{code}: {label}"),
            label => label,
        };
        let mut entries = Vec::from_iter(codes.iter().map(|&code| (Some(colours[code]), format_entry(code))));
        entries.extend((codes.len() < class_count).then(|| (None, format!("{} more", class_count - codes.len()))));
        let line_count = entries.len().div_ceil(entries.len().div_ceil(max_line_count));
        Self::List { columns: entries.chunks(line_count).map(<[_]>::to_vec).collect() }
    }

    pub fn measure_width(&self) -> f32 {
        match self {
            Self::Bar { ticks, title } => {
                let title_width = if title.is_empty() { 0.0 } else { TEXT_SIZE + 8.0 };
                BAR_WIDTH + 12.0 + measure_max_width(ticks.iter().map(|tick| &tick.1)) + title_width
            }
            Self::List { columns } => columns.iter().map(|column| measure_column_width(column)).sum(),
        }
    }

    /// Draws the legend from `left`, centred in the `height` below `top`.
    pub fn draw_legend(&self, scene: &mut Scene, [left, top]: [f32; 2], height: f32) {
        let (middle, right) = (top + height / 2.0, left + self.measure_width());
        match self {
            Self::Bar { ticks, title } => {
                let height = height.min(MAX_BAR_HEIGHT);
                let bar = Rect { left, top: middle - height / 2.0, width: BAR_WIDTH, height };
                scene.shapes.push(Shape::Gradient(bar));
                for (fraction, label) in ticks {
                    let y = bar.bottom() - fraction * height;
                    scene.add_rect(Rect { left: bar.right(), top: y - 1.0, width: 6.0, height: 2.0 }, MUTED_COLOUR);
                    scene.add_text(Text::new(label, [bar.right() + 12.0, y], Align::Left));
                }
                if !title.is_empty() {
                    let text = Text::new(title, [right - TEXT_SIZE / 2.0, middle], Align::Centre);
                    scene.add_text(Text { is_vertical: true, colour: MUTED_COLOUR, ..text });
                }
            }
            Self::List { columns } => {
                let (mut left, first_y) = (left, middle - LINE_HEIGHT * (columns[0].len() - 1) as f32 / 2.0);
                for column in columns {
                    for (line, (colour, label)) in column.iter().enumerate() {
                        let y = first_y + line as f32 * LINE_HEIGHT;
                        scene.shapes.extend(colour.map(|colour| Shape::Disc {
                            centre: [left + 11.0, y],
                            radius: 11.0,
                            colour,
                        }));
                        scene.add_text(Text::new(label, [left + SWATCH_WIDTH, y], Align::Left));
                    }
                    left += measure_column_width(column);
                }
            }
        }
        scene.extend_to([right, top + height]);
    }
}

pub fn shorten_label(label: &str) -> String {
    truncate_text(label, TEXT_SIZE, MAX_LABEL_WIDTH)
}

fn measure_column_width(entries: &[(Option<Colour>, String)]) -> f32 {
    SWATCH_WIDTH + measure_max_width(entries.iter().map(|entry| &entry.1)) + COLUMN_GAP
}
