//! Joins each segment of an embedding with its rows of the source.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_formats::table::{RowMetadata, RowSegment, Table, TextColumn, ValueType};
use spotsne_formats::text::remove_formula_guard;
use spotsne_plot::figure::{RowChunk, RowSource};
use spotsne_runtime::TaskContext;

use super::catalogue::{SOURCE_FILE, SOURCE_ROW};
use super::columns::Location;

const SOURCE_HINT: &str = "--source must name the files that were embedded, unchanged";

#[derive(Serialize, Deserialize)]
pub struct StoredTable {
    pub table: Table,
    pub input_names: Vec<String>,
    /// Including the rows that could not be read.
    pub input_row_counts: Vec<u64>,
}

impl StoredTable {
    fn find_column(&self, name: &str) -> Option<usize> {
        self.table.columns.metadata_names.iter().position(|it| it == name)
    }

    /// The index of each input's first row among the rows of all inputs, and last the total.
    fn compute_row_offsets(&self) -> Vec<u64> {
        let mut offsets = vec![0];
        self.input_row_counts.iter().for_each(|count| offsets.push(offsets[offsets.len() - 1] + count));
        offsets
    }
}

pub struct JoinedRows<'a> {
    context: &'a TaskContext,
    embedding: &'a StoredTable,
    source: Option<&'a StoredTable>,
    /// The locations of [`RowChunk::annotations`].
    annotations: Vec<Location>,
    embedding_offsets: Vec<u64>,
    source_offsets: Vec<u64>,
    /// The index of each of the source's inputs, by its path, and by its file name if that is unique.
    source_inputs: HashMap<&'a str, Option<usize>>,
    /// The embedding's column of source rows. Without one, or if it is its own source, rows are joined in order.
    link_column: Option<usize>,
}

impl<'a> JoinedRows<'a> {
    pub fn new(
        context: &'a TaskContext,
        (embedding, source): (&'a StoredTable, Option<&'a StoredTable>),
        annotations: Vec<Location>,
    ) -> Result<Self> {
        let (embedding_offsets, source_offsets) =
            (embedding.compute_row_offsets(), source.map_or_default(StoredTable::compute_row_offsets));
        let (mut source_inputs, mut link_column) = (HashMap::new(), None);
        if let Some(source) = source.filter(|source| source.table.spec.inputs != embedding.table.spec.inputs) {
            link_column = embedding.find_column(SOURCE_ROW);
            let (name, file_count) =
                (&embedding.input_names[0], source.input_names.len().max(embedding.input_names.len()));
            let [row_count, source_row_count] = [&embedding_offsets, &source_offsets].map(|it| it[it.len() - 1]);
            if link_column.is_none() && row_count != source_row_count {
                let problem = format!(
                    "it has {row_count} rows and no column {SOURCE_ROW}, but its source has {source_row_count}"
                );
                return Err(Error::invalid(name, problem).with_hint(SOURCE_HINT));
            } else if link_column.is_some() && embedding.find_column(SOURCE_FILE).is_none() && file_count > 1 {
                let problem = format!("it has no column {SOURCE_FILE}, so there must be one embedding and one source");
                return Err(
                    Error::invalid(name, problem).with_hint("an FCS copy holds its markers, and needs no --source")
                );
            }
            for (index, path) in source.input_names.iter().enumerate() {
                source_inputs.entry(get_file_name(path)).and_modify(|it| *it = None).or_insert(Some(index));
            }
            source_inputs.extend(source.input_names.iter().map(String::as_str).zip((0..).map(Some)));
        }
        Ok(Self {
            context,
            embedding,
            source,
            annotations,
            embedding_offsets,
            source_offsets,
            source_inputs,
            link_column,
        })
    }

    /// The names of [`RowChunk::ids`].
    pub fn list_id_names(&self) -> Vec<String> {
        ["row"]
            .into_iter()
            .chain(self.embedding.find_column(SOURCE_ROW).map(|_| SOURCE_ROW))
            .map(String::from)
            .collect()
    }

    fn parse_source_rows(&self, segment: &RowSegment, column: &TextColumn) -> Result<Vec<u64>> {
        let parse_row = |field| {
            // A spreadsheet or a data frame may have rewritten the integer as 12.0.
            let number = str::from_utf8(field).ok().and_then(|text| text.parse::<f64>().ok());
            number.filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64).ok_or_else(
                || {
                    let problem = format!("{SOURCE_ROW} must be a row index, got {:?}", String::from_utf8_lossy(field));
                    Error::invalid(&self.embedding.input_names[segment.input as usize], problem)
                },
            )
        };
        column.iter().map(parse_row).collect()
    }

    /// Converts each row within its source file to an index among the rows of all source files.
    fn link_rows(&self, source: &StoredTable, metadata: &RowMetadata, source_rows: &[u64]) -> Result<Vec<u64>> {
        let mut paths = self.embedding.find_column(SOURCE_FILE).map(|column| metadata.columns[column].iter());
        let (mut current_path, mut input) = (None, 0);
        let link_row = |&row: &u64| {
            if let Some(path) =
                paths.as_mut().and_then(Iterator::next).filter(|&it| current_path.replace(it) != Some(it))
            {
                input = self.find_source_input(remove_formula_guard(&String::from_utf8_lossy(path)))?;
            }
            let row_count = source.input_row_counts[input];
            if row >= row_count {
                let problem = format!("it has {row_count} rows, but the embedding has the {SOURCE_ROW} {row}");
                return Err(Error::invalid(&source.input_names[input], problem).with_hint(SOURCE_HINT));
            }
            Ok(self.source_offsets[input] + row)
        };
        source_rows.iter().map(link_row).collect()
    }

    fn find_source_input(&self, path: &str) -> Result<usize> {
        [path, get_file_name(path)].iter().find_map(|name| *self.source_inputs.get(name)?).ok_or_else(|| {
            let message = format!("the embedding has rows of {path:?}, but no single source has that file name");
            Error::bad_input(message).with_hint(SOURCE_HINT)
        })
    }

    /// Returns the source's markers at `rows`, and its annotations by their index in `self.annotations`.
    /// A row that could not be read has no values.
    fn gather_rows(&self, source: &StoredTable, rows: &[u64]) -> Result<(Vec<f32>, HashMap<usize, TextColumn>)> {
        let (segments, width) = (&source.table.segments, source.table.values.width as usize);
        let get_start = |segment: &RowSegment| self.source_offsets[segment.input as usize] + segment.first_source_row;
        let mut markers = vec![f32::NAN; rows.len() * width];
        let mut annotations = Vec::new();
        for (index, location) in self.annotations.iter().enumerate() {
            if let Location::Source(name) = location {
                annotations.push((index, get_column_index(source, name)?, vec![Default::default(); rows.len()], false));
            }
        }
        // In order of source row, each segment is read once, even if the embedding has been sorted.
        let mut order = Vec::from_iter(0..rows.len());
        order.sort_by_key(|&row| rows[row]);
        let mut remaining = &order[order.partition_point(|&row| rows[row] < get_start(&segments[0]))..];
        while let Some(&first) = remaining.first() {
            let index = segments.partition_point(|segment| get_start(segment) <= rows[first]) - 1;
            let (segment, end) = (&segments[index], segments.get(index + 1).map_or(u64::MAX, get_start));
            let targets;
            (targets, remaining) = remaining.split_at(remaining.partition_point(|&row| rows[row] < end));
            let metadata: RowMetadata = self.context.read_value(segment.metadata)?;
            let find_position = |&target: &usize| {
                let offset = rows[target] - get_start(segment);
                let position = match &metadata.source_rows[..] {
                    [] => (offset < segment.row_count).then_some(offset as usize),
                    offsets => offsets.binary_search(&offset).ok(),
                };
                Some((target, position?))
            };
            let pairs = Vec::from_iter(targets.iter().filter_map(find_position));
            let bytes = self.context.read_range(source.table.values.ranges[index])?;
            for &(target, position) in &pairs {
                let row: &mut [u8] = bytemuck::cast_slice_mut(&mut markers[target * width..][..width]);
                row.copy_from_slice(&bytes[position * row.len()..][..row.len()]);
            }
            for (_, column, fields, is_categorical) in &mut annotations {
                let stored = Vec::from_iter(metadata.columns[*column].iter_typed());
                *is_categorical |= metadata.columns[*column].is_categorical;
                for &(target, position) in &pairs {
                    fields[target] = (stored[position].0, stored[position].1.to_vec());
                }
            }
        }
        let annotations = annotations.into_iter().map(|(index, _, fields, is_categorical)| {
            let fields = fields.iter().map(|(value_type, text): &(ValueType, Vec<u8>)| (*value_type, &text[..]));
            (index, TextColumn { is_categorical, ..collect_column(fields) })
        });
        Ok((markers, annotations.collect()))
    }
}

impl RowSource for JoinedRows<'_> {
    fn count_rows(&self) -> u64 {
        self.embedding.table.values.row_count()
    }

    fn count_chunks(&self) -> usize {
        self.embedding.table.segments.len()
    }

    fn read_chunk(&self, index: usize) -> Result<RowChunk> {
        let segment = &self.embedding.table.segments[index];
        let positions: Vec<[f32; 2]> = self.context.read_array(self.embedding.table.values.ranges[index])?;
        let metadata: RowMetadata = self.context.read_value(segment.metadata)?;
        let mut ids = vec![segment.list_source_rows(&metadata)];
        if let Some(column) = self.embedding.find_column(SOURCE_ROW) {
            ids.push(self.parse_source_rows(segment, &metadata.columns[column])?);
        }
        let (markers, mut source_annotations) = match (self.source, self.link_column) {
            (None, _) => Default::default(),
            (Some(source), Some(_)) => self.gather_rows(source, &self.link_rows(source, &metadata, &ids[1])?)?,
            (Some(source), None) => {
                let offset = self.embedding_offsets[segment.input as usize];
                self.gather_rows(source, &Vec::from_iter(ids[0].iter().map(|row| offset + row)))?
            }
        };
        let input_name = self.embedding.input_names[segment.input as usize].as_bytes();
        let annotations = self.annotations.iter().enumerate().map(|(index, location)| match location {
            Location::Embedding(name) => Ok(metadata.columns[get_column_index(self.embedding, name)?].clone()),
            Location::InputName => Ok(collect_column(positions.iter().map(|_| (ValueType::Text, input_name)))),
            _ => Ok(source_annotations.remove(&index).unwrap_or_default()),
        });
        Ok(RowChunk { annotations: annotations.collect::<Result<_>>()?, positions, markers, ids })
    }
}

fn get_column_index(table: &StoredTable, name: &str) -> Result<usize> {
    table.find_column(name).ok_or_else(|| Error::internal(format!("the column {name:?} was not copied")))
}

fn collect_column<'a>(fields: impl Iterator<Item = (ValueType, &'a [u8])>) -> TextColumn {
    let mut column = TextColumn::default();
    for (value_type, text) in fields {
        column.text.extend_from_slice(text);
        column.lengths.push(text.len() as u32);
        column.value_types.push(value_type);
    }
    column
}

/// The embedding may have been written on another operating system.
pub fn get_file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}
