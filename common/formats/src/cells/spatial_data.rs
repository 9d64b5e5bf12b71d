//! Encodes cells as a SpatialData store (format 0.2, on Zarr 3): the spots as points, the label image, and the table.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::CellTable;
use crate::labels::LabelRun;
use crate::parquet::ParquetWriter;
use crate::typed_column::{ColumnSchema, TypedColumn};
use crate::{Error, Result};

/// The height and width of a chunk of the label image.
pub const LABEL_CHUNK_SIZE: usize = 1024;
const ROWS_PER_TABLE_CHUNK: usize = 1 << 20;
const POINTS_PATH: &str = "points/spots";
const LABELS_NAME: &str = "cells";
const TABLE_PATH: &str = "tables/table";
const GENE_COLUMN: &str = "Gene";
const INSTANCE_COLUMN: &str = "cell";
const REGION_COLUMN: &str = "region";

/// A file's name relative to the store, and its contents.
pub type StoreFile = (String, Vec<u8>);

/// The position of the elements in the coordinate system `global`. Each array is for the axes z, y and x.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpatialLayout {
    pub label_shape: [usize; 3],
    /// The centre of the first pixel, and the distance between pixels, in the spots' units.
    pub label_origin: [f64; 3],
    pub label_step: [f64; 3],
    /// The length of the spots' units in `global`.
    pub scale: [f64; 3],
    pub is_in_micrometres: bool,
}

/// Encodes one partition of the points. `positions` has y, x and, for a stack, z.
pub fn encode_points(
    index: usize,
    positions: Vec<Vec<f32>>,
    genes: Vec<String>,
    cells: &[u64],
) -> io::Result<StoreFile> {
    let mut columns: Vec<_> = ["y", "x", "z"].into_iter().zip(positions.into_iter().map(TypedColumn::Float)).collect();
    columns.swap(0, 1);
    columns.push((GENE_COLUMN, TypedColumn::Text(genes)));
    columns.push((INSTANCE_COLUMN, TypedColumn::Integer(cells.iter().map(|&label| label as i64).collect())));
    let schemas = columns.iter().map(|(name, column)| {
        (*name, ColumnSchema { is_categorical: *name == GENE_COLUMN, ..ColumnSchema::from(column.kind()) })
    });
    let mut bytes = Vec::new();
    let mut writer = ParquetWriter::new(&mut bytes, schemas)?;
    writer.write_group(columns.into_iter().map(|column| column.1))?;
    writer.finish()?;
    Ok((format!("{POINTS_PATH}/points.parquet/part.{index}.parquet"), bytes))
}

impl SpatialLayout {
    /// Encodes the chunks that have a label. `runs` are all those of one row of chunks, in every plane.
    pub fn encode_label_chunks(&self, runs: &[LabelRun]) -> Result<Vec<StoreFile>> {
        const SIZE: u32 = LABEL_CHUNK_SIZE as u32;
        let mut parts = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            parts.extend(
                (run.x.start / SIZE..run.x.end.div_ceil(SIZE)).map(|column| ([run.z, run.y / SIZE, column], index)),
            );
        }
        parts.sort_unstable();
        let encode_chunk = |parts: &[([u32; 3], usize)]| {
            let (indices, mut pixels) = (parts[0].0, vec![0u32; LABEL_CHUNK_SIZE * LABEL_CHUNK_SIZE]);
            let left = indices[2] * SIZE;
            for LabelRun { label, y, x, .. } in parts.iter().map(|part| &runs[part.1]) {
                let label = u32::try_from(*label).map_err(|_| {
                    Error::bad_input(format!("a label must be below 2^32 for a .zarr output, got {label}"))
                })?;
                let [start, end] =
                    [x.start, x.end].map(|x| (y % SIZE * SIZE + x.clamp(left, left + SIZE) - left) as usize);
                pixels[start..end].fill(label);
            }
            let key: String = self.select_axes(&indices).iter().map(|index| format!("/{index}")).collect();
            Ok((format!("labels/{LABELS_NAME}/s0/c{key}"), compress_chunk(bytemuck::cast_slice(&pixels))?))
        };
        parts.chunk_by(|left, right| left.0 == right.0).map(encode_chunk).collect()
    }

    /// Encodes everything except the points' partitions and the label image's chunks.
    pub fn encode_table_and_metadata(&self, table: &CellTable) -> Result<Vec<StoreFile>> {
        let mut store = StoreFiles::default();
        store.add_group("", json!({"spatialdata_attrs": {"version": "0.2"}}));
        self.add_points(&mut store);
        self.add_labels(&mut store);
        store.add_group("tables", json!({}));
        add_table(&mut store, table)?;
        Ok(store.0)
    }

    fn add_points(&self, store: &mut StoreFiles) {
        let axes: Vec<_> = self.select_axes(&["z", "y", "x"]).iter().rev().copied().collect();
        let scale: Vec<_> = self.select_axes(&self.scale).iter().rev().collect();
        let transform = self.connect_axes(&axes, json!({"type": "scale", "scale": scale}));
        let keys = json!({"instance_key": INSTANCE_COLUMN, "feature_key": GENE_COLUMN, "version": "0.2"});
        store.add_group("points", json!({}));
        store.add_group(
            POINTS_PATH,
            json!({"encoding-type": "ngff:points", "axes": axes, "coordinateTransformations": [transform], "spatialdata_attrs": keys}),
        );
    }

    fn add_labels(&self, store: &mut StoreFiles) {
        let axes = self.select_axes(&["z", "y", "x"]);
        // In SpatialData, the first pixel covers the interval from 0 to 1.
        let create_row = |axis: usize| {
            let mut row = [0.0; 4];
            row[axis] = self.scale[axis] * self.label_step[axis];
            row[3] = self.scale[axis] * self.label_origin[axis] - row[axis] / 2.0;
            self.select_axes(&row).to_vec()
        };
        let matrix = [0, 1, 2].map(create_row);
        let multiscale = json!({
            "name": LABELS_NAME,
            "axes": axes.iter().map(|name| json!({"name": name, "type": "space"})).collect::<Json>(),
            "datasets": [{"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": vec![1.0; axes.len()]}]}],
            "coordinateTransformations": [self.connect_axes(axes, json!({"type": "affine", "affine": self.select_axes(&matrix)}))],
        });
        let ome =
            json!({"version": "0.5-dev-spatialdata", "multiscales": [multiscale], "image-label": {"version": "0.5"}});
        store.add_group("labels", json!({"ome": {"labels": [LABELS_NAME]}}));
        store.add_group(&format!("labels/{LABELS_NAME}"), json!({"ome": ome, "spatialdata_attrs": {"version": "0.3"}}));
        let chunk_shape = [1, LABEL_CHUNK_SIZE, LABEL_CHUNK_SIZE];
        let mut array = describe_array("uint32", self.select_axes(&self.label_shape), self.select_axes(&chunk_shape));
        array["dimension_names"] = json!(axes);
        store.add_node(&format!("labels/{LABELS_NAME}/s0"), array);
    }

    /// Drops the first item, which is for z, unless the label image is a stack.
    fn select_axes<'a, T>(&self, items: &'a [T]) -> &'a [T] {
        &items[usize::from(self.label_shape[0] == 1)..]
    }

    /// Makes `transform` map an element's `axes` to `global`.
    fn connect_axes(&self, axes: &[&str], mut transform: Json) -> Json {
        let describe_axes =
            |unit| axes.iter().map(|name| json!({"name": name, "type": "space", "unit": unit})).collect::<Json>();
        let unit = if self.is_in_micrometres { "micrometer" } else { "unit" };
        transform["input"] = json!({"name": axes.concat(), "axes": describe_axes("unit")});
        transform["output"] = json!({"name": "global", "axes": describe_axes(unit)});
        transform
    }
}

/// Adds an AnnData group whose rows annotate the labels.
fn add_table(store: &mut StoreFiles, table: &CellTable) -> Result<()> {
    let get_path = |name: &str| format!("{TABLE_PATH}/{name}");
    let (cell_count, keys) = (
        table.cells.len(),
        [("region", LABELS_NAME), ("region_key", REGION_COLUMN), ("instance_key", INSTANCE_COLUMN)],
    );
    let mut attributes = json!({"spatialdata-encoding-type": "ngff:regions_table", "version": "0.2"});
    for (key, value) in keys {
        attributes[key] = value.into();
        store.add_array(
            &get_path(&format!("uns/spatialdata_attrs/{key}")),
            &[],
            &TypedColumn::Text(vec![value.into()]),
        )?;
    }
    store.add_group(TABLE_PATH, add_encoding("anndata", attributes));
    for name in ["obsm", "uns", "uns/spatialdata_attrs"] {
        store.add_group(&get_path(name), add_encoding("dict", json!({})));
    }

    let labels = || table.cells.iter().map(|cell| cell.label);
    let mut columns = vec![(INSTANCE_COLUMN, TypedColumn::Integer(labels().map(|label| label as i64).collect()))];
    columns.extend(table.list_metadata_columns());
    let column_names: Vec<_> = columns.iter().map(|column| column.0).chain([REGION_COLUMN]).collect();
    store.add_group(
        &get_path("obs"),
        add_encoding("dataframe", json!({"_index": "_index", "column-order": column_names})),
    );
    columns.push(("_index", TypedColumn::Text(labels().map(|label| label.to_string()).collect())));
    for (name, values) in &columns {
        store.add_array(&get_path(&format!("obs/{name}")), &[cell_count], values)?;
    }
    store.add_group(&get_path("obs/region"), add_encoding("categorical", json!({"ordered": false})));
    store.add_array(&get_path("obs/region/categories"), &[1], &TypedColumn::Text(vec![LABELS_NAME.into()]))?;
    store.add_array(&get_path("obs/region/codes"), &[cell_count], &TypedColumn::Integer(vec![0; cell_count]))?;

    let gene_count = table.gene_names.len();
    store.add_group(&get_path("var"), add_encoding("dataframe", json!({"_index": "_index", "column-order": []})));
    store.add_array(&get_path("var/_index"), &[gene_count], &TypedColumn::Text(table.gene_names.clone()))?;
    let (axis_count, centroids) = table.list_centroids();
    store.add_array(&get_path("obsm/spatial"), &[cell_count, axis_count], &centroids)?;

    let (values, genes, row_starts) = table.list_sparse_counts();
    store.add_group(&get_path("X"), add_encoding("csr_matrix", json!({"shape": [cell_count, gene_count]})));
    store.add_array(&get_path("X/indptr"), &[cell_count + 1], &TypedColumn::Integer(row_starts))?;
    store.add_array(
        &get_path("X/indices"),
        &[values.len()],
        &TypedColumn::Integer(genes.into_iter().map(i64::from).collect()),
    )?;
    store.add_array(&get_path("X/data"), &[values.len()], &TypedColumn::Float(values))
}

/// Adds the attributes by which anndata selects the reader of an element.
fn add_encoding(encoding_type: &str, mut attributes: Json) -> Json {
    let is_revised = !["anndata", "dict", "csr_matrix"].contains(&encoding_type);
    attributes["encoding-type"] = encoding_type.into();
    attributes["encoding-version"] = if is_revised { "0.2.0" } else { "0.1.0" }.into();
    attributes
}

#[derive(Default)]
struct StoreFiles(Vec<StoreFile>);

impl StoreFiles {
    fn add_node(&mut self, path: &str, metadata: Json) {
        let name = if path.is_empty() { "zarr.json".to_owned() } else { format!("{path}/zarr.json") };
        self.0.push((name, format!("{metadata:#}\n").into_bytes()));
    }

    fn add_group(&mut self, path: &str, attributes: Json) {
        self.add_node(path, json!({"zarr_format": 3, "node_type": "group", "attributes": attributes}));
    }

    /// Adds an AnnData array. Numbers are chunked along the first axis, and text is one chunk.
    fn add_array(&mut self, path: &str, shape: &[usize], values: &TypedColumn) -> Result<()> {
        let mut chunk_shape: Vec<usize> = shape.iter().map(|&extent| extent.max(1)).collect();
        let mut split_numbers = |bytes: &[u8], item_size: usize| {
            chunk_shape[0] = chunk_shape[0].min(ROWS_PER_TABLE_CHUNK);
            let chunk_bytes = item_size * chunk_shape.iter().product::<usize>();
            bytes.chunks(chunk_bytes).map(|chunk| [chunk, &vec![0; chunk_bytes - chunk.len()]].concat()).collect()
        };
        let (data_type, encoding_type, chunks): (_, _, Vec<Vec<u8>>) = match values {
            TypedColumn::Integer(values) => ("int64", "array", split_numbers(bytemuck::cast_slice(values), 8)),
            TypedColumn::Double(values) => ("float64", "array", split_numbers(bytemuck::cast_slice(values), 8)),
            TypedColumn::Float(values) => ("float32", "array", split_numbers(bytemuck::cast_slice(values), 4)),
            TypedColumn::Text(texts) => {
                let mut chunk = (texts.len() as u32).to_le_bytes().to_vec();
                texts
                    .iter()
                    .for_each(|text| chunk.extend((text.len() as u32).to_le_bytes().iter().chain(text.as_bytes())));
                ("string", if shape.is_empty() { "string" } else { "string-array" }, vec![chunk])
            }
            TypedColumn::Unsigned(_) | TypedColumn::Boolean(_) => unreachable!("a cell table has no such column"),
        };
        let mut array = describe_array(data_type, shape, &chunk_shape);
        array["attributes"] = add_encoding(encoding_type, json!({}));
        self.add_node(path, array);
        for (index, chunk) in chunks.iter().enumerate() {
            let key: String = (0..shape.len()).map(|axis| format!("/{}", if axis == 0 { index } else { 0 })).collect();
            self.0.push((format!("{path}/c{key}"), compress_chunk(chunk)?));
        }
        Ok(())
    }
}

fn describe_array(data_type: &str, shape: &[usize], chunk_shape: &[usize]) -> Json {
    let (serialiser, fill_value) = match data_type {
        "string" => (json!({"name": "vlen-utf8", "configuration": {}}), json!("")),
        _ => (json!({"name": "bytes", "configuration": {"endian": "little"}}), json!(0)),
    };
    json!({
        "zarr_format": 3, "node_type": "array", "shape": shape, "data_type": data_type, "fill_value": fill_value,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "codecs": [serialiser, {"name": "zstd", "configuration": {"level": 1, "checksum": false}}],
    })
}

fn compress_chunk(bytes: &[u8]) -> Result<Vec<u8>> {
    cfg_select! {
        feature = "zarr" => Ok(zstd::bulk::compress(bytes, 1)?),
        _ => Err(crate::Feature::Zarr.create_error("output")),
    }
}
