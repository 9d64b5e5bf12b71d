//! Streams the rows of a figure, in memory that does not depend on their number.

use rayon::prelude::*;
use spotsne_core::Result;
use spotsne_formats::table::TextColumn;

use super::variable::{Field, FieldValues, MAX_LEVEL, Scale, Variable, encode_fraction};
use crate::embedding::BoundingBox;
use crate::label_statistics::LabelStatistics;

/// The chunks that are read at a time.
const BATCH_CHUNK_COUNT: usize = 4;
/// The rows from which the percentiles of a marker are estimated.
const SAMPLED_ROW_COUNT: u64 = 1 << 16;

/// Consecutive rows of an embedding. There is at least one.
pub struct RowChunk {
    pub positions: Vec<[f32; 2]>,
    /// In row-major order. NaN is missing.
    pub markers: Vec<f32>,
    pub annotations: Vec<TextColumn>,
    /// The columns that identify a row in a page's export.
    pub ids: Vec<Vec<u64>>,
}

pub trait RowSource: Sync {
    fn count_rows(&self) -> u64;

    fn count_chunks(&self) -> usize;

    fn read_chunk(&self, index: usize) -> Result<RowChunk>;
}

pub(super) struct EncodedChunk {
    pub positions: Vec<[f32; 2]>,
    /// The code of each variable, in row-major order.
    pub codes: Vec<u16>,
    pub ids: Vec<Vec<u64>>,
}

pub struct Dataset<'a> {
    source: &'a dyn RowSource,
    pub variables: Vec<Variable>,
    pub(super) bounds: BoundingBox,
}

/// What the first pass collects for one field.
enum Summary {
    Marker { column: usize, sample: Vec<f64> },
    Annotation { column: usize, statistics: LabelStatistics },
    Density,
}

impl<'a> Dataset<'a> {
    /// Reads all rows, and fits a scale to each of the `fields`.
    pub fn new(source: &'a dyn RowSource, fields: Vec<Field>) -> Result<Self> {
        let (mut bounds, row_count) = (BoundingBox::default(), source.count_rows());
        let stride = row_count.div_ceil(SAMPLED_ROW_COUNT).max(1) as usize;
        let create_summary = |field: &Field| match field.values {
            FieldValues::Marker(column) => Summary::Marker { column, sample: Vec::new() },
            FieldValues::Annotation(column, _) => {
                Summary::Annotation { column, statistics: LabelStatistics::new(row_count) }
            }
            FieldValues::Density => Summary::Density,
        };
        let mut summaries: Vec<_> = fields.iter().map(create_summary).collect();
        visit_in_order(source, std::convert::identity, |chunk| {
            chunk.positions.iter().for_each(|&position| bounds.include_point(position));
            let marker_count = chunk.markers.len() / chunk.positions.len();
            summaries.par_iter_mut().for_each(|summary| match summary {
                Summary::Marker { column, sample } => {
                    let values = chunk.markers[*column..].iter().step_by(stride * marker_count);
                    sample.extend(values.filter(|value| value.is_finite()).map(|&value| f64::from(value)));
                }
                Summary::Annotation { column, statistics } => statistics.add_column(&chunk.annotations[*column]),
                Summary::Density => {}
            });
        })?;
        let variables = fields.into_par_iter().zip(summaries).map(|(field, summary)| {
            let scale = match (summary, field.values) {
                (Summary::Marker { sample, .. }, _) => Scale::from_sample(sample),
                (Summary::Annotation { statistics, .. }, FieldValues::Annotation(_, interpretation)) => {
                    Scale::from_labels(statistics, interpretation)
                }
                _ => Scale::Density,
            };
            Variable { field, scale }
        });
        Ok(Self { source, variables: variables.collect(), bounds })
    }

    pub fn count_rows(&self) -> u64 {
        self.source.count_rows()
    }

    /// Reads all rows again, and calls `visit` with each chunk in order.
    pub(super) fn visit_chunks(&self, visit: impl FnMut(EncodedChunk)) -> Result<()> {
        visit_in_order(self.source, |chunk| self.encode_chunk(chunk), visit)
    }

    fn encode_chunk(&self, RowChunk { positions, markers, annotations, ids }: RowChunk) -> EncodedChunk {
        let (width, marker_count) = (self.variables.len(), markers.len() / positions.len());
        let (mut codes, mut marker_scales) = (vec![MAX_LEVEL; positions.len() * width], Vec::new());
        for (index, Variable { field, scale }) in self.variables.iter().enumerate() {
            match (field.values, scale) {
                (FieldValues::Marker(column), &Scale::Quantity { low, high }) => {
                    marker_scales.push((index, column, low as f32, (1.0 / (high - low)) as f32));
                }
                (FieldValues::Annotation(column, _), _) => {
                    let targets = codes[index..].iter_mut().step_by(width);
                    targets.zip(annotations[column].iter()).for_each(|(code, label)| *code = scale.encode_label(label));
                }
                _ => {}
            }
        }
        if !marker_scales.is_empty() {
            for (codes, values) in codes.chunks_exact_mut(width).zip(markers.chunks_exact(marker_count)) {
                for &(index, column, low, factor) in &marker_scales {
                    codes[index] = encode_fraction((values[column] - low) * factor);
                }
            }
        }
        EncodedChunk { positions, codes, ids }
    }
}

/// Reads and converts chunks in parallel, but visits them in order, so that the result is deterministic.
fn visit_in_order<T: Send>(
    source: &dyn RowSource,
    convert: impl Fn(RowChunk) -> T + Sync,
    mut visit: impl FnMut(T),
) -> Result<()> {
    for start in (0..source.count_chunks()).step_by(BATCH_CHUNK_COUNT) {
        let indices = start..source.count_chunks().min(start + BATCH_CHUNK_COUNT);
        let chunks: Vec<_> = indices.into_par_iter().map(|index| source.read_chunk(index).map(&convert)).collect();
        chunks.into_iter().try_for_each(|chunk| chunk.map(&mut visit))?;
    }
    Ok(())
}
