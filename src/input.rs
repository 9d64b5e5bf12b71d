//! Identifies a job's inputs to the coordinator.

use spotsne_core::{InputInfo, Result};
use spotsne_proto::CHUNK_BYTES;
use spotsne_runtime::InputSource;
use xxhash_rust::xxh3::Xxh3;

/// What this process knows of an input. An S3 object is left to the coordinator, which has the credentials.
pub fn describe_input(input: &InputSource) -> Result<InputInfo> {
    let info = InputInfo { name: input.name().to_owned(), ..InputInfo::default() };
    match input {
        InputSource::File { path, .. } if spotsne_store::is_url(path) => {
            Ok(InputInfo { location: path.display().to_string(), ..info })
        }
        InputSource::File { name, path } => spotsne_store::describe_input(name, path),
        InputSource::Memory { .. } | InputSource::Stream { .. } => Ok(InputInfo { size: input.open()?.len(), ..info }),
    }
}

/// Hashes the contents of the inputs that are not files, and so have no version.
pub fn hash_unversioned_inputs(inputs: &[InputSource]) -> Result<Xxh3> {
    let mut hasher = Xxh3::new();
    for input in inputs.iter().filter(|input| !matches!(input, InputSource::File { .. })) {
        let source = input.open()?;
        for start in (0..source.len()).step_by(CHUNK_BYTES) {
            hasher.update(&source.read_range(start..source.len().min(start + CHUNK_BYTES as u64))?);
        }
    }
    Ok(hasher)
}
