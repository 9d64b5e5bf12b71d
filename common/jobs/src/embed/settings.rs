//! The options of `embed` with every default applied. Many defaults depend on the shape of the table.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use spotsne_tsne::affinity::clamp_perplexity;
use spotsne_tsne::optimiser::{ExaggerationDecay, OptimiserParams, PhaseParams, ScaleSchedule};
use spotsne_tsne::preprocessor::Initialisation;
use spotsne_tsne::schedule::{FixedSchedule, OptSneSchedule, Rules};

use super::{EmbedOptions, InitMethod, MethodOptions, Recipe};

/// The row counts over which the defaults change from those of a small table to those of a medium one.
const SMALL_TABLE_TRANSITION: RangeInclusive<f64> = 2000.0..=8000.0;
/// The row counts over which the defaults change from those of a medium table to those of a large one.
const LARGE_TABLE_TRANSITION: RangeInclusive<f64> = 100_000.0..=800_000.0;
/// The KLD normally ends the expansion in under half as many iterations.
const MAX_EXPANSION_ITERATIONS: u32 = 100;
/// The elongation of the kNN graph from which [`Initialiser::Auto`] selects the multilevel layout.
const MIN_ELONGATION: f64 = 4.0;

/// An [`InitMethod`], or one that other options imply.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Initialiser {
    Auto,
    Pca,
    Graph,
    Random,
    File,
}

/// The `settings` of `run.json`. The two recipes differ in these values, not in code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EmbedSettings {
    pub seed: u64,
    pub dims: usize,
    pub perplexity: f64,
    #[serde(skip)]
    pub(super) is_perplexity_clamped: bool,
    /// The k of the kNN graph.
    #[serde(rename = "neighbours")]
    pub neighbour_count: usize,
    #[serde(rename = "components")]
    pub component_count: usize,
    pub neighbour_recall: f64,
    pub weakest_edge: f64,
    pub theta: f64,
    /// Multiplies `theta`. The cells of a large table hold more rows, so their errors average out.
    pub theta_factor: f64,
    pub link_duplicates: bool,
    pub init_method: Initialiser,
    #[serde(rename = "start")]
    pub initialisation: Initialisation,
    pub exaggeration: f64,
    pub early: PhaseParams,
    pub late: PhaseParams,
    #[serde(rename = "easing")]
    pub exaggeration_decay: Option<ExaggerationDecay>,
    #[serde(rename = "growth")]
    pub scale_schedule: Option<ScaleSchedule>,
    #[serde(rename = "most_iterations")]
    pub max_iterations: u32,
    pub exaggeration_iterations: Option<u32>,
    pub schedule: OptSneSchedule,
    #[serde(rename = "tell_every")]
    pub log_interval: u32,
    /// The authors' program prints nothing unless it is verbose.
    #[serde(skip)]
    pub(super) is_silent: bool,
}

/// Weights from 0 to 1 that make the defaults continuous in the row count.
struct SizeWeights {
    /// 0 for a small table, on which approximations save little time.
    approximation: f64,
    /// 1 for a large table, on which time matters more than the last decrease of the KLD.
    large: f64,
}

impl SizeWeights {
    fn new(row_count: u64, recipe: Recipe) -> Self {
        let [approximation, large] = match recipe {
            Recipe::Tuned => {
                [SMALL_TABLE_TRANSITION, LARGE_TABLE_TRANSITION].map(|range| ramp_logarithmically(row_count, range))
            }
            // These affect only the neighbour recall. The output of `optsne` is pinned to them.
            Recipe::Authors => [row_count > 4096, row_count >= 250_000].map(f64::from),
        };
        Self { approximation, large }
    }

    /// Interpolates the defaults of a small, a medium and a large table.
    fn blend_defaults(&self, [small, medium, large]: [f64; 3]) -> f64 {
        interpolate(interpolate(small, medium, self.approximation), large, self.large)
    }
}

impl EmbedSettings {
    /// `options` must have been validated.
    pub(super) fn new(options: &EmbedOptions, row_count: u64, column_count: usize) -> Self {
        let (method, is_tuned) = (&options.method, options.recipe == Recipe::Tuned);
        let weights = SizeWeights::new(row_count, options.recipe);
        let requested_perplexity = options.perplexity.unwrap_or(30.0);
        let (perplexity, neighbour_count) = clamp_perplexity(requested_perplexity, row_count);
        // With few edges per row, each matters more, and early exaggeration needs longer to form the clusters.
        let is_sparse = perplexity < 20.0;
        let default_recall =
            weights.blend_defaults([1.0, if is_sparse { 0.99 } else { 0.965 }, if is_tuned { 0.96 } else { 0.965 }]);
        let default_weakest_edge = if is_tuned && !is_sparse { weights.blend_defaults([0.0, 0.06, 0.12]) } else { 0.0 };
        let dims = options.dims.unwrap_or(2) as usize;

        let exaggeration = method.exaggeration.unwrap_or(12.0);
        let (early, late) = resolve_phases(method, is_tuned, exaggeration, row_count, &weights);
        // Early exaggeration leaves an embedding that is too small, the more so the more rows it has.
        let scale_schedule =
            (is_tuned && exaggeration > 1.0 && method.exaggeration_iterations != Some(0)).then(|| ScaleSchedule {
                rate: weights.blend_defaults([0.03, 0.06, 0.08]),
                // Z falls as 1 / scale in one dimension, and as 1 / scale² in more.
                min_slope: weights.blend_defaults([1.0, 1.0, 1.3]) * if dims == 1 { 0.5 } else { 1.0 },
                iterations: MAX_EXPANSION_ITERATIONS,
            });
        let (medium_decay, medium_end) = if is_sparse { (90.0, 2500.0) } else { (60.0, 1000.0) };
        let has_decay = scale_schedule.is_some() && method.exaggeration_iterations.is_none();
        let default_decay =
            if has_decay { weights.blend_defaults([60.0, medium_decay, 20.0]).round() as u32 } else { 0 };
        let decay_iterations = method.exaggeration_decay.unwrap_or(default_decay);

        let mut schedule = OptSneSchedule { n_iter: method.iterations.unwrap_or(1000), ..OptSneSchedule::default() };
        schedule.buffer_run += decay_iterations;
        if is_tuned {
            schedule.optsne_end = weights.blend_defaults([schedule.optsne_end, medium_end, 500.0]);
        }
        if is_tuned && is_sparse {
            let (default, extended) = (schedule.ee_switch_buffer.into(), (300.0 / perplexity).min(60.0));
            schedule.ee_switch_buffer = interpolate(default, extended, weights.approximation) as u32;
        }

        Self {
            seed: options.seed,
            dims,
            perplexity,
            is_perplexity_clamped: perplexity < requested_perplexity,
            neighbour_count,
            component_count: resolve_component_count(method.components, is_tuned, row_count, column_count),
            neighbour_recall: method.neighbour_recall.unwrap_or(default_recall),
            weakest_edge: method.weakest_edge.unwrap_or(default_weakest_edge),
            theta: method.theta.unwrap_or(0.5),
            theta_factor: if is_tuned { weights.blend_defaults([1.0, 1.0, 1.8]) } else { 1.0 },
            link_duplicates: !method.no_link_duplicates && method.link_duplicates.unwrap_or(is_tuned),
            init_method: match method.init_method {
                _ if options.init.is_some() => Initialiser::File,
                _ if !is_tuned => Initialiser::Random,
                _ if method.neighbours.is_some() => Initialiser::Pca,
                None | Some(InitMethod::Auto) => Initialiser::Auto,
                Some(InitMethod::Pca) => Initialiser::Pca,
                Some(InitMethod::Graph) => Initialiser::Graph,
            },
            initialisation: match options.recipe {
                Recipe::Tuned => Initialisation { principal: 0.1, noise: 0.001 },
                Recipe::Authors => Initialisation { principal: 0.0, noise: 1.0 },
            },
            exaggeration,
            early,
            late,
            exaggeration_decay: (decay_iterations > 0).then_some(ExaggerationDecay {
                factor: exaggeration.min(weights.blend_defaults([2.0, 2.0, 3.0])),
                iterations: decay_iterations,
            }),
            scale_schedule,
            max_iterations: schedule.n_iter,
            exaggeration_iterations: method.exaggeration_iterations,
            schedule: override_schedule(method, schedule),
            log_interval: options.log_interval,
            is_silent: !is_tuned && options.log_interval == 0,
        }
    }

    /// The elongation from which the multilevel layout is used, or `None` if it is never used.
    pub(super) fn get_min_elongation(&self) -> Option<f64> {
        match self.init_method {
            Initialiser::Auto => Some(MIN_ELONGATION),
            Initialiser::Graph => Some(0.0),
            Initialiser::Pca | Initialiser::Random | Initialiser::File => None,
        }
    }

    pub(super) fn create_rules(&self) -> Box<dyn Rules> {
        match self.exaggeration_iterations {
            Some(exaggeration_iterations) => Box::new(FixedSchedule { exaggeration_iterations }),
            None => Box::new(self.schedule),
        }
    }

    pub(super) fn create_optimiser_params(&self, row_count: u64, negative_entropy: f64) -> OptimiserParams {
        OptimiserParams {
            dims: self.dims,
            row_count,
            theta: (self.theta * self.theta_factor) as f32,
            exaggeration: self.exaggeration,
            early: self.early,
            late: self.late,
            exaggeration_decay: self.exaggeration_decay,
            scale_schedule: self.scale_schedule,
            max_iterations: self.max_iterations,
            log_interval: self.log_interval,
            negative_entropy,
        }
    }
}

fn resolve_component_count(requested: Option<u32>, is_tuned: bool, row_count: u64, column_count: usize) -> usize {
    // The rank of a table is at most its row count.
    let max_count = column_count.min(row_count.max(1) as usize);
    match requested {
        None if is_tuned && column_count > 256 => max_count.min(128),
        None | Some(0) => column_count,
        Some(count) if count as usize >= column_count => column_count,
        Some(count) => max_count.min(count as usize),
    }
}

/// The parameters during and after early exaggeration.
fn resolve_phases(
    method: &MethodOptions,
    is_tuned: bool,
    exaggeration: f64,
    row_count: u64,
    weights: &SizeWeights,
) -> (PhaseParams, PhaseParams) {
    let default_rate = match method.exaggeration_iterations {
        Some(_) if !is_tuned => 200.0,
        _ => row_count.max(1) as f64 / exaggeration,
    };
    let (learning_rate, max_step_norm) =
        (method.learning_rate.unwrap_or(default_rate), if is_tuned { 5.0 } else { f32::MAX });
    let early = PhaseParams { learning_rate, momentum: 0.5, nesterov: false, gain_increment: 0.2, max_step_norm };
    let late = PhaseParams {
        learning_rate: if is_tuned { method.learning_rate.unwrap_or(row_count as f64) } else { learning_rate },
        momentum: method.momentum.unwrap_or(if is_tuned { 0.85 } else { 0.8 }) as f32,
        nesterov: is_tuned,
        gain_increment: if is_tuned { weights.blend_defaults([0.8, 0.8, 0.7]) as f32 } else { early.gain_increment },
        max_step_norm,
    };
    (early, late)
}

fn override_schedule(method: &MethodOptions, defaults: OptSneSchedule) -> OptSneSchedule {
    OptSneSchedule {
        pollrate_ee: method.pollrate_ee.unwrap_or(defaults.pollrate_ee),
        pollrate_run: method.pollrate_run.unwrap_or(defaults.pollrate_run),
        buffer_ee: method.buffer_ee.unwrap_or(defaults.buffer_ee),
        ee_switch_buffer: method.ee_switch_buffer.unwrap_or(defaults.ee_switch_buffer),
        buffer_run: method.buffer_run.unwrap_or(defaults.buffer_run),
        optsne_end: method.optsne_end.unwrap_or(defaults.optsne_end),
        n_iter: defaults.n_iter,
    }
}

/// Rises from 0 to 1 across `transition`, linearly in the logarithm of `row_count`.
fn ramp_logarithmically(row_count: u64, transition: RangeInclusive<f64>) -> f64 {
    let (start, end) = transition.into_inner();
    libm::log((row_count as f64).clamp(start, end) / start) / libm::log(end / start)
}

/// Linear interpolation that is exact at a `weight` of 0 and of 1.
fn interpolate(start: f64, end: f64, weight: f64) -> f64 {
    (1.0 - weight) * start + weight * end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn authors_recipe_searches_exactly_up_to_4096_rows() {
        let options = EmbedOptions { recipe: Recipe::Authors, ..EmbedOptions::default() };
        let recalls = [4096, 4097].map(|row_count| EmbedSettings::new(&options, row_count, 10).neighbour_recall);
        assert_eq!(recalls, [1.0, 0.965]);
    }

    #[test]
    fn defaults_are_continuous_in_the_row_count() {
        for perplexity in [5.0, 30.0] {
            let options = EmbedOptions { perplexity: Some(perplexity), ..EmbedOptions::default() };
            // Each default as a fraction of the range that it covers.
            let list_defaults = |row_count: u64| {
                let settings = EmbedSettings::new(&options, row_count, 10);
                [
                    settings.neighbour_recall / 0.035,
                    settings.weakest_edge / 0.06,
                    settings.theta_factor / 0.8,
                    f64::from(settings.late.gain_increment) / 0.3,
                    f64::from(settings.exaggeration_decay.map_or(0, |decay| decay.iterations)) / 80.0,
                    f64::from(settings.schedule.buffer_run) / 80.0,
                    f64::from(settings.schedule.ee_switch_buffer) / 58.0,
                    settings.schedule.optsne_end / 4500.0,
                ]
            };
            let mut row_count = 100;
            while row_count < 10_000_000 {
                let next_row_count = row_count + row_count / 100;
                let (before, after) = (list_defaults(row_count), list_defaults(next_row_count));
                let is_continuous = before.iter().zip(after).all(|(before, after)| (before - after).abs() < 0.02);
                assert!(is_continuous, "row_count={row_count}: {before:?}, {after:?}");
                row_count = next_row_count;
            }
        }
    }
}
