//! The tasks of the `decode` stage.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spotsne_core::Result;
use spotsne_formats::calibration::Calibration;
use spotsne_plot::decoding::BleedMatrixPlot;
use spotsne_runtime::{Task, TaskContext};

use super::context::DecodeContext;
use crate::decode::registration::{StripCandidates, write_candidates};
use crate::decode::state::DecodeState;
use crate::stages::calls::candidate::create_candidate;

/// Returns the number of fitted pixels, and the candidates. The two files share the strips' stage so that they run concurrently.
#[derive(Serialize, Deserialize)]
pub enum DecodeTask {
    /// Writes the candidates in `rows` of every plane of a tile.
    Strip {
        tile_index: usize,
        rows: Range<usize>,
    },
    BleedMatrixPlot,
    CalibrationFile,
}

impl Task for DecodeTask {
    const NAME: &str = "decode.strip";
    type Broadcast = DecodeState;
    type Output = (u64, StripCandidates);

    fn run_task(self, state: DecodeState, context: &TaskContext) -> Result<Self::Output> {
        let decode = DecodeContext::new(state, context)?;
        let bytes = match self {
            Self::Strip { tile_index, rows } => return decode_strip(&decode, tile_index, rows, context),
            Self::BleedMatrixPlot => {
                BleedMatrixPlot { matrix: decode.state.view_bleed_matrix(), channel_names: &decode.get_channel_names() }
                    .render_png()
            }
            Self::CalibrationFile => create_calibration(&decode).to_json(),
        };
        context.append_bytes(&bytes).map(|_| Default::default())
    }
}

fn decode_strip(
    decode: &DecodeContext,
    tile_index: usize,
    rows: Range<usize>,
    context: &TaskContext,
) -> Result<(u64, StripCandidates)> {
    let decoder = decode.create_decoder(tile_index)?;
    let mut strip = decoder.decode_strip(&decode.open_tile(tile_index)?, rows)?;
    // Ambiguous genes stay in the dictionary, so that no other gene is fitted to their spots.
    let ambiguous_genes = decode.state.list_ambiguous_genes(&decoder.preprocessing.missing_indices);
    strip.spots.retain(|spot| ambiguous_genes.binary_search(&spot.peak.gene).is_err());
    let spots = strip.spots.iter().filter(|spot| decode.state.settings.original || !spot.peak.is_duplicate);
    let candidates =
        spots.map(|spot| create_candidate(spot, tile_index as u32, decode.compute_position(tile_index, spot)));
    Ok((strip.fitted_pixel_count, write_candidates(candidates, tile_index, &decode.state, context)?))
}

fn create_calibration(decode: &DecodeContext) -> Calibration {
    let (state, radius) = (&decode.state, decode.state.settings.spot_radius);
    let efficiencies = state.efficiency.chunks(state.shape.round_count).map(<[f32]>::to_vec);
    Calibration {
        channels: decode.get_channel_names(),
        filter_radii: Some([radius, 2 * radius]),
        binning: Some(state.settings.binning).filter(|&binning| binning > 1),
        channel_norm: state.channel_norms.clone(),
        bleed_matrix_dye_by_channel: state.view_bleed_matrix().outer_iter().map(|dye| dye.to_vec()).collect(),
        gene_efficiency: state.experiment.gene_names.iter().cloned().zip(efficiencies).collect(),
    }
}
