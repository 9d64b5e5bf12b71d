//! A job as its caller describes it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use spotsne_core::{Error, Result};

use crate::options::validate_conflicts;
use crate::{Destination, FileBindings, InputSource, JobKind, JobRegistry, MemoryInputs, parse_options};

/// Validated options of one kind, with their inputs and outputs resolved.
#[derive(Clone)]
pub struct Job {
    pub kind_name: &'static str,
    /// Refers to `inputs` by index.
    pub options_json: String,
    pub inputs: Vec<InputSource>,
    /// The files that only the client has read.
    pub client_input_paths: Vec<PathBuf>,
    /// As the options give it. Set it to [`Destination::Memory`] to write no files.
    pub destination: Destination,
    /// Holds this job's kind, for a local run.
    pub registry: JobRegistry,
    /// See [`JobKind::is_reproducible`].
    pub is_reproducible: bool,
    /// See [`JobKind::MAX_BLOB_CACHE_BYTES`].
    pub max_blob_cache_bytes: u64,
}

impl Job {
    pub fn new<K: JobKind>(kind: K, options: K::Options) -> Result<Self> {
        Self::with_memory_inputs(kind, options, MemoryInputs::new())
    }

    /// A path in `options` that is a key of `memory_inputs` stands for those bytes.
    pub fn with_memory_inputs<K: JobKind>(kind: K, options: K::Options, memory_inputs: MemoryInputs) -> Result<Self> {
        Self::from_shared_kind(Arc::new(kind), options, memory_inputs)
    }

    /// The paths of all the files that the job was given, which no output may replace.
    pub fn iter_input_paths(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().filter_map(InputSource::path).chain(self.client_input_paths.iter().map(PathBuf::as_path))
    }

    pub(crate) fn from_shared_kind<K: JobKind>(
        kind: Arc<K>,
        mut options: K::Options,
        memory_inputs: MemoryInputs,
    ) -> Result<Self> {
        validate_conflicts::<K::Options>(&serde_json::to_value(&options).map_err(Error::bad_input)?)?;
        let mut files = FileBindings::new(memory_inputs);
        K::bind_files(&mut options, &mut files)?;
        K::validate_options(&options)?;
        let json = serde_json::to_value(&options).map_err(Error::bad_input)?;
        let options_json = json.to_string();
        // JSON has no NaN or infinity. One that `validate_options` missed would silently become the default.
        if parse_options::<K::Options>(json)? != options {
            return Err(Error::bad_input(format!("every number in the options of {} must be finite", K::NAME)));
        }
        Ok(Self {
            kind_name: K::NAME,
            options_json,
            inputs: files.inputs,
            client_input_paths: files.client_input_paths,
            destination: files.destination,
            is_reproducible: kind.is_reproducible(),
            max_blob_cache_bytes: K::MAX_BLOB_CACHE_BYTES,
            registry: JobRegistry::default().with_shared_kind(kind),
        })
    }
}
