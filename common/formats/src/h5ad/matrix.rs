//! A matrix of cells by features (dense, sparse or a data frame), read as dense rows.

use std::ops::Range;

use super::array::{Array, MAX_ROW_COUNT};
use super::element::Element;
use super::frame::{Frame, Series};
use super::{Result, reject};
use crate::table::Batch;

/// The number of entries of a sparse matrix that are read at a time.
const ENTRIES_PER_READ: u64 = 1 << 18;

pub struct Matrix {
    pub row_count: u64,
    pub column_count: u64,
    storage: Storage,
}

enum Storage {
    Dense(Array),
    Sparse(SparseStorage),
    /// The numeric columns of a data frame.
    Frame(Vec<Series>),
}

struct SparseStorage {
    is_csr: bool,
    /// The extent of the axis that `indices` refers to.
    minor_extent: u64,
    indptr: Array,
    indices: Array,
    data: Array,
}

/// A row, a column and the value there.
type Entry = (u64, u32, f64);

impl Matrix {
    /// Returns `None` if there is no element at `path`.
    pub fn open(root: &Element, path: &str) -> Result<Option<Self>> {
        let Some(element) = root.find(path)? else { return Ok(None) };
        if element.is_array() {
            let array = element.to_array()?;
            let (row_count, column_count) = (array.row_count, array.column_count);
            return Ok(Some(Self { row_count, column_count, storage: Storage::Dense(array) }));
        }
        if element.encoding_type() == "dataframe" {
            let Frame { row_count, mut columns, column_error, .. } = Frame::open(root, path)?;
            if let Some(error) = column_error {
                return Err(error);
            }
            columns.retain(Series::is_number);
            return Ok(Some(Self { row_count, column_count: columns.len() as u64, storage: Storage::Frame(columns) }));
        }
        let (format, shape) = match element.get_text("h5sparse_format") {
            Some(format) => (format, element.get_integers("h5sparse_shape")),
            None => (element.encoding_type(), element.get_integers("shape")),
        };
        let (Some(format @ ("csr" | "csc")), &[row_count @ ..=MAX_ROW_COUNT, column_count @ ..=0xffff_ffff]) =
            (format.get(..3), &shape[..])
        else {
            return reject(format!("{path} is not an array, a CSR or CSC matrix, or a data frame"));
        };
        let is_csr = format == "csr";
        let sparse = SparseStorage {
            is_csr,
            minor_extent: if is_csr { column_count } else { row_count },
            indptr: element.open_stored_vector("indptr")?,
            indices: element.open_stored_vector("indices")?,
            data: element.open_stored_vector("data")?,
        };
        Ok(Some(Self { row_count, column_count, storage: Storage::Sparse(sparse) }))
    }

    /// The column names of a data frame.
    pub fn get_column_names(&self) -> Option<Vec<String>> {
        let Storage::Frame(columns) = &self.storage else { return None };
        Some(columns.iter().map(|series| series.name.clone()).collect())
    }

    /// The entry count of a CSC matrix. Reading any range of its rows scans all entries.
    pub fn get_csc_entry_count(&self) -> Option<u64> {
        match &self.storage {
            Storage::Sparse(sparse) if !sparse.is_csr => Some(sparse.data.row_count),
            _ => None,
        }
    }

    pub fn estimate_cache_memory(&self) -> u64 {
        match &self.storage {
            Storage::Dense(array) => array.estimate_cache_memory(),
            Storage::Sparse(sparse) => sparse.indices.estimate_cache_memory() + sparse.data.estimate_cache_memory(),
            Storage::Frame(_) => 0,
        }
    }

    /// Returns a function that reads consecutive ranges of `span`, in row-major order.
    pub fn create_reader(&self, span: Range<u64>) -> Result<impl FnMut(Range<u64>) -> Result<Vec<f64>>> {
        let mut csc_entries = Vec::new();
        if let Storage::Sparse(sparse) = &self.storage
            && !sparse.is_csr
        {
            let keep_entry = |entry: Entry| csc_entries.extend(span.contains(&entry.0).then_some(entry));
            sparse.visit_entries(0..self.column_count, keep_entry)?;
            csc_entries.sort_by_key(|entry| entry.0);
        }
        let mut csc_entries = csc_entries.into_iter().peekable();
        let column_count = self.column_count as usize;
        Ok(move |rows: Range<u64>| {
            if let Storage::Dense(array) = &self.storage {
                return array.read_numbers(rows);
            }
            let mut dense = vec![0.0; (rows.end - rows.start) as usize * column_count];
            let mut add_entry = |(row, column, value): Entry| {
                dense[(row - rows.start) as usize * column_count + column as usize] += value;
            };
            match &self.storage {
                Storage::Sparse(sparse) if sparse.is_csr => sparse.visit_entries(rows.clone(), add_entry)?,
                Storage::Frame(columns) => {
                    for (column, series) in (0..).zip(columns) {
                        let values = rows.clone().zip(series.read_numbers(rows.clone())?);
                        values.for_each(|(row, value)| add_entry((row, column, value)));
                    }
                }
                _ => std::iter::from_fn(|| csc_entries.next_if(|entry| entry.0 < rows.end)).for_each(add_entry),
            }
            Ok(dense)
        })
    }

    /// Visits the rows of `span` in order.
    pub fn visit_rows(&self, span: Range<u64>, mut visit: impl FnMut(&[f64])) -> Result<()> {
        let column_count = (self.column_count as usize).max(1);
        let (mut read_rows, batch_row_count) =
            (self.create_reader(span.clone())?, Batch::compute_capacity(column_count));
        for start in span.clone().step_by(batch_row_count) {
            let values = read_rows(start..span.end.min(start + batch_row_count as u64))?;
            values.chunks_exact(column_count).for_each(&mut visit);
        }
        Ok(())
    }

    /// Returns one vector for each of `columns`, which are distinct, without expanding a sparse matrix.
    pub fn read_columns(&self, rows: Range<u64>, columns: &[usize]) -> Result<Vec<Vec<f64>>> {
        let Storage::Sparse(sparse) = &self.storage else {
            let mut values = vec![Vec::new(); columns.len()];
            self.visit_rows(rows, |row| {
                values.iter_mut().zip(columns).for_each(|(values, &column)| values.push(row[column]));
            })?;
            return Ok(values);
        };
        let mut values = vec![vec![0.0; (rows.end - rows.start) as usize]; columns.len()];
        let mut output_indices = vec![None; self.column_count as usize];
        columns.iter().enumerate().for_each(|(index, &column)| output_indices[column] = Some(index));
        let mut add_entry = |(row, column, value): Entry| {
            if let Some(index) = output_indices[column as usize].filter(|_| rows.contains(&row)) {
                values[index][(row - rows.start) as usize] += value;
            }
        };
        if sparse.is_csr {
            sparse.visit_entries(rows.clone(), add_entry)?;
        } else {
            for &column in columns {
                sparse.visit_entries(column as u64..column as u64 + 1, &mut add_entry)?;
            }
        }
        Ok(values)
    }
}

impl SparseStorage {
    /// Visits the entries in a range of the major axis: rows of a CSR matrix, or columns of a CSC matrix.
    fn visit_entries(&self, major_range: Range<u64>, mut visit: impl FnMut(Entry)) -> Result<()> {
        let indptr = self.indptr.read_numbers(major_range.start..major_range.end + 1)?;
        let indptr: Vec<_> = indptr.into_iter().map(|offset| offset as u64).collect();
        // Duplicate entries are legal, so a row may have more entries than columns.
        if !indptr.array_windows().all(|[start, end]| start <= end && end - start <= 2 * self.minor_extent) {
            return reject("the indptr of its sparse matrix is corrupt");
        }
        let (all_entries, mut major_offset) = (indptr[0]..indptr[indptr.len() - 1], 0);
        for start in all_entries.clone().step_by(ENTRIES_PER_READ as usize) {
            let entries = start..all_entries.end.min(start.saturating_add(ENTRIES_PER_READ));
            let (indices, data) =
                (self.indices.read_numbers(entries.clone())?, self.data.read_numbers(entries.clone())?);
            for ((entry, index), value) in entries.zip(indices).zip(data) {
                while indptr[major_offset + 1] <= entry {
                    major_offset += 1;
                }
                if !(0.0..self.minor_extent as f64).contains(&index) {
                    return reject(format!("its sparse matrix has the index {index}, which is outside its shape"));
                }
                let (major, minor) = (major_range.start + major_offset as u64, index as u64);
                visit(if self.is_csr { (major, minor as u32, value) } else { (minor, major as u32, value) });
            }
        }
        Ok(())
    }
}
