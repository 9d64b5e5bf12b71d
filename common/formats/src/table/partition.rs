//! Appends the keys of a Hive partition, such as `sample=a/part-0.parquet`, as constant text columns.

use std::ops::Range;
use std::path::Path;

use super::profile::{SampleSize, SampleVisitor};
use super::spillover::Compensation;
use super::{BatchVisitor, Column, Layout, Projection, ReadStats, Role, TableFile, TableSpec, TextColumnBuilder};
use crate::Result;

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

struct PartitionedTable {
    file: Box<dyn TableFile>,
    layout: Layout,
    /// One for each appended column. Empty is null.
    values: Vec<Vec<u8>>,
}

/// Only subdirectories of a directory that was given as an input are partitions.
pub fn append_partition_keys(file: Box<dyn TableFile>, spec: &TableSpec) -> Box<dyn TableFile> {
    let directories = spec.listing.directories.iter();
    let parent = Path::new(&file.get_layout().name).parent().unwrap_or(Path::new(""));
    let mut partitions = directories.filter_map(|directory| parent.strip_prefix(directory).ok());
    let Some(partition) = partitions.next() else { return file };
    let (mut layout, mut values) = (file.get_layout().clone(), Vec::new());
    for (key, value) in partition.iter().filter_map(|component| component.to_str()?.split_once('=')) {
        let key = String::from_utf8_lossy(&decode_percent(key)).into_owned();
        if layout.columns.iter().all(|column| column.name != key) {
            layout.columns.push(Column::with_role(key, false, Role::Category));
            values.push(if value == NULL_PARTITION { Vec::new() } else { decode_percent(value) });
        }
    }
    if values.is_empty() { file } else { Box::new(PartitionedTable { file, layout, values }) }
}

fn decode_percent(text: &str) -> Vec<u8> {
    percent_encoding::percent_decode_str(text).collect()
}

impl TableFile for PartitionedTable {
    fn get_layout(&self) -> &Layout {
        &self.layout
    }

    fn find_split_offsets(&self) -> Result<Vec<u64>> {
        self.file.find_split_offsets()
    }

    /// A sample holds only numbers, which are all stored.
    fn read_sample(&self, size: SampleSize, projection: &Projection, visit: SampleVisitor) -> Result<()> {
        self.file.read_sample(size, projection, visit)
    }

    fn set_compensation(&mut self, compensation: Option<Compensation>) {
        self.file.set_compensation(compensation);
    }

    fn read(&self, span: Range<u64>, projection: &Projection, visit: BatchVisitor) -> Result<ReadStats> {
        let stored_count = self.file.get_layout().columns.len();
        let mut stored_projection = projection.clone();
        stored_projection.metadata.retain(|&column| column < stored_count);
        let keys = projection.metadata.iter().enumerate().filter(|(_, column)| **column >= stored_count);
        self.file.read(span, &stored_projection, &mut |batch| {
            for (index, column) in keys.clone() {
                let mut constant = TextColumnBuilder::default();
                (0..batch.row_count).for_each(|_| constant.push_field(&self.values[column - stored_count]));
                batch.metadata.insert(index, constant);
            }
            let control = visit(batch);
            keys.clone().rev().for_each(|(index, _)| _ = batch.metadata.remove(index));
            control
        })
    }
}
