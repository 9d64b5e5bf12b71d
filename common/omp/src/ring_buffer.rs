//! Ring buffer of image rows for streaming computations, and clipped index ranges.

use std::ops::{Index, IndexMut, Range};

/// Indexed by absolute row number: row y reuses the slot, and the allocation, of row y - `capacity`.
pub struct RingBuffer<T>(Vec<T>);

impl<T: Default> RingBuffer<T> {
    pub fn new(capacity: usize) -> RingBuffer<T> {
        RingBuffer::from_slots(Vec::new(), capacity)
    }

    pub fn from_slots(mut slots: Vec<T>, capacity: usize) -> RingBuffer<T> {
        slots.resize_with(capacity, T::default);
        RingBuffer(slots)
    }

    /// Moves the slots out, leaving a capacity of zero.
    pub fn take_slots(&mut self) -> Vec<T> {
        std::mem::take(&mut self.0)
    }

    pub fn iter_rows_mut(&mut self, rows: Range<usize>) -> impl Iterator<Item = &mut T> {
        let first = rows.start % self.0.len();
        let (wrapped, from_first) = self.0.split_at_mut(first);
        from_first.iter_mut().chain(wrapped).take(rows.len())
    }
}

impl<T> Index<usize> for RingBuffer<T> {
    type Output = T;

    fn index(&self, row: usize) -> &T {
        &self.0[row % self.0.len()]
    }
}

impl<T> IndexMut<usize> for RingBuffer<T> {
    fn index_mut(&mut self, row: usize) -> &mut T {
        let slot = row % self.0.len();
        &mut self.0[slot]
    }
}

/// Expands `range` by `margin` on each side, clipped to `0..size`.
pub fn expand_range(range: &Range<usize>, margin: usize, size: usize) -> Range<usize> {
    range.start.saturating_sub(margin)..(range.end + margin).min(size)
}

/// Returns the indices within `margin` of `index`, clipped to `0..size`.
pub fn expand_index(index: usize, margin: usize, size: usize) -> Range<usize> {
    expand_range(&(index..index + 1), margin, size)
}
