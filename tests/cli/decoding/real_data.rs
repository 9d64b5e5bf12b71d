//! Comparisons with published calls on real tissue and with the original program's golden outputs.

use std::fs;

use ndarray::{Ix1, Ix2, Ix3};
use spotsne_formats::npy;

use super::DECODE_ARGS;
use super::spot_tables::{compute_count_correlation, compute_f1, parse_rows};
use crate::support::{TestDirectory, locate_test_data, run_expect_success};

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn mouse_brain_calls_match_published_calls() {
    let (directory, data) = (TestDirectory::new(), locate_test_data("data/iss/postcode-mouse-brain"));
    run_expect_success(directory.build_command("decode -o out --no-register").arg(data.join("experiment.toml")));
    let mut expected = parse_rows(&directory.read_text(data.join("postcode_calls.csv")));
    expected.retain(|row| {
        !["background", "infeasible", "nan", ""].contains(&row.get_gene()) && row.get_number("probability") > 0.7
    });
    let actual = parse_rows(&directory.read_text("out/spots.csv"));
    let scores = (compute_f1(&expected, &actual), compute_count_correlation(&expected, &actual));
    assert!(scores.0 >= 0.65 && scores.1 >= 0.985, "{scores:?}");

    // The reference calibration is that of the original method.
    run_expect_success(
        directory.build_command("decode -o out --original --no-register").arg(data.join("experiment.toml")),
    );
    let (actual, expected) =
        (directory.read_json("out/calibration.json"), directory.read_json(data.join("calibration.json")));
    for channel in 0..4 {
        let compute_ratio = |get_value: &dyn Fn(&serde_json::Value) -> &serde_json::Value| {
            get_value(&actual).as_f64().unwrap() / get_value(&expected).as_f64().unwrap()
        };
        assert!((compute_ratio(&|calibration| &calibration["channel_norm"][channel]) - 1.0).abs() < 0.01);
        assert!(
            (compute_ratio(&|calibration| &calibration["bleed_matrix_dye_by_channel"][channel][channel]) - 1.0).abs()
                < 0.02
        );
    }
}

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn golden_patches_match_original_program() {
    let directory = TestDirectory::new();
    let bleed_7x7 = directory.read_array::<Ix2>(locate_test_data("data/iss/coppafish-calibration/bleed_matrix.npy"));
    let bleed_7x7: Vec<Vec<f64>> = bleed_7x7.outer_iter().map(|dye| dye.iter().copied().collect()).collect();
    let bleed_4x4 = &directory.read_json(locate_test_data("data/iss/postcode-mouse-brain/calibration.json"))["bleed_matrix_dye_by_channel"];
    for (case, tile_size, channel_count, bleed) in
        [("patch_7x7", 21, 7, &bleed_7x7.into()), ("patch_4x4", 64, 4, bleed_4x4)]
    {
        let case = locate_test_data("data/omp-golden").join(case);
        let colours: Vec<f64> = directory.read_array::<Ix3>(case.join("colors.npy")).into_iter().collect();
        directory
            .write_file("tile.npy", npy::encode_array(&[tile_size, tile_size, channel_count, channel_count], &colours));
        directory.write_file("codebook.txt", directory.read_bytes(case.join("codebook.txt")));
        directory.write_file(
            "experiment.toml",
            "codebook = 'codebook.txt'\naxes = 'yxrc'\nfiltered = true\n[[tiles]]\npath = 'tile.npy'",
        );
        let calibration =
            serde_json::json!({"channel_norm": vec![1; channel_count as usize], "bleed_matrix_dye_by_channel": bleed});
        directory.write_file("given.json", calibration.to_string());
        let flags = "--original --no-register --min-brightness -1000 --calibration given.json -o out --gene-efficiency";
        run_expect_success(
            directory.build_command(&format!("{DECODE_ARGS} {flags}")).arg(case.join("gene_efficiency.npy")),
        );

        let (actual_spots, expected_spots) = (
            parse_rows(&directory.read_text("out/candidates.csv")),
            parse_rows(&directory.read_text(case.join("spots.csv"))),
        );
        assert_eq!(actual_spots.len(), expected_spots.len());
        for expected in expected_spots {
            let spot = actual_spots
                .iter()
                .find(|spot| spot.get_gene() == expected.get_gene() && spot.compute_distance(&expected) == 0.0)
                .unwrap();
            let same_name_columns = ["near", "ring", "passes", "intensity", "score"].map(|column| (column, column));
            for (actual_column, column) in
                same_name_columns.into_iter().chain([("coefficient", "coef"), ("called", "passes")])
            {
                assert!(
                    (spot.get_number(actual_column) - expected.get_number(column)).abs() < 1e-3,
                    "{column} of {}",
                    spot.get_gene()
                );
            }
        }
    }
}

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn fit_matches_every_golden_case() {
    let cases = fs::read_dir(locate_test_data("data/omp-golden")).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = cases.filter(|path| path.is_dir()).collect();
    assert!(cases.len() >= 8);
    for case in cases {
        let directory = TestDirectory::new();
        let mut command = directory.build_command("fit -o .");
        for input in ["colors.npy", "bled_codes.npy", "gene_efficiency.npy", "params.json"] {
            command.arg(format!("--{}", input.split('.').next().unwrap().replace('_', "-"))).arg(case.join(input));
        }
        run_expect_success(&mut command);
        let checks_every_spot = directory.read_json(case.join("params.json"))["check_every_spot"] == true;
        let margins = directory.read_array::<Ix1>(case.join("margin.npy"));
        for (name, tolerance, is_sparse) in [("gene_coefs.npy", 1e-4, true), ("background_coefs.npy", 1e-5, false)] {
            let (actual, expected) = (directory.read_array::<Ix2>(name), directory.read_array::<Ix2>(case.join(name)));
            assert_eq!(actual.dim(), expected.dim());
            for spot in (0..actual.nrows()).filter(|&spot| !is_sparse || checks_every_spot || margins[spot] >= 1e-4) {
                let scale = expected.row(spot).fold(1.0, |max: f64, value| max.max(value.abs()));
                let is_within_tolerance = |(a, b): (&f64, &f64)| {
                    (a - b).abs() <= tolerance * scale && (!is_sparse || (*a == 0.0) == (*b == 0.0))
                };
                assert!(
                    actual.row(spot).iter().zip(expected.row(spot)).all(is_within_tolerance),
                    "{case:?}: spot {spot} of {name}"
                );
            }
        }
    }
}
