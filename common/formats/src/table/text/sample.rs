//! Samples rows of text. Their offsets are unknown, so windows of bytes are read and trimmed to whole lines.

use std::io::{self, BufRead, Read};

use super::{Compression, TextTable};
use crate::table::profile::{SampleSize, SampleVisitor};
use crate::table::{Batch, Projection};

/// A longer line is truncated, and is then an unreadable row of the sample.
const MAX_LINE_BYTES: u64 = 1 << 25;
const WINDOW_BUFFER_BYTES: usize = 1 << 16;

impl TextTable {
    pub(super) fn read_windows(
        &self,
        size: SampleSize,
        projection: &Projection,
        visit: SampleVisitor,
    ) -> io::Result<()> {
        let start = self.dialect.start;
        let is_plain = self.compression == Compression::Plain;
        // The length of compressed text is an estimate.
        let length = if is_plain { self.source.len() - start } else { self.text_bytes.saturating_sub(start) };
        let windows = size.spread_ranges(length, size.range_row_count as u64 * (self.line_bytes + 1));
        let mut text = self.open_span(start..start, WINDOW_BUFFER_BYTES)?;
        let (mut position, mut lines) = (0, Vec::new());
        for (index, window) in windows.iter().enumerate().filter(|(_, window)| !window.is_empty()) {
            if window.end <= position {
                continue;
            }
            // Each window takes the lines that start in it. Its first line may start just after the previous byte.
            let skip_to = window.start.saturating_sub(1).max(position);
            if is_plain {
                text = self.open_span(start + skip_to..self.source.len(), WINDOW_BUFFER_BYTES)?;
            } else {
                io::copy(&mut text.by_ref().take(skip_to - position), &mut io::sink())?;
            }
            let line_end = self.dialect.separators.line;
            position = skip_to + if skip_to < window.start { text.skip_until(line_end)? as u64 } else { 0 };
            lines.clear();
            text.by_ref().take(window.end.saturating_sub(position)).read_to_end(&mut lines)?;
            if lines.last().is_some_and(|&last| last != line_end) {
                text.by_ref().take(MAX_LINE_BYTES).read_until(line_end, &mut lines)?;
            }
            position += lines.len() as u64;
            let progress = (index + 1) as f64 / windows.len() as f64;
            self.read_rows(&lines[..], position >= length, projection, &mut |batch: &mut Batch| {
                visit(progress, batch)
            })?;
        }
        Ok(())
    }
}
