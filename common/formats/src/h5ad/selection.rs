//! Selects the matrix to embed from the inventories of all files. Does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub const PCA_KEY: &str = "X_pca";

/// A `use_rep` with this many columns or fewer is a plot or spatial coordinates, and is ignored.
const MAX_COORDINATE_COUNT: usize = 3;
/// Columns count as centred if their means are within this many standard errors of zero. Those of a random subset
/// of the rows are about 1 standard error away, and f32 rounding moves them by less than 0.01.
const MAX_CENTRED_Z_SCORE: f64 = 0.05;

/// A matrix and an optional limit on its columns, written as `obsm/X_pca[:30]`.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixPath {
    pub path: String,
    pub column_limit: Option<usize>,
}

impl MatrixPath {
    pub fn parse(text: &str) -> Self {
        let slice = text.strip_suffix(']').and_then(|text| text.rsplit_once("[:"));
        match slice.map(|(path, limit)| (path, limit.parse())) {
            Some((path, Ok(limit))) => Self { path: path.to_owned(), column_limit: Some(limit) },
            _ => Self { path: text.to_owned(), column_limit: None },
        }
    }

    pub fn get_obsm_key(&self) -> Option<&str> {
        self.path.strip_prefix("obsm/")
    }
}

impl fmt::Display for MatrixPath {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.path)?;
        self.column_limit.map_or(Ok(()), |limit| write!(formatter, "[:{limit}]"))
    }
}

/// What one input offers. An input in another format has only `X`.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub has_x: bool,
    /// `use_rep` and `n_pcs` of `uns["neighbors"]["params"]`.
    pub use_rep: Option<String>,
    pub n_pcs: Option<usize>,
    /// The entries of `obsm` that are candidates: `X_pca`, and those that any file's `use_rep` names.
    pub representations: BTreeMap<String, Representation>,
    /// Hashes of `varm["PCs"]` and `uns["pca"]["variance"]`.
    pub loadings_hash: Option<u64>,
    pub variances_hash: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Representation {
    pub column_count: usize,
    /// Empty for a single input, which needs no evidence.
    pub moments: Vec<Moments>,
}

/// The count, sum and sum of squares of a column's finite values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments([f64; 3]);

impl Moments {
    pub fn add_value(&mut self, value: f64) {
        if value.is_finite() {
            *self = self.merge(Self([1.0, value, value * value]));
        }
    }

    fn merge(self, other: Self) -> Self {
        Self(std::array::from_fn(|order| self.0[order] + other.0[order]))
    }

    /// The z-score of the mean is sum / sqrt(sum of squares) when the mean is small.
    fn is_centred(self) -> bool {
        let [count, sum, square_sum] = self.0;
        count > 0.0 && sum.abs() <= MAX_CENTRED_Z_SCORE * square_sum.sqrt()
    }
}

#[derive(Debug, PartialEq)]
pub struct Selection {
    pub path: MatrixPath,
    pub reason: String,
}

/// Whether the files' coordinates in a representation are comparable, with the evidence.
enum Basis {
    Shared(&'static str),
    Separate(&'static str),
    Unknown,
}

/// Prefers the representation that `use_rep` names, then `X_pca`, then `X`. The error says why none is safe.
pub fn select_matrix(inventories: &[Inventory]) -> Result<Selection, String> {
    let select = |path: &str, column_limit, reason: String| {
        Ok(Selection { path: MatrixPath { path: path.to_owned(), column_limit }, reason })
    };
    let has_x = inventories.iter().all(|inventory| inventory.has_x);
    let named_keys: BTreeSet<_> = inventories.iter().filter_map(get_usable_use_rep).collect();
    let named_key = named_keys.first().copied().filter(|_| named_keys.len() == 1);
    let named_reason = "uns[\"neighbors\"] was computed from it";
    if named_key == Some("X") && has_x {
        return select("X", None, named_reason.to_owned());
    }

    let mut rejection = None;
    for key in named_key.into_iter().chain([PCA_KEY]) {
        let found: Vec<_> = inventories.iter().filter_map(|inventory| inventory.representations.get(key)).collect();
        if found.len() < inventories.len() {
            rejection = rejection.or((!found.is_empty()).then(|| format!("only some of the files have {key}")));
            continue;
        }
        let is_named = named_key == Some(key);
        let reason = if is_named { named_reason } else { "it holds the principal components" };
        let n_pcs = inventories.iter().filter(|inventory| inventory.use_rep.as_deref() == Some(key));
        let n_pcs = n_pcs.filter_map(|inventory| inventory.n_pcs).min();
        let column_limit = n_pcs.filter(|&limit| is_named && (1..found[0].column_count).contains(&limit));
        let path = format!("obsm/{key}");
        if inventories.len() == 1 {
            return select(&path, column_limit, reason.to_owned());
        }
        match compare_bases(key, inventories, &found) {
            Basis::Shared(evidence) => {
                return select(&path, column_limit, format!("{reason}, and the files share its basis ({evidence})"));
            }
            Basis::Separate(evidence) => {
                rejection.get_or_insert(format!("each file's {key} has its own basis ({evidence})"));
            }
            // Falling back to X would undo an integration, which may be what makes the files comparable.
            Basis::Unknown if key != PCA_KEY => {
                return Err(format!(
                    "uns[\"neighbors\"] names {key}, but nothing shows that the files share its basis"
                ));
            }
            Basis::Unknown => {
                _ = rejection.get_or_insert(format!("nothing shows that the files share the basis of {key}"))
            }
        }
    }
    match rejection {
        Some(rejection) if !has_x => Err(format!("{rejection}, and not all of the files have X")),
        _ => select("X", None, rejection.unwrap_or_else(|| format!("there is no {PCA_KEY}"))),
    }
}

fn get_usable_use_rep(inventory: &Inventory) -> Option<&str> {
    let key = inventory.use_rep.as_deref()?;
    let column_count = inventory.representations.get(key).map_or(0, |representation| representation.column_count);
    let is_usable = column_count > MAX_COORDINATE_COUNT || key == "X" || key == PCA_KEY;
    is_usable.then_some(key)
}

fn compare_bases(key: &str, inventories: &[Inventory], representations: &[&Representation]) -> Basis {
    let column_count = representations[0].column_count;
    if representations.iter().any(|representation| representation.column_count != column_count) {
        return Basis::Separate("the column counts differ");
    }
    let are_equal = |get_hash: fn(&Inventory) -> Option<u64>| {
        let hashes: Option<BTreeSet<_>> = inventories.iter().map(get_hash).collect();
        hashes.map(|hashes| hashes.len() == 1)
    };
    // Equal PCA results show that the files were split from one analysis. Different ones say nothing about a
    // representation that is not derived from the PCA, such as X_scVI.
    let is_from_pca = key.to_lowercase().contains("pca");
    match (are_equal(|inventory| inventory.loadings_hash), are_equal(|inventory| inventory.variances_hash)) {
        (Some(true), _) => return Basis::Shared("varm[\"PCs\"] is equal"),
        (Some(false), _) if is_from_pca => return Basis::Separate("varm[\"PCs\"] differs"),
        (None, Some(true)) => return Basis::Shared("uns[\"pca\"][\"variance\"] is equal"),
        (None, Some(false)) if is_from_pca => return Basis::Separate("uns[\"pca\"][\"variance\"] differs"),
        _ => {}
    }
    // Principal components have a mean of zero over exactly the rows to which they were fitted.
    let is_centred = |representation: &&Representation| representation.moments.iter().all(|column| column.is_centred());
    let pool_column = |column: usize| {
        let moments = representations.iter().filter_map(|representation| representation.moments.get(column));
        moments.copied().fold(Moments::default(), Moments::merge)
    };
    if representations.iter().any(is_centred) {
        Basis::Separate("it is centred on one file's own rows")
    } else if (0..column_count).map(pool_column).all(Moments::is_centred) {
        Basis::Shared("it is centred on the rows of all files together")
    } else {
        Basis::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file with `X`, and with each of `keys` as 10 columns whose values are `mean` ± 1.
    fn create_inventory(keys: &[&str], mean: f64, loadings_hash: Option<u64>) -> Inventory {
        let mut moments = Moments::default();
        (0..100).for_each(|row| moments.add_value(mean + f64::from(row % 2 * 2 - 1)));
        let representation = Representation { column_count: 10, moments: vec![moments; 10] };
        let representations = keys.iter().map(|&key| (key.to_owned(), representation.clone())).collect();
        Inventory { has_x: true, representations, loadings_hash, ..Inventory::default() }
    }

    fn set_use_rep(inventory: Inventory, key: &str, n_pcs: Option<usize>) -> Inventory {
        Inventory { use_rep: Some(key.to_owned()), n_pcs, ..inventory }
    }

    fn select_path(inventories: &[Inventory]) -> String {
        select_matrix(inventories).unwrap().path.to_string()
    }

    #[test]
    fn single_file_prefers_use_rep_then_pca_then_x() {
        let inventory = create_inventory(&[PCA_KEY, "X_scVI"], 0.0, None);
        for (key, n_pcs, expected) in [
            ("X_scVI", None, "obsm/X_scVI"),
            ("X_scVI", Some(4), "obsm/X_scVI[:4]"),
            (PCA_KEY, Some(50), "obsm/X_pca"),
            ("X_deleted", Some(4), "obsm/X_pca"),
            ("X", None, "X"),
        ] {
            assert_eq!(select_path(&[set_use_rep(inventory.clone(), key, n_pcs)]), expected);
        }
        assert_eq!(select_path(&[create_inventory(&[], 0.0, None)]), "X");
    }

    #[test]
    fn use_rep_of_spatial_coordinates_is_ignored() {
        let mut inventory = set_use_rep(create_inventory(&[PCA_KEY], 0.0, None), "spatial", None);
        inventory.representations.insert("spatial".to_owned(), Representation { column_count: 2, moments: Vec::new() });
        assert_eq!(select_path(&[inventory]), "obsm/X_pca");
    }

    #[test]
    fn several_files_use_pca_only_with_evidence_of_one_basis() {
        for (means, hashes, expected) in [
            ([0.3, 0.5], [Some(1), Some(1)], "obsm/X_pca"),
            ([0.3, -0.3], [Some(1), Some(2)], "X"),
            ([0.3, -0.3], [None, None], "obsm/X_pca"),
            ([0.0, 0.0], [None, None], "X"),
            ([0.3, 0.5], [Some(1), None], "X"),
        ] {
            let inventories = [0, 1].map(|file| create_inventory(&[PCA_KEY], means[file], hashes[file]));
            assert_eq!(select_path(&inventories), expected, "means={means:?}, hashes={hashes:?}");
        }
        assert_eq!(select_path(&[create_inventory(&[PCA_KEY], 0.0, None), create_inventory(&[], 0.0, None)]), "X");
    }

    #[test]
    fn ambiguous_basis_is_rejected_if_x_is_no_substitute() {
        let integrated = [1, 2].map(|hash| set_use_rep(create_inventory(&["X_scVI"], 0.4, Some(hash)), "X_scVI", None));
        assert!(select_matrix(&integrated).unwrap_err().contains("X_scVI"));
        let without_x = [1, 2].map(|hash| Inventory { has_x: false, ..create_inventory(&[PCA_KEY], 0.0, Some(hash)) });
        assert!(select_matrix(&without_x).unwrap_err().contains("own basis"));
    }
}
