//! Experiments whose images are many files: Zarr chunks, or one file for each round and channel.

use ndarray::{Array4, Ix4, s};
use spotsne_formats::npy;
use spotsne_formats::ome_zarr::OmeZarrImage;
use spotsne_simulate::TissueParams;

use crate::support::TestDirectory;
use crate::support::cluster::{CLUSTER_FLAG, start_coordinator, start_worker};
use crate::support::fixtures::write_synthetic_experiment;

const CODEBOOK_KEY: &str = "codebook = 'tissue/codebook.txt'\n";

/// Returns a directory with a codebook, and a tile with the axes round, channel, y and x.
fn create_tile() -> (TestDirectory, Array4<f32>) {
    let directory = TestDirectory::new();
    write_synthetic_experiment(
        &directory,
        "tissue",
        TissueParams { tile_size: 128, grid_size: 1, round_count: 7, channel_count: 7, ..TissueParams::default() },
    );
    let tile = directory.read_array::<Ix4>("tissue/tile_0.npy").mapv(|value| value as f32);
    (directory, tile)
}

#[test]
fn zarr_tile_is_read_in_place_and_uploaded() {
    let (directory, tile) = create_tile();
    let (round_count, channel_count, height, width) = tile.dim();
    let image = OmeZarrImage {
        shape: [round_count, channel_count, 1, height, width],
        channel_names: Vec::new(),
        origin: [0.0; 3],
        pixel_size: None,
        chunk_height: 20,
        display_range: [0.0, 1.0],
    };
    let mut files = image.encode_metadata();
    for (round, channel) in ndarray::indices((round_count, channel_count)) {
        let chunks = tile.slice(s![round, channel, .., ..]).to_slice().unwrap().chunks(20 * width);
        files.extend(chunks.zip(0..).map(|(rows, index)| image.encode_chunk([round, channel, 0], index, rows)));
    }
    files.iter().for_each(|(name, bytes)| directory.write_file(format!("tile.zarr/{name}"), bytes));
    directory.write_file("zarr.toml", format!("{CODEBOOK_KEY}[[tiles]]\npath = 'tile.zarr'"));
    directory.write_file("npy.toml", format!("{CODEBOOK_KEY}axes = 'rcyx'\n[[tiles]]\npath = 'tissue/tile_0.npy'"));

    directory.run_expect_success("decode npy.toml -o npy");
    let expected = directory.read_text("npy/spots.csv");
    assert!(expected.lines().count() > 20);
    directory.run_expect_success("decode zarr.toml -o in_place");
    assert_eq!(directory.read_text("in_place/spots.csv"), expected);

    let _processes = (start_coordinator(&directory, ""), start_worker(&directory, "worker", ""));
    directory.run_expect_success(&format!("decode zarr.toml -o uploaded {CLUSTER_FLAG}"));
    assert_eq!(directory.read_text("uploaded/spots.csv"), expected);
}

#[cfg(unix)]
#[test]
fn decode_on_many_threads_needs_few_descriptors() {
    let (directory, tile) = create_tile();
    let (round_count, channel_count, height, width) = tile.dim();
    let mut manifest = format!("{CODEBOOK_KEY}rounds = {round_count}\nchannels = {channel_count}\n");
    for index in 0..12 {
        for (round, channel) in ndarray::indices((round_count, channel_count)) {
            let values = tile.slice(s![round, channel, .., ..]).to_slice().unwrap();
            let bytes = npy::encode_array(&[height as u64, width as u64], values);
            directory.write_file(format!("tiles/{index}_{round}_{channel}.npy"), bytes);
        }
        manifest +=
            &format!("[[tiles]]\npath = 'tiles/{index}_{{round}}_{{channel}}.npy'\norigin = [0, {}]\n", index * 200);
    }
    directory.write_file("files.toml", manifest);
    directory.run_expect_success("decode files.toml -o expected --threads 1");

    // The second limit is below the number of one tile's files, so it does not depend on how tasks overlap in time.
    for (thread_count, descriptor_limit) in [(64, 256), (2, round_count * channel_count - 1)] {
        let spotsne =
            directory.build_command(&format!("decode files.toml -o actual --threads {thread_count} --memory 64G"));
        let mut command = std::process::Command::new("/bin/sh");
        command.args(["-c", &format!("ulimit -n {descriptor_limit} && exec \"$@\""), "sh"]);
        command.arg(spotsne.get_program()).args(spotsne.get_args()).current_dir(directory.get_path("")).env_clear();
        crate::support::run_expect_success(&mut command);
        assert_eq!(directory.read_text("actual/spots.csv"), directory.read_text("expected/spots.csv"));
    }
}
