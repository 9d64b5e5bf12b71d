//! Faulty tiles and rounds: what `decode` corrects, and what it names in its notices, `qc.csv` and `report.html`.

use ndarray::{Array4, Ix4, s};
use spotsne_formats::npy::encode_array;
use spotsne_simd::random::Random;
use spotsne_simulate::{Misalignment, TissueParams};

use super::spot_tables::parse_rows;
use super::{DECODE_ARGS, score_against_truth, simulate_experiment};
use crate::support::TestDirectory;

const SHAPE: [u64; 4] = [7, 4, 200, 200];

fn simulate_raw_experiment() -> TestDirectory {
    let misalignment = Misalignment { shift: 3.0, ..Misalignment::default() };
    simulate_experiment(TissueParams {
        tile_size: 200,
        round_count: 7,
        gene_count: 48,
        overlap: 0.15,
        misalignment,
        ..TissueParams::default()
    })
}

fn edit_tile(directory: &TestDirectory, tile: usize, edit: impl FnOnce(&mut Array4<f64>)) {
    let mut images = directory.read_array::<Ix4>(format!("tile_{tile}.npy"));
    edit(&mut images);
    directory.write_file(
        format!("tile_{tile}.npy"),
        encode_array(&SHAPE, &Vec::from_iter(images.iter().map(|&value| value as u16))),
    );
}

/// Decodes, and returns standard error and each flagged `tile,round,flags` of qc.csv.
fn decode_with_flags(directory: &TestDirectory, min_f1: f64) -> (String, Vec<String>) {
    let stderr = directory.run_expect_success(&format!("{DECODE_ARGS} -o out")).stderr;
    assert!(score_against_truth(directory, "out") > min_f1, "{}: {stderr}", score_against_truth(directory, "out"));
    let table = directory.read_text("out/qc.csv");
    let rows = table.lines().skip(1).map(|line| Vec::from_iter(line.split(',')));
    let flagged_rows =
        rows.filter(|fields| !fields[17].is_empty()).map(|fields| [fields[0], fields[1], fields[17]].join(","));
    (stderr, flagged_rows.collect())
}

#[test]
fn sound_experiment_has_true_shifts_and_no_flags() {
    let directory = simulate_raw_experiment();
    assert_eq!(decode_with_flags(&directory, 0.88).1, Vec::<String>::new());
    let (rows, spots) =
        (parse_rows(&directory.read_text("out/qc.csv")), parse_rows(&directory.read_text("out/spots.csv")));
    assert_eq!(rows.len(), 4 * 7);
    for row in rows.iter().filter(|row| row.get_number("round") > 0.0) {
        assert!((row.get_number("shift_y").hypot(row.get_number("shift_x")) - 3.0).abs() < 0.1);
        assert!(row.get_number("residual") < 0.4 && row.get_number("correlation_peak") > 15.0);
        assert!(row.get_number("signal") > 30.0 * row.get_number("noise") && row.get_number("decoy_rate") < 0.05);
        assert_eq!(
            row.get_number("calls") as usize,
            spots.iter().filter(|spot| spot.get_number("tile") == row.get_number("tile")).count()
        );
    }
    let report = directory.read_text("out/report.html");
    assert!(report.contains("No tile or round is flagged") && !report.contains("http"));
    assert_eq!(report.matches("src=\"data:image/png").count(), 2 * 6 + 2);
}

#[test]
fn blank_and_foreign_images_are_named_and_treated_as_missing() {
    let (directory, mut random) = (simulate_raw_experiment(), Random::new(1, 0));
    edit_tile(&directory, 0, |images| {
        images.slice_mut(s![0, .., .., ..]).map_inplace(|value| *value = 200.0 + 20.0 * random.normal())
    });
    edit_tile(&directory, 1, |images| images.slice_mut(s![4, 2, .., ..]).fill(0.0));
    let foreign = directory.read_array::<Ix4>("tile_1.npy");
    edit_tile(&directory, 2, |images| images.slice_mut(s![3, .., .., ..]).assign(&foreign.slice(s![3, .., ..;-1, ..])));
    // Tile 0 is now in the frame of its round 1, and the other tiles follow it.
    let (stderr, flags) = decode_with_flags(&directory, 0.0);
    assert_eq!(flags, ["0,0,blank_round", "1,4,blank_image", "2,3,unmatched"]);
    for expected in ["missing data: round 0 of tile 0", "round 4, channel 2 of tile 1", "trusted: round 3 of tile 2"] {
        assert!(stderr.contains(expected) && directory.read_text("out/report.html").contains(expected), "{stderr}");
    }
    let (truth, spots) =
        (parse_rows(&directory.read_text("truth.csv")), parse_rows(&directory.read_text("out/spots.csv")));
    let is_true =
        |spot: &&_| truth.iter().any(|row| row.compute_distance(spot) < 4.5 && row.get_gene() == spot.get_gene());
    let true_count = spots.iter().filter(is_true).count();
    assert!(
        true_count * 100 > spots.len() * 97 && true_count * 100 > truth.len() * 75,
        "{true_count} of {}",
        spots.len()
    );
}

#[test]
fn reversed_rounds_and_another_bit_depth_are_corrected_and_named() {
    let directory =
        simulate_experiment(TissueParams { tile_size: 200, round_count: 7, gene_count: 48, ..TissueParams::default() });
    edit_tile(&directory, 1, |images| images.invert_axis(ndarray::Axis(0)));
    let bytes = Vec::from_iter(directory.read_array::<Ix4>("tile_2.npy").iter().map(|value| (value / 16.0) as u8));
    directory.write_file("tile_2.npy", encode_array(&SHAPE, &bytes));
    let (stderr, flags) = decode_with_flags(&directory, 0.9);
    let expected = [(1, "round_order"), (2, "bit_depth")]
        .map(|(tile, flag)| (0..7).map(move |round| format!("{tile},{round},{flag}")));
    assert_eq!(flags, Vec::from_iter(expected.into_iter().flatten()));
    assert!(
        stderr.contains("tile 1, now read in the order [6, 5, 4, 3, 2, 1, 0]")
            && stderr.contains("tile 2, which is uint8"),
        "{stderr}"
    );
}

#[test]
fn hot_pixels_are_removed_and_saturation_is_named() {
    let (directory, mut random) = (simulate_raw_experiment(), Random::new(2, 0));
    let pixels =
        Vec::from_iter((0..25).map(|index| [20 + index / 5 * 35, 20 + index % 5 * 35 + random.below(9) as usize]));
    for tile in 0..4 {
        edit_tile(&directory, tile, |images| {
            if tile == 3 {
                images.slice_mut(s![5, .., .., ..]).mapv_inplace(|value| value.min(900.0));
            }
            // The first five are hot in one channel only, as with several cameras.
            for (index, &[y, x]) in pixels.iter().enumerate() {
                images.slice_mut(s![.., ..if index < 5 { 1 } else { 4 }, y, x]).fill(40_000.0);
            }
        });
    }
    let (stderr, flags) = decode_with_flags(&directory, 0.88);
    assert_eq!(flags, ["3,5,saturated"]);
    assert!(
        stderr.contains("up to 25 in a tile") && stderr.contains("saturated in these rounds: round 5 of tile 3"),
        "{stderr}"
    );
}
