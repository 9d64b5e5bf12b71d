//! Reads the images of one tile, stored in one file or several.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::axes::{AxisHints, LabelledImage};
use super::{Experiment, PLACEHOLDERS};
use crate::image::{Files, Image, SampleType, Window};
use crate::{Error, Result};

/// The number of files whose headers are kept, unless one plane of all rounds and channels needs more.
const MIN_CACHED_FILES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileShape {
    pub round_count: usize,
    pub channel_count: usize,
    pub plane_count: usize,
    pub height: usize,
    pub width: usize,
    pub has_anchor: bool,
}

impl fmt::Display for TileShape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let TileShape { round_count, channel_count, plane_count, height, width, has_anchor } = *self;
        let depth = if plane_count > 1 { format!(" x {plane_count}") } else { String::new() };
        let suffix = if has_anchor { " and an anchor" } else { "" };
        write!(out, "{round_count} rounds and {channel_count} channels of {height} x {width}{depth} pixels{suffix}")
    }
}

pub struct Tile {
    pub shape: TileShape,
    stack: ImageStack,
    anchor: Option<ImageStack>,
    selected_indices: [Vec<usize>; 2],
    offset: f32,
    last_read_plane: AtomicUsize,
}

impl Tile {
    /// Reads full-width `rows` into `out`, and subtracts the experiment's offset.
    pub fn read_rows(&self, round: usize, channel: usize, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        self.read_window(round, channel, z, rows, 0..self.shape.width, out)
    }

    /// Reads a rectangle into `out`, in row-major order, and subtracts the experiment's offset.
    pub fn read_window(
        &self,
        round: usize,
        channel: usize,
        z: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        out: &mut [f32],
    ) -> Result<()> {
        // Each open file caches decompressed chunks; closing them when the plane changes bounds that memory.
        if self.last_read_plane.swap(z, Ordering::Relaxed) != z && self.get_chunk_height() > 1 {
            self.stack.open_images.lock().expect("the open_images mutex is not poisoned").clear();
        }
        self.stack.read_window(self.get_stored_indices(round, channel, z), [rows, columns], self.offset, out)
    }

    /// Returns the stored type of an image's first plane.
    pub fn get_sample_type(&self, round: usize, channel: usize) -> Result<SampleType> {
        let (file, _) = self.stack.locate_plane(self.get_stored_indices(round, channel, 0));
        Ok(self.stack.get_or_open_file(file)?.image.get_sample_type())
    }

    pub fn get_anchor_sample_type(&self) -> Option<SampleType> {
        self.anchor.as_ref().map(|anchor| anchor.first_image.image.get_sample_type())
    }

    fn get_stored_indices(&self, round: usize, channel: usize, z: usize) -> [usize; 3] {
        [self.selected_indices[0][round], self.selected_indices[1][channel], z]
    }

    /// Returns the number of rows that are decompressed together, or 1 for uncompressed files.
    pub fn get_chunk_height(&self) -> usize {
        self.stack.first_image.image.get_chunk_shape(&self.stack.first_image.select_plane([0; 3]))[0]
    }

    /// Reads `rows` of the anchor. Panics unless `shape.has_anchor`.
    pub fn read_anchor(&self, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        self.read_anchor_window(z, rows, 0..self.shape.width, out)
    }

    /// Reads a rectangle of the anchor. Panics unless `shape.has_anchor`.
    pub fn read_anchor_window(
        &self,
        z: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        out: &mut [f32],
    ) -> Result<()> {
        self.anchor.as_ref().expect("the tile has an anchor").read_window([0, 0, z], [rows, columns], self.offset, out)
    }
}

impl Experiment {
    /// Reads the header of the tile's first file; the other files are opened lazily.
    pub fn open_tile(&self, index: usize, files: &Arc<dyn Files>) -> Result<Tile> {
        let entry = &self.tiles[index];
        let stack = ImageStack::open(self, files, &entry.path, "rc")?;
        let anchor = entry.anchor.as_ref().map(|pattern| ImageStack::open(self, files, pattern, "")).transpose()?;
        let [round_count, channel_count, plane_count, height, width] = stack.extents;
        if let Some(anchor) = anchor.as_ref().filter(|anchor| anchor.extents[2..] != stack.extents[2..]) {
            let (anchor_shape, tile) = (&anchor.extents[2..], &stack.extents[2..]);
            let problem = format!("the anchor has shape {anchor_shape:?} (z, y, x); expected the tile's, {tile:?}");
            return Err(Error::invalid(&anchor.paths[0], problem));
        }
        for (((.., key), labels), extent) in PLACEHOLDERS.iter().zip(&self.labels).zip(stack.extents) {
            if !labels.is_empty() && labels.len() != extent {
                let problem = format!("the tile has {extent} {key}, but `{key}` lists {}", labels.len());
                return Err(Error::invalid(&entry.path, problem));
            }
        }
        let selected_indices = [
            self.resolve_selection(0, round_count, &entry.path)?,
            self.resolve_selection(1, channel_count, &entry.path)?,
        ];
        if self.is_filtered && !stack.first_image.image.get_sample_type().is_signed && self.offset.is_none() {
            return Err(Error::invalid(&entry.path, "`filtered = true` with an unsigned data type requires `offset`")
                .with_hint("set `offset` to the value added after filtering, such as 15000, or 0 if none was"));
        }
        let (round_count, channel_count) = (selected_indices[0].len(), selected_indices[1].len());
        let shape = TileShape { round_count, channel_count, plane_count, height, width, has_anchor: anchor.is_some() };
        Ok(Tile { shape, stack, anchor, selected_indices, offset: self.offset(), last_read_plane: AtomicUsize::new(0) })
    }

    /// Opens tile `index` and validates the header of each of its files.
    pub(super) fn validate_tile(&self, index: usize, files: &Arc<dyn Files>) -> Result<TileShape> {
        let tile = self.open_tile(index, files)?;
        for stack in [&tile.stack].into_iter().chain(&tile.anchor) {
            (1..stack.paths.len()).try_for_each(|file| stack.open_file(file).map(drop))?;
        }
        Ok(tile.shape)
    }

    fn resolve_selection(&self, axis: usize, extent: usize, tile: &str) -> Result<Vec<usize>> {
        let Some(selected_indices) = &self.selected_indices[axis] else { return Ok((0..extent).collect()) };
        if let Some(index) = selected_indices.iter().find(|&&index| index >= extent) {
            let key = PLACEHOLDERS[axis].2;
            let problem = format!("`use_{key}` lists {index}, but {tile} has {key} 0 to {}", extent - 1);
            return Err(Error::invalid(&self.name, problem));
        }
        Ok(selected_indices.clone())
    }
}

/// The files that one path pattern expands to, viewed as a single 5D array.
struct ImageStack {
    files: Arc<dyn Files>,
    paths: Vec<String>,
    /// Number of files along the round, channel and z axes.
    file_counts: [usize; 3],
    /// Lengths of the round, channel, z, y and x axes across all files.
    extents: [usize; 5],
    first_image: Arc<LabelledImage>,
    stored_shape: Vec<usize>,
    open_images: Mutex<VecDeque<(usize, Arc<LabelledImage>)>>,
}

impl ImageStack {
    /// Opens the first file of `pattern`. `stack_axes` is the subset of "rc" that the stack has.
    fn open(experiment: &Experiment, files: &Arc<dyn Files>, pattern: &str, stack_axes: &str) -> Result<ImageStack> {
        let in_path = PLACEHOLDERS.map(|(placeholder, ..)| pattern.contains(placeholder));
        let in_file = |letter: &char| match "rcz".find(*letter) {
            Some(axis) => !in_path[axis] && (*letter == 'z' || stack_axes.contains(*letter)),
            None => true,
        };
        let extent = |letter| {
            let listed = "rcz".find(letter).map(|axis| experiment.labels[axis].len()).filter(|&count| count > 0);
            Ok(match (listed, letter) {
                (None, 'r') if experiment.selected_indices[0].is_none() => {
                    Some(experiment.read_codebook(files)?.round_count)
                }
                (None, 'c') if experiment.selected_indices[1].is_none() => experiment.bases.as_ref().map(String::len),
                _ => listed,
            })
        };
        let axes = experiment.axes.as_ref().map(|axes| axes.chars().filter(in_file).collect());
        let hints =
            AxisHints { axes, required_axes: stack_axes.chars().filter(in_file).collect(), lookup_extent: &extent };

        let paths = experiment.expand_pattern(pattern);
        let image = Image::open(files, &paths[0])?;
        let stored_shape = image.shape.clone();
        let first = Arc::new(LabelledImage::new(image, &hints)?);
        let file_counts = [0, 1, 2].map(|axis| if in_path[axis] { experiment.labels[axis].len() } else { 1 });
        let mut extents = first.get_extents();
        if in_path[2] && extents[2] > 1 {
            return Err(Error::invalid(&paths[0], "the path contains {z}, but the file has more than one plane"));
        }
        extents.iter_mut().zip(file_counts).for_each(|(extent, files)| *extent *= files);
        Ok(ImageStack {
            files: files.clone(),
            paths,
            file_counts,
            extents,
            first_image: first,
            stored_shape,
            open_images: Mutex::default(),
        })
    }

    fn open_file(&self, file: usize) -> Result<LabelledImage> {
        let image = Image::open(&self.files, &self.paths[file])?;
        let (first, expected) = (&self.first_image.image.name, &self.stored_shape);
        if &image.shape != expected {
            let problem = format!("the image has shape {:?}; expected {expected:?}, as in {first}", image.shape);
            return Err(Error::invalid(&image.name, problem));
        }
        self.first_image.copy_labels_to(image)
    }

    fn get_or_open_file(&self, file: usize) -> Result<Arc<LabelledImage>> {
        if file == 0 {
            return Ok(self.first_image.clone());
        }
        let lock = || self.open_images.lock().expect("the open_images mutex is not poisoned");
        if let Some((_, image)) = lock().iter().find(|open| open.0 == file) {
            return Ok(image.clone());
        }
        let image = Arc::new(self.open_file(file)?);
        let mut open = lock();
        open.truncate(MIN_CACHED_FILES.max(self.file_counts[0] * self.file_counts[1]));
        open.push_front((file, image.clone()));
        Ok(image)
    }

    /// Returns the file that has a plane, and the plane's round, channel and z in that file.
    fn locate_plane(&self, mut indices: [usize; 3]) -> (usize, [usize; 3]) {
        let mut file = 0;
        for (index, file_count) in indices.iter_mut().zip(self.file_counts).filter(|axis| axis.1 > 1) {
            file = file * file_count + std::mem::take(index);
        }
        (file, indices)
    }

    fn read_window(&self, indices: [usize; 3], window: Window, offset: f32, out: &mut [f32]) -> Result<()> {
        let (file, indices) = self.locate_plane(indices);
        let labelled = self.get_or_open_file(file)?;
        labelled.image.read_window(&labelled.select_plane(indices), window, out)?;
        if offset != 0.0 {
            out.iter_mut().for_each(|value| *value -= offset);
        }
        Ok(())
    }
}
