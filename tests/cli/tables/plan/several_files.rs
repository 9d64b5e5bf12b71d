//! Files that differ in their panels or their preprocessing.

use serde_json::json;
use spotsne_formats::h5ad::{Annotated, Matrix};
use spotsne_simd::random::Random;

use super::compensation::{add_spillover, format_keyword};
use super::{DETECTORS, MARKERS, Panel, list_embedded, run_plan};
use crate::support::TestDirectory;

/// Embeds the FCS files `first` and `second` jointly, and returns the embedding and the notices.
fn embed_file_pair(directory: &TestDirectory, first: &[u8], second: &[u8], flags: &str) -> (Vec<u8>, String) {
    directory.write_file("first.fcs", first);
    directory.write_file("second.fcs", second);
    let notices = run_plan(directory, &format!("first.fcs second.fcs {flags}")).1;
    (directory.read_bytes("map.npy"), notices)
}

#[test]
fn channels_are_matched_by_marker_and_then_by_detector() {
    let directory = TestDirectory::new();
    let (first, second) = (Panel::simulate(1, 5000.0, 75.0).to_fcs(""), Panel::simulate(2, 5000.0, 75.0));
    let expected = embed_file_pair(&directory, &first, &second.to_fcs(""), "").0;
    let swapped = second.clone().map_names(|index, _| format!("{}|{}", DETECTORS[(index + 1) % 6], MARKERS[index]));
    let unlabelled = second.clone().map_names(|index, _| format!("Comp-{}", DETECTORS[index]));
    let respelled = second.clone().map_names(|index, name| format!("{name} {}", DETECTORS[index]).to_lowercase());
    for variant in [swapped, unlabelled, respelled] {
        assert!(embed_file_pair(&directory, &first, &variant.to_fcs(""), "").0 == expected, "{}", variant.0[0].0);
    }

    directory.write_file("second.fcs", second.map_names(|_, name| name.replace("CD19", "CD45")).to_fcs(""));
    let error = directory.run_expect_failure("embed first.fcs second.fcs -o map.npy");
    assert!(["CD19", "CD45", "--exclude \"PerCP-A\""].iter().all(|term| error.contains(term)), "{error}");
    run_plan(&directory, &format!("first.fcs second.fcs --columns {}", DETECTORS.join(",")));
    assert!(directory.read_bytes("map.npy") == expected);
    assert!(
        directory.run_expect_success("inspect first.fcs second.fcs").stdout.contains("cannot be embedded together")
    );
}

#[test]
fn file_without_spillover_matrix_reuses_another_only_if_uncompensated() {
    let (directory, keyword) = (TestDirectory::new(), format_keyword(&DETECTORS));
    let (first, dyes) =
        (add_spillover(&Panel::simulate(1, 8000.0, 75.0)).to_fcs(&keyword), Panel::simulate(2, 8000.0, 75.0));
    let expected = embed_file_pair(&directory, &first, &add_spillover(&dyes).to_fcs(&keyword), "").0;
    let (embedding, notices) = embed_file_pair(&directory, &first, &add_spillover(&dyes).to_fcs(""), "");
    assert!(
        embedding == expected && notices.contains("second.fcs is compensated with the matrix of first.fcs"),
        "{notices}"
    );
    assert!(embed_file_pair(&directory, &first, &dyes.to_fcs(""), "").1.contains("second.fcs is not compensated"));
}

#[test]
fn raw_and_transformed_files_are_converted_to_common_scale_or_rejected() {
    let (directory, other) = (TestDirectory::new(), Panel::simulate(2, 8000.0, 75.0));
    let get_cofactors = |flags: &str| {
        let files = run_plan(&directory, &format!("transformed.fcs raw.fcs {flags}")).0["plan"]["files"].take();
        [files[0]["cofactors"].clone(), files[1]["cofactors"].clone()]
    };
    directory.write_file("raw.fcs", Panel::simulate(1, 8000.0, 75.0).to_fcs(""));
    directory.write_file("transformed.fcs", other.clone().map_values(|value| (value / 500.0).asinh()).to_fcs(""));
    assert_eq!(get_cofactors(""), [json!([]), json!(vec![500.0; 6])]);

    directory.write_file("transformed.fcs", other.map_values(|value| (value / 150.0).asinh() / 8.0).to_fcs(""));
    let error = directory.run_expect_failure("embed transformed.fcs raw.fcs -o map.npy");
    assert!(error.contains("transformed.fcs is already transformed") && error.contains("--arcsinh"), "{error}");
    assert_eq!(get_cofactors("--arcsinh 150"), [json!([]), json!(vec![150.0; 6])]);
}

#[test]
fn unstained_control_is_not_classified_as_transformed() {
    let directory = TestDirectory::new();
    directory.write_file("control.fcs", Panel::simulate(1, 0.0, 0.35).to_fcs(""));
    directory.write_file("stained.fcs", Panel::simulate(2, 200.0, 0.35).to_fcs(""));
    let files = run_plan(&directory, "control.fcs stained.fcs").0["plan"]["files"].take();
    assert_eq!([&files[0]["cofactors"], &files[1]["cofactors"]], [&json!(vec![0.7; 6]); 2]);
}

/// Simulates counts for 60 cells, in which only the genes in `expressed` vary.
fn simulate_counts(gene_count: usize, expressed: std::ops::Range<usize>) -> Vec<Vec<f64>> {
    let mut random = Random::new(expressed.start as u64, 0);
    let mut draw_count = |gene| (f64::from(expressed.contains(&gene)) * 4.0 * random.normal().exp()).floor();
    (0..60).map(|_| (0..gene_count).map(&mut draw_count).collect()).collect()
}

fn write_h5ad(directory: &TestDirectory, name: &str, rows: &[Vec<f64>]) {
    let annotated = Annotated {
        obs_names: (0..rows.len()).map(|row| format!("cell{row}")).collect(),
        obs: Vec::new(),
        var_names: (0..rows[0].len()).map(|gene| format!("g{gene}")).collect(),
        x: Matrix::Dense(rows.iter().flatten().map(|&value| value as f32).collect()),
        var: Vec::new(),
        obsm: Vec::new(),
    };
    let mut bytes = Vec::new();
    annotated.write(&mut bytes).unwrap();
    directory.write_file(name, bytes);
}

#[test]
fn genes_are_selected_from_all_files() {
    let directory = TestDirectory::new();
    write_h5ad(&directory, "a.h5ad", &simulate_counts(2600, 0..100));
    write_h5ad(&directory, "b.h5ad", &simulate_counts(2590, 2490..2590));
    let (table, notices) = run_plan(&directory, "a.h5ad b.h5ad");
    let genes = list_embedded(&table);
    assert!(genes.starts_with("g0,") && genes.ends_with(",g2589") && genes.split(',').count() == 2000);
    assert!(notices.contains("the 2590 genes that all files have"), "{notices}");
}

#[test]
fn counts_and_log_normalised_files_are_converted_to_common_scale_or_rejected() {
    let (directory, counts) = (TestDirectory::new(), simulate_counts(80, 0..50));
    let map_counts = |function: &dyn Fn(f64, f64) -> f64| {
        Vec::from_iter(
            counts.iter().map(|row| Vec::from_iter(row.iter().map(|&count| function(count, row.iter().sum())))),
        )
    };
    write_h5ad(&directory, "counts.h5ad", &counts);
    write_h5ad(&directory, "normalised.h5ad", &map_counts(&|count, total| (count * 1e4 / total).ln_1p()));
    assert!(run_plan(&directory, "normalised.h5ad").0["count_total"].is_null());
    run_plan(&directory, "normalised.h5ad counts.h5ad --perplexity 2 --save-neighbours neighbours.npy");
    let nearest = directory.read_array::<ndarray::Ix2>("neighbours.npy").column(0).to_vec();
    assert_eq!(nearest, Vec::from_iter((60..120).chain(0..60).map(f64::from)));

    write_h5ad(&directory, "corrected.h5ad", &map_counts(&|count, _| (count - 0.3).max(0.0)));
    assert!(run_plan(&directory, "corrected.h5ad").0["count_total"].is_number());

    write_h5ad(&directory, "scaled.h5ad", &map_counts(&|count, _| count.ln_1p() - 1.0));
    let error = directory.run_expect_failure("embed counts.h5ad scaled.h5ad -o map.npy");
    assert!(error.contains("scaled.h5ad has negative values") && error.contains("--matrix"), "{error}");
}
