//! Colour constants and colour maps shared by all plots.

/// Red, green and blue, in sRGB.
pub type Colour = [u8; 3];

pub const BACKGROUND_COLOUR: Colour = [255, 255, 255];
pub const TEXT_COLOUR: Colour = [31, 36, 48];
pub const MUTED_COLOUR: Colour = [110, 118, 132];
pub const GRID_COLOUR: Colour = [229, 232, 237];
/// Colour of points that have no category.
pub const NEUTRAL_COLOUR: Colour = [190, 194, 201];
pub const ACCENT_COLOUR: Colour = [222, 94, 44];

const CATEGORICAL_COLOURS: [u32; 24] = [
    0x2f6fd0, 0xf08a24, 0x23a06b, 0xdb3a4b, 0x8a5cd6, 0x17b3c9, 0xe566b0, 0x94602f, 0xa4be2b, 0x223c7a, 0xeec22e,
    0x116062, 0x8c1f57, 0x86b8f2, 0xf7a08f, 0x7fd6a6, 0xc3a3ee, 0x5e7420, 0xc79c6b, 0x52288c, 0xb5470f, 0x5b7f95,
    0xc52bc9, 0x4fc93a,
];
/// The categories that [`get_category_colour`] tells apart.
pub const CATEGORY_COLOUR_COUNT: usize = 3 * CATEGORICAL_COLOURS.len();
/// Evenly spaced samples of viridis (van der Walt and Smith), which is perceptually uniform and prints in grey.
pub const VIRIDIS_COLOURS: [u32; 9] =
    [0x440154, 0x472d7b, 0x3b528b, 0x2c728e, 0x21918c, 0x28ae80, 0x5ec962, 0xaddc30, 0xfde725];
const SEQUENTIAL_COLOURS: [u32; 7] = [0x1b1f5e, 0x2b4fa8, 0x1f8fb8, 0x35b98f, 0xb4d348, 0xf7b733, 0xe8492e];

fn from_hex(hex: u32) -> Colour {
    let [_, red, green, blue] = hex.to_be_bytes();
    [red, green, blue]
}

/// Interpolates linearly between `from` and `to` by `fraction`.
pub fn interpolate_colours(from: Colour, to: Colour, fraction: f32) -> Colour {
    std::array::from_fn(|channel| {
        (f32::from(from[channel]) + (f32::from(to[channel]) - f32::from(from[channel])) * fraction + 0.5) as u8
    })
}

/// Returns the colour of category `index`. After 24 distinct colours, darker and lighter shades follow.
pub fn get_category_colour(index: usize) -> Colour {
    let base = from_hex(CATEGORICAL_COLOURS[index % CATEGORICAL_COLOURS.len()]);
    match index / CATEGORICAL_COLOURS.len() % 3 {
        0 => base,
        1 => interpolate_colours(base, TEXT_COLOUR, 0.35),
        _ => interpolate_colours(base, BACKGROUND_COLOUR, 0.4),
    }
}

/// Sequential colour map from 0 (dark blue) to 1 (red), as in cytometry density plots.
pub fn map_sequential_colour(value: f32) -> Colour {
    interpolate_stops(&SEQUENTIAL_COLOURS, value)
}

/// Sequential colour map from 0 (dark purple) to 1 (yellow).
pub fn map_viridis_colour(value: f32) -> Colour {
    interpolate_stops(&VIRIDIS_COLOURS, value)
}

fn interpolate_stops(stops: &[u32], value: f32) -> Colour {
    let position = value.clamp(0.0, 1.0) * (stops.len() - 1) as f32;
    let below = (position as usize).min(stops.len() - 2);
    interpolate_colours(from_hex(stops[below]), from_hex(stops[below + 1]), position - below as f32)
}

/// Formats `colour` as CSS and SVG write it.
pub fn format_colour([red, green, blue]: Colour) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}
