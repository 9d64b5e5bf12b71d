//! Non-maximum suppression on each gene's coefficient image, computed directly from the sparse coefficients.

use spotsne_simd::{Simd, dispatch};

use crate::pursuit::SparseCoefficients;
use crate::ring_buffer::{RingBuffer, expand_index};

/// Radius of the suppression window along a row or column.
pub const WINDOW_RADIUS: usize = 3;
const WINDOW_SIZE: usize = 2 * WINDOW_RADIUS + 1;
/// Coefficients that differ by at most this value are treated as equal.
pub const TIE_TOLERANCE: f32 = 1e-6;
/// A peak needs more than this number of non-zero pixels in its window.
const SUPPORT_THRESHOLD: u32 = 5;

/// Returns the half-width of the window, a 37-pixel octagon, at `row_distance` from its centre.
pub fn compute_window_half_width(row_distance: usize) -> usize {
    (WINDOW_RADIUS + 1 - row_distance).min(WINDOW_RADIUS)
}

/// Iterates over the window centred at `(y, x)`, clipped to the image.
pub fn iter_window(y: usize, x: usize, height: usize, width: usize) -> impl Iterator<Item = (usize, usize)> {
    expand_index(y, WINDOW_RADIUS, height).flat_map(move |row| {
        expand_index(x, compute_window_half_width(row.abs_diff(y)), width).map(move |column| (row, column))
    })
}

/// A pixel at which a gene's coefficient is positive and maximal within the window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peak {
    pub gene: usize,
    pub y: usize,
    pub x: usize,
    pub coefficient: f32,
    /// Number of pixels in the central 3 x 3 with a positive coefficient.
    pub inner_count: u8,
    /// Number of other pixels in the window with a non-zero coefficient.
    pub outer_count: u8,
    /// Offset `[y, x]` from the pixel to the centroid of the window's positive coefficients.
    pub centroid_offset: [f32; 2],
    /// Whether the peak ties with an earlier pixel in row-major order, and so duplicates that pixel's spot.
    pub is_duplicate: bool,
}

impl Peak {
    /// Returns the weighted neighbour count, `2 * inner_count + outer_count`.
    pub fn count_neighbours(&self) -> u8 {
        2 * self.inner_count + self.outer_count
    }
}

/// The rows covered by the windows centred on row `y`.
struct Neighbourhood<'a> {
    /// In top-to-bottom order, reflected at the image border.
    rows: [&'a SparseCoefficients; WINDOW_SIZE],
    y: usize,
    height: usize,
}

/// A coefficient that non-maximum suppression has not yet rejected.
#[derive(Clone, Copy)]
struct PeakCandidate {
    x: u16,
    gene: u16,
    coefficient: f32,
    /// Number of non-zero pixels in the window rows scanned so far.
    support_count: u32,
}

/// Returns the peaks of row `y`, sorted by column and gene. `coefficients` must contain the rows of their windows.
pub fn find_peaks(coefficients: &RingBuffer<SparseCoefficients>, y: usize, height: usize) -> Vec<Peak> {
    let rows = std::array::from_fn(|index| &coefficients[reflect_index(y + index, height)]);
    let neighbourhood = Neighbourhood { rows, y, height };
    let (mut candidates, mut peaks) = (Vec::with_capacity(coefficients[y].pixel_count()), Vec::new());
    dispatch!(simd => {
        // Rows are scanned from the centre outwards, because adjacent rows reject the most candidates.
        coefficients[y].for_each_local_max(simd, WINDOW_RADIUS, TIE_TOLERANCE, |x, gene, coefficient| {
            candidates.push(PeakCandidate { x: x as u16, gene: gene as u16, coefficient, support_count: 0 });
        });
        retain_branchless(&mut candidates, #[inline(always)] |candidate| neighbourhood.is_local_max(simd, candidate, [2, 4]));
        retain_branchless(&mut candidates, #[inline(always)] |candidate| {
            let x = usize::from(candidate.x);
            let has_mirrored_columns = (x < WINDOW_RADIUS) | (x + WINDOW_RADIUS >= rows[0].pixel_count());
            neighbourhood.is_local_max(simd, candidate, [0, 1, 3, 5, 6]) & ((candidate.support_count > SUPPORT_THRESHOLD) | has_mirrored_columns)
        });
        for candidate in candidates {
            peaks.extend(neighbourhood.measure_peak(simd, candidate.x.into(), candidate.gene.into(), candidate.coefficient));
        }
    });
    peaks.sort_by_key(|peak| (peak.x, peak.gene));
    peaks
}

/// Branchless [`Vec::retain_mut`], for a predicate that is unpredictable.
#[inline(always)]
fn retain_branchless(candidates: &mut Vec<PeakCandidate>, mut predicate: impl FnMut(&mut PeakCandidate) -> bool) {
    let (items, mut retained_count) = (candidates.as_mut_slice(), 0);
    for index in 0..items.len() {
        let mut candidate = items[index];
        let is_retained = predicate(&mut candidate);
        items[retained_count] = candidate;
        retained_count += usize::from(is_retained);
    }
    candidates.truncate(retained_count);
}

/// Tests whether the gene of `peak` exceeds `threshold` anywhere in its window in another plane's `coefficients`.
pub fn is_exceeded_in_window(
    coefficients: &RingBuffer<SparseCoefficients>,
    height: usize,
    peak: &Peak,
    threshold: f32,
) -> bool {
    let mut is_exceeded = false;
    dispatch!(simd => for y in expand_index(peak.y, WINDOW_RADIUS, height) {
        is_exceeded |= coefficients[y].scan_window(simd, peak.gene, peak.x, compute_window_half_width(y.abs_diff(peak.y)), threshold).1;
    });
    is_exceeded
}

impl Neighbourhood<'_> {
    /// Tests whether `candidate` is maximal in the window's `rows`, and adds their non-zero pixels to its count.
    #[inline(always)]
    fn is_local_max<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        candidate: &mut PeakCandidate,
        rows: [usize; ROWS],
    ) -> bool {
        let (gene, x, mut is_maximum) = (candidate.gene.into(), candidate.x.into(), true);
        for index in rows {
            let half_width = compute_window_half_width(WINDOW_RADIUS.abs_diff(index));
            let (support_count, is_exceeded) =
                self.rows[index].scan_window(simd, gene, x, half_width, candidate.coefficient + TIE_TOLERANCE);
            candidate.support_count += support_count;
            is_maximum &= !is_exceeded;
        }
        is_maximum
    }

    #[inline(always)]
    fn measure_peak<S: Simd>(&self, simd: S, x: usize, gene: usize, coefficient: f32) -> Option<Peak> {
        let width = self.rows[0].pixel_count();
        let mut window = [[0.0; WINDOW_SIZE]; WINDOW_SIZE];
        for (values, row) in window.iter_mut().zip(self.rows) {
            row.for_each_in_window(simd, gene, x, WINDOW_RADIUS, |column, value| {
                values[column + WINDOW_RADIUS - x] = value
            });
        }
        let columns: [usize; WINDOW_SIZE] =
            std::array::from_fn(|index| reflect_index(x + index, width) + WINDOW_RADIUS - x);

        let (mut inner_count, mut outer_count, mut is_duplicate) = (0, 0, false);
        let (mut mass, mut moment) = (0.0, [0.0; 2]);
        for (row, values) in window.iter().enumerate() {
            let row_distance = row.abs_diff(WINDOW_RADIUS);
            let is_inside_row = (WINDOW_RADIUS..self.height + WINDOW_RADIUS).contains(&(self.y + row));
            for column in expand_index(WINDOW_RADIUS, compute_window_half_width(row_distance), WINDOW_SIZE) {
                if row_distance <= 1 && column.abs_diff(WINDOW_RADIUS) <= 1 {
                    inner_count += u8::from(values[columns[column]] > 0.0);
                } else {
                    outer_count += u8::from(values[columns[column]] != 0.0);
                }
                let weight = if is_inside_row { values[column].max(0.0) } else { 0.0 };
                is_duplicate |= (row, column) < (WINDOW_RADIUS, WINDOW_RADIUS) && weight + TIE_TOLERANCE >= coefficient;
                mass += weight;
                moment[0] += weight * (row as f32 - WINDOW_RADIUS as f32);
                moment[1] += weight * (column as f32 - WINDOW_RADIUS as f32);
            }
        }
        let centroid_offset = moment.map(|moment| moment / mass);
        (u32::from(inner_count + outer_count) > SUPPORT_THRESHOLD).then_some(Peak {
            gene,
            y: self.y,
            x,
            coefficient,
            inner_count,
            outer_count,
            centroid_offset,
            is_duplicate,
        })
    }
}

/// Maps the index `shifted - WINDOW_RADIUS` into `0..size` by symmetric reflection.
#[inline(always)]
fn reflect_index(shifted: usize, size: usize) -> usize {
    if (WINDOW_RADIUS..size + WINDOW_RADIUS).contains(&shifted) {
        return shifted - WINDOW_RADIUS;
    }
    let index = (shifted + 2 * size * WINDOW_RADIUS - WINDOW_RADIUS) % (2 * size);
    index.min(2 * size - 1 - index)
}
