//! `--panel`.

use super::{EMBED_ARGS, create_study, embed_to_npy, generate_events};
use crate::tables::fcs_output::FcsFile;

#[test]
fn panel_selects_names_and_transforms_the_channels() {
    let (directory, events) = (create_study(), generate_events(1));
    let lines: String = events.iter().map(|[_, a, b, c, _]| format!("{a},{b},{c},{a}\n")).collect();
    directory.write_file("t.csv", format!("Pr141Di,Nd142Di,Nd143Di,Nd144Di\n{lines}"));
    directory.write_file(
        "panel.csv",
        "fcs_colname;antigen;marker_class;cofactor\nPr141Di;CD3;type;2,5\n142Nd;CD4;Type;\n\
         Nd143Di;Ki67;state;1\nNd144Di;CD8;type;0\nIr191Di;DNA;none;\n",
    );
    directory.run_expect_success(&format!("{EMBED_ARGS} t.csv --panel panel.csv -o map.fcs"));
    let file = FcsFile::parse(&directory.read_bytes("map.fcs"));
    assert_eq!(file.keywords["$PAR"], "5");
    for (marker, channel, cofactor) in [("CD3", 1, Some(2.5)), ("CD4", 2, Some(5.0)), ("CD8", 1, None)] {
        for (value, event) in file.decode_channel(marker).iter().zip(&events) {
            let expected = cofactor.map_or(event[channel], |cofactor| (event[channel] / cofactor).asinh());
            assert!((value.parse::<f64>().unwrap() - expected).abs() < 1e-5, "{marker}: {value} is not {expected}");
        }
    }
}

#[test]
fn panel_without_classes_equals_the_flags() {
    let directory = create_study();
    directory.write_file("panel.csv", "fcs_colname,cofactor\nAPC.A,700\nFITC-A,700\n");
    let expected = embed_to_npy(&directory, "study --columns CD8,CD3 --arcsinh 700");
    assert!(embed_to_npy(&directory, "study --panel panel.csv --arcsinh 5") == expected);
}

#[test]
fn invalid_panels_are_rejected_with_their_line() {
    let directory = create_study();
    for (rows, expected) in [
        ("BV421-A,type,5", "line 2: study/a.fcs has no channel \"BV421-A\""),
        (",type,5", "line 2: fcs_colname is empty"),
        ("PE-A,lineage,5", "line 2: marker_class must be type, state or none"),
        ("PE-A,type,-5", "line 2: cofactor must be a number above 0"),
        ("PE-A,type,1.500", "decimals or thousands"),
        ("PE-A,type,5\nCD4,state,5", "lines 2 and 3 both describe PE-A"),
        ("PE-A,state,5", "no channel of the panel has the marker_class type"),
    ] {
        directory.write_file("panel.csv", format!("fcs_colname,marker_class,cofactor\n{rows}\n"));
        directory.assert_error_contains("inspect study/a.fcs --panel panel.csv", expected);
    }
}
