//! Centres and scales the table and, if it is wide, reduces it by PCA. The kNN search runs on the result.

use serde::{Deserialize, Serialize};
use spotsne_simd::random::Random;

use crate::pca::{compute_principal_axes, project_rows};
use crate::rows::{RowMatrix, dot, mean};

/// Scaled values are clamped to this magnitude, so that sums of their squares are finite in f32.
const MAX_MAGNITUDE: f64 = 1e12;
const PCA_SAMPLE_SIZE: usize = 16_384;
const INITIALISATION_SAMPLE_SIZE: usize = 4096;

/// An affine transform of the rows, fitted to a sample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preprocessor {
    /// The median of each column, which is robust to outliers.
    centre: Vec<f32>,
    scale: f64,
    components: Option<RowMatrix>,
    /// The first principal axes of the transformed rows, scaled so that the first score has a standard deviation of 1.
    initial_axes: RowMatrix,
}

/// The initial embedding: a weighted sum of the PCA scores and Gaussian noise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Initialisation {
    /// The standard deviation of the first principal component.
    pub principal: f32,
    /// The standard deviation of the noise, which also separates duplicate rows.
    pub noise: f32,
}

impl Preprocessor {
    /// Fits the transform to a `sample` of the table. It keeps at most `component_count` columns, and initialises
    /// `dims` dimensions.
    pub fn fit_sample(sample: &RowMatrix, component_count: usize, dims: usize) -> Preprocessor {
        let subsample = sample.subsample_rows(INITIALISATION_SAMPLE_SIZE);
        let centre: Vec<f32> =
            subsample.transpose().iter().map(|column| compute_quantile(column.to_vec(), 0.5)).collect();
        let compute_max_offset = |row: &[f32]| row.iter().zip(&centre).fold(0.0, |max, (a, b)| (a - b).abs().max(max));
        let offsets: Vec<f32> = subsample.iter().map(compute_max_offset).filter(|&offset| offset > 0.0).collect();
        let median_offset = if offsets.is_empty() { 1.0 } else { compute_quantile(offsets, 0.5).min(f32::MAX) };
        // A power of two scales without rounding.
        let scale = libm::scalbn(1.0, -libm::ilogb(f64::from(median_offset)));

        let mut preprocessor = Preprocessor { centre, scale, components: None, initial_axes: RowMatrix::empty(1) };
        if component_count < sample.width {
            let rows = clip_and_centre(preprocessor.transform_rows(sample.subsample_rows(PCA_SAMPLE_SIZE)));
            preprocessor.components = Some(compute_principal_axes(&rows, component_count, 4));
        }
        let rows = clip_and_centre(preprocessor.transform_rows(subsample));
        preprocessor.initial_axes = compute_principal_axes(&rows, dims, 20);
        let scores = project_rows(&rows, &preprocessor.initial_axes).transpose();
        let deviation = (dot(scores.row(0), scores.row(0)) / rows.len() as f32).sqrt();
        if deviation > 0.0 {
            preprocessor.initial_axes.values.iter_mut().for_each(|value| *value /= deviation);
        }
        preprocessor
    }

    /// The column centres, the scale and the principal axes, which determine [`Self::transform_rows`].
    pub fn get_parts(&self) -> (&[f32], f64, Option<&RowMatrix>) {
        (&self.centre, self.scale, self.components.as_ref())
    }

    /// The inverse of [`Self::get_parts`]. The result cannot initialise an embedding.
    pub fn from_parts(centre: Vec<f32>, scale: f64, components: Option<RowMatrix>) -> Preprocessor {
        Preprocessor { centre, scale, components, initial_axes: RowMatrix::empty(1) }
    }

    /// Whether all untransformed `rows` equal the column medians, as in a table of one repeated row.
    pub fn are_all_at_centre(&self, rows: &RowMatrix) -> bool {
        rows.iter().all(|row| row == self.centre)
    }

    /// Applies the transform to rows of the table.
    pub fn transform_rows(&self, mut rows: RowMatrix) -> RowMatrix {
        for row in rows.values.chunks_exact_mut(rows.width) {
            for (value, &centre) in row.iter_mut().zip(&self.centre) {
                *value =
                    ((f64::from(*value) - f64::from(centre)) * self.scale).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE) as f32;
            }
        }
        match &self.components {
            Some(components) => project_rows(&rows, components),
            None => rows,
        }
    }

    /// Returns the initial positions of `transformed` rows, the first of which is row `first_row` of the table.
    pub fn initialise_embedding(
        &self,
        transformed: &RowMatrix,
        first_row: u64,
        initialisation: Initialisation,
        seed: u64,
    ) -> RowMatrix {
        // Scores are clamped to this many standard deviations, so that an outlier starts within range of its
        // neighbours' attraction.
        const MAX_SCORE: f32 = 5.0;
        let mut positions = project_rows(transformed, &self.initial_axes);
        for (row, position) in (first_row..).zip(positions.values.chunks_exact_mut(positions.width)) {
            let mut random = Random::new(seed, row);
            for value in position {
                *value = value.clamp(-MAX_SCORE, MAX_SCORE) * initialisation.principal
                    + random.normal() as f32 * initialisation.noise;
            }
        }
        positions
    }
}

fn compute_quantile(mut values: Vec<f32>, fraction: f64) -> f32 {
    let rank = ((values.len() - 1) as f64 * fraction) as usize;
    *values.select_nth_unstable_by(rank, f32::total_cmp).1
}

/// Clips the norms of outliers, each of which would otherwise dominate a principal axis, and subtracts the mean.
fn clip_and_centre(mut rows: RowMatrix) -> RowMatrix {
    let norms: Vec<f32> = rows.iter().map(|row| dot(row, row).sqrt()).collect();
    let max_norm = (2.0 * compute_quantile(norms.clone(), 0.98)).max(1.0);
    for (row, norm) in rows.values.chunks_exact_mut(rows.width).zip(norms) {
        if norm > max_norm {
            row.iter_mut().for_each(|value| *value *= max_norm / norm);
        }
    }
    let mean = mean(rows.iter(), rows.width);
    for row in rows.values.chunks_exact_mut(rows.width) {
        row.iter_mut().zip(&mean).for_each(|(value, mean)| *value -= mean);
    }
    rows
}
