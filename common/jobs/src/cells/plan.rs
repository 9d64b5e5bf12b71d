//! Reads the spots, partitions them by band of the label image, counts each band, and merges the counts.

use std::collections::BTreeSet;

use spotsne_core::{Error, Estimate, Output, Result};
use spotsne_formats::cells::encode_assignments_header;
use spotsne_runtime::{PlanContext, Stage};

use super::tasks::{
    CellFormat, CountBand, InspectInputs, LabelImage, PartitionSpots, SpotPartitions, SpotRows, WriteAssignments,
    WriteCells,
};
use super::unit_size::{MICROMETRE_COLUMNS, UnitSizeFit};
use super::{CellsOptions, CellsReport};
use crate::stages::table::{StoredRows, TASK_MEMORY, Table, TableReader, TableSpec};

const SPOTS_PER_TASK: u64 = 1 << 20;
/// The peak bytes per spot of any task.
const BYTES_PER_SPOT: u64 = 128;
const MAX_GENES: usize = 100_000;

pub async fn run_plan(options: CellsOptions, context: &PlanContext) -> Result<(Vec<Output>, CellsReport)> {
    let format = match options.has_output_extension(".zarr") {
        true => CellFormat::SpatialData,
        false if options.has_output_extension(".h5ad") => CellFormat::H5ad,
        false => CellFormat::Csv,
    };
    let spots_input = options.spots.get_index()?;
    let spots_name = &context.get_input(spots_input)?.name;
    let (settings, writes_store) = (options.create_settings(), format == CellFormat::SpatialData);
    let task = InspectInputs { settings, spots_input, writes_store };
    let (mut image, column_names) =
        context.run_stage(Stage::new("read", &(), [(task, TASK_MEMORY)])).await?.into_output();
    let spec = create_table_spec(&options, &mut image, &column_names)?;
    let (table, _) = TableReader::open(context, spec).await?.read_table().await?;

    if (table.values.width as usize) < image.count_axes() {
        return Err(Error::bad_input(format!("columns must name different columns, got {:?}", options.columns)));
    }
    let spot_rows = split_spots(&table);
    let spot_count = table.values.row_count();
    let task_memory = image.read_memory + estimate_spot_memory(spot_count);
    context.set_estimate(Estimate { task_memory, disk: BYTES_PER_SPOT * spot_count, ..Estimate::default() });
    let tasks =
        spot_rows.iter().map(|rows| (PartitionSpots(rows.clone()), estimate_spot_memory(rows.positions.row_count())));
    let partitioned = context.run_stage(Stage::new("count", &image, tasks)).await?;

    let gene_names: BTreeSet<&String> = partitioned.outputs.iter().flat_map(|spots| &spots.gene_names).collect();
    let gene_names: Vec<String> = gene_names.into_iter().cloned().collect();
    let outside_spot_count = partitioned.outputs.iter().map(|spots| spots.outside_count).sum();
    validate_spots(spots_name, &gene_names, outside_spot_count == spot_count, &image)?;
    if table.values.width as usize == image.count_axes() + MICROMETRE_COLUMNS.len() {
        let fits = partitioned.outputs.iter().map(|spots| spots.unit_size_fit);
        image.settings.unit_size = fits.fold(UnitSizeFit::default(), UnitSizeFit::merge_fit).estimate_size();
        if image.settings.unit_size.is_none() {
            context.add_notice(format!(
                "y_um and x_um are not a multiple of the positions in {spots_name}; set --unit-size for micrometres"
            ));
        }
    }

    let get_gene_index = |name| gene_names.partition_point(|other| other < name) as u32;
    let partitions = partitioned.outputs.iter().zip(&partitioned.blobs).map(|(spots, range)| SpotPartitions {
        blob: range.blob,
        gene_indices: spots.gene_names.iter().map(get_gene_index).collect(),
    });
    let broadcast = (image.clone(), partitions.collect());
    let writes_assignments = writes_store || options.assignments.is_some();
    let tasks = (0..image.band_count()).map(|band| {
        let spot_count = partitioned.outputs.iter().map(|spots| spots.band_spot_counts[band]).sum();
        (CountBand { band, writes_assignments }, image.read_memory + estimate_spot_memory(spot_count))
    });
    let counted = context.run_stage(Stage::new("count", &broadcast, tasks)).await?;
    let bands: Vec<_> = counted.blobs.iter().map(|range| range.blob).collect();

    let memory = TASK_MEMORY + 4 * counted.blobs.iter().map(|range| range.length).sum::<u64>();
    let (gene_count, task) = (gene_names.len(), WriteCells { bands: bands.clone(), gene_names, format });
    let written = context.run_stage(Stage::new("write", &image, [(task, memory)])).await?;
    let output_name = options.output.to_string_lossy();
    let mut outputs = Vec::from_iter((!writes_store).then(|| Output::new(output_name.clone(), written.blobs.clone())));
    let (totals, mut store_files) = written.into_output();
    store_files.extend(counted.outputs.into_iter().flatten());

    if writes_assignments {
        let tasks = spot_rows.into_iter().enumerate().map(|(index, rows)| {
            let memory = estimate_spot_memory(rows.positions.row_count());
            (WriteAssignments { rows, index, writes_csv: options.assignments.is_some() }, memory)
        });
        let written = context.run_stage(Stage::new("write", &(image.clone(), bands), tasks)).await?.outputs;
        if let Some(name) = &options.assignments {
            let ranges = written.iter().flat_map(|part| part.csv_rows.iter().copied());
            let header = encode_assignments_header(&table.columns.metadata_names);
            outputs.push(Output::new(name.to_string_lossy(), ranges).with_header(header));
        }
        store_files.extend(written.into_iter().flat_map(|part| part.store_files));
    }
    outputs.extend(store_files.into_iter().map(|(key, range)| Output::new(format!("{output_name}/{key}"), [range])));

    let (cell_count, assigned_spot_count) = (totals.cell_count, totals.spot_count);
    context.add_notice(format!(
        "{cell_count} cells hold {assigned_spot_count} of the {spot_count} spots, of {gene_count} genes"
    ));
    if totals.empty_cell_count > 0 {
        context.add_notice(format!("cells with no spots are kept: {}", totals.empty_cell_count));
    }
    if outside_spot_count > 0 {
        context.add_notice(format!("spots that lie outside the {}: {outside_spot_count}", describe_image(&image)));
    }
    let settings = image.settings;
    Ok((outputs, CellsReport { settings, cell_count, spot_count, assigned_spot_count, outside_spot_count }))
}

/// Selects the positions and then, if the unit's size is to be estimated from them, the same in micrometres.
fn create_table_spec(options: &CellsOptions, image: &mut LabelImage, column_names: &[String]) -> Result<TableSpec> {
    let mut columns = options.list_position_columns(image.has_z());
    let is_micrometre_column = |name: &String| MICROMETRE_COLUMNS.iter().any(|other| is_same_name(name, other));
    if columns[..2].iter().all(is_micrometre_column) {
        image.settings.unit_size.get_or_insert(1.0);
    } else if options.unit_size.is_none()
        && !columns.iter().any(is_micrometre_column)
        && MICROMETRE_COLUMNS
            .iter()
            .all(|name| column_names.iter().filter(|other| is_same_name(name, other)).count() == 1)
    {
        columns.extend(MICROMETRE_COLUMNS.map(String::from));
    }
    let keep = Vec::from_iter(options.assignments.as_ref().map(|_| format!("1-{}", column_names.len())));
    let (label, input) = (options.get_gene_column().to_owned(), options.spots.get_index()? as u32);
    Ok(TableSpec { columns, label, keep, ..TableSpec::for_coordinates(input) })
}

/// Ignores case and punctuation, as the selection of columns does.
fn is_same_name(left: &str, right: &str) -> bool {
    let normalise_name = |name: &str| name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
    normalise_name(left) == normalise_name(right)
}

/// Groups the table's row segments into tasks of about [`SPOTS_PER_TASK`] spots.
fn split_spots(table: &Table) -> Vec<SpotRows> {
    let (values, gene_column) = (&table.values, table.columns.label.unwrap_or(0) as usize);
    let (mut tasks, mut spot_count) = (Vec::new(), 0);
    for (segment, &range) in table.segments.iter().zip(&values.ranges) {
        if spot_count >= SPOTS_PER_TASK * tasks.len() as u64 {
            let positions = StoredRows { width: values.width, ranges: Vec::new() };
            tasks.push(SpotRows { positions, metadata: Vec::new(), gene_column });
        }
        let task = tasks.last_mut().expect("the first segment starts a task");
        task.positions.ranges.push(range);
        task.metadata.push(segment.metadata);
        spot_count += segment.row_count;
    }
    tasks
}

fn validate_spots(file: &str, gene_names: &[String], are_all_outside: bool, image: &LabelImage) -> Result<()> {
    if gene_names.iter().any(String::is_empty) {
        return Err(Error::bad_input(format!("{file} has a spot whose gene is blank")));
    }
    if gene_names.len() > MAX_GENES {
        let message = format!("the spots must have at most {MAX_GENES} distinct genes, got {}", gene_names.len());
        return Err(Error::bad_input(message).with_hint("name the column of genes with --gene"));
    }
    if are_all_outside {
        let message = format!("none of the spots lies on the {}", describe_image(image));
        return Err(Error::bad_input(message).with_hint("position the image with --origin and --pixel-size"));
    }
    Ok(())
}

fn describe_image(image: &LabelImage) -> String {
    format!("{} rows and {} columns of {}", image.height, image.width, image.settings.labels)
}

fn estimate_spot_memory(spot_count: u64) -> u64 {
    TASK_MEMORY + BYTES_PER_SPOT * spot_count
}
