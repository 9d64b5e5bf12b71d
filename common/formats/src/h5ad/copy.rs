//! Writes a copy of an h5ad file with the embedding added.

use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use hdf5_pure::{File, FileAccessProperties, FileLocking};
use spotsne_core::{Error, Source, SourceReader};

use super::backend::DataType;
use super::copy_obs::add_obs_columns;
use super::element::Element;
use super::frame::Frame;
use super::hdf5::object_header::replace_ordered_placeholders;
use super::write::{choose_column_name, create_encoding_attributes, write_array, write_obsm_entry};
use super::{AnnDataError, EMBEDDING_KEY, Result};
use crate::number::{Kind, NumberType};
use crate::typed_column::{FrameColumn, TypedColumn};

pub fn count_rows(source: Arc<dyn Source>) -> Result<usize, Error> {
    let obs = Element::open_root(&source.clone().into()).and_then(|root| Frame::open(&root, "obs"));
    Ok(obs.map_err(|error| error.with_file_name(source.name()))?.row_count as usize)
}

/// Copies `source` byte for byte and then sets `obsm["X_tsne"]` and the columns `obs`, so that no other element has
/// to be parsed. hdf5-pure edits only real files, so the copy is a temporary file.
pub fn copy_with_embedding(
    source: Arc<dyn Source>,
    dims: usize,
    positions: Vec<f32>,
    obs: Vec<(String, FrameColumn)>,
    output: &mut dyn Write,
) -> Result<(), Error> {
    let mut copy = tempfile::NamedTempFile::new()?;
    io::copy(&mut BufReader::with_capacity(1 << 20, SourceReader::new(&*source)), &mut copy)?;
    let result = Element::open_root(&source.clone().into());
    result.and_then(|original| set_embedding(&original, copy.path(), dims, positions, obs)).map_err(
        |error| match error {
            AnnDataError::Hdf5(hdf5_pure::Error::Io(cause)) | AnnDataError::Io(cause) => cause.into(),
            _ => Error::bad_input(format!("cannot add the embedding to a copy of {}: {error}", source.name()))
                .with_hint("write the embedding as CSV or Parquet, or save the file again with anndata's defaults"),
        },
    )?;
    // The new elements are appended.
    let (mut edited, mut appended) = (copy.reopen()?, Vec::new());
    io::copy(&mut Read::by_ref(&mut edited).take(source.len()), output)?;
    edited.read_to_end(&mut appended)?;
    replace_ordered_placeholders(&mut appended);
    Ok(output.write_all(&appended)?)
}

fn set_embedding(
    original: &Element,
    copy_path: &Path,
    dims: usize,
    positions: Vec<f32>,
    obs: Vec<(String, FrameColumn)>,
) -> Result<()> {
    let row_count = positions.len() / dims;
    let file = File::open_rw_with_options(copy_path, FileAccessProperties::new().with_locking(FileLocking::Disabled))?;
    let root = file.root();

    let obs = obs.into_iter().map(|(name, column)| (choose_column_name(&name, &[]), column)).collect();
    let mut entries = vec![(EMBEDDING_KEY.to_owned(), dims, TypedColumn::Float(positions))];
    entries
        .extend(add_obs_columns(original, &root, obs)?.into_iter().map(|(name, column)| (name, 1, fill_nulls(column))));

    let mut paths: Vec<_> = entries.iter().map(|(key, ..)| format!("obsm/{key}")).collect();
    match original.find("obsm")? {
        Some(obsm) if !obsm.is_array() => {
            let (mut indexed_keys, mut has_new_key) = (obsm.read_indexed_keys()?, false);
            for ((key, ..), path) in entries.iter().zip(&mut paths) {
                if let Some(previous) = obsm.open_child(key)? {
                    root.delete(&previous.path)?;
                    *path = previous.path;
                } else if let Some((prefix, keys)) = &mut indexed_keys {
                    (*path, has_new_key) = (format!("obsm/{prefix}_{}", keys.len()), true);
                    keys.push(key.clone());
                }
            }
            if let Some((_, keys)) = indexed_keys.filter(|_| has_new_key) {
                let shape = [keys.len()];
                root.delete("obsm/keys")?;
                root.create_dataset("obsm/keys", |dataset| write_array(dataset, &TypedColumn::Text(keys), &shape))?;
            }
        }
        // Files from 2018 store obsm as a record array, which is replaced by a group.
        records => {
            let keys = records.as_ref().map_or(Ok(Vec::new()), Element::list_keys)?;
            if records.is_some() {
                root.delete("obsm")?;
            }
            root.create_group_with("obsm", |obsm| {
                create_encoding_attributes("dict").into_iter().for_each(|(name, value)| _ = obsm.set_attr(name, value));
            })?;
            for path in keys.iter().map(|key| format!("obsm/{key}")).filter(|path| !paths.contains(path)) {
                let Some(field) = original.find(&path)? else { continue };
                let array = field.to_array()?;
                let values = array.read_numbers(0..row_count as u64)?;
                let values = match array.data_type {
                    DataType::NumberType(NumberType { kind: Kind::F32, .. }) => {
                        TypedColumn::Float(values.into_iter().map(|value| value as f32).collect())
                    }
                    _ => TypedColumn::Double(values),
                };
                let shape = [row_count, array.column_count as usize];
                root.create_dataset(&path, |dataset| write_array(dataset, &values, &shape))?;
            }
        }
    }
    for ((key, width, values), path) in entries.iter().zip(paths) {
        root.create_dataset(&path, |dataset| write_obsm_entry(dataset, key, values, &[row_count, *width]))?;
    }
    file.commit()?;
    Ok(file.close()?)
}

/// An array has no mask, so a null integer becomes -1, which no cluster has.
fn fill_nulls(FrameColumn { mut values, nulls, .. }: FrameColumn) -> TypedColumn {
    if let TypedColumn::Integer(values) = &mut values {
        values.iter_mut().zip(nulls).filter(|(_, is_null)| *is_null).for_each(|(value, _)| *value = -1);
    }
    values
}
