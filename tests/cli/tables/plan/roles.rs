//! Column role inference, which selects the columns to embed.

use spotsne_simd::random::Random;

use super::{DETECTORS, MARKERS, Panel, ROW_COUNT, list_embedded, run_plan};
use crate::support::TestDirectory;

/// Adds one column for each kind of metadata, and returns the role that each is expected to get.
fn add_metadata(mut panel: Panel) -> (Panel, Vec<(&'static str, &'static str)>) {
    type Generator = fn(f64, f64) -> f64;
    let columns: [(_, _, Generator); 17] = [
        ("Time", "time", |row, _| row * 3.7),
        ("acq_t", "time", |row, uniform| (row + uniform) * 3.7),
        ("ObjectNumber", "index", |row, _| row % 200.0 + 1.0),
        ("n", "index", |row, _| row % 150.0),
        ("orig", "index", |row, uniform| (row * 40.0 + uniform * 39.0).floor()),
        ("key", "index", |row, _| row * 7919.0 % 10_007.0),
        ("DropId", "index", |_, uniform| (uniform * 65536.0).floor()),
        ("OmiqFileIndex", "category", |row, _| (row / 200.0).floor()),
        ("FlowSOM", "category", |_, uniform| (uniform * 20.0).ceil()),
        ("grp", "category", |_, uniform| (uniform * 9.0).floor()),
        ("Gates", "category", |_, uniform| if uniform < 0.5 { 257.0 } else { 4097.0 }),
        ("Event_length", "quality_control", |_, uniform| 20.0 + uniform * 30.0),
        ("UMAP_1", "embedding", |_, uniform| uniform * 30.0),
        ("opt-SNE Y", "embedding", |_, uniform| uniform * 10_000.0),
        ("X_centroid", "position", |_, uniform| uniform * 3000.0),
        ("Eccentricity", "morphology", |_, uniform| uniform),
        ("LiveDead", "quality_control", |_, uniform| uniform * 4.0),
    ];
    let mut random = Random::new(7, 0);
    for (name, _, generate) in columns {
        panel = panel.with_column(name, |row| generate(row as f64, (random.bits() >> 11) as f64 / (1u64 << 53) as f64));
    }
    (panel, columns.map(|(name, role, _)| (name, role)).into())
}

#[test]
fn metadata_is_not_embedded_in_any_format() {
    let (directory, raw) = (TestDirectory::new(), Panel::simulate(1, 4000.0, 80.0));
    let (csv, expected_roles) = add_metadata(raw.to_transformed());
    directory.write_file("cells.csv", csv.to_csv());
    directory.write_file("cells.fcs", add_metadata(raw).0.to_fcs(""));
    for (file, expected) in [("cells.csv", MARKERS), ("cells.fcs", DETECTORS)] {
        let table = run_plan(&directory, file).0;
        assert_eq!(list_embedded(&table), expected.join(","));
        let columns = &table["plan"]["columns"].as_array().unwrap()[MARKERS.len()..];
        let roles: Vec<_> =
            columns.iter().map(|item| (item["name"].as_str().unwrap(), item["role"].as_str().unwrap())).collect();
        assert_eq!(roles, expected_roles, "{file}");
    }
    assert_eq!(list_embedded(&run_plan(&directory, "cells.csv --columns Time,CD3,FlowSOM").0), "Time,CD3,FlowSOM");
}

#[test]
fn generic_numeric_tables_are_embedded_without_preprocessing() {
    let (directory, mut random) = (TestDirectory::new(), Random::new(2, 0));
    let mut mixed = Panel::default().with_column("quality", |_| (random.bits() % 7) as f64);
    for name in ["x", "y", "z", "area", "reaction_time", "SS18", "PC5", "copy_number"] {
        mixed = mixed.with_column(name, |_| 1000.0 * random.normal().exp());
    }
    let mut trajectory = Panel::default();
    for (name, slope) in [("a", 1.5), ("b", 20.25), ("c", 0.125), ("d", 0.5)] {
        trajectory = trajectory.with_column(name, |row| row as f64 * slope);
    }
    let coordinates =
        Panel::default().with_column("UMAP_1", |_| random.normal()).with_column("UMAP_2", |row| row as f64 / 7.0);
    let mut sorted = Panel::simulate(1, 4000.0, 80.0).to_transformed();
    sorted.0[0].1.sort_by(f64::total_cmp);
    for panel in [mixed, trajectory, coordinates, sorted] {
        directory.write_file("table.csv", panel.to_csv());
        let table = run_plan(&directory, "table.csv").0;
        assert_eq!(list_embedded(&table), Vec::from_iter(panel.0.into_iter().map(|column| column.0)).join(","));
        assert!(table["arcsinh"].is_null() && table["count_total"].is_null(), "{table}");
    }
}

#[test]
fn metadata_is_recognised_beside_anonymous_features() {
    let (directory, mut random) = (TestDirectory::new(), Random::new(2, 0));
    let mut panel = Panel::simulate(1, 4000.0, 80.0).to_transformed().map_names(|index, _| format!("f{index}"));
    for name in ["Xcoord", "Ycoord", "Cell: Area"] {
        panel = panel.with_column(name, |_| 200.0 * random.normal().exp());
    }
    panel = panel.with_column("SOM", |_| (random.bits() % 50) as f64);
    for panel in [panel.clone(), panel.with_column("FSC-A", |_| 9e4 + 1e4 * random.normal())] {
        directory.write_file("table.csv", panel.to_csv());
        let table = run_plan(&directory, "table.csv").0;
        assert!(list_embedded(&table) == "f0,f1,f2,f3,f4,f5" && table["arcsinh"].is_null(), "{table}");
    }
}

#[test]
fn empty_column_is_excluded() {
    let directory = TestDirectory::new();
    let panel = Panel::simulate(1, 4000.0, 80.0).to_transformed().with_column("comment", |_| f64::NAN);
    directory.write_file("table.csv", panel.to_csv().replace("NaN", ""));
    let (table, notices) = run_plan(&directory, "table.csv");
    assert!(list_embedded(&table) == MARKERS.join(",") && notices.contains("left out comment"), "{notices}");
}

#[test]
fn column_with_dominant_variance_is_reported() {
    let (directory, mut random) = (TestDirectory::new(), Random::new(2, 0));
    let panel = Panel::simulate(1, 4000.0, 80.0).to_transformed().with_column("score", |_| 500.0 * random.normal());
    directory.write_file("table.csv", panel.to_csv());
    assert!(run_plan(&directory, "table.csv").1.contains("\"score\" has over 90% of the variance"));
}

#[test]
fn genes_of_a_cell_table_may_have_any_name() {
    let (directory, mut random) = (TestDirectory::new(), Random::new(3, 0));
    let mut text = "cell,y,x,area,spots,y,z,id,cell,Sst,leiden\n".to_owned();
    for row in 0..ROW_COUNT {
        let counts = [0; 5].map(|_| random.bits() % 9);
        let [a, b, c, d, e] = counts;
        text += &format!("{row},1.5,2.5,30,{},{a},{b},{c},{d},{e},{}\n", counts.iter().sum::<u64>(), row % 4);
    }
    directory.write_file("cells.csv", text);
    let table = run_plan(&directory, "cells.csv").0;
    assert_eq!(list_embedded(&table), "y,z,id,cell,Sst");
    assert!(table["count_total"].is_number());
}

#[test]
fn label_column_is_embedded_only_if_it_is_a_marker() {
    let (directory, panel) = (TestDirectory::new(), Panel::simulate(1, 4000.0, 80.0));
    directory.write_file("a.fcs", panel.to_fcs(""));
    assert_eq!(list_embedded(&run_plan(&directory, "a.fcs --label CD3").0), DETECTORS.join(","));
    assert_eq!(list_embedded(&run_plan(&directory, "a.fcs --label CD3 --keep CD3").0), DETECTORS[1..].join(","));
    for (flags, header) in [("--label CD3", "tsne1,tsne2,CD3\n"), ("--keep PE-A", "tsne1,tsne2,PE-A\n")] {
        directory.run_expect_success(&format!("embed a.fcs {flags} --iterations 0 -o map.csv"));
        assert!(directory.read_text("map.csv").starts_with(header));
    }

    let plain = panel
        .to_transformed()
        .map_names(|index, _| format!("f{index}"))
        .with_column("kind", |row| (row * 7 % 5) as f64);
    directory.write_file("plain.csv", plain.to_csv());
    assert_eq!(list_embedded(&run_plan(&directory, "plain.csv --label kind").0), "f0,f1,f2,f3,f4,f5");
}

#[test]
fn marker_label_is_coloured_on_transformed_scale() {
    let (directory, raw) = (TestDirectory::new(), Panel::simulate(1, 4000.0, 80.0));
    let transform = |value: f64| f64::from(libm::asinhf((f64::from(value as f32) / 150.0) as f32));
    directory.write_file("raw/a.fcs", raw.to_fcs(""));
    directory.write_file("transformed/a.fcs", raw.map_values(transform).to_fcs(""));
    for flags in ["--label CD3", "--label CD3 --exclude CD3"] {
        directory.run_expect_success(&format!(
            "embed raw/a.fcs --arcsinh 150 {flags} --iterations 0 -o map.npy --plot raw.png"
        ));
        directory.run_expect_success(&format!(
            "embed transformed/a.fcs {flags} --iterations 0 -o map.npy --plot transformed.png"
        ));
        assert!(directory.read_bytes("raw.png") == directory.read_bytes("transformed.png"), "{flags}");
    }
}
