//! Codebooks: the dyes of each gene in each round.

mod controls;
mod spacetx;
mod symbols;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use spotsne_core::Source;

pub use self::symbols::format_code;
use crate::phrases::format_name_notice;
use crate::text::read_text;
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 64 << 20;
pub const MAX_GENES: usize = 30_000;
pub const MAX_ROUNDS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Codebook {
    /// Unique and non-empty.
    pub gene_names: Vec<String>,
    pub round_count: usize,
    /// Indices into `dye_sets` in row-major order, with shape `[gene, round]`.
    pub dyes: Vec<u8>,
    /// The channels of each symbol. Symbol d is channel d alone; dark rounds and sets of channels follow those.
    pub dye_sets: Vec<Vec<u8>>,
    /// Whether each gene is a negative control. At least one is not.
    pub is_control: Vec<bool>,
    /// Warnings for the user about renamed, dropped or uncallable genes.
    pub notices: Vec<String>,
}

/// One gene as parsed, before its name is normalised.
struct Entry {
    name: String,
    /// Used if `name` is blank.
    fallback_name: String,
    /// The channels of each round, in ascending order.
    code: Vec<Vec<u8>>,
    is_control: bool,
}

impl Codebook {
    /// Parses a delimited table of names and codes, or SpaceTx JSON. `bases` maps channel indices to letters.
    pub fn read_source(source: &dyn Source, bases: Option<&str>) -> Result<Codebook> {
        let file = source.name();
        let text = read_text(source, MAX_FILE_BYTES)?;
        let mut notices = Vec::new();
        let is_json = text.trim_start().starts_with(['{', '[']);
        let entries = if is_json {
            spacetx::parse_entries(file, &text)?
        } else {
            table::parse_entries(file, &text, bases, &mut notices)?
        };
        let round_count = entries.first().ok_or_else(|| Error::invalid(file, "the codebook has no genes"))?.code.len();
        if round_count < 2 {
            let reason = "a gene is separable from the background only if its colour varies between rounds";
            return Err(Error::invalid(
                file,
                format!("codes must have at least 2 rounds, got {round_count}: {reason}"),
            ));
        }
        if entries.len() > MAX_GENES || round_count > MAX_ROUNDS {
            let limits = format!("at most {MAX_GENES} genes and {MAX_ROUNDS} rounds");
            let excess = if round_count > MAX_ROUNDS { "rounds" } else { "genes" };
            return Err(Error::invalid(file, format!("a codebook must have {limits}, got more {excess}")));
        }
        let mut entries = make_names_unique(entries, &mut notices);
        entries.iter_mut().for_each(|entry| symbols::remove_constant_dyes(&mut entry.code));
        report_uncallable_genes(&entries, &mut notices);
        let (dye_sets, dyes) = symbols::encode_symbols(file, &entries)?;
        let is_control: Vec<bool> =
            entries.iter().map(|entry| entry.is_control || controls::is_control_name(&entry.name)).collect();
        if !is_control.contains(&false) {
            return Err(Error::invalid(file, "the codebook has only negative controls, and no genes"));
        }
        let gene_names = entries.into_iter().map(|entry| entry.name).collect();
        Ok(Codebook { gene_names, round_count, dyes, dye_sets, is_control, notices })
    }

    /// Returns the highest channel that any code uses, and the first gene that uses it.
    pub fn find_max_channel(&self) -> (usize, &str) {
        let channels = self.dyes.iter().map(|&symbol| self.dye_sets[usize::from(symbol)].last());
        let (index, channel) = channels.enumerate().rev().max_by_key(|&(_, channel)| channel).unwrap_or_default();
        (channel.map_or(0, |&channel| channel.into()), &self.gene_names[index / self.round_count])
    }

    pub fn get_code(&self, gene: usize) -> &[u8] {
        &self.dyes[gene * self.round_count..][..self.round_count]
    }
}

fn make_names_unique(mut entries: Vec<Entry>, notices: &mut Vec<String>) -> Vec<Entry> {
    let (mut blank, mut duplicates, mut renamed) = (Vec::new(), Vec::new(), Vec::new());
    let clean = |name: &str| {
        let visible = name.replace(['\u{feff}', '\u{200b}'], "").replace(char::is_control, " ");
        visible.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    for entry in &mut entries {
        entry.name = clean(&entry.name);
        if entry.name.is_empty() {
            entry.name = clean(&entry.fallback_name);
            blank.push(entry.name.clone());
        }
    }
    let mut seen = HashSet::new();
    entries.retain(|entry| {
        let is_new = seen.insert((entry.name.clone(), entry.code.clone()));
        duplicates.extend((!is_new).then(|| entry.name.clone()));
        is_new
    });
    let input_names: HashSet<String> = entries.iter().map(|entry| entry.name.clone()).collect();
    let mut name_counts: HashMap<String, usize> = HashMap::new();
    for entry in &mut entries {
        let count = name_counts.entry(entry.name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            while input_names.contains(&format!("{}_{count}", entry.name)) {
                *count += 1;
            }
            entry.name = format!("{}_{count}", entry.name);
            renamed.push(entry.name.clone());
        }
    }
    notices.extend(format_name_notice("codes with no gene name go by their id or code", &blank));
    notices.extend(format_name_notice("genes listed twice with the same code are used once", &duplicates));
    notices.extend(format_name_notice("further codes of a repeated name are counted apart", &renamed));
    entries
}

fn report_uncallable_genes(entries: &[Entry], notices: &mut Vec<String>) {
    let (mut constant, mut shadowed) = (Vec::new(), Vec::new());
    let mut first_name_by_code = HashMap::new();
    for Entry { name, code, .. } in entries {
        if code.iter().all(|dyes| *dyes == code[0]) {
            constant.push(name.clone());
        }
        let first_name = *first_name_by_code.entry(code).or_insert(name);
        if first_name != name {
            shadowed.push(format!("{name} as {first_name}"));
        }
    }
    notices.extend(describe_uncallable_genes(&constant, &shadowed));
}

/// Returns notices about genes that can never be called. Each item of `shadowed` has the form "A as B".
pub fn describe_uncallable_genes(constant: &[String], shadowed: &[String]) -> impl Iterator<Item = String> + use<> {
    let constant =
        format_name_notice("codes that are the same in every round look like background and cannot be found", constant);
    constant.into_iter().chain(format_name_notice("genes that share a code are called as the first of them", shadowed))
}
