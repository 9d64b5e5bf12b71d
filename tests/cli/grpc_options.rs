//! The typed specs of `spotsne.v1` bind to the same options as the command line.

use std::collections::BTreeSet;

use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, Value as FieldValue};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use spotsne::jobs::cells::CellsOptions;
use spotsne::jobs::decode::DecodeOptions;
use spotsne::jobs::embed::{EmbedOptions, Recipe};
use spotsne::jobs::fit::FitOptions;
use spotsne::jobs::plot::PlotOptions;
use spotsne::jobs::stages::table::{DecimalMark, Metric};
use spotsne::jobs::threshold::ThresholdOptions;
use spotsne::jobs::transform::TransformOptions;
use spotsne::runtime::{InputFile, parse_options};
use spotsne_core::InputInfo;
use spotsne_proto::{EmbedSpec, JobSpec, MapFiles, Schedule, TableSpec, embed_spec, job_spec, table_spec};

/// Sets every field to a value other than its default.
fn fill_message(descriptor: MessageDescriptor) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        let value = match field.kind() {
            Kind::Message(descriptor) => FieldValue::Message(fill_message(descriptor)),
            Kind::Enum(_) => FieldValue::EnumNumber(1),
            Kind::Bool => FieldValue::Bool(true),
            Kind::Uint32 => FieldValue::U32(1),
            Kind::Uint64 => FieldValue::U64(1),
            Kind::Double => FieldValue::F64(1.0),
            Kind::String => FieldValue::String("a".to_owned()),
            other => panic!("{} has the unexpected type {other:?}", field.full_name()),
        };
        message.set_field(&field, if field.is_list() { FieldValue::List(vec![value]) } else { value });
    }
    message
}

fn convert_spec(mut spec: JobSpec) -> Value {
    spec.inputs = vec![InputInfo::default(); 3];
    spec.normalise_options();
    serde_json::from_str(spec.get_options().1).unwrap()
}

/// `exempt` are the options that only a client uses, or that a field sets under another name.
#[track_caller]
fn assert_fields_match_options<T: Default + Serialize + DeserializeOwned>(kind_name: &str, exempt: &[&str]) {
    let pool = DescriptorPool::decode(spotsne_proto::DESCRIPTORS).unwrap();
    let mut spec = DynamicMessage::new(pool.get_message_by_name("spotsne.v1.JobSpec").unwrap());
    let descriptor =
        spec.get_field_by_name(kind_name).unwrap().as_message().map(prost_reflect::ReflectMessage::descriptor);
    spec.set_field_by_name(kind_name, FieldValue::Message(fill_message(descriptor.unwrap())));
    let converted = convert_spec(spec.transcode_to().unwrap());
    parse_options::<T>(converted.clone()).unwrap_or_else(|error| panic!("{kind_name}: {error}"));

    let list_keys =
        |options: Value| BTreeSet::from_iter(Map::deserialize(options).unwrap().into_iter().map(|entry| entry.0));
    let unreachable = &list_keys(serde_json::to_value(T::default()).unwrap()) - &list_keys(converted);
    assert_eq!(Vec::from_iter(unreachable), exempt, "these options of {kind_name} have no field");
}

#[test]
fn every_field_sets_an_option_and_every_option_has_a_field() {
    let negations = ["no_compensate", "no_header", "no_link_duplicates", "no_normalise", "skip_first_line"];
    assert_fields_match_options::<EmbedOptions>("embed", &negations);
    let exempt = ["no_compensate", "no_header", "no_normalise", "seed", "skip_first_line"];
    assert_fields_match_options::<TransformOptions>("transform", &exempt);
    assert_fields_match_options::<DecodeOptions>("decode", &["output", "params"]);
    assert_fields_match_options::<ThresholdOptions>("threshold", &["output", "results"]);
    assert_fields_match_options::<FitOptions>("fit", &["output", "params"]);
    assert_fields_match_options::<CellsOptions>("cells", &[]);
    assert_fields_match_options::<PlotOptions>("plot", &[]);
}

fn convert_embed_spec(spec: EmbedSpec) -> spotsne::Result<EmbedOptions> {
    parse_options(convert_spec(JobSpec { inputs: Vec::new(), kind: Some(job_spec::Kind::Embed(spec)) }))
}

#[test]
fn fields_that_differ_from_their_flags_are_translated() {
    let table = TableSpec {
        inputs: vec![2, 0],
        header: table_spec::Header::Absent.into(),
        decimal: table_spec::Decimal::Comma.into(),
        compensate: Some(false),
        cosine: true,
        ..TableSpec::default()
    };
    let options = convert_embed_spec(EmbedSpec {
        table: Some(table),
        files: Some(MapFiles { name: "a.npy".into(), bare: false, plot: true }),
        recipe: embed_spec::Recipe::Authors.into(),
        seed: u64::MAX,
        start_input: Some(0),
        most_iterations: Some(0),
        schedule: Some(Schedule { buffer_run: Some(7), ..Schedule::default() }),
        ..EmbedSpec::default()
    });
    let mut expected =
        EmbedOptions { output: "a.npy".into(), plot: Some("plot.png".into()), ..EmbedOptions::default() };
    (expected.recipe, expected.seed, expected.init) = (Recipe::Authors, u64::MAX, Some(InputFile::Index(0)));
    (expected.method.iterations, expected.method.buffer_run) = (Some(0), Some(7));
    let table = &mut expected.table;
    (table.inputs, table.sample_seed) = (vec![InputFile::Index(2), InputFile::Index(0)], Some(0));
    (table.header, table.compensate) = (Some(false), Some(false));
    (table.decimal, table.metric) = (Some(DecimalMark::Comma), Metric::Cosine);
    assert_eq!(options, Ok(expected));
}

#[test]
fn nan_is_rejected_by_name_and_does_not_select_the_default() {
    let error = convert_embed_spec(EmbedSpec { theta: Some(f64::NAN), ..EmbedSpec::default() }).unwrap_err();
    assert!(error.message.contains("`theta`") && error.message.contains("NaN"), "{error}");
}
