//! `--metadata`.

use super::{EMBED_ARGS, create_study, embed_to_npy, encode_sample, generate_events, read_column, repeat_per_file};
use crate::tables::fcs_output::FcsFile;

#[test]
fn metadata_is_joined_by_file_name_and_does_not_change_the_embedding() {
    let directory = create_study();
    let expected = embed_to_npy(&directory, "study");
    let sheets = [
        "file_name,condition,patient_id\nb.fcs,stim,007\nc.fcs,ref,9\na.fcs,ref,\n",
        "\u{feff}Samples of May;;\r\n;;\r\nFile name; condition ;patient_id\r\nC:\\study\\A.FCS;ref;\r\nb;stim;007\r\n",
        "\"file_name\" \"condition\" \"patient_id\"\n\"1\" \"a.fcs\" \"ref\" \"\"\n\"2\" \"b.fcs\" \"stim\" \"007\"\n\"3\" \"c\" \"ref\" \"9\"\n",
    ];
    for sheet in sheets {
        directory.write_file("study/md.csv", sheet);
        assert!(embed_to_npy(&directory, "study --metadata study/md.csv") == expected, "{sheet}");
        assert_eq!(read_column(&directory, "map.sources.csv", "condition"), repeat_per_file("ref", "stim"));
        assert_eq!(read_column(&directory, "map.sources.csv", "patient_id"), repeat_per_file("", "007"));
    }
    directory.run_expect_success(&format!("{EMBED_ARGS} study --metadata study/md.csv --label condition -o map.fcs"));
    let conditions =
        ["map_a.fcs", "map_b.fcs"].map(|name| FcsFile::parse(&directory.read_bytes(name)).decode_channel("condition"));
    assert_eq!(conditions.concat(), repeat_per_file("ref", "stim"));
}

#[test]
fn each_input_needs_exactly_one_row() {
    let directory = create_study();
    directory.write_file("later/a.fcs", encode_sample(&generate_events(3), 0.25, true));
    let arguments = format!("{EMBED_ARGS} study/a.fcs later/a.fcs --metadata md.csv -o map.csv");
    for (sheet, expected) in [
        ("file_name,day\nb.fcs,1\n", "no row for study/a.fcs"),
        ("file_name,day\na.fcs,1\n", "line 2: its file_name matches both study/a.fcs and later/a.fcs"),
        ("file_name,day\na.fcs,1\n\na.fcs,2\n", "lines 2 and 4 both describe study/a.fcs"),
        ("sample,day\na.fcs,1\n", "expected a header with file_name"),
        ("file_name,day\nx,1\ny,2\na.fcs,1,2\n", "line 4: expected 2 fields, found 3"),
    ] {
        directory.write_file("md.csv", sheet);
        directory.assert_error_contains(&arguments, expected);
    }
    directory.write_file("md.csv", "file_name,day\nlater/a.fcs,2\nstudy/a.fcs,1\n");
    directory.run_expect_success(&arguments);
    assert_eq!(read_column(&directory, "map.csv", "day"), repeat_per_file("1", "2"));
}

#[test]
fn fcs_files_in_hive_partitions_are_compensated() {
    let directory = create_study();
    directory.write_file("hive/day=1/a.fcs", directory.read_bytes("study/a.fcs"));
    assert!(embed_to_npy(&directory, "hive") == embed_to_npy(&directory, "study/a.fcs"));
}
