//! What a plan can await, and the adapter that drives an `async` plan as a [`Plan`].

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use spotsne_core::codec::{decode, encode};
use spotsne_core::{BlobRange, Error, Estimate, InputInfo, Output, Result};

use crate::bsp::{BspProgram, BspShard, encode_program};
use crate::plan::{EncodedStage, EncodedTask, Plan, PlanEffects, Step};
use crate::{JobKind, Task};

/// Independent tasks of one type. They start in order, and may finish in any order.
pub struct Stage<T> {
    encoded: EncodedStage,
    task_type: PhantomData<fn() -> T>,
}

impl<T: Task> Stage<T> {
    /// `name` is shown to the user and keys the stage's time in `run.json`, where stages of one name are summed.
    /// Each task comes with its peak memory in bytes.
    pub fn new(name: &'static str, broadcast: &T::Broadcast, tasks: impl IntoIterator<Item = (T, u64)>) -> Self {
        let tasks =
            tasks.into_iter().map(|(task, memory)| EncodedTask { task: encode(&task).into(), memory }).collect();
        let encoded =
            EncodedStage { name, task_name: T::NAME, tasks, broadcast: encode(broadcast).into(), tile_count: 0 };
        Self { encoded, task_type: PhantomData }
    }

    /// Shows progress in tiles, which the tasks cover in equal fractions.
    pub fn with_tile_count(mut self, tile_count: u64) -> Self {
        self.encoded.tile_count = tile_count;
        self
    }
}

/// The results of a completed stage.
#[derive(Debug, Default)]
pub struct StageResult<T> {
    /// The stage's number, for [`PlanContext::release_stage`].
    pub stage: u32,
    /// One for each task, in order. A BSP stage has exactly one.
    pub outputs: Vec<T>,
    /// Each task's whole blob, with a length of 0 if it wrote none. For a BSP stage, the shards' final blobs.
    pub blobs: Vec<BlobRange>,
}

impl<T> StageResult<T> {
    /// The output of a stage of one task, or of a BSP stage.
    pub fn into_output(mut self) -> T {
        assert_eq!(self.outputs.len(), 1, "stage {} must have exactly one output", self.stage);
        self.outputs.remove(0)
    }
}

/// A plan's only access to the cluster.
pub struct PlanContext {
    inputs: Vec<InputInfo>,
    state: Mutex<PlanState>,
}

/// Exchanged between the plan's future and [`AsyncPlan::advance`].
#[derive(Default)]
struct PlanState {
    requested_step: Option<Step>,
    result: Option<StageResult<Bytes>>,
    effects: PlanEffects,
}

impl PlanContext {
    pub fn inputs(&self) -> &[InputInfo] {
        &self.inputs
    }

    pub fn get_input(&self, index: usize) -> Result<&InputInfo> {
        find_input(&self.inputs, index)
    }

    pub async fn run_stage<T: Task>(&self, stage: Stage<T>) -> Result<StageResult<T::Output>> {
        self.run_step(Step::Tasks(stage.encoded)).await
    }

    /// Runs a bulk synchronous parallel stage, in which shards of type `S` handle the requests of `program`.
    pub async fn run_bsp<S: BspShard, P>(&self, name: &'static str, program: P) -> Result<StageResult<P::Output>>
    where
        P: BspProgram<Request = S::Request, Response = S::Response, Output: Serialize + DeserializeOwned> + 'static,
    {
        self.run_step(Step::Bsp { name, shard_name: S::NAME, program: encode_program(program) }).await
    }

    /// Declares what the whole job needs, as early as that is known. The job is rejected, or waits, until the workers
    /// have that much. A dry run ends at the next `await`.
    pub fn set_estimate(&self, estimate: Estimate) {
        self.lock_state().effects.estimate = Some(estimate);
    }

    /// Shows a line to the user, once.
    pub fn add_notice(&self, notice: impl Into<String>) {
        self.lock_state().effects.add_notice(notice.into());
    }

    pub fn add_notices(&self, notices: impl IntoIterator<Item = String>) {
        notices.into_iter().for_each(|notice| self.add_notice(notice));
    }

    /// Sets one key of `run.json` before the plan returns its report, so that a dry run has it too.
    pub fn report_early(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let value = convert_to_json(value)?;
        self.lock_state().effects.report.insert(key.to_owned(), value);
        Ok(())
    }

    /// Declares that no later stage or output reads the blobs of `stage`, so that they can be deleted.
    pub fn release_stage(&self, stage: u32) {
        self.lock_state().effects.released_stages.push(stage);
    }

    async fn run_step<T: DeserializeOwned>(&self, step: Step) -> Result<StageResult<T>> {
        let is_concurrent = self.lock_state().requested_step.replace(step).is_some();
        assert!(!is_concurrent, "a plan must await one stage at a time");
        let StageResult { stage, outputs, blobs } = poll_fn(|_| {
            let mut state = self.lock_state();
            let is_submitted = state.requested_step.is_none();
            state.result.take_if(|_| is_submitted).map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        Ok(StageResult { stage, outputs: outputs.iter().map(|output| decode(output)).collect::<Result<_>>()?, blobs })
    }

    fn lock_state(&self) -> MutexGuard<'_, PlanState> {
        self.state.lock().expect("no code panics while it holds the state")
    }
}

pub(crate) fn find_input(inputs: &[InputInfo], index: usize) -> Result<&InputInfo> {
    let message = || format!("an input index must be less than the job's {} inputs, got {index}", inputs.len());
    inputs.get(index).ok_or_else(|| Error::bad_input(message()))
}

/// Goes through text, since `serde_json::to_value` would widen an `f32` of 0.1 to 0.10000000149.
fn convert_to_json<T: DeserializeOwned>(value: &impl Serialize) -> Result<T> {
    serde_json::to_string(value).and_then(|text| serde_json::from_str(&text)).map_err(Error::internal)
}

/// Polls the future of [`JobKind::run_plan`] once for each completed stage, so it needs no executor or waker.
pub(crate) struct AsyncPlan {
    context: Arc<PlanContext>,
    future: Pin<Box<dyn Future<Output = Result<Vec<Output>>> + Send>>,
}

impl AsyncPlan {
    pub fn new<K: JobKind>(kind: Arc<K>, options: K::Options, inputs: Vec<InputInfo>) -> Self {
        let context = Arc::new(PlanContext { inputs, state: Mutex::default() });
        let plan_context = context.clone();
        let future = Box::pin(async move {
            let (outputs, report) = kind.run_plan(options, &plan_context).await?;
            let report: Option<Map<String, Value>> = convert_to_json(&report)?;
            plan_context.lock_state().effects.report.extend(report.unwrap_or_default());
            Ok(outputs)
        });
        Self { context, future }
    }
}

impl Plan for AsyncPlan {
    fn advance(&mut self, result: StageResult<Bytes>, effects: &mut PlanEffects) -> Result<Step> {
        *self.context.lock_state() =
            PlanState { requested_step: None, result: Some(result), effects: std::mem::take(effects) };
        let poll = self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let state = std::mem::take(&mut *self.context.lock_state());
        *effects = state.effects;
        match (poll, state.requested_step) {
            (Poll::Ready(outputs), _) => outputs.map(Step::Finish),
            (Poll::Pending, Some(step)) => Ok(step),
            (Poll::Pending, None) => Err(Error::internal("a plan awaited a future that is not from its PlanContext")),
        }
    }
}
