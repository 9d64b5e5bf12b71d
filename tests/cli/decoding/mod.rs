//! `spotsne decode`, `threshold`, `explain` and `fit`.

mod artefacts;
mod codebooks;
mod edge_cases;
mod fit;
mod quality_control;
mod real_data;
mod registration;
mod scene;
mod simulated;
mod spot_tables;

use spot_tables::{compute_f1, parse_rows};
use spotsne_simulate::TissueParams;

use crate::support::TestDirectory;
use crate::support::fixtures::write_synthetic_experiment;

const DECODE_ARGS: &str = "decode experiment.toml";

fn simulate_experiment(params: TissueParams) -> TestDirectory {
    let directory = TestDirectory::new();
    write_synthetic_experiment(&directory, "", params);
    directory
}

fn create_small_params() -> TissueParams {
    TissueParams { tile_size: 160, ..TissueParams::default() }
}

fn score_against_truth(directory: &TestDirectory, output_directory: &str) -> f64 {
    compute_f1(
        &parse_rows(&directory.read_text("truth.csv")),
        &parse_rows(&directory.read_text(format!("{output_directory}/spots.csv"))),
    )
}
