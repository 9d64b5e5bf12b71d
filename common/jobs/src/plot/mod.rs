//! The `plot` job: draws a saved embedding, with the markers of the table that it was made from.

mod catalogue;
mod columns;
mod discovery;
mod draw;
mod join;
mod options;
mod source_columns;

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Estimate, Output, Result};
use spotsne_formats::table::TableSchema;
use spotsne_runtime::{FileBindings, JobKind, PlanContext, Stage, TaskRegistry};

use self::columns::{ColumnPlan, PlanColumns};
use self::draw::DrawFigure;
use self::join::StoredTable;
pub use self::options::{FigureKind, PlotOptions};
use crate::stages::table::{self, TableReader};

#[derive(Debug, Serialize, Deserialize)]
pub struct PlotReport {
    pub rows: u64,
    /// Those that colour the figure, and then those that group or facet it.
    pub variables: Vec<VariableReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct VariableReport {
    pub name: String,
    /// Empty if the values are shown as they are stored.
    pub transform: String,
    /// The values at the ends of a quantity's colour bar.
    pub range: Option<[f64; 2]>,
    pub classes: Option<usize>,
}

pub struct Plot;

impl JobKind for Plot {
    const NAME: &str = "plot";
    type Options = PlotOptions;
    type Report = PlotReport;

    fn validate_options(options: &PlotOptions) -> Result<()> {
        options.validate_ranges()
    }

    fn bind_files(options: &mut PlotOptions, files: &mut FileBindings) -> Result<()> {
        options.bind_files(files)
    }

    fn register_tasks(registry: &mut TaskRegistry) {
        table::register_tasks(registry.add_task::<PlanColumns>().add_task::<DrawFigure>());
    }

    async fn run_plan(&self, options: PlotOptions, context: &PlanContext) -> Result<(Vec<Output>, PlotReport)> {
        let settings = options.create_settings()?;
        let (embedding_spec, source_spec) = options.create_specs()?;
        let profile_memory = TableReader::estimate_open_memory(context, &source_spec)?
            + TableReader::estimate_open_memory(context, &embedding_spec)?;
        let task = PlanColumns { embedding_spec, source_spec, settings: settings.clone() };
        let ColumnPlan { embedding, source, fields, notices } =
            context.run_stage(Stage::new("read", &(), [(task, profile_memory)])).await?.into_output();
        context.add_notices(notices);

        let count_rows = |schema: &TableSchema| schema.inputs.iter().map(|input| input.row_count).sum::<u64>();
        let estimate_bytes = |schema: &TableSchema| {
            let row_bytes = 4 * schema.columns.feature_names.len() + 16 * schema.columns.metadata_names.len();
            count_rows(schema).saturating_mul(row_bytes as u64)
        };
        let memory = draw::estimate_memory(&settings, &fields, count_rows(&embedding));
        let disk = estimate_bytes(&embedding).saturating_add(source.as_ref().map_or(0, estimate_bytes));
        context.set_estimate(Estimate { task_memory: memory, disk, ..Estimate::default() });

        let embedding = read_table(context, embedding).await?;
        let source = match source {
            Some(schema) => Some(read_table(context, schema).await?),
            None => None,
        };
        context.add_notices(draw::describe_sampling(&settings, embedding.table.values.row_count()));
        let task = DrawFigure { embedding, source, fields, settings };
        let drawn = context.run_stage(Stage::new("draw", &(), [(task, memory)])).await?;
        Ok((vec![Output::new(options.output.to_string_lossy(), drawn.blobs.clone())], drawn.into_output()))
    }
}

async fn read_table(context: &PlanContext, schema: TableSchema) -> Result<StoredTable> {
    let (table, report) = TableReader::from_schema(context, schema)?.read_table().await?;
    let input_row_counts = Vec::deserialize(&report.table["input_rows"]).map_err(Error::internal)?;
    Ok(StoredTable { table, input_names: report.files.used, input_row_counts })
}
