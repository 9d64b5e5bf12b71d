//! The sample sheet of `--metadata`, in the layout of CATALYST's `md`: a row for each file.

use std::collections::HashMap;

use spotsne_core::Source;

use crate::table::text::{Sheet, SheetRow, find_header_column};
use crate::table::{Format, split_name};
use crate::{Error, Result, phrases};

const FILE_HEADERS: [&str; 8] =
    ["filename", "file", "fcsfile", "fcsfilename", "sourcefile", "filenames", "filepath", "path"];
/// Each column is copied to every row of the output.
const MAX_COLUMN_COUNT: usize = 256;

pub struct SampleMetadata {
    sheet: Sheet,
    file_column: usize,
    /// The other named columns.
    columns: Vec<usize>,
    /// The indices of the rows, by the stem of their file name.
    rows_by_stem: HashMap<String, Vec<usize>>,
}

impl SampleMetadata {
    pub fn read(source: &dyn Source) -> Result<Self> {
        let is_header =
            |row: &[String], _: &[String]| row.len() > 1 && find_header_column(row, &FILE_HEADERS).is_some();
        let sheet = Sheet::read(source, "a header with file_name and further columns", is_header)?;
        let file_column = find_header_column(&sheet.header, &FILE_HEADERS).unwrap_or(0);
        let is_copied = |&column: &usize| column != file_column && !sheet.header[column].is_empty();
        let columns: Vec<_> = (0..sheet.header.len()).filter(is_copied).collect();
        if columns.len() > MAX_COLUMN_COUNT {
            let problem = format!("it has {} columns, and the limit is {MAX_COLUMN_COUNT}", columns.len());
            return Err(Error::invalid(source.name(), problem));
        }
        let mut rows_by_stem: HashMap<_, Vec<_>> = HashMap::new();
        for (index, row) in sheet.rows.iter().enumerate() {
            let stem = split_path(row.get_field(file_column)).swap_remove(0);
            rows_by_stem.entry(stem).or_default().push(index);
        }
        Ok(Self { sheet, file_column, columns, rows_by_stem })
    }

    pub fn list_column_names(&self) -> Vec<&str> {
        self.columns.iter().map(|&column| self.sheet.header[column].as_str()).collect()
    }

    /// Returns the values for each of `input_names`, and a notice of the rows that describe none of them.
    pub fn join_inputs(&self, input_names: &[&str]) -> Result<(Vec<Vec<String>>, Option<String>)> {
        let (Sheet { name, rows, .. }, mut inputs_by_row) = (&self.sheet, HashMap::new());
        let mut values = Vec::new();
        for input in input_names {
            let row = self.find_row(input)?;
            if let Some(other) = inputs_by_row.insert(row.line, input) {
                let error = self.sheet.reject_row(row, format!("its file_name matches both {other} and {input}"));
                return Err(error.with_hint("give each a row, with its directory in file_name"));
            }
            values.push(self.columns.iter().map(|&column| row.get_field(column).to_owned()).collect());
        }
        let unused = rows.iter().filter(|row| !inputs_by_row.contains_key(&row.line));
        let unused: Vec<_> = unused.map(|row| row.get_field(self.file_column).to_owned()).collect();
        Ok((values, phrases::format_name_notice(&format!("{name} lists files that are not inputs"), &unused)))
    }

    /// The row whose path shares the most trailing components with `input`.
    fn find_row(&self, input: &str) -> Result<&SheetRow> {
        let (Sheet { name, rows, .. }, components) = (&self.sheet, split_path(input));
        let count_shared = |row: &SheetRow| {
            split_path(row.get_field(self.file_column)).iter().zip(&components).take_while(|(a, b)| a == b).count()
        };
        let candidates = self.rows_by_stem.get(&components[0]).into_iter().flatten().map(|&index| &rows[index]);
        let mut candidates: Vec<_> = candidates.map(|row| (count_shared(row), row)).collect();
        candidates.sort_by_key(|&(shared_count, _)| std::cmp::Reverse(shared_count));
        match candidates[..] {
            [(first_count, first), (second_count, second), ..] if first_count == second_count => {
                Err(Error::invalid(name, format!("lines {} and {} both describe {input}", first.line, second.line)))
            }
            [(_, row), ..] => Ok(row),
            [] => {
                let listed = phrases::format_list(rows.iter().map(|row| row.get_field(self.file_column)), 8);
                Err(Error::invalid(name, format!("it has no row for {input}")).with_hint(format!("it lists {listed}")))
            }
        }
    }
}

/// The components of a Unix or Windows path in lower case, the last first, and without a table's extension.
fn split_path(path: &str) -> Vec<String> {
    let mut components: Vec<_> =
        path.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).map(str::to_lowercase).collect();
    if Format::from_extension(&components[0]).is_some() {
        components[0] = split_name(&components[0]).0.to_owned();
    }
    components
}
