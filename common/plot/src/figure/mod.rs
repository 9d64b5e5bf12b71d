//! The figures of a saved embedding: scatter grids, heat maps and abundances as PNG or SVG, and an interactive page.
//!
//! A [`Dataset`] streams its rows twice: first to fit the scale of each [`Variable`], and then to draw.

mod abundance;
mod class_labels;
mod dataset;
mod heatmap;
mod legend;
mod page;
mod raster;
mod scatter;
mod scene;
mod svg;
mod variable;

pub use abundance::draw_abundances;
pub use dataset::{Dataset, RowChunk, RowSource};
pub use heatmap::draw_heatmap;
pub use page::{MAX_PAGE_ROW_COUNT, Page};
pub use scatter::ScatterGrid;
pub use scene::Scene;
pub use variable::{Field, FieldValues, Interpretation, Scale, Variable};

/// The coordinates that a scatter plot shows.
#[derive(Clone, Debug)]
pub struct Axes {
    pub names: [String; 2],
    /// The coordinates are positions in an image: y runs down, and classes are not labelled.
    pub is_spatial: bool,
}
