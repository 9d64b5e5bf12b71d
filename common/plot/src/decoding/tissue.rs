//! Scatter plot of the spots, coloured by gene, in memory independent of the spot count.

use std::cmp::Reverse;

use spotsne_formats::phrases::format_count;

use super::{HEADER_HEIGHT, LABEL_SIZE, MARGIN, create_titled_canvas, truncate_text};
use crate::palette::{BACKGROUND_COLOUR, MUTED_COLOUR, TEXT_COLOUR, get_category_colour, interpolate_colours};
use crate::{Align, Canvas, Colour, Rect};

const PLOT_SIZE: f64 = 1400.0;
const LEGEND_WIDTH: f32 = 260.0;
const LEGEND_LINE_HEIGHT: f32 = 30.0;
/// The most frequent genes get distinct colours; the others use `OTHER_GENE_COLOUR`.
const MAX_COLOURED_GENES: usize = 24;
const OTHER_GENE_COLOUR: Colour = [128, 134, 146];
const SLIDE_COLOUR: Colour = [13, 16, 24];
const TILE_COLOUR: Colour = [20, 24, 35];
const TILE_BORDER_COLOUR: Colour = [46, 53, 70];

pub struct TissuePlot<'a> {
    gene_names: &'a [String],
    tile_bounds: Vec<[f64; 4]>,
    origin: [f64; 2],
    /// Plot pixels per image pixel.
    scale: f64,
    size: [usize; 2],
    /// For each plot pixel, 1 + the gene index of the last spot drawn on it, or 0.
    pixels: Vec<u16>,
    spot_counts: Vec<u64>,
}

impl<'a> TissuePlot<'a> {
    /// Each item of `tile_bounds` is `[y, x, height, width]`.
    pub fn new(gene_names: &'a [String], tile_bounds: &[[f64; 4]]) -> TissuePlot<'a> {
        let min_coordinate = |axis: usize| tile_bounds.iter().map(|tile| tile[axis]).reduce(f64::min).unwrap_or(0.0);
        let origin = [min_coordinate(0), min_coordinate(1)];
        let span = [0, 1]
            .map(|axis| tile_bounds.iter().map(|tile| tile[axis] + tile[axis + 2] - origin[axis]).fold(1.0, f64::max));
        let scale = PLOT_SIZE / span[0].max(span[1]);
        let size = span.map(|span| ((span * scale).round() as usize).max(1));
        let (pixels, spot_counts) = (vec![0; size[0] * size[1]], vec![0; gene_names.len()]);
        TissuePlot { gene_names, tile_bounds: tile_bounds.to_vec(), origin, scale, size, pixels, spot_counts }
    }

    pub fn add_spot(&mut self, gene: u32, y: f64, x: f64) {
        let to_pixel = |axis: usize, coordinate: f64| {
            (((coordinate + 0.5 - self.origin[axis]) * self.scale) as usize).min(self.size[axis] - 1)
        };
        self.pixels[to_pixel(0, y) * self.size[1] + to_pixel(1, x)] = u16::try_from(gene + 1).unwrap_or(u16::MAX);
        self.spot_counts[gene as usize] += 1;
    }

    pub fn render_png(&self) -> Vec<u8> {
        let mut ranked: Vec<usize> = (0..self.gene_names.len()).filter(|&gene| self.spot_counts[gene] > 0).collect();
        ranked.sort_by_key(|&gene| Reverse(self.spot_counts[gene]));
        let mut colours = vec![OTHER_GENE_COLOUR; self.gene_names.len()];
        for (rank, &gene) in ranked.iter().enumerate().take(MAX_COLOURED_GENES) {
            colours[gene] = brighten_colour(get_category_colour(rank));
        }
        let total: u64 = self.spot_counts.iter().sum();
        let area = Rect { left: MARGIN, top: HEADER_HEIGHT, width: self.size[1] as f32, height: self.size[0] as f32 };
        let height = (area.height + 44.0).max(LEGEND_LINE_HEIGHT * (ranked.len().min(MAX_COLOURED_GENES) + 1) as f32);
        let tiles = if self.tile_bounds.len() == 1 {
            "1 tile".into()
        } else {
            format!("{} tiles", format_count(self.tile_bounds.len() as u64))
        };
        let summary = format!("{} spots of {} genes in {tiles}; y runs down.", format_count(total), ranked.len());
        let width = area.right().max(500.0) + LEGEND_WIDTH + 2.0 * MARGIN;
        let mut canvas =
            create_titled_canvas(width, HEADER_HEIGHT + height + MARGIN / 2.0, "Spots on the tissue", &summary);

        self.draw_tiles(&mut canvas, area);
        let mean_spacing = (self.pixels.len() as f32 / total.max(1) as f32).sqrt();
        let radius = (0.23 * mean_spacing).clamp(0.5, 4.0);
        for (index, &gene_code) in self.pixels.iter().enumerate().filter(|&(_, &gene_code)| gene_code > 0) {
            let position =
                [area.left + (index % self.size[1]) as f32 + 0.5, area.top + (index / self.size[1]) as f32 + 0.5];
            canvas.draw_disc(position, radius, colours[usize::from(gene_code - 1)], 0.92);
        }
        self.draw_scale_bar(&mut canvas, area);

        let named = ranked
            .iter()
            .take(MAX_COLOURED_GENES)
            .map(|&gene| (self.gene_names[gene].clone(), colours[gene], self.spot_counts[gene]));
        let other_genes = ranked.get(MAX_COLOURED_GENES..).filter(|other_genes| !other_genes.is_empty());
        let other_genes = other_genes.map(|other_genes| {
            (
                format!("{} others", other_genes.len()),
                OTHER_GENE_COLOUR,
                other_genes.iter().map(|&gene| self.spot_counts[gene]).sum(),
            )
        });
        let left = width - LEGEND_WIDTH - MARGIN;
        for (line, (name, colour, spot_count)) in named.chain(other_genes).enumerate() {
            let y = area.top + (line as f32 + 0.5) * LEGEND_LINE_HEIGHT;
            canvas.draw_disc([left + 8.0, y], 7.0, colour, 1.0);
            canvas.draw_text(
                &truncate_text(&name, LABEL_SIZE, LEGEND_WIDTH - 120.0),
                [left + 26.0, y],
                LABEL_SIZE,
                Align::Left,
                TEXT_COLOUR,
            );
            canvas.draw_text(
                &format_count(spot_count),
                [left + LEGEND_WIDTH, y],
                LABEL_SIZE,
                Align::Right,
                MUTED_COLOUR,
            );
        }
        canvas.encode_png()
    }

    fn draw_tiles(&self, canvas: &mut Canvas, area: Rect) {
        canvas.fill_rect(area, SLIDE_COLOUR);
        let scaled = |length: f64| (length * self.scale).round() as f32;
        let rect = |&[y, x, height, width]: &[f64; 4]| Rect {
            left: area.left + scaled(x - self.origin[1]),
            top: area.top + scaled(y - self.origin[0]),
            width: scaled(width),
            height: scaled(height),
        };
        self.tile_bounds.iter().for_each(|tile| canvas.fill_rect(rect(tile), TILE_COLOUR));
        for tile in self.tile_bounds.iter().map(rect) {
            [tile.top, tile.bottom() - 1.0]
                .into_iter()
                .for_each(|top| canvas.fill_rect(Rect { top, height: 1.0, ..tile }, TILE_BORDER_COLOUR));
            [tile.left, tile.right() - 1.0]
                .into_iter()
                .for_each(|left| canvas.fill_rect(Rect { left, width: 1.0, ..tile }, TILE_BORDER_COLOUR));
        }
    }

    fn draw_scale_bar(&self, canvas: &mut Canvas, area: Rect) {
        let pixels = libm::exp10(libm::log10(PLOT_SIZE / self.scale / 4.0).floor().max(0.0)).round();
        let bar = Rect { left: area.left, top: area.bottom() + 22.0, width: (pixels * self.scale) as f32, height: 4.0 };
        canvas.fill_rect(bar, TEXT_COLOUR);
        canvas.draw_text(
            &format!("{} pixels", format_count(pixels as u64)),
            [bar.right() + 12.0, bar.top + 2.0],
            LABEL_SIZE,
            Align::Left,
            MUTED_COLOUR,
        );
    }
}

/// Brightens a palette colour for contrast against the dark background.
fn brighten_colour(colour: Colour) -> Colour {
    let max_component = f32::from(colour.into_iter().max().unwrap_or(0).max(1));
    interpolate_colours(
        colour.map(|component| (f32::from(component) * (0.35 + 0.65 * 255.0 / max_component)) as u8),
        BACKGROUND_COLOUR,
        0.08,
    )
}
