//! Stages, options and helpers that several job kinds share.

pub mod calls;
pub(crate) mod input_files;
pub mod omp;
mod read_ahead;
pub mod table;

use std::path::Path;

use spotsne_core::{Error, Result};

/// The buffer of a task that writes a file in small pieces.
pub(crate) const WRITE_BUFFER_BYTES: usize = 1 << 20;

/// Rejects an output that would replace an input. The client checks a directory's files only after the job has run.
pub(crate) fn validate_distinct(input: &Path, output: &Path) -> Result<()> {
    if input.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|output| input == output)) {
        let message = format!("cannot write {}, which is an input", output.display());
        return Err(Error::bad_input(message).with_hint("choose another directory for the output"));
    }
    Ok(())
}

/// Rejects a path in the option `name` whose extension is not `.png`.
pub(crate) fn validate_png_path(name: &str, path: &Path) -> Result<()> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png")) {
        return Ok(());
    }
    Err(Error::bad_input(format!("{name} must end in .png, got {}", path.display())))
}
