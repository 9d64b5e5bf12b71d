//! An HDF5 dataset, or one field of a dataset of records, as a [`StoredArray`].

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use hdf5_pure::{Dataset, Datatype, DatatypeByteOrder, Superblock, VariableLengthType};
use spotsne_core::Source;

use super::zstd_chunks::ZstdChunks;
use crate::h5ad::backend::{DataType, StoredArray};
use crate::h5ad::{Result, reject};
use crate::number::{Kind, NumberType};

#[derive(Clone)]
pub struct Hdf5Array {
    dataset: Dataset,
    shape: Vec<u64>,
    datatype: Datatype,
    /// The bytes of each record that hold the field.
    field: Option<Range<usize>>,
    zstd_chunks: Option<Rc<ZstdChunks>>,
}

impl Hdf5Array {
    pub fn new(dataset: Dataset, source: Arc<dyn Source>, superblock: &Superblock) -> Result<Self> {
        let zstd_chunks = ZstdChunks::open(&dataset, source, superblock)?.map(Rc::new);
        Ok(Self { shape: dataset.shape()?, datatype: dataset.datatype()?, dataset, field: None, zstd_chunks })
    }
}

impl StoredArray for Hdf5Array {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn data_type(&self) -> DataType {
        let (kind, byte_order) = match &self.datatype {
            Datatype::FixedPoint(integer) => match (integer.layout().signed(), integer.size().get()) {
                (true, 1) => (Kind::I8, integer.byte_order()),
                (true, 2) => (Kind::I16, integer.byte_order()),
                (true, 4) => (Kind::I32, integer.byte_order()),
                (true, 8) => (Kind::I64, integer.byte_order()),
                (false, 1) => (Kind::U8, integer.byte_order()),
                (false, 2) => (Kind::U16, integer.byte_order()),
                (false, 4) => (Kind::U32, integer.byte_order()),
                (false, 8) => (Kind::U64, integer.byte_order()),
                _ => return DataType::Unsupported,
            },
            Datatype::FloatingPoint(float) => match float.size().get() {
                2 => (Kind::F16, float.byte_order()),
                4 => (Kind::F32, float.byte_order()),
                8 => (Kind::F64, float.byte_order()),
                _ => return DataType::Unsupported,
            },
            // h5py stores a boolean as an enumeration.
            Datatype::Enumeration { size: 1, .. } => return DataType::Boolean,
            Datatype::String { .. } | Datatype::VariableLength(VariableLengthType::String(_)) => return DataType::Text,
            _ => return DataType::Unsupported,
        };
        DataType::NumberType(NumberType { kind, big_endian: byte_order == DatatypeByteOrder::BigEndian })
    }

    /// hdf5-pure has its own cache for the chunks that it decodes.
    fn chunk_row_count(&self) -> Option<u64> {
        self.zstd_chunks.as_ref().map(|chunks| chunks.chunk_row_count())
    }

    fn read_bytes(&self, rows: Range<u64>) -> Result<Vec<u8>> {
        let records = match &self.zstd_chunks {
            Some(chunks) => chunks.read_rows(rows)?,
            None if self.shape.is_empty() => self.dataset.read_raw()?,
            None => self.dataset.read_raw_rows(rows.start, rows.end - rows.start)?,
        };
        let Some(field) = &self.field else { return Ok(records) };
        let records = records.chunks_exact(self.dataset.element_size()? as usize);
        Ok(records.flat_map(|record| &record[field.clone()]).copied().collect())
    }

    fn read_strings(&self, rows: Range<u64>) -> Result<Vec<String>> {
        match (&self.datatype, &self.zstd_chunks) {
            (&Datatype::String { size: size @ 1.., .. }, _) => {
                let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
                Ok(self.read_bytes(rows)?.chunks_exact(size as usize).map(decode).collect())
            }
            (_, Some(chunks)) => chunks.resolve_strings(&self.read_bytes(rows)?),
            _ if self.shape.is_empty() => Ok(self.dataset.read_string()?),
            _ => Ok(self.dataset.read_string_rows(rows.start, rows.end - rows.start)?),
        }
    }

    fn open_fields(&self) -> Result<Vec<(String, Rc<dyn StoredArray>)>> {
        let (Datatype::Compound { size, members }, &[row_count], None) = (&self.datatype, &self.shape[..], &self.field)
        else {
            return reject("expected a group or a record array, found a plain array");
        };
        let mut fields = Vec::new();
        for member in members {
            let end = member.byte_offset.saturating_add(member.datatype.type_size().into());
            if end > u64::from(*size) || end == member.byte_offset {
                return reject(format!("the field {:?} lies outside its record", member.name));
            }
            let (datatype, shape) = match &member.datatype {
                Datatype::Array { base_type, dimensions } if dimensions.len() == 1 => {
                    ((**base_type).clone(), vec![row_count, dimensions[0].into()])
                }
                datatype => (datatype.clone(), vec![row_count]),
            };
            let field = Some(member.byte_offset as usize..end as usize);
            let array: Rc<dyn StoredArray> = Rc::new(Self { shape, datatype, field, ..self.clone() });
            fields.push((member.name.clone(), array));
        }
        Ok(fields)
    }
}
