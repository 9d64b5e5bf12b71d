//! CSV, TSV and other delimited text, plain or gzipped.

mod dialect;
mod label_lines;
mod numbers;
mod records;
mod sample;
mod sheet;

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use spotsne_core::{Source, SourceReader};

use self::dialect::Dialect;
pub use self::label_lines::{LabelLines, has_digit, is_label_header, read_label_lines};
use self::numbers::Notation;
pub use self::numbers::{is_missing, parse_any};
use self::records::Records;
pub use self::sheet::{Sheet, SheetRow, find_header_column};
use super::profile::{SampleSize, SampleVisitor};
use super::{Batch, BatchVisitor, Layout, Projection, ReadStats, RowError, TableFile, TableSpec, TextColumnBuilder};
use crate::{Error, Result, read_bytes};

/// How a spreadsheet starts the row of sums below a table.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];
const BUFFER_BYTES: usize = 1 << 20;
/// The start of a file that is looked at grows until it has this many lines.
const HEAD_LINES: usize = 16;
const HEAD_BYTES: Range<u64> = 1 << 17..1 << 25;
const SPLIT_BYTES: Range<u64> = 1 << 19..1 << 23;

pub struct TextTable {
    source: Arc<dyn Source>,
    compression: Compression,
    dialect: Dialect,
    line_bytes: u64,
    /// An estimate of the size after decompression.
    text_bytes: u64,
    layout: Layout,
}

/// Only plain text can be entered in the middle.
#[derive(Clone, Copy, PartialEq)]
enum Compression {
    Plain,
    Gzip,
    Utf16,
}

impl Compression {
    fn detect(source: &dyn Source) -> Result<Self> {
        Ok(match read_bytes(source, 0..source.len().min(2))?[..] {
            [0x1f, 0x8b] => Compression::Gzip,
            [0xff, 0xfe] | [0xfe, 0xff] => Compression::Utf16,
            _ => Compression::Plain,
        })
    }
}

impl TextTable {
    pub fn open(source: Arc<dyn Source>, spec: &TableSpec) -> Result<Self> {
        let name = source.name();
        let compression = Compression::detect(&*source)?;
        let (head, size) = read_head(&*source, compression).map_err(|cause| Error::io(name, cause))?;
        if head.contains(&0) {
            return Err(Error::invalid(name, "it is not text, and its extension names no other format of table")
                .with_hint(
                    "save it as CSV, or end its name with .npy, .fcs, .h5ad or .parquet if it is one of those",
                ));
        }
        let mut dialect = Dialect::detect(name, &head, spec)?;
        let rows_in_head = &head[dialect.start as usize..];
        let lines = memchr::memchr_iter(dialect.separators.line, rows_in_head).count().max(1);
        let line_bytes = (rows_in_head.len() as f64 / lines as f64).max(1.0);
        let layout = Layout {
            name: name.to_owned(),
            columns: std::mem::take(&mut dialect.columns),
            row_count: (size.saturating_sub(dialect.start) as f64 / line_bytes).round() as u64,
            lines_before_rows: Some(dialect.lines_before_rows),
            notices: std::mem::take(&mut dialect.notices),
            ..Layout::default()
        };
        Ok(Self { source, compression, dialect, line_bytes: line_bytes as u64, text_bytes: size, layout })
    }

    fn open_span(&self, span: Range<u64>, buffer_bytes: usize) -> io::Result<impl BufRead> {
        let text: Box<dyn Read> = if self.compression == Compression::Plain {
            Box::new(SourceReader::at(&*self.source, span.start).take(span.end - span.start))
        } else {
            let mut text =
                decompress(BufReader::with_capacity(BUFFER_BYTES, SourceReader::new(&*self.source)), self.compression);
            io::copy(&mut text.by_ref().take(span.start), &mut io::sink())?;
            text
        };
        Ok(BufReader::with_capacity(buffer_bytes, text))
    }

    /// The start of the first line after `offset`, or the end of the file.
    fn find_next_line(&self, mut offset: u64) -> Result<u64> {
        while offset < self.source.len() {
            let bytes = read_bytes(&*self.source, offset..self.source.len().min(offset + 4096 + 2 * self.line_bytes))?;
            match memchr::memchr(self.dialect.separators.line, &bytes) {
                Some(index) => return Ok(offset + index as u64 + 1),
                None => offset += bytes.len() as u64,
            }
        }
        Ok(self.source.len())
    }

    /// Adds a row to the batch. What cannot be read becomes NaN.
    fn push_row(&self, record: &Records<impl BufRead>, projection: &Projection, batch: &mut Batch) {
        let columns = &self.layout.columns;
        let first_error = |column: &str, problem| RowError { line: record.line, column: column.to_owned(), problem };
        if record.count_fields() < columns.len() || !record.is_blank_from(columns.len()) {
            let problem = format!("expected {} fields, found {}", columns.len(), record.count_fields());
            return push_bad_row(first_error("", problem), projection, batch);
        }
        batch.row_count += 1;
        batch.values.extend(projection.numbers.iter().map(|&index| {
            let field = record.get_field(index);
            self.dialect.notation.parse(field).unwrap_or_else(|| {
                batch
                    .first_error
                    .get_or_insert_with(|| first_error(&columns[index].name, describe_invalid_number(field)));
                f64::NAN
            })
        }));
        for (texts, &index) in batch.metadata.iter_mut().zip(&projection.metadata) {
            self.copy_field(record.get_field(index).trim_ascii(), columns[index].is_number, texts);
        }
    }

    /// Outputs have decimal points and no group separators, so numbers in another notation are rewritten.
    fn copy_field(&self, field: &[u8], is_number: bool, texts: &mut TextColumnBuilder) {
        let notation = self.dialect.notation;
        let is_plain =
            || fast_float2::parse::<f64, _>(field).is_ok() && !(notation == Notation::Comma && field.contains(&b'.'));
        match (is_number && !is_plain()).then(|| notation.parse(field)).flatten() {
            Some(value) => texts.push_field(value.to_string().as_bytes()),
            None => texts.push_field(field),
        }
    }

    fn read_rows(
        &self,
        text: impl BufRead,
        ends_file: bool,
        projection: &Projection,
        visit: BatchVisitor,
    ) -> io::Result<ReadStats> {
        let mut records = Records::new(text, self.dialect.separators);
        let (mut batch, mut empty_rows, mut last_line) = (Batch::new(projection), 0, None);
        let capacity = (Batch::compute_capacity(projection.numbers.len()) / 8).max(1);
        let (mut batch_start, mut follows_total) = (0, false);
        while records.advance()? {
            last_line = Some(records.line);
            if records.is_blank_from(0) {
                empty_rows += u64::from(records.count_fields() > 1);
                continue;
            }
            let is_total = TOTALS.iter().any(|word| records.get_field(0).eq_ignore_ascii_case(word.as_bytes()));
            if is_total && !follows_total && ends_file && records.is_last()? {
                let problem = "it is a row of totals, not of data".to_owned();
                push_bad_row(RowError { line: records.line, column: String::new(), problem }, projection, &mut batch);
            } else {
                self.push_row(&records, projection, &mut batch);
            }
            follows_total = is_total;
            if batch.row_count == capacity || records.bytes - batch_start > SPLIT_BYTES.end {
                if visit(&mut batch).is_break() {
                    return Ok(ReadStats::default());
                }
                batch.clear();
                batch_start = records.bytes;
            }
        }
        if records.in_quotes {
            let line = last_line.map_or(0, |line| line + 1);
            let problem = "a quote is opened and never closed".to_owned();
            push_bad_row(RowError { line, column: String::new(), problem }, projection, &mut batch);
        }
        let _ = visit(&mut batch);
        Ok(ReadStats { line_count: records.lines, empty_row_count: empty_rows, in_quotes: records.in_quotes })
    }
}

impl TableFile for TextTable {
    fn get_layout(&self) -> &Layout {
        &self.layout
    }

    fn find_split_offsets(&self) -> Result<Vec<u64>> {
        if self.compression != Compression::Plain {
            return Ok(vec![self.dialect.start, u64::MAX]);
        }
        // Each split looks at the head again, so it must be much longer than that.
        let step = (self.source.len() / 8).clamp(SPLIT_BYTES.start, SPLIT_BYTES.end).max(1024 * self.line_bytes);
        let mut split_offsets = vec![self.dialect.start];
        loop {
            split_offsets.push(self.find_next_line(split_offsets[split_offsets.len() - 1] + step)?);
            if split_offsets.last() == Some(&self.source.len()) {
                return Ok(split_offsets);
            }
        }
    }

    fn read(&self, span: Range<u64>, projection: &Projection, visit: BatchVisitor) -> Result<ReadStats> {
        let ends_file = span.end >= self.source.len();
        let stats =
            self.open_span(span, BUFFER_BYTES).and_then(|text| self.read_rows(text, ends_file, projection, visit));
        stats.map_err(|cause| Error::io(&self.layout.name, cause))
    }

    fn read_sample(&self, size: SampleSize, projection: &Projection, visit: SampleVisitor) -> Result<()> {
        self.read_windows(size, projection, visit).map_err(|cause| Error::io(&self.layout.name, cause))
    }
}

fn decompress<'a>(compressed: impl BufRead + 'a, compression: Compression) -> Box<dyn Read + 'a> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.utf8_passthru(true).strip_bom(true);
    match compression {
        Compression::Plain => Box::new(compressed),
        Compression::Gzip => Box::new(decoder.build(MultiGzDecoder::new(compressed))),
        Compression::Utf16 => Box::new(decoder.build(compressed)),
    }
}

/// The first lines of the text, and an estimate of its whole size.
fn read_head(source: &dyn Source, compression: Compression) -> io::Result<(Vec<u8>, u64)> {
    let mut compressed = BufReader::with_capacity(HEAD_BYTES.start as usize, SourceReader::new(source));
    let mut text = decompress(&mut compressed, compression);
    let (mut head, mut head_bytes) = (Vec::new(), HEAD_BYTES.start);
    loop {
        text.by_ref().take(head_bytes - head.len() as u64).read_to_end(&mut head)?;
        if (head.len() as u64) < head_bytes {
            let size = head.len() as u64;
            return Ok((head, size));
        }
        if memchr::memchr2_iter(b'\n', b'\r', &head).count() >= 2 * HEAD_LINES || head_bytes >= HEAD_BYTES.end {
            break;
        }
        head_bytes *= 2;
    }
    drop(text);
    let size = head.len() as f64 * source.len() as f64 / compressed.stream_position()? as f64;
    head.truncate(memchr::memrchr2(b'\n', b'\r', &head).map_or(head.len(), |last| last + 1));
    Ok((head, size as u64))
}

fn push_bad_row(first_error: RowError, projection: &Projection, batch: &mut Batch) {
    batch.row_count += 1;
    batch.first_error.get_or_insert(first_error);
    batch.values.extend(projection.numbers.iter().map(|_| f64::NAN));
    batch.metadata.iter_mut().for_each(|texts| texts.push_field(b""));
}

#[cold]
fn describe_invalid_number(field: &[u8]) -> String {
    match field.trim_ascii() {
        [] => "expected a number, found an empty field".to_owned(),
        field => format!("expected a number, found {:?}", String::from_utf8_lossy(&field[..field.len().min(60)])),
    }
}
