//! Derives the cofactor c of asinh(x / c) for each file and channel from the values.

use spotsne_core::Error;

use super::compensation::FileCompensation;
use super::distribution::{Distribution, find_median};
use super::kind::TableKind;
use super::matching::MatchedTable;
use super::scale::{ChannelSample, Scale};
use crate::phrases;

/// Ion counts have one unit on every instrument (Bendall et al., 2011).
const MASS_COFACTOR: f64 = 5.0;
/// asinh(x / c) is nearly linear within ±c, which then holds 95% of the noise.
const COFACTOR_TO_NOISE: f64 = 2.0;
/// A channel gets its own cofactor if its noise is this many times above or below the common one.
const OWN_COFACTOR_RATIO: f64 = 4.0;
const PREFERRED_MANTISSAS: [f64; 7] = [1.0, 1.5, 2.0, 3.0, 5.0, 7.0, 10.0];
/// Two files are on one scale if the tops of most channels differ by no more than this, after the transform.
const MAX_TOP_DIFFERENCE: f64 = 0.4;
const TOP_QUANTILE: f64 = 0.98;

pub struct Cofactors {
    /// That of most linear channels, if there are any.
    pub common: Option<f64>,
    /// For each file and feature; 0 is no transform.
    pub by_file: Vec<Vec<f64>>,
    pub reason: String,
}

/// The linear values of one channel, over all files that have it linear.
#[derive(Default)]
struct PooledChannel {
    noise: Option<f64>,
    floor: Option<f64>,
    top: Option<f64>,
}

pub struct CofactorPlanner<'a> {
    pub table: &'a MatchedTable<'a>,
    pub features: &'a [usize],
    pub channels: &'a [Vec<ChannelSample>],
    pub compensations: &'a [FileCompensation],
    pub kind: TableKind,
}

impl CofactorPlanner<'_> {
    /// `requested` is the value of `--arcsinh`. A file that proves to be dim rather than transformed changes in `scales`.
    pub fn plan_cofactors(&self, scales: &mut [Vec<Scale>], requested: Option<f64>) -> Result<Cofactors, Error> {
        let pooled: Vec<_> = (0..self.features.len()).map(|feature| self.pool_channel(feature, scales)).collect();
        let (mut common, mut reason) = self.derive_common_cofactor(&pooled);
        let mut is_shared = self.kind == TableKind::Mass;

        // A file is preprocessed if it has a channel transformed that another file has linear.
        let mut preprocessed = Vec::new();
        let mut implied_cofactors = Vec::new();
        for (file, scales) in scales.iter_mut().enumerate() {
            let mixed: Vec<_> =
                (0..pooled.len()).filter(|&it| scales[it] != Scale::Linear && pooled[it].top.is_some()).collect();
            let pairs: Vec<_> = mixed.iter().map(|&it| (&self.channels[file][it].values, &pooled[it])).collect();
            if mixed.is_empty() {
                continue;
            }
            let implied = infer_applied_cofactor(&pairs, common).filter(|_| scales[mixed[0]] == Scale::Transformed);
            if implied.is_none() && is_on_linear_scale(&pairs) {
                mixed.iter().for_each(|&feature| scales[feature] = Scale::Linear);
            } else {
                preprocessed.push(file);
                implied_cofactors.push(implied.unwrap_or(f64::NAN));
            }
        }
        let preprocessed_names =
            || phrases::format_list(preprocessed.iter().map(|&file| self.table.get_file_name(file)), 4);
        if let Some(cofactor) = requested {
            (common, reason, is_shared) = (cofactor, "--arcsinh gives the cofactor".to_owned(), true);
        } else if !preprocessed.is_empty() {
            let cofactor = find_median(implied_cofactors.iter().copied());
            let cofactor =
                cofactor.filter(|median| implied_cofactors.iter().all(|it| (0.67..1.5).contains(&(it / median))));
            let Some(cofactor) = cofactor else {
                let raw = (0..scales.len()).find(|file| !preprocessed.contains(file)).unwrap_or(0);
                let (names, raw) = (preprocessed_names(), self.table.get_file_name(raw));
                let message = format!(
                    "{names} is already transformed and {raw} is raw, and no arcsinh cofactor brings them to one scale"
                );
                return Err(Error::bad_input(message).with_hint("export all files alike, or give the cofactor that was used with --arcsinh, which then applies to the raw files"));
            };
            (common, is_shared) = (round_if_near_preferred(cofactor), true);
            reason = format!("that cofactor matches the transformed values of {}", preprocessed_names());
        }

        let get_cofactor = |channel: &PooledChannel| {
            let own = channel.noise.map(|noise| round_to_preferred(COFACTOR_TO_NOISE * noise));
            own.filter(|own| !is_shared && (own / common).max(common / own) > OWN_COFACTOR_RATIO).unwrap_or(common)
        };
        // The flag overrules what the values suggest, unless that would put the files on different scales.
        let is_forced = requested.is_some() && preprocessed.is_empty();
        let list_cofactors = |scales: &Vec<Scale>| {
            let channels = scales.iter().zip(&pooled);
            channels
                .map(|(scale, it)| if is_forced || *scale == Scale::Linear { get_cofactor(it) } else { 0.0 })
                .collect()
        };
        let by_file: Vec<Vec<_>> = scales.iter().map(list_cofactors).collect();
        Ok(Cofactors { common: by_file.iter().flatten().any(|&it| it > 0.0).then_some(common), by_file, reason })
    }

    fn pool_channel(&self, feature: usize, scales: &[Vec<Scale>]) -> PooledChannel {
        let (mut detected, mut compensated) = (Vec::new(), Vec::new());
        for file in (0..scales.len()).filter(|&file| scales[file][feature] == Scale::Linear) {
            let (sample, index) =
                (&self.table.files[file].sample, self.table.get_file_index(file, self.features[feature]));
            let values = self.table.get_values(file, self.features[feature]);
            let compensation = self.compensations[file].compensation.as_ref();
            match compensation.and_then(|it| Some((it, it.columns.iter().position(|&column| Some(column) == index)?))) {
                Some((compensation, position)) => {
                    let inputs: Vec<_> = compensation.columns.iter().map(|&column| sample.get_column(column)).collect();
                    compensated.extend(compensation.compute_column(position, &inputs));
                }
                None => compensated.extend(&values),
            }
            detected.extend(values);
        }
        let (detected, compensated) = (Distribution::new(detected), Distribution::new(compensated));
        if compensated.is_constant() {
            return PooledChannel::default();
        }
        // Compensation turns clipped zeros into tiny negative values, which are not the detector's noise.
        let noise =
            detected.estimate_noise().filter(|_| detected.is_clipped()).into_iter().chain(compensated.estimate_noise());
        PooledChannel {
            noise: noise.reduce(f64::max),
            floor: compensated.get_positive_floor(),
            top: Some(compensated.get_quantile(TOP_QUANTILE)),
        }
    }

    fn derive_common_cofactor(&self, pooled: &[PooledChannel]) -> (f64, String) {
        let noise = find_median(pooled.iter().filter_map(|it| it.noise));
        // The floor of a channel without a dim population is far above the noise, so a low quantile is taken.
        let floors = Distribution::new(pooled.iter().filter_map(|it| it.floor));
        let (width, reason) = match noise {
            _ if self.kind == TableKind::Mass => return (MASS_COFACTOR, "the values are ion counts".to_owned()),
            Some(noise) => (noise, "the noise about zero has a standard deviation of"),
            None if floors.len() > 0 => (floors.get_quantile(0.25), "the dimmest events lie near"),
            None => return (1.0, "the values show no noise".to_owned()),
        };
        (round_to_preferred(COFACTOR_TO_NOISE * width), format!("{reason} {}", round_to_digits(width)))
    }
}

/// The cofactor with which the transformed channels were made from values like the linear ones. The noise about zero
/// implies it, and the bright populations, which are independent of that, have to confirm it.
fn infer_applied_cofactor(pairs: &[(&Distribution, &PooledChannel)], common: f64) -> Option<f64> {
    let imply_cofactor = |(values, linear): &(&Distribution, &PooledChannel)| {
        Some(linear.noise? / values.map_monotonic(libm::sinh).estimate_noise()?)
    };
    let implied = find_median(pairs.iter().filter_map(imply_cofactor));
    implied.into_iter().chain([common]).find(|&cofactor| {
        let bright = pairs
            .iter()
            .filter_map(|(values, linear)| Some((values, libm::asinh(linear.top? / cofactor))))
            .filter(|it| it.1 > 2.0);
        let differences = bright.map(|(values, top)| (values.get_quantile(TOP_QUANTILE) - top).abs());
        find_median(differences).is_some_and(|difference| difference <= MAX_TOP_DIFFERENCE)
    })
}

/// Whether channels with small values are just dim, as an unstained control is: their dim events match the linear ones'.
fn is_on_linear_scale(pairs: &[(&Distribution, &PooledChannel)]) -> bool {
    let compare_dim_events =
        |(values, linear): &(&Distribution, &PooledChannel)| match (values.estimate_noise(), linear.noise) {
            (Some(own), Some(other)) => Some(own / other),
            (None, None) => Some(values.get_positive_floor()? / linear.floor?),
            _ => None,
        };
    find_median(pairs.iter().filter_map(compare_dim_events)).is_some_and(|ratio| (0.5..2.0).contains(&ratio))
}

/// The nearest of 1, 1.5, 2, 3, 5 and 7 times a power of ten, so that similar files get the same cofactor.
fn round_to_preferred(value: f64) -> f64 {
    let value = value.clamp(1e-30, 1e30);
    let decade = libm::exp10(libm::log10(value).floor());
    let distance = |candidate: &f64| (candidate / value).max(value / candidate);
    let candidates = PREFERRED_MANTISSAS.map(|mantissa| mantissa * decade);
    round_to_digits(candidates.into_iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(value))
}

fn round_if_near_preferred(value: f64) -> f64 {
    Some(round_to_preferred(value))
        .filter(|preferred| (preferred / value - 1.0).abs() < 0.15)
        .unwrap_or(round_to_digits(value))
}

/// Two significant decimal digits.
fn round_to_digits(value: f64) -> f64 {
    format!("{value:.1e}").parse().unwrap_or(value)
}
