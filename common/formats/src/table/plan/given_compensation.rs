//! Compensation that the values do not decide: that of `--spillover`, and that of a saved preprocessing.

use spotsne_core::Error;

use super::compensation::{File, FileCompensation, MatrixFit};
use super::saved::SavedCompensation;
use crate::table::spillover::SpilloverMatrix;
use crate::table::{Content, TableSpec};

impl File<'_> {
    /// Applies the matrix of `--spillover`.
    pub fn use_given_matrix(&self, matrix: &SpilloverMatrix) -> Result<FileCompensation, Error> {
        let layout = &self.profile.layout;
        let fit = match layout.content {
            Content::Channels => self.fit_matrix(matrix),
            _ => Err("only FCS files can be compensated".to_owned()),
        };
        let fit = fit.map_err(|problem| {
            Error::bad_input(format!("cannot compensate {} with --spillover: {problem}", layout.name))
        })?;
        let saved = SavedCompensation { matrix: matrix.clone(), own_interpretation: None };
        Ok(FileCompensation { saved: Some(saved), ..self.apply_fit(fit, "the matrix of --spillover") })
    }

    /// Treats the file as the reference was treated. Its values affect only the notice.
    pub fn repeat_compensation(
        &self,
        saved: Option<&SavedCompensation>,
        spec: &TableSpec,
    ) -> Result<FileCompensation, Error> {
        let layout = &self.profile.layout;
        let own_matrices = layout.spillover.as_ref().and_then(|it| it.interpretations.as_ref().ok());
        let own_matrices = own_matrices.filter(|_| self.has_own_matrix());
        let (matrix, description) = match (saved, own_matrices) {
            _ if spec.compensate == Some(false) => return self.use_own_matrix(spec),
            (Some(_), _) if layout.content != Content::Channels => {
                return Ok(FileCompensation::skip("it is no FCS file, so it must hold compensated values", true));
            }
            (Some(SavedCompensation { own_interpretation: Some(index), .. }), Some(matrices)) => {
                (matrices.get(*index).unwrap_or(&matrices[0]), "its own matrix")
            }
            (Some(saved), _) => (&saved.matrix, "the model's matrix"),
            (None, Some(matrices)) if spec.compensate == Some(true) => (&matrices[0], "its own matrix"),
            (None, Some(_)) => {
                let is_raw = self.use_own_matrix(spec)?.compensation.is_some();
                return Ok(FileCompensation::skip(
                    "the model's files were not; --compensate applies its matrix",
                    is_raw,
                ));
            }
            (None, None) => return self.use_own_matrix(spec),
        };
        Ok(match self.fit_matrix(matrix) {
            Ok(fit) => self.apply_fit(fit, description),
            Err(problem) => FileCompensation::skip(problem, true),
        })
    }

    fn apply_fit(&self, fit: MatrixFit, description: &str) -> FileCompensation {
        let mut reason = format!("compensated with {description}{}", self.describe_coverage(&fit));
        if fit.evidence.contradicting > fit.evidence.supporting {
            reason += ", although its values lack that spillover, so they may be compensated already";
        }
        FileCompensation { compensation: Some(fit.compensation), saved: None, reason, is_notable: true }
    }
}
