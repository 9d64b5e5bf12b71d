//! Deterministic partitioning of index ranges.

use std::ops::Range;

/// Splits `range` into the minimum number of nearly equal subranges with length at most `max_length`.
pub fn even_parts(range: Range<usize>, max_length: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let part_count = range.len().div_ceil(max_length);
    let boundary = move |part: usize| range.start + part * range.len() / part_count;
    (0..part_count).map(move |part| boundary(part)..boundary(part + 1))
}
