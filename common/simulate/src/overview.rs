//! The demo's overview plot: a crop of the simulated images, its decoded spots, and the clusters of all cells in
//! their embedding and on the tissue.

use spotsne_formats::phrases::format_count;
use spotsne_plot::decoding::{HEADER_HEIGHT, LABEL_SIZE, MARGIN, create_titled_canvas};
use spotsne_plot::palette::{BACKGROUND_COLOUR, GRID_COLOUR, TEXT_COLOUR, get_category_colour, interpolate_colours};
use spotsne_plot::{Align, Canvas, Colour, Rect};

use crate::tissue::{CAMERA_OFFSET, CELL_TYPE_COUNT, SyntheticTissue};

/// Size in pixels of the crop from the first tile; `ZOOM` is its magnification.
const CROP_SIZE: usize = 180;
const ZOOM: usize = 3;
const PANEL_SIZE: f32 = (CROP_SIZE * ZOOM) as f32;
const DYE_COLOURS: [[f32; 3]; 4] = [[0.15, 0.5, 1.0], [0.1, 1.0, 0.35], [1.0, 0.75, 0.05], [1.0, 0.15, 0.55]];

pub struct OverviewPlot<'a> {
    pub tissue: &'a SyntheticTissue,
    /// Gene index and `[y, x]` position of each call.
    pub spots: &'a [(usize, [f32; 2])],
    /// Embedding coordinates and cluster of each cell of `tissue`.
    pub embedding: &'a [([f32; 2], usize)],
}

impl OverviewPlot<'_> {
    pub fn render_png(&self) -> Vec<u8> {
        let params = self.tissue.params;
        let (tile_count, round_count) = (params.grid_size * params.grid_size, params.round_count);
        let (spot_count, cell_count) =
            (format_count(self.spots.len() as u64), format_count(self.embedding.len() as u64));
        let summary = format!(
            "A simulated tissue: {tile_count} tiles of {round_count} rounds give {spot_count} spots and {cell_count} cells."
        );
        let (width, height) = (4.0 * PANEL_SIZE + 5.0 * MARGIN, HEADER_HEIGHT + PANEL_SIZE + 1.6 * MARGIN);
        let mut canvas = create_titled_canvas(width, height, "From images to spots to cell types", &summary);
        let captions = [
            "One round, with a colour for each dye",
            "Decoded spots, by the type that their gene marks",
            "The embedding of all cells, by Leiden cluster",
            "The clusters on the tissue",
        ];
        let areas = [0.0, 1.0, 2.0, 3.0].map(|index| Rect {
            left: MARGIN + index * (PANEL_SIZE + MARGIN),
            top: HEADER_HEIGHT,
            width: PANEL_SIZE,
            height: PANEL_SIZE,
        });
        self.draw_image(&mut canvas, areas[0]);
        let labels = self.tissue.render_labels();
        self.draw_spots(&mut canvas, areas[1], &labels);
        self.draw_embedding(&mut canvas, areas[2]);
        self.draw_tissue(&mut canvas, areas[3], &labels);
        for (area, caption) in areas.into_iter().zip(captions) {
            canvas.draw_text(caption, [area.left, area.bottom() + 26.0], LABEL_SIZE + 2.0, Align::Left, TEXT_COLOUR);
        }
        canvas.encode_png()
    }

    fn draw_image(&self, canvas: &mut Canvas, area: Rect) {
        let (params, image) = (self.tissue.params, self.tissue.render_tile(0));
        draw_pixels(canvas, area, |y, x| {
            let planes =
                image.chunks(params.plane_count * params.tile_size * params.tile_size).take(params.channel_count);
            let intensity = |component: usize| -> f32 {
                let signal = |(plane, dye): (&[u16], [f32; 3])| {
                    (f32::from(plane[y * params.tile_size + x]) - CAMERA_OFFSET) * dye[component]
                };
                planes.clone().zip(DYE_COLOURS).map(signal).sum()
            };
            std::array::from_fn(|component| (12.0 + 230.0 * intensity(component) / params.brightness as f32) as u8)
        });
    }

    fn draw_spots(&self, canvas: &mut Canvas, area: Rect, labels: &[u32]) {
        let tissue_size = self.tissue.params.compute_tissue_size();
        let type_colours: [Colour; CELL_TYPE_COUNT] =
            std::array::from_fn(|it| get_category_colour(self.find_cluster(it)));
        draw_pixels(canvas, area, |y, x| {
            if labels[y * tissue_size + x] == 0 {
                interpolate_colours(BACKGROUND_COLOUR, GRID_COLOUR, 0.25)
            } else {
                GRID_COLOUR
            }
        });
        for &(gene, position) in self
            .spots
            .iter()
            .filter(|spot| spot.1.iter().all(|position| (1.0..CROP_SIZE as f32 - 2.0).contains(position)))
        {
            let [y, x] = position.map(|position| (position + 0.5) * ZOOM as f32);
            canvas.draw_disc([area.left + x, area.top + y], 4.2, type_colours[gene % CELL_TYPE_COUNT], 1.0);
        }
    }

    /// The median cluster of the cells of `cell_type`, which is that of their majority if there is one.
    fn find_cluster(&self, cell_type: usize) -> usize {
        let cells = self.embedding.iter().zip(&self.tissue.cells).filter(|(_, cell)| cell.cell_type == cell_type);
        let mut clusters = Vec::from_iter(cells.map(|((_, cluster), _)| *cluster));
        clusters.sort_unstable();
        clusters.get(clusters.len() / 2).copied().unwrap_or(0)
    }

    /// Fills each cell with the colour of its cluster, at 2 x 2 samples for each pixel.
    fn draw_tissue(&self, canvas: &mut Canvas, area: Rect, labels: &[u32]) {
        let (tissue_size, side) = (self.tissue.params.compute_tissue_size(), PANEL_SIZE as usize);
        let sample_colour = |[y, x]: [usize; 2]| {
            let label = labels[y * tissue_size / (2 * side) * tissue_size + x * tissue_size / (2 * side)] as usize;
            let cell = label.checked_sub(1).and_then(|index| self.embedding.get(index));
            cell.map_or(BACKGROUND_COLOUR, |&(_, cluster)| get_category_colour(cluster))
        };
        for (y, x) in (0..side).flat_map(|y| (0..side).map(move |x| (y, x))) {
            for sample in 0..4 {
                let colour = sample_colour([2 * y + sample / 2, 2 * x + sample % 2]);
                canvas.blend_pixel(area.left as usize + x, area.top as usize + y, colour, 1.0 / (sample + 1) as f32);
            }
        }
    }

    fn draw_embedding(&self, canvas: &mut Canvas, area: Rect) {
        canvas.fill_rect(area, interpolate_colours(BACKGROUND_COLOUR, GRID_COLOUR, 0.25));
        let coordinates = |axis: usize| self.embedding.iter().map(move |(position, _)| position[axis]);
        let [low, high] =
            [f32::min, f32::max].map(|reducer| [0, 1].map(|axis| coordinates(axis).reduce(reducer).unwrap_or(0.0)));
        let scale = 0.88 * PANEL_SIZE / (high[0] - low[0]).max(high[1] - low[1]);
        for &(position, cluster) in self.embedding {
            let [x, y] = [0, 1].map(|axis| (position[axis] - (low[axis] + high[axis]) / 2.0) * scale);
            canvas.draw_disc(
                [area.left + PANEL_SIZE / 2.0 + x, area.top + PANEL_SIZE / 2.0 - y],
                3.4,
                get_category_colour(cluster),
                0.85,
            );
        }
    }
}

fn draw_pixels(canvas: &mut Canvas, area: Rect, colour: impl Fn(usize, usize) -> Colour) {
    for (y, x) in (0..CROP_SIZE).flat_map(|y| (0..CROP_SIZE).map(move |x| (y, x))) {
        let [left, top] = [area.left + (x * ZOOM) as f32, area.top + (y * ZOOM) as f32];
        canvas.fill_rect(Rect { left, top, width: ZOOM as f32, height: ZOOM as f32 }, colour(y, x));
    }
}
