//! Deterministic rendering: the plots of [`embedding`] and [`decoding`] jobs, each [`figure`] of a saved embedding, and
//! the primitives that draw them.
//!
//! [`Canvas`] is an anti-aliased bitmap with a built-in font, [`Chart`] maps data coordinates to it, and [`palette`]
//! holds the colours and colour maps.
//!
//! # Example
//!
//! ```
//! use spotsne_plot::{Canvas, Chart, Rect, palette};
//!
//! let mut canvas = Canvas::new(400, 300, palette::BACKGROUND_COLOUR);
//! let area = Rect { left: 100.0, top: 20.0, width: 280.0, height: 200.0 };
//! let chart = Chart { area, x: 0.0..10.0, y: 0.0..1.0 };
//! chart.draw_axes(&mut canvas, "iteration", "KLD");
//! assert_eq!(chart.map_to_pixels(5.0, 0.5), [240.0, 120.0]);
//! canvas.draw_disc(chart.map_to_pixels(5.0, 0.5), 4.0, palette::ACCENT_COLOUR, 1.0);
//! assert!(canvas.encode_png().starts_with(b"\x89PNG"));
//! ```

mod canvas;
mod chart;
pub mod decoding;
mod density;
pub mod embedding;
pub mod figure;
mod label_statistics;
pub mod palette;
pub mod report;

pub use canvas::{Align, Canvas, Rect, measure_text_width, truncate_text};
pub use chart::Chart;
pub use palette::Colour;
