//! Finds the subexpressions that atoms share, and assigns them rows of the score table.

use std::collections::HashMap;
use std::ops::Range;

use ndarray::{ArrayView1, ArrayView2, ArrayView3, Axis};

use super::{AtomScorer, BLOCK, PAIR, RoundGroup, RowOffset};
use crate::OmpParams;

/// Unit directions within this tolerance differ only by `f32` rounding.
const DIRECTION_TOLERANCE: f64 = 2e-7;
/// Bound on the directions searched for a match. It exceeds any dye count, and keeps set-up linear for dense codes.
const MAX_SHARED_DIRECTIONS: usize = 64;
/// A constant zero row, used as padding.
const ZERO_ROW: RowOffset = RowOffset::new(0, 0);

/// A table row and the bit pattern of its `f32` weight.
type Term = (RowOffset, u32);

impl AtomScorer {
    pub fn new(codes: ArrayView3<f32>, efficiency: ArrayView2<f32>, params: &OmpParams) -> AtomScorer {
        let (gene_count, round_count, channel_count) = codes.dim();
        let weights: Vec<_> = efficiency.outer_iter().map(|gene| compute_efficiency_weights(gene, params)).collect();
        let mut terms = vec![vec![(ZERO_ROW, 0); round_count]; gene_count];
        let mut directions = Vec::new();
        let mut table_block_count = 1;
        for (round, codes) in codes.axis_iter(Axis(1)).enumerate() {
            let mut distinct = Vec::new();
            for (gene, code) in codes.outer_iter().enumerate() {
                if let Some((index, sign)) = find_or_add_direction(&mut distinct, code) {
                    let weight = (sign * weights[gene][round]) as f32;
                    terms[gene][round] = (RowOffset::new(table_block_count, index), weight.to_bits());
                }
            }
            directions.push(
                interleave_blocks(&distinct, channel_count, 0.0).map(|block| block.map(|value| value as f32)).collect(),
            );
            table_block_count += distinct.len().div_ceil(BLOCK);
        }

        let (mut round_groups, round_ranges) = (Vec::new(), choose_round_groups(&terms, round_count));
        let mut gene_rows = vec![Vec::new(); gene_count];
        for range in &round_ranges {
            if is_unweighted_round(&terms, range) {
                gene_rows.iter_mut().zip(&terms).for_each(|(rows, terms)| rows.push(terms[range.start].0));
                continue;
            }
            let (sums, sum_of_gene) = deduplicate_sums(&terms, range.clone());
            for (rows, sum) in gene_rows.iter_mut().zip(sum_of_gene) {
                rows.push(RowOffset::new(table_block_count, sum));
            }
            table_block_count += sums.len().div_ceil(BLOCK);
            let split = |block: [Term; BLOCK]| (block.map(|term| term.0), block.map(|term| f32::from_bits(term.1)));
            round_groups.push(RoundGroup {
                round_count: range.len(),
                terms: interleave_blocks(&sums, range.len(), (ZERO_ROW, 0)).map(split).collect(),
            });
        }
        let gene_rows = interleave_blocks(&gene_rows, round_ranges.len(), ZERO_ROW).collect();
        AtomScorer {
            channels: channel_count,
            directions,
            round_groups,
            gene_rows,
            rows_per_gene: round_ranges.len(),
            table_block_count,
        }
    }
}

/// Returns each round's weight: a logistic function of its efficiency, normalised to a mean of 1.
fn compute_efficiency_weights(efficiency: ArrayView1<f32>, params: &OmpParams) -> Vec<f64> {
    // Computed in log space, because a steep logistic function can underflow in every round.
    let log_sigmoid = |efficiency: &f32| {
        let x = params.efficiency_scale * (f64::from(*efficiency) - params.efficiency_shift);
        x.min(0.0) - libm::log1p(libm::exp(-x.abs()))
    };
    let logs: Vec<f64> = efficiency.iter().map(log_sigmoid).collect();
    let largest = logs.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<f64> = logs.iter().map(|log| libm::exp(log - largest)).collect();
    let mean = weights.iter().sum::<f64>() / weights.len() as f64;
    weights.iter().map(|weight| weight / mean).collect()
}

/// Returns the index and sign of the direction of `code`, adding it if new, or `None` for a zero vector.
fn find_or_add_direction(directions: &mut Vec<Vec<f64>>, code: ArrayView1<f32>) -> Option<(usize, f64)> {
    let norm = crate::statistics::compute_norm(code.iter());
    if norm == 0.0 {
        return None;
    }
    let unit: Vec<f64> = code.iter().map(|&value| f64::from(value) / norm).collect();
    for (index, known) in directions.iter().enumerate().take(MAX_SHARED_DIRECTIONS) {
        for sign in [1.0, -1.0] {
            if known.iter().zip(&unit).all(|(known, unit)| (sign * known - unit).abs() <= DIRECTION_TOLERANCE) {
                return Some((index, sign));
            }
        }
    }
    directions.push(unit);
    Some((directions.len() - 1, 1.0))
}

/// Returns the even split of the rounds that minimises loads and stores, which bound the kernel's throughput.
fn choose_round_groups(terms: &[Vec<Term>], round_count: usize) -> Vec<Range<usize>> {
    let split =
        |count: usize| (0..count).map(|index| index * round_count / count..(index + 1) * round_count / count).collect();
    let cost = |range: &Range<usize>| {
        let sum_count =
            if is_unweighted_round(terms, range) { 0 } else { deduplicate_sums(terms, range.clone()).0.len() };
        sum_count * ((PAIR + 1) * range.len() + 2 * PAIR) + PAIR * terms.len()
    };
    let splits = (1..round_count.min(8)).chain([round_count]).map(split);
    splits
        .min_by_key(|round_groups: &Vec<_>| round_groups.iter().map(cost).sum::<usize>())
        .expect("there is at least one round")
}

/// Tests whether `rounds` is a single round with unit weights, whose partial sums equal the projections.
fn is_unweighted_round(terms: &[Vec<Term>], rounds: &Range<usize>) -> bool {
    rounds.len() == 1 && terms.iter().all(|gene| gene[rounds.start].1 == 1f32.to_bits())
}

/// Returns the distinct partial sums over `rounds`, and each gene's index into them.
fn deduplicate_sums(terms: &[Vec<Term>], rounds: Range<usize>) -> (Vec<&[Term]>, Vec<usize>) {
    let mut sums = Vec::new();
    let mut index_of_sum = HashMap::new();
    let mut sum_of_gene = Vec::with_capacity(terms.len());
    for gene in terms {
        let sum = &gene[rounds.clone()];
        sum_of_gene.push(*index_of_sum.entry(sum).or_insert_with(|| {
            sums.push(sum);
            sums.len() - 1
        }));
    }
    (sums, sum_of_gene)
}

/// Transposes equal-length `lists` in blocks of [`BLOCK`], filling the last block with `padding`.
fn interleave_blocks<T: Copy>(
    lists: &[impl AsRef<[T]>],
    length: usize,
    padding: T,
) -> impl Iterator<Item = [T; BLOCK]> {
    lists.chunks(BLOCK).flat_map(move |block| {
        (0..length)
            .map(move |item| std::array::from_fn(|list| block.get(list).map_or(padding, |list| list.as_ref()[item])))
    })
}
