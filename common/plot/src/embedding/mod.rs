//! The plot of an embedding, beside its KLD curve. Memory does not depend on the number of rows.

mod colouring;
mod curve;
mod scatter;

use spotsne_core::Error;
use spotsne_formats::embedding::{EmbeddedRows, Embedding};
use spotsne_formats::phrases::format_count;
use spotsne_formats::table::{TextColumnBuilder, apply_arcsinh};

use self::colouring::Colouring;
pub(crate) use self::scatter::BoundingBox;
use self::scatter::Scatter;
use crate::palette::{BACKGROUND_COLOUR, MUTED_COLOUR, TEXT_COLOUR};
use crate::{Align, Canvas, Rect, truncate_text};

const SIZE: [usize; 2] = [1640, 1120];
const SCATTER_CORNER: [usize; 2] = [30, 90];
const CURVE: Rect = Rect { left: 1150.0, top: 90.0, width: 450.0, height: 420.0 };
const LEGEND: Rect = Rect { left: 1080.0, top: 620.0, width: 530.0, height: 480.0 };

pub fn draw_embedding(embedding: &Embedding) -> Result<Vec<u8>, Error> {
    let (mut bounds, mut label_counts) = (BoundingBox::default(), colouring::LabelCounts::new(embedding));
    let read_parts = || (0..embedding.table.segments.len()).map(|segment| read_part_for_colouring(embedding, segment));
    for part in read_parts() {
        let part = part?;
        get_points(&part, embedding.dims).for_each(|point| bounds.include_point(point));
        label_counts.add(&part);
    }
    let colouring: Colouring = label_counts.finish();
    let mut scatter = Scatter::new(bounds, embedding.count_rows(), embedding.dims);
    for part in read_parts() {
        let part = part?;
        get_points(&part, embedding.dims)
            .zip(colouring.get_colours(&part))
            .for_each(|(point, colour)| scatter.add_point(point, colour));
    }

    let mut canvas = Canvas::new(SIZE[0], SIZE[1], BACKGROUND_COLOUR);
    scatter.draw_points(&mut canvas, SCATTER_CORNER, colouring.is_density());
    let files = match embedding.input_names[..] {
        [name] => truncate_text(name.rsplit('/').next().unwrap_or(name), 32.0, CURVE.left - 140.0),
        _ => format!("{} files", embedding.input_names.len()),
    };
    let view = ["; spread out vertically", "", "; tsne1 and tsne2 of three axes"][embedding.dims.clamp(1, 3) - 1];
    let size = format!(
        "{} rows of {} columns{view}",
        format_count(embedding.count_rows()),
        embedding.table.columns.feature_names.len()
    );
    canvas.draw_text(&files, [40.0, 36.0], 32.0, Align::Left, TEXT_COLOUR);
    canvas.draw_text(&size, [40.0, 70.0], 20.0, Align::Left, MUTED_COLOUR);
    curve::draw_kld_curve(&mut canvas, CURVE, embedding.trace);
    colouring.draw_legend(&mut canvas, LEGEND);
    Ok(canvas.encode_png())
}

/// A label that is a marker or a gene is replaced by its transformed values, on which dim populations are visible.
fn read_part_for_colouring(embedding: &Embedding, segment: usize) -> Result<EmbeddedRows, Error> {
    let (mut part, table) = (embedding.data.read_part(segment)?, embedding.table);
    let Some(labels) = table.columns.label.map(|label| &mut part.metadata[label as usize]) else { return Ok(part) };
    let values: Vec<f32> = if let Some(column) = table.columns.label_column {
        embedding
            .data
            .read_values(segment)?
            .into_iter()
            .skip(column as usize)
            .step_by(table.columns.feature_names.len())
            .collect()
    } else if table.columns.label_cofactor > 0.0 {
        let transform = |label| {
            fast_float2::parse::<f64, _>(label)
                .map_or(f32::NAN, |value| apply_arcsinh(value, table.columns.label_cofactor))
        };
        labels.iter().map(transform).collect()
    } else {
        return Ok(part);
    };
    let mut transformed = TextColumnBuilder::default();
    values.into_iter().for_each(|value| transformed.push_number(value.into()));
    *labels = transformed.into_column();
    Ok(part)
}

/// An embedding of one dimension gets a second from a hash of the row.
fn get_points(part: &EmbeddedRows, dims: usize) -> impl Iterator<Item = [f32; 2]> {
    part.positions.chunks_exact(dims).zip(&part.source_rows).map(|(position, &row)| match *position {
        [x, y, ..] => [x, y],
        _ => [position[0], (spotsne_simd::random::mix(row) >> 40) as f32],
    })
}
