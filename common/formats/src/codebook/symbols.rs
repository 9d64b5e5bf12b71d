//! Encodes the set of dyes in each round of a code as one symbol.

use std::collections::{BTreeSet, HashMap};

use super::Entry;
use crate::{Error, Result};

const MAX_SYMBOLS: usize = u8::MAX as usize;
/// Marks a round without a dye.
pub const DARK_LETTER: char = '-';

/// Removes the dyes that are in every round of a code that has others too, since they are part of its background.
pub fn remove_constant_dyes(code: &mut [Vec<u8>]) {
    if code.iter().any(|dyes| *dyes != code[0]) {
        let constant: Vec<u8> =
            code[0].iter().copied().filter(|dye| code.iter().all(|dyes| dyes.contains(dye))).collect();
        code.iter_mut().for_each(|dyes| dyes.retain(|dye| !constant.contains(dye)));
    }
}

/// Returns the dyes of each symbol, and the symbols of `entries` in row-major order. Symbol d is the single dye d.
pub fn encode_symbols(file: &str, entries: &[Entry]) -> Result<(Vec<Vec<u8>>, Vec<u8>)> {
    let rounds = || entries.iter().flat_map(|entry| &entry.code);
    let max_dye = *rounds().flatten().max().ok_or_else(|| Error::invalid(file, "no code has a dye"))?;
    let other_sets: BTreeSet<&Vec<u8>> = rounds().filter(|dyes| dyes.len() != 1).collect();
    let dye_sets: Vec<Vec<u8>> = (0..=max_dye).map(|dye| vec![dye]).chain(other_sets.into_iter().cloned()).collect();
    if dye_sets.len() > MAX_SYMBOLS {
        let problem =
            format!("codes must use at most {MAX_SYMBOLS} channels and sets of channels, got {}", dye_sets.len());
        return Err(Error::invalid(file, problem));
    }
    let symbols: HashMap<&Vec<u8>, u8> = dye_sets.iter().zip(0..=u8::MAX).collect();
    let encoded = rounds().map(|dyes| symbols[dyes]).collect();
    Ok((dye_sets, encoded))
}

/// Formats a code as channel indices, such as `01-[0+2]` with a dark round and a round of two channels.
pub fn format_code<'a>(code: impl IntoIterator<Item = &'a Vec<u8>>) -> String {
    let format_round = |dyes: &Vec<u8>| match dyes[..] {
        [] => DARK_LETTER.to_string(),
        [dye @ 0..10] => dye.to_string(),
        _ => format!("[{}]", dyes.iter().map(u8::to_string).collect::<Vec<_>>().join("+")),
    };
    code.into_iter().map(format_round).collect()
}
