//! Assigns the roles round, channel, z, y and x to the axes of an image.

use crate::image::{Ambiguity, Image, Plane};
use crate::{Error, Result};

const AXIS_LETTERS: &str = "rczyx";

pub fn is_valid_axis_order(axes: &str) -> bool {
    axes.contains('y')
        && axes.contains('x')
        && AXIS_LETTERS.chars().filter(|&letter| axes.contains(letter)).count() == axes.len()
}

/// An image with one letter per axis; `-` marks an ignored axis of length 1.
pub struct LabelledImage {
    pub image: Image,
    axis_letters: Vec<char>,
}

/// Axis information from the experiment, used to label one image file.
pub struct AxisHints<'a> {
    /// The experiment's `axes`, excluding those that are split across files.
    pub axes: Option<String>,
    /// The subset of "rc" that this file must contain.
    pub required_axes: String,
    /// Returns the length of an axis, if known, for reshaping a flat stack of pages.
    pub lookup_extent: &'a dyn Fn(char) -> Result<Option<usize>>,
}

impl LabelledImage {
    pub fn new(mut image: Image, hints: &AxisHints) -> Result<LabelledImage> {
        let mut axes: Vec<char> = match &hints.axes {
            Some(axes) => axes.chars().collect(),
            None => {
                validate_unambiguous(&image, hints)?;
                infer_axes(&image, &hints.required_axes)?.chars().collect()
            }
        };
        if image.shape.len() == 3 && axes.len() > 3 && axes.ends_with(&['y', 'x']) {
            reshape_pages(&mut image, &axes[..axes.len() - 2], hints)?;
        }
        if image.shape.len() + 1 == axes.len() {
            axes.retain(|&letter| letter != 'z');
        }
        let mut extra_axis_count = image.shape.len().saturating_sub(axes.len());
        let mut unassigned = axes.iter().copied();
        let mut letters = Vec::new();
        for &extent in &image.shape {
            let skip = extent == 1 && extra_axis_count > 0;
            extra_axis_count -= usize::from(skip);
            letters.extend(if skip { Some('-') } else { unassigned.next() });
        }
        if letters.len() != image.shape.len() || unassigned.next().is_some() {
            let problem = format!("shape {:?} does not match axes = \"{}\"", image.shape, String::from_iter(axes));
            return Err(Error::invalid(&image.name, problem));
        }
        Ok(LabelledImage { image, axis_letters: letters })
    }

    /// Applies these labels to `image`, which must have the same stored shape.
    pub fn copy_labels_to(&self, mut image: Image) -> Result<LabelledImage> {
        let shape = &self.image.shape;
        if let Some(Ambiguity::Series(count)) = image.ambiguity.as_ref().filter(|_| self.image.axes.is_some()) {
            return Err(Error::invalid(&image.name, format!("it has {count} series, unlike {}", self.image.name)));
        }
        let reordered = image
            .axes
            .as_ref()
            .zip(self.image.axes.as_ref())
            .is_some_and(|(image_axes, reference_axes)| image_axes != reference_axes);
        if reordered || (&image.shape != shape && !image.split_first_axis(&shape[..shape.len() - 2])) {
            return Err(Error::invalid(
                &image.name,
                format!("the axis order differs from that of {}", self.image.name),
            ));
        }
        Ok(LabelledImage { image, axis_letters: self.axis_letters.clone() })
    }

    fn find_axis(&self, letter: char) -> Option<usize> {
        self.axis_letters.iter().position(|&other| other == letter)
    }

    /// Returns the lengths of the round, channel, z, y and x axes.
    pub fn get_extents(&self) -> [usize; 5] {
        ['r', 'c', 'z', 'y', 'x'].map(|letter| self.find_axis(letter).map_or(1, |axis| self.image.shape[axis]))
    }

    pub fn select_plane(&self, indices: [usize; 3]) -> Plane {
        let index =
            self.axis_letters.iter().map(|&letter| "rcz".find(letter).map_or(0, |role| indices[role])).collect();
        let axis = |letter| self.find_axis(letter).expect("valid axes have y and x");
        Plane { y_axis: axis('y'), x_axis: axis('x'), index }
    }
}

/// Rejects a file whose pages would be taken for rounds, channels or planes although its metadata suggests otherwise.
fn validate_unambiguous(image: &Image, hints: &AxisHints) -> Result<()> {
    match &image.ambiguity {
        None => Ok(()),
        Some(Ambiguity::Series(count)) => {
            let problem = format!("it has {count} series, which together have shape {:?}", image.shape);
            Err(Error::invalid(&image.name, problem)
                .with_hint("save each position as its own file; if the series are rounds or channels, set `axes`"))
        }
        Some(Ambiguity::UnknownAxes(reason)) => {
            let required_extent = hints.required_axes.chars().next().map(hints.lookup_extent).transpose()?;
            if required_extent.is_none_or(|extent| extent == Some(image.shape[0])) {
                return Ok(());
            }
            Err(Error::invalid(&image.name, format!("cannot infer the axes of shape {:?}: {reason}", image.shape))
                .with_hint("set `axes` in the experiment, slowest first, and the numbers of `rounds` and `channels`"))
        }
    }
}

/// Infers the axes when `axes` is not set: from the file's metadata, or from the shape if that is unambiguous.
fn infer_axes(image: &Image, required_axes: &str) -> Result<String> {
    if let Some(named) = &image.axes {
        let nontrivial_axes =
            named.chars().zip(&image.shape).filter(|&(letter, &extent)| extent > 1 || "yx".contains(letter));
        let named = nontrivial_axes.map(|axis| axis.0).collect::<String>().replace('t', "r");
        if is_valid_axis_order(&named)
            && ['r', 'c'].iter().all(|&letter| named.contains(letter) == required_axes.contains(letter))
        {
            return Ok(named);
        }
    }
    let (outer, plane) = image.shape.split_at(image.shape.len() - 2);
    let nontrivial_axes: Vec<usize> = outer.iter().copied().filter(|&extent| extent > 1).collect();
    match (nontrivial_axes.as_slice(), required_axes.len()) {
        ([], 0) => Ok("yx".into()),
        // A first axis longer than the last suggests a channels-last layout, so it is treated as ambiguous.
        (&[reference_axes], 0 | 1) if reference_axes <= plane[1] => {
            Ok(format!("{}yx", if required_axes.is_empty() { "z" } else { required_axes }))
        }
        _ => Err(Error::invalid(&image.name, format!("cannot infer the axes of shape {:?}", image.shape))
            .with_hint("set `axes` in the experiment, such as axes = \"rcyx\" for round, channel, y and x")),
    }
}

/// Reshapes the page axis into the axes `letters`, of which at most one may have an unknown length.
fn reshape_pages(image: &mut Image, letters: &[char], hints: &AxisHints) -> Result<()> {
    let page_count = image.shape[0];
    let extents = letters.iter().map(|&letter| (hints.lookup_extent)(letter)).collect::<Result<Vec<_>>>()?;
    let known_product: usize = extents.iter().flatten().product();
    let is_divisible = match extents.iter().filter(|extent| extent.is_none()).count() {
        0 => page_count == known_product,
        1 => page_count.is_multiple_of(known_product),
        _ => false,
    };
    let outer: Vec<usize> = extents.iter().map(|extent| extent.unwrap_or(page_count / known_product)).collect();
    if is_divisible && image.split_first_axis(&outer) {
        return Ok(());
    }
    let problem = format!("cannot reshape {page_count} pages to the axes \"{}\"", String::from_iter(letters));
    Err(Error::invalid(&image.name, problem).with_hint("give the numbers of `rounds` and `channels` in the experiment"))
}
