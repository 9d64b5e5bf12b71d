//! Decoding with dark rounds, several dyes per round, mixed dyes, controls, and incomplete or misordered codebooks.

use ndarray::array;

use super::scene::{Scene, create_bleed_matrix, decode_and_assert_f1, draw_codes, find_false_calls};
use super::spot_tables::parse_rows;
use super::{DECODE_ARGS, score_against_truth};

#[test]
fn dark_base_and_two_channel_codes_are_decoded() {
    let spacetx_example = vec![vec![vec![0, 1], vec![1]], vec![vec![0], vec![1]], vec![vec![1], vec![0]]];
    for (codes, channel_count, min_f1) in [
        (draw_codes(30, 6, &[&[0], &[1], &[2], &[]]), 3, 0.92),
        (draw_codes(30, 8, &[&[0], &[1], &[0, 1], &[]]), 2, 0.93),
        (spacetx_example, 2, 0.8),
    ] {
        decode_and_assert_f1(
            &Scene::new(codes, create_bleed_matrix(channel_count).view()).write_experiment(f64::MAX),
            min_f1,
        );
    }
}

#[test]
fn dye_without_signal_is_decoded_as_dark_base() {
    let mut bleed = create_bleed_matrix(4);
    bleed.row_mut(3).fill(0.0);
    let scene = Scene::new(draw_codes(40, 6, &[&[0], &[1], &[2], &[3]]), bleed.view());
    let notices = decode_and_assert_f1(&scene.write_experiment(f64::MAX), 0.9);
    assert!(notices.contains("use channel 3, so it is decoded as a dark base"), "{notices}");
}

#[test]
fn codebook_identifies_dyes_that_are_brightest_in_another_channel() {
    let codes = draw_codes(40, 6, &[&[0], &[1], &[2], &[3]]);
    let overlapping = array![[1.0, 0.1, 0.0, 0.0], [1.0, 0.6, 0.1, 0.0], [0.0, 1.0, 0.6, 0.0], [0.0, 0.0, 1.0, 0.5]];
    let swapped = create_bleed_matrix(4).select(ndarray::Axis(0), &[0, 3, 2, 1]);
    for (bleed, expected) in [(overlapping, "2 in 1"), (swapped, "1 in 3, 3 in 1")] {
        let notices = decode_and_assert_f1(&Scene::new(codes.clone(), bleed.view()).write_experiment(f64::MAX), 0.94);
        assert!(notices.contains("brightest in another channel") && notices.contains(expected), "{notices}");
    }
}

#[test]
fn wrong_round_order_is_rejected_with_the_correct_order() {
    let mut scene = Scene::with_four_dyes(40, 5);
    scene.codes.iter_mut().for_each(|code| code.rotate_left(1));
    let directory = scene.write_experiment(f64::MAX);
    directory.assert_error_contains(&format!("{DECODE_ARGS} -o out"), "[1, 2, 3, 4, 0]");
    directory.write_file(
        "experiment.toml",
        format!("use_rounds = [1, 2, 3, 4, 0]\n{}", directory.read_text("experiment.toml")),
    );
    decode_and_assert_f1(&directory, 0.96);
}

#[test]
fn spots_of_unlisted_genes_are_not_called_as_listed_genes() {
    for round_count in [4, 7] {
        let scene = Scene::with_four_dyes(60, round_count);
        let directory = scene.write_experiment(f64::MAX);
        for (interval, min_f1) in [(2, 0.94), (30, 0.85)] {
            scene.write_codebook(&directory, |gene| gene % interval == 0);
            let notices = decode_and_assert_f1(&directory, min_f1);
            let summary = directory.read_json("out/summary.json");
            let [call_count, rate] = ["spots", "false_call_rate"].map(|key| summary[key].as_f64().unwrap());
            let (actual, estimate) = (find_false_calls(&directory).len() as f64, rate * call_count);
            // Counts this small have a Poisson error. The margin of 6 equals three decoy spots.
            assert!(
                actual <= 2.0 * estimate + 6.0 && estimate <= 2.0 * actual + 6.0,
                "{actual} false calls, estimated {estimate}"
            );
            assert!(summary["decoys"].as_array().unwrap().len() >= 16);
            assert!((round_count, interval) != (4, 30) || notices.contains("may lack genes"), "{notices}");
        }
    }
}

#[test]
fn negative_controls_are_decoys_whose_spots_count_as_false_calls() {
    let directory = Scene::with_four_dyes(20, 5).write_experiment(f64::MAX);
    directory.write_file("codebook.json", directory.read_text("codebook.json").replace("\"g3\"", "\"Blank-1\""));
    let notices = directory.run_expect_success(&format!("{DECODE_ARGS} -o out")).stderr;
    assert!(
        notices.contains("negative controls") && !directory.read_text("out/spots.csv").contains("Blank"),
        "{notices}"
    );
    let (counts, summary) =
        (parse_rows(&directory.read_text("out/gene_counts.csv")), directory.read_json("out/summary.json"));
    let control = counts.iter().find(|row| row.get_gene() == "Blank-1").unwrap();
    assert!(control.get_number("decoy") == 1.0 && control.get_number("spots") > 10.0);
    assert!(summary["decoy_spots"].as_f64().unwrap() >= control.get_number("spots"));
    assert!(summary["controls"] == 1 && score_against_truth(&directory, "out") > 0.9);
}

#[test]
fn micrometre_columns_follow_pixel_size_through_threshold() {
    let directory = Scene::with_four_dyes(20, 4).write_experiment(f64::MAX);
    directory.write_file("experiment.toml", format!("pixel_size = 0.17\n{}", directory.read_text("experiment.toml")));
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out"));
    directory.run_expect_success("threshold out -o again --parquet");
    let text = directory.read_text("again/spots.csv");
    assert!(
        text.starts_with("Gene,y,x,score,intensity,quality,tile,y_um,x_um\n")
            && text == directory.read_text("out/spots.csv")
    );
    let spots = parse_rows(&text);
    let parquet = directory.run_inspect("again/spots.parquet --columns y_um,x_um");
    for (pixels, micrometres) in [("y", "y_um"), ("x", "x_um")] {
        assert!(spots.iter().all(|spot| (spot.get_number(micrometres) - 0.17 * spot.get_number(pixels)).abs() < 6e-4));
        let mean = spots.iter().map(|spot| spot.get_number(micrometres)).sum::<f64>() / spots.len() as f64;
        let column =
            parquet["columns"].as_array().unwrap().iter().find(|column| column["name"] == micrometres).unwrap();
        assert!((column["mean"].as_f64().unwrap() - mean).abs() < 1e-3);
    }

    // Earlier releases wrote none of these keys.
    let mut summary = directory.read_json("out/summary.json");
    summary
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["pixel_size", "controls", "decoy_codes"].contains(&key.as_str()));
    directory.write_file("out/summary.json", summary.to_string());
    directory.run_expect_success("threshold out -o again");
    let expected: Vec<_> = text.lines().map(|line| line.rsplitn(3, ',').last().unwrap()).collect();
    assert_eq!(directory.read_text("again/spots.csv").lines().collect::<Vec<_>>(), expected);
}
