//! Bins rows to pixels once for all panels, and then paints each occupied pixel as a disc.

use spotsne_simd::random::mix;

use super::dataset::EncodedChunk;
use super::variable::{MISSING_CODE, Scale, Variable, encode_fraction};
use crate::density::apply_box_blur;
use crate::embedding::BoundingBox;
use crate::{Canvas, Colour};

/// The accumulator of a quantity has the row count above this bit, and the sum of the levels below it.
const COUNT_SHIFT: u32 = 36;
/// Pixels are painted in this many random layers, so that discs do not all overlap in one direction.
const LAYER_COUNT: usize = 8;

/// Maps coordinates to a square panel, at one scale on both axes.
#[derive(Clone, Copy)]
pub struct Viewport {
    pub side: usize,
    pub radius: f32,
    centre: [f32; 2],
    scale: [f32; 2],
}

impl Viewport {
    /// Discs of `radius`, which must be far below `side`, stay within the panel.
    pub fn new(BoundingBox { low, high }: &BoundingBox, side: usize, radius: f32, is_y_down: bool) -> Self {
        let half_extent = (high[0] / 2.0 - low[0] / 2.0).max(high[1] / 2.0 - low[1] / 2.0).max(1e-30);
        let scale = (0.485 * side as f32 - radius - 2.0) / half_extent;
        let centre = [0, 1].map(|axis| low[axis] / 2.0 + high[axis] / 2.0);
        Self { side, radius, centre, scale: [scale, if is_y_down { scale } else { -scale }] }
    }

    pub fn map_to_pixels(&self, position: [f32; 2]) -> [f32; 2] {
        [0, 1].map(|axis| (position[axis] - self.centre[axis]) * self.scale[axis] + self.side as f32 / 2.0)
    }

    /// Paints a disc of each colour, centred on its pixel.
    pub fn paint_discs(&self, canvas: &mut Canvas, discs: impl Iterator<Item = (u32, Colour)>) {
        let extent = (self.radius + 0.5) as isize;
        let offsets = (-extent..=extent).flat_map(|dy| (-extent..=extent).map(move |dx| (dx, dy)));
        let kernel = offsets.map(|(dx, dy)| {
            let coverage = self.radius + 0.5 - ((dx * dx + dy * dy) as f32).sqrt();
            (dy * self.side as isize + dx, (256.0 * coverage.clamp(0.0, 1.0)) as u16)
        });
        let (kernel, pixels) = (Vec::from_iter(kernel.filter(|tap| tap.1 > 0)), canvas.get_pixels_mut());
        for (centre, colour) in discs {
            for &(offset, alpha) in &kernel {
                let Some(pixel) = pixels.get_mut((centre as usize).wrapping_add_signed(offset)) else { continue };
                for (old, new) in pixel.iter_mut().zip(colour) {
                    *old = ((u16::from(*old) * (256 - alpha) + u16::from(new) * alpha) >> 8) as u8;
                }
            }
        }
    }
}

/// One accumulator for each variable in each occupied pixel of each facet. A pixel's are adjacent, so that a row costs
/// one cache miss however many panels there are.
///
/// A quantity accumulates its mean. A class keeps the row with the highest hash, since a mean colour would be no class.
pub struct Raster {
    viewport: Viewport,
    /// All ones for each variable that is a class, and otherwise 0.
    class_masks: Vec<u64>,
    /// For each facet and pixel, 1 + the index of its accumulators, or 0.
    slots: Vec<u32>,
    accumulators: Vec<u64>,
    row_count: u64,
}

/// The occupied pixels of one facet in painting order, and each variable's code in them.
pub struct FacetPixels {
    pub pixels: Vec<u32>,
    pub codes: Vec<Vec<u16>>,
}

impl Raster {
    /// `variables` are the first of the dataset's.
    pub fn new(viewport: Viewport, variables: &[Variable], facet_count: usize) -> Self {
        let class_masks = variables.iter().map(|it| if matches!(it.scale, Scale::Classes(_)) { u64::MAX } else { 0 });
        let slots = vec![0; facet_count * viewport.side * viewport.side];
        Self { viewport, class_masks: class_masks.collect(), slots, accumulators: Vec::new(), row_count: 0 }
    }

    /// `get_facet` is given the codes of a row.
    pub fn add_chunk(&mut self, chunk: &EncodedChunk, get_facet: impl Fn(&[u16]) -> usize) {
        let (side, width) = (self.viewport.side, self.class_masks.len());
        let rows = || chunk.codes.chunks_exact(chunk.codes.len() / chunk.positions.len());
        // Looking up all slots first lets their cache misses overlap.
        let mut slot_count = (self.accumulators.len() / width) as u32;
        let find_slot = |(&position, codes)| {
            let [x, y] = self.viewport.map_to_pixels(position).map(|coordinate| (coordinate as usize).min(side - 1));
            let slot = &mut self.slots[(get_facet(codes) * side + y) * side + x];
            let is_new = *slot == 0;
            slot_count += u32::from(is_new);
            *slot = if is_new { slot_count } else { *slot };
            *slot - 1
        };
        let slots: Vec<u32> = chunk.positions.iter().zip(rows()).map(find_slot).collect();
        self.accumulators.resize(slot_count as usize * width, 0);
        for (slot, codes) in slots.into_iter().zip(rows()) {
            self.row_count += 1;
            let priority = mix(self.row_count) << u16::BITS;
            let accumulators = &mut self.accumulators[slot as usize * width..][..width];
            for ((accumulator, &code), &mask) in accumulators.iter_mut().zip(codes).zip(&self.class_masks) {
                let sum = accumulator.wrapping_add(u64::from(code != MISSING_CODE) << COUNT_SHIFT | u64::from(code));
                *accumulator = (*accumulator).max(priority | u64::from(code)) & mask | sum & !mask;
            }
        }
    }

    pub fn resolve_facet(&self, facet: usize, variables: &[Variable]) -> FacetPixels {
        let (pixel_count, width) = (self.viewport.side * self.viewport.side, variables.len());
        let slots = &self.slots[facet * pixel_count..][..pixel_count];
        let mut layers: [Vec<u32>; LAYER_COUNT] = Default::default();
        for (pixel, _) in (0u32..).zip(slots).filter(|(_, slot)| **slot > 0) {
            layers[mix(pixel.into()) as usize % LAYER_COUNT].push(pixel);
        }
        let pixels = layers.concat();
        let get_accumulators = |pixel: u32| &self.accumulators[(slots[pixel as usize] as usize - 1) * width..][..width];
        let mut codes = vec![vec![MISSING_CODE; pixels.len()]; width];
        for (index, &pixel) in pixels.iter().enumerate() {
            for ((codes, &accumulator), &mask) in codes.iter_mut().zip(get_accumulators(pixel)).zip(&self.class_masks) {
                let (count, sum) = ((accumulator >> COUNT_SHIFT) as i64, (accumulator % (1 << COUNT_SHIFT)) as i64);
                // Without a value the mean is NaN, which converts to the missing code.
                let mean = (sum as f32 / count as f32 + 0.5).clamp(0.0, 255.0);
                codes[index] = if mask == 0 { mean as u16 } else { accumulator as u16 };
            }
        }
        for index in (0..width).filter(|&index| matches!(variables[index].scale, Scale::Density)) {
            codes[index] = self.encode_density(&pixels, |pixel| get_accumulators(pixel)[index] >> COUNT_SHIFT);
        }
        FacetPixels { pixels, codes }
    }

    fn encode_density(&self, pixels: &[u32], count_rows: impl Fn(u32) -> u64) -> Vec<u16> {
        let side = self.viewport.side;
        let mut counts = vec![0.0; side * side];
        pixels.iter().for_each(|&pixel| counts[pixel as usize] = count_rows(pixel) as f32);
        let image = apply_box_blur(&counts, side, (4.0 * self.viewport.radius) as usize + side / 200);
        let densities = Vec::from_iter(pixels.iter().map(|&pixel| f64::from(image[pixel as usize])));
        let Scale::Quantity { low, high } = Scale::from_sample(densities.clone()) else { unreachable!() };
        densities.iter().map(|density| encode_fraction(((density - low) / (high - low)) as f32)).collect()
    }
}
