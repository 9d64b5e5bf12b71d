//! The options of `plot`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_formats::table::{InputListing, TableSpec};
use spotsne_runtime::{FileBindings, InputFile, validate_range};

use super::discovery::find_source_files;
use crate::stages::table::TableOptions;

/// Draw a saved embedding, or decoded spots, as a figure or an interactive page
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(after_help = "Examples:
  spotsne plot map.csv --colour-by CD3,CD4,leiden --facet-by condition -o figure.png
  spotsne plot map.csv --kind heatmap -o heatmap.svg
  spotsne plot decoded/spots.csv -o spots.html")]
#[serde(default, deny_unknown_fields)]
pub struct PlotOptions {
    /// An output of `embed` or `transform`, or all of its FCS or h5ad copies; or the spots.csv of `decode`
    #[arg(required = true, value_name = "EMBEDDING")]
    pub embeddings: Vec<InputFile>,
    /// The figure, as .png or .svg; or an interactive page, as .html
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Markers, genes, other columns, or patterns such as 'CD*' [default: leiden, label, Gene or density; all, for a heat map or a page]
    #[arg(long, alias = "color-by", value_delimiter = ',', value_name = "A,B")]
    #[serde(alias = "color_by")]
    pub colour_by: Vec<String>,
    /// Draw each class of this column separately
    #[arg(long, value_name = "COLUMN")]
    pub facet_by: Option<String>,
    /// The kind of figure
    #[arg(long, value_enum, default_value_t)]
    pub kind: FigureKind,
    /// The classes that are the rows of a heat map, or the bars of abundances [default: leiden, or the sample]
    #[arg(long, value_name = "COLUMN")]
    pub group_by: Option<String>,
    /// The columns of the two axes, or one entry of an AnnData file's obsm [default: tsne1,tsne2, or else x,y]
    #[arg(long, value_delimiter = ',', value_name = "X,Y")]
    pub coordinates: Vec<String>,
    /// The panels in each row of the grid
    #[arg(long, value_name = "N", help_heading = "Appearance")]
    pub grid_columns: Option<u32>,
    /// The side of each panel [default: 600 to 1350, by their number]
    #[arg(long, value_name = "PIXELS", help_heading = "Appearance")]
    pub size: Option<u32>,
    /// The diameter of each point [default: by the number of rows]
    #[arg(long, value_name = "PIXELS", help_heading = "Appearance")]
    pub point_size: Option<f64>,
    /// Do not write the names of clusters on them
    #[arg(long, help_heading = "Appearance")]
    pub no_labels: bool,
    /// The files or directory that were embedded [default: those in the column source_file, or else EMBEDDING]
    #[arg(long, num_args = 1.., value_name = "INPUT", help_heading = "Markers")]
    pub source: Vec<InputFile>,
    /// Transform with asinh(x / COFACTOR); 0 is no transform [default: as `embed` chooses]
    #[arg(long, value_name = "COFACTOR", help_heading = "Markers")]
    pub arcsinh: Option<f64>,
    /// The panel that `embed` was given, for its marker names and cofactors
    #[arg(long, value_name = "FILE", help_heading = "Markers")]
    pub panel: Option<InputFile>,
    /// The spillover matrix that `embed` was given
    #[arg(long, value_name = "FILE", conflicts_with = "no_compensate", help_heading = "Markers")]
    pub spillover: Option<InputFile>,
    /// Ignore an FCS file's spillover matrix
    #[arg(long, help_heading = "Markers")]
    pub no_compensate: bool,
    /// Show counts without normalisation
    #[arg(long, alias = "no-normalize", help_heading = "Markers")]
    #[serde(alias = "no_normalize")]
    pub no_normalise: bool,
    /// The matrix of AnnData that holds the genes: X, raw or a layer [default: X]
    #[arg(long, value_name = "NAME", help_heading = "Markers")]
    pub matrix: Option<String>,
    /// Of `source`, or else of `embeddings`. Set by `bind_files`.
    #[arg(skip)]
    pub listing: InputListing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FigureKind {
    /// The rows at their coordinates, in a panel for each column and facet
    #[default]
    Scatter,
    /// The median of each marker in each cluster
    Heatmap,
    /// The fraction of each sample that is in each cluster
    Abundance,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutputFormat {
    Png,
    Svg,
    Html,
}

/// What the tasks need of the options.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FigureSettings {
    pub format: OutputFormat,
    pub kind: FigureKind,
    pub colour_by: Vec<String>,
    pub facet_by: Option<String>,
    pub group_by: Option<String>,
    pub coordinates: Vec<String>,
    pub grid_columns: Option<usize>,
    pub size: Option<usize>,
    pub point_size: Option<f32>,
    pub has_labels: bool,
}

impl FigureSettings {
    pub fn shows_all_markers(&self) -> bool {
        self.colour_by.is_empty() && (self.format == OutputFormat::Html || self.kind == FigureKind::Heatmap)
    }

    pub fn iter_terms(&self) -> impl Iterator<Item = &String> {
        self.colour_by.iter().chain(&self.group_by).chain(&self.facet_by)
    }
}

impl PlotOptions {
    pub(super) fn validate_ranges(&self) -> Result<()> {
        let is_page = self.create_settings()?.format == OutputFormat::Html;
        if self.embeddings.is_empty() {
            return Err(Error::bad_input("embeddings is required"));
        } else if self.coordinates.len() > 2 {
            return Err(Error::bad_input(format!(
                "coordinates must have 1 or 2 names, got {}",
                self.coordinates.len()
            )));
        } else if is_page && self.kind != FigureKind::Scatter {
            return Err(Error::bad_input("output must end in .png or .svg unless kind is scatter"));
        }
        let is_grid = self.kind == FigureKind::Scatter && !is_page;
        let restrictions = [
            ("group_by", self.group_by.is_some() && self.kind == FigureKind::Scatter, "a heat map or abundances"),
            ("facet_by", self.facet_by.is_some() && self.kind == FigureKind::Heatmap, "a scatter plot or abundances"),
            ("grid_columns", self.grid_columns.is_some() && !is_grid, "a scatter plot in PNG or SVG"),
            ("size", self.size.is_some() && !is_grid, "a scatter plot in PNG or SVG"),
            ("point_size", self.point_size.is_some() && !is_grid, "a scatter plot in PNG or SVG"),
        ];
        if let Some((name, _, figures)) = restrictions.into_iter().find(|restriction| restriction.1) {
            return Err(Error::bad_input(format!("{name} applies only to {figures}")));
        }
        validate_range("grid_columns", self.grid_columns, 1..=256)?;
        validate_range("size", self.size, 100..=8000)?;
        validate_range("point_size", self.point_size, 1.0..=50.0)?;
        self.create_table_options().validate_ranges()
    }

    pub(super) fn create_settings(&self) -> Result<FigureSettings> {
        let format = match self.output.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("png") => OutputFormat::Png,
            Some("svg") => OutputFormat::Svg,
            Some("html") => OutputFormat::Html,
            _ => {
                return Err(Error::bad_input(format!("output must end in .png, .svg or .html, got {:?}", self.output)));
            }
        };
        let trim_term = |term: &String| term.trim().to_owned();
        Ok(FigureSettings {
            format,
            kind: self.kind,
            colour_by: self.colour_by.iter().map(trim_term).filter(|term| !term.is_empty()).collect(),
            facet_by: self.facet_by.as_ref().map(trim_term),
            group_by: self.group_by.as_ref().map(trim_term),
            coordinates: self.coordinates.iter().map(trim_term).collect(),
            grid_columns: self.grid_columns.map(|count| count as usize),
            size: self.size.map(|size| size as usize),
            point_size: self.point_size.map(|size| size as f32),
            has_labels: !self.no_labels,
        })
    }

    pub(super) fn bind_files(&mut self, files: &mut FileBindings) -> Result<()> {
        let embeddings = self.embeddings.clone();
        let paths: Vec<&Path> = embeddings.iter().map(|input| input.get_path("embeddings")).collect::<Result<_>>()?;
        if self.source.is_empty() {
            self.source = find_source_files(files, &paths, &self.create_settings()?)?;
        }
        let mut table = self.create_table_options();
        table.bind_files(files, &[&self.output], if self.source.is_empty() { &[] } else { &paths })?;
        (self.panel, self.spillover, self.listing) = (table.panel, table.spillover, table.listing);
        if self.source.is_empty() {
            self.embeddings = table.inputs;
        } else {
            self.source = table.inputs;
            self.embeddings.iter_mut().try_for_each(|input| files.bind_input("embeddings", input))?;
        }
        files.bind_output_file(&mut self.output);
        Ok(())
    }

    /// The options of the table that holds the markers. A row that cannot be read is drawn without a value.
    fn create_table_options(&self) -> TableOptions {
        TableOptions {
            inputs: if self.source.is_empty() { self.embeddings.clone() } else { self.source.clone() },
            arcsinh: self.arcsinh,
            panel: self.panel.clone(),
            spillover: self.spillover.clone(),
            no_compensate: self.no_compensate,
            no_normalise: self.no_normalise,
            matrix: Some(self.matrix.clone().unwrap_or_else(|| "X".to_owned())),
            drop_bad_rows: true,
            listing: self.listing.clone(),
            ..TableOptions::default()
        }
    }

    /// Returns the specs of the embedding and of its source. The files must have been bound.
    pub(super) fn create_specs(&self) -> Result<(TableSpec, TableSpec)> {
        let embedding = TableOptions {
            inputs: self.embeddings.clone(),
            is_embedding: true,
            no_compensate: true,
            drop_bad_rows: true,
            matrix: self.coordinates.first().filter(|_| self.coordinates.len() == 1).cloned(),
            listing: if self.source.is_empty() { self.listing.clone() } else { InputListing::default() },
            ..TableOptions::default()
        };
        Ok((embedding.create_spec(0)?, self.create_table_options().create_spec(0)?))
    }
}
