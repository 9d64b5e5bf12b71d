//! The type of an image's stored values.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::number::{Kind, NumberType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SampleType {
    pub bit_count: u8,
    pub is_signed: bool,
    pub is_float: bool,
    /// The number of low bits that an integer uses, if the file declares fewer than `bit_count`.
    pub significant_bits: Option<u8>,
}

impl SampleType {
    pub(super) fn new(number: NumberType, significant_bits: Option<u8>) -> SampleType {
        let bit_count = 8 * number.size() as u8;
        let is_float = matches!(number.kind, Kind::F16 | Kind::F32 | Kind::F64);
        let is_signed = !matches!(number.kind, Kind::U8 | Kind::U16 | Kind::U32 | Kind::U64);
        let significant_bits = significant_bits.filter(|bits| !is_float && (1..bit_count).contains(bits));
        SampleType { bit_count, is_signed, is_float, significant_bits }
    }

    /// Returns the value at which an integer saturates. A file may misdeclare its significant bits, and exceed it.
    pub fn get_max_value(self) -> Option<f64> {
        let magnitude_bits = self.significant_bits.unwrap_or(self.bit_count) - u8::from(self.is_signed);
        (!self.is_float).then(|| ((1u128 << magnitude_bits) - 1) as f64)
    }
}

impl fmt::Display for SampleType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = match (self.is_float, self.is_signed) {
            (true, _) => "float",
            (false, true) => "int",
            (false, false) => "uint",
        };
        write!(out, "{name}{}", self.bit_count)?;
        self.significant_bits.map_or(Ok(()), |bits| write!(out, " with {bits} significant bits"))
    }
}
