//! Describes the plan: in full for `inspect` and `run.json`, and as the notes of a run.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::Steps;
use super::kind::TableKind;
use super::matching::MatchedTable;
use super::names::ChannelName;
use super::panel::MatchedPanel;
use super::roles::Roles;
use super::selection::ColumnSelection;
use crate::phrases;
use crate::table::{Content, Role, TableSpec};

const MAX_LISTED_COLUMN_COUNT: usize = 64;
const MAX_LISTED_FILE_COUNT: usize = 6;

#[derive(Clone, Debug, Serialize)]
pub struct PlanReport {
    pub kind: TableKind,
    pub reason: &'static str,
    /// The cofactor of most transformed channels.
    #[serde(skip)]
    pub cofactor: Option<f64>,
    pub columns: Vec<ColumnReport>,
    pub files: Vec<FileReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ColumnReport {
    pub name: String,
    pub marker: String,
    pub role: Role,
    #[serde(rename = "use")]
    pub usage: ColumnUse,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum ColumnUse {
    Embedded,
    Copied,
    LeftOut,
}

impl From<ColumnUse> for &'static str {
    fn from(usage: ColumnUse) -> Self {
        match usage {
            ColumnUse::Embedded => "embedded",
            ColumnUse::Copied => "copied",
            ColumnUse::LeftOut => "left out",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct FileReport {
    pub name: String,
    /// The embedded channels that are compensated.
    pub compensated: Vec<String>,
    pub compensation_reason: String,
    /// For each embedded column, its cofactor, or 0 for no transform. Empty if none is transformed.
    pub cofactors: Vec<f64>,
    pub count_total: Option<f64>,
    pub transform_reason: String,
}

pub(super) struct ReportContext<'a> {
    pub table: &'a MatchedTable<'a>,
    pub roles: &'a Roles,
    pub selection: &'a ColumnSelection,
    /// The features that remain after gene selection.
    pub embedded: &'a [usize],
    pub steps: &'a Steps,
    pub panel: Option<&'a MatchedPanel<'a>>,
    pub spec: &'a TableSpec,
}

impl ReportContext<'_> {
    pub fn create_report(&self) -> PlanReport {
        let [embedded, features] = [self.embedded, &self.selection.features].map(HashSet::<&usize>::from_iter);
        let report_column = |(index, column): (usize, &crate::table::Column)| {
            let decision = &self.roles.decisions[index];
            let (usage, reason) = match () {
                _ if embedded.contains(&index) => (ColumnUse::Embedded, decision.reason.as_str()),
                _ if self.selection.copied.binary_search(&index).is_ok() => (ColumnUse::Copied, &*decision.reason),
                _ if features.contains(&index) => (ColumnUse::LeftOut, "other genes vary more"),
                _ => (ColumnUse::LeftOut, &*decision.reason),
            };
            ColumnReport {
                name: column.name.clone(),
                marker: self.get_marker(index),
                role: decision.role,
                usage,
                reason: reason.to_owned(),
            }
        };
        let report_file = |file: usize| {
            let (compensation, transform) = (&self.steps.compensations[file], &self.steps.transforms[file]);
            let is_compensated = |column: &&usize| {
                let index = self.table.get_file_index(file, **column);
                compensation.compensation.iter().flat_map(|it| &it.columns).any(|&it| Some(it) == index)
            };
            FileReport {
                name: self.table.get_file_name(file).to_owned(),
                compensated: self
                    .embedded
                    .iter()
                    .filter(is_compensated)
                    .map(|&it| self.table.columns[it].name.clone())
                    .collect(),
                compensation_reason: compensation.reason.clone(),
                cofactors: if transform.cofactors.iter().any(|&it| it > 0.0) {
                    transform.cofactors.clone()
                } else {
                    Vec::new()
                },
                count_total: Some(transform.count_total).filter(|&total| total > 0.0),
                transform_reason: self.steps.transform_reasons[file].clone(),
            }
        };
        PlanReport {
            kind: self.roles.kind,
            reason: self.roles.kind_reason,
            cofactor: self.steps.common_cofactor,
            columns: self.table.columns.iter().enumerate().map(report_column).collect(),
            files: (0..self.table.files.len()).map(report_file).collect(),
        }
    }

    fn get_marker(&self, column: usize) -> String {
        let column = &self.table.columns[column];
        if self.roles.kind.is_cytometry() { ChannelName::parse(column).marker } else { column.marker.clone() }
    }

    /// Each column's marker, unless it has none or shares it with another of the `columns`.
    pub fn list_display_names(&self, columns: &[usize]) -> Vec<String> {
        let markers: Vec<_> = columns.iter().map(|&column| self.get_marker(column)).collect();
        let mut use_counts = HashMap::new();
        markers.iter().for_each(|marker| *use_counts.entry(marker).or_insert(0) += 1);
        let choose_name = |(marker, &column): (&String, &usize)| {
            let column = &self.table.columns[column];
            if column.marker.is_empty() || marker.is_empty() || use_counts[marker] > 1 {
                column.name.clone()
            } else {
                marker.clone()
            }
        };
        markers.iter().zip(columns).map(choose_name).collect()
    }

    /// A column that a flag calls by its exact name keeps that name.
    pub fn list_copied_names(&self) -> Vec<String> {
        let mut names = self.list_display_names(&self.selection.copied);
        for (name, &column) in names.iter_mut().zip(&self.selection.copied) {
            let own_name = &self.table.columns[column].name;
            if self.spec.keep.iter().chain([&self.spec.label]).any(|term| term == own_name) {
                name.clone_from(own_name);
            }
        }
        names
    }

    pub fn list_compensation_notices(&self) -> Vec<String> {
        self.group_by_file(self.steps.compensations.iter().map(|it| it.is_notable.then(|| it.reason.clone())))
    }

    /// The decisions that no flag asked for. `dominant_feature` is an index in `self.embedded`.
    pub fn list_notices(&self, report: &PlanReport, dominant_feature: Option<usize>) -> Vec<String> {
        let mut notices = Vec::new();
        if self.spec.is_embedding {
            return notices;
        }
        if self.spec.columns.is_empty() {
            self.describe_columns(report, &mut notices);
        }
        notices.extend(self.list_compensation_notices());
        notices.extend(
            self.group_by_file(report.files.iter().enumerate().map(|(file, it)| self.describe_transform(file, it))),
        );
        if self.embedded.len() < self.selection.features.len() {
            notices.push(format!(
                "keeping the {} most variable of {} genes",
                self.embedded.len(),
                self.selection.features.len()
            ));
        }

        let is_unguided = self.spec.columns.is_empty()
            && self.spec.panel_input.is_none()
            && self.spec.arcsinh.is_none()
            && self.spec.normalise.is_none();
        let is_undeclared = |&column: &usize| self.table.columns[column].declared_role.is_none();
        if is_unguided && self.roles.resembles_intensities {
            notices.push("the values are embedded as they are; if they are untransformed intensities, give a cofactor with --arcsinh".to_owned());
        } else if let Some(column) = dominant_feature
            .map(|it| self.embedded[it])
            .filter(is_undeclared)
            .filter(|_| is_unguided && self.embedded.len() > 3)
        {
            let name = &self.table.columns[column].name;
            notices.push(format!(
                "column {name:?} has over 90% of the variance; if it is no measurement, leave it out with --exclude"
            ));
        }
        notices
    }

    fn describe_columns(&self, report: &PlanReport, notices: &mut Vec<String>) {
        let list_titles = |test: &dyn Fn(usize, &ColumnReport) -> bool| {
            let columns = report.columns.iter().enumerate().filter(|(index, column)| test(*index, column));
            phrases::format_list(
                columns.map(|(index, _)| self.table.columns[index].format_title()),
                MAX_LISTED_COLUMN_COUNT,
            )
        };
        if report.kind.is_cytometry() {
            if self.table.files[0].layout.content != Content::Channels {
                notices.push(format!("treating the table as cytometry, since {}", report.reason));
            }
            notices.push(format!("embedding the channels {}", list_titles(&|_, it| it.usage == ColumnUse::Embedded)));
        }
        // The file's own annotations and blank columns are left out as a matter of course.
        let is_notable = |index: usize, role: Role| match role {
            Role::Feature | Role::Annotation => false,
            Role::Empty => self.table.columns[index].declared_role.is_none(),
            _ => true,
        };
        let left_out = list_titles(&|index, it| it.usage == ColumnUse::LeftOut && is_notable(index, it.role));
        if !left_out.is_empty() {
            notices.push(format!("left out {left_out}; `spotsne inspect` says why, and --columns chooses others"));
        }
        let copied = list_titles(&|index, it| {
            it.usage == ColumnUse::Copied && it.role.is_copied() && Some(index) != self.selection.label
        });
        if !copied.is_empty() {
            notices.push(format!("taken for ids or labels, and not embedded: {copied}"));
        }
    }

    /// Completes "FILE is ...".
    fn describe_transform(&self, file: usize, report: &FileReport) -> Option<String> {
        let reason = &report.transform_reason;
        if let Some(total) = report.count_total {
            let verb =
                if self.steps.transforms[file].inverts_logarithm { "normalised again" } else { "treated as counts" };
            return Some(format!(
                "{verb}: each row is scaled to a total of {total:.0} and becomes ln(1 + x); --no-normalise turns that off"
            ));
        } else if !self.roles.kind.is_cytometry()
            || self.embedded.iter().all(|&column| self.has_panel_cofactor(column))
            || self.spec.arcsinh.is_some() && !report.cofactors.is_empty()
            || self.spec.arcsinh == Some(0.0)
        {
            return None;
        }
        let has_panel_cofactors = self.embedded.iter().any(|&column| self.has_panel_cofactor(column));
        let scope = if has_panel_cofactors { " where --panel has no cofactor" } else { "" };
        let Some(common) = self.steps.common_cofactor.filter(|_| !report.cofactors.is_empty()) else {
            return Some(format!("not transformed{scope}: {reason}"));
        };
        let describe_exception = |(&cofactor, &column): (&f64, &usize)| {
            let name = &self.table.columns[column].name;
            (cofactor != common && !self.has_panel_cofactor(column)).then(|| {
                if cofactor > 0.0 { format!("{name} ({cofactor})") } else { format!("{name} (already transformed)") }
            })
        };
        let exceptions = phrases::format_list(
            report.cofactors.iter().zip(self.embedded).filter_map(describe_exception),
            MAX_LISTED_COLUMN_COUNT,
        );
        let exceptions = if exceptions.is_empty() { exceptions } else { format!(", but for {exceptions}") };
        Some(format!(
            "transformed with arcsinh(x / {common}){scope}, as {reason}{exceptions}; --arcsinh sets another cofactor, or 0 for none"
        ))
    }

    fn has_panel_cofactor(&self, column: usize) -> bool {
        self.panel.and_then(|panel| panel.get_cofactor(column)).is_some()
    }

    /// One notice for each distinct description, with the files that it applies to.
    fn group_by_file(&self, descriptions: impl Iterator<Item = Option<String>>) -> Vec<String> {
        let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
        for (file, description) in descriptions.enumerate().filter_map(|(file, it)| Some((file, it?))) {
            let name = self.table.get_file_name(file);
            match groups.iter_mut().find(|group| group.0 == description) {
                Some(group) => group.1.push(name),
                None => groups.push((description, vec![name])),
            }
        }
        let describe_group = |(description, names): (String, Vec<&str>)| match names.len() {
            1 => format!("{} is {description}", names[0]),
            count if count == self.table.files.len() => format!("each file is {description}"),
            _ => format!("each of {} is {description}", phrases::format_list(names, MAX_LISTED_FILE_COUNT)),
        };
        groups.into_iter().map(describe_group).collect()
    }
}
