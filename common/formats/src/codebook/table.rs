//! Delimited codebooks with one row per gene. Columns are identified by header or inferred from their contents.

use std::collections::BTreeMap;

use super::controls::{is_control_name, is_true_flag};
use super::symbols::DARK_LETTER;
use super::{Entry, MAX_GENES, MAX_ROUNDS};
use crate::phrases::{format_name_notice, shorten_name};
use crate::{Error, Result};

const CODE_HEADERS: [&str; 7] = ["code", "barcode", "codeword", "gene code", "tag", "sequence", "seq"];
const NAME_HEADERS: [&str; 8] = ["gene", "gene name", "genename", "genes", "gene symbol", "symbol", "target", "name"];
/// Columns of flags that mark the negative controls, and of categories such as "gene" and "negative control".
const CONTROL_HEADERS: [&str; 6] =
    ["negative control", "is negative control", "control", "is control", "blank", "is blank"];
const CATEGORY_HEADERS: [&str; 4] = ["type", "feature type", "category", "class"];
const MAX_COLUMNS: usize = 256;
/// Bounds the memory of a code, which the caller rejects if it is this long.
const MAX_CODE_LETTERS: usize = MAX_ROUNDS + 1;
/// Number of rows sampled to infer the delimiter.
const DELIMITER_SAMPLE_ROWS: usize = 200;

struct Row {
    line_number: usize,
    fields: Vec<String>,
}

impl Row {
    fn get_field(&self, column: usize) -> &str {
        self.fields.get(column).map_or("", String::as_str)
    }

    fn find_header_column(&self, headers: &[&str]) -> Option<usize> {
        let titles: Vec<String> =
            self.fields.iter().map(|field| field.to_lowercase().replace(['_', '.'], " ")).collect();
        headers.iter().find_map(|header| titles.iter().position(|title| title == header))
    }
}

/// Column index, alphabet type and length of a candidate code column.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CodeFormat {
    column: usize,
    has_letters: bool,
    length: usize,
}

pub fn parse_entries(file: &str, text: &str, bases: Option<&str>, notices: &mut Vec<String>) -> Result<Vec<Entry>> {
    let alphabet = bases.unwrap_or("ACGT");
    let support = |delimiter: &u8| {
        count_code_formats(&split_rows(text, *delimiter, DELIMITER_SAMPLE_ROWS), alphabet).into_values().max()
    };
    // `max_by_key` returns the last maximum, so space has the lowest priority and names may contain spaces.
    let delimiter = b" |;,\t".iter().copied().max_by_key(support).unwrap_or(b'\t');
    let rows = split_rows(text, delimiter, 2 * MAX_GENES);
    let code_format = infer_code_format(file, &rows, alphabet)?;
    if code_format.has_letters && bases.is_none() {
        return Err(Error::invalid(file, "the codes are letters, but `bases` is not set")
            .with_hint("give the letters in channel order in the experiment, such as bases = \"ACGT\""));
    }
    let alphabet = if code_format.has_letters { alphabet } else { "0123456789" };
    let dark_base = find_dark_base(alphabet);

    // A majority of valid symbols suffices, so a typo in the first code is reported instead of skipped as a header.
    let is_gene = |row: &Row| {
        let code = row.get_field(code_format.column).to_ascii_uppercase();
        let letters = || code.chars().filter(|&letter| letter != DARK_LETTER);
        let valid_count = letters().filter(|&letter| alphabet.contains(letter) || dark_base == Some(letter)).count();
        2 * valid_count > letters().count() && row.find_header_column(&CODE_HEADERS) != Some(code_format.column)
    };
    let (preamble, genes) = rows.split_at(rows.iter().position(is_gene).unwrap_or(0));
    let header = preamble.iter().rfind(|row| !row.get_field(code_format.column).is_empty());
    let titles: Vec<String> = preamble
        .iter()
        .filter(|row| {
            row.find_header_column(&CODE_HEADERS).is_none() && row.find_header_column(&NAME_HEADERS).is_none()
        })
        .map(|row| format!("line {} ({})", row.line_number, shorten_name(&row.fields.join(" "))))
        .collect();
    notices.extend(format_name_notice("lines above the first code are taken as titles", &titles));
    let genes: Vec<&Row> = genes.iter().filter(|row| header.is_none_or(|header| header.fields != row.fields)).collect();
    let (name_column, id_column) = find_name_columns(file, header, &genes, code_format.column, notices)?;
    let [control_column, category_column] =
        [&CONTROL_HEADERS[..], &CATEGORY_HEADERS].map(|headers| header.and_then(|row| row.find_header_column(headers)));
    let is_control = |row: &Row| {
        control_column.is_some_and(|column| is_true_flag(row.get_field(column)))
            || control_column.iter().chain(&category_column).any(|&column| is_control_name(row.get_field(column)))
    };
    if let Some(base) = dark_base
        && genes.iter().any(|row| row.get_field(code_format.column).to_ascii_uppercase().contains(base))
    {
        notices.push(format!("the base {base} is not in `bases`, so it is decoded as dark: it has no dye"));
    }

    let entry = |row: &&Row| {
        let code_text = row.get_field(code_format.column);
        let id = id_column.map(|column| row.get_field(column)).filter(|id| !id.is_empty());
        let code = parse_code(file, row, code_format, alphabet, dark_base)?;
        Ok(Entry {
            name: row.get_field(name_column).to_owned(),
            fallback_name: id.unwrap_or(code_text).to_owned(),
            code,
            is_control: is_control(row),
        })
    };
    genes.iter().map(entry).collect()
}

/// Returns the fourth base if `alphabet` consists of three of A, C, G and T.
fn find_dark_base(alphabet: &str) -> Option<char> {
    let absent_bases: Vec<char> = "ACGT".chars().filter(|&base| !alphabet.contains(base)).collect();
    (alphabet.len() == 3 && absent_bases.len() == 1).then(|| absent_bases[0])
}

/// Returns the first `max_rows` rows that are neither blank nor comments. A space `delimiter` matches any whitespace.
fn split_rows(text: &str, delimiter: u8, max_rows: usize) -> Vec<Row> {
    let clean = |field: &str| {
        // Strips the spreadsheet escapes that preserve leading zeros: '0123 and ="0123".
        let field = field.trim().trim_start_matches('\u{feff}');
        field.strip_prefix("=\"").unwrap_or(field).trim_matches(['"', '\'']).trim().to_owned()
    };
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let rows: Box<dyn Iterator<Item = Row>> = if delimiter == b' ' {
        let row = |(line, text): (usize, &str)| Row {
            line_number: line,
            fields: text.split_whitespace().take(MAX_COLUMNS).map(clean).collect(),
        };
        Box::new((1..).zip(text.lines()).map(row))
    } else {
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
        let bytes = text.as_bytes();
        Box::new(reader.into_records().map_while(|record| record.ok()).map(move |record| {
            // The reported position precedes any blank lines before the record.
            let (line, start) =
                record.position().map_or((0, 0), |position| (position.line() as usize, position.byte() as usize));
            let blank_lines = bytes[start..].iter().take_while(|&&byte| byte == b'\n').count();
            Row { line_number: line + blank_lines, fields: record.iter().take(MAX_COLUMNS).map(clean).collect() }
        }))
    };
    let is_content = |row: &Row| row.fields.iter().any(|field| !field.is_empty()) && !is_comment(row.get_field(0));
    rows.filter(is_content).take(max_rows).collect()
}

/// Matches `#` comments and Markdown code fences, but not spreadsheet error values such as #N/A.
fn is_comment(first_field: &str) -> bool {
    first_field.starts_with(['#', '`']) && !["#N/A", "#NAME?", "#REF!", "#VALUE!"].contains(&first_field)
}

/// Counts the rows that match each code format. A field with a dark round may be a date or an ID, so others count twice.
fn count_code_formats(rows: &[Row], alphabet: &str) -> BTreeMap<CodeFormat, usize> {
    let mut counts = BTreeMap::new();
    for row in rows.iter().filter(|row| row.fields.len() > 1) {
        for (column, field) in row.fields.iter().enumerate().filter(|(_, field)| field.len() > 1) {
            let is_base = |letter: char| alphabet.contains(letter.to_ascii_uppercase()) || "ACGT".contains(letter);
            let letters = || field.chars().filter(|&letter| letter != DARK_LETTER);
            let has_letters = letters().all(is_base);
            if letters().next().is_some() && (has_letters || letters().all(|letter| letter.is_ascii_digit())) {
                let weight = if field.contains(DARK_LETTER) { 1 } else { 2 };
                *counts.entry(CodeFormat { column, has_letters, length: field.len() }).or_default() += weight;
            }
        }
    }
    counts
}

fn infer_code_format(file: &str, rows: &[Row], alphabet: &str) -> Result<CodeFormat> {
    let mut counts = count_code_formats(rows, alphabet);
    let header_column = rows.iter().take(10).find_map(|row| row.find_header_column(&CODE_HEADERS));
    if counts.keys().any(|code_format| Some(code_format.column) == header_column) {
        counts.retain(|code_format, _| Some(code_format.column) == header_column);
    } else {
        counts.retain(|code_format, _| !is_row_index(rows, code_format.column));
    }
    let Some((&best, &max_count)) = counts.iter().max_by_key(|&(code_format, count)| (count, code_format.length))
    else {
        return Err(Error::invalid(file, "no column of codes was found")
            .with_hint("a line has a gene's name and its code, such as \"Aldoc 0123456\" or \"Aldoc,TTAAGTA\""));
    };
    if let Some((tied, _)) =
        counts.iter().find(|&(code_format, &count)| code_format.column != best.column && count == max_count)
    {
        let (first, second) = (best.column.min(tied.column) + 1, best.column.max(tied.column) + 1);
        return Err(Error::invalid(file, format!("columns {first} and {second} could both be the codes"))
            .with_hint("add a header line that calls one column \"gene\" and one \"code\""));
    }
    Ok(best)
}

/// Tests whether `column` holds consecutive integers starting at 0 or 1.
fn is_row_index(rows: &[Row], column: usize) -> bool {
    let numbers: Vec<&str> =
        rows.iter().map(|row| row.get_field(column)).skip_while(|field| !["0", "1"].contains(field)).collect();
    let first = usize::from(numbers.first() == Some(&"1"));
    numbers.len() > 1 && numbers.iter().zip(first..).all(|(field, number)| *field == number.to_string())
}

/// Returns the indices of the gene name column and of the probe ID column, if any.
fn find_name_columns(
    file: &str,
    header: Option<&Row>,
    genes: &[&Row],
    code_column: usize,
    notices: &mut Vec<String>,
) -> Result<(usize, Option<usize>)> {
    let values = |column: usize| genes.iter().map(move |row| row.get_field(column)).filter(|field| !field.is_empty());
    let width = genes.iter().map(|row| row.fields.len()).max().unwrap_or(0);
    let columns: Vec<usize> =
        (0..width).filter(|&column| column != code_column && values(column).count() > 0).collect();
    // Probe IDs are a common prefix followed by a number, such as GII12.
    let is_id = |column: &usize| {
        let mut prefixes =
            values(*column).map(|field| field.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
        let first = prefixes.next();
        values(*column).all(|field| field.ends_with(|c: char| c.is_ascii_digit()))
            && prefixes.all(|prefix| Some(prefix) == first)
    };
    let id_column = columns.iter().copied().find(is_id);
    if let Some(header_column) = header
        .and_then(|header| header.find_header_column(&NAME_HEADERS))
        .filter(|&header_column| header_column != code_column)
    {
        return Ok((header_column, id_column));
    }
    let text_columns: Vec<usize> = columns.iter().copied().filter(|column| !is_id(column)).collect();
    let column = *text_columns
        .first()
        .or(columns.last())
        .ok_or_else(|| Error::invalid(file, "no column of gene names was found"))?;
    if text_columns.len() > 1 {
        notices.push(format!(
            "gene names are taken from column {}; to use another column, give it the header \"gene\"",
            column + 1
        ));
    }
    Ok((column, id_column))
}

fn parse_code(
    file: &str,
    row: &Row,
    code_format: CodeFormat,
    alphabet: &str,
    dark_base: Option<char>,
) -> Result<Vec<Vec<u8>>> {
    let code_text = row.get_field(code_format.column);
    let line_error = |problem: String| Error::invalid(file, format!("line {}: {problem}", row.line_number));
    if code_text.is_empty() {
        return Err(line_error(format!("{:?} has no code", shorten_name(row.fields.join(" ").trim()))));
    }
    let dye = |letter: char| {
        let unknown = || {
            line_error(format!("the code {:?} has {letter:?}, which is not one of {alphabet}", shorten_name(code_text)))
        };
        if letter == DARK_LETTER || dark_base == Some(letter.to_ascii_uppercase()) {
            return Ok(Vec::new());
        }
        alphabet.find(letter.to_ascii_uppercase()).map(|dye| vec![dye as u8]).ok_or_else(unknown)
    };
    let code = code_text.chars().take(MAX_CODE_LETTERS).map(dye).collect::<Result<Vec<_>>>()?;
    let round_count = code_text.chars().count();
    if round_count != code_format.length {
        let error = line_error(format!(
            "the code {} has {} rounds, but most have {}",
            shorten_name(code_text),
            round_count,
            code_format.length
        ));
        let may_lack_leading_zeros = !code_format.has_letters && round_count < code_format.length;
        let hint = "a spreadsheet may have dropped leading zeros; format the column as text";
        return Err(if may_lack_leading_zeros { error.with_hint(hint) } else { error });
    }
    Ok(code)
}
