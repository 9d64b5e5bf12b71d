//! Decoding of degenerate, inconsistent and large inputs.

use ndarray::{Array4, s};
use spotsne_formats::npy;
use spotsne_simd::random::Random;
use spotsne_simulate::TissueParams;

use super::spot_tables::{compute_f1, parse_rows};
use super::{DECODE_ARGS, create_small_params, score_against_truth, simulate_experiment};
use crate::support::TestDirectory;
use crate::support::file_bytes::create_sparse_file;

fn load_tile(directory: &TestDirectory, tile: usize) -> Array4<f64> {
    directory.read_array(format!("tile_{tile}.npy"))
}

fn save_tile(directory: &TestDirectory, tile: usize, images: &Array4<f64>) {
    let shape: Vec<u64> = images.shape().iter().map(|&extent| extent as u64).collect();
    directory.write_file(
        format!("tile_{tile}.npy"),
        npy::encode_array(&shape, &images.iter().map(|&item| item as f32).collect::<Vec<_>>()),
    );
}

fn edit_tiles(directory: &TestDirectory, tiles: &[usize], mut edit: impl FnMut(&mut Array4<f64>)) {
    for &tile in tiles {
        let mut images = load_tile(directory, tile);
        edit(&mut images);
        save_tile(directory, tile, &images);
    }
}

#[track_caller]
fn decode_without_nan(directory: &TestDirectory) -> String {
    let notices = directory.run_expect_success(&format!("{DECODE_ARGS} -o out")).stderr;
    for name in ["spots.csv", "candidates.csv", "calibration.json"] {
        let text = directory.read_text(format!("out/{name}"));
        assert!(!text.contains("NaN") && !text.contains("null") && !text.contains("inf"), "{name}");
    }
    notices
}

#[test]
fn blank_tile_is_reported_and_other_tiles_are_decoded() {
    let directory = simulate_experiment(create_small_params());
    decode_without_nan(&directory);
    let mut expected = parse_rows(&directory.read_text("out/spots.csv"));
    expected.retain(|spot| spot.get_number("tile") > 0.0);
    for level in [0.0, 200.0, f64::NAN] {
        edit_tiles(&directory, &[0], |images| images.fill(level));
        let notices = decode_without_nan(&directory);
        assert!(notices.contains("tiles have no candidate spots: 0"), "{notices}");
        let agreement = compute_f1(&expected, &parse_rows(&directory.read_text("out/spots.csv")));
        assert!(agreement > 0.95, "{agreement}");
    }
}

#[test]
fn dead_channel_is_reported_and_f1_stays_high() {
    for (level, noise) in [(0.0, 0.0), (200.0, 0.0), (200.0, 20.0)] {
        let (directory, mut random) =
            (simulate_experiment(TissueParams { round_count: 8, ..create_small_params() }), Random::new(1, 0));
        edit_tiles(&directory, &[0, 1, 2, 3], |images| {
            images.slice_mut(s![.., 2, .., ..]).mapv_inplace(|_| level + noise * random.normal())
        });
        let notices = decode_without_nan(&directory);
        assert!(
            notices.contains("dead")
                && notices.contains("confused: 2")
                && score_against_truth(&directory, "out") > 0.85,
            "{notices}"
        );
    }
}

#[test]
fn experiment_without_spots_yields_empty_table_and_notice() {
    let directory = simulate_experiment(TissueParams { brightness: 0.0, ..create_small_params() });
    let notices = decode_without_nan(&directory);
    assert_eq!(parse_rows(&directory.read_text("out/spots.csv")).len(), 0, "{notices}");
    assert!(notices.contains("meets the thresholds"), "{notices}");

    edit_tiles(&directory, &[0, 1, 2, 3], |images| images.fill(100.0));
    assert!(decode_without_nan(&directory).contains("the images are blank"));
    assert_eq!(directory.read_text("out/spots.csv"), "Gene,y,x,score,intensity,quality,tile\n");
}

#[test]
fn mismatched_codebook_produces_notice() {
    let (directory, other) = (
        simulate_experiment(create_small_params()),
        simulate_experiment(TissueParams { seed: 2, tile_size: 32, ..create_small_params() }),
    );
    directory.write_file("codebook.txt", other.read_bytes("codebook.txt"));
    let notices = decode_without_nan(&directory);
    assert!(notices.contains("check the codebook"), "{notices}");
}

#[test]
fn validation_errors_precede_calibration_and_preserve_existing_outputs() {
    const CALIBRATION_PROGRESS: &str = "] calibrate";
    let directory = simulate_experiment(TissueParams { tile_size: 64, ..create_small_params() });
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out"));
    let (spots, codebook) = (directory.read_bytes("out/spots.csv"), directory.read_text("codebook.txt"));
    let assert_rejected = |flags: &str, expected: &str| {
        let message = directory.run_expect_failure(&format!("{DECODE_ARGS} -o out {flags}"));
        assert!(message.contains(expected) && !message.contains(CALIBRATION_PROGRESS), "{message}");
        assert_eq!(directory.read_bytes("out/spots.csv"), spots);
    };
    assert_rejected("--calibration out/calibration.json", "is an input");
    directory.write_file("two.json", r#"{"channel_norm": [1, 1], "bleed_matrix_dye_by_channel": [[1, 0], [0, 1]]}"#);
    assert_rejected("--calibration two.json", "two.json: `channel_norm`");
    assert_rejected("--decoys 0 --false-call-rate 0.1", "no decoys");
    assert_rejected("--memory 20M", "MiB");

    directory.write_file("codebook.txt", codebook.replace('\n', "1\n"));
    assert_rejected("", "codebook.txt: the codes have 7 rounds");
    directory.write_file("codebook.txt", codebook);
    edit_tiles(&directory, &[3], |images| *images = images.slice(s![.., .., ..60, ..]).to_owned());
    assert_rejected("", "tile_3.npy: the tile has 6 rounds and 4 channels of 60 x 64");
    std::fs::remove_file(directory.get_path("tile_2.npy")).unwrap();
    assert_rejected("", "tile_2.npy");
}

#[test]
fn duplicate_or_long_names_and_duplicate_codes_preserve_calls() {
    let directory = simulate_experiment(TissueParams { gene_count: 8, ..create_small_params() });
    directory.run_expect_success(&format!("{DECODE_ARGS} -o clean"));
    let (codebook, long_name) = (directory.read_text("codebook.txt"), "x".repeat(500));
    let duplicate_line = codebook.lines().next().unwrap().replace("gene01", "copy");
    let renamed = codebook.replace("gene02", "gene01").replace("gene03", &long_name).replace("gene04", "decoy_1");
    directory.write_file("codebook.txt", format!("\u{feff}{renamed}{duplicate_line}\n"));
    let notices = decode_without_nan(&directory);
    assert!(notices.contains("gene01_2") && notices.contains("copy as gene01"), "{notices}");
    let restored = directory
        .read_text("out/spots.csv")
        .replace("gene01_2", "gene02")
        .replace(&long_name, "gene03")
        .replace("decoy_1", "gene04");
    assert!(restored == directory.read_text("clean/spots.csv"));
}

#[test]
fn overlapping_tiles_with_fractional_origins_report_each_spot_once() {
    let directory = simulate_experiment(TissueParams { tile_size: 200, grid_size: 1, ..create_small_params() });
    directory.run_expect_success(&format!("{DECODE_ARGS} -o whole --min-quality 15"));
    let (image, mut experiment) = (load_tile(&directory, 0), "codebook = 'codebook.txt'\naxes = 'rcyx'\n".to_owned());
    for (tile, [top, left]) in [[0, 0], [0, 84], [84, 0], [84, 84]].into_iter().enumerate() {
        save_tile(&directory, tile, &image.slice(s![.., .., top..top + 116, left..left + 116]).to_owned());
        experiment +=
            &format!("[[tiles]]\npath = 'tile_{tile}.npy'\norigin = [{top}.25, {}]\n", f64::from(left) - 1000.5);
    }
    directory.write_file("experiment.toml", experiment);
    directory.run_expect_success(&format!(
        "{DECODE_ARGS} -o tiled --min-quality 15 --calibration whole/calibration.json --strip-rows 13"
    ));

    let read_positions = |output_directory: &str, shift: [f64; 2]| {
        let spots = parse_rows(&directory.read_text(format!("{output_directory}/spots.csv"))).into_iter();
        let to_hundredths = |value: f64| (100.0 * value).round() as i64;
        let mut positions: Vec<_> = spots
            .map(|item| {
                (
                    to_hundredths(item.get_number("y") - shift[0]),
                    to_hundredths(item.get_number("x") - shift[1]),
                    item.get_gene().to_owned(),
                )
            })
            .collect();
        positions.sort();
        positions
    };
    assert!(read_positions("whole", [0.0; 2]).len() > 200);
    assert_eq!(read_positions("tiled", [0.25, -1000.5]), read_positions("whole", [0.0; 2]));
}

#[test]
fn peak_memory_is_bounded_for_deep_stack() {
    const SHAPE: [u64; 5] = [3, 2, 54, 1024, 1024];
    let directory = TestDirectory::new();
    directory.write_file("codebook.txt", "Sst 010\nVip 110\n");
    directory.write_file("experiment.toml", "codebook = 'codebook.txt'\naxes = 'rczyx'\n[[tiles]]\npath = 'tile.npy'");
    create_sparse_file(
        &directory.get_path("tile.npy"),
        &npy::encode_header::<u16>(&SHAPE),
        2 * SHAPE.iter().product::<u64>(),
    );
    assert!(
        directory.run_expect_success(&format!("{DECODE_ARGS} -o out --dry-run")).stdout.contains("MiB")
            && !directory.get_path("out").exists()
    );
    directory.run_expect_success(&format!("{DECODE_ARGS} -o out --threads 2 --memory 200M --report run.json"));
    let peaks = directory.read_json("run.json")["peak_memory"].clone();
    let max_peak = peaks.as_object().unwrap().values().map(|peak| peak.as_u64().unwrap()).max();
    assert!(max_peak.unwrap() < 100 << 20, "{peaks}");
}
