//! An embedding as typed columns, for Parquet and h5ad.

use std::collections::HashSet;
use std::io::Write;

use spotsne_core::Error;

use super::types::{TypeInference, convert_columns, parse_scalar};
use super::{EmbeddedRows, Embedding};
#[cfg(feature = "h5ad")]
use crate::h5ad::{self, Annotated, Matrix};
use crate::parquet::ParquetWriter;
use crate::table::{ColumnOrigin, TextColumnBuilder};
use crate::typed_column::{ColumnSchema, ColumnType, FrameColumn, Scalar, TypedColumn};

/// Returns the columns that [`Embedding::list_metadata_names`] names. `schemas` are those of the copied ones.
fn build_metadata_columns(embedding: &Embedding, schemas: &[ColumnSchema], parts: &[EmbeddedRows]) -> Vec<FrameColumn> {
    let convert =
        |(index, &schema)| convert_columns(schema, &Vec::from_iter(parts.iter().map(|it| &it.metadata[index])));
    let mut columns: Vec<_> = schemas.iter().enumerate().map(convert).collect();
    let rows =
        || parts.iter().flat_map(|part| part.source_rows.iter().map(|&row| (embedding.input_names[part.input], row)));
    let files = embedding
        .has_source_file_column()
        .then(|| TypedColumn::Text(rows().map(|(file, _)| file.to_owned()).collect()));
    let source_rows =
        embedding.has_source_row_column().then(|| TypedColumn::Integer(rows().map(|(_, row)| row as i64).collect()));
    columns.extend(files.into_iter().chain(source_rows).map(FrameColumn::from));
    columns
}

pub fn write_parquet(embedding: &Embedding, out: &mut (dyn Write + Send)) -> Result<(), Error> {
    let names: Vec<_> = embedding.list_coordinate_names().chain(embedding.list_metadata_names()).collect();
    let copied_schemas = embedding.resolve_schemas()?;
    let mut schemas = [vec![ColumnType::Float.into(); embedding.dims], copied_schemas.clone()].concat();
    schemas.extend(embedding.has_source_file_column().then(|| ColumnSchema::from(ColumnType::Text)));
    schemas.extend(embedding.has_source_row_column().then(|| ColumnSchema::from(ColumnType::Integer)));
    let mut writer = ParquetWriter::new(out, names.iter().map(String::as_str).zip(schemas))?;
    for part in embedding.read_all_parts() {
        let part = part?;
        let coordinates = (0..embedding.dims).map(|axis| {
            TypedColumn::Float(part.positions[axis..].iter().step_by(embedding.dims).copied().collect()).into()
        });
        writer.write_group(coordinates.chain(build_metadata_columns(
            embedding,
            &copied_schemas,
            std::slice::from_ref(&part),
        )))?;
    }
    Ok(writer.finish()?)
}

/// Returns the values of `column` if they can be the index of obs: distinct text without nulls.
fn get_row_identifiers(column: &FrameColumn) -> Option<Vec<String>> {
    let TypedColumn::Text(texts) = &column.values else { return None };
    let is_index = !column.is_categorical && column.nulls.is_empty();
    (is_index && texts.iter().collect::<HashSet<_>>().len() == texts.len()).then(|| texts.clone())
}

/// Writes a new file, whose X is what was embedded.
#[cfg(feature = "h5ad")]
pub fn write_h5ad(embedding: &Embedding, out: &mut dyn Write) -> Result<(), Error> {
    let parts = embedding.read_all_parts().collect::<Result<Vec<_>, _>>()?;
    let columns = build_metadata_columns(embedding, &embedding.resolve_schemas()?, &parts);
    let is_from_input = embedding.table.columns.metadata_origins.first().is_none_or(|&it| it == ColumnOrigin::Input);
    let ids = columns
        .first()
        .filter(|_| is_from_input && embedding.table.columns.label != Some(0))
        .and_then(get_row_identifiers);
    let obs: Vec<_> =
        embedding.list_metadata_names().into_iter().zip(columns).skip(usize::from(ids.is_some())).collect();
    let mut values = Vec::new();
    for segment in 0..parts.len() {
        values.extend(embedding.data.read_values(segment)?);
    }
    let positions = parts.into_iter().flat_map(|part| part.positions).collect();
    let detectors = embedding.table.columns.detectors.clone();
    let annotated = Annotated {
        obs_names: ids.unwrap_or_else(|| (0..embedding.count_rows()).map(|row| row.to_string()).collect()),
        obs,
        var_names: embedding.table.columns.feature_names.clone(),
        var: Vec::from_iter(
            (!detectors.is_empty()).then(|| ("channel".to_owned(), TypedColumn::Text(detectors).into())),
        ),
        x: Matrix::Dense(values),
        obsm: vec![(h5ad::EMBEDDING_KEY.to_owned(), embedding.dims, TypedColumn::Float(positions))],
    };
    Ok(annotated.write(out)?)
}

/// Writes a copy of an input, with the sample metadata and the results in `obs`. Rows that were not embedded get nulls.
#[cfg(feature = "h5ad")]
pub fn copy_h5ad(
    embedding: &Embedding,
    input: u32,
    segments: std::ops::Range<usize>,
    out: &mut dyn Write,
) -> Result<(), Error> {
    let source = embedding.data.open_input(input as usize)?;
    let indices = embedding.table.columns.find_metadata_columns(&[ColumnOrigin::SampleMetadata, ColumnOrigin::Result]);
    let (mut positions, mut columns) = (Vec::new(), vec![TextColumnBuilder::default(); indices.len()]);
    let pad_column =
        |column: &mut TextColumnBuilder, length| (column.len()..length).for_each(|_| column.push_scalar(Scalar::Null));
    for part in embedding.read_parts(segments) {
        let part = part?;
        for (position, &row) in part.positions.chunks_exact(embedding.dims).zip(&part.source_rows) {
            positions.resize(row as usize * embedding.dims, f32::NAN);
            positions.extend(position);
        }
        for (column, texts) in columns.iter_mut().zip(indices.iter().map(|&index| &part.metadata[index])) {
            for ((value_type, text), &row) in texts.iter_typed().zip(&part.source_rows) {
                pad_column(column, row as usize);
                let push = if texts.is_categorical {
                    TextColumnBuilder::push_category
                } else {
                    TextColumnBuilder::push_scalar
                };
                push(column, parse_scalar(value_type, text));
            }
        }
    }
    let row_count = h5ad::count_rows(source.clone())?;
    positions.resize(row_count * embedding.dims, f32::NAN);
    let names = embedding.list_metadata_names();
    let convert_column = |(mut column, &index): (TextColumnBuilder, &usize)| {
        pad_column(&mut column, row_count);
        let (column, mut inference) = (column.into_column(), TypeInference::default());
        inference.add(&column);
        (names[index].clone(), convert_columns(inference.resolve(), &[&column]))
    };
    let obs = columns.into_iter().zip(&indices).map(convert_column).collect();
    h5ad::copy_with_embedding(source, embedding.dims, positions, obs, out)
}
