//! The built-in job kinds. Each is one module, with its options, report, plan and tasks.
//!
//! [`stages`] holds what several kinds share. A plan calls such a stage as an `async fn`.
//!
//! Typed options and JSON options describe the same job, which `spotsne::run` runs:
//!
//! ```
//! use spotsne_jobs::cells::{Cells, CellsOptions};
//! use spotsne_runtime::{Job, MemoryInputs};
//!
//! let (spots, labels, output) = ("spots.csv", "labels.tif", "cells.csv");
//! let options = CellsOptions { spots: spots.into(), labels: labels.into(), output: output.into(), ..Default::default() };
//! let json = serde_json::json!({"spots": spots, "labels": labels, "output": output});
//! let job = spotsne_jobs::create_registry().create_job_from_json("cells", json, MemoryInputs::new())?;
//! assert_eq!(job.options_json, Job::new(Cells, options)?.options_json);
//! # Ok::<(), spotsne_core::Error>(())
//! ```

pub mod cells;
pub mod decode;
pub mod embed;
pub mod fit;
pub mod plot;
pub mod stages;
pub mod threshold;
pub mod transform;

use spotsne_runtime::JobRegistry;

/// Registers every built-in kind. The commands, the coordinator, the workers and Python find them here.
pub fn create_registry() -> JobRegistry {
    JobRegistry::default()
        .with_kind(embed::Embed::default())
        .with_kind(transform::Transform)
        .with_kind(decode::Decode)
        .with_kind(threshold::Threshold)
        .with_kind(fit::Fit)
        .with_kind(cells::Cells)
        .with_kind(plot::Plot)
}
