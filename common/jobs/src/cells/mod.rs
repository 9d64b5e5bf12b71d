//! The `cells` job: counts the spots of each gene in each cell of a label image.

mod options;
mod plan;
mod tasks;
mod unit_size;

use serde::{Deserialize, Serialize};
use spotsne_core::{Output, Result};
use spotsne_runtime::{FileBindings, JobKind, PlanContext, TaskRegistry};

pub use self::options::{CellsOptions, CellsSettings};
use self::tasks::{CountBand, InspectInputs, PartitionSpots, WriteAssignments, WriteCells};
use crate::stages::table;

#[derive(Debug, Serialize, Deserialize)]
pub struct CellsReport {
    pub settings: CellsSettings,
    #[serde(rename = "cells")]
    pub cell_count: u64,
    #[serde(rename = "spots")]
    pub spot_count: u64,
    /// The spots that are in a cell.
    #[serde(rename = "spots_in_cells")]
    pub assigned_spot_count: u64,
    /// The spots that are outside the label image.
    #[serde(rename = "spots_outside")]
    pub outside_spot_count: u64,
}

pub struct Cells;

impl JobKind for Cells {
    const NAME: &str = "cells";
    type Options = CellsOptions;
    type Report = CellsReport;

    fn validate_options(options: &CellsOptions) -> Result<()> {
        options.validate_ranges()
    }

    fn bind_files(options: &mut CellsOptions, files: &mut FileBindings) -> Result<()> {
        options.bind_files(files)
    }

    fn register_tasks(registry: &mut TaskRegistry) {
        table::register_tasks(registry);
        registry
            .add_task::<InspectInputs>()
            .add_task::<PartitionSpots>()
            .add_task::<CountBand>()
            .add_task::<WriteAssignments>()
            .add_task::<WriteCells>();
    }

    async fn run_plan(&self, options: CellsOptions, context: &PlanContext) -> Result<(Vec<Output>, CellsReport)> {
        plan::run_plan(options, context).await
    }
}
