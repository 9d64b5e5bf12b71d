//! Stacked bars of each class's fraction of the rows in each group.

use std::collections::BTreeMap;

use spotsne_core::{Error, Result};
use spotsne_formats::phrases::format_count;

use super::Dataset;
use super::legend::{Legend, shorten_label};
use super::scene::{MARGIN, Scene, TEXT_SIZE, Text, measure_max_width};
use crate::palette::{BACKGROUND_COLOUR, MUTED_COLOUR, TEXT_COLOUR};
use crate::{Align, Colour, Rect, measure_text_width};

const MAX_CLASS_COUNT: usize = 256;
const MAX_BAR_COUNT: usize = 512;
const BAR_WIDTH: f32 = 1200.0;
const BAR_HEIGHT: f32 = 40.0;
const BAR_PITCH: f32 = 48.0;
const SEGMENT_TEXT_SIZE: f32 = 24.0;
const MIN_LEGEND_HEIGHT: f32 = 360.0;

/// The dataset's variables are the class, the group and, optionally, the facet by which the bars are arranged.
pub fn draw_abundances(dataset: &Dataset) -> Result<Scene> {
    let variables = &dataset.variables;
    let classes = variables[0].get_classes("colour_by", MAX_CLASS_COUNT)?;
    let groups = variables[1].get_classes("group_by", MAX_BAR_COUNT)?;
    let facets = variables.get(2).map(|facet| facet.get_classes("facet_by", MAX_BAR_COUNT)).transpose()?;
    // Keyed by the codes of the facet and the group, minus 1, so that the missing value is last.
    let mut bars: BTreeMap<[u16; 2], Vec<u64>> = BTreeMap::new();
    dataset.visit_chunks(|chunk| {
        for codes in chunk.codes.chunks_exact(variables.len()) {
            if bars.len() <= MAX_BAR_COUNT {
                let key = [codes.get(2).copied().unwrap_or(0), codes[1]].map(|code| code.wrapping_sub(1));
                bars.entry(key).or_insert_with(|| vec![0; classes.labels.len()])[usize::from(codes[0])] += 1;
            }
        }
    })?;
    if bars.len() > MAX_BAR_COUNT {
        return Err(Error::bad_input(format!("group_by and facet_by must give at most {MAX_BAR_COUNT} bars")));
    }

    let (mut scene, palette) = (Scene::new(1.0), variables[0].scale.list_colours());
    let left =
        MARGIN + 12.0 + measure_max_width(groups.list_codes().iter().map(|&it| shorten_label(&groups.labels[it])));
    let (mut top, mut previous_facet, mut count_width) = (MARGIN, None, 0f32);
    for (key, row_counts) in &bars {
        let [facet, group] = key.map(|code| usize::from(code.wrapping_add(1)));
        if let Some(facets) = facets.filter(|_| previous_facet.replace(facet) != Some(facet)) {
            let [name, label] = [&variables[2].field.name, &facets.labels[facet]].map(|text| shorten_label(text));
            scene.add_text(Text::new(format!("{name}: {label}"), [left, top + 30.0], Align::Left));
            top += 54.0;
        }
        let (middle, total) = (top + BAR_HEIGHT / 2.0, row_counts.iter().sum::<u64>());
        scene.add_text(Text::new(shorten_label(&groups.labels[group]), [left - 12.0, middle], Align::Right));
        let mut start = left;
        for code in classes.list_codes().into_iter().filter(|&code| row_counts[code] > 0) {
            let width = BAR_WIDTH * (row_counts[code] as f64 / total as f64) as f32;
            scene.add_rect(Rect { left: start, top, width, height: BAR_HEIGHT }, palette[code]);
            let label = shorten_label(&classes.labels[code]);
            if measure_text_width(&label, SEGMENT_TEXT_SIZE) + 8.0 < width {
                let text = Text::new(label, [start + width / 2.0, middle], Align::Centre);
                scene.add_text(Text { size: SEGMENT_TEXT_SIZE, colour: choose_text_colour(palette[code]), ..text });
            }
            start += width;
        }
        let count = format!("n = {}", format_count(total));
        count_width = count_width.max(measure_text_width(&count, TEXT_SIZE));
        scene.add_text(Text {
            colour: MUTED_COLOUR,
            ..Text::new(count, [left + BAR_WIDTH + 14.0, middle], Align::Left)
        });
        top += BAR_PITCH;
    }

    scene.add_rect(Rect { left, top, width: BAR_WIDTH, height: 2.0 }, MUTED_COLOUR);
    for percentage in [0u8, 25, 50, 75, 100] {
        let x = left + BAR_WIDTH * f32::from(percentage) / 100.0;
        scene.add_rect(Rect { left: x - 1.0, top, width: 2.0, height: 10.0 }, MUTED_COLOUR);
        scene.add_text(Text::new(percentage.to_string(), [x, top + 30.0], Align::Centre));
    }
    let title = format!("% of rows, by {}", shorten_label(&variables[0].field.name));
    scene.add_text(Text::new(title, [left + BAR_WIDTH / 2.0, top + 70.0], Align::Centre));
    let height = (top + 85.0 - MARGIN).max(MIN_LEGEND_HEIGHT);
    let corner = [left + BAR_WIDTH + count_width + 54.0, MARGIN];
    Legend::new(&variables[0], height, false).draw_legend(&mut scene, corner, height);
    Ok(scene)
}

/// Dark text on a light `background`, by the luma of BT.601, and otherwise white.
fn choose_text_colour(background: Colour) -> Colour {
    let [red, green, blue] = background.map(u32::from);
    if 299 * red + 587 * green + 114 * blue > 150_000 { TEXT_COLOUR } else { BACKGROUND_COLOUR }
}
