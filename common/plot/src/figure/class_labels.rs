//! Positions the name of each class on its densest region, if the classes occupy separate regions.

use std::collections::BTreeMap;

use super::variable::{Classes, MISSING_CODE};
use crate::embedding::BoundingBox;
use crate::measure_text_width;

pub const LABEL_SIZE: f32 = 38.0;
const GRID_SIDE: usize = 32;
const MAX_LABELLED_CLASS_COUNT: usize = 150;
/// Classes are separate if two rows in one grid cell agree on their class with at least this Cohen's kappa.
const MIN_KAPPA: f64 = 0.5;
/// A wider name, as a fraction of the panel, would hide the points.
const MAX_NAME_WIDTH: f32 = 0.35;
/// A label of at most this many bytes is an id, which a legend would only repeat.
const MAX_ID_LENGTH: usize = 3;

/// The rows of one class in one grid cell: their count, and the sums of their coordinates.
type CellSums = [f64; 3];

/// The labels on a panel, with their positions in layout units.
#[derive(Default)]
pub struct PanelLabels {
    pub texts: Vec<(String, [f32; 2])>,
    /// The names do not fit, so the labels are codes, which the legend explains.
    pub is_numbered: bool,
    pub replaces_legend: bool,
}

impl PanelLabels {
    /// `length` is the side of the panel.
    pub fn new(classes: &Classes, anchors: &[(u16, [f32; 2])], length: f32) -> Self {
        let get_name = |code: u16| &classes.labels[usize::from(code)];
        let are_ids = anchors.iter().all(|anchor| get_name(anchor.0).len() <= MAX_ID_LENGTH);
        let mut texts = Vec::new();
        if anchors.iter().all(|anchor| measure_text_width(get_name(anchor.0), LABEL_SIZE) <= MAX_NAME_WIDTH * length) {
            texts = separate_labels(anchors.iter().map(|&(code, position)| (get_name(code).clone(), position)), length);
        }
        let is_numbered = !are_ids && texts.len() < anchors.len();
        if is_numbered {
            texts = separate_labels(anchors.iter().map(|&(code, position)| (code.to_string(), position)), length);
        }
        Self { replaces_legend: are_ids && texts.len() == classes.list_codes().len(), texts, is_numbered }
    }
}

/// Moves each label into the panel, and by up to a line vertically off those before it. One that still overlaps is omitted.
fn separate_labels(labels: impl Iterator<Item = (String, [f32; 2])>, length: f32) -> Vec<(String, [f32; 2])> {
    let mut separated: Vec<(String, [f32; 2])> = Vec::new();
    for (label, [x, y]) in labels {
        let width = measure_text_width(&label, LABEL_SIZE);
        let x = x.min(length - width / 2.0).max(width / 2.0);
        let is_free = |y: &f32| {
            separated.iter().all(|(other, position)| {
                (position[1] - y).abs() >= 0.8 * LABEL_SIZE
                    || (position[0] - x).abs() >= (width + measure_text_width(other, LABEL_SIZE)) / 2.0 + 6.0
            })
        };
        let candidates = [0.0, 0.3, -0.3, 0.6, -0.6, 1.0, -1.0].map(|lines| y + lines * LABEL_SIZE);
        let free_y = candidates.map(|y| y.clamp(LABEL_SIZE / 2.0, length - LABEL_SIZE / 2.0)).into_iter().find(is_free);
        separated.extend(free_y.map(|y| (label, [x, y])));
    }
    separated
}

/// Returns the code and position of each class in `rows`, which may be a sample. Classes that are mixed, as samples
/// and conditions are, get none.
pub fn locate_labels(
    classes: &Classes,
    rows: impl Iterator<Item = ([f32; 2], u16)>,
    bounds: &BoundingBox,
) -> Vec<(u16, [f32; 2])> {
    if !(2..=MAX_LABELLED_CLASS_COUNT).contains(&classes.count_classes()) {
        return Vec::new();
    }
    let mut grids: BTreeMap<u16, Vec<CellSums>> = BTreeMap::new();
    for (position, code) in rows.filter(|row| row.1 != MISSING_CODE) {
        let [column, row] = [0, 1].map(|axis| {
            let fraction = (position[axis] - bounds.low[axis]) / (bounds.high[axis] - bounds.low[axis]);
            ((fraction * GRID_SIDE as f32) as usize).min(GRID_SIDE - 1)
        });
        let grid = grids.entry(code).or_insert_with(|| vec![[0.0; 3]; GRID_SIDE * GRID_SIDE]);
        let sums = &mut grid[row * GRID_SIDE + column];
        *sums = add_sums(*sums, [1.0, position[0].into(), position[1].into()]);
    }
    if compute_kappa(&grids) >= MIN_KAPPA {
        grids.iter().map(|(&code, grid)| (code, find_mode(grid))).collect()
    } else {
        Vec::new()
    }
}

fn add_sums(a: CellSums, b: CellSums) -> CellSums {
    std::array::from_fn(|index| a[index] + b[index])
}

/// (observed - chance) / (1 - chance), over the pairs of rows that share a cell. NaN if there are none.
fn compute_kappa(grids: &BTreeMap<u16, Vec<CellSums>>) -> f64 {
    let count_pairs = |count: f64| count * (count - 1.0);
    let count_cell_rows = |cell: usize| grids.values().map(|grid| grid[cell][0]).sum::<f64>();
    let pair_count: f64 = (0..GRID_SIDE * GRID_SIDE).map(count_cell_rows).map(count_pairs).sum();
    let observed = grids.values().flatten().map(|sums| count_pairs(sums[0])).sum::<f64>() / pair_count;
    let class_sizes = Vec::from_iter(grids.values().map(|grid| grid.iter().map(|sums| sums[0]).sum::<f64>()));
    let chance = class_sizes.iter().copied().map(count_pairs).sum::<f64>() / count_pairs(class_sizes.iter().sum());
    (observed - chance) / (1.0 - chance)
}

/// The centroid of the 5 x 5 cells with the most rows. Unlike a median, it lies on a class that has several parts.
fn find_mode(grid: &[CellSums]) -> [f32; 2] {
    let list_neighbours = |index: usize| index.saturating_sub(2)..GRID_SIDE.min(index + 3);
    let sum_window = |cell: usize| {
        let cells = list_neighbours(cell / GRID_SIDE)
            .flat_map(|row| list_neighbours(cell % GRID_SIDE).map(move |column| grid[row * GRID_SIDE + column]));
        cells.fold([0.0; 3], add_sums)
    };
    let windows = (0..grid.len()).filter(|&cell| grid[cell][0] > 0.0).map(sum_window);
    let [count, x, y] = windows.max_by(|a, b| a[0].total_cmp(&b[0])).expect("a class has a row");
    [(x / count) as f32, (y / count) as f32]
}
