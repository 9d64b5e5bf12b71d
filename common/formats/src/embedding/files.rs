//! The files that an embedding is written to.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Feature;
use crate::table::{TableSpec, split_name};
use crate::{Error, Result};

/// The files that may accompany an embedding, each named by its stem and a suffix.
pub const COMPANION_FILES: [(&str, Format); 5] = [
    (".sources.csv", Format::Sources),
    (".leiden.npy", Format::ClusterNpy),
    (".novelty.npy", Format::NoveltyNpy),
    (".abundances.csv", Format::Abundances),
    (".medians.csv", Format::Medians),
];

#[derive(Clone, Debug, Default)]
pub struct EmbeddingFiles {
    /// A file name, whose extension selects the format.
    pub name: String,
    /// Write only the coordinates, as text without a header, unless the extension names a binary format.
    pub bare: bool,
    /// The file name of the plot, if there is one.
    pub plot: Option<String>,
    /// Write one file, rather than a copy of each FCS or h5ad input.
    pub concatenate: bool,
    /// Whether there is a cluster, or a novelty score, for each row.
    pub has_clusters: bool,
    pub has_novelty: bool,
    /// Also write the clusters' abundances and medians, if there are clusters.
    pub has_summaries: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Csv,
    Tsv,
    /// Only the header. The embedding's own blobs follow it.
    Npy,
    Fcs,
    H5ad,
    Parquet,
    Plot,
    /// A CSV file of everything but the coordinates.
    Sources,
    /// The `.npy` headers of the results, like [`Format::Npy`].
    ClusterNpy,
    NoveltyNpy,
    /// The tables of [`summaries`](super::summaries).
    Abundances,
    Medians,
}

/// A file, or the part of one that a range of the table's segments produces.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct FilePart {
    pub format: Format,
    pub gzip: bool,
    pub bare: bool,
    /// The file is a copy of this one of [`TableSpec::inputs`], with the embedding added.
    pub copy_of: Option<u32>,
    pub starts_file: bool,
    pub first_segment: u32,
    pub end_segment: u32,
}

/// The trace of the optimiser, for the plot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KldCurve {
    pub iterations: Vec<u32>,
    pub kld: Vec<f64>,
    /// The first iteration after early exaggeration.
    pub switch: Option<u32>,
}

impl EmbeddingFiles {
    /// Returns the name and format of each file. `input_names` are the names of `spec.inputs`.
    pub fn list_files(&self, spec: &TableSpec, input_names: &[&str]) -> Result<Vec<(String, FilePart)>> {
        let (stem, extension) = split_name(&self.name);
        let format = match (extension.as_str(), self.bare) {
            ("npy", _) => Format::Npy,
            ("fcs", _) => Format::Fcs,
            ("h5ad", _) => Feature::H5ad.validate_enabled(&self.name).map(|()| Format::H5ad)?,
            ("parquet" | "pq", _) => Feature::Parquet.validate_enabled(&self.name).map(|()| Format::Parquet)?,
            (_, true) | ("csv" | "csv.gz", _) => Format::Csv,
            ("tsv" | "tsv.gz" | "txt" | "txt.gz", _) => Format::Tsv,
            _ => {
                let extensions = ".csv, .tsv, .csv.gz, .tsv.gz, .npy, .fcs, .h5ad or .parquet";
                return Err(Error::bad_input(format!("output must end in {extensions}, got {}", self.name)));
            }
        };
        let create_file = |format| FilePart { format, ..FilePart::default() };

        let mut files = Vec::new();
        let stems =
            input_names.iter().zip(&spec.inputs).map(|(name, input)| find_copied_stem(name, input, spec, format));
        if let Some(stems) = stems.collect::<Option<Vec<_>>>().filter(|stems| !self.concatenate || stems.len() == 1) {
            let mut stem_counts = HashMap::new();
            stems.iter().for_each(|source| *stem_counts.entry(source.to_ascii_lowercase()).or_insert(0) += 1);
            for (index, source) in stems.iter().enumerate() {
                let name = match stem_counts[&source.to_ascii_lowercase()] {
                    1 if stems.len() == 1 => self.name.clone(),
                    1 => format!("{stem}_{source}.{extension}"),
                    _ => format!("{stem}_{source}.{}.{extension}", index + 1),
                };
                files.push((name, FilePart { copy_of: Some(index as u32), ..create_file(format) }));
            }
        } else {
            let file = FilePart { gzip: extension.ends_with("gz"), bare: self.bare, ..create_file(format) };
            files.push((self.name.clone(), file));
        }
        let (is_npy, has_summaries) = (format == Format::Npy, self.has_clusters && self.has_summaries);
        let are_written = [
            is_npy && (spec.skips_rows() || spec.metadata_input.is_some()),
            is_npy && self.has_clusters,
            is_npy && self.has_novelty,
            has_summaries,
            has_summaries,
        ];
        let companions = COMPANION_FILES.into_iter().zip(are_written).filter(|(_, is_written)| *is_written);
        files.extend(companions.map(|((suffix, format), _)| (format!("{stem}{suffix}"), create_file(format))));
        files.extend(self.plot.clone().map(|name| (name, create_file(Format::Plot))));
        Ok(files)
    }
}

/// The stem of an input, if it can be copied to `format` with the embedding added.
fn find_copied_stem<'a>(name: &'a str, input: &u32, spec: &TableSpec, format: Format) -> Option<&'a str> {
    let (stem, extension) = split_name(name);
    match extension.as_str() {
        _ if spec.listing.is_store(*input) => None,
        "fcs" | "lmd" => (format == Format::Fcs).then_some(stem),
        // An extension such as `.A01` may be all that distinguishes FCS files.
        _ if spec.listing.fcs_inputs.binary_search(input).is_ok() => {
            Path::new(name).file_name()?.to_str().filter(|_| format == Format::Fcs)
        }
        "h5ad" => (format == Format::H5ad).then_some(stem),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_inputs_with_equal_stems_get_distinct_names() {
        let files = EmbeddingFiles { name: "map.fcs".into(), ..EmbeddingFiles::default() };
        let spec = TableSpec { inputs: vec![0, 1, 2], ..TableSpec::default() };
        let listed = files.list_files(&spec, &["a/x.fcs", "b/x.fcs", "y.LMD"]).unwrap();
        let names: Vec<_> = listed.into_iter().map(|file| file.0).collect();
        assert_eq!(names, ["map_x.1.fcs", "map_x.2.fcs", "map_y.fcs"]);
    }
}
