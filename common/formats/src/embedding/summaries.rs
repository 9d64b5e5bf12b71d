//! The CSV tables that summarise the clusters: their abundances by sample, and their median values.

use std::io::Write;

use spotsne_core::Error;

use super::text::Lines;
use super::{CLUSTER_COLUMN, reserve_unique_name};

/// The rows of one input that were embedded.
pub struct SampleCounts<'a> {
    pub file_name: &'a str,
    /// Its row of the sample metadata.
    pub metadata: Vec<Vec<u8>>,
    /// For each cluster.
    pub counts: Vec<u64>,
}

/// Writes a line for each sample and cluster, even if its count is 0, as tests of differential abundance require.
pub fn write_abundances<'a>(
    metadata_names: &[&str],
    samples: impl Iterator<Item = Result<SampleCounts<'a>, Error>>,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let mut lines = create_header(&["source_file"], metadata_names, &[CLUSTER_COLUMN, "count", "fraction"]);
    for sample in samples {
        let SampleCounts { file_name, metadata, counts } = sample?;
        let total: u64 = counts.iter().sum();
        for (cluster, count) in counts.into_iter().enumerate() {
            lines.push_text(file_name.as_bytes());
            metadata.iter().for_each(|value| lines.push_text(value));
            lines.push_number(itoa::Buffer::new().format(cluster));
            lines.push_number(itoa::Buffer::new().format(count));
            lines.push_number(ryu::Buffer::new().format(count as f64 / total as f64));
            lines.end_line();
            lines.flush(out)?;
        }
    }
    Ok(())
}

/// Writes a line for each cluster that has rows. `get_median` takes a cluster and the index of a feature.
pub fn write_medians(
    feature_names: &[&str],
    counts: &[u64],
    get_median: impl Fn(usize, usize) -> f64,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let mut lines = create_header(&[CLUSTER_COLUMN, "count"], feature_names, &[]);
    for (cluster, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
        lines.push_number(itoa::Buffer::new().format(cluster));
        lines.push_number(itoa::Buffer::new().format(count));
        for median in (0..feature_names.len()).map(|feature| get_median(cluster, feature)) {
            match median as f32 {
                narrow if f64::from(narrow) == median => lines.push_number(ryu::Buffer::new().format(narrow)),
                _ => lines.push_number(ryu::Buffer::new().format(median)),
            }
        }
        lines.end_line();
        lines.flush(out)?;
    }
    Ok(())
}

/// One of `user_names` that equals a name before or after them gets a suffix.
fn create_header(before: &[&str], user_names: &[&str], after: &[&str]) -> Lines {
    let (mut lines, mut taken) = (Lines::new(b','), before.iter().chain(after).map(|&name| name.to_owned()).collect());
    before.iter().for_each(|name| lines.push_text(name.as_bytes()));
    user_names.iter().for_each(|name| lines.push_text(reserve_unique_name(&mut taken, name).as_bytes()));
    after.iter().for_each(|name| lines.push_text(name.as_bytes()));
    lines.end_line();
    lines
}
