//! Nested output names, concurrent writers, and the removal of results from a cluster.

use std::fs;

use prost::Message;
use spotsne_core::InputInfo;
use spotsne_proto::job_status::State;
use spotsne_proto::{JobRef, JobStatus, OutputInfo};

use super::mock_coordinator::{MOCK_FLAG, Reply, create_outputs, serve_results, start_mock};
use super::{FAST_EMBED_FLAGS, list_entries};
use crate::support::TestDirectory;
use crate::support::cluster::{self, CLUSTER_FLAG};
use crate::support::fixtures::generate_npy;

#[test]
fn output_name_cannot_leave_the_directory() {
    let directory = TestDirectory::new();
    let absolute = directory.get_path("escaped").display().to_string();
    let names =
        [("parent", "../escaped"), ("nested", "a/../../escaped"), ("absolute", &absolute), ("record", ".spotsne.json")];
    let _mock =
        serve_results(&directory, names.map(|(id, name)| (id, "decode", create_outputs(id, &["a.csv", name]))).into());
    for (id, _) in names {
        directory.assert_error_contains(&format!("jobs fetch {id} -o out {MOCK_FLAG}"), "a plain relative path");
    }
    assert_eq!(list_entries(&directory, "."), [".tmp/", "mock.toml"]);
}

#[test]
fn tree_replaces_an_earlier_tree_of_another_depth_and_never_merges_with_a_foreign_store() {
    let directory = TestDirectory::new();
    let flat = create_outputs("flat", &["cells.zarr/X/c/0", "cells.zarr/obs/0", "cells.zarr/zarr.json"]);
    let deep = create_outputs("deep", &["cells.zarr/X/c/0/0", "cells.zarr/zarr.json"]);
    let _mock = serve_results(&directory, vec![("flat", "cells", flat.clone()), ("deep", "cells", deep.clone())]);
    directory.write_file("out/cells.zarr/.zgroup", "foreign");
    for (id, mut expected) in [("flat", flat.clone()), ("deep", deep), ("flat", flat)] {
        directory.run_expect_success(&format!("jobs fetch {id} -o out {MOCK_FLAG}"));
        expected.insert("cells.zarr.bak/.zgroup".to_owned(), b"foreign".into());
        assert_eq!(directory.read_files("out"), expected);
        assert_eq!(directory.get_path("out/cells.zarr/obs").exists(), id == "flat");
    }
}

#[test]
fn unrelated_jobs_share_a_directory() {
    let directory = TestDirectory::new();
    let jobs = vec![
        ("calls", "decode", create_outputs("calls", &["spots.csv", "summary.json"])),
        ("fit", "fit", create_outputs("fit", &["background_coefs.npy", "gene_coefs.npy"])),
        ("cells", "cells", create_outputs("cells", &["assignments.csv", "cells.csv"])),
        ("nuclei", "cells", create_outputs("nuclei", &["assignments.csv", "nuclei.csv"])),
        ("first", "embed", create_outputs("first", &["a.npy", "a.sources.csv", "plot.png"])),
        ("second", "embed", create_outputs("second", &["b.npy", "plot.png"])),
    ];
    let _mock = serve_results(&directory, jobs.clone());
    jobs.iter().for_each(|(id, ..)| _ = directory.run_expect_success(&format!("jobs fetch {id} -o out {MOCK_FLAG}")));
    assert_eq!(directory.read_files("out"), jobs.into_iter().flat_map(|job| job.2).collect());
}

#[test]
fn concurrent_runs_leave_the_files_of_one() {
    let directory = TestDirectory::new();
    let sets = ["a", "b", "c", "d"].map(|id| {
        (id, "decode", create_outputs(id, &["spots.csv", "summary.json", &format!("{id}.csv"), &format!("{id}/0")]))
    });
    let _mock = serve_results(&directory, sets.to_vec());
    for _ in 0..5 {
        std::thread::scope(|scope| {
            for (id, ..) in &sets {
                scope.spawn(|| directory.run_expect_success(&format!("jobs fetch {} -o out {MOCK_FLAG}", *id)));
            }
        });
        let (files, entries) = (directory.read_files("out"), list_entries(&directory, "out"));
        assert!(sets.iter().any(|set| set.2 == files) && entries.len() == 6, "{entries:?}");
    }
}

#[test]
fn remove_ended_keeps_results_that_no_one_has_fetched() {
    let directory = TestDirectory::new();
    directory.write_file("t.npy", generate_npy(50, 0));
    let _coordinator = cluster::start_coordinator(&directory, "");
    let _worker = cluster::start_worker(&directory, "worker", "");
    let run = |args: &str| directory.run_expect_success(&format!("{args} {CLUSTER_FLAG}"));
    run(&format!("embed t.npy -o attached.csv {FAST_EMBED_FLAGS}"));
    let [fetched, unfetched] = ["a", "b"].map(|name| {
        let outputs = format!("-o {name}.csv --plot {name}.png --save-neighbours {name}.npy");
        run(&format!("embed t.npy {outputs} --detach {FAST_EMBED_FLAGS}")).stdout.trim().to_owned()
    });
    run(&format!("jobs fetch {fetched} -o out"));
    assert_eq!(list_entries(&directory, "out"), ["a.csv", "a.npy", "a.png"]);
    // A fetch that fails does not count.
    fs::create_dir(directory.get_path("out/b.png")).unwrap();
    directory.assert_error_contains(&format!("jobs fetch {unfetched} -o out {CLUSTER_FLAG}"), "b.png is a directory");
    assert_eq!(list_entries(&directory, "out"), ["a.csv", "a.npy", "a.png", "b.png/"]);
    let listing = run("jobs list").stdout;
    assert!(listing.contains("OWNER") && listing.matches("not fetched").count() == 1, "{listing}");

    let message = run("jobs remove --ended").stderr;
    for expected in [&format!("removed job {fetched}"), &format!("kept job {unfetched}"), "2 removed, 1 kept"] {
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(Vec::from_iter(cluster::list_jobs(&directory).iter().map(|job| &job["id"])), [&unfetched]);
    run("jobs remove --ended --include-unfetched");
    assert!(cluster::list_jobs(&directory).is_empty());
}

#[cfg(unix)]
#[test]
fn fetch_recognises_an_uploaded_input_under_another_name() {
    let directory = TestDirectory::new();
    directory.write_file("raw/map.npy", generate_npy(50, 0));
    std::os::unix::fs::symlink("raw/map.npy", directory.get_path("link.npy")).unwrap();
    let _coordinator = cluster::start_coordinator(&directory, "");
    let _worker = cluster::start_worker(&directory, "worker", "");
    let id = directory.run_expect_success(&format!("embed link.npy -o map.npy --detach {CLUSTER_FLAG}")).stdout;
    let mut fetch = directory.build_command(&format!("jobs fetch {id} -o . --cluster ../state/cluster.toml"));
    assert!(crate::support::run_expect_failure(fetch.current_dir(directory.get_path("raw"))).contains("is an input"));
    assert!(directory.read_bytes("raw/map.npy") == generate_npy(50, 0));
}

#[test]
fn output_cannot_be_at_inside_or_above_a_zarr_input() {
    let directory = TestDirectory::new();
    directory.write_file("data.zarr/labels.zarr/zarr.json", "{}");
    let location = directory.get_path("data.zarr/labels.zarr").display().to_string();
    let _mock = start_mock(&directory, move |_, request| {
        let id = JobRef::decode(request).unwrap().id;
        let inputs = vec![InputInfo { name: "labels/".to_owned(), location: location.clone(), ..Default::default() }];
        let (outputs, state) = (vec![OutputInfo { name: id.clone(), size: 0 }], State::Succeeded.into());
        Reply::Message(JobStatus { id, state, inputs, outputs, ..JobStatus::default() }.encode_to_vec())
    });
    for (name, output_directory) in
        [("labels.zarr/zarr.json", "data.zarr"), ("a.csv", "data.zarr/labels.zarr/new"), ("data.zarr/zarr.json", ".")]
    {
        directory.assert_error_contains(&format!("jobs fetch {name} -o {output_directory} {MOCK_FLAG}"), " an input");
    }
    assert_eq!(list_entries(&directory, "data.zarr"), ["labels.zarr/", "labels.zarr/zarr.json"]);
}
