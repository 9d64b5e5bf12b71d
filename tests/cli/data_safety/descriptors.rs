//! Jobs with more files than the process may have open.

use spotsne_formats::npy;
use spotsne_simulate::TissueParams;

use super::{FAST_EMBED_FLAGS, build_shell_command};
use crate::support::fixtures::{generate_npy, write_synthetic_experiment};
use crate::support::{TestDirectory, run_expect_success};

#[test]
fn embedding_writes_more_fcs_files_than_the_descriptor_limit() {
    const FILE_COUNT: usize = 1100;
    let directory = TestDirectory::new();
    directory.write_file("t.npy", generate_npy(3, 0));
    directory.run_expect_success(&format!("embed t.npy -o t.fcs {FAST_EMBED_FLAGS}"));
    let sample = directory.read_bytes("t.fcs");
    (0..FILE_COUNT).for_each(|index| directory.write_file(format!("in/{index:04}.fcs"), &sample));
    // The second run also replaces the files of the first.
    for limit in [1024, 256] {
        let embed = format!("spotsne embed in/*.fcs -o out/map.fcs --columns 1-2 --seed {limit} {FAST_EMBED_FLAGS}");
        run_expect_success(&mut build_shell_command(&directory, &format!("mkdir -p out; ulimit -n {limit}; {embed}")));
        let files = directory.read_files("out");
        assert!(files.keys().cloned().eq((0..FILE_COUNT).map(|index| format!("map_{index:04}.fcs"))));
        assert_eq!(directory.run_inspect("out/map_1099.fcs --columns 1-2")["rows"], 3);
    }
}

#[test]
fn decode_of_one_file_per_image_runs_on_64_threads_within_the_descriptor_limit() {
    const SIZE: usize = 256;
    let directory = TestDirectory::new();
    let params = TissueParams { tile_size: SIZE, grid_size: 1, round_count: 7, channel_count: 7, ..Default::default() };
    write_synthetic_experiment(&directory, "tissue", params);
    let tile = directory.read_array::<ndarray::Ix4>("tissue/tile_0.npy");
    for (round, channel) in ndarray::indices((7, 7)) {
        let image = Vec::from_iter(tile.slice(ndarray::s![round, channel, .., ..]).iter().map(|&it| it as f32));
        directory.write_file(format!("tissue/{round}_{channel}.npy"), npy::encode_array(&[SIZE as u64; 2], &image));
    }
    let manifest = "codebook = 'codebook.txt'\nrounds = 7\nchannels = 7\n[[tiles]]\npath = '{round}_{channel}.npy'\n";
    directory.write_file("tissue/images.toml", manifest);
    directory.run_expect_success("decode tissue/images.toml -o expected --threads 1");
    for limit in [1024, 256] {
        let script =
            format!("ulimit -n {limit}; spotsne decode tissue/images.toml -o actual --threads 64 --strip-rows 4");
        // A task that runs out of descriptors may succeed when it is retried, and leave only a warning.
        let log = run_expect_success(build_shell_command(&directory, &script).env("SPOTSNE_LOG", "warn")).stderr;
        assert!(!log.contains("open files"), "{log}");
        assert!(directory.read_files("actual") == directory.read_files("expected"));
    }
    assert!(directory.read_text("actual/spots.csv").lines().count() > 100);
}

#[cfg(target_os = "linux")]
#[test]
fn soft_descriptor_limit_is_raised_at_start_up() {
    let directory = TestDirectory::new();
    let script = "ulimit -n 1000; ulimit -Sn 100; exec \"$0\" coordinator --state state";
    let coordinator =
        crate::support::cluster::spawn_coordinator(&directory, &mut build_shell_command(&directory, script));
    let limits = directory.read_text(format!("/proc/{}/limits", coordinator.get_pid()));
    assert_eq!(limits.split_once("Max open files").unwrap().1.split_whitespace().next(), Some("1000"));
}
