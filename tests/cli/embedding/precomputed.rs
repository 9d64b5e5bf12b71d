//! `--neighbours` and `--distances`.

use spotsne_formats::npy;

use super::{CLUSTER_COUNT, Table, compute_distance, compute_purity, find_nearest_neighbours, generate_clusters};
use crate::support::TestDirectory;

fn write_neighbours(directory: &TestDirectory, rows: &[Vec<i32>]) {
    directory
        .write_file("neighbours.npy", npy::encode_array(&[rows.len() as u64, rows[0].len() as u64], &rows.concat()));
}

#[test]
fn exact_graph_gives_the_kld_of_the_search() {
    let (directory, table) = (TestDirectory::new(), generate_clusters(300, 6));
    // Each row lists itself and more neighbours than are used, farthest first.
    let list_neighbours = |row| [vec![row], find_nearest_neighbours(&table, row, 40)].concat().into_iter().rev();
    let neighbours: Vec<Vec<_>> =
        (0..300).map(|row| list_neighbours(row).map(|other| other as i32).collect()).collect();
    let list_distances =
        |row| list_neighbours(row).map(|other| 1e25 * compute_distance(&table[row], &table[other]) as f32).collect();
    write_neighbours(&directory, &neighbours);
    directory.write_table("distances.npy", &(0..300).map(list_distances).collect::<Table>());

    directory.write_table("init.npy", &table.iter().map(|row| row[..2].to_vec()).collect());
    let compute_kld = |flags: &str| {
        let flags = format!("--perplexity 10 --init init.npy --iterations 0 {flags}");
        directory.run_embed(&table, &flags).1["kld"].as_f64().unwrap()
    };
    let expected = compute_kld("");
    assert!((compute_kld("--neighbours neighbours.npy --distances distances.npy") - expected).abs() < 1e-4);
    assert!((compute_kld("--neighbours neighbours.npy") - expected).abs() > 1e-2);
}

#[test]
fn ragged_graph_overrules_the_table_on_any_workers() {
    const GROUP_COUNT: usize = 5;
    const ROW_COUNT: usize = 4500;
    let (directory, table) = (TestDirectory::new(), generate_clusters(ROW_COUNT, 6));
    let get_neighbour = |row: usize, rank: usize| match rank <= 8 + row % 7 {
        true => ((row + GROUP_COUNT * rank * rank * rank) % ROW_COUNT) as i32,
        false => -1,
    };
    let neighbours: Vec<Vec<_>> =
        (0..ROW_COUNT).map(|row| (1..16).map(|rank| get_neighbour(row, rank)).collect()).collect();
    write_neighbours(&directory, &neighbours);
    let flags = "--neighbours neighbours.npy --iterations 150";
    let (embedding, _) = directory.run_embed(&table, flags);
    assert!(compute_purity(&embedding, GROUP_COUNT) > 0.95 && compute_purity(&embedding, CLUSTER_COUNT) < 0.9);
    assert_eq!(directory.run_embed(&table, &format!("{flags} --workers 2")).0, embedding);
}

#[test]
fn invalid_graph_is_rejected() {
    let directory = TestDirectory::new();
    directory.write_table("table.npy", &generate_clusters(4, 3));
    directory.write_table("negative.npy", &vec![vec![-1.0]; 4]);
    for (indices, flags, expected) in [
        (&[1, 2, 3][..], "", "shape [3, 1]; expected 4 rows"),
        (&[1, 2, 4, 0], "", "row 2 (counting from 0) of neighbours must hold integers in [-1, 3], got 4"),
        (&[1, 1, 3, 0], "", "row 1 (counting from 0) of neighbours must hold at least one other row"),
        (&[1, 2, 3, 0], "--distances negative.npy", "finite values of at least 0, got -1"),
        (&[1, 2, 3, 0], "--distances table.npy", "shape [4, 3]; expected 4 rows and 1 columns"),
        (&[1, 2, 3, 0], "--save-neighbours saved.npy", "neighbours and save_neighbours cannot both be set"),
    ] {
        write_neighbours(&directory, &indices.iter().map(|&index| vec![index]).collect::<Vec<_>>());
        let error =
            directory.run_expect_failure(&format!("embed table.npy -o map.npy --neighbours neighbours.npy {flags}"));
        assert!(error.contains(expected), "{error}");
    }
}
