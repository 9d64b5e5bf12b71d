//! Embedding of a published mass cytometry data set.

use super::compute_recall;
use crate::support::file_bytes::is_png;
use crate::support::{TestDirectory, locate_test_data, run_expect_success};

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn bendall_data_attains_recall_bound_with_default_and_optsne_settings() {
    let (directory, data) = (TestDirectory::new(), locate_test_data("data/bendall20k/bendall20k-data.csv"));
    let table = directory.read_text_table(&data);
    run_expect_success(directory.build_command("embed -o map.csv --plot map.png --report run.json").arg(&data));
    assert!(directory.read_text("map.csv").starts_with("tsne1,tsne2") && is_png(&directory.read_bytes("map.png")));
    assert!(compute_recall(&table, &directory.read_text_table("map.csv")) > 0.3);

    run_expect_success(
        directory.build_command("optsne --optsne --n_threads 2 --report authors.json --data").arg(&data),
    );
    assert!(compute_recall(&table, &directory.read_text_table("tsne_results.csv")) > 0.29);
    // The original opt-SNE program ends early exaggeration at iteration 39.
    let (default_report, optsne_report) = (directory.read_json("run.json"), directory.read_json("authors.json"));
    assert!((33..=48).contains(&optsne_report["exaggeration_iterations"].as_u64().unwrap()));
    assert_eq!(optsne_report["stopped_because"], "the KLD had settled");
    assert!(default_report["kld"].as_f64().unwrap() < optsne_report["kld"].as_f64().unwrap());
}
