//! `--filter`.

use super::{EMBED_ARGS, create_study, generate_events, read_column};

type Predicate = fn(usize, [f64; 5]) -> bool;

#[test]
fn filters_select_the_rows_of_a_plain_predicate() {
    let directory = create_study();
    directory.write_file("md.csv", "file_name,condition\na.fcs,ref\nb.fcs,stim\n");
    let cases: [(&str, Predicate); 6] = [
        ("Live", |_, event| event[4] == 1.0),
        ("FSC-A>=1010 --filter FSC-A<1050", |_, event| (1010.0..1050.0).contains(&event[0])),
        ("FSC-A>1010 --filter FSC-A<=1050", |_, event| event[0] > 1010.0 && event[0] <= 1050.0),
        // Before compensation, every CD3-positive event would pass.
        ("CD4>1000", |_, event| event[2] > 1000.0),
        ("condition=stim,other --filter Live==0.0", |file, event| file == 1 && event[4] == 0.0),
        ("condition!=stim", |file, _| file == 0),
    ];
    for (filter, predicate) in cases {
        directory.run_expect_success(&format!("{EMBED_ARGS} study --metadata md.csv --filter {filter} -o map.csv"));
        let list_rows = |file: usize| {
            let events = generate_events(file as u64 + 1).into_iter().enumerate();
            events.filter(move |&(_, event)| predicate(file, event)).map(|(row, _)| row.to_string())
        };
        assert_eq!(
            read_column(&directory, "map.csv", "source_row"),
            Vec::from_iter((0..2).flat_map(list_rows)),
            "{filter}"
        );
    }
}

#[test]
fn sample_is_drawn_from_the_filtered_rows() {
    let directory = create_study();
    let output =
        directory.run_expect_success(&format!("{EMBED_ARGS} study --filter Live --keep Live --sample 50 -o map.csv"));
    assert!(output.stderr.contains("160 of 240 rows satisfy Live"), "{}", output.stderr);
    assert_eq!(read_column(&directory, "map.csv", "Live"), ["1"; 50]);
}

#[test]
fn missing_values_satisfy_no_condition_and_errors_name_the_cause() {
    let directory = create_study();
    directory.write_file(
        "t.csv",
        "a,b,kind,passes\n0.5,1.5,T,TRUE\n1.5,2.5,,True\n2.5,0.5,B,false\n3.5,1.25,NK,\n0.25,3.5,B,true\n",
    );
    for (filter, expected) in [("kind!=B", &["0", "3"][..]), ("passes", &["0", "1", "4"])] {
        directory.run_expect_success(&format!("{EMBED_ARGS} t.csv --filter {filter} -o map.csv"));
        assert_eq!(read_column(&directory, "map.csv", "source_row"), expected);
    }
    for (filter, expected) in [
        ("a>x", "has no number"),
        ("=3", "names no column"),
        ("c>1", "has no column \"c\""),
        ("kind=t", "none of the 5 rows satisfies the filter kind=t"),
    ] {
        directory.assert_error_contains(&format!("{EMBED_ARGS} t.csv --filter {filter} -o map.csv"), expected);
    }
}
