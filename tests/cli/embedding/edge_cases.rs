//! Degenerate and extreme inputs.

use super::{
    CLUSTER_COUNT, average_over_rows, compute_distance, compute_purity, compute_recall, generate_clusters,
    generate_table,
};
use crate::support::TestDirectory;

#[test]
fn small_row_count_clamps_perplexity_with_notice() {
    let directory = TestDirectory::new();
    for row_count in [2, 3, 4, 31, 90, 91] {
        let (embedding, report) = directory.run_embed(&generate_clusters(row_count, 6), "");
        assert_eq!(report["settings"]["perplexity"], (row_count - 1) as f64 / 3.0);
        assert!(compute_distance(&embedding[0], &embedding[1]) > 1e-3, "{row_count} rows: {embedding:?}");
        assert!(row_count < 31 || compute_purity(&embedding, CLUSTER_COUNT) == 1.0);
        assert_eq!(
            directory.run_expect_success("embed table.npy -o map.npy").stderr.contains("perplexity is lowered"),
            row_count < 91
        );
    }
}

#[test]
fn single_row_embeds_at_origin_and_empty_table_is_rejected() {
    let directory = TestDirectory::new();
    assert!(compute_distance(&directory.run_embed(&generate_clusters(1, 6), "").0[0], &[0.0, 0.0]) < 1e-6);
    directory.write_table("empty.npy", &Vec::new());
    directory.assert_error_contains("embed empty.npy -o map.csv", "no rows");
}

#[test]
fn noise_input_ends_exaggeration_and_does_not_collapse() {
    let directory = TestDirectory::new();
    for noise in [
        generate_table(100, 10, |_, _, random| random.normal()),
        generate_table(500, 300, |_, _, random| random.uniform()),
    ] {
        let (embedding, report) = directory.run_embed(&noise, "");
        assert!(report["exaggeration_iterations"].as_u64().unwrap() + 50 < report["iterations"].as_u64().unwrap());
        assert!(average_over_rows(embedding.len(), |row| compute_distance(&embedding[row], &[0.0, 0.0])) > 1.0);
        assert!(compute_recall(&noise, &embedding) > 1.5 * 30.0 / noise.len() as f64);
    }
}

#[test]
fn zero_rows_form_one_cluster_in_bounded_memory() {
    let half_zeros =
        generate_table(200_000, 4, |row, _, random| if row % 2 == 0 { 0.0 } else { 3.0 + random.normal() });
    let (embedding, _) = TestDirectory::new().run_embed(&half_zeros, "--iterations 120 --memory 600M");
    assert!(compute_purity(&embedding, 2) > 0.98);
}

#[test]
fn constant_table_is_rejected() {
    let directory = TestDirectory::new();
    directory.write_table("flat.npy", &generate_table(5000, 3, |_, _, _| 7.5));
    directory.assert_error_contains("embed flat.npy -o map.csv", "every row of the table is the same");
}

#[test]
fn rank_deficient_tables_preserve_neighbours() {
    let mut with_constant = generate_clusters(1500, 7);
    with_constant.iter_mut().for_each(|row| row[6] = 1e6);
    assert_eq!(compute_purity(&TestDirectory::new().run_embed(&with_constant, "").0, CLUSTER_COUNT), 1.0);

    let column = generate_table(1500, 1, |_, _, random| random.normal());
    let rank_one = column.iter().map(|row| vec![row[0], -2.0 * row[0], 0.5 * row[0]]).collect();
    for line in [column, rank_one] {
        assert!(compute_recall(&line, &TestDirectory::new().run_embed(&line, "").0) > 0.85);
    }
}

#[test]
fn recall_is_invariant_to_scale_translation_and_outlier() {
    let (directory, baseline) = (TestDirectory::new(), generate_clusters(1500, 6));
    let transform_values =
        |transform: fn(f32) -> f32| baseline.iter().map(|row| row.iter().copied().map(transform).collect()).collect();
    let (embedding, _) = directory.run_embed(&baseline, "");
    assert_eq!(directory.run_embed(&transform_values(|value| value * 2f32.powi(-60)), "").0, embedding);

    let mut with_outlier = baseline.clone();
    with_outlier[1].fill(1e30);
    for table in [transform_values(|value| value * 3e20), transform_values(|value| value + 1e4), with_outlier] {
        assert!(
            compute_recall(&baseline, &directory.run_embed(&table, "").0)
                > compute_recall(&baseline, &embedding) - 0.02
        );
    }
}

#[test]
fn embedding_is_stable_over_5000_iterations() {
    let (embedding, report) =
        TestDirectory::new().run_embed(&generate_clusters(600, 6), "--iterations 5000 --exaggeration-iterations 50");
    assert_eq!((report["iterations"].as_u64(), compute_purity(&embedding, CLUSTER_COUNT)), (Some(5000), 1.0));
}
