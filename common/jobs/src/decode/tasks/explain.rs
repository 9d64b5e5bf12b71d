//! Plots the OMP iterations of the spot at a given position.

use serde::{Deserialize, Serialize};
use spotsne_core::{Error, Result};
use spotsne_omp::{OmpIteration, OmpTrace, Spot, read_colour};
use spotsne_plot::decoding::{OmpTracePlot, PlottedIteration};
use spotsne_runtime::{Task, TaskContext};

use super::context::DecodeContext;
use crate::decode::Position;
use crate::decode::state::DecodeState;

/// The nearest candidate within this distance of the position, in binned pixels, is plotted.
const MAX_DISTANCE: f64 = 2.0;
/// A centroid can be as far from its peak as the radius of the peak's window.
const SEARCH_ROWS: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct ExplainSpot {
    pub position: Position,
}

impl Task for ExplainSpot {
    const NAME: &str = "decode.explain";
    type Broadcast = DecodeState;
    type Output = ();

    fn run_task(self, state: DecodeState, context: &TaskContext) -> Result<()> {
        context.append_bytes(&render_spot(&DecodeContext::new(state, context)?, self.position)?).map(drop)
    }
}

fn render_spot(decode: &DecodeContext, position @ Position { y, x, .. }: Position) -> Result<Vec<u8>> {
    let (tile_index, pixel) = find_pixel(decode, position)?;
    let (tile, decoder) = (decode.open_tile(tile_index)?, decode.create_decoder(tile_index)?);

    let rows = pixel[1].saturating_sub(SEARCH_ROWS)..(pixel[1] + SEARCH_ROWS + 1).min(decode.state.shape.height);
    let compute_distance = |spot: &Spot| {
        let [spot_y, spot_x, spot_z] = decode.compute_position(tile_index, spot);
        let offsets = [spot_y - y, spot_x - x, position.z.map_or(0.0, |z| spot_z - z)];
        offsets.iter().map(|offset| offset * offset).sum::<f64>().sqrt()
    };
    let spots = decoder.decode_strip(&tile, rows)?.spots.into_iter();
    let nearest = spots
        .filter(|spot| compute_distance(spot) <= MAX_DISTANCE * decode.state.settings.binning as f64)
        .min_by(|a, b| compute_distance(a).total_cmp(&compute_distance(b)).then(b.quality.total_cmp(&a.quality)));

    let experiment = &decode.state.experiment;
    let names: Vec<&String> = experiment.gene_names.iter().chain(&experiment.decoy_names).collect();
    let (title, pixel) = match nearest {
        Some(spot @ Spot { peak, z, quality, score, .. }) => {
            let ([y, x, plane], gene) = (decode.compute_position(tile_index, &spot), names[peak.gene]);
            let plane = if experiment.has_z { format!(", z {plane}") } else { String::new() };
            let title = format!("{gene} at y {y:.1}, x {x:.1}{plane}: quality {quality:.1}, score {score:.1}");
            (title, [z, peak.y, peak.x])
        }
        None => (format!("The pixel at y {y:.0}, x {x:.0}, which has no spot"), pixel),
    };
    let colour = read_colour(&tile, &decoder.preprocessing, pixel)?;
    if !colour.iter().all(|value| value.is_finite()) {
        let message = format!("the pixel at y {y}, x {x} is not decoded, because a round has no data there");
        return Err(Error::bad_input(message));
    }
    let OmpTrace { colour, background, threshold, iterations } = decoder.model.dictionary().trace_pixel(&colour);
    let iterations =
        iterations.into_iter().map(|OmpIteration { gene, coefficient, contribution, residual, is_accepted }| {
            PlottedIteration { gene_name: names[gene].clone(), coefficient, contribution, residual, is_accepted }
        });
    let (channel_names, iterations) = (decode.get_channel_names(), iterations.collect());
    Ok(OmpTracePlot { title, colour, background, threshold, channel_names, iterations }.render_png())
}

/// Returns the index of the tile that owns a position, and the z, y and x of the pixel in that tile.
fn find_pixel(decode: &DecodeContext, Position { y, x, z }: Position) -> Result<(usize, [usize; 3])> {
    let (shape, scales) = (decode.state.shape, decode.state.get_pixel_scales());
    let extents = [shape.height, shape.width, shape.plane_count];
    for (index, tile) in decode.state.tiles.iter().enumerate() {
        let position = [y, x, z.unwrap_or(tile.origin[2] + (shape.plane_count / 2) as f64)];
        let pixel = [0, 1, 2].map(|axis| ((position[axis] - tile.origin[axis] + 0.5) / scales[axis]).floor());
        let is_inside = (0..3).all(|axis| (0.0..extents[axis] as f64).contains(&pixel[axis]));
        if is_inside && decode.state.compute_ownership(index).owns_position(position) {
            return Ok((index, [2, 0, 1].map(|axis| pixel[axis] as usize)));
        }
    }
    let plane = z.map(|z| format!(", z {z}")).unwrap_or_default();
    Err(Error::bad_input(format!("no tile covers y {y}, x {x}{plane}")))
}
