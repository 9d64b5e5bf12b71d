//! `qc.csv`: the quality of each round of each tile.

use serde::{Deserialize, Serialize};

use crate::text::push_field;

/// A reason not to trust a round of a tile, or a correction that was made to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum QcFlag {
    BlankRound,
    BlankImage,
    Unmatched,
    Unregistered,
    Misaligned,
    HighResidual,
    Dim,
    Saturated,
    Mismatched,
    RoundOrder,
    BitDepth,
    Unstitched,
    HighDecoyRate,
}

impl QcFlag {
    pub const ALL: [QcFlag; 13] = {
        use QcFlag::*;
        [
            BlankRound,
            BlankImage,
            Unmatched,
            Unregistered,
            Misaligned,
            HighResidual,
            Dim,
            Saturated,
            Mismatched,
            RoundOrder,
            BitDepth,
            Unstitched,
            HighDecoyRate,
        ]
    };

    /// Returns its name in `qc.csv`, and a description for notices.
    pub fn describe_flag(self) -> (&'static str, &'static str) {
        match self {
            Self::BlankRound => ("blank_round", "these rounds have no signal, and are treated as missing data"),
            Self::BlankImage => ("blank_image", "these rounds have a blank image, which is treated as missing data"),
            Self::Unmatched => ("unmatched", "these rounds do not show the spots of the others, and cannot be trusted"),
            Self::Unregistered => ("unregistered", "these rounds have too few spots to be registered"),
            Self::Misaligned => ("misaligned", "these rounds are misaligned by over a pixel, and are not corrected"),
            Self::HighResidual => ("high_residual", "these rounds are poorly aligned after registration"),
            Self::Dim => ("dim", "these rounds have under a quarter of the signal of the other tiles"),
            Self::Saturated => ("saturated", "over 10% of the spots are saturated in these rounds"),
            Self::Mismatched => ("mismatched", "many spots disagree with their gene's code in these rounds"),
            Self::RoundOrder => ("round_order", "these tiles store their rounds in another order than the codebook"),
            Self::BitDepth => ("bit_depth", "these tiles have another bit depth than the others, and are rescaled"),
            Self::Unstitched => {
                ("unstitched", "these tiles share no spots with their neighbours, so their origins are not refined")
            }
            Self::HighDecoyRate => ("high_decoy_rate", "these tiles have many more false calls than the others"),
        }
    }

    /// Tests whether the flag concerns a whole tile, and so is set on each of its rounds.
    pub fn applies_to_tile(self) -> bool {
        matches!(self, Self::RoundOrder | Self::BitDepth | Self::Unstitched | Self::HighDecoyRate)
    }
}

/// Lengths are in stored pixels. A value that could not be measured is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QcRow {
    pub tile_index: usize,
    pub round: usize,
    /// The `[y, x, z]` displacement of the tile's centre.
    pub shift: [f32; 3],
    pub rotation_degrees: f32,
    /// The root mean square of the non-rigid displacement.
    pub warp: f32,
    pub residual: Option<f32>,
    pub peak_sigma: Option<f32>,
    pub signal: f32,
    pub noise: f32,
    pub saturated_fraction: f32,
    pub mismatched_fraction: Option<f32>,
    /// This and the next two fields are the tile's.
    pub origin_correction: [f32; 2],
    pub call_count: u64,
    pub decoy_rate: Option<f32>,
    pub flags: Vec<QcFlag>,
}

pub const QC_COLUMNS: [&str; 18] = [
    "tile",
    "round",
    "shift_y",
    "shift_x",
    "shift_z",
    "rotation",
    "warp",
    "residual",
    "correlation_peak",
    "signal",
    "noise",
    "saturation",
    "mismatch",
    "origin_shift_y",
    "origin_shift_x",
    "calls",
    "decoy_rate",
    "flags",
];

impl QcRow {
    /// Returns the text of each of [`QC_COLUMNS`].
    pub fn format_fields(&self) -> [String; QC_COLUMNS.len()] {
        // Adding zero turns a rounded -0 into 0.
        let format_fixed = |value: f32, decimals: usize| {
            let factor = 10_u32.pow(decimals as u32) as f32;
            format!("{:.decimals$}", (value * factor).round() / factor + 0.0)
        };
        let format_optional =
            |value: Option<f32>, decimals| value.map_or_default(|value| format_fixed(value, decimals));
        // Images may hold 16-bit counts, or floats below 1.
        let format_intensity = |value: f32| format_fixed(value, if value < 10.0 { 5 } else { 1 });
        [
            self.tile_index.to_string(),
            self.round.to_string(),
            format_fixed(self.shift[0], 2),
            format_fixed(self.shift[1], 2),
            format_fixed(self.shift[2], 2),
            format_fixed(self.rotation_degrees, 3),
            format_fixed(self.warp, 2),
            format_optional(self.residual, 2),
            format_optional(self.peak_sigma, 1),
            format_intensity(self.signal),
            format_intensity(self.noise),
            format_fixed(self.saturated_fraction, 3),
            format_optional(self.mismatched_fraction, 3),
            format_fixed(self.origin_correction[0], 2),
            format_fixed(self.origin_correction[1], 2),
            self.call_count.to_string(),
            format_optional(self.decoy_rate, 4),
            Vec::from_iter(self.flags.iter().map(|flag| flag.describe_flag().0)).join(" "),
        ]
    }
}

pub fn format_qc_csv(rows: &[QcRow]) -> Vec<u8> {
    let mut out = Vec::new();
    for fields in [QC_COLUMNS.map(String::from)].into_iter().chain(rows.iter().map(QcRow::format_fields)) {
        for (index, field) in fields.iter().enumerate() {
            push_field(&mut out, field);
            out.push(if index + 1 < fields.len() { b',' } else { b'\n' });
        }
    }
    out
}
