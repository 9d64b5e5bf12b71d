//! Validates the arrays, fits ranges of pixels, and writes the coefficients as dense arrays.

use spotsne_core::{Estimate, Output, Result};
use spotsne_formats::npy;
use spotsne_omp::estimate_solver_memory;
use spotsne_runtime::{InputFile, PlanContext, Stage};

use super::tasks::{DensifyCoefficients, FitInputs, FitPixels, FitShape, MAX_TASK_PIXELS, ValidateArrays};
use super::{FitOptions, FitReport};
use crate::stages::omp::BASE_MEMORY;

/// A small job is split into this many tasks, so that it also runs in parallel.
const MIN_TASK_COUNT: u64 = 16;
const MIN_TASK_PIXELS: u64 = 1024;

pub async fn run_plan(options: FitOptions, context: &PlanContext) -> Result<(Vec<Output>, FitReport)> {
    let inputs = FitInputs {
        colours: options.colors.get_index()?,
        bled_codes: options.bled_codes.get_index()?,
        efficiency: options.gene_efficiency.as_ref().map(InputFile::get_index).transpose()?,
        params: options.omp.resolve_params()?,
    };
    let validation = context.run_stage(Stage::new("read", &inputs, [(ValidateArrays, BASE_MEMORY)])).await?;
    let (FitShape { pixel_count, gene_count, round_count, channel_count, max_sparsity }, notices) =
        validation.into_output();
    context.add_notices(notices);
    context.report_early("settings", &inputs.params)?;

    let task_pixels = pixel_count.div_ceil(MIN_TASK_COUNT).clamp(MIN_TASK_PIXELS, MAX_TASK_PIXELS);
    let sparse_pixel_bytes = (4 * channel_count + 8 * max_sparsity) as u64;
    let solver_memory = estimate_solver_memory(gene_count, round_count, channel_count, max_sparsity);
    let task_memory = BASE_MEMORY + solver_memory + 2 * task_pixels * sparse_pixel_bytes;
    let disk = pixel_count * (4 * gene_count as u64 + sparse_pixel_bytes);
    context.set_estimate(Estimate { task_memory, disk, ..Estimate::default() });

    let starts = (0..pixel_count).step_by(task_pixels as usize);
    let tasks = starts.map(|start| (FitPixels { pixels: start..pixel_count.min(start + task_pixels) }, task_memory));
    let fits = context.run_stage(Stage::new("fit", &inputs, tasks)).await?.outputs;
    let fitted_count: u64 = fits.iter().map(|fit| fit.fitted_count).sum();
    let skipped_count = pixel_count - fitted_count;
    if skipped_count > 0 {
        context
            .add_notice(format!("{skipped_count} pixels have a value that is not finite, and get coefficients of 0"));
    }

    let tasks = fits.iter().map(|fit| {
        (DensifyCoefficients { coefficients: fit.coefficients, pixel_count: fit.pixel_count, gene_count }, task_memory)
    });
    let dense_blobs = context.run_stage(Stage::new("write", &(), tasks)).await?.blobs;

    let create_header = |column_count: usize| npy::encode_header::<f32>(&[pixel_count, column_count as u64]);
    let outputs = vec![
        Output::new("gene_coefs.npy", dense_blobs).with_header(create_header(gene_count)),
        Output::new("background_coefs.npy", fits.iter().map(|fit| fit.background))
            .with_header(create_header(channel_count)),
    ];
    Ok((outputs, FitReport { settings: inputs.params, pixel_count: fitted_count }))
}
