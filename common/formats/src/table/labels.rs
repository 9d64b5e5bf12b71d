//! A file with one label for each row of a table.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use spotsne_core::Source;

use super::npy::NpyTable;
use super::text::{LabelLines, has_digit, is_label_header, read_label_lines};
use super::{Projection, TableFile, TextColumnBuilder, split_name};
use crate::{Error, Result, npy, phrases};

/// Surplus labels are counted up to this, for the error message.
const MAX_SURPLUS_LABELS: usize = 1 << 20;
/// With fewer lines than this, a class of one row says nothing about the first line.
const MIN_LINES_FOR_CLASSES: usize = 20;
const MAX_CLASSES: usize = 10_000;

/// Reads a `.npy` file or text, and returns the labels and the notices. `row_counts` are the rows of the inputs and
/// the rows that are embedded; the number of labels is one of the two.
pub fn read_labels(source: Arc<dyn Source>, row_counts: [u64; 2]) -> Result<(TextColumnBuilder, Vec<String>)> {
    let row_counts = row_counts.map(|count| count as usize);
    if split_name(source.name()).1 != "npy" {
        return read_text(&*source, row_counts);
    }
    let labels = read_npy(source.clone())?;
    if !row_counts.contains(&labels.len()) {
        return Err(reject_count(source.name(), row_counts, &format!("{} labels", labels.len())));
    }
    Ok((labels, Vec::new()))
}

/// Of several columns of numbers, the last is read.
fn read_npy(source: Arc<dyn Source>) -> Result<TextColumnBuilder> {
    let mut labels = TextColumnBuilder::default();
    if !npy::read_strings(&*source, |label| labels.push(label))? {
        let file = NpyTable::open(source)?;
        let projection = Projection { numbers: Vec::new(), metadata: vec![file.get_layout().columns.len() - 1] };
        file.read(0..file.get_layout().row_count, &projection, &mut |batch| {
            (0..batch.row_count).for_each(|row| labels.push_row(&batch.metadata[0], row));
            ControlFlow::Continue(())
        })?;
    }
    Ok(labels)
}

fn read_text(source: &dyn Source, row_counts: [usize; 2]) -> Result<(TextColumnBuilder, Vec<String>)> {
    let (name, max_count) = (source.name(), row_counts[0] + MAX_SURPLUS_LABELS);
    let lines = read_label_lines(source, max_count)?;
    let LabelLines { entries, trailing_blank_count, column, .. } = &lines;
    let (line_count, filled_count) = (entries.len(), entries.len() - trailing_blank_count);
    if filled_count == 0 {
        return Err(reject_count(name, row_counts, "0 labels"));
    }
    let first = phrases::shorten_name(&String::from_utf8_lossy(entries.get(0)));
    let is_header = detect_header(&lines);
    let match_count = |row_count: usize| {
        // Blank lines at the end are labels only as far as rows are left for them.
        let fits = |header_count: &usize| (filled_count..=line_count).contains(&(row_count + header_count));
        let header_counts: &[usize] = match is_header {
            Some(true) => &[1],
            Some(false) => &[0],
            None if line_count == row_count + 1 && filled_count != row_count => &[1],
            None => &[0, 1],
        };
        header_counts.iter().copied().find(fits).map(|header_count| header_count..header_count + row_count)
    };
    let Some(rows) = row_counts.into_iter().find_map(match_count) else {
        let bound = if line_count >= max_count { "at least " } else { "" };
        let empty_count = (0..line_count).filter(|&row| entries.get(row).is_empty()).count();
        let empty = if empty_count > 0 { format!(", of which {empty_count} are empty") } else { String::new() };
        if is_header != Some(true) {
            return Err(reject_count(name, row_counts, &format!("{bound}{line_count} labels{empty}")));
        }
        let error = reject_count(
            name,
            row_counts,
            &format!("{bound}{} labels below the header {first:?}{empty}", line_count - 1),
        );
        let hint = format!("if {first:?} is a label, add the header line \"label\" above it");
        return Err(if row_counts.contains(&line_count) { error.with_hint(hint) } else { error });
    };

    let mut notices = vec![match rows.start {
        0 => format!("{name} has no header: {first:?} is the first label"),
        _ => format!("skipped the first line of {name}, {first:?}, as a header"),
    }];
    notices.extend(column.map(|column| format!("{name} has several columns; the labels are column {}", column + 1)));
    let mut labels = TextColumnBuilder::default();
    rows.for_each(|row| labels.push_row(entries, row));
    Ok((labels, notices))
}

/// Returns whether the first entry is a header, or nothing if only the number of entries can tell.
fn detect_header(lines: &LabelLines) -> Option<bool> {
    let (entries, first) = (&lines.entries, lines.entries.get(0));
    let others = || (1..entries.len()).map(|row| entries.get(row)).filter(|label| !label.is_empty());
    let is_number = |label: &[u8]| fast_float2::parse::<f64, _>(label).is_ok();
    let is_header_name = is_label_header(first);
    if lines.has_frame_header {
        return Some(true);
    }
    // pandas names an unnamed Series 0, R names it x, and a header may be missing like any label.
    if matches!(first, b"0" | b"x" | b"" | b"NA") {
        return None;
    }
    if others().any(|label| label == first) {
        return (!is_header_name).then_some(false);
    }
    if is_number(first) {
        return others().all(is_number).then_some(false);
    }
    let is_outlier = || {
        let mut counts = HashMap::new();
        let has_few_classes = others().all(|label| {
            *counts.entry(label).or_insert(0) += 1;
            counts.len() <= MAX_CLASSES
        });
        has_few_classes && counts.values().all(|&count| count > 1) || !has_digit(first) && others().all(has_digit)
    };
    (is_header_name || others().count() >= MIN_LINES_FOR_CLASSES && is_outlier()).then_some(true)
}

fn reject_count(file: &str, [input_count, embedded_count]: [usize; 2], found: &str) -> Error {
    let embedded = if embedded_count == input_count { String::new() } else { format!(" ({embedded_count} embedded)") };
    Error::invalid(file, format!("the table has {input_count} rows{embedded}, but there are {found}"))
        .with_hint("give --labels one label for each row of the inputs, or for each row that is embedded")
}
