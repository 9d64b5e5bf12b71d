//! The tasks that write the quality control files.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use spotsne_core::{BlobRange, Result};
use spotsne_formats::qc::{QcRow, format_qc_csv};
use spotsne_plot::report::{Projection, QcReport, TileOverlays};
use spotsne_registration::{ImageId, ImageSource, RoundStatus};
use spotsne_runtime::{Task, TaskContext};

use crate::decode::registration::{PREVIEW_SIZE, TileSurvey, format_transforms};
use crate::decode::state::DecodeState;
use crate::decode::tasks::DecodeContext;

/// The region of a tile that the report shows.
#[derive(Serialize, Deserialize)]
pub struct Preview {
    tile_index: usize,
    corner: [usize; 2],
    reference_round: usize,
    /// The amplitude that is drawn at full brightness, `[round, channel]`.
    signals: Vec<Vec<f32>>,
}

#[derive(Serialize, Deserialize)]
pub enum WriteQc {
    Report {
        summary: String,
        notices: Vec<String>,
        previews: Vec<Preview>,
        plots: Vec<(String, BlobRange)>,
        rows: Vec<QcRow>,
    },
    Table(Vec<QcRow>),
    Transforms,
}

impl Task for WriteQc {
    const NAME: &str = "decode.qc";
    type Broadcast = DecodeState;
    type Output = ();

    fn run_task(self, state: DecodeState, context: &TaskContext) -> Result<()> {
        let bytes = match self {
            Self::Table(rows) => format_qc_csv(&rows),
            Self::Transforms => format_transforms(&state, context)?,
            Self::Report { summary, notices, previews, plots, rows } => {
                let decode = DecodeContext::new(state, context)?;
                let overlays =
                    previews.iter().map(|preview| preview.render_overlays(&decode)).collect::<Result<Vec<_>>>()?;
                let images = context.read_ranges(&Vec::from_iter(plots.iter().map(|plot| plot.1)))?;
                let plots = Vec::from_iter(plots.iter().zip(&images).map(|(plot, png)| (plot.0.as_str(), &png[..])));
                let tile_bounds = &decode.state.experiment.tile_bounds;
                QcReport {
                    summary: &summary,
                    notices: &notices,
                    tile_bounds,
                    rows: &rows,
                    overlays: &overlays,
                    plots: &plots,
                }
                .to_string()
                .into_bytes()
            }
        };
        context.append_bytes(&bytes).map(drop)
    }
}

impl Preview {
    pub fn new(tile_index: usize, survey: &TileSurvey) -> Preview {
        /// Keeps the noise of a channel without bright spots dark.
        const MIN_CONTRAST: f32 = 50.0;
        let rounds = survey.rounds.iter().map(|round| &round.analysis);
        let signals = rounds
            .clone()
            .map(|round| round.channels.iter().map(|image| image.signal.max(MIN_CONTRAST * image.noise)).collect());
        Preview {
            tile_index,
            corner: survey.preview_corner,
            reference_round: rounds.clone().position(|round| round.status == RoundStatus::Registered).unwrap_or(0),
            signals: signals.collect(),
        }
    }

    fn render_overlays(&self, decode: &DecodeContext) -> Result<TileOverlays> {
        let images = decode.open_tile(self.tile_index)?.images;
        let project_round =
            |round| Ok([self.project_round(&images.source, round)?, self.project_round(&images, round)?]);
        let projections: Vec<Result<_>> = (0..self.signals.len()).into_par_iter().map(project_round).collect();
        let projections = projections.into_iter().collect::<Result<Vec<_>>>()?;
        let render_round = |round: usize| {
            (
                round,
                [0, 1].map(|index| projections[round][index].render_overlay(&projections[self.reference_round][index])),
            )
        };
        let rounds = (0..projections.len()).filter(|&round| round != self.reference_round).map(render_round).collect();
        Ok(TileOverlays { tile_index: self.tile_index, reference_round: self.reference_round, rounds })
    }

    fn project_round<S: ImageSource>(&self, images: &S, round: usize) -> Result<Projection, S::Error> {
        let (layout, [top, left]) = (images.get_layout(), self.corner);
        let size @ [height, width] = layout.get_size().map(|extent| extent.min(PREVIEW_SIZE));
        let (mut projection, mut values) = (Projection::new(size), vec![0.0; height * layout.width]);
        for (channel, &signal) in self.signals[round].iter().enumerate() {
            images.read_rows(ImageId { round, channel }, layout.plane_count / 2, top..top + height, &mut values)?;
            let pixels = values.chunks(layout.width).flat_map(|row| &row[left..left + width]);
            projection.add_channel(&Vec::from_iter(pixels.copied()), signal);
        }
        Ok(projection)
    }
}
