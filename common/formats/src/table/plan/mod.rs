//! The preprocessing plan: a pure function of the inputs' profiles and the user's flags.

mod cofactors;
mod compensation;
mod counts;
mod detectors;
mod distribution;
mod given_compensation;
mod input;
mod keywords;
mod kind;
mod matching;
mod names;
mod panel;
mod range;
mod report;
mod roles;
mod saved;
mod scale;
mod selection;
mod statistics;

use spotsne_core::Error;

use self::cofactors::CofactorPlanner;
use self::compensation::{File, plan_compensation};
pub use self::input::{ColumnSource, InputPlan};
pub use self::kind::TableKind;
use self::matching::MatchedTable;
pub use self::names::ChannelName;
pub(super) use self::names::normalise_name;
use self::panel::MatchedPanel;
pub use self::report::{ColumnReport, ColumnUse, FileReport, PlanReport};
use self::roles::{Roles, assign_roles};
pub use self::saved::Preprocessing;
use self::scale::{Scale, classify_scales, collect_channels};
pub use self::selection::match_columns;
use self::selection::{ColumnSelection, FeatureSource};
use super::profile::FileProfile;
use super::spillover::SpilloverMatrix;
use super::study::StudyDesign;
use super::transform::RowTransform;
use super::{ColumnOrigin, Content, Role, TableSpec};

pub struct PreprocessingPlan {
    pub inputs: Vec<InputPlan>,
    /// The embedded columns, by their names in the first file, and by the names that outputs give them.
    pub column_names: Vec<String>,
    pub display_names: Vec<String>,
    /// The names that outputs give the copied columns.
    pub copied_names: Vec<String>,
    pub copied_origins: Vec<ColumnOrigin>,
    pub label: Option<LabelPlan>,
    pub preprocessing: Preprocessing,
    pub report: PlanReport,
    /// For each input, its own index of each column of `report`.
    pub file_indices: Vec<std::sync::Arc<[Option<u32>]>>,
    pub notices: Vec<String>,
}

pub struct LabelPlan {
    /// Its index among the copied columns.
    pub copied_index: usize,
    /// Its index among the embedded columns, if it is embedded on another scale than it is copied.
    pub embedded_index: Option<usize>,
    /// For a linear channel that is not embedded, the cofactor of the scale on which it is coloured; otherwise 0.
    pub cofactor: f64,
}

/// Each file's steps, with the reasons.
struct Steps {
    compensations: Vec<compensation::FileCompensation>,
    transforms: Vec<RowTransform>,
    transform_reasons: Vec<String>,
    common_cofactor: Option<f64>,
}

/// `files` are the profiles of `spec.inputs`, of which there is at least one. `saved` replaces every decision
/// that affects the embedded values.
pub fn plan_preprocessing(
    files: &[FileProfile],
    spec: &TableSpec,
    design: &StudyDesign,
    saved: Option<&Preprocessing>,
) -> Result<PreprocessingPlan, Error> {
    let mut table = MatchedTable::new(files);
    let mut notices: Vec<_> = files.iter().flat_map(|file| file.layout.notices.iter().cloned()).collect();
    let saved_features = saved.map(|saved| saved.match_columns(&mut table, &mut notices)).transpose()?;
    let panel = design.panel.as_ref().map(|panel| MatchedPanel::new(&mut table, panel, &mut notices)).transpose()?;
    let source = match (&saved_features, &panel) {
        (Some(features), _) => FeatureSource::Saved(features),
        (None, Some(panel)) => FeatureSource::Panel(&panel.features),
        (None, None) => FeatureSource::Roles,
    };
    let mut roles = assign_roles(&table);
    let default_features: Vec<_> =
        (0..table.columns.len()).filter(|&it| roles.decisions[it].role == Role::Feature).collect();
    let selection = ColumnSelection::new(&table, &mut roles, (source, &design.filters), spec, &mut notices)?;
    let features = &selection.features;

    let mut steps = match saved {
        Some(saved) => repeat_steps(&table, features, saved, design.spillover.as_ref(), spec)?,
        None => plan_steps(&table, &roles, (&default_features, features), design.spillover.as_ref(), spec)?,
    };
    let genes = &steps.transforms[0].genes;
    let embedded: Vec<_> =
        if genes.is_empty() { features.clone() } else { genes.iter().map(|&gene| features[gene as usize]).collect() };
    panel.iter().for_each(|panel| panel.apply_cofactors(&embedded, &mut steps.transforms));
    let fits_range = !spec.is_embedding && saved.is_none();
    let dominant_feature = fits_range.then(|| range::fit_range(&table, features, &mut steps.transforms)).flatten();

    let context = report::ReportContext {
        table: &table,
        roles: &roles,
        selection: &selection,
        embedded: &embedded,
        steps: &steps,
        panel: panel.as_ref(),
        spec,
    };
    let report = context.create_report();
    notices.extend(match saved {
        Some(_) => context.list_compensation_notices(),
        None => context.list_notices(&report, dominant_feature),
    });
    let is_transformed =
        steps.transforms.iter().any(|it| it.count_total > 0.0 || it.cofactors.iter().any(|&it| it > 0.0));
    let label = selection.label.map(|label| {
        let is_linear = (0..files.len())
            .flat_map(|file| table.get_values(file, label))
            .any(|value| value > scale::MAX_TRANSFORMED_VALUE);
        let is_intensity = matches!(
            roles.decisions[label].role,
            Role::Feature | Role::Duplicate | Role::Unused | Role::QualityControl
        );
        let panel_cofactor = panel.as_ref().and_then(|panel| panel.get_cofactor(label));
        LabelPlan {
            copied_index: selection.copied.partition_point(|&column| column < label),
            embedded_index: embedded.iter().position(|&column| column == label).filter(|_| is_transformed),
            cofactor: panel_cofactor.or(steps.common_cofactor.filter(|_| is_linear && is_intensity)).unwrap_or(0.0),
        }
    });
    let display_names = saved.map_or_else(|| context.list_display_names(&embedded), |it| it.feature_names.clone());
    let copied_names = context.list_copied_names();
    let get_origin = |&column: &usize| match roles.decisions[column].role {
        Role::Sample => ColumnOrigin::SampleMetadata,
        _ => ColumnOrigin::Input,
    };
    let preprocessing = saved
        .cloned()
        .unwrap_or_else(|| Preprocessing::new(&table, (features, &display_names), &steps, roles.kind, spec));
    let column_names = embedded.iter().map(|&column| table.columns[column].name.clone()).collect();

    let shared_channels = find_shared_channels(&table);
    let file_steps = steps.compensations.into_iter().map(|it| it.compensation).zip(steps.transforms).enumerate();
    let inputs = file_steps.map(|(file, steps)| InputPlan::new((&table, file), &selection, &shared_channels, steps));
    let inputs = inputs.collect();
    Ok(PreprocessingPlan {
        inputs,
        column_names,
        display_names,
        copied_names,
        copied_origins: selection.copied.iter().map(get_origin).collect(),
        label,
        preprocessing,
        report,
        file_indices: table.into_file_indices(),
        notices,
    })
}

fn find_shared_channels(table: &MatchedTable) -> Vec<usize> {
    let are_fcs_files = table.files.len() > 1 && table.files.iter().all(|it| it.layout.content == Content::Channels);
    let is_shared = |&column: &usize| {
        (0..table.files.len()).all(|file| table.get_file_column(file, column).is_some_and(|it| it.is_number))
    };
    (0..table.columns.len()).filter(|column| are_fcs_files && is_shared(column)).collect()
}

fn repeat_steps(
    table: &MatchedTable,
    features: &[usize],
    saved: &Preprocessing,
    spillover: Option<&SpilloverMatrix>,
    spec: &TableSpec,
) -> Result<Steps, Error> {
    let file_count = table.files.len();
    let compensations = (0..file_count).map(|file| File::new(table, file, features, &[])).map(|file| match spillover {
        Some(matrix) => file.use_given_matrix(matrix),
        None => file.repeat_compensation(saved.compensation.as_ref(), spec),
    });
    Ok(Steps {
        compensations: compensations.collect::<Result<_, _>>()?,
        transforms: vec![saved.transform.clone(); file_count],
        transform_reasons: vec!["the model gives it".to_owned(); file_count],
        common_cofactor: distribution::find_median(saved.transform.cofactors.iter().copied().filter(|&it| it > 0.0)),
    })
}

fn plan_steps(
    table: &MatchedTable,
    roles: &Roles,
    (default_features, features): (&[usize], &[usize]),
    spillover: Option<&SpilloverMatrix>,
    spec: &TableSpec,
) -> Result<Steps, Error> {
    let file_count = table.files.len();
    let mut transforms = vec![RowTransform { metric: spec.metric, ..RowTransform::default() }; file_count];
    let mut transform_reasons = vec![roles.kind_reason.to_owned(); file_count];
    let normalises =
        !spec.is_embedding && spec.normalise.unwrap_or(roles.kind == TableKind::Genes && spec.arcsinh.is_none());
    if normalises {
        transform_reasons =
            counts::plan_normalisation(table, (default_features, features), spec.normalise.is_some(), &mut transforms)?;
    }

    let is_cytometry = roles.kind.is_cytometry() && !spec.is_embedding;
    let channels: Vec<_> =
        (0..file_count).map(|file| collect_channels(table, file, if is_cytometry { features } else { &[] })).collect();
    let mut scales = classify_scales(&channels, roles.kind);
    let mut compensations = plan_compensation(table, features, &scales, spillover, spec)?;
    let mut common_cofactor = spec.arcsinh.filter(|&cofactor| cofactor > 0.0);
    if is_cytometry && !normalises && spec.arcsinh != Some(0.0) {
        let planner =
            CofactorPlanner { table, features, channels: &channels, compensations: &compensations, kind: roles.kind };
        let first_scales = scales.clone();
        let cofactors = planner.plan_cofactors(&mut scales, spec.arcsinh)?;
        if scales != first_scales {
            compensations = plan_compensation(table, features, &scales, spillover, spec)?;
        }
        common_cofactor = cofactors.common;
        for (file, file_cofactors) in cofactors.by_file.into_iter().enumerate() {
            transform_reasons[file] = match scales[file][0] {
                _ if file_cofactors.iter().any(|&it| it > 0.0) => cofactors.reason.clone(),
                Scale::Display => "its values are already transformed, and binned to a display scale".to_owned(),
                _ => "its values are already transformed".to_owned(),
            };
            transforms[file].cofactors = file_cofactors;
        }
    } else if let Some(cofactor) = spec.arcsinh {
        for (transform, reason) in transforms.iter_mut().zip(&mut transform_reasons) {
            let width = if transform.genes.is_empty() { features.len() } else { transform.genes.len() };
            transform.cofactors = vec![cofactor; if cofactor > 0.0 { width } else { 0 }];
            *reason = "--arcsinh gives the cofactor".to_owned();
        }
    }
    Ok(Steps { compensations, transforms, transform_reasons, common_cofactor })
}
