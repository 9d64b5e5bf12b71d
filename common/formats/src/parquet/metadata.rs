//! The footer keys `pandas` and `ARROW:schema`, which describe what Parquet's own types cannot.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::file::metadata::KeyValue;
use polars_arrow_format::ipc::planus::{Builder, ReadAsRoot};
use polars_arrow_format::ipc::{self, MessageHeaderRef, MessageRef, TimeUnit, TypeRef};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::typed_column::{ColumnSchema, ColumnType};

const PANDAS_KEY: &str = "pandas";
const ARROW_KEY: &str = "ARROW:schema";
/// Precedes the length of an Arrow IPC message since Arrow 0.15.
const CONTINUATION_MARKER: [u8; 4] = [0xff; 4];

/// What the footer says about one top-level field.
#[derive(Clone, Copy, Default)]
pub struct FieldMetadata {
    pub is_index: bool,
    pub is_categorical: bool,
    /// The units in a second, if the field is a duration.
    pub duration_units: Option<i64>,
    /// The length of a fixed-size list.
    pub list_length: Option<usize>,
}

/// A pandas index that is stored in the footer, without a column.
#[derive(Clone, Deserialize)]
pub struct RangeIndex {
    pub name: Option<String>,
    pub start: i64,
    pub stop: i64,
    pub step: i64,
}

#[derive(Default)]
pub struct FrameMetadata {
    pub fields: HashMap<String, FieldMetadata>,
    pub range_index: Option<RangeIndex>,
}

impl FrameMetadata {
    /// Fails on a corrupt key, since ignoring it would embed indexes and categoricals.
    pub fn read(footer: &[KeyValue]) -> Result<Self, String> {
        let mut metadata = Self::default();
        for KeyValue { key, value } in footer {
            let parsed = match (key.as_str(), value) {
                (PANDAS_KEY, Some(value)) => metadata.read_pandas(value),
                (ARROW_KEY, Some(value)) => metadata.read_arrow(value),
                _ => Some(()),
            };
            parsed.ok_or_else(|| format!("its footer key {key:?} is corrupt"))?;
        }
        Ok(metadata)
    }

    fn get_field(&mut self, name: &str) -> &mut FieldMetadata {
        self.fields.entry(name.to_owned()).or_default()
    }

    fn read_pandas(&mut self, text: &str) -> Option<()> {
        // Python writes non-finite numbers in `DataFrame.attrs`, which JSON does not allow.
        let replace_non_finite = || text.replace("NaN", "0").replace("Infinity", "0");
        let json = serde_json::from_str::<Value>(text).or_else(|_| serde_json::from_str(&replace_non_finite())).ok()?;
        for index in json["index_columns"].as_array().into_iter().flatten() {
            match index.as_str() {
                Some(name) => self.get_field(name).is_index = true,
                None => self.range_index = RangeIndex::deserialize(index).ok(),
            }
        }
        for column in json["columns"].as_array().into_iter().flatten() {
            if let Some(name) = column["field_name"].as_str().or(column["name"].as_str()) {
                self.get_field(name).is_categorical |= column["pandas_type"] == "categorical";
            }
        }
        Some(())
    }

    fn read_arrow(&mut self, text: &str) -> Option<()> {
        let bytes = BASE64_STANDARD.decode(text).ok()?;
        let message = bytes.strip_prefix(&CONTINUATION_MARKER).unwrap_or(&bytes).get(size_of::<u32>()..)?;
        let MessageHeaderRef::Schema(schema) = MessageRef::read_as_root(message).ok()?.header().ok()?? else {
            return None;
        };
        for field in schema.fields().ok()?.into_iter().flatten() {
            let field = field.ok()?;
            let metadata = self.get_field(field.name().ok()?.unwrap_or_default());
            metadata.is_categorical |= field.dictionary().ok()?.is_some();
            // A type from a later Arrow release is an error here, and has nothing that we need.
            match field.type_() {
                Ok(Some(TypeRef::FixedSizeList(list))) => metadata.list_length = list.list_size().ok()?.try_into().ok(),
                Ok(Some(TypeRef::Duration(duration))) => {
                    metadata.duration_units = Some(match duration.unit().ok()? {
                        TimeUnit::Second => 1,
                        TimeUnit::Millisecond => 1_000,
                        TimeUnit::Microsecond => 1_000_000,
                        TimeUnit::Nanosecond => 1_000_000_000,
                    })
                }
                _ => {}
            }
        }
        Some(())
    }
}

/// Returns the keys that make pandas and Arrow restore categoricals and nullable integers, if there are any.
pub fn create_footer(columns: &[(&str, ColumnSchema)]) -> Option<Vec<KeyValue>> {
    columns.iter().any(|(_, schema)| schema.is_nullable || schema.is_categorical).then(|| {
        let pandas = encode_pandas(columns);
        let arrow = encode_arrow(columns, &pandas);
        vec![KeyValue::new(PANDAS_KEY.to_owned(), pandas), KeyValue::new(ARROW_KEY.to_owned(), arrow)]
    })
}

fn encode_pandas(columns: &[(&str, ColumnSchema)]) -> String {
    let describe_column = |&(name, schema): &(&str, ColumnSchema)| {
        // Without its masked dtypes, pandas converts integers with nulls to float64.
        let (pandas_type, numpy_type) = match (schema.column_type, schema.is_nullable) {
            (ColumnType::Text, _) if schema.is_categorical => ("categorical", "int32"),
            (ColumnType::Text, _) => ("unicode", "object"),
            (ColumnType::Integer, true) => ("int64", "Int64"),
            (ColumnType::Integer, false) => ("int64", "int64"),
            (ColumnType::Unsigned, true) => ("uint64", "UInt64"),
            (ColumnType::Unsigned, false) => ("uint64", "uint64"),
            (ColumnType::Boolean, true) => ("bool", "boolean"),
            (ColumnType::Boolean, false) => ("bool", "bool"),
            (ColumnType::Float, _) => ("float32", "float32"),
            (ColumnType::Double, _) => ("float64", "float64"),
        };
        json!({"name": name, "field_name": name, "pandas_type": pandas_type, "numpy_type": numpy_type, "metadata": null})
    };
    let columns: Vec<_> = columns.iter().map(describe_column).collect();
    json!({"index_columns": [], "column_indexes": [], "columns": columns}).to_string()
}

fn encode_arrow(columns: &[(&str, ColumnSchema)], pandas: &str) -> String {
    let create_integer = |bit_width, is_signed| Box::new(ipc::Int { bit_width, is_signed });
    let create_float = |precision| ipc::Type::FloatingPoint(Box::new(ipc::FloatingPoint { precision }));
    let fields = columns.iter().zip(0..).map(|(&(name, schema), id)| ipc::Field {
        name: Some(name.to_owned()),
        nullable: schema.is_nullable,
        type_: Some(match schema.column_type {
            ColumnType::Integer => ipc::Type::Int(create_integer(64, true)),
            ColumnType::Unsigned => ipc::Type::Int(create_integer(64, false)),
            ColumnType::Float => create_float(ipc::Precision::Single),
            ColumnType::Double => create_float(ipc::Precision::Double),
            ColumnType::Boolean => ipc::Type::Bool(Box::default()),
            ColumnType::Text => ipc::Type::Utf8(Box::default()),
        }),
        dictionary: schema.is_categorical.then(|| {
            Box::new(ipc::DictionaryEncoding { id, index_type: Some(create_integer(32, true)), ..Default::default() })
        }),
        children: Some(Vec::new()),
        custom_metadata: None,
    });
    // pyarrow takes a table's metadata from this schema, and ignores the footer's.
    let custom_metadata =
        Some(vec![ipc::KeyValue { key: Some(PANDAS_KEY.to_owned()), value: Some(pandas.to_owned()) }]);
    let schema = ipc::Schema { fields: Some(fields.collect()), custom_metadata, ..Default::default() };
    let header = Some(ipc::MessageHeader::Schema(Box::new(schema)));
    let message = ipc::Message { version: ipc::MetadataVersion::V5, header, ..Default::default() };
    let mut bytes = Builder::new().finish(message, None).to_vec();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    BASE64_STANDARD.encode([&CONTINUATION_MARKER[..], &(bytes.len() as u32).to_le_bytes(), &bytes].concat())
}
