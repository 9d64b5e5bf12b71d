//! Runs the stages in sequence, in memory.

use std::convert::Infallible;
use std::ops::Range;

use spotsne_simd::random::Random;
use spotsne_tsne::affinity::{self, ConditionalAffinity};
use spotsne_tsne::graph::AffinityMatrix;
use spotsne_tsne::neighbours::{
    BlockReader, BlockRowId, InvertedLists, IvfIndex, Neighbours, RecallQueries, search_block,
};
use spotsne_tsne::rows::{Groups, RowMatrix, even_parts};

/// Eight Gaussian clusters of different variances.
pub fn generate_clusters(rows: usize, width: usize) -> RowMatrix {
    let value = |row: usize, column: usize| {
        let centre = Random::new(1, (row % 8 * width + column) as u64).normal();
        4.0 * centre + (1.0 + (row % 8) as f64 / 4.0) * Random::new(2, (row * width + column) as u64).normal()
    };
    RowMatrix::new((0..rows * width).map(|index| value(index / width, index % width) as f32).collect(), width)
}

/// A table sorted by block and inverted list.
pub struct BlockedTable {
    pub table: RowMatrix,
    pub blocks: Vec<Range<usize>>,
    lists: Vec<InvertedLists>,
}

impl BlockReader for BlockedTable {
    type Error = Infallible;

    fn read_rows(&self, block: usize, ranges: &[Range<usize>]) -> Result<Vec<f32>, Infallible> {
        Ok(self.select_block(block).select_rows(ranges.iter().cloned().flatten()).values)
    }
}

impl BlockedTable {
    pub fn new(rows: &RowMatrix, max_block_size: usize) -> BlockedTable {
        let blocks: Vec<_> = even_parts(0..rows.len(), max_block_size).collect();
        let (mut table, mut lists) = (RowMatrix::empty(rows.width), Vec::new());
        for block in &blocks {
            let rows = rows.select_rows(block.clone());
            let (block_lists, request) = InvertedLists::build(&rows, Random::new(3, block.start as u64));
            table.values.extend(rows.select_rows(request.iter().map(|&row| row as usize)).values);
            lists.push(block_lists);
        }
        BlockedTable { table, blocks, lists }
    }

    fn select_block(&self, block: usize) -> RowMatrix {
        self.table.select_rows(self.blocks[block].clone())
    }

    pub fn get_row_index(&self, id: BlockRowId) -> usize {
        self.blocks[id.block()].start + id.row()
    }

    /// Returns each block's neighbours, and the recall on the recall queries.
    pub fn search_neighbours(&self, count: usize, recall: f64) -> (Vec<Neighbours>, f64) {
        let input_row_indices: Vec<u32> =
            (0..self.table.len() as u32).step_by(self.table.len().div_ceil(400)).collect();
        let queries = RecallQueries {
            rows: self.table.select_rows(input_row_indices.iter().map(|&row| row as usize)),
            input_row_indices,
        };
        let mut truths = self.blocks.iter().enumerate().map(|(block, rows)| {
            let input_row_indices: Vec<u32> = rows.clone().map(|row| row as u32).collect();
            queries.search_exact(block, &self.select_block(block), &input_row_indices, &self.lists[block], count)
        });
        let mut truth = truths.next().unwrap();
        truths.for_each(|other| truth.merge_neighbours(&other));
        let ivf_index = IvfIndex::new(&self.lists);
        let probe_params = truth.tune_probes(&queries, &ivf_index, recall);

        let search =
            |block| search_block(block, &self.select_block(block), &ivf_index, probe_params, count, self).unwrap();
        let found: Vec<_> = (0..self.blocks.len()).map(search).collect();
        let counts = found.iter().enumerate().map(|(block, found)| truth.count_true_neighbours(block, found));
        let (true_count, all) = counts.fold((0, 0), |sums, count| (sums.0 + count.0, sums.1 + count.1));
        (found, true_count as f64 / all as f64)
    }

    pub fn compute_affinities(&self, perplexity: f64) -> Vec<Groups<ConditionalAffinity>> {
        let (neighbours, _) = self.search_neighbours((3.0 * perplexity) as usize, 1.0);
        neighbours
            .into_iter()
            .map(|found| affinity::compute_conditional_affinities(found, perplexity, self.blocks.len()))
            .collect()
    }

    /// Returns each block's affinity matrix, and Σ weight · ln weight.
    pub fn build_matrices(
        &self,
        edges: &[Groups<ConditionalAffinity>],
        prune_threshold: f32,
    ) -> (Vec<AffinityMatrix>, f64) {
        let symmetrise = |(block, rows): (usize, &Range<usize>)| {
            let outgoing: Vec<_> = edges[block].iter().collect();
            let incoming: Vec<_> = edges.iter().map(|other| other.group(block)).collect();
            AffinityMatrix::symmetrise_affinities(block, rows.len(), &outgoing, &incoming, prune_threshold)
        };
        let (matrices, negative_entropy): (_, Vec<f64>) = self.blocks.iter().enumerate().map(symmetrise).unzip();
        (matrices, negative_entropy.iter().sum())
    }
}
