//! The KLD by iteration. It is many times larger during exaggeration, so each phase has its own chart.

use spotsne_formats::embedding::KldCurve;

use crate::palette::{ACCENT_COLOUR, TEXT_COLOUR, get_category_colour};
use crate::{Align, Canvas, Chart, Rect};

/// The space for the labels of the upper chart.
const GAP: f32 = 70.0;

pub fn draw_kld_curve(canvas: &mut Canvas, area: Rect, trace: &KldCurve) {
    let readings = trace.iterations.iter().map(|&iteration| f64::from(iteration)).zip(trace.kld.iter().copied());
    let readings: Vec<_> = readings.filter(|(_, kld)| kld.is_finite()).collect();
    let Some(&(last_iteration, _)) = readings.last() else { return };
    canvas.draw_text("KL divergence", [area.left - 70.0, area.top - 50.0], 24.0, Align::Left, TEXT_COLOUR);

    let switch = trace.switch.map_or(f64::INFINITY, f64::from);
    let (early, late) = readings.split_at(readings.partition_point(|reading| reading.0 <= switch));
    let height = (area.height - GAP) / 2.0;
    let phases = [(early, area.top, "", "exaggerated"), (late, area.bottom() - height, "iteration", "afterwards")];
    for (phase, top, x_title, y_title) in phases.into_iter().filter(|phase| !phase.0.is_empty()) {
        let (low, high) = phase.iter().fold((f64::MAX, f64::MIN), |(low, high), at| (low.min(at.1), high.max(at.1)));
        let margin = 0.08 * (high - low).max(0.01);
        let chart = Chart {
            area: Rect { top, height, ..area },
            x: 0.0..last_iteration.max(1.0),
            y: low - margin..high + margin,
        };
        chart.draw_axes(canvas, x_title, y_title);
        if switch <= last_iteration {
            let x = chart.map_to_pixels(switch, low)[0];
            canvas.draw_polyline(&[[x, top], [x, top + height]], 1.5, ACCENT_COLOUR);
            if top == area.top {
                let align = if switch < last_iteration / 2.0 { Align::Left } else { Align::Right };
                canvas.draw_text(
                    &format!("exaggeration ends at {switch}"),
                    [x, top - 14.0],
                    19.0,
                    align,
                    ACCENT_COLOUR,
                );
            }
        }
        let points: Vec<_> = phase.iter().map(|&(iteration, kld)| chart.map_to_pixels(iteration, kld)).collect();
        canvas.draw_polyline(&points, 2.5, get_category_colour(0));
    }
}
