//! Describes inputs without running a job: what each holds, and what a job would use.

mod decoding;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use spotsne_core::Result;
use spotsne_formats::table::TableInput;
use spotsne_formats::table::directory::{is_anndata_store, open_local_input};
pub use spotsne_formats::table::summary::Summary;
use spotsne_formats::table::summary::summarise_inputs;
use spotsne_jobs::stages::table::TableOptions;
use spotsne_runtime::streams::detect_stream;
use spotsne_runtime::{FileBindings, InputSource};

// The options of `inspect_inputs`. A doc comment here would replace the command's description.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InspectOptions {
    /// Read the input as a codebook [default: if it is JSON, or its name says so]
    #[arg(long)]
    pub codebook: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub table: TableOptions,
}

/// Serialises as a line of `spotsne inspect --json`.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Description {
    Table(Summary),
    /// An experiment, a codebook or an image, as a JSON object with a `kind`.
    Other(Value),
}

/// Returns the name and description of each file. Tables come last, and are described as parts of one table.
pub fn inspect_inputs(InspectOptions { codebook, mut table }: InspectOptions) -> Result<Vec<(String, Description)>> {
    let mut descriptions = Vec::new();
    for input in std::mem::take(&mut table.inputs) {
        let path = input.get_path("inputs")?;
        // A stream can be read only once, so it is not probed for other kinds of content.
        let is_table = is_anndata_store(path) || !codebook && detect_stream(path).is_some();
        match if is_table { None } else { decoding::describe_file(path, codebook)? } {
            Some(properties) => descriptions.push((path.display().to_string(), Description::Other(properties))),
            None => table.inputs.push(input),
        }
    }
    if !table.inputs.is_empty() {
        descriptions.extend(describe_tables(table)?);
    }
    Ok(descriptions)
}

/// The notices that concern all files are given with the first.
fn describe_tables(mut options: TableOptions) -> Result<Vec<(String, Description)>> {
    let mut files = FileBindings::default();
    options.validate_ranges()?;
    options.bind_files(&mut files, &[], &[])?;
    let spec = options.create_spec(0)?;
    let names: Vec<_> = files.inputs[..spec.inputs.len()].iter().map(InputSource::name).collect();
    let open_input = |index: u32| {
        if spec.listing.zarr_inputs.contains(&index) {
            return open_local_input(Path::new(names[index as usize]));
        }
        Ok(TableInput { source: files.inputs[index as usize].open()?.into(), store_files: None })
    };
    let mut summaries = summarise_inputs(&spec, &open_input)?;
    summaries[0].notices.splice(..0, spec.listing.describe_files(&names));
    Ok(names.into_iter().map(String::from).zip(summaries.into_iter().map(Description::Table)).collect())
}
