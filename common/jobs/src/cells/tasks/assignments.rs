//! Writes each spot with the label of its cell, in the order of the input.

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobId, BlobRange, Result};
use spotsne_formats::cells::spatial_data::encode_points;
use spotsne_formats::text::push_field;
use spotsne_runtime::{Task, TaskContext};

use super::partition::parse_gene_name;
use super::{Assignment, FIRST_ASSIGNMENT_PARTITION, LabelImage, SpotRows, StoredFile, append_files, iter_records};
use crate::stages::table::{RowMetadata, read_rows};

#[derive(Serialize, Deserialize)]
pub struct WriteAssignments {
    pub rows: SpotRows,
    /// The index of `rows` among all [`SpotRows`].
    pub index: usize,
    pub writes_csv: bool,
}

#[derive(Serialize, Deserialize)]
pub struct WrittenAssignments {
    pub csv_rows: Vec<BlobRange>,
    pub store_files: Vec<StoredFile>,
}

impl Task for WriteAssignments {
    const NAME: &str = "cells.write_assignments";
    /// With the blob of each `CountBand` task.
    type Broadcast = (LabelImage, Vec<BlobId>);
    type Output = WrittenAssignments;

    fn run_task(self, (image, bands): Self::Broadcast, context: &TaskContext) -> Result<WrittenAssignments> {
        let mut labels = vec![0; self.rows.positions.row_count() as usize];
        for partition in context.read_partition(bands, FIRST_ASSIGNMENT_PARTITION + self.index)? {
            iter_records(&partition).for_each(|Assignment { label, row }| labels[row as usize] = label);
        }

        let (mut csv_rows, mut genes, mut remaining_labels) = (Vec::new(), Vec::new(), labels.iter());
        for &range in &self.rows.metadata {
            let metadata: RowMetadata = context.read_value(range)?;
            let gene_column = &metadata.columns[self.rows.gene_column];
            if image.writes_store {
                genes.extend(gene_column.iter().map(parse_gene_name));
            }
            if self.writes_csv {
                let (mut text, mut columns) =
                    (Vec::new(), Vec::from_iter(metadata.columns.iter().map(|column| column.iter())));
                for label in remaining_labels.by_ref().take(gene_column.lengths.len()) {
                    for field in columns.iter_mut().filter_map(Iterator::next) {
                        push_field(&mut text, field);
                        text.push(b',');
                    }
                    text.extend(format!("{label}\n").as_bytes());
                }
                csv_rows.push(context.append_bytes(&text)?);
            }
        }

        let mut store_files = Vec::new();
        if image.writes_store {
            let (values, width) = (read_rows(context, &self.rows.positions)?, self.rows.positions.width as usize);
            let positions = (0..image.count_axes()).map(|axis| values[axis..].iter().step_by(width).copied().collect());
            store_files = append_files(context, [encode_points(self.index, positions.collect(), genes, &labels)?])?;
        }
        Ok(WrittenAssignments { csv_rows, store_files })
    }
}
