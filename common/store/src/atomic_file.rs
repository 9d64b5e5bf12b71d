//! Atomic file replacement: writes a temporary file in the same directory, then renames it.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use tempfile::{Builder, NamedTempFile};

use crate::sync_parent;

/// Dropping it before `replace_target` deletes the temporary file.
pub struct AtomicFile {
    temporary: NamedTempFile,
    target: PathBuf,
}

impl AtomicFile {
    /// Creates a temporary file named `TARGET.RANDOM`, with mode 0600.
    pub fn create(target: PathBuf) -> io::Result<Self> {
        let prefix = format!("{}.", target.file_name().unwrap_or_default().display());
        Self::create_with(target, Builder::new().prefix(&prefix))
    }

    /// `builder` sets the name and the permissions of the temporary file.
    pub fn create_with(target: PathBuf, builder: &Builder) -> io::Result<Self> {
        let temporary = builder.tempfile_in(target.parent().ok_or(io::ErrorKind::IsADirectory)?)?;
        Ok(Self { temporary, target })
    }

    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Renames the file to its target. If `durable`, syncs both its data and its directory entry.
    pub fn replace_target(self, durable: bool) -> io::Result<()> {
        if durable {
            self.file().sync_data()?;
        }
        self.temporary.persist(&self.target)?;
        if durable { sync_parent(&self.target) } else { Ok(()) }
    }
}
