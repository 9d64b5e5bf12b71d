//! Writes the tables and plots of the calls.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::spots::{CallStatus, Spot, SpotColumns};
use spotsne_formats::spots_parquet::SpotParquetWriter;
use spotsne_omp::calls::BINS_PER_QUALITY;
use spotsne_plot::decoding::{QualityPlot, TissuePlot};
use spotsne_runtime::{Task, TaskContext};

use super::CallState;
use super::candidate::{create_spot_table, get_metrics, visit_candidates};

const CSV_BUFFER_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum CallFile {
    SpotsParquet,
    Tissue,
    Quality,
    Candidates,
    Spots,
    GeneCounts,
    Summary,
}

impl CallFile {
    pub const SLOWEST_FIRST: [Self; 7] = [
        Self::SpotsParquet,
        Self::Tissue,
        Self::Quality,
        Self::Candidates,
        Self::Spots,
        Self::GeneCounts,
        Self::Summary,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::SpotsParquet => "spots.parquet",
            Self::Tissue => "tissue.png",
            Self::Quality => "quality.png",
            Self::Candidates => "candidates.csv",
            Self::Spots => "spots.csv",
            Self::GeneCounts => "gene_counts.csv",
            Self::Summary => "summary.json",
        }
    }
}

/// Writes a file, or the rows of a CSV file that `candidates` produce.
#[derive(Serialize, Deserialize)]
pub(super) struct WriteCalls {
    pub file: CallFile,
    pub candidates: Vec<BlobRange>,
    pub starts_file: bool,
}

impl Task for WriteCalls {
    const NAME: &str = "calls.write";
    type Broadcast = CallState;
    type Output = ();

    fn run_task(self, state: CallState, context: &TaskContext) -> Result<()> {
        let CallState { experiment, counts, .. } = &state;
        let bytes = match self.file {
            CallFile::Spots => return self.write_csv(SpotColumns::Calls, &state, context),
            CallFile::Candidates => return self.write_csv(SpotColumns::Candidates, &state, context),
            CallFile::SpotsParquet => return self.write_parquet(&state, context),
            CallFile::GeneCounts => experiment.format_gene_counts(&counts.call_counts, &counts.candidate_counts),
            CallFile::Summary => experiment.format_json(&state.compute_totals()),
            CallFile::Tissue => self.render_tissue(&state, context)?,
            CallFile::Quality => render_quality(&state),
        };
        context.append_bytes(&bytes).map(drop)
    }
}

impl WriteCalls {
    /// Visits the spots that are called, or every candidate for [`SpotColumns::Candidates`].
    fn visit_spots(
        &self,
        columns: SpotColumns,
        state: &CallState,
        context: &TaskContext,
        mut visit: impl FnMut(Spot, CallStatus) -> Result<()>,
    ) -> Result<()> {
        visit_candidates(context, &self.candidates, |candidate| {
            let passes_thresholds = state.settings.accepts_spot(get_metrics(&candidate));
            let is_gene = (candidate.gene as usize) < state.experiment.gene_names.len();
            let is_called = passes_thresholds && is_gene && candidate.quality >= state.counts.min_quality;
            if is_called || columns == SpotColumns::Candidates {
                visit(candidate, CallStatus { passes_thresholds, is_called })?;
            }
            Ok(())
        })
    }

    fn write_csv(&self, columns: SpotColumns, state: &CallState, context: &TaskContext) -> Result<()> {
        let table = create_spot_table(&state.experiment);
        let mut buffer = if self.starts_file { table.format_header(columns) } else { Vec::new() };
        self.visit_spots(columns, state, context, |spot, status| {
            table.push_row(columns, &spot, status, &mut buffer);
            if buffer.len() >= CSV_BUFFER_BYTES {
                context.append_bytes(&buffer)?;
                buffer.clear();
            }
            Ok(())
        })?;
        context.append_bytes(&buffer).map(drop)
    }

    fn write_parquet(&self, state: &CallState, context: &TaskContext) -> Result<()> {
        let mut writer = SpotParquetWriter::new(create_spot_table(&state.experiment), context)?;
        self.visit_spots(SpotColumns::Calls, state, context, |spot, _| Ok(writer.write_spot(spot)?))?;
        Ok(writer.finish()?)
    }

    fn render_tissue(&self, state: &CallState, context: &TaskContext) -> Result<Vec<u8>> {
        let mut plot = TissuePlot::new(&state.experiment.gene_names, &state.experiment.tile_bounds);
        self.visit_spots(SpotColumns::Calls, state, context, |spot, _| {
            plot.add_spot(spot.gene, spot.y, spot.x);
            Ok(())
        })?;
        Ok(plot.render_png())
    }
}

fn render_quality(state: &CallState) -> Vec<u8> {
    let plot = QualityPlot {
        gene_counts: &state.counts.qualities.gene_counts,
        decoy_counts: &state.counts.qualities.decoy_counts,
        bin_width: 1.0 / BINS_PER_QUALITY,
        decoy_weight: state.compute_decoy_weight() as f32,
        threshold: Some(state.counts.min_quality),
    };
    plot.render_png()
}
