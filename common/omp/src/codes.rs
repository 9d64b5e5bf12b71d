//! Codes as sequences of symbols. A symbol is a set of dyes: usually one, none for a dark round, or several.

use std::collections::HashMap;

use ndarray::{Array2, ArrayView2};

/// A view of a codebook.
#[derive(Clone, Copy, Debug)]
pub struct Codes<'a> {
    /// Indices into `dye_sets`, with shape `[code, round]`.
    pub symbols: ArrayView2<'a, u8>,
    /// The dyes of each symbol. Symbol d is dye d alone, which is nominally imaged in channel d.
    pub dye_sets: &'a [Vec<u8>],
}

impl<'a> Codes<'a> {
    /// Returns the spectrum of each symbol, the sum of its dyes' rows of `bleed`, with shape `[symbol, channel]`.
    pub fn compute_spectra(&self, bleed: ArrayView2<f32>) -> Array2<f32> {
        Array2::from_shape_fn((self.dye_sets.len(), bleed.ncols()), |(symbol, channel)| {
            self.dye_sets[symbol].iter().fold(0.0, |sum, &dye| sum + bleed[(usize::from(dye), channel)])
        })
    }

    /// Iterates over the round and channel of each image in which `code` has a dye.
    pub fn iter_images(&self, code: usize) -> impl Iterator<Item = (usize, usize)> + use<'a> {
        let Codes { symbols, dye_sets } = *self;
        (0..symbols.ncols()).flat_map(move |round| {
            dye_sets[usize::from(symbols[(code, round)])].iter().map(move |&dye| (round, usize::from(dye)))
        })
    }

    /// Returns whether any code has a dye in each image, with shape `[round, channel]`.
    pub fn find_used_images(&self, channel_count: usize) -> Array2<bool> {
        let mut is_used = Array2::from_elem((self.symbols.ncols(), channel_count), false);
        (0..self.symbols.nrows()).flat_map(|code| self.iter_images(code)).for_each(|image| is_used[image] = true);
        is_used
    }

    /// Returns the median over the codes of the number of rounds that have a dye.
    pub fn count_labelled_rounds(&self) -> usize {
        let is_labelled = |symbol: &&u8| !self.dye_sets[usize::from(**symbol)].is_empty();
        let mut counts: Vec<usize> =
            self.symbols.outer_iter().map(|code| code.iter().filter(is_labelled).count()).collect();
        counts.sort_unstable();
        counts[counts.len() / 2].max(1)
    }

    /// Returns whether each code needs the images in `is_missing`, of shape `[round, channel]`, to be distinguished
    /// from another code or from the background.
    pub fn find_ambiguous_codes(&self, is_missing: ArrayView2<bool>) -> Vec<bool> {
        let none_missing = Array2::from_elem(is_missing.dim(), false);
        let keys: Vec<_> = (0..self.symbols.nrows())
            .map(|code| {
                (self.list_varying_images(code, is_missing), self.list_varying_images(code, none_missing.view()))
            })
            .collect();
        let mut groups = HashMap::new();
        for (observed, complete) in &keys {
            let (first, is_mixed) = groups.entry(observed).or_insert((complete, false));
            *is_mixed |= *first != complete;
        }
        keys.iter()
            .map(|(observed, complete)| !complete.is_empty() && (observed.is_empty() || groups[observed].1))
            .collect()
    }

    /// Lists the observed images of `code`, without the channels that background subtraction cancels.
    fn list_varying_images(&self, code: usize, is_missing: ArrayView2<bool>) -> Vec<(usize, usize)> {
        let images: Vec<_> = self.iter_images(code).filter(|&image| !is_missing[image]).collect();
        let is_varying = |&(_, channel): &(usize, usize)| {
            let observed_count = is_missing.column(channel).iter().filter(|&&is_missing| !is_missing).count();
            observed_count < 2 || images.iter().filter(|image| image.1 == channel).count() < observed_count
        };
        images.iter().copied().filter(is_varying).collect()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn missing_round_makes_equal_and_constant_remainders_ambiguous() {
        let symbols = array![[0, 1, 2], [0, 2, 2], [1, 0, 1], [2, 1, 0], [2, 1, 0], [0, 0, 0]];
        let codes = Codes { symbols: symbols.view(), dye_sets: &[vec![0], vec![1], vec![2]] };
        let mut is_missing = Array2::from_elem((3, 3), false);
        is_missing[(1, 1)] = true;
        assert_eq!(codes.find_ambiguous_codes(is_missing.view()), [false; 6]);
        is_missing.row_mut(1).fill(true);
        assert_eq!(codes.find_ambiguous_codes(is_missing.view()), [true, true, true, false, false, false]);
    }
}
