//! From the files of a precomputed kNN graph to each block's conditional affinities.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use spotsne_core::{BlobId, Error, Result, Source};
use spotsne_formats::npy::Header;
use spotsne_runtime::{Task, TaskContext};
use spotsne_tsne::affinity::{ConditionalAffinity, compute_conditional_affinities};
use spotsne_tsne::neighbours::{BlockRowId, Neighbour, Neighbours};

use super::blocks::{AffinityList, Block, Blocks};
use super::graph::SearchedBlock;

const MAX_FILE_COLUMN_COUNT: u64 = 1 << 16;
const VALUES_PER_READ: u64 = 1 << 17;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Edge {
    from: BlockRowId,
    to: Neighbour,
}

/// Each table row's location in the blocks.
struct RowIds(Vec<BlockRowId>);

/// Validates a range of the files' rows, and writes their edges in one partition for each block of their sources.
/// Returns the count of rows whose affinities are uniform, since they have at most `perplexity` neighbours.
#[derive(Serialize, Deserialize)]
pub struct ShuffleEdges {
    pub neighbours_input: usize,
    pub distances_input: Option<usize>,
    pub rows: Range<u64>,
    /// Only this many of a row's nearest neighbours are kept.
    pub neighbour_count: usize,
    pub perplexity: f64,
}

impl Task for ShuffleEdges {
    const NAME: &str = "embed.shuffle_edges";
    type Broadcast = Blocks;
    type Output = u64;

    fn run_task(self, blocks: Blocks, context: &TaskContext) -> Result<u64> {
        let row_ids = context.get_or_load(|| read_row_ids(&blocks, context))?;
        let row_count = row_ids.0.len() as u64;
        let indices = ArrayFile::open(context, self.neighbours_input, row_count, None)?;
        let open_distances = |input| ArrayFile::open(context, input, row_count, Some(indices.width));
        let distances = self.distances_input.map(open_distances).transpose()?;

        let (mut partitions, mut uniform_row_count) = (vec![Vec::new(); blocks.len()], 0);
        let batch_row_count = VALUES_PER_READ / indices.width;
        for start in self.rows.clone().step_by(batch_row_count as usize) {
            let rows = start..self.rows.end.min(start + batch_row_count);
            let index_values = indices.read_rows(rows.clone())?;
            let distance_values = match &distances {
                Some(distances) => distances.read_rows(rows.clone())?,
                None => vec![0.0; index_values.len()],
            };
            let width = indices.width as usize;
            for (row, entries) in rows.zip(index_values.chunks(width).zip(distance_values.chunks(width))) {
                let nearest = select_nearest(row, entries, row_count, self.neighbour_count)
                    .map_err(|problem| Error::bad_input(format!("row {row} (counting from 0) of {problem}")))?;
                let is_uniform = nearest.len() as f64 <= self.perplexity;
                uniform_row_count += u64::from(is_uniform);
                // Affinities do not depend on a row's scale, and relative distances cannot overflow in f32.
                let scale = nearest.iter().fold(f64::MIN_POSITIVE, |max, &(distance, _)| distance.max(max));
                let from = row_ids.0[row as usize];
                for (distance, index) in nearest {
                    let distance = if is_uniform { 0.0 } else { (distance / scale) as f32 };
                    let to = Neighbour { squared_distance: distance * distance, id: row_ids.0[index] };
                    partitions[from.block()].extend_from_slice(bytemuck::bytes_of(&Edge { from, to }));
                }
            }
        }
        context.write_partitions(&partitions)?;
        Ok(uniform_row_count)
    }
}

/// Returns the distance and index of up to `max_count` distinct other rows. Ties keep the order of the file.
fn select_nearest(
    row: u64,
    (indices, distances): (&[f64], &[f64]),
    row_count: u64,
    max_count: usize,
) -> Result<Vec<(f64, usize)>, String> {
    let mut nearest = Vec::with_capacity(indices.len());
    for (&index, &distance) in indices.iter().zip(distances).filter(|&(&index, _)| index != -1.0) {
        if !(0.0..row_count as f64).contains(&index) || index.fract() != 0.0 {
            return Err(format!("neighbours must hold integers in [-1, {}], got {index}", row_count - 1));
        } else if !(0.0..f64::INFINITY).contains(&distance) {
            return Err(format!("distances must hold finite values of at least 0, got {distance}"));
        } else if index != row as f64 {
            nearest.push((distance, index as usize));
        }
    }
    nearest.sort_by(|left, right| left.0.total_cmp(&right.0));
    nearest.truncate(max_count);
    nearest.sort_by_key(|&(_, index)| index);
    nearest.dedup_by_key(|&mut (_, index)| index);
    if nearest.is_empty() {
        return Err("neighbours must hold at least one other row, got none".to_owned());
    }
    Ok(nearest)
}

fn read_row_ids(blocks: &[Block], context: &TaskContext) -> Result<RowIds> {
    let mut ids = vec![BlockRowId::default(); blocks.iter().map(Block::row_count).sum()];
    for (block_index, block) in blocks.iter().enumerate() {
        for (row, table_row) in context.read_array::<u32>(block.input_row_indices)?.into_iter().enumerate() {
            ids[table_row as usize] = BlockRowId::new(block_index, row);
        }
    }
    Ok(RowIds(ids))
}

/// A .npy file with one row for each row of the table.
struct ArrayFile {
    source: Arc<dyn Source>,
    header: Header,
    width: u64,
}

impl ArrayFile {
    fn open(context: &TaskContext, input: usize, row_count: u64, expected_width: Option<u64>) -> Result<Self> {
        let source = context.open_input(input)?;
        let header = Header::read(&*source)?;
        if let [rows, width @ 1..=MAX_FILE_COLUMN_COUNT] = header.shape[..]
            && rows == row_count
            && expected_width.is_none_or(|expected| expected == width)
        {
            return Ok(Self { source, header, width });
        }
        let width = expected_width.map_or(format!("1 to {MAX_FILE_COLUMN_COUNT}"), |width| width.to_string());
        let problem = format!("it has shape {:?}; expected {row_count} rows and {width} columns", header.shape);
        Err(Error::invalid(source.name(), problem))
    }

    /// Returns the values in row-major order.
    fn read_rows(&self, rows: Range<u64>) -> Result<Vec<f64>> {
        let Self { source, header, width } = self;
        if !header.fortran_order {
            return header.read_values(&**source, rows.start * width..rows.end * width);
        }
        let mut values = vec![0.0; ((rows.end - rows.start) * width) as usize];
        for column in 0..*width {
            let first = column * header.shape[0];
            let column_values: Vec<f64> = header.read_values(&**source, first + rows.start..first + rows.end)?;
            let targets = values[column as usize..].iter_mut().step_by(*width as usize);
            targets.zip(column_values).for_each(|(target, value)| *target = value);
        }
        Ok(values)
    }
}

/// Replaces `SearchBlock`: calibrates the edges of one block's partition of each [`ShuffleEdges`] blob.
#[derive(Serialize, Deserialize)]
pub struct CalibrateEdges {
    pub block: usize,
    pub block_count: usize,
    pub perplexity: f64,
}

impl Task for CalibrateEdges {
    const NAME: &str = "embed.calibrate_edges";
    type Broadcast = Vec<BlobId>;
    type Output = SearchedBlock;

    fn run_task(self, blobs: Vec<BlobId>, context: &TaskContext) -> Result<SearchedBlock> {
        // The calibration takes rows of one length.
        let mut rows_by_length: BTreeMap<usize, (Vec<u16>, Vec<Neighbour>)> = BTreeMap::new();
        for bytes in context.read_partition(blobs, self.block)? {
            let edges: Vec<Edge> = bytemuck::pod_collect_to_vec(&bytes);
            for row in edges.chunk_by(|left, right| left.from == right.from) {
                let (rows, neighbours) = rows_by_length.entry(row.len()).or_default();
                rows.push(row[0].from.row() as u16);
                neighbours.extend(row.iter().map(|edge| edge.to));
            }
        }
        let mut lists = vec![Vec::new(); self.block_count];
        for (length, (rows, neighbours)) in rows_by_length {
            let groups =
                compute_conditional_affinities(Neighbours::new(neighbours, length), self.perplexity, self.block_count);
            let restore_row =
                |edge: &ConditionalAffinity| ConditionalAffinity { from: rows[edge.from as usize], ..*edge };
            lists.iter_mut().zip(groups.iter()).for_each(|(list, group)| list.extend(group.iter().map(restore_row)));
        }
        let mut outgoing = Vec::new();
        for (other_block, list) in lists.iter_mut().enumerate().filter(|(_, list)| !list.is_empty()) {
            list.sort_by_key(|edge: &ConditionalAffinity| edge.from);
            outgoing.push(AffinityList { other_block, range: context.append_array(list)? });
        }
        Ok(SearchedBlock { outgoing, ..SearchedBlock::default() })
    }
}
