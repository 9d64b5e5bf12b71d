//! Calibration and calls on images with beads, debris, hot pixels, saturation and blank images.

use ndarray::{Array1, Array2, array, s};

use super::scene::{SPOT_AMPLITUDE, Scene, decode_and_assert_f1, find_false_calls};
use crate::support::TestDirectory;

/// Returns the channel norms and the flattened bleed matrix in `out`.
fn read_calibration(directory: &TestDirectory) -> (Vec<f64>, Vec<f64>) {
    let calibration = directory.read_json("out/calibration.json");
    let bleed: Vec<Vec<f64>> = serde_json::from_value(calibration["bleed_matrix_dye_by_channel"].clone()).unwrap();
    (serde_json::from_value(calibration["channel_norm"].clone()).unwrap(), bleed.concat())
}

#[test]
fn beads_debris_and_hot_pixels_change_neither_calibration_nor_calls() {
    let clean = Scene::with_four_dyes(40, 5).write_experiment(f64::MAX);
    decode_and_assert_f1(&clean, 0.96);
    let (expected_norms, expected_bleed) = read_calibration(&clean);

    for (kind, sigma, object_count) in [("bead", 3.0, 20), ("debris", 3.0, 20), ("hot pixel", 0.3, 40)] {
        let (mut scene, mut centres) = (Scene::with_four_dyes(40, 5), Vec::new());
        for index in 0..object_count {
            let centre = scene.draw_position().map(f64::round);
            // Alternate objects are bright in every channel and in one.
            let is_bright = |channel: usize| index % 2 == 0 || channel == index / 2 % 4;
            let amplitudes = Array1::from_shape_fn(4, |channel| {
                f64::from(is_bright(channel)) * SPOT_AMPLITUDE * (8.0 + 20.0 * scene.random.uniform())
            });
            for round in (0..5).filter(|&round| kind != "debris" || round == index % 5) {
                let gain = if kind == "bead" { 1.0 - 0.05 * round as f64 } else { 1.0 };
                scene.add_gaussian(round, centre, sigma, &(&amplitudes * gain));
            }
            centres.push(centre);
        }
        let directory = scene.write_experiment(f64::MAX);
        decode_and_assert_f1(&directory, 0.92);
        let (norms, bleed) = read_calibration(&directory);
        assert!(
            norms.iter().zip(&expected_norms).all(|(a, b)| (a / b - 1.0).abs() < 0.15),
            "{kind}: {norms:?}, expected {expected_norms:?}"
        );
        assert!(bleed.iter().zip(&expected_bleed).all(|(a, b)| (a - b).abs() < 0.05), "{kind}: {bleed:?}");
        let mut false_calls = find_false_calls(&directory);
        false_calls.retain(|call| {
            centres.iter().any(|[y, x]| (call.get_number("y") - y).hypot(call.get_number("x") - x) < 4.0 * sigma)
        });
        assert!(false_calls.len() <= 1, "{} false calls on {object_count} objects of kind {kind}", false_calls.len());
    }
}

#[test]
fn sparse_spots_set_the_norms_among_many_dim_maxima() {
    let mut scene = Scene::with_four_dyes(40, 5);
    let expected_norms = {
        let directory = scene.write_experiment(f64::MAX);
        decode_and_assert_f1(&directory, 0.96);
        read_calibration(&directory).0
    };
    scene.images.slice_mut(s![.., .., 40.., ..]).fill(300.0);
    for _ in 0..900 {
        let centre = scene.draw_position();
        for round in 0..5 {
            let amplitudes = Array1::from_shape_simple_fn(4, || 0.05 * SPOT_AMPLITUDE * scene.random.uniform());
            scene.add_gaussian(round, centre, 1.5, &amplitudes);
        }
    }
    let directory = scene.write_experiment(f64::MAX);
    directory.run_expect_success("decode experiment.toml -o out");
    let norms = read_calibration(&directory).0;
    assert!(
        norms.iter().zip(&expected_norms).all(|(a, b)| (a / b - 1.0).abs() < 0.3),
        "{norms:?}, expected {expected_norms:?}"
    );
}

#[test]
fn autofluorescence_in_unused_channel_does_not_set_dyes() {
    let codes = [[0, 0, 2, 1], [0, 2, 2, 1]].map(|code| code.map(|dye| vec![dye]).to_vec());
    let mut scene = Scene::new(codes.to_vec(), Array2::eye(4).view());
    for _ in 0..1000 {
        let centre = scene.draw_position();
        for round in 0..4 {
            let amplitudes = array![0.01, 0.01, 0.01, 0.1]
                * SPOT_AMPLITUDE
                * Array1::from_shape_simple_fn(4, || scene.random.normal().exp());
            scene.add_gaussian(round, centre, 1.5, &amplitudes);
        }
    }
    let directory = scene.write_experiment(f64::MAX);
    let notices = decode_and_assert_f1(&directory, 0.8);
    let bleed = read_calibration(&directory).1;
    assert!((0..12).all(|index| (bleed[index] > 0.2) == (index % 5 == 0)), "{bleed:?}\n{notices}");
}

#[test]
fn saturated_spots_are_called_once() {
    let mut scene = Scene::with_four_dyes(40, 5);
    scene.images.mapv_inplace(|value| 300.0 + 20.0 * (value - 300.0));
    decode_and_assert_f1(&scene.write_experiment(4095.0), 0.93);
}

#[test]
fn blank_round_is_missing_data_unless_codes_become_ambiguous() {
    let mut scene = Scene::with_four_dyes(30, 9);
    scene.codes[1] = scene.codes[0].clone();
    scene.codes[1][2][0] ^= 1;
    let mut scene = Scene::new(scene.codes, super::scene::create_bleed_matrix(4).view());
    scene.images.slice_mut(s![2, .., .., ..]).fill(300.0);
    let directory = scene.write_experiment(f64::MAX);
    let notices = decode_and_assert_f1(&directory, 0.93);
    assert!(notices.contains("round 2 in tile 0") && notices.contains("not called there: g0, g1"), "{notices}");
    let spots = directory.read_text("out/spots.csv");
    assert!(!spots.contains("g0,") && !spots.contains("g1,") && find_false_calls(&directory).len() < 10);

    let mut scene = Scene::with_four_dyes(50, 4);
    scene.images.slice_mut(s![2, .., .., ..]).fill(300.0);
    let message = scene.write_experiment(f64::MAX).run_expect_failure("decode experiment.toml -o out");
    assert!(message.contains("round 2 in tile 0") && message.contains("ambiguous"), "{message}");
}

#[test]
fn blank_image_is_missing_data() {
    let mut scene = Scene::with_four_dyes(50, 4);
    scene.images.slice_mut(s![1, 3, .., ..]).fill(300.0);
    decode_and_assert_f1(&scene.write_experiment(f64::MAX), 0.94);
}
