//! A job's inputs, looked up by the paths that an experiment or a Zarr store uses for them.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use spotsne_core::{CallbackSource, Result, Source};
use spotsne_formats::image::{Files, LocalFiles};
use spotsne_formats::table::split_name;
use spotsne_runtime::{FileBindings, TaskContext};
use spotsne_store::{DirectoryIndex, describe_input, get_descriptor_limit, is_url};

use super::read_ahead::{ReadAhead, StreamBuffers};

/// An S3 URL with one of these extensions is taken for an object without a request.
const FILE_EXTENSIONS: [&str; 7] = ["btf", "npy", "npz", "png", "tif", "tiff", "zip"];

/// The number of inputs that all tasks of this process keep open between reads.
static OPEN_FILE_COUNT: AtomicU64 = AtomicU64::new(0);

/// Adds the inputs that [`open_input_files`] needs to open `path`, a file or a Zarr image, relative to `base`.
pub fn bind_image(files: &mut FileBindings, base: &Path, path: &str) -> Result<()> {
    let locate = |name: &str| if is_url(name.as_ref()) { Path::new("") } else { base }.join(name.trim_end_matches('/'));
    let location = locate(path);
    let names = match is_url(&location) {
        true if is_s3_prefix(&location) => vec![format!("{path}/")],
        true => vec![path.to_owned()],
        false => LocalFiles(base.to_owned()).list_inputs(path)?,
    };
    for name in names {
        let location = locate(&name);
        files.add_input(files.resolve_named_input(name, &location));
    }
    Ok(())
}

/// Decides by the extension if possible, since the client may lack the credentials that the cluster has.
fn is_s3_prefix(url: &Path) -> bool {
    let text = url.to_string_lossy();
    let is_in_store = text.to_lowercase().split('/').any(|part| part.ends_with(".zarr"));
    let extension = split_name(&text).1;
    !FILE_EXTENSIONS.contains(&extension.as_str())
        && (is_in_store || describe_input(&text, url).is_err() && describe_input(&format!("{text}/"), url).is_ok())
}

/// What the tasks of a job share on one worker.
struct InputNames {
    indices: HashMap<String, usize>,
    directory_indexes: Vec<OnceLock<DirectoryIndex>>,
}

struct InputFiles {
    context: TaskContext,
    names: Arc<InputNames>,
    open_directories: Mutex<HashMap<usize, Arc<dyn Source>>>,
    buffers: Arc<StreamBuffers>,
}

pub fn open_input_files(context: &TaskContext) -> Arc<dyn Files> {
    let names = context.get_or_load(|| {
        let indices = context.inputs().iter().map(|input| input.name.clone()).zip(0..).collect();
        Ok(InputNames { indices, directory_indexes: context.inputs().iter().map(|_| OnceLock::new()).collect() })
    });
    let (context, names) = (context.clone(), names.expect("indexing the names cannot fail"));
    Arc::new(InputFiles { context, names, open_directories: Mutex::default(), buffers: Arc::default() })
}

impl Files for InputFiles {
    fn open(&self, path: &str) -> io::Result<Arc<dyn Source>> {
        let Some(&input_index) = self.names.indices.get(path) else { return self.open_member(path) };
        let (source, location) = (self.context.open_input(input_index)?, &self.context.inputs()[input_index].location);
        if location.is_empty() || is_url(location.as_ref()) {
            return Ok(Arc::new(ReadAhead { source, input_index, buffers: self.buffers.clone() }));
        }
        let retained = OpenFilePermit::acquire().map(|permit| (source, permit));
        Ok(Arc::new(LocalInput { context: self.context.clone(), input_index, retained }))
    }
}

impl InputFiles {
    /// Opens a file of the innermost directory input that contains `path`.
    fn open_member(&self, path: &str) -> io::Result<Arc<dyn Source>> {
        let find_directory = |(separator, _)| {
            let (directory, member) = path.split_at(separator + 1);
            Some((*self.names.indices.get(directory)?, member))
        };
        let (input_index, member) = path.rmatch_indices('/').find_map(find_directory).ok_or(io::ErrorKind::NotFound)?;
        let lock = || self.open_directories.lock().expect("the mutex is not poisoned");
        let cached = lock().get(&input_index).cloned();
        let directory = cached.map_or_else(|| self.context.open_input(input_index), Ok)?;
        lock().insert(input_index, directory.clone());

        let slot = &self.names.directory_indexes[input_index];
        let index = match slot.get() {
            Some(index) => index,
            None => DirectoryIndex::read(&*directory).map(|index| slot.get_or_init(|| index))?,
        };
        let Range { start, end } = index.find_member(member).ok_or(io::ErrorKind::NotFound)?;
        let read = move |range: Range<u64>| Ok(directory.read_range(start + range.start..start + range.end)?);
        Ok(Arc::new(CallbackSource::new(path, end - start, read)))
    }
}

/// The right to keep a file open between reads. Such files take at most a quarter of the process's descriptors.
struct OpenFilePermit;

impl OpenFilePermit {
    fn acquire() -> Option<OpenFilePermit> {
        let (open_count, permit) = (OPEN_FILE_COUNT.fetch_add(1, Ordering::Relaxed), OpenFilePermit);
        (open_count < get_descriptor_limit() / 4).then_some(permit)
    }
}

impl Drop for OpenFilePermit {
    fn drop(&mut self) {
        OPEN_FILE_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

/// An input in a file system. Without a permit, it is opened again for each read.
///
/// A task reads its files in a cycle, so evicting the least recently used one would reopen every file.
struct LocalInput {
    context: TaskContext,
    input_index: usize,
    retained: Option<(Arc<dyn Source>, OpenFilePermit)>,
}

impl LocalInput {
    fn open_source(&self) -> Result<Arc<dyn Source>> {
        self.retained.as_ref().map_or_else(|| self.context.open_input(self.input_index), |open| Ok(open.0.clone()))
    }
}

impl Source for LocalInput {
    fn name(&self) -> &str {
        &self.context.inputs()[self.input_index].name
    }

    fn len(&self) -> u64 {
        self.context.inputs()[self.input_index].size
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        self.open_source()?.read_range(range)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.open_source()?.read_at(offset, buffer)
    }
}
