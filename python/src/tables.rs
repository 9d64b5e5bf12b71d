//! Encodes data frames and sparse matrices in formats that the jobs read, so that Python needs no library for them.

use numpy::{Element, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use spotsne_formats::h5ad::{Annotated, Matrix};
use spotsne_formats::parquet::ParquetWriter;
use spotsne_formats::typed_column::{ColumnSchema, FrameColumn, TypedColumn};

use crate::sparse::CsrMatrix;

/// Row groups are read in parallel.
const GROUP_ROW_COUNT: usize = 1 << 16;

#[derive(FromPyObject)]
pub enum Values<'py> {
    Float(PyReadonlyArray1<'py, f32>),
    Double(PyReadonlyArray1<'py, f64>),
    Integer(PyReadonlyArray1<'py, i64>),
    Unsigned(PyReadonlyArray1<'py, u64>),
    Boolean(PyReadonlyArray1<'py, bool>),
    Text(Vec<String>),
}

/// `Column` of `spotsne/_inputs.py`. `nulls` is empty if the column has no null.
#[derive(FromPyObject)]
pub struct Column<'py> {
    name: String,
    values: Values<'py>,
    nulls: PyReadonlyArray1<'py, bool>,
    is_categorical: bool,
}

impl Column<'_> {
    fn get_schema(&self) -> ColumnSchema {
        let column_type = self.copy_group(usize::MAX).values.kind();
        ColumnSchema {
            column_type,
            is_nullable: !self.nulls.as_array().is_empty(),
            is_categorical: self.is_categorical,
        }
    }

    /// The group is empty if `first_row` is beyond the last row.
    fn copy_group(&self, first_row: usize) -> FrameColumn {
        fn copy_values<T: Element + Copy>(array: &PyReadonlyArray1<T>, first_row: usize) -> Vec<T> {
            let array = array.as_array();
            (first_row..array.len()).take(GROUP_ROW_COUNT).map(|row| array[row]).collect()
        }
        let values = match &self.values {
            Values::Float(array) => TypedColumn::Float(copy_values(array, first_row)),
            Values::Double(array) => TypedColumn::Double(copy_values(array, first_row)),
            Values::Integer(array) => TypedColumn::Integer(copy_values(array, first_row)),
            Values::Unsigned(array) => TypedColumn::Unsigned(copy_values(array, first_row)),
            Values::Boolean(array) => TypedColumn::Boolean(copy_values(array, first_row)),
            Values::Text(texts) => {
                TypedColumn::Text(texts.iter().skip(first_row).take(GROUP_ROW_COUNT).cloned().collect())
            }
        };
        FrameColumn { values, nulls: copy_values(&self.nulls, first_row), is_categorical: self.is_categorical }
    }
}

#[pyfunction]
pub fn encode_parquet<'py>(py: Python<'py>, columns: Vec<Column>, row_count: usize) -> PyResult<Bound<'py, PyBytes>> {
    let mut bytes = Vec::new();
    let schemas = columns.iter().map(|column| (column.name.as_str(), column.get_schema()));
    let mut writer = ParquetWriter::new(&mut bytes, schemas)?;
    for first_row in (0..row_count).step_by(GROUP_ROW_COUNT) {
        writer.write_group(columns.iter().map(|column| column.copy_group(first_row)))?;
    }
    writer.finish()?;
    Ok(PyBytes::new(py, &bytes))
}

/// The columns are named by position from 1, as those of an array are.
#[pyfunction]
pub fn encode_h5ad<'py>(py: Python<'py>, matrix: CsrMatrix) -> PyResult<Bound<'py, PyBytes>> {
    let (row_count, column_count) = matrix.shape;
    let annotated = Annotated {
        obs_names: (0..row_count).map(|row| row.to_string()).collect(),
        obs: Vec::new(),
        var_names: (1..=column_count).map(|position| position.to_string()).collect(),
        var: Vec::new(),
        x: Matrix::Sparse {
            values: matrix.data.to_vec()?,
            columns: matrix.indices.to_vec()?,
            row_starts: matrix.indptr.to_vec()?,
        },
        obsm: Vec::new(),
    };
    let mut bytes = Vec::new();
    annotated.write(&mut bytes)?;
    Ok(PyBytes::new(py, &bytes))
}
