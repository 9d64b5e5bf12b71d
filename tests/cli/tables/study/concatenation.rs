//! `--concatenate`, and the keywords that record a selection of rows.

use super::{EMBED_ARGS, create_study, encode_fcs, generate_events, read_column, repeat_per_file};
use crate::tables::fcs_output::FcsFile;

#[test]
fn concatenated_file_has_the_compensated_values_of_the_shared_channels() {
    let directory = create_study();
    // This file has CD3 on another detector, and a channel of its own.
    let values = generate_events(2).into_iter().flat_map(|[fsc, cd3, cd4, cd8, live]| [live, cd8, cd4, cd3, fsc, 1.0]);
    let channels = ["Live", "APC-A", "PE-A", "BV421-A", "FSC-A", "SSC-A"];
    directory.write_file("study/b.fcs", encode_fcs(&channels, &Vec::from_iter(values), "$P2S/CD8/$P3S/CD4/$P4S/CD3/"));
    directory.write_file("md.csv", "file_name,condition,dose\na,ref,0.5\nb,stim,2.5\n");
    directory.run_expect_success(&format!("{EMBED_ARGS} study --metadata md.csv --concatenate -o all.fcs"));

    let (file, events) = (FcsFile::parse(&directory.read_bytes("all.fcs")), [1, 2].map(generate_events).concat());
    for (index, name) in super::CHANNELS.into_iter().enumerate() {
        let values = file.decode_channel(name).into_iter().map(|value| value.parse::<f64>().unwrap());
        assert!(values.eq(events.iter().map(|event| event[index])), "{name}");
    }
    assert_eq!([&file.keywords["$PAR"], &file.keywords["$P3S"]], ["11", "CD4"]);
    assert!(!file.keywords.contains_key("$SPILLOVER"));
    assert_eq!(file.decode_channel("source_file"), repeat_per_file("study/a.fcs", "study/b.fcs"));

    directory
        .run_expect_success(&format!("{EMBED_ARGS} all.fcs --filter condition=stim --keep condition,dose -o map.csv"));
    assert_eq!(read_column(&directory, "map.csv", "condition"), ["stim"; 120]);
    assert_eq!(read_column(&directory, "map.csv", "dose"), ["2.5"; 120]);
}

#[test]
fn copy_of_a_sample_records_how_its_events_were_selected() {
    let directory = create_study();
    directory.run_expect_success(&format!("{EMBED_ARGS} study/a.fcs --filter Live --sample 30 --seed 7 -o map.fcs"));
    let keywords = FcsFile::parse(&directory.read_bytes("map.fcs")).keywords;
    assert_eq!(keywords["SPOTSNE_ROW_SELECTION"], r#"{"filter":["Live"],"sample":30,"in_proportion":false,"seed":7}"#);
    assert_eq!([&keywords["$TOT"], &keywords["SPOTSNE_SOURCE_TOT"]], ["30", "120"]);
}
