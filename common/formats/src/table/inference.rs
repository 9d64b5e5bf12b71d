//! The first stage of a job: profiles each input, plans the preprocessing, and divides the inputs into splits.

use serde_json::json;
use spotsne_core::Error;

use super::plan::{PreprocessingPlan, plan_preprocessing};
use super::profile::{FileProfile, profile_file};
use super::study::StudyDesign;
use super::{InputSchema, Preprocessing, TableColumns, TableInput, TableSchema, TableSpec, open};

/// The report is part of every status of the ended job, and each column takes a kilobyte in each parsed copy of it.
const MAX_REPORTED_COLUMN_COUNT: usize = 5000;

/// Opens one of the job's inputs, by its index.
pub type OpenInput<'a> = &'a dyn Fn(u32) -> Result<TableInput, Error>;

/// The spec with its choice of an AnnData matrix, the inputs' profiles, and the plan.
pub type PlannedTable = (TableSpec, Vec<FileProfile>, PreprocessingPlan);

pub fn profile_and_plan(spec: &TableSpec, open_input: OpenInput) -> Result<PlannedTable, Error> {
    plan_table(spec, None, open_input)
}

fn plan_table(spec: &TableSpec, saved: Option<&Preprocessing>, open_input: OpenInput) -> Result<PlannedTable, Error> {
    if spec.inputs.is_empty() {
        return Err(Error::bad_input("the table has no inputs"));
    }
    let design = StudyDesign::read(spec, open_input)?;
    let (spec, matrix_notice) = cfg_select! {
        feature = "h5ad" => crate::h5ad::resolve_matrix(spec, open_input)?,
        _ => (spec.clone(), None::<String>),
    };
    let sample_names = design.metadata.as_ref().map_or_default(|metadata| metadata.list_column_names());
    let mut profiles: Vec<FileProfile> = Vec::new();
    for &input in &spec.inputs {
        profiles.push(profile_file(&*open(open_input(input)?, &spec)?, &spec, &sample_names, profiles.last())?);
    }
    let input_names: Vec<_> = profiles.iter().map(|profile| profile.layout.name.as_str()).collect();
    let joined = design.metadata.as_ref().map(|metadata| metadata.join_inputs(&input_names)).transpose()?;
    let (sample_rows, metadata_notice) = joined.unwrap_or_default();
    profiles.iter_mut().zip(sample_rows).for_each(|(profile, values)| profile.sample_values = values);
    let mut plan = plan_preprocessing(&profiles, &spec, &design, saved)?;
    plan.notices.splice(..0, matrix_notice.into_iter().chain(metadata_notice));
    Ok((spec, profiles, plan))
}

pub fn infer_schema(spec: &TableSpec, open_input: OpenInput) -> Result<TableSchema, Error> {
    Ok(create_schema(profile_and_plan(spec, open_input)?))
}

/// Like [`infer_schema`], but the features and their transforms are those of `saved`.
pub fn infer_schema_with_preprocessing(
    spec: &TableSpec,
    saved: &Preprocessing,
    open_input: OpenInput,
) -> Result<TableSchema, Error> {
    Ok(create_schema(plan_table(&saved.complete_spec(spec)?, Some(saved), open_input)?))
}

pub fn create_schema((spec, profiles, mut plan): PlannedTable) -> TableSchema {
    plan.report.columns.truncate(MAX_REPORTED_COLUMN_COUNT);
    let inputs =
        profiles.into_iter().zip(&plan.inputs).map(|(FileProfile { layout, split_offsets, .. }, plan)| InputSchema {
            plan: plan.to_bytes(),
            shares_channels: !plan.shared_channels.is_empty(),
            row_count: layout.row_count,
            is_text: layout.lines_before_rows.is_some(),
            lines_before_rows: layout.lines_before_rows.unwrap_or(0),
            split_offsets,
            split_memory: layout.split_memory,
        });
    let report = json!({
        "columns": plan.column_names,
        "markers": plan.display_names,
        "arcsinh": plan.report.cofactor,
        "count_total": plan.report.files[0].count_total,
        "metric": spec.metric,
        "plan": plan.report,
    });
    TableSchema {
        inputs: inputs.collect(),
        spec,
        columns: TableColumns {
            detectors: if plan.column_names == plan.display_names { Vec::new() } else { plan.column_names },
            feature_names: plan.display_names,
            metadata_names: plan.copied_names,
            metadata_origins: plan.copied_origins,
            label: plan.label.as_ref().map(|label| label.copied_index as u32),
            label_column: plan.label.as_ref().and_then(|label| label.embedded_index).map(|index| index as u32),
            label_cofactor: plan.label.map_or(0.0, |label| label.cofactor),
            origin: plan.inputs[0].transform.origin.clone(),
            exponent: plan.inputs[0].transform.exponent,
        },
        preprocessing: plan.preprocessing,
        report: report.to_string(),
        notices: plan.notices,
    }
}
