//! Reads one leaf column of a row group, in row order.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::RowGroupReader;

use super::leaf_type::{LeafType, StoredValue};
use crate::typed_column::Scalar;

pub struct Cursor {
    reader: ColumnReader,
    leaf_type: LeafType,
    /// The definition level of a value that is not null.
    max_definition_level: i16,
}

impl Cursor {
    pub fn new(group: &dyn RowGroupReader, leaf_index: usize, leaf_type: LeafType) -> Result<Self> {
        let max_definition_level = group.metadata().schema_descr().column(leaf_index).max_def_level();
        Ok(Self { reader: group.get_column_reader(leaf_index)?, leaf_type, max_definition_level })
    }

    /// Skips `skip_count` rows and reads `row_count`. `visit` is given each value and its position in its row's list,
    /// which is 0 in a flat column. A null or empty list is one null.
    pub fn read(&mut self, skip_count: usize, row_count: usize, visit: impl FnMut(usize, StoredValue)) -> Result<()> {
        let request = Request { skip_count, row_count, max_definition_level: self.max_definition_level };
        let result = crate::panics::catch_silently(|| self.decode(request, visit));
        result.unwrap_or_else(|| Err(ParquetError::General("a page is corrupt".into())))
    }

    fn decode(&mut self, request: Request, visit: impl FnMut(usize, StoredValue)) -> Result<()> {
        use ColumnReader::*;
        let leaf_type = self.leaf_type;
        match &mut self.reader {
            FloatColumnReader(reader) => request.read(reader, |&it| StoredValue::Scalar(Scalar::Float(it)), visit),
            DoubleColumnReader(reader) => request.read(reader, |&it| StoredValue::Scalar(Scalar::Double(it)), visit),
            BoolColumnReader(reader) => request.read(reader, |&it| StoredValue::Scalar(Scalar::Boolean(it)), visit),
            Int32ColumnReader(reader) => request.read(
                reader,
                |&it| leaf_type.decode_integer(it.into(), Scalar::Integer(it.cast_unsigned().into())),
                visit,
            ),
            Int64ColumnReader(reader) => {
                request.read(reader, |&it| leaf_type.decode_integer(it, Scalar::Unsigned(it.cast_unsigned())), visit)
            }
            Int96ColumnReader(reader) => request.read(reader, |it| StoredValue::Units(it.to_nanos().into()), visit),
            ByteArrayColumnReader(reader) => request.read(reader, |it| leaf_type.decode_bytes(it.data()), visit),
            FixedLenByteArrayColumnReader(reader) => {
                request.read(reader, |it| leaf_type.decode_bytes(it.data()), visit)
            }
        }
    }
}

struct Request {
    skip_count: usize,
    row_count: usize,
    max_definition_level: i16,
}

impl Request {
    fn read<T: DataType>(
        self,
        reader: &mut ColumnReaderImpl<T>,
        decode: impl Fn(&T::T) -> StoredValue,
        mut visit: impl FnMut(usize, StoredValue),
    ) -> Result<()> {
        let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
        reader.skip_records(self.skip_count)?;
        let (row_count, ..) =
            reader.read_records(self.row_count, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
        if row_count != self.row_count {
            return Err(ParquetError::General("a column has fewer rows than its row group".into()));
        }
        if repetitions.is_empty() && values.len() == row_count {
            values.iter().for_each(|value| visit(0, decode(value)));
            return Ok(());
        }
        let (mut values, mut position) = (values.iter(), 0);
        for (index, level) in definitions.into_iter().enumerate() {
            position = if repetitions.get(index).is_some_and(|&level| level > 0) { position + 1 } else { 0 };
            let value = if level == self.max_definition_level { values.next() } else { None };
            visit(position, value.map_or(StoredValue::Scalar(Scalar::Null), &decode));
        }
        Ok(())
    }
}
