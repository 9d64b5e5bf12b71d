//! Accumulates the values of a copied column.
//!
//! Each value is stored as the text that a CSV output shows, beside its type. Files may therefore disagree on a
//! column's type: the writers resolve one type from all values.

use super::{TextColumn, ValueType};
use crate::typed_column::Scalar;

#[derive(Clone, Debug, Default)]
pub struct TextColumnBuilder {
    text: Vec<u8>,
    ends: Vec<usize>,
    value_types: Vec<ValueType>,
    is_categorical: bool,
}

impl TextColumnBuilder {
    fn append(&mut self, value_type: ValueType, text: impl AsRef<[u8]>) {
        self.text.extend_from_slice(text.as_ref());
        self.ends.push(self.text.len());
        self.value_types.push(value_type);
    }

    /// Appends text that stays text, even if it looks like a number.
    pub fn push(&mut self, text: &[u8]) {
        self.append(ValueType::Text, text);
    }

    /// Appends a field of a format that has no types. An empty field is null.
    pub fn push_field(&mut self, field: &[u8]) {
        self.append(if field.is_empty() { ValueType::Null } else { ValueType::Untyped }, field);
    }

    pub fn push_scalar(&mut self, scalar: Scalar) {
        match scalar {
            Scalar::Null => self.append(ValueType::Null, ""),
            Scalar::Boolean(value) => self.append(ValueType::Boolean, if value { "True" } else { "False" }),
            Scalar::Integer(value) => self.append(ValueType::Integer, itoa::Buffer::new().format(value)),
            Scalar::Unsigned(value) => self.append(ValueType::Unsigned, itoa::Buffer::new().format(value)),
            Scalar::Float(value) => self.append_float(ValueType::Float, value),
            Scalar::Double(value) => self.append_float(ValueType::Double, value),
            Scalar::Text(text) => self.push(text),
        }
    }

    /// NaN is empty, and a whole number has no decimals.
    fn append_float(&mut self, value_type: ValueType, value: impl ryu::Float) {
        let mut buffer = ryu::Buffer::new();
        match buffer.format(value) {
            "NaN" => self.append(value_type, ""),
            text => self.append(value_type, text.strip_suffix(".0").unwrap_or(text)),
        }
    }

    /// Appends a value of a categorical column.
    pub fn push_category(&mut self, scalar: Scalar) {
        self.is_categorical = true;
        self.push_scalar(scalar);
    }

    /// Appends a number whose stored type is unknown, as the narrowest type that holds it. NaN is null.
    pub fn push_number(&mut self, value: f64) {
        self.push_scalar(match value {
            _ if value.is_nan() => Scalar::Null,
            _ if value.fract() == 0.0 && value.abs() <= (1u64 << f64::MANTISSA_DIGITS) as f64 => {
                Scalar::Integer(value as i64)
            }
            _ if f64::from(value as f32) == value => Scalar::Float(value as f32),
            _ => Scalar::Double(value),
        });
    }

    /// Appends one row of `other`, with its type.
    pub fn push_row(&mut self, other: &Self, row: usize) {
        self.is_categorical |= other.is_categorical;
        self.append(other.value_types[row], other.get(row));
    }

    /// Returns the value as text. A null is empty.
    pub fn get(&self, row: usize) -> &[u8] {
        &self.text[row.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[row]]
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn count_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
        self.value_types.clear();
        self.is_categorical = false;
    }

    pub fn into_column(self) -> TextColumn {
        let lengths = (0..self.len()).map(|row| self.get(row).len() as u32).collect();
        TextColumn { text: self.text, lengths, value_types: self.value_types, is_categorical: self.is_categorical }
    }
}
