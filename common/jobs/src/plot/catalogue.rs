//! The columns that an embedding and its source offer, and which of them a term names.

use spotsne_core::{Error, Result};
use spotsne_formats::phrases::format_list;
use spotsne_formats::table::plan::match_columns;
use spotsne_formats::table::{Column, Format, Role};

use super::source_columns::SourceColumns;

pub const CLUSTER: &str = "leiden";
pub const SOURCE_FILE: &str = "source_file";
pub const SOURCE_ROW: &str = "source_row";
/// The column that several embedding files gain, with the name of each row's file.
pub const INPUT_NAME: &str = "file";
/// What spotsne adds to a table. None is a marker, whatever its values suggest.
pub const ADDED_COLUMNS: [&str; 8] = [CLUSTER, "novelty", "label", SOURCE_FILE, SOURCE_ROW, "tsne1", "tsne2", "tsne3"];
const MAX_LISTED_COLUMN_COUNT: usize = 64;

/// Indices are those of the first file's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ColumnId {
    /// A column of the source that is read as a feature, and so on its transformed scale.
    Marker(usize),
    Source(usize),
    Embedding(usize),
    InputName,
    Density,
}

pub struct EmbeddingColumns {
    pub file_name: String,
    pub format: Format,
    pub columns: Vec<Column>,
    pub has_several_files: bool,
}

pub struct Catalogue {
    pub embedding: EmbeddingColumns,
    pub source: Option<SourceColumns>,
}

impl EmbeddingColumns {
    pub fn find_column(&self, name: &str) -> Option<ColumnId> {
        let index = self.columns.iter().position(|column| column.name == name);
        index.map(ColumnId::Embedding).or((name == INPUT_NAME && self.has_several_files).then_some(ColumnId::InputName))
    }

    /// Whether `term` can be resolved without profiling the source.
    pub fn has_annotation(&self, term: &str) -> bool {
        self.find_column(term).is_some_and(|id| match id {
            ColumnId::Embedding(index) if self.format != Format::AnnData => {
                !self.columns[index].is_number || ADDED_COLUMNS.contains(&term)
            }
            _ => true,
        })
    }

    /// Returns the indices of the columns that `terms` name, or else of the default coordinates.
    pub fn find_coordinates(&self, terms: &[String]) -> Result<[usize; 2]> {
        let find_number = |term: &str| match match_columns(&self.columns, term)[..] {
            [index] if self.columns[index].is_number => Some(index),
            _ => None,
        };
        let find_pair = |[x, y]: [&str; 2]| Some([find_number(x)?, find_number(y)?]).filter(|[x, y]| x != y);
        let is_anndata = self.format == Format::AnnData;
        let (pair, expected) = match terms {
            [x, y] => (find_pair([x, y]), format!("two numeric columns {x:?} and {y:?}")),
            [_] if !is_anndata => return Err(Error::bad_input("coordinates must name two columns, as X,Y")),
            // An array, or an entry of obsm, has nothing but coordinates.
            _ if is_anndata || self.columns[0].name == "1" => {
                let is_pair =
                    self.columns.get(1).is_some_and(|it| !is_anndata || it.declared_role == Some(Role::Feature));
                (is_pair.then_some([0, 1]), "two coordinates".to_owned())
            }
            _ => {
                let pair = find_pair(["tsne1", "tsne2"]).or_else(|| find_pair(["x", "y"]));
                (pair, "the columns tsne1 and tsne2, or x and y".to_owned())
            }
        };
        pair.ok_or_else(|| {
            let hint = format!("name two columns with --coordinates; it has {}", list_titles(&self.columns));
            Error::bad_input(format!("{} does not have {expected}", self.file_name)).with_hint(hint)
        })
    }
}

impl Catalogue {
    /// Prefers a marker, since the embedding's copy of it is untransformed, and then a column of the embedding.
    pub fn resolve_term(&self, term: &str) -> Result<Vec<ColumnId>> {
        let matches = self.source.as_ref().map(|source| (source, source.match_term(term)));
        let is_exact = |column: &Column| column.name == term || column.marker == term;
        let exact_id = self.embedding.find_column(term);
        let markers = matches.iter().flat_map(|(source, indices)| {
            let is_marker =
                |&&index: &&usize| source.is_marker[index] && (exact_id.is_none() || is_exact(&source.columns[index]));
            indices.iter().filter(is_marker).map(|&index| ColumnId::Marker(index))
        });
        let candidates = [
            markers.collect(),
            self.resolve_annotation(term),
            matches.iter().flat_map(|it| it.1.iter().copied().map(ColumnId::Source)).collect(),
        ];
        candidates.into_iter().find(|ids| !ids.is_empty()).ok_or_else(|| self.report_unknown_term(term))
    }

    /// The one column of classes that the option `name` names.
    pub fn resolve_classes(&self, name: &str, term: &str) -> Result<ColumnId> {
        let ids = Some(self.resolve_annotation(term)).filter(|ids| !ids.is_empty());
        match ids.map_or_else(|| self.resolve_term(term), Ok)?[..] {
            [ColumnId::Marker(_)] => {
                Err(Error::bad_input(format!("{name} must name classes, but {term:?} is a marker")))
            }
            [id] => Ok(id),
            _ => Err(Error::bad_input(format!("{name} must name one column, but {term:?} names several"))),
        }
    }

    fn resolve_annotation(&self, term: &str) -> Vec<ColumnId> {
        let list_matches =
            || match_columns(&self.embedding.columns, term).into_iter().map(ColumnId::Embedding).collect();
        self.embedding.find_column(term).map_or_else(list_matches, |id| vec![id])
    }

    /// The embedding's columns that are worth offering on a page. An FCS file's other channels are not.
    pub fn list_default_annotations(&self, markers: &[ColumnId]) -> Vec<ColumnId> {
        let marker_columns = Vec::from_iter(markers.iter().filter_map(|&id| self.get_column(id)));
        let is_default = |(_, column): &(usize, &Column)| {
            let is_marker = marker_columns.iter().any(|it| it.name == column.name || it.marker == column.name);
            let is_annotation = match column.declared_role {
                Some(role) => matches!(role, Role::Category | Role::Annotation | Role::Text),
                None => self.embedding.format != Format::Fcs || ADDED_COLUMNS.contains(&column.name.as_str()),
            };
            is_annotation && !is_marker && column.name != SOURCE_ROW
        };
        self.embedding.columns.iter().enumerate().filter(is_default).map(|it| ColumnId::Embedding(it.0)).collect()
    }

    pub fn get_column(&self, id: ColumnId) -> Option<&Column> {
        match id {
            ColumnId::Marker(index) | ColumnId::Source(index) => Some(&self.source.as_ref()?.columns[index]),
            ColumnId::Embedding(index) => Some(&self.embedding.columns[index]),
            ColumnId::InputName | ColumnId::Density => None,
        }
    }

    fn report_unknown_term(&self, term: &str) -> Error {
        let EmbeddingColumns { file_name, columns, .. } = &self.embedding;
        match self.source.as_ref().filter(|source| source.file_name != *file_name) {
            Some(source) => {
                let source_name = &source.file_name;
                Error::bad_input(format!("neither {file_name} nor {source_name} has a column {term:?}"))
                    .with_hint(format!("they have {}", list_titles(columns.iter().chain(&source.columns))))
            }
            None => {
                let titles = list_titles(self.source.as_ref().map_or(columns, |source| &source.columns));
                Error::bad_input(format!("{file_name} has no column {term:?}"))
                    .with_hint(format!("it has {titles}; --source names the embedded files, which have the markers"))
            }
        }
    }
}

fn list_titles<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    format_list(columns.into_iter().map(Column::format_title), MAX_LISTED_COLUMN_COUNT)
}
