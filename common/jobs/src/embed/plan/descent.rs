//! The stages from the affinity matrix to the embedding: initialise, run gradient descent, and restore the row order.

use spotsne_core::{BlobId, Output, Result};
use spotsne_runtime::Stage;
use spotsne_tsne::optimiser::{Optimiser, OptimiserResult};
use spotsne_tsne::schedule::Rules;

use super::EmbedPlan;
use super::graph::Graph;
use crate::embed::optimiser::{EmbeddingShard, OptimiserProgram};
use crate::embed::tasks::{ComputeCoarseLayout, EvaluateKld, GatherRows, InterpolateBlock};
use crate::embed::{EmbedSettings, InitReport, Initialiser, NEIGHBOURS_OUTPUT, OptimiserReport};
use crate::stages::table::{KldCurve, StoredRows};

pub struct Embedding {
    /// In the table's row order.
    pub positions: StoredRows,
    pub neighbours: Option<Output>,
    pub trace: KldCurve,
    pub report: OptimiserReport,
}

impl EmbedPlan<'_> {
    /// Replaces the blocks' initial positions with a multilevel layout, if the settings and the graph call for one.
    pub async fn initialise_embedding(&self, graph: &mut Graph) -> Result<InitReport> {
        let Self { context, settings, model } = self;
        let EmbedSettings { perplexity, dims, seed, init_method, .. } = *settings;
        let (Some(min_elongation), Some(_)) = (settings.get_min_elongation(), model.aggregate_size) else {
            let init_method = if init_method == Initialiser::Auto { Initialiser::Pca } else { init_method };
            return Ok(InitReport { elongation: None, init_method });
        };
        let task = ComputeCoarseLayout { edges: graph.coarse_edges.clone(), perplexity, min_elongation, dims, seed };
        let stage = Stage::new("affinities", &graph.blocks, [(task, model.estimate_layout_memory())]);
        let coarse = context.run_stage(stage).await?;
        graph.optimiser_input_stages.push(coarse.stage);
        let (elongation, layout) = coarse.into_output();
        let Some(layout) = layout else {
            return Ok(InitReport { elongation: Some(elongation), init_method: Initialiser::Pca });
        };

        let stage =
            self.create_block_stage("affinities", &graph.blocks, |block| InterpolateBlock { layout, block, dims });
        let interpolated = context.run_stage(stage).await?;
        graph.optimiser_input_stages.push(interpolated.stage);
        for (block, positions) in graph.blocks.iter_mut().zip(interpolated.blobs) {
            block.initial_positions = positions;
        }
        Ok(InitReport { elongation: Some(elongation), init_method: Initialiser::Graph })
    }

    pub async fn optimise_embedding(
        &self,
        graph: Graph,
        rules: Box<dyn Rules>,
        save_neighbours: bool,
    ) -> Result<Embedding> {
        let Self { context, settings, model } = self;
        let width = settings.dims as u32;
        let create_params = || settings.create_optimiser_params(model.row_count, graph.negative_entropy);
        let program = OptimiserProgram {
            optimiser: Optimiser::new(create_params(), rules),
            model: *model,
            block_row_counts: graph.blocks.iter().map(|block| block.row_count()).collect(),
            matrices: graph.matrices,
            initial_positions: StoredRows {
                width,
                ranges: graph.blocks.iter().map(|block| block.initial_positions).collect(),
            },
            log_interval: settings.log_interval,
        };
        let descent = context.run_bsp::<EmbeddingShard, _>("optimise", program).await?;
        graph.optimiser_input_stages.into_iter().for_each(|stage| context.release_stage(stage));

        let neighbour_count = save_neighbours.then_some(settings.neighbour_count);
        let stage = self.create_block_stage("measure", &graph.blocks, |block| EvaluateKld {
            block,
            outgoing: graph.outgoing[block].clone(),
            positions: StoredRows { width, ranges: descent.blobs.clone() },
            neighbour_count: neighbour_count.unwrap_or(0),
            rows_per_chunk: model.rows_per_chunk() as usize,
            chunk_count: model.iter_chunks().count(),
        });
        let evaluated = context.run_stage(stage).await?;
        graph.evaluation_input_stages.into_iter().for_each(|stage| context.release_stage(stage));
        context.release_stage(descent.stage);
        let result = descent.into_output();
        let kld = create_params().compute_kld(result.z, evaluated.outputs.iter().sum());

        let (iterations, klds) = result.trace.readings.iter().map(|reading| (reading.iteration, reading.kld)).unzip();
        let trace =
            KldCurve { iterations, kld: klds, switch: result.trace.switch.as_ref().map(|switch| switch.iteration) };
        let report = self.report_descent(result, kld);
        let blobs = evaluated.blobs.iter().map(|range| range.blob).collect();
        let (positions, neighbours) = self.gather_rows(blobs, neighbour_count).await?;
        context.release_stage(evaluated.stage);
        Ok(Embedding { positions, neighbours, trace, report })
    }

    /// Merges the blobs of [`EvaluateKld`] into the positions and neighbours in the table's row order.
    async fn gather_rows(
        &self,
        blobs: Vec<BlobId>,
        neighbour_count: Option<usize>,
    ) -> Result<(StoredRows, Option<Output>)> {
        let (dims, table_row_count) = (self.settings.dims, self.model.row_count);
        let tasks = self.model.iter_chunks().enumerate().map(|(chunk, rows)| {
            let task = GatherRows { chunk, first_row: rows.start, dims, neighbour_count, table_row_count };
            (task, self.model.estimate_chunk_memory())
        });
        let gathered = self.context.run_stage(Stage::new("write", &blobs, tasks)).await?;
        let (ranges, neighbours): (_, Vec<_>) = gathered.outputs.into_iter().unzip();
        let neighbours = neighbour_count.map(|_| Output::new(NEIGHBOURS_OUTPUT, neighbours));
        Ok((StoredRows { width: dims as u32, ranges }, neighbours))
    }

    fn report_descent(&self, OptimiserResult { stop, trace, .. }: OptimiserResult, kld: f64) -> OptimiserReport {
        let switch = trace.switch.unwrap_or_else(|| stop.clone());
        if !self.settings.is_silent {
            self.context.add_notices([
                format!("exaggeration ended at iteration {} because {}", switch.iteration, switch.reason),
                format!(
                    "the run ended at iteration {}, with a KLD of {kld:.4}, because {}",
                    stop.iteration, stop.reason
                ),
            ]);
        }
        OptimiserReport {
            iterations: stop.iteration,
            exaggeration_iterations: switch.iteration,
            exaggeration_ended_because: switch.reason,
            stopped_because: stop.reason,
            kld,
            kld_trace: trace.readings,
        }
    }
}
