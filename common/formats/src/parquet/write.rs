//! Writes a file one row group at a time.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, Type as PhysicalType};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FloatType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use super::metadata::create_footer;
use crate::typed_column::{ColumnSchema, ColumnType, FrameColumn, TypedColumn};

pub struct ParquetWriter<W: Write + Send>(SerializedFileWriter<W>);

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new<'a>(out: W, columns: impl IntoIterator<Item = (&'a str, impl Into<ColumnSchema>)>) -> io::Result<Self> {
        let columns: Vec<_> = columns.into_iter().map(|(name, schema)| (name, schema.into())).collect();
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_key_value_metadata(create_footer(&columns));
        let mut fields = Vec::new();
        for (name, ColumnSchema { column_type, is_nullable, .. }) in columns {
            let (physical_type, logical_type) = match column_type {
                ColumnType::Integer => (PhysicalType::INT64, None),
                ColumnType::Unsigned => (PhysicalType::INT64, Some(LogicalType::integer(64, false))),
                ColumnType::Double => (PhysicalType::DOUBLE, None),
                ColumnType::Text => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
                ColumnType::Float => (PhysicalType::FLOAT, None),
                ColumnType::Boolean => (PhysicalType::BOOLEAN, None),
            };
            properties = properties.set_column_dictionary_enabled(name.into(), column_type == ColumnType::Text);
            let repetition = if is_nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
            let field = Type::primitive_type_builder(name, physical_type).with_repetition(repetition);
            fields.push(Arc::new(field.with_logical_type(logical_type).build()?));
        }
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        Ok(Self(SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()))?))
    }

    /// The columns must match the schemas that `new` was given, and have one length.
    pub fn write_group(&mut self, columns: impl IntoIterator<Item = impl Into<FrameColumn>>) -> io::Result<()> {
        let mut group = self.0.next_row_group()?;
        for column in columns {
            let FrameColumn { values, nulls, .. } = column.into();
            let writer = group.next_column()?.ok_or_else(|| io::Error::other("a row group has too many columns"))?;
            match values {
                TypedColumn::Integer(values) => write_column::<Int64Type>(writer, values, &nulls),
                TypedColumn::Unsigned(values) => write_column::<Int64Type>(writer, bytemuck::cast_vec(values), &nulls),
                TypedColumn::Double(values) => write_column::<DoubleType>(writer, values, &nulls),
                TypedColumn::Float(values) => write_column::<FloatType>(writer, values, &nulls),
                TypedColumn::Boolean(values) => write_column::<BoolType>(writer, values, &nulls),
                TypedColumn::Text(values) => {
                    let values = values.into_iter().map(|text| ByteArray::from(text.into_bytes())).collect();
                    write_column::<ByteArrayType>(writer, values, &nulls)
                }
            }?;
        }
        group.close()?;
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.close()?;
        Ok(())
    }
}

fn write_column<T: DataType>(
    mut writer: SerializedColumnWriter,
    mut values: Vec<T::T>,
    nulls: &[bool],
) -> io::Result<()> {
    let definition_levels: Vec<_> = nulls.iter().map(|&is_null| i16::from(!is_null)).collect();
    let mut is_null = nulls.iter();
    values.retain(|_| is_null.next() != Some(&true));
    writer.typed::<T>().write_batch(&values, (!nulls.is_empty()).then_some(&definition_levels), None)?;
    Ok(writer.close()?)
}
