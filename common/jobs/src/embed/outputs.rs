//! The options and file names of an embedding's outputs, which `embed` and `transform` share.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spotsne_core::Result;
use spotsne_runtime::streams::detect_stream;
use spotsne_runtime::{FileBindings, get_output_name};

use crate::stages::table::{EmbeddingFiles, TableSpec};

const DEFAULT_OUTPUT: &str = "map.csv";

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputOptions {
    /// Write one FCS or h5ad file, rather than a copy of each input
    #[arg(long)]
    pub concatenate: bool,
    /// Do not write the clusters' abundances and medians beside the output
    #[arg(long)]
    pub no_summaries: bool,
}

impl OutputOptions {
    /// The files to write, once [`Self::bind_output`] has reduced `output` to a name.
    pub(crate) fn describe_files(&self, output: &Path, has_clusters: bool) -> EmbeddingFiles {
        let name = if output.as_os_str().is_empty() { DEFAULT_OUTPUT.into() } else { output.to_string_lossy() };
        EmbeddingFiles {
            name: name.into_owned(),
            has_clusters,
            has_summaries: has_clusters && !self.no_summaries,
            concatenate: self.concatenate,
            ..EmbeddingFiles::default()
        }
    }

    /// Reduces a non-empty `output` to its file name, and returns the path that it had.
    pub(crate) fn bind_output(&mut self, output: &mut PathBuf) -> PathBuf {
        // A stream has no directory for further files.
        self.no_summaries |= detect_stream(output).is_some();
        let name = get_output_name(output, DEFAULT_OUTPUT);
        std::mem::replace(output, name.into())
    }
}

/// Sends the main file of `embedding_files` to `path`, and the others to its directory. Returns their names.
pub(crate) fn bind_embedding_files(
    files: &mut FileBindings,
    embedding_files: &EmbeddingFiles,
    spec: &TableSpec,
    path: &Path,
) -> Result<Vec<String>> {
    let input_names: Vec<_> = spec.inputs.iter().map(|&index| files.inputs[index as usize].name()).collect();
    let names: Vec<_> = embedding_files.list_files(spec, &input_names)?.into_iter().map(|(name, _)| name).collect();
    for name in &names {
        files.add_output(name, if *name == embedding_files.name { path.to_owned() } else { path.with_file_name(name) });
    }
    Ok(names)
}
