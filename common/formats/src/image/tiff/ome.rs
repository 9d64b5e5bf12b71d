//! Maps the pages of an OME-TIFF file to planes.
//!
//! The OME-XML describes a whole dataset: any number of `Image` elements (series), whose planes may be spread over
//! several files. Each `TiffData` element maps a range of one file's IFDs to a range of planes.

use std::collections::{BTreeMap, BTreeSet};

use roxmltree::{Document, Node};

use super::layout::{Described, Layout, PageList};
use crate::image::Ambiguity;

/// The planes of one series that are in this file.
struct Series {
    /// The letter and length of the three outer axes, slowest first.
    outer_axes: [(char, usize); 3],
    /// The page of each plane, in C order.
    pages: Vec<usize>,
    significant_bits: Option<u8>,
}

/// Returns `None` if `description` is not OME-XML.
pub fn parse_description(description: &str, pages: &PageList) -> Option<Described> {
    if !description.starts_with('<') || !description.ends_with("OME>") && !description.contains("<OME") {
        return None;
    }
    Some(match Document::parse(description) {
        Ok(document) => derive_layout(document.root_element(), pages),
        Err(cause) => Err(format!("its OME-XML is invalid: {cause}")),
    })
}

fn derive_layout(root: Node, pages: &PageList) -> Described {
    if let Some(binary_only) = iter_children(root, "BinaryOnly").next() {
        return Err(format!("its OME-XML is in {}", binary_only.attribute("MetadataFile").unwrap_or("another file")));
    }
    let all_pixels: Vec<Node> = iter_children(root, "Image").flat_map(|image| iter_children(image, "Pixels")).collect();
    let own_uuid = find_own_uuid(root, pages.file_name);
    let (mut all_series, mut is_ifd_used) = (Vec::new(), vec![false; pages.ifd_count]);
    for &pixels in &all_pixels {
        let is_in_file = |data: &Node| iter_children(*data, "UUID").all(|uuid| Some(get_text(uuid)) == own_uuid);
        let mut ranges: Vec<Node> = iter_children(pixels, "TiffData").filter(is_in_file).collect();
        // A sole series without `TiffData` has all pages. `Pixels` has none of the attributes, so it gives defaults.
        if all_pixels.len() == 1 && iter_children(pixels, "TiffData").next().is_none() {
            ranges.push(pixels);
        }
        all_series.extend(read_series(pixels, &ranges, pages, &mut is_ifd_used)?);
    }

    let page_order: Vec<usize> = all_series.iter().flat_map(|series| series.pages.iter().copied()).collect();
    let (page_count, series_count) = (pages.ifd_indices.len(), all_series.len());
    if page_order.len() != page_count {
        return Err(format!("its OME-XML describes {} of its {page_count} pages", page_order.len()));
    }
    let Series { outer_axes, significant_bits, .. } = all_series[0];
    let layout = if series_count == 1 {
        pages.create_layout(&outer_axes)
    } else if all_series.iter().all(|series| series.outer_axes == outer_axes) {
        pages.create_layout(&outer_axes).stack_series(series_count)
    } else {
        let ambiguity = Some(Ambiguity::Series(series_count));
        Layout { axes: None, ambiguity, ..pages.create_layout(&[('q', page_count)]) }
    };
    Ok(Layout { page_order: Some(page_order), significant_bits, ..layout })
}

/// Returns the UUID by which `TiffData` refers to this file. Micro-Manager omits it from the root element.
fn find_own_uuid<'a>(root: Node<'a, '_>, path: &str) -> Option<&'a str> {
    let references: Vec<Node> = root.descendants().filter(|node| node.has_tag_name("UUID")).collect();
    let uuids: BTreeSet<&str> = references.iter().copied().map(get_text).collect();
    let get_base_name = |path: &str| path.rsplit(['/', '\\']).next().map(str::to_lowercase);
    let has_own_name = |uuid: &&Node| uuid.attribute("FileName").and_then(get_base_name) == get_base_name(path);
    let by_name = || references.iter().find(has_own_name).copied().map(get_text);
    let sole_uuid = || uuids.first().copied().filter(|_| uuids.len() == 1);
    root.attribute("UUID").filter(|uuid| uuids.contains(uuid)).or_else(by_name).or_else(sole_uuid)
}

/// Returns `None` if `ranges`, the `TiffData` elements of this file, have no full-resolution page.
fn read_series(
    pixels: Node,
    ranges: &[Node],
    pages: &PageList,
    is_ifd_used: &mut [bool],
) -> Result<Option<Series>, String> {
    let Some(dataset_axes) = parse_outer_axes(pixels, pages.count_samples()) else {
        return Err("its OME-XML has an invalid DimensionOrder or size".into());
    };
    let [slow_extent, middle_extent, fast_extent] = dataset_axes.map(|axis| axis.1 as u128);
    let mut pages_by_plane = BTreeMap::new();
    for &range in ranges {
        let first = dataset_axes.map(|(letter, _)| parse_attribute(range, &format!("First{letter}")).unwrap_or(0));
        if first.iter().zip(dataset_axes).any(|(&index, axis)| index >= axis.1) {
            return Err(format!("its OME-XML has a TiffData element at {first:?}, outside the image"));
        }
        let first_plane = (first[0] as u128 * middle_extent + first[1] as u128) * fast_extent + first[2] as u128;
        let first_ifd = parse_attribute(range, "IFD");
        let count = parse_attribute(range, "PlaneCount").or(parse_attribute(range, "NumPlanes"));
        let count = count.or(first_ifd.map(|_| 1)).unwrap_or(pages.ifd_count);
        let planes = first_plane..slow_extent * middle_extent * fast_extent;
        for (ifd, plane) in (first_ifd.unwrap_or(0)..).take(count).zip(planes) {
            let Some(is_used) = is_ifd_used.get_mut(ifd) else {
                return Err(format!("its OME-XML describes more than its {} pages", pages.ifd_count));
            };
            let indices =
                [plane / fast_extent / middle_extent, plane / fast_extent % middle_extent, plane % fast_extent];
            let page = pages.ifd_indices.binary_search(&ifd).ok();
            if std::mem::replace(is_used, true) || page.and_then(|page| pages_by_plane.insert(indices, page)).is_some()
            {
                return Err("its OME-XML lists a page or a plane twice".into());
            }
        }
    }
    let outer_axes: [(char, usize); 3] = std::array::from_fn(|axis| {
        let indices: BTreeSet<u128> = pages_by_plane.keys().map(|indices| indices[axis]).collect();
        (dataset_axes[axis].0.to_ascii_lowercase(), indices.len())
    });
    if outer_axes.iter().map(|axis| axis.1).product::<usize>() != pages_by_plane.len() {
        return Err(format!("its OME-XML maps its pages to an incomplete part of the axes {dataset_axes:?}"));
    }
    let significant_bits = pixels.attribute("SignificantBits").and_then(|bits| bits.parse().ok());
    let pages: Vec<usize> = pages_by_plane.into_values().collect();
    Ok((!pages.is_empty()).then_some(Series { outer_axes, pages, significant_bits }))
}

/// Returns the letter and length of the axes C, Z and T, slowest first. `SizeC` counts each sample of a page.
fn parse_outer_axes(pixels: Node, sample_count: usize) -> Option<[(char, usize); 3]> {
    let order = pixels.attribute("DimensionOrder")?.strip_prefix("XY")?;
    let samples_per_pixel = iter_children(pixels, "Channel").find_map(|node| parse_attribute(node, "SamplesPerPixel"));
    let parse_axis = |letter: char| {
        let divisor = if letter == 'C' { sample_count.max(samples_per_pixel.unwrap_or(1)) } else { 1 };
        Some((letter, parse_attribute(pixels, &format!("Size{letter}"))?.div_ceil(divisor)))
    };
    let axes = order.chars().rev().map(parse_axis).collect::<Option<Vec<_>>>()?;
    axes.try_into().ok().filter(|_| "CZT".chars().all(|letter| order.contains(letter)))
}

fn iter_children<'a, 'input>(node: Node<'a, 'input>, name: &'static str) -> impl Iterator<Item = Node<'a, 'input>> {
    node.children().filter(move |child| child.has_tag_name(name))
}

fn get_text<'a>(node: Node<'a, '_>) -> &'a str {
    node.text().unwrap_or_default().trim()
}

fn parse_attribute(node: Node, name: &str) -> Option<usize> {
    node.attribute(name)?.trim().parse::<u32>().ok().map(|value| value as usize)
}
