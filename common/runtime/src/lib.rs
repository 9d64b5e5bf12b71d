//! The interface between a job kind and the cluster that runs it.
//!
//! A [`JobKind`] has typed options, a typed report and a plan. The plan is an `async fn` that runs on the coordinator
//! and awaits [`Stage`]s of [`Task`]s, which run on workers. A [`JobRegistry`] erases the types, so that the coordinator
//! and the workers handle only names and bytes.
//!
//! This is a complete job kind. `spotsne::run` runs the [`Job`], and `spotsne::cli::main` makes the kind a subcommand.
//!
//! ```
//! use serde::{Deserialize, Serialize};
//! use spotsne_core::{Output, Result};
//! use spotsne_runtime::{FileBindings, InputFile, Job, JobKind, PlanContext, Stage, Task, TaskContext, TaskRegistry};
//!
//! /// Count the lines of a file
//! #[derive(PartialEq, clap::Args, Serialize, Deserialize)]
//! struct LineCountOptions {
//!     input: InputFile,
//! }
//!
//! #[derive(Serialize, Deserialize)]
//! struct LineCountReport {
//!     line_count: usize,
//! }
//!
//! struct LineCount;
//!
//! impl JobKind for LineCount {
//!     const NAME: &str = "lines";
//!     type Options = LineCountOptions;
//!     type Report = LineCountReport;
//!
//!     fn validate_options(_: &LineCountOptions) -> Result<()> {
//!         Ok(())
//!     }
//!
//!     fn bind_files(options: &mut LineCountOptions, files: &mut FileBindings) -> Result<()> {
//!         files.bind_input("input", &mut options.input)
//!     }
//!
//!     fn register_tasks(registry: &mut TaskRegistry) {
//!         registry.add_task::<CountNewlines>();
//!     }
//!
//!     async fn run_plan(&self, options: LineCountOptions, context: &PlanContext) -> Result<(Vec<Output>, LineCountReport)> {
//!         const CHUNK_BYTES: u64 = 1 << 20;
//!         let input_index = options.input.get_index()?;
//!         let size = context.get_input(input_index)?.size;
//!         let starts = (0..size).step_by(CHUNK_BYTES as usize);
//!         // Each task comes with the memory that the scheduler must reserve for it.
//!         let tasks = starts.map(|start| (CountNewlines(start..size.min(start + CHUNK_BYTES)), CHUNK_BYTES));
//!         let counted = context.run_stage(Stage::new("count", &input_index, tasks)).await?;
//!         Ok((Vec::new(), LineCountReport { line_count: counted.outputs.iter().sum() }))
//!     }
//! }
//!
//! #[derive(Serialize, Deserialize)]
//! struct CountNewlines(std::ops::Range<u64>);
//!
//! impl Task for CountNewlines {
//!     const NAME: &str = "lines.count";
//!     type Broadcast = usize;
//!     type Output = usize;
//!
//!     fn run_task(self, input_index: usize, context: &TaskContext) -> Result<usize> {
//!         let bytes = context.open_input(input_index)?.read_range(self.0)?;
//!         Ok(bytes.iter().filter(|&&byte| byte == b'\n').count())
//!     }
//! }
//!
//! let job = Job::new(LineCount, LineCountOptions { input: "genes.txt".into() })?;
//! assert_eq!(job.options_json, r#"{"input":0}"#);
//! # Ok::<(), spotsne_core::Error>(())
//! ```

pub mod bsp;
mod files;
mod job;
mod kind;
mod options;
pub mod plan;
mod plan_context;
mod registry;
pub mod resources;
pub mod streams;
mod task;
mod task_context;

pub use files::{
    Destination, FileBindings, InputFile, InputSource, MemoryInputs, get_output_name, normalise_separators,
};
pub use job::Job;
pub use kind::JobKind;
pub use options::{parse_options, validate_finite, validate_range};
pub use plan_context::{PlanContext, Stage, StageResult};
pub use registry::JobRegistry;
pub use task::{Task, TaskRegistry};
pub use task_context::{JobResources, TaskContext};
