//! Writes a finished embedding in each format, a part at a time.

mod columns;
mod fcs;
mod fcs_channels;
mod files;
pub mod summaries;
mod text;
mod types;

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use spotsne_core::{Error, Source};

pub use self::fcs::FcsPlan;
pub use self::files::{COMPANION_FILES, EmbeddingFiles, FilePart, Format, KldCurve};
pub use self::types::TypeInference;
use crate::npy;
use crate::table::plan::InputPlan;
use crate::table::{ColumnOrigin, Table, TextColumn};
use crate::typed_column::ColumnSchema;

pub const CLUSTER_COLUMN: &str = "leiden";
pub const NOVELTY_COLUMN: &str = "novelty";

/// The rows of one [`RowSegment`](crate::table::RowSegment).
pub struct EmbeddedRows {
    /// An index among the table's inputs.
    pub input: usize,
    pub source_rows: Vec<u64>,
    pub positions: Vec<f32>,
    pub metadata: Vec<TextColumn>,
}

/// Reads the data of an embedding from the job's storage.
pub trait EmbeddingData {
    fn read_part(&self, segment: usize) -> Result<EmbeddedRows, Error>;

    /// The values that were embedded.
    fn read_values(&self, segment: usize) -> Result<Vec<f32>, Error>;

    fn open_input(&self, index: usize) -> Result<Arc<dyn Source>, Error>;

    /// One of [`Table::input_plans`].
    fn read_input_plan(&self, index: usize) -> Result<InputPlan, Error>;
}

pub struct Embedding<'a> {
    pub table: &'a Table,
    pub dims: usize,
    pub trace: &'a KldCurve,
    pub input_names: Vec<&'a str>,
    pub data: &'a dyn EmbeddingData,
}

impl Embedding<'_> {
    /// Writes a file, or the part of it that `task` names. `render_plot` supplies the PNG for [`Format::Plot`], and
    /// [`Format::Fcs`] requires `fcs_plan`.
    pub fn write(
        &self,
        task: &FilePart,
        fcs_plan: Option<&FcsPlan>,
        render_plot: impl FnOnce(&Embedding) -> Result<Vec<u8>, Error>,
        out: &mut (dyn Write + Send),
    ) -> Result<(), Error> {
        match task.format {
            Format::Csv | Format::Tsv | Format::Sources => text::write_text(self, task, out),
            Format::Npy => Ok(out.write_all(&npy::encode_header::<f32>(&[self.count_rows(), self.dims as u64]))?),
            Format::ClusterNpy => Ok(out.write_all(&npy::encode_header::<i32>(&[self.count_rows()]))?),
            Format::NoveltyNpy => Ok(out.write_all(&npy::encode_header::<f32>(&[self.count_rows()]))?),
            Format::Abundances | Format::Medians => Err(Error::internal("a summary is not written from the rows")),
            Format::Plot => Ok(out.write_all(&render_plot(self)?)?),
            Format::Fcs => {
                fcs::write_fcs(self, fcs_plan.ok_or_else(|| Error::internal("fcs_plan is unset"))?, task, out)
            }
            Format::Parquet => columns::write_parquet(self, out),
            #[cfg(not(feature = "h5ad"))]
            Format::H5ad => Err(crate::Feature::H5ad.create_error("output")),
            #[cfg(feature = "h5ad")]
            Format::H5ad => match task.copy_of {
                Some(input) => columns::copy_h5ad(self, input, get_segment_range(task), out),
                None => columns::write_h5ad(self, out),
            },
        }
    }

    pub fn count_rows(&self) -> u64 {
        self.table.segments.iter().map(|segment| segment.row_count).sum()
    }

    fn read_parts(&self, segments: impl Iterator<Item = usize>) -> impl Iterator<Item = Result<EmbeddedRows, Error>> {
        segments.map(|segment| self.data.read_part(segment))
    }

    fn read_all_parts(&self) -> impl Iterator<Item = Result<EmbeddedRows, Error>> {
        self.read_parts(0..self.table.segments.len())
    }

    /// Resolves the type of each copied column from all rows.
    fn resolve_schemas(&self) -> Result<Vec<ColumnSchema>, Error> {
        let mut inferences = vec![TypeInference::default(); self.table.columns.metadata_names.len()];
        for segment in (0..self.table.segments.len()).filter(|_| !self.table.columns.metadata_names.is_empty()) {
            inferences
                .iter_mut()
                .zip(&self.data.read_part(segment)?.metadata)
                .for_each(|(inference, it)| inference.add(it));
        }
        Ok(inferences.iter().map(TypeInference::resolve).collect())
    }

    fn list_coordinate_names(&self) -> impl Iterator<Item = String> {
        (1..=self.dims).map(|axis| format!("tsne{axis}"))
    }

    /// Whether the output has the column `source_file`.
    fn has_source_file_column(&self) -> bool {
        self.input_names.len() > 1
    }

    /// Whether the output has the column `source_row`.
    fn has_source_row_column(&self) -> bool {
        self.has_source_file_column() || self.skips_rows()
    }

    fn skips_rows(&self) -> bool {
        self.table.spec.skips_rows()
    }

    /// The names of the columns after the coordinates: the copied columns, then the source. They are unique.
    fn list_metadata_names(&self) -> Vec<String> {
        let sources = [("source_file", self.has_source_file_column()), ("source_row", self.has_source_row_column())];
        let sources: Vec<_> = sources.into_iter().filter(|source| source.1).map(|source| source.0.to_owned()).collect();
        let mut taken: HashSet<_> = self.list_coordinate_names().chain(sources.clone()).collect();
        let mut names = self.table.columns.metadata_names.clone();
        let results = self.table.columns.find_metadata_columns(&[ColumnOrigin::Result]);
        for column in results.iter().copied().chain((0..names.len()).filter(|column| !results.contains(column))) {
            names[column] = reserve_unique_name(&mut taken, &names[column]);
        }
        names.extend(sources);
        names
    }
}

/// Returns `name`, or else the first of `name.1`, `name.2` and so on that is not in `taken`, and adds it to `taken`.
pub(crate) fn reserve_unique_name(taken: &mut HashSet<String>, name: &str) -> String {
    let mut candidates = std::iter::once(name.to_owned()).chain((1..).map(|suffix| format!("{name}.{suffix}")));
    candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
}

fn get_segment_range(task: &FilePart) -> std::ops::Range<usize> {
    task.first_segment as usize..task.end_segment as usize
}
