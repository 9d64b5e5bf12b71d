//! Writes a job's outputs and report to their destination.

mod batch;
mod guard;
mod legacy;
mod location;
mod record;
mod roles;
mod transaction;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::time::Instant;
use std::{fs, io};

use bytes::Bytes;
use serde_json::Value;
use spotsne_core::{Error, Result};
use spotsne_proto::{JobStatus, OutputInfo};
use spotsne_runtime::Destination;
use spotsne_store::{ObjectWriter, create_write_error, is_url};

pub use self::batch::write_file_atomically;
use self::batch::{OutputBatch, OutputFile};
use self::guard::InputGuard;
pub use self::location::is_store_path;
use self::location::{Location, LocationKind, find_store_root, join_name, resolve_directory, validate_name};
use crate::client::run_blocking;
use crate::{Client, JobResult};

/// A destination, with the files that must not be overwritten.
pub struct OutputWriter<'a> {
    destination: &'a Destination,
    report: Option<&'a Path>,
    guard: InputGuard,
}

impl<'a> OutputWriter<'a> {
    pub fn new<'b>(
        destination: &'a Destination,
        report: Option<&'a Path>,
        inputs: impl IntoIterator<Item = &'b Path>,
    ) -> Self {
        let mut guard = InputGuard::default();
        inputs.into_iter().for_each(|input| guard.protect_path(input));
        Self { destination, report, guard }
    }

    /// Protects the inputs of a job that another process submitted.
    pub fn protect_job_inputs(&mut self, job: &JobStatus) {
        job.inputs.iter().for_each(|input| self.guard.protect_job_input(input));
    }

    /// Returns the outputs whose paths are known before the job runs. Fails if one would replace an input or another.
    pub fn validate_known_outputs(&self) -> Result<Vec<Location>> {
        let files = if let Destination::Files(files) = self.destination { &files[..] } else { &[] };
        let paths = files.iter().map(|(_, path)| path.as_path()).chain(self.report);
        let locations = paths.map(Location::resolve).collect::<Result<Vec<_>>>()?;
        self.guard.validate_outputs(&locations)?;
        if let Destination::Directory(path) = self.destination {
            self.guard.validate_directory(path)?;
        }
        Ok(locations)
    }

    /// Detects the write errors that would otherwise appear only after the job has run.
    pub fn check_writable(&self) -> Result<()> {
        let locations = self.validate_known_outputs()?;
        let (mut batch, mut new_directory) = (OutputBatch::new(""), None);
        match self.destination {
            Destination::Directory(path) if path == "-" => {
                return Err(Error::bad_input("output must be a directory, got -"));
            }
            Destination::Directory(url) if is_url(url) => ObjectWriter::check_writable(&join_name(url, "write-check"))?,
            Destination::Directory(path) => {
                let mut check = || match resolve_directory(&std::path::absolute(path)?) {
                    directory if directory.is_dir() => batch.check_writable(&directory),
                    directory => {
                        let nearest = new_directory.insert(directory).ancestors().find(|path| path.exists());
                        tempfile::tempfile_in(nearest.unwrap_or(path)).map(drop).map_err(|error| error.kind().into())
                    }
                };
                check().map_err(|error| create_write_error(path, error))?;
            }
            Destination::Files(_) | Destination::Memory => {}
        }
        for Location { path, kind } in locations {
            match kind {
                LocationKind::Object => ObjectWriter::check_writable(&path)?,
                LocationKind::File { .. } if path.is_dir() && !is_store_path(&path) => {
                    return Err(create_write_error(&path, io::ErrorKind::IsADirectory.into()));
                }
                LocationKind::File { directory, .. } if new_directory.as_ref() != Some(&directory) => {
                    batch.check_writable(&directory).map_err(|error| create_write_error(&path, error))?;
                    // Windows cannot replace a file that another program, such as a spreadsheet, holds open.
                    if cfg!(windows) && path.is_file() {
                        fs::File::options()
                            .write(true)
                            .open(&path)
                            .map_err(|error| create_write_error(&path, error))?;
                    }
                }
                LocationKind::File { .. } | LocationKind::Stream(_) => {}
            }
        }
        Ok(())
    }

    /// Returns each output of `job` that the destination selects, with its location.
    fn locate_outputs<'j>(&self, job: &'j JobStatus) -> Result<Vec<(&'j OutputInfo, Location)>> {
        // The location of the first component of a name: a file, or the root of a tree.
        let mut roots = HashMap::new();
        let files = if let Destination::Files(files) = self.destination { &files[..] } else { &[] };
        for (name, path) in files {
            roots.insert(name.as_str(), Location::resolve(path)?);
        }
        let (mut outputs, mut missing_names) = (Vec::new(), BTreeSet::from_iter(roots.keys().copied()));
        for output in &job.outputs {
            let name = output.name.as_str();
            validate_name(name)?;
            let (root_name, key) = name.split_once('/').unwrap_or((name, ""));
            if let (Destination::Directory(directory), false) = (self.destination, roots.contains_key(root_name)) {
                roots.insert(root_name, Location::resolve(&join_name(directory, root_name))?);
            }
            if let Some(root) = roots.get(root_name) {
                missing_names.remove(root_name);
                outputs.push((output, root.join_key(key)?));
            }
        }
        // A Zarr store is replaced as a whole, so it must not hold an input either.
        for store in BTreeSet::from_iter(outputs.iter().filter_map(|(output, _)| find_store_root(&output.name))) {
            let (root_name, key) = store.split_once('/').unwrap_or((store, ""));
            self.guard.validate_outputs([&roots[root_name].join_key(key)?])?;
        }
        match missing_names.first() {
            Some(name) => Err(Error::bad_input(format!("job {} has no output {name:?}", job.id))),
            None => Ok(outputs),
        }
    }

    /// Fetches and writes the outputs of a job that has succeeded, and its report, which `complete_report` may extend.
    ///
    /// No file is replaced until all have been fetched. Streams come last, so that a closed pipe loses no file.
    pub async fn write_result(
        &self,
        client: &mut Client,
        mut status: JobStatus,
        complete_report: impl FnOnce(&mut Value),
    ) -> Result<JobResult> {
        let start_time = Instant::now();
        let outputs = self.locate_outputs(&status)?;
        let report_location = self.report.map(Location::resolve).transpose()?;
        self.guard.validate_outputs(outputs.iter().map(|(_, location)| location).chain(&report_location))?;
        let mut in_memory = BTreeMap::new();
        match self.destination {
            Destination::Directory(path) if !is_url(path) => {
                fs::create_dir_all(path).map_err(|error| create_write_error(path, error))?;
            }
            Destination::Memory => in_memory = fetch_into_memory(client, &status).await?,
            _ => {}
        }

        let mut batch = OutputBatch::new(roles::get_family(&status));
        for (OutputInfo { name, size }, location) in outputs.iter().filter(|(_, location)| !is_stream(location)) {
            let mut file = batch.create_file(location, *size)?;
            client.fetch(&status.id, name, |chunk| file.write_bytes(chunk)).await?;
            batch.finish_file(file, roles::get_role(&status, self.destination, name))?;
        }
        batch.sync_files()?;
        let mut report: Value = serde_json::from_str(&status.report_json).map_err(Error::internal)?;
        let seconds = &mut report["seconds"]["write"];
        *seconds = (seconds.as_f64().unwrap_or(0.0) + start_time.elapsed().as_secs_f64()).into();
        complete_report(&mut report);
        let report_text = format!("{report:#}\n");
        if let Some(location) = report_location.as_ref().filter(|location| !is_stream(location)) {
            batch.write_file(location, report_text.as_bytes())?;
        }
        let notices = batch.commit(&self.guard)?;

        for (OutputInfo { name, .. }, location) in &outputs {
            if let Some(mut stream) = open_if_stream(location).await? {
                client.fetch(&status.id, name, |chunk| stream.write_bytes(chunk)).await?;
            }
        }
        if let Some(location) = &report_location
            && let Some(mut stream) = open_if_stream(location).await?
        {
            stream.write_bytes(report_text.as_bytes())?;
        }
        let files = outputs.into_iter().map(|(_, location)| location.path).collect();
        status.notices.extend(notices);
        status.is_fetched = client.try_mark_fetched(&status.id).await;
        Ok(JobResult { status, report, files, outputs: in_memory })
    }
}

fn is_stream(location: &Location) -> bool {
    matches!(location.kind, LocationKind::Stream(_))
}

/// Opens it on another thread, so that a FIFO without a reader does not block the handling of signals.
async fn open_if_stream(location: &Location) -> Result<Option<OutputFile>> {
    let (LocationKind::Stream(kind), location) = (location.kind.clone(), location.clone()) else { return Ok(None) };
    run_blocking(move || OutputFile::open_stream(&location, kind)).await.map(Some)
}

async fn fetch_into_memory(client: &mut Client, job: &JobStatus) -> Result<BTreeMap<String, Bytes>> {
    let mut outputs = BTreeMap::new();
    for output in &job.outputs {
        let mut bytes = Vec::with_capacity(output.size as usize);
        let append = |chunk: &[u8]| {
            bytes.extend_from_slice(chunk);
            Ok(())
        };
        client.fetch(&job.id, &output.name, append).await?;
        outputs.insert(output.name.clone(), bytes.into());
    }
    Ok(outputs)
}
