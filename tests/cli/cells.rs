//! `spotsne cells`

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::json;
use spotsne_formats::npy;
use spotsne_simd::random::Random;
use spotsne_simulate::{SyntheticTissue, TissueParams};

use crate::support::{self, TestDirectory, locate_test_data};

/// Writes a 3 x 5 `labels.npy` with the cells 2, 7 and 300.
fn create_small_labels() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file(
        "labels.npy",
        npy::encode_array::<u16>(&[3, 5], &[7, 7, 0, 300, 300, 7, 0, 0, 300, 300, 0, 2, 0, 0, 7]),
    );
    directory
}

const SMALL_TABLE: &str = "cell,y,x,area,spots,'=Npy,Sst,Vip
2,2.00,1.00,1,0,0,0,0
7,0.75,1.25,4,3,1,2,0
300,0.50,3.50,4,1,0,1,0
";

#[test]
fn spot_is_assigned_to_cell_at_nearest_pixel() {
    let directory = create_small_labels();
    directory.write_file(
        "spots.csv",
        "Gene,x,y\nSst,-0.5,-0.5\nSst,1.49,0\nVip,1.5,0\nSst,2.5,1\n'=Npy,4.49,2.49\nVip,4.5,2\nVip,-1,0\n",
    );
    let output = directory.run_expect_success("cells spots.csv --labels labels.npy -o cells.csv");
    assert_eq!(directory.read_text("cells.csv"), SMALL_TABLE);
    assert!(
        output.stderr.contains("3 cells hold 4 of the 7 spots") && output.stderr.contains("labels.npy: 2"),
        "{}",
        output.stderr
    );
}

#[test]
fn genes_named_like_metadata_have_their_own_columns_and_are_embedded() {
    const GENES: [&str; 8] = ["area", "cell", "id", "spots", "x", "y", "y_um", "z"];
    let (directory, mut random) = (TestDirectory::new(), Random::new(1, 0));
    directory.write_file("labels.npy", npy::encode_array(&[10, 10], &Vec::from_iter(1..=100u16)));
    let format_spot = |_| format!("{},{},{}\n", GENES[random.below(8) as usize], random.below(10), random.below(10));
    directory.write_file("spots.csv", "Gene,y,x\n".to_owned() + &(0..4000).map(format_spot).collect::<String>());
    for (flags, metadata, genes) in [
        ("", "cell,y,x,area,spots", "area.1,cell.1,id,spots.1,x.1,y.1,y_um,z"),
        ("--unit-size 0.5", "cell,y,x,area,y_um,x_um,area_um2,spots", "area.1,cell.1,id,spots.1,x.1,y.1,y_um.1,z"),
    ] {
        directory.run_expect_success(&format!("cells spots.csv --labels labels.npy -o cells.csv {flags}"));
        assert!(directory.read_text("cells.csv").starts_with(&format!("{metadata},{genes}\n")));
        directory.run_expect_success("embed cells.csv -o map.csv --iterations 0 --report run.json");
        assert_eq!(directory.read_json("run.json")["table"]["columns"], json!(Vec::from_iter(genes.split(','))));
    }
}

#[test]
fn expanded_labels_take_nearby_spots_and_assignments_keep_the_input() {
    let directory = TestDirectory::new();
    directory
        .write_file("labels.npy", npy::encode_array::<u8>(&[2, 9], &[[4, 0, 0, 0, 6, 0, 0, 0, 0], [0; 9]].concat()));
    let spots = [
        "Gene,y,x,score,cell",
        "Sst,0,4.25,0.5,a",
        "'=Npy,2,2,1e-3,\"b,c\"",
        "Vip,2,12,7,",
        "Vip,0,99,8,d",
        "Sst,0,12,9,e",
    ];
    directory.write_file("spots.csv", spots.join("\n"));
    directory.run_expect_success(
        "cells spots.csv --labels labels.npy -o cells.csv --pixel-size 2 --expand 4 --assignments spot_cells.csv",
    );
    // The pixel midway between the labels goes to the left one.
    let expected = "cell,y,x,area,spots,'=Npy,Sst,Vip\n4,0.80,1.60,5,2,1,1,0\n6,0.86,8.57,7,1,0,1,0\n";
    assert_eq!(directory.read_text("cells.csv"), expected);
    let rows = spots[1..].iter().zip([4, 4, 0, 0, 6]).map(|(row, label)| format!("{row},{label}\n"));
    assert_eq!(
        directory.read_text("spot_cells.csv"),
        "Gene,y,x,score,cell.1,cell\n".to_owned() + &rows.collect::<String>()
    );
}

#[test]
fn micrometres_follow_from_the_columns_of_the_spots() {
    let directory = create_small_labels();
    directory.write_file("spots.csv", "Gene,y,x,Y_um,X (um)\nSst,1,3,0.25,0.75\nSst,2,4,0.5,1\nSst,800,400,200,100\n");
    for (flags, expected) in [
        ("", "300,0.50,3.50,4,0.12,0.88,0.25,1,1"),
        ("--unit-size 2", "300,0.50,3.50,4,1.00,7.00,16.00,1,1"),
        ("--columns y_um,x_um --pixel-size 0.25", "300,0.12,0.88,4,0.12,0.88,0.25,1,1"),
    ] {
        directory.run_expect_success(&format!("cells spots.csv --labels labels.npy -o cells.csv {flags}"));
        assert_eq!(directory.read_text("cells.csv").lines().last(), Some(expected), "{flags}");
    }
    directory.write_file("spots.csv", "Gene,y,x,y_um,x_um\nSst,1,3,50,70\nSst,2,4,51,71\n");
    let output = directory.run_expect_success("cells spots.csv --labels labels.npy -o cells.csv");
    assert!(output.stderr.contains("--unit-size") && !directory.read_text("cells.csv").contains("_um"));
}

#[test]
fn store_has_the_expanded_labels_and_the_table() {
    let (directory, mut random) = (TestDirectory::new(), Random::new(2, 0));
    let mut labels = vec![0u16; 1100 * 1300];
    (1..=200).for_each(|label| labels[random.below(1100 * 1300) as usize] = label);
    directory.write_file("labels.npy", npy::encode_array(&[1100, 1300], &labels));
    let format_spot = |_| format!("g{},{},{}\n", random.below(9), random.below(1100), random.below(1300));
    directory.write_file("spots.csv", "Gene,y,x\n".to_owned() + &(0..20_000).map(format_spot).collect::<String>());
    for output in ["cells.csv", "cells.h5ad", "cells.zarr"] {
        directory.run_expect_success(&format!("cells spots.csv --labels labels.npy --expand 40 -o {output}"));
    }
    directory.run_expect_success("cells spots.csv --labels cells.zarr/labels/cells -o again.csv");
    assert_eq!(directory.read_text("again.csv"), directory.read_text("cells.csv"));
    directory.run_expect_success("embed cells.h5ad -o expected.npy --iterations 0");
    directory.run_expect_success("embed cells.zarr/tables/table -o actual.npy --iterations 0");
    assert_eq!(directory.read_bytes("actual.npy"), directory.read_bytes("expected.npy"));
    directory.assert_error_contains("cells spots.csv --labels cells.zarr/labels/cells -o cells.zarr", "input");
}

#[test]
fn oversized_chunks_of_a_table_store_are_rejected() {
    let directory = create_small_labels();
    directory.write_file("spots.csv", "Gene,y,x\nSst,0,0\nVip,0,3\nVip,2,1\n");
    directory.run_expect_success("cells spots.csv --labels labels.npy -o cells.zarr");
    let (command, array) = ("embed cells.zarr/tables/table -o map.csv", "cells.zarr/tables/table/X/data");

    // A Zstandard frame that declares 2^40 bytes, and has one block of 2^17 repeated bytes.
    let frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0xc0, 0x38][..], &(1u64 << 40).to_le_bytes(), &[0x03, 0x00, 0x10, 0x00]];
    directory.write_file(format!("{array}/c/0"), frame.concat());
    directory.assert_error_contains(command, "X/data");

    let mut metadata = directory.read_json(format!("{array}/zarr.json"));
    metadata["chunk_grid"]["configuration"]["chunk_shape"] = json!([(1 << 28) + 1]);
    directory.write_file(format!("{array}/zarr.json"), metadata.to_string());
    directory.assert_error_contains(command, "a Zarr chunk must be at most 1 GiB");
}

#[test]
fn origin_pixel_size_and_column_flags_map_spots_to_pixels() {
    let directory = create_small_labels();
    directory.write_file(
        "spots.csv",
        "target;across;down\r\nSst;-9,5;100\r\nSst;-9;100\r\nSst;-8;100,5\r\n=Npy;-7,5;101\r\nVip;0;0\r\n",
    );
    directory.run_expect_success("cells spots.csv --labels labels.npy -o cells.csv --gene target --columns down,across --origin 100,-9.5 --pixel-size 0.5");
    let expected = SMALL_TABLE.replace("2.00,1.00", "101.00,-9.00").replace("0.75,1.25", "100.38,-8.88");
    assert_eq!(directory.read_text("cells.csv"), expected.replace("0.50,3.50", "100.25,-7.75"));
}

#[test]
fn label_stack_assigns_spots_by_z_plane() {
    let directory = TestDirectory::new();
    directory.write_file(
        "labels.npy",
        npy::encode_array::<u8>(&[2, 1, 2, 5], &[[1; 10], [0, 0, 0, 0, 0, 0, 0, 0, 2, 2]].concat()),
    );
    directory.write_file("spots.csv", "Gene,y,x,z_stack\nSst,1,4,0\nVip,1,4,1\nVip,0,0,1\nVip,0,0,2\n");
    directory.run_expect_success("cells spots.csv --labels labels.npy -o cells.csv");
    let expected = "cell,y,x,z,area,spots,Sst,Vip\n1,0.50,2.00,0.00,10,1,1,0\n2,1.00,3.50,1.00,2,1,0,1\n";
    assert_eq!(directory.read_text("cells.csv"), expected);
}

#[test]
fn counts_across_band_boundaries_match_naive_loop() {
    let (directory, tissue) = (
        TestDirectory::new(),
        SyntheticTissue::new(TissueParams { tile_size: 4200, grid_size: 1, ..TissueParams::default() }),
    );
    let labels: Vec<u16> = tissue.render_labels().into_iter().map(|label| label as u16).collect();
    directory.write_file("labels.npy", npy::encode_array(&[4200, 4200], &labels));
    let (mut spots, mut expected) = ("Gene,y,x\n".to_owned(), BTreeMap::new());
    for label in labels.iter().filter(|&&label| label > 0) {
        expected.entry(*label).or_insert_with(|| vec![0; 2 + tissue.gene_names.len()])[0] += 1;
    }
    for spot in &tissue.spots {
        let [y, x] = [spot.y, spot.x].map(|coordinate| coordinate.round() as usize);
        writeln!(spots, "{},{y},{x}", tissue.gene_names[spot.gene]).unwrap();
        if let Some(counts) = expected.get_mut(&labels[y * 4200 + x]) {
            counts[1] += 1;
            counts[2 + spot.gene] += 1;
        }
    }
    directory.write_file("spots.csv", spots);
    directory.run_expect_success("cells spots.csv --labels labels.npy -o cells.csv --workers 2");
    let parse_row = |line: &str| {
        let fields: Vec<&str> = line.split(',').collect();
        (fields[0].parse().unwrap(), fields[3..].iter().map(|field| field.parse().unwrap()).collect())
    };
    assert!(directory.read_text("cells.csv").lines().skip(1).map(parse_row).eq(expected));
}

#[test]
fn invalid_inputs_are_rejected_with_their_cause() {
    let directory = create_small_labels();
    directory.write_file("spots.csv", "Gene,y,x\nSst,1,1\n");
    directory.write_file("far.csv", "Gene,y,x\nSst,100,1\n");
    directory.write_file("blank.csv", "Gene,y,x\nSst,1,1\n,1,1\n");
    directory.write_file("colour.npy", npy::encode_array(&[6, 6, 3], &[1u8; 108]));
    directory.write_file("fraction.npy", npy::encode_array(&[2, 2], &[0.0, 0.0, 0.25f32, 1.0]));
    directory.write_file("negative.npy", npy::encode_array(&[2, 2], &[-1i32, 0, 0, 1]));
    directory.write_file("zero.npy", npy::encode_array(&[2, 2], &[0u8; 4]));
    directory.write_file("truncated.npz", b"PK\x03\x04");
    let oversized_metadata = r#"{"zarr_format": 2, "shape": [1000000, 1000000], "chunks": [99, 99], "dtype": "<u4", "fill_value": 1,
        "order": "C", "compressor": null}"#;
    directory.write_file("oversized.zarr/.zarray", oversized_metadata);
    let cases = [
        ("spots.csv --labels oversized.zarr/ -o cells.csv", "has more than 274877906944 pixels"),
        ("spots.csv --labels colour.npy -o cells.csv", "has colours or channels"),
        ("spots.csv --labels fraction.npy -o cells.csv", "0.25 at y = 1, x = 0"),
        ("spots.csv --labels negative.npy -o cells.csv", "-1 at y = 0, x = 0"),
        ("spots.csv --labels zero.npy -o cells.csv", "has no cells"),
        ("spots.csv --labels truncated.npz -o cells.csv", "corrupt .npz"),
        ("spots.csv --labels absent.tif -o cells.csv", "absent.tif"),
        ("far.csv --labels labels.npy -o cells.csv", "none of the spots lies on the 3 rows and 5 columns"),
        ("blank.csv --labels labels.npy -o cells.csv", "gene is blank"),
        ("spots.csv --labels labels.npy -o cells.xlsx", ".csv, .h5ad or .zarr"),
        ("spots.csv --labels labels.npy -o cells.csv --expand 1001", "expand must be in [0, 1000], got 1001"),
        ("spots.csv --labels labels.npy -o cells.csv --assignments spots.csv", "is an input"),
        ("spots.csv --labels labels.npy -o cells.csv --assignments cells.csv", "two outputs"),
        ("spots.csv --labels labels.npy -o spots.csv", "is an input"),
    ];
    for (args, expected) in cases {
        directory.assert_error_contains(&format!("cells {args}"), expected);
        assert!(!directory.get_path("cells.csv").exists());
    }
}

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn hippocampus_data_yields_expected_cells_and_embedding() {
    let (directory, data) = (TestDirectory::new(), locate_test_data("data/iss/pciseq-ca1"));
    let mut cells = directory.build_command("cells -o cells.csv --report run.json --labels");
    support::run_expect_success(cells.args([data.join("label_image.coo.npz"), data.join("spots.csv")]));
    let table = directory.read_text("cells.csv");
    let counts = table.lines().skip(1).flat_map(|line| line.split(',').skip(5));
    assert_eq!(table.lines().count() - 1, 3481);
    assert_eq!(counts.map(|count| count.parse::<u32>().unwrap()).sum::<u32>(), 44_353);
    assert_eq!(directory.read_json("run.json")["spots_outside"], 6);

    directory.run_expect_success("embed cells.csv -o map.csv --report run.json");
    assert_eq!(directory.read_text("map.csv").lines().count() - 1, 3481);
    assert!(directory.read_json("run.json")["table"]["count_total"].is_number());
}
