//! The file that `embed --save-model` writes. docs/transform.md specifies it, so a change needs a new [`VERSION`].

use std::io::{BufReader, Read};

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result, Source, SourceReader};
use spotsne_tsne::preprocessor::Preprocessor;
use spotsne_tsne::rows::RowMatrix;
use spotsne_tsne::transform::Reference;
use xxhash_rust::xxh3::xxh3_64;

use crate::stages::table::Preprocessing;

const SIGNATURE: &str = "spotsne model ";
const VERSION: u32 = 1;
/// A section's tag and length, which precede its payload.
const PREFIX_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 8;
/// Larger values would overflow a sum of squares in `f32`. `embed` writes none.
const MAX_MAGNITUDE: f32 = 1e15;

type Tag = [u8; 4];
const HEADER_TAG: Tag = *b"HEAD";
const PLAN_TAG: Tag = *b"PLAN";
const CENTRE_TAG: Tag = *b"CENT";
const AXES_TAG: Tag = *b"AXES";
pub const POSITIONS_TAG: Tag = *b"POSN";
pub const CLUSTERS_TAG: Tag = *b"CLUS";
const LIST_TAG: Tag = *b"LIST";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ModelHeader {
    pub row_count: u32,
    pub dims: u32,
    pub has_clusters: bool,
}

/// Everything but the reference rows.
pub struct ModelPreamble {
    pub header: ModelHeader,
    pub preprocessing: Preprocessing,
    pub preprocessor: Preprocessor,
}

pub struct Model {
    pub preamble: ModelPreamble,
    pub reference: Reference,
}

/// Appends a section to `bytes`.
pub fn encode_section(tag: Tag, payload: &[u8], bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.extend(tag);
    bytes.extend((payload.len() as u64).to_le_bytes());
    bytes.extend(payload);
    bytes.extend(xxh3_64(&bytes[start..]).to_le_bytes());
}

/// Appends an inverted list to `bytes`: its rows' indices in the table, and their preprocessed values.
pub fn encode_list(row_indices: &[u32], rows: &RowMatrix, bytes: &mut Vec<u8>) {
    encode_section(LIST_TAG, bytemuck::cast_slice(&[row_indices, bytemuck::cast_slice(&rows.values)].concat()), bytes);
}

impl ModelPreamble {
    pub fn encode_sections(&self) -> Vec<u8> {
        let mut bytes = format!("{SIGNATURE}{VERSION}\n").into_bytes();
        let (centre, scale, axes) = self.preprocessor.get_parts();
        encode_section(HEADER_TAG, &serde_json::to_vec(&self.header).expect("it is plain data"), &mut bytes);
        encode_section(PLAN_TAG, &self.preprocessing.to_json(), &mut bytes);
        encode_section(CENTRE_TAG, &[&scale.to_le_bytes()[..], bytemuck::cast_slice(centre)].concat(), &mut bytes);
        encode_section(AXES_TAG, bytemuck::cast_slice(axes.map_or(&[][..], |axes| &axes.values[..])), &mut bytes);
        bytes
    }
}

/// Reads only the start of a model file.
pub fn read_header(source: &dyn Source) -> Result<ModelHeader> {
    SectionReader::open(source)?.read_header()
}

/// Reads and validates a whole model file.
pub fn read_model(source: &dyn Source) -> Result<Model> {
    let mut reader = SectionReader::open(source)?;
    let header = reader.read_header()?;
    let (row_count, dims) = (header.row_count as usize, header.dims as usize);
    let preprocessing = Preprocessing::from_json(source.name(), &reader.read_section(PLAN_TAG)?)?;
    let (preprocessor, width) = read_preprocessor(&mut reader, preprocessing.count_features())?;

    let positions = reader.read_array(POSITIONS_TAG, row_count * dims)?;
    reader.validate_section(POSITIONS_TAG, are_bounded(&positions))?;
    let clusters = header.has_clusters.then(|| reader.read_array::<u32>(CLUSTERS_TAG, row_count)).transpose()?;
    reader.validate_section(CLUSTERS_TAG, clusters.iter().flatten().all(|&cluster| cluster < header.row_count))?;

    let (mut is_missing, mut missing_count) = (vec![true; row_count], row_count);
    let reference = Reference::new(width, RowMatrix::new(positions, dims), clusters, || {
        if missing_count == 0 {
            return reader.validate_end().map(|()| None);
        }
        let mut indices: Vec<u32> = reader.read_section(LIST_TAG)?;
        let is_whole = !indices.is_empty() && indices.len().is_multiple_of(1 + width);
        let values: Vec<f32> = bytemuck::cast_vec(indices.split_off(indices.len() / (1 + width)));
        let are_new = indices.iter().all(|&index| is_missing.get_mut(index as usize).is_some_and(std::mem::take));
        reader.validate_section(LIST_TAG, is_whole && are_new && are_bounded(&values))?;
        missing_count -= indices.len();
        Ok(Some((indices, RowMatrix::new(values, width))))
    })?;
    Ok(Model { preamble: ModelPreamble { header, preprocessing, preprocessor }, reference })
}

/// Also returns the column count after preprocessing.
fn read_preprocessor(reader: &mut SectionReader, column_count: usize) -> Result<(Preprocessor, usize)> {
    let words: Vec<f32> = reader.read_section(CENTRE_TAG)?;
    reader.validate_section(CENTRE_TAG, column_count > 0 && words.len() == 2 + column_count)?;
    let (scale, centre): (f64, _) = (bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..2])), &words[2..]);
    reader.validate_section(CENTRE_TAG, scale.is_normal() && centre.iter().all(|value| value.is_finite()))?;
    let axes: Vec<f32> = reader.read_section(AXES_TAG)?;
    let are_unit_bounded = axes.chunks(column_count).all(|axis| axis.iter().map(|it| it * it).sum::<f32>() <= 2.0);
    reader.validate_section(AXES_TAG, axes.len().is_multiple_of(column_count) && are_unit_bounded)?;
    let axes = (!axes.is_empty()).then(|| RowMatrix::new(axes, column_count));
    let width = axes.as_ref().map_or(column_count, RowMatrix::len);
    Ok((Preprocessor::from_parts(centre.to_vec(), scale, axes), width))
}

fn are_bounded(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & (value.abs() <= MAX_MAGNITUDE))
}

struct SectionReader<'a> {
    name: &'a str,
    reader: BufReader<SourceReader<&'a dyn Source>>,
    remaining_bytes: u64,
}

impl<'a> SectionReader<'a> {
    /// Validates the first line.
    fn open(source: &'a dyn Source) -> Result<Self> {
        let name = source.name();
        let start = source.read_range(0..source.len().min(32)).map_err(|error| Error::io(name, error))?;
        let line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let Some(version) = line.strip_prefix(SIGNATURE.as_bytes()).map(String::from_utf8_lossy) else {
            let hint = "the first argument must be a file that `spotsne embed --save-model` wrote";
            return Err(Error::invalid(name, "it is not a spotsne model").with_hint(hint));
        };
        if version != VERSION.to_string() {
            let problem = format!("its format version is {version:?}, and this release reads version {VERSION}");
            return Err(Error::invalid(name, problem));
        }
        let offset = line.len() as u64 + 1;
        let reader = BufReader::with_capacity(1 << 20, SourceReader::at(source, offset));
        Ok(Self { name, reader, remaining_bytes: source.len().saturating_sub(offset) })
    }

    fn read_header(&mut self) -> Result<ModelHeader> {
        let header: ModelHeader = serde_json::from_slice(&self.read_section(HEADER_TAG)?)
            .map_err(|error| Error::invalid(self.name, format!("its HEAD section is invalid: {error}")))?;
        self.validate_section(HEADER_TAG, header.row_count > 0 && (1..=3).contains(&header.dims)).map(|()| header)
    }

    /// Returns the payload of the next section, which must have this `tag`.
    fn read_section<T: Pod>(&mut self, tag: Tag) -> Result<Vec<T>> {
        let mut bytes = Vec::new();
        self.read_bytes(PREFIX_BYTES as u64, &mut bytes)?;
        let length: u64 = bytemuck::pod_read_unaligned(&bytes[tag.len()..]);
        self.read_bytes(length.saturating_add(CHECKSUM_BYTES as u64), &mut bytes)?;
        let (section, checksum) = bytes.split_at(bytes.len() - CHECKSUM_BYTES);
        if checksum != xxh3_64(section).to_le_bytes() {
            let problem = format!("it is corrupt: the checksum of a {} section is wrong", tag.escape_ascii());
            return Err(Error::invalid(self.name, problem));
        }
        self.validate_section(tag, section.starts_with(&tag) && length.is_multiple_of(size_of::<T>() as u64))?;
        Ok(bytemuck::pod_collect_to_vec(&section[PREFIX_BYTES..]))
    }

    /// Concatenates sections with this `tag` until they have `length` elements.
    fn read_array<T: Pod>(&mut self, tag: Tag, length: usize) -> Result<Vec<T>> {
        let mut values = Vec::new();
        while values.len() < length {
            values.append(&mut self.read_section(tag)?);
        }
        self.validate_section(tag, values.len() == length).map(|()| values)
    }

    /// Appends `length` bytes to `bytes`. A length beyond the end of the file allocates nothing.
    fn read_bytes(&mut self, length: u64, bytes: &mut Vec<u8>) -> Result<()> {
        let truncated = || Error::invalid(self.name, "it is truncated or corrupt: a section ends after the file");
        self.remaining_bytes = self.remaining_bytes.checked_sub(length).ok_or_else(truncated)?;
        let start = bytes.len();
        bytes.resize(start + length as usize, 0);
        self.reader.read_exact(&mut bytes[start..]).map_err(|error| Error::io(self.name, error))
    }

    fn validate_section(&self, tag: Tag, is_valid: bool) -> Result<()> {
        let create_error = || Error::invalid(self.name, format!("expected a valid {} section", tag.escape_ascii()));
        is_valid.then_some(()).ok_or_else(create_error)
    }

    fn validate_end(&self) -> Result<()> {
        match self.remaining_bytes {
            0 => Ok(()),
            count => Err(Error::invalid(self.name, format!("it has {count} bytes after its last section"))),
        }
    }
}
