//! AnnData as a table: the columns of one matrix, the index and columns of `obs`, and then any copied genes.

use std::ops::Range;

use super::element::Element;
use super::frame::{Frame, Series};
use super::genes::{CopiedGenes, append_copied_genes, read_gene_columns};
use super::inventory::open_selected_matrix;
use super::matrix::Matrix;
use super::selection::MatrixPath;
use super::{AnnDataError, reject};
use crate::Result;
use crate::table::profile::{SampleSize, SampleVisitor, read_row_ranges};
use crate::table::{
    Batch, BatchVisitor, Column, Content, Layout, Projection, ReadStats, Role, TableFile, TableInput, TableSpec,
    validate_column_count,
};

/// A CSC matrix is scanned once for each split, so it gets few splits.
const CSC_SAMPLE_RANGE_COUNT: usize = 8;
const MAX_CSC_SPLIT_COUNT: u64 = 16;
const MIN_CSC_ENTRIES_PER_SPLIT: u64 = 1 << 21;
/// An entry of a CSC matrix, with the slack of its vector and the scratch space of sorting.
const CSC_ENTRY_BYTES: u64 = 48;

pub struct AnnDataTable {
    matrix: Matrix,
    obs: Vec<Series>,
    copied_genes: Vec<CopiedGenes>,
    layout: Layout,
}

impl AnnDataTable {
    pub fn open(input: &TableInput, spec: &TableSpec) -> Result<Self> {
        let name = input.source.name();
        let add_file_name = |error: AnnDataError| error.with_file_name(name);
        let root = Element::open_root(input).map_err(add_file_name)?;
        let (path, matrix) = open_selected_matrix(&root, spec).map_err(add_file_name)?;
        validate_column_count(name, matrix.column_count)?;
        Self::with_matrix(name, &root, &path, matrix, spec).map_err(add_file_name)
    }

    fn with_matrix(
        name: &str,
        root: &Element,
        path: &MatrixPath,
        matrix: Matrix,
        spec: &TableSpec,
    ) -> Result<Self, AnnDataError> {
        let Frame { row_count, index, columns: annotations, .. } = Frame::open(root, "obs")?;
        if row_count != matrix.row_count || matrix.column_count == 0 {
            let shape = (matrix.row_count, matrix.column_count);
            return reject(format!("{path} has the shape {shape:?}; expected {row_count} rows and numeric columns"));
        }
        let mut columns = create_matrix_columns(root, path, &matrix)?;
        columns.extend(index.iter().map(|index| {
            let name = index.name.trim_start_matches('_');
            Column::with_role(if name.is_empty() { "index" } else { name }, false, Role::Index)
        }));
        let create_column = |series: &Series| Column::with_role(&series.name, series.is_number(), Role::Annotation);
        columns.extend(annotations.iter().map(create_column));
        let copied_genes = append_copied_genes(root, spec, row_count, &mut columns)?;

        let csc_entries_per_split = matrix.get_csc_entry_count().map_or(0, |count| count / count_csc_splits(count));
        let matrices = copied_genes.iter().map(|genes| &genes.matrix).chain([&matrix]);
        let cache_memory: u64 = matrices.map(Matrix::estimate_cache_memory).sum();
        let layout = Layout {
            name: name.to_owned(),
            columns,
            row_count,
            content: if path.get_obsm_key().is_some() { Content::Unknown } else { Content::Genes },
            split_memory: CSC_ENTRY_BYTES * csc_entries_per_split + cache_memory,
            ..Layout::default()
        };
        Ok(Self { matrix, obs: index.into_iter().chain(annotations).collect(), copied_genes, layout })
    }

    fn fill_batch(
        &self,
        rows: Range<u64>,
        dense: &[f64],
        projection: &Projection,
        batch: &mut Batch,
    ) -> Result<(), AnnDataError> {
        let first_obs_column = self.matrix.column_count as usize;
        let first_gene_column = first_obs_column + self.obs.len();
        let mut genes = Vec::new();
        if projection.numbers.iter().chain(&projection.metadata).any(|&column| column >= first_gene_column) {
            for CopiedGenes { matrix, column_indices } in &self.copied_genes {
                genes.extend(matrix.read_columns(rows.clone(), column_indices)?);
            }
        }

        for row in dense.chunks_exact(first_obs_column) {
            batch.values.extend(projection.numbers.iter().map(|&column| *row.get(column).unwrap_or(&f64::NAN)));
        }
        for (index, &column) in projection.numbers.iter().enumerate() {
            if column >= first_gene_column {
                batch.set_column(index, projection.numbers.len(), &genes[column - first_gene_column]);
            } else if column >= first_obs_column {
                let values = self.obs[column - first_obs_column].read_numbers(rows.clone())?;
                batch.set_column(index, projection.numbers.len(), &values);
            }
        }
        for (output, &column) in batch.metadata.iter_mut().zip(&projection.metadata) {
            if column >= first_gene_column {
                genes[column - first_gene_column].iter().for_each(|&value| output.push_number(value));
            } else if column >= first_obs_column {
                self.obs[column - first_obs_column].append_values(rows.clone(), output)?;
            } else {
                dense.chunks_exact(first_obs_column).for_each(|row| output.push_number(row[column]));
            }
        }
        Ok(())
    }
}

impl TableFile for AnnDataTable {
    fn get_layout(&self) -> &Layout {
        &self.layout
    }

    fn find_split_offsets(&self) -> Result<Vec<u64>> {
        let split_row_count = match self.matrix.get_csc_entry_count() {
            Some(entry_count) => self.layout.row_count.div_ceil(count_csc_splits(entry_count)),
            None => self.layout.compute_split_row_count(),
        };
        Ok(self.layout.compute_split_offsets(split_row_count))
    }

    fn read_sample(&self, size: SampleSize, projection: &Projection, visit: SampleVisitor) -> Result<()> {
        // Each range of a CSC matrix costs a scan of all its entries.
        let range_count =
            size.range_count.min(self.matrix.get_csc_entry_count().map_or(usize::MAX, |_| CSC_SAMPLE_RANGE_COUNT));
        let size = SampleSize { range_count, range_row_count: size.range_count * size.range_row_count / range_count };
        read_row_ranges(self, size, projection, visit)
    }

    fn read(&self, span: Range<u64>, projection: &Projection, visit: BatchVisitor) -> Result<ReadStats> {
        let add_file_name = |error: AnnDataError| error.with_file_name(&self.layout.name);
        let mut read_rows = self.matrix.create_reader(span.clone()).map_err(add_file_name)?;
        let capacity = Batch::compute_capacity(self.layout.columns.len() - self.obs.len());
        Batch::read_in_batches(span, capacity, projection, visit, |rows, batch| {
            let dense = read_rows(rows.clone()).map_err(add_file_name)?;
            self.fill_batch(rows, &dense, projection, batch).map_err(add_file_name)
        })
    }
}

fn count_csc_splits(entry_count: u64) -> u64 {
    (entry_count / MIN_CSC_ENTRIES_PER_SPLIT).clamp(1, MAX_CSC_SPLIT_COUNT)
}

/// Columns beyond the path's column limit are annotations, which are not embedded.
fn create_matrix_columns(root: &Element, path: &MatrixPath, matrix: &Matrix) -> Result<Vec<Column>, AnnDataError> {
    let mut columns = match path.get_obsm_key() {
        Some(key) => {
            let prefix = key.trim_start_matches("X_");
            let create_names = || (1..=matrix.column_count).map(|position| format!("{prefix}{position}")).collect();
            let names = matrix.get_column_names().unwrap_or_else(create_names);
            names.into_iter().map(|name| Column::with_role(name, true, Role::Feature)).collect()
        }
        None => read_gene_columns(root, &path.path, matrix.column_count, Role::Feature)?,
    };
    for column in columns.iter_mut().skip(path.column_limit.unwrap_or(usize::MAX)) {
        *column = Column { marker: column.marker.clone(), ..Column::with_role(&column.name, true, Role::Annotation) };
    }
    Ok(columns)
}
