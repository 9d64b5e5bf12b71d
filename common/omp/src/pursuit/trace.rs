//! Records the OMP iterations of one pixel, for the `explain` plot.

use ndarray::Array2;
use spotsne_simd::dispatch;

use super::{Dictionary, OmpSolver, SparseCoefficients};
use crate::{OmpParams, PixelRow};

/// The intermediate results for one pixel. Arrays have shape `[round, channel]`.
#[derive(Debug)]
pub struct OmpTrace {
    pub colour: Array2<f32>,
    pub background: Array2<f32>,
    /// Minimum decrease in residual norm for accepting a gene.
    pub threshold: f32,
    pub iterations: Vec<OmpIteration>,
}

/// One iteration of an [`OmpTrace`].
#[derive(Debug)]
pub struct OmpIteration {
    pub gene: usize,
    /// The coefficient in this iteration; later iterations refit it.
    pub coefficient: f32,
    /// The gene's bled code times `coefficient`.
    pub contribution: Array2<f32>,
    /// The residual after this iteration.
    pub residual: Array2<f32>,
    pub is_accepted: bool,
}

impl Dictionary {
    /// Traces OMP on `colour` by rerunning the production kernel with `max_genes` = 1, 2, and so on.
    pub fn trace_pixel(&self, colour: &[f32]) -> OmpTrace {
        let (channel_backgrounds, threshold, accepted) = self.fit_single_pixel(colour);
        let build_array = |value: &dyn Fn(usize) -> f32| {
            Array2::from_shape_fn((self.round_count, self.channel_count), |(round, channel)| {
                value(round * self.channel_count + channel)
            })
        };
        let contribution = |&(gene, coefficient): &(usize, f32)| {
            build_array(&|index| coefficient * self.code_norms[gene] * self.get_unit_code(gene)[index])
        };
        let (colour_array, background) = (
            build_array(&|index| colour[index]),
            build_array(&|index| {
                if self.missing_indices.contains(&index) {
                    0.0
                } else {
                    channel_backgrounds[index % self.channel_count]
                }
            }),
        );

        let mut iterations = Vec::new();
        let mut unthresholded = self.clone();
        for max_genes in 1..=self.compute_max_sparsity().min(accepted.len() + 1) {
            unthresholded.params = OmpParams { max_genes, threshold_min: 0.0, threshold_max: 0.0, ..self.params };
            let (.., genes) = unthresholded.fit_single_pixel(colour);
            let Some(latest @ &(gene, coefficient)) = genes.get(max_genes - 1) else { break };
            let residual =
                genes.iter().fold(&colour_array - &background, |residual, gene| residual - contribution(gene));
            iterations.push(OmpIteration {
                gene,
                coefficient,
                contribution: contribution(latest),
                residual,
                is_accepted: max_genes <= accepted.len(),
            });
        }
        OmpTrace { colour: colour_array, background, threshold, iterations }
    }

    /// Returns the channel backgrounds, the stopping threshold, and the accepted genes with their coefficients.
    fn fit_single_pixel(&self, colour: &[f32]) -> (Vec<f32>, f32, Vec<(usize, f32)>) {
        let (mut colours, mut background, mut coefficients) =
            (PixelRow::default(), PixelRow::default(), SparseCoefficients::default());
        colours.load_pixels(colour, self.value_count());
        OmpSolver::new(self).fit_pixels(&colours, &[1], &mut background, &mut coefficients);
        let threshold =
            dispatch!(simd => self.compute_stop_thresholds(simd, &Vec::from_iter(colours.iter_group(0).copied())).0[0]);
        (background.iter_pixel(0).collect(), threshold, coefficients.iter_pixel(0).collect())
    }
}
