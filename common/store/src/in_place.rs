//! Inputs that are read in place, at their original location, rather than uploaded.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use spotsne_core::file::read_exact_at;
use spotsne_core::source::{get_read_range, read_into_new_buffer, validate_range};
use spotsne_core::{Error, InputInfo, Source};

use crate::directory_input::{describe_directory, is_directory_input, open_directory};
use crate::platform::{format_version, has_legacy_version, open_without_symlinks};
use crate::{is_url, s3};

/// Returns the canonical location, size and version of the input at `location`.
pub fn describe_input(name: &str, location: &Path) -> Result<InputInfo, Error> {
    if is_directory_input(name) {
        return describe_directory(name, location);
    }
    if is_url(location) {
        return s3::describe_input(name, location);
    }
    let read_info = || {
        let path = fs::canonicalize(location)?;
        let file = open_regular_file(&path)?;
        let metadata = file.metadata()?;
        let location = path.into_os_string().into_string().map_err(|_| io::Error::other("its path is not UTF-8"))?;
        Ok(InputInfo {
            name: name.to_owned(),
            size: metadata.len(),
            location,
            version: format_version(&file, &metadata)?,
        })
    };
    read_info().map_err(|error: io::Error| Error::bad_input(format!("cannot read {name}: {error}")))
}

/// Opens an input that [`describe_input`] returned. Reads fail once its size or version changes.
pub fn open_in_place(input: &InputInfo) -> Result<Box<dyn Source>, Error> {
    if is_directory_input(&input.name) {
        return open_directory(input);
    }
    if is_url(Path::new(&input.location)) {
        return s3::open_input(input);
    }
    let file = open_regular_file(Path::new(&input.location)).map_err(|error| create_read_error(input, error))?;
    let source = InPlaceFile { input: input.clone(), file };
    source.validate_version()?;
    Ok(Box::new(source))
}

/// Follows no symbolic link, so that one created after the path was validated cannot escape the data roots (TOCTOU).
fn open_regular_file(path: &Path) -> io::Result<File> {
    let file = open_without_symlinks(path)?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::other("it is a directory")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

fn create_read_error(input: &InputInfo, error: io::Error) -> Error {
    Error::storage(format!("cannot read {}: {error}", input.name))
}

pub(crate) fn create_changed_error(input: &InputInfo) -> Error {
    Error::bad_input(format!("{} has changed since the job was submitted", input.name))
        .with_hint("submit the job again, and do not modify, move or link its inputs until it ends")
}

struct InPlaceFile {
    input: InputInfo,
    file: File,
}

impl InPlaceFile {
    fn validate_version(&self) -> Result<(), Error> {
        let InputInfo { size, version, .. } = &self.input;
        let is_unchanged = self.file.metadata().and_then(|metadata| {
            let has_version =
                format_version(&self.file, &metadata)? == *version || has_legacy_version(&metadata, version);
            Ok(has_version && metadata.len() == *size)
        });
        let is_unchanged = is_unchanged.map_err(|error| create_read_error(&self.input, error))?;
        if is_unchanged { Ok(()) } else { Err(create_changed_error(&self.input)) }
    }
}

impl Source for InPlaceFile {
    fn name(&self) -> &str {
        &self.input.name
    }

    fn len(&self) -> u64 {
        self.input.size
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        read_into_new_buffer(self, range)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        validate_range(&get_read_range(offset, buffer), self.len())?;
        let result = read_exact_at(&self.file, buffer, offset);
        self.validate_version()?;
        Ok(result.map_err(|error| create_read_error(&self.input, error))?)
    }
}
