//! Parses `experiment.toml` and validates the keys that do not depend on other files.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use spotsne_core::Source;

use super::{Experiment, PLACEHOLDERS, TileEntry};
use crate::text::read_text;
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_IMAGES: usize = 5_000_000;
/// Four times the values of a colour, since `use_rounds` and `use_channels` may select a part of the images.
const MAX_STORED_COLOUR_VALUES: usize = 4096;
const MAX_PATH_BYTES: usize = 4096;
const MAX_ORIGIN_MAGNITUDE: f64 = 1e9;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    codebook: String,
    axes: Option<String>,
    bases: Option<String>,
    rounds: Option<toml::Value>,
    channels: Option<toml::Value>,
    planes: Option<toml::Value>,
    use_rounds: Option<Vec<usize>>,
    use_channels: Option<Vec<usize>>,
    pixel_size: Option<f64>,
    #[serde(default)]
    filtered: bool,
    offset: Option<f32>,
    #[serde(default)]
    tiles: Vec<ManifestTile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ManifestTile {
    path: String,
    origin: Option<Vec<f64>>,
    anchor: Option<String>,
}

type ParseResult<T> = std::result::Result<T, String>;

impl Experiment {
    pub fn read_manifest(source: &dyn Source) -> Result<Experiment> {
        let name = source.name();
        let text = read_text(source, MAX_FILE_BYTES)?.replace("\r\n", "\n").replace('\r', "\n");
        let manifest: Manifest = toml::from_str(&text).map_err(|cause| convert_syntax_error(name, &text, &cause))?;
        manifest.into_experiment(name).map_err(|problem| Error::invalid(name, problem))
    }
}

fn convert_syntax_error(name: &str, text: &str, cause: &toml::de::Error) -> Error {
    let Some(span) = cause.span().filter(|span| span.end > 0) else { return Error::invalid(name, cause.message()) };
    let line_index = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    let line: String = text.lines().nth(line_index).unwrap_or_default().trim().chars().take(100).collect();
    let error = Error::invalid(name, format!("line {} ({line}): {}", line_index + 1, cause.message()));
    if line.contains(['“', '”', '‘', '’']) {
        error.with_hint("use straight quotes (\")")
    } else if line.contains('\u{a0}') {
        error.with_hint("the line has a no-break space; type a plain one")
    } else if line.contains('\\') {
        error.with_hint("use / as the path separator")
    } else if cause.message().contains("expected one of `path`") {
        error.with_hint("settings for all tiles go above the first [[tiles]]")
    } else {
        error
    }
}

impl Manifest {
    fn into_experiment(self, name: &str) -> ParseResult<Experiment> {
        if let Some(size) = self.pixel_size.filter(|size| !(0.01..=1.0).contains(size)) {
            return Err(format!("`pixel_size` must be in [0.01, 1] micrometres, got {size}"));
        }
        if let Some(offset) = self.offset.filter(|offset| !offset.is_finite() || !self.filtered) {
            return Err(format!("`offset` must be finite and requires `filtered = true`, got {offset}"));
        }
        for (key, indices) in [("use_rounds", &self.use_rounds), ("use_channels", &self.use_channels)] {
            if let Some(indices) = indices.as_ref().filter(|indices| indices.is_empty() || !has_unique_items(indices)) {
                return Err(format!("`{key}` must be a non-empty list of unique indices, got {indices:?}"));
            }
        }
        let labels = [
            parse_labels("rounds", self.rounds)?,
            parse_labels("channels", self.channels)?,
            parse_labels("planes", self.planes)?,
        ];
        let [round_count, channel_count] = [0, 1].map(|axis| labels[axis].len());
        if round_count * channel_count > MAX_STORED_COLOUR_VALUES {
            return Err(format!(
                "`rounds` x `channels` must be at most {MAX_STORED_COLOUR_VALUES}, got {round_count} x {channel_count}"
            ));
        }
        Ok(Experiment {
            name: name.to_owned(),
            codebook_path: parse_path(&self.codebook)?,
            bases: self.bases.as_deref().map(parse_bases).transpose()?,
            axes: self.axes.as_deref().map(parse_axes).transpose()?,
            pixel_size: self.pixel_size,
            is_filtered: self.filtered,
            offset: self.offset,
            tiles: parse_tiles(self.tiles, &labels)?,
            labels,
            selected_indices: [self.use_rounds, self.use_channels],
        })
    }
}

fn has_unique_items<T: Eq + std::hash::Hash>(items: &[T]) -> bool {
    items.iter().collect::<HashSet<_>>().len() == items.len()
}

fn parse_bases(text: &str) -> ParseResult<String> {
    let bases = text.trim().to_ascii_uppercase();
    if bases.len() < 2
        || !bases.bytes().all(|letter| letter.is_ascii_alphabetic())
        || !has_unique_items(bases.as_bytes())
    {
        return Err(format!("`bases` must have one unique letter per channel, such as \"ACGT\", got {text:?}"));
    }
    Ok(bases)
}

fn parse_axes(text: &str) -> ParseResult<String> {
    let axes = text.trim().to_ascii_lowercase().replace('t', "r");
    if !super::axes::is_valid_axis_order(&axes) {
        let letters = "y, x and any of r (round), c (channel) and z, each once";
        return Err(format!("`axes` must consist of {letters}, got {text:?}"));
    }
    Ok(axes)
}

/// Parses a list of names or integers, or a count n that denotes the labels 0 to n - 1.
fn parse_labels(key: &str, value: Option<toml::Value>) -> ParseResult<Vec<String>> {
    let label = |item: toml::Value| match item {
        toml::Value::String(name) if name.len() <= 255 => Some(name),
        toml::Value::Integer(number) => Some(number.to_string()),
        _ => None,
    };
    let labels: Option<Vec<String>> = match value {
        None => return Ok(Vec::new()),
        Some(toml::Value::Integer(count @ ..=4096)) => Some((0..count).map(|number| number.to_string()).collect()),
        Some(toml::Value::Array(items)) if items.len() <= 4096 => items.into_iter().map(label).collect(),
        Some(_) => None,
    };
    labels
        .filter(|labels| !labels.is_empty() && has_unique_items(labels))
        .ok_or_else(|| format!("`{key}` must be a count in [1, 4096], or a list of unique names or integers"))
}

fn parse_path(text: &str) -> ParseResult<String> {
    if text.len() > MAX_PATH_BYTES {
        return Err(format!("a path must be at most {MAX_PATH_BYTES} bytes long, got {}", text.len()));
    }
    if text.is_empty() || text.contains(char::is_control) {
        return Err(format!("{text:?} is not a path; use / as the path separator"));
    }
    Ok(text.replace('\\', "/").trim_end_matches('/').to_owned())
}

/// Resolves `.`, `..` and repeated separators, without regard to links.
fn normalise_path(path: &str) -> String {
    let mut parts = Vec::new();
    for (index, part) in path.split('/').enumerate() {
        match part {
            "." => {}
            "" if index > 0 => {}
            ".." if parts.last().is_some_and(|last| !["", ".."].contains(last)) => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// Validates the placeholders of `pattern` and returns the number of files that it expands to.
fn count_images(pattern: &str, labels: &[Vec<String>; 3]) -> ParseResult<usize> {
    let (mut literal_text, mut count) = (pattern.to_owned(), 1);
    for ((placeholder, _, key), labels) in PLACEHOLDERS.iter().zip(labels) {
        if pattern.contains(placeholder) {
            if labels.is_empty() {
                return Err(format!("{pattern} contains {placeholder}, but `{key}` is not set"));
            }
            (literal_text, count) = (literal_text.replace(placeholder, ""), count * labels.len());
        }
    }
    if literal_text.contains('{') {
        return Err(format!("{pattern} has a placeholder other than {{round}}, {{channel}} and {{z}}"));
    }
    Ok(count)
}

fn parse_tiles(manifest_tiles: Vec<ManifestTile>, labels: &[Vec<String>; 3]) -> ParseResult<Vec<TileEntry>> {
    if manifest_tiles.is_empty() {
        return Err("at least one [[tiles]] table is required".into());
    }
    let (is_single_tile, mut image_count) = (manifest_tiles.len() == 1, 0);
    let (mut tiles, mut by_origin, mut by_path) = (Vec::new(), HashMap::new(), HashMap::new());
    for tile in manifest_tiles {
        let (pattern, anchor) = (parse_path(&tile.path)?, tile.anchor.as_deref().map(parse_path).transpose()?);
        let origin = match tile.origin.as_deref() {
            None if is_single_tile => Some([0.0; 3]),
            Some(&[y, x]) => Some([y, x, 0.0]),
            Some(&[y, x, z]) => Some([y, x, z]),
            _ => None,
        };
        let origin = origin
            .filter(|origin| origin.iter().all(|coordinate| coordinate.abs() <= MAX_ORIGIN_MAGNITUDE))
            .ok_or_else(|| format!("the tile {pattern} needs `origin = [y, x]` or `[y, x, z]`, in pixels"))?;
        if let Some(other) = by_origin.insert(origin.map(|coordinate| (coordinate + 0.0).to_bits()), pattern.clone()) {
            return Err(format!("the tiles {other} and {pattern} have the same `origin`"));
        }
        if let Some(other) = by_path.insert(normalise_path(&pattern), origin) {
            return Err(format!("the tile {pattern} is listed at two origins, {other:?} and {origin:?}"));
        }
        if let Some(anchor) = &anchor {
            if anchor.contains("{round}") || anchor.contains("{channel}") {
                return Err(format!("the `anchor` {anchor} must be one image, of one round and channel"));
            }
            image_count += count_images(anchor, labels)?;
        }
        image_count += count_images(&pattern, labels)?;
        if image_count > MAX_IMAGES {
            return Err(format!(
                "the tile paths must expand to at most {MAX_IMAGES} images, got {image_count} or more"
            ));
        }
        tiles.push(TileEntry { path: pattern, origin, anchor });
    }
    Ok(tiles)
}
