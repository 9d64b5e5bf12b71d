//! Describes a command's flags, from which Python derives its conversions and parameter documentation.

use std::any::TypeId;

use clap::{Arg, ArgAction, Args, Command};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use spotsne::cli::{JobFlags, build_command};
use spotsne::jobs::create_registry;

/// The fields of `Flag` in `spotsne/_options.py`.
#[derive(Serialize)]
struct Flag {
    name: String,
    aliases: Vec<String>,
    help: String,
    value_type: &'static str,
    is_list: bool,
    is_positional: bool,
    is_run_parameter: bool,
    conflicts: Vec<String>,
}

#[pyfunction]
pub fn describe_flags<'py>(py: Python<'py>, command_name: &str) -> PyResult<Bound<'py, PyAny>> {
    let root = build_command(&create_registry());
    let command = root
        .find_subcommand(command_name)
        .ok_or_else(|| PyValueError::new_err(format!("unknown command {command_name:?}")))?;
    let run_flags = JobFlags::augment_args(Command::new("run"));
    let describe_flag = |flag: &Arg| Flag {
        name: get_keyword(flag),
        aliases: flag.get_all_aliases().into_iter().flatten().map(|alias| alias.replace('-', "_")).collect(),
        help: flag.get_help().map(ToString::to_string).unwrap_or_default(),
        value_type: get_value_type(flag),
        is_list: matches!(flag.get_action(), ArgAction::Append),
        is_positional: flag.is_positional(),
        is_run_parameter: run_flags.get_arguments().any(|other| other.get_id() == flag.get_id()),
        conflicts: command.get_arg_conflicts_with(flag).into_iter().map(get_keyword).collect(),
    };
    Ok(pythonize::pythonize(py, &command.get_arguments().map(describe_flag).collect::<Vec<_>>())?)
}

fn get_keyword(flag: &Arg) -> String {
    flag.get_long().unwrap_or(flag.get_id().as_str()).replace('-', "_")
}

fn get_value_type(flag: &Arg) -> &'static str {
    let types = [
        (TypeId::of::<bool>(), "bool"),
        (TypeId::of::<u32>(), "int"),
        (TypeId::of::<u64>(), "int"),
        (TypeId::of::<usize>(), "int"),
        (TypeId::of::<f64>(), "float"),
    ];
    let actual = flag.get_value_parser().type_id();
    types.into_iter().find(|(type_id, _)| actual == *type_id).map_or("str", |(_, name)| name)
}
