//! No command loses a file or a result, leaves a mixed output directory, or waits forever.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod crashes;
#[cfg(unix)]
mod descriptors;
mod fetching;
#[cfg(unix)]
mod interruption;
mod mock_coordinator;
mod retries;
mod stale_outputs;
#[cfg(unix)]
mod streams;

use std::fs;
use std::path::Path;

use crate::support::TestDirectory;

const FAST_EMBED_FLAGS: &str = "--iterations 5 --threads 1 --quiet";

/// Lists every entry in the tree `subdirectory`, including hidden ones. A directory ends in `/`, and a link in `@`.
fn list_entries(directory: &TestDirectory, subdirectory: impl AsRef<Path>) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory.get_path(subdirectory)).unwrap().map(Result::unwrap) {
        let (name, kind) = (entry.file_name().display().to_string(), entry.file_type().unwrap());
        if kind.is_dir() {
            names.extend(list_entries(directory, entry.path()).iter().map(|nested| format!("{name}/{nested}")));
        }
        names.push(
            name + if kind.is_dir() {
                "/"
            } else if kind.is_symlink() {
                "@"
            } else {
                ""
            },
        );
    }
    names.sort();
    names
}

/// Builds a command that runs `script` in a POSIX shell, in which `spotsne` is the program under test.
#[cfg(unix)]
fn build_shell_command(directory: &TestDirectory, script: &str) -> std::process::Command {
    let mut command = std::process::Command::new("/bin/sh");
    command.args(["-ec", &format!("spotsne() {{ \"$0\" \"$@\"; }}\n{script}"), env!("CARGO_BIN_EXE_spotsne")]);
    command.current_dir(directory.get_path(".")).env("TMPDIR", directory.get_path(".tmp"));
    command
}
