//! The kNN search, the perplexity calibration and the symmetrisation.

use std::collections::{HashMap, HashSet};

use spotsne_tsne::affinity::clamp_perplexity;
use spotsne_tsne::rows::RowMatrix;

use crate::pipeline::{BlockedTable, generate_clusters};
use crate::reference;

/// Returns the recall measured on every 29th row, and the recall that the search reports.
fn measure_recall(table: &RowMatrix, target_recall: f64) -> (f64, f64) {
    let blocked = BlockedTable::new(table, 3000);
    let (found, reported) = blocked.search_neighbours(90, target_recall);
    let (mut true_count, mut all) = (0, 0);
    for (found, rows) in found.iter().zip(&blocked.blocks) {
        for row in rows.clone().step_by(29) {
            let radius = reference::find_neighbours(&blocked.table, row, 90)[89].1;
            let others: HashSet<_> =
                found.get_row(row - rows.start).iter().map(|item| blocked.get_row_index(item.id)).collect();
            assert!(others.len() == 90 && !others.contains(&row));
            let distance = |other: usize| reference::squared_distance(blocked.table.row(row), blocked.table.row(other));
            true_count += others.iter().filter(|&&other| distance(other) <= radius * (1.0 + 1e-5)).count();
            all += 90;
        }
    }
    (true_count as f64 / all as f64, reported)
}

#[test]
fn exact_search_has_full_recall() {
    for width in [1, 5, 37] {
        assert_eq!(measure_recall(&generate_clusters(3500, width), 1.0), (1.0, 1.0), "{width} columns");
    }
}

#[test]
fn search_attains_and_reports_the_target_recall() {
    for target_recall in [0.8, 0.96] {
        let (found, reported) = measure_recall(&generate_clusters(30_000, 12), target_recall);
        assert!(
            (found - target_recall).abs() < 0.03 && (found - reported).abs() < 0.02,
            "{target_recall}: {found}, {reported}"
        );
    }
}

#[test]
fn outlier_does_not_reduce_recall() {
    let mut table = generate_clusters(2000, 10);
    table.values[10..20].fill(1e9);
    assert!(measure_recall(&table, 1.0).0 > 0.999);
}

#[test]
fn each_row_attains_the_perplexity() {
    for perplexity in [2.5, 30.0, 120.0] {
        let blocked = BlockedTable::new(&generate_clusters(900, 10), 400);
        for (edges, rows) in blocked.compute_affinities(perplexity).iter().zip(&blocked.blocks) {
            let mut affinities = vec![Vec::new(); rows.len()];
            edges.items.iter().for_each(|edge| affinities[usize::from(edge.from)].push(f64::from(edge.affinity)));
            for affinities in affinities {
                assert!((affinities.iter().sum::<f64>() - 1.0).abs() < 1e-6);
                assert!((reference::compute_entropy(affinities) - perplexity.ln()).abs() < 1e-5);
            }
        }
    }
}

#[test]
fn matrix_is_symmetric_and_matches_the_reference_above_the_prune_threshold() {
    let blocked = BlockedTable::new(&generate_clusters(1200, 10), 550);
    let (joint, edges) = (reference::compute_joint_affinities(&blocked.table, 30.0), blocked.compute_affinities(30.0));
    for prune_threshold in [0.0, 0.002] {
        let mut weights = HashMap::new();
        for (matrix, rows) in blocked.build_matrices(&edges, prune_threshold).0.iter().zip(&blocked.blocks) {
            for (row, target, weight) in matrix.list_edges() {
                assert_eq!(weights.insert((rows.start + row, blocked.get_row_index(target)), weight), None);
            }
        }
        assert!(
            weights
                .iter()
                .all(|(&(i, j), weight)| weights.get(&(j, i)) == Some(weight) && *weight > 0.999 * prune_threshold)
        );
        let mut mismatch_count = 0;
        for (i, row) in joint.iter().enumerate() {
            for (j, exact) in
                row.iter().map(|p| p * 1200.0).enumerate().filter(|item| item.1 > 1.01 * f64::from(prune_threshold))
            {
                let found = weights.get(&(i, j)).map_or(0.0, |&weight| f64::from(weight));
                mismatch_count += usize::from((found - exact).abs() > 1e-3 * exact + 1e-8);
            }
        }
        // One row's 90th and 91st neighbours are too close for f32 to tell apart.
        assert!(mismatch_count <= 4, "{mismatch_count} edges differ from the reference");
    }
}

#[test]
fn duplicate_rows_have_uniform_affinities_and_no_hubs() {
    let table = generate_clusters(8, 6).select_rows((0..6000).map(|row| row % 2));
    let blocked = BlockedTable::new(&table, 2000);
    let mut in_degrees = vec![0; table.len()];
    for edges in blocked.compute_affinities(30.0) {
        for (edges, rows) in edges.iter().zip(&blocked.blocks) {
            assert!(edges.iter().all(|edge| (edge.affinity - 1.0 / 90.0).abs() < 1e-6));
            edges.iter().for_each(|edge| in_degrees[rows.start + usize::from(edge.to)] += 1);
        }
    }
    assert!(in_degrees.iter().all(|&count| count < 450), "{:?}", in_degrees.iter().max());
}

#[test]
fn perplexity_is_clamped_on_small_tables() {
    assert_eq!(
        [1, 4, 90, 91].map(|rows| clamp_perplexity(30.0, rows)),
        [(0.0, 0), (1.0, 3), (89.0 / 3.0, 89), (30.0, 90)]
    );
}
