//! Replaces the `parquet` module when its Cargo feature is disabled. Creating a writer fails.

use std::convert::Infallible;
use std::io;
use std::marker::PhantomData;

use crate::Feature;
use crate::typed_column::{ColumnSchema, FrameColumn};

/// Cannot be constructed.
pub struct ParquetWriter<W>(Infallible, PhantomData<W>);

impl<W> ParquetWriter<W> {
    pub fn new<'a>(
        _out: W,
        _columns: impl IntoIterator<Item = (&'a str, impl Into<ColumnSchema>)>,
    ) -> io::Result<Self> {
        Err(Feature::Parquet.create_error("output").into())
    }

    pub fn write_group(&mut self, _columns: impl IntoIterator<Item = impl Into<FrameColumn>>) -> io::Result<()> {
        match self.0 {}
    }

    pub fn finish(self) -> io::Result<()> {
        match self.0 {}
    }
}
