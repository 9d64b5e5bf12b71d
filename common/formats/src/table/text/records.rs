//! Splits text into records and fields, and keeps count of lines.

use std::io::{self, BufRead};

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use crate::table::MAX_COLUMN_COUNT;

const MAX_RECORD_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Separators {
    /// A space stands for any sequence of spaces.
    pub field: u8,
    /// The byte that lines are counted by. CR, LF and CRLF all end a record.
    pub line: u8,
}

/// Returns the byte that lines are counted by.
pub fn detect_line_end(head: &[u8]) -> u8 {
    if head.contains(&b'\n') || !head.contains(&b'\r') { b'\n' } else { b'\r' }
}

pub struct Records<R> {
    input: R,
    separators: Separators,
    parser: Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    width: usize,
    /// The line on which the current record ends, from 0.
    pub line: u64,
    /// The line ends and the bytes that have been passed.
    pub lines: u64,
    pub bytes: u64,
    /// Whether the input ended within a quoted field.
    pub in_quotes: bool,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, separators: Separators) -> Self {
        let parser = ReaderBuilder::new().delimiter(separators.field).build();
        let (text, ends) = (vec![0; 4096], vec![0; 256]);
        Self { input, separators, parser, text, ends, width: 0, line: 0, lines: 0, bytes: 0, in_quotes: false }
    }

    /// Moves to the next record, if there is one. Blank lines are not records.
    pub fn advance(&mut self) -> io::Result<bool> {
        let (mut length, mut width) = (0, 0);
        loop {
            let buffer = self.input.fill_buf()?;
            let is_end = buffer.is_empty();
            // One more line end finishes the last record, unless that is within quotes.
            let input = if is_end { b"\n" } else { buffer };
            let (result, read, written, ended) =
                self.parser.read_record(input, &mut self.text[length..], &mut self.ends[width..]);
            (length, width) = (length + written, width + ended);
            self.line = self.lines;
            if !is_end && read > 0 {
                self.line += memchr::memchr_iter(self.separators.line, &input[..read - 1]).count() as u64;
                self.lines = self.line + u64::from(input[read - 1] == self.separators.line);
                self.bytes += read as u64;
                self.input.consume(read);
            }
            match result {
                ReadRecordResult::Record => break,
                ReadRecordResult::OutputFull if length < MAX_RECORD_BYTES => self.text.resize(2 * length, 0),
                ReadRecordResult::OutputFull => {
                    return Err(create_invalid_data_error("a row is over 16 MiB long, or a quote is not closed"));
                }
                ReadRecordResult::OutputEndsFull if width < 32 * MAX_COLUMN_COUNT => self.ends.resize(2 * width, 0),
                ReadRecordResult::OutputEndsFull => {
                    return Err(create_invalid_data_error("a row has millions of fields"));
                }
                ReadRecordResult::InputEmpty | ReadRecordResult::End if is_end => {
                    self.in_quotes = length > 0;
                    return Ok(false);
                }
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
        self.width = width;
        if self.separators.field == b' ' {
            self.drop_empty_fields();
        }
        Ok(true)
    }

    fn drop_empty_fields(&mut self) {
        let (mut kept, mut start) = (0, 0);
        for field in 0..self.width {
            let end = self.ends[field];
            self.ends[kept] = end;
            kept += usize::from(end > start);
            start = end;
        }
        self.width = kept;
    }

    /// Whether only blank lines follow.
    pub fn is_last(&mut self) -> io::Result<bool> {
        let rest = self.input.fill_buf()?;
        Ok(rest.iter().all(|&byte| byte.is_ascii_whitespace() || byte == self.separators.field))
    }

    pub fn count_fields(&self) -> usize {
        self.width
    }

    pub fn get_field(&self, index: usize) -> &[u8] {
        &self.text[index.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[index]]
    }

    /// Whether the fields from `first` on hold nothing but spaces.
    pub fn is_blank_from(&self, first: usize) -> bool {
        (first..self.width).all(|index| self.get_field(index).trim_ascii().is_empty())
    }
}

fn create_invalid_data_error(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}
