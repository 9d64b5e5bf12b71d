//! `embed --leiden`.

use std::collections::{BTreeMap, BTreeSet};

use ndarray::Ix1;

use super::{Table, generate_table};
use crate::support::{TestDirectory, locate_test_data};

/// Each node's neighbours, with their weights.
type Graph = Vec<BTreeMap<usize, f64>>;

impl TestDirectory {
    pub(super) fn read_clusters(&self, stem: &str) -> Vec<usize> {
        self.read_array::<Ix1>(format!("{stem}.leiden.npy")).iter().map(|&cluster| cluster as usize).collect()
    }

    /// Returns the clusters and their report. Asserts that they are numbered from 0 by descending size.
    fn run_leiden(&self, table: &Table, flags: &str) -> (Vec<usize>, serde_json::Value) {
        let (_, report) = self.run_embed(table, &format!("--leiden --iterations 1 {flags}"));
        let clusters = self.read_clusters("map");
        let mut sizes = vec![0; report["clusters"]["count"].as_u64().unwrap() as usize];
        clusters.iter().for_each(|&cluster| sizes[cluster] += 1);
        assert!(sizes.iter().rev().is_sorted() && !sizes.contains(&0), "{sizes:?}");
        (clusters, report["clusters"].clone())
    }

    /// The union of the edges to each row's 30 nearest neighbours in neighbours.npy.
    fn read_graph(&self) -> Graph {
        let neighbours = self.read_table("neighbours.npy");
        let mut graph = vec![BTreeMap::new(); neighbours.len()];
        for (row, targets) in neighbours.iter().enumerate() {
            for target in targets.iter().take(30).map(|&target| target as usize) {
                graph[row].insert(target, 1.0);
                graph[target].insert(row, 1.0);
            }
        }
        graph
    }
}

fn aggregate_graph(graph: &Graph, labels: &[usize]) -> Graph {
    let mut aggregate = vec![BTreeMap::new(); graph.len()];
    for (edges, &label) in graph.iter().zip(labels) {
        edges.iter().for_each(|(&target, weight)| *aggregate[label].entry(labels[target]).or_default() += weight);
    }
    aggregate
}

fn compute_modularity(graph: &Graph, clusters: &[usize], resolution: f64) -> f64 {
    let total: f64 = graph.iter().flat_map(BTreeMap::values).sum();
    let compute_term = |(cluster, edges): (usize, &BTreeMap<usize, f64>)| {
        edges.get(&cluster).unwrap_or(&0.0) / total - resolution * (edges.values().sum::<f64>() / total).powi(2)
    };
    aggregate_graph(graph, clusters).iter().enumerate().map(compute_term).sum()
}

/// The modularity that the Louvain algorithm (Blondel et al. 2008) attains, with five sweeps at each level.
fn compute_louvain_modularity(graph: &Graph, resolution: f64) -> f64 {
    let degrees: Vec<f64> = graph.iter().map(|edges| edges.values().sum()).collect();
    let (mut labels, mut volumes, total) =
        (Vec::from_iter(0..graph.len()), degrees.clone(), degrees.iter().sum::<f64>());
    let initial_modularity = compute_modularity(graph, &labels, resolution);
    for node in (0..5).flat_map(|_| 0..graph.len()) {
        volumes[labels[node]] -= degrees[node];
        let mut gains = BTreeMap::from([(labels[node], 0.0)]);
        for (&target, weight) in graph[node].iter().filter(|(target, _)| **target != node) {
            *gains.entry(labels[target]).or_default() += weight;
        }
        gains.iter_mut().for_each(|(&label, gain)| *gain -= resolution * degrees[node] * volumes[label] / total);
        labels[node] = *gains.iter().max_by(|left, right| left.1.total_cmp(right.1)).unwrap().0;
        volumes[labels[node]] += degrees[node];
    }
    match compute_modularity(graph, &labels, resolution) > initial_modularity + 1e-9 {
        true => compute_louvain_modularity(&aggregate_graph(graph, &labels), resolution),
        false => initial_modularity,
    }
}

/// Counts the connected components of the edges within `clusters`.
fn count_components(graph: &Graph, clusters: &[usize]) -> usize {
    let (mut unvisited, mut count) = (BTreeSet::from_iter(0..graph.len()), 0);
    while let Some(root) = unvisited.pop_first() {
        let mut stack = vec![root];
        while let Some(node) = stack.pop() {
            stack.extend(graph[node].keys().filter(|&&it| clusters[it] == clusters[root] && unvisited.remove(&it)));
        }
        count += 1;
    }
    count
}

#[test]
fn leiden_recovers_separated_clusters_and_leaves_the_embedding_unchanged() {
    let directory = TestDirectory::new();
    let get_cluster = |row: usize| [3, 0, 1, 2, 0, 1, 0, 2, 1, 0][row % 10];
    let table = generate_table(600, 12, |row, column, random| {
        random.normal() + if column % 4 == get_cluster(row) { 8.0 } else { 0.0 }
    });
    assert_eq!(directory.run_leiden(&table, "").0, Vec::from_iter((0..600).map(get_cluster)));
    assert_eq!(directory.read_table("map.npy"), directory.run_embed(&table, "--iterations 1").0);
}

#[test]
fn sharded_leiden_is_connected_deterministic_and_as_modular_as_louvain() {
    let directory = TestDirectory::new();
    // Three blocks, whose boundaries are arbitrary in a table without clusters.
    let table = generate_table(4500, 3, |_, _, random| random.normal());
    for resolution in [1.0, 8.0] {
        let flags = format!("--perplexity 4 --resolution {resolution} --save-neighbours neighbours.npy");
        let (clusters, report) = directory.run_leiden(&table, &flags);
        let graph = directory.read_graph();
        let modularity = compute_modularity(&graph, &clusters, resolution);
        assert!((report["modularity"].as_f64().unwrap() - modularity).abs() < 1e-9, "{report}, {modularity}");
        assert!(modularity > compute_louvain_modularity(&graph, resolution), "{report}");
        assert_eq!(report["count"], count_components(&graph, &clusters));
        assert_eq!(directory.run_leiden(&table, &format!("{flags} --workers 2")).0, clusters);
    }
}

#[test]
fn leiden_uses_the_nearest_30_of_more_neighbours() {
    let directory = TestDirectory::new();
    let table = generate_table(500, 3, |_, _, random| random.normal());
    let (clusters, report) = directory.run_leiden(&table, "--save-neighbours neighbours.npy");
    let modularity = compute_modularity(&directory.read_graph(), &clusters, 1.0);
    assert!((report["modularity"].as_f64().unwrap() - modularity).abs() < 1e-9, "{report}, {modularity}");
}

#[test]
fn leiden_handles_tiny_tables_and_duplicates() {
    let directory = TestDirectory::new();
    for row_count in [1, 2, 5] {
        let table = generate_table(row_count, 2, |_, _, random| random.normal());
        assert_eq!(directory.run_leiden(&table, "").0, vec![0; row_count]);
    }
    let table = generate_table(900, 2, |row, _, _| f64::from(row % 3 == 0));
    let expected = Vec::from_iter((0..900).map(|row| usize::from(row % 3 == 0)));
    assert_eq!(directory.run_leiden(&table, "").0, expected);
}

#[test]
fn resolution_is_validated() {
    let directory = TestDirectory::new();
    directory.assert_error_contains("embed t.csv -o map.csv --resolution 2", "resolution requires leiden");
    directory.assert_error_contains("embed t.csv -o map.csv --leiden --resolution 0", "resolution must be in [");
}

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn bendall_clusters_are_as_modular_as_those_of_igraph() {
    let directory = TestDirectory::new();
    let table = directory.read_text_table(locate_test_data("data/bendall20k/bendall20k-data.csv"));
    let (clusters, _) = directory.run_leiden(&table, "--neighbour-recall 1 --save-neighbours neighbours.npy");
    // igraph 1.0 attains 0.825.
    assert!(compute_modularity(&directory.read_graph(), &clusters, 1.0) > 0.82);
}
