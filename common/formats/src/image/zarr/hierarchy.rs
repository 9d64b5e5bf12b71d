//! Resolves a path to one array of a Zarr hierarchy, following OME-Zarr (NGFF) metadata to the full resolution.

use serde_json::Value as Json;

use crate::image::Files;
use crate::image::files::open_if_present;
use crate::text::read_text;
use crate::{Error, Result};

/// The files that mark a directory as a Zarr node, in order of precedence.
pub const METADATA_FILES: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];
const MAX_METADATA_BYTES: u64 = 64 << 20;
/// The bioformats2raw layout has a group for the file, a group for the image, and then the array.
const MAX_DEPTH: usize = 3;

pub struct ArrayLocation {
    pub directory: String,
    /// The array's metadata, without its attributes.
    pub metadata: Json,
    /// One letter per axis, if the OME metadata or the array names its axes.
    pub axes: Option<String>,
    /// The metadata files that were read to find the array.
    pub metadata_paths: Vec<String>,
}

pub fn find_array(files: &dyn Files, path: &str) -> Result<ArrayLocation> {
    let (mut directory, mut axes, mut metadata_paths) = (path.to_owned(), None, Vec::new());
    for _ in 0..MAX_DEPTH {
        let Some((metadata, attributes)) = read_node(files, &directory, &mut metadata_paths)? else { break };
        if metadata.get("shape").is_some() {
            // xarray stores the axis names of a Zarr 2 array in `_ARRAY_DIMENSIONS`.
            let axes = axes.or_else(|| parse_axes(&metadata["dimension_names"]));
            let axes = axes.or_else(|| parse_axes(&attributes["_ARRAY_DIMENSIONS"]));
            return Ok(ArrayLocation { directory, metadata, axes, metadata_paths });
        }
        let ome = attributes.get("ome").unwrap_or(&attributes);
        let child = if ome.get("bioformats2raw.layout").is_some() {
            let second_image = read_node(files, &format!("{directory}/1"), &mut Vec::new());
            (!matches!(second_image, Ok(Some(_)))).then_some("0")
        } else {
            // Before version 0.3, every image has five axes and does not list them.
            axes = ome["multiscales"][0].get("axes").map_or(Some("rczyx".into()), parse_axes);
            ome["multiscales"][0]["datasets"][0]["path"].as_str()
        };
        let is_descendant = |child: &&str| child.split('/').all(|part| !["", ".", ".."].contains(&part));
        let Some(child) = child.filter(is_descendant) else { break };
        directory = format!("{directory}/{child}");
    }
    if metadata_paths.is_empty() {
        return Err(Error::invalid(path, "file or Zarr array not found"));
    }
    Err(Error::invalid(path, "the Zarr group does not contain exactly one OME-Zarr image")
        .with_hint(format!("give the path of an array in it, such as {path}/0")))
}

/// Returns the metadata and attributes of the node in `directory`, and appends the files read to `metadata_paths`.
pub fn read_node(files: &dyn Files, directory: &str, metadata_paths: &mut Vec<String>) -> Result<Option<(Json, Json)>> {
    let mut read_object = |name: &str| -> Result<_> {
        let path = format!("{directory}/{name}");
        let Some(source) = open_if_present(files, &path)? else { return Ok(None) };
        let text = quote_non_finite_numbers(&read_text(source.as_ref(), MAX_METADATA_BYTES)?);
        let object: serde_json::Map<String, Json> = serde_json::from_str(&text)
            .map_err(|cause| Error::invalid(&path, format!("invalid Zarr metadata: {cause}")))?;
        metadata_paths.push(path);
        Ok(Some(object))
    };
    for name in METADATA_FILES {
        if let Some(mut metadata) = read_object(name)? {
            let inline_attributes = metadata.remove("attributes");
            let attributes =
                if name == "zarr.json" { inline_attributes } else { read_object(".zattrs")?.map(Json::Object) };
            return Ok(Some((Json::Object(metadata), attributes.unwrap_or_default())));
        }
    }
    Ok(None)
}

/// Converts the tokens `NaN`, `Infinity` and `-Infinity`, which Python writes but JSON forbids, to strings.
fn quote_non_finite_numbers(text: &str) -> String {
    let (mut output, mut remaining) = (String::with_capacity(text.len()), text);
    let (mut is_in_string, mut is_escaped) = (false, false);
    while let Some(character) = remaining.chars().next() {
        let token =
            ["NaN", "Infinity", "-Infinity"].into_iter().find(|token| !is_in_string && remaining.starts_with(token));
        match token {
            Some(token) => output.extend(["\"", token, "\""]),
            None => output.push(character),
        }
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        remaining = &remaining[token.map_or(character.len_utf8(), str::len)..];
    }
    output
}

/// Maps a list of axis names or OME axis objects to letters, with `q` for an unknown axis.
///
/// A known name takes precedence over the OME `type`, so that an axis named "round" is one whatever its type.
/// Spatial axes with other names are z, y and x, in the order that the specification recommends.
fn parse_axes(axes: &Json) -> Option<String> {
    let find_letter = |name: &str| match name.to_lowercase().as_str() {
        "r" | "t" | "time" | "round" | "cycle" => Some('r'),
        "c" | "channel" => Some('c'),
        "z" | "plane" => Some('z'),
        "y" => Some('y'),
        "x" => Some('x'),
        _ => None,
    };
    let parse_axis = |axis: &Json| {
        let name = axis.get("name").unwrap_or(axis).as_str()?;
        Some(find_letter(name).or_else(|| find_letter(axis["type"].as_str()?)).unwrap_or('q'))
    };
    let axes = axes.as_array()?;
    let mut letters: Vec<char> = axes.iter().map(parse_axis).collect::<Option<_>>()?;
    let spatial_axes = || (0..axes.len()).rev().filter(|&axis| axes[axis]["type"] == "space").zip("xyz".chars());
    if spatial_axes().all(|(axis, letter)| ['q', letter].contains(&letters[axis])) {
        spatial_axes().for_each(|(axis, letter)| letters[axis] = letter);
    }
    Some(String::from_iter(letters))
}
