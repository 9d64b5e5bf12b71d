//! The stages that replace the kNN search if the user gives the graph.

use spotsne_core::Result;
use spotsne_runtime::{InputFile, PlanContext, Stage, StageResult};

use super::EmbedPlan;
use crate::embed::tasks::{Blocks, CalibrateEdges, SearchedBlock, ShuffleEdges};
use crate::embed::{EmbedOptions, EmbedSettings};

/// The indices of the job's inputs that hold the graph.
#[derive(Clone, Copy)]
pub struct GraphInputs {
    neighbours: usize,
    distances: Option<usize>,
}

impl GraphInputs {
    pub fn from_options(options: &EmbedOptions, context: &PlanContext) -> Result<Option<Self>> {
        let get_index = |input: &Option<InputFile>| -> Result<Option<usize>> {
            let index = input.as_ref().map(InputFile::get_index).transpose()?;
            index.map(|index| context.get_input(index)).transpose()?;
            Ok(index)
        };
        let distances = get_index(&options.method.distances)?;
        Ok(get_index(&options.method.neighbours)?.map(|neighbours| Self { neighbours, distances }))
    }

    pub fn contains_input(&self, index: usize) -> bool {
        self.neighbours == index || self.distances == Some(index)
    }
}

impl EmbedPlan<'_> {
    /// Shuffles the graph's edges into the blocks, and calibrates their conditional affinities.
    pub async fn load_edges(&self, inputs: GraphInputs, blocks: &Blocks) -> Result<StageResult<SearchedBlock>> {
        let Self { context, settings, model } = self;
        let EmbedSettings { neighbour_count, perplexity, .. } = *settings;
        // An edge has three words, and its vector may have twice the capacity. The row ids take one word per row.
        let memory = 2 * model.estimate_chunk_memory() + size_of::<u32>() as u64 * model.row_count;
        let tasks = model.iter_chunks().map(|rows| {
            let (neighbours_input, distances_input) = (inputs.neighbours, inputs.distances);
            (ShuffleEdges { neighbours_input, distances_input, rows, neighbour_count, perplexity }, memory)
        });
        let shuffled = context.run_stage(Stage::new("neighbours", blocks, tasks)).await?;
        if let row_count @ 1.. = shuffled.outputs.iter().sum::<u64>() {
            context.add_notice(format!(
                "{row_count} rows have no more neighbours than the perplexity of {perplexity:.0}, so their affinities are equal"
            ));
        }

        let blobs: Vec<_> = shuffled.blobs.iter().map(|range| range.blob).collect();
        let tasks = blocks.iter().enumerate().map(|(index, block)| {
            let task = CalibrateEdges { block: index, block_count: blocks.len(), perplexity };
            (task, model.estimate_block_memory(block.row_count() as u64))
        });
        let calibrated = context.run_stage(Stage::new("neighbours", &blobs, tasks)).await?;
        context.release_stage(shuffled.stage);
        Ok(calibrated)
    }
}
