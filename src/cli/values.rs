//! Flags and value parsers that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use spotsne_proto::connection::Cluster;

const MAX_THREADS: u64 = 4096;

#[derive(clap::Args)]
pub struct ClusterFlags {
    /// The cluster.toml that the coordinator wrote
    #[arg(long, value_name = "FILE")]
    cluster: PathBuf,
    /// Connect to this instead of the address in the cluster file
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
}

impl From<ClusterFlags> for Cluster {
    fn from(flags: ClusterFlags) -> Self {
        Self { file: flags.cluster, address: flags.address }
    }
}

pub fn create_count_parser(min_count: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(min_count..=MAX_THREADS)
}

/// Parses a size in bytes, such as `8G`. A bare K, M, G or T is binary, as in Slurm and Docker.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let binary = if text.ends_with(['K', 'M', 'G', 'T', 'k', 'm', 'g', 't']) { "i" } else { "" };
    let size = format!("{text}{binary}").parse::<ByteSize>();
    size.map(|size| size.0).map_err(|_| "expected a size such as 512M or 8G".to_owned())
}

pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f32(seconds).ok());
    duration
        .filter(|duration| duration.as_secs() <= 1_000_000)
        .ok_or_else(|| "expected seconds, from 0 to 1000000".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_size_treats_bare_suffixes_as_binary() {
        for text in ["1.25G", "1280m", "1.25GiB", "1.25 GiB", "1280Mi", "1342177280"] {
            assert_eq!(parse_size(text), Ok(1280 << 20), "{text}");
        }
        assert_eq!(parse_size("2GB"), Ok(2_000_000_000));
        assert!(parse_size("lots").is_err() && parse_size("").is_err() && parse_size("-1G").is_err());
    }
}
