//! Input table formats, preprocessing, and output formats of `spotsne embed`.

mod arrays;
mod directories;
mod fcs;
mod fcs_output;
mod labels;
mod outputs;
mod parquet;
mod plan;
mod selection;
mod study;
mod text;

use serde_json::Value;
use spotsne_simd::random::Random;

use crate::support::TestDirectory;

/// Four iterations suffice for the embedding to depend on every input value.
const EMBED_ARGS: &str = "embed --iterations 4";

/// Generates rows of three multiples of 1/64, which every format represents exactly.
fn generate_rows(row_count: usize) -> Vec<[f64; 3]> {
    let mut random = Random::new(1, 0);
    (0..row_count).map(|_| [0; 3].map(|_| (random.normal() * 640.0).round() / 64.0)).collect()
}

fn format_lines(rows: &[[f64; 3]], format_line: impl Fn(usize, [f64; 3]) -> String) -> String {
    rows.iter().enumerate().map(|(index, &row)| format_line(index, row)).collect()
}

fn format_csv(rows: &[[f64; 3]]) -> String {
    "a,b,c\n".to_owned() + &format_lines(rows, |_, [a, b, c]| format!("{a},{b},{c}\n"))
}

/// Writes `bytes` to the file `name`, embeds it, and returns the bytes of the `.npy` output.
fn embed_file(directory: &TestDirectory, name: &str, bytes: impl AsRef<[u8]>, flags: &str) -> Vec<u8> {
    directory.write_file(name, bytes);
    directory.run_expect_success(&format!("{EMBED_ARGS} {name} -o map.npy {flags}"));
    directory.read_bytes("map.npy")
}

/// Returns the lines of a CSV output without the two coordinate columns.
fn strip_coordinates(text: &str) -> Vec<&str> {
    text.lines().map(|line| line.splitn(3, ',').nth(2).unwrap_or_default()).collect()
}

/// Returns the value of `key` for each column in `summary`, the output of `inspect --json`.
fn get_column_fields<'a>(summary: &'a Value, key: &str) -> Vec<&'a Value> {
    summary["columns"].as_array().unwrap().iter().map(|column| &column[key]).collect()
}
