//! Tables to embed. Each format is a [`TableFile`]; the [`profile`] and the [`plan`] are the same for all.

mod batch;
pub mod directory;
mod inference;
mod input;
pub mod labels;
mod npy;
mod partition;
pub mod plan;
pub mod profile;
mod role;
mod schema;
mod spec;
pub mod spillover;
pub mod split;
mod stored;
pub mod study;
pub mod summary;
mod text;
mod text_builder;
mod transform;

use std::ops::Range;

pub use batch::{Batch, BatchVisitor, Projection, ReadStats};
pub use inference::{create_schema, infer_schema, infer_schema_with_preprocessing, profile_and_plan};
pub use input::{Format, TableInput};
pub use plan::{ChannelName, Preprocessing};
pub use role::Role;
pub use schema::{InputSchema, RowError, RowSampling, Split, SplitResult, TableSchema};
pub use spec::{Decimal, Header, InputListing, Metric, SkippedFile, TableSpec, split_name};
pub use stored::{ColumnOrigin, RowMetadata, RowSegment, StoredRows, Table, TableColumns, TextColumn, ValueType};
pub use text_builder::TextColumnBuilder;
pub use transform::apply_arcsinh;

use self::profile::{SampleSize, SampleVisitor};
use self::spillover::{Compensation, Spillover};
use crate::fcs::FcsTable;
use crate::{Error, Result};

pub const MAX_COLUMN_COUNT: usize = 200_000;
const MAX_SPLIT_COUNT: u64 = 1 << 16;

/// A file of rows that can be read in independent splits.
pub trait TableFile {
    fn get_layout(&self) -> &Layout;

    /// Returns the boundaries of the splits, of which there are at least two.
    fn find_split_offsets(&self) -> Result<Vec<u64>> {
        Ok(self.get_layout().compute_split_offsets(self.get_layout().compute_split_row_count()))
    }

    /// Reads from one split offset to a later one. Formats other than text accept any range of rows.
    fn read(&self, span: Range<u64>, projection: &Projection, visit: BatchVisitor) -> Result<ReadStats>;

    /// Reads ranges of rows that are spread over the file, in order.
    fn read_sample(&self, size: SampleSize, projection: &Projection, visit: SampleVisitor) -> Result<()> {
        profile::read_row_ranges(self, size, projection, visit)
    }

    /// Makes later reads compensate the values. Only an FCS file is ever given a compensation.
    fn set_compensation(&mut self, _: Option<Compensation>) {}
}

/// A file's metadata, which is available before its rows are read.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub name: String,
    pub columns: Vec<Column>,
    /// An estimate, for text.
    pub row_count: u64,
    /// For text, the lines before the first row.
    pub lines_before_rows: Option<u64>,
    pub content: Content,
    pub spillover: Option<Spillover>,
    /// The bytes needed to read a split, in addition to its batches.
    pub split_memory: u64,
    /// Notes for the user on how the file is parsed.
    pub notices: Vec<String>,
}

impl Layout {
    /// The row count that amortises the overhead of a task.
    pub(crate) fn compute_split_row_count(&self) -> u64 {
        ((4 << 20) / self.columns.len().max(1) as u64).max(1024)
    }

    /// The split count is capped, since a compressed file may declare any row count.
    pub(crate) fn compute_split_offsets(&self, compute_split_row_count: u64) -> Vec<u64> {
        let step = compute_split_row_count.max(self.row_count / MAX_SPLIT_COUNT).max(1);
        (0..self.row_count.max(1)).step_by(step as usize).chain([self.row_count]).collect()
    }
}

/// The kind of values that the file's format implies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Content {
    #[default]
    Unknown,
    /// A matrix of cells by genes.
    Genes,
    /// A cytometer's channels.
    Channels,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    /// A second name, such as the marker of a channel. May be empty.
    pub marker: String,
    pub is_number: bool,
    /// The role that the file's own metadata gives it.
    pub declared_role: Option<Role>,
    pub channel: ChannelMetadata,
}

/// What an FCS file's keywords say about a channel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChannelMetadata {
    /// `$PnDET` and `$PnFEATURE`. May be empty.
    pub detector: String,
    pub pulse: String,
    pub is_integer: bool,
    pub is_log_amplified: bool,
    /// The file's spillover matrix names it.
    pub has_spillover: bool,
    /// From `$PnTYPE`.
    pub is_unmixed: bool,
    pub is_raw_detector: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, is_number: bool) -> Self {
        Self {
            name: name.into(),
            marker: String::new(),
            is_number,
            declared_role: None,
            channel: ChannelMetadata::default(),
        }
    }

    pub fn with_role(name: impl Into<String>, is_number: bool, role: Role) -> Self {
        Self { declared_role: Some(role), ..Self::new(name, is_number) }
    }

    /// The name, followed by the marker if it differs.
    pub fn format_title(&self) -> String {
        let Self { name, marker, .. } = self;
        if marker.is_empty() || marker == name { name.clone() } else { format!("{name} ({marker})") }
    }
}

/// Opens a table in the format that [`Format::detect`] finds.
pub fn open(input: impl Into<TableInput>, spec: &TableSpec) -> Result<Box<dyn TableFile>> {
    let input = input.into();
    if input.source.is_empty() && input.store_files.is_none() {
        return Err(Error::invalid(input.source.name(), "it is empty"));
    }
    let file: Box<dyn TableFile> = match Format::detect(&input)? {
        Format::Npy => Box::new(npy::NpyTable::open(input.source)?),
        Format::Fcs => Box::new(FcsTable::open(input.source)?),
        Format::AnnData => cfg_select! {
            feature = "h5ad" => Box::new(crate::h5ad::AnnDataTable::open(&input, spec)?),
            _ => return Err(crate::Feature::H5ad.create_error(input.source.name())),
        },
        Format::Parquet => cfg_select! {
            feature = "parquet" => Box::new(crate::parquet::ParquetTable::open(input.source)?),
            _ => return Err(crate::Feature::Parquet.create_error(input.source.name())),
        },
        Format::Text => Box::new(text::TextTable::open(input.source, spec)?),
    };
    Ok(partition::append_partition_keys(file, spec))
}

/// Rejects a column count above [`MAX_COLUMN_COUNT`], before anything is allocated for the columns.
pub(crate) fn validate_column_count(file: &str, columns: u64) -> Result<usize> {
    if columns > MAX_COLUMN_COUNT as u64 {
        return Err(Error::invalid(file, format!("it has {columns} columns, and the limit is {MAX_COLUMN_COUNT}"))
            .with_hint(
                "each row must be one point of the embedding; if the columns are the points, transpose the table",
            ));
    }
    Ok(columns as usize)
}
