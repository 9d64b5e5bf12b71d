//! Quality control: flags the tiles and rounds that cannot be trusted, and writes `qc.csv` and `report.html`.

mod notices;
mod rows;
mod write;

use spotsne_core::{Output, Result};
use spotsne_formats::qc::QcRow;
use spotsne_runtime::{PlanContext, Stage, TaskRegistry};

pub use self::notices::{describe_flags, describe_hot_pixels};
pub use self::rows::{add_call_counts, create_rows};
use self::write::{Preview, WriteQc};
use super::registration::{PREVIEW_SIZE, TileSurvey};
use super::state::DecodeState;

/// The report shows this many tiles' overlays if they are flagged, and at least one.
const MAX_PREVIEW_COUNT: usize = 6;
/// The plots that the report embeds, and their descriptions.
const PLOTS: [(&str, &str); 2] =
    [("quality.png", "The quality of the genes and the decoys"), ("bleed_matrix.png", "Each dye in each channel")];

pub fn register_tasks(registry: &mut TaskRegistry) {
    registry.add_task::<WriteQc>();
}

/// `outputs` are the job's other outputs.
pub async fn write_qc_files(
    state: &DecodeState,
    surveys: &[TileSurvey],
    rows: Vec<QcRow>,
    summary: String,
    outputs: &[Output],
    context: &PlanContext,
) -> Result<Vec<Output>> {
    let count_flags = |tile: &[QcRow]| tile.iter().map(|row| row.flags.len()).sum::<usize>();
    let mut tiles = Vec::from_iter(rows.chunks(state.shape.round_count).map(count_flags).enumerate());
    tiles.sort_by_key(|&(_, flag_count)| std::cmp::Reverse(flag_count));
    tiles.truncate(tiles.partition_point(|&(_, flag_count)| flag_count > 0).clamp(1, MAX_PREVIEW_COUNT));
    let previews = tiles.iter().map(|&(tile_index, _)| Preview::new(tile_index, &surveys[tile_index])).collect();
    let find_plot = |(name, description): (&str, &str)| {
        outputs.iter().find(|output| output.name == name).map(|output| (description.to_owned(), output.ranges[0]))
    };
    let notices = describe_flags(&rows, state, surveys).into_iter().chain(describe_hot_pixels(surveys));
    let plots = PLOTS.into_iter().filter_map(find_plot).collect();
    let report = WriteQc::Report { summary, notices: notices.collect(), previews, plots, rows: rows.clone() };
    let files = [("report.html", report), ("qc.csv", WriteQc::Table(rows)), ("transforms.json", WriteQc::Transforms)];
    let (names, tasks): (Vec<_>, Vec<_>) = files.into_iter().unzip();
    let memory = state.estimate_task_memory(PREVIEW_SIZE, 1);
    let blobs =
        context.run_stage(Stage::new("write", state, tasks.into_iter().map(|task| (task, memory)))).await?.blobs;
    Ok(names.into_iter().zip(blobs).map(|(name, blob)| Output::new(name, [blob])).collect())
}
