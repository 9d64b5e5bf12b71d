//! The matrix of `--spillover`: a column for each detector, and a row for each dye, optionally named by its detector.

use std::collections::HashMap;

use spotsne_core::Source;

use crate::table::plan::normalise_name;
use crate::table::spillover::{MAX_DETECTOR_COUNT, SpilloverMatrix, create_identity};
use crate::table::text::Sheet;
use crate::{Error, Result};

pub fn read_matrix(source: &dyn Source) -> Result<SpilloverMatrix> {
    let count_numbers = |row: &[String]| row.iter().filter(|field| parse_coefficient(field).is_some()).count();
    let is_header =
        |row: &[String], next: &[String]| row.len() > 1 && count_numbers(row) == 0 && count_numbers(next) > 1;
    let sheet = Sheet::read(source, "a header of detector names", is_header)?;
    let has_row_names =
        sheet.header[0].is_empty() || sheet.rows.iter().all(|row| parse_coefficient(row.get_field(0)).is_none());
    let first_column = usize::from(has_row_names);
    let channel_names: Vec<_> = sheet.header[first_column..].iter().map(|name| strip_marker(name).to_owned()).collect();
    let size = channel_names.len();
    let indices: HashMap<_, _> = channel_names.iter().map(|name| normalise_name(name)).zip(0..).collect();
    if size > MAX_DETECTOR_COUNT || indices.len() < size || indices.contains_key("") {
        let problem =
            format!("its header must name a different detector for each column, and at most {MAX_DETECTOR_COUNT}");
        return Err(Error::invalid(&sheet.name, problem));
    }

    // CATALYST has rows only for the metals that were stained. The others spill into no channel.
    let find_index = |name: &str| indices.get(&normalise_name(strip_marker(name))).copied().filter(|_| has_row_names);
    let named_indices: Option<Vec<usize>> = sheet.rows.iter().map(|row| find_index(row.get_field(0))).collect();
    let Some(row_indices) = named_indices.or_else(|| (sheet.rows.len() == size).then(|| (0..size).collect())) else {
        let problem = format!("it has {} rows for {size} detectors", sheet.rows.len());
        return Err(Error::invalid(&sheet.name, problem).with_hint("start each row with the name of its detector"));
    };
    let (mut coefficients, mut is_filled) = (create_identity(size), vec![false; size]);
    for (row, index) in sheet.rows.iter().zip(row_indices) {
        let parse_field = |column: usize| {
            let (field, name) = (row.get_field(first_column + column), &channel_names[column]);
            parse_coefficient(field)
                .ok_or_else(|| sheet.reject_row(row, format!("expected a number for {name}, found {field:?}")))
        };
        let values: Vec<_> = (0..size).map(parse_field).collect::<Result<_>>()?;
        let (name, diagonal) = (&channel_names[index], values[index]);
        if std::mem::replace(&mut is_filled[index], true) {
            return Err(sheet.reject_row(row, format!("it is the second row for {name}")));
        } else if diagonal != 1.0 && diagonal != 100.0 {
            let error =
                sheet.reject_row(row, format!("the spillover of {name} into itself must be 1 or 100, got {diagonal}"));
            return Err(
                error.with_hint("give the spillover matrix, not its inverse, with the rows in the header's order")
            );
        }
        coefficients[index] = values.iter().map(|value| value / diagonal).collect();
    }
    Ok(SpilloverMatrix { channel_names, coefficients })
}

/// FlowJo names a channel `DETECTOR :: MARKER`.
fn strip_marker(name: &str) -> &str {
    name.split_once("::").map_or(name, |(detector, _)| detector.trim())
}

/// No coefficient reaches 1,000, so a comma is a decimal mark.
fn parse_coefficient(field: &str) -> Option<f64> {
    let text = field.trim_end_matches(['%', ' ']).replace(',', ".").replace('\u{2212}', "-");
    text.parse().ok().filter(|value: &f64| value.is_finite())
}
