//! Diagnostic plots of decoding results.

mod bleed_matrix;
mod omp_trace;
mod quality;
mod tissue;

pub use bleed_matrix::BleedMatrixPlot;
pub use omp_trace::{OmpTracePlot, PlottedIteration};
pub use quality::QualityPlot;
pub use tissue::TissuePlot;

use crate::palette::{BACKGROUND_COLOUR, MUTED_COLOUR, TEXT_COLOUR, interpolate_colours};
use crate::{Align, Canvas, Colour, truncate_text};

pub const MARGIN: f32 = 40.0;
/// Height in pixels of the title and subtitle.
pub const HEADER_HEIGHT: f32 = 120.0;
pub const LABEL_SIZE: f32 = 19.0;
const RED: Colour = [200, 62, 36];
const BLUE: Colour = [36, 98, 190];

/// Creates a white canvas with `title` and `subtitle`.
pub fn create_titled_canvas(width: f32, height: f32, title: &str, subtitle: &str) -> Canvas {
    let mut canvas = Canvas::new(width as usize, height as usize, BACKGROUND_COLOUR);
    let max_width = width - 2.0 * MARGIN;
    canvas.draw_text(&truncate_text(title, 32.0, max_width), [MARGIN, 46.0], 32.0, Align::Left, TEXT_COLOUR);
    canvas.draw_text(
        &truncate_text(subtitle, LABEL_SIZE, max_width),
        [MARGIN, 82.0],
        LABEL_SIZE,
        Align::Left,
        MUTED_COLOUR,
    );
    canvas
}

/// Diverging colour map: blue at -1, near-white at 0 and red at 1.
fn map_diverging_colour(value: f32) -> Colour {
    let fraction = if value.is_nan() { 0.0 } else { value.abs().min(1.0) };
    interpolate_colours([246, 246, 244], if value < 0.0 { BLUE } else { RED }, fraction)
}
