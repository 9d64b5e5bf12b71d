//! A job as a command line describes it.

use std::ffi::OsString;

use clap::{ArgMatches, FromArgMatches};
use spotsne_core::Error;
use spotsne_runtime::{Job, JobRegistry};

use super::{FixedCommand, JobFlags, build_command};

/// A parsed command line.
pub struct Request {
    /// The job kind with its options.
    pub job: Job,
    /// How to run the job.
    pub flags: JobFlags,
}

impl Request {
    /// `args` start with the name of a command that runs a job, such as `embed`.
    pub fn parse(registry: &JobRegistry, args: impl IntoIterator<Item = OsString>) -> anyhow::Result<Self> {
        let args = ["spotsne".into()].into_iter().chain(args);
        let matches = build_command(registry).try_get_matches_from(args).map_err(|usage| {
            let usage = usage.to_string();
            Error::bad_input(usage.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        Self::from_matches(registry, &matches)
    }

    pub(super) fn from_matches(registry: &JobRegistry, matches: &ArgMatches) -> anyhow::Result<Self> {
        match FixedCommand::from_arg_matches(matches) {
            Ok(FixedCommand::Optsne(args)) => args.create_request(),
            Ok(FixedCommand::Explain(args)) => args.create_request(),
            _ => {
                let (kind_name, flags) = matches.subcommand().expect("a subcommand is required");
                let job = registry.create_job_from_flags(kind_name, flags)?;
                Ok(Self { job, flags: JobFlags::from_arg_matches(flags)? })
            }
        }
    }

    pub(super) fn run(self) -> anyhow::Result<()> {
        self.flags.run_job(&self.job)
    }
}
