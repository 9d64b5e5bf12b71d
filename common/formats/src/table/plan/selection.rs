//! Applies the user's flags to the roles: which columns are embedded, and which are copied to the output.

use std::collections::HashSet;

use spotsne_core::Error;
use wildmatch::WildMatch;

use super::kind::TableKind;
use super::matching::MatchedTable;
use super::names::normalise_name;
use super::roles::{Decision, Roles};
use super::statistics::ColumnStatistics;
use crate::phrases;
use crate::table::study::{Condition, RowFilter};
use crate::table::{Column, Content, Role, TableSpec};

const MAX_LISTED_COLUMN_COUNT: usize = 64;

/// Tests a column, given its index.
type ColumnMatcher<'a> = &'a dyn Fn(usize, &Column) -> bool;

/// Indices of the matched table's columns.
pub struct ColumnSelection {
    pub features: Vec<usize>,
    /// In ascending order.
    pub copied: Vec<usize>,
    pub label: Option<usize>,
    pub filters: Vec<(usize, Condition)>,
}

/// What selects the features unless `--columns` does.
#[derive(Clone, Copy)]
pub enum FeatureSource<'a> {
    Roles,
    Panel(&'a [usize]),
    /// The columns of a saved preprocessing, which has validated them.
    Saved(&'a [usize]),
}

impl ColumnSelection {
    /// Records in `roles` the reason for each decision that a flag made.
    pub fn new(
        table: &MatchedTable,
        roles: &mut Roles,
        (source, filters): (FeatureSource, &[RowFilter]),
        spec: &TableSpec,
        notices: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let find_all = |terms: &[String]| -> Result<Vec<usize>, Error> {
            Ok(terms.iter().map(|term| find_columns(table, term)).collect::<Result<Vec<_>, _>>()?.concat())
        };
        let decisions = &mut roles.decisions;
        let label =
            (!spec.label.is_empty()).then(|| find_column(table, decisions, "--label", &spec.label)).transpose()?;
        let filters =
            filters.iter().map(|filter| resolve_filter(table, decisions, filter)).collect::<Result<_, _>>()?;
        let (kept, excluded) = (find_all(&spec.keep)?, find_all(&spec.exclude)?);
        let all_columns = 0..table.columns.len();
        let is_coordinate = |&column: &usize| {
            matches!(normalise_name(&table.columns[column].name).as_str(), "tsne1" | "tsne2" | "tsne3")
        };
        let mut features: Vec<_> = all_columns.clone().filter(|_| spec.is_embedding).filter(is_coordinate).collect();
        let named_features = match source {
            _ if !spec.columns.is_empty() => {
                Some((find_all(&spec.columns)?, "--columns names it", "--columns does not name it"))
            }
            FeatureSource::Panel([]) => {
                return Err(Error::bad_input("no channel of the panel has the marker_class type")
                    .with_hint("give that class to the markers to embed, or choose them with --columns"));
            }
            FeatureSource::Panel(columns) => {
                Some((columns.to_vec(), "--panel selects it", "--panel does not select it"))
            }
            FeatureSource::Saved(columns) => Some((columns.to_vec(), "the model has it", "the model does not have it")),
            FeatureSource::Roles => None,
        };
        let is_automatic = named_features.is_none();
        if let Some((columns, reason, other_reason)) = named_features {
            for decision in decisions.iter_mut().filter(|it| it.role == Role::Feature) {
                decision.reason = other_reason.to_owned();
            }
            features = columns;
            features.iter().for_each(|&column| decisions[column] = Decision::new(Role::Feature, reason));
        } else if features.is_empty() {
            // Class numbers would separate the classes that they colour.
            let is_class = |&label: &usize| {
                decisions[label].role == Role::Feature
                    && roles.kind != TableKind::Genes
                    && ColumnStatistics::new(table, label).has_few_levels()
                    && !(roles.kind.is_cytometry() && table.columns[label].channel.is_integer)
            };
            if let Some(label) = label.filter(is_class) {
                decisions[label] =
                    Decision::new(Role::Category, "--label names it, and it holds few distinct integers");
            }
            kept.iter().for_each(|&column| decisions[column].reason = "--keep names it".to_owned());
            let kept: HashSet<_> = kept.iter().collect();
            features
                .extend(all_columns.clone().filter(|it| decisions[*it].role == Role::Feature && !kept.contains(it)));
        }
        excluded.iter().for_each(|&column| decisions[column].reason = "--exclude names it".to_owned());
        let mut is_taken: HashSet<_> = excluded.into_iter().collect();
        features.retain(|&column| is_taken.insert(column));
        if roles.kind == TableKind::Genes && is_automatic {
            retain_shared_genes(table, &mut features, decisions, notices);
        }

        // An FCS file's other channels stay in its copy, and would only clutter a CSV.
        let copies_by_default = table.files[0].layout.content != Content::Channels;
        let is_copied = |column: &usize| {
            let role = decisions[*column].role;
            (role == Role::Sample || copies_by_default && role.is_copied()) && !is_taken.contains(column)
        };
        let mut copied: Vec<_> = all_columns.filter(is_copied).chain(label).chain(kept).collect();
        copied.sort_unstable();
        copied.dedup();
        let selection = Self { features, copied, label, filters };
        let is_saved = matches!(source, FeatureSource::Saved(_));
        selection.validate_columns(table, if is_saved { &[] } else { &selection.features })?;
        if !is_saved {
            selection.validate_markers(table, spec, notices)?;
        }
        Ok(selection)
    }

    /// Each file must have the label, the columns of the filters, and `required_features`.
    fn validate_columns(&self, table: &MatchedTable, required_features: &[usize]) -> Result<(), Error> {
        if self.features.is_empty() {
            return Err(Error::bad_input(format!("{} has no rows of numbers to embed", table.get_file_name(0)))
                .with_hint(format!("choose columns with --columns; it has {}", list_titles(&table.columns))));
        }
        for file in 0..table.files.len() {
            let name = table.get_file_name(file);
            let is_missing = |column: &&usize| table.get_file_index(file, **column).is_none();
            let required = required_features.iter().chain(&self.label).chain(self.filters.iter().map(|it| &it.0));
            let missing: Vec<_> = required.filter(is_missing).collect();
            if let Some(&&first) = missing.first() {
                let other = table.get_file_name(table.find_first_file(first));
                let titles = list_titles(missing.iter().map(|&&column| &table.columns[column]));
                return Err(Error::bad_input(format!("{name} lacks columns that {other} has: {titles}"))
                    .with_hint("choose columns that all the files have, with --columns or --exclude"));
            }
            let mut columns = self.features.iter().filter_map(|&column| table.get_file_column(file, column));
            if let Some(text) = columns.find(|column| !column.is_number) {
                return Err(Error::bad_input(format!("column {:?} of {name} holds text, not numbers", text.name))
                    .with_hint("leave it out with --exclude, or colour the plot by it with --label"));
            }
        }
        Ok(())
    }

    /// Rejects a detector that measures different markers, unless `--columns` or a panel gives its name.
    fn validate_markers(&self, table: &MatchedTable, spec: &TableSpec, notices: &mut Vec<String>) -> Result<(), Error> {
        for conflict in table.conflicts.iter().filter(|conflict| self.features.contains(&conflict.column)) {
            // A panel may have replaced the marker of the matched column.
            let first = table.get_file_column(table.find_first_file(conflict.column), conflict.column);
            let first = first.filter(|it| !it.marker.is_empty()).unwrap_or(&table.columns[conflict.column]);
            let other =
                table.get_file_column(conflict.file, conflict.column).map_or(String::new(), Column::format_title);
            let [first_file, other_file] =
                [table.find_first_file(conflict.column), conflict.file].map(|file| table.get_file_name(file));
            let message =
                format!("the markers differ: {first_file} has {}, but {other_file} has {other}", first.format_title());
            let flag = if spec.columns.is_empty() { "--panel" } else { "--columns" };
            let is_in_panel = spec.columns.is_empty() && spec.panel_input.is_some();
            if !is_in_panel && !spec.columns.iter().any(|term| term.trim().eq_ignore_ascii_case(&first.name)) {
                let name = &first.name;
                let hint =
                    format!("leave it out with --exclude {name:?}; if both are one marker, list {name:?} in --columns");
                return Err(Error::bad_input(message).with_hint(hint));
            }
            notices.push(format!("{message}; they are matched by detector, as {flag} names it"));
        }
        Ok(())
    }
}

/// Files that were filtered separately lack some of each other's genes. If they lack most, they are not one study.
fn retain_shared_genes(
    table: &MatchedTable,
    genes: &mut Vec<usize>,
    decisions: &mut [Decision],
    notices: &mut Vec<String>,
) {
    let is_shared = |&gene: &usize| (0..table.files.len()).all(|file| table.get_file_index(file, gene).is_some());
    let (shared, others): (Vec<_>, Vec<_>) = genes.iter().copied().partition(is_shared);
    let count_genes = |file| genes.iter().filter(|&&gene| table.get_file_index(file, gene).is_some()).count();
    if !others.is_empty() && (0..table.files.len()).any(|file| 2 * shared.len() > count_genes(file)) {
        notices.push(format!(
            "using the {} genes that all files have, and leaving out {} others",
            shared.len(),
            others.len()
        ));
        others.into_iter().for_each(|gene| decisions[gene].reason = "some files lack it".to_owned());
        *genes = shared;
    }
}

/// A marker names each channel of its detector, and `flag` then means the embedded one.
fn find_column(table: &MatchedTable, decisions: &[Decision], flag: &str, term: &str) -> Result<usize, Error> {
    let mut columns = find_columns(table, term)?;
    if columns.len() > 1 {
        columns.retain(|&column| decisions[column].role == Role::Feature);
    }
    match columns[..] {
        [column] => Ok(column),
        _ => Err(Error::bad_input(format!("{flag} {term:?} names more than one column"))),
    }
}

fn resolve_filter(
    table: &MatchedTable,
    decisions: &[Decision],
    filter: &RowFilter,
) -> Result<(usize, Condition), Error> {
    let column = find_column(table, decisions, "--filter", &filter.column)?;
    Ok((column, filter.condition.clone()))
}

pub fn list_titles<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    phrases::format_list(columns.into_iter().map(Column::format_title), MAX_LISTED_COLUMN_COUNT)
}

fn find_columns(table: &MatchedTable, term: &str) -> Result<Vec<usize>, Error> {
    Some(match_columns(&table.columns, term)).filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::bad_input(format!("{} has no column {:?}", table.get_file_name(0), term.trim()))
            .with_hint(format!("it has {}", list_titles(&table.columns)))
    })
}

/// The columns that one term of a flag names. The stricter ways of matching come first.
pub fn match_columns(columns: &[Column], term: &str) -> Vec<usize> {
    let term = term.trim();
    let (lower_case, normalised) = (term.to_lowercase(), normalise_name(term));
    let (first, last) = term.split_once('-').unwrap_or((term, term));
    let positions = first.parse::<usize>().ok().zip(last.parse::<usize>().ok());
    let positions = positions.filter(|&(first, last)| first >= 1 && last <= columns.len());
    let pattern = term.contains(['*', '?']).then(|| WildMatch::new(&lower_case));
    let test_either = |column: &Column, test: &dyn Fn(&str) -> bool| {
        [&column.name, &column.marker].into_iter().any(|name| !name.is_empty() && test(name))
    };
    let matchers: [ColumnMatcher; 7] = [
        &|_, column| column.name == term,
        &|_, column| column.marker == term,
        &|_, column| test_either(column, &|name| name.to_lowercase() == lower_case),
        &|index, _| positions.is_some_and(|(first, last)| (first..=last).contains(&(index + 1))),
        &|_, column| {
            column.is_number
                && test_either(column, &|name| pattern.as_ref().is_some_and(|it| it.matches(&name.to_lowercase())))
        },
        &|_, column| {
            !normalised.is_empty()
                && pattern.is_none()
                && test_either(column, &|name| normalise_name(name) == normalised)
        },
        // A marker beside its metal, as in 141Pr_CD3.
        &|_, column| {
            test_either(column, &|name| name.split(['_', '-', ' ']).any(|word| word.to_lowercase() == lower_case))
        },
    ];
    let matches = matchers
        .iter()
        .map(|matcher| Vec::from_iter((0..columns.len()).filter(|&index| matcher(index, &columns[index]))));
    match matches.enumerate().find(|(_, found)| !found.is_empty() && !term.is_empty()) {
        Some((matcher, found)) if matcher + 1 < matchers.len() || found.len() == 1 => found,
        _ => Vec::new(),
    }
}
