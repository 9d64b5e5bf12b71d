//! Derives the shape and axes of a TIFF file from its descriptions.

use serde::Deserialize;

use super::ome;
use crate::image::Ambiguity;

/// The full-resolution pages of a file.
pub struct PageList<'a> {
    pub file_name: &'a str,
    /// Counts of planar samples, rows, columns and interleaved samples.
    pub page_shape: [usize; 4],
    /// The index of each page among the file's IFDs, in ascending order.
    pub ifd_indices: &'a [usize],
    pub ifd_count: usize,
    /// How many planes fit between the only page and the end of the file; 0 unless that page is uncompressed.
    pub max_contiguous_count: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub axes: Option<String>,
    /// The page of each plane, if they are not in order.
    pub page_order: Option<Vec<usize>>,
    /// Whether all planes follow the only page, as ImageJ writes a stack over 4 GiB.
    pub is_contiguous: bool,
    pub ambiguity: Option<Ambiguity>,
    pub significant_bits: Option<u8>,
}

/// A layout, or the reason why a description does not apply to the pages.
pub type Described = Result<Layout, String>;

impl PageList<'_> {
    /// Uses the first description that matches the pages, and prefers OME-XML. Without one, the pages form one axis.
    pub fn derive_layout<'a>(&self, descriptions: impl Iterator<Item = &'a str> + Clone) -> Layout {
        let ome_layouts = descriptions.clone().filter_map(|text| ome::parse_description(text, self));
        let other_layouts = descriptions
            .filter_map(|text| self.parse_imagej_description(text).or_else(|| self.parse_tifffile_description(text)));
        let mut first_problem = None;
        for described in ome_layouts.chain(other_layouts) {
            match described {
                Ok(layout) => return layout,
                Err(problem) => _ = first_problem.get_or_insert(problem),
            }
        }
        let ambiguity = first_problem.filter(|_| self.ifd_indices.len() > 1).map(Ambiguity::UnknownAxes);
        Layout { axes: None, ambiguity, ..self.create_layout(&[('q', self.ifd_indices.len())]) }
    }

    /// Omits axes of length 1. The sample axis is labelled as channels unless `outer` has a channel axis.
    pub fn create_layout(&self, outer: &[(char, usize)]) -> Layout {
        let [separate, height, width, interleaved] = self.page_shape;
        let samples = if outer.iter().any(|&(letter, extent)| letter == 'c' && extent > 1) { 's' } else { 'c' };
        let inner = [(samples, separate), ('y', height), ('x', width), (samples, interleaved)];
        let retained_axes =
            outer.iter().chain(&inner).filter(|&&(letter, extent)| extent != 1 || "yx".contains(letter));
        let (axes, shape): (String, _) = retained_axes.copied().unzip();
        Layout { shape, axes: Some(axes), ..Layout::default() }
    }

    pub fn count_samples(&self) -> usize {
        self.page_shape[0] * self.page_shape[3]
    }

    /// Returns the number of pages that `layout` describes, if that is a whole number.
    fn count_pages(&self, layout: &Layout) -> Option<usize> {
        let value_count = layout.shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent))?;
        let page_value_count: usize = self.page_shape.iter().product();
        (value_count > 0 && value_count.is_multiple_of(page_value_count)).then(|| value_count / page_value_count)
    }

    fn match_pages(&self, layout: Layout, writer: &str) -> Described {
        let page_count = self.ifd_indices.len();
        match self.count_pages(&layout) {
            Some(count) if count == page_count => Ok(layout),
            Some(count) if count <= self.max_contiguous_count => Ok(Layout { is_contiguous: true, ..layout }),
            _ => Err(format!("its {writer} metadata gives shape {:?}, but it has {page_count} pages", layout.shape)),
        }
    }

    fn parse_tifffile_description(&self, description: &str) -> Option<Described> {
        #[derive(Deserialize)]
        struct TifffileDescription {
            shape: Vec<usize>,
            axes: Option<String>,
        }
        let TifffileDescription { shape, axes } = serde_json::from_str(description).ok()?;
        let axes = axes.filter(|axes| axes.is_ascii() && axes.len() == shape.len()).map(|axes| axes.to_lowercase());
        let layout = Layout { shape, axes, ..Layout::default() };
        // Each call of `TiffWriter.write` starts a series. Series of one page are a stack that was written in a loop.
        match (self.count_pages(&layout), self.ifd_indices.len()) {
            (Some(1), 2..) => None,
            (Some(count), page_count) if count < page_count && page_count.is_multiple_of(count) => {
                Some(Ok(layout.stack_series(page_count / count)))
            }
            _ => Some(self.match_pages(layout, "tifffile")),
        }
    }

    fn parse_imagej_description(&self, description: &str) -> Option<Described> {
        ["ImageJ=", "SCIFIO="].iter().find(|prefix| description.starts_with(**prefix))?;
        let find_value = |key: &str| description.lines().find_map(|line| Some(line.strip_prefix(key)?.trim()));
        let find_count = |key| find_value(key).and_then(|value| value.parse::<usize>().ok()).unwrap_or(1);
        let [mut channel_count, plane_count, frame_count] = ["channels=", "slices=", "frames="].map(find_count);
        if [channel_count, plane_count, frame_count] == [1; 3] {
            let layout = Layout { axes: None, ..self.create_layout(&[('q', find_count("images="))]) };
            return self.match_pages(layout, "ImageJ").ok().filter(|layout| layout.is_contiguous).map(Ok);
        }
        // Bio-Formats declares the samples of a page as channels.
        if channel_count == self.count_samples() && plane_count.saturating_mul(frame_count) == self.ifd_indices.len() {
            channel_count = 1;
        }
        let order = find_value("order=").map(str::to_lowercase).filter(|order| order != "default");
        let order = order.as_deref().unwrap_or("czt");
        let fastest_first = order.strip_prefix("xy").unwrap_or(order).trim_end_matches("(default)");
        if fastest_first.len() != 3 || !"czt".chars().all(|letter| fastest_first.contains(letter)) {
            return Some(Err(format!("its ImageJ metadata has the unknown order {order:?}")));
        }
        let mut outer = [('c', channel_count), ('z', plane_count), ('t', frame_count)];
        outer.sort_by_key(|&(letter, _)| std::cmp::Reverse(fastest_first.find(letter)));
        Some(self.match_pages(self.create_layout(&outer), "ImageJ"))
    }
}

impl Layout {
    /// Adds a first axis for `series_count` consecutive series that each have this layout.
    pub fn stack_series(mut self, series_count: usize) -> Layout {
        self.shape.insert(0, series_count);
        Layout { axes: None, ambiguity: Some(Ambiguity::Series(series_count)), ..self }
    }
}
