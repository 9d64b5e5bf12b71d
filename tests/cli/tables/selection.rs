//! Row sampling, column selection and value transforms.

use spotsne_formats::npy;

use super::{EMBED_ARGS, embed_file, format_csv, format_lines, generate_rows, strip_coordinates};
use crate::support::TestDirectory;

#[test]
fn neighbours_are_invariant_to_scale_translation_and_cosine_row_norm() {
    let (directory, rows) = (TestDirectory::new(), generate_rows(200));
    let compute_neighbours = |transform: &dyn Fn(usize, f64) -> f64, flags: &str| {
        let values: Vec<_> =
            rows.as_flattened().iter().enumerate().map(|(index, &value)| transform(index / 3, value)).collect();
        embed_file(
            &directory,
            "table.npy",
            npy::encode_array(&[200, 3], &values),
            &format!("--save-neighbours neighbours.npy --perplexity 2 {flags}"),
        );
        directory.read_bytes("neighbours.npy")
    };
    let expected = compute_neighbours(&|_, value| value, "");
    assert!(compute_neighbours(&|_, value| value + 1e12, "") == expected);
    assert!(compute_neighbours(&|_, value| value * 2f64.powi(-300), "") == expected);
    assert!(compute_neighbours(&|_, value| value * 2f64.powi(300), "") == expected);
    let cosine_neighbours = compute_neighbours(&|_, value| value, "--metric cosine");
    assert!(cosine_neighbours != expected);
    assert!(
        compute_neighbours(&|row, value| value * f64::from(1 << (row % 8)), "--metric cosine") == cosine_neighbours
    );
    let centre_row = |row: usize, value: f64| 3.0 * value - rows[row].iter().sum::<f64>();
    let correlation_neighbours = compute_neighbours(&|row, value| value + (row % 8) as f64, "--metric correlation");
    assert!(correlation_neighbours != cosine_neighbours);
    assert!(correlation_neighbours == compute_neighbours(&centre_row, "--metric cosine"));
    assert!(
        compute_neighbours(&|_, value| value, "--arcsinh 5")
            == compute_neighbours(&|_, value| (value / 5.0).asinh(), "")
    );
}

#[test]
fn sample_is_stratified_by_file_and_records_source_rows() {
    let directory = TestDirectory::new();
    let generate_csv = |name: &str, row_count| {
        "id,a,b,c\n".to_owned()
            + &format_lines(&generate_rows(row_count), |row, [a, b, c]| format!("{name}{row},{a},{b},{c}\n"))
    };
    directory.write_file("in/big.csv", generate_csv("big", 50_000));
    directory.write_file("in/small.csv", generate_csv("small", 200).replace("id,a,b,c", "id,c,b,a"));
    directory.run_expect_success(&format!("{EMBED_ARGS} in --sample 300 -o map.csv"));
    let embedding = directory.read_text("map.csv");
    let sources: Vec<Vec<_>> =
        strip_coordinates(&embedding).into_iter().map(|line| line.split(',').collect()).collect();
    assert_eq!(sources[0], ["id", "source_file", "source_row"]);
    for source in &sources[1..] {
        assert_eq!(source[0], source[1].replace("in/", "").replace(".csv", source[2]));
    }
    let big: Vec<u32> =
        sources.iter().filter(|source| source[1] == "in/big.csv").map(|source| source[2].parse().unwrap()).collect();
    assert!(sources.len() == 301 && big.len() == 150 && big.is_sorted() && big[0] < 5000 && big[149] > 45_000);

    directory.run_expect_success(&format!("{EMBED_ARGS} in --sample 300 -o map.npy"));
    assert_eq!(directory.read_text("map.sources.csv").lines().collect::<Vec<_>>(), strip_coordinates(&embedding));
}

#[test]
fn columns_are_selected_by_name_pattern_or_index() {
    let directory = TestDirectory::new();
    directory.write_file("t.csv", "Time,141Pr_CD3,CD4,CD45,cluster,name\n0.5,1,2,3,1,x\n0.7,4,5,6,2,y\n");
    let list_embedded = |flags: &str| {
        let summary = directory.run_inspect(&format!("t.csv {flags}"));
        Vec::from_iter(super::get_column_fields(&summary, "name").iter().map(|name| name.as_str().unwrap())).join(" ")
    };
    assert_eq!(list_embedded(""), "141Pr_CD3 CD4 CD45");
    assert_eq!(list_embedded("--exclude cd4 --label CD45"), "141Pr_CD3 CD45");
    assert_eq!(list_embedded("--columns CD3,cd4"), "141Pr_CD3 CD4");
    assert_eq!(list_embedded("--columns CD*,cluster --exclude CD4?"), "CD4 cluster");
    assert_eq!(list_embedded("--columns 2-3"), "141Pr_CD3 CD4");
    directory.assert_error_contains("inspect t.csv --columns CD8", "no column \"CD8\"");
    directory.assert_error_contains("inspect t.csv --columns name", "holds text");
}

#[test]
fn gene_counts_are_normalised_to_median_total_and_log_transformed() {
    let directory = TestDirectory::new();
    let counts: Vec<_> = generate_rows(61).into_iter().map(|row| row.map(|value| value.abs().round())).collect();
    let mut totals: Vec<f64> = counts.iter().map(|row| row.iter().sum()).collect();
    totals.sort_by(f64::total_cmp);
    let normalised = counts.iter().map(|row| row.map(|value| (value * totals[30] / row.iter().sum::<f64>()).ln_1p()));
    let cells = "cell,y,x,area,spots,A,B,C\n".to_owned()
        + &format_lines(&counts, |row, [a, b, c]| format!("{row},{b}.5,7.5,9,{a},{a},{b},{c}\n"));
    assert!(
        embed_file(&directory, "cells.csv", &cells, "")
            == embed_file(&directory, "plain.csv", format_csv(&normalised.collect::<Vec<_>>()), "")
    );
    assert!(
        embed_file(&directory, "cells.csv", &cells, "--no-normalise")
            == embed_file(&directory, "plain.csv", format_csv(&counts), "")
    );
}
