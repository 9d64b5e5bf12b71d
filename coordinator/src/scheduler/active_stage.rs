//! A job's current stage: a set of independent tasks, or a BSP stage.

use bytes::Bytes;
use spotsne_core::Estimate;
use spotsne_runtime::StageResult;

use super::WorkerId;
use super::bsp_stage::BspStage;
use super::task_set::TaskSet;

pub enum ActiveStage {
    Tasks(TaskSet),
    Bsp(BspStage),
}

impl ActiveStage {
    pub fn end_lease(&mut self, lease: u64, worker: WorkerId) -> Option<usize> {
        match self {
            Self::Tasks(task_set) => task_set.end_lease(lease, worker),
            Self::Bsp(bsp_stage) => bsp_stage.end_lease(lease, worker),
        }
    }

    pub fn take_result(&mut self, stage: u32) -> Option<StageResult<Bytes>> {
        match self {
            Self::Tasks(task_set) => task_set.take_result(stage),
            Self::Bsp(bsp_stage) => bsp_stage.take_result(stage),
        }
    }

    /// Estimates the memory for all pending tasks if `whole_stage`, and otherwise for the next one only.
    pub fn estimate_memory(&self, whole_stage: bool) -> Estimate {
        match self {
            Self::Tasks(task_set) if whole_stage => {
                Estimate { task_memory: task_set.get_max_task_memory(), ..Estimate::default() }
            }
            Self::Tasks(task_set) => {
                Estimate { task_memory: task_set.get_next_task_memory().unwrap_or(0), ..Estimate::default() }
            }
            Self::Bsp(bsp_stage) => {
                let (shared_memory, worker_memory) = bsp_stage.partitioner.estimate_memory();
                Estimate { shared_memory, worker_memory, ..Estimate::default() }
            }
        }
    }
}
