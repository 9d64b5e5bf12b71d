//! A job's inputs and outputs on the client.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spotsne_core::{BytesSource, Error, Result, Source};

use crate::streams::{SpooledStream, detect_stream};

/// The contents of inputs that are not files, by the path that the options give for them.
pub type MemoryInputs = HashMap<PathBuf, Bytes>;

/// An option that names an input. In JSON it is a string or a number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a path")]
pub enum InputFile {
    /// As the user gives it: a file, a stream, an `s3://` URL or a key of the [`MemoryInputs`].
    Path(PathBuf),
    /// After [`FileBindings::bind_input`]: an index in the job's inputs.
    Index(usize),
}

impl InputFile {
    /// Fails before binding.
    pub fn get_index(&self) -> Result<usize> {
        match self {
            Self::Index(index) => Ok(*index),
            Self::Path(path) => Err(Error::bad_input(format!("expected the index of an input, got {path:?}"))),
        }
    }

    /// Fails after binding, and if the option `name` is unset.
    pub fn get_path(&self, name: &str) -> Result<&Path> {
        match self {
            Self::Path(path) if path.as_os_str().is_empty() => Err(Error::bad_input(format!("{name} is required"))),
            Self::Path(path) => Ok(path),
            Self::Index(index) => Err(Error::bad_input(format!("{name} must be a path, got {index}"))),
        }
    }
}

impl Default for InputFile {
    fn default() -> Self {
        Self::Path(PathBuf::new())
    }
}

impl From<OsString> for InputFile {
    fn from(path: OsString) -> Self {
        Self::Path(path.into())
    }
}

impl From<PathBuf> for InputFile {
    fn from(path: PathBuf) -> Self {
        Self::Path(path)
    }
}

impl From<&str> for InputFile {
    fn from(path: &str) -> Self {
        Self::Path(path.into())
    }
}

/// Where the client finds the bytes of an input. `name` is used in messages, and its extension selects the format.
#[derive(Clone)]
pub enum InputSource {
    File { name: String, path: PathBuf },
    Memory { name: String, bytes: Bytes },
    Stream { name: String, stream: Arc<SpooledStream> },
}

impl InputSource {
    /// A file or an `s3://` URL, named by its path.
    pub fn from_path(path: impl AsRef<Path>) -> Self {
        Self::File { name: normalise_separators(&path.as_ref().to_string_lossy()), path: path.as_ref().to_owned() }
    }

    pub fn name(&self) -> &str {
        let (Self::File { name, .. } | Self::Memory { name, .. } | Self::Stream { name, .. }) = self;
        name
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File { path, .. } => Some(path),
            Self::Stream { stream, .. } => Some(&stream.path),
            Self::Memory { .. } => None,
        }
    }

    /// Opens the input in this process.
    pub fn open(&self) -> Result<Box<dyn Source>> {
        match self {
            Self::File { name, path } => spotsne_store::open_in_place(&spotsne_store::describe_input(name, path)?),
            Self::Memory { name, bytes } => Ok(Box::new(BytesSource::new(name, bytes.clone()))),
            Self::Stream { name, stream } => Ok(Box::new(stream.open(name)?)),
        }
    }
}

/// Where a job's outputs are written.
#[derive(Clone, Debug, Default)]
pub enum Destination {
    /// Every output, under its own name. The directory is created if necessary.
    Directory(PathBuf),
    /// The outputs with these names, each to its path. A name also selects the tree of outputs named `NAME/KEY`.
    Files(Vec<(String, PathBuf)>),
    /// Every output is returned to the caller.
    #[default]
    Memory,
}

/// Collects the inputs and outputs that [`JobKind::bind_files`](crate::JobKind::bind_files) declares.
#[derive(Default)]
pub struct FileBindings {
    memory_inputs: MemoryInputs,
    /// A stream can be read only once, however often it is resolved.
    streams: RefCell<HashMap<PathBuf, Arc<SpooledStream>>>,
    pub inputs: Vec<InputSource>,
    pub(crate) client_input_paths: Vec<PathBuf>,
    pub destination: Destination,
}

impl FileBindings {
    pub fn new(memory_inputs: MemoryInputs) -> Self {
        Self { memory_inputs, ..Self::default() }
    }

    /// Opens a file that only the client reads. Like any input, it is never overwritten by an output.
    pub fn open_client_input(&mut self, path: &Path) -> Result<Box<dyn Source>> {
        let input = self.resolve_input(path);
        self.client_input_paths.extend(input.path().map(Path::to_owned));
        input.open()
    }

    /// Resolves a path without adding it to the job.
    pub fn resolve_input(&self, path: &Path) -> InputSource {
        self.resolve_named_input(path.display().to_string(), path)
    }

    /// Like [`Self::resolve_input`], for an input whose name in the job is not its path.
    pub fn resolve_named_input(&self, name: String, path: &Path) -> InputSource {
        let name = normalise_separators(&name);
        if let Some(bytes) = self.memory_inputs.get(path) {
            return InputSource::Memory { name, bytes: bytes.clone() };
        }
        let Some(kind) = detect_stream(path) else { return InputSource::File { name, path: path.to_owned() } };
        let mut streams = self.streams.borrow_mut();
        let stream = streams.entry(path.to_owned()).or_insert_with(|| Arc::new(SpooledStream::new(path, kind)));
        InputSource::Stream { name, stream: stream.clone() }
    }

    /// Adds an input to the job, and returns its index.
    pub fn add_input(&mut self, input: InputSource) -> usize {
        self.inputs.push(input);
        self.inputs.len() - 1
    }

    /// Adds the input that the option `name` gives, and replaces its path with its index.
    pub fn bind_input(&mut self, name: &str, input: &mut InputFile) -> Result<()> {
        let mut source = self.resolve_input(input.get_path(name)?);
        if let InputSource::Stream { name, stream } = &mut source {
            *name = stream.complete_name(name)?;
        }
        *input = InputFile::Index(self.add_input(source));
        Ok(())
    }

    pub fn bind_optional_input(&mut self, name: &str, input: &mut Option<InputFile>) -> Result<()> {
        input.as_mut().map_or(Ok(()), |input| self.bind_input(name, input))
    }

    /// Sends the output `name` to `path`.
    pub fn add_output(&mut self, name: impl Into<String>, path: PathBuf) {
        match &mut self.destination {
            Destination::Files(files) => files.push((name.into(), path)),
            destination => *destination = Destination::Files(vec![(name.into(), path)]),
        }
    }

    /// Sends the output that has the file name of `path` there, and reduces `path` to that name.
    pub fn bind_output_file(&mut self, path: &mut PathBuf) {
        let name = get_output_name(path, "output.csv");
        self.add_output(name.clone(), std::mem::replace(path, name.into()));
    }

    /// Sends every output to the directory `path`, and clears `path`. An empty path keeps the outputs in memory.
    pub fn bind_output_directory(&mut self, path: &mut PathBuf) {
        if !path.as_os_str().is_empty() {
            self.destination = Destination::Directory(std::mem::take(path));
        }
    }
}

/// The file name of `path`, which selects the format. For a stream without an extension, it is `default_name`.
pub fn get_output_name(path: &Path, default_name: &str) -> String {
    match path.extension().is_none() && detect_stream(path).is_some() {
        true => default_name.to_owned(),
        false => path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
    }
}

/// Names reach the outputs, which must not depend on the client's platform.
pub fn normalise_separators(name: &str) -> String {
    name.replace(std::path::MAIN_SEPARATOR, "/")
}
