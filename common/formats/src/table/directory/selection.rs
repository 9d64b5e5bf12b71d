//! Selects the data files among the tables of one directory.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use spotsne_core::Error;

use super::own_outputs::{OutputKind, detect_output_kind, hash_source_values};
use super::sample_sheet::{SiblingNames, detect_metadata};
use super::walk::{get_file_id, open_local_input};
use super::{ReservedPaths, create_skipped_file};
use crate::phrases;
use crate::table::{Format, SkippedFile, TableSpec};

struct Candidate {
    /// The position among the directory's tables.
    index: usize,
    path: PathBuf,
    format: Format,
    output_kind: Option<OutputKind>,
}

/// The tables that have not been skipped so far.
struct Candidates<'a> {
    remaining: Vec<Candidate>,
    skipped: &'a mut Vec<SkippedFile>,
}

/// Returns the data files among `paths`, in order, and records the others in `skipped`.
pub fn select_tables(
    directory: &Path,
    paths: Vec<PathBuf>,
    reserved: &ReservedPaths,
    spec: &TableSpec,
    skipped: &mut Vec<SkippedFile>,
) -> Result<Vec<PathBuf>, Error> {
    let siblings = SiblingNames::new(&paths);
    let remaining = paths.into_iter().enumerate().map(|(index, path)| classify_file(index, path));
    let mut candidates = Candidates { remaining: remaining.collect::<Result<_, _>>()?, skipped };

    candidates.skip_where(|candidate| {
        if contains_file(&reserved.other_inputs, &candidate.path) {
            Some("the input of another option")
        } else {
            (candidate.output_kind == Some(OutputKind::Auxiliary)).then_some("written by spotsne")
        }
    });
    // Data at an output path stays an input, so that the run is rejected and the file is not replaced.
    candidates.skip_unless_all(|candidate| {
        let is_disposable =
            candidate.output_kind.is_some() || candidate.path.metadata().is_ok_and(|file| file.len() == 0);
        (is_disposable && contains_file(&reserved.outputs, &candidate.path)).then_some("the output of this run")
    });
    let has_binary_data = candidates
        .remaining
        .iter()
        .any(|candidate| candidate.format != Format::Text && candidate.output_kind < Some(OutputKind::Embedding));
    candidates.skip_unless_all(|candidate| {
        let may_be_metadata = matches!(candidate.format, Format::Text | Format::Npy) && candidate.output_kind.is_none();
        let input = open_local_input(&candidate.path).ok().filter(|_| may_be_metadata)?;
        detect_metadata(&input, candidate.format, (&siblings, candidate.index), has_binary_data, spec)
    });
    // spotsne's outputs are read only if the directory holds nothing closer to the original data.
    let best_kind = candidates.remaining.iter().map(|candidate| candidate.output_kind).min().flatten();
    candidates.skip_where(|candidate| (candidate.output_kind != best_kind).then_some("written by spotsne"));
    if let Some(OutputKind::AnnotatedTable | OutputKind::AnnotatedSample) = best_kind {
        candidates.skip_duplicate_copies()?;
    }
    candidates.validate_formats(directory)?;
    Ok(candidates.remaining.into_iter().map(|candidate| candidate.path).collect())
}

/// A file that cannot be parsed counts as data, so that reading it reports the error.
fn classify_file(index: usize, path: PathBuf) -> crate::Result<Candidate> {
    if !path.is_file() && !path.is_dir() {
        return Err(crate::Error::invalid(&path.to_string_lossy(), "it is a broken link or not a regular file"));
    }
    let input = open_local_input(&path)?;
    let format = Format::detect(&input)?;
    Ok(Candidate { index, path, format, output_kind: detect_output_kind(&input, format).ok().flatten() })
}

fn contains_file(paths: &[&Path], path: &Path) -> bool {
    let id = get_file_id(path);
    paths.iter().any(|other| get_file_id(other) == id)
}

impl Candidates<'_> {
    fn skip_where<R: Into<String>>(&mut self, mut get_reason: impl FnMut(&Candidate) -> Option<R>) {
        self.remaining.retain(|candidate| match get_reason(candidate) {
            Some(reason) => {
                self.skipped.push(create_skipped_file(&candidate.path, reason));
                false
            }
            None => true,
        });
    }

    /// Skips nothing if that would leave no candidate.
    fn skip_unless_all(&mut self, get_reason: impl Fn(&Candidate) -> Option<&'static str>) {
        let reasons: Vec<_> = self.remaining.iter().map(get_reason).collect();
        if reasons.contains(&None) {
            let mut reasons = reasons.into_iter();
            self.skip_where(|_| reasons.next().flatten());
        }
    }

    /// Keeps the oldest of the annotated copies of one table.
    fn skip_duplicate_copies(&mut self) -> crate::Result<()> {
        let mut by_age: Vec<_> = self.remaining.iter().collect();
        by_age.sort_by_cached_key(|candidate| candidate.path.metadata().and_then(|file| file.modified()).ok());
        let (mut originals, mut reasons) = (HashMap::new(), HashMap::new());
        for candidate in by_age {
            let hash = hash_source_values(&open_local_input(&candidate.path)?)?;
            let original = *originals.entry(hash).or_insert(&candidate.path);
            if *original != candidate.path {
                reasons.insert(candidate.index, format!("written by spotsne, with the rows of {}", original.display()));
            }
        }
        self.skip_where(|candidate| reasons.remove(&candidate.index));
        Ok(())
    }

    /// Files of two formats may be one sample exported twice, so they are neither pooled nor dropped.
    fn validate_formats(&self, directory: &Path) -> Result<(), Error> {
        let mut names_by_format: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Candidate { path, format, .. } in &self.remaining {
            names_by_format
                .entry(format)
                .or_default()
                .push(path.strip_prefix(directory).unwrap_or(path).to_string_lossy());
        }
        let directory = directory.display();
        match names_by_format.len() {
            1 => Ok(()),
            0 => {
                let skipped = self.skipped.iter().map(|file| format!("{} ({})", file.name, file.reason));
                let hint = if self.skipped.is_empty() {
                    String::new()
                } else {
                    format!("skipped {}", phrases::format_list(skipped, 8))
                };
                Err(Error::bad_input(format!("{directory} holds no tables")).with_hint(hint))
            }
            format_count => {
                let groups: Vec<_> = names_by_format.values().map(|names| phrases::format_list(names, 4)).collect();
                let message = format!("{directory} holds data files of {format_count} formats: {}", groups.join("; "));
                Err(Error::bad_input(message).with_hint(format!(
                    "name the files to embed, for example with a pattern such as {directory}/*.EXTENSION"
                )))
            }
        }
    }
}
