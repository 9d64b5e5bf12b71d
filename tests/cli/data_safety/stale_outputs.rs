//! A rerun removes what an earlier run wrote, and nothing else.

use std::fs;

use super::{FAST_EMBED_FLAGS, list_entries};
use crate::support::TestDirectory;
use crate::support::fixtures::{JobFixture, generate_npy};

const DECODE_ARGS: &str = "decode tissue/experiment.toml --parquet --quiet";
const OPTIONAL_NAMES: [&str; 3] = ["bleed_matrix.png", "calibration.json", "spots.parquet"];

#[test]
fn threshold_removes_the_stale_outputs_of_decode_and_keeps_other_files() {
    let directory = JobFixture::Decode.create_directory();
    directory.run_expect_success(&format!("{DECODE_ARGS} -o source"));
    directory.run_expect_success("threshold source -o fresh");
    let (decoded, fresh) = (directory.read_files("source"), directory.read_files("fresh"));
    let copy_decoded = |target: &str, has_record: bool| {
        // Version 0.1.0 wrote only these files, and no record.
        let is_copied = |name: &String| has_record || fresh.contains_key(name) || OPTIONAL_NAMES.contains(&&**name);
        decoded
            .iter()
            .filter(|it| is_copied(it.0))
            .for_each(|it| directory.write_file(format!("{target}/{}", it.0), it.1));
        if has_record {
            directory.write_file(format!("{target}/.spotsne.json"), directory.read_bytes("source/.spotsne.json"));
        }
    };

    for (target, has_record) in [("recorded", true), ("legacy", false)] {
        copy_decoded(target, has_record);
        directory.write_file(format!("{target}/.spotsne-a1B2c3.part"), "from a killed run");
        let notices = directory.run_expect_success(&format!("threshold source -o {target} --quiet")).stderr;
        assert!(notices.contains("removed bleed_matrix.png, calibration.json"), "{notices}");
        assert_eq!(list_entries(&directory, target), list_entries(&directory, "fresh"));
        assert!(directory.read_files(target) == fresh);

        let (target, mut expected) = (format!("edited-{target}"), fresh.clone());
        copy_decoded(&target, has_record);
        fs::remove_file(directory.get_path(&target).join("bleed_matrix.png")).unwrap();
        for name in ["calibration.json", "spots.parquet", "notes.txt"] {
            directory.write_file(format!("{target}/{name}"), "the user's");
            expected.insert(name.to_owned(), b"the user's".into());
        }
        for _ in 0..2 {
            let notices = directory.run_expect_success(&format!("threshold source -o {target} --quiet")).stderr;
            assert!(notices.contains("kept calibration.json") && notices.contains("spots.parquet"), "{notices}");
            assert!(directory.read_files(&target) == expected);
        }
    }

    directory.write_file("foreign/summary.json", "the user's");
    directory.run_expect_success("threshold source -o foreign");
    assert_eq!(directory.read_text("foreign/summary.json.bak"), "the user's");
    assert!(directory.read_bytes("foreign/summary.json") == fresh["summary.json"]);
}

#[test]
fn unsampled_embedding_removes_only_its_own_sources_file() {
    let directory = TestDirectory::new();
    directory.write_file("t.npy", generate_npy(50, 0));
    fs::create_dir(directory.get_path("out")).unwrap();
    let embed =
        |flags: &str| directory.run_expect_success(&format!("embed t.npy -o out/map.npy {flags} {FAST_EMBED_FLAGS}"));
    for has_record in [true, false] {
        embed("--sample 20");
        assert_eq!(list_entries(&directory, "out"), [".spotsne.json", "map.npy", "map.sources.csv"]);
        if !has_record {
            fs::remove_file(directory.get_path("out/.spotsne.json")).unwrap();
        }
        embed("");
        assert_eq!(list_entries(&directory, "out"), ["map.npy"]);
    }

    // This has the form of spotsne's own file, except for its row count.
    directory.write_file("out/map.sources.csv", "source_row\n1\n");
    embed("");
    assert_eq!(directory.read_text("out/map.sources.csv"), "source_row\n1\n");
    embed("--sample 20");
    assert_eq!(directory.read_text("out/map.sources.csv.bak"), "source_row\n1\n");
}

#[test]
fn rerun_removes_the_annotated_copy_of_a_dropped_sample_unless_it_is_an_input() {
    let directory = TestDirectory::new();
    for (seed, name) in (0..).zip(["a", "b", "c"]) {
        directory.write_file("t.npy", generate_npy(20, seed));
        directory.run_expect_success(&format!("embed t.npy -o {name}.fcs {FAST_EMBED_FLAGS}"));
    }
    fs::create_dir(directory.get_path("out")).unwrap();
    let embed = |inputs: &str| {
        directory.run_expect_success(&format!("embed {inputs} -o out/map.fcs --columns 1-2 {FAST_EMBED_FLAGS}"));
        Vec::from_iter(directory.read_files("out").into_keys())
    };
    assert_eq!(embed("a.fcs b.fcs c.fcs"), ["map_a.fcs", "map_b.fcs", "map_c.fcs"]);
    assert_eq!(embed("a.fcs out/map_b.fcs"), ["map_a.fcs", "map_b.fcs", "map_map_b.fcs"]);
}
