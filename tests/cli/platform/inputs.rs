//! The detection of inputs that change while a job reads them in place.

use std::fs::{self, File};
use std::path::Path;

use spotsne_store::{describe_input, open_in_place};

use crate::support::TestDirectory;
use crate::support::cluster::{CLUSTER_FLAG, start_coordinator, start_worker};
use crate::support::fixtures::generate_npy;

/// Writes `bytes` to the existing file or to a new one, and gives it the previous mtime, as `cp -p` and `rsync -t` do.
fn overwrite_keeping_mtime(path: &Path, bytes: &[u8], is_new_file: bool) {
    let old = path.metadata().unwrap();
    assert_eq!(old.len(), bytes.len() as u64);
    if is_new_file {
        fs::remove_file(path).unwrap();
    }
    fs::write(path, bytes).unwrap();
    File::options().write(true).open(path).unwrap().set_modified(old.modified().unwrap()).unwrap();
}

#[test]
fn job_fails_if_its_input_is_overwritten_with_the_same_size_and_mtime() {
    let directory = TestDirectory::new();
    let names = ["overwritten", "replaced", "unchanged"];
    names.iter().for_each(|name| directory.write_file(format!("data/{name}.npy"), generate_npy(100, 1)));
    let _coordinator = start_coordinator(&directory, "--data-root data");
    let jobs = names.map(|name| {
        let args = format!("embed data/{name}.npy -o {name}.csv --iterations 5 --detach {CLUSTER_FLAG}");
        directory.run_expect_success(&args).stdout
    });
    overwrite_keeping_mtime(&directory.get_path("data/overwritten.npy"), &generate_npy(100, 2), false);
    overwrite_keeping_mtime(&directory.get_path("data/replaced.npy"), &generate_npy(100, 2), true);

    let _worker = start_worker(&directory, "worker", "");
    let [overwritten, replaced, unchanged] = jobs.map(|job| format!("jobs fetch {job} -o out {CLUSTER_FLAG}"));
    directory.assert_error_contains(&overwritten, "overwritten.npy has changed");
    directory.assert_error_contains(&replaced, "replaced.npy has changed");
    directory.run_expect_success(&unchanged);
}

/// Each FUSE mount of a bucket assigns its own inode numbers.
#[cfg(unix)]
#[test]
fn version_omits_the_inode_and_a_version_stored_by_the_first_release_still_matches() {
    use std::os::unix::fs::MetadataExt;

    let directory = TestDirectory::new();
    directory.write_file("table.csv", "a\n1\n");
    let mut input = describe_input("table.csv", &directory.get_path("table.csv")).unwrap();
    let file = directory.get_path("table.csv").metadata().unwrap();
    let mtime = format!("{}.{:09}", file.mtime(), file.mtime_nsec());
    assert_eq!(input.version, format!("{mtime}/{}.{:09}", file.ctime(), file.ctime_nsec()));

    input.version = format!("{mtime}-{}", file.ino());
    assert_eq!(open_in_place(&input).unwrap().read_all().unwrap(), "a\n1\n");
    input.version = format!("{mtime}-{}", file.ino() + 1);
    assert!(open_in_place(&input).is_err());
}

#[test]
fn open_input_fails_once_the_file_changes_and_a_directory_is_named() {
    let directory = TestDirectory::new();
    directory.write_file("table.csv", "a\n1\n");
    let path = directory.get_path("table.csv");
    let source = open_in_place(&describe_input("table.csv", &path).unwrap()).unwrap();
    assert_eq!(source.read_range(2..4).unwrap(), "1\n");
    fs::write(path, "a\n12\n").unwrap();
    assert!(source.read_range(2..4).unwrap_err().to_string().contains("table.csv has changed"));
    assert!(describe_input("data", &directory.get_path("")).unwrap_err().message.contains("it is a directory"));
}
