//! Reads a tile's images as filtered, normalised colours, one band of rows at a time.

use std::ops::Range;
use std::sync::Mutex;

use ndarray::ArrayView2;
use spotsne_simd::Level;

use crate::filter::{Filter, FilterScratch};
use crate::lanes::PixelRow;
use crate::ring_buffer::{RingBuffer, expand_index, expand_range};
use crate::saturation::{SATURATION_RADIUS, restore_clipped_peaks};

/// Band height for unchunked files, which amortises reading the filter's margins.
const DEFAULT_BAND_ROWS: usize = 64;
/// A file with taller chunks is read in bands of this many chunks.
const BAND_CHUNKS: usize = 8;
/// Upper bound on the memory of one band.
const MAX_BAND_BYTES: usize = 128 << 20;
/// Upper bound on the memory that one dropped window returns to the pool.
const MAX_POOLED_BYTES: usize = 24 << 20;

/// Row buffers of dropped windows. Page faults on new allocations cost as much as the filtering.
static ROW_POOL: Mutex<Vec<Vec<PixelRow>>> = Mutex::new(Vec::new());

/// Frees the row buffers that are pooled between strips and patches.
pub fn clear_row_pool() {
    ROW_POOL.lock().unwrap().clear();
}

/// Dimensions of a tile.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Shape {
    pub round_count: usize,
    pub channel_count: usize,
    pub plane_count: usize,
    pub height: usize,
    pub width: usize,
    /// Number of rows that the file decompresses together, or 1.
    pub chunk_height: usize,
}

impl Shape {
    /// Returns the number of values in a colour.
    pub fn value_count(&self) -> usize {
        self.round_count * self.channel_count
    }

    /// Returns the size of one row of colours in bytes.
    pub fn estimate_row_memory(&self) -> usize {
        self.value_count() * self.width * size_of::<f32>()
    }

    /// Returns the number of rows to read per band.
    pub fn compute_band_height(&self) -> usize {
        let preferred_height = DEFAULT_BAND_ROWS.max(BAND_CHUNKS * self.chunk_height);
        preferred_height.min(MAX_BAND_BYTES / self.estimate_row_memory()).clamp(1, self.height)
    }
}

/// Identifies one image of a z-plane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layer {
    Colour {
        round: usize,
        channel: usize,
    },
    /// An additional image in which every spot is labelled.
    Anchor,
}

/// The registered images of one tile.
pub trait Tile {
    type Error;

    fn shape(&self) -> Shape;

    /// Reads full-width `rows` of one image into `out`, in row-major order.
    fn read_rows(&self, layer: Layer, z: usize, rows: Range<usize>, out: &mut [f32]) -> Result<(), Self::Error>;
}

/// Parameters of the conversion from raw values to colours.
#[derive(Clone, Debug, Default)]
pub struct Preprocessing {
    /// `None` if the tile is already filtered.
    pub filter: Option<Filter>,
    /// Divisor of each channel. A dead channel has norm 0 and yields 0.
    pub channel_norms: Vec<f32>,
    /// Value that registration may write to every channel of a round at pixels with no data.
    pub padding: Option<f32>,
    /// Indices, within a colour, of the images that have no data. They are not read, and yield 0.
    pub missing_indices: Vec<usize>,
    /// The raw value at which each channel is clipped, or infinity. Empty if none is.
    pub saturation_levels: Vec<f32>,
}

impl Preprocessing {
    fn get_saturation_level(&self, layer: Layer) -> Option<f32> {
        let (Layer::Colour { channel, .. }, Some(_)) = (layer, &self.filter) else { return None };
        self.saturation_levels.get(channel).copied().filter(|&level| level.is_finite() && level > 0.0)
    }

    fn compute_scale(&self, layer: Layer) -> f32 {
        match layer {
            Layer::Colour { channel, .. } if self.channel_norms[channel] > 0.0 => 1.0 / self.channel_norms[channel],
            Layer::Colour { .. } => 0.0,
            Layer::Anchor => 1.0,
        }
    }
}

/// Returns the preprocessed colour of the pixel at `[z, y, x]`.
pub fn read_colour<T: Tile>(
    tile: &T,
    preprocessing: &Preprocessing,
    [z, y, x]: [usize; 3],
) -> Result<Vec<f32>, T::Error> {
    Ok(ColourWindow::load_colours(tile, preprocessing, z, y..y + 1)?.rows()[y].iter_pixel(x).collect())
}

/// A sliding window of preprocessed rows in one plane. Pixels with missing data have a non-finite value.
pub struct ColourWindow<'a, T> {
    tile: &'a T,
    shape: Shape,
    preprocessing: &'a Preprocessing,
    layers: Vec<Layer>,
    z: usize,
    /// Rows of the current plane that have not been read.
    unread_rows: Range<usize>,
    band_height: usize,
    rows: RingBuffer<PixelRow>,
    /// Whether the padding value marks missing data in this tile; evaluated lazily, at its first occurrence.
    is_padded: Option<bool>,
    raw_values: Vec<f32>,
    scratch: FilterScratch,
}

impl<'a, T: Tile> ColourWindow<'a, T> {
    /// Creates a window that slides over at most `total_rows` rows and retains `history_rows` before the current band.
    pub fn new(tile: &'a T, preprocessing: &'a Preprocessing, total_rows: usize, history_rows: usize) -> Self {
        let shape = tile.shape();
        let layers = ndarray::indices((shape.round_count, shape.channel_count)).into_iter();
        let layers = layers.map(|(round, channel)| Layer::Colour { round, channel }).collect();
        ColourWindow::with_layers(tile, preprocessing, layers, total_rows, history_rows)
    }

    /// Loads `rows` of every round and channel in plane `z`.
    pub fn load_colours(
        tile: &'a T,
        preprocessing: &'a Preprocessing,
        z: usize,
        rows: Range<usize>,
    ) -> Result<Self, T::Error> {
        ColourWindow::new(tile, preprocessing, rows.len(), rows.len()).load_rows(z, rows)
    }

    /// Loads `rows` of the anchor in plane `z`.
    pub fn load_anchor(
        tile: &'a T,
        preprocessing: &'a Preprocessing,
        z: usize,
        rows: Range<usize>,
    ) -> Result<Self, T::Error> {
        ColourWindow::with_layers(tile, preprocessing, vec![Layer::Anchor], rows.len(), rows.len()).load_rows(z, rows)
    }

    fn with_layers(
        tile: &'a T,
        preprocessing: &'a Preprocessing,
        layers: Vec<Layer>,
        total_rows: usize,
        history_rows: usize,
    ) -> Self {
        let shape = tile.shape();
        let band_height =
            total_rows.div_ceil(total_rows.div_ceil(shape.compute_band_height() + shape.compute_band_height() / 4));
        let pooled_rows = ROW_POOL.lock().unwrap().pop().unwrap_or_default();
        let rows = RingBuffer::from_slots(pooled_rows, (band_height + history_rows).min(total_rows));
        let (is_padded, raw_values, scratch) = Default::default();
        ColourWindow {
            tile,
            shape,
            preprocessing,
            layers,
            z: 0,
            unread_rows: 0..0,
            band_height,
            rows,
            is_padded,
            raw_values,
            scratch,
        }
    }

    fn load_rows(mut self, z: usize, rows: Range<usize>) -> Result<Self, T::Error> {
        self.start_plane(z, rows.clone());
        self.advance_to_row(rows.end - 1)?;
        Ok(self)
    }

    /// Resets the window to the start of `rows` in plane `z`.
    pub fn start_plane(&mut self, z: usize, rows: Range<usize>) {
        (self.z, self.unread_rows) = (z, rows);
    }

    /// Reads bands until row `y` is in the window.
    pub fn advance_to_row(&mut self, y: usize) -> Result<(), T::Error> {
        while y >= self.unread_rows.start {
            let band = self.unread_rows.start..(self.unread_rows.start + self.band_height).min(self.unread_rows.end);
            self.unread_rows.start = band.end;
            for row in self.rows.iter_rows_mut(band.clone()) {
                row.resize(self.shape.width, self.layers.len());
            }
            for index in 0..self.layers.len() {
                self.preprocess_layer(index, band.clone())?;
            }
        }
        Ok(())
    }

    pub fn rows(&self) -> &RingBuffer<PixelRow> {
        &self.rows
    }

    fn preprocess_layer(&mut self, index: usize, band: Range<usize>) -> Result<(), T::Error> {
        let Shape { height, width, .. } = self.shape;
        let layer = self.layers[index];
        let is_missing = |index: usize| layer != Layer::Anchor && self.preprocessing.missing_indices.contains(&index);
        if is_missing(index) {
            self.rows.iter_rows_mut(band).for_each(|row| row.get_component_mut(index).fill(Default::default()));
            return Ok(());
        }
        let saturation_level = self.preprocessing.get_saturation_level(layer);
        let margin = self.preprocessing.filter.as_ref().map_or(0, Filter::support_radius)
            + saturation_level.map_or(0, |_| SATURATION_RADIUS);
        let input_rows = expand_range(&band, margin, height);
        self.raw_values.resize(input_rows.len() * width, 0.0);
        self.tile.read_rows(layer, self.z, input_rows.clone(), &mut self.raw_values)?;
        if let (Layer::Colour { round, channel }, Some(padding)) = (layer, self.preprocessing.padding)
            && (index - channel..index).all(is_missing)
        {
            self.mark_padding(round, input_rows.clone(), padding)?;
        }
        if let Some(level) = saturation_level {
            restore_clipped_peaks(&mut self.raw_values, width, level);
        }

        let scale = self.preprocessing.compute_scale(layer);
        let Some(filter) = &self.preprocessing.filter else {
            let rows = self.rows.iter_rows_mut(band).zip(self.raw_values.chunks(width));
            rows.for_each(|(row, values)| row.set_component(index, values, scale));
            return Ok(());
        };
        let mut out: Vec<_> = self.rows.iter_rows_mut(band.clone()).map(|row| row.get_component_mut(index)).collect();
        let image = ArrayView2::from_shape((input_rows.len(), width), &self.raw_values)
            .expect("raw_values has the size of input_rows");
        let rows = band.start - input_rows.start..band.end - input_rows.start;
        filter.filter_rows(Level::current(), image, rows, scale, &mut out, &mut self.scratch);
        Ok(())
    }

    /// Sets `raw_values` (the first image of `round` that has data) to NaN at pixels where every channel equals `padding`.
    fn mark_padding(&mut self, round: usize, rows: Range<usize>, padding: f32) -> Result<(), T::Error> {
        // A fold auto-vectorises, whereas `contains` does not.
        if !self.raw_values.iter().fold(false, |found, &value| found | (value == padding)) {
            return Ok(());
        }
        if self.is_padded.is_none() {
            self.is_padded = Some(is_padded_with(self.tile, padding)?);
        }
        if self.is_padded == Some(false) {
            return Ok(());
        }
        let is_padding = find_padded_pixels(self.tile, round, self.z, rows, padding)?;
        self.raw_values
            .iter_mut()
            .zip(is_padding)
            .filter(|(_, is_padding)| *is_padding)
            .for_each(|(v, _)| *v = f32::NAN);
        Ok(())
    }
}

impl<T> Drop for ColourWindow<'_, T> {
    fn drop(&mut self) {
        let mut rows = self.rows.take_slots();
        rows.truncate(MAX_POOLED_BYTES / self.shape.estimate_row_memory());
        ROW_POOL.lock().unwrap().push(rows);
    }
}

/// Tests whether `value` is registration padding: no pixel near the tile's centre has it in all channels of a round.
///
/// Raw camera values are never zero, but in background-subtracted images zero is valid data.
fn is_padded_with<T: Tile>(tile: &T, value: f32) -> Result<bool, T::Error> {
    let shape = tile.shape();
    let rows = expand_index(shape.height / 2, 8.min(shape.height / 4), shape.height);
    for round in 0..shape.round_count {
        let is_padding = find_padded_pixels(tile, round, shape.plane_count / 2, rows.clone(), value)?;
        if is_padding.chunks(shape.width).any(|row| row[shape.width / 4..shape.width - shape.width / 4].contains(&true))
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns a mask of the pixels in `rows` that equal `padding` in every channel of `round`.
fn find_padded_pixels<T: Tile>(
    tile: &T,
    round: usize,
    z: usize,
    rows: Range<usize>,
    padding: f32,
) -> Result<Vec<bool>, T::Error> {
    let shape = tile.shape();
    let mut values = vec![0.0; rows.len() * shape.width];
    let mut is_padding = vec![true; values.len()];
    for channel in 0..shape.channel_count {
        tile.read_rows(Layer::Colour { round, channel }, z, rows.clone(), &mut values)?;
        is_padding.iter_mut().zip(&values).for_each(|(is_padding, &value)| *is_padding &= value == padding);
        if !is_padding.contains(&true) {
            break;
        }
    }
    Ok(is_padding)
}
