//! Files and S3 objects that are written under hidden names, and published together.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use spotsne_core::Result;
use spotsne_runtime::streams::StreamKind;
use spotsne_store::{BlobWriter, ObjectWriter, create_write_error};
use xxhash_rust::xxh3::Xxh3;

use super::guard::InputGuard;
use super::location::{Location, LocationKind};
use super::record::{OutputSet, RECORD_NAME, Reconciliation, format_hash, reconcile_directory};
use super::roles::Role;
use super::transaction::Transaction;

/// This many files are synced concurrently, so that they share the file system's journal commit. It also bounds the S3
/// objects whose last part is buffered in memory.
const MAX_OPEN_FILE_COUNT: usize = 16;

/// Writes a file so that, whenever the process stops, it has either its old bytes or the new ones.
pub fn write_file_atomically(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut batch = OutputBatch::new("");
    batch.write_file(&Location::resolve(path.as_ref())?, bytes.as_ref())?;
    batch.commit(&InputGuard::default()).map(drop)
}

/// Dropping it before the commit leaves nothing behind.
pub struct OutputBatch {
    family: String,
    directories: BTreeMap<PathBuf, DirectoryBatch>,
    objects: Vec<Box<dyn BlobWriter>>,
    unsynced_files: Vec<(PathBuf, File)>,
}

struct DirectoryBatch {
    transaction: Transaction,
    entries: HashSet<PathBuf>,
    set: OutputSet,
    implicit_names: Vec<String>,
}

/// One output that is being written.
pub struct OutputFile {
    location: Location,
    sink: Sink,
    hasher: Xxh3,
}

enum Sink {
    File(File),
    Stream(Box<dyn Write + Send>),
    Object(Box<ObjectWriter>),
}

impl OutputFile {
    /// Blocks until a FIFO has a reader.
    pub fn open_stream(location: &Location, kind: StreamKind) -> Result<Self> {
        // The inherited descriptor shares its offset with the shell's, which a reopened one would not.
        let stream: Box<dyn Write + Send> = match kind {
            StreamKind::Dash | StreamKind::Descriptor(1) => Box::new(io::stdout()),
            StreamKind::Descriptor(2) => Box::new(io::stderr()),
            _ => {
                let file = File::options().append(true).open(&location.path);
                Box::new(file.map_err(|error| create_write_error(&location.path, error))?)
            }
        };
        Ok(Self { location: location.clone(), sink: Sink::Stream(stream), hasher: Xxh3::new() })
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        let written = match &mut self.sink {
            Sink::File(file) => file.write_all(bytes),
            Sink::Stream(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
            Sink::Object(object) => return object.append_bytes(bytes),
        };
        written.map_err(|error| create_write_error(&self.location.path, error))
    }
}

impl OutputBatch {
    /// See [`OutputSet::family`].
    pub fn new(family: &str) -> Self {
        Self {
            family: family.to_owned(),
            directories: BTreeMap::new(),
            objects: Vec::new(),
            unsynced_files: Vec::new(),
        }
    }

    #[cfg_attr(not(feature = "s3"), allow(unreachable_code, reason = "no ObjectWriter can be created"))]
    pub fn create_file(&mut self, location: &Location, size: u64) -> Result<OutputFile> {
        let sink = match &location.kind {
            LocationKind::Stream(kind) => return OutputFile::open_stream(location, *kind),
            LocationKind::Object => {
                Sink::Object(Box::new(ObjectWriter::create(&location.path)?.with_expected_size(size)))
            }
            LocationKind::File { directory, entry, .. } => {
                let file = self.open_directory(directory).and_then(|batch| {
                    batch.entries.insert(entry.clone());
                    batch.transaction.create_file(entry)
                });
                Sink::File(file.map_err(|error| create_write_error(&location.path, error))?)
            }
        };
        Ok(OutputFile { location: location.clone(), sink, hasher: Xxh3::new() })
    }

    /// Also cleans up after any process that was killed while it wrote to `directory`.
    pub fn check_writable(&mut self, directory: &Path) -> io::Result<()> {
        self.open_directory(directory).map(drop)
    }

    fn open_directory(&mut self, directory: &Path) -> io::Result<&mut DirectoryBatch> {
        Ok(match self.directories.entry(directory.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if !directory.is_dir() => return Err(io::Error::other("its directory does not exist")),
            Entry::Vacant(entry) => entry.insert(DirectoryBatch {
                transaction: Transaction::begin(directory)?,
                entries: HashSet::new(),
                set: OutputSet { family: self.family.clone(), ..OutputSet::default() },
                implicit_names: Vec::new(),
            }),
        })
    }

    pub fn finish_file(&mut self, OutputFile { location, sink, hasher }: OutputFile, role: Role) -> Result<()> {
        // The target of a user's link belongs to no set of its directory.
        if let LocationKind::File { directory, entry, is_linked: false } = &location.kind
            && role != Role::Independent
            && let Some(batch) = self.directories.get_mut(directory)
            && let Some(components) = entry.iter().map(|component| component.to_str()).collect::<Option<Vec<_>>>()
        {
            let name = components.join("/");
            batch.implicit_names.extend((role == Role::Implicit).then(|| name.clone()));
            batch.set.files.insert(name, format_hash(&hasher));
        }
        match sink {
            Sink::File(file) => self.unsynced_files.push((location.path, file)),
            Sink::Object(object) => self.objects.push(object),
            Sink::Stream(_) => {}
        }
        if self.objects.len() == MAX_OPEN_FILE_COUNT {
            run_concurrently(std::mem::take(&mut self.objects), BlobWriter::commit_blob)?;
        }
        if self.unsynced_files.len() == MAX_OPEN_FILE_COUNT { self.sync_files() } else { Ok(()) }
    }

    pub fn write_file(&mut self, location: &Location, bytes: &[u8]) -> Result<()> {
        let mut file = self.create_file(location, bytes.len() as u64)?;
        file.write_bytes(bytes)?;
        self.finish_file(file, Role::Independent)
    }

    /// Syncs and closes the finished files.
    pub fn sync_files(&mut self) -> Result<()> {
        let sync = |(path, file): (PathBuf, File)| file.sync_data().map_err(|error| create_write_error(&path, error));
        run_concurrently(std::mem::take(&mut self.unsynced_files), sync)
    }

    /// Publishes every file, each directory's atomically, and returns notices about the other files that this affects.
    pub fn commit(mut self, guard: &InputGuard) -> Result<Vec<String>> {
        self.sync_files()?;
        let mut notices = Vec::new();
        for (directory, batch) in self.directories {
            notices.extend(batch.commit(&directory, guard).map_err(|error| create_write_error(&directory, error))?);
        }
        run_concurrently(self.objects, BlobWriter::commit_blob)?;
        Ok(notices)
    }
}

/// Uses a thread for each item, as far as threads can be started.
fn run_concurrently<T: Send>(items: Vec<T>, process: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    let (item_count, queue) = (items.len(), Mutex::new(items));
    let drain_queue = || std::iter::from_fn(|| queue.lock().unwrap().pop()).try_for_each(&process);
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, drain_queue);
        let threads: Vec<_> = (1..item_count).flat_map(spawn).collect();
        drain_queue()?;
        threads.into_iter().try_for_each(|thread| thread.join().expect("writing does not panic"))
    })
}

impl DirectoryBatch {
    fn commit(mut self, directory: &Path, guard: &InputGuard) -> io::Result<Vec<String>> {
        let lock = self.transaction.lock_directory()?;
        let is_replaced = |entry: &Path| self.entries.contains(entry);
        let Reconciliation { removals, record, notices } = match self.set.files.is_empty() {
            true => Reconciliation::default(),
            false => reconcile_directory(directory, self.set, &self.implicit_names, is_replaced, guard)?,
        };
        if let Some(record) = record {
            let mut file = self.transaction.create_file(RECORD_NAME.as_ref())?;
            file.write_all(&record)?;
            file.sync_data()?;
        }
        self.transaction.commit(removals, lock)?;
        Ok(notices)
    }
}
