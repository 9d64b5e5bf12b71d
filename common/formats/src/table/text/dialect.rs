//! Infers a text file's delimiter, header, decimal notation and column types from its first lines.

use std::collections::{BTreeMap, HashSet};

use super::numbers::{Notation, is_missing, is_number_like, parse_any};
use super::records::{Records, Separators, detect_line_end};
use crate::table::{Column, Decimal, Header, Role, TableSpec, validate_column_count};
use crate::text::remove_formula_guard;
use crate::{Error, Result};

const RECORDS_FOR_SEPARATOR: usize = 100;
const RECORDS_FOR_COLUMNS: usize = 300;

pub struct Dialect {
    pub separators: Separators,
    pub notation: Notation,
    pub columns: Vec<Column>,
    /// The bytes and the lines before the first row.
    pub start: u64,
    pub lines_before_rows: u64,
    pub notices: Vec<String>,
}

/// A record that is not blank, with its fields trimmed.
#[derive(Clone)]
struct Record {
    fields: Vec<String>,
    /// Whether the last field is quoted, which a separator at the end of the line is not.
    ends_in_quote: bool,
    line: u64,
    /// The bytes and the lines up to its end.
    end: (u64, u64),
}

impl Record {
    fn get_field(&self, index: usize) -> &str {
        self.fields.get(index).map_or("", String::as_str)
    }

    fn is_comment(&self) -> bool {
        self.get_field(0).starts_with('#') && !is_missing(self.get_field(0))
    }

    /// Whether it has the shape of a row or a header, which a title does not. R leaves out the header's first field.
    fn is_full(&self, width: usize) -> bool {
        let filled = self.fields.iter().filter(|field| !field.is_empty()).count();
        let is_indexed = self.get_field(0).is_empty() && filled + 1 == width;
        let fits = self.fields.len() + 1 >= width && self.fields.iter().skip(width).all(String::is_empty);
        fits && (2 * filled > width || is_indexed)
    }
}

impl Dialect {
    /// `head` is the start of the file, in whole lines.
    pub fn detect(file: &str, head: &[u8], spec: &TableSpec) -> Result<Self> {
        let separators = find_separators(head, detect_line_end(head), spec);
        let records = split_records(head, separators, RECORDS_FOR_COLUMNS).map_err(|cause| Error::io(file, cause))?;
        let body = &records[records.len() / 2..];
        let width = validate_column_count(file, find_modal_width(body) as u64)?;
        if records.is_empty() {
            return Err(Error::invalid(file, "it has no rows"));
        }

        let mut notices = Vec::new();
        let (header, first_row) = match spec.header {
            Header::SkipLine => {
                if records[0].line == 0 && records[0].fields.iter().all(|field| parse_any(field).is_some()) {
                    notices.push(format!("the first line of {file} looks like a row, but is skipped as a header"));
                }
                (None, usize::from(records[0].line == 0))
            }
            setting => {
                let (header, first_row) = find_header(file, &records, width, setting)?;
                if let Some(title) = records[..header.unwrap_or(first_row)].last() {
                    notices.push(format!("skipped the lines of {file} above its table, up to line {}", title.line + 1));
                }
                (header.map(|index| &records[index]), first_row)
            }
        };
        let (names, width) = align_header(header, &records[first_row..], width, separators);
        let rows: Vec<_> = records[first_row..].iter().filter(|row| row.fields.len() >= width).collect();
        let are_numbers: Vec<_> = (0..width).map(|index| holds_numbers(rows.iter().copied(), index)).collect();
        let number_fields =
            rows.iter().flat_map(|row| (0..width).filter(|&at| are_numbers[at]).map(|at| row.get_field(at)));
        let notation = match spec.decimal {
            Decimal::Point => Notation::Point,
            Decimal::Comma => Notation::Comma,
            Decimal::Detect => find_notation(file, number_fields, separators.field == b';')?,
        };

        let columns = (0..width).map(|index| {
            let name = names.as_ref().map_or((index + 1).to_string(), |names| names[index].clone());
            let is_unnamed = name.is_empty() || header.is_none();
            if is_unnamed && rows.iter().all(|row| row.get_field(index).is_empty()) {
                Column::with_role(name, false, Role::Empty)
            } else if spec.header == Header::SkipLine {
                Column::with_role(name, true, Role::Feature)
            } else {
                Column::new(name, are_numbers[index])
            }
        });
        let mut columns: Vec<_> = columns.collect();
        for (index, column) in columns.iter_mut().enumerate().filter(|(_, column)| column.name.is_empty()) {
            column.name = if index == 0 { "index".to_owned() } else { (index + 1).to_string() };
        }
        let (start, lines_before_rows) = first_row.checked_sub(1).map_or((0, 0), |last| records[last].end);
        Ok(Self { separators, notation, columns, start, lines_before_rows, notices })
    }
}

fn split_records(head: &[u8], separators: Separators, max_count: usize) -> std::io::Result<Vec<Record>> {
    let mut reader = Records::new(head, separators);
    let mut records = Vec::new();
    while records.len() < max_count && reader.advance()? {
        if !reader.is_blank_from(0) {
            let fields = (0..reader.count_fields())
                .map(|index| String::from_utf8_lossy(reader.get_field(index)).trim().to_owned());
            let ends_in_quote =
                head[..reader.bytes as usize].iter().rfind(|byte| !b"\r\n".contains(byte)) == Some(&b'"');
            records.push(Record {
                fields: fields.collect(),
                ends_in_quote,
                line: reader.line,
                end: (reader.bytes, reader.lines),
            });
        }
    }
    Ok(records)
}

fn find_modal_width(records: &[Record]) -> usize {
    let mut counts = BTreeMap::new();
    for record in records {
        *counts.entry(record.fields.len()).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(width, _)| width)
}

/// Takes the separator that yields the most numbers. Spaces also occur within text, so they count only if nothing
/// else works, or if they leave nothing but numbers.
fn find_separators(head: &[u8], line: u8, spec: &TableSpec) -> Separators {
    let score = |separators: &Separators| {
        let records = split_records(head, *separators, RECORDS_FOR_SEPARATOR).unwrap_or_default();
        let body = &records[records.len() / 2..];
        let width = find_modal_width(body);
        let fields = || body.iter().filter(|row| row.fields.len() == width).flat_map(|row| &row.fields);
        let numbers = fields().filter(|field| parse_any(field).is_some()).count();
        let is_all_numbers = width > 1 && numbers == fields().count();
        // One name above rows such as 1,5 is one column with decimal commas.
        let is_one_name = |first: &Record| first.fields.len() == 1 && parse_any(first.get_field(0)).is_none();
        let splits_decimals = separators.field == b','
            && width == 2
            && fields().all(|field| field.parse::<i64>().is_ok())
            && (spec.decimal == Decimal::Comma || records.first().is_some_and(is_one_name))
            && records.iter().skip(1).all(|row| row.fields.iter().all(|field| parse_any(field).is_some()));
        match separators.field {
            _ if splits_decimals => (false, 0, false),
            b' ' if !is_all_numbers => (false, numbers.min(1), false),
            _ => (is_all_numbers, numbers, width > 1),
        }
    };
    let least_likely_first = b" |,;\t".map(|field| Separators { field, line });
    least_likely_first.into_iter().max_by_key(score).expect("there are candidates")
}

/// A column holds numbers unless most of what it holds is text.
fn holds_numbers<'a>(rows: impl Iterator<Item = &'a Record>, index: usize) -> bool {
    let present = rows.map(|row| row.get_field(index)).filter(|field| !is_missing(field));
    present.map(|field| if is_number_like(field) { 1 } else { -1 }).sum::<i32>() >= 0
}

/// The indexes of the header, if there is one, and of the first row.
fn find_header(file: &str, records: &[Record], width: usize, setting: Header) -> Result<(Option<usize>, usize)> {
    let body = &records[records.len() / 2..];
    let is_used = |&index: &usize| body.iter().any(|row| !row.get_field(index).is_empty());
    let used: Vec<_> = (0..width).filter(is_used).collect();
    let used_width = used.last().map_or(width, |last| last + 1);
    let number_indexes: Vec<_> = used.into_iter().filter(|&index| holds_numbers(body.iter(), index)).collect();
    // A row with many missing values is not a title: it must be parsed, and reported as an error.
    let starts_table = |record: &Record| {
        let mut fields = number_indexes.iter().map(|&index| record.get_field(index));
        let is_sparse_row = record.fields.len() == width
            && fields.clone().any(is_number_like)
            && fields.all(|field| is_missing(field) || is_number_like(field));
        let is_full = record.is_full(used_width) || record.is_full(width);
        !record.is_comment() && (is_full || is_sparse_row || record.fields.iter().all(|field| is_number_like(field)))
    };
    let first = records.iter().position(starts_table).unwrap_or(0);
    let is_header = match setting {
        Header::Present => true,
        Header::Absent => false,
        _ => is_header(&records[first], body, &number_indexes).ok_or_else(|| {
            let line = records[first].line + 1;
            Error::invalid(file, format!("line {line} could be either a header or the first row"))
                .with_hint("say which with --header or --no-header")
        })?,
    };
    if is_header {
        return Ok((Some(first), first + 1));
    }
    // NumPy writes the header as a comment.
    let is_commented_header = |&above: &usize| {
        let Record { fields, .. } = &records[above];
        records[above].is_comment()
            && width > 1
            && (fields.len() == width || fields.len() == width + 1 && fields[0] == "#")
    };
    Ok((first.checked_sub(1).filter(is_commented_header), first))
}

/// Returns `None` if `first` is ambiguous.
fn is_header(first: &Record, body: &[Record], number_indexes: &[usize]) -> Option<bool> {
    let fields: Vec<_> = number_indexes.iter().map(|&index| first.get_field(index)).collect();
    let words = fields.iter().filter(|field| !is_missing(field) && !is_number_like(field)).count();
    if 2 * words > fields.len() || fields.is_empty() {
        return Some(true);
    }
    let numbers: Vec<_> =
        fields.iter().filter(|field| is_number_like(field)).map(|field| field.parse::<u32>().ok()).collect();
    if numbers.is_empty() {
        return Some(words > 0);
    }
    let is_whole = |field: &str| field.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let body_is_whole = body.iter().all(|row| number_indexes.iter().all(|&index| is_whole(row.get_field(index))));
    let Some(numbers) = numbers.into_iter().collect::<Option<Vec<_>>>() else { return (words == 0).then_some(false) };
    // pandas names columns 0, 1, 2 and so on, and leaves the corner above its index empty.
    let are_positions =
        numbers[0] <= 1 && numbers.array_windows().all(|[name, next]| name.checked_add(1) == Some(*next));
    let has_corner = first.get_field(0).is_empty() && body.iter().all(|row| !row.get_field(0).is_empty());
    let is_ascending = numbers.array_windows().all(|[name, next]| name < next);
    if has_corner && are_positions || !body_is_whole && (words > 0 || are_positions && numbers.len() > 1) {
        Some(true)
    } else if words > 0 || body.len() > 1 && numbers.len() > 2 && (are_positions || is_ascending && !body_is_whole) {
        None
    } else {
        Some(false)
    }
}

/// Returns the names of the columns, and their number. Fields at the end of the rows that have no name and are always
/// empty are not columns.
fn align_header(
    header: Option<&Record>,
    rows: &[Record],
    width: usize,
    separators: Separators,
) -> (Option<Vec<String>>, usize) {
    let count_used = |fields: &[String]| fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1);
    let count_written = |row: &Record| if row.ends_in_quote { row.fields.len() } else { count_used(&row.fields) };
    let used_width = rows.iter().map(count_written).max().unwrap_or(width).min(width);
    let Some(header) = header else { return (None, used_width) };

    let mut names: Vec<_> =
        header.fields.iter().map(|name| remove_formula_guard(name.trim_matches('"')).to_owned()).collect();
    if separators.field == b' ' && names[0] == "#" && names.len() > width {
        names.remove(0);
    } else if let Some(name) = names[0].strip_prefix('#') {
        names[0] = name.trim().to_owned();
    }
    // R omits the name above its row names. A note after the last separator of a few rows is no evidence of that.
    let is_one_short = count_used(&names) + 1 == used_width && names.len() < width;
    let is_last_filled = 2 * rows.iter().filter(|row| count_written(row) >= used_width).count() > rows.len();
    let has_row_names = || {
        let mut seen = HashSet::new();
        rows.iter()
            .map(|row| row.get_field(0))
            .all(|name| seen.insert(name) && parse_any(name).is_none_or(|it| it.fract() == 0.0))
    };
    if is_one_short && !header.is_comment() && (is_last_filled || has_row_names()) {
        names.insert(0, String::new());
    }
    let width = used_width.max(count_used(&names).min(width));
    names.resize(width, String::new());
    (Some(names), width)
}

/// A field such as 1,234 fits both notations, so the other fields decide.
fn find_notation<'a>(file: &str, fields: impl Iterator<Item = &'a str>, has_semicolons: bool) -> Result<Notation> {
    let (mut points, mut commas, mut ambiguous) = (0, 0, None);
    for field in fields.filter(|field| field.contains([',', '.'])) {
        match (Notation::Point.parse(field.as_bytes()), Notation::Comma.parse(field.as_bytes())) {
            (Some(_), None) => points += 1,
            (None, Some(_)) => commas += 1,
            (Some(_), Some(_)) if has_semicolons || field.contains(',') => ambiguous = ambiguous.or(Some(field)),
            _ => {}
        }
    }
    match ambiguous {
        _ if commas > points => Ok(Notation::Comma),
        _ if points > 0 => Ok(Notation::Point),
        None => Ok(Notation::Plain),
        Some(field) => Err(Error::invalid(file, format!("the mark in {field:?} may set off decimals or thousands"))
            .with_hint("name the decimal mark with --decimal point or --decimal comma")),
    }
}
