//! What a column is for.

use serde::{Deserialize, Serialize};

/// Only a [`Role::Feature`] is embedded by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Feature,
    /// A data frame's index, a counter, or another identifier of the row.
    Index,
    /// A cluster, gate, sample or other class.
    Category,
    Text,
    /// A column of an AnnData file's `obs`.
    Annotation,
    /// A column of the sample metadata.
    Sample,
    Time,
    /// A column without values.
    Empty,
    Scatter,
    /// A centroid or another spatial coordinate.
    Position,
    /// The size or shape of a segmented cell.
    Morphology,
    /// A coordinate of an earlier embedding.
    Embedding,
    /// Serves to gate, debarcode or filter events: viability, DNA, pulse shape, library size.
    QualityControl,
    /// A detector or metal that measures no marker.
    Unused,
    /// Another channel of the same detector is embedded.
    Duplicate,
}

impl Role {
    /// Whether such a column goes to the output beside the coordinates.
    pub(super) fn is_copied(self) -> bool {
        matches!(self, Role::Index | Role::Category | Role::Text | Role::Position | Role::Morphology)
    }
}
