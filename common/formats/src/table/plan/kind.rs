//! What kind of measurements a table holds, whatever its format.

use serde::Serialize;

use super::distribution::Distribution;
use super::keywords::ParsedName;
use super::names::Pulse;
use super::roles::Candidate;
use crate::table::Content;

/// A cytometer has no more channels than this. A wider table that mentions antigens is one of genes.
pub const MAX_CHANNEL_COUNT: usize = 512;
const MAX_PANEL_SIZE: usize = 100;
/// The starts of the names of common fluorochromes and of numbered detectors.
const DYES: &[&str] =
    &["af", "alexa", "amcyan", "apc", "bb", "buv", "bv", "fitc", "fl", "pacific", "pe", "percp", "qdot"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TableKind {
    /// Numbers of which nothing more is known.
    Plain,
    Genes,
    /// Its columns are named after antigens, but nothing says that a cytometer measured them.
    Markers,
    Fluorescence,
    Mass,
}

impl TableKind {
    /// Returns the kind and the reason. `candidates` are the numeric columns whose roles are to be decided.
    pub fn infer(content: Content, candidates: &[Candidate]) -> (Self, &'static str) {
        let count = |test: &dyn Fn(&ParsedName) -> bool| candidates.iter().filter(|it| test(&it.name)).count();
        let is_narrow = candidates.len() <= MAX_CHANNEL_COUNT;
        let is_lanthanide =
            |name: &ParsedName| name.channel.isotope.as_ref().is_some_and(|it| (139..=176).contains(&it.mass));
        let is_dye = |name: &ParsedName| {
            let channel = &name.channel;
            let has_suffix = channel.pulse != Pulse::Unspecified || channel.is_logarithmic.is_some();
            has_suffix && name.words.iter().any(|word| DYES.contains(&word.as_str()))
        };
        let antigen_count = count(&ParsedName::names_antigen);
        let isotope_count = count(&|name| name.channel.isotope.is_some());
        if is_narrow && count(&is_lanthanide) > 0 && isotope_count >= 3.max(candidates.len() / 8) {
            (Self::Mass, "its channels are named after metal isotopes")
        } else if content == Content::Channels {
            (Self::Fluorescence, "it is an FCS file")
        } else if is_narrow && (count(&ParsedName::is_scatter) > 0 || count(&is_dye) >= 2) {
            (Self::Fluorescence, "its columns are named like a flow cytometer's channels")
        } else if content == Content::Genes {
            (Self::Genes, "it is a matrix of cells by genes")
        } else if candidates.len() <= MAX_PANEL_SIZE && antigen_count >= 2.max(candidates.len().div_ceil(5)) {
            (Self::Markers, "its columns are named after antigens")
        } else {
            (Self::Plain, "nothing identifies its measurements")
        }
    }

    /// Recognises untransformed cytometry by the `features`' values, where the names left it open.
    pub fn refine(self, features: &[&Distribution]) -> Option<(Self, &'static str)> {
        let holds_for_majority =
            |test: &dyn Fn(&Distribution) -> bool| 2 * features.iter().filter(|it| test(it)).count() > features.len();
        // Ion counts are zero, or randomised to just below it, in many events, and fractional after normalisation.
        let is_ion_count = |values: &Distribution| {
            let spans_decades =
                values.get_positive_floor().is_some_and(|floor| floor < 5.0) && values.get_max() > 100.0;
            values.get_min() >= -1.0 && values.get_fraction_up_to(0.0) >= 0.02 && !values.is_integer() && spans_decades
        };
        let is_panel = matches!(self, Self::Plain | Self::Markers) && (4..=MAX_PANEL_SIZE).contains(&features.len());
        if is_panel && holds_for_majority(&is_ion_count) && features.iter().all(|values| values.get_min() >= -1.0) {
            Some((Self::Mass, "its values are distributed like untransformed ion counts"))
        } else if self == Self::Markers && resembles_linear_intensities(features) {
            Some((Self::Fluorescence, "its antigens' values span decades above their noise"))
        } else {
            None
        }
    }

    pub fn is_cytometry(self) -> bool {
        matches!(self, Self::Fluorescence | Self::Mass)
    }
}

/// Whether at least a quarter of the `features` have both values near zero and values far above those.
pub fn resembles_linear_intensities(features: &[&Distribution]) -> bool {
    let spans_decades = |values: &&&Distribution| {
        let floor = values.estimate_noise().or(values.get_positive_floor());
        floor.is_some_and(|floor| values.get_quantile(0.99) > (20.0 * floor).max(50.0))
    };
    4 * features.iter().filter(spans_decades).count() >= features.len().max(8)
}
