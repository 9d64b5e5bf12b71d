//! Measures the cells in one band of the label image, and assigns the band's spots to them.

use std::collections::HashMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use spotsne_core::{BlobId, Result};
use spotsne_formats::cells::spatial_data::{LABEL_CHUNK_SIZE, StoreFile};
use spotsne_formats::labels::{LabelRun, Labels};
use spotsne_runtime::{Task, TaskContext};

use super::{Assignment, GeneCount, LabelImage, RegionStats, Spot, StoredFile, append_files, iter_records};
use crate::stages::input_files::open_input_files;

/// The blob of one `PartitionSpots` task.
#[derive(Serialize, Deserialize)]
pub struct SpotPartitions {
    pub blob: BlobId,
    /// Maps the blob's gene indices to indices among all genes.
    pub gene_indices: Vec<u32>,
}

/// Writes the [`RegionStats`] and the [`GeneCount`]s of the band's cells as two partitions, and then a partition of
/// [`Assignment`]s for each of the [`SpotPartitions`]. Returns the band's chunks of the output's label image.
#[derive(Serialize, Deserialize)]
pub struct CountBand {
    pub band: usize,
    pub writes_assignments: bool,
}

impl Task for CountBand {
    const NAME: &str = "cells.count";
    type Broadcast = (LabelImage, Vec<SpotPartitions>);
    type Output = Vec<StoredFile>;

    fn run_task(self, (image, sources): Self::Broadcast, context: &TaskContext) -> Result<Vec<StoredFile>> {
        let partitions = context.read_partition(sources.iter().map(|source| source.blob), self.band)?;
        let mut spots = Vec::new();
        for ((source, partition), source_index) in sources.iter().zip(&partitions).zip(0u32..) {
            let remap_gene =
                |spot: Spot| (Spot { gene: source.gene_indices[spot.gene as usize], ..spot }, source_index);
            spots.extend(iter_records(partition).map(remap_gene));
        }
        spots.par_sort_unstable();

        let mut regions: HashMap<u64, RegionStats> = HashMap::new();
        let mut spot_labels = vec![0; spots.len()];
        let label_chunks = visit_band(&image, self.band, context, |&LabelRun { label, z, y, ref x }| {
            let region = regions.entry(label).or_insert(RegionStats { label, pixel_count: 0, coordinate_sums: [0; 3] });
            let length = x.len() as u64;
            region.pixel_count += length;
            region.coordinate_sums[0] += length * u64::from(y);
            region.coordinate_sums[1] += length * u64::from(x.start + x.end - 1) / 2;
            region.coordinate_sums[2] += length * u64::from(z);
            let first_spot = spots.partition_point(|spot| spot.0.pixel < [z, y, x.start]);
            let spot_count = spots[first_spot..].iter().take_while(|spot| spot.0.pixel < [z, y, x.end]).count();
            spot_labels[first_spot..first_spot + spot_count].fill(label);
        })?;

        let mut regions: Vec<RegionStats> = regions.into_values().collect();
        regions.sort_unstable_by_key(|region| region.label);
        let (mut assigned, mut assignments) = (Vec::new(), vec![Vec::new(); sources.len()]);
        for (label, (spot, source_index)) in spot_labels.into_iter().zip(spots).filter(|&(label, _)| label != 0) {
            assigned.push((label, spot.gene));
            if self.writes_assignments {
                assignments[source_index as usize].push(Assignment { label, row: spot.row.into() });
            }
        }
        assigned.par_sort_unstable();
        let count_group =
            |group: &[(u64, u32)]| GeneCount { label: group[0].0, gene: group[0].1, spot_count: group.len() as u32 };
        let counts: Vec<GeneCount> = assigned.chunk_by(PartialEq::eq).map(count_group).collect();
        let mut partitions = vec![bytemuck::cast_slice::<_, u8>(&regions), bytemuck::cast_slice(&counts)];
        partitions.extend(assignments.iter().map(|assignments| bytemuck::cast_slice::<_, u8>(assignments)));
        context.write_partitions(&partitions)?;
        append_files(context, label_chunks)
    }
}

/// Visits the runs of a band, after any expansion. Returns them as compressed chunks if the output is a store.
fn visit_band(
    image: &LabelImage,
    band: usize,
    context: &TaskContext,
    mut visit: impl FnMut(&LabelRun),
) -> Result<Vec<StoreFile>> {
    let labels = Labels::open(&open_input_files(context), &image.settings.labels)?;
    let (rows, layout, mut chunks) = (image.get_band_rows(band), image.create_spatial_layout(), Vec::new());
    let strip_height = if image.writes_store { LABEL_CHUNK_SIZE } else { rows.len() };
    for first_row in rows.clone().step_by(strip_height) {
        context.check_cancelled()?;
        let (strip, mut runs) = (first_row..rows.end.min(first_row + strip_height), Vec::new());
        let add_run = |run| {
            visit(&run);
            runs.extend(image.writes_store.then_some(run));
        };
        match image.settings.get_expansion() {
            Some(expansion) => labels.visit_expanded_runs(strip, expansion, add_run)?,
            None => labels.visit_runs(strip, add_run)?,
        }
        chunks.extend(layout.encode_label_chunks(&runs)?);
    }
    Ok(chunks)
}
