//! FCS input, including the deviations from the standard that instruments produce.

use super::{EMBED_ARGS, embed_file, format_csv, generate_rows, get_column_fields};
use crate::support::{TestDirectory, locate_test_data};

/// Encodes an FCS 3.0 file of big-endian floats. `map_offsets` converts the correct first and last byte offsets of DATA
/// to the pairs that are written to HEADER and TEXT.
fn encode_fcs_with_offsets(
    names: &[&str],
    values: &[f64],
    extra_keywords: &str,
    map_offsets: impl Fn([usize; 2]) -> [[usize; 2]; 2],
) -> Vec<u8> {
    let format_channel = |(name, number)| format!("$P{number}N/{name}/$P{number}B/32/$P{number}R/262144/");
    let channels: String = names.iter().zip(1..).map(format_channel).collect();
    let (channel_count, event_count) = (names.len(), values.len() / names.len());
    let format_text = |[first, last]: [usize; 2]| {
        format!(
            "/{extra_keywords}$BEGINDATA/{first:08}/$ENDDATA/{last:08}/$BYTEORD/4,3,2,1/$DATATYPE/F/$MODE/L/\
             $PAR/{channel_count}/$TOT/{event_count}/{channels}"
        )
    };
    let first = 58 + format_text([0, 0]).len();
    let [[header_first, header_last], in_text] = map_offsets([first, first + 4 * values.len() - 1]);
    let header = format!("FCS3.0    {:8}{:8}{header_first:8}{header_last:8}{:8}{:8}", 58, first - 1, 0, 0);
    let data = values.iter().flat_map(|&value| (value as f32).to_be_bytes());
    header.bytes().chain(format_text(in_text).bytes()).chain(data).chain([0; 20]).collect()
}

pub fn encode_fcs(names: &[&str], values: &[f64], extra_keywords: &str) -> Vec<u8> {
    encode_fcs_with_offsets(names, values, extra_keywords, |correct| [correct, correct])
}

#[test]
fn reader_selects_data_offsets_consistent_with_file() {
    let directory = TestDirectory::new();
    let corruptions: [fn([usize; 2]) -> [usize; 2]; 6] = [
        |_| [0, 0],
        |_| [99_999_999; 2],
        |[first, _]| [first, 99_999_999],
        |[first, last]| [first + 4, last + 4],
        |[first, last]| [first - 8, last],
        |[first, last]| [first, last + 1],
    ];
    for (corrupt, segment) in corruptions.into_iter().flat_map(|corrupt| [(corrupt, 0), (corrupt, 1)]) {
        let map_offsets =
            |correct| std::array::from_fn(|index| if index == segment { corrupt(correct) } else { correct });
        directory.write_file("a.fcs", encode_fcs_with_offsets(&["A", "B"], &[1.0, 20.0, 3.0, 40.0], "", map_offsets));
        assert_eq!(get_column_fields(&directory.run_inspect("a.fcs"), "mean"), [2.0, 30.0]);
    }
    let values = [1.0, 20.0, 3.0, 40.0];
    directory.write_file(
        "a.fcs",
        encode_fcs_with_offsets(&["A", "B"], &values, "", |[first, last]| [[first, last], [first + 4, last + 4]]),
    );
    assert!(directory.run_expect_success("inspect a.fcs").stdout.contains("the TEXT offsets of DATA"));
    directory.write_file("a.fcs", encode_fcs(&["A", "B"], &values, ""));
    assert!(!directory.run_expect_success("inspect a.fcs").stdout.contains("offsets of DATA"));
    let complete = encode_fcs(&["A"], &[1.0; 100], "");
    directory.write_file("a.fcs", &complete[..complete.len() - 30]);
    directory.assert_error_contains("inspect a.fcs", "cut short");
}

#[test]
fn float_channels_are_linear_and_unclipped_and_delimiters_are_unescaped() {
    let directory = TestDirectory::new();
    directory.write_file(
        "a.fcs",
        encode_fcs(&["GFP//FITC-A", "Time"], &[1e6, 10.0, 3e6, 30.0], "$P1E/4,1/$P2G/0.01/$TIMESTEP/0.5/"),
    );
    let summary = directory.run_inspect("a.fcs");
    assert_eq!(get_column_fields(&summary, "name"), ["GFP/FITC-A", "Time"]);
    assert_eq!(get_column_fields(&summary, "mean"), [2e6, 10.0]);
    assert!(summary["notices"][0].as_str().unwrap().contains("$PnE is overruled for GFP/FITC-A"));
}

#[test]
fn markers_are_compensated_and_transformed_by_default() {
    let (directory, rows) = (TestDirectory::new(), generate_rows(60));
    let spilled = rows.iter().flat_map(|&[a, b, c]| [c * 3.0, a + b / 4.0, 5e4, b + a / 2.0, c, a]);
    let names = ["Time", "FITC-A", "FSC-A", "PE-A", "APC-A", "APC-H"];
    let file = encode_fcs(&names, &spilled.collect::<Vec<_>>(), "SPILL/2,PE-A,FITC-A,1,0.25,0.5,1/");
    let expected = embed_file(&directory, "dyes.csv", format_csv(&rows), "--arcsinh 20");
    assert!(embed_file(&directory, "a.fcs", &file, "") == expected);
    assert!(embed_file(&directory, "a.fcs", &file, "--no-compensate") != expected);
    let stderr = directory.run_expect_success(&format!("{EMBED_ARGS} a.fcs -o map.csv")).stderr;
    assert!(
        ["FITC-A, PE-A, APC-A", "arcsinh(x / 20)", "is compensated"].iter().all(|notice| stderr.contains(notice)),
        "{stderr}"
    );

    let names = ["Event_length", "Nd142Di", "Ir191Di", "Sm147Di", "Ce140Di", "Er170Di"];
    let counts: Vec<_> = rows.iter().flat_map(|&[a, b, c]| [30.0, a, b * 9.0, b, c, c]).collect();
    let mass = encode_fcs(&names, &counts, "$P2S/142Nd_CD19/$P3S/191Ir_DNA1/$P4S/CD123/$P5S/140Ce/$P6S/CD3/");
    assert!(
        embed_file(&directory, "mass.fcs", mass, "")
            == embed_file(&directory, "dyes.csv", format_csv(&rows), "--arcsinh 5")
    );
}

#[test]
fn files_are_matched_by_channel_name() {
    let (directory, rows) = (TestDirectory::new(), generate_rows(60));
    directory.write_file("a.fcs", encode_fcs(&["A", "B", "C"], rows[..30].as_flattened(), ""));
    let reordered: Vec<_> = rows[30..].iter().flat_map(|&[a, b, c]| [c, 1.0, a, b]).collect();
    directory.write_file("b.fcs", encode_fcs(&["C", "Time", "A", "B"], &reordered, ""));
    directory.run_expect_success(&format!("{EMBED_ARGS} a.fcs b.fcs --arcsinh 0 -o both.npy"));
    assert!(directory.read_bytes("both.npy") == embed_file(&directory, "all.csv", format_csv(&rows), ""));

    directory.write_file("c.fcs", encode_fcs(&["A", "C"], &[1.0, 2.0], ""));
    for files in ["a.fcs c.fcs", "c.fcs a.fcs"] {
        directory.assert_error_contains(
            &format!("{EMBED_ARGS} {files} -o map.csv"),
            "c.fcs lacks columns that a.fcs has: B",
        );
    }
}

#[test]
#[ignore = "reads $SPOTSNE_TEST_DATA"]
fn real_files_and_annotated_copies_match_expected_means() {
    let directory = TestDirectory::new();
    let expected = directory.read_json(locate_test_data("data/fcs/expected.json"));
    for (name, expected) in expected["files"].as_object().unwrap() {
        directory.write_file(name, directory.read_bytes(locate_test_data("data/fcs").join(name)));
        directory.run_expect_success(&format!("embed {name} --iterations 0 --perplexity 2 -o copy.fcs"));
        let get_expected = |key: &str| expected[key].as_array().unwrap().iter().collect::<Vec<_>>();
        let compensated = if expected["mean_compensated"].is_array() { "mean_compensated" } else { "mean_scale" };
        for (args, means) in [
            (name.clone(), compensated),
            (format!("{name} --no-compensate"), "mean_scale"),
            ("copy.fcs".into(), compensated),
        ] {
            let summary = directory.run_inspect(&args);
            let channel_count = get_column_fields(&summary, "name").len() - if args == "copy.fcs" { 2 } else { 0 };
            assert_eq!(summary["rows"], expected["events"], "{name}");
            assert_eq!(get_column_fields(&summary, "name")[..channel_count], get_expected("names"));
            assert_eq!(get_column_fields(&summary, "label")[..channel_count], get_expected("labels"));
            for (actual, mean) in get_column_fields(&summary, "mean").into_iter().zip(get_expected(means)) {
                let (actual, mean) = (actual.as_f64().unwrap(), mean.as_f64().unwrap());
                assert!(
                    (actual - mean).abs() <= 1e-6 * mean.abs(),
                    "{name} as {args}: expected mean {mean}, got {actual}"
                );
            }
        }
    }
    let incomplete = directory.run_expect_failure("inspect fcs31_macsquant_end_off_by_one.fcs --compensate");
    assert!(incomplete.contains("spillover matrix cannot be used"));
}
