//! Finds each spot's pixel, and partitions the spots by band of the label image.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::text::remove_formula_guard;
use spotsne_runtime::{Task, TaskContext};

use super::{LabelImage, Spot};
use crate::cells::unit_size::UnitSizeFit;
use crate::stages::table::{RowMetadata, StoredRows, read_rows};

/// Consecutive rows of the table of spots.
#[derive(Clone, Serialize, Deserialize)]
pub struct SpotRows {
    /// The y, x and, for a stack, z of each spot. Its y and x in micrometres may follow.
    pub positions: StoredRows,
    /// The metadata columns of the same rows.
    pub metadata: Vec<BlobRange>,
    pub gene_column: usize,
}

#[derive(Serialize, Deserialize)]
pub struct PartitionSpots(pub SpotRows);

#[derive(Default, Serialize, Deserialize)]
pub struct PartitionedSpots {
    /// The gene indices in this task's blob refer to this list.
    pub gene_names: Vec<String>,
    pub band_spot_counts: Vec<u64>,
    pub outside_count: u64,
    pub unit_size_fit: UnitSizeFit,
}

impl Task for PartitionSpots {
    const NAME: &str = "cells.partition";
    type Broadcast = LabelImage;
    type Output = PartitionedSpots;

    fn run_task(self, image: LabelImage, context: &TaskContext) -> Result<PartitionedSpots> {
        let Self(rows) = self;
        let positions = read_rows(context, &rows.positions)?;

        let mut result = PartitionedSpots::default();
        let mut gene_indices = HashMap::<Vec<u8>, u32>::new();
        let mut bands = vec![Vec::new(); image.band_count()];
        let mut spots = positions.chunks_exact(rows.positions.width as usize).zip(0..);
        for &range in &rows.metadata {
            let metadata: RowMetadata = context.read_value(range)?;
            for (name, (values, row)) in metadata.columns[rows.gene_column].iter().zip(&mut spots) {
                let (position, micrometres) = values.split_at(image.count_axes());
                position.iter().zip(micrometres).for_each(|(&from, &to)| result.unit_size_fit.add_sample(from, to));
                let gene = gene_indices.get(name).copied().unwrap_or_else(|| {
                    gene_indices.insert(name.to_vec(), result.gene_names.len() as u32);
                    result.gene_names.push(parse_gene_name(name));
                    result.gene_names.len() as u32 - 1
                });
                let find_pixel = |axis: usize, length: usize| {
                    let Some(&coordinate) = position.get(axis) else { return Some(0) };
                    let (origin, step) = image.settings.get_axis_transform(axis);
                    let pixel = ((f64::from(coordinate) - origin) / step + 0.5).floor();
                    (0.0..length as f64).contains(&pixel).then_some(pixel as u32)
                };
                match (find_pixel(0, image.height), find_pixel(1, image.width), find_pixel(2, image.plane_count)) {
                    (Some(y), Some(x), Some(z)) => {
                        bands[y as usize / image.band_height].push(Spot { pixel: [z, y, x], gene, row })
                    }
                    _ => result.outside_count += 1,
                }
            }
        }
        result.band_spot_counts = bands.iter().map(|band| band.len() as u64).collect();
        context.write_partitions(&bands.iter().map(|band| bytemuck::cast_slice::<_, u8>(band)).collect::<Vec<_>>())?;
        Ok(result)
    }
}

pub(super) fn parse_gene_name(field: &[u8]) -> String {
    remove_formula_guard(String::from_utf8_lossy(field).trim()).to_owned()
}
