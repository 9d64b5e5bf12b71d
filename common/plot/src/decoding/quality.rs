//! Histogram of spot quality for genes and for decoys, which estimate the false calls.

use spotsne_formats::phrases::format_count;

use super::{BLUE, HEADER_HEIGHT, LABEL_SIZE, MARGIN, RED, create_titled_canvas};
use crate::palette::{BACKGROUND_COLOUR, TEXT_COLOUR, interpolate_colours};
use crate::{Align, Chart, Rect};

const WIDTH: f32 = 1100.0;
const HEIGHT: f32 = 680.0;
const MAX_BARS: usize = 80;

/// Histograms that start at quality 0; the last bin includes all higher values.
pub struct QualityPlot<'a> {
    pub gene_counts: &'a [u64],
    pub decoy_counts: &'a [u64],
    pub bin_width: f32,
    /// Ratio of the gene count to the decoy count.
    pub decoy_weight: f32,
    pub threshold: Option<f32>,
}

impl QualityPlot<'_> {
    pub fn render_png(&self) -> Vec<u8> {
        let subtitle = "Decoys are codes that no gene has, so they show how many gene spots of each quality are false.";
        let mut canvas = create_titled_canvas(WIDTH, HEIGHT, "Quality of genes against decoys", subtitle);
        let threshold_bin = self.threshold.map_or(0, |threshold| (1.2 * threshold / self.bin_width) as usize);
        let count_used_bins =
            |bins: &[u64]| bins.iter().rposition(|&spot_count| spot_count > 0).map_or(1, |last| last + 1);
        let bins = count_used_bins(self.gene_counts)
            .max(count_used_bins(self.decoy_counts))
            .max(threshold_bin.min(self.gene_counts.len()));
        let bins_per_bar = bins.div_ceil(MAX_BARS);
        let bars = |histogram: &[u64], weight: f32| -> Vec<f64> {
            let bar = |bins: &[u64]| bins.iter().sum::<u64>() as f64 * f64::from(weight);
            histogram[..bins.min(histogram.len())].chunks(bins_per_bar).map(bar).collect()
        };
        let (genes, decoys) = (bars(self.gene_counts, 1.0), bars(self.decoy_counts, self.decoy_weight));
        let bar_width = f64::from(self.bin_width) * bins_per_bar as f64;
        let (left, top) = (MARGIN + 80.0, HEADER_HEIGHT + 50.0);
        let area = Rect { left, top, width: WIDTH - left - MARGIN, height: HEIGHT - top - 90.0 };
        let max_height = genes.iter().chain(&decoys).copied().fold(5.0, f64::max);
        let chart = Chart { area, x: 0.0..bar_width * bins.div_ceil(bins_per_bar) as f64, y: 0.0..max_height * 1.08 };
        chart.draw_axes(&mut canvas, "Quality", "Spots");

        let uncalled_colour = interpolate_colours(BLUE, BACKGROUND_COLOUR, 0.65);
        let threshold_x = self.threshold.map_or(area.left, |threshold| chart.map_to_pixels(threshold.into(), 0.0)[0]);
        let threshold_x = threshold_x.clamp(area.left, area.right());
        for (bar, &spot_count) in genes.iter().enumerate() {
            let [left, top] = chart.map_to_pixels(bar as f64 * bar_width, spot_count);
            let right = chart.map_to_pixels((bar + 1) as f64 * bar_width, 0.0)[0].round() - 1.0;
            let bar_rect = Rect { left: left.round(), top, width: right - left.round(), height: area.bottom() - top };
            canvas.fill_rect(bar_rect, uncalled_colour);
            let left = bar_rect.left.max(threshold_x);
            if left < right {
                canvas.fill_rect(Rect { left, width: right - left, ..bar_rect }, BLUE);
            }
        }
        let corners = |(bar, &spot_count): (usize, &f64)| {
            [bar, bar + 1].map(|edge| chart.map_to_pixels(edge as f64 * bar_width, spot_count))
        };
        canvas.draw_polyline(&decoys.iter().enumerate().flat_map(corners).collect::<Vec<_>>(), 2.5, RED);
        if let Some(threshold) = self.threshold {
            canvas.fill_rect(Rect { left: threshold_x - 1.0, width: 2.0, ..area }, TEXT_COLOUR);
            canvas.draw_text(
                &format!("threshold {threshold:.1}"),
                [threshold_x + 10.0, area.top + 10.0],
                LABEL_SIZE,
                Align::Left,
                TEXT_COLOUR,
            );
        }

        let total = |histogram: &[u64]| format_count(histogram.iter().sum());
        let decoys = format!("{} decoy spots, each counted {:.1} times", total(self.decoy_counts), self.decoy_weight);
        let legend = [
            (BLUE, format!("{} gene spots: called", total(self.gene_counts))),
            (uncalled_colour, "not called".to_owned()),
            (RED, decoys),
        ];
        let mut x = area.left;
        for (colour, text) in legend {
            canvas.draw_disc([x + 8.0, HEADER_HEIGHT + 16.0], 8.0, colour, 1.0);
            canvas.draw_text(&text, [x + 24.0, HEADER_HEIGHT + 16.0], LABEL_SIZE, Align::Left, TEXT_COLOUR);
            x += crate::measure_text_width(&text, LABEL_SIZE) + 56.0;
        }
        canvas.encode_png()
    }
}
