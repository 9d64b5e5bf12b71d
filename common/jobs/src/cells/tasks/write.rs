//! Merges the parts of cells that cross bands, and writes the cell-by-gene table.

use std::io::{BufWriter, Write};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use spotsne_core::{BlobId, Error, Result};
use spotsne_formats::cells::{Cell, CellTable};
use spotsne_runtime::{Task, TaskContext};

use super::{GeneCount, LabelImage, RegionStats, StoredFile, append_files, iter_records};
use crate::stages::WRITE_BUFFER_BYTES;

#[derive(Serialize, Deserialize)]
pub struct WriteCells {
    /// The blob of each `CountBand` task.
    pub bands: Vec<BlobId>,
    pub gene_names: Vec<String>,
    pub format: CellFormat,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CellFormat {
    Csv,
    H5ad,
    SpatialData,
}

#[derive(Serialize, Deserialize)]
pub struct CellTotals {
    pub cell_count: u64,
    pub empty_cell_count: u64,
    pub spot_count: u64,
}

impl Task for WriteCells {
    const NAME: &str = "cells.write";
    type Broadcast = LabelImage;
    /// With the files of a store. Any other format is the task's blob.
    type Output = (CellTotals, Vec<StoredFile>);

    fn run_task(self, image: LabelImage, context: &TaskContext) -> Result<Self::Output> {
        let read_partition = |index| context.read_partition(self.bands.iter().copied(), index);
        let mut regions: Vec<RegionStats> = read_partition(0)?.iter().flat_map(iter_records).collect();
        let mut counts: Vec<GeneCount> = read_partition(1)?.iter().flat_map(iter_records).collect();
        if regions.is_empty() {
            return Err(Error::bad_input(format!("{} has no cells: all of its pixels are 0", image.settings.labels)));
        }
        regions.par_sort_unstable_by_key(|region| region.label);
        counts.par_sort_unstable_by_key(|count| (count.label, count.gene));

        let mut remaining_counts = counts.as_slice();
        let merge_cell = |parts: &[RegionStats]| {
            let (label, area) = (parts[0].label, parts.iter().map(|part| part.pixel_count).sum());
            let centroid = std::array::from_fn(|axis| {
                let (origin, step) = image.settings.get_axis_transform(axis);
                origin + step * parts.iter().map(|part| part.coordinate_sums[axis]).sum::<u64>() as f64 / area as f64
            });
            let counts;
            (counts, remaining_counts) =
                remaining_counts.split_at(remaining_counts.partition_point(|count| count.label == label));
            let genes = counts.chunk_by(|left, right| left.gene == right.gene);
            let gene_counts =
                genes.map(|parts| (parts[0].gene, parts.iter().map(|part| part.spot_count).sum())).collect();
            Cell { label, centroid, area, gene_counts }
        };
        let cells = regions.chunk_by(|left, right| left.label == right.label).map(merge_cell).collect();
        let physical_sizes =
            image.settings.unit_size.map(|size| [size, size * image.settings.pixel_size.unwrap_or(1.0)]);
        let table = CellTable { gene_names: self.gene_names, has_z: image.has_z(), cells, physical_sizes };
        let mut store_files = Vec::new();
        match self.format {
            CellFormat::Csv => table.write_csv(context)?,
            CellFormat::H5ad => {
                let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, context);
                table.write_h5ad(&mut writer)?;
                writer.flush()?;
            }
            CellFormat::SpatialData => store_files = image.create_spatial_layout().encode_table_and_metadata(&table)?,
        }

        let spot_counts = table.cells.iter().map(Cell::count_spots);
        let totals = CellTotals {
            cell_count: table.cells.len() as u64,
            empty_cell_count: spot_counts.clone().filter(|&count| count == 0).count() as u64,
            spot_count: spot_counts.sum(),
        };
        Ok((totals, append_files(context, store_files)?))
    }
}
