//! Treats blank images as missing data, and finds the genes that cannot be identified without them.

use std::collections::{BTreeMap, BTreeSet};

use ndarray::Array2;
use spotsne_core::{Error, Result};
use spotsne_formats::phrases::{format_list, shorten_name};

use super::state::DecodeState;

/// A tile in which a larger fraction of the genes is ambiguous is unusable.
const MAX_AMBIGUOUS_FRACTION: f64 = 0.1;

impl DecodeState {
    /// Returns the indices, within a colour, of a tile's blank images.
    pub fn list_missing_indices(&self, tile_index: usize) -> Vec<usize> {
        let images = self.blank_images.iter().filter(|image| image.0 == tile_index);
        self.select_missing_indices(images.map(|&(_, round, channel)| (round, channel)).collect())
    }

    /// An image in which no gene has a dye is correctly blank, and so is a whole tile without tissue.
    fn select_missing_indices(&self, mut images: BTreeSet<(usize, usize)>) -> Vec<usize> {
        if images.is_empty() {
            return Vec::new();
        }
        let is_used = self.view_genes().find_used_images(self.shape.channel_count);
        images.retain(|&image| is_used[image]);
        if images.len() == is_used.iter().filter(|&&is_used| is_used).count() {
            images.clear();
        }
        images.into_iter().map(|(round, channel)| round * self.shape.channel_count + channel).collect()
    }

    /// Returns, in ascending order, the genes that equal another gene or the background without `missing_indices`.
    pub fn list_ambiguous_genes(&self, missing_indices: &[usize]) -> Vec<usize> {
        if missing_indices.is_empty() {
            return Vec::new();
        }
        let is_missing =
            Array2::from_shape_fn((self.shape.round_count, self.shape.channel_count), |(round, channel)| {
                missing_indices.contains(&(round * self.shape.channel_count + channel))
            });
        let is_ambiguous = self.view_genes().find_ambiguous_codes(is_missing.view());
        (0..is_ambiguous.len()).filter(|&gene| is_ambiguous[gene]).collect()
    }

    /// Returns notices that name the genes that are not called in some tiles. Fails if most tiles are unusable.
    pub fn validate_blank_images(&self) -> Result<Vec<String>> {
        const MAX_NOTICES: usize = 5;
        let mut images_by_tile = BTreeMap::<_, BTreeSet<_>>::new();
        for &(tile_index, round, channel) in &self.blank_images {
            images_by_tile.entry(tile_index).or_default().insert((round, channel));
        }
        let mut tiles_by_indices = BTreeMap::<_, Vec<_>>::new();
        for (tile_index, images) in images_by_tile {
            tiles_by_indices.entry(self.select_missing_indices(images)).or_default().push(tile_index);
        }
        let mut groups = Vec::from_iter(tiles_by_indices);
        groups.sort_by_key(|(_, tiles)| std::cmp::Reverse(tiles.len()));

        let (names, mut notices, mut unusable_count) = (&self.experiment.gene_names, Vec::new(), 0);
        for (indices, tiles) in groups {
            let genes = self.list_ambiguous_genes(&indices);
            if genes.is_empty() {
                continue;
            }
            let rounds: BTreeSet<usize> = indices.iter().map(|index| index / self.shape.channel_count).collect();
            let problem = format!(
                "without the blank images of round {} in tile {} (counting from 0), {} of {} genes have ambiguous codes",
                format_list(rounds.iter().map(usize::to_string), 10),
                format_list(tiles.iter().map(usize::to_string), 10),
                genes.len(),
                names.len(),
            );
            let gene_list = format_list(genes.iter().map(|&gene| shorten_name(&names[gene])), 10);
            if genes.len() as f64 > MAX_AMBIGUOUS_FRACTION * names.len() as f64 {
                unusable_count += tiles.len();
            }
            if 2 * unusable_count > self.tile_count() {
                return Err(Error::bad_input(format!("{problem}: {gene_list}"))
                    .with_hint("image the round again, or omit it from the codes and with `use_rounds`"));
            }
            notices.push(format!("{problem}, and are not called there: {gene_list}"));
        }
        if notices.len() > MAX_NOTICES {
            let omitted_count = notices.split_off(MAX_NOTICES).len();
            notices.push(format!("{omitted_count} more sets of blank images leave genes ambiguous and uncalled"));
        }
        Ok(notices)
    }
}
