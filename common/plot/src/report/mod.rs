//! `report.html`: a self-contained page on the quality of a decoded experiment.

mod overlay;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use html_escape::encode_text;
pub use overlay::Projection;
use spotsne_formats::qc::{QC_COLUMNS, QcRow};

/// A longer table would make the page slow. Flagged rows take precedence.
const MAX_TABLE_ROWS: usize = 3000;

/// The PNG overlays of one region of a tile.
pub struct TileOverlays {
    pub tile_index: usize,
    pub reference_round: usize,
    /// Each other round, with its overlay before and after registration.
    pub rounds: Vec<(usize, [Vec<u8>; 2])>,
}

/// Displays as HTML.
pub struct QcReport<'a> {
    pub summary: &'a str,
    pub notices: &'a [String],
    /// Each tile's `[y, x, height, width]`.
    pub tile_bounds: &'a [[f64; 4]],
    pub rows: &'a [QcRow],
    pub overlays: &'a [TileOverlays],
    /// The description and the PNG file of each plot.
    pub plots: &'a [(&'a str, &'a [u8])],
}

impl Display for QcReport<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<title>spotsne decode</title>")?;
        writeln!(out, "<style>\n{}</style>\n<h1>Decoding report</h1>", include_str!("style.css"))?;
        writeln!(out, "<p>{}. Tiles and rounds count from 0.</p>", encode_text(self.summary))?;
        if self.notices.is_empty() {
            writeln!(out, "<p>No tile or round is flagged.</p>")?;
        } else {
            writeln!(out, "<h2>Findings</h2>\n<ul>")?;
            self.notices.iter().try_for_each(|notice| writeln!(out, "<li>{}</li>", encode_text(notice)))?;
            writeln!(out, "</ul>")?;
        }
        if self.tile_bounds.len() > 1 {
            self.write_tile_map(out)?;
        }
        self.write_overlays(out)?;
        writeln!(out, "<h2>Calls and dyes</h2>\n<p class=plots>")?;
        self.plots.iter().try_for_each(|(description, png)| write_image(out, description, png))?;
        writeln!(out, "</p>")?;
        self.write_table(out)?;
        writeln!(out, "</html>")
    }
}

impl QcReport<'_> {
    fn write_tile_map(&self, out: &mut Formatter) -> fmt::Result {
        let flagged_tiles: BTreeSet<usize> = self.iter_flagged_rows().map(|row| row.tile_index).collect();
        let [(top, height), (left, width)] = [0, 1].map(|axis| {
            let min = self.tile_bounds.iter().map(|bounds| bounds[axis]).fold(f64::MAX, f64::min);
            (min, self.tile_bounds.iter().map(|bounds| bounds[axis] + bounds[axis + 2] - min).fold(0.0, f64::max))
        });
        writeln!(out, "<h2>Tiles</h2>\n<p>The tiles at their refined origins. Flagged ones are orange.</p>")?;
        let font_size = (self.tile_bounds[0][2].min(self.tile_bounds[0][3]) / 3.0).min(height.max(width) / 24.0);
        writeln!(out, "<svg viewBox='0 0 {width:.0} {height:.0}' font-size='{font_size:.1}' role=img>")?;
        for (index, &[y, x, height, width]) in self.tile_bounds.iter().enumerate() {
            let (y, x, class) = (y - top, x - left, get_class(flagged_tiles.contains(&index)));
            write!(out, "<rect{class} x='{x:.0}' y='{y:.0}' width='{width}' height='{height}'/>")?;
            writeln!(out, "<text x='{:.0}' y='{:.0}'>{index}</text>", x + width / 2.0, y + height / 2.0)?;
        }
        writeln!(out, "</svg>")
    }

    fn write_overlays(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(
            out,
            "<h2>Registration</h2>\n<p>Each round is green, over the reference round in magenta, so aligned"
        )?;
        writeln!(out, "spots are white. The most flagged tiles are shown, or else the first.</p>")?;
        for TileOverlays { tile_index, reference_round, rounds } in self.overlays {
            writeln!(out, "<div class=scroll><table class=overlays>")?;
            write!(out, "<caption>Tile {tile_index}, over round {reference_round}</caption>\n<tr><td>")?;
            rounds.iter().try_for_each(|(round, _)| write!(out, "<th>Round {round}"))?;
            for (index, label) in ["Before", "After"].into_iter().enumerate() {
                write!(out, "\n<tr><th>{label}")?;
                for (round, images) in rounds {
                    write!(out, "<td>")?;
                    write_image(out, &format!("{label} registration, round {round}"), &images[index])?;
                }
            }
            writeln!(out, "</table></div>")?;
        }
        Ok(())
    }

    fn write_table(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "<h2>Rounds</h2>")?;
        let unflagged_rows = self.rows.iter().filter(|row| row.flags.is_empty());
        let mut rows: Vec<_> = self.iter_flagged_rows().chain(unflagged_rows).take(MAX_TABLE_ROWS).collect();
        rows.sort_by_key(|row| (row.tile_index, row.round));
        if rows.len() < self.rows.len() {
            writeln!(out, "<p>These are {} of the {} rows of qc.csv.</p>", rows.len(), self.rows.len())?;
        }
        write!(out, "<table class=rounds>\n<thead><tr>")?;
        QC_COLUMNS.iter().try_for_each(|column| write!(out, "<th>{}", column.replace('_', " ")))?;
        writeln!(out, "<tbody>")?;
        for row in rows {
            writeln!(out, "<tr{}><td>{}", get_class(!row.flags.is_empty()), row.format_fields().join("<td>"))?;
        }
        writeln!(out, "</table>")
    }

    fn iter_flagged_rows(&self) -> impl Iterator<Item = &QcRow> {
        self.rows.iter().filter(|row| !row.flags.is_empty())
    }
}

fn get_class(is_flagged: bool) -> &'static str {
    if is_flagged { " class=flagged" } else { "" }
}

fn write_image(out: &mut Formatter, description: &str, png: &[u8]) -> fmt::Result {
    let description = html_escape::encode_double_quoted_attribute(description);
    writeln!(
        out,
        "<img alt=\"{description}\" src=\"data:image/png;base64,{}\">",
        Base64Display::new(png, &BASE64_STANDARD)
    )
}
