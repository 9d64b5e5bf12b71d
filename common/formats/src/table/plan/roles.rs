//! Gives each column its role, from the file's metadata, its name and its values.

use super::detectors::{assign_detector_roles, exclude_unlabelled_channels};
use super::distribution::find_median;
use super::keywords::ParsedName;
use super::kind::{MAX_CHANNEL_COUNT, TableKind, resembles_linear_intensities};
use super::matching::MatchedTable;
use super::names::Pulse;
use super::statistics::ColumnStatistics;
use crate::table::{Content, Role};

/// A column dominates distances if its spread is this many times that of the median column.
const DOMINANT_SPREAD_RATIO: f64 = 5.0;

#[derive(Clone, Debug)]
pub struct Decision {
    pub role: Role,
    pub reason: String,
}

impl Decision {
    pub fn new(role: Role, reason: impl Into<String>) -> Self {
        Self { role, reason: reason.into() }
    }
}

/// A numeric column whose role the file does not declare.
pub struct Candidate {
    pub column: usize,
    pub name: ParsedName,
    pub statistics: ColumnStatistics,
    /// `None` while it is still a feature.
    pub exclusion: Option<Decision>,
}

pub struct Roles {
    pub kind: TableKind,
    pub kind_reason: &'static str,
    /// One for each column.
    pub decisions: Vec<Decision>,
    /// The features look like untransformed intensities, although nothing else says that they are.
    pub resembles_intensities: bool,
}

pub fn assign_roles(table: &MatchedTable) -> Roles {
    let has_content = |content| table.files.iter().any(|file| file.layout.content == content);
    let mut content = [Content::Channels, Content::Genes].into_iter().find(|&it| has_content(it)).unwrap_or_default();
    let mut decisions: Vec<_> = table
        .columns
        .iter()
        .map(|column| match column.declared_role {
            Some(Role::Feature) => Some(Decision::new(Role::Feature, "it is a column of the matrix")),
            Some(Role::Sample) => Some(Decision::new(Role::Sample, "--metadata gives it")),
            Some(role) => Some(Decision::new(role, "the file declares its role")),
            None => (!column.is_number).then(|| Decision::new(Role::Text, "it holds text")),
        })
        .collect();
    if assign_cell_table_roles(table, &mut decisions) {
        content = Content::Genes;
    }

    // The matrix of an AnnData file may hold a cytometer's channels.
    let may_hold_channels = has_content(Content::Genes) && table.columns.len() <= MAX_CHANNEL_COUNT;
    let is_candidate =
        |&column: &usize| decisions[column].as_ref().is_none_or(|it| may_hold_channels && it.role == Role::Feature);
    let create_candidate = |column| Candidate {
        column,
        name: ParsedName::new(&table.columns[column]),
        statistics: ColumnStatistics::new(table, column),
        exclusion: None,
    };
    let mut candidates: Vec<_> = (0..decisions.len()).filter(is_candidate).map(create_candidate).collect();
    let (mut kind, mut kind_reason) = TableKind::infer(content, &candidates);
    if kind == TableKind::Genes {
        candidates.retain(|candidate| decisions[candidate.column].is_none());
    }

    if candidates.iter().any(|it| it.statistics.distribution.len() > 0) {
        exclude_where(&mut candidates, |it| {
            (it.statistics.distribution.len() == 0).then_some((Role::Empty, "no sampled row has a number in it"))
        });
    }
    exclude_by_name(&mut candidates, kind);
    if kind.is_cytometry() {
        assign_detector_roles(table, &mut candidates, kind);
    }
    exclude_by_context(&mut candidates, kind);
    exclude_by_values(&mut candidates, kind);
    if kind.is_cytometry() {
        exclude_unlabelled_channels(&mut candidates);
    }

    let features: Vec<_> = iter_features(&candidates).map(|it| &it.statistics.distribution).collect();
    (kind, kind_reason) = kind.refine(&features).unwrap_or((kind, kind_reason));
    let resembles_intensities = kind == TableKind::Plain && resembles_linear_intensities(&features);
    let has_no_features = features.is_empty();
    let feature_reason = if kind.is_cytometry() { "it measures a marker" } else { "it holds measurements" };
    for Candidate { column, exclusion, .. } in candidates {
        // A table of nothing but coordinates is meant to be embedded.
        let exclusion =
            exclusion.filter(|it| !(has_no_features && matches!(it.role, Role::Embedding | Role::Position)));
        decisions[column] = Some(exclusion.unwrap_or_else(|| Decision::new(Role::Feature, feature_reason)));
    }
    Roles { kind, kind_reason, decisions: decisions.into_iter().flatten().collect(), resembles_intensities }
}

pub fn iter_features(candidates: &[Candidate]) -> impl Iterator<Item = &Candidate> {
    candidates.iter().filter(|candidate| candidate.exclusion.is_none())
}

/// Applies `rule` to each candidate that is still a feature.
pub fn exclude_where(candidates: &mut [Candidate], rule: impl Fn(&Candidate) -> Option<(Role, &'static str)>) {
    for candidate in candidates.iter_mut().filter(|candidate| candidate.exclusion.is_none()) {
        candidate.exclusion = rule(candidate).map(|(role, reason)| Decision::new(role, reason));
    }
}

/// Recognises the table that `spotsne cells` writes, in which a gene may have any name, even `area` or `id`.
fn assign_cell_table_roles(table: &MatchedTable, decisions: &mut [Option<Decision>]) -> bool {
    let find_column = |name: &str| table.columns.iter().position(|it| it.name == name && it.declared_role.is_none());
    let [Some(cell), Some(y), Some(x), Some(area), Some(spots)] = ["cell", "y", "x", "area", "spots"].map(find_column)
    else {
        return false;
    };
    let optional_roles =
        [("z", Role::Position), ("y_um", Role::Position), ("x_um", Role::Position), ("area_um2", Role::Morphology)];
    let find_optional = |(name, role)| Some((find_column(name).filter(|&column| column < spots)?, role));
    let roles = [
        (cell, Role::Index),
        (y, Role::Position),
        (x, Role::Position),
        (area, Role::Morphology),
        (spots, Role::Morphology),
    ];
    for (column, role) in roles.into_iter().chain(optional_roles.into_iter().filter_map(find_optional)) {
        decisions[column] = Some(Decision::new(role, "it describes the cell in a table of `spotsne cells`"));
    }
    // The genes are the columns that sum to `spots`. Any after those were added later, and are judged like others.
    let mut remainders = table.get_values(0, spots);
    let following: Vec<_> = (spots + 1..decisions.len()).filter(|&column| decisions[column].is_none()).collect();
    let mut gene_count = 0;
    for (index, &column) in following.iter().enumerate() {
        remainders.iter_mut().zip(table.get_values(0, column)).for_each(|(remainder, count)| *remainder -= count);
        if remainders.iter().all(|&remainder| remainder == 0.0) {
            gene_count = index + 1;
        }
    }
    for &column in &following[..gene_count] {
        decisions[column] = Some(Decision::new(Role::Feature, "it counts a gene"));
    }
    true
}

fn exclude_by_name(candidates: &mut [Candidate], kind: TableKind) {
    let is_cytometry = kind.is_cytometry();
    exclude_where(candidates, |Candidate { name, statistics, .. }| {
        // Exports of cytometry software add jitter to cluster and sample numbers.
        let identifier_role = name.find_identifier_role().filter(|_| statistics.is_integer || is_cytometry);
        Some(if name.is_time() || name.mentions_time() && (is_cytometry || statistics.is_monotonic()) {
            (Role::Time, "its name is that of a time")
        } else if name.names_embedding() {
            (Role::Embedding, "its name is that of an embedding's axis")
        } else if let Some(role) = identifier_role {
            (role, "its name is that of an id or a class")
        } else if name.names_position() {
            (Role::Position, "its name is that of a spatial coordinate")
        } else if name.names_quality_metric() {
            (Role::QualityControl, "its name is that of a quality metric")
        } else if is_cytometry && name.mentions_scatter() {
            (Role::Scatter, "its name is that of a scatter channel")
        } else if (is_cytometry || kind == TableKind::Markers) && name.names_instrument_parameter() {
            (Role::QualityControl, "its name is that of an instrument's parameter")
        } else if (is_cytometry || kind == TableKind::Markers) && name.names_viability() {
            (Role::QualityControl, "it measures viability")
        } else {
            return None;
        })
    });
}

/// The rules for names that are ordinary features unless the other columns say otherwise.
fn exclude_by_context(candidates: &mut [Candidate], kind: TableKind) {
    let feature_count = iter_features(candidates).count();
    let has_markers = kind != TableKind::Plain;
    let count = |candidates: &[Candidate], test: &dyn Fn(&Candidate) -> bool| {
        iter_features(candidates).filter(|it| test(it)).count()
    };

    let component_count = count(candidates, &|it| it.name.find_component_number().is_some());
    let has_first_components = count(candidates, &|it| matches!(it.name.find_component_number(), Some(1 | 2))) == 2;
    if has_first_components && 2 * component_count < feature_count {
        exclude_where(candidates, |it| {
            it.name
                .find_component_number()
                .map(|_| (Role::Embedding, "it is a principal component beside the measurements"))
        });
    }

    let dominant_spread = find_dominant_spread(candidates);
    let is_position = |it: &Candidate| {
        let values = &it.statistics.distribution;
        it.name.is_bare_axis() && (has_markers || values.get_spread() > dominant_spread && values.get_min() >= 0.0)
    };
    if count(candidates, &is_position) >= 2 && feature_count >= 6 {
        exclude_where(candidates, |it| {
            it.name.is_bare_axis().then_some((Role::Position, "it is a spatial coordinate beside the measurements"))
        });
    }

    let has_positions = candidates.iter().any(|it| it.exclusion.as_ref().is_some_and(|it| it.role == Role::Position));
    let is_morphology = |it: &Candidate| it.name.names_morphology(kind.is_cytometry());
    if (has_markers || has_positions) && count(candidates, &|it| !is_morphology(it)) >= 3 {
        exclude_where(candidates, |it| {
            is_morphology(it).then_some((Role::Morphology, "its name is that of a cell's size or shape"))
        });
    }
}

/// The rules for columns whose names say nothing. Each applies only to a minority of the features, so that a table
/// of integers, or one that is sorted along a trajectory, is embedded as it is.
fn exclude_by_values(candidates: &mut [Candidate], kind: TableKind) {
    let dominant_spread = find_dominant_spread(candidates);
    let features: Vec<_> = iter_features(candidates).map(|it| &it.statistics).collect();
    let feature_count = features.len();
    let is_minority =
        |test: &dyn Fn(&ColumnStatistics) -> bool| 2 * features.iter().filter(|it| test(it)).count() < feature_count;
    let (integers_are_rare, order_is_rare) =
        (is_minority(&|it| it.is_integer), is_minority(&ColumnStatistics::is_monotonic));
    let counters_are_rare = 2 * features.iter().filter(|it| it.is_counter()).count() <= feature_count;
    let constants_are_rare = is_minority(&ColumnStatistics::is_file_constant);
    let has_markers = !matches!(kind, TableKind::Plain | TableKind::Genes);
    let is_named_marker = |name: &ParsedName| {
        let is_detector = name.channel.pulse != Pulse::Unspecified || name.channel.isotope.is_some();
        name.names_antigen() || kind.is_cytometry() && is_detector
    };
    let most_are_named = 2 * iter_features(candidates).filter(|it| is_named_marker(&it.name)).count() > feature_count;

    exclude_where(candidates, |Candidate { name, statistics, .. }| {
        let (channel, values) = (&name.channel, &statistics.distribution);
        let stands_out = has_markers || values.get_spread() > dominant_spread;
        let is_odd_integer = statistics.is_integer && integers_are_rare;
        let is_clock = statistics.is_monotonic()
            && order_is_rare
            && (values.is_uniform() || has_markers && channel.marker.is_empty());
        Some(if statistics.is_counter() && counters_are_rare {
            (Role::Index, "it counts up by one from row to row")
        } else if is_named_marker(name) || values.is_constant() {
            return None;
        } else if statistics.is_file_constant() && constants_are_rare {
            (Role::Category, "it has one value in each file")
        } else if is_odd_integer && statistics.is_block_number() {
            (Role::Category, "it numbers consecutive blocks of rows")
        } else if is_clock && is_odd_integer {
            (Role::Index, "its integers rise from row to row")
        } else if is_clock && stands_out && feature_count > 3 {
            (Role::Time, "it rises steadily from row to row")
        } else if is_odd_integer && stands_out && statistics.has_unique_integers() {
            (Role::Index, "it holds a different integer in each row")
        } else if is_odd_integer && has_markers && channel.marker.is_empty() && values.get_min() >= -1.0 {
            (Role::Category, "it holds integers among fractional intensities")
        } else if (is_odd_integer && stands_out || kind.is_cytometry() && most_are_named)
            && statistics.has_consecutive_levels()
        {
            (Role::Category, "its integers are consecutive, like class numbers")
        } else {
            return None;
        })
    });
}

fn find_dominant_spread(candidates: &[Candidate]) -> f64 {
    let spreads = iter_features(candidates).map(|it| it.statistics.distribution.get_spread());
    DOMINANT_SPREAD_RATIO * find_median(spreads).unwrap_or(0.0)
}
