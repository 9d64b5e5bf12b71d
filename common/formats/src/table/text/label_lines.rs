//! Splits a text file of labels into one entry for each line.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader};

use spotsne_core::{Source, SourceReader};

use super::records::{Records, Separators, detect_line_end};
use super::{BUFFER_BYTES, Compression, decompress, read_head};
use crate::table::TextColumnBuilder;
use crate::{Error, Result};

/// The records that decide whether the file has several columns.
const SAMPLE_RECORDS: usize = 1000;
/// Text holds no NUL, so with this separator a field is a whole line.
const NO_SEPARATOR: u8 = 0;
/// Common headers, in lower case and without punctuation.
const HEADER_NAMES: [&str; 15] = [
    "annotation",
    "category",
    "celltype",
    "class",
    "classes",
    "cluster",
    "clusters",
    "column0",
    "group",
    "label",
    "labels",
    "leiden",
    "louvain",
    "population",
    "type",
];

pub struct LabelLines {
    /// With the header, if there is one. A blank line is a null.
    pub entries: TextColumnBuilder,
    /// The entries at the end that are blank lines, which may or may not be labels.
    pub trailing_blank_count: usize,
    /// If the file has several columns, the index of the one that was read.
    pub column: Option<usize>,
    /// Whether the first line has the shape of a data frame's header.
    pub has_frame_header: bool,
}

/// The shape of a file of several columns.
struct Columns {
    separator: u8,
    width: usize,
    label_column: usize,
    has_frame_header: bool,
}

pub fn is_label_header(field: &[u8]) -> bool {
    let letters = || field.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase);
    HEADER_NAMES.iter().any(|name| name.bytes().eq(letters()))
}

pub fn has_digit(field: &[u8]) -> bool {
    field.iter().any(u8::is_ascii_digit)
}

/// Stops after `max_count` entries.
pub fn read_label_lines(source: &dyn Source, max_count: usize) -> Result<LabelLines> {
    let (compression, to_error) = (Compression::detect(source)?, |cause| Error::io(source.name(), cause));
    let (head, _) = read_head(source, compression).map_err(to_error)?;
    if head.contains(&0) {
        return Err(Error::invalid(source.name(), "it is neither text nor a .npy file")
            .with_hint("save the labels as text, one on each line, or with numpy.save"));
    }
    let line = detect_line_end(&head);
    let columns = b"\t;,".iter().find_map(|&field| detect_columns(&head, Separators { field, line }));
    let text = decompress(BufReader::with_capacity(BUFFER_BYTES, SourceReader::new(source)), compression);
    let field = columns.as_ref().map_or(NO_SEPARATOR, |columns| columns.separator);
    let mut records = Records::new(BufReader::new(text), Separators { field, line });
    let lines = match columns {
        Some(columns) => read_column(&mut records, &columns, max_count),
        None => read_whole_lines(&mut records, line, max_count),
    };
    if records.in_quotes {
        return Err(Error::invalid(source.name(), "a quote is opened and never closed"));
    }
    lines.map_err(to_error)
}

fn read_whole_lines(records: &mut Records<impl BufRead>, line_end: u8, max_count: usize) -> io::Result<LabelLines> {
    let (mut entries, mut next_line) = (TextColumnBuilder::default(), 0);
    let push_blanks = |entries: &mut TextColumnBuilder, line_count: u64| {
        let count = (line_count as usize).min(max_count.saturating_sub(entries.len()));
        (0..count).for_each(|_| entries.push_field(b""));
        count
    };
    while entries.len() < max_count && records.advance()? {
        if !records.get_field(0).is_empty() && records.is_blank_from(0) {
            continue;
        }
        let first_line =
            records.line.saturating_sub(memchr::memchr_iter(line_end, records.get_field(0)).count() as u64);
        push_blanks(&mut entries, first_line.saturating_sub(next_line));
        entries.push_field(records.get_field(0).trim_ascii());
        next_line = records.line + 1;
    }
    let trailing_blank_count = push_blanks(&mut entries, records.lines.saturating_sub(next_line));
    Ok(LabelLines { entries, trailing_blank_count, column: None, has_frame_header: false })
}

/// Whether the record lacks even an index. In a single column with a trailing separator, that is an empty label.
fn is_filler(records: &Records<impl BufRead>, label_column: usize) -> bool {
    records.is_blank_from(0) && (label_column > 0 || records.count_fields() == 1)
}

/// An empty label has its separators here, so a blank line is no entry.
fn read_column(records: &mut Records<impl BufRead>, columns: &Columns, max_count: usize) -> io::Result<LabelLines> {
    let &Columns { width, label_column, has_frame_header, .. } = columns;
    let mut entries = TextColumnBuilder::default();
    while entries.len() < max_count && records.advance()? {
        if is_filler(records, label_column) {
            continue;
        }
        if records.count_fields() != width && !entries.is_empty() {
            let problem = format!("line {} has {} fields; expected {width}", records.line + 1, records.count_fields());
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        entries.push_field(records.get_field(label_column.min(records.count_fields() - 1)).trim_ascii());
    }
    Ok(LabelLines { entries, trailing_blank_count: 0, column: Some(label_column), has_frame_header })
}

/// Returns nothing if the separator may be part of the labels, as in `T cell, activated`.
fn detect_columns(head: &[u8], separators: Separators) -> Option<Columns> {
    let (mut reader, mut records) = (Records::new(head, separators), Vec::<Vec<_>>::new());
    while records.len() < SAMPLE_RECORDS && reader.advance().ok()? {
        if !reader.is_blank_from(0) {
            records.push((0..reader.count_fields()).map(|index| reader.get_field(index).to_vec()).collect());
        }
    }
    let (first, body) = records.split_first()?;
    let width = body.first()?.len();
    if width < 2 || body.iter().any(|record| record.len() != width) {
        return None;
    }
    let get_fields = |column: usize| body.iter().map(move |record| &record[column][..]);
    let is_distinct = |column| get_fields(column).collect::<HashSet<_>>().len() == body.len();
    let is_used = |&column: &usize| records.iter().any(|record| record.get(column).is_some_and(|it| !it.is_empty()));
    let last_column = (0..width).rfind(is_used)?;

    let (has_index, is_tab) = (is_distinct(0), separators.field == b'\t');
    let is_quoted = head.array_windows().any(|pair| *pair == [b'"', separators.field]);
    let has_corner = first[0].is_empty() && get_fields(0).all(|field| !field.is_empty());
    // R's write.table omits the header's first field.
    let lacks_corner = first.len() + 1 == width && has_index && (is_quoted || is_tab);
    if first.len() != width && !lacks_corner {
        return None;
    }
    let has_frame_header = has_corner || lacks_corner;
    let has_header = first.iter().enumerate().all(|(column, name)| get_fields(column).all(|field| field != name));
    let has_integer_index = has_index && get_fields(0).all(|field| field.iter().all(u8::is_ascii_digit));
    let has_named_index = has_index && has_header && !has_digit(&first[0]) && get_fields(0).all(has_digit);
    let is_prose = records.iter().any(|record| record[1..].iter().any(|field| field.starts_with(b" ")));
    let is_table = has_frame_header || has_integer_index || has_named_index || is_tab || is_quoted || last_column == 0;
    if !is_table && (is_prose || !has_index && !has_header) {
        return None;
    }

    let first_candidate = usize::from(has_index || has_frame_header);
    let named_column = (first_candidate..first.len()).rfind(|&it| !lacks_corner && is_label_header(&first[it]));
    let is_text = |field| fast_float2::parse::<f64, _>(field).is_err();
    let ends_in_ids = first_candidate == 0 && is_distinct(last_column) && get_fields(last_column).all(is_text);
    let label_column = named_column.unwrap_or(last_column.saturating_sub(ends_in_ids.into()));
    Some(Columns { separator: separators.field, width, label_column, has_frame_header })
}
