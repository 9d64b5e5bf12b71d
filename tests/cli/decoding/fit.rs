//! `spotsne fit`

use ndarray::Ix2;
use spotsne_formats::npy;
use spotsne_simd::random::Random;

use crate::support::file_bytes::encode_fortran_npy;
use crate::support::{TestDirectory, run_expect_success};

const FIT_ARGS: &str = "fit --colors colors.npy --bled-codes codes.npy";
const CODES: [f32; 18] = [1., 0., 0., 1., 1., 0., 0., 1., 0., 1., 1., 0., 1., 0., 1., 0., 0., 1.];

/// Writes `codes.npy` (3 genes, 3 rounds, 2 channels) and `colors.npy`.
fn write_arrays(colours: &[f32]) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file("codes.npy", npy::encode_array(&[3, 3, 2], &CODES));
    directory.write_file("colors.npy", npy::encode_array(&[colours.len() as u64 / 6, 3, 2], colours));
    directory
}

#[test]
fn fit_matches_worked_example_and_reports_non_finite_pixels() {
    let directory = write_arrays(&[0.9, 0.1, 0.2, 0.7, 0.6, 0.15, 0.9, f32::NAN, 0.2, 0.7, 0.6, 0.15]);
    directory.write_file("e.npy", npy::encode_array(&[3, 3], &[1.0, 1.0, 1.0, 0.2, 1.0, 1.0, 1.0, 1.0, 1.0f64]));
    let output = directory.run_expect_success(&format!("{FIT_ARGS} --gene-efficiency e.npy -o out --report run.json"));
    assert!(output.stderr.contains("not finite"));
    let read_rounded =
        |name| directory.read_array::<Ix2>(name).iter().map(|value| (value * 1e4).round()).collect::<Vec<_>>();
    assert_eq!(read_rounded("out/gene_coefs.npy"), [4972.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(read_rounded("out/background_coefs.npy"), [5009.0, 2252.0, 0.0, 0.0]);
    let report = directory.read_json("run.json");
    assert!(report["pixels"] == 1 && ["read", "fit", "write"].iter().all(|stage| report["seconds"][stage].is_f64()));

    directory.write_file("params.json", r#"{"threshold_factor": 0.01, "max_genes": 1}"#);
    directory
        .run_expect_success(&format!("{FIT_ARGS} --gene-efficiency e.npy --params params.json --max-genes 2 -o out"));
    assert_eq!(read_rounded("out/gene_coefs.npy").iter().filter(|&&value| value != 0.0).count(), 2);
}

#[test]
fn fit_is_bit_identical_across_threads_workers_simd_and_array_order() {
    const PIXEL_COUNT: usize = 5003;
    let mut random = Random::new(1, 0);
    let colours: Vec<f32> = (0..6 * PIXEL_COUNT).map(|_| random.normal() as f32).collect();
    let directory = write_arrays(&colours);
    let run_fit = |flags: &str, simd: &str| {
        run_expect_success(directory.build_command(&format!("{FIT_ARGS} -o out {flags}")).env("SPOTSNE_SIMD", simd));
        [directory.read_bytes("out/gene_coefs.npy"), directory.read_bytes("out/background_coefs.npy")]
    };
    let expected = run_fit("--threads 1", "");
    assert!(directory.read_array::<Ix2>("out/gene_coefs.npy").row(PIXEL_COUNT - 1).iter().any(|&value| value != 0.0));
    assert!(run_fit("--threads 3", "scalar") == expected && run_fit("--workers 2", "avx2") == expected);

    let fortran_array = ndarray::Array3::from_shape_vec((PIXEL_COUNT, 3, 2), colours).unwrap().reversed_axes();
    let values: Vec<f64> = fortran_array.iter().copied().map(f64::from).collect();
    directory.write_file("colors.npy", encode_fortran_npy(&[PIXEL_COUNT as u64, 3, 2], &values));
    assert!(run_fit("", "") == expected);
}

#[test]
fn fit_of_zero_pixels_writes_empty_arrays() {
    let directory = write_arrays(&[]);
    directory.run_expect_success(&format!("{FIT_ARGS} -o out"));
    assert_eq!(directory.read_array::<Ix2>("out/gene_coefs.npy").shape(), [0, 3]);
}

#[test]
fn fit_errors_name_the_invalid_array_or_parameter() {
    let mut infinite = CODES;
    infinite[7] = f32::INFINITY;
    for (file, bytes, flags, expected) in [
        ("colors.npy", npy::encode_array(&[1, 2, 3], &[0f32; 6]), "", "colors.npy: its shape is [1, 2, 3]"),
        ("codes.npy", npy::encode_array(&[3, 6], &CODES), "", "codes.npy: its shape is [3, 6]"),
        (
            "codes.npy",
            npy::encode_array::<f32>(&[0, 3, 2], &[]),
            "",
            "codes.npy: the number of codes must be in [1, 60000], got 0",
        ),
        ("codes.npy", npy::encode_array(&[3, 3, 2], &infinite), "", "codes.npy: its value at [1, 0, 1]"),
        ("e.npy", npy::encode_array(&[2, 3], &[1f32; 6]), "--gene-efficiency e.npy", "e.npy: its shape is [2, 3]"),
        ("p.json", br#"{"max_gene": 3}"#.into(), "--params p.json", "p.json: unknown option `max_gene`"),
        (
            "p.json",
            br#"{"params": {"weight_shift": 0}}"#.into(),
            "--params p.json",
            "weight_shift must be finite and > 0, got 0",
        ),
        ("p.json", Vec::new(), "--threshold-min -1", "threshold_min must be finite and >= 0, got -1"),
    ] {
        let directory = write_arrays(&[0.0; 6]);
        directory.write_file(file, bytes);
        let message = directory.run_expect_failure(&format!("{FIT_ARGS} {flags} -o out"));
        assert!(message.contains(expected) && !directory.get_path("out").exists(), "{message}");
    }
}
