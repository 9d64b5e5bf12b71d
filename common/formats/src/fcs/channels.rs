//! How each channel is stored, and how its stored values become scale values.

use std::collections::BTreeMap;

use super::keywords::Keywords;
use crate::table::{ChannelMetadata, Role};

pub const MAX_CHANNEL_COUNT: usize = 4096;
/// f32 represents every integer up to this exactly.
pub const EXACT_IN_F32: u64 = 1 << 24;

#[derive(Clone, Debug)]
pub struct Channel {
    pub name: String,
    pub marker: String,
    pub bytes: usize,
    pub storage: Storage,
    pub scale: Scale,
    /// `$PnR`, in stored units.
    pub range: f64,
    /// `$PnE` is logarithmic although the values are floats, which the standard forbids.
    pub has_overruled_amplification: bool,
    /// From `$PnTYPE`, unless that is a measurement of a marker.
    pub declared_role: Option<Role>,
    pub metadata: ChannelMetadata,
    /// The text that each code stands for, if spotsne wrote the channel from a column of text.
    pub key: BTreeMap<u32, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// The bits above the range may hold flags, which the mask removes.
    Integer {
        mask: u64,
    },
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Linear { factor: f64 },
    Logarithmic { decades: f64, min_value: f64 },
}

impl Channel {
    pub fn read_all(keywords: &Keywords) -> Result<Vec<Self>, String> {
        if let Some(mode) = keywords.get_text("$MODE").filter(|mode| !mode.eq_ignore_ascii_case("L")) {
            return Err(format!("it holds histograms ($MODE {mode:?}) rather than a list of events"));
        }
        match keywords.get_number("$PAR") {
            Some(count @ 1..=MAX_CHANNEL_COUNT) => (1..=count).map(|number| Self::read(keywords, number)).collect(),
            _ => Err(format!("its $PAR is not a number of channels from 1 to {MAX_CHANNEL_COUNT}")),
        }
    }

    fn read(keywords: &Keywords, number: usize) -> Result<Self, String> {
        let text = |suffix: &str| keywords.get_text(&format!("$P{number}{suffix}"));
        let positive = |text: &str| text.trim().parse().ok().filter(|value: &f64| value.is_normal() && *value > 0.0);
        let name = text("N").unwrap_or_else(|| format!("P{number}"));
        let stated_range = text("R").and_then(|range| positive(&range));
        let bits = text("B").and_then(|bits| bits.parse::<u32>().ok());
        let kind = text("DATATYPE").or_else(|| keywords.get_text("$DATATYPE")).unwrap_or_default().to_uppercase();
        let (bytes, storage, range) = match (kind.as_str(), bits) {
            ("F", _) => (4, Storage::Float, stated_range.unwrap_or(1.0)),
            ("D", _) => (8, Storage::Float, stated_range.unwrap_or(1.0)),
            ("I", Some(bits @ 1..=64)) => {
                let range = stated_range.unwrap_or(libm::exp2(bits.into()));
                let mask = (range.ceil() as u64).checked_next_power_of_two().map_or(u64::MAX, |limit| limit - 1);
                (bits.div_ceil(8) as usize, Storage::Integer { mask: mask.max(1) & u64::MAX >> (64 - bits) }, range)
            }
            ("I", _) => return Err(format!("its $P{number}B is not a number of bits from 1 to 64")),
            _ => return Err(format!("its $DATATYPE is {kind:?}, and only I, F and D can be read")),
        };

        let amplification = text("E").unwrap_or_default();
        let (decades, min_value) = amplification.split_once(',').unwrap_or((&amplification, ""));
        let measurement = text("TYPE").unwrap_or_default().to_lowercase();
        let key = keywords.get_text(&format!("SPOTSNE_P{number}_KEY"));
        let declared_role = match measurement.as_str() {
            _ if key.is_some() => Some(Role::Category),
            "time" => Some(Role::Time),
            "index" => Some(Role::Index),
            "classification" => Some(Role::Category),
            "forward scatter" | "side scatter" | "electronic volume" => Some(Role::Scatter),
            _ => None,
        };
        let scale = match positive(decades) {
            _ if name.eq_ignore_ascii_case("time") || declared_role == Some(Role::Time) => {
                Scale::Linear { factor: keywords.get_text("$TIMESTEP").and_then(|step| positive(&step)).unwrap_or(1.0) }
            }
            Some(decades) if storage != Storage::Float => {
                Scale::Logarithmic { decades, min_value: positive(min_value).unwrap_or(1.0) }
            }
            _ => Scale::Linear { factor: 1.0 / text("G").and_then(|gain| positive(&gain)).unwrap_or(1.0) },
        };
        let metadata = ChannelMetadata {
            detector: text("DET").filter(|_| measurement != "unmixed fluorescence").unwrap_or_default(),
            pulse: text("FEATURE").unwrap_or_default(),
            is_integer: storage != Storage::Float,
            is_log_amplified: matches!(scale, Scale::Logarithmic { .. }),
            is_unmixed: measurement == "unmixed fluorescence",
            is_raw_detector: measurement == "raw fluorescence",
            has_spillover: false,
        };
        let has_overruled_amplification = storage == Storage::Float && positive(decades).is_some();
        let marker = text("S").or_else(|| text("ANALYTE")).unwrap_or_default();
        let key = key.and_then(|key| serde_json::from_str(&key).ok()).unwrap_or_default();
        Ok(Self {
            name,
            marker,
            bytes,
            storage,
            scale,
            range,
            has_overruled_amplification,
            declared_role,
            metadata,
            key,
        })
    }

    /// Whether f32 would round its stored values.
    pub fn needs_double(&self) -> bool {
        match self.storage {
            Storage::Integer { mask } => mask > EXACT_IN_F32,
            Storage::Float => self.bytes == 8,
        }
    }

    pub fn convert_to_scale(&self, stored: f64) -> f64 {
        match self.scale {
            Scale::Linear { factor } => stored * factor,
            Scale::Logarithmic { decades, min_value } => min_value * libm::exp10(decades * stored / self.range),
        }
    }
}
