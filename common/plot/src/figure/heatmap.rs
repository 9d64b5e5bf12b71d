//! A heat map of each marker's median in each group, beside the groups' sizes.

use spotsne_core::{Error, Result};

use super::Dataset;
use super::legend::{Legend, shorten_label};
use super::scene::{MARGIN, Scene, TEXT_SIZE, Text, measure_max_width};
use super::variable::{MAX_LEVEL, MISSING_CODE, Scale};
use crate::palette::{MUTED_COLOUR, NEUTRAL_COLOUR};
use crate::{Align, Rect};

const MAX_GROUP_COUNT: usize = 256;
const CELL_SIZE: f32 = 44.0;
const CELL_GAP: f32 = 2.0;
const SIZE_BAR_WIDTH: f32 = 140.0;
const COLOUR_BAR_HEIGHT: f32 = 340.0;

/// The row count of each code of one marker in one group.
type Histogram = [u64; MAX_LEVEL as usize + 1];

/// The dataset's last variable is the group, and all others are markers. If `sorts_markers`, they are ordered by the
/// first group in which they are near their maximum.
pub fn draw_heatmap(dataset: &Dataset, sorts_markers: bool) -> Result<Scene> {
    let (group, markers) = dataset.variables.split_last().expect("a heat map has a group");
    let groups = group.get_classes("group_by", MAX_GROUP_COUNT)?;
    if let Some(marker) = markers.iter().find(|marker| !matches!(marker.scale, Scale::Quantity { .. })) {
        let name = &marker.field.name;
        return Err(Error::bad_input(format!("colour_by must name numeric columns for a heat map, got {name:?}")));
    }
    let mut histograms: Vec<Histogram> = vec![[0; _]; groups.labels.len() * markers.len()];
    dataset.visit_chunks(|chunk| {
        for codes in chunk.codes.chunks_exact(markers.len() + 1) {
            let histograms = &mut histograms[usize::from(codes[markers.len()]) * markers.len()..][..markers.len()];
            histograms.iter_mut().zip(codes).for_each(|(histogram, &code)| histogram[usize::from(code)] += 1);
        }
    })?;
    let medians: Vec<_> = histograms.iter().map(find_median_level).collect();
    let get_median = |code: usize, marker: usize| medians[code * markers.len() + marker];
    let (codes, mut columns) = (groups.list_codes(), Vec::from_iter(0..markers.len()));
    if sorts_markers {
        columns.sort_by_cached_key(|&marker| {
            let max = codes.iter().map(|&code| get_median(code, marker)).max().unwrap_or(0);
            codes.iter().position(|&code| get_median(code, marker) >= max - max / 8)
        });
    }

    let labels = Vec::from_iter(codes.iter().map(|&code| shorten_label(&groups.labels[code])));
    let names = Vec::from_iter(columns.iter().map(|&marker| shorten_label(&markers[marker].field.name)));
    let (width, height) = (CELL_SIZE * columns.len() as f32, CELL_SIZE * codes.len() as f32);
    let title = shorten_label(&group.field.name);
    let top = MARGIN + (measure_max_width([&title]).max(COLOUR_BAR_HEIGHT) - height).max(0.0) / 2.0;
    let area = Rect { left: MARGIN + TEXT_SIZE + 26.0 + measure_max_width(&labels), top, width, height };
    let (mut scene, palette) = (Scene::new(1.0), markers[0].scale.list_colours());
    let title = Text::new(title, [MARGIN + TEXT_SIZE / 2.0, top + height / 2.0], Align::Centre);
    scene.add_text(Text { is_vertical: true, colour: MUTED_COLOUR, ..title });
    let max_row_count = groups.row_counts.iter().copied().max().unwrap_or(1);
    for (row, (&code, label)) in codes.iter().zip(labels).enumerate() {
        let (top, side) = (top + CELL_SIZE * row as f32, CELL_SIZE - CELL_GAP);
        scene.add_text(Text::new(label, [area.left - 12.0, top + side / 2.0], Align::Right));
        for (column, &marker) in columns.iter().enumerate() {
            let cell = Rect { left: area.left + CELL_SIZE * column as f32, top, width: side, height: side };
            scene.add_rect(cell, palette[usize::from(get_median(code, marker))]);
        }
        let row_count = groups.row_counts[code] as f64;
        let width = SIZE_BAR_WIDTH * (row_count / max_row_count as f64) as f32;
        let bar = Rect { left: area.right() + 14.0, top: top + 6.0, width, height: side - 12.0 };
        scene.add_rect(bar, NEUTRAL_COLOUR);
        let percentage = 100.0 * row_count / dataset.count_rows() as f64;
        let text = if percentage < 0.1 { "<0.1%".to_owned() } else { format!("{percentage:.1}%") };
        scene.add_text(Text::new(text, [bar.right() + 8.0, top + side / 2.0], Align::Left));
    }
    scene.extend_to([
        area.right(),
        (area.bottom() + 10.0 + measure_max_width(&names)).max(top + area.bottom() - MARGIN),
    ]);
    for (column, name) in names.into_iter().enumerate() {
        let anchor = [area.left + CELL_SIZE * (column as f32 + 0.5), area.bottom() + 10.0];
        scene.add_text(Text { is_vertical: true, ..Text::new(name, anchor, Align::Right) });
    }
    let corner = [area.right() + SIZE_BAR_WIDTH + 140.0, top + (height - COLOUR_BAR_HEIGHT) / 2.0];
    Legend::create_bar(0.0, 1.0, "median, scaled").draw_legend(&mut scene, corner, COLOUR_BAR_HEIGHT);
    Ok(scene)
}

/// The mean of the two middle levels, which is the level of the median, since levels are monotonic in the values.
fn find_median_level(histogram: &Histogram) -> u16 {
    let value_count: u64 = histogram[1..].iter().sum();
    let find_level = |rank: u64| {
        let mut cumulative_count = 0;
        let level = (1..=MAX_LEVEL).find(|&level| {
            cumulative_count += histogram[usize::from(level)];
            cumulative_count > rank
        });
        level.unwrap_or(MISSING_CODE)
    };
    find_level(value_count.saturating_sub(1) / 2).midpoint(find_level(value_count / 2))
}
