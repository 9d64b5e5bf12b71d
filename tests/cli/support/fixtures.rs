//! Small jobs for tests of job execution, which do not depend on the numerical result.

use std::fs;
use std::sync::OnceLock;

use spotsne_formats::npy;
use spotsne_simulate::{SyntheticTissue, TissueParams};

use super::cluster::CLUSTER_FLAG;
use super::{FileContents, TestDirectory};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobFixture {
    Embed,
    Decode,
}

/// Arguments of an embed job on `table.npy` with so many iterations that it runs until it is cancelled.
pub const LONG_EMBED_ARGS: &str =
    "embed table.npy -o long.csv --perplexity 4 --exaggeration-iterations 100000 --iterations 100000";

/// Generates a `.npy` file with `row_count` rows and 4 columns, which form 10 clusters.
pub fn generate_npy(row_count: u64, seed: u64) -> Vec<u8> {
    let hash_to_uniform =
        |key: u64| (xxhash_rust::xxh3::xxh3_64_with_seed(&key.to_le_bytes(), seed) >> 40) as f32 / 16_777_216.0;
    let values: Vec<f32> =
        (0..row_count * 4).map(|index| 6.0 * hash_to_uniform(index % 40) + hash_to_uniform(index + 40)).collect();
    npy::encode_array(&[row_count, 4], &values)
}

pub fn write_synthetic_experiment(directory: &TestDirectory, subdirectory: &str, params: TissueParams) {
    SyntheticTissue::new(params).write_experiment(&directory.get_path(subdirectory)).unwrap();
}

impl JobFixture {
    pub const ALL: [Self; 2] = [Self::Embed, Self::Decode];

    /// Creates a test directory that contains the job's input files.
    pub fn create_directory(self) -> TestDirectory {
        let directory = TestDirectory::new();
        self.write_inputs(&directory);
        directory
    }

    fn write_inputs(self, directory: &TestDirectory) {
        match self {
            // Enough rows for one shard on each of two workers.
            Self::Embed => directory.write_file("table.npy", generate_npy(4500, 0)),
            Self::Decode => write_synthetic_experiment(
                directory,
                "tissue",
                TissueParams { tile_size: 128, ..TissueParams::default() },
            ),
        }
    }

    /// Creates `output_directory`, and returns the arguments that run the job and write its outputs there.
    pub fn prepare_args(self, directory: &TestDirectory, output_directory: &str) -> String {
        fs::create_dir_all(directory.get_path(output_directory)).unwrap();
        match self {
            Self::Embed => format!(
                "embed table.npy -o {output_directory}/map.csv --perplexity 4 \
                 --exaggeration-iterations 100 --iterations 200"
            ),
            Self::Decode => format!("decode tissue/experiment.toml -o {output_directory}"),
        }
    }

    /// Returns the arguments of `prepare_args` for a run on the test directory's cluster.
    pub fn prepare_cluster_args(self, directory: &TestDirectory, output_directory: &str) -> String {
        format!("{} {CLUSTER_FLAG}", self.prepare_args(directory, output_directory))
    }

    /// Asserts that the files in `output_directory` are bit-identical to those of a fault-free, single-process run.
    #[track_caller]
    pub fn assert_outputs(self, directory: &TestDirectory, output_directory: &str) {
        static REFERENCE_OUTPUTS: [OnceLock<FileContents>; 2] = [OnceLock::new(), OnceLock::new()];
        let expected = REFERENCE_OUTPUTS[self as usize].get_or_init(|| {
            let directory = self.create_directory();
            directory.run_expect_success(&self.prepare_args(&directory, "out"));
            directory.read_files("out")
        });
        assert!(
            expected.values().any(|bytes| bytes.len() > 10_000),
            "the fixture has no output larger than 10000 bytes"
        );
        let actual = directory.read_files(output_directory);
        assert_eq!(Vec::from_iter(actual.keys()), Vec::from_iter(expected.keys()));
        for (name, bytes) in actual {
            assert!(bytes == expected[&name], "{name} differs from the output of the reference run");
        }
    }
}
