//! Compatibility with the command line of the original opt-SNE script.

use super::{CLUSTER_COUNT, compute_purity, generate_clusters};
use crate::support::TestDirectory;

fn write_input_csv() -> TestDirectory {
    let format_line = |row: &Vec<f32>| row.iter().map(f32::to_string).collect::<Vec<_>>().join(",") + "\n";
    let directory = TestDirectory::new();
    directory.write_file(
        "data.csv",
        format!("a,b,c,d,e,f\n{}", generate_clusters(600, 6).iter().map(format_line).collect::<String>()),
    );
    directory
}

#[test]
fn default_runs_classic_tsne_schedule() {
    let directory = write_input_csv();
    let stderr = directory.run_expect_success("optsne --data data.csv --report run.json").stderr;
    let (embedding, report) = (directory.read_text_table("tsne_results.csv"), directory.read_json("run.json"));
    assert_eq!((embedding.len(), embedding[0].len(), compute_purity(&embedding, CLUSTER_COUNT)), (600, 2, 1.0));
    assert_eq!((report["exaggeration_iterations"].as_u64(), report["iterations"].as_u64()), (Some(250), Some(1000)));
    assert_eq!(report["settings"]["late"]["learning_rate"], 200.0);
    assert!(stderr.contains("iteration 975: KLD") && !stderr.contains("iteration 970: KLD"), "{stderr}");
}

#[test]
fn optsne_flag_selects_learning_rate_and_phase_lengths() {
    let directory = write_input_csv();
    let flags = "--n_threads -2 --n_components 3 --learning_rate -1 --n_iter_early_exag 7 --perp=20 --theta 0.4 \
                 --early_exaggeration 6 --optsne_end 1000 --n_obs 480 --seed 3 --verbose 0 --outfile out.txt";
    assert_eq!(
        directory.run_expect_success(&format!("optsne --optsne --data data.csv --report run.json {flags}")).stderr,
        ""
    );
    let (embedding, report) = (directory.read_text_table("out.txt"), directory.read_json("run.json"));
    assert_eq!((embedding.len(), embedding[0].len(), compute_purity(&embedding, CLUSTER_COUNT)), (480, 3, 1.0));
    assert_eq!(report["settings"]["late"]["learning_rate"], 80.0);
    assert!(report["exaggeration_iterations"].as_u64() > Some(15) && report["iterations"].as_u64().unwrap() < 1000);
}

#[test]
fn divergence_fails_without_writing_output() {
    let directory = write_input_csv();
    let stderr = directory.run_expect_failure(
        "optsne --data data.csv --learning_rate 1e12 --early_exaggeration 1000 --perp 1 --n_components 1",
    );
    assert!(
        stderr.contains("gradient descent diverged") && !directory.get_path("tsne_results.csv").exists(),
        "{stderr}"
    );
}
