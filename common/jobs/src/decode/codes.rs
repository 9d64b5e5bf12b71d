//! The codes that are decoded: the genes, then the codebook's negative controls, then random decoys.

use std::collections::HashSet;

use spotsne_core::{Error, Result};
use spotsne_formats::codebook::{Codebook, format_code};
use spotsne_formats::phrases::format_name_notice;
use spotsne_omp::{draw_decoys, validate_sizes};

use super::state::view_matrix;

/// The default number of decoys is half that of the genes, but at least this, so that one decoy has little weight.
const MIN_DEFAULT_DECOYS: usize = 16;

pub struct CodeTable {
    pub gene_names: Vec<String>,
    /// The index of each gene in the codebook.
    pub codebook_indices: Vec<usize>,
    /// The controls, and then the random decoys.
    pub decoy_names: Vec<String>,
    pub decoy_codes: Vec<String>,
    pub control_count: usize,
    /// `[code, round]`
    pub symbols: Vec<u8>,
}

impl CodeTable {
    /// `decoy_count` is the requested number of random decoys. The `original` method decodes controls as genes.
    pub fn new(
        codebook: &Codebook,
        channel_count: usize,
        decoy_count: Option<u32>,
        original: bool,
        seed: u64,
    ) -> Result<Self> {
        let Codebook { gene_names: names, round_count, dye_sets, .. } = codebook;
        let (controls, genes): (Vec<usize>, Vec<usize>) =
            (0..names.len()).partition(|&index| codebook.is_control[index] && !original);
        let default_count =
            if original { 0 } else { (genes.len() / 2).max(MIN_DEFAULT_DECOYS).saturating_sub(controls.len()) };
        let requested_count = decoy_count.map_or(default_count, |count| count as usize);
        validate_sizes(names.len() + requested_count, *round_count, channel_count).map_err(Error::bad_input)?;

        let dark_symbol = dye_sets.iter().position(Vec::is_empty).map(|symbol| symbol as u8);
        let decoys = draw_decoys(view_matrix(&codebook.dyes, *round_count), dark_symbol, requested_count, seed);
        let codes = genes.iter().chain(&controls).flat_map(|&index| codebook.get_code(index));
        let symbols: Vec<u8> = codes.chain(&decoys).copied().collect();
        let format_symbols = |code: &[u8]| format_code(code.iter().map(|&symbol| &dye_sets[usize::from(symbol)]));
        let select_names = |indices: &[usize]| indices.iter().map(|&index| names[index].clone()).collect::<Vec<_>>();
        Ok(CodeTable {
            gene_names: select_names(&genes),
            decoy_names: [select_names(&controls), generate_decoy_names(names, decoys.nrows())].concat(),
            decoy_codes: symbols.chunks(*round_count).skip(genes.len()).map(format_symbols).collect(),
            control_count: controls.len(),
            codebook_indices: genes,
            symbols,
        })
    }

    pub fn describe_controls(&self) -> Option<String> {
        let description = "negative controls estimate the false calls, and are not in spots.csv";
        format_name_notice(description, &self.decoy_names[..self.control_count])
    }
}

fn generate_decoy_names(used_names: &[String], count: usize) -> Vec<String> {
    let used_names: HashSet<&String> = used_names.iter().collect();
    (1..).map(|number| format!("decoy_{number}")).filter(|name| !used_names.contains(name)).take(count).collect()
}
