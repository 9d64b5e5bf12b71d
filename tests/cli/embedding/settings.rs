//! The effect and validation of each embed option.

use super::{
    CLUSTER_COUNT, average_over_rows, compute_distance, compute_purity, compute_recall, find_nearest_neighbours,
    generate_clusters,
};
use crate::support::TestDirectory;

#[test]
fn embedding_separates_clusters_and_reports_convergence_in_each_dimension() {
    let (directory, table) = (TestDirectory::new(), generate_clusters(3000, 12));
    assert!(compute_recall(&table, &directory.run_embed(&table, "--iterations 0").0) < 0.15);
    let mut previous_recall = 0.1;
    for dims in 1..=3 {
        let (embedding, report) = directory.run_embed(&table, &format!("--dims {dims} --weakest-edge 0"));
        assert!(
            embedding[0].len() == dims
                && compute_purity(&embedding, CLUSTER_COUNT) > 0.98
                && compute_recall(&table, &embedding) > previous_recall
        );
        previous_recall = compute_recall(&table, &embedding);
        assert!(report["exaggeration_ended_because"].as_str().unwrap().contains("peaked"));
        assert!(report["stopped_because"].as_str().unwrap().contains("settled"));
        let last = report["kld_trace"].as_array().unwrap().last().unwrap();
        assert_eq!((&last["iteration"], report["rows"].as_u64()), (&report["iterations"], Some(3000)));
        assert!((last["kld"].as_f64().unwrap() - report["kld"].as_f64().unwrap()).abs() < 1e-3);
    }
}

#[test]
fn saved_neighbours_are_sorted_by_distance_and_match_reported_recall() {
    let (directory, table) = (TestDirectory::new(), generate_clusters(24_000, 12));
    let (_, report) = directory.run_embed(&table, "--iterations 0 --save-neighbours neighbours.npy");
    let saved = directory.read_table("neighbours.npy");
    let actual_recall = average_over_rows(table.len(), |row| {
        let distances: Vec<_> =
            saved[row].iter().map(|&other| compute_distance(&table[row], &table[other as usize])).collect();
        assert!(distances.len() == 90 && distances.is_sorted_by(|near, far| *near <= far * 1.0001));
        let exact_neighbours = find_nearest_neighbours(&table, row, 90);
        saved[row].iter().filter(|&&other| exact_neighbours.contains(&(other as usize))).count() as f64 / 90.0
    });
    assert!(
        actual_recall > 0.95 && (report["neighbour_recall"].as_f64().unwrap() - actual_recall).abs() < 0.02,
        "{actual_recall}"
    );
}

#[test]
fn pca_reduces_high_dimensional_input_unless_disabled() {
    let (directory, table) = (TestDirectory::new(), generate_clusters(600, 400));
    for (flags, components) in [("", 128), ("--components 0", 400), ("--components 5", 5)] {
        let (embedding, report) = directory.run_embed(&table, flags);
        assert_eq!(
            (report["settings"]["components"].as_u64(), compute_purity(&embedding, CLUSTER_COUNT)),
            (Some(components), 1.0)
        );
    }
}

#[test]
fn component_count_is_at_most_the_row_count() {
    let (directory, table) = (TestDirectory::new(), generate_clusters(20, 3000));
    for (flags, expected) in [("", 20), ("--components 50", 20), ("--components 5", 5), ("--components 0", 3000)] {
        let (embedding, report) = directory.run_embed(&table, flags);
        assert_eq!(report["settings"]["components"], expected, "{flags}");
        assert_eq!(compute_purity(&embedding, CLUSTER_COUNT), 1.0, "{flags}");
    }
}

#[test]
fn flags_override_the_momentum_and_the_exaggeration_decay() {
    let (directory, table) = (TestDirectory::new(), generate_clusters(300, 6));
    let (default_embedding, _) = directory.run_embed(&table, "");
    let (embedding, report) = directory.run_embed(&table, "--momentum 0.5");
    assert_eq!(report["settings"]["late"]["momentum"], 0.5);
    assert_ne!(embedding, default_embedding);
    let (embedding, report) = directory.run_embed(&table, "--exaggeration-decay 40");
    assert_eq!(report["settings"]["easing"]["iterations"], 40);
    assert_ne!(embedding, default_embedding);
}

#[test]
fn report_keeps_the_public_keys_of_the_settings() {
    let (_, report) = TestDirectory::new().run_embed(&generate_clusters(300, 6), "--exaggeration-decay 5");
    let keys = "seed dims perplexity neighbours components neighbour_recall weakest_edge theta exaggeration \
                start/principal start/noise early/learning_rate early/momentum early/longest_step late/longest_step \
                easing/factor easing/iterations growth/rate growth/iterations most_iterations exaggeration_iterations \
                schedule/pollrate_ee schedule/pollrate_run schedule/buffer_ee schedule/ee_switch_buffer \
                schedule/buffer_run schedule/optsne_end schedule/n_iter tell_every";
    for key in keys.split_whitespace() {
        assert!(report.pointer(&format!("/settings/{key}")).is_some(), "missing settings/{key}");
    }
}

#[test]
fn init_is_used_and_its_shape_is_validated() {
    let (directory, table, initial_embedding) =
        (TestDirectory::new(), generate_clusters(5000, 6), generate_clusters(5000, 2));
    directory.write_table("start.npy", &initial_embedding);
    assert_eq!(directory.run_embed(&table, "--init start.npy --iterations 0").0, initial_embedding);
    directory.assert_error_contains("embed table.npy -o map.csv --init start.npy --dims 3", "init has shape (5000, 2)");
}

#[test]
fn seed_changes_embedding() {
    let (directory, table) = (TestDirectory::new(), generate_clusters(300, 6));
    assert_ne!(directory.run_embed(&table, "--seed 1").0, directory.run_embed(&table, "--seed 2").0);
}

#[test]
fn out_of_range_error_names_the_option() {
    let directory = TestDirectory::new();
    directory.write_table("table.npy", &generate_clusters(300, 6));
    for (flags, expected) in [
        ("--dims 4", "dims must be in [1, 3], got 4"),
        ("--perplexity 0", "perplexity"),
        ("--perplexity NaN", "perplexity"),
        ("--perplexity 1e9", "perplexity"),
        ("--momentum 1", "momentum"),
        ("--theta 2", "theta"),
        ("--learning-rate inf", "learning_rate"),
        ("--pollrate-run 0", "pollrate_run"),
    ] {
        directory.assert_error_contains(&format!("embed table.npy -o map.csv {flags}"), expected);
    }
    assert!(!directory.get_path("map.csv").exists());
}
