//! Gene columns: their names in `var`, and the genes that are copied although their matrix is not embedded.

use std::collections::HashSet;

use wildmatch::WildMatch;

use super::element::Element;
use super::frame::Frame;
use super::matrix::Matrix;
use super::{Result, reject};
use crate::table::study::RowFilter;
use crate::table::{Column, MAX_COLUMN_COUNT, Role, TableSpec};

/// The paths of `raw.X`, now and in files from 2018.
pub const RAW_PATHS: [&str; 2] = ["raw/X", "raw.X"];

/// The columns of `var` in which scanpy, CELLxGENE and Bioconductor keep gene symbols.
const SYMBOL_COLUMNS: [&str; 7] =
    ["gene_symbols", "gene_symbol", "feature_name", "gene_name", "gene_names", "symbol", "hgnc_symbol"];

/// Columns of a matrix of genes that is not embedded.
pub struct CopiedGenes {
    pub matrix: Matrix,
    pub column_indices: Vec<usize>,
}

/// Returns the columns of `X`, `raw.X` or a layer. If their names are Ensembl ids, the markers are the symbols.
pub fn read_gene_columns(root: &Element, matrix_path: &str, gene_count: u64, role: Role) -> Result<Vec<Column>> {
    let var_path = if RAW_PATHS.contains(&matrix_path) { matrix_path.replace('X', "var") } else { "var".to_owned() };
    let var = Frame::open(root, &var_path)?;
    if var.row_count != gene_count || gene_count > MAX_COLUMN_COUNT as u64 {
        return reject(format!("{matrix_path} has {gene_count} columns, and {var_path} has {} rows", var.row_count));
    }
    let names = match &var.index {
        Some(index) => index.read_strings(0..gene_count)?,
        None => (0..gene_count).map(|gene| gene.to_string()).collect(),
    };
    let is_ensembl_id = |name: &&String| name.starts_with("ENS") && name.len() >= 15;
    let has_ensembl_ids = 2 * names.iter().filter(is_ensembl_id).count() > names.len();
    let mut columns: Vec<_> = names.into_iter().map(|name| Column::with_role(name, true, role)).collect();

    let find_column = |name: &&str| var.columns.iter().find(|series| series.name.eq_ignore_ascii_case(name));
    if has_ensembl_ids && let Some(symbols) = SYMBOL_COLUMNS.iter().find_map(find_column) {
        columns
            .iter_mut()
            .zip(symbols.read_strings(0..gene_count)?)
            .for_each(|(column, symbol)| column.marker = symbol);
    }
    Ok(columns)
}

/// Appends to `columns` the genes that `--label`, `--keep` or `--filter` names and that it lacks, from `X` or else `raw.X`.
pub fn append_copied_genes(
    root: &Element,
    spec: &TableSpec,
    row_count: u64,
    columns: &mut Vec<Column>,
) -> Result<Vec<CopiedGenes>> {
    let filtered_names: Vec<_> = spec.filters.iter().filter_map(|it| Some(RowFilter::parse(it).ok()?.column)).collect();
    let terms = spec.keep.iter().chain([&spec.label]).chain(&filtered_names);
    let terms = terms.map(|term| term.trim()).filter(|term| !term.is_empty());
    let mut unresolved_terms: Vec<_> = terms.collect();
    let mut copied_genes = Vec::new();
    for path in ["X"].into_iter().chain(RAW_PATHS) {
        unresolved_terms.retain(|term| !is_resolved(term, columns));
        if unresolved_terms.is_empty() {
            break;
        }
        let Some(matrix) = Matrix::open(root, path)?.filter(|matrix| matrix.row_count == row_count) else { continue };
        let patterns: Vec<_> = unresolved_terms.iter().map(|term| WildMatch::new_case_insensitive(term)).collect();
        let existing_names: HashSet<_> =
            columns.iter().filter(|column| column.is_number).map(|column| column.name.clone()).collect();
        let genes = read_gene_columns(root, path, matrix.column_count, Role::Annotation)?.into_iter().enumerate();
        let (column_indices, genes): (Vec<_>, Vec<_>) = genes
            .filter(|(_, gene)| patterns.iter().any(|pattern| matches_column(pattern, gene)))
            .filter(|(_, gene)| !existing_names.contains(&gene.name))
            .unzip();
        columns.extend(genes);
        copied_genes.push(CopiedGenes { matrix, column_indices });
    }
    Ok(copied_genes)
}

/// A name must match exactly, so that the column `cd4` of `obs` does not hide the gene `CD4`.
fn is_resolved(term: &str, columns: &[Column]) -> bool {
    let pattern = if term.contains(['*', '?']) { WildMatch::new_case_insensitive(term) } else { WildMatch::new(term) };
    columns.iter().any(|column| matches_column(&pattern, column))
}

fn matches_column(pattern: &WildMatch, column: &Column) -> bool {
    pattern.matches(&column.name) || !column.marker.is_empty() && pattern.matches(&column.marker)
}
