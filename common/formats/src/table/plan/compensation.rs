//! Decides for each file whether it is compensated, and with which matrix.
//!
//! A spillover keyword does not say that the values are raw: many programs compensate them and keep the keyword. The
//! values do say so, since a raw detector never reads much less than what the other dyes spill into it.

use spotsne_core::Error;

use super::distribution::Distribution;
use super::matching::MatchedTable;
use super::names::{ChannelName, normalise_name};
use super::saved::SavedCompensation;
use super::scale::Scale;
use crate::phrases;
use crate::table::profile::FileProfile;
use crate::table::spillover::{Compensation, SpilloverMatrix};
use crate::table::{Column, Content, TableSpec};

/// The events with the most spillover into a detector are this fraction of all, and at least so many.
const BRIGHT_FRACTION: f64 = 0.2;
const MIN_BRIGHT_EVENT_COUNT: usize = 10;
/// Spillover is measurable if it is this many standard deviations of the detector's noise.
const MIN_SPILLOVER_TO_NOISE: f64 = 4.0;

pub struct FileCompensation {
    pub compensation: Option<Compensation>,
    /// How to repeat it for other files. `None` if the matrix is another file's, or a model's.
    pub saved: Option<SavedCompensation>,
    /// Completes "FILE is ...".
    pub reason: String,
    /// Whether the user should hear of it even if no other file is compensated.
    pub is_notable: bool,
}

impl FileCompensation {
    pub fn skip(reason: impl AsRef<str>, is_notable: bool) -> Self {
        Self { compensation: None, saved: None, reason: format!("not compensated: {}", reason.as_ref()), is_notable }
    }
}

/// `scales` has, for each file, the scale of each of the `features`. `given` is the matrix of `--spillover`.
pub fn plan_compensation(
    table: &MatchedTable,
    features: &[usize],
    scales: &[Vec<Scale>],
    given: Option<&SpilloverMatrix>,
    spec: &TableSpec,
) -> Result<Vec<FileCompensation>, Error> {
    let files: Vec<_> = (0..table.files.len()).map(|file| File::new(table, file, features, &scales[file])).collect();
    if let Some(matrix) = given {
        return files.iter().map(|file| file.use_given_matrix(matrix)).collect();
    }
    let mut plans = files.iter().map(|file| file.use_own_matrix(spec)).collect::<Result<Vec<_>, _>>()?;

    // A file that has lost its keyword would otherwise be on another scale than the rest of the study.
    let lender =
        (0..files.len()).find(|&file| plans[file].compensation.is_some()).map(|file| &table.files[file].layout);
    if let Some((lender, Ok(matrices))) =
        lender.and_then(|it| Some((&it.name, &it.spillover.as_ref()?.interpretations)))
    {
        for (file, plan) in files.iter().zip(&mut plans).filter(|(file, _)| !file.has_own_matrix()) {
            plan.is_notable = true;
            let Ok(fit) = file.fit_best_matrix(matrices) else { continue };
            let name = &file.profile.layout.name;
            if fit.evidence.supporting > fit.evidence.contradicting {
                if file.profile.layout.content != Content::Channels {
                    let message = format!("{name} is uncompensated and is no FCS file, but {lender} is compensated");
                    return Err(
                        Error::bad_input(message).with_hint("export compensated values, or pass --no-compensate")
                    );
                }
                plan.reason =
                    format!("compensated with the matrix of {lender}: it has none, and its values show that spillover");
                plan.compensation = Some(fit.compensation);
            } else if fit.evidence.contradicting > 0 {
                plan.reason += ", and its values are already compensated";
            }
        }
    }
    Ok(plans)
}

/// One input, with its own indices of the embedded columns and of those among them that are already transformed.
pub struct File<'a> {
    pub profile: &'a FileProfile,
    features: Vec<usize>,
    transformed: Vec<usize>,
}

/// A spillover matrix, restricted to a file's channels.
pub struct MatrixFit {
    /// An index among the interpretations of the file's keyword.
    interpretation: usize,
    pub compensation: Compensation,
    pub evidence: Evidence,
    missing_names: Vec<String>,
}

/// The detectors whose values show the matrix's spillover, and those whose values are too low to contain it.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub supporting: usize,
    pub contradicting: usize,
}

impl<'a> File<'a> {
    /// `scales` are those of `features`, which are linear if it is empty.
    pub fn new(table: &MatchedTable<'a>, file: usize, features: &[usize], scales: &[Scale]) -> Self {
        let features: Vec<_> = features.iter().filter_map(|&column| table.get_file_index(file, column)).collect();
        let transformed = features.iter().zip(scales).filter(|(_, scale)| **scale != Scale::Linear);
        Self { profile: &table.files[file], transformed: transformed.map(|(&index, _)| index).collect(), features }
    }

    pub fn has_own_matrix(&self) -> bool {
        let matrices = self.profile.layout.spillover.as_ref().and_then(|it| it.interpretations.as_ref().ok());
        matrices.is_some_and(|matrices| !matrices[0].is_identity())
    }

    pub fn use_own_matrix(&self, spec: &TableSpec) -> Result<FileCompensation, Error> {
        let layout = &self.profile.layout;
        let is_forced = spec.compensate == Some(true) && layout.content == Content::Channels;
        let reject = |problem: String, is_notable| match is_forced {
            true => Err(Error::bad_input(format!("cannot compensate {}: {problem}", layout.name))),
            false => Ok(FileCompensation::skip(problem, is_notable)),
        };
        if spec.compensate == Some(false) {
            return Ok(FileCompensation::skip("--no-compensate is given", false));
        }
        let Some(spillover) = &layout.spillover else { return reject("it has no spillover matrix".to_owned(), false) };
        let keyword = spillover.keyword;
        let fit = match &spillover.interpretations {
            Ok(matrices) if matrices[0].is_identity() => {
                return Ok(FileCompensation::skip(format!("its {keyword} is the identity"), false));
            }
            Ok(matrices) if is_forced => {
                File { transformed: Vec::new(), features: self.features.clone(), ..*self }.fit_best_matrix(matrices)
            }
            Ok(matrices) => self.fit_best_matrix(matrices),
            Err(problem) => Err(format!("its spillover matrix cannot be used, as {problem}")),
        };
        let fit = match fit {
            Ok(fit) => fit,
            Err(problem) => return reject(problem, true),
        };
        let evidence = fit.evidence;
        let is_raw =
            evidence.supporting >= evidence.contradicting + usize::from(spillover.records_applied_compensation);
        if !is_raw && !is_forced {
            let cause = if evidence.contradicting > 0 {
                "its values lack the spillover of its"
            } else {
                "the instrument has applied its"
            };
            return Ok(FileCompensation::skip(
                format!("{cause} {keyword}, so it is already compensated; --compensate overrules that"),
                true,
            ));
        }
        let coverage = self.describe_coverage(&fit);
        let reason = format!("compensated with its own {keyword} matrix{coverage}; --no-compensate turns that off");
        let saved = spillover.interpretations.as_ref().ok().map(|matrices| SavedCompensation {
            matrix: matrices[fit.interpretation].clone(),
            own_interpretation: Some(fit.interpretation),
        });
        Ok(FileCompensation { compensation: Some(fit.compensation), saved, reason, is_notable: true })
    }

    /// The channels that only the matrix or only the file has, as clauses that start with a comma.
    pub fn describe_coverage(&self, MatrixFit { compensation, missing_names, .. }: &MatrixFit) -> String {
        let mut clauses = String::new();
        if !missing_names.is_empty() {
            clauses += &format!(", without the absent channels {}", phrases::format_list(missing_names, 8));
        }
        let uncovered = self.features.iter().filter(|column| !compensation.columns.contains(column));
        let uncovered = phrases::format_list(uncovered.map(|&column| &self.profile.columns[column].name), 8);
        if !uncovered.is_empty() {
            clauses += &format!(", but for {uncovered}, which it does not name");
        }
        clauses
    }

    /// The interpretation that the values support, or else one that they contradict, or else the first.
    fn fit_best_matrix(&self, matrices: &[SpilloverMatrix]) -> Result<MatrixFit, String> {
        let rank_fit = |fit: &Result<MatrixFit, String>| {
            let Evidence { supporting, contradicting } = fit.as_ref().ok()?.evidence;
            Some((supporting.saturating_sub(contradicting), contradicting))
        };
        matrices
            .iter()
            .enumerate()
            .rev()
            .map(|(interpretation, matrix)| Ok(MatrixFit { interpretation, ..self.fit_matrix(matrix)? }))
            .max_by_key(rank_fit)
            .unwrap_or(Err("it has no matrix".to_owned()))
    }

    pub fn fit_matrix(&self, matrix: &SpilloverMatrix) -> Result<MatrixFit, String> {
        let columns = &self.profile.columns;
        let channels: Vec<_> = columns.iter().map(ChannelName::parse).collect();
        let (mut rows, mut indices, mut missing_names) = (Vec::new(), Vec::new(), Vec::new());
        for (row, name) in matrix.channel_names.iter().enumerate() {
            match find_channel(columns, &channels, name, &indices) {
                Some(index) => {
                    rows.push(row);
                    indices.push(index);
                }
                None => missing_names.push(name.clone()),
            }
        }
        // A dye spills the same fraction into a detector's area as into its height.
        if !indices.iter().any(|index| self.features.contains(index)) {
            let mut unused = self.features.clone();
            for index in &mut indices {
                if let Some(twin) = unused.iter().position(|&it| channels[it].detector == channels[*index].detector) {
                    *index = unused.remove(twin);
                }
            }
        }
        if indices.iter().any(|&index| channels[index].is_compensated) {
            return Err("its channels' names say that they are already compensated".to_owned());
        } else if indices.iter().any(|index| self.transformed.contains(index)) {
            return Err("its values are already transformed, and compensation precedes that".to_owned());
        } else if indices.is_empty() {
            return Err("its spillover matrix cannot be used, as it names none of the file's channels".to_owned());
        }
        let select_row = |&row: &usize| rows.iter().map(|&column| matrix.coefficients[row][column]).collect();
        let compensation = Compensation::new(indices, rows.iter().map(select_row).collect());
        let compensation = compensation.ok_or("its spillover matrix cannot be used, as it has no inverse")?;
        Ok(MatrixFit {
            interpretation: 0,
            evidence: weigh_evidence(self.profile, &compensation),
            compensation,
            missing_names,
        })
    }
}

/// The channel that a matrix calls `name`: by name, marker, name without punctuation, number, or compensated name.
pub fn find_channel(columns: &[Column], channels: &[ChannelName], name: &str, taken: &[usize]) -> Option<usize> {
    let (normalised, parsed) = (normalise_name(name), ChannelName::parse_detector(name));
    let matchers: [&dyn Fn(usize) -> bool; 5] = [
        &|index| columns[index].name == name,
        &|index| columns[index].marker == name,
        &|index| normalise_name(&columns[index].name) == normalised,
        &|index| name.parse() == Ok(index + 1),
        &|index| (&channels[index].detector, channels[index].pulse) == (&parsed.detector, parsed.pulse),
    ];
    let free_indices = || (0..columns.len()).filter(|index| columns[*index].is_number && !taken.contains(index));
    matchers.iter().find_map(|matcher| free_indices().find(|&index| matcher(index)))
}

/// For each detector, takes the events with the most predicted spillover, and the first decile of the ratio of the
/// detected value to that spillover. In events without the detector's own dye it is 1 if raw, and 0 if compensated.
fn weigh_evidence(profile: &FileProfile, compensation: &Compensation) -> Evidence {
    let detected: Vec<_> = compensation.columns.iter().map(|&column| profile.sample.get_column(column)).collect();
    let mut evidence = Evidence::default();
    for (index, values) in detected.iter().enumerate() {
        let dye = compensation.compute_column(index, &detected);
        let spillovers: Vec<_> = values.iter().zip(dye).map(|(value, dye)| value - dye).collect();
        let noise = Distribution::new(values.iter().copied()).estimate_noise().unwrap_or(0.0);
        let bright = Distribution::new(spillovers.iter().copied()).get_quantile(1.0 - BRIGHT_FRACTION);
        let threshold = bright.max(MIN_SPILLOVER_TO_NOISE * noise);
        let bright_events = values.iter().zip(&spillovers).filter(|(_, spillover)| **spillover > threshold);
        let ratios = Distribution::new(bright_events.map(|(value, spillover)| value / spillover));
        if ratios.len() >= MIN_BRIGHT_EVENT_COUNT {
            let decile = ratios.get_quantile(0.1);
            evidence.supporting += usize::from((0.6..1.4).contains(&decile));
            evidence.contradicting += usize::from(decile < 0.33);
        }
    }
    evidence
}
