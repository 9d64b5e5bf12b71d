//! The OMP dictionary and the tables precomputed from it.

use ndarray::{ArrayView2, ArrayView3};

use super::scorer::AtomScorer;
use super::vector_table::VectorTable;
use crate::params::{OmpParams, ValidationError, validate_sizes};

/// Bled codes (the atoms) and parameters, shared by any number of [`OmpSolver`](super::OmpSolver)s.
#[derive(Clone, Debug)]
pub struct Dictionary {
    pub(crate) params: OmpParams,
    pub(crate) round_count: usize,
    pub(crate) channel_count: usize,
    /// The codes normalised to unit length, row-major. `atoms` holds the same values in the kernels' layout.
    unit_codes: Vec<f32>,
    pub(super) atoms: VectorTable,
    pub(crate) code_norms: Vec<f32>,
    pub(super) scorer: AtomScorer,
    /// Indices of the values that have no data. They are zero in the colours, the signals and the codes.
    pub(crate) missing_indices: Vec<usize>,
    /// The missing values that have no weight in their channel's background.
    pub(super) unweighted_indices: Vec<usize>,
}

impl Dictionary {
    /// Validates and preprocesses `codes`, of shape `[gene, round, channel]`, and `efficiency`, of shape `[gene,
    /// round]`.
    pub fn new(
        codes: ArrayView3<f32>,
        efficiency: ArrayView2<f32>,
        params: OmpParams,
    ) -> Result<Self, ValidationError> {
        let (gene_count, round_count, channel_count) = codes.dim();
        params.validate_ranges()?;
        validate_sizes(gene_count, round_count, channel_count)?;
        if efficiency.dim() != (gene_count, round_count) {
            return Err(ValidationError::EfficiencyShape {
                actual: efficiency.dim(),
                expected: (gene_count, round_count),
            });
        }
        if let Some(((gene, ..), _)) = codes.indexed_iter().find(|(_, value)| !value.is_finite()) {
            return Err(ValidationError::NotFinite { array_name: "code", gene });
        }
        if let Some(((gene, _), _)) = efficiency.indexed_iter().find(|(_, value)| !value.is_finite()) {
            return Err(ValidationError::NotFinite { array_name: "efficiency", gene });
        }

        let value_count = round_count * channel_count;
        let mut unit_codes = vec![0.0; gene_count * value_count];
        let mut code_norms = Vec::with_capacity(gene_count);
        for (code, unit) in codes.outer_iter().zip(unit_codes.chunks_mut(value_count)) {
            let norm = crate::statistics::compute_norm(code.iter());
            for (unit, &value) in unit.iter_mut().zip(code).filter(|_| norm > 0.0) {
                *unit = (f64::from(value) / norm) as f32;
            }
            code_norms.push(norm as f32);
        }
        let atoms = VectorTable::from_vectors(unit_codes.chunks(value_count), value_count);
        let scorer = AtomScorer::new(codes, efficiency, &params);
        let (missing_indices, unweighted_indices) = Default::default();
        Ok(Dictionary {
            params,
            round_count,
            channel_count,
            unit_codes,
            atoms,
            code_norms,
            scorer,
            missing_indices,
            unweighted_indices,
        })
    }

    /// Excludes the values at `indices`, which must be zero in every code and colour, from the background.
    pub(crate) fn with_missing_values(self, indices: &[usize]) -> Self {
        // The background of a single round would cancel its signal. There the zeros keep their weight, which dominates.
        let has_two_rounds = |index: &usize| {
            let is_same_channel = |other: &&usize| **other % self.channel_count == index % self.channel_count;
            indices.iter().filter(is_same_channel).count() + 2 <= self.round_count
        };
        let unweighted_indices = indices.iter().copied().filter(has_two_rounds).collect();
        Dictionary { missing_indices: indices.to_vec(), unweighted_indices, ..self }
    }

    pub fn params(&self) -> &OmpParams {
        &self.params
    }

    pub fn gene_count(&self) -> usize {
        self.code_norms.len()
    }

    pub fn round_count(&self) -> usize {
        self.round_count
    }

    pub fn channel_count(&self) -> usize {
        self.channel_count
    }

    /// Returns the number of values in a colour.
    pub fn value_count(&self) -> usize {
        self.round_count * self.channel_count
    }

    /// Returns each gene that OMP can never select, with the reason.
    pub fn find_uncallable_genes(&self) -> Vec<(usize, Uncallable)> {
        let mut first_with_code = std::collections::HashMap::new();
        let find_reason = |gene: usize| {
            let code = self.get_unit_code(gene);
            if code.chunks(self.channel_count).all(|round| round == &code[..self.channel_count]) {
                return Some((gene, Uncallable::ConstantAcrossRounds));
            }
            let bits: Vec<u32> = code.iter().map(|value| value.to_bits()).collect();
            let first = *first_with_code.entry(bits).or_insert(gene);
            (first != gene).then_some((gene, Uncallable::DuplicateOf(first)))
        };
        (0..self.gene_count()).filter_map(find_reason).collect()
    }

    #[inline(always)]
    pub(crate) fn get_unit_code(&self, gene: usize) -> &[f32] {
        &self.unit_codes[gene * self.value_count()..][..self.value_count()]
    }

    /// Returns the maximum number of non-zero coefficients per pixel.
    pub fn compute_max_sparsity(&self) -> usize {
        self.params.max_genes.min(self.gene_count()).min(self.value_count())
    }
}

/// The reason why OMP can never select a gene.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Uncallable {
    /// The code lies in the span of the background.
    ConstantAcrossRounds,
    /// The gene with this lower index has an identical code, and wins every tie.
    DuplicateOf(usize),
}
