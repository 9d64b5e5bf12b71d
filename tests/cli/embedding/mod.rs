//! `spotsne embed` and `spotsne optsne`.

mod clusters;
mod determinism;
mod duplicates;
mod edge_cases;
mod optsne;
mod precomputed;
mod real_data;
mod resource_limits;
mod settings;
mod trajectories;
mod transform;

use std::path::Path;

use ndarray::Ix2;
use spotsne_formats::npy;
use spotsne_simd::random::Random;

use crate::support::TestDirectory;

type Table = Vec<Vec<f32>>;

const CLUSTER_COUNT: usize = 6;

fn generate_table(
    row_count: usize,
    column_count: usize,
    mut generate_value: impl FnMut(usize, usize, &mut Random) -> f64,
) -> Table {
    let mut random = Random::new(11, 0);
    (0..row_count)
        .map(|row| (0..column_count).map(|column| generate_value(row, column, &mut random) as f32).collect())
        .collect()
}

/// Generates Gaussian clusters. Row `r` belongs to cluster `r % CLUSTER_COUNT`.
fn generate_clusters(row_count: usize, column_count: usize) -> Table {
    generate_table(row_count, column_count, |row, column, random| {
        random.normal() + if column % CLUSTER_COUNT == row % CLUSTER_COUNT { 8.0 } else { 0.0 }
    })
}

impl TestDirectory {
    fn write_table(&self, name: &str, table: &Table) {
        let column_count = table.first().map_or(1, Vec::len);
        self.write_file(name, npy::encode_array(&[table.len() as u64, column_count as u64], &table.concat()));
    }

    fn read_table(&self, name: &str) -> Table {
        self.read_array::<Ix2>(name).outer_iter().map(|row| row.iter().map(|&x| x as f32).collect()).collect()
    }

    /// Parses the leading numeric fields of each CSV line, and skips lines that have none.
    fn read_text_table(&self, name: impl AsRef<Path>) -> Table {
        let parse_numbers =
            |line: &str| line.split(',').map_while(|field| field.trim().parse().ok()).collect::<Vec<_>>();
        self.read_text(name).lines().map(parse_numbers).filter(|row| !row.is_empty()).collect()
    }

    /// Returns the embedding and the report. Asserts one finite row per input row, and a non-negative KLD.
    #[track_caller]
    fn run_embed(&self, table: &Table, flags: &str) -> (Table, serde_json::Value) {
        self.write_table("table.npy", table);
        self.run_expect_success(&format!("embed table.npy -o map.npy --report run.json {flags}"));
        let (embedding, report) = (self.read_table("map.npy"), self.read_json("run.json"));
        assert!(embedding.len() == table.len() && embedding.iter().flatten().all(|coordinate| coordinate.is_finite()));
        assert!(report["kld"].as_f64().unwrap() > -1e-3, "{}", report["kld"]);
        (embedding, report)
    }
}

fn compute_distance(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum::<f64>().sqrt()
}

fn find_nearest_neighbours(table: &Table, row: usize, k: usize) -> Vec<usize> {
    let mut others: Vec<_> = (0..table.len()).filter(|&other| other != row).collect();
    others.sort_by_cached_key(|&other| compute_distance(&table[row], &table[other]).to_bits());
    others.truncate(k);
    others
}

/// Returns the mean of `score` over a strided sample of about 200 rows.
fn average_over_rows(row_count: usize, score: impl Fn(usize) -> f64) -> f64 {
    let sample = (0..row_count).step_by((row_count / 200) | 1);
    sample.clone().map(score).sum::<f64>() / sample.count() as f64
}

/// Returns the kNN recall for k = 30: the mean fraction of a row's input neighbours that the embedding preserves.
fn compute_recall(table: &Table, embedding: &Table) -> f64 {
    average_over_rows(table.len(), |row| {
        let (expected, actual) = (find_nearest_neighbours(table, row, 30), find_nearest_neighbours(embedding, row, 30));
        actual.iter().filter(|row| expected.contains(row)).count() as f64 / 30.0
    })
}

/// Returns the fraction of rows whose nearest neighbour in `embedding` has the same label, `row % group_count`.
fn compute_purity(embedding: &Table, group_count: usize) -> f64 {
    average_over_rows(embedding.len(), |row| {
        f64::from(find_nearest_neighbours(embedding, row, 1)[0] % group_count == row % group_count)
    })
}
