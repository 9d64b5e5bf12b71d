//! Output formats of the embedding.

use std::io::Read;

use super::{EMBED_ARGS, format_csv, generate_rows, strip_coordinates};
use crate::support::TestDirectory;
use crate::support::file_bytes::is_png;

#[test]
fn csv_output_escapes_spreadsheet_formulas_in_labels() {
    let directory = TestDirectory::new();
    directory.write_file("t.csv", format_csv(&generate_rows(4)));
    directory.write_file("labels.txt", "type\n=1+1\n-1\n\"@a,\"\"b\"\n-x\n");
    directory.run_expect_success(&format!("{EMBED_ARGS} t.csv --labels labels.txt -o map.csv --plot map.png"));
    let embedding = directory.read_text("map.csv");
    assert!(embedding.starts_with("tsne1,tsne2,label\n") && is_png(&directory.read_bytes("map.png")));
    assert_eq!(strip_coordinates(&embedding)[1..], ["'=1+1", "-1", "\"'@a,\"\"b\"", "'-x"]);

    directory.run_expect_success(&format!("{EMBED_ARGS} t.csv --labels labels.txt -o map.csv.gz"));
    let mut decompressed = String::new();
    flate2::read::MultiGzDecoder::new(&directory.read_bytes("map.csv.gz")[..])
        .read_to_string(&mut decompressed)
        .unwrap();
    assert_eq!(decompressed, embedding);
    directory.write_file("labels.txt", "a\nb\n");
    directory.assert_error_contains(
        &format!("{EMBED_ARGS} t.csv --labels labels.txt -o map.csv"),
        "4 rows, but there are 2 labels",
    );
}

#[test]
fn every_output_format_round_trips_as_init() {
    let directory = TestDirectory::new();
    directory.write_file("t.csv", format_csv(&generate_rows(60)));
    let restarted = ["npy", "csv", "tsv.gz", "fcs", "h5ad", "parquet"].map(|format| {
        directory.run_expect_success(&format!("{EMBED_ARGS} t.csv -o start.{format}"));
        directory.run_expect_success(&format!("{EMBED_ARGS} t.csv --init start.{format} -o map.npy"));
        directory.read_bytes("map.npy")
    });
    assert!(
        restarted.iter().all(|embedding| *embedding == restarted[0])
            && restarted[0] != directory.read_bytes("start.npy")
    );
}
