//! Converts the typed specs of `spotsne.v1`, such as `EmbedSpec`, to the JSON options of their job kinds.
//!
//! The conversion is reflective: a field sets the option of the same name, nested messages are flattened, and an enum
//! value becomes its name in lower case. So a new field needs no code here. [`translate_field`] lists the exceptions.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, MessageDescriptor, Value as FieldValue};
use serde_json::{Map, Number, Value, json};

use crate::job_spec::Kind;
use crate::{DESCRIPTORS, JobOptions, JobSpec};

static JOB_SPEC: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(DESCRIPTORS).expect("the descriptors were built with the program");
    pool.get_message_by_name("spotsne.v1.JobSpec").expect("job.proto defines it")
});

impl JobSpec {
    /// The name of the job kind, and its options as JSON. Both are empty unless the spec has been normalised.
    pub fn get_options(&self) -> (&str, &str) {
        if let Some(Kind::Options(options)) = &self.kind { (&options.kind, &options.json) } else { ("", "") }
    }

    /// Replaces a typed spec with the equivalent [`JobOptions`].
    pub fn normalise_options(&mut self) {
        let Some(kind) = self.kind.take_if(|kind| !matches!(kind, Kind::Options(_))) else { return };
        let bytes = JobSpec { inputs: Vec::new(), kind: Some(kind) }.encode_to_vec();
        let message = DynamicMessage::decode(JOB_SPEC.clone(), bytes.as_slice()).expect("it was just encoded");
        let (field, spec) = message.fields().next().expect("a kind is set");
        let mut options = list_implicit_options(field.name(), self.inputs.len());
        flatten_message(spec.as_message().expect("each kind is a message"), &mut options);
        let options = JobOptions { kind: field.name().to_owned(), json: Value::Object(options).to_string() };
        self.kind = Some(Kind::Options(options));
    }
}

/// Returns the options that a typed spec implies by the order of its inputs, or whose default differs from the flag's.
fn list_implicit_options(kind_name: &str, input_count: usize) -> Map<String, Value> {
    let input_names: &[&str] = match kind_name {
        "cells" => &["spots"],
        "decode" => &["experiment"],
        "fit" => &["colors", "bled_codes", "gene_efficiency"],
        "transform" => &["model"],
        "embed" => return Map::from_iter([("sample_seed".to_owned(), json!(0))]),
        _ => &[],
    };
    input_names.iter().zip(0..input_count).map(|(name, index)| (name.to_string(), json!(index))).collect()
}

/// Returns the option for a field. The exceptions are public fields that are named or typed unlike their flags.
fn translate_field(field: &FieldDescriptor, value: Value) -> (&str, Value) {
    match (field.parent_message().name(), field.name()) {
        ("CellsSpec", "gene_column") => ("gene", value),
        ("CellsSpec", "place_columns") => ("columns", value),
        ("DecodeSpec", "calibration_input") => ("calibration", value),
        ("DecodeSpec", "efficiency_input") => ("gene_efficiency", value),
        ("EmbedSpec", "most_iterations") => ("iterations", value),
        ("EmbedSpec", "save_model") => ("save_model", json!("model.spotsne")),
        ("EmbedSpec", "save_neighbours") => ("save_neighbours", json!("neighbours.npy")),
        ("EmbedSpec", "start_input") => ("init", value),
        ("EmbedSpec", "tell_every") => ("log_interval", value),
        ("MapFiles", "name") => ("output", value),
        ("MapFiles", "plot") => ("plot", json!("plot.png")),
        ("TableSpec", "cosine") => ("metric", json!("cosine")),
        ("TableSpec", "header") if value == "skip_line" => ("skip_first_line", json!(true)),
        ("TableSpec", "header") => ("header", json!(value == "present")),
        ("TableSpec", "is_map") => ("is_embedding", value),
        ("TableSpec", "label_input") => ("labels", value),
        ("TableSpec", "sample_in_proportion") => ("in_proportion", value),
        ("TableSpec", "seed") => ("sample_seed", value),
        _ => (field.name(), value),
    }
}

/// Adds an option for each field that is set.
fn flatten_message(message: &DynamicMessage, options: &mut Map<String, Value>) {
    for (field, value) in message.fields() {
        match value {
            // These two are single values, not groups of options.
            FieldValue::Message(group) if !matches!(field.name(), "explain" | "listing") => {
                flatten_message(group, options)
            }
            value => {
                let (name, value) = translate_field(&field, convert_value(&field, value));
                options.insert(name.to_owned(), value);
            }
        }
    }
}

fn convert_value(field: &FieldDescriptor, value: &FieldValue) -> Value {
    // A non-finite number would become null and select the default. As a string, it is rejected with its option's name.
    let convert_float = |number: f64| Number::from_f64(number).map_or_else(|| json!(number.to_string()), Value::Number);
    match value {
        FieldValue::Bool(value) => json!(value),
        FieldValue::I32(value) => json!(value),
        FieldValue::I64(value) => json!(value),
        FieldValue::U32(value) => json!(value),
        FieldValue::U64(value) => json!(value),
        FieldValue::F32(value) => convert_float(f64::from(*value)),
        FieldValue::F64(value) => convert_float(*value),
        FieldValue::String(value) => json!(value),
        FieldValue::EnumNumber(number) => match field.kind().as_enum().and_then(|values| values.get_value(*number)) {
            Some(value) => {
                let prefix = format!("{}_", value.parent_enum().name().to_uppercase());
                json!(value.name().trim_start_matches(&prefix).to_lowercase())
            }
            None => json!(number),
        },
        FieldValue::List(values) => values.iter().map(|value| convert_value(field, value)).collect(),
        FieldValue::Message(message) => {
            message.fields().map(|(field, value)| (field.name().to_owned(), convert_value(&field, value))).collect()
        }
        FieldValue::Bytes(_) | FieldValue::Map(_) => unreachable!("no spec has a bytes or map field"),
    }
}
