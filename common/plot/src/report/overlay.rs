//! Superimposes the spots of two rounds in complementary colours, so that aligned spots are white.

use crate::Canvas;

/// A small region of one round: the maximum over its channels of each one's contrast, in [0, 1].
pub struct Projection {
    width: usize,
    values: Vec<f32>,
}

impl Projection {
    pub fn new([height, width]: [usize; 2]) -> Projection {
        Projection { width, values: vec![0.0; height * width] }
    }

    /// Adds a channel's pixels, without their local background. A spot of amplitude `signal` becomes about 1.
    pub fn add_channel(&mut self, pixels: &[f32], signal: f32) {
        const BACKGROUND_DISTANCE: usize = 4;
        let (width, height) = (self.width, pixels.len() / self.width);
        for (index, value) in self.values.iter_mut().enumerate() {
            let (y, x) = (index / width, index % width);
            let background = pixels[y.saturating_sub(BACKGROUND_DISTANCE) * width + x]
                + pixels[(y + BACKGROUND_DISTANCE).min(height - 1) * width + x]
                + pixels[y * width + x.saturating_sub(BACKGROUND_DISTANCE)]
                + pixels[y * width + (x + BACKGROUND_DISTANCE).min(width - 1)];
            // `max` ignores the NaN of missing data.
            *value = value.max((pixels[index] - background / 4.0) / signal).min(1.0);
        }
    }

    /// Draws `self` in green over `reference` in magenta.
    pub fn render_overlay(&self, reference: &Projection) -> Vec<u8> {
        let mut canvas = Canvas::new(self.width, self.values.len() / self.width, [0; 3]);
        for (index, (value, reference)) in self.values.iter().zip(&reference.values).enumerate() {
            let [green, magenta] = [value, reference].map(|value| (255.0 * value) as u8);
            canvas.blend_pixel(index % self.width, index / self.width, [magenta, green, magenta], 1.0);
        }
        canvas.encode_png()
    }
}
