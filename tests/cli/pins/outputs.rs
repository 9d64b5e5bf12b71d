//! The hash of every output of every job, and the keys of its `run.json`.
//!
//! Only a deliberate change to the numerics or to a format may change a hash. Raise `PROTOCOL` with it. Some
//! formats record the version of spotsne, so a release changes their hashes too.

use std::fs;

use serde_json::Value;
use spotsne_formats::npy;
use spotsne_simd::random::Random;
use spotsne_simulate::{Misalignment, TissueParams};
use xxhash_rust::xxh3::xxh3_64;

use super::assert_pinned;
use crate::support::TestDirectory;
use crate::support::fixtures::write_synthetic_experiment;

/// Runs each `(name, command)`, which writes to the directory `name`, and compares the results with the pins of `group`.
#[track_caller]
fn assert_jobs_pinned(directory: &TestDirectory, group: &str, jobs: &[(&str, &str)]) {
    let (mut hashes, mut keys) = (Vec::new(), Vec::new());
    for (name, command) in jobs {
        fs::create_dir(directory.get_path(name)).unwrap();
        directory.run_expect_success(&format!("{command} --report run.json"));
        let files = directory.read_files(name);
        assert!(!files.is_empty(), "{command} wrote nothing to {name}");
        hashes.extend(files.iter().map(|(file, bytes)| format!("{name}/{file} {:016x}", xxh3_64(bytes))));
        list_keys(&format!("{}: ", command.split(' ').next().unwrap()), &directory.read_json("run.json"), &mut keys);
    }
    assert_pinned(&format!("{group}_outputs"), hashes);
    assert_pinned(&format!("{group}_report_keys"), keys);
}

fn list_keys(prefix: &str, value: &Value, keys: &mut Vec<String>) {
    for (key, value) in value.as_object().into_iter().flatten() {
        keys.push(format!("{prefix}{key}"));
        list_keys(&format!("{prefix}{key}."), value, keys);
    }
    value.as_array().into_iter().flatten().for_each(|item| list_keys(prefix, item, keys));
}

#[test]
fn decode_threshold_explain_and_cells_match_pins() {
    let directory = TestDirectory::new();
    write_synthetic_experiment(&directory, "plane", TissueParams { tile_size: 128, ..TissueParams::default() });
    write_synthetic_experiment(
        &directory,
        "stack",
        TissueParams { tile_size: 64, plane_count: 3, ..TissueParams::default() },
    );
    let misalignment = Misalignment {
        shift: 5.0,
        rotation_degrees: 0.5,
        warp: 1.0,
        z_shift: 0.8,
        chromatic_shift: 1.0,
        origin_error: 6.0,
    };
    let raw_params = TissueParams {
        tile_size: 144,
        plane_count: 3,
        round_count: 4,
        overlap: 0.25,
        misalignment,
        ..TissueParams::default()
    };
    write_synthetic_experiment(&directory, "raw", raw_params);
    let jobs = [
        ("registered", "decode raw/experiment.toml -o registered"),
        ("default", "decode plane/experiment.toml -o default --parquet"),
        ("original", "decode plane/experiment.toml -o original --original"),
        ("3d", "decode stack/experiment.toml -o 3d --learn-efficiency --decoys 5 --seed 3 --max-genes 3"),
        ("reused", "decode stack/experiment.toml -o reused --calibration 3d/calibration.json --min-brightness 0.05"),
        ("rate", "threshold default -o rate --false-call-rate 0.2 --min-neighbours 6 --parquet"),
        ("quality", "threshold 3d -o quality --min-quality 12.5 --min-score 0.5 --min-intensity 0.01"),
        ("spot", "explain plane/experiment.toml --at 60,70 -o spot/spot.png"),
        ("csv", "cells default/spots.csv --labels plane/labels.npy -o csv/cells.csv"),
        ("h5ad", "cells default/spots.csv --labels plane/labels.npy -o h5ad/cells.h5ad --origin 2,-3 --pixel-size 1.5"),
    ];
    assert_jobs_pinned(&directory, "decode", &jobs);
}

#[test]
fn fit_matches_pins() {
    let (directory, mut random) = (TestDirectory::new(), Random::new(5, 0));
    for (name, shape) in [("colors", &[3000, 5, 4][..]), ("codes", &[20, 5, 4]), ("efficiency", &[20, 5])] {
        let values: Vec<f32> = (0..shape.iter().product::<u64>()).map(|_| random.normal().abs() as f32).collect();
        directory.write_file(format!("{name}.npy"), npy::encode_array(shape, &values));
    }
    directory.write_file("params.json", r#"{"threshold_factor": 0.02, "weight_power": 0.5, "max_genes": 2}"#);
    let fit = "fit --colors colors.npy --bled-codes codes.npy";
    let tuned = format!("{fit} -o tuned --gene-efficiency efficiency.npy --params params.json --max-genes 4");
    assert_jobs_pinned(&directory, "fit", &[("default", &format!("{fit} -o default")), ("tuned", &tuned)]);
}

/// Generates rows on a noisy spiral, with an id and a category. Every 50th row duplicates the values of row 0.
fn generate_spiral_csv(row_count: usize) -> String {
    let mut random = Random::new(7, 0);
    let rows = (0..row_count).map(|row| {
        let angle = 12.0 * row as f64 / row_count as f64;
        let [x, y, z] =
            [angle * libm::cos(angle), angle * libm::sin(angle), 0.0].map(|value| value + 0.05 * random.normal());
        let values = if row % 50 == 0 { "0.000,0.000,0.000".to_owned() } else { format!("{x:.3},{y:.3},{z:.3}") };
        format!("cell{row},{},{values}\n", ["inner", "outer"][2 * row / row_count])
    });
    "id,kind,a,b,c\n".to_owned() + &rows.collect::<String>()
}

#[test]
fn embed_and_optsne_match_pins() {
    let directory = TestDirectory::new();
    directory.write_file("small.csv", generate_spiral_csv(400));
    directory.write_file("large.csv", generate_spiral_csv(9000));
    directory.write_file("labels.txt", (0..400).map(|row| format!("group{}\n", row % 3)).collect::<String>());
    let numbers = generate_spiral_csv(300)
        .lines()
        .map(|line| line.splitn(3, ',').last().unwrap().to_owned() + "\n")
        .collect::<String>();
    directory.write_file("numbers.csv", numbers);
    let jobs = [
        ("csv", "embed small.csv -o csv/map.csv --label kind --plot csv/map.png --save-neighbours csv/knn.npy"),
        ("tsv", "embed small.csv -o tsv/map.tsv.gz --labels labels.txt --dims 3 --iterations 40 --metric cosine"),
        ("npy", "embed small.csv large.csv -o npy/map.npy --sample 500 --in-proportion --seed 4 --iterations 40"),
        ("fcs", "embed small.csv -o fcs/map.fcs --label kind --init-method pca --no-link-duplicates --iterations 40"),
        ("h5ad", "embed small.csv -o h5ad/map.h5ad --init csv/map.csv --arcsinh 5 --iterations 40"),
        ("parquet", "embed small.csv -o parquet/map.parquet --keep a --components 2 --momentum 0.7 --iterations 90"),
        ("fcs_copy", "embed fcs/map.fcs -o fcs_copy/map.fcs --columns tsne1,tsne2 --dims 1 --iterations 40"),
        ("h5ad_copy", "embed h5ad/map.h5ad -o h5ad_copy/map.h5ad --iterations 40"),
        ("blocks", "embed large.csv -o blocks/map.csv --perplexity 8 --iterations 60 --save-neighbours blocks/knn.npy"),
        ("optsne", "optsne --data numbers.csv --optsne --outfile optsne/map.csv"),
        ("fixed", "optsne --data numbers.csv --n_obs 200 --n_iter 60 --n_iter_early_exag 20 --outfile fixed/map.csv"),
    ];
    assert_jobs_pinned(&directory, "embed", &jobs);
}
