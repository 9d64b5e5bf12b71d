//! The design of a study: sample metadata, panels, spillover matrices and filters, and the outputs that span its files.

mod cluster_outputs;
mod concatenation;
mod filter;
mod metadata;
mod panel;
mod saved_preprocessing;
mod spillover;

use spotsne_simd::random::Random;

use super::EMBED_ARGS;
use super::fcs::encode_fcs;
use crate::support::TestDirectory;

const CHANNELS: [&str; 5] = ["FSC-A", "FITC-A", "PE-A", "APC-A", "Live"];
const MARKER_KEYWORDS: &str = "$P2S/CD3/$P3S/CD4/$P4S/CD8/";
const EVENT_COUNT: usize = 120;

/// Each marker is positive in about half of the events. Values are integers, so a spillover of 1/4 is exact.
fn generate_events(seed: u64) -> Vec<[f64; 5]> {
    let mut random = Random::new(seed, 0);
    let mut generate_marker = || (random.normal() * 40.0 + if random.uniform() < 0.5 { 0.0 } else { 9000.0 }).round();
    let generate_event = |event: usize| {
        [
            1000.0 + (event * 37 % 120) as f64,
            generate_marker(),
            generate_marker(),
            generate_marker(),
            (event % 3).min(1) as f64,
        ]
    };
    (0..EVENT_COUNT).map(generate_event).collect()
}

/// `spillover` is the fraction of FITC that PE detects. It is in the values, and in a keyword if `has_keyword`.
fn encode_sample(events: &[[f64; 5]], spillover: f64, has_keyword: bool) -> Vec<u8> {
    let values = events.iter().flat_map(|&[fsc, fitc, pe, apc, live]| [fsc, fitc, pe + spillover * fitc, apc, live]);
    let keyword = if has_keyword { format!("$SPILLOVER/2,FITC-A,PE-A,1,{spillover},0,1/") } else { String::new() };
    encode_fcs(&CHANNELS, &Vec::from_iter(values), &format!("{MARKER_KEYWORDS}{keyword}"))
}

/// Writes `study/a.fcs` and `study/b.fcs`, with the events of the seeds 1 and 2, and different spillover.
fn create_study() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file("study/a.fcs", encode_sample(&generate_events(1), 0.25, true));
    directory.write_file("study/b.fcs", encode_sample(&generate_events(2), 0.5, true));
    directory
}

/// Returns the bytes of the `.npy` output.
#[track_caller]
fn embed_to_npy(directory: &TestDirectory, arguments: &str) -> Vec<u8> {
    directory.run_expect_success(&format!("{EMBED_ARGS} {arguments} -o map.npy"));
    directory.read_bytes("map.npy")
}

/// Returns the values of one column of a CSV file without quoted fields.
#[track_caller]
fn read_column(directory: &TestDirectory, file_name: &str, name: &str) -> Vec<String> {
    let text = directory.read_text(file_name);
    let mut lines = text.lines().map(|line| Vec::from_iter(line.split(',')));
    let index = lines.next().unwrap().iter().position(|field| *field == name).expect(name);
    lines.map(|fields| fields[index].to_owned()).collect()
}

/// `first` for each event of `a.fcs`, and `second` for each of `b.fcs`.
fn repeat_per_file<'a>(first: &'a str, second: &'a str) -> Vec<&'a str> {
    [[first; EVENT_COUNT], [second; EVENT_COUNT]].concat()
}
