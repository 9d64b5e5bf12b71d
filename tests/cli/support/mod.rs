//! Runs the spotsne binary in a temporary directory.

pub mod cluster;
pub mod file_bytes;
pub mod fixtures;
pub mod tcp_proxy;
pub mod test_cluster;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ndarray::{Array, Dimension};
use serde_json::Value;
use spotsne_core::FileSource;
use spotsne_formats::npy;
use tempfile::TempDir;

/// A temporary directory that is deleted on drop.
pub struct TestDirectory(TempDir);

/// File contents, keyed by relative path, with `/` as the separator.
pub type FileContents = BTreeMap<String, Vec<u8>>;

pub struct CommandOutput {
    pub stdout: String,
    pub stderr: String,
}

impl TestDirectory {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join(".tmp")).unwrap();
        Self(root)
    }

    pub fn get_path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes `bytes` to the file `name`, creating its parent directories.
    pub fn write_file(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.get_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    #[track_caller]
    pub fn read_bytes(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.get_path(&name)).unwrap_or_else(|error| panic!("{}: {error}", name.as_ref().display()))
    }

    #[track_caller]
    pub fn read_text(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8(self.read_bytes(name)).unwrap()
    }

    #[track_caller]
    pub fn read_json(&self, name: impl AsRef<Path>) -> Value {
        serde_json::from_slice(&self.read_bytes(name)).unwrap()
    }

    /// Reads a `.npy` file of any numeric data type as `f64`.
    #[track_caller]
    pub fn read_array<D: Dimension>(&self, name: impl AsRef<Path>) -> Array<f64, D> {
        npy::read_array(&FileSource::open(self.get_path(name)).unwrap()).unwrap().into_dimensionality().unwrap()
    }

    /// Reads every file in the tree `subdirectory`, except spotsne's hidden files and the dangling links of a killed run.
    pub fn read_files(&self, subdirectory: &str) -> FileContents {
        let mut files = FileContents::new();
        for entry in fs::read_dir(self.get_path(subdirectory)).unwrap().map(Result::unwrap) {
            let (name, path) = (entry.file_name().display().to_string(), entry.path());
            if name.starts_with(".spotsne") {
                continue;
            } else if path.is_dir() {
                let nested = self.read_files(&format!("{subdirectory}/{name}"));
                files.extend(nested.into_iter().map(|(key, bytes)| (format!("{name}/{key}"), bytes)));
            } else if path.exists() {
                files.insert(name, self.read_bytes(path));
            }
        }
        files
    }

    /// Builds a spotsne command that runs in this directory, with `args` split at whitespace. The environment is
    /// cleared, so that cloud and scheduler variables cannot affect the test.
    pub fn build_command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spotsne"));
        command.args(args.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command.env_clear().env("TMPDIR", self.get_path(".tmp"));
        command
    }

    #[track_caller]
    pub fn run_expect_success(&self, args: &str) -> CommandOutput {
        run_expect_success(&mut self.build_command(args))
    }

    #[track_caller]
    pub fn run_expect_failure(&self, args: &str) -> String {
        run_expect_failure(&mut self.build_command(args))
    }

    #[track_caller]
    pub fn assert_error_contains(&self, args: &str, expected: &str) {
        let stderr = self.run_expect_failure(args);
        assert!(stderr.contains(expected), "spotsne {args}: expected {expected:?} in\n{stderr}");
    }

    #[track_caller]
    pub fn run_inspect(&self, args: &str) -> Value {
        serde_json::from_str(&self.run_expect_success(&format!("inspect --json {args}")).stdout).unwrap()
    }
}

#[track_caller]
pub fn run_expect_success(command: &mut Command) -> CommandOutput {
    let (code, output) = run_command(command);
    assert_eq!(code, Some(0), "{command:?}\n{}", output.stderr);
    output
}

/// Expects exit code 1 and returns the error message. A usage error, such as an unknown flag, has exit code 2.
#[track_caller]
pub fn run_expect_failure(command: &mut Command) -> String {
    let (code, CommandOutput { stderr, .. }) = run_command(command);
    assert!(code == Some(1) && stderr.contains("error: "), "{command:?}: expected exit code 1, got {code:?}\n{stderr}");
    stderr
}

#[track_caller]
fn run_command(command: &mut Command) -> (Option<i32>, CommandOutput) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(!stderr.contains("panicked"), "{command:?}\n{stderr}");
    (output.status.code(), CommandOutput { stdout, stderr })
}

/// Resolves `name` against `$SPOTSNE_TEST_DATA`, and asserts that the path exists.
#[track_caller]
pub fn locate_test_data(name: impl AsRef<Path>) -> PathBuf {
    let root = std::env::var_os("SPOTSNE_TEST_DATA")
        .expect("SPOTSNE_TEST_DATA is unset; set it to the directory that contains data/ and tools/");
    let path = std::path::absolute(Path::new(&root).join(name)).unwrap();
    assert!(path.exists(), "{} does not exist; check SPOTSNE_TEST_DATA", path.display());
    path
}
