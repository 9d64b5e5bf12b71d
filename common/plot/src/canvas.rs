//! An anti-aliased RGB bitmap. Positions are `[x, y]` in pixels from the top left; drawing is clipped to the bounds.

use std::ops::Range;
use std::sync::LazyLock;

use ab_glyph::{Font, FontRef, ScaleFont, point};

use super::palette::{Colour, interpolate_colours};

static FONT: LazyLock<FontRef> = LazyLock::new(|| {
    FontRef::try_from_slice(include_bytes!("../font/Inter-Regular.otf")).expect("the built-in font is valid")
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rect {
    pub left: f32,
    pub top: f32,
    pub width: f32,
    pub height: f32,
}

impl Rect {
    pub fn right(self) -> f32 {
        self.left + self.width
    }

    pub fn bottom(self) -> f32 {
        self.top + self.height
    }
}

/// Horizontal alignment of text relative to its x coordinate.
#[derive(Clone, Copy, Debug)]
pub enum Align {
    Left,
    Centre,
    Right,
}

#[derive(Clone)]
pub struct Canvas {
    width: usize,
    height: usize,
    pixels: Vec<Colour>,
}

impl Canvas {
    pub fn new(width: usize, height: usize, background: Colour) -> Canvas {
        assert!(width > 0 && height > 0, "canvas dimensions must be positive, got {width} x {height}");
        Canvas { width, height, pixels: [background].repeat(width * height) }
    }

    /// Alpha-blends `colour` into one pixel, with `opacity` in [0, 1].
    pub fn blend_pixel(&mut self, x: usize, y: usize, colour: Colour, opacity: f32) {
        if x < self.width && y < self.height && opacity > 0.0 {
            let pixel = &mut self.pixels[y * self.width + x];
            *pixel = interpolate_colours(*pixel, colour, opacity.min(1.0));
        }
    }

    /// The pixels in row-major order.
    pub(crate) fn get_pixels_mut(&mut self) -> &mut [Colour] {
        &mut self.pixels
    }

    /// Copies `image` so that its top left pixel is at `[left, top]`.
    pub fn draw_image(&mut self, image: &Canvas, [left, top]: [usize; 2]) {
        let (left, width) = (left.min(self.width), image.width.min(self.width.saturating_sub(left)));
        let target_rows = self.pixels.chunks_exact_mut(self.width).skip(top);
        for (target, source) in target_rows.zip(image.pixels.chunks_exact(image.width)) {
            target[left..][..width].copy_from_slice(&source[..width]);
        }
    }

    pub fn fill_rect(&mut self, rect: Rect, colour: Colour) {
        let overlap = |pixel: usize, low: f32, high: f32| high.min(pixel as f32 + 1.0) - low.max(pixel as f32);
        let covered_range = |low: f32, high: f32, limit| (low.ceil() as usize).min(limit)..(high as usize).min(limit);
        let (columns, covered_columns) = (
            compute_pixel_range(rect.left, rect.right(), self.width),
            covered_range(rect.left, rect.right(), self.width),
        );
        let covered_rows = covered_range(rect.top, rect.bottom(), self.height);
        // Copying a prefilled row is much faster than filling three bytes at a time.
        let filled_row = [colour].repeat(covered_columns.len());
        for y in compute_pixel_range(rect.top, rect.bottom(), self.height) {
            let solid = if covered_rows.contains(&y) && !covered_columns.is_empty() {
                covered_columns.clone()
            } else {
                columns.end..columns.end
            };
            self.pixels[y * self.width..][solid.clone()].copy_from_slice(&filled_row[..solid.len()]);
            for x in (columns.start..solid.start).chain(solid.end..columns.end) {
                self.blend_pixel(
                    x,
                    y,
                    colour,
                    overlap(x, rect.left, rect.right()) * overlap(y, rect.top, rect.bottom()),
                );
            }
        }
    }

    pub fn draw_disc(&mut self, [centre_x, centre_y]: [f32; 2], radius: f32, colour: Colour, opacity: f32) {
        let outer_radius = radius + 0.5;
        for y in compute_pixel_range(centre_y - outer_radius, centre_y + outer_radius, self.height) {
            for x in compute_pixel_range(centre_x - outer_radius, centre_x + outer_radius, self.width) {
                let distance = compute_norm(x as f32 + 0.5 - centre_x, y as f32 + 0.5 - centre_y);
                self.blend_pixel(x, y, colour, opacity * (outer_radius - distance).min(1.0));
            }
        }
    }

    /// Draws a polyline through `points`, with round caps.
    pub fn draw_polyline(&mut self, points: &[[f32; 2]], width: f32, colour: Colour) {
        let outer_radius = width / 2.0 + 0.5;
        for &[[from_x, from_y], [to_x, to_y]] in points.array_windows() {
            let (segment_dx, segment_dy) = (to_x - from_x, to_y - from_y);
            let squared_length = (segment_dx * segment_dx + segment_dy * segment_dy).max(f32::MIN_POSITIVE);
            for y in compute_pixel_range(from_y.min(to_y) - outer_radius, from_y.max(to_y) + outer_radius, self.height)
            {
                for x in
                    compute_pixel_range(from_x.min(to_x) - outer_radius, from_x.max(to_x) + outer_radius, self.width)
                {
                    let (dx, dy) = (x as f32 + 0.5 - from_x, y as f32 + 0.5 - from_y);
                    let fraction = ((dx * segment_dx + dy * segment_dy) / squared_length).clamp(0.0, 1.0);
                    self.blend_pixel(
                        x,
                        y,
                        colour,
                        outer_radius - compute_norm(dx - fraction * segment_dx, dy - fraction * segment_dy),
                    );
                }
            }
        }
    }

    /// Draws one line of text, `size` pixels high and vertically centred on `y`.
    pub fn draw_text(&mut self, text: &str, [x, y]: [f32; 2], size: f32, align: Align, colour: Colour) {
        let left = match align {
            Align::Left => x,
            Align::Centre => x - measure_text_width(text, size) / 2.0,
            Align::Right => x - measure_text_width(text, size),
        };
        self.draw_glyphs(text, size, colour, |dx, dy| [left.round() + dx, y.round() + dy]);
    }

    /// Draws text rotated 90° anticlockwise and centred on `[x, y]`.
    pub fn draw_vertical_text(&mut self, text: &str, [x, y]: [f32; 2], size: f32, colour: Colour) {
        let bottom = y + measure_text_width(text, size) / 2.0;
        self.draw_glyphs(text, size, colour, |dx, dy| [x.round() + dy, bottom.round() - dx]);
    }

    fn draw_glyphs(&mut self, text: &str, size: f32, colour: Colour, transform: impl Fn(f32, f32) -> [f32; 2]) {
        let font = FONT.as_scaled(size);
        let mut pen = point(0.0, (size * 0.3).round());
        for character in text.chars() {
            let id = font.glyph_id(character);
            if let Some(outline) = font.outline_glyph(id.with_scale_and_position(size, pen)) {
                let corner = outline.px_bounds().min;
                outline.draw(|dx, dy, coverage| {
                    let [x, y] = transform(corner.x + dx as f32, corner.y + dy as f32);
                    if x >= 0.0 && y >= 0.0 {
                        self.blend_pixel(x as usize, y as usize, colour, coverage);
                    }
                });
            }
            pen.x += font.h_advance(id);
        }
    }

    pub fn encode_png(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, self.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        // Choosing a filter for each row makes files up to 40% smaller, but takes as long as compressing them.
        encoder.set_filter(png::Filter::Up);
        let written = encoder.write_header().and_then(|mut image| image.write_image_data(self.pixels.as_flattened()));
        written.expect("a bitmap of the stated size can be encoded in memory");
        bytes
    }
}

pub fn measure_text_width(text: &str, size: f32) -> f32 {
    let font = FONT.as_scaled(size);
    text.chars().map(|character| font.h_advance(font.glyph_id(character))).sum()
}

/// Truncates `text` with an ellipsis to fit `width` pixels.
pub fn truncate_text(text: &str, size: f32, width: f32) -> String {
    let mut truncated = text.chars().take(300).collect::<String>().replace(char::is_control, " ");
    if measure_text_width(&truncated, size) <= width {
        return truncated;
    }
    while measure_text_width(&truncated, size) > width - size && truncated.pop().is_some() {}
    truncated + "…"
}

/// Returns the pixel indices that overlap the interval from `low` to `high`, clipped to `limit`.
fn compute_pixel_range(low: f32, high: f32, limit: usize) -> Range<usize> {
    low as usize..(high.ceil() as usize).min(limit)
}

fn compute_norm(x: f32, y: f32) -> f32 {
    (x * x + y * y).sqrt()
}
