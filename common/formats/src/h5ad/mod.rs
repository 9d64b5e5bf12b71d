//! AnnData, stored in HDF5 (`.h5ad`) or in Zarr, in the current layout and in those of earlier releases.
//!
//! `backend` abstracts over the two containers, and the other modules implement AnnData's layout on top of it.

mod array;
mod backend;
mod copy;
mod copy_obs;
mod element;
mod frame;
mod genes;
mod hdf5;
mod inventory;
mod matrix;
mod selection;
mod table;
mod write;
#[cfg(feature = "zarr")]
mod zarr;

pub use copy::{copy_with_embedding, count_rows};
pub use inventory::{has_own_embedding, resolve_matrix};
pub use table::AnnDataTable;
pub use write::{Annotated, Matrix};

/// The key in `obsm` at which scanpy expects the embedding.
pub const EMBEDDING_KEY: &str = "X_tsne";

/// The attribute, and its value, that marks an embedding as written by spotsne.
const CREATOR_ATTRIBUTE: (&str, &str) = ("creator", "spotsne");

/// An error in a file, without the file's name.
#[derive(Debug, thiserror::Error)]
enum AnnDataError {
    #[error(transparent)]
    Hdf5(#[from] hdf5_pure::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It names a file of a store.
    #[error(transparent)]
    Member(#[from] crate::Error),
    #[error("{0}")]
    Malformed(String),
}

impl AnnDataError {
    fn with_file_name(self, file_name: &str) -> crate::Error {
        match self {
            Self::Io(cause) => crate::Error::io(file_name, cause),
            Self::Member(error) => error,
            other => crate::Error::invalid(file_name, other),
        }
    }
}

type Result<T, E = AnnDataError> = std::result::Result<T, E>;

fn reject<T>(message: impl Into<String>) -> Result<T> {
    Err(AnnDataError::Malformed(message.into()))
}
