//! A data frame, such as `obs`, `var` or an entry of `obsm`.

use std::cell::OnceCell;
use std::ops::Range;

use super::array::{Array, MAX_ROW_COUNT, Values};
use super::backend::DataType;
use super::element::Element;
use super::{AnnDataError, Result, reject};
use crate::table::TextColumnBuilder;
use crate::typed_column::Scalar;

const MAX_CATEGORY_COUNT: u64 = 1 << 26;

pub struct Frame {
    pub row_count: u64,
    /// Optional since encoding version 0.3.0.
    pub index: Option<Series>,
    pub columns: Vec<Series>,
    /// Why the first column that is missing from `columns` could not be opened.
    pub column_error: Option<AnnDataError>,
}

pub struct Series {
    pub name: String,
    /// The codes, if there are categories.
    values: Array,
    /// True for each null.
    mask: Option<Array>,
    categories: Option<(Array, OnceCell<Values>)>,
}

impl Frame {
    /// Opens the frame at `path`. Omits columns whose encoding or type is unsupported.
    pub fn open(root: &Element, path: &str) -> Result<Self> {
        let Some(frame) = root.find(path)? else { return reject(format!("it has no {path}, so it is not AnnData")) };
        // Each column's name, and the name of the child that stores it.
        let (mut children, index_position): (Vec<(String, String)>, _) = match frame.read_indexed_keys()? {
            Some((prefix, names)) => {
                let children = names.into_iter().zip((0..).map(|position| format!("{prefix}_{position}")));
                (children.collect(), frame.get_integers("df:index").first().map(|&position| position as usize))
            }
            None if frame.is_array() => {
                (frame.list_keys()?.into_iter().map(|key| (key.clone(), key)).collect(), Some(0))
            }
            None => {
                let index_name = frame.get_text("_index").unwrap_or("_index");
                let names = frame.get_texts("column-order").into_iter().filter(|name| name != index_name);
                let names = std::iter::once(index_name.to_owned()).chain(names);
                (names.map(|name| (name.clone(), name)).collect(), Some(0))
            }
        };
        let open_series = |(name, key): (String, String)| Series::open(root, &frame, name, &key);

        let index_child = index_position.filter(|&position| position < children.len());
        let index = index_child.map(|position| open_series(children.remove(position))).transpose()?;
        let row_count = index.as_ref().map(|index| index.values.row_count);
        let row_count = row_count.or(frame.get_integers("df:shape").first().copied());
        let Some(row_count @ ..=MAX_ROW_COUNT) = row_count else { return reject(format!("{path} has no index")) };

        let (mut columns, mut column_error) = (Vec::new(), None);
        for child in children {
            match open_series(child) {
                Ok(series) => columns.push(series),
                Err(error @ AnnDataError::Io(_)) => return Err(error),
                Err(error) => _ = column_error.get_or_insert(error),
            }
        }
        Ok(Self { row_count, index, columns, column_error })
    }
}

impl Series {
    fn open(root: &Element, frame: &Element, name: String, key: &str) -> Result<Self> {
        let element = if frame.is_array() { frame.open_child(key)? } else { frame.open_stored_child(key)? };
        let Some(element) = element else { return reject(format!("{} has no column {name:?}", frame.path)) };
        let (values, mask, categories) = if frame.is_array() {
            (element.to_array()?, None, root.find(&format!("uns/{name}_categories"))?)
        } else if element.is_array() {
            // Before anndata 0.8 the categories were stored beside the columns.
            let categories = frame.open_stored_child("__categories")?.map(|group| group.open_stored_child(key));
            (element.to_array()?, None, categories.transpose()?.flatten())
        } else if let Some(categories) = element.open_stored_child("categories")? {
            (element.open_stored_vector("codes")?, None, Some(categories))
        } else {
            (element.open_stored_vector("values")?, Some(element.open_stored_vector("mask")?), None)
        };
        if values.column_count != 1 || values.data_type == DataType::Unsupported {
            return reject(format!("{} is not a vector of numbers, booleans or strings", element.path));
        }
        let categories = match categories.filter(|_| values.is_number()) {
            Some(array) if array.is_array() => Some(array.to_array()?),
            Some(nullable) => Some(nullable.open_stored_vector("values")?),
            None => None,
        };
        Ok(Self { name, values, mask, categories: categories.map(|array| (array, OnceCell::new())) })
    }

    pub fn is_number(&self) -> bool {
        self.values.is_number() && self.categories.is_none()
    }

    /// Returns NaN for a null.
    pub fn read_numbers(&self, rows: Range<u64>) -> Result<Vec<f64>> {
        let mut values = self.values.read_numbers(rows.clone())?;
        for (value, _) in values.iter_mut().zip(self.read_mask(rows)?).filter(|&(_, is_null)| is_null) {
            *value = f64::NAN;
        }
        Ok(values)
    }

    /// Appends the values in their stored type.
    pub fn append_values(&self, rows: Range<u64>, column: &mut TextColumnBuilder) -> Result<()> {
        if let Some(categories) = self.read_categories()? {
            for code in self.values.read_numbers(rows)? {
                column.push_category(if code >= 0.0 { categories.get_scalar(code as usize) } else { Scalar::Null });
            }
            return Ok(());
        }
        let (values, mask) = (self.values.read_values(rows.clone())?, self.read_mask(rows.clone())?);
        for row in 0..(rows.end - rows.start) as usize {
            column.push_scalar(if mask.get(row) == Some(&true) { Scalar::Null } else { values.get_scalar(row) });
        }
        Ok(())
    }

    /// Returns the values as text, which is empty for a null.
    pub fn read_strings(&self, rows: Range<u64>) -> Result<Vec<String>> {
        let mut column = TextColumnBuilder::default();
        self.append_values(rows, &mut column)?;
        Ok((0..column.len()).map(|row| String::from_utf8_lossy(column.get(row)).into_owned()).collect())
    }

    /// Returns an empty vector if the column is not nullable.
    fn read_mask(&self, rows: Range<u64>) -> Result<Vec<bool>> {
        let Some(mask) = &self.mask else { return Ok(Vec::new()) };
        Ok(mask.read_numbers(rows)?.into_iter().map(|value| value != 0.0).collect())
    }

    fn read_categories(&self) -> Result<Option<&Values>> {
        let Some((array, cache)) = &self.categories else { return Ok(None) };
        if array.row_count > MAX_CATEGORY_COUNT {
            let count = array.row_count;
            return reject(format!("{} has {count} categories; the limit is {MAX_CATEGORY_COUNT}", self.name));
        }
        if cache.get().is_none() {
            _ = cache.set(array.read_values(0..array.row_count)?);
        }
        Ok(cache.get())
    }
}
