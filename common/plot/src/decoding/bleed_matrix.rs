//! Heat map of the bleed matrix.

use ndarray::ArrayView2;

use super::{HEADER_HEIGHT, LABEL_SIZE, MARGIN, create_titled_canvas, map_diverging_colour, truncate_text};
use crate::palette::{BACKGROUND_COLOUR, MUTED_COLOUR, TEXT_COLOUR};
use crate::{Align, Rect};

pub struct BleedMatrixPlot<'a> {
    /// Shape `[dye, channel]`.
    pub matrix: ArrayView2<'a, f32>,
    pub channel_names: &'a [String],
}

impl BleedMatrixPlot<'_> {
    pub fn render_png(&self) -> Vec<u8> {
        let (dye_count, channel_count) = self.matrix.dim();
        let cell_size = (640.0 / dye_count.max(channel_count).max(4) as f32).floor().max(12.0);
        let (left, top) = (MARGIN + 70.0, HEADER_HEIGHT + 64.0);
        let (width, height) = (cell_size * channel_count as f32, cell_size * dye_count as f32);
        let subtitle = "Each dye should be brightest in its own channel, on the diagonal.";
        let mut canvas =
            create_titled_canvas(left + width.max(640.0) + MARGIN, top + height + MARGIN, "Bleed matrix", subtitle);
        canvas.draw_text("Channel", [left + width / 2.0, top - 52.0], LABEL_SIZE, Align::Centre, TEXT_COLOUR);
        canvas.draw_vertical_text("Dye", [MARGIN + 10.0, top + height / 2.0], LABEL_SIZE, TEXT_COLOUR);
        let text_size = LABEL_SIZE.min(cell_size / 2.5);
        for (channel, name) in self.channel_names.iter().enumerate().take(channel_count) {
            let position = [left + (channel as f32 + 0.5) * cell_size, top - 18.0];
            canvas.draw_text(
                &truncate_text(name, text_size, cell_size - 4.0),
                position,
                text_size,
                Align::Centre,
                MUTED_COLOUR,
            );
        }
        for dye in 0..dye_count {
            canvas.draw_text(
                &dye.to_string(),
                [left - 14.0, top + (dye as f32 + 0.5) * cell_size],
                text_size,
                Align::Right,
                MUTED_COLOUR,
            );
        }
        let max_magnitude = self.matrix.iter().fold(f32::MIN_POSITIVE, |max, value| max.max(value.abs()));
        for ((dye, channel), &value) in self.matrix.indexed_iter() {
            let (left, top) = (left + channel as f32 * cell_size, top + dye as f32 * cell_size);
            let cell = Rect { left: left + 2.0, top: top + 2.0, width: cell_size - 4.0, height: cell_size - 4.0 };
            canvas.fill_rect(cell, map_diverging_colour(value / max_magnitude));
            let text_colour = if value.abs() > 0.55 * max_magnitude { BACKGROUND_COLOUR } else { TEXT_COLOUR };
            let centre = [left + cell_size / 2.0, top + cell_size / 2.0];
            canvas.draw_text(&format!("{value:.2}"), centre, (cell_size / 3.5).min(26.0), Align::Centre, text_colour);
        }
        canvas.encode_png()
    }
}
