//! A small table of text that a person maintains, such as a sample sheet or a panel.

use spotsne_core::Source;

use super::records::{Records, Separators, detect_line_end};
use crate::table::plan::normalise_name;
use crate::text::{read_text, remove_formula_guard};
use crate::{Error, Result};

const MAX_BYTES: u64 = 4 << 20;
/// The header is among this many first records.
const HEAD_RECORD_COUNT: usize = 32;

pub struct Sheet {
    pub name: String,
    /// An unnamed column, such as a data frame's index, has an empty name.
    pub header: Vec<String>,
    pub rows: Vec<SheetRow>,
}

/// A record that is not blank.
pub struct SheetRow {
    /// From 1.
    pub line: u64,
    /// Trimmed, and without the empty ones at the end.
    pub fields: Vec<String>,
}

impl SheetRow {
    pub fn get_field(&self, column: usize) -> &str {
        self.fields.get(column).map_or("", String::as_str)
    }
}

impl Sheet {
    /// The header is the first record that satisfies `is_header`, which is also given the next record. The separator
    /// is the one that splits it into the most fields, and a space only if no other does. `expected_header` describes
    /// it, for the error if there is none.
    pub fn read(
        source: &dyn Source,
        expected_header: &str,
        is_header: impl Fn(&[String], &[String]) -> bool,
    ) -> Result<Self> {
        let (name, text) = (source.name(), read_text(source, MAX_BYTES)?);
        let find_header = |&separator: &u8| {
            let head = split_rows(name, &text, separator, HEAD_RECORD_COUNT).ok()?;
            let index = head.array_windows().position(|[row, next]| is_header(&row.fields, &next.fields))?;
            Some(((separator != b' ', head[index].fields.len()), separator, index))
        };
        let Some((_, separator, index)) = b" |,;\t".iter().filter_map(find_header).max_by_key(|found| found.0) else {
            split_rows(name, &text, b',', HEAD_RECORD_COUNT)?;
            return Err(Error::invalid(name, format!("expected {expected_header}, and rows below it")));
        };
        let mut rows = split_rows(name, &text, separator, usize::MAX)?.split_off(index);
        let mut header = rows.remove(0).fields;
        rows.retain(|row| row.fields != header && !row.get_field(0).starts_with("# "));
        header[0] = header[0].trim_start_matches(['#', ' ']).to_owned();
        // R's write.table omits the name above its row names.
        if 2 * rows.iter().filter(|row| row.fields.len() == header.len() + 1).count() > rows.len() {
            header.insert(0, String::new());
        }
        let sheet = Self { name: name.to_owned(), header, rows };
        match sheet.rows.iter().find(|row| row.fields.len() > sheet.header.len()) {
            Some(row) => {
                let problem = format!("expected {} fields, found {}", sheet.header.len(), row.fields.len());
                Err(sheet.reject_row(row, problem))
            }
            None => Ok(sheet),
        }
    }

    pub fn reject_row(&self, row: &SheetRow, problem: impl std::fmt::Display) -> Error {
        Error::invalid(&self.name, format!("line {}: {problem}", row.line))
    }
}

/// The index in `header` of the first of `names` that it has. They are in lower case, without punctuation.
pub fn find_header_column(header: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| header.iter().position(|field| normalise_name(field) == *name))
}

fn split_rows(name: &str, text: &str, separator: u8, max_count: usize) -> Result<Vec<SheetRow>> {
    let separators = Separators { field: separator, line: detect_line_end(text.as_bytes()) };
    let (mut records, mut rows) = (Records::new(text.as_bytes(), separators), Vec::new());
    while rows.len() < max_count && records.advance().map_err(|cause| Error::io(name, cause))? {
        let get_field = |index| {
            let field = String::from_utf8_lossy(records.get_field(index));
            // After a space, the parser takes quotes for text.
            let field = field.trim();
            remove_formula_guard(field.strip_circumfix('"', '"').unwrap_or(field)).to_owned()
        };
        if let Some(last) = (0..records.count_fields()).rfind(|&index| !get_field(index).is_empty()) {
            rows.push(SheetRow { line: records.line + 1, fields: (0..=last).map(get_field).collect() });
        }
    }
    if records.in_quotes {
        return Err(Error::invalid(name, "a quote is opened and never closed"));
    }
    Ok(rows)
}
