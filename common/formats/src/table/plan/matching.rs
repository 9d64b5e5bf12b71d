//! Matches the columns of several files: by marker, then by detector.

use std::collections::HashMap;
use std::sync::Arc;

use super::names::{ChannelName, Pulse};
use crate::table::profile::FileProfile;
use crate::table::{Column, Content};

/// The union of all files' columns. A "column index" in the plan refers to `columns`.
pub struct MatchedTable<'a> {
    pub files: &'a [FileProfile],
    /// Each as the first file that has it describes it, with the first marker that any file gives it.
    pub columns: Vec<Column>,
    /// For each file, its own index of each column. Columns that later files added may lie past the end.
    file_indices: Vec<Arc<[Option<u32>]>>,
    pub conflicts: Vec<MarkerConflict>,
}

/// A detector that measures another marker in `file` than in the files before it.
pub struct MarkerConflict {
    pub column: usize,
    pub file: usize,
}

impl<'a> MatchedTable<'a> {
    pub fn new(files: &'a [FileProfile]) -> Self {
        let mut table = Self { files, columns: Vec::new(), file_indices: Vec::new(), conflicts: Vec::new() };
        for (file, profile) in files.iter().enumerate() {
            let indices = if file > 0 && Arc::ptr_eq(&profile.columns, &files[file - 1].columns) {
                table.file_indices[file - 1].clone()
            } else {
                table.add_file(file)
            };
            table.file_indices.push(indices);
        }
        table
    }

    /// The index of `column` in `file`, if the file has it.
    pub fn get_file_index(&self, file: usize, column: usize) -> Option<usize> {
        self.file_indices[file].get(column).copied().flatten().map(|index| index as usize)
    }

    /// `column` as `file` describes it.
    pub fn get_file_column(&self, file: usize, column: usize) -> Option<&Column> {
        Some(&self.files[file].columns[self.get_file_index(file, column)?])
    }

    /// The values sampled from `column` of `file`; none if the file lacks it.
    pub fn get_values(&self, file: usize, column: usize) -> Vec<f64> {
        self.get_file_index(file, column).map_or(Vec::new(), |index| self.files[file].sample.get_column(index))
    }

    pub fn get_file_name(&self, file: usize) -> &'a str {
        &self.files[file].layout.name
    }

    pub fn find_first_file(&self, column: usize) -> usize {
        (0..self.files.len()).find(|&file| self.get_file_index(file, column).is_some()).unwrap_or(0)
    }

    pub fn into_file_indices(self) -> Vec<Arc<[Option<u32>]>> {
        self.file_indices
    }

    /// Returns the index of the column that matches each of `others`, and appends those that have no match.
    pub fn find_or_append_columns(&mut self, others: &[Column], are_genes: bool) -> Vec<usize> {
        let partners = Pairing::new(others, &self.columns, are_genes).partners;
        let find_or_append = |(partner, column): (Option<u32>, &Column)| {
            self.columns.extend(partner.is_none().then(|| column.clone()));
            partner.map_or(self.columns.len() - 1, |index| index as usize)
        };
        partners.into_iter().zip(others).map(find_or_append).collect()
    }

    fn add_file(&mut self, file: usize) -> Arc<[Option<u32>]> {
        let profile = &self.files[file];
        let are_genes = profile.layout.content == Content::Genes;
        let mut pairing = Pairing::new(&self.columns, &profile.columns, are_genes);
        for (column, partner) in pairing.partners.iter().enumerate().filter(|_| !are_genes) {
            let Some(own) = partner.map(|index| &profile.columns[index as usize]) else { continue };
            match (Keys::new(&self.columns[column]).marker, Keys::new(own).marker) {
                (Some(first), Some(other)) if first != other => self.conflicts.push(MarkerConflict { column, file }),
                (None, Some(_)) => self.columns[column].marker = own.marker.clone(),
                _ => {}
            }
        }
        for (index, column) in profile.columns.iter().enumerate().filter(|(index, _)| !pairing.is_paired[*index]) {
            self.columns.push(column.clone());
            pairing.partners.push(Some(index as u32));
        }
        pairing.partners.into()
    }
}

pub fn have_different_markers(first: &Column, second: &Column) -> bool {
    Keys::new(first).marker.zip(Keys::new(second).marker).is_some_and(|(first, second)| first != second)
}

struct Keys {
    name: String,
    marker: Option<String>,
    detector: String,
    pulse: Pulse,
}

impl Keys {
    fn new(column: &Column) -> Self {
        let channel = ChannelName::parse(column);
        let marker = Some(channel.get_marker_key()).filter(|key| !key.is_empty());
        let detector =
            channel.isotope.map_or(channel.detector, |isotope| format!("{}{}", isotope.element, isotope.mass));
        Self { name: column.name.to_lowercase(), marker, detector, pulse: channel.pulse }
    }
}

/// Pairs the known columns with those of one more file.
struct Pairing {
    /// For each known column, its index in the file.
    partners: Vec<Option<u32>>,
    /// For each column of the file.
    is_paired: Vec<bool>,
}

impl Pairing {
    /// Genes are paired by name alone.
    fn new(known: &[Column], own: &[Column], are_genes: bool) -> Self {
        let mut pairing = Self { partners: vec![None; known.len()], is_paired: vec![false; own.len()] };
        let pair_by_name = |pairing: &mut Self| {
            for normalise in [str::to_owned, str::to_lowercase] {
                pairing.pair_by(|index| Some(normalise(&known[index].name)), |index| Some(normalise(&own[index].name)));
            }
        };
        if are_genes || known.is_empty() {
            pair_by_name(&mut pairing);
            return pairing;
        }
        let [known_keys, own_keys] = [known, own].map(|columns| Vec::from_iter(columns.iter().map(Keys::new)));
        let sides = (&known_keys[..], &own_keys[..]);
        pairing.pair_by_keys(sides, |keys| Some((keys.marker.clone()?, keys.name.clone())));
        pairing.pair_by_keys(sides, |keys| Some((keys.marker.clone()?, keys.pulse)));
        pair_by_name(&mut pairing);
        pairing.pair_by_keys(sides, |keys| keys.marker.clone());
        pairing.pair_by_keys(sides, |keys| Some((keys.detector.clone(), keys.pulse)));
        // A CSV export may name a column by its marker alone.
        pairing.pair_by_keys(sides, |keys| Some(keys.marker.clone().unwrap_or_else(|| keys.detector.clone())));
        pairing
    }

    /// Pairs the columns that are still unpaired and have equal keys. Repeated keys pair up in order.
    fn pair_by<K: Eq + std::hash::Hash>(
        &mut self,
        known_key: impl Fn(usize) -> Option<K>,
        own_key: impl Fn(usize) -> Option<K>,
    ) {
        if !self.partners.contains(&None) {
            return;
        }
        let mut candidates: HashMap<K, Vec<usize>> = HashMap::new();
        for index in (0..self.is_paired.len()).rev().filter(|&index| !self.is_paired[index]) {
            if let Some(key) = own_key(index) {
                candidates.entry(key).or_default().push(index);
            }
        }
        for (column, partner) in self.partners.iter_mut().enumerate().filter(|(_, partner)| partner.is_none()) {
            if let Some(index) = known_key(column).and_then(|key| candidates.get_mut(&key)?.pop()) {
                *partner = Some(index as u32);
                self.is_paired[index] = true;
            }
        }
    }

    fn pair_by_keys<K: Eq + std::hash::Hash>(
        &mut self,
        (known, own): (&[Keys], &[Keys]),
        key: impl Fn(&Keys) -> Option<K>,
    ) {
        self.pair_by(|index| key(&known[index]), |index| key(&own[index]));
    }
}
