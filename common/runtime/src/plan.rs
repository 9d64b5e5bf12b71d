//! A plan as the scheduler sees it: a state machine that exchanges serialised tasks and results.

use bytes::Bytes;
use serde_json::{Map, Value};
use spotsne_core::{Estimate, Output, Result};

use crate::StageResult;
use crate::bsp::EncodedProgram;

/// The type-erased form of [`JobKind::run_plan`](crate::JobKind::run_plan), under the same rules.
pub trait Plan: Send {
    /// Called once with an empty stage 0, and then after each stage. The returned step is stage `result.stage + 1`.
    fn advance(&mut self, result: StageResult<Bytes>, effects: &mut PlanEffects) -> Result<Step>;
}

pub enum Step {
    Tasks(EncodedStage),
    Bsp {
        name: &'static str,
        /// The [`BspShard::NAME`](crate::bsp::BspShard::NAME) of the type that handles the program's requests.
        shard_name: &'static str,
        program: EncodedProgram,
    },
    /// Every blob that no output refers to is deleted.
    Finish(Vec<Output>),
}

/// The serialised form of a [`Stage`](crate::Stage).
pub struct EncodedStage {
    pub name: &'static str,
    /// The [`Task::NAME`](crate::Task::NAME) of every task.
    pub task_name: &'static str,
    pub tasks: Vec<EncodedTask>,
    pub broadcast: Bytes,
    /// If not 0, progress is shown in tiles instead of tasks.
    pub tile_count: u64,
}

pub struct EncodedTask {
    pub task: Bytes,
    /// The task's peak memory in bytes. A worker runs only as many tasks as fit in its memory.
    pub memory: u64,
}

/// What a plan has declared so far through its [`PlanContext`](crate::PlanContext), besides its stages.
#[derive(Debug, Default)]
pub struct PlanEffects {
    pub notices: Vec<String>,
    /// The job kind's keys of `run.json`.
    pub report: Map<String, Value>,
    pub estimate: Option<Estimate>,
    /// Stages whose blobs may be deleted.
    pub released_stages: Vec<u32>,
}

impl PlanEffects {
    /// Ignores a duplicate.
    pub fn add_notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }
}
