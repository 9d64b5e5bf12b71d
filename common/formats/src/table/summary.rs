//! What `inspect` reports of a table: the plan, and each column's mean.

use std::ops::ControlFlow;

use serde::Serialize;
use spotsne_core::Error;

use super::inference::{OpenInput, profile_and_plan};
use super::plan::{ColumnReport, ColumnUse, FileReport, PreprocessingPlan, TableKind};
use super::profile::FileProfile;
use super::split::describe_non_finite_row;
use super::{Content, Projection, Role, RowError, TableFile, TableSpec, open};

#[derive(Debug, Serialize)]
pub struct Summary {
    pub rows: u64,
    /// The columns that would be embedded, or all channels of an FCS file.
    pub columns: Vec<ColumnSummary>,
    pub other_columns: Vec<ColumnSummary>,
    pub notices: Vec<String>,
    pub kind: TableKind,
    pub plan: FileReport,
}

#[derive(Debug, Serialize)]
pub struct ColumnSummary {
    pub name: String,
    pub label: String,
    /// After scaling and compensation, and before any other transform.
    pub mean: Option<f64>,
    #[serde(rename = "use")]
    pub usage: ColumnUse,
    pub role: Role,
    pub reason: String,
    pub cofactor: Option<f64>,
}

/// Reads the whole of each input. The notices that concern all inputs are the first summary's.
///
/// Inputs that cannot be one table are each planned alone, and a notice says why.
pub fn summarise_inputs(spec: &TableSpec, open_input: OpenInput) -> Result<Vec<Summary>, Error> {
    let (spec, profiles, mut plan) = match profile_and_plan(spec, open_input) {
        Err(error) if spec.inputs.len() > 1 => {
            let summarise_alone =
                |&input: &u32| summarise_inputs(&TableSpec { inputs: vec![input], ..spec.clone() }, open_input);
            let summaries = spec.inputs.iter().map(summarise_alone).collect::<Result<Vec<_>, _>>()?;
            let mut summaries: Vec<_> = summaries.into_iter().flatten().collect();
            summaries[0].notices.insert(
                0,
                format!("these files cannot be embedded together, so each is shown alone: {}", error.message),
            );
            return Ok(summaries);
        }
        planned => planned?,
    };
    let mut notices = std::mem::take(&mut plan.notices);
    let summarise_input = |(file_index, &input): (usize, &u32)| {
        let mut file = open(open_input(input)?, &spec)?;
        file.set_compensation(plan.inputs[file_index].compensation.clone());
        summarise_file(&*file, &profiles[file_index], &spec, (&plan, file_index), std::mem::take(&mut notices))
    };
    spec.inputs.iter().enumerate().map(summarise_input).collect()
}

fn summarise_file(
    file: &dyn TableFile,
    profile: &FileProfile,
    spec: &TableSpec,
    (plan, file_index): (&PreprocessingPlan, usize),
    mut notices: Vec<String>,
) -> Result<Summary, Error> {
    let (layout, file_report) = (file.get_layout(), &plan.report.files[file_index]);
    let own_indices = plan.file_indices[file_index].iter().zip(&plan.report.columns);
    let mut reports: Vec<_> = own_indices.filter_map(|(index, report)| Some(((*index)? as usize, report))).collect();
    reports.sort_by_key(|report| report.0);
    let features = plan.inputs[file_index].list_features();
    let mut is_feature = vec![false; reports.len()];
    features.iter().for_each(|&index| is_feature[index] = true);
    let is_listed =
        |&index: &usize| is_feature[index] || layout.content == Content::Channels && profile.columns[index].is_number;
    let projection = Projection { numbers: (0..reports.len()).filter(is_listed).collect(), metadata: Vec::new() };

    let (mut row_count, mut bad_row_count, mut first_error) = (0, 0, None);
    let mut sums = vec![0.0; projection.numbers.len()];
    file.read(
        profile.split_offsets[0]..profile.split_offsets[profile.split_offsets.len() - 1],
        &projection,
        &mut |batch| {
            for row in batch.values.chunks_exact_mut(sums.len()) {
                if row.iter().zip(&projection.numbers).any(|(value, &index)| !value.is_finite() && is_feature[index]) {
                    let describe_row = || describe_non_finite_row(layout, &projection, row_count + bad_row_count, row);
                    first_error.get_or_insert_with(|| batch.first_error.take().unwrap_or_else(describe_row));
                    bad_row_count += 1;
                } else {
                    sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += *value);
                    row_count += 1;
                }
            }
            if bad_row_count > 0 && !spec.drop_bad_rows { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        },
    )?;
    if let Some(error) = first_error {
        let error = RowError { line: layout.lines_before_rows.unwrap_or(0) + error.line, ..error };
        let is_text = layout.lines_before_rows.is_some();
        if !spec.drop_bad_rows {
            return Err(error.to_error(&layout.name, is_text, spec));
        }
        notices.push(error.to_notice(&layout.name, is_text, bad_row_count));
    }

    let summarise_column = |index: usize, mean| {
        let (column, ColumnReport { usage, role, reason, .. }) = (&profile.columns[index], reports[index].1.clone());
        // Gene selection leaves fewer cofactors than features, but it leaves them all equal.
        let position = || features.iter().position(|&it| it == index).map(|it| it.min(file_report.cofactors.len() - 1));
        let position = (usage == ColumnUse::Embedded && !file_report.cofactors.is_empty()).then(position).flatten();
        let cofactor = position.map(|position| file_report.cofactors[position]).filter(|&cofactor| cofactor > 0.0);
        ColumnSummary { name: column.name.clone(), label: column.marker.clone(), mean, usage, role, reason, cofactor }
    };
    let means = sums.iter().map(|sum| Some(sum / row_count as f64).filter(|mean| mean.is_finite()));
    let columns = projection.numbers.iter().zip(means).map(|(&index, mean)| summarise_column(index, mean)).collect();
    let other_columns = (0..reports.len()).filter(|it| !is_listed(it)).map(|it| summarise_column(it, None)).collect();
    Ok(Summary { rows: row_count, columns, other_columns, notices, kind: plan.report.kind, plan: file_report.clone() })
}
