//! Decides for each file and channel whether its values are linear or already transformed.

use super::distribution::{Distribution, find_median};
use super::kind::TableKind;
use super::matching::MatchedTable;

/// No logarithmic, logicle or arcsinh scale of a cytometer's range exceeds this.
pub const MAX_TRANSFORMED_VALUE: f64 = 16.0;
/// Programs bin transformed values to display channels that end at 256, 1,024, 4,096 or 10,000.
const MAX_DISPLAY_VALUE: f64 = 10_000.0;
/// On a display scale, even the dimmest population lies at this fraction of the axis.
const MIN_DISPLAY_FLOOR: f64 = 0.05;
/// Fewer sampled rows than this cannot show a file's scale.
const MIN_ROW_COUNT: usize = 20;
/// Raw ion counts are randomised down to -1, and asinh(-1 / 5) is -0.2.
const MIN_TRANSFORMED_ION_COUNT: f64 = -0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Linear,
    Transformed,
    /// Transformed, and then binned to the channels of a display.
    Display,
}

/// One of a file's embedded channels, before compensation.
pub struct ChannelSample {
    pub values: Distribution,
    pub is_log_amplified: bool,
}

impl ChannelSample {
    /// Whether it could be transformed. A dim linear channel passes too.
    fn is_bounded(&self) -> bool {
        let magnitude = self.values.get_max().max(-self.values.get_min());
        !self.is_log_amplified
            && magnitude <= MAX_TRANSFORMED_VALUE
            && (self.values.is_constant() || !self.values.is_integer())
    }
}

pub fn collect_channels(table: &MatchedTable, file: usize, features: &[usize]) -> Vec<ChannelSample> {
    let collect_channel = |&column: &usize| ChannelSample {
        values: Distribution::new(table.get_values(file, column)),
        is_log_amplified: table.get_file_column(file, column).is_some_and(|it| it.channel.is_log_amplified),
    };
    features.iter().map(collect_channel).collect()
}

/// `channels` has each file's features. Returns the scale of each.
pub fn classify_scales(channels: &[Vec<ChannelSample>], kind: TableKind) -> Vec<Vec<Scale>> {
    let mut scales: Vec<_> = channels.iter().map(|channels| classify_file(channels, kind)).collect();
    // A file with hardly any events is taken to be like the largest.
    let count_rows = |file: usize| channels[file].iter().map(|it| it.values.len()).max().unwrap_or(0);
    if let Some(largest) = (0..channels.len()).rev().max_by_key(|&file| count_rows(file)) {
        for file in (0..channels.len()).filter(|&file| count_rows(file) < MIN_ROW_COUNT) {
            let is_plausible = scales[largest]
                .iter()
                .zip(&channels[file])
                .all(|(scale, it)| *scale != Scale::Transformed || it.is_bounded());
            if is_plausible {
                scales[file] = scales[largest].clone();
            }
        }
    }
    scales
}

fn classify_file(channels: &[ChannelSample], kind: TableKind) -> Vec<Scale> {
    let (bounded, wide): (Vec<_>, Vec<_>) = channels.iter().partition(|channel| channel.is_bounded());
    if wide.is_empty() {
        return vec![Scale::Transformed; channels.len()];
    } else if is_display_scale(channels) {
        return vec![Scale::Display; channels.len()];
    }
    let is_transformed: &dyn Fn(&Distribution) -> bool = if kind == TableKind::Mass {
        let is_partly_transformed = bounded.len() >= 3 * wide.len()
            && bounded.iter().all(|it| it.values.get_min() >= MIN_TRANSFORMED_ION_COUNT)
            && 2 * bounded.iter().filter(|it| it.values.get_quantile(0.9) > 2.0).count() > bounded.len();
        &move |_| is_partly_transformed
    } else {
        // One instrument's linear channels have similar noise, so none has its whole range within the others' noise.
        let noise = find_median(wide.iter().filter_map(|it| it.values.estimate_noise()));
        let floor = find_median(wide.iter().filter_map(|it| it.values.get_positive_floor())).unwrap_or(0.0);
        // Without such noise, a few wide channels among many bounded ones are no evidence that those are linear.
        let limit = noise.unwrap_or(if bounded.len() >= 3 * wide.len() { f64::INFINITY } else { floor / 50.0 });
        &move |values| !values.is_constant() && values.get_quantile(0.99) < limit
    };
    let classify = |it: &ChannelSample| {
        if it.is_bounded() && is_transformed(&it.values) { Scale::Transformed } else { Scale::Linear }
    };
    channels.iter().map(classify).collect()
}

/// Linear intensities crowd at the bottom of their range, and reach zero or below.
fn is_display_scale(channels: &[ChannelSample]) -> bool {
    let top = channels.iter().map(|it| it.values.get_max()).fold(0.0, f64::max);
    let floor = find_median(channels.iter().map(|it| it.values.get_quantile(0.2))).unwrap_or(0.0);
    let is_binned = |it: &ChannelSample| !it.is_log_amplified && it.values.get_min() >= 0.0;
    channels.iter().all(is_binned) && top <= MAX_DISPLAY_VALUE && floor >= MIN_DISPLAY_FLOOR * top
}
