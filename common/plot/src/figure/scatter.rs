//! A grid of scatter plots: one panel for each variable and facet.

use rayon::prelude::*;
use spotsne_core::{Error, Result};
use spotsne_formats::phrases::format_count;

use super::class_labels::{LABEL_SIZE, PanelLabels, locate_labels};
use super::legend::{Legend, shorten_label};
use super::raster::{Raster, Viewport};
use super::scene::{MARGIN, Scene, Shape, TITLE_SIZE, Text};
use super::variable::Scale;
use super::{Axes, Dataset};
use crate::palette::{BACKGROUND_COLOUR, GRID_COLOUR, MUTED_COLOUR};
use crate::{Align, Canvas, Rect, truncate_text};

const MAX_PANEL_COUNT: usize = 256;
const MAX_FACET_COUNT: usize = 128;
/// Of all panels together.
const MAX_PIXEL_COUNT: usize = 64_000_000;
const LABEL_SAMPLE_ROW_COUNT: u64 = 1 << 17;
const TITLE_HEIGHT: f32 = 56.0;
const GAP: f32 = 22.0;
/// The space for the name of an axis.
const AXIS_WIDTH: f32 = 44.0;
const AXIS_LENGTH: f32 = 150.0;

pub struct ScatterGrid {
    pub axes: Axes,
    /// The dataset's last variable is the facet. All others colour panels.
    pub has_facets: bool,
    pub column_count: Option<usize>,
    /// The side of a panel, in pixels.
    pub panel_size: Option<usize>,
    /// The diameter of a point, in pixels.
    pub point_size: Option<f32>,
    pub has_labels: bool,
}

#[derive(Clone, Copy)]
struct Panel {
    variable: usize,
    facet: usize,
    has_legend: bool,
}

impl ScatterGrid {
    /// An upper bound, for at most `panel_count` panels: each pixel has an accumulator, a slot and several copies.
    pub fn estimate_memory(panel_size: Option<usize>, panel_count: usize, row_count: u64) -> u64 {
        let side = panel_size.unwrap_or_else(|| choose_panel_size(panel_count.min(MAX_PANEL_COUNT)));
        let pixel_count = (panel_count.min(MAX_PANEL_COUNT) * side * side).min(MAX_PIXEL_COUNT) as u64;
        16 * pixel_count + 20 * pixel_count.min(row_count * panel_count as u64)
    }

    pub fn draw_scene(&self, dataset: &Dataset) -> Result<Scene> {
        let (variables, facet) = dataset.variables.split_at(dataset.variables.len() - usize::from(self.has_facets));
        let facet_classes = facet.first().map(|facet| facet.get_classes("facet_by", MAX_FACET_COUNT)).transpose()?;
        let facet_codes = facet_classes.map_or(vec![0], |classes| classes.list_codes());
        let panel_count = variables.len() * facet_codes.len();
        let side = self.panel_size.unwrap_or_else(|| choose_panel_size(panel_count));
        validate_size(panel_count, side)?;

        let row_count =
            facet_classes.and_then(|it| it.row_counts.iter().copied().max()).unwrap_or(dataset.count_rows());
        let default_radius = (0.42 / (row_count as f32).sqrt()).min(0.008) * side as f32;
        let radius = self.point_size.map_or(default_radius, |size| size / 2.0).clamp(0.5, side as f32 / 8.0);
        let viewport = Viewport::new(&dataset.bounds, side, radius, self.axes.is_spatial);
        let mut raster = Raster::new(viewport, variables, facet_codes.len());
        let stride = dataset.count_rows().div_ceil(LABEL_SAMPLE_ROW_COUNT) as usize;
        let mut samples = vec![Vec::new(); variables.len()];
        dataset.visit_chunks(|chunk| {
            // The rows without a class are the last facet.
            let get_facet = |code: &u16| usize::from(code.wrapping_sub(1)).min(facet_codes.len() - 1);
            raster.add_chunk(&chunk, |codes| codes.get(variables.len()).map_or(0, get_facet));
            for (index, sample) in samples.iter_mut().enumerate() {
                if matches!(variables[index].scale, Scale::Classes(_)) && self.has_labels && !self.axes.is_spatial {
                    let codes = chunk.codes[index..].iter().step_by(stride * dataset.variables.len());
                    sample.extend(chunk.positions.iter().copied().step_by(stride).zip(codes.copied()));
                }
            }
        })?;

        let facets: Vec<_> =
            (0..facet_codes.len()).into_par_iter().map(|it| raster.resolve_facet(it, variables)).collect();
        drop(raster);
        let mut background = Canvas::new(side, side, BACKGROUND_COLOUR);
        if facets.len() > 1 {
            viewport.paint_discs(&mut background, facets.iter().flat_map(|it| &it.pixels).map(|&it| (it, GRID_COLOUR)));
        }
        let rows = self.arrange_panels(variables.len(), facets.len());
        let paint_panel = |panel: &Panel| {
            let (mut image, facet) = (background.clone(), &facets[panel.facet]);
            let palette = variables[panel.variable].scale.list_colours();
            let colours = facet.codes[panel.variable].iter().map(|&code| palette[usize::from(code)]);
            viewport.paint_discs(&mut image, facet.pixels.iter().copied().zip(colours));
            image
        };
        let images: Vec<_> = rows.concat().par_iter().map(paint_panel).collect();

        // Text is smaller beside one or two panels, since those are printed larger.
        let length = if panel_count <= 2 { 900.0 } else { 600.0 };
        let mut scene = Scene::new(side as f32 / length);
        let (mut labels, mut legends) = (Vec::new(), Vec::new());
        for (variable, sample) in variables.iter().zip(samples) {
            let mut panel_labels = PanelLabels::default();
            if let Scale::Classes(classes) = &variable.scale {
                let mut anchors = locate_labels(classes, sample.into_iter(), &dataset.bounds);
                anchors
                    .iter_mut()
                    .for_each(|it| it.1 = viewport.map_to_pixels(it.1).map(|pixels| pixels / scene.scale));
                panel_labels = PanelLabels::new(classes, &anchors, length);
            }
            legends
                .push((!panel_labels.replaces_legend).then(|| Legend::new(variable, length, panel_labels.is_numbered)));
            labels.push(panel_labels.texts);
        }

        let get_legend = |panel: &Panel| legends[panel.variable].as_ref().filter(|_| panel.has_legend);
        let measure_column = |column: usize| {
            let legends = rows.iter().filter_map(|row| get_legend(row.get(column)?));
            length + GAP + legends.map(|legend| legend.measure_width() + 2.0 * GAP).fold(0.0, f32::max)
        };
        let column_widths: Vec<_> = (0..rows[0].len()).map(measure_column).collect();
        let (mut images, mut top) = (images.into_iter(), MARGIN + TITLE_HEIGHT);
        for row in &rows {
            let mut left = MARGIN + AXIS_WIDTH;
            for ((panel, width), image) in row.iter().zip(&column_widths).zip(&mut images) {
                let area = Rect { left, top, width: length, height: length };
                scene.shapes.push(Shape::Image(area, image));
                let mut title = variables[panel.variable].field.name.clone();
                if let Some(classes) = facet_classes {
                    title = format!("{title} · {}", classes.labels[facet_codes[panel.facet]]);
                }
                let title = truncate_text(&title, TITLE_SIZE, length);
                let title = Text::new(title, [left + length / 2.0, top - TITLE_HEIGHT / 2.0], Align::Centre);
                scene.add_text(Text { size: TITLE_SIZE, ..title });
                for (label, [x, y]) in &labels[panel.variable] {
                    let text = Text::new(label, [left + x, top + y], Align::Centre);
                    scene.add_text(Text { size: LABEL_SIZE, has_halo: true, ..text });
                }
                get_legend(panel).inspect(|legend| legend.draw_legend(&mut scene, [area.right() + GAP, top], length));
                scene.extend_to([area.right(), area.bottom() + AXIS_WIDTH]);
                left += width;
            }
            top += length + GAP + TITLE_HEIGHT;
        }
        self.draw_axes(&mut scene, top - GAP - TITLE_HEIGHT, dataset.count_rows());
        Ok(scene)
    }

    /// Without facets the variables wrap. With them each variable starts a row, and has one legend.
    fn arrange_panels(&self, variable_count: usize, facet_count: usize) -> Vec<Vec<Panel>> {
        let block_length = if self.has_facets { facet_count } else { variable_count };
        let default_column_count = match block_length {
            _ if self.has_facets && variable_count > 1 => block_length.div_ceil(block_length.div_ceil(8)),
            ..=3 => block_length,
            _ => (block_length - 1).isqrt() + 1,
        };
        let column_count = self.column_count.unwrap_or(default_column_count).min(block_length);
        let create_panel = |index: usize| {
            let (variable, facet) = (index / facet_count, index % facet_count);
            Panel { variable, facet, has_legend: !self.has_facets || facet + 1 == column_count }
        };
        let panels: Vec<_> = (0..variable_count * facet_count).map(create_panel).collect();
        panels.chunks(block_length).flat_map(|block| block.chunks(column_count)).map(<[_]>::to_vec).collect()
    }

    /// An embedding's coordinates have no unit, so the axes are only named, in the bottom left corner.
    fn draw_axes(&self, scene: &mut Scene, bottom: f32, row_count: u64) {
        let (left, [x_name, y_name]) =
            (MARGIN + AXIS_WIDTH - 4.0, self.axes.names.each_ref().map(|it| shorten_label(it)));
        scene.add_rect(Rect { left, top: bottom + 2.0, width: AXIS_LENGTH, height: 2.0 }, MUTED_COLOUR);
        scene.add_rect(Rect { left, top: bottom + 4.0 - AXIS_LENGTH, width: 2.0, height: AXIS_LENGTH }, MUTED_COLOUR);
        let caption = format!("n = {}", format_count(row_count));
        let [x_text, y_text, caption] = [
            Text::new(x_name, [left, bottom + 28.0], Align::Left),
            Text { is_vertical: true, ..Text::new(y_name, [left - 24.0, bottom + 4.0], Align::Left) },
            Text::new(caption, [scene.size[0] - MARGIN, bottom + 28.0], Align::Right),
        ];
        [x_text, y_text, caption].into_iter().for_each(|text| scene.add_text(Text { colour: MUTED_COLOUR, ..text }));
    }
}

fn choose_panel_size(panel_count: usize) -> usize {
    match panel_count {
        ..=2 => 1350,
        3..=6 => 900,
        7..=36 => 600,
        _ => (36 * 600 * 600 / panel_count).isqrt(),
    }
}

fn validate_size(panel_count: usize, side: usize) -> Result<()> {
    if panel_count > MAX_PANEL_COUNT {
        let message = format!("colour_by and facet_by must give at most {MAX_PANEL_COUNT} panels, got {panel_count}");
        return Err(Error::bad_input(message));
    } else if panel_count * side * side > MAX_PIXEL_COUNT {
        let max_side = (MAX_PIXEL_COUNT / panel_count).isqrt();
        return Err(Error::bad_input(format!("size must be at most {max_side} for {panel_count} panels, got {side}")));
    }
    Ok(())
}
