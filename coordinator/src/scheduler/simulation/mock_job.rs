//! A mock job whose result changes if any task or superstep is lost, applied twice or run on stale state.
//!
//! Each blob is a list of integers. Stages 1, 2 and 4 are task sets, and stage 3 is a BSP stage.

use std::ops::Range;

use bytes::{Buf, Bytes};
use prost::Message;
use spotsne_core::{BlobId, BlobRange, Checkpoint, Error, Estimate, Output};
use spotsne_proto::JobSpec;
use spotsne_runtime::StageResult;
use spotsne_runtime::bsp::{Advance, BlockCost, BspProgram, Progress, ResourceRequirements, ShardResult};
use spotsne_runtime::plan::{EncodedStage, EncodedTask, Plan, PlanEffects, Step};

pub const TASK_MEMORY: u64 = 30;
pub const BLOCK_MEMORY: u64 = 10;
const ITERATION_COUNT: u64 = 6;

pub type ReadBlob<'a> = &'a mut dyn FnMut(BlobId) -> Result<Vec<u64>, Error>;

fn combine_hashes(a: u64, b: u64) -> u64 {
    (a.rotate_left(23) ^ b).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn hash_values(seed: u64, values: &[u64]) -> u64 {
    values.iter().fold(seed, |sum, &value| combine_hashes(sum, value))
}

fn sum_wrapping(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::wrapping_add)
}

/// Computes the expected outputs of a job with `task_count` tasks per stage, without a scheduler.
pub fn compute_expected_outputs(task_count: u64) -> Vec<u64> {
    let run_stage = |inputs: &[u64]| (0..task_count).map(|task| hash_values(task, inputs)).collect::<Vec<_>>();
    let mut blocks = run_stage(&run_stage(&[]));
    for _ in 0..ITERATION_COUNT {
        let sum = sum_wrapping(blocks.iter().copied());
        blocks.iter_mut().for_each(|block| *block = combine_hashes(*block, sum));
    }
    run_stage(&blocks)
}

pub fn create_plan(spec: &JobSpec) -> Result<Box<dyn Plan>, Error> {
    Ok(Box::new(MockPlan { task_count: spec.inputs[0].size as usize }))
}

struct MockPlan {
    task_count: usize,
}

impl Plan for MockPlan {
    fn advance(&mut self, result: StageResult<Bytes>, effects: &mut PlanEffects) -> Result<Step, Error> {
        if matches!(result.stage, 1 | 2 | 4) {
            let expected_blobs = (0..self.task_count as u32).map(|task| BlobId::for_task(result.stage, task));
            assert!(
                result.blobs.iter().map(|range| range.blob).eq(expected_blobs)
                    && result.outputs.len() == self.task_count
            );
        }
        let shared_memory = BLOCK_MEMORY * self.task_count as u64;
        effects.estimate = Some(Estimate { shared_memory, task_memory: TASK_MEMORY, ..Estimate::default() });
        effects.released_stages.push(result.stage.saturating_sub(1));
        Ok(match result.stage {
            2 => Step::Bsp {
                shard_name: "",
                name: "bsp",
                program: Box::new(MockProgram { initial_blobs: result.blobs, iteration: 0, is_saving: false }),
            },
            4 => Step::Finish(vec![Output::new("result", result.blobs)]),
            _ => {
                let tasks =
                    (0..self.task_count).map(|_| EncodedTask { task: Bytes::new(), memory: TASK_MEMORY }).collect();
                let broadcast = encode_request(&[], &result.blobs);
                Step::Tasks(EncodedStage { name: "tasks", task_name: "", tasks, broadcast, tile_count: 0 })
            }
        })
    }
}

fn encode_request(numbers: &[u64], blobs: &[BlobRange]) -> Bytes {
    let state = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    Checkpoint { state, blobs: blobs.to_vec() }.encode_to_vec().into()
}

fn decode_request(bytes: Bytes, read_blob: ReadBlob) -> Result<(Vec<u64>, Vec<u64>), Error> {
    let Checkpoint { state, blobs } = Checkpoint::decode(bytes).unwrap();
    let values = blobs.iter().map(|blob| read_blob(blob.blob)).collect::<Result<Vec<_>, _>>()?;
    Ok((state.chunks(8).map(|mut number| number.get_u64_le()).collect(), values.concat()))
}

pub fn run_task(blob: BlobId, broadcast: Bytes, read_blob: ReadBlob) -> Result<Vec<u64>, Error> {
    Ok(vec![hash_values(blob.index.into(), &decode_request(broadcast, read_blob)?.1)])
}

const LOAD: u64 = 0;
const STEP: u64 = 1;
const SAVE: u64 = 2;

/// Returns the shard's response, and the contents of its blob for a `SAVE` request.
pub fn handle_request(
    shard: &mut Vec<u64>,
    request: Bytes,
    read_blob: ReadBlob,
) -> Result<(Bytes, Option<Vec<u64>>), Error> {
    let (numbers, values) = decode_request(request, read_blob)?;
    match numbers[..] {
        [LOAD, start, end] => *shard = values[start as usize..end as usize].to_vec(),
        [STEP, sum] => shard.iter_mut().for_each(|block| *block = combine_hashes(*block, sum)),
        _ => {}
    }
    let encoded = sum_wrapping(shard.iter().copied()).to_le_bytes().to_vec().into();
    Ok((encoded, (numbers == [SAVE]).then(|| shard.clone())))
}

struct MockProgram {
    initial_blobs: Vec<BlobRange>,
    iteration: u64,
    is_saving: bool,
}

impl BspProgram for MockProgram {
    type Request = Bytes;
    type Response = Bytes;
    type Output = Bytes;

    fn get_requirements(&self) -> ResourceRequirements {
        let blocks = vec![BlockCost { cost: 1, memory: BLOCK_MEMORY }; self.initial_blobs.len()];
        ResourceRequirements { blocks, shard_memory: 0, max_useful_shards: 3 }
    }

    fn begin_epoch(
        &mut self,
        block_ranges: &[Range<usize>],
        resume_from: Option<&Checkpoint>,
    ) -> Result<Vec<Bytes>, Error> {
        (self.iteration, self.is_saving) = (resume_from.map_or(0, |checkpoint| checkpoint.state[0].into()), false);
        let blobs = resume_from.map_or(&self.initial_blobs, |checkpoint| &checkpoint.blobs);
        Ok(block_ranges
            .iter()
            .map(|range| encode_request(&[LOAD, range.start as u64, range.end as u64], blobs))
            .collect())
    }

    fn advance(&mut self, results: Vec<ShardResult>, checkpoint_requested: bool) -> Result<Advance, Error> {
        let blobs = results.iter().filter_map(|result| result.blob).collect();
        let was_saving = self.is_saving;
        if was_saving && self.iteration == ITERATION_COUNT {
            return Ok(Advance::Finished { output: Bytes::new(), blobs });
        }
        let checkpoint = was_saving.then(|| Checkpoint { state: vec![self.iteration as u8].into(), blobs });
        self.is_saving = !was_saving && (checkpoint_requested || self.iteration == ITERATION_COUNT);
        let sum = sum_wrapping(results.iter().map(|result| (&result.response[..]).get_u64_le()));
        let progress = Some(Progress { iteration: self.iteration, ..Progress::default() });
        self.iteration += u64::from(!self.is_saving);
        let request = if self.is_saving { encode_request(&[SAVE], &[]) } else { encode_request(&[STEP, sum], &[]) };
        Ok(Advance::Continue { requests: vec![request; results.len()], checkpoint, progress })
    }
}
