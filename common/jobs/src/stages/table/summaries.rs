//! The stages that count the clusters' rows in each input, and find their exact medians by a shuffle on columns.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use spotsne_core::codec::{decode, encode};
use spotsne_core::{BlobId, BlobRange, Result};
use spotsne_formats::embedding::summaries::{self, SampleCounts};
use spotsne_formats::table::ColumnOrigin;
use spotsne_runtime::{PlanContext, Stage, Task, TaskContext};
use spotsne_tsne::rows::Groups;

use super::write_tasks::append_file;
use super::{RowMetadata, StoredRows, TASK_MEMORY, Table, read_rows};

/// The values of one task, unless a single column has more.
const VALUES_PER_TASK: u64 = 1 << 22;
/// In the blob of [`GroupByCluster`]. Those of the column groups follow.
const COUNT_PARTITION: usize = 0;
const CLUSTER_PARTITION: usize = 1;

/// The row count of each pair of an input and a cluster that has rows.
type Counts = BTreeMap<(u32, u32), u64>;

pub fn estimate_summary_memory(row_count: u64, column_count: u64) -> u64 {
    TASK_MEMORY + 12 * (row_count * column_count).min(VALUES_PER_TASK.max(row_count))
}

/// Returns the files of the abundances and of the medians.
pub async fn write_summaries(context: &PlanContext, table: &Table, clusters: &StoredRows) -> Result<[BlobRange; 2]> {
    let (row_count, width) = (table.values.row_count(), u64::from(table.values.width));
    let split_range =
        |length: u64, step: u64| (0..length).step_by(step as usize).map(move |at| at..length.min(at + step));
    let column_groups: Vec<_> = split_range(width, (VALUES_PER_TASK / row_count).max(1)).collect();
    let memory = estimate_summary_memory(row_count, width);

    let row_offsets = table.list_row_offsets();
    let create_task = |rows: Range<u64>| {
        let segments =
            row_offsets.partition_point(|&it| it <= rows.start) - 1..row_offsets.partition_point(|&it| it < rows.end);
        let count_rows = |index: usize| row_offsets[index + 1].min(rows.end) - row_offsets[index].max(rows.start);
        let inputs = segments.map(|index| (table.segments[index].input, count_rows(index))).collect();
        GroupByCluster { values: table.values.slice(rows.clone()), clusters: clusters.slice(rows), inputs }
    };
    let tasks = split_range(row_count, VALUES_PER_TASK / width).map(|rows| (create_task(rows), TASK_MEMORY));
    let grouped = context.run_stage(Stage::new("write", &column_groups, tasks)).await?;
    let blobs: Vec<_> = grouped.blobs.iter().map(|range| range.blob).collect();
    let cluster_count = grouped.outputs.iter().copied().max().unwrap_or(0);

    let tasks = column_groups.iter().enumerate().map(|(group, columns)| {
        (ComputeMedians { group, column_count: (columns.end - columns.start) as usize, cluster_count }, memory)
    });
    let medians = context.run_stage(Stage::new("write", &blobs, tasks)).await?.outputs;

    let memory = TASK_MEMORY + 8 * cluster_count as u64 * (width + 2);
    let medians = StoredRows { width: cluster_count as u32, ranges: medians };
    let files = context.run_stage(Stage::new("write", table, [(WriteSummaries { blobs, medians }, memory)])).await?;
    context.release_stage(grouped.stage);
    Ok(files.into_output())
}

/// Sorts a range of rows by cluster. Its partitions are the [`Counts`], the row count of each cluster, and then each
/// group of columns in column-major order. Returns the number of clusters, up to the last that has rows.
#[derive(Serialize, Deserialize)]
pub struct GroupByCluster {
    values: StoredRows,
    clusters: StoredRows,
    /// The input and row count of consecutive ranges of the rows.
    inputs: Vec<(u32, u64)>,
}

impl Task for GroupByCluster {
    const NAME: &str = "table.group_by_cluster";
    /// The groups of columns.
    type Broadcast = Vec<Range<u64>>;
    type Output = usize;

    fn run_task(self, column_groups: Vec<Range<u64>>, context: &TaskContext) -> Result<usize> {
        let clusters: Vec<u32> = bytemuck::cast_vec(read_rows(context, &self.clusters)?);
        let cluster_count = clusters.iter().max().map_or(0, |&cluster| cluster as usize + 1);
        let mut counts = Counts::new();
        let inputs = self.inputs.iter().flat_map(|&(input, row_count)| (0..row_count).map(move |_| input));
        inputs.zip(clusters.iter().copied()).for_each(|key| *counts.entry(key).or_default() += 1);
        let rows = Groups::new(cluster_count, clusters.iter().map(|&cluster| cluster as usize).zip(0u32..));
        let cluster_sizes: Vec<_> = rows.iter().map(<[u32]>::len).collect();

        let (values, width) = (read_rows(context, &self.values)?, self.values.width as usize);
        let mut partitions = vec![encode(&counts), encode(&cluster_sizes)];
        for columns in column_groups {
            let mut bytes = Vec::with_capacity(4 * clusters.len() * (columns.end - columns.start) as usize);
            for values in columns.map(|column| &values[column as usize..]) {
                bytes.extend(rows.items.iter().flat_map(|&row| values[row as usize * width].to_le_bytes()));
            }
            partitions.push(bytes);
        }
        context.write_partitions(&partitions)?;
        Ok(cluster_count)
    }
}

/// Returns an array with a row for each column of a group, and a column for each cluster.
#[derive(Serialize, Deserialize)]
pub struct ComputeMedians {
    group: usize,
    column_count: usize,
    cluster_count: usize,
}

impl Task for ComputeMedians {
    const NAME: &str = "table.compute_medians";
    /// Those of [`GroupByCluster`].
    type Broadcast = Vec<BlobId>;
    type Output = BlobRange;

    fn run_task(self, blobs: Vec<BlobId>, context: &TaskContext) -> Result<BlobRange> {
        let sizes = context.read_partition(blobs.iter().copied(), CLUSTER_PARTITION)?;
        let sizes: Vec<Vec<usize>> = sizes.iter().map(|bytes| decode(bytes)).collect::<Result<_>>()?;
        let mut parts = context.read_partition(blobs, CLUSTER_PARTITION + 1 + self.group)?;
        let (mut medians, mut values) = (Vec::new(), Vec::new());
        for cluster in (0..self.column_count).flat_map(|_| 0..self.cluster_count) {
            values.clear();
            for (part, sizes) in parts.iter_mut().zip(&sizes) {
                let bytes = part.split_to(4 * sizes.get(cluster).unwrap_or(&0));
                values.extend(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
            }
            medians.push(select_median(&mut values));
        }
        context.append_array(&medians)
    }
}

/// Of an even number of values, the mean of the middle two. NaN if there are none.
fn select_median(values: &mut [f32]) -> f32 {
    let count = values.len();
    if count == 0 {
        return f32::NAN;
    }
    let (lower, &mut upper, _) = values.select_nth_unstable_by(count / 2, f32::total_cmp);
    let below = lower.iter().copied().max_by(f32::total_cmp).filter(|_| count.is_multiple_of(2));
    below.map_or(upper, |below| below.midpoint(upper))
}

#[derive(Serialize, Deserialize)]
pub struct WriteSummaries {
    blobs: Vec<BlobId>,
    /// A row for each feature, and a column for each cluster.
    medians: StoredRows,
}

impl Task for WriteSummaries {
    const NAME: &str = "table.write_summaries";
    type Broadcast = Table;
    type Output = [BlobRange; 2];

    fn run_task(self, table: Table, context: &TaskContext) -> Result<[BlobRange; 2]> {
        let (columns, cluster_count) = (&table.columns, self.medians.width as usize);
        let (mut counts, mut totals) = (Counts::new(), vec![0; cluster_count]);
        for bytes in context.read_partition(self.blobs, COUNT_PARTITION)? {
            for (key, count) in decode::<Counts>(&bytes)? {
                *counts.entry(key).or_default() += count;
                totals[key.1 as usize] += count;
            }
        }

        let sample_columns = columns.find_metadata_columns(&[ColumnOrigin::SampleMetadata]);
        let sample_names: Vec<_> =
            sample_columns.iter().map(|&column| columns.metadata_names[column].as_str()).collect();
        let samples = table.segments.chunk_by(|a, b| a.input == b.input).map(|segments| {
            let (input, metadata) = (segments[0].input, context.read_value::<RowMetadata>(segments[0].metadata)?);
            let get_value = |&column: &usize| metadata.columns[column].iter().next().unwrap_or_default().to_vec();
            Ok(SampleCounts {
                file_name: &context.inputs()[table.spec.inputs[input as usize] as usize].name,
                metadata: sample_columns.iter().map(get_value).collect(),
                counts: (0..cluster_count as u32).map(|it| counts.get(&(input, it)).copied().unwrap_or(0)).collect(),
            })
        });
        let abundances = append_file(context, |out| summaries::write_abundances(&sample_names, samples, out))?;

        let medians = read_rows(context, &self.medians)?;
        let feature_names: Vec<_> = columns.feature_names.iter().map(String::as_str).collect();
        let get_median = |cluster: usize, feature: usize| {
            columns.restore_value(feature, medians[feature * cluster_count + cluster].into())
        };
        Ok([
            abundances,
            append_file(context, |out| summaries::write_medians(&feature_names, &totals, get_median, out))?,
        ])
    }
}
