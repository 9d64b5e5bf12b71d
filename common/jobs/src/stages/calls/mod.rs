//! The stages that turn candidate spots into calls: the end of `decode`, and almost all of `threshold`.

pub(crate) mod candidate;
mod count;
mod options;
mod write;

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Output, Result};
use spotsne_formats::decode_summary::{CallTotals, ExperimentSummary};
use spotsne_runtime::{PlanContext, Stage, TaskRegistry};

use self::candidate::CANDIDATE_BYTES;
pub(crate) use self::count::TileCalls;
use self::count::{CallCounts, CountCalls};
pub use self::options::CallOptions;
pub(crate) use self::options::CallSettings;
use self::write::{CallFile, WriteCalls};
use super::omp::BASE_MEMORY;

const CANDIDATES_PER_TASK: usize = 1 << 15;
/// The tissue plot is the largest buffer of any of these tasks.
pub(crate) const TASK_MEMORY: u64 = BASE_MEMORY + (32 << 20);

/// The broadcast of both stages.
#[derive(Serialize, Deserialize)]
struct CallState {
    experiment: ExperimentSummary,
    settings: CallSettings,
    /// Empty until [`CountCalls`] has run.
    counts: CallCounts,
}

pub(crate) fn register_tasks(registry: &mut TaskRegistry) {
    registry.add_task::<CountCalls>().add_task::<WriteCalls>();
}

/// Selects the quality threshold, and writes the tables and plots of the calls. Also counts them by tile.
pub(crate) async fn call_spots(
    context: &PlanContext,
    experiment: ExperimentSummary,
    mut candidates: Vec<BlobRange>,
    settings: CallSettings,
    write_parquet: bool,
) -> Result<(Vec<Output>, CallTotals, Vec<TileCalls>)> {
    candidates.retain(|blob| blob.length > 0);
    let mut state = CallState { experiment, settings, counts: CallCounts::default() };
    let count = CountCalls { candidates: candidates.clone() };
    let tile_calls;
    (state.counts, tile_calls) =
        context.run_stage(Stage::new("threshold", &state, [(count, TASK_MEMORY)])).await?.into_output();
    let totals = state.compute_totals();
    context.add_notices(state.describe_expressed_decoys());
    context.add_notices(count::diagnose_totals(&totals, settings.quality));

    let (mut tasks, mut task_ranges) = (Vec::new(), Vec::new());
    for file in CallFile::SLOWEST_FIRST.into_iter().filter(|&file| write_parquet || file != CallFile::SpotsParquet) {
        let batches = match file {
            CallFile::Spots | CallFile::Candidates => split_candidates(&candidates),
            CallFile::Tissue | CallFile::SpotsParquet => vec![candidates.clone()],
            CallFile::GeneCounts | CallFile::Summary | CallFile::Quality => vec![Vec::new()],
        };
        task_ranges.push((file, tasks.len()..tasks.len() + batches.len()));
        for (index, candidates) in batches.into_iter().enumerate() {
            tasks.push((WriteCalls { file, candidates, starts_file: index == 0 }, TASK_MEMORY));
        }
    }
    let blobs = context.run_stage(Stage::new("write", &state, tasks)).await?.blobs;
    let outputs = task_ranges.into_iter().map(|(file, tasks)| Output::new(file.name(), blobs[tasks].to_vec()));
    Ok((outputs.collect(), totals, tile_calls))
}

/// The line that `decode` and `threshold` print at the end.
pub(crate) fn summarise_totals(totals: &CallTotals) -> String {
    let estimate =
        totals.false_call_rate.map(|rate| format!("; the decoys estimate that {:.1}% are false", 100.0 * rate));
    format!("{} spots of quality {:?} or more{}", totals.spot_count, totals.min_quality, estimate.unwrap_or_default())
}

/// Splits the candidates, in order, into batches of at most [`CANDIDATES_PER_TASK`]. There is at least one batch.
fn split_candidates(candidates: &[BlobRange]) -> Vec<Vec<BlobRange>> {
    const MAX_BATCH_BYTES: usize = CANDIDATES_PER_TASK * CANDIDATE_BYTES;
    let (mut batches, mut batch, mut batch_bytes) = (Vec::new(), Vec::new(), 0);
    for chunk in candidates.iter().flat_map(|blob| blob.chunks(MAX_BATCH_BYTES)) {
        if batch_bytes + chunk.length > MAX_BATCH_BYTES as u64 {
            batches.push(std::mem::take(&mut batch));
            batch_bytes = 0;
        }
        batch_bytes += chunk.length;
        batch.push(chunk);
    }
    batches.push(batch);
    batches
}
