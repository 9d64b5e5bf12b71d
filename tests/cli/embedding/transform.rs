//! `embed --save-model` and `spotsne transform`.

use ndarray::Ix1;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    CLUSTER_COUNT, Table, average_over_rows, compute_distance, compute_recall, generate_clusters, generate_table,
};
use crate::support::file_bytes::{find_bytes, replace_bytes};
use crate::support::{TestDirectory, locate_test_data, run_expect_success};

const TRANSFORM_ARGS: &str = "transform model.spotsne new.npy -o new_map.npy";

/// A row's position, cluster and novelty.
type RowResult = (Vec<f32>, usize, f64);

impl TestDirectory {
    /// Returns the embedding and the clusters of the `reference`.
    fn save_model(&self, reference: &Table, flags: &str) -> (Table, Vec<usize>) {
        (
            self.run_embed(reference, &format!("--leiden --save-model model.spotsne {flags}")).0,
            self.read_clusters("map"),
        )
    }

    fn run_transform(&self, table: &Table, flags: &str) -> Vec<RowResult> {
        self.write_table("new.npy", table);
        self.run_expect_success(&format!("{TRANSFORM_ARGS} {flags}"));
        self.read_row_results()
    }

    fn read_row_results(&self) -> Vec<RowResult> {
        let rows = self.read_table("new_map.npy").into_iter().zip(self.read_clusters("new_map"));
        let novelties = self.read_array::<Ix1>("new_map.novelty.npy");
        rows.zip(novelties).map(|((position, cluster), novelty)| (position, cluster, novelty)).collect()
    }
}

fn find_nearest_rows(table: &Table, query: &[f32], k: usize) -> Vec<usize> {
    let mut rows: Vec<_> = table.iter().map(|row| compute_distance(query, row).to_bits()).zip(0..).collect();
    rows.select_nth_unstable(k).0.iter().map(|&(_, row)| row).collect()
}

/// The mean fraction of a query's 30 nearest reference rows that are also its nearest in the embedding.
fn compute_query_recall(reference: &Table, embedding: &Table, queries: &Table, results: &[RowResult]) -> f64 {
    average_over_rows(queries.len(), |row| {
        let expected = find_nearest_rows(reference, &queries[row], 30);
        find_nearest_rows(embedding, &results[row].0, 30).iter().filter(|it| expected.contains(it)).count() as f64
            / 30.0
    })
}

#[test]
fn new_rows_join_their_cluster_and_an_absent_cluster_is_novel() {
    let directory = TestDirectory::new();
    let table = generate_clusters(720, 12);
    let (reference, queries) = table.split_at(600);
    let is_known = |row: usize| row % CLUSTER_COUNT != 5;
    let reference: Table = (0..600).filter(|&row| is_known(row)).map(|row| reference[row].clone()).collect();
    for flags in ["--dims 1", "--dims 2", "--dims 3 --components 8"] {
        let (embedding, clusters) = directory.save_model(&reference, flags);
        for (row, (position, cluster, novelty)) in directory.run_transform(&queries.to_vec(), "").iter().enumerate() {
            if !is_known(row) {
                assert!(*novelty > 2.5, "{flags}: row {row} has a novelty of {novelty}");
                continue;
            }
            assert!((0.5..2.5).contains(novelty), "{flags}: row {row} has a novelty of {novelty}");
            assert_eq!(*cluster, clusters[row % CLUSTER_COUNT], "{flags}");
            assert_eq!(*cluster, clusters[find_nearest_rows(&embedding, position, 1)[0]], "{flags}");
        }
    }
}

#[test]
fn results_preserve_neighbours_and_depend_only_on_their_own_row() {
    let directory = TestDirectory::new();
    // The reference has two blocks, and the queries have two batches.
    let mut queries = generate_table(4600, 3, |_, _, random| random.normal());
    let reference = queries.split_off(2100);
    let (embedding, clusters) = directory.save_model(&reference, "");
    let expected = directory.run_transform(&queries, "");
    let recall = compute_query_recall(&reference, &embedding, &queries, &expected);
    assert!(recall > 0.95 * compute_recall(&reference, &embedding), "{recall}");

    run_expect_success(directory.build_command(TRANSFORM_ARGS).env("SPOTSNE_SIMD", "scalar"));
    assert!(directory.read_row_results() == expected);
    let reversed = directory.run_transform(&queries.iter().rev().cloned().collect(), "--workers 2");
    assert!(reversed.iter().rev().eq(&expected));
    assert_eq!(directory.run_transform(&queries[7..8].to_vec(), ""), expected[7..8]);

    let results = directory.run_transform(&reference, "");
    assert!(results.iter().map(|row| (&row.0, row.1)).eq(embedding.iter().zip(clusters)));
    let typical_count = results.iter().filter(|row| row.2 < 1.0).count();
    assert!((1000..1500).contains(&typical_count), "{typical_count}");
}

#[test]
fn tiny_models_and_extreme_rows_give_finite_results() {
    let directory = TestDirectory::new();
    for row_count in [1, 2, 33] {
        directory.save_model(&generate_table(row_count, 1, |row, _, _| row as f64), "--iterations 20");
        let results = directory.run_transform(&vec![vec![0.0], vec![0.4], vec![-3e38]], "");
        assert!(results.iter().all(|row| row.0.iter().all(|value| value.is_finite()) && row.2.is_finite()));
        assert!(results[2].2 > 1e6, "{results:?}");
    }
}

#[test]
fn saved_preprocessing_is_applied_to_columns_by_name() {
    let directory = TestDirectory::new();
    let table = generate_clusters(60, 3);
    let write_csv = |name: &str, header: &str, columns: &[usize]| {
        let format_row =
            |row: &Vec<f32>| Vec::from_iter(columns.iter().map(|&it| row[it].to_string())).join(",") + "\n";
        directory.write_file(name, format!("{header}\n{}", String::from_iter(table.iter().map(format_row))));
    };
    write_csv("reference.csv", "a,b,c", &[0, 1, 2]);
    write_csv("reordered.csv", "b,a", &[1, 0]);
    write_csv("incomplete.csv", "a,c", &[0, 2]);
    directory.run_expect_success("embed reference.csv --exclude c --arcsinh 5 --save-model model.spotsne -o map.npy");
    directory.run_expect_success("transform model.spotsne reordered.csv -o new.csv");
    assert!(directory.read_text("new.csv").starts_with("tsne1,tsne2,novelty"));
    let positions = directory.read_text_table("new.csv").into_iter().map(|row| row[..2].to_vec());
    assert_eq!(Table::from_iter(positions), directory.read_table("map.npy"));
    directory.assert_error_contains("transform model.spotsne incomplete.csv -o new.csv", "incomplete.csv");
    directory.assert_error_contains("transform model.spotsne reordered.csv --arcsinh 1 -o new.csv", "arcsinh");
}

#[test]
fn invalid_models_are_rejected_with_their_cause() {
    let directory = TestDirectory::new();
    let table = generate_clusters(40, 3);
    directory.save_model(&table, "--iterations 1 --components 2");
    directory.write_table("new.npy", &table);
    let model = directory.read_bytes("model.spotsne");
    let assert_rejected = |expected: &str, edit: &dyn Fn(&mut Vec<u8>)| {
        let mut bytes = model.clone();
        edit(&mut bytes);
        directory.write_file("model.spotsne", bytes);
        directory.assert_error_contains(TRANSFORM_ARGS, expected);
    };
    assert_rejected("not a spotsne model", &|bytes| bytes.clear());
    assert_rejected("format version is \"2\"", &|bytes| replace_bytes(bytes, b"model 1", b"model 2"));
    assert_rejected("truncated", &|bytes| bytes.truncate(model.len() - 1));
    assert_rejected("1 bytes after", &|bytes| bytes.push(0));
    for tag in ["HEAD", "PLAN", "CENT", "AXES", "POSN", "CLUS", "LIST"] {
        let start = find_bytes(&model, tag.as_bytes()).unwrap();
        let end = start + 12 + u64::from_le_bytes(*model[start + 4..].first_chunk().unwrap()) as usize;
        assert_rejected(&format!("checksum of a {tag} section"), &|bytes| bytes[end - 1] ^= 1);
        assert_rejected("truncated or corrupt", &|bytes| bytes[start + 11] = 0xff);
        // NaN, an index out of range or invalid JSON, with a valid checksum.
        assert_rejected("cannot read model.spotsne", &|bytes| {
            bytes[start + 12..start + 20].fill(0xff);
            let checksum = xxh3_64(&bytes[start..end]);
            bytes[end..end + 8].copy_from_slice(&checksum.to_le_bytes());
        });
    }
}

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn held_out_bendall_rows_attain_recall_bound() {
    let directory = TestDirectory::new();
    let table = directory.read_text_table(locate_test_data("data/bendall20k/bendall20k-data.csv"));
    let queries: Table = table.iter().step_by(5).cloned().collect();
    let reference: Table = table.chunks(5).flat_map(|rows| rows[1..].to_vec()).collect();
    let (embedding, _) = directory.save_model(&reference, "");
    let recall = compute_query_recall(&reference, &embedding, &queries, &directory.run_transform(&queries, ""));
    assert!(recall > 0.29, "{recall}");
}
