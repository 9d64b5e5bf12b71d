//! S3 faults that a real server cannot be made to produce. `deploy/test.sh s3` tests the rest against MinIO.

use super::mock_s3::{Fault, MockS3, Operation};
use crate::support::{TestDirectory, run_expect_failure, run_expect_success};

const EMBED_ARGS: &str = "embed table.csv --keep note --iterations 5";
/// The `note_length` for an output of two parts.
const MULTIPART_NOTE_LENGTH: usize = 90_000;

/// Writes a table whose embedding has about 100 * `note_length` bytes.
fn create_directory(note_length: usize) -> TestDirectory {
    let (directory, note) = (TestDirectory::new(), "x".repeat(note_length));
    let rows: String = (0..100).map(|row| format!("{}.5,{}.25,{note}{row}\n", row * 7 % 31, row * 11 % 37)).collect();
    directory.write_file("table.csv", format!("a,b,note\n{rows}"));
    directory
}

fn assert_stalled_request_is_retried(operation: Operation, note_length: usize, timeout: Option<&str>) {
    let (directory, server) = (create_directory(note_length), MockS3::start(operation, Fault::StallOnce));
    let mut command = server.configure_command(directory.build_command(&format!("{EMBED_ARGS} -o s3://lab/map.csv")));
    run_expect_success(command.envs(timeout.map(|timeout| ("AWS_TIMEOUT", timeout))));
    directory.run_expect_success(&format!("{EMBED_ARGS} -o map.csv"));
    let bucket = server.lock_bucket();
    assert!(bucket.objects["/lab/map.csv"] == directory.read_bytes("map.csv"));
    assert!(bucket.requests.iter().filter(|request| request.0 == operation).count() > 1 && bucket.uploads.is_empty());
}

#[test]
#[ignore = "waits for the default request timeout of 30 s"]
fn stalled_put_is_retried_with_the_default_timeouts() {
    assert_stalled_request_is_retried(Operation::Put, 1, None);
}

#[test]
fn stalled_part_is_retried() {
    assert_stalled_request_is_retried(Operation::PutPart, MULTIPART_NOTE_LENGTH, Some("3s"));
}

#[test]
fn upload_that_fails_to_complete_is_aborted() {
    let directory = create_directory(MULTIPART_NOTE_LENGTH);
    let server = MockS3::start(Operation::CompleteUpload, Fault::Status(400));
    let command = directory.build_command(&format!("{EMBED_ARGS} -o s3://lab/map.csv"));
    let stderr = run_expect_failure(&mut server.configure_command(command));
    assert!(stderr.contains("cannot write s3://lab/map.csv") && stderr.contains("400"), "{stderr}");
    let bucket = server.lock_bucket();
    assert!(bucket.requests.contains(&(Operation::PutPart, 8 << 20)) && bucket.uploads.is_empty());
}

#[test]
fn error_names_the_status_of_an_unreadable_input() {
    for (status, expected) in [(403, "access is denied"), (404, "no such bucket or object"), (400, "400 Bad Request")] {
        let (directory, server) = (TestDirectory::new(), MockS3::start(Operation::Read, Fault::Status(status)));
        let command = directory.build_command("embed s3://lab/table.csv -o map.csv");
        let stderr = run_expect_failure(&mut server.configure_command(command));
        assert!(stderr.contains("s3://lab/table.csv") && stderr.contains(expected), "{stderr}");
    }
}
