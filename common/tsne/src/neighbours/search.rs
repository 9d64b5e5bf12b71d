//! The IVF search for the rows of one block.

use std::ops::Range;

use spotsne_simd::matmul::STRIPE;
use spotsne_simd::{LANES, dispatch, prelude::*};

use super::ivf_index::get_min_probed_rows;
use super::quantised::QuantisedList;
use super::top_k::{PackedList, TiePolicy, TopK};
use super::{BlockRowId, IvfIndex, Neighbours, ProbeParams};
use crate::rows::{Groups, RowMatrix};

/// A search holds about this many planned probes at a time for each row of its block.
pub const PROBES_PER_ROW: usize = 192;

/// Queries are processed in tiles of this many rows, so that their values and candidates stay in cache.
const QUERY_TILE_SIZE: usize = 2048;

/// With fewer columns, the integer pass saves less than its reranking costs.
const MIN_QUANTISED_WIDTH: usize = 16;

/// Read access to the rows of every block.
pub trait BlockReader {
    /// The error of a failed read.
    type Error;

    /// Returns the concatenated values of `ranges` of the rows of `block`.
    fn read_rows(&self, block: usize, ranges: &[Range<usize>]) -> Result<Vec<f32>, Self::Error>;
}

/// Returns the `k` approximate nearest neighbours of each of `rows`, which form `block`.
pub fn search_block<B: BlockReader>(
    block: usize,
    rows: &RowMatrix,
    ivf_index: &IvfIndex,
    probe_params: ProbeParams,
    k: usize,
    reader: &B,
) -> Result<Neighbours, B::Error> {
    if k == 0 {
        return Ok(Neighbours { all: Vec::new(), k: 0 });
    }
    let mut candidates = TopK::new((0..rows.len()).map(|row| BlockRowId::new(block, row)).collect(), k);
    let home_lists: Vec<u32> = ivf_index.get_block_lists(block).map(|list| list as u32).collect();
    let shortlists = ivf_index.build_shortlists(&home_lists, probe_params.max_probe_count, get_min_probed_rows(k));
    let mut unplanned = home_lists.into_iter().zip(shortlists);
    while unplanned.len() > 0 {
        let [nearest, farther] = plan_probes(&mut unplanned, rows, ivf_index, probe_params, k);
        // Scanning the nearest lists first tightens the bounds for the others.
        for (queries, ties) in [(nearest, TiePolicy::Admit), (farther, TiePolicy::Reject)] {
            candidates.tighten_bounds();
            let probed: Vec<usize> = (0..ivf_index.len()).filter(|&list| !queries.group(list).is_empty()).collect();
            for lists in
                probed.chunk_by(|&a, &b| ivf_index.get_first_id(a).block() == ivf_index.get_first_id(b).block())
            {
                let ranges: Vec<_> = lists.iter().map(|&list| ivf_index.get_row_range(list)).collect();
                let values = reader.read_rows(ivf_index.get_first_id(lists[0]).block(), &ranges)?;
                let mut rest = values.as_slice();
                let lists = lists.iter().zip(ranges).map(|(&list, range)| {
                    let values = rest.split_off(..range.len() * rows.width).expect("every range was read");
                    (values, ivf_index.get_first_id(list), queries.group(list))
                });
                if ties == TiePolicy::Reject && rows.width >= MIN_QUANTISED_WIDTH {
                    let pack = |values, first| dispatch!(_simd => QuantisedList::new(values, rows.width, first));
                    scan_lists(lists, pack, |list, indices| candidates.scan_quantised_list(rows, indices, list));
                } else {
                    let pack = |values, first| PackedList::new(values, rows.width, first);
                    scan_lists(lists, pack, |list, indices| candidates.scan_list(rows, indices, list, ties));
                }
            }
        }
    }
    Ok(candidates.finish())
}

/// Packs each list from its values and its first id, and scans it for its queries, which are in ascending order.
fn scan_lists<'a, L>(
    lists: impl Iterator<Item = (&'a [f32], BlockRowId, &'a [u16])>,
    pack: impl Fn(&'a [f32], BlockRowId) -> L,
    mut scan: impl FnMut(&L, &[u32]),
) {
    let mut packed_lists: Vec<_> = lists.map(|(values, first, queries)| (pack(values, first), queries)).collect();
    let mut query_indices = Vec::new();
    while let Some(first) = packed_lists.iter().filter_map(|(_, queries)| queries.first()).min() {
        let end = usize::from(*first) + QUERY_TILE_SIZE;
        for (packed_list, queries) in &mut packed_lists {
            // Rounding the count up avoids loading a list for only a few queries.
            let due_count = queries.partition_point(|&row| usize::from(row) < end);
            if due_count > 0 {
                let count = due_count.next_multiple_of(4 * STRIPE).min(queries.len());
                query_indices.clear();
                query_indices.extend(queries.split_off(..count).unwrap_or_default().iter().map(|&row| u32::from(row)));
                scan(packed_list, &query_indices);
            }
        }
    }
}

/// For each list, returns the queries that have it among their nearest, and those that have it within `distance_ratio`.
///
/// Consumes `home_lists` and their shortlists until the plan exceeds [`PROBES_PER_ROW`].
fn plan_probes(
    home_lists: impl Iterator<Item = (u32, Vec<u32>)>,
    rows: &RowMatrix,
    ivf_index: &IvfIndex,
    probe_params: ProbeParams,
    k: usize,
) -> [Groups<u16>; 2] {
    let (mut nearest, mut farther) = (Vec::new(), Vec::new());
    for (home_list, shortlist) in home_lists {
        let members: Vec<u32> = ivf_index.get_row_range(home_list as usize).map(|row| row as u32).collect();
        let centroids = ivf_index.pack_centroids(home_list as usize, &shortlist);
        dispatch!(simd => centroids.compute_distances(simd, rows, &members, #[inline(always)] |row, mut distances| {
            let record_probe = |list| nearest.push((list, row as u16));
            let last = ivf_index.take_nearest(simd, &shortlist, &mut distances, get_min_probed_rows(k), record_probe);
            let limit = (last * probe_params.distance_ratio).min(f32::MAX / 2.0);
            for (lanes, lists) in distances.reduced.iter().zip(shortlist.chunks(LANES)) {
                let mut within = (lanes.load(simd) + distances.offset).simd_lt(limit).to_bitmask();
                while within != 0 {
                    farther.push((lists[within.trailing_zeros() as usize], row as u16));
                    within &= within - 1;
                }
            }
        }));
        if farther.len() > PROBES_PER_ROW * rows.len() {
            break;
        }
    }
    [nearest, farther]
        .map(|probes| Groups::new(ivf_index.len(), probes.iter().map(|&(list, row)| (list as usize, row))))
}
