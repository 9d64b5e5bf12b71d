//! Linear x and y axes with ticks and labels.

use std::ops::Range;

use super::palette::{GRID_COLOUR, MUTED_COLOUR, TEXT_COLOUR};
use super::{Align, Canvas, Rect, measure_text_width};

const TEXT_SIZE: f32 = 19.0;

/// Maps data coordinates to `area`. Labels extend up to 90 pixels to its left and 70 below it.
#[derive(Clone, Debug)]
pub struct Chart {
    pub area: Rect,
    pub x: Range<f64>,
    pub y: Range<f64>,
}

impl Chart {
    pub fn map_to_pixels(&self, x: f64, y: f64) -> [f32; 2] {
        [
            self.area.left + normalise_value(&self.x, x) * self.area.width,
            self.area.bottom() - normalise_value(&self.y, y) * self.area.height,
        ]
    }

    /// Draws the grid lines, tick labels and axis titles.
    pub fn draw_axes(&self, canvas: &mut Canvas, x_title: &str, y_title: &str) {
        let area = self.area;
        let mut max_label_width = 0f32;
        for (value, label) in compute_ticks(&self.y, area.height / 70.0) {
            let y = self.map_to_pixels(self.x.start, value)[1].round();
            canvas.fill_rect(Rect { top: y, height: 1.0, ..area }, GRID_COLOUR);
            canvas.draw_text(&label, [area.left - 10.0, y], TEXT_SIZE, Align::Right, MUTED_COLOUR);
            max_label_width = max_label_width.max(measure_text_width(&label, TEXT_SIZE));
        }
        for (value, label) in compute_ticks(&self.x, area.width / 90.0) {
            let x = self.map_to_pixels(value, self.y.start)[0].round();
            canvas.fill_rect(Rect { left: x, top: area.bottom(), width: 1.0, height: 6.0 }, MUTED_COLOUR);
            canvas.draw_text(&label, [x, area.bottom() + 21.0], TEXT_SIZE, Align::Centre, MUTED_COLOUR);
        }
        canvas.fill_rect(Rect { top: area.bottom().round(), height: 1.0, ..area }, MUTED_COLOUR);
        canvas.draw_text(
            x_title,
            [area.left + area.width / 2.0, area.bottom() + 50.0],
            TEXT_SIZE,
            Align::Centre,
            TEXT_COLOUR,
        );
        canvas.draw_vertical_text(
            y_title,
            [area.left - max_label_width - 32.0, area.top + area.height / 2.0],
            TEXT_SIZE,
            TEXT_COLOUR,
        );
    }
}

fn normalise_value(range: &Range<f64>, value: f64) -> f32 {
    if range.is_empty() { 0.5 } else { ((value - range.start) / (range.end - range.start)) as f32 }
}

/// Returns tick values and labels at a step of 1, 2 or 5 times a power of ten, with at most `max_steps` steps,
/// unless that would leave fewer than two ticks.
pub(crate) fn compute_ticks(range: &Range<f64>, max_steps: f32) -> Vec<(f64, String)> {
    let min_step = (range.end - range.start) / f64::from(max_steps.max(2.0));
    if !min_step.is_normal() || min_step < 0.0 {
        return Vec::new();
    }
    let decade = libm::exp10(libm::log10(min_step).floor());
    let step = decade * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * decade >= min_step).unwrap_or(10.0);
    let decimals = (-libm::log10(step) - 1e-9).ceil().max(0.0) as usize;
    let multiples = (range.start / step - 1e-9).ceil() as i64..=(range.end / step + 1e-9).floor() as i64;
    // A step is at most 2.5 times `min_step`, so five steps always give two ticks.
    if multiples.start() >= multiples.end() && max_steps < 5.0 {
        return compute_ticks(range, 5.0);
    }
    multiples.map(|multiple| multiple as f64 * step).map(|value| (value, format!("{value:.decimals$}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_use_round_steps_and_minimal_decimals() {
        let labels = |range| compute_ticks(&range, 5.0).into_iter().map(|tick| tick.1).collect::<Vec<_>>();
        assert_eq!(labels(0.0..380.0), ["0", "100", "200", "300"]);
        assert_eq!(labels(-0.1..0.3), ["-0.1", "0.0", "0.1", "0.2", "0.3"]);
        assert!(labels(1.0..1.0).is_empty());
    }

    #[test]
    fn short_axis_has_at_least_two_ticks() {
        for (start, length) in (0..40).flat_map(|start| (1..120).map(move |length| (start, length))) {
            let range = 0.7 * f64::from(start)..0.7 * f64::from(start + length);
            assert!(compute_ticks(&range, 2.5).len() >= 2, "{range:?}");
        }
    }
}
