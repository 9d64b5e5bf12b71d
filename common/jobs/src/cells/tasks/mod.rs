//! The tasks of a `cells` job, and the records that they exchange.

mod assignments;
mod count;
mod partition;
mod write;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::cells::spatial_data::{LABEL_CHUNK_SIZE, SpatialLayout, StoreFile};
use spotsne_formats::labels::Labels;
use spotsne_formats::table::{self, TableSpec};
use spotsne_runtime::{Task, TaskContext};

pub use self::assignments::WriteAssignments;
pub use self::count::{CountBand, SpotPartitions};
pub use self::partition::{PartitionSpots, SpotRows};
pub use self::write::{CellFormat, WriteCells};
use super::CellsSettings;
use crate::stages::input_files::open_input_files;

const PIXELS_PER_BAND: usize = 1 << 24;
/// Every [`PartitionSpots`] task writes a partition for each band.
const MAX_BANDS: usize = 1024;
/// A [`CountBand`] task writes its regions and counts first.
const FIRST_ASSIGNMENT_PARTITION: usize = 2;
/// Bounds the runs of a row of chunks, for cells that are several pixels wide.
const RUN_BYTES_PER_PIXEL: usize = 8;

/// A file of the output store: its relative name, and its contents.
pub type StoredFile = (String, BlobRange);

#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Spot {
    /// Plane, row and column.
    pixel: [u32; 3],
    gene: u32,
    /// The index in its [`SpotRows`].
    row: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Assignment {
    label: u64,
    row: u64,
}

/// Integer sums, which are exact however a cell is split across bands.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RegionStats {
    label: u64,
    pixel_count: u64,
    /// Of the pixels' y, x and z.
    coordinate_sums: [u64; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GeneCount {
    label: u64,
    gene: u32,
    spot_count: u32,
}

/// A label image, split into bands. A band is a range of rows of every plane.
#[derive(Clone, Serialize, Deserialize)]
pub struct LabelImage {
    pub settings: CellsSettings,
    pub plane_count: usize,
    pub height: usize,
    pub width: usize,
    band_height: usize,
    /// The bytes needed to read one band.
    pub read_memory: u64,
    /// Whether the output is a SpatialData store.
    pub writes_store: bool,
}

impl LabelImage {
    pub fn has_z(&self) -> bool {
        self.plane_count > 1
    }

    pub fn count_axes(&self) -> usize {
        if self.has_z() { 3 } else { 2 }
    }

    fn create_spatial_layout(&self) -> SpatialLayout {
        let settings = &self.settings;
        let transforms = [2, 0, 1].map(|axis| settings.get_axis_transform(axis));
        let plane_spacing = settings.plane_spacing.or(settings.pixel_size).unwrap_or(1.0);
        SpatialLayout {
            label_shape: [self.plane_count, self.height, self.width],
            label_origin: transforms.map(|transform| transform.0),
            label_step: transforms.map(|transform| transform.1),
            scale: [plane_spacing, 1.0, 1.0].map(|length| length * settings.unit_size.unwrap_or(1.0)),
            is_in_micrometres: settings.unit_size.is_some(),
        }
    }

    pub fn band_count(&self) -> usize {
        self.height.div_ceil(self.band_height)
    }

    fn get_band_rows(&self, band: usize) -> Range<usize> {
        band * self.band_height..self.height.min((band + 1) * self.band_height)
    }
}

/// Reads the headers of the label image and the spots. Returns the image, and the names of the spots' columns.
#[derive(Serialize, Deserialize)]
pub struct InspectInputs {
    pub settings: CellsSettings,
    pub spots_input: usize,
    pub writes_store: bool,
}

impl Task for InspectInputs {
    const NAME: &str = "cells.inspect_inputs";
    type Broadcast = ();
    type Output = (LabelImage, Vec<String>);

    fn run_task(self, (): (), context: &TaskContext) -> Result<Self::Output> {
        let Self { settings, spots_input, writes_store } = self;
        let labels = Labels::open(&open_input_files(context), &settings.labels)?;
        let [plane_count, height, width] = labels.shape;
        let min_band_height = PIXELS_PER_BAND.div_ceil(plane_count * width).max(height.div_ceil(MAX_BANDS));
        let mut band_height = min_band_height.next_multiple_of(labels.get_chunk_height());
        let mut read_memory = labels.estimate_read_memory();
        read_memory += settings.get_expansion().map_or(0, |expansion| labels.estimate_expansion_memory(expansion));
        if writes_store {
            band_height = band_height.next_multiple_of(LABEL_CHUNK_SIZE);
            read_memory += (plane_count * height.min(LABEL_CHUNK_SIZE) * width * RUN_BYTES_PER_PIXEL) as u64;
        }
        let image = LabelImage { settings, plane_count, height, width, band_height, read_memory, writes_store };

        let spots = table::open(context.open_input(spots_input)?, &TableSpec::for_coordinates(spots_input as u32))?;
        Ok((image, spots.get_layout().columns.iter().map(|column| column.name.clone()).collect()))
    }
}

fn append_files(context: &TaskContext, files: impl IntoIterator<Item = StoreFile>) -> Result<Vec<StoredFile>> {
    files.into_iter().map(|(name, bytes)| Ok((name, context.append_bytes(&bytes)?))).collect()
}

fn iter_records<T: Pod>(partition: &Bytes) -> impl Iterator<Item = T> {
    partition.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
