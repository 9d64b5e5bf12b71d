//! Directories as inputs: which files are used, and which are skipped.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{EMBED_ARGS, format_csv, generate_rows};
use crate::support::TestDirectory;
use crate::support::file_bytes::{find_bytes, replace_bytes};

/// Writes `samples/a.csv` with 70 rows and `samples/b.csv` with 50.
fn create_samples() -> TestDirectory {
    let (directory, rows) = (TestDirectory::new(), generate_rows(120));
    directory.write_file("samples/a.csv", format_csv(&rows[..70]));
    directory.write_file("samples/b.csv", format_csv(&rows[70..]));
    directory
}

/// Writes the rows of `samples/{name}.csv` as an FCS file that spotsne does not recognise as one of its outputs.
fn write_third_party_fcs(directory: &TestDirectory, name: &str, path: &str) {
    directory.run_expect_success(&format!("{EMBED_ARGS} samples/{name}.csv -o own.fcs"));
    let mut bytes = directory.read_bytes("own.fcs");
    while find_bytes(&bytes, b"tsne").is_some() {
        replace_bytes(&mut bytes, b"tsne", b"CD10");
    }
    directory.write_file(path, bytes);
}

/// Returns the `files` entry of run.json.
fn list_files(directory: &TestDirectory, arguments: &str) -> Value {
    directory.run_expect_success(&format!("{EMBED_ARGS} {arguments} --report run.json"));
    directory.read_json("run.json")["files"].clone()
}

fn get_skipped_names(files: &Value) -> Vec<&str> {
    let mut names: Vec<_> =
        files["skipped"].as_array().unwrap().iter().filter_map(|file| file["name"].as_str()).collect();
    names.sort_unstable();
    names
}

#[test]
fn previous_outputs_of_every_format_are_skipped_and_listed() {
    let directory = create_samples();
    for extension in ["csv", "tsv.gz", "parquet", "fcs", "h5ad"] {
        directory.run_expect_success(&format!("{EMBED_ARGS} samples -o samples/old.{extension}"));
    }
    directory.run_expect_success(&format!(
        "{EMBED_ARGS} samples --sample 50 -o samples/old.npy --save-neighbours samples/graph.npy"
    ));
    let files = list_files(&directory, "samples -o samples/old.csv");
    assert_eq!(files["used"], json!(["samples/a.csv", "samples/b.csv"]));
    assert_eq!(get_skipped_names(&files).len(), 8);
    assert_eq!(directory.read_text("samples/old.csv").lines().count(), 121);

    let stderr = directory.run_expect_success(&format!("{EMBED_ARGS} samples -o embedding.csv")).stderr;
    for output in [stderr, directory.run_expect_success("inspect samples").stdout] {
        assert!(output.contains("reading samples/a.csv, samples/b.csv"), "{output}");
        assert!(output.contains("samples/old.parquet") && output.contains("written by spotsne"), "{output}");
    }
}

#[test]
fn data_at_the_output_path_is_not_replaced() {
    let directory = create_samples();
    let expected = directory.read_bytes("samples/a.csv");
    directory.assert_error_contains(&format!("{EMBED_ARGS} samples -o samples/a.csv"), "samples/a.csv");
    assert_eq!(directory.read_bytes("samples/a.csv"), expected);
}

#[test]
fn annotated_copies_are_read_once_if_their_sources_are_elsewhere() {
    let directory = create_samples();
    directory.write_file("copies/notes.txt", "Annotated copies of the samples.\nSee the lab book for details.\n");
    for extension in ["fcs", "h5ad"] {
        let [a, b] = ["a", "b"].map(|name| format!("copies/{name}.{extension}"));
        directory.run_expect_success(&format!("{EMBED_ARGS} samples/a.csv -o {a}"));
        directory.run_expect_success(&format!("{EMBED_ARGS} samples/b.csv -o {b}"));
        directory.run_expect_success(&format!("{EMBED_ARGS} copies -o copies/second.{extension}"));
        directory.run_expect_success(&format!("{EMBED_ARGS} copies -o copies/embedding.csv"));
        assert_eq!(list_files(&directory, "copies -o embedding.csv")["used"], json!([a, b]));
        for name in ["a", "b", "second_a", "second_b"] {
            fs::remove_file(directory.get_path(format!("copies/{name}.{extension}"))).unwrap();
        }
    }
}

#[test]
fn linked_and_repeated_paths_are_deduplicated() {
    let directory = create_samples();
    symlink("b.csv", directory.get_path("samples/0_symlink.csv")).unwrap();
    fs::hard_link(directory.get_path("samples/a.csv"), directory.get_path("samples/hard_link.csv")).unwrap();
    let files = list_files(&directory, "samples -o embedding.csv");
    assert_eq!(files["used"], json!(["samples/a.csv", "samples/b.csv"]));
    assert_eq!(get_skipped_names(&files), ["samples/0_symlink.csv", "samples/hard_link.csv"]);

    let files = list_files(&directory, "samples/b.csv samples ./samples/ samples/0_symlink.csv -o embedding.csv");
    assert_eq!(files["used"], json!(["samples/b.csv", "samples/a.csv"]));
}

#[test]
fn text_tables_are_read_under_any_text_extension_without_their_metadata() {
    let directory = create_samples();
    directory.write_file("samples/c.txt", format_csv(&generate_rows(20)).replace(',', "\t"));
    directory.write_file("samples/D.CSV", format_csv(&generate_rows(3)));
    directory.write_file("samples/sheet.csv", "sample,age,dose\na,34,1.5\nb,51,2.5\n");
    directory.write_file("samples/README.txt", "Four samples.\nAcquired in March.\n");
    directory.write_file("samples/labels.csv", "1\n".repeat(143));
    let files = list_files(&directory, "samples --labels samples/labels.csv -o embedding.csv");
    assert_eq!(files["used"], json!(["samples/D.CSV", "samples/a.csv", "samples/b.csv", "samples/c.txt"]));
    assert_eq!(get_skipped_names(&files), ["samples/README.txt", "samples/labels.csv", "samples/sheet.csv"]);
}

#[test]
fn fcs_files_are_detected_by_content_and_copied() {
    let directory = create_samples();
    write_third_party_fcs(&directory, "a", "plate/well.A01");
    write_third_party_fcs(&directory, "b", "plate/well.A02");
    directory.write_file("plate/sheet.csv", "file,age,dose,day\nwell.A01,34,1.5,1\nwell.A02,51,2.5,7\n");
    directory.write_file("plate/panel.csv", "channel,marker,use\nFL1,CD3,1\nFL2,CD4,0\n");
    directory.write_file("plate/spillover.csv", "FL1,FL2\n1,0.1\n0.2,1\n");
    for _ in 0..2 {
        assert_eq!(
            list_files(&directory, "plate -o plate/out.fcs")["used"],
            json!(["plate/well.A01", "plate/well.A02"])
        );
    }
    assert_eq!(directory.run_inspect("plate/out_well.A02.fcs")["rows"], 50);
}

#[test]
fn data_files_of_two_formats_are_rejected() {
    let directory = create_samples();
    write_third_party_fcs(&directory, "a", "samples/c.FCS");
    directory
        .assert_error_contains(&format!("{EMBED_ARGS} samples -o embedding.csv"), "2 formats: c.FCS; a.csv, b.csv");
}
