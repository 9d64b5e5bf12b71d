//! The task that draws the figure into its blob.

use std::io::{BufWriter, Write};

use serde::{Deserialize, Serialize};
use spotsne_core::Result;
use spotsne_formats::phrases::format_count;
use spotsne_plot::figure::{
    Axes, Dataset, Field, FieldValues, Interpretation, MAX_PAGE_ROW_COUNT, Page, Scale, ScatterGrid, Variable,
    draw_abundances, draw_heatmap,
};
use spotsne_runtime::{Task, TaskContext};

use super::catalogue::SOURCE_FILE;
use super::columns::{Location, PlannedField, PlannedFields};
use super::join::{JoinedRows, StoredTable, get_file_name};
use super::options::{FigureKind, FigureSettings, OutputFormat};
use super::{PlotReport, VariableReport};
use crate::stages::WRITE_BUFFER_BYTES;
use crate::stages::table::TASK_MEMORY;

/// A field's part of a batch of chunks, of its sample, and of a heat map's histograms and bitmap.
const FIELD_MEMORY: u64 = 6 << 20;
/// The number of facets is not known before the rows are read. Panels shrink beyond this many, so it bounds their memory.
const ASSUMED_FACET_COUNT: usize = 36;

#[derive(Serialize, Deserialize)]
pub struct DrawFigure {
    pub embedding: StoredTable,
    pub source: Option<StoredTable>,
    pub fields: PlannedFields,
    pub settings: FigureSettings,
}

pub fn estimate_memory(settings: &FigureSettings, fields: &PlannedFields, row_count: u64) -> u64 {
    let colour_count = fields.colours.len();
    let panel_count = colour_count * if fields.facet.is_some() { ASSUMED_FACET_COUNT } else { 1 };
    let figure_memory = match (settings.format, settings.kind) {
        (OutputFormat::Html, _) => Page::estimate_memory(row_count, colour_count + 1),
        (_, FigureKind::Scatter) => ScatterGrid::estimate_memory(settings.size, panel_count, row_count),
        _ => TASK_MEMORY,
    };
    TASK_MEMORY + FIELD_MEMORY * colour_count as u64 + figure_memory
}

pub fn describe_sampling(settings: &FigureSettings, row_count: u64) -> Option<String> {
    (settings.format == OutputFormat::Html && row_count > MAX_PAGE_ROW_COUNT).then(|| {
        let [shown, total] = [MAX_PAGE_ROW_COUNT, row_count].map(format_count);
        format!("the page holds an evenly spaced sample of {shown} of the {total} rows; a .png or .svg shows all")
    })
}

impl Task for DrawFigure {
    const NAME: &str = "plot.draw";
    type Broadcast = ();
    type Output = PlotReport;

    fn run_task(self, (): (), context: &TaskContext) -> Result<PlotReport> {
        let Self { embedding, source, fields: PlannedFields { axis_names, mut colours, group, facet }, settings } =
            self;
        let is_page = settings.format == OutputFormat::Html;
        let interpretation = match settings.kind {
            FigureKind::Scatter => Interpretation::Inferred,
            FigureKind::Heatmap => Interpretation::Quantity,
            FigureKind::Abundance => Interpretation::Classes,
        };
        // A page lists each column once, and may be filtered by any.
        let page_facet = facet.as_ref().filter(|_| is_page).map(|facet| {
            colours.iter().position(|colour| colour.location == facet.location).unwrap_or_else(|| {
                colours.push(facet.clone());
                colours.len() - 1
            })
        });
        let mut annotations = Vec::new();
        let colours = colours.into_iter().enumerate().map(|(index, field)| {
            (field, if page_facet == Some(index) { Interpretation::Classes } else { interpretation })
        });
        let has_facets = facet.is_some() && !is_page;
        let groups =
            group.into_iter().chain(facet.filter(|_| has_facets)).map(|field| (field, Interpretation::Classes));
        let fields = colours.chain(groups).map(|(field, it)| create_field(field, it, &mut annotations)).collect();

        let rows = JoinedRows::new(context, (&embedding, source.as_ref()), annotations)?;
        let dataset = Dataset::new(&rows, fields)?;
        let axes = Axes { is_spatial: is_image_axis(&axis_names[1]), names: axis_names };
        let has_labels = settings.has_labels;
        let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, context);
        if is_page {
            let title = match &embedding.input_names[..] {
                [path] => get_file_name(path).to_owned(),
                paths => format!("{} files", paths.len()),
            };
            let page = Page { title, axes, id_names: rows.list_id_names(), facet: page_facet, has_labels };
            page.write_html(&dataset, &mut out)?;
        } else {
            let FigureSettings { grid_columns: column_count, size: panel_size, point_size, .. } = settings;
            let grid = ScatterGrid { axes, has_facets, column_count, panel_size, point_size, has_labels };
            let scene = match settings.kind {
                FigureKind::Scatter => grid.draw_scene(&dataset),
                FigureKind::Heatmap => draw_heatmap(&dataset, settings.colour_by.is_empty()),
                FigureKind::Abundance => draw_abundances(&dataset),
            }?;
            out.write_all(&if settings.format == OutputFormat::Svg { scene.encode_svg() } else { scene.encode_png() })?;
        }
        out.flush()?;
        Ok(PlotReport {
            rows: dataset.count_rows(),
            variables: dataset.variables.iter().map(report_variable).collect(),
        })
    }
}

/// Appends the location of an annotation to `annotations`.
fn create_field(field: PlannedField, interpretation: Interpretation, annotations: &mut Vec<Location>) -> Field {
    let values = match field.location {
        Location::Marker(column) => FieldValues::Marker(column),
        Location::Density => FieldValues::Density,
        location => {
            let is_file_name = location == Location::InputName || field.name == SOURCE_FILE;
            annotations.push(location);
            FieldValues::Annotation(
                annotations.len() - 1,
                if is_file_name { Interpretation::FileNames } else { interpretation },
            )
        }
    };
    Field { name: field.name, unit: field.transform, values }
}

/// Whether a vertical axis of this name is a position in an image, as `y`, `y_um`, `Y_centroid` and `spatial2` are.
fn is_image_axis(name: &str) -> bool {
    let name = name.to_lowercase();
    matches!(name.as_str(), "y" | "y_um" | "spatial2") || name.contains("centroid")
}

fn report_variable(Variable { field, scale }: &Variable) -> VariableReport {
    VariableReport {
        name: field.name.clone(),
        transform: field.unit.clone(),
        range: if let Scale::Quantity { low, high } = *scale { Some([low, high]) } else { None },
        classes: if let Scale::Classes(classes) = scale { Some(classes.count_classes()) } else { None },
    }
}
