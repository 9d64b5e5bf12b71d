//! Tables with identical rows.

use std::collections::HashSet;

use super::{CLUSTER_COUNT, Table, compute_purity, generate_clusters, generate_table};
use crate::support::TestDirectory;

/// Counts the 8-connected components of the cells that `rows` occupy, on a 32 x 32 grid over the embedding.
fn count_occupied_components(embedding: &Table, rows: impl Iterator<Item = usize>) -> usize {
    let (min, max) = embedding.iter().flatten().fold((0f32, 0f32), |(min, max), &x| (min.min(x), max.max(x)));
    let to_cell = |row: usize| [0, 1].map(|axis| (32.0 * (embedding[row][axis] - min) / (max - min)) as i32);
    let mut unvisited: HashSet<[i32; 2]> = rows.map(to_cell).collect();
    let mut component_count = 0;
    while let Some(&start) = unvisited.iter().next() {
        component_count += 1;
        let mut stack = vec![start];
        while let Some([x, y]) = stack.pop() {
            stack.extend(
                (0..9).map(|index| [x + index % 3 - 1, y + index / 3 - 1]).filter(|cell| unvisited.remove(cell)),
            );
        }
    }
    component_count
}

#[test]
fn large_group_of_identical_rows_forms_one_cluster_and_is_counted() {
    // The group spans several blocks. Half of its zeros are negative.
    let is_zero = |row: &usize| row % 7 < 5;
    let mut input = generate_clusters(10_500, 10);
    (0..input.len()).filter(is_zero).for_each(|row| input[row].fill([0.0, -0.0][row % 2]));
    let directory = TestDirectory::new();
    directory.write_table("table.npy", &input);
    let messages = directory.run_expect_success("embed table.npy -o map.npy --report run.json").stderr;
    assert_eq!(count_occupied_components(&directory.read_table("map.npy"), (0..input.len()).filter(is_zero)), 1);
    assert!(messages.contains("7500 rows are duplicates, in 1 group"), "{messages}");
    let report = directory.read_json("run.json");
    assert_eq!([&report["duplicate_rows"], &report["duplicate_groups"]], [7500, 1]);
}

#[test]
fn each_group_of_identical_rows_forms_one_cluster() {
    let distinct = generate_table(20, 8, |_, _, random| random.normal());
    let (embedding, report) =
        TestDirectory::new().run_embed(&distinct.iter().cycle().take(2000).cloned().collect(), "");
    assert_eq!(compute_purity(&embedding, 20), 1.0);
    for group in 0..20 {
        assert_eq!(count_occupied_components(&embedding, (group..2000).step_by(20)), 1, "group {group}");
    }
    assert_eq!([&report["duplicate_rows"], &report["duplicate_groups"]], [2000, 20]);
}

#[test]
fn small_groups_are_counted_and_keep_distinct_neighbours() {
    let (directory, mut input) = (TestDirectory::new(), generate_clusters(600, 6));
    assert_eq!(directory.run_embed(&input, "--iterations 0").1["duplicate_rows"], 0);
    // Rows 0 to 59 gain two duplicates each.
    input.extend_from_within(..60);
    input.extend_from_within(..60);
    let (embedding, report) = directory.run_embed(&input, "--save-neighbours neighbours.npy");
    assert_eq!([&report["duplicate_rows"], &report["duplicate_groups"]], [180, 60]);
    assert_eq!(compute_purity(&embedding, CLUSTER_COUNT), 1.0);
    for (row, neighbours) in directory.read_table("neighbours.npy").iter().enumerate().take(60) {
        assert_eq!(neighbours[..2], [(600 + row) as f32, (660 + row) as f32]);
        assert_eq!(neighbours.iter().map(|&other| other as usize).collect::<HashSet<_>>().len(), 90);
    }
}
