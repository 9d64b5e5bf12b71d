//! What the stored values of a leaf column stand for.

use chrono::DateTime;
use half::f16;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as PhysicalType};
use parquet::schema::types::ColumnDescriptor;

use crate::table::TextColumnBuilder;
use crate::typed_column::Scalar;

const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_PER_DAY: i128 = 86_400;

#[derive(Clone, Copy, PartialEq)]
pub enum LeafType {
    /// A signed integer or a float.
    NumberType,
    Unsigned,
    Half,
    Decimal {
        scale: u8,
    },
    Boolean,
    Text,
    Date,
    Timestamp {
        units_per_second: i64,
        is_utc: bool,
    },
    /// A duration or a time of day, which is read as seconds.
    Duration {
        units_per_second: i64,
    },
}

pub enum StoredValue<'a> {
    Scalar(Scalar<'a>),
    /// A decimal, date or time, in the units of its [`LeafType`].
    Units(i128),
}

impl LeafType {
    /// Returns nothing for raw bytes and other types that cannot be read.
    pub fn from_descriptor(column: &ColumnDescriptor, duration_units: Option<i64>) -> Option<Self> {
        use ConvertedType::*;
        let count_units = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000,
            TimeUnit::MICROS => 1_000_000,
            TimeUnit::NANOS => NANOSECONDS_PER_SECOND,
        };
        let create_timestamp = |units_per_second, is_utc| Self::Timestamp { units_per_second, is_utc };
        Some(match (column.physical_type(), column.converted_type(), column.logical_type_ref()) {
            (PhysicalType::INT64, ..) if let Some(units_per_second) = duration_units => {
                Self::Duration { units_per_second }
            }
            (.., Some(LogicalType::Time(time))) => Self::Duration { units_per_second: count_units(&time.unit) },
            (.., Some(LogicalType::Timestamp(time))) => {
                create_timestamp(count_units(&time.unit), time.is_adjusted_to_u_t_c)
            }
            (_, TIME_MILLIS, _) => Self::Duration { units_per_second: 1_000 },
            (_, TIME_MICROS, _) => Self::Duration { units_per_second: 1_000_000 },
            (_, TIMESTAMP_MILLIS, _) => create_timestamp(1_000, true),
            (_, TIMESTAMP_MICROS, _) => create_timestamp(1_000_000, true),
            (PhysicalType::INT96, ..) => create_timestamp(NANOSECONDS_PER_SECOND, false),
            (_, DATE, _) => Self::Date,
            (_, DECIMAL, _) => Self::Decimal { scale: column.type_scale().try_into().ok()? },
            (_, UINT_8 | UINT_16 | UINT_32 | UINT_64, _) => Self::Unsigned,
            (_, INT_8 | INT_16 | INT_32 | INT_64, _)
            | (PhysicalType::FLOAT | PhysicalType::DOUBLE, ..)
            | (PhysicalType::INT32 | PhysicalType::INT64, NONE, None) => Self::NumberType,
            (.., Some(LogicalType::Float16)) => Self::Half,
            (PhysicalType::BOOLEAN, ..) => Self::Boolean,
            (PhysicalType::BYTE_ARRAY, UTF8 | ENUM | JSON, _) => Self::Text,
            _ => return None,
        })
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::NumberType | Self::Unsigned | Self::Half | Self::Decimal { .. } | Self::Duration { .. })
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp { .. } | Self::Duration { .. })
    }

    /// `unsigned` is the same bits, read without a sign.
    #[inline]
    pub fn decode_integer(self, signed: i64, unsigned: Scalar<'static>) -> StoredValue<'static> {
        match self {
            Self::NumberType => StoredValue::Scalar(Scalar::Integer(signed)),
            Self::Unsigned => StoredValue::Scalar(unsigned),
            _ => StoredValue::Units(signed.into()),
        }
    }

    pub fn decode_bytes(self, bytes: &[u8]) -> StoredValue<'_> {
        match (self, bytes) {
            (Self::Half, &[low, high]) => StoredValue::Scalar(Scalar::Float(f16::from_le_bytes([low, high]).to_f32())),
            (Self::Decimal { .. }, [first, rest @ ..]) => {
                let append = |units: i128, &byte: &u8| Some(units.checked_mul(256)? + i128::from(byte));
                let units = rest.iter().try_fold((*first as i8).into(), append);
                units.map_or(StoredValue::Scalar(Scalar::Null), StoredValue::Units)
            }
            (Self::Text, _) => StoredValue::Scalar(Scalar::Text(bytes)),
            _ => StoredValue::Scalar(Scalar::Null),
        }
    }

    #[inline]
    pub fn convert_to_number(self, value: &StoredValue) -> f64 {
        match (value, self) {
            (StoredValue::Scalar(scalar), _) => scalar.to_f64(),
            (&StoredValue::Units(units), Self::Decimal { scale }) => units as f64 / libm::exp10(scale.into()),
            (&StoredValue::Units(units), Self::Duration { units_per_second }) => units as f64 / units_per_second as f64,
            _ => f64::NAN,
        }
    }

    /// Appends `value` to a copied column. Dates and timestamps become ISO 8601 text.
    pub fn copy_value(self, value: &StoredValue, is_categorical: bool, texts: &mut TextColumnBuilder) {
        let push = if is_categorical { TextColumnBuilder::push_category } else { TextColumnBuilder::push_scalar };
        let time = match (value, self) {
            (&StoredValue::Scalar(scalar), _) => return push(texts, scalar),
            (&StoredValue::Units(units), Self::Decimal { scale }) => {
                return texts.push_field(format_decimal(units, scale.into()).as_bytes());
            }
            (&StoredValue::Units(days), Self::Date) => format_time(days.saturating_mul(SECONDS_PER_DAY), 1, "%F"),
            (&StoredValue::Units(units), Self::Timestamp { units_per_second, is_utc }) => {
                format_time(units, units_per_second, if is_utc { "%FT%T%.fZ" } else { "%FT%T%.f" })
            }
            _ => return push(texts, Scalar::Double(self.convert_to_number(value))),
        };
        push(texts, time.as_ref().map_or(Scalar::Null, |time| Scalar::Text(time.as_bytes())))
    }
}

fn format_decimal(units: i128, scale: usize) -> String {
    let digits = format!("{:01$}", units.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    [if units < 0 { "-" } else { "" }, whole, if scale > 0 { "." } else { "" }, fraction].concat()
}

fn format_time(units: i128, units_per_second: i64, format: &str) -> Option<String> {
    let units = i64::try_from(units).ok()?;
    let nanoseconds = units.rem_euclid(units_per_second) * (NANOSECONDS_PER_SECOND / units_per_second);
    Some(DateTime::from_timestamp(units.div_euclid(units_per_second), nanoseconds as u32)?.format(format).to_string())
}
