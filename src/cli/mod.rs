//! The command line. Each registered job kind is a command, and each other command has a module here.

mod coordinator;
mod demo;
mod explain;
mod health;
mod inspect;
mod job_flags;
mod jobs;
mod logs;
mod optsne;
mod progress;
mod request;
mod signals;
mod tokens;
mod values;
mod worker;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use spotsne_core::Error;
use spotsne_runtime::JobRegistry;

pub use job_flags::JobFlags;
pub use progress::Progress;
pub use request::Request;
use signals::Interrupted;
pub use values::parse_size;

/// Decodes in situ sequencing tiles and embeds tables with opt-SNE, on a laptop or a cluster
#[derive(Parser)]
#[command(name = "spotsne", version, subcommand_required = true, arg_required_else_help = true)]
struct GlobalFlags {
    /// The format of log lines; SPOTSNE_LOG sets their level
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", help_heading = "Logging")]
    log: logs::Format,
}

#[derive(Subcommand)]
enum FixedCommand {
    /// Embed a table with the flags and settings of the opt-SNE authors' script
    Optsne(optsne::Args),
    /// Plot how one spot of an experiment was fitted
    Explain(explain::Args),
    /// Show what an input holds, and what would be used
    Inspect(inspect::Args),
    /// Simulate a tissue and take it from images to spots to cells to an embedding
    Demo(demo::Args),
    /// Serve a cluster: store its jobs and schedule their tasks on workers
    Coordinator(coordinator::Args),
    /// Run tasks for a cluster
    Worker(worker::Args),
    /// List, watch, fetch, cancel or remove a cluster's jobs
    Jobs(jobs::Args),
    /// Create, list or revoke the tokens of a cluster's users and workers
    Tokens(tokens::Args),
    /// Check that a coordinator is serving and accepts the token
    Health(health::Args),
    /// Print a script that completes commands in a shell
    #[command(after_help = "Example:\n  spotsne completions bash > ~/.local/share/bash-completion/completions/spotsne")]
    Completions { shell: clap_complete::Shell },
}

/// Returns the definition of every command and flag.
pub fn build_command(registry: &JobRegistry) -> clap::Command {
    FixedCommand::augment_subcommands(
        GlobalFlags::command().subcommands(registry.build_commands().map(JobFlags::augment_args)),
    )
}

/// Runs a command line, whose first argument is the program's name, and returns the exit code.
///
/// `registry` is [`spotsne_jobs::create_registry`], with any job kinds of your own.
pub fn main(registry: &JobRegistry, args: impl IntoIterator<Item = OsString>) -> u8 {
    match build_command(registry).try_get_matches_from(args) {
        Ok(matches) => run_command(registry, &matches).map_or_else(|error| report_error(&error), |()| 0),
        Err(usage) => {
            _ = usage.print();
            usage.exit_code() as u8
        }
    }
}

fn run_command(registry: &JobRegistry, matches: &ArgMatches) -> anyhow::Result<()> {
    spotsne_simd::Level::from_environment()?;
    let command = FixedCommand::from_arg_matches(matches).ok();
    // Other commands show progress, and log only errors.
    let is_service = matches!(command, Some(FixedCommand::Coordinator(_)))
        || matches!(&command, Some(FixedCommand::Worker(args)) if !args.child);
    logs::initialise_logging(GlobalFlags::from_arg_matches(matches)?.log, is_service);
    match command {
        None | Some(FixedCommand::Optsne(_) | FixedCommand::Explain(_)) => {
            Request::from_matches(registry, matches)?.run()
        }
        Some(FixedCommand::Inspect(args)) => args.run(),
        Some(FixedCommand::Demo(args)) => args.run(registry),
        Some(FixedCommand::Coordinator(args)) => args.run(registry),
        Some(FixedCommand::Worker(args)) => args.run(registry),
        Some(FixedCommand::Jobs(args)) => args.run(),
        Some(FixedCommand::Tokens(args)) => args.run(),
        Some(FixedCommand::Health(args)) => args.run(),
        Some(FixedCommand::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut build_command(registry), "spotsne", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

/// Prints an error with its hint, and returns the exit code.
fn report_error(error: &anyhow::Error) -> u8 {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    progress::print_message(format_args!("error: {error:#}"));
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<Error>());
    if let Some(cause) = cause.filter(|cause| !cause.hint.is_empty()) {
        progress::print_message(format_args!("hint: {}", cause.hint));
    }
    error.downcast_ref::<Interrupted>().map_or(1, Interrupted::get_exit_code)
}

#[cfg(test)]
mod tests {
    use spotsne_jobs::create_registry;

    use super::*;

    #[test]
    fn flag_definitions_are_consistent() {
        build_command(&create_registry()).debug_assert();
    }

    #[test]
    fn every_command_has_a_description_and_examples_that_parse() {
        let root = build_command(&create_registry());
        for command in root.get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  spotsne ")).collect();
            assert!(
                command.get_about().is_some() && !examples.is_empty(),
                "{command} lacks a description or an example"
            );
            for example in examples {
                let args = example.split_whitespace().take_while(|&arg| arg != ">");
                assert!(root.clone().try_get_matches_from(args).is_ok(), "{example}");
            }
        }
    }
}
