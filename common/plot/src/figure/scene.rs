//! A figure as a list of shapes, so that one layout serves PNG and SVG. Positions are in layout units from the top left.

use crate::palette::{BACKGROUND_COLOUR, TEXT_COLOUR, map_viridis_colour};
use crate::{Align, Canvas, Colour, Rect, measure_text_width};

/// The space around a figure.
pub const MARGIN: f32 = 24.0;
/// On a figure of four panels across a page of 180 mm, these are about 7 and 5 points.
pub const TITLE_SIZE: f32 = 44.0;
pub const TEXT_SIZE: f32 = 30.0;
/// The width of a halo, as a fraction of the text's size.
pub const HALO_FRACTION: f32 = 0.1;

pub struct Scene {
    pub(super) size: [f32; 2],
    /// Pixels for each layout unit.
    pub(super) scale: f32,
    pub(super) shapes: Vec<Shape>,
}

pub enum Shape {
    Rect(Rect, Colour),
    Disc {
        centre: [f32; 2],
        radius: f32,
        colour: Colour,
    },
    /// Viridis, from 0 at the bottom to 1 at the top.
    Gradient(Rect),
    /// The bitmap has [`Scene::scale`] pixels for each unit of the rectangle.
    Image(Rect, Canvas),
    Text(Text),
}

pub struct Text {
    pub text: String,
    /// The text is centred on it across its direction, and aligned with it along that.
    pub anchor: [f32; 2],
    pub size: f32,
    pub align: Align,
    pub colour: Colour,
    /// Rotated 90° anticlockwise.
    pub is_vertical: bool,
    /// Bold, and outlined in the background colour, to be legible over points.
    pub has_halo: bool,
}

impl Text {
    pub fn new(text: impl Into<String>, anchor: [f32; 2], align: Align) -> Self {
        let text = text.into();
        Self { text, anchor, size: TEXT_SIZE, align, colour: TEXT_COLOUR, is_vertical: false, has_halo: false }
    }

    fn draw_on_canvas(&self, canvas: &mut Canvas, scale: f32) {
        let ([x, y], size) = (self.anchor.map(|coordinate| coordinate * scale), self.size * scale);
        if self.is_vertical {
            let half_length = measure_text_width(&self.text, size) / 2.0;
            let offset = match self.align {
                Align::Left => -half_length,
                Align::Centre => 0.0,
                Align::Right => half_length,
            };
            return canvas.draw_vertical_text(&self.text, [x, y + offset], size, self.colour);
        }
        let (straight, diagonal) = (size * HALO_FRACTION, size * HALO_FRACTION * std::f32::consts::FRAC_1_SQRT_2);
        let offsets = [[straight, 0.0], [0.0, straight], [diagonal, diagonal], [diagonal, -diagonal]];
        for [dx, dy] in offsets.into_iter().flat_map(|[dx, dy]| [[dx, dy], [-dx, -dy]]).filter(|_| self.has_halo) {
            canvas.draw_text(&self.text, [x + dx, y + dy], size, self.align, BACKGROUND_COLOUR);
        }
        // The built-in font has one weight, so bold text is drawn at several offsets.
        let extent = if self.has_halo { (0.025 * size).round() as i16 } else { 0 };
        for dx in -extent..=extent {
            canvas.draw_text(&self.text, [x + f32::from(dx), y], size, self.align, self.colour);
        }
    }
}

impl Scene {
    pub(super) fn new(scale: f32) -> Self {
        Self { size: [0.0; 2], scale, shapes: Vec::new() }
    }

    pub(super) fn add_rect(&mut self, rect: Rect, colour: Colour) {
        self.shapes.push(Shape::Rect(rect, colour));
    }

    pub(super) fn add_text(&mut self, text: Text) {
        self.shapes.push(Shape::Text(text));
    }

    /// Enlarges the figure to include `corner` and a margin.
    pub(super) fn extend_to(&mut self, corner: [f32; 2]) {
        self.size = [0, 1].map(|axis| self.size[axis].max(corner[axis] + MARGIN));
    }

    /// The width and height in pixels.
    pub fn compute_pixel_size(&self) -> [usize; 2] {
        self.size.map(|length| (length * self.scale).ceil() as usize)
    }

    pub fn encode_png(self) -> Vec<u8> {
        let ([width, height], scale) = (self.compute_pixel_size(), self.scale);
        let mut canvas = Canvas::new(width, height, BACKGROUND_COLOUR);
        // Edges on pixel boundaries leave no seam between adjacent rectangles.
        let snap_rect = |rect: Rect| {
            let [left, top, right, bottom] =
                [rect.left, rect.top, rect.right(), rect.bottom()].map(|edge| (edge * scale).round());
            Rect { left, top, width: (right - left).max(1.0), height: (bottom - top).max(1.0) }
        };
        for shape in self.shapes {
            match shape {
                Shape::Rect(rect, colour) => canvas.fill_rect(snap_rect(rect), colour),
                Shape::Disc { centre, radius, colour } => {
                    canvas.draw_disc(centre.map(|coordinate| coordinate * scale), radius * scale, colour, 1.0);
                }
                Shape::Gradient(rect) => {
                    let rect = snap_rect(rect);
                    for row in (0..rect.height as usize).map(|row| row as f32) {
                        let colour = map_viridis_colour(1.0 - (row + 0.5) / rect.height);
                        canvas.fill_rect(Rect { top: rect.top + row, height: 1.0, ..rect }, colour);
                    }
                }
                Shape::Image(rect, image) => {
                    let rect = snap_rect(rect);
                    canvas.draw_image(&image, [rect.left as usize, rect.top as usize]);
                }
                Shape::Text(text) => text.draw_on_canvas(&mut canvas, scale),
            }
        }
        canvas.encode_png()
    }
}

/// The width of the widest of `texts`, at [`TEXT_SIZE`].
pub fn measure_max_width(texts: impl IntoIterator<Item = impl AsRef<str>>) -> f32 {
    texts.into_iter().map(|text| measure_text_width(text.as_ref(), TEXT_SIZE)).fold(0.0, f32::max)
}
