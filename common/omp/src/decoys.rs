//! Decoy codes, which no gene has, for the target-decoy estimate of the false discovery rate.

use std::collections::{BTreeSet, HashSet};

use ndarray::{Array2, ArrayView2};
use spotsne_simd::random::Random;

/// Bound on the draws per requested decoy, since the codes with a given number of dark rounds may run out.
const MAX_DRAWS_PER_DECOY: usize = 100;
/// Bounds on the unused codes that are compared for one decoy, and on the comparisons of two codes in all.
const MAX_ALTERNATIVES: usize = 256;
const MAX_COMPARISONS: usize = 1 << 20;
/// The number of genes from which the codebook's typical distance is estimated.
const DISTANCE_SAMPLE_SIZE: usize = 31;

/// Draws up to `count` distinct, unused, non-constant codes over the symbols in `genes`, with shape `[decoy, round]`.
///
/// Decoys must attract false calls as often as genes do. So each has as many rounds of `dark_symbol` as a random gene,
/// and is as far from the nearest gene as a gene typically is, or else is the farthest of several alternatives.
pub fn draw_decoys(genes: ArrayView2<u8>, dark_symbol: Option<u8>, count: usize, seed: u64) -> Array2<u8> {
    let (gene_count, round_count) = genes.dim();
    let gene_codes: Vec<Vec<u8>> = genes.outer_iter().map(|code| code.to_vec()).collect();
    let mut used: HashSet<Vec<u8>> = gene_codes.iter().cloned().collect();
    let mut symbols = Vec::from_iter(genes.iter().copied().collect::<BTreeSet<u8>>());
    used.extend(symbols.iter().map(|&symbol| vec![symbol; round_count]));
    let unused_count = symbols.len().saturating_pow(round_count as u32).saturating_sub(used.len());
    let count = count.min(unused_count);
    let max_draw_count = MAX_DRAWS_PER_DECOY * (count + used.len());
    symbols.retain(|&symbol| Some(symbol) != dark_symbol);

    let mut random = Random::new(seed, 0);
    let mut draw_code = || {
        let mut code: Vec<u8> =
            (0..round_count).map(|_| symbols[random.below(symbols.len() as u64) as usize]).collect();
        if let Some(dark_symbol) = dark_symbol {
            let template = &gene_codes[random.below(gene_count as u64) as usize];
            code[..template.iter().filter(|&&symbol| symbol == dark_symbol).count()].fill(dark_symbol);
            (1..round_count).for_each(|round| code.swap(round, random.below(round as u64 + 1) as usize));
        }
        code
    };
    let alternative_count = (MAX_COMPARISONS / (count * gene_count).max(1)).clamp(1, MAX_ALTERNATIVES);
    let target_distance = estimate_typical_distance(&gene_codes);
    let mut decoys = Vec::with_capacity(count * round_count);
    for _ in 0..count {
        let mut alternatives = (0..max_draw_count).map(|_| draw_code()).filter(|code| !used.contains(code));
        let Some(mut decoy) = alternatives.next() else { break };
        let mut distance =
            if alternative_count > 1 { compute_min_distance(&decoy, &gene_codes) } else { target_distance };
        for _ in 1..alternative_count {
            let Some(code) = (distance < target_distance).then(|| alternatives.next()).flatten() else { break };
            let code_distance = compute_min_distance(&code, &gene_codes);
            if code_distance > distance {
                (decoy, distance) = (code, code_distance);
            }
        }
        decoys.extend(&decoy);
        used.insert(decoy);
    }
    Array2::from_shape_vec((decoys.len() / round_count, round_count), decoys).expect("each code has every round")
}

/// Returns the median Hamming distance from a gene to the nearest other code.
fn estimate_typical_distance(genes: &[Vec<u8>]) -> usize {
    let sample = genes.iter().step_by(genes.len().div_ceil(DISTANCE_SAMPLE_SIZE));
    let mut distances: Vec<usize> = sample.map(|code| compute_min_distance(code, genes)).collect();
    distances.sort_unstable();
    distances[distances.len() / 2]
}

/// Returns the minimum non-zero Hamming distance from `code` to `genes`, or 1 if there is none.
fn compute_min_distance(code: &[u8], genes: &[Vec<u8>]) -> usize {
    let distances = genes.iter().map(|gene| gene.iter().zip(code).filter(|(left, right)| left != right).count());
    distances.filter(|&distance| distance > 0).min().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn decoys_are_limited_to_unused_codes() {
        let decoys = draw_decoys(array![[0, 0, 1], [0, 1, 0], [1, 1, 1], [1, 0, 0]].view(), None, 10, 1);
        let mut codes: Vec<_> = decoys.outer_iter().map(|code| code.to_vec()).collect();
        codes.sort();
        assert_eq!(codes, [[0, 1, 1], [1, 0, 1], [1, 1, 0]]);
    }

    #[test]
    fn decoys_are_as_far_from_genes_as_genes_are() {
        let genes = [[0, 0, 1, 1, 2], [1, 1, 0, 2, 2]];
        let decoys = draw_decoys(ndarray::arr2(&genes).view(), None, 8, 1);
        assert_eq!(decoys.nrows(), 8);
        assert!(
            decoys.outer_iter().all(|decoy| genes.iter().all(|gene| decoy
                .iter()
                .zip(gene)
                .filter(|(a, b)| a != b)
                .count()
                >= 4))
        );
    }

    #[test]
    fn decoys_have_as_many_dark_rounds_as_genes() {
        let decoys = draw_decoys(array![[0, 2, 2, 1], [2, 1, 1, 2]].view(), Some(2), 100, 1);
        assert_eq!(decoys.nrows(), 6 * 4 - 2);
        assert!(decoys.outer_iter().all(|code| code.iter().filter(|&&symbol| symbol == 2).count() == 2));
    }
}
