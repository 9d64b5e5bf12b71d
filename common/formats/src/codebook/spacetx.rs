//! The JSON codebooks of SpaceTx and starfish.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Entry, MAX_GENES, MAX_ROUNDS, format_code};
use crate::{Error, Result};

#[derive(Deserialize)]
struct VersionedCodebook {
    mappings: Vec<Mapping>,
}

#[derive(Deserialize)]
struct Mapping {
    target: String,
    codeword: Vec<CodewordEntry>,
}

#[derive(Deserialize)]
struct CodewordEntry {
    #[serde(default)]
    r: u8,
    c: u8,
    v: Option<f64>,
}

pub fn parse_entries(file: &str, text: &str) -> Result<Vec<Entry>> {
    // The unversioned format is a top-level array of mappings.
    let parsed = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::from_str(text).map(|codebook: VersionedCodebook| codebook.mappings),
    };
    let mappings: Vec<Mapping> =
        parsed.map_err(|cause| Error::invalid(file, format!("invalid SpaceTx codebook: {cause}")))?;
    let last_round = mappings.iter().flat_map(|mapping| &mapping.codeword).map(|bit| bit.r).max();
    let rounds = 0..=last_round.unwrap_or(0).min(MAX_ROUNDS as u8);

    let mut entries = Vec::new();
    // One more than the limit is enough for the caller to reject the file.
    for Mapping { target, codeword } in mappings.into_iter().take(MAX_GENES + 1) {
        let list_channels = |round: u8| {
            let bits = codeword.iter().filter(|bit| bit.r == round && bit.v != Some(0.0));
            Vec::from_iter(bits.map(|bit| bit.c).collect::<BTreeSet<u8>>())
        };
        let code: Vec<Vec<u8>> = rounds.clone().map(list_channels).collect();
        entries.push(Entry { name: target, fallback_name: format_code(&code), code, is_control: false });
    }
    Ok(entries)
}
