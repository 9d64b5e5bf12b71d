//! Standard streams, descriptors and FIFOs as inputs and outputs.

use super::{FAST_EMBED_FLAGS, build_shell_command, list_entries};
use crate::support::cluster::{self, CLUSTER_FLAG};
use crate::support::file_bytes::is_png;
use crate::support::fixtures::{JobFixture, generate_npy};
use crate::support::{TestDirectory, run_expect_failure, run_expect_success};

fn run_script(directory: &TestDirectory, script: &str) -> String {
    run_expect_success(&mut build_shell_command(directory, script)).stdout
}

#[test]
fn piped_table_of_any_format_gives_the_same_embedding_as_its_file() {
    let directory = TestDirectory::new();
    directory.write_file("t.npy", generate_npy(40, 0));
    for extension in ["csv", "csv.gz", "npy", "fcs", "h5ad", "parquet"] {
        directory.run_expect_success(&format!("embed t.npy -o in.{extension} {FAST_EMBED_FLAGS}"));
        let flags = format!("--columns 1-2 {FAST_EMBED_FLAGS}");
        directory.run_expect_success(&format!("embed in.{extension} -o expected.csv {flags}"));
        let actual = run_script(&directory, &format!("cat in.{extension} | spotsne embed - -o - {flags}"));
        assert_eq!(actual, directory.read_text("expected.csv"), "{extension}");
    }
    assert!(list_entries(&directory, ".tmp").is_empty());
}

#[test]
fn fifos_and_descriptors_work_locally_and_on_a_cluster() {
    let directory = TestDirectory::new();
    // The inputs differ only in content, so the cluster must not return the first job's result for the second.
    directory.write_file("0.npy", generate_npy(40, 0));
    directory.write_file("1.npy", generate_npy(40, 1));
    directory.write_file("labels.txt", "a\nb\n".repeat(20));
    let _coordinator = cluster::start_coordinator(&directory, "--data-root .tmp");
    let _worker = cluster::start_worker(&directory, "worker", "");
    run_script(&directory, "mkfifo table plot");
    for (table, target) in [(0, "--workers 1"), (0, CLUSTER_FLAG), (1, CLUSTER_FLAG)] {
        directory
            .run_expect_success(&format!("embed {table}.npy --labels labels.txt -o expected.csv {FAST_EMBED_FLAGS}"));
        let script = format!(
            "cat {table}.npy >table & cat plot >plot.png &
             cat labels.txt | spotsne embed table --labels /dev/stdin -o /dev/fd/3 --plot plot --report - \
                 {FAST_EMBED_FLAGS} {target} 3>actual.csv
             wait"
        );
        assert!(run_script(&directory, &script).contains("\"total_seconds\""));
        assert_eq!(directory.read_text("actual.csv"), directory.read_text("expected.csv"), "{table} {target}");
        assert!(is_png(&directory.read_bytes("plot.png")));
    }
}

#[test]
fn cells_and_inspect_read_and_write_pipes() {
    let directory = JobFixture::Decode.create_directory();
    directory.write_file(
        "spots.csv",
        "Gene,y,x\n".to_owned() + &String::from_iter((0..100).map(|it| format!("Sst,{it},{it}\n"))),
    );
    directory.run_expect_success("cells spots.csv --labels tissue/labels.npy -o expected.csv");
    for script in [
        "cat spots.csv | spotsne cells - --labels tissue/labels.npy -o -",
        "cat tissue/labels.npy | spotsne cells spots.csv --labels /dev/stdin -o /dev/stdout",
    ] {
        assert_eq!(run_script(&directory, script), directory.read_text("expected.csv"), "{script}");
    }
    assert!(run_script(&directory, "cat spots.csv | spotsne inspect -").contains("100 rows"));
    assert!(run_script(&directory, "cat tissue/codebook.txt | spotsne inspect --codebook -").contains("genes: 32"));
}

#[test]
fn redirected_stream_is_checked_like_its_file() {
    let directory = TestDirectory::new();
    directory.write_file("t.npy", generate_npy(40, 0));
    for (script, expected) in [
        ("spotsne embed - -o t.npy <t.npy", "is an input"),
        ("spotsne embed t.npy -o - >>t.npy", "is an input"),
        ("spotsne embed t.npy -o m.csv --report /dev/fd/3 3>>t.npy", "is an input"),
        ("spotsne embed t.npy -o m.csv --report - >m.csv", "two outputs"),
    ] {
        assert!(run_expect_failure(&mut build_shell_command(&directory, script)).contains(expected), "{script}");
    }
    assert!(directory.read_bytes("t.npy") == generate_npy(40, 0));

    let embed = format!("spotsne embed t.npy -o link.csv {FAST_EMBED_FLAGS}");
    run_script(&directory, &format!("ln -s /dev/stdout link.csv; {{ echo first; {embed}; echo last; }} >log.txt"));
    let log = directory.read_text("log.txt");
    assert!(log.starts_with("first\ntsne1") && log.ends_with("\nlast\n") && log.lines().count() == 43, "{log}");
}
