//! Reading a [`Source`] with an error that names it.

use std::ops::Range;

use bytes::Bytes;
use spotsne_core::{Error, Result, Source};

/// [`Source::read_range`], with an error that names the source.
pub fn read_bytes(source: &dyn Source, range: Range<u64>) -> Result<Bytes> {
    source.read_range(range).map_err(|cause| Error::io(source.name(), cause))
}
