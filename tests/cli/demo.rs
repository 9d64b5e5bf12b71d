//! `spotsne demo`, and the equivalent tutorial in `docs/sequencing.md`.

use std::collections::HashMap;

use crate::support::TestDirectory;
use crate::support::file_bytes::is_png;

#[test]
fn tutorial_matches_demo_and_embedding_separates_cell_types() {
    let directory = TestDirectory::new();
    for command in include_str!("../../docs/sequencing.md").lines().filter_map(|line| line.strip_prefix("spotsne ")) {
        directory.run_expect_success(command);
    }
    for plot in ["demo/overview.png", "demo/map.png", "spot.png"] {
        assert!(is_png(&directory.read_bytes(plot)));
    }
    for output in ["decoded/spots.csv", "cells.csv", "map.csv", "cell_types.png", "cell_types.html"] {
        assert!(
            directory.read_bytes(output) == directory.read_bytes(format!("demo/{output}")),
            "{output} differs from the output of `spotsne demo`"
        );
    }
    let (embedding, types) = (directory.read_text("map.csv"), directory.read_text("demo/tissue/types.txt"));
    let parse_position = |line: &str| line.split(',').take(2).map(|field| field.parse().unwrap()).collect::<Vec<f64>>();
    let cells: Vec<_> = embedding.lines().skip(1).map(parse_position).zip(types.lines().skip(1)).collect();
    let has_same_type_neighbour = |(position, cell_type): &&(Vec<f64>, &str)| {
        let compute_distance = |other: &Vec<f64>| (other[0] - position[0]).hypot(other[1] - position[1]);
        let others = cells.iter().filter(|other| !std::ptr::eq(&other.0, position));
        others.min_by(|one, other| compute_distance(&one.0).total_cmp(&compute_distance(&other.0))).unwrap().1
            == *cell_type
    };
    assert!(cells.len() > 900 && cells.iter().filter(has_same_type_neighbour).count() * 100 > cells.len() * 97);

    let mut pair_counts = HashMap::new();
    let clusters = embedding.lines().skip(1).map(|line| line.rsplit(',').next().unwrap());
    clusters.zip(types.lines().skip(1)).for_each(|pair| *pair_counts.entry(pair).or_insert(0) += 1);
    let mut pair_counts = Vec::from_iter(pair_counts.into_values());
    pair_counts.sort_unstable();
    let matched_count: usize = pair_counts.iter().rev().take(8).sum();
    assert!(embedding.lines().next().unwrap().ends_with(",leiden") && matched_count * 100 > cells.len() * 95);
}

#[test]
fn demo_rejects_output_directory_with_unrelated_files() {
    let directory = TestDirectory::new();
    directory.write_file("lab/cells.csv", "mine");
    directory.assert_error_contains("demo -o lab", "lab holds files that are not from a demo");
    assert_eq!(directory.read_text("lab/cells.csv"), "mine");
}
