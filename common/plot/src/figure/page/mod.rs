//! A self-contained page on which the rows can be zoomed, recoloured and selected. The scripts beside this file draw them.

use std::io::Write;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use spotsne_core::Result;
use spotsne_formats::text::push_field;

use super::class_labels::locate_labels;
use super::variable::{FieldValues, Interpretation, Scale, Variable};
use super::{Axes, Dataset};
use crate::palette::{format_colour, get_category_colour};

/// A page of more rows holds an evenly spaced sample of this many.
pub const MAX_PAGE_ROW_COUNT: u64 = 2_000_000;
const LABEL_SAMPLE_ROW_COUNT: usize = 1 << 17;

pub struct Page {
    pub title: String,
    pub axes: Axes,
    /// The names of [`RowChunk::ids`](super::RowChunk::ids).
    pub id_names: Vec<String>,
    /// The index of the variable by whose classes the rows can be filtered.
    pub facet: Option<usize>,
    pub has_labels: bool,
}

/// The rows on the page, by column.
struct PageRows {
    positions: Vec<[f32; 2]>,
    codes: Vec<Vec<u16>>,
    ids: Vec<Vec<u64>>,
}

impl Page {
    pub fn estimate_memory(row_count: u64, variable_count: usize) -> u64 {
        row_count.min(MAX_PAGE_ROW_COUNT) * (48 + 2 * variable_count as u64)
    }

    pub fn write_html(&self, dataset: &Dataset, out: &mut impl Write) -> Result<()> {
        self.facet.map(|index| dataset.variables[index].get_classes("facet_by", 1000)).transpose()?;
        let rows = self.collect_rows(dataset)?;
        let variables = (0..dataset.variables.len()).map(|index| self.describe_variable(dataset, index, &rows));
        let manifest = json!({
            "title": self.title,
            "axes": self.axes.names,
            "isSpatial": self.axes.is_spatial,
            "bounds": [dataset.bounds.low, dataset.bounds.high],
            "rowCount": rows.positions.len(),
            "totalRowCount": dataset.count_rows(),
            "idNames": self.id_names,
            "facet": self.facet,
            "hasLabels": self.has_labels,
            "variables": Vec::from_iter(variables),
        });
        write!(out, "{}<style>\n{}</style>\n", include_str!("page.html"), include_str!("page.css"))?;
        // With `<` escaped, no label can end the element.
        let manifest = manifest.to_string().replace('<', "\\u003c");
        writeln!(out, "<script type=application/json id=manifest>{manifest}</script>")?;
        let positions = rows.positions.as_flattened().iter().flat_map(|coordinate| coordinate.to_le_bytes());
        write_array(out, "positions", "Float32", &Vec::from_iter(positions))?;
        for (index, ids) in rows.ids.iter().enumerate() {
            write_integers(out, &format!("ids-{index}"), ids)?;
        }
        for (index, codes) in rows.codes.iter().enumerate() {
            write_integers(out, &format!("codes-{index}"), codes)?;
        }
        let scripts = [include_str!("data.js"), include_str!("plot.js"), include_str!("viewer.js")];
        Ok(writeln!(out, "<script>\n\"use strict\";\n{}</script>\n</html>", scripts.concat())?)
    }

    fn collect_rows(&self, dataset: &Dataset) -> Result<PageRows> {
        let (total, width) = (dataset.count_rows(), dataset.variables.len());
        let (kept_count, mut remainder) = (total.min(MAX_PAGE_ROW_COUNT), 0);
        let mut rows = PageRows {
            positions: Vec::with_capacity(kept_count as usize),
            codes: Vec::from_iter((0..width).map(|_| Vec::with_capacity(kept_count as usize))),
            ids: vec![Vec::new(); self.id_names.len()],
        };
        dataset.visit_chunks(|chunk| {
            // Bresenham's algorithm keeps exactly `kept_count` of `total` rows.
            let kept_rows = Vec::from_iter((0..chunk.positions.len()).filter(|_| {
                remainder += kept_count;
                let is_kept = remainder >= total;
                remainder -= if is_kept { total } else { 0 };
                is_kept
            }));
            rows.positions.extend(kept_rows.iter().map(|&row| chunk.positions[row]));
            for (index, codes) in rows.codes.iter_mut().enumerate() {
                codes.extend(kept_rows.iter().map(|&row| chunk.codes[row * width + index]));
            }
            for (ids, chunk_ids) in rows.ids.iter_mut().zip(&chunk.ids) {
                ids.extend(kept_rows.iter().map(|&row| chunk_ids[row]));
            }
        })?;
        Ok(rows)
    }

    fn describe_variable(&self, dataset: &Dataset, index: usize, rows: &PageRows) -> Value {
        let Variable { field, scale } = &dataset.variables[index];
        let colours = Vec::from_iter(scale.list_colours().into_iter().map(format_colour));
        let mut description = json!({"name": field.name, "unit": field.unit, "colours": colours});
        match scale {
            Scale::Quantity { low, high } => description["range"] = json!([low, high]),
            Scale::Classes(classes) => {
                let sample = rows.positions.iter().copied().zip(rows.codes[index].iter().copied());
                let sample = sample.step_by(rows.positions.len().div_ceil(LABEL_SAMPLE_ROW_COUNT));
                let anchors = locate_labels(classes, sample.filter(|_| !self.axes.is_spatial), &dataset.bounds);
                description["labels"] = json!(classes.labels);
                description["rowCounts"] = json!(classes.row_counts);
                description["anchors"] = json!(anchors);
                if matches!(field.values, FieldValues::Annotation(_, Interpretation::FileNames)) {
                    let paths = classes.labels[1..].iter().map(|label| format!("{}{label}", classes.prefix));
                    let fields = [String::new()].into_iter().chain(paths).map(format_csv_field);
                    description["exportFields"] = fields.collect();
                }
            }
            // The page does not estimate density, so all rows get one colour.
            Scale::Density => {
                description["name"] = json!("nothing");
                description["colours"] = json!(vec![format_colour(get_category_colour(0)); colours.len()]);
            }
        }
        description
    }
}

fn format_csv_field(text: String) -> String {
    let mut field = Vec::new();
    push_field(&mut field, text);
    String::from_utf8_lossy(&field).into_owned()
}

/// Writes `values` as the narrowest typed array of JavaScript that holds them.
fn write_integers<T: Copy + Into<u64>>(out: &mut impl Write, id: &str, values: &[T]) -> Result<()> {
    let values = || values.iter().map(|&value| value.into());
    let (type_name, bytes): (_, Vec<u8>) = match values().max().unwrap_or(0) {
        ..=0xff => ("Uint8", values().map(|value| value as u8).collect()),
        0x100..=0xffff => ("Uint16", values().flat_map(|value| (value as u16).to_le_bytes()).collect()),
        0x1_0000..=0xffff_ffff => ("Uint32", values().flat_map(|value| (value as u32).to_le_bytes()).collect()),
        _ => ("Float64", values().flat_map(|value| (value as f64).to_le_bytes()).collect()),
    };
    write_array(out, id, type_name, &bytes)
}

fn write_array(out: &mut impl Write, id: &str, type_name: &str, bytes: &[u8]) -> Result<()> {
    let text = Base64Display::new(bytes, &BASE64_STANDARD);
    Ok(writeln!(out, "<script type=application/octet-stream id={id} data-type={type_name}>{text}</script>")?)
}
