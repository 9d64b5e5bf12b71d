//! Plots the OMP iterations of one pixel: one column per iteration, with the fitted term above the residual.

use ndarray::Array2;

use super::{HEADER_HEIGHT, LABEL_SIZE, MARGIN, RED, create_titled_canvas, map_diverging_colour, truncate_text};
use crate::palette::{BACKGROUND_COLOUR, MUTED_COLOUR, TEXT_COLOUR, interpolate_colours};
use crate::{Align, Canvas, Rect};

const PANEL_SPACING: f32 = 44.0;
const CAPTION_HEIGHT: f32 = 66.0;
const LABEL_WIDTH: f32 = 110.0;
const MAX_COLUMNS: usize = 6;

/// Arrays have shape `[round, channel]`.
pub struct OmpTracePlot {
    pub title: String,
    pub colour: Array2<f32>,
    pub background: Array2<f32>,
    /// Minimum decrease in residual norm for accepting a gene.
    pub threshold: f32,
    pub channel_names: Vec<String>,
    pub iterations: Vec<PlottedIteration>,
}

pub struct PlottedIteration {
    pub gene_name: String,
    pub coefficient: f32,
    /// The gene's bled code times `coefficient`.
    pub contribution: Array2<f32>,
    pub residual: Array2<f32>,
    pub is_accepted: bool,
}

struct Panel<'a> {
    values: &'a Array2<f32>,
    title: String,
    detail: String,
    is_faded: bool,
}

impl OmpTracePlot {
    pub fn render_png(&self) -> Vec<u8> {
        let without_background = &self.colour - &self.background;
        let columns = self.build_columns(&without_background);
        let (round_count, channel_count) = self.colour.dim();
        let cell_size =
            (230.0 / round_count.max(1) as f32).min(230.0 / channel_count.max(1) as f32).floor().clamp(6.0, 48.0);
        let pitch = [
            (cell_size * round_count as f32).max(210.0) + PANEL_SPACING,
            cell_size * channel_count as f32 + CAPTION_HEIGHT + PANEL_SPACING + 10.0,
        ];
        let column_count = (columns.len() + 1).min(MAX_COLUMNS);
        let band_count = (columns.len() + 1).div_ceil(MAX_COLUMNS);
        let width = (2.0 * MARGIN + LABEL_WIDTH + column_count as f32 * pitch[0] - PANEL_SPACING).max(1000.0);
        let rule = format!("A gene is kept if it shortens the residual by more than {:.3}.", self.threshold);
        let subtitle = format!("Rounds run across and channels down; red is positive and blue negative. {rule}");
        let mut canvas =
            create_titled_canvas(width, HEADER_HEIGHT + 2.0 * band_count as f32 * pitch[1], &self.title, &subtitle);

        let max_magnitude = self.colour.iter().fold(f32::MIN_POSITIVE, |max, value| max.max(value.abs()));
        let detail = format!("length {:.3}, peak {max_magnitude:.2}", compute_norm(&self.colour));
        let colour = Panel { values: &self.colour, title: "Colour".into(), detail, is_faded: false };
        let panels = columns
            .iter()
            .zip(1..)
            .flat_map(|([contribution, residual], column)| [(column, 0, contribution), (column, 1, residual)]);
        for (column, row, panel) in [(0, 1, &colour)].into_iter().chain(panels) {
            let left = MARGIN + LABEL_WIDTH + (column % MAX_COLUMNS) as f32 * pitch[0];
            let top = HEADER_HEIGHT + (column / MAX_COLUMNS * 2 + row) as f32 * pitch[1];
            panel.draw_heatmap(&mut canvas, [left, top], cell_size, pitch[0] - PANEL_SPACING / 2.0, max_magnitude);
            if column % MAX_COLUMNS == 0 || (column, row) == (1, 0) {
                for (channel, name) in self.channel_names.iter().enumerate().take(channel_count) {
                    let (size, y) =
                        (LABEL_SIZE.min(cell_size), top + CAPTION_HEIGHT + (channel as f32 + 0.5) * cell_size);
                    canvas.draw_text(
                        &truncate_text(name, size, LABEL_WIDTH),
                        [left - 10.0, y],
                        size,
                        Align::Right,
                        MUTED_COLOUR,
                    );
                }
            }
        }
        canvas.encode_png()
    }

    fn build_columns<'a>(&'a self, without_background: &'a Array2<f32>) -> Vec<[Panel<'a>; 2]> {
        let mut previous_norm = compute_norm(&self.colour);
        let mut residual_panel = |values: &'a Array2<f32>, is_faded| {
            let norm = compute_norm(values);
            let detail = format!("length {norm:.3} ({:+.3})", norm - std::mem::replace(&mut previous_norm, norm));
            Panel { values, title: "Residual".into(), detail, is_faded }
        };
        let background = Panel {
            values: &self.background,
            title: "Background".into(),
            detail: "fitted once".into(),
            is_faded: false,
        };
        let mut columns = vec![[background, residual_panel(without_background, false)]];
        for PlottedIteration { gene_name, coefficient, contribution, residual, is_accepted } in &self.iterations {
            let detail = format!("{} at {coefficient:.3}", if *is_accepted { "kept" } else { "rejected" });
            columns.push([
                Panel { values: contribution, title: gene_name.clone(), detail, is_faded: !is_accepted },
                residual_panel(residual, !is_accepted),
            ]);
        }
        columns
    }
}

impl Panel<'_> {
    fn draw_heatmap(
        &self,
        canvas: &mut Canvas,
        [left, top]: [f32; 2],
        cell_size: f32,
        max_width: f32,
        max_magnitude: f32,
    ) {
        let (title_colour, detail_colour) = if self.is_faded {
            (MUTED_COLOUR, interpolate_colours(RED, BACKGROUND_COLOUR, 0.2))
        } else {
            (TEXT_COLOUR, MUTED_COLOUR)
        };
        canvas.draw_text(
            &truncate_text(&self.title, 24.0, max_width),
            [left, top + 18.0],
            24.0,
            Align::Left,
            title_colour,
        );
        canvas.draw_text(&self.detail, [left, top + 45.0], LABEL_SIZE, Align::Left, detail_colour);
        for ((round, channel), value) in self.values.indexed_iter() {
            let (left, top) = (left + round as f32 * cell_size, top + CAPTION_HEIGHT + channel as f32 * cell_size);
            canvas.fill_rect(
                Rect { left, top, width: cell_size - 2.0, height: cell_size - 2.0 },
                map_diverging_colour(value / max_magnitude),
            );
        }
        let (round_count, channel_count) = self.values.dim();
        for round in 0..round_count {
            let position = [
                left + (round as f32 + 0.5) * cell_size - 1.0,
                top + CAPTION_HEIGHT + channel_count as f32 * cell_size + 12.0,
            ];
            canvas.draw_text(&round.to_string(), position, 16f32.min(cell_size * 0.8), Align::Centre, MUTED_COLOUR);
        }
    }
}

fn compute_norm(values: &Array2<f32>) -> f32 {
    values.iter().map(|value| value * value).sum::<f32>().sqrt()
}
