//! The task that selects a figure's columns, and plans how they are read.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_formats::phrases::format_list;
use spotsne_formats::table::{self, Format, TableSchema, TableSpec};
use spotsne_runtime::{Task, TaskContext};

use super::catalogue::{CLUSTER, Catalogue, ColumnId, EmbeddingColumns, INPUT_NAME, SOURCE_FILE, SOURCE_ROW};
use super::options::{FigureKind, FigureSettings, OutputFormat};
use super::source_columns::{SourceColumns, retain_markers};
use crate::stages::table::open_table_input;

const MAX_COLOUR_COUNT: usize = 256;
/// A table of more is a transcriptome, whose genes must be named.
const MAX_DEFAULT_MARKER_COUNT: usize = 100;
const DEFAULT_COLOURS: [&str; 3] = [CLUSTER, "label", "Gene"];
const DEFAULT_SAMPLES: [&str; 3] = ["sample_id", SOURCE_FILE, INPUT_NAME];

#[derive(Serialize, Deserialize)]
pub struct PlanColumns {
    pub embedding_spec: TableSpec,
    pub source_spec: TableSpec,
    pub settings: FigureSettings,
}

#[derive(Serialize, Deserialize)]
pub struct ColumnPlan {
    pub embedding: TableSchema,
    /// Unset if the figure uses none of its columns.
    pub source: Option<TableSchema>,
    pub fields: PlannedFields,
    pub notices: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct PlannedFields {
    pub axis_names: [String; 2],
    pub colours: Vec<PlannedField>,
    pub group: Option<PlannedField>,
    pub facet: Option<PlannedField>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedField {
    pub name: String,
    pub transform: String,
    pub location: Location,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Location {
    /// A column of the source's values.
    Marker(usize),
    /// A copied column, by name.
    Source(String),
    Embedding(String),
    InputName,
    Density,
}

impl Task for PlanColumns {
    const NAME: &str = "plot.plan_columns";
    type Broadcast = ();
    type Output = ColumnPlan;

    fn run_task(self, (): (), context: &TaskContext) -> Result<ColumnPlan> {
        let Self { mut embedding_spec, mut source_spec, settings } = self;
        let listing = source_spec.listing.clone();
        let open_input = |index| open_table_input(context, index, listing.is_store(index));
        let input = open_input(embedding_spec.inputs[0])?;
        // Here an entry of obsm is selected by another flag than in `embed`.
        let rename_flag = |mut error: Error| {
            error.message = error.message.replace("--matrix", "--coordinates");
            error
        };
        let mut embedding = EmbeddingColumns {
            file_name: input.source.name().to_owned(),
            format: Format::detect(&input)?,
            columns: table::open(input, &embedding_spec).map_err(rename_flag)?.get_layout().columns.clone(),
            has_several_files: embedding_spec.inputs.len() > 1,
        };
        let coordinates = embedding.find_coordinates(&settings.coordinates)?;
        // A column may be in later files only, as `novelty` is beside a reference.
        for &index in &embedding_spec.inputs[1..] {
            for column in &table::open(open_input(index)?, &embedding_spec)?.get_layout().columns {
                if settings.iter_terms().any(|term| *term == column.name)
                    && embedding.find_column(&column.name).is_none()
                {
                    embedding.columns.push(column.clone());
                }
            }
        }
        let needs_source =
            settings.shows_all_markers() || !settings.iter_terms().all(|term| embedding.has_annotation(term));
        let planned = needs_source.then(|| table::profile_and_plan(&source_spec, &open_input)).transpose()?;
        let source = planned.as_ref().map(|(_, profiles, plan)| SourceColumns::new(&profiles[0], plan));
        let catalogue = Catalogue { embedding, source };

        let mut notices = Vec::new();
        let colours = select_colours(&catalogue, &settings, coordinates, &mut notices)?;
        let group = select_group(&catalogue, &settings)?;
        let facet = settings.facet_by.as_ref().map(|term| catalogue.resolve_classes("facet_by", term)).transpose()?;
        let link_ids = [SOURCE_FILE, SOURCE_ROW].map(|name| catalogue.embedding.find_column(name));
        let mut markers = Vec::new();
        for id in colours.iter().copied().chain([group, facet].into_iter().chain(link_ids).flatten()) {
            let name = catalogue.get_column(id).map(|column| column.name.clone());
            match id {
                ColumnId::Marker(index) => markers.push(index),
                ColumnId::Source(_) => source_spec.keep.extend(name),
                _ => embedding_spec.keep.extend(name),
            }
        }

        let axis_names = coordinates.map(|index| catalogue.embedding.columns[index].name.clone());
        embedding_spec.columns = axis_names.to_vec();
        let embedding = TableSchema { notices: Vec::new(), ..table::infer_schema(&embedding_spec, &open_input)? };
        let (mut source, mut transforms) = (None, Vec::new());
        let is_source_used = !markers.is_empty() || !source_spec.keep.is_empty();
        if let Some((columns, planned)) = catalogue.source.as_ref().zip(planned).filter(|_| is_source_used) {
            columns.extend_features(&markers, &mut source_spec);
            let schema = match source_spec == planned.0 {
                true => table::create_schema(planned),
                false => table::infer_schema(&source_spec, &open_input)?,
            };
            transforms = retain_markers(source.insert(schema), &mut markers)?;
            let is_linear = |index: &&usize| source_spec.arcsinh.is_none() && markers.contains(index);
            let names = columns.suspected_intensities.iter().filter(is_linear).map(|&it| &columns.columns[it].name);
            notices.extend(Some(format_list(names, 8)).filter(|names| !names.is_empty()).map(|names| {
                format!("shown on a linear scale: {names}; for intensities, give the embedded files with --source, or a cofactor with --arcsinh")
            }));
        }

        let plan_field = |id: ColumnId| {
            let column = catalogue.get_column(id);
            let name = column.map_or(INPUT_NAME, |column| &column.name).to_owned();
            let marker = markers.iter().position(|&index| id == ColumnId::Marker(index));
            let (name, location) = match (id, marker, column) {
                (_, Some(marker), Some(column)) if !column.marker.is_empty() => {
                    (column.marker.clone(), Location::Marker(marker))
                }
                (_, Some(marker), _) => (name, Location::Marker(marker)),
                (ColumnId::Source(_), ..) => (name.clone(), Location::Source(name)),
                (ColumnId::Embedding(_), ..) => (name.clone(), Location::Embedding(name)),
                (ColumnId::InputName, ..) => (name, Location::InputName),
                _ => ("density".to_owned(), Location::Density),
            };
            PlannedField { name, transform: marker.map_or_default(|marker| transforms[marker].clone()), location }
        };
        let colours = colours.into_iter().map(plan_field).collect();
        let fields = PlannedFields { axis_names, colours, group: group.map(plan_field), facet: facet.map(plan_field) };
        Ok(ColumnPlan { embedding, source, fields, notices })
    }
}

fn select_colours(
    catalogue: &Catalogue,
    settings: &FigureSettings,
    coordinates: [usize; 2],
    notices: &mut Vec<String>,
) -> Result<Vec<ColumnId>> {
    let mut ids =
        settings.colour_by.iter().map(|term| catalogue.resolve_term(term)).collect::<Result<Vec<_>>>()?.concat();
    let is_page = settings.format == OutputFormat::Html;
    if ids.is_empty() && settings.kind != FigureKind::Heatmap {
        ids.extend(DEFAULT_COLOURS.iter().find_map(|name| catalogue.embedding.find_column(name)));
    }
    if settings.shows_all_markers() {
        let mut markers = catalogue.source.as_ref().map_or_default(SourceColumns::list_default_markers);
        let annotations = if is_page { catalogue.list_default_annotations(&markers) } else { Vec::new() };
        if markers.len() > MAX_DEFAULT_MARKER_COUNT {
            notices.push(format!("the {} markers are too many to show; name some with --colour-by", markers.len()));
            markers.clear();
        }
        let axis_names = coordinates.map(|index| &catalogue.embedding.columns[index].name);
        let is_shown = |id: &ColumnId| catalogue.get_column(*id).is_some_and(|it| !axis_names.contains(&&it.name));
        ids.extend(annotations.into_iter().take(MAX_DEFAULT_MARKER_COUNT).chain(markers).filter(is_shown));
    }
    if is_page {
        ids.extend([SOURCE_FILE, INPUT_NAME].iter().filter_map(|name| catalogue.embedding.find_column(name)));
    }
    let mut seen_ids = HashSet::new();
    ids.retain(|&id| seen_ids.insert(id));
    match (settings.kind, ids.len()) {
        (FigureKind::Scatter, 0) => Ok(vec![ColumnId::Density]),
        (FigureKind::Heatmap, 0) => Err(Error::bad_input("colour_by is required for this heat map")
            .with_hint("name the markers, and with --source the embedded files, which have them")),
        (FigureKind::Abundance, count @ (0 | 2..)) => {
            Err(Error::bad_input(format!("colour_by must name one column for abundances, got {count}"))
                .with_hint("`embed --leiden` adds the column leiden, which is the default"))
        }
        (_, count) if count > MAX_COLOUR_COUNT => {
            Err(Error::bad_input(format!("colour_by must name at most {MAX_COLOUR_COUNT} columns, got {count}")))
        }
        _ => Ok(ids),
    }
}

fn select_group(catalogue: &Catalogue, settings: &FigureSettings) -> Result<Option<ColumnId>> {
    let defaults = match (&settings.group_by, settings.kind) {
        (_, FigureKind::Scatter) => return Ok(None),
        (Some(term), _) => return catalogue.resolve_classes("group_by", term).map(Some),
        (None, FigureKind::Heatmap) => &[CLUSTER][..],
        (None, FigureKind::Abundance) => &DEFAULT_SAMPLES[..],
    };
    defaults.iter().find_map(|name| catalogue.embedding.find_column(name)).map(Some).ok_or_else(|| {
        let (file_name, names) = (&catalogue.embedding.file_name, defaults.join(" or "));
        Error::bad_input(format!("group_by is required, since {file_name} has no column {names}"))
    })
}
