//! Adds columns to `obs` in the copy of an h5ad file.

use hdf5_pure::{AttrValue, Group};

use super::Result;
use super::element::Element;
use super::write::{ColumnElement, create_encoding_attributes, write_array};
use crate::typed_column::FrameColumn;

/// Stages `columns` in `root`, the copy of `original`. Each replaces the column of its name.
///
/// Only the default encoding of `obs` can be extended in place. With another, each column is an entry of `obsm`, which
/// this returns.
pub fn add_obs_columns(
    original: &Element,
    root: &Group,
    columns: Vec<(String, FrameColumn)>,
) -> Result<Vec<(String, FrameColumn)>> {
    let obs = original.find("obs")?.filter(|obs| obs.get_text("encoding-version") == Some("0.2.0"));
    let Some(obs) = obs.filter(|_| !columns.is_empty()) else { return Ok(columns) };
    let mut names = obs.get_texts("column-order");
    for (name, column) in columns {
        let path = format!("obs/{name}");
        if obs.open_stored_child(&name)?.is_some() {
            root.delete(&path)?;
        }
        if !names.contains(&name) {
            names.push(name);
        }
        match ColumnElement::new(column) {
            ColumnElement::Array(values) => {
                root.create_dataset(&path, |dataset| write_array(dataset, &values, &[values.len()]))?;
            }
            ColumnElement::Group { encoding_type, attribute, arrays } => {
                root.create_group_with(&path, |group| {
                    for (name, value) in create_encoding_attributes(encoding_type).into_iter().chain(attribute) {
                        group.set_attr(name, value);
                    }
                    for (name, values) in arrays {
                        group.create_dataset(name, |dataset| write_array(dataset, &values, &[values.len()]));
                    }
                })?;
            }
        }
    }
    root.group("obs")?.set_attr("column-order", AttrValue::VarLenStringArray(names))?;
    Ok(Vec::new())
}
