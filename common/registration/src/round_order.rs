//! Detects a tile whose rounds are stored in another order than the codebook's.

use std::collections::HashMap;

/// A single abundant gene can be permuted into another gene's code by chance, so each word counts at most this often.
const MAX_WORD_MULTIPLICITY: usize = 3;
const MIN_MATCH_COUNT: usize = 24;
/// The other order must explain this many times as many words as the stored one.
const MIN_MATCH_RATIO: usize = 4;
/// Bounds the search for a large codebook whose codes resemble random words.
const MAX_STEP_COUNT: usize = 20_000;

/// Returns the stored round that each of the codebook's rounds is, if that is clearly not the stored order.
///
/// `words` and `codes` give one channel for each round.
pub fn find_round_order(words: &[Vec<u8>], codes: &[Vec<u8>]) -> Option<Vec<usize>> {
    let mut multiplicities = HashMap::new();
    let words: Vec<&[u8]> = (words.iter().map(Vec::as_slice))
        .filter(|&word| {
            *multiplicities.entry(word).and_modify(|count| *count += 1).or_insert(1) <= MAX_WORD_MULTIPLICITY
        })
        .collect();
    let mut codes: Vec<&[u8]> = codes.iter().map(Vec::as_slice).collect();
    codes.sort_unstable();
    let stored_match_count = words.iter().filter(|word| codes.binary_search(word).is_ok()).count();
    let min_count = (MIN_MATCH_RATIO * stored_match_count).max(MIN_MATCH_COUNT).max(words.len() / 3);
    let mut search = Search { round_count: words.first()?.len(), min_count, best: None, step_count: 0 };
    search.extend_order(&mut Vec::new(), &Vec::from_iter(words.iter().map(|&word| (word, codes.as_slice()))));
    search.best
}

/// A word, and the sorted codes that agree with it in the rounds that have been assigned.
type PartialMatch<'a> = (&'a [u8], &'a [&'a [u8]]);

/// A branch and bound over permutations.
struct Search {
    round_count: usize,
    /// The matches that an order needs to become the best.
    min_count: usize,
    best: Option<Vec<usize>>,
    step_count: usize,
}

impl Search {
    fn extend_order(&mut self, order: &mut Vec<usize>, matches: &[PartialMatch]) {
        self.step_count += 1;
        if matches.len() < self.min_count || self.step_count > MAX_STEP_COUNT {
            return;
        }
        let position = order.len();
        if position == self.round_count {
            (self.best, self.min_count) = (Some(order.clone()), matches.len() + 1);
        }
        for round in 0..self.round_count {
            if !order.contains(&round) {
                let narrowed = matches.iter().filter_map(|&(word, codes)| {
                    let codes = &codes[codes.partition_point(|code| code[position] < word[round])..];
                    let length = codes.partition_point(|code| code[position] == word[round]);
                    (length > 0).then_some((word, &codes[..length]))
                });
                order.push(round);
                self.extend_order(order, &Vec::from_iter(narrowed));
                order.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use spotsne_simd::random::Random;

    use super::*;

    #[test]
    fn permuted_rounds_are_found_despite_misread_words() {
        let mut random = Random::new(1, 0);
        let mut draw_words =
            |count| Vec::from_iter((0..count).map(|_| Vec::from_iter((0..7).map(|_| random.below(4) as u8))));
        let (codes, misread_words) = (draw_words(60), draw_words(50));
        let order = [3, 0, 6, 1, 2, 5, 4];
        let permute = |code: &Vec<u8>| {
            let mut word = code.clone();
            order.iter().zip(code).for_each(|(&round, &channel)| word[round] = channel);
            word
        };
        let permuted_words = [Vec::from_iter(codes.iter().map(permute)), misread_words.clone()].concat();
        assert_eq!(find_round_order(&permuted_words, &codes), Some(order.to_vec()));
        assert_eq!(find_round_order(&[codes.clone(), misread_words.clone()].concat(), &codes), None);
        assert_eq!(find_round_order(&misread_words, &codes), None);
    }
}
