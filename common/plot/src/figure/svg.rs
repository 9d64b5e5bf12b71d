//! Writes a [`Scene`] as SVG. Text stays editable, and points are an embedded bitmap, so size does not grow with rows.

use std::fmt::{self, Display, Formatter};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;

use super::scene::{HALO_FRACTION, Scene, Shape, Text};
use crate::palette::{VIRIDIS_COLOURS, format_colour};
use crate::{Align, Rect};

/// A text's size is the built-in font's ascent plus descent, and this is its em over that.
const EM_FRACTION: f32 = 0.826;
/// The distance from a text's centre line to its baseline, as a fraction of its size.
const BASELINE_FRACTION: f32 = 0.3;
/// Text is then 7 points, unless the figure has to shrink to the width of a page.
const MILLIMETRES_PER_UNIT: f32 = 0.1;
const MAX_WIDTH_MILLIMETRES: f32 = 180.0;

impl Scene {
    pub fn encode_svg(&self) -> Vec<u8> {
        fmt::from_fn(|out| self.write_svg(out)).to_string().into_bytes()
    }

    fn write_svg(&self, out: &mut Formatter) -> fmt::Result {
        let [width, height] = self.size.map(f32::ceil);
        let scale = MILLIMETRES_PER_UNIT.min(MAX_WIDTH_MILLIMETRES / width);
        writeln!(
            out,
            "<svg xmlns='http://www.w3.org/2000/svg' xmlns:xlink='http://www.w3.org/1999/xlink' width='{:.1}mm' \
             height='{:.1}mm' viewBox='0 0 {width} {height}' font-family='Inter, Helvetica, Arial, sans-serif'>",
            width * scale,
            height * scale
        )?;
        write!(out, "<defs><linearGradient id='viridis' x1='0' y1='1' x2='0' y2='0'>")?;
        for (index, colour) in VIRIDIS_COLOURS.iter().enumerate() {
            let offset = index as f32 / (VIRIDIS_COLOURS.len() - 1) as f32;
            write!(out, "<stop offset='{offset}' stop-color='#{colour:06x}'/>")?;
        }
        writeln!(out, "</linearGradient></defs>\n<rect width='{width}' height='{height}' fill='#ffffff'/>")?;
        for shape in &self.shapes {
            match shape {
                Shape::Rect(rect, colour) => {
                    writeln!(out, "<rect {} fill='{}'/>", format_rect(*rect), format_colour(*colour))
                }
                Shape::Disc { centre: [x, y], radius, colour } => {
                    writeln!(out, "<circle cx='{x:.1}' cy='{y:.1}' r='{radius}' fill='{}'/>", format_colour(*colour))
                }
                Shape::Gradient(rect) => writeln!(out, "<rect {} fill='url(#viridis)'/>", format_rect(*rect)),
                Shape::Image(rect, image) => writeln!(
                    out,
                    "<image {} xlink:href='data:image/png;base64,{}'/>",
                    format_rect(*rect),
                    Base64Display::new(&image.encode_png(), &BASE64_STANDARD)
                ),
                Shape::Text(text) => write_text(out, text),
            }?;
        }
        writeln!(out, "</svg>")
    }
}

fn format_rect(Rect { left, top, width, height }: Rect) -> impl Display {
    fmt::from_fn(move |out| write!(out, "x='{left:.2}' y='{top:.2}' width='{width:.2}' height='{height:.2}'"))
}

fn write_text(out: &mut Formatter, text: &Text) -> fmt::Result {
    let [x, y] = text.anchor;
    let anchor = match text.align {
        Align::Left => "start",
        Align::Centre => "middle",
        Align::Right => "end",
    };
    let (baseline, em) = (y + BASELINE_FRACTION * text.size, EM_FRACTION * text.size);
    let mut attributes = format!("x='{x:.1}' y='{baseline:.1}' font-size='{em:.1}' text-anchor='{anchor}'");
    if text.is_vertical {
        attributes += &format!(" transform='rotate(-90 {x:.1} {y:.1})'");
    }
    // XML cannot hold these characters, even escaped.
    let content = text.text.replace(|it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}'), " ");
    let content = html_escape::encode_text(&content);
    // The halo is an element of its own, since not all editors support `paint-order`.
    if text.has_halo {
        attributes += " font-weight='bold'";
        let width = 2.0 * HALO_FRACTION * text.size;
        let stroke = format!("fill='#ffffff' stroke='#ffffff' stroke-width='{width:.1}' stroke-linejoin='round'");
        writeln!(out, "<text {attributes} {stroke}>{content}</text>")?;
    }
    writeln!(out, "<text {attributes} fill='{}'>{content}</text>", format_colour(text.colour))
}
