//! Sparse OMP coefficients of one row of pixels, in compressed sparse row (CSR) form.

use std::ops::Range;

use spotsne_simd::{LANES, f32x16, mask32x16, prelude::*, u32x16};

use crate::lanes::iter_set_bits;

/// Sentinel that pads `keys` to a full vector and matches no window of any gene.
const PADDING_KEY: u32 = 0xffff_fff8;

/// The accepted genes and coefficients of each pixel in a row, in order of selection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SparseCoefficients {
    /// CSR offsets: the entries of pixel x are `pixel_offsets[x]..pixel_offsets[x + 1]`.
    pixel_offsets: Vec<u32>,
    /// `gene << 16 | pixel`, so that one unsigned comparison matches a gene within a range of pixels.
    keys: Vec<u32>,
    coefficients: Vec<f32>,
}

impl SparseCoefficients {
    pub fn pixel_count(&self) -> usize {
        self.pixel_offsets.len().saturating_sub(1)
    }

    /// Iterates over the genes and coefficients of pixel `x`.
    #[inline(always)]
    pub fn iter_pixel(&self, x: usize) -> impl ExactSizeIterator<Item = (usize, f32)> {
        self.get_entry_range(x..x + 1).map(|entry| (self.keys[entry] as usize >> 16, self.coefficients[entry]))
    }

    /// Iterates over `(pixel, gene, coefficient)` in pixel order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, usize, f32)> {
        let entries = self.keys[self.get_entry_range(0..self.pixel_count())].iter().zip(&self.coefficients);
        entries.map(|(&key, &coefficient)| (key as usize & 0xffff, key as usize >> 16, coefficient))
    }

    /// Calls `visit` with a superset of the row's positive local maxima.
    ///
    /// An entry is skipped if one of the same gene within `radius` pixels exceeds it by more than `tolerance`. For
    /// speed, only entries within `MAX_ENTRY_DISTANCE` in storage order are compared.
    #[inline(always)]
    pub(crate) fn for_each_local_max<S: Simd>(
        &self,
        simd: S,
        radius: usize,
        tolerance: f32,
        mut visit: impl FnMut(usize, usize, f32),
    ) {
        const MAX_ENTRY_DISTANCE: usize = 4;
        let len = self.get_entry_range(0..self.pixel_count()).end;
        for first_entry in (0..len).step_by(LANES) {
            let (min_key, values) =
                (self.load_keys(simd, first_entry) - radius as u32, self.load_coefficients(simd, first_entry));
            let mut is_local_max = values.simd_gt(0.0);
            for distance in 1..MAX_ENTRY_DISTANCE + 1 {
                for other in [first_entry.saturating_sub(distance), len.min(first_entry + distance)] {
                    let is_in_window = (self.load_keys(simd, other) - min_key).simd_le(2 * radius as u32);
                    is_local_max &= !(is_in_window & self.load_coefficients(simd, other).simd_gt(values + tolerance));
                }
            }
            for (x, gene, coefficient) in
                iter_set_bits(is_local_max.to_bitmask()).map(|lane| self.get_entry(first_entry + lane))
            {
                visit(x, gene, coefficient);
            }
        }
    }

    /// Counts the entries of `gene` within `radius` of pixel `x`, and tests whether any exceeds `threshold`.
    #[inline(always)]
    pub(crate) fn scan_window<S: Simd>(
        &self,
        simd: S,
        gene: usize,
        x: usize,
        radius: usize,
        threshold: f32,
    ) -> (u32, bool) {
        let (mut count, mut is_exceeded) = (0, false);
        let Range { start: mut first_entry, end } = self.get_window_entries(x, radius);
        loop {
            let matches = self.match_keys(simd, first_entry, gene, x, radius);
            count += matches.to_bitmask().count_ones();
            is_exceeded |= (matches & self.load_coefficients(simd, first_entry).simd_gt(threshold)).any_true();
            first_entry += LANES;
            if first_entry >= end {
                return (count, is_exceeded);
            }
        }
    }

    /// Calls `visit` with the pixel and coefficient of each entry of `gene` within `radius` of pixel `x`.
    #[inline(always)]
    pub(crate) fn for_each_in_window<S: Simd>(
        &self,
        simd: S,
        gene: usize,
        x: usize,
        radius: usize,
        mut visit: impl FnMut(usize, f32),
    ) {
        for first_entry in self.get_window_entries(x, radius).step_by(LANES) {
            for lane in iter_set_bits(self.match_keys(simd, first_entry, gene, x, radius).to_bitmask()) {
                visit(self.keys[first_entry + lane] as usize & 0xffff, self.coefficients[first_entry + lane]);
            }
        }
    }

    #[inline(always)]
    fn match_keys<S: Simd>(&self, simd: S, first_entry: usize, gene: usize, x: usize, radius: usize) -> mask32x16<S> {
        let min_key = ((gene << 16 | x) as u32).wrapping_sub(radius as u32);
        (self.load_keys(simd, first_entry) - min_key).simd_le(2 * radius as u32)
    }

    #[inline(always)]
    fn get_entry(&self, index: usize) -> (usize, usize, f32) {
        (self.keys[index] as usize & 0xffff, self.keys[index] as usize >> 16, self.coefficients[index])
    }

    #[inline(always)]
    fn load_keys<S: Simd>(&self, simd: S, first_entry: usize) -> u32x16<S> {
        u32x16::from_slice(simd, &self.keys[first_entry..][..LANES])
    }

    #[inline(always)]
    fn load_coefficients<S: Simd>(&self, simd: S, first_entry: usize) -> f32x16<S> {
        f32x16::from_slice(simd, &self.coefficients[first_entry..][..LANES])
    }

    #[inline(always)]
    fn get_window_entries(&self, x: usize, radius: usize) -> Range<usize> {
        self.get_entry_range(x.saturating_sub(radius)..(x + radius + 1).min(self.pixel_count()))
    }

    #[inline(always)]
    fn get_entry_range(&self, pixels: Range<usize>) -> Range<usize> {
        self.pixel_offsets[pixels.start] as usize..self.pixel_offsets[pixels.end] as usize
    }
}

/// Coefficients of the unit-norm atoms, in the order in which their pixels terminated.
#[derive(Default)]
pub(super) struct CoefficientBuilder {
    keys: Vec<u32>,
    coefficients: Vec<f32>,
    len: usize,
}

impl CoefficientBuilder {
    #[inline(always)]
    pub fn push_lanes<S: Simd>(
        &mut self,
        mask: mask32x16<S>,
        pixel: u32x16<S>,
        gene: u32x16<S>,
        coefficient: f32x16<S>,
    ) {
        if self.keys.len() < self.len + LANES {
            self.keys.resize(2 * self.len + LANES, 0);
            self.coefficients.resize(2 * self.len + LANES, 0.0);
        }
        (gene << 16 | pixel).compress(mask).store_slice(&mut self.keys[self.len..][..LANES]);
        coefficient.compress(mask).store_slice(&mut self.coefficients[self.len..][..LANES]);
        self.len += mask.to_bitmask().count_ones() as usize;
    }

    /// Moves the entries into `output` by a stable counting sort on pixel, dividing each by its gene's code norm.
    pub fn drain_into(&mut self, output: &mut SparseCoefficients, pixel_count: usize, code_norms: &[f32]) {
        let len = std::mem::take(&mut self.len);
        let keys = &self.keys[..len];
        // Counts are offset by two, so that the scatter leaves each pixel's start offset at its own index.
        output.pixel_offsets.clear();
        output.pixel_offsets.resize(pixel_count + 2, 0);
        for key in keys {
            output.pixel_offsets[(key & 0xffff) as usize + 2] += 1;
        }
        let mut total = 0;
        for start in &mut output.pixel_offsets {
            total += *start;
            *start = total;
        }
        output.keys.clear();
        output.keys.resize(len + LANES, PADDING_KEY);
        output.coefficients.clear();
        output.coefficients.resize(len + LANES, 0.0);
        for (&key, coefficient) in keys.iter().zip(&self.coefficients) {
            let next = &mut output.pixel_offsets[(key & 0xffff) as usize + 1];
            output.keys[*next as usize] = key;
            output.coefficients[*next as usize] = coefficient / code_norms[key as usize >> 16];
            *next += 1;
        }
        output.pixel_offsets.pop();
    }
}
