//! Rasterises a scatter plot in memory that does not depend on the point count.

use crate::density::apply_box_blur;
use crate::{Canvas, Colour, palette};

const SIDE: usize = 1000;
const MARGIN: f32 = 12.0;

/// The bounding box of all points.
pub struct BoundingBox {
    pub low: [f32; 2],
    pub high: [f32; 2],
}

impl Default for BoundingBox {
    fn default() -> Self {
        Self { low: [f32::MAX; 2], high: [f32::MIN; 2] }
    }
}

impl BoundingBox {
    pub fn include_point(&mut self, point: [f32; 2]) {
        self.low = [0, 1].map(|axis| self.low[axis].min(point[axis]));
        self.high = [0, 1].map(|axis| self.high[axis].max(point[axis]));
    }
}

pub struct Scatter {
    centre: [f32; 2],
    scale: [f32; 2],
    radius: f32,
    /// The sums of red, green and blue over the points that cover each pixel, and their number.
    pixels: Vec<[f32; 4]>,
}

impl Scatter {
    pub fn new(BoundingBox { low, high }: BoundingBox, row_count: u64, dims: usize) -> Self {
        let fit = [0, 1].map(|axis| (SIDE as f32 - 2.0 * MARGIN) / (high[axis] - low[axis]).max(1e-20));
        let scale = if dims == 1 { [fit[0], 0.3 * fit[1]] } else { [fit[0].min(fit[1]); 2] };
        let radius = (220.0 / (row_count as f32).sqrt()).clamp(0.5, 6.0);
        let centre = [0, 1].map(|axis| (low[axis] + high[axis]) / 2.0);
        Self { centre, scale, radius, pixels: vec![[0.0; 4]; SIDE * SIDE] }
    }

    pub fn add_point(&mut self, point: [f32; 2], colour: Colour) {
        let [across, up] = [0, 1].map(|axis| (point[axis] - self.centre[axis]) * self.scale[axis]);
        let (x, y, segment) = (SIDE as f32 / 2.0 + across, SIDE as f32 / 2.0 - up, self.radius + 0.5);
        let span = |middle: f32| (middle - segment + 0.5) as usize..((middle + segment + 0.5) as usize).min(SIDE);
        let paint = [colour[0].into(), colour[1].into(), colour[2].into(), 1.0];
        for row in span(y) {
            for column in span(x) {
                let (right, down) = (column as f32 + 0.5 - x, row as f32 + 0.5 - y);
                let coverage = (segment - (right * right + down * down).sqrt()).clamp(0.0, 1.0);
                self.pixels[row * SIDE + column].iter_mut().zip(paint).for_each(|(sum, part)| *sum += coverage * part);
            }
        }
    }

    pub fn draw_points(&self, canvas: &mut Canvas, [left, top]: [usize; 2], by_density: bool) {
        let coverages: Vec<_> = self.pixels.iter().map(|pixel| pixel[3]).collect();
        // Opacity falls with density, so that sparse regions stay distinguishable.
        let strength = 1.6 / compute_quantile(&coverages, &coverages, 0.5).max(1.0);
        let density =
            if by_density { apply_box_blur(&coverages, SIDE, (4.0 * self.radius) as usize) } else { Vec::new() };
        let [min_density, max_density] = [0.01, 0.995].map(|fraction| compute_quantile(&density, &coverages, fraction));
        for (index, &[red, green, blue, coverage]) in self.pixels.iter().enumerate().filter(|(_, pixel)| pixel[3] > 0.0)
        {
            let colour = match density.get(index) {
                Some(density) => {
                    palette::map_sequential_colour((density - min_density) / (max_density - min_density).max(1e-6))
                }
                None => [red, green, blue].map(|sum| (sum / coverage + 0.5) as u8),
            };
            let opacity = (1.0 - libm::expf(-strength * coverage)).max(0.25 * coverage.min(1.0));
            canvas.blend_pixel(left + index % SIDE, top + index / SIDE, colour, opacity);
        }
    }
}

/// The quantile over the pixels that points cover.
fn compute_quantile(values: &[f32], coverages: &[f32], fraction: f32) -> f32 {
    let mut covered: Vec<_> =
        values.iter().zip(coverages).filter(|(_, coverage)| **coverage > 0.0).map(|pair| *pair.0).collect();
    let rank = (covered.len() as f32 * fraction) as usize;
    if rank < covered.len() { *covered.select_nth_unstable_by(rank, f32::total_cmp).1 } else { 0.0 }
}
