//! A Parquet file as a table. Its splits are row groups.

use std::io::BufReader;
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use spotsne_core::{Source, SourceReader};

use super::group::GroupReader;
use super::metadata::{FrameMetadata, RangeIndex};
use super::schema::{Leaf, find_leaves};
use crate::table::{Batch, BatchVisitor, Layout, Projection, ReadStats, TableFile, validate_column_count};
use crate::{Error, Result, phrases};

/// A column's reader holds a page and a dictionary, each about 1 MiB, compressed and decompressed.
const COLUMN_MEMORY: u64 = 4 << 20;

pub struct ParquetTable {
    reader: SerializedFileReader<SourceChunks>,
    leaves: Vec<Leaf>,
    /// For each column, an index in `leaves` and a position in that leaf's lists.
    sources: Vec<(usize, usize)>,
    /// The column after those of `sources`, if there is one.
    range_index: Option<RangeIndex>,
    /// The first row of each group, and the end of the last.
    group_offsets: Vec<u64>,
    /// Where the last read ended. Continuing from there decodes no page twice when short spans are sampled.
    open_group: Mutex<Option<GroupReader>>,
    layout: Layout,
}

impl ParquetTable {
    pub fn open(source: Arc<dyn Source>) -> Result<Self> {
        let name = source.name().to_owned();
        let reader = SerializedFileReader::new(SourceChunks(source)).map_err(|cause| Error::invalid(&name, cause))?;
        let file_metadata = reader.metadata().file_metadata();
        validate_column_count(&name, file_metadata.schema_descr().num_columns() as u64)?;

        let (mut group_offsets, mut rows, mut split_memory) = (vec![0], 0u64, 0);
        for group in reader.metadata().row_groups() {
            let end = u64::try_from(group.num_rows()).ok().and_then(|count| rows.checked_add(count));
            let has_ranges = group.columns().iter().all(|chunk| {
                chunk.compressed_size() >= 0 && chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) >= 0
            });
            rows = end.filter(|_| has_ranges).ok_or_else(|| Error::invalid(&name, "its footer is corrupt"))?;
            group_offsets.push(rows);
            split_memory = split_memory
                .max(group.columns().iter().map(|chunk| COLUMN_MEMORY.min(chunk.uncompressed_size() as u64)).sum());
        }

        let frame = FrameMetadata::read(file_metadata.key_value_metadata().map_or(&[], Vec::as_slice))
            .map_err(|problem| Error::invalid(&name, problem))?;
        let (leaves, skipped_names) = find_leaves(&reader, &frame).map_err(|cause| Error::invalid(&name, cause))?;
        validate_column_count(&name, leaves.iter().map(|leaf| leaf.count_columns() as u64).sum())?;
        let sources: Vec<_> = (0..leaves.len())
            .flat_map(|leaf| (0..leaves[leaf].count_columns()).map(move |position| (leaf, position)))
            .collect();
        let mut columns: Vec<_> =
            sources.iter().map(|&(leaf, position)| leaves[leaf].create_column(position)).collect();
        let range_index = frame.range_index;
        columns.extend(range_index.as_ref().and_then(|index| index.create_column(rows)));

        let notices = Vec::from_iter((!skipped_names.is_empty()).then(|| {
            let names = phrases::format_list(skipped_names, 16);
            format!("left out columns of bytes, or of lists that are not numbers of one length: {names}")
        }));
        let layout = Layout { name, columns, row_count: rows, split_memory, notices, ..Layout::default() };
        let open_group = Mutex::default();
        Ok(Self { reader, leaves, sources, range_index, group_offsets, open_group, layout })
    }

    /// Returns the open reader if it can continue at `first_row`, or else a new one.
    fn open_group(&self, group: usize, first_row: u64, projection: &Projection) -> Result<GroupReader, ParquetError> {
        match self.open_group.lock().unwrap_or_else(PoisonError::into_inner).take() {
            Some(open) if open.remaining_rows.contains(&first_row) && open.projection == *projection => Ok(open),
            _ => {
                let rows = self.group_offsets[group]..self.group_offsets[group + 1];
                GroupReader::new(&*self.reader.get_row_group(group)?, rows, &self.leaves, &self.sources, projection)
            }
        }
    }

    fn fill_range_index(&self, rows: Range<u64>, projection: &Projection, batch: &mut Batch) {
        let Some(index) = &self.range_index else { return };
        let is_index = |&(_, &column): &(usize, &usize)| column == self.sources.len();
        for (position, _) in projection.numbers.iter().enumerate().filter(is_index) {
            let values: Vec<_> = rows.clone().map(|row| index.get(row).to_f64()).collect();
            batch.set_column(position, projection.numbers.len(), &values);
        }
        for (position, _) in projection.metadata.iter().enumerate().filter(is_index) {
            rows.clone().for_each(|row| batch.metadata[position].push_scalar(index.get(row)));
        }
    }
}

impl TableFile for ParquetTable {
    fn get_layout(&self) -> &Layout {
        &self.layout
    }

    fn find_split_offsets(&self) -> Result<Vec<u64>> {
        let mut split_offsets = self.group_offsets[..self.group_offsets.len().max(2) - 1].to_vec();
        let min_rows = self.layout.compute_split_row_count();
        split_offsets.dedup_by(|later, earlier| *later - *earlier < min_rows);
        split_offsets.push(self.layout.row_count);
        Ok(split_offsets)
    }

    fn read(&self, span: Range<u64>, projection: &Projection, visit: BatchVisitor) -> Result<ReadStats> {
        let to_error = |cause: ParquetError| Error::invalid(&self.layout.name, cause);
        let mut flow = ControlFlow::Continue(());
        for (group, &[start, end]) in self.group_offsets.array_windows().enumerate() {
            let rows = span.start.max(start)..span.end.min(end);
            if rows.is_empty() || flow.is_break() {
                continue;
            }
            let mut reader = self.open_group(group, rows.start, projection).map_err(to_error)?;
            let mut visit = |batch: &mut Batch| {
                flow = visit(batch);
                flow
            };
            Batch::read_in_batches(
                rows,
                Batch::compute_capacity(4 * reader.count_values()),
                projection,
                &mut visit,
                |rows, batch| {
                    batch.values.resize(batch.row_count * projection.numbers.len(), f64::NAN);
                    self.fill_range_index(rows.clone(), projection, batch);
                    reader.read(rows, &self.leaves, batch).map_err(to_error)
                },
            )?;
            *self.open_group.lock().unwrap_or_else(PoisonError::into_inner) = Some(reader);
        }
        Ok(ReadStats { line_count: span.end - span.start, ..ReadStats::default() })
    }
}

/// Adapts a [`Source`] to the library's reader trait.
struct SourceChunks(Arc<dyn Source>);

impl Length for SourceChunks {
    fn len(&self) -> u64 {
        self.0.len()
    }
}

impl ChunkReader for SourceChunks {
    type T = BufReader<SourceReader<Arc<dyn Source>>>;

    fn get_read(&self, position: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(SourceReader::at(self.0.clone(), position)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.0.read_range(start..start.saturating_add(length as u64))?)
    }
}
