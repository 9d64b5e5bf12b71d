//! Resolves one type for a copied column from all of its values, and converts them to it.

use crate::table::{TextColumn, ValueType};
use crate::typed_column::{ColumnSchema, ColumnType, FrameColumn, Scalar, TypedColumn};

/// How R, NumPy and Excel write a missing value. In a column that holds other text, these are text too.
const MISSING_MARKERS: [&str; 5] = ["NA", "NaN", "nan", "<NA>", "#N/A"];

/// Accumulates the value types and the integer range of one column.
#[derive(Clone, Copy, Default)]
pub struct TypeInference {
    has_null: bool,
    has_missing_marker: bool,
    has_text: bool,
    has_boolean: bool,
    has_float: bool,
    has_double: bool,
    has_unsigned: bool,
    /// The minimum and maximum of the integers.
    integer_range: Option<(i128, i128)>,
    is_categorical: bool,
}

impl TypeInference {
    pub fn add(&mut self, column: &TextColumn) {
        self.is_categorical |= column.is_categorical;
        for (value_type, text) in column.iter_typed() {
            if self.has_text && value_type != ValueType::Null {
                continue;
            }
            let scalar = parse_scalar(value_type, text);
            match scalar {
                Scalar::Null if value_type == ValueType::Null => self.has_null = true,
                Scalar::Null => self.has_missing_marker = true,
                Scalar::Boolean(_) => self.has_boolean = true,
                Scalar::Integer(_) => {}
                Scalar::Unsigned(_) => self.has_unsigned = true,
                Scalar::Float(_) => self.has_float = true,
                Scalar::Double(_) => self.has_double = true,
                Scalar::Text(_) => self.has_text = true,
            }
            if let Some(value) = scalar.to_integer() {
                let (min, max) = self.integer_range.unwrap_or((value, value));
                self.integer_range = Some((min.min(value), max.max(value)));
            }
        }
    }

    fn fits_mantissa(&self, digits: u32) -> bool {
        self.integer_range.is_none_or(|(min, max)| max.max(-min) <= 1 << digits)
    }

    pub fn is_exact_in_f64(&self) -> bool {
        self.resolve().column_type != ColumnType::Text && self.fits_mantissa(f64::MANTISSA_DIGITS)
    }

    /// Returns the narrowest type that holds every value exactly. Text holds anything.
    pub fn resolve(&self) -> ColumnSchema {
        let (min, max) = self.integer_range.unwrap_or_default();
        let has_real = self.has_float || self.has_double;
        let column_type = match (self.has_boolean, has_real, self.integer_range.is_some()) {
            _ if self.has_text => ColumnType::Text,
            (true, false, false) => ColumnType::Boolean,
            (false, true, _) if !self.has_double && self.fits_mantissa(f32::MANTISSA_DIGITS) => ColumnType::Float,
            (false, true, _) if self.fits_mantissa(f64::MANTISSA_DIGITS) => ColumnType::Double,
            (false, false, true) if self.has_unsigned && min >= 0 => ColumnType::Unsigned,
            (false, false, true) if max <= i64::MAX.into() => ColumnType::Integer,
            _ => ColumnType::Text,
        };
        let is_nullable = self.has_null || self.has_missing_marker && column_type != ColumnType::Text;
        ColumnSchema { column_type, is_nullable, is_categorical: self.is_categorical }
    }
}

/// Converts the values of `columns`, in order, to the schema that was resolved from them.
pub fn convert_columns(schema: ColumnSchema, columns: &[&TextColumn]) -> FrameColumn {
    let values = || columns.iter().flat_map(|column| column.iter_typed());
    let scalars = || {
        values().map(|(value_type, text)| match schema.column_type {
            ColumnType::Text if value_type != ValueType::Null => Scalar::Text(text),
            _ => parse_scalar(value_type, text),
        })
    };
    let integers = || scalars().map(|scalar| scalar.to_integer().unwrap_or(0));
    FrameColumn {
        values: match schema.column_type {
            ColumnType::Integer => TypedColumn::Integer(integers().map(|value| value as i64).collect()),
            ColumnType::Unsigned => TypedColumn::Unsigned(integers().map(|value| value as u64).collect()),
            ColumnType::Float => TypedColumn::Float(scalars().map(|scalar| scalar.to_f64() as f32).collect()),
            ColumnType::Double => TypedColumn::Double(scalars().map(Scalar::to_f64).collect()),
            ColumnType::Boolean => TypedColumn::Boolean(scalars().map(|it| it == Scalar::Boolean(true)).collect()),
            ColumnType::Text => {
                TypedColumn::Text(values().map(|(_, text)| String::from_utf8_lossy(text).into_owned()).collect())
            }
        },
        nulls: if schema.is_nullable { scalars().map(|scalar| scalar == Scalar::Null).collect() } else { Vec::new() },
        is_categorical: schema.is_categorical,
    }
}

pub fn parse_scalar(value_type: ValueType, bytes: &[u8]) -> Scalar<'_> {
    let Ok(text) = str::from_utf8(bytes) else { return Scalar::Text(bytes) };
    match value_type {
        ValueType::Null => Scalar::Null,
        ValueType::Boolean => Scalar::Boolean(text == "True"),
        ValueType::Integer => text.parse().map_or(Scalar::Null, Scalar::Integer),
        ValueType::Unsigned => text.parse().map_or(Scalar::Null, Scalar::Unsigned),
        ValueType::Float => Scalar::Float(text.parse().unwrap_or(f32::NAN)),
        ValueType::Double => Scalar::Double(text.parse().unwrap_or(f64::NAN)),
        ValueType::Text => Scalar::Text(bytes),
        ValueType::Untyped => parse_field(text).unwrap_or(Scalar::Text(bytes)),
    }
}

/// Returns nothing if only text holds the field exactly, as for `007` or an integer of 30 digits.
fn parse_field(field: &str) -> Option<Scalar<'static>> {
    let magnitude = field.strip_prefix('-').unwrap_or(field);
    match field {
        "True" | "true" | "TRUE" => Some(Scalar::Boolean(true)),
        "False" | "false" | "FALSE" => Some(Scalar::Boolean(false)),
        "inf" | "-inf" | "Inf" | "-Inf" | "-0" => field.parse().ok().map(Scalar::Double),
        _ if MISSING_MARKERS.contains(&field) => Some(Scalar::Null),
        _ if matches!(magnitude.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]) => None,
        _ if magnitude.bytes().all(|byte| byte.is_ascii_digit()) => {
            field.parse().map(Scalar::Integer).or_else(|_| field.parse().map(Scalar::Unsigned)).ok()
        }
        _ => field.parse().ok().filter(|&value| preserves_digits(field, value)).map(Scalar::Double),
    }
}

/// Whether `value`, printed to the precision of `field`, has the significant digits of `field`.
fn preserves_digits(field: &str, value: f64) -> bool {
    fn get_digits(number: &str) -> impl Iterator<Item = u8> {
        let mantissa = number.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
        mantissa.filter(u8::is_ascii_digit).skip_while(|&digit| digit == b'0')
    }
    match get_digits(field).count() {
        _ if !value.is_finite() => false,
        0 => true,
        _ if value == 0.0 => false,
        // Programs print an f64 with up to 17 digits, and disagree on the last one.
        1..=17 => true,
        count => count < 800 && get_digits(&format!("{value:.*e}", count - 1)).eq(get_digits(field)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::TextColumnBuilder;

    fn resolve_column(texts: TextColumnBuilder) -> FrameColumn {
        let (column, mut inference) = (texts.into_column(), TypeInference::default());
        inference.add(&column);
        convert_columns(inference.resolve(), &[&column])
    }

    fn create_texts(texts: &str) -> TypedColumn {
        TypedColumn::Text(texts.split(',').map(String::from).collect())
    }

    #[test]
    fn fields_get_the_narrowest_lossless_type() {
        let typed_cases = [
            ("1,,-3", TypedColumn::Integer(vec![1, 0, -3]), &[false, true, false][..]),
            ("1,NA", TypedColumn::Integer(vec![1, 0]), &[false, true]),
            ("1,18446744073709551615", TypedColumn::Unsigned(vec![1, u64::MAX]), &[]),
            ("1e-7,2,1.000000000000000056e-01", TypedColumn::Double(vec![1e-7, 2.0, 0.1]), &[]),
            ("TRUE,false,", TypedColumn::Boolean(vec![true, false, false]), &[false, false, true]),
            ("a,NA,", create_texts("a,NA,"), &[false, false, true]),
        ];
        let lossy_as_numbers =
            ["007,8", "+1,2", "-1,18446744073709551615", "0.5,9007199254740993", "True,1", "1e999", "1e-999", "NA"];
        let text_cases = lossy_as_numbers.into_iter().chain(["0.12345678901234567890123", "123456789012345678901"]);
        for (fields, values, nulls) in
            typed_cases.into_iter().chain(text_cases.map(|it| (it, create_texts(it), &[][..])))
        {
            let mut texts = TextColumnBuilder::default();
            fields.split(',').for_each(|field| texts.push_field(field.as_bytes()));
            assert_eq!(resolve_column(texts), FrameColumn { values, nulls: nulls.to_vec(), is_categorical: false });
        }
    }

    #[test]
    fn mixed_types_widen_without_loss() {
        use Scalar::{Boolean, Double, Float, Integer, Text, Unsigned};
        let cases = [
            ([Float(0.1), Integer(3)], TypedColumn::Float(vec![0.1, 3.0])),
            ([Float(0.1), Integer(16_777_217)], TypedColumn::Double(vec![0.1f32.into(), 16_777_217.0])),
            ([Float(0.1), Double(1e-7)], TypedColumn::Double(vec![0.1f32.into(), 1e-7])),
            ([Double(1.0), Double(2.0)], TypedColumn::Double(vec![1.0, 2.0])),
            ([Unsigned(1), Integer(-1)], TypedColumn::Integer(vec![1, -1])),
            ([Text(b"1"), Integer(2)], create_texts("1,2")),
            ([Boolean(true), Double(0.5)], create_texts("True,0.5")),
        ];
        for (scalars, expected) in cases {
            let mut texts = TextColumnBuilder::default();
            scalars.into_iter().for_each(|scalar| texts.push_scalar(scalar));
            assert_eq!(resolve_column(texts).values, expected);
        }
    }
}
