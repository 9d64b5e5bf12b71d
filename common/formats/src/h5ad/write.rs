//! Writes a new h5ad file.

use std::io::{self, Write};

use hdf5_pure::{AttrValue, DatasetBuilder, EnumTypeBuilder, FileBuilder, GroupBuilder, make_i8_type};

use super::hdf5::object_header::{create_ordered_placeholder, replace_ordered_placeholders};
use super::{CREATOR_ATTRIBUTE, EMBEDDING_KEY};
use crate::typed_column::{FrameColumn, TypedColumn};

/// A matrix of cells by features, with the annotations of the cells.
pub struct Annotated {
    pub obs_names: Vec<String>,
    pub obs: Vec<(String, FrameColumn)>,
    pub var_names: Vec<String>,
    pub var: Vec<(String, FrameColumn)>,
    pub x: Matrix,
    /// The key and column count of each array, and its values in row-major order.
    pub obsm: Vec<(String, usize, TypedColumn)>,
}

pub enum Matrix {
    Dense(Vec<f32>),
    /// Compressed sparse rows.
    Sparse {
        values: Vec<f32>,
        columns: Vec<i32>,
        row_starts: Vec<i64>,
    },
}

impl Annotated {
    pub fn write(self, mut output: impl Write) -> io::Result<()> {
        let (mut file, shape) = (FileBuilder::new(), [self.obs_names.len(), self.var_names.len()]);
        create_encoding_attributes("anndata").into_iter().for_each(|(name, value)| file.set_attr(name, value));
        let mut groups = vec![
            write_frame(file.create_group("obs"), self.obs_names, self.obs),
            write_frame(file.create_group("var"), self.var_names, self.var),
        ];
        match self.x {
            Matrix::Dense(values) => write_array(file.create_dataset("X"), &TypedColumn::Float(values), &shape),
            Matrix::Sparse { values, columns, row_starts } => {
                let mut x = set_encoding(file.create_group("X"), "csr_matrix");
                x.set_attr("shape", AttrValue::I64Array(shape.map(|segment| segment as i64).to_vec()));
                x.create_dataset("data").with_f32_data(&values);
                x.create_dataset("indices").with_i32_data(&columns);
                x.create_dataset("indptr").with_i64_data(&row_starts);
                groups.push(x);
            }
        }
        let mut obsm = set_encoding(file.create_group("obsm"), "dict");
        for (key, column_count, values) in self.obsm {
            write_obsm_entry(obsm.create_dataset(&key), &key, &values, &[shape[0], column_count]);
        }
        groups.into_iter().chain([obsm]).for_each(|group| file.add_group(group.finish()));
        let mut bytes = file.finish().map_err(io::Error::other)?;
        replace_ordered_placeholders(&mut bytes);
        output.write_all(&bytes)
    }
}

/// Returns the attributes by which anndata selects the reader of an element.
pub(super) fn create_encoding_attributes(encoding_type: &str) -> [(&'static str, AttrValue); 2] {
    let version = match encoding_type {
        "array" | "string-array" | "categorical" | "dataframe" => "0.2.0",
        _ => "0.1.0",
    };
    [("encoding-type", create_text_attribute(encoding_type)), ("encoding-version", create_text_attribute(version))]
}

fn create_text_attribute(value: &str) -> AttrValue {
    AttrValue::VarLenString(value.to_owned())
}

fn set_encoding(mut group: GroupBuilder, encoding_type: &str) -> GroupBuilder {
    create_encoding_attributes(encoding_type).into_iter().for_each(|(name, value)| group.set_attr(name, value));
    group
}

pub(super) fn write_array(dataset: &mut DatasetBuilder, values: &TypedColumn, shape: &[usize]) {
    match values {
        TypedColumn::Integer(values) => dataset.with_i64_data(values),
        TypedColumn::Unsigned(values) => dataset.with_u64_data(values),
        TypedColumn::Double(values) => dataset.with_f64_data(values),
        TypedColumn::Float(values) => dataset.with_f32_data(values),
        TypedColumn::Text(values) => dataset.with_vlen_strings(&values.iter().map(String::as_str).collect::<Vec<_>>()),
        TypedColumn::Boolean(values) => {
            let datatype = EnumTypeBuilder::with_base(make_i8_type()).value("FALSE", 0).value("TRUE", 1).build();
            dataset.with_enum_u8_data(datatype.expect("0 and 1 fit in i8"), bytemuck::cast_slice(values))
        }
    };
    dataset.with_shape(&shape.iter().map(|&segment| segment as u64).collect::<Vec<_>>());
    let encoding_type = if matches!(values, TypedColumn::Text(_)) { "string-array" } else { "array" };
    create_encoding_attributes(encoding_type).into_iter().for_each(|(name, value)| _ = dataset.set_attr(name, value));
}

/// Marks the embedding, so that a directory input can skip the file.
pub(super) fn write_obsm_entry(dataset: &mut DatasetBuilder, key: &str, values: &TypedColumn, shape: &[usize]) {
    write_array(dataset, values, shape);
    if key == EMBEDDING_KEY {
        dataset.set_attr(CREATOR_ATTRIBUTE.0, create_text_attribute(CREATOR_ATTRIBUTE.1));
    }
}

fn write_frame(group: GroupBuilder, index: Vec<String>, columns: Vec<(String, FrameColumn)>) -> GroupBuilder {
    let (mut frame, row_count, mut names) = (set_encoding(group, "dataframe"), index.len(), Vec::new());
    write_array(frame.create_dataset("_index"), &TypedColumn::Text(index), &[row_count]);
    for (name, column) in columns {
        let name = choose_column_name(&name, &names);
        write_column(&mut frame, &name, column);
        names.push(name);
    }
    frame.set_attr("_index", create_text_attribute("_index"));
    let order = if names.is_empty() { AttrValue::F64Array(Vec::new()) } else { AttrValue::VarLenStringArray(names) };
    frame.set_attr("column-order", order);
    frame
}

/// A name is one component of a path.
pub(super) fn choose_column_name(name: &str, taken: &[String]) -> String {
    let mut name = name.replace(['/', '\0'], "_");
    while taken.contains(&name) || ["_index", ".", ""].contains(&name.as_str()) {
        name.push('_');
    }
    name
}

/// A column of a data frame, as anndata stores it.
pub(super) enum ColumnElement {
    Array(TypedColumn),
    Group {
        encoding_type: &'static str,
        attribute: Option<(&'static str, AttrValue)>,
        arrays: [(&'static str, TypedColumn); 2],
    },
}

impl ColumnElement {
    /// Text with duplicates or nulls becomes categorical, as it does in anndata. A null float is NaN.
    pub fn new(column: FrameColumn) -> Self {
        if column.is_categorical || matches!(column.values, TypedColumn::Text(_)) {
            let (categories, codes) = column.encode_categories();
            if column.is_categorical || categories.len() < codes.len() {
                return Self::Group {
                    encoding_type: "categorical",
                    attribute: Some(("ordered", create_ordered_placeholder())),
                    arrays: [("categories", categories), ("codes", TypedColumn::Integer(codes))],
                };
            }
        }
        let encoding_type = match column.values {
            TypedColumn::Integer(_) | TypedColumn::Unsigned(_) if !column.nulls.is_empty() => "nullable-integer",
            TypedColumn::Boolean(_) if !column.nulls.is_empty() => "nullable-boolean",
            _ => return Self::Array(column.values),
        };
        let arrays = [("values", column.values), ("mask", TypedColumn::Boolean(column.nulls))];
        Self::Group { encoding_type, attribute: None, arrays }
    }
}

fn write_column(frame: &mut GroupBuilder, name: &str, column: FrameColumn) {
    match ColumnElement::new(column) {
        ColumnElement::Array(values) => write_array(frame.create_dataset(name), &values, &[values.len()]),
        ColumnElement::Group { encoding_type, attribute, arrays } => {
            let mut group = set_encoding(frame.create_group(name), encoding_type);
            attribute.into_iter().for_each(|(name, value)| group.set_attr(name, value));
            arrays.iter().for_each(|(name, values)| write_array(group.create_dataset(name), values, &[values.len()]));
            frame.add_group(group.finish());
        }
    }
}
