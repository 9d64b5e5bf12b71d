//! The embedding is bit-identical for any thread count, worker count and instruction set.

use spotsne_simd::Level;
use xxhash_rust::xxh3::xxh3_64;

use super::generate_clusters;
use crate::support::{TestDirectory, run_expect_success};

#[test]
fn embedding_is_bit_identical_across_threads_and_workers() {
    let directory = TestDirectory::new();
    // Enough rows for one shard on each of five workers.
    directory.write_table("table.npy", &generate_clusters(18_000, 10));
    for (dims, iterations) in [(1, 60), (2, 150), (3, 60)] {
        let hash_outputs = |flags: &str| {
            let job = format!(
                "embed table.npy -o map.csv --save-neighbours neighbours.npy --dims {dims} --iterations {iterations}"
            );
            directory.run_expect_success(&format!("{job} {flags}"));
            [xxh3_64(&directory.read_bytes("map.csv")), xxh3_64(&directory.read_bytes("neighbours.npy"))]
        };
        let expected = hash_outputs("--threads 2");
        let execution_flags = ["--workers 5", "--threads 1", "--workers 1", "--workers 2"];
        for flags in &execution_flags[..if dims == 2 { 4 } else { 1 }] {
            assert_eq!(hash_outputs(flags), expected, "{dims}-D, {flags}");
        }
    }
}

/// Only a deliberate change to the numerics may change these hashes. Raise `PROTOCOL` with them.
#[test]
fn embedding_matches_pinned_hashes_at_every_simd_level() {
    let directory = TestDirectory::new();
    directory.write_table("small.npy", &generate_clusters(300, 8));
    directory.write_table("wide.npy", &generate_clusters(4200, 130));
    let pinned = [
        ("small.npy", "a9f8942caece84c4"),
        ("small.npy --dims 1 --iterations 100", "cd054a03c2e098c6"),
        ("small.npy --dims 3 --iterations 100", "1cf0decd3d2d60ef"),
        ("wide.npy --components 10 --perplexity 20 --iterations 30", "e9c155d2fc064ebe"),
    ];
    for level in Level::available() {
        let hashes = pinned.map(|(job, _)| {
            run_expect_success(
                directory.build_command(&format!("embed {job} -o map.npy")).env("SPOTSNE_SIMD", level.name()),
            );
            format!("{:016x}", xxh3_64(&directory.read_bytes("map.npy")))
        });
        assert_eq!(hashes, pinned.map(|(_, hash)| hash), "{}", level.name());
    }
}
