//! Decoding of synthetic tissue with ground-truth spots.

use spotsne_simulate::TissueParams;

use super::spot_tables::parse_rows;
use super::{DECODE_ARGS, create_small_params, score_against_truth, simulate_experiment};
use crate::support::file_bytes::is_png;
use crate::support::run_expect_success;

#[test]
fn decode_attains_f1_bound_for_each_chemistry() {
    // With few genes, spots of one gene often overlap and merge, which lowers the attainable F1.
    for (round_count, channel_count, gene_count, plane_count, min_f1) in
        [(6, 4, 32, 1, 0.88), (4, 4, 50, 1, 0.87), (10, 4, 1100, 1, 0.98), (7, 7, 73, 7, 0.94)]
    {
        let directory = simulate_experiment(TissueParams {
            round_count,
            channel_count,
            gene_count,
            plane_count,
            ..create_small_params()
        });
        directory.run_expect_success(&format!("{DECODE_ARGS} -o out --report run.json"));
        assert!(
            score_against_truth(&directory, "out") > min_f1,
            "{round_count} x {channel_count} x {plane_count}: {}",
            score_against_truth(&directory, "out")
        );

        let z = if plane_count > 1 { ",z_stack" } else { "" };
        let (spots, summary) = (directory.read_text("out/spots.csv"), directory.read_json("out/summary.json"));
        assert!(spots.starts_with(&format!("Gene,y,x{z},score,intensity,quality,tile\n")));
        let counts = parse_rows(&directory.read_text("out/gene_counts.csv"));
        let counted: f64 =
            counts.iter().filter(|row| row.get_number("decoy") == 0.0).map(|row| row.get_number("spots")).sum();
        assert!(summary["spots"] == parse_rows(&spots).len() && summary["spots"] == counted as u64);
        assert!(
            summary["false_call_rate"].is_f64() && directory.read_json("run.json")["pixels"].as_u64() > Some(10_000)
        );
    }
}

#[test]
fn decode_is_bit_identical_across_threads_workers_simd_and_strips() {
    for (plane_count, flags) in [(1, ""), (4, "--learn-efficiency")] {
        let directory =
            simulate_experiment(TissueParams { plane_count, tile_size: 96, gene_count: 8, ..create_small_params() });
        directory.run_expect_success(&format!("{DECODE_ARGS} {flags} -o first --threads 1"));
        let expected = directory.read_files("first");
        assert_eq!(expected.len(), 11);
        for (execution_flags, simd) in
            [("--threads 3 --strip-rows 11", "avx2"), ("--workers 2 --strip-rows 500", "scalar")]
        {
            run_expect_success(
                directory
                    .build_command(&format!("{DECODE_ARGS} {flags} -o again {execution_flags}"))
                    .env("SPOTSNE_SIMD", simd),
            );
            assert!(directory.read_files("again") == expected, "{execution_flags} with {simd}");
        }
        directory.run_expect_success(&format!("{DECODE_ARGS} --calibration first/calibration.json -o again"));
        assert!(directory.read_files("again") == expected, "with the saved calibration");
    }
}

#[test]
fn threshold_matches_decode_with_equal_flags() {
    let directory = simulate_experiment(TissueParams { brightness: 200.0, plane_count: 2, ..create_small_params() });
    directory.run_expect_success(&format!("{DECODE_ARGS} -o default"));
    let count_spots =
        |output_directory: &str| parse_rows(&directory.read_text(format!("{output_directory}/spots.csv"))).len();
    for (flags, expected_ordering) in
        [("", 0), ("--min-quality 30.25", -1), ("--false-call-rate 0.5 --min-neighbours 6 --min-score -9", 1)]
    {
        directory.run_expect_success(&format!("{DECODE_ARGS} {flags} -o decoded"));
        directory.run_expect_success(&format!("threshold default {flags} -o again"));
        let (rethresholded, decoded) = (directory.read_files("again"), directory.read_files("decoded"));
        assert!(
            rethresholded.len() == 6 && rethresholded.iter().all(|(name, bytes)| decoded[name] == *bytes),
            "{flags}"
        );
        assert_eq!(count_spots("again").cmp(&count_spots("default")) as i8, expected_ordering, "{flags}");
    }
    directory.assert_error_contains("threshold default -o default/.", "is an input");
    directory.assert_error_contains("threshold default -o other --false-call-rate 5", "2% is 0.02");
    directory.write_file(
        "default/summary.json",
        directory.read_text("default/summary.json").replace("\"version\": 1", "\"version\": 9"),
    );
    directory.assert_error_contains("threshold default -o other", "later release");
}

#[test]
fn parquet_output_matches_csv() {
    let directory = simulate_experiment(TissueParams { plane_count: 2, tile_size: 64, ..create_small_params() });
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out --parquet"));
    let inspect_means = |file: &str| {
        let summary = directory.run_inspect(&format!("out/{file} --columns y,x,z_stack,score,intensity,quality,tile"));
        let format_mean = |column: &serde_json::Value| format!("{} {:.4?}", column["name"], column["mean"].as_f64());
        (
            summary["rows"].as_u64().unwrap(),
            summary["columns"].as_array().unwrap().iter().map(format_mean).collect::<Vec<_>>(),
        )
    };
    assert!(inspect_means("spots.csv").0 > 50 && inspect_means("spots.csv").1.len() >= 7);
    assert_eq!(inspect_means("spots.parquet"), inspect_means("spots.csv"));
}

#[test]
fn explain_plots_spot_nearest_to_position() {
    let directory = simulate_experiment(create_small_params());
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out"));
    let mut spots = parse_rows(&directory.read_text("out/spots.csv"));
    spots.sort_by(|a, b| b.get_number("quality").total_cmp(&a.get_number("quality")));
    let plot_spot = |spot: usize, shift: f64| {
        directory.run_expect_success(&format!(
            "explain experiment.toml --at {},{} -o spot.png",
            spots[spot].get_number("y") + shift,
            spots[spot].get_number("x")
        ));
        directory.read_bytes("spot.png")
    };
    let plot = plot_spot(0, 0.0);
    assert!(is_png(&plot) && plot == plot_spot(0, 0.6) && plot != plot_spot(1, 0.0));
    directory.assert_error_contains("explain experiment.toml --at -5,10 -o spot.png", "no tile covers y -5, x 10");
}
