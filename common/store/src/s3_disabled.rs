//! Replaces the `s3` module when its Cargo feature is disabled. Every function fails.

use std::path::Path;
use std::sync::Arc;

use spotsne_core::{Error, InputInfo, Result, Source};

use crate::{BlobWriter, OwnedStore};

fn reject_url<T>(url: &Path) -> Result<T> {
    Err(Error::bad_input(format!("{}: S3 requires the Cargo feature `s3`, which this build lacks", url.display())))
}

pub fn open_store(url: &Path) -> Result<Arc<dyn OwnedStore>> {
    reject_url(url)
}

pub fn check_access(url: &Path) -> Result<()> {
    reject_url(url)
}

pub fn describe_input(_name: &str, url: &Path) -> Result<InputInfo> {
    reject_url(url)
}

pub fn open_input(input: &InputInfo) -> Result<Box<dyn Source>> {
    reject_url(Path::new(&input.location))
}

pub fn list_inputs(url: &Path) -> Result<Vec<InputInfo>> {
    reject_url(url)
}

/// Cannot be constructed.
pub enum ObjectWriter {}

impl ObjectWriter {
    pub fn create(url: &Path) -> Result<Self> {
        reject_url(url)
    }

    pub fn with_expected_size(self, _size: u64) -> Self {
        self
    }

    pub fn check_writable(url: &Path) -> Result<()> {
        reject_url(url)
    }
}

impl BlobWriter for ObjectWriter {
    fn append_bytes(&mut self, _bytes: &[u8]) -> Result<()> {
        match *self {}
    }

    fn commit_blob(self: Box<Self>) -> Result<()> {
        match *self {}
    }
}
