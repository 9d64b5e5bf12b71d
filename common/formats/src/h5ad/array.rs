//! A vector or matrix of any backend, read by rows as typed values.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::backend::{DataType, StoredArray};
use super::{Result, reject};
use crate::number::{Kind, NumberType};
use crate::typed_column::Scalar;

/// Far above any real file, and low enough that sizes and offsets derived from it cannot overflow.
pub const MAX_ROW_COUNT: u64 = 1 << 44;
/// The limit on the decoded rows that an array caches.
const MAX_CACHED_BYTES: u64 = 64 << 20;
const ESTIMATED_STRING_BYTES: u64 = 64;

pub struct Array {
    stored: Rc<dyn StoredArray>,
    pub data_type: DataType,
    pub row_count: u64,
    pub column_count: u64,
    cached_bytes: RefCell<CachedRows<u8>>,
    cached_strings: RefCell<CachedRows<String>>,
}

#[derive(Default)]
struct CachedRows<T> {
    rows: Range<u64>,
    items: Vec<T>,
}

impl Array {
    pub fn new(stored: Rc<dyn StoredArray>) -> Result<Self> {
        let (row_count, column_count) = match *stored.shape() {
            [] => (1, 1),
            [row_count] => (row_count, 1),
            [row_count, column_count] => (row_count, column_count),
            ref shape => return reject(format!("an array has the shape {shape:?}; expected 1 or 2 dimensions")),
        };
        if row_count > MAX_ROW_COUNT || column_count > u32::MAX.into() {
            return reject(format!("an array has the shape ({row_count}, {column_count}), which is too large"));
        }
        let (cached_bytes, cached_strings) = Default::default();
        Ok(Self { data_type: stored.data_type(), stored, row_count, column_count, cached_bytes, cached_strings })
    }

    pub fn is_number(&self) -> bool {
        matches!(self.data_type, DataType::NumberType(_))
    }

    /// The bytes of decoded rows that reading keeps.
    pub fn estimate_cache_memory(&self) -> u64 {
        let row_count = self.stored.chunk_row_count().unwrap_or(0).min(self.row_count);
        row_count.saturating_mul(self.estimate_row_bytes()).min(MAX_CACHED_BYTES)
    }

    /// Returns the values in row-major order. Booleans are 0 and 1.
    pub fn read_numbers(&self, rows: Range<u64>) -> Result<Vec<f64>> {
        let mut values = Vec::new();
        self.get_number_type()?.decode(&self.read_bytes(rows)?, &mut values);
        Ok(values)
    }

    pub fn read_strings(&self, rows: Range<u64>) -> Result<Vec<String>> {
        if self.data_type != DataType::Text || self.column_count != 1 {
            return reject(format!("expected a vector of strings, found an array of type {:?}", self.data_type));
        }
        self.read_through_cache(&self.cached_strings, rows, 1, |rows| self.stored.read_strings(rows))
    }

    /// Reads values without converting their type.
    pub fn read_values(&self, rows: Range<u64>) -> Result<Values> {
        let mut scalars = Vec::new();
        match self.data_type {
            DataType::Text => return Ok(Values::Strings(self.read_strings(rows)?)),
            DataType::Boolean => scalars.extend(self.read_bytes(rows)?.iter().map(|&byte| Scalar::Boolean(byte != 0))),
            _ => self.get_number_type()?.decode_scalars(&self.read_bytes(rows)?, |scalar| scalars.push(scalar)),
        }
        Ok(Values::Scalars(scalars))
    }

    fn get_number_type(&self) -> Result<NumberType> {
        match self.data_type {
            DataType::NumberType(number) => Ok(number),
            DataType::Boolean => Ok(NumberType { kind: Kind::U8, big_endian: false }),
            other => reject(format!("expected integers or 16- to 64-bit floats, found an array of type {other:?}")),
        }
    }

    fn estimate_row_bytes(&self) -> u64 {
        self.column_count * self.get_number_type().map_or(ESTIMATED_STRING_BYTES, |number| number.size() as u64)
    }

    fn read_bytes(&self, rows: Range<u64>) -> Result<Vec<u8>> {
        let row_bytes = self.column_count * self.get_number_type()?.size() as u64;
        self.read_through_cache(&self.cached_bytes, rows, row_bytes, |rows| self.stored.read_bytes(rows))
    }

    /// Reads ahead to the end of the last chunk, so that consecutive reads decode each chunk once.
    fn read_through_cache<T: Clone>(
        &self,
        cache: &RefCell<CachedRows<T>>,
        rows: Range<u64>,
        items_per_row: u64,
        read_items: impl Fn(Range<u64>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        if rows.start > rows.end || rows.end > self.row_count {
            return reject(format!("rows {rows:?} were requested of an array that has {} rows", self.row_count));
        }
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let read_exactly = |rows: Range<u64>| match read_items(rows.clone())? {
            items if (rows.end - rows.start).checked_mul(items_per_row) == Some(items.len() as u64) => Ok(items),
            _ => reject(format!("the size of rows {rows:?} of an array does not match its shape and type")),
        };
        let Some(chunk_row_count) = self.stored.chunk_row_count() else { return read_exactly(rows) };

        let (mut cache, mut items, mut start) = (cache.borrow_mut(), Vec::new(), rows.start);
        while start < rows.end {
            if !cache.rows.contains(&start) {
                let max_end = rows.end.max(start + MAX_CACHED_BYTES / self.estimate_row_bytes().max(1));
                let end = rows.end.next_multiple_of(chunk_row_count).min(max_end).min(self.row_count);
                *cache = CachedRows { rows: 0..0, items: Vec::new() };
                *cache = CachedRows { rows: start..end, items: read_exactly(start..end)? };
            }
            let end = rows.end.min(cache.rows.end);
            let [first, last] = [start, end].map(|row| ((row - cache.rows.start) * items_per_row) as usize);
            items.extend_from_slice(&cache.items[first..last]);
            start = end;
        }
        Ok(items)
    }
}

/// Values in their stored type.
pub enum Values {
    /// Numbers or booleans.
    Scalars(Vec<Scalar<'static>>),
    Strings(Vec<String>),
}

impl Values {
    /// Returns a null if `index` is out of range.
    pub fn get_scalar(&self, index: usize) -> Scalar<'_> {
        match self {
            Self::Scalars(scalars) => scalars.get(index).copied().unwrap_or(Scalar::Null),
            Self::Strings(strings) => strings.get(index).map_or(Scalar::Null, |text| Scalar::Text(text.as_bytes())),
        }
    }
}
