//! NumPy's `.npy` files of plain numbers, and of text for labels.

use std::io::{BufReader, Read};
use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use ndarray::{ArrayD, IxDyn, ShapeBuilder};
use npyz::{DType, Endianness, NpyFile, NpyHeader, Order, TypeChar};
use spotsne_core::{Source, SourceReader};

use crate::number::{Kind, NumberType, Value};
use crate::typed_column::Scalar;
use crate::{Error, Result, read_bytes};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself rejects headers of more than 10,000 bytes.
const MAX_HEADER_BYTES: u64 = 10_000;
/// A header of plain numbers has one dictionary and one tuple. The parser's time doubles with each further level.
const MAX_BRACKETS: usize = 2;

/// The dtype, shape and data offset of a file whose length has been validated.
#[derive(Clone, Debug)]
pub struct Header {
    pub number: NumberType,
    pub is_boolean: bool,
    pub shape: Vec<u64>,
    pub fortran_order: bool,
    pub data_offset: u64,
}

impl Header {
    pub fn read(source: &dyn Source) -> Result<Header> {
        let (header, data_offset) = parse_header(source)?;
        let number = parse_data_type(&header.dtype()).ok_or_else(|| reject_data_type(source))?;
        validate_length(source, header.shape(), number.size() as u64, data_offset)?;
        let is_boolean = matches!(header.dtype(), DType::Plain(plain) if plain.type_char() == TypeChar::Bool);
        let (shape, fortran_order) = (header.shape().to_vec(), header.order() == Order::Fortran);
        Ok(Header { number, is_boolean, shape, fortran_order, data_offset })
    }

    /// Reads the bytes of a range of values, counted in the order in which the file stores them.
    pub fn read_bytes(&self, source: &dyn Source, range: Range<u64>) -> Result<Bytes> {
        let get_offset = |index: u64| self.data_offset + index * self.number.size() as u64;
        read_bytes(source, get_offset(range.start)..get_offset(range.end))
    }

    /// Visits the values in `bytes` with their stored type.
    pub fn decode_scalars(&self, bytes: &[u8], mut visit: impl FnMut(Scalar)) {
        self.number.decode_scalars(bytes, |scalar| {
            visit(if self.is_boolean { Scalar::Boolean(scalar != Scalar::Integer(0)) } else { scalar })
        });
    }

    /// Reads a range of values, converted to `T`.
    pub fn read_values<T: Value>(&self, source: &dyn Source, range: Range<u64>) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.number.decode(&self.read_bytes(source, range)?, &mut values);
        Ok(values)
    }

    /// As [`Header::read_values`], into a buffer that is used again. Plain float32 is not copied on the way.
    pub fn read_floats(&self, source: &dyn Source, range: Range<u64>, values: &mut Vec<f32>) -> Result<()> {
        if self.number != (NumberType { kind: Kind::F32, big_endian: false }) {
            return self.read_values(source, range).map(|converted| *values = converted);
        }
        values.resize((range.end - range.start) as usize, 0.0);
        let read = source.read_at(self.data_offset + 4 * range.start, bytemuck::cast_slice_mut(values));
        read.map_err(|cause| Error::io(source.name(), cause))
    }
}

/// Returns the header and the offset of the data.
fn parse_header(source: &dyn Source) -> Result<(NpyHeader, u64)> {
    let start = read_bytes(source, 0..source.len().min(MAX_HEADER_BYTES))?;
    let data_offset = match start.strip_prefix(MAGIC) {
        Some(&[1, _, low, high, ..]) => 10 + u64::from(u16::from_le_bytes([low, high])),
        Some(&[_, _, a, b, c, d, ..]) => 12 + u64::from(u32::from_le_bytes([a, b, c, d])),
        _ => return Err(Error::invalid(source.name(), "it is not a NumPy .npy file")),
    };
    let reject_header = || Error::invalid(source.name(), "its header is corrupt");
    let text = start.get(..data_offset as usize).ok_or_else(reject_header)?;
    if text[10..].iter().filter(|byte| b"{[(".contains(byte)).count() > MAX_BRACKETS {
        return Err(reject_data_type(source));
    }
    Ok((NpyHeader::from_reader(text).map_err(|_| reject_header())?, data_offset))
}

fn reject_data_type(source: &dyn Source) -> Error {
    Error::invalid(source.name(), "it holds records, text or pickled objects rather than plain numbers")
        .with_hint("save it with numpy.save(path, numpy.asarray(values, dtype=float)), or dtype=str for labels")
}

fn validate_length(source: &dyn Source, shape: &[u64], value_bytes: u64, data_offset: u64) -> Result<()> {
    let size = shape.iter().try_fold(value_bytes, |size, &extent| size.checked_mul(extent));
    if size.is_none_or(|size| size > source.len() - data_offset) {
        return Err(Error::invalid(source.name(), format!("it is too short for its shape {shape:?}")));
    }
    Ok(())
}

/// Visits each string of an array of the dtype `U` or `S`. Returns false if the array has another dtype.
pub fn read_strings(source: &dyn Source, mut visit: impl FnMut(&[u8])) -> Result<bool> {
    let (header, data_offset) = parse_header(source)?;
    let DType::Plain(plain) = header.dtype() else { return Ok(false) };
    let character_bytes = match plain.type_char() {
        TypeChar::UnicodeStr => 4,
        TypeChar::ByteStr => 1,
        _ => return Ok(false),
    };
    let value_bytes = plain.size_field().saturating_mul(character_bytes).max(1);
    validate_length(source, header.shape(), value_bytes, data_offset)?;
    let (&[count] | &[count, 1]) = header.shape() else {
        return Err(Error::invalid(
            source.name(),
            format!("its text has shape {:?}; expected one column", header.shape()),
        ));
    };
    let reader = BufReader::with_capacity(1 << 20, SourceReader::at(source, data_offset).take(count * value_bytes));
    let file = NpyFile::with_header(header, reader);
    let to_error = |cause| Error::io(source.name(), cause);
    if character_bytes == 1 {
        let mut strings = file.data::<Vec<u8>>().map_err(|cause| Error::invalid(source.name(), cause))?;
        strings.try_for_each(|string| string.map(|string| visit(&string))).map_err(to_error)?;
    } else {
        let mut strings = file.data::<String>().map_err(|cause| Error::invalid(source.name(), cause))?;
        strings.try_for_each(|string| string.map(|string| visit(string.as_bytes()))).map_err(to_error)?;
    }
    Ok(true)
}

pub(crate) fn parse_data_type(dtype: &DType) -> Option<NumberType> {
    let DType::Plain(plain) = dtype else { return None };
    let kind = match (plain.type_char(), plain.size_field()) {
        (TypeChar::Bool | TypeChar::Uint, 1) => Kind::U8,
        (TypeChar::Uint, 2) => Kind::U16,
        (TypeChar::Uint, 4) => Kind::U32,
        (TypeChar::Uint, 8) => Kind::U64,
        (TypeChar::Int, 1) => Kind::I8,
        (TypeChar::Int, 2) => Kind::I16,
        (TypeChar::Int, 4) => Kind::I32,
        (TypeChar::Int, 8) => Kind::I64,
        (TypeChar::Float, 2) => Kind::F16,
        (TypeChar::Float, 4) => Kind::F32,
        (TypeChar::Float, 8) => Kind::F64,
        _ => return None,
    };
    Some(NumberType { kind, big_endian: plain.endianness() == Endianness::Big })
}

/// Reads a whole file of any number type and order, as an array in C order.
pub fn read_array<T: Value>(source: &dyn Source) -> Result<ArrayD<T>> {
    let header = Header::read(source)?;
    let values = header.read_values(source, 0..header.shape.iter().product())?;
    let shape: Vec<usize> = header.shape.iter().map(|&extent| extent as usize).collect();
    let array = ArrayD::from_shape_vec(IxDyn(&shape).set_f(header.fortran_order), values)
        .map_err(|cause| Error::invalid(source.name(), cause))?;
    Ok(if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() })
}

/// An element type that can be written.
pub trait Element: Pod {
    const DESCRIPTION: &str;
}

macro_rules! elements {
    ($($type:ty = $description:literal),*) => {$(
        impl Element for $type {
            const DESCRIPTION: &str = $description;
        }
    )*};
}
elements!(f32 = "<f4", f64 = "<f8", i32 = "<i4", i64 = "<i8", u8 = "|u1", u16 = "<u2", u32 = "<u4");

/// Encodes the header for little-endian values in C order, so that a file can be concatenated from parts.
pub fn encode_header<T: Element>(shape: &[u64]) -> Vec<u8> {
    let shape: String = shape.iter().map(|extent| format!("{extent},")).collect();
    let text = format!("{{'descr': '{}', 'fortran_order': False, 'shape': ({shape}), }}", T::DESCRIPTION);
    let length = (10 + text.len() + 1).next_multiple_of(64) - 10;
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), format!("{text:0$}\n", length - 1).as_bytes()].concat()
}

/// Encodes a complete file in C order.
pub fn encode_array<T: Element>(shape: &[u64], values: &[T]) -> Vec<u8> {
    debug_assert_eq!(shape.iter().product::<u64>(), values.len() as u64);
    [&encode_header::<T>(shape), bytemuck::cast_slice(values)].concat()
}
