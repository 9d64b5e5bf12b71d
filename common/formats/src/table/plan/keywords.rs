//! What a column's name says about its role.

use super::names::{ChannelName, Pulse, contains_antigen, contains_any, normalise_name, split_words};
use crate::table::{Column, Role};

/// Integers under these names identify a row.
const INDEX_NAMES: &[&str] =
    &["", "barcode", "cell", "event", "frame", "id", "idx", "index", "indexlevel0", "object", "row", "unnamed0"];
/// Integers under these names say which class a row belongs to.
const CATEGORY_NAMES: &[&str] = &[
    "batch",
    "category",
    "celltype",
    "class",
    "condition",
    "donor",
    "file",
    "fov",
    "gate",
    "gates",
    "group",
    "image",
    "individual",
    "label",
    "labels",
    "patient",
    "plate",
    "population",
    "region",
    "replicate",
    "roi",
    "sample",
    "slide",
    "subject",
    "target",
    "tile",
    "timepoint",
    "well",
];
/// After one of the names above, these say the same.
const NUMBER_WORDS: &[&str] = &["code", "idx", "index", "no", "nr", "num", "number"];
/// Parts of the names of cluster assignments.
const CLUSTERING_METHODS: &[&str] =
    &["cluster", "flowsom", "kmeans", "leiden", "louvain", "phenograph", "snnres", "xshift"];
const EMBEDDING_METHODS: &[&str] =
    &["bhsne", "diffmap", "embedsom", "hsne", "pacmap", "phate", "trimap", "tsne", "umap", "visne"];
const TIME_NAMES: &[&str] =
    &["time", "times", "timestamp", "timems", "timesec", "timeseconds", "acquisitiontime", "elapsedtime"];
const SCATTER_DETECTORS: &[&str] =
    &["fsc", "ssc", "bsc", "vssc", "bssc", "rssc", "fs", "ss", "ev", "forward", "side", "scatter"];
const POSITION_WORDS: &[&str] = &[
    "cell",
    "center",
    "centre",
    "coord",
    "coordinate",
    "global",
    "local",
    "location",
    "max",
    "min",
    "pixel",
    "pos",
    "position",
    "px",
    "spatial",
    "tile",
    "um",
    "µm",
];
const MORPHOLOGY_WORDS: &[&str] = &[
    "area",
    "axis",
    "circularity",
    "diameter",
    "eccentricity",
    "extent",
    "orientation",
    "perimeter",
    "size",
    "solidity",
    "volume",
];
/// The starts of the names of the quality metrics of scanpy, Seurat and mass cytometers.
const QUALITY_METRICS: &[&str] =
    &["eventlength", "ncount", "nfeature", "ngenes", "pctcounts", "percentmito", "percentmt", "totalcounts"];
/// Words in the names of an instrument's own parameters.
const INSTRUMENT_WORDS: &[&str] = &[
    "amplitude",
    "beaddist",
    "center",
    "count",
    "doublet",
    "drop",
    "event",
    "events",
    "file",
    "gate",
    "gates",
    "hdr",
    "index",
    "length",
    "mahalanobis",
    "offset",
    "pulse",
    "residual",
    "sample",
    "saturated",
    "separation",
    "sort",
    "trigger",
    "width",
];
const VIABILITY_WORDS: &[&str] = &[
    "aad",
    "cisplatin",
    "dead",
    "fvd",
    "fvs",
    "ghost",
    "ld",
    "live",
    "livedead",
    "via",
    "viab",
    "viability",
    "zombie",
];
/// In mass cytometry, words for the channels that serve to gate and debarcode.
const NON_ANTIBODY_WORDS: &[&str] =
    &["background", "barcode", "bc", "bckg", "bead", "beads", "blank", "dna", "empty", "eq", "intercalator", "mcb"];

/// A column's name, in the forms that the rules compare.
pub struct ParsedName {
    pub normalised: String,
    pub words: Vec<String>,
    pub marker_words: Vec<String>,
    pub channel: ChannelName,
}

impl ParsedName {
    pub fn new(column: &Column) -> Self {
        let channel = ChannelName::parse(column);
        let (words, marker_words) = (split_words(&column.name), split_words(&channel.marker));
        Self { normalised: normalise_name(&column.name), words, marker_words, channel }
    }

    /// The role that the name gives a column of integers.
    pub fn find_identifier_role(&self) -> Option<Role> {
        let find_role = |name: &str| {
            let role = INDEX_NAMES.contains(&name).then_some(Role::Index);
            role.or(CATEGORY_NAMES.contains(&name).then_some(Role::Category))
        };
        let words: Vec<_> = self.words.iter().map(String::as_str).collect();
        find_role(&self.normalised).or_else(|| match words[..] {
            _ if self.names_clustering() => Some(Role::Category),
            [.., noun, "id"] => find_role(noun).or(Some(Role::Index)),
            [.., noun, last] if NUMBER_WORDS.contains(&last) => find_role(noun),
            [.., "label" | "class" | "batch"] => Some(Role::Category),
            ["source", noun] => find_role(noun),
            _ => {
                let suffixes = NUMBER_WORDS.iter().chain(&["id"]);
                suffixes
                    .filter_map(|suffix| self.normalised.strip_suffix(suffix))
                    .filter(|noun| !noun.is_empty())
                    .find_map(find_role)
            }
        })
    }

    pub fn names_clustering(&self) -> bool {
        CLUSTERING_METHODS.iter().any(|method| self.normalised.contains(method))
            && !self.normalised.contains("clusterin")
    }

    /// Whether it has a method's name at the start of a word, and an axis, as `tSNE_X` and `X_umap-1` do.
    pub fn names_embedding(&self) -> bool {
        let has_axis = self
            .words
            .iter()
            .skip(1)
            .any(|word| ["x", "y", "z"].contains(&word.as_str()) || word.parse::<u8>().is_ok());
        let names_method = |start: usize| {
            let rest = self.words[start..].concat();
            let rest = rest.strip_prefix("op").or(rest.strip_prefix("fi")).unwrap_or(&rest);
            EMBEDDING_METHODS.iter().any(|method| rest.starts_with(method))
        };
        let ends_in_axis =
            self.normalised.strip_suffix(['x', 'y', 'z']).is_some_and(|it| EMBEDDING_METHODS.contains(&it));
        (has_axis || ends_in_axis) && (0..self.words.len()).any(names_method)
    }

    /// The number of a principal component, as in `PC_1` or `X_pca1`.
    pub fn find_component_number(&self) -> Option<u32> {
        ["xpca", "pca", "pc"].iter().find_map(|prefix| self.normalised.strip_prefix(prefix)?.parse().ok())
    }

    pub fn is_time(&self) -> bool {
        TIME_NAMES.contains(&self.normalised.as_str())
    }

    pub fn mentions_time(&self) -> bool {
        contains_any(&self.words, &["time", "timestamp", "clock", "elapsed", "tlsw", "tmsw"])
    }

    /// Whether it is a name that only a cytometer's scatter channel has. SS18 and SSC4D are genes.
    pub fn is_scatter(&self) -> bool {
        let channel = &self.channel;
        let has_suffix = channel.pulse != Pulse::Unspecified || channel.is_logarithmic.is_some();
        ["fsc", "ssc"].contains(&channel.detector.as_str())
            || has_suffix && ["fs", "ss"].contains(&channel.detector.as_str())
    }

    pub fn mentions_scatter(&self) -> bool {
        let marker_start = &self.marker_words[..self.marker_words.len().min(1)];
        self.is_scatter()
            || contains_any(&self.words, SCATTER_DETECTORS)
            || contains_any(marker_start, SCATTER_DETECTORS)
            || self.normalised.contains("lightloss")
    }

    /// Whether it is `x`, `y` or `z`, which name ordinary features too.
    pub fn is_bare_axis(&self) -> bool {
        ["x", "y", "z"].contains(&self.normalised.as_str())
    }

    pub fn names_position(&self) -> bool {
        let has_axis = contains_any(&self.words, &["x", "y", "z"]);
        let remainder = self.normalised.strip_prefix(['x', 'y', 'z']).or(self.normalised.strip_suffix(['x', 'y', 'z']));
        self.normalised.contains("centroid")
            || has_axis && contains_any(&self.words, POSITION_WORDS)
            || remainder.is_some_and(|word| POSITION_WORDS.contains(&word))
    }

    /// `Cell: Area` is a size, but `FL1 Area` is a pulse.
    pub fn names_morphology(&self, is_cytometry: bool) -> bool {
        let names_compartment = contains_any(&self.words, &["cell", "cytoplasm", "nuclear", "nucleus", "object"]);
        let is_pulse = is_cytometry && self.channel.pulse == Pulse::Area && !names_compartment;
        contains_any(&self.words, MORPHOLOGY_WORDS) && !is_pulse
    }

    pub fn names_quality_metric(&self) -> bool {
        QUALITY_METRICS.iter().any(|metric| self.normalised.starts_with(metric))
    }

    /// A pulse's width is judged with the other channels of its detector.
    pub fn names_instrument_parameter(&self) -> bool {
        let words =
            &self.words[..self.words.len() - usize::from(self.channel.pulse == Pulse::Width).min(self.words.len())];
        contains_any(words, INSTRUMENT_WORDS) || self.normalised.contains("beaddist")
    }

    /// A dye's name in the detector's name says nothing if the channel has a marker.
    pub fn names_viability(&self) -> bool {
        let words = if self.marker_words.is_empty() { &self.words } else { &self.marker_words };
        contains_any(words, VIABILITY_WORDS) || words.starts_with(&["l".to_owned(), "d".to_owned()])
    }

    /// Whether its name or its marker's is that of a common antigen.
    pub fn names_antigen(&self) -> bool {
        contains_antigen(&self.words) || contains_antigen(&self.marker_words)
    }

    pub fn names_non_antibody(&self) -> bool {
        contains_any(&self.words, NON_ANTIBODY_WORDS) || contains_any(&self.marker_words, NON_ANTIBODY_WORDS)
    }
}
