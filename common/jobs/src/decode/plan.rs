//! Validates the experiment, registers and calibrates it, decodes strips of tiles, and calls and checks the candidates.

use std::ops::Range;

use spotsne_core::{BlobRange, Estimate, Output, Result};
use spotsne_formats::phrases::format_list;
use spotsne_omp::Shape;
use spotsne_omp::calibration::{EFFICIENCY_SAMPLE_FACTOR, PATCH_ROWS, Patch, sample_patches};
use spotsne_runtime::{InputFile, PlanContext, Stage};

use super::registration::{estimate_survey_memory, merge_seams, register_tiles, write_registered_images};
use super::state::DecodeState;
use super::tasks::{DecodeTask, EstimateQuantity, ExplainSpot, Quantity, SamplePatches, ValidateExperiment};
use super::{DecodeOptions, DecodeReport, SPOT_PLOT, qc};
use crate::stages::calls::{self, CallOptions};
use crate::stages::omp::BASE_MEMORY;

const SAMPLE_TASK_COUNT: usize = 16;
/// A strip also fits a margin on each side, so it has about this many rows unless that leaves too few strips.
const DEFAULT_STRIP_ROWS: usize = 256;
const MIN_STRIP_ROWS: usize = 64;
const MIN_STRIP_COUNT: usize = 8;
/// Strips of deep or wide tiles get fewer rows, to approach this many pixels.
const TARGET_STRIP_PIXELS: usize = 8 << 20;
/// The bytes that the candidates of a dense tile take in blobs and tables.
const DISK_BYTES_PER_PIXEL: u64 = 4;

pub async fn run_plan(options: DecodeOptions, context: &PlanContext) -> Result<(Vec<Output>, DecodeReport)> {
    let mut state = validate_experiment(&options, context).await?;
    let call_settings = apply_original_thresholds(&options).resolve_settings(state.settings.decoy_count)?;
    context.report_early("settings", &state.settings)?;
    context.set_estimate(estimate_resources(&options, &state));

    let surveys = register_tiles(&options.registration, &mut state, context).await?;
    let (settings, tile_count) = (state.settings, state.tile_count());
    let mut qc_rows = qc::create_rows(&state, &surveys);
    context.add_notices(
        qc::describe_hot_pixels(&surveys).into_iter().chain(qc::describe_flags(&qc_rows, &state, &surveys)),
    );

    context.add_notices(state.validate_blank_images()?);
    if state.channel_norms.is_empty() {
        state = estimate_quantity(Quantity::ChannelNorms, state, context).await?;
    }
    if state.bleed_matrix.is_empty() {
        state = estimate_quantity(Quantity::BleedMatrix, state, context).await?;
    }
    if settings.learn_efficiency {
        state = estimate_quantity(Quantity::Efficiency, state, context).await?;
    }

    if let Some(position) = options.explain {
        let task = (ExplainSpot { position }, state.estimate_task_memory(PATCH_ROWS, 1));
        let plot = context.run_stage(Stage::new("write", &state, [task])).await?;
        let report = DecodeReport { settings, pixel_count: None, tile_count: None, calls: None };
        return Ok((vec![Output::new(SPOT_PLOT, plot.blobs)], report));
    }

    let (mut outputs, candidates, pixel_count) = decode_strips(&options, &state, context).await?;
    let (call_outputs, totals, tile_calls) =
        calls::call_spots(context, state.experiment.clone(), candidates, call_settings, options.parquet).await?;
    outputs.extend(call_outputs);

    qc::add_call_counts(&mut qc_rows, &tile_calls, &state, &surveys);
    context.add_notices(qc::describe_flags(&qc_rows, &state, &surveys));
    outputs.extend(
        qc::write_qc_files(&state, &surveys, qc_rows, calls::summarise_totals(&totals), &outputs, context).await?,
    );
    if options.save_registered {
        outputs.extend(write_registered_images(&state, &surveys, context).await?);
    }
    Ok((
        outputs,
        DecodeReport { settings, pixel_count: Some(pixel_count), tile_count: Some(tile_count), calls: Some(totals) },
    ))
}

/// Binning is not yet known, and can only lower the estimate.
fn estimate_resources(options: &DecodeOptions, state: &DecodeState) -> Estimate {
    let Shape { round_count, channel_count, plane_count, height, width, .. } = state.shape;
    let strip_memory = state.estimate_task_memory(resolve_strip_rows(options, state).max(PATCH_ROWS), plane_count);
    let image_bytes = if options.save_registered { round_count * channel_count * size_of::<f32>() } else { 0 };
    Estimate {
        task_memory: strip_memory.max(estimate_survey_memory(state)).max(calls::TASK_MEMORY),
        disk: (state.tile_count() * plane_count * height * width) as u64 * (DISK_BYTES_PER_PIXEL + image_bytes as u64),
        ..Estimate::default()
    }
}

/// Returns the calibration's files, the candidates, and the number of fitted pixels.
async fn decode_strips(
    options: &DecodeOptions,
    state: &DecodeState,
    context: &PlanContext,
) -> Result<(Vec<Output>, Vec<BlobRange>, u64)> {
    let (strips, tile_count) = (split_rows(state.shape.height, resolve_strip_rows(options, state)), state.tile_count());
    let mut tasks = Vec::new();
    for tile_index in 0..tile_count {
        for rows in &strips {
            let memory = state.estimate_task_memory(rows.len(), state.shape.plane_count);
            tasks.push((DecodeTask::Strip { tile_index, rows: rows.clone() }, memory));
        }
    }
    let (strip_count, patch_memory) = (tasks.len(), state.estimate_task_memory(PATCH_ROWS, 1));
    tasks.extend([(DecodeTask::BleedMatrixPlot, patch_memory), (DecodeTask::CalibrationFile, patch_memory)]);
    let decoded = context.run_stage(Stage::new("decode", state, tasks).with_tile_count(tile_count as u64)).await?;
    let files = ["bleed_matrix.png", "calibration.json"].into_iter().zip(&decoded.blobs[strip_count..]);
    let (pixel_counts, candidates): (Vec<_>, Vec<_>) = decoded.outputs[..strip_count].iter().copied().unzip();
    let candidates = merge_seams(state, candidates.chunks(strips.len()).map(<[_]>::to_vec).collect(), context).await?;
    context.add_notices(describe_empty_tiles(candidates.iter().map(Vec::as_slice)));
    Ok((files.map(|(name, &blob)| Output::new(name, [blob])).collect(), candidates.concat(), pixel_counts.iter().sum()))
}

fn resolve_strip_rows(options: &DecodeOptions, state: &DecodeState) -> usize {
    options.strip_rows.unwrap_or_else(|| choose_strip_rows(&state.shape, state.tile_count())).min(state.shape.height)
}

async fn validate_experiment(options: &DecodeOptions, context: &PlanContext) -> Result<DecodeState> {
    let candidates = &options.candidates;
    let task = ValidateExperiment {
        manifest_input: options.experiment.get_index()?,
        calibration_input: candidates.calibration.as_ref().map(InputFile::get_index).transpose()?,
        efficiency_input: candidates.gene_efficiency.as_ref().map(InputFile::get_index).transpose()?,
        omp: options.omp.resolve_params()?,
        original: candidates.original,
        learn_efficiency: candidates.learn_efficiency,
        decoy_count: candidates.decoys,
        seed: candidates.seed,
        min_brightness: candidates.min_brightness,
    };
    let (state, notices) = context.run_stage(Stage::new("check", &(), [(task, BASE_MEMORY)])).await?.into_output();
    context.add_notices(notices);
    Ok(state)
}

/// The original method has no quality threshold.
fn apply_original_thresholds(options: &DecodeOptions) -> CallOptions {
    let mut calls = options.calls;
    if options.candidates.original && calls.false_call_rate.is_none() {
        calls.min_quality.get_or_insert(0.0);
    }
    calls
}

/// A map-reduce: many tasks sample patches, and one combines their samples.
async fn estimate_quantity(quantity: Quantity, state: DecodeState, context: &PlanContext) -> Result<DecodeState> {
    let sample_factor = if quantity == Quantity::Efficiency { EFFICIENCY_SAMPLE_FACTOR } else { 1 };
    let patches = sample_patches(state.tile_count(), &state.shape, sample_factor);
    // Patches in the same compressed chunk go to the same task.
    let get_chunk = |patch: &Patch| (patch.tile_index, patch.z, patch.rows.start / state.shape.chunk_height.max(1));
    let chunks: Vec<&[Patch]> = patches.chunk_by(|left, right| get_chunk(left) == get_chunk(right)).collect();
    let memory = state.estimate_task_memory(PATCH_ROWS, 1);
    let groups = chunks.chunks(chunks.len().div_ceil(SAMPLE_TASK_COUNT * sample_factor));
    let tasks = groups.map(|chunks| (SamplePatches { quantity, patches: chunks.concat() }, memory));
    let samples = context.run_stage(Stage::new("calibrate", &state, tasks)).await?;

    let task = EstimateQuantity { quantity, samples: samples.blobs };
    let (state, notice) = context.run_stage(Stage::new("calibrate", &state, [(task, memory)])).await?.into_output();
    context.release_stage(samples.stage);
    context.add_notices(notice);
    Ok(state)
}

fn choose_strip_rows(&Shape { plane_count, height, width, chunk_height, .. }: &Shape, tile_count: usize) -> usize {
    let row_pixels = plane_count * width;
    let row_count =
        DEFAULT_STRIP_ROWS.min(TARGET_STRIP_PIXELS / row_pixels).min((tile_count * height).div_ceil(MIN_STRIP_COUNT));
    // A strip with fewer rows than a chunk would spend its time decompressing the rows of other strips.
    let min_chunk_count = if tile_count < MIN_STRIP_COUNT { 1 } else { 4 };
    row_count.max(MIN_STRIP_ROWS).max((min_chunk_count * chunk_height).min(4 * TARGET_STRIP_PIXELS / row_pixels))
}

/// Splits `0..height` into ranges of nearly equal length, at most `max_rows`.
fn split_rows(height: usize, max_rows: usize) -> Vec<Range<usize>> {
    let count = height.div_ceil(max_rows);
    (0..count).map(|index| index * height / count..(index + 1) * height / count).collect()
}

/// Takes the candidate blobs of each tile. Returns a notice if some tiles, but not all, have no candidates.
fn describe_empty_tiles<'a>(tiles: impl ExactSizeIterator<Item = &'a [BlobRange]>) -> Option<String> {
    let tile_count = tiles.len();
    let empty_tiles = tiles.enumerate().filter(|(_, strips)| strips.iter().all(|blob| blob.length == 0));
    let indices: Vec<String> = empty_tiles.map(|(index, _)| index.to_string()).collect();
    let (empty_count, indices) = (indices.len(), format_list(&indices, 20));
    (1..tile_count)
        .contains(&empty_count)
        .then(|| format!("{empty_count} of {tile_count} tiles have no candidate spots: {indices} (counting from 0)"))
}
