//! The job kinds that a process knows, with their types erased.

use std::sync::Arc;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde::Deserialize;
use serde_json::Value;
use spotsne_core::{Error, InputInfo, Result};

use crate::plan::Plan;
use crate::plan_context::AsyncPlan;
use crate::{Job, JobKind, MemoryInputs, TaskRegistry, parse_options, resources};

/// A coordinator and its workers must register the same kinds. Clones are cheap.
#[derive(Clone, Default)]
pub struct JobRegistry {
    kinds: Vec<Arc<dyn ErasedKind>>,
    tasks: Arc<TaskRegistry>,
}

impl JobRegistry {
    /// Adds `kind`, or replaces the kind that has its name.
    pub fn with_kind(self, kind: impl JobKind) -> Self {
        self.with_shared_kind(Arc::new(kind))
    }

    pub(crate) fn with_shared_kind<K: JobKind>(mut self, kind: Arc<K>) -> Self {
        self.kinds.retain(|other| other.name() != K::NAME);
        self.kinds.push(Arc::new(kind));
        K::register_tasks(Arc::make_mut(&mut self.tasks));
        self
    }

    pub fn tasks(&self) -> &TaskRegistry {
        &self.tasks
    }

    /// One subcommand for each kind, in the order of registration.
    pub fn build_commands(&self) -> impl Iterator<Item = Command> {
        self.kinds.iter().map(|kind| kind.build_command())
    }

    /// Creates a job from the flags of its subcommand.
    pub fn create_job_from_flags(&self, kind_name: &str, flags: &ArgMatches) -> Result<Job> {
        self.find_kind(kind_name)?.create_job_from_flags(flags)
    }

    /// Creates a job from a JSON object of options. See [`Job::with_memory_inputs`].
    pub fn create_job_from_json(&self, kind_name: &str, options: Value, memory_inputs: MemoryInputs) -> Result<Job> {
        self.find_kind(kind_name)?.create_job_from_json(options, memory_inputs)
    }

    /// Validates options whose files have been bound, and creates their plan.
    pub fn create_plan(&self, kind_name: &str, options_json: &str, inputs: &[InputInfo]) -> Result<Box<dyn Plan>> {
        let options = serde_json::from_str(options_json)
            .map_err(|error| Error::bad_input(format!("the options are not valid JSON: {error}")))?;
        self.find_kind(kind_name)?.create_plan(options, inputs)
    }

    /// Applies [`JobKind::summarise_report`] to the contents of `run.json`.
    pub fn summarise_report(&self, kind_name: &str, report: &Value) -> Option<String> {
        self.find_kind(kind_name).ok()?.summarise_report(report)
    }

    /// Frees every kind's caches, and returns free memory to the operating system.
    pub fn release_memory(&self) {
        self.kinds.iter().for_each(|kind| kind.release_caches());
        resources::release_free_memory();
    }

    fn find_kind(&self, name: &str) -> Result<&dyn ErasedKind> {
        self.kinds.iter().map(Arc::as_ref).find(|kind| kind.name() == name).ok_or_else(|| {
            let names: Vec<_> = self.kinds.iter().map(|kind| kind.name()).collect();
            Error::bad_input(format!("the job kind must be one of {}, got {name:?}", names.join(", ")))
        })
    }
}

/// The object-safe form of [`JobKind`].
trait ErasedKind: Send + Sync {
    fn name(&self) -> &'static str;
    fn build_command(&self) -> Command;
    fn create_job_from_flags(&self, flags: &ArgMatches) -> Result<Job>;
    fn create_job_from_json(&self, options: Value, memory_inputs: MemoryInputs) -> Result<Job>;
    fn create_plan(&self, options: Value, inputs: &[InputInfo]) -> Result<Box<dyn Plan>>;
    fn summarise_report(&self, report: &Value) -> Option<String>;
    fn release_caches(&self);
}

impl<K: JobKind> ErasedKind for Arc<K> {
    fn name(&self) -> &'static str {
        K::NAME
    }

    fn build_command(&self) -> Command {
        K::Options::augment_args(Command::new(K::NAME))
    }

    fn create_job_from_flags(&self, flags: &ArgMatches) -> Result<Job> {
        let options = K::Options::from_arg_matches(flags).map_err(Error::bad_input)?;
        Job::from_shared_kind(self.clone(), options, MemoryInputs::new())
    }

    fn create_job_from_json(&self, options: Value, memory_inputs: MemoryInputs) -> Result<Job> {
        Job::from_shared_kind(self.clone(), parse_options(options)?, memory_inputs)
    }

    fn create_plan(&self, options: Value, inputs: &[InputInfo]) -> Result<Box<dyn Plan>> {
        let options = parse_options(options)?;
        K::validate_options(&options)?;
        Ok(Box::new(AsyncPlan::new(self.clone(), options, inputs.to_vec())))
    }

    fn summarise_report(&self, report: &Value) -> Option<String> {
        K::summarise_report(&K::Report::deserialize(report).ok()?)
    }

    fn release_caches(&self) {
        K::release_caches();
    }
}
