//! Registration, stitching and binning of raw synthetic tiles.

use ndarray::{Ix4, s};
use serde_json::Value;
use spotsne_simulate::{Misalignment, SyntheticTissue, TissueParams};

use super::spot_tables::{Row, parse_rows};
use super::{DECODE_ARGS, score_against_truth, simulate_experiment};
use crate::support::{TestDirectory, run_expect_success};

const RIGID: Misalignment = Misalignment {
    shift: 9.0,
    rotation_degrees: 0.5,
    warp: 0.0,
    z_shift: 0.0,
    chromatic_shift: 1.0,
    origin_error: 0.0,
};

fn create_tile_params(misalignment: Misalignment) -> TissueParams {
    TissueParams { tile_size: 320, grid_size: 1, gene_count: 64, misalignment, ..TissueParams::default() }
}

/// Evaluates one image's entry of transforms.json, as docs/registration.md defines it.
fn apply_saved_transform(round: &Value, channel: usize, [y, x, z]: [f64; 3]) -> [f64; 3] {
    let get_number = |value: &Value| value.as_f64().unwrap();
    let (image, warp) = (&round["channels"][channel], &round["warp"]);
    let mut position = [0, 1].map(|axis| {
        [y, x, 1.0].iter().zip(0..).map(|(term, index)| term * get_number(&image["matrix"][axis][index])).sum()
    });
    let rows = warp["control_points"].as_array().map_or(&[][..], Vec::as_slice);
    let compute_weight = |axis: usize, index: usize, count: usize| {
        let distance =
            (([y, x][axis] + 0.5) / get_number(&warp["size"][axis]) * (count - 3) as f64 + 1.0 - index as f64).abs();
        ((2.0 - distance).max(0.0).powi(3) - 4.0 * (1.0 - distance).max(0.0).powi(3)) / 6.0
    };
    for (row, points) in rows.iter().map(|row| row.as_array().unwrap()).enumerate() {
        for (column, point) in points.iter().enumerate() {
            let weight = compute_weight(0, row, rows.len()) * compute_weight(1, column, points.len());
            position = [0, 1].map(|axis| position[axis] + weight * get_number(&point[axis]));
        }
    }
    [position[0], position[1], z + get_number(&image["z_shift"])]
}

/// Returns the root mean square error of the saved transforms over all images, at the tissue's spots.
fn measure_transform_error(directory: &TestDirectory, params: TissueParams) -> f64 {
    let (saved, spots) = (directory.read_json("out/transforms.json"), SyntheticTissue::new(params).spots);
    let mut squares = Vec::new();
    for (round, channel) in ndarray::indices((params.round_count, params.channel_count)) {
        let transform = params.create_transform(0, round, channel);
        for position in spots.iter().step_by(7).map(|spot| [spot.y, spot.x, spot.z]) {
            let actual = apply_saved_transform(&saved["tiles"][0]["rounds"][round], channel, position);
            squares.push(
                actual
                    .iter()
                    .zip(transform(position))
                    .map(|(actual, expected)| (actual - expected).powi(2))
                    .sum::<f64>(),
            );
        }
    }
    (squares.iter().sum::<f64>() / squares.len() as f64).sqrt()
}

#[test]
fn transforms_are_within_a_tenth_of_a_pixel() {
    let stack = TissueParams { plane_count: 9, ..create_tile_params(Misalignment { z_shift: 1.7, ..RIGID }) };
    for (params, min_f1) in [
        (create_tile_params(RIGID), 0.88),
        (create_tile_params(Misalignment { shift: 70.0, rotation_degrees: 2.5, chromatic_shift: 2.0, ..RIGID }), 0.4),
        (create_tile_params(Misalignment { warp: 2.0, ..RIGID }), 0.88),
        (stack, 0.85),
    ] {
        let directory = simulate_experiment(params);
        let stderr = directory.run_expect_success(&format!("{DECODE_ARGS} -o out")).stderr;
        let (error, f1) = (measure_transform_error(&directory, params), score_against_truth(&directory, "out"));
        assert!(error < 0.1 && f1 > min_f1 && !stderr.contains("round"), "{params:?}: {error}, {f1}, {stderr}");
    }
}

#[test]
fn aligned_tiles_decode_as_without_registration() {
    let directory = simulate_experiment(TissueParams::default());
    directory.run_expect_success(&format!("{DECODE_ARGS} -o registered"));
    directory.run_expect_success(&format!("{DECODE_ARGS} -o unregistered --no-register"));
    assert!(directory.read_files("registered") == directory.read_files("unregistered"));
}

#[test]
fn anchor_defines_the_output_frame() {
    let params = create_tile_params(RIGID);
    let directory = simulate_experiment(params);
    // The anchor has every spot of the aligned tissue, moved by 3 rows and 5 columns.
    let aligned = simulate_experiment(create_tile_params(Misalignment::default())).read_array::<Ix4>("tile_0.npy");
    let (sums, mut anchor) =
        (aligned.slice(s![0, .., .., ..]).sum_axis(ndarray::Axis(0)), ndarray::Array2::from_elem((320, 320), 800.0));
    anchor.slice_mut(s![3.., 5..]).assign(&sums.slice(s![..-3, ..-5]).mapv(|value| value as f32));
    directory.write_file("anchor.npy", spotsne_formats::npy::encode_array(&[320, 320], anchor.as_slice().unwrap()));
    let manifest =
        directory.read_text("experiment.toml").replace("origin = [0, 0]", "origin = [-3, -5]\nanchor = \"anchor.npy\"");
    directory.write_file("experiment.toml", manifest);
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out"));
    assert!(score_against_truth(&directory, "out") > 0.88, "{}", score_against_truth(&directory, "out"));
}

#[test]
fn stitching_recovers_origins_and_neither_doubles_nor_loses_spots() {
    let misalignment = Misalignment { origin_error: 30.0, shift: 4.0, ..RIGID };
    let params = TissueParams {
        grid_size: 3,
        tile_size: 256,
        overlap: 0.16,
        gene_count: 200,
        ..create_tile_params(misalignment)
    };
    let directory = simulate_experiment(params);
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out"));
    let saved = directory.read_json("out/transforms.json");
    for (tile, axis) in ndarray::indices((9, 2)) {
        let error =
            saved["tiles"][tile]["origin"][axis].as_f64().unwrap() - params.compute_tile_origin(tile)[axis] as f64;
        assert!(error.abs() < 0.15, "tile {tile}: {error}");
    }

    let (truth, calls) =
        (parse_rows(&directory.read_text("truth.csv")), parse_rows(&directory.read_text("out/candidates.csv")));
    let count_near = |rows: &[Row], spot: &Row, radius| {
        rows.iter().filter(|row| row.get_gene() == spot.get_gene() && row.compute_distance(spot) < radius).count()
    };
    let seams = [1, 2].map(|index| {
        (params.compute_tile_origin(index)[1] + params.compute_tile_origin(index - 1)[1] + 255) as f64 / 2.0
    });
    let is_at_seam = |spot: &&Row| {
        let position = ["y", "x"].map(|column| spot.get_number(column));
        let is_interior = position.iter().all(|at| (15.0..params.compute_tissue_size() as f64 - 15.0).contains(at));
        is_interior && position.iter().any(|at| seams.iter().any(|seam| (at - seam).abs() < 6.0))
    };
    // Spots that another overlaps are sometimes missed anywhere in a tile.
    let is_resolved = |spot: &&Row| {
        count_near(&truth, spot, 7.0) == 1 && truth.iter().filter(|row| row.compute_distance(spot) < 3.0).count() == 1
    };
    let counts =
        Vec::from_iter(truth.iter().filter(is_at_seam).filter(is_resolved).map(|spot| count_near(&calls, spot, 2.0)));
    assert!(counts.len() > 150 && counts.iter().all(|&count| count == 1), "{counts:?}");
}

#[test]
fn raw_tiles_are_bit_identical_across_workers_simd_strips_and_saved_transforms() {
    let misalignment = Misalignment { warp: 1.0, origin_error: 9.0, ..RIGID };
    let directory = simulate_experiment(TissueParams {
        grid_size: 2,
        tile_size: 200,
        overlap: 0.2,
        ..create_tile_params(misalignment)
    });
    directory.run_expect_success(&format!("{DECODE_ARGS} -o first --threads 1"));
    assert!(directory.read_text("first/transforms.json").contains("control_points"));
    for (flags, simd) in [("--threads 3 --strip-rows 23", "avx2"), ("--workers 2 --strip-rows 500", "scalar")] {
        run_expect_success(
            directory.build_command(&format!("{DECODE_ARGS} -o again {flags}")).env("SPOTSNE_SIMD", simd),
        );
        assert!(directory.read_files("again") == directory.read_files("first"), "{flags} with {simd}");
    }
    directory.run_expect_success(&format!("{DECODE_ARGS} -o reused --transforms first/transforms.json"));
    assert!(directory.read_bytes("reused/candidates.csv") == directory.read_bytes("first/candidates.csv"));

    let spot = &parse_rows(&directory.read_text("first/spots.csv")).pop().unwrap();
    directory.run_expect_success(&format!(
        "explain experiment.toml --at {},{} -o spot.png",
        spot.get_number("y"),
        spot.get_number("x")
    ));
    let stderr = directory.run_expect_success(&format!("{DECODE_ARGS} -o unregistered --no-register")).stderr;
    assert!(stderr.contains("misaligned by over a pixel, and are not corrected: round 1 of every tile"), "{stderr}");
}

#[test]
fn transforms_of_another_experiment_are_rejected() {
    let directory = simulate_experiment(TissueParams { tile_size: 64, ..create_tile_params(Misalignment::default()) });
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out"));
    for (pointer, value, expected) in [
        ("/tile_size/0", Value::from(65), "`tile_size` is [65, 64]; expected [64, 64]"),
        ("/tiles", Value::Array(Vec::new()), "`tiles` has 0 entries; expected 1"),
        ("/tiles/0/rounds/1/channels", Value::Array(Vec::new()), "tile 0: `channels` has 0 entries; expected 4"),
        ("/tiles/0/rounds/1/channels/2/matrix/0/0", Value::from(1e30), "`matrix` must be within 0.25 of the identity"),
    ] {
        let mut saved = directory.read_json("out/transforms.json");
        *saved.pointer_mut(pointer).unwrap() = value;
        directory.write_file("edited.json", saved.to_string());
        directory.assert_error_contains(&format!("{DECODE_ARGS} -o again --transforms edited.json"), expected);
    }
}

#[test]
fn saved_registered_images_decode_without_registration() {
    let directory = simulate_experiment(TissueParams { tile_size: 200, ..create_tile_params(RIGID) });
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out --save-registered"));
    directory.write_file(
        "registered.toml",
        "codebook = \"codebook.txt\"\n[[tiles]]\npath = \"out/registered/tile_0.ome.zarr\"\n",
    );
    directory.run_expect_success("decode registered.toml -o again --no-register");
    assert!(score_against_truth(&directory, "again") > 0.8, "{}", score_against_truth(&directory, "again"));
}

#[test]
fn spot_width_is_measured_and_each_width_is_decoded() {
    for (width, magnification, expected_binning) in [(2.0, 1.0, 1), (7.0, 2.0, 2), (15.0, 4.5, 4)] {
        let (spot_sigma, tile_size) = (width / 2.355, (170.0 * magnification) as usize);
        let misalignment = Misalignment { shift: 5.0, ..RIGID };
        let directory = simulate_experiment(TissueParams {
            spot_sigma,
            magnification,
            tile_size,
            ..create_tile_params(misalignment)
        });
        directory.run_expect_success(&format!("{DECODE_ARGS} -o out --report run.json"));
        let (settings, f1) = (&directory.read_json("run.json")["settings"], score_against_truth(&directory, "out"));
        let relative_error = settings["spot_width"].as_f64().unwrap() / width - 1.0;
        assert!(
            relative_error.abs() < 0.25 && settings["binning"] == expected_binning && f1 > 0.8,
            "{width}: {f1}, {settings}"
        );
        directory.run_expect_success(&format!("{DECODE_ARGS} -o again --calibration out/calibration.json"));
        assert!(directory.read_bytes("again/spots.csv") == directory.read_bytes("out/spots.csv"));
    }
}

#[test]
fn spots_on_a_lattice_are_not_shifted_by_its_period() {
    let mut tissue =
        SyntheticTissue::new(TissueParams { tile_size: 200, ..create_tile_params(Misalignment::default()) });
    tissue.spots.truncate(14 * 14);
    for (index, spot) in tissue.spots.iter_mut().enumerate() {
        [spot.y, spot.x] = [index / 14, index % 14].map(|step| 12.0 + 13.0 * step as f64);
    }
    let directory = TestDirectory::new();
    tissue.write_experiment(&directory.get_path("")).unwrap();
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out"));
    assert!(measure_transform_error(&directory, tissue.params) < 0.1);
}
