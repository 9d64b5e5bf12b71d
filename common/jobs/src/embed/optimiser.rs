//! Gradient descent as a BSP stage: the program on the coordinator, and the shard on each worker.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use spotsne_core::codec::{decode, encode};
use spotsne_core::{BlobRange, Checkpoint, Error, Result};
use spotsne_runtime::TaskContext;
use spotsne_runtime::bsp::{
    Advance, BlockCost, BspProgram, BspShard, Preview, Progress, ResourceRequirements, ShardResult,
};
use spotsne_tsne::optimiser::{
    self, Optimiser, OptimiserResult, OptimiserShard, ShardBuilder, ShardRequest, ShardResponse, get_state_width,
};
use spotsne_tsne::rows::accumulate_ranges;

use super::resource_model::ResourceModel;
use super::tasks::read_matrix;
use crate::stages::table::StoredRows;

/// With fewer rows than this, a shard spends longer on messages than on forces.
const MIN_USEFUL_SHARD_ROWS: u64 = 4096;

#[derive(Serialize, Deserialize)]
pub enum EmbeddingRequest {
    /// The first request of an epoch.
    Load(LoadShard),
    Optimise(ShardRequest),
}

#[derive(Serialize, Deserialize)]
pub struct LoadShard {
    /// For every block of the table.
    block_row_counts: Vec<usize>,
    blocks: Range<usize>,
    /// The affinity matrix of each of `blocks`.
    matrices: Vec<BlobRange>,
    /// The shard's rows of a checkpoint or, if `is_initial`, their initial positions.
    state: StoredRows,
    is_initial: bool,
}

pub struct OptimiserProgram {
    pub optimiser: Optimiser,
    pub model: ResourceModel,
    pub block_row_counts: Vec<usize>,
    /// The affinity matrix of each block.
    pub matrices: Vec<BlobRange>,
    pub initial_positions: StoredRows,
    pub log_interval: u32,
}

impl BspProgram for OptimiserProgram {
    type Request = EmbeddingRequest;
    type Response = ShardResponse;
    type Output = OptimiserResult;

    fn get_requirements(&self) -> ResourceRequirements {
        let blocks = self.block_row_counts.iter().zip(&self.matrices).map(|(&row_count, matrix)| {
            let memory = matrix.length + row_count as u64 * self.model.estimate_resident_row_memory();
            // An iteration reads about as many bytes as are resident.
            BlockCost { cost: memory, memory }
        });
        ResourceRequirements {
            blocks: blocks.collect(),
            shard_memory: self.model.estimate_shard_memory(),
            max_useful_shards: self.model.row_count.div_ceil(MIN_USEFUL_SHARD_ROWS) as usize,
        }
    }

    fn begin_epoch(
        &mut self,
        shards: &[Range<usize>],
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Vec<EmbeddingRequest>> {
        let block_rows = accumulate_ranges(self.block_row_counts.iter().copied());
        let get_rows =
            |blocks: &Range<usize>| block_rows[blocks.start].start as u32..block_rows[blocks.end - 1].end as u32;
        let optimiser_state = checkpoint.map(|checkpoint| decode(&checkpoint.state)).transpose()?;
        self.optimiser.begin(shards.iter().map(get_rows).collect(), optimiser_state);

        let width = get_state_width(self.initial_positions.width as usize) as u32;
        let saved_state = checkpoint.map(|checkpoint| StoredRows { width, ranges: checkpoint.blobs.clone() });
        let state = saved_state.as_ref().unwrap_or(&self.initial_positions);
        let requests = shards.iter().map(|blocks| {
            let rows = get_rows(blocks);
            EmbeddingRequest::Load(LoadShard {
                block_row_counts: self.block_row_counts.clone(),
                blocks: blocks.clone(),
                matrices: self.matrices[blocks.clone()].to_vec(),
                state: state.slice(rows.start.into()..rows.end.into()),
                is_initial: checkpoint.is_none(),
            })
        });
        Ok(requests.collect())
    }

    fn advance(
        &mut self,
        results: Vec<ShardResult<ShardResponse>>,
        checkpoint_requested: bool,
    ) -> Result<Advance<EmbeddingRequest, OptimiserResult>> {
        let blobs = results.iter().filter_map(|result| result.blob).collect();
        let responses = results.into_iter().map(|result| result.response).collect();
        let advance = self.optimiser.advance(responses, checkpoint_requested).map_err(|divergence| {
            Error::bad_input(divergence).with_hint("lower the learning rate or the exaggeration")
        })?;
        Ok(match advance {
            optimiser::Advance::Continue { requests, checkpoint, progress } => Advance::Continue {
                requests: requests.into_iter().map(EmbeddingRequest::Optimise).collect(),
                checkpoint: checkpoint.map(|state| Checkpoint { state: encode(&state).into(), blobs }),
                progress: progress.map(|progress| self.describe_progress(progress)),
            },
            optimiser::Advance::Finished(output) => Advance::Finished { output, blobs },
        })
    }
}

impl OptimiserProgram {
    fn describe_progress(&self, optimiser::Progress { iteration, kld, density }: optimiser::Progress) -> Progress {
        let logged_kld = kld.filter(|_| iteration.checked_rem(self.log_interval) == Some(0));
        Progress {
            iteration: iteration.into(),
            kld,
            preview: density.map(|(side, counts)| render_preview(side, &counts)),
            notice: logged_kld.map(|kld| format!("iteration {iteration}: KLD {kld:.6}")),
        }
    }
}

fn render_preview(side: usize, counts: &[u64]) -> Preview {
    let max_count = counts.iter().copied().max().unwrap_or(1) as f32;
    let density = counts.iter().map(|&count| (255.0 * (count as f32 / max_count).sqrt()).ceil() as u8);
    Preview { side: side as u32, density: density.collect() }
}

/// Loads an [`OptimiserShard`] from the store, and writes its checkpoints and final positions there.
#[derive(Default)]
pub struct EmbeddingShard(Option<Box<dyn OptimiserShard>>);

impl BspShard for EmbeddingShard {
    const NAME: &str = "embed.shard";
    type Request = EmbeddingRequest;
    type Response = ShardResponse;

    fn handle_request(&mut self, request: EmbeddingRequest, context: &TaskContext) -> Result<ShardResponse> {
        match (request, &mut self.0) {
            (EmbeddingRequest::Load(LoadShard { block_row_counts, blocks, matrices, state, is_initial }), _) => {
                let mut state = read_matrix(context, &state)?;
                let matrices = matrices.par_iter().map(|&matrix| context.read_value(matrix)).collect::<Result<_>>()?;
                if is_initial {
                    state = ShardBuilder::create_initial_state(&state);
                }
                let (shard, response) = ShardBuilder { block_row_counts, blocks, matrices, state }.build();
                self.0 = Some(shard);
                Ok(response)
            }
            (EmbeddingRequest::Optimise(request), Some(shard)) => {
                let is_checkpoint = matches!(request, ShardRequest::ApplyUpdate { checkpoint_requested: true, .. });
                let response = shard.handle_request(request);
                if is_checkpoint {
                    context.append_array(&shard.export_state())?;
                } else if matches!(response, ShardResponse::Finished) {
                    context.append_array(shard.positions())?;
                }
                Ok(response)
            }
            (EmbeddingRequest::Optimise(_), None) => Err(Error::internal("a shard received a request before Load")),
        }
    }
}
