//! The formats that Cargo features enable.

use std::fmt::Display;

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub enum Feature {
    H5ad,
    Parquet,
    Zarr,
}

impl Feature {
    /// Fails if the feature is disabled, so that a job is rejected before it computes what it cannot write.
    pub fn validate_enabled(self, file_name: impl Display) -> Result<()> {
        let is_enabled = match self {
            Self::H5ad => cfg!(feature = "h5ad"),
            Self::Parquet => cfg!(feature = "parquet"),
            Self::Zarr => cfg!(feature = "zarr"),
        };
        if is_enabled { Ok(()) } else { Err(self.create_error(file_name)) }
    }

    pub(crate) fn create_error(self, file_name: impl Display) -> Error {
        let (format, feature) = match self {
            Self::H5ad => ("AnnData", "h5ad"),
            Self::Parquet => ("Parquet", "parquet"),
            Self::Zarr => ("Zarr", "zarr"),
        };
        Error::bad_input(format!(
            "{file_name}: {format} requires the Cargo feature `{feature}`, which this build lacks"
        ))
    }
}
