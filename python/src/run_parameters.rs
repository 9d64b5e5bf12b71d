//! The parameters that select where and how a job runs, which every job kind accepts.

use std::path::PathBuf;

use serde::Deserialize;
use spotsne::cli::{JobFlags, parse_size};
use spotsne::runtime::validate_range;
use spotsne::{Error, Result, RunOptions};

const MAX_THREADS: usize = 4096;

/// The fields of [`JobFlags`] that apply to a call from Python.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunParameters {
    threads: Option<usize>,
    memory: Option<String>,
    workers: Option<usize>,
    state: Option<PathBuf>,
    cluster: Option<PathBuf>,
    address: Option<String>,
    dry_run: bool,
    report: Option<PathBuf>,
    quiet: bool,
}

impl RunParameters {
    pub fn into_run_options(self) -> Result<RunOptions> {
        let Self { threads, memory, workers, state, cluster, address, dry_run, report, quiet } = self;
        validate_range("threads", threads, 1..=MAX_THREADS)?;
        validate_range("workers", workers, 0..=MAX_THREADS)?;
        if address.is_some() && cluster.is_none() {
            return Err(Error::bad_input("address requires cluster"));
        }
        let parse_memory = |size: String| {
            parse_size(&size)
                .map_err(|cause| Error::bad_input(format!("invalid option `memory`: {cause}, got {size:?}")))
        };
        let memory = memory.map(parse_memory).transpose()?;
        let flags =
            JobFlags { threads, memory, workers, state, cluster, address, dry_run, report, quiet, detach: false };
        Ok(flags.to_run_options())
    }
}
