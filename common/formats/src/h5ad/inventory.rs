//! Reads what each file offers to [`select_matrix`], and opens the matrix that results.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};

use spotsne_core::Error;

use super::element::Element;
use super::genes::RAW_PATHS;
use super::matrix::Matrix;
use super::selection::{Inventory, MatrixPath, Moments, PCA_KEY, Representation, Selection, select_matrix};
use super::{AnnDataError, CREATOR_ATTRIBUTE, EMBEDDING_KEY, Result, reject};
use crate::phrases;
use crate::table::{Format, MAX_COLUMN_COUNT, TableInput, TableSpec};

/// Returns `spec` with `matrix` set to one matrix for all of its inputs, and a notice that gives the reason.
/// `open_input` opens one of the job's inputs.
pub fn resolve_matrix(
    spec: &TableSpec,
    open_input: &dyn Fn(u32) -> Result<TableInput, Error>,
) -> Result<(TableSpec, Option<String>), Error> {
    if get_requested_matrix(spec).is_some() {
        return Ok((spec.clone(), None));
    }
    // Files are reopened for each pass, so that only one is open at a time.
    let mut anndata_inputs = Vec::new();
    let mut keys = BTreeSet::from([PCA_KEY.to_owned()]);
    for &index in &spec.inputs {
        let input = open_input(index)?;
        if Format::detect(&input)? == Format::AnnData {
            keys.extend(read_from_root(&input, |root| Ok(read_use_rep(root)))?);
            anndata_inputs.push(index);
        }
    }
    if anndata_inputs.is_empty() {
        return Ok((spec.clone(), None));
    }
    let mut inventories = Vec::new();
    for index in anndata_inputs {
        let needs_evidence = spec.inputs.len() > 1;
        inventories.push(read_from_root(&open_input(index)?, |root| read_inventory(root, &keys, needs_evidence))?);
    }
    inventories.resize(spec.inputs.len(), Inventory { has_x: true, ..Inventory::default() });

    let Selection { path, reason } = select_matrix(&inventories).map_err(|cause| {
        Error::bad_input(format!("cannot select a matrix for all of the files: {cause}"))
            .with_hint("name the matrix with --matrix: X, or an entry of obsm that was computed for all files together")
    })?;
    let notice = format!("embedding {path}, because {reason}; --matrix selects another matrix");
    Ok((TableSpec { matrix: path.to_string(), ..spec.clone() }, Some(notice)))
}

/// Whether `obsm["X_tsne"]` was written by spotsne, and not by scanpy.
pub fn has_own_embedding(input: &TableInput) -> crate::Result<bool> {
    let (attribute, value) = CREATOR_ATTRIBUTE;
    read_from_root(input, |root| {
        let embedding = root.find(&format!("obsm/{EMBEDDING_KEY}"))?;
        Ok(embedding.is_some_and(|embedding| embedding.get_text(attribute) == Some(value)))
    })
}

/// Opens the matrix that `spec` requests, or else the default for this file alone.
pub(super) fn open_selected_matrix(root: &Element, spec: &TableSpec) -> Result<(MatrixPath, Matrix)> {
    let requested = match get_requested_matrix(spec) {
        Some(requested) => requested,
        None => {
            let keys = read_use_rep(root).into_iter().chain([PCA_KEY.to_owned()]).collect();
            select_matrix(&[read_inventory(root, &keys, false)?]).map_err(AnnDataError::Malformed)?.path
        }
    };
    let paths = match requested.path.as_str() {
        "raw" => RAW_PATHS.map(String::from).to_vec(),
        path if path == "X" || path.contains('/') => vec![path.to_owned()],
        key => vec![format!("layers/{key}"), format!("obsm/{key}"), format!("obsm/X_{key}")],
    };
    for path in paths {
        if let Some(matrix) = Matrix::open(root, &path)? {
            return Ok((MatrixPath { path, ..requested }, matrix));
        }
    }
    let mut available = Vec::new();
    for key in ["X", "raw"] {
        available.extend(root.find(key)?.map(|_| key.to_owned()));
    }
    for key in ["layers", "obsm"] {
        available.extend(root.find(key)?.map_or(Ok(Vec::new()), |mapping| mapping.list_keys())?);
    }
    let name = requested.get_obsm_key().unwrap_or(&requested.path);
    reject(format!("it has no matrix {name:?}; --matrix can choose from: {}", phrases::format_list(available, 32)))
}

/// Returns the matrix that the flags name or imply. Named columns and values to transform are genes, so they imply `X`.
fn get_requested_matrix(spec: &TableSpec) -> Option<MatrixPath> {
    if !spec.matrix.is_empty() {
        Some(MatrixPath::parse(&spec.matrix))
    } else if spec.is_embedding {
        Some(MatrixPath::parse(&format!("obsm/{EMBEDDING_KEY}")))
    } else {
        let implies_x = !spec.columns.is_empty()
            || spec.panel_input.is_some()
            || spec.normalise == Some(true)
            || spec.arcsinh.is_some();
        implies_x.then(|| MatrixPath::parse("X"))
    }
}

fn read_from_root<T>(input: &TableInput, read: impl FnOnce(&Element) -> Result<T>) -> crate::Result<T> {
    Element::open_root(input).and_then(|root| read(&root)).map_err(|error| error.with_file_name(input.source.name()))
}

/// `keys` are the candidates in `obsm`. Evidence of a shared basis is read only if `needs_evidence`.
fn read_inventory(root: &Element, keys: &BTreeSet<String>, needs_evidence: bool) -> Result<Inventory> {
    let n_pcs = open_neighbour_parameter(root, "n_pcs").and_then(|element| element.to_array().ok());
    let n_pcs = n_pcs.and_then(|array| array.read_numbers(0..1).ok()?.first().map(|&count| count as usize));
    let mut inventory =
        Inventory { has_x: root.find("X")?.is_some(), use_rep: read_use_rep(root), n_pcs, ..Inventory::default() };
    for key in keys {
        let Some(matrix) = open_narrow_matrix(root, &format!("obsm/{key}"))? else { continue };
        let mut representation = Representation { column_count: matrix.column_count as usize, moments: Vec::new() };
        if needs_evidence {
            representation.moments.resize(representation.column_count, Moments::default());
            matrix.visit_rows(0..matrix.row_count, |row| {
                representation.moments.iter_mut().zip(row).for_each(|(moments, &value)| moments.add_value(value));
            })?;
        }
        inventory.representations.insert(key.clone(), representation);
    }
    if needs_evidence {
        inventory.loadings_hash = hash_matrix(root, "varm/PCs")?;
        inventory.variances_hash = hash_matrix(root, "uns/pca/variance")?;
    }
    Ok(inventory)
}

fn open_narrow_matrix(root: &Element, path: &str) -> Result<Option<Matrix>> {
    match Matrix::open(root, path)? {
        Some(matrix) if matrix.column_count > MAX_COLUMN_COUNT as u64 => {
            reject(format!("{path} has {} columns; the limit is {MAX_COLUMN_COUNT}", matrix.column_count))
        }
        matrix => Ok(matrix),
    }
}

fn read_use_rep(root: &Element) -> Option<String> {
    open_neighbour_parameter(root, "use_rep")?.to_array().ok()?.read_strings(0..1).ok()?.pop()
}

/// `uns` is free-form, so an entry that cannot be opened counts as absent.
fn open_neighbour_parameter(root: &Element, name: &str) -> Option<Element> {
    root.find(&format!("uns/neighbors/params/{name}")).ok()?
}

/// Hashes the values as f32, so that the stored precision does not matter.
fn hash_matrix(root: &Element, path: &str) -> Result<Option<u64>> {
    let Some(matrix) = open_narrow_matrix(root, path)? else { return Ok(None) };
    let mut hasher = DefaultHasher::new();
    matrix.visit_rows(0..matrix.row_count, |row| {
        row.iter().for_each(|&value| hasher.write_u32((value as f32).to_bits()));
    })?;
    Ok(Some(hasher.finish()))
}
