//! CSV tables of spots: `spots.csv` (the calls) and `candidates.csv` (all candidates with their metrics).

use std::collections::HashMap;
use std::io::BufReader;

use bytemuck::{Pod, Zeroable};
use serde::Deserialize;
use spotsne_core::{Source, SourceReader};

use crate::text::{push_field, remove_formula_guard};
use crate::{Error, Result};

/// A candidate spot. The in-memory layout is also its encoding in blobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Pod, Zeroable)]
#[repr(C)]
pub struct Spot {
    pub y: f64,
    pub x: f64,
    #[serde(default, rename = "z_stack")]
    pub z: f64,
    /// Bit r is set if another symbol matches round r better than the gene's own. It is not in any table.
    #[serde(skip)]
    pub disagreeing_rounds: u64,
    /// Index into [`SpotTable::gene_names`].
    #[serde(skip)]
    pub gene: u32,
    pub tile: u32,
    pub score: f32,
    pub intensity: f32,
    pub quality: f32,
    pub coefficient: f32,
    /// Maximum coefficient magnitude at the pixel, minus `coefficient`.
    #[serde(rename = "gap")]
    pub coefficient_gap: f32,
    #[serde(rename = "near")]
    pub inner_count: u16,
    #[serde(rename = "ring")]
    pub outer_count: u16,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CallStatus {
    /// Whether the spot meets the original method's thresholds.
    pub passes_thresholds: bool,
    pub is_called: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SpotColumns {
    Calls,
    Candidates,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SpotTable {
    /// Names of the real genes, followed by those of the decoys.
    pub gene_names: Vec<String>,
    pub real_gene_count: usize,
    /// Whether spots have a z coordinate.
    pub has_z: bool,
    /// In micrometres. If it is known, the calls have the columns `y_um` and `x_um`.
    pub pixel_size: Option<f64>,
}

impl SpotTable {
    pub fn format_header(&self, columns: SpotColumns) -> Vec<u8> {
        let z = if self.has_z { ",z_stack" } else { "" };
        let last_columns = match columns {
            SpotColumns::Candidates => ",coefficient,gap,near,ring,passes,decoy,called",
            SpotColumns::Calls => self.pixel_size.map_or("", |_| ",y_um,x_um"),
        };
        format!("Gene,y,x{z},score,intensity,quality,tile{last_columns}\n").into_bytes()
    }

    /// Appends one CSV row, with 2 decimals for coordinates and quality, 3 for micrometres, and 4 for the rest.
    pub fn push_row(&self, columns: SpotColumns, spot: &Spot, status: CallStatus, out: &mut Vec<u8>) {
        let Spot {
            gene,
            tile,
            y,
            x,
            z,
            score,
            intensity,
            quality,
            coefficient,
            coefficient_gap,
            inner_count,
            outer_count,
            ..
        } = *spot;
        push_field(out, &self.gene_names[gene as usize]);
        [y, x].into_iter().chain(self.has_z.then_some(z)).for_each(|coordinate| push_number::<2>(out, coordinate));
        [score, intensity].into_iter().for_each(|metric| push_number::<4>(out, metric));
        push_number::<2>(out, quality);
        push_number::<0>(out, tile);
        if columns == SpotColumns::Candidates {
            [coefficient, coefficient_gap].into_iter().for_each(|metric| push_number::<4>(out, metric));
            let [passes, decoy, called] =
                [status.passes_thresholds, gene as usize >= self.real_gene_count, status.is_called].map(u16::from);
            [inner_count, outer_count, passes, decoy, called]
                .into_iter()
                .for_each(|count| push_number::<0>(out, count));
        } else if let Some(size) = self.pixel_size {
            [y, x].into_iter().for_each(|coordinate| push_number::<3>(out, convert_to_micrometres(coordinate, size)));
        }
        out.push(b'\n');
    }

    /// Parses `candidates.csv` from `source`, and calls `visit` with each spot.
    pub fn read_candidates(&self, source: &dyn Source, mut visit: impl FnMut(Spot)) -> Result<()> {
        let name = source.name();
        const INVALID_TABLE: &str = "not a candidates.csv written by `decode`";
        let convert_error = |cause: csv::Error| {
            let problem = format!("{INVALID_TABLE}: {cause}");
            match cause.into_kind() {
                csv::ErrorKind::Io(cause) => Error::io(name, cause),
                _ => Error::invalid(name, problem),
            }
        };
        let gene_indices: HashMap<&str, u32> = self.gene_names.iter().map(String::as_str).zip(0..).collect();
        let mut reader = csv::Reader::from_reader(BufReader::with_capacity(1 << 20, SourceReader::new(source)));
        let header = reader.headers().map_err(convert_error)?.clone();
        let gene_column = header.iter().position(|column| column == "Gene");
        let gene_column =
            gene_column.ok_or_else(|| Error::invalid(name, format!("{INVALID_TABLE}: the column Gene is missing")))?;
        let mut record = csv::StringRecord::new();
        while reader.read_record(&mut record).map_err(convert_error)? {
            let spot: Spot = record.deserialize(Some(&header)).map_err(convert_error)?;
            let line_error = |problem| {
                Error::invalid(name, format!("line {}: {problem}", record.position().map_or(0, csv::Position::line)))
            };
            let gene = &record[gene_column];
            let gene_index = gene_indices.get(gene).or_else(|| gene_indices.get(remove_formula_guard(gene)));
            let gene =
                *gene_index.ok_or_else(|| line_error(format!("{gene} is not a gene or decoy in summary.json")))?;
            let metric_sum = spot.score + spot.intensity + spot.quality + spot.coefficient + spot.coefficient_gap;
            if !(spot.y + spot.x + spot.z + f64::from(metric_sum)).is_finite() {
                return Err(line_error("a coordinate or metric is not finite".into()));
            }
            visit(Spot { gene, ..spot });
        }
        Ok(())
    }
}

/// Rounds to nanometres, so that every table has the same value.
pub(crate) fn convert_to_micrometres(coordinate: f64, pixel_size: f64) -> f64 {
    (coordinate * pixel_size * 1000.0).round() / 1000.0 + 0.0
}

/// Appends a comma and `number` in fixed-point notation. `std::fmt` would cost more per candidate than decoding.
fn push_number<const DECIMALS: u32>(out: &mut Vec<u8>, number: impl Into<f64>) {
    let scaled = number.into() * f64::from(10u32.pow(DECIMALS));
    let (units, scale) = ((scaled.abs() + 0.5) as u64, 10u64.pow(DECIMALS));
    out.push(b',');
    if scaled < 0.0 && units > 0 {
        out.push(b'-');
    }
    match units / scale {
        digit @ 0..10 => out.push(b'0' + digit as u8),
        integer_part => out.extend_from_slice(itoa::Buffer::new().format(integer_part).as_bytes()),
    }
    if DECIMALS > 0 {
        out.push(b'.');
        let fraction = (units % scale) as u32;
        out.extend((0..DECIMALS).rev().map(|exponent| b'0' + (fraction / 10u32.pow(exponent) % 10) as u8));
    }
}

#[cfg(test)]
mod tests {
    use spotsne_core::BytesSource;

    use super::*;

    #[test]
    fn push_number_matches_standard_formatter() {
        for number in [0.0, 0.004, -0.006, 0.996, 7.0, -19.999_96, 1_234.567_89_f64, 1e9 + 0.31] {
            let mut text = Vec::new();
            push_number::<2>(&mut text, number);
            push_number::<4>(&mut text, number);
            push_number::<0>(&mut text, number.abs());
            assert_eq!(String::from_utf8(text).unwrap(), format!(",{number:.2},{number:.4},{:.0}", number.abs()));
        }
    }

    #[test]
    fn candidates_round_trip_with_special_gene_names() {
        let table = SpotTable {
            gene_names: ["=1+1", "a,\"b\"", "decoy"].map(String::from).into(),
            real_gene_count: 2,
            has_z: true,
            pixel_size: Some(0.5),
        };
        let spot = Spot { y: 100_000.25, x: -0.5, z: 2.0, score: 1.2345, inner_count: 9, ..Spot::default() };
        let spots = [0, 1, 2].map(|gene| Spot { gene, ..spot });
        let mut text = table.format_header(SpotColumns::Candidates);
        spots.iter().for_each(|spot| table.push_row(SpotColumns::Candidates, spot, CallStatus::default(), &mut text));
        assert!(!text.windows(2).any(|pair| pair == b"\n="), "a spreadsheet would evaluate the name as a formula");

        let mut actual = Vec::new();
        table.read_candidates(&BytesSource::new("candidates.csv", text), |spot| actual.push(spot)).unwrap();
        assert_eq!(actual, spots);
    }
}
