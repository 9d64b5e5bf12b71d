//! Recognises the files that spotsne writes, by their content.

use std::hash::{DefaultHasher, Hasher};
use std::ops::ControlFlow;

use spotsne_core::Source;

use crate::embedding::CLUSTER_COLUMN;
use crate::table::{self, Format, Projection, TableFile, TableInput, TableSpec};
use crate::{Result, npy, read_bytes};

const COORDINATE_NAMES: [&str; 3] = ["tsne1", "tsne2", "tsne3"];
const SOURCE_ROW_NAME: &str = "source_row";
const HASHED_ROW_COUNT: u64 = 64;

/// In descending order of how well a file substitutes for the data from which it was derived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutputKind {
    /// An FCS or h5ad file with all rows of one source, and their embedding.
    AnnotatedTable,
    /// The same for a sample of the rows, or for several sources.
    AnnotatedSample,
    Embedding,
    /// The source rows of an embedding, saved neighbours, cluster summaries, or decoded spots.
    Auxiliary,
}

/// Returns `None` for a file that spotsne did not write, and for the table of `cells`, which is meant as an input.
pub fn detect_output_kind(input: &TableInput, format: Format) -> Result<Option<OutputKind>> {
    let is_annotated = match format {
        Format::Npy => return detect_npy_kind(&*input.source),
        Format::Fcs => has_own_fcs_keyword(&*input.source)?,
        Format::AnnData => cfg_select! {
            feature = "h5ad" => crate::h5ad::has_own_embedding(input)?,
            _ => false,
        },
        Format::Parquet | Format::Text => {
            let file = open_stored_values(input)?;
            let names: Vec<_> = file.get_layout().columns.iter().map(|column| column.name.as_str()).collect();
            return Ok(match names[..] {
                ["tsne1", ..] => Some(OutputKind::Embedding),
                [.., SOURCE_ROW_NAME] => Some(OutputKind::Auxiliary),
                ["source_file", .., CLUSTER_COLUMN, "count", "fraction"] | [CLUSTER_COLUMN, "count", ..] => {
                    Some(OutputKind::Auxiliary)
                }
                ["Gene", "y", "x", ..] if names.contains(&"quality") => Some(OutputKind::Auxiliary),
                _ => None,
            });
        }
    };
    if !is_annotated {
        return Ok(None);
    }
    let file = open_stored_values(input)?;
    let has_column = |name: &str| file.get_layout().columns.iter().any(|column| column.name == name);
    let kind = if has_column(SOURCE_ROW_NAME) { OutputKind::AnnotatedSample } else { OutputKind::AnnotatedTable };
    Ok((format == Format::AnnData || has_column(COORDINATE_NAMES[0])).then_some(kind))
}

/// Hashes the row count and the first rows without the embedding, so that annotated copies of one table collide.
pub fn hash_source_values(input: &TableInput) -> Result<u64> {
    let file = open_stored_values(input)?;
    let (layout, mut hasher) = (file.get_layout(), DefaultHasher::new());
    let columns = layout.columns.iter().enumerate();
    let columns = columns.filter(|(_, column)| column.is_number && !COORDINATE_NAMES.contains(&column.name.as_str()));
    let projection = Projection { numbers: columns.map(|(index, _)| index).collect(), metadata: Vec::new() };
    hasher.write_u64(layout.row_count);
    file.read(0..layout.row_count.min(HASHED_ROW_COUNT), &projection, &mut |batch| {
        batch.values.iter().for_each(|value| hasher.write_u64(value.to_bits()));
        ControlFlow::Continue(())
    })?;
    Ok(hasher.finish())
}

fn open_stored_values(input: &TableInput) -> Result<Box<dyn TableFile>> {
    table::open(input.clone(), &TableSpec { compensate: Some(false), matrix: "X".to_owned(), ..TableSpec::default() })
}

/// spotsne formats the shape in the header without spaces, unlike NumPy, so an equal header identifies it.
fn detect_npy_kind(source: &dyn Source) -> Result<Option<OutputKind>> {
    let header = npy::Header::read(source)?;
    let header_bytes = read_bytes(source, 0..header.data_offset)?;
    Ok(match header.shape[..] {
        [_, 1..=3] if header_bytes == npy::encode_header::<f32>(&header.shape) => Some(OutputKind::Embedding),
        [_, _] if header_bytes == npy::encode_header::<i32>(&header.shape) => Some(OutputKind::Auxiliary),
        _ => None,
    })
}

/// Returns whether TEXT has spotsne's keyword or its 16-digit offsets. A channel `tsne1` could be another program's.
fn has_own_fcs_keyword(source: &dyn Source) -> Result<bool> {
    let text_end_field = read_bytes(source, 18..26)?;
    let text_end = String::from_utf8_lossy(&text_end_field).trim().parse::<u64>().unwrap_or(0);
    let text = read_bytes(source, 0..source.len().min(text_end + 1))?;
    let find_value = |key: &[u8]| memchr::memmem::find(&text, key).and_then(|start| text.get(start + key.len() + 1..));
    let offset_length =
        find_value(b"$BEGINDATA").map(|value| value.iter().take_while(|it| it.is_ascii_digit()).count());
    Ok(find_value(b"SPOTSNE_VERSION").is_some() || offset_length == Some(16))
}
