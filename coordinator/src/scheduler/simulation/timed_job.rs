//! A mock job that has only durations and memory. Each task and request is its own duration in nanoseconds.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, Bytes};
use spotsne_core::{Checkpoint, Error};
use spotsne_runtime::StageResult;
use spotsne_runtime::bsp::{Advance, BlockCost, BspProgram, ResourceRequirements, ShardResult};
use spotsne_runtime::plan::{EncodedStage, EncodedTask, Plan, PlanEffects, Step};

const BLOCK_COUNT: usize = 12;
/// Loading a shard takes as long as this many supersteps.
const LOAD_SUPERSTEPS: u32 = 4;

#[derive(Clone, Debug)]
pub enum TimedStage {
    Tasks {
        durations: Vec<Duration>,
        memory: u64,
    },
    /// `duration` is that of one superstep on a single shard.
    Bsp {
        superstep_count: u64,
        duration: Duration,
        max_useful_shards: usize,
    },
}

impl TimedStage {
    pub fn create_tasks(task_count: usize, milliseconds: u64) -> Self {
        Self::Tasks { durations: vec![Duration::from_millis(milliseconds); task_count], memory: 1 }
    }

    pub fn create_bsp(superstep_count: u64, milliseconds: u64, max_useful_shards: usize) -> Self {
        Self::Bsp { superstep_count, duration: Duration::from_millis(milliseconds), max_useful_shards }
    }
}

fn encode_duration(duration: Duration) -> Bytes {
    (duration.as_nanos() as u64).to_le_bytes().to_vec().into()
}

pub fn decode_duration(mut bytes: Bytes) -> Duration {
    Duration::from_nanos(bytes.get_u64_le())
}

pub struct TimedPlan(pub Vec<TimedStage>);

impl Plan for TimedPlan {
    fn advance(&mut self, result: StageResult<Bytes>, _: &mut PlanEffects) -> Result<Step, Error> {
        Ok(match self.0.get(result.stage as usize).cloned() {
            Some(TimedStage::Tasks { durations, memory }) => {
                let create_task = |duration| EncodedTask { task: encode_duration(duration), memory };
                let tasks = durations.into_iter().map(create_task).collect();
                Step::Tasks(EncodedStage {
                    name: "tasks",
                    task_name: "",
                    tasks,
                    broadcast: Bytes::new(),
                    tile_count: 0,
                })
            }
            Some(TimedStage::Bsp { superstep_count, duration, max_useful_shards }) => {
                let (shard_durations, superstep) = Default::default();
                let program = TimedProgram { superstep_count, duration, max_useful_shards, shard_durations, superstep };
                Step::Bsp { name: "bsp", shard_name: "", program: Box::new(program) }
            }
            None => Step::Finish(Vec::new()),
        })
    }
}

struct TimedProgram {
    superstep_count: u64,
    duration: Duration,
    max_useful_shards: usize,
    shard_durations: Vec<Duration>,
    superstep: u64,
}

impl BspProgram for TimedProgram {
    type Request = Bytes;
    type Response = Bytes;
    type Output = Bytes;

    fn get_requirements(&self) -> ResourceRequirements {
        let blocks = vec![BlockCost { cost: 1, memory: 1 }; BLOCK_COUNT];
        ResourceRequirements { blocks, shard_memory: 0, max_useful_shards: self.max_useful_shards }
    }

    fn begin_epoch(&mut self, shards: &[Range<usize>], checkpoint: Option<&Checkpoint>) -> Result<Vec<Bytes>, Error> {
        self.superstep = checkpoint.map_or(0, |checkpoint| checkpoint.state.clone().get_u64_le());
        let block_duration = self.duration / BLOCK_COUNT as u32;
        self.shard_durations = shards.iter().map(|blocks| block_duration * blocks.len() as u32).collect();
        Ok(self.shard_durations.iter().map(|duration| encode_duration(*duration * LOAD_SUPERSTEPS)).collect())
    }

    fn advance(&mut self, _: Vec<ShardResult>, checkpoint_requested: bool) -> Result<Advance, Error> {
        if self.superstep == self.superstep_count {
            return Ok(Advance::Finished { output: Bytes::new(), blobs: Vec::new() });
        }
        let checkpoint = checkpoint_requested
            .then(|| Checkpoint { state: self.superstep.to_le_bytes().to_vec().into(), blobs: Vec::new() });
        self.superstep += 1;
        let requests = self.shard_durations.iter().copied().map(encode_duration).collect();
        Ok(Advance::Continue { requests, checkpoint, progress: None })
    }
}
