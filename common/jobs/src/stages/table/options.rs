//! The options that select and preprocess a table.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_formats::table::directory::{ReservedPaths, list_inputs, list_store_files};
use spotsne_formats::table::study::RowFilter;
use spotsne_formats::table::{self, Decimal, Header, InputListing};
use spotsne_runtime::{FileBindings, InputFile, InputSource};

use super::TableSpec;

// A flag with a `--no-` form is an `Option<bool>`, so that JSON and gRPC can set it to false, and the `no_` field wins.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Table")]
#[serde(default)]
pub struct TableOptions {
    /// CSV or TSV (also gzipped), .npy, FCS, AnnData (h5ad or Zarr) or Parquet files, or a directory of them, read as one table; - is standard input
    #[arg(required = true, value_name = "INPUT", help_heading = None::<&str>)]
    pub inputs: Vec<InputFile>,
    /// Embed these columns: names, markers, patterns such as 'CD*', or positions such as 3-10
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub columns: Vec<String>,
    /// Exclude these columns
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub exclude: Vec<String>,
    /// Copy this column to the output, and colour the plot by it
    #[arg(long, value_name = "COLUMN")]
    pub label: Option<String>,
    /// Read the labels from a file with one for each row
    #[arg(long, value_name = "FILE", conflicts_with = "label")]
    pub labels: Option<InputFile>,
    /// Also copy these columns to the output
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub keep: Vec<String>,
    /// Copy each file's row of this sample sheet to the output; its column file_name names the file
    #[arg(long, value_name = "FILE")]
    pub metadata: Option<InputFile>,
    /// Read each channel's marker, class and cofactor from the columns fcs_colname, antigen, marker_class and cofactor
    #[arg(long, value_name = "FILE")]
    pub panel: Option<InputFile>,
    /// Use only the rows that satisfy a condition, such as 'CD45>500', condition=A,B or a gate's name; may be repeated
    #[arg(long, value_name = "CONDITION")]
    pub filter: Vec<String>,
    /// Transform with asinh(x / COFACTOR); 0 is no transform [default: chosen for FCS files, otherwise 0]
    #[arg(long, value_name = "COFACTOR")]
    pub arcsinh: Option<f64>,
    /// Embed this many rows in total, sampled at random and equally from each file
    #[arg(long, value_name = "N")]
    pub sample: Option<u64>,
    /// Sample in proportion to the files' row counts
    #[arg(long, requires = "sample")]
    pub in_proportion: bool,
    /// Drop rows with a missing or unreadable value, rather than fail
    #[arg(long)]
    pub drop_bad_rows: bool,
    /// The distance between rows
    #[arg(long, value_enum, default_value_t)]
    pub metric: Metric,
    /// The first line of text names the columns [default: detected]
    #[arg(long, num_args = 0, default_missing_value = "true", conflicts_with = "no_header")]
    pub header: Option<bool>,
    /// The first line of text is a row
    #[arg(long)]
    pub no_header: bool,
    /// The decimal separator in text [default: detected]
    #[arg(long, value_enum, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// Require an FCS file's spillover matrix [default: applied if there is one]
    #[arg(long, num_args = 0, default_missing_value = "true", conflicts_with = "no_compensate")]
    pub compensate: Option<bool>,
    /// Ignore an FCS file's spillover matrix
    #[arg(long)]
    pub no_compensate: bool,
    /// Compensate FCS files with this spillover matrix, rather than their own
    #[arg(long, value_name = "FILE", conflicts_with = "no_compensate")]
    pub spillover: Option<InputFile>,
    /// Normalise the values as gene counts [default: for cell-by-gene tables of integers]
    #[arg(long, alias = "normalize", num_args = 0, default_missing_value = "true", conflicts_with = "no_normalise")]
    #[serde(alias = "normalize")]
    pub normalise: Option<bool>,
    /// Embed counts without normalisation
    #[arg(long, alias = "no-normalize")]
    #[serde(alias = "no_normalize")]
    pub no_normalise: bool,
    /// The matrix of AnnData: X, raw, a layer or an entry of obsm [default: the neighbours' use_rep, X_pca or X]
    #[arg(long, value_name = "NAME")]
    pub matrix: Option<String>,
    /// The seed of `sample`. Defaults to the job's seed.
    #[arg(skip)]
    pub sample_seed: Option<u64>,
    /// Read at most this many rows of each input. 0 is all.
    #[arg(skip)]
    pub first_rows: u64,
    /// See [`Header::SkipLine`].
    #[arg(skip)]
    pub skip_first_line: bool,
    /// See [`TableSpec::is_embedding`].
    #[arg(skip)]
    pub is_embedding: bool,
    /// Set by [`Self::bind_files`].
    #[arg(skip)]
    pub listing: InputListing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    #[default]
    Euclidean,
    Cosine,
    Correlation,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DecimalMark {
    Point,
    Comma,
}

impl TableOptions {
    pub fn validate_ranges(&self) -> Result<()> {
        if let Some(cofactor) = self.arcsinh.filter(|cofactor| !(cofactor.is_finite() && *cofactor >= 0.0)) {
            return Err(Error::bad_input(format!(
                "arcsinh must be a finite cofactor above 0, or 0 for none, got {cofactor}"
            )));
        }
        self.filter.iter().try_for_each(|filter| RowFilter::parse(filter).map(drop))?;
        if self.spillover.is_some() && (self.no_compensate || self.compensate == Some(false)) {
            return Err(Error::bad_input("spillover and no_compensate cannot both be set"));
        }
        match self.sample {
            Some(0) => Err(Error::bad_input("sample must be at least 1, got 0")),
            Some(_) if self.first_rows > 0 => Err(Error::bad_input("sample and first_rows cannot both be set")),
            _ => Ok(()),
        }
    }

    /// Expands directories, without `outputs` and `other_inputs`, and binds the table's files as the job's first inputs.
    pub fn bind_files(&mut self, files: &mut FileBindings, outputs: &[&Path], other_inputs: &[&Path]) -> Result<()> {
        assert!(files.inputs.is_empty(), "the listing's indices assume that the table's inputs come first");
        if self.in_proportion && self.sample.is_none() {
            return Err(Error::bad_input("in_proportion requires sample"));
        }
        let arguments: Vec<PathBuf> =
            self.inputs.iter().map(|input| Ok(input.get_path("inputs")?.into())).collect::<Result<_>>()?;
        let mut reserved = ReservedPaths { outputs: outputs.to_vec(), other_inputs: other_inputs.to_vec() };
        let spec = self.create_unbound_spec();
        let auxiliary_inputs = [
            ("labels", &mut self.labels),
            ("metadata", &mut self.metadata),
            ("panel", &mut self.panel),
            ("spillover", &mut self.spillover),
        ];
        for (name, input) in &auxiliary_inputs {
            reserved.other_inputs.extend(input.as_ref().map(|input| input.get_path(name)).transpose()?);
        }
        let paths;
        (paths, self.listing) = list_inputs(&arguments, &reserved, &spec)?;

        self.inputs = paths.iter().cloned().map(InputFile::Path).collect();
        self.inputs.iter_mut().try_for_each(|input| files.bind_input("inputs", input))?;
        auxiliary_inputs.into_iter().try_for_each(|(name, input)| files.bind_optional_input(name, input))?;
        for index in self.listing.zarr_inputs.iter().map(|&index| index as usize) {
            if spotsne_store::is_url(&paths[index]) {
                let name = files.inputs[index].name().trim_end_matches('/').to_owned();
                files.inputs.push(InputSource::File { name: format!("{name}/"), path: name.clone().into() });
                files.inputs[index] = InputSource::Memory { name, bytes: Default::default() };
                continue;
            }
            // An input must be a file, so the root's metadata stands for the store.
            let store_files = list_store_files(&paths[index])?;
            let (name, path) =
                (files.inputs[index].name().to_owned(), store_files.first().unwrap_or(&paths[index]).clone());
            files.inputs[index] = InputSource::File { name, path };
            files.inputs.extend(store_files.iter().map(InputSource::from_path));
        }
        Ok(())
    }

    /// The files must have been bound.
    pub fn create_spec(&self, job_seed: u64) -> Result<TableSpec> {
        let get_index = |input: &InputFile| Ok(u32::try_from(input.get_index()?).unwrap_or(u32::MAX));
        Ok(TableSpec {
            inputs: self.inputs.iter().map(get_index).collect::<Result<_>>()?,
            label_input: self.labels.as_ref().map(get_index).transpose()?,
            metadata_input: self.metadata.as_ref().map(get_index).transpose()?,
            panel_input: self.panel.as_ref().map(get_index).transpose()?,
            spillover_input: self.spillover.as_ref().map(get_index).transpose()?,
            seed: self.sample_seed.unwrap_or(job_seed),
            ..self.create_unbound_spec()
        })
    }

    fn create_unbound_spec(&self) -> TableSpec {
        let resolve_switch = |value: Option<bool>, is_negated: bool| if is_negated { Some(false) } else { value };
        TableSpec {
            columns: self.columns.clone(),
            exclude: self.exclude.clone(),
            label: self.label.clone().unwrap_or_default(),
            keep: self.keep.clone(),
            filters: self.filter.clone(),
            arcsinh: self.arcsinh,
            sample: self.sample.unwrap_or(0),
            sample_in_proportion: self.in_proportion,
            first_rows: self.first_rows,
            drop_bad_rows: self.drop_bad_rows,
            header: match resolve_switch(self.header, self.no_header) {
                _ if self.skip_first_line => Header::SkipLine,
                None => Header::Detect,
                Some(true) => Header::Present,
                Some(false) => Header::Absent,
            },
            decimal: match self.decimal {
                None => Decimal::Detect,
                Some(DecimalMark::Point) => Decimal::Point,
                Some(DecimalMark::Comma) => Decimal::Comma,
            },
            compensate: resolve_switch(self.compensate, self.no_compensate),
            normalise: resolve_switch(self.normalise, self.no_normalise),
            matrix: self.matrix.clone().unwrap_or_default(),
            metric: match self.metric {
                Metric::Euclidean => table::Metric::Euclidean,
                Metric::Cosine => table::Metric::Cosine,
                Metric::Correlation => table::Metric::Correlation,
            },
            is_embedding: self.is_embedding,
            listing: self.listing.clone(),
            ..TableSpec::default()
        }
    }
}
