//! Label images (segmentation masks), in which each pixel is a cell ID, or 0 for background.

mod expansion;
mod sparse;

use std::ops::Range;
use std::sync::Arc;

use self::expansion::split_range;
pub use self::expansion::{Expansion, MAX_EXPANSION_DISTANCE};
use self::sparse::SparseMatrix;
use crate::image::{Ambiguity, Files, Image, Plane, Window, files, find_zarr_root};
use crate::zip_archive::{self, ZipArchive};
use crate::{Error, Result, read_bytes};

/// Several times the pixel count of a whole slide with ten planes.
const MAX_PIXELS: usize = 1 << 38;
const PIXELS_PER_READ: usize = 1 << 18;
const MIN_WINDOW_WIDTH: usize = 256;
/// Upper bound on the memory of an image's caches and one read buffer.
const IMAGE_MEMORY: u64 = 160 << 20;
/// Exclusive bound below which `f64` represents every integer exactly.
const MAX_LABEL: f64 = (1u64 << 53) as f64;

pub struct Labels {
    /// Lengths of the z, y and x axes.
    pub shape: [usize; 3],
    name: String,
    storage: Storage,
}

enum Storage {
    /// A dense image with the indices of its optional z axis and its y and x axes.
    Image(Box<Image>, Option<usize>, [usize; 2]),
    Sparse(SparseMatrix),
}

/// A run-length encoded range of pixels with the same label in one row.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelRun {
    pub label: u64,
    pub z: u32,
    pub y: u32,
    pub x: Range<u32>,
}

impl Labels {
    /// Opens an image or a SciPy sparse `.npz`.
    pub fn open(files: &Arc<dyn Files>, path: &str) -> Result<Labels> {
        let name = path.to_owned();
        if let Some(source) = files::open_if_present(files.as_ref(), path)?
            && read_bytes(source.as_ref(), 0..source.len().min(2))? == zip_archive::MAGIC
            && let archive = ZipArchive::open(source)?
            && find_zarr_root(&archive).is_none()
        {
            let sparse = SparseMatrix::open(archive)?;
            return Ok(Labels { shape: [1, sparse.shape[0], sparse.shape[1]], name, storage: Storage::Sparse(sparse) });
        }
        let image = Image::open(files, path)?;
        if let Some(Ambiguity::Series(count)) = image.ambiguity {
            return Err(Error::invalid(path, format!("it has {count} series; expected one label image"))
                .with_hint("save the series that has the labels as its own file"));
        }
        let (z, [y, x]) = infer_axes(&image)?;
        let shape = [z.map_or(1, |z| image.shape[z]), image.shape[y], image.shape[x]];
        if shape.iter().product::<usize>() > MAX_PIXELS {
            return Err(Error::invalid(path, format!("shape {shape:?} has more than {MAX_PIXELS} pixels")));
        }
        Ok(Labels { shape, name, storage: Storage::Image(Box::new(image), z, [y, x]) })
    }

    /// Returns the number of rows that are decompressed together.
    pub fn get_chunk_height(&self) -> usize {
        self.get_chunk_shape()[0]
    }

    fn get_chunk_shape(&self) -> [usize; 2] {
        match &self.storage {
            Storage::Image(image, _, axes) => image.get_chunk_shape(&select_first_plane(image, *axes)),
            Storage::Sparse(_) => [self.shape[1], self.shape[2]],
        }
    }

    /// Returns the peak memory of [`Self::visit_runs`] in bytes.
    pub fn estimate_read_memory(&self) -> u64 {
        match &self.storage {
            Storage::Image(image, ..) => {
                IMAGE_MEMORY + (2 * self.get_chunk_shape().iter().product::<usize>() * image.data_type.size()) as u64
            }
            Storage::Sparse(sparse) => sparse.estimate_read_memory(),
        }
    }

    /// Calls `visit` with runs that cover each labelled pixel in `rows` of every plane once, in unspecified order.
    pub fn visit_runs(&self, rows: Range<usize>, mut visit: impl FnMut(LabelRun)) -> Result<()> {
        let mut validate_and_visit = |value: f64, z: usize, y: usize, x: Range<usize>| {
            if !(0.0..MAX_LABEL).contains(&value) || value.fract() != 0.0 {
                let problem =
                    format!("a label must be an integer in [0, 2^53), got {value} at y = {y}, x = {}", x.start);
                return Err(Error::invalid(&self.name, problem)
                    .with_hint("a label image has a positive integer for each cell, and 0 for background"));
            }
            if value != 0.0 {
                visit(LabelRun { label: value as u64, z: z as u32, y: y as u32, x: x.start as u32..x.end as u32 });
            }
            Ok(())
        };
        match &self.storage {
            Storage::Image(image, z_axis, axes) => {
                let (mut plane, mut values) = (select_first_plane(image, *axes), Vec::new());
                for window in self.iter_windows(rows) {
                    for z in 0..self.shape[0] {
                        z_axis.inspect(|&axis| plane.index[axis] = z);
                        visit_window(image, &plane, &window, &mut values, |value, y, x| {
                            validate_and_visit(value, z, y, x)
                        })?;
                    }
                }
                Ok(())
            }
            Storage::Sparse(sparse) => sparse.visit_runs(rows, |value, y, x| validate_and_visit(value, 0, y, x)),
        }
    }

    /// Splits `rows` so that each chunk is decoded once, if every plane of a window is read before the next window.
    fn iter_windows(&self, rows: Range<usize>) -> impl Iterator<Item = Window> {
        let [_, height, width] = self.shape;
        let [window_height, window_width] = match self.get_chunk_shape() {
            [1, _] => [height, width],
            [chunk_height, chunk_width] => [chunk_height, MIN_WINDOW_WIDTH.next_multiple_of(chunk_width)],
        };
        split_range(rows.start / window_height * window_height..rows.end, window_height).flat_map(move |aligned| {
            let window_rows = aligned.start.max(rows.start)..aligned.end;
            split_range(0..width, window_width).map(move |columns| [window_rows.clone(), columns])
        })
    }
}

fn select_first_plane(image: &Image, [y_axis, x_axis]: [usize; 2]) -> Plane {
    Plane { y_axis, x_axis, index: vec![0; image.shape.len()] }
}

fn visit_window(
    image: &Image,
    plane: &Plane,
    [rows, columns]: &Window,
    values: &mut Vec<f64>,
    mut visit: impl FnMut(f64, usize, Range<usize>) -> Result<()>,
) -> Result<()> {
    for batch in split_range(rows.clone(), PIXELS_PER_READ.div_ceil(columns.len())) {
        values.resize(batch.len() * columns.len(), 0.0);
        image.read_window(plane, [batch.clone(), columns.clone()], values)?;
        for (y, row) in batch.zip(values.chunks(columns.len())) {
            let mut x = columns.start;
            for run in row.chunk_by(f64::eq) {
                visit(run[0], y, x..x + run.len())?;
                x += run.len();
            }
        }
    }
    Ok(())
}

/// Returns the z, y and x axes from the metadata, or else takes the last two axes longer than 1 as y and x.
fn infer_axes(image: &Image) -> Result<(Option<usize>, [usize; 2])> {
    /// A last axis of at most this length is interpreted as RGB(A) samples.
    const MAX_COLOUR_SAMPLES: usize = 4;
    let mut nontrivial_axes: Vec<usize> = (0..image.shape.len()).filter(|&axis| image.shape[axis] > 1).collect();
    let named = image.axes.as_ref().and_then(|axes| Some([axes.find('y')?, axes.find('x')?]));
    let last = image.shape.len() - 1;
    let plane = named.unwrap_or(nontrivial_axes.last_chunk().copied().unwrap_or([last - 1, last]));
    nontrivial_axes.retain(|axis| !plane.contains(axis));
    let is_z_axis = |z: usize| match &image.axes {
        Some(axes) if named.is_some() => !b"cs".contains(&axes.as_bytes()[z]),
        _ => image.shape[plane[1]] > MAX_COLOUR_SAMPLES,
    };
    match nontrivial_axes[..] {
        [] => Ok((None, plane)),
        [z] if is_z_axis(z) => Ok((Some(z), plane)),
        _ => Err(Error::invalid(&image.name, format!("shape {:?} has colours or channels", image.shape))
            .with_hint("a label image has one number for each pixel, with the axes y, x or z, y, x")),
    }
}
