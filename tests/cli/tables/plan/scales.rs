//! Selection of each channel's transform and arcsinh cofactor.

use serde_json::{Value, json};
use spotsne_simd::random::Random;

use super::{DETECTORS, Panel, list_embedded, run_plan};
use crate::support::TestDirectory;

fn get_cofactors(directory: &TestDirectory, panel: &Panel, flags: &str) -> Value {
    directory.write_file("a.fcs", panel.to_fcs(""));
    run_plan(directory, &format!("a.fcs {flags}")).0["plan"]["files"][0]["cofactors"].take()
}

#[test]
fn cofactor_scales_with_noise_and_ignores_declared_range() {
    let directory = TestDirectory::new();
    for (noise, expected) in [(0.35, 0.7), (2.5, 5.0), (75.0, 150.0), (1500.0, 3000.0), (750_000.0, 1_500_000.0)] {
        let panel = Panel::simulate(1, 100.0 * noise, noise);
        assert_eq!(get_cofactors(&directory, &panel, ""), json!(vec![expected; 6]));
        assert_eq!(get_cofactors(&directory, &panel.map_values(|value| value.max(0.0)), ""), json!(vec![expected; 6]));
    }
    let mut panel = Panel::simulate(1, 5000.0, 75.0);
    panel.0[2].1.iter_mut().for_each(|value| *value *= 20.0);
    assert_eq!(get_cofactors(&directory, &panel, ""), json!([150.0, 150.0, 3000.0, 150.0, 150.0, 150.0]));
    assert_eq!(get_cofactors(&directory, &panel, "--arcsinh 42"), json!(vec![42.0; 6]));
}

#[test]
fn transformed_channels_are_not_transformed_again() {
    let (directory, raw) = (TestDirectory::new(), Panel::simulate(1, 5000.0, 75.0));
    let transformed = raw.clone().map_values(|value| (value / 150.0).asinh());
    let display = transformed.clone().map_values(|value| (200.0 + 100.0 * value).clamp(0.0, 1023.0).round());
    assert_eq!(get_cofactors(&directory, &transformed, ""), json!([]));
    assert_eq!(get_cofactors(&directory, &display, ""), json!([]));
    assert_eq!(get_cofactors(&directory, &transformed, "--arcsinh 2"), json!(vec![2.0; 6]));

    let partly_transformed = Panel([&transformed.0[..4], &raw.0[4..]].concat());
    assert_eq!(get_cofactors(&directory, &partly_transformed, ""), json!([0.0, 0.0, 0.0, 0.0, 150.0, 150.0]));
}

#[test]
fn dim_linear_channels_are_transformed_with_the_bright_ones() {
    let directory = TestDirectory::new();
    let panel = Panel([&Panel::simulate(1, 0.0, 0.35).0[..4], &Panel::simulate(2, 200.0, 0.35).0[4..]].concat());
    assert_eq!(get_cofactors(&directory, &panel, ""), json!(vec![0.7; 6]));
}

#[test]
fn csv_export_of_raw_cytometry_matches_fcs_embedding() {
    let (directory, mut random) = (TestDirectory::new(), Random::new(1, 0));
    let panel = Panel::simulate(1, 5000.0, 75.0).with_column("FSC-A", |_| 9e4 + 2e4 * random.normal());
    directory.write_file("a.fcs", panel.to_fcs(""));
    assert_eq!(list_embedded(&run_plan(&directory, "a.fcs").0), DETECTORS.join(","));
    let expected = directory.read_bytes("map.npy");
    let markers_only = Panel(panel.0[..6].to_vec()).map_names(|_, name| name.split('|').nth(1).unwrap().to_owned());
    for export in [panel, markers_only] {
        directory.write_file("a.csv", export.to_csv());
        run_plan(&directory, "a.csv");
        assert!(directory.read_bytes("map.npy") == expected);
    }
}

#[test]
fn unnamed_ion_counts_are_recognised_and_unnamed_intensities_are_reported() {
    let directory = TestDirectory::new();
    let anonymise = |panel: Panel| panel.map_names(|index, _| format!("m{index}"));
    directory
        .write_file("mass.csv", anonymise(Panel::simulate(1, 300.0, 2.0).map_values(|value| value.max(0.0))).to_csv());
    assert_eq!(run_plan(&directory, "mass.csv").0["arcsinh"], 5.0);
    directory.write_file("flow.csv", anonymise(Panel::simulate(1, 5000.0, 75.0)).to_csv());
    let (table, notices) = run_plan(&directory, "flow.csv");
    assert!(table["arcsinh"].is_null() && notices.contains("--arcsinh"), "{notices}");
}

#[test]
fn extreme_first_rows_do_not_set_the_origin() {
    let directory = TestDirectory::new();
    let list_neighbours = |extreme: f64| {
        let mut panel = Panel::simulate(1, 4.0, 1.0).map_names(|index, _| format!("f{index}"));
        panel.0.iter_mut().for_each(|column| column.1[..280].fill(extreme));
        directory.write_file("a.csv", panel.to_csv());
        run_plan(&directory, "a.csv --perplexity 2 --save-neighbours neighbours.npy");
        directory.read_array::<ndarray::Ix2>("neighbours.npy").slice_move(ndarray::s![280.., ..])
    };
    assert!(list_neighbours(2_147_483_648.0) == list_neighbours(128.0));
}
