//! The plan of `embed`: read the table, build its affinity matrix, run gradient descent, and write the embedding.

mod clusters;
mod descent;
mod graph;
mod model;
mod precomputed;

use spotsne_core::{Error, Estimate, Output, Result};
use spotsne_runtime::{PlanContext, Stage, Task};

use self::precomputed::GraphInputs;
use super::resource_model::{MAX_ROWS, ResourceModel};
use super::tasks::Blocks;
use super::{Embed, EmbedOptions, EmbedReport, EmbedSettings};
use crate::stages::table::{EmbeddingWriter, RowResults, StoredRows, TableReader, TableSpec};

pub async fn run_plan(
    kind: &Embed,
    options: EmbedOptions,
    context: &PlanContext,
) -> Result<(Vec<Output>, EmbedReport)> {
    let init_input = options.init.as_ref().map(|init| init.get_index()).transpose()?;
    init_input.map(|index| context.get_input(index)).transpose()?;
    let graph_inputs = GraphInputs::from_options(&options, context)?;
    let mut spec = options.table.create_spec(options.seed)?;
    if spec.inputs.is_empty() {
        let auxiliary = spec.list_auxiliary_inputs();
        let is_table = |index: &u32| Some(*index as usize) != init_input && !auxiliary.contains(index);
        spec.inputs = (0..context.inputs().len() as u32).filter(is_table).collect();
        spec.inputs.retain(|&index| !graph_inputs.is_some_and(|inputs| inputs.contains_input(index as usize)));
    }
    let writer = EmbeddingWriter::new(context, &spec, &options.describe_outputs())?;

    // The estimated shape lets a dry run end, and a job that is too large fail, before the table is read.
    let reader = TableReader::open(context, spec).await?;
    let (row_count, column_count) = reader.estimate_shape();
    EmbedPlan::new(context, &options, &writer, row_count, column_count)?;
    let preprocessing = options.save_model.is_some().then(|| reader.get_preprocessing().clone());
    let (table, table_report) = reader.read_table().await?;
    let init = match init_input {
        Some(index) => {
            let reader = TableReader::open(context, TableSpec::for_coordinates(index as u32)).await?;
            Some(reader.read_table().await?.0.values)
        }
        None => None,
    };

    let values = table.values.clone();
    let plan = EmbedPlan::new(context, &options, &writer, values.row_count(), values.width as usize)?;
    init.iter().try_for_each(|init| plan.validate_init(init))?;
    plan.report_adjustments(values.width as usize);

    let partition = plan.partition_rows(&values, init.as_ref()).await?;
    let partial_model = match preprocessing {
        Some(preprocessing) => Some(plan.start_model(&partition, preprocessing, options.leiden).await?),
        None => None,
    };
    let (mut graph, graph_report) = plan.build_graph(partition, graph_inputs).await?;
    let (clusters, cluster_report) = match options.leiden {
        true => Some(plan.cluster_rows(&graph, options.resolution.unwrap_or(1.0)).await?).unzip(),
        false => (None, None),
    };
    let init_report = plan.initialise_embedding(&mut graph).await?;
    let rules = kind.create_rules(&plan.settings);
    let embedding = plan.optimise_embedding(graph, rules, options.save_neighbours.is_some()).await?;

    let model_output = match options.get_model_name().zip(partial_model) {
        Some((name, partial)) => Some(plan.finish_model(name, partial, &embedding.positions, clusters.as_ref()).await?),
        None => None,
    };

    let writer = writer.with_results(RowResults { clusters, novelty: None });
    let mut outputs = writer.write_files(context, table, embedding.positions, embedding.trace).await?;
    outputs.extend(embedding.neighbours.zip(options.get_neighbours_name()).map(|(it, name)| Output { name, ..it }));
    outputs.extend(model_output);
    let report = EmbedReport {
        table: table_report,
        row_count: plan.model.row_count,
        settings: plan.settings,
        graph: graph_report,
        init: init_report,
        optimiser: embedding.report,
        clusters: cluster_report,
    };
    Ok((outputs, report))
}

/// What the stages between the table and its embedding share.
struct EmbedPlan<'a> {
    context: &'a PlanContext,
    settings: EmbedSettings,
    model: ResourceModel,
}

impl<'a> EmbedPlan<'a> {
    /// Applies the defaults for a table of this shape, and sets the job's estimate.
    fn new(
        context: &'a PlanContext,
        options: &EmbedOptions,
        writer: &EmbeddingWriter,
        row_count: u64,
        column_count: usize,
    ) -> Result<Self> {
        if row_count > MAX_ROWS {
            let error = Error::bad_input(format!("the table must have at most {MAX_ROWS} rows, got {row_count}"));
            return Err(error.with_hint("embed a subset with --sample"));
        }
        let settings = EmbedSettings::new(options, row_count, column_count);
        let model = ResourceModel::new(row_count, column_count.max(1), &settings);
        let estimate = model.estimate_job();
        let write_memory = writer.estimate_task_memory(row_count, column_count as u64, settings.dims as u64);
        let model_row_bytes = 4 * (settings.component_count + settings.dims + 2) as u64;
        let optional_row_bytes = u64::from(options.leiden) * clusters::DISK_BYTES_PER_ROW
            + u64::from(options.save_model.is_some()) * model_row_bytes;
        let (task_memory, disk) =
            (estimate.task_memory.max(write_memory), estimate.disk + row_count * optional_row_bytes);
        context.set_estimate(Estimate { task_memory, disk, ..estimate });
        Ok(Self { context, settings, model })
    }

    fn validate_init(&self, init: &StoredRows) -> Result<()> {
        let (shape, expected) = ((init.row_count(), init.width as usize), (self.model.row_count, self.settings.dims));
        if shape == expected {
            return Ok(());
        }
        Err(Error::bad_input(format!(
            "init has shape {shape:?}; expected {expected:?} for dims={}",
            self.settings.dims
        )))
    }

    fn report_adjustments(&self, column_count: usize) {
        let (EmbedSettings { perplexity, component_count, .. }, row_count) = (&self.settings, self.model.row_count);
        if row_count > 1 && self.settings.is_perplexity_clamped {
            self.context
                .add_notice(format!("with only {row_count} rows, the perplexity is lowered to {perplexity:.2}"));
        }
        if *component_count < column_count {
            let notice = format!("the {column_count} columns are reduced to {component_count} principal components");
            self.context.add_notice(notice);
        }
    }

    /// A stage with one task for each block.
    fn create_block_stage<T: Task<Broadcast = Blocks>>(
        &self,
        name: &'static str,
        blocks: &Blocks,
        create_task: impl Fn(usize) -> T,
    ) -> Stage<T> {
        let memories = blocks.iter().map(|block| self.model.estimate_block_memory(block.row_count() as u64));
        Stage::new(name, blocks, memories.enumerate().map(|(block, memory)| (create_task(block), memory)))
    }
}
