//! The options of `cells`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_formats::Feature;
use spotsne_formats::labels::{Expansion, MAX_EXPANSION_DISTANCE};
use spotsne_runtime::{FileBindings, InputFile, normalise_separators, validate_finite, validate_range};

use crate::stages::input_files::bind_image;

const ASSIGNMENTS_NAME: &str = "assignments.csv";
const DEFAULT_COLUMNS: [&str; 3] = ["y", "x", "z_stack"];

/// Count the spots in each cell of a label image
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(after_help = "Example:\n  spotsne cells decoded/spots.csv --labels nuclei.tif --expand 15 -o cells.h5ad")]
#[serde(default, deny_unknown_fields)]
pub struct CellsOptions {
    /// A table with a gene, y and x for each spot, such as the spots.csv of `decode`
    pub spots: InputFile,
    /// The label of each pixel's cell, or 0: TIFF, PNG, .npy, Zarr or SciPy sparse .npz
    #[arg(long, value_name = "IMAGE")]
    pub labels: String,
    /// The cell-by-gene table, as .csv or .h5ad; or a SpatialData .zarr store that also has the spots and labels
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// The column of genes [default: Gene]
    #[arg(long, value_name = "COLUMN")]
    pub gene: Option<String>,
    /// The columns of the spots' positions [default: y,x,z_stack]
    #[arg(long, value_name = "Y,X[,Z]", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// The position of the image's first pixel, in the spots' units [default: 0,0]
    #[arg(long, value_name = "Y,X[,Z]", value_delimiter = ',', allow_hyphen_values = true)]
    pub origin: Vec<f64>,
    /// The side length of the image's pixels, in the spots' units [default: 1]
    #[arg(long, value_name = "SIZE")]
    pub pixel_size: Option<f64>,
    /// Expand each label into the background by this distance, in the spots' units, as for labels of nuclei
    #[arg(long, value_name = "DISTANCE")]
    pub expand: Option<f64>,
    /// The distance between the planes of a stack, in the spots' units [default: the pixel size]
    #[arg(long, value_name = "DISTANCE")]
    pub plane_spacing: Option<f64>,
    /// The length of the spots' unit, in micrometres [default: from the spots' columns y_um and x_um]
    #[arg(long, value_name = "MICROMETRES")]
    pub unit_size: Option<f64>,
    /// Also write the spots, each with the label of its cell or 0, as .csv
    #[arg(long, value_name = "FILE")]
    pub assignments: Option<PathBuf>,
}

/// The label image, and the transform from its pixels to the spots' coordinates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CellsSettings {
    pub labels: String,
    pub origin: Vec<f64>,
    pub pixel_size: Option<f64>,
    pub expand: Option<f64>,
    pub plane_spacing: Option<f64>,
    /// As given, or as the spots imply.
    pub unit_size: Option<f64>,
}

impl CellsSettings {
    pub(super) fn get_expansion(&self) -> Option<Expansion> {
        let pixel_size = self.pixel_size.unwrap_or(1.0);
        let plane_spacing = self.plane_spacing.unwrap_or(pixel_size) / pixel_size;
        let distance = self.expand.filter(|&distance| distance > 0.0)? / pixel_size;
        Some(Expansion { distance, plane_spacing })
    }

    /// The centre of the first pixel and the distance between pixels, along y (0), x (1) or z (2).
    pub(super) fn get_axis_transform(&self, axis: usize) -> (f64, f64) {
        (self.origin.get(axis).copied().unwrap_or(0.0), self.pixel_size.filter(|_| axis < 2).unwrap_or(1.0))
    }
}

impl CellsOptions {
    pub(super) fn validate_ranges(&self) -> Result<()> {
        if ![".csv", ".h5ad", ".zarr"].iter().any(|extension| self.has_output_extension(extension)) {
            return Err(Error::bad_input(format!("output must end in .csv, .h5ad or .zarr, got {:?}", self.output)));
        }
        let has_other_extension = |path: &&PathBuf| path.extension().is_some_and(|it| !it.eq_ignore_ascii_case("csv"));
        if let Some(path) = self.assignments.as_ref().filter(has_other_extension) {
            return Err(Error::bad_input(format!("assignments must end in .csv, got {path:?}")));
        }
        if self.assignments.as_ref() == Some(&self.output) {
            return Err(Error::bad_input(format!(
                "output and assignments must differ, got {:?} for both",
                self.output
            )));
        }
        if self.has_output_extension(".zarr") {
            [Feature::Parquet, Feature::Zarr].iter().try_for_each(|it| it.validate_enabled(self.output.display()))?;
        }
        if self.has_output_extension(".h5ad") {
            Feature::H5ad.validate_enabled(self.output.display())?;
        }
        for (name, length) in [("columns", self.columns.len()), ("origin", self.origin.len())] {
            if !matches!(length, 0 | 2 | 3) {
                return Err(Error::bad_input(format!("{name} must have 2 values (y, x) or 3 (y, x, z), got {length}")));
            }
        }
        validate_finite("origin", self.origin.iter().copied())?;
        validate_range("pixel_size", self.pixel_size, 1e-9..=1e9)?;
        validate_range("unit_size", self.unit_size, 1e-9..=1e9)?;
        let pixel_size = self.pixel_size.unwrap_or(1.0);
        validate_range("plane_spacing", self.plane_spacing, pixel_size / 1e3..=pixel_size * 1e3)?;
        validate_range("expand", self.expand, 0.0..=MAX_EXPANSION_DISTANCE * pixel_size)
    }

    pub(super) fn create_settings(&self) -> CellsSettings {
        let &Self { pixel_size, expand, plane_spacing, unit_size, .. } = self;
        CellsSettings {
            labels: self.labels.clone(),
            origin: self.origin.clone(),
            pixel_size,
            expand,
            plane_spacing,
            unit_size,
        }
    }

    /// `labels` stays a name, since a Zarr store may be several inputs whose names start with it.
    pub(super) fn bind_files(&mut self, files: &mut FileBindings) -> Result<()> {
        files.bind_input("spots", &mut self.spots)?;
        self.labels = normalise_separators(&self.labels).trim_end_matches('/').to_owned();
        if self.labels.is_empty() {
            return Err(Error::bad_input("labels is required"));
        }
        bind_image(files, Path::new(""), &self.labels)?;
        files.bind_output_file(&mut self.output);
        if let Some(path) = &mut self.assignments {
            let is_name_taken = self.output.as_os_str() == ASSIGNMENTS_NAME;
            let name = if is_name_taken { format!("spot_{ASSIGNMENTS_NAME}") } else { ASSIGNMENTS_NAME.to_owned() };
            files.add_output(&name, std::mem::replace(path, name.clone().into()));
        }
        Ok(())
    }

    pub(super) fn has_output_extension(&self, extension: &str) -> bool {
        self.output.to_string_lossy().to_lowercase().trim_end_matches('/').ends_with(extension)
    }

    pub(super) fn get_gene_column(&self) -> &str {
        self.gene.as_deref().filter(|name| !name.is_empty()).unwrap_or("Gene")
    }

    pub(super) fn list_position_columns(&self, has_z: bool) -> Vec<String> {
        let defaults = DEFAULT_COLUMNS.into_iter().take(if has_z { 3 } else { 2 }).enumerate();
        defaults.map(|(axis, default)| self.columns.get(axis).map_or(default, String::as_str).into()).collect()
    }
}
