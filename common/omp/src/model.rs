//! The forward model of a tile: codes, efficiencies, spectra and missing images.

use ndarray::{Array2, Array3, ArrayView2, s};

use crate::agreement::SymbolTable;
use crate::{Dictionary, OmpParams, ValidationError, statistics};

/// The codes of an experiment, as symbols and as a dictionary of bled codes.
#[derive(Debug)]
pub struct Model {
    /// Row indices of `bleed`, with shape `[gene, round]`.
    pub(crate) dyes: Array2<u8>,
    /// Shape `[gene, round]`.
    pub(crate) efficiency: Array2<f32>,
    /// Shape `[symbol, channel]`.
    pub(crate) bleed: Array2<f32>,
    /// The brightest channel of each `[round, symbol]`, or `None` if the symbol is dark or that image is missing.
    primary_channels: Array2<Option<usize>>,
    /// The minimum over the codes of the number of rounds with a primary channel.
    pub(crate) min_labelled_round_count: usize,
    pub(crate) symbol_table: SymbolTable,
    pub(crate) dictionary: Dictionary,
}

impl Model {
    /// Builds the dictionary. Each entry of `dyes` indexes a row of `bleed`, which is the spectrum of a symbol.
    ///
    /// `missing_indices` are the indices, within a colour, of the images that have no data.
    pub fn new(
        dyes: Array2<u8>,
        efficiency: Array2<f32>,
        bleed: Array2<f32>,
        missing_indices: &[usize],
        params: OmpParams,
    ) -> Result<Model, ValidationError> {
        if efficiency.dim() != dyes.dim() {
            return Err(ValidationError::EfficiencyShape { actual: efficiency.dim(), expected: dyes.dim() });
        }
        let (round_count, (symbol_count, channel_count)) = (dyes.ncols(), bleed.dim());
        let is_missing = |round: usize, channel: usize| missing_indices.contains(&(round * channel_count + channel));
        let primary_channels = Array2::from_shape_fn((round_count, symbol_count), |(round, symbol)| {
            let spectrum = bleed.row(symbol);
            let brightest = (0..channel_count).max_by(|&a, &b| spectrum[a].total_cmp(&spectrum[b]));
            brightest.filter(|&channel| spectrum[channel] > 0.0 && !is_missing(round, channel))
        });
        let spectra = Array3::from_shape_fn((round_count, symbol_count, channel_count), |(round, symbol, channel)| {
            let is_observed = primary_channels[(round, symbol)].is_some() && !is_missing(round, channel);
            if is_observed { bleed[(symbol, channel)] } else { 0.0 }
        });
        let labelled_round_counts = dyes.outer_iter().map(|code| {
            code.indexed_iter().filter(|&(round, &dye)| primary_channels[(round, usize::from(dye))].is_some()).count()
        });
        let min_labelled_round_count = labelled_round_counts.filter(|&count| count > 0).min().unwrap_or(round_count);

        let mut codes = compute_bled_codes(dyes.view(), efficiency.view(), bleed.view());
        for index in missing_indices {
            codes.slice_mut(s![.., index / channel_count, index % channel_count]).fill(0.0);
        }
        let dictionary = Dictionary::new(codes.view(), efficiency.view(), params)?.with_missing_values(missing_indices);
        let symbol_table = SymbolTable::new(spectra, dyes.view());
        Ok(Model { dyes, efficiency, bleed, primary_channels, min_labelled_round_count, symbol_table, dictionary })
    }

    pub fn dictionary(&self) -> &Dictionary {
        &self.dictionary
    }

    /// Returns the index, within a colour, of the primary channel of `gene` in `round`.
    pub(crate) fn get_dye_index(&self, gene: usize, round: usize) -> Option<usize> {
        let channel = self.primary_channels[(round, usize::from(self.dyes[(gene, round)]))]?;
        Some(round * self.dictionary.channel_count + channel)
    }

    /// Iterates over [`Self::get_dye_index`] for the rounds in which `gene` has a primary channel.
    pub(crate) fn iter_dye_indices(&self, gene: usize) -> impl Iterator<Item = usize> {
        (0..self.dyes.ncols()).filter_map(move |round| self.get_dye_index(gene, round))
    }
}

/// Returns the bled codes `a[g, r, c] ∝ efficiency[g, r] · bleed[dyes[g, r], c]`, each normalised to unit length.
pub fn compute_bled_codes(dyes: ArrayView2<u8>, efficiency: ArrayView2<f32>, bleed: ArrayView2<f32>) -> Array3<f32> {
    let mut codes = Array3::from_shape_fn((dyes.nrows(), dyes.ncols(), bleed.ncols()), |(gene, round, channel)| {
        efficiency[(gene, round)] * bleed[(usize::from(dyes[(gene, round)]), channel)]
    });
    for mut code in codes.outer_iter_mut() {
        let norm = statistics::compute_norm(code.iter());
        if norm > 0.0 {
            code.mapv_inplace(|value| (f64::from(value) / norm) as f32);
        }
    }
    codes
}
