//! Passes arbitrary bytes to the reader selected by `FUZZ_TARGET`. A reader may return an error, but must not
//! panic, hang or exceed the memory limit.
#![no_main]

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock};

use spotsne_core::{BytesSource, Error, Source};
use spotsne_formats::calibration::Calibration;
use spotsne_formats::codebook::Codebook;
use spotsne_formats::decode_summary::ExperimentSummary;
use spotsne_formats::experiment::Experiment;
use spotsne_formats::fcs::{AddedChannel, Events, FcsWriter};
use spotsne_formats::image::{Files, Image, Plane};
use spotsne_formats::labels::{Expansion, Labels};
use spotsne_formats::npy;
use spotsne_formats::spots::SpotTable;
use spotsne_formats::table::{self, Split, TableInput, TableSpec, split};
use spotsne_formats::transforms::{SavedTransforms, TransformLimits};
use spotsne_proto::connection::ClusterFile;
use spotsne_store::DirectoryIndex;

/// A small compressed file can validly expand to many values, so reads are bounded by these limits.
const MAX_ROW_COUNT: u64 = 2000;
const MAX_PIXEL_COUNT: usize = 1 << 20;
/// Delimits the files of a multi-file input.
const SEPARATOR: &[u8] = b"\n=====\n";
const TRANSFORM_LIMITS: TransformLimits =
    TransformLimits { tile_count: 1, round_count: 1, channel_count: 1, height: 90, width: 80 };

static TARGET: LazyLock<String> = LazyLock::new(|| {
    // libFuzzer's panic hook aborts even if a reader converts the panic to an error. Uncaught panics still abort.
    drop(std::panic::take_hook());
    std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET must be set")
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = create_source(&format!("input.{}", *TARGET), bytes);
    _ = match TARGET.as_str() {
        "csv" | "h5ad" | "parquet" => read_table(file.into()),
        "anndata_zarr" => read_table(TableInput { source: file, store_files: Some(NamedFiles::from_bytes(bytes)) }),
        "row_labels" => table::labels::read_labels(file, [6, 4]).map(drop),
        "npy" => read_table(file.clone().into()).and(Image::from_source(file).and_then(read_image)),
        "fcs" => read_table(file.clone().into()).and_then(|()| copy_fcs(file)),
        "codebook" => Codebook::read_source(&*file, None).map(drop),
        "experiment" => read_experiment(bytes),
        "calibration" => Calibration::read_json(&*file, 2, 2).map(drop),
        "candidates" => read_candidates(&*file),
        "transforms" => SavedTransforms::read_json(&*file, &TRANSFORM_LIMITS).map(drop),
        "summary" => ExperimentSummary::read_json(&*file).map(drop),
        "cluster" => ClusterFile::from_toml(&String::from_utf8_lossy(bytes)).map(drop).map_err(Error::bad_input),
        "directory" => read_directory_member(&*file),
        "png" | "tiff" | "zip" => Image::from_source(file).and_then(read_image),
        "zarr" => Image::open(&MockZarrStore::from_bytes(bytes), "a").and_then(read_image),
        "npz" => read_labels(bytes),
        other => panic!("FUZZ_TARGET must name a reader, got {other:?}"),
    };
});

fn create_source(name: &str, bytes: &[u8]) -> Arc<dyn Source> {
    Arc::new(BytesSource::new(name, bytes.to_vec()))
}

fn read_table(input: TableInput) -> Result<(), Error> {
    let spec = TableSpec { inputs: vec![0], first_rows: MAX_ROW_COUNT, drop_bad_rows: true, ..TableSpec::default() };
    let schema = table::infer_schema(&spec, &|_| Ok(input.clone()))?;
    let split_offsets = &schema.inputs[0].split_offsets;
    let first_split = Split {
        input: 0,
        start: split_offsets[0],
        end: split_offsets[1],
        sampling: None,
        plan: schema.inputs[0].plan.clone(),
    };
    split::read_split(&mut *table::open(input, &spec)?, &spec, &first_split, &mut |segment| {
        assert_eq!(segment.values.len(), segment.source_rows.len() * schema.columns.feature_names.len());
        assert!(segment.values.iter().all(|value| value.is_finite()));
        Ok(())
    })?;
    Ok(())
}

/// Checks that every readable FCS file can be written to a copy that is also readable.
fn copy_fcs(file: Arc<dyn Source>) -> Result<(), Error> {
    let rows: Vec<_> = (0..table::open(file.clone(), &TableSpec::default())?.get_layout().row_count.min(3)).collect();
    let added = AddedChannel::new("tsne1", 1.0);
    let writer = FcsWriter::new(Some(Events::open(file)?), vec![added]);
    let copy = [
        writer.encode_header(rows.len() as u64, &[]).map_err(Error::bad_input)?,
        writer.encode_events(&rows, &[0.5; 3])?,
    ]
    .concat();
    let copy =
        table::open(create_source("copy.fcs", &copy), &TableSpec::default()).expect("the FCS copy must be readable");
    assert_eq!(copy.get_layout().row_count, rows.len() as u64);
    Ok(())
}

fn read_candidates(source: &dyn Source) -> Result<(), Error> {
    let gene_names = ["Actb", "=Gad1", "decoy_1"].map(String::from).into();
    let table = SpotTable { gene_names, real_gene_count: 2, has_z: true, pixel_size: None };
    table.read_candidates(source, |spot| assert!(spot.gene < 3 && spot.y.is_finite() && spot.quality.is_finite()))
}

fn read_directory_member(source: &dyn Source) -> Result<(), Error> {
    let range = DirectoryIndex::read(source)?.find_member("0.0");
    assert!(range.is_none_or(|range| source.read_range(range).is_ok()));
    Ok(())
}

fn read_image(image: Image) -> Result<(), Error> {
    let (y_axis, x_axis) = (image.shape.len() - 2, image.shape.len() - 1);
    let (height, width) = (image.shape[y_axis], image.shape[x_axis]);
    let row_count = height.min(MAX_PIXEL_COUNT / width);
    let mut index: Vec<_> = image.shape.iter().map(|extent| extent - 1).collect();
    index[y_axis..].fill(0);
    let (plane, mut values) = (Plane { y_axis, x_axis, index }, vec![0u32; row_count * width]);
    image.get_sample_type().get_max_value();
    image.read_rows(&plane, height - row_count..height, &mut values)?;
    let columns = width / 3..width;
    let mut window = vec![0u32; row_count * columns.len()];
    image.read_window(&plane, [height - row_count..height, columns.clone()], &mut window)?;
    assert!(values.chunks(width).flat_map(|row| &row[columns.clone()]).eq(&window));
    Ok(())
}

fn read_labels(bytes: &[u8]) -> Result<(), Error> {
    let labels = Labels::open(&(Arc::new(SingleSourceFiles(create_source("labels", bytes))) as _), "labels")?;
    labels.visit_runs(0..labels.shape[1].min(labels.get_chunk_height()), drop)?;
    if labels.shape.iter().product::<usize>() > MAX_PIXEL_COUNT {
        return Ok(());
    }
    labels.visit_expanded_runs(0..labels.shape[1], Expansion { distance: 2.5, plane_spacing: 1.0 }, drop)
}

/// Parses `bytes` as a manifest. Every tile path resolves to the same small array.
fn read_experiment(bytes: &[u8]) -> Result<(), Error> {
    let experiment = Experiment::read_manifest(&*create_source("experiment.toml", bytes))?;
    experiment.list_paths();
    let files: Arc<dyn Files> =
        Arc::new(SingleSourceFiles(create_source("tile", &npy::encode_array(&[2, 4, 3, 5], &[7u16; 120]))));
    let tile = experiment.open_tile(0, &files)?;
    experiment.get_channel_names(tile.shape.channel_count);
    let (last_round, last_channel) = (tile.shape.round_count - 1, tile.shape.channel_count - 1);
    tile.read_rows(last_round, last_channel, 0, 0..1, &mut vec![0.0; tile.shape.width])
}

/// Resolves every path to the same source.
struct SingleSourceFiles(Arc<dyn Source>);

impl Files for SingleSourceFiles {
    fn open(&self, _: &str) -> io::Result<Arc<dyn Source>> {
        Ok(self.0.clone())
    }
}

/// The files of a store, each as its key, a line feed and its contents, and delimited by [`SEPARATOR`].
struct NamedFiles(HashMap<Vec<u8>, Vec<u8>>);

impl NamedFiles {
    fn from_bytes(mut bytes: &[u8]) -> Arc<dyn Files> {
        let mut files = HashMap::new();
        while let Some(end) = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
            let key_length = bytes[..end].iter().position(|&byte| byte == b'\n').unwrap_or(end);
            files.insert(bytes[..key_length].to_vec(), bytes[end.min(key_length + 1)..end].to_vec());
            bytes = &bytes[end + SEPARATOR.len()..];
        }
        Arc::new(Self(files))
    }
}

impl Files for NamedFiles {
    fn open(&self, path: &str) -> io::Result<Arc<dyn Source>> {
        let key = path.split_once('/').unwrap_or_default().1;
        Ok(create_source(path, self.0.get(key.as_bytes()).ok_or(io::ErrorKind::NotFound)?))
    }
}

/// A mock Zarr store: version 2 or 3 metadata, and one byte string that is returned for every chunk.
struct MockZarrStore {
    metadata: Vec<u8>,
    chunk: Vec<u8>,
}

impl MockZarrStore {
    fn from_bytes(bytes: &[u8]) -> Arc<dyn Files> {
        let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR).unwrap_or(bytes.len());
        let chunk = bytes.get(end + SEPARATOR.len()..).unwrap_or_default().to_vec();
        Arc::new(Self { metadata: bytes[..end].to_vec(), chunk })
    }
}

impl Files for MockZarrStore {
    fn open(&self, path: &str) -> io::Result<Arc<dyn Source>> {
        let is_version_3 = self.metadata.windows(9).any(|window| window == b"node_type");
        match path {
            "a/zarr.json" if is_version_3 => Ok(create_source(path, &self.metadata)),
            "a/.zarray" => Ok(create_source(path, &self.metadata)),
            _ if path.ends_with(|last: char| last.is_ascii_digit()) => Ok(create_source(path, &self.chunk)),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}
