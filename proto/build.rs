//! Generates the messages and services with protox, so that a build needs no protoc.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

/// Messages that `spotsne-core` defines, and for which no code is generated.
const CORE_TYPES: [(&str, &str); 7] = [
    (".spotsne.v1.BlobId", "BlobId"),
    (".spotsne.v1.Estimate", "Estimate"),
    (".spotsne.v1.Failure", "Error"),
    (".spotsne.v1.Input", "InputInfo"),
    (".spotsne.internal.BlobRange", "BlobRange"),
    (".spotsne.internal.Checkpoint", "Checkpoint"),
    (".spotsne.internal.Output", "Output"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=spotsne");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true);
    let files = ["v1/api", "internal/journal", "internal/store", "internal/worker"];
    compiler.open_files(files.map(|name| format!("spotsne/{name}.proto")))?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let mut builder = tonic_prost_build::configure().bytes(".").btree_map(".");
    for (message, name) in CORE_TYPES {
        builder = builder.extern_path(message, format!("::spotsne_core::{name}"));
    }
    Ok(builder.compile_fds(compiler.file_descriptor_set())?)
}
