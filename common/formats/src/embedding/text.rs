//! An embedding as CSV or TSV. Gzipped parts are gzip members, which may follow each other in one file.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use spotsne_core::Error;

use super::{EmbeddedRows, Embedding, FilePart, Format, get_segment_range};
use crate::table::ValueType;
use crate::text::push_field;

pub fn write_text(embedding: &Embedding, task: &FilePart, out: &mut dyn Write) -> Result<(), Error> {
    let mut lines = Lines::new(if task.format == Format::Tsv { b'\t' } else { b',' });
    let has_positions = task.format != Format::Sources;
    if task.starts_file && !task.bare {
        for name in embedding.list_coordinate_names().filter(|_| has_positions).chain(embedding.list_metadata_names()) {
            lines.push_text(name.as_bytes());
        }
        lines.end_line();
    }
    for part in embedding.read_parts(get_segment_range(task)) {
        let EmbeddedRows { input, source_rows, positions, metadata } = part?;
        let mut metadata: Vec<_> = metadata.iter().map(|column| column.iter_typed()).collect();
        for (position, source_row) in positions.chunks_exact(embedding.dims).zip(source_rows) {
            if has_positions {
                position.iter().for_each(|&coordinate| lines.push_number(ryu::Buffer::new().format(coordinate)));
            }
            if !task.bare {
                for column in &mut metadata {
                    match column.next().unwrap_or_default() {
                        (ValueType::Text | ValueType::Untyped, text) => lines.push_text(text),
                        (_, number) => lines.push_number(number),
                    }
                }
                if embedding.has_source_file_column() {
                    lines.push_text(embedding.input_names[input].as_bytes());
                }
                if embedding.has_source_row_column() {
                    lines.push_number(itoa::Buffer::new().format(source_row));
                }
            }
            lines.end_line();
        }
    }
    if task.gzip {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&lines.text)?;
        lines.text = encoder.finish()?;
    }
    Ok(out.write_all(&lines.text)?)
}

pub struct Lines {
    text: Vec<u8>,
    separator: u8,
}

impl Lines {
    pub fn new(separator: u8) -> Self {
        Self { text: Vec::new(), separator }
    }

    /// Moves the lines so far to `out`.
    pub fn flush(&mut self, out: &mut dyn Write) -> std::io::Result<()> {
        out.write_all(&self.text).map(|()| self.text.clear())
    }

    pub fn push_number(&mut self, number: impl AsRef<[u8]>) {
        self.text.extend_from_slice(number.as_ref());
        self.text.push(self.separator);
    }

    pub fn push_text(&mut self, text: &[u8]) {
        push_field(&mut self.text, text);
        self.text.push(self.separator);
    }

    pub fn end_line(&mut self) {
        self.text.pop();
        self.text.push(b'\n');
    }
}
