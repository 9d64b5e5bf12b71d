//! The design of a study: its sample metadata, panel, spillover matrix and row filters.

mod filter;
mod metadata;
mod panel;
mod spillover_file;

pub use self::filter::{Condition, RowFilter};
pub use self::metadata::SampleMetadata;
pub use self::panel::{Panel, PanelChannel};
use super::TableSpec;
use super::inference::OpenInput;
use super::spillover::SpilloverMatrix;
use crate::Result;

/// The parsed options of a [`TableSpec`] that describe the study.
pub struct StudyDesign {
    pub metadata: Option<SampleMetadata>,
    pub panel: Option<Panel>,
    pub spillover: Option<SpilloverMatrix>,
    pub filters: Vec<RowFilter>,
}

impl StudyDesign {
    pub(super) fn read(spec: &TableSpec, open_input: OpenInput) -> Result<Self> {
        let open_source = |index: Option<u32>| index.map(|index| open_input(index).map(|it| it.source)).transpose();
        Ok(Self {
            metadata: open_source(spec.metadata_input)?.map(|it| SampleMetadata::read(&*it)).transpose()?,
            panel: open_source(spec.panel_input)?.map(|it| Panel::read(&*it)).transpose()?,
            spillover: open_source(spec.spillover_input)?.map(|it| spillover_file::read_matrix(&*it)).transpose()?,
            filters: spec.filters.iter().map(|filter| RowFilter::parse(filter)).collect::<Result<_>>()?,
        })
    }
}
