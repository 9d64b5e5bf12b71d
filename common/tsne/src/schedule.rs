//! The rules that end early exaggeration (the switch) and the optimisation (the stop).

use serde::{Deserialize, Serialize};

/// One evaluation of the Kullback-Leibler divergence (KLD).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// The number of updates before the evaluation.
    pub iteration: u32,
    /// The KLD. It is that of the exaggerated affinities up to and including the iteration of the switch.
    pub kld: f64,
}

/// The end of a phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// The first iteration that is not part of the phase.
    pub iteration: u32,
    /// Completes "the phase ended because ...".
    pub reason: String,
}

/// The history of an optimisation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// The KLD evaluations, in iteration order.
    pub readings: Vec<Reading>,
    /// The end of early exaggeration, once it has ended.
    pub switch: Option<Ending>,
}

/// Decides the switch and the stop. After recovery from a checkpoint, the same iterations are queried again.
pub trait Rules: Send {
    /// Whether to evaluate the KLD in `iteration`.
    fn reads(&self, iteration: u32, trace: &Trace) -> bool;

    /// Returns the reason if the current phase ends before the update of `iteration`. `trace` includes that iteration's
    /// KLD.
    fn ends_phase(&mut self, iteration: u32, trace: &Trace) -> Option<String>;
}

/// Classic t-SNE: a fixed number of iterations of early exaggeration, and no early stopping.
#[derive(Clone, Copy, Debug)]
pub struct FixedSchedule {
    /// The iteration of the switch.
    pub exaggeration_iterations: u32,
}

impl Rules for FixedSchedule {
    fn reads(&self, iteration: u32, _: &Trace) -> bool {
        iteration.is_multiple_of(10)
    }

    fn ends_phase(&mut self, iteration: u32, trace: &Trace) -> Option<String> {
        let is_due = trace.switch.is_none() && iteration >= self.exaggeration_iterations;
        is_due.then(|| "its set number of iterations had passed".to_owned())
    }
}

/// opt-SNE: early exaggeration ends after the peak in the relative decrease of the KLD, and the optimisation at its
/// convergence.
///
/// The parameters have the names that the method's authors gave them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OptSneSchedule {
    /// The iterations between KLD evaluations during early exaggeration.
    pub pollrate_ee: u32,
    /// The iterations between KLD evaluations after early exaggeration.
    pub pollrate_run: u32,
    /// Decreases in the rate are counted only after this iteration.
    pub buffer_ee: u32,
    /// Early exaggeration ends after more than this many decreases in the rate.
    pub ee_switch_buffer: u32,
    /// The stop is more than this many iterations after the switch.
    pub buffer_run: u32,
    /// The optimisation stops when the change in the KLD per iteration is less than KLD / `optsne_end`.
    pub optsne_end: f64,
    /// The maximum number of iterations.
    pub n_iter: u32,
}

impl Default for OptSneSchedule {
    fn default() -> Self {
        OptSneSchedule {
            pollrate_ee: 3,
            pollrate_run: 5,
            buffer_ee: 15,
            ee_switch_buffer: 2,
            buffer_run: 15,
            optsne_end: 5000.0,
            n_iter: 1000,
        }
    }
}

impl OptSneSchedule {
    /// A smaller decrease per evaluation, in percent, is noise on the initial plateau.
    const MIN_RATE_PERCENT: f64 = 0.1;
    /// The KLD must have decreased by this fraction since the switch. Otherwise it is on a plateau, not converged.
    const MIN_TOTAL_DECREASE: f64 = 0.01;

    fn find_switch_reason(&self, iteration: u32, trace: &Trace) -> Option<&'static str> {
        let readings: Vec<_> =
            trace.readings.iter().filter(|reading| reading.iteration.is_multiple_of(self.pollrate_ee)).collect();
        let rates =
            readings.windows(2).map(|pair| (pair[1].iteration, 100.0 * (pair[0].kld - pair[1].kld) / pair[0].kld));
        let rates_after_plateau: Vec<_> = rates.skip_while(|&(_, rate)| rate < Self::MIN_RATE_PERCENT).collect();
        let decrease_count =
            rates_after_plateau.windows(2).filter(|pair| pair[1].0 > self.buffer_ee && pair[1].1 < pair[0].1).count();
        if decrease_count > self.ee_switch_buffer as usize {
            return Some("the KLD's rate of fall had peaked");
        }
        let max_iteration = if rates_after_plateau.is_empty() { self.n_iter / 4 } else { self.n_iter / 2 };
        (iteration >= max_iteration).then_some("it had reached its cap without a peak in the KLD's rate of fall")
    }

    fn find_stop_reason(&self, iteration: u32, switch: u32, trace: &Trace) -> Option<&'static str> {
        let is_polled =
            |reading: &&Reading| reading.iteration > switch && reading.iteration.is_multiple_of(self.pollrate_run);
        let mut readings = trace.readings.iter().filter(is_polled);
        let (current, previous) = (readings.next_back()?, readings.clone().next_back()?);
        let has_left_plateau = current.kld < (1.0 - Self::MIN_TOTAL_DECREASE) * readings.next()?.kld;
        let has_converged =
            (previous.kld - current.kld).abs() / f64::from(self.pollrate_run) < current.kld / self.optsne_end;
        let is_due = current.iteration == iteration && iteration - switch > self.buffer_run;
        (is_due && has_left_plateau && has_converged).then_some("the KLD had settled")
    }
}

impl Rules for OptSneSchedule {
    fn reads(&self, iteration: u32, trace: &Trace) -> bool {
        iteration.is_multiple_of(if trace.switch.is_none() { self.pollrate_ee } else { self.pollrate_run })
    }

    fn ends_phase(&mut self, iteration: u32, trace: &Trace) -> Option<String> {
        let reason = match &trace.switch {
            None => self.find_switch_reason(iteration, trace),
            Some(switch) => self.find_stop_reason(iteration, switch.iteration, trace),
        };
        reason.map(str::to_owned)
    }
}
