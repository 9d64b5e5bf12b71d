//! An embedding as FCS: the events of one source or of all, or else the values that were embedded, with channels added.

use std::io::Write;

use serde::{Deserialize, Serialize};
use serde_json::json;
use spotsne_core::Error;

use super::fcs_channels::{CopiedChannel, plan_copied_channels};
use super::{EmbeddedRows, Embedding, FilePart, get_segment_range};
use crate::fcs::{AddedChannel, Events, FcsTable, FcsWriter};
use crate::table::TableFile;

/// What the FCS files of one embedding share. It depends on all rows, so it is computed once for all their parts.
#[derive(Serialize, Deserialize)]
pub struct FcsPlan {
    values: ValueSource,
    /// The channels before the coordinates, other than those of a copy's source.
    value_channels: Vec<AddedChannel>,
    /// That of all files, so that their plots agree.
    coordinate_range: f32,
    copied_channels: Vec<CopiedChannel>,
    omitted_names: Vec<String>,
    /// For each input.
    max_source_rows: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum ValueSource {
    /// Each file is a copy of an input.
    Copy,
    /// The channels that all inputs have. They are compensated, since one file cannot hold a matrix for each input.
    SharedChannels,
    Embedded,
}

impl FcsPlan {
    /// `is_copy` says whether the files have [`FilePart::copy_of`].
    pub fn new(embedding: &Embedding, is_copy: bool) -> Result<Self, Error> {
        let table = embedding.table;
        let values = match () {
            _ if is_copy => ValueSource::Copy,
            _ if table.input_plans.is_empty() => ValueSource::Embedded,
            _ => ValueSource::SharedChannels,
        };
        let (mut value_range, mut coordinate_range) = (0f32, 0f32);
        let mut max_source_rows = vec![0; embedding.input_names.len()];
        let widen_range = |range: f32, values: &[f32]| values.iter().fold(range, |range, value| range.max(value.abs()));
        for segment in 0..table.segments.len() {
            let part = embedding.data.read_part(segment)?;
            coordinate_range = widen_range(coordinate_range, &part.positions);
            max_source_rows[part.input] = part.source_rows.last().copied().unwrap_or(0);
            if values == ValueSource::Embedded {
                value_range = widen_range(value_range, &embedding.data.read_values(segment)?);
            }
        }
        let value_channels = match values {
            ValueSource::Copy => Vec::new(),
            ValueSource::SharedChannels => merge_shared_channels(embedding)?,
            ValueSource::Embedded => {
                table.columns.feature_names.iter().map(|name| AddedChannel::new(name, value_range.into())).collect()
            }
        };
        let (copied_channels, omitted_names) = plan_copied_channels(embedding, values != ValueSource::Embedded)?;
        Ok(Self { values, value_channels, coordinate_range, copied_channels, omitted_names, max_source_rows })
    }

    /// The values of `value_channels` in the rows of one segment.
    fn read_values(&self, embedding: &Embedding, segment: usize, part: &EmbeddedRows) -> Result<Vec<f64>, Error> {
        Ok(match self.values {
            ValueSource::Copy => Vec::new(),
            ValueSource::Embedded => embedding.data.read_values(segment)?.into_iter().map(f64::from).collect(),
            ValueSource::SharedChannels => {
                let (file, channels) = open_shared_channels(embedding, part.input)?;
                file.read_events(&part.source_rows, &channels)?
            }
        })
    }
}

/// Returns an input with its compensation set, and its indices of the shared channels.
fn open_shared_channels(embedding: &Embedding, input: usize) -> Result<(FcsTable, Vec<usize>), Error> {
    let (mut file, plan) = (FcsTable::open(embedding.data.open_input(input)?)?, embedding.data.read_input_plan(input)?);
    file.set_compensation(plan.compensation);
    Ok((file, plan.shared_channels))
}

/// Each channel has its name in the first input, the first marker that any gives it, and a range that covers all.
fn merge_shared_channels(embedding: &Embedding) -> Result<Vec<AddedChannel>, Error> {
    let mut merged: Vec<AddedChannel> = Vec::new();
    for input in 0..embedding.input_names.len() {
        let (file, indices) = open_shared_channels(embedding, input)?;
        for (position, channel) in indices.into_iter().map(|index| file.describe_channel(index)).enumerate() {
            let Some(first) = merged.get_mut(position) else {
                merged.push(channel);
                continue;
            };
            first.range = first.range.max(channel.range);
            first.needs_double |= channel.needs_double;
            if first.marker.is_empty() {
                first.marker = channel.marker;
            }
        }
    }
    Ok(merged)
}

pub fn write_fcs(embedding: &Embedding, plan: &FcsPlan, task: &FilePart, out: &mut dyn Write) -> Result<(), Error> {
    let (segments, spec) = (&embedding.table.segments, &embedding.table.spec);
    let is_in_file = |&segment: &usize| task.copy_of.is_none_or(|input| segments[segment].input == input);
    let file_segments: Vec<_> = (0..segments.len()).filter(is_in_file).collect();
    let source = task.copy_of.map(|input| Events::open(embedding.data.open_input(input as usize)?)).transpose()?;
    let has_source_file_column = source.is_none() && embedding.has_source_file_column();
    let has_source_row_column = has_source_file_column || embedding.skips_rows();
    let max_source_row = match task.copy_of {
        Some(input) => plan.max_source_rows[input as usize],
        None => plan.max_source_rows.iter().copied().max().unwrap_or(0),
    };

    let mut added = plan.value_channels.clone();
    let replacing = |channel| AddedChannel { replaces: true, ..channel };
    added.extend(
        embedding.list_coordinate_names().map(|name| replacing(AddedChannel::new(&name, plan.coordinate_range.into()))),
    );
    added.extend(plan.copied_channels.iter().map(|copied| copied.channel.clone()));
    added.extend(has_source_file_column.then(|| AddedChannel {
        key: Some((0..).zip(embedding.input_names.iter().map(|&name| name.to_owned())).collect()),
        ..AddedChannel::new_counter("source_file", embedding.input_names.len() as u64)
    }));
    added.extend(has_source_row_column.then(|| replacing(AddedChannel::new_counter("source_row", max_source_row))));
    let mut writer = FcsWriter::new(source, added);
    if spec.sample > 0 || !spec.filters.is_empty() {
        writer.row_selection = Some(json!({
            "filter": spec.filters,
            "sample": Some(spec.sample).filter(|&count| count > 0),
            "in_proportion": spec.sample_in_proportion,
            "seed": spec.seed,
        }));
    }

    if task.starts_file {
        let event_count = file_segments.iter().map(|&segment| segments[segment].row_count).sum();
        let header = writer.encode_header(event_count, &plan.omitted_names);
        out.write_all(
            &header.map_err(|problem| Error::bad_input(format!("cannot write the embedding as FCS: {problem}")))?,
        )?;
    }
    let width = plan.value_channels.len();
    for segment in get_segment_range(task) {
        let part = embedding.data.read_part(segment)?;
        let values = plan.read_values(embedding, segment, &part)?;
        let copied_values: Vec<_> = plan.copied_channels.iter().map(|copied| copied.encode_values(&part)).collect();
        let mut added = Vec::new();
        for (row, position) in part.positions.chunks_exact(embedding.dims).enumerate() {
            added.extend(&values[row * width..][..width]);
            added.extend(position.iter().map(|&value| f64::from(value)));
            added.extend(copied_values.iter().map(|column| column[row]));
            added.extend(has_source_file_column.then_some(part.input as f64));
            added.extend(has_source_row_column.then_some(part.source_rows[row] as f64));
        }
        out.write_all(&writer.encode_events(&part.source_rows, &added)?)?;
    }
    if file_segments.last().is_none_or(|last| last + 1 == get_segment_range(task).end) {
        out.write_all(FcsWriter::END)?;
    }
    Ok(())
}
