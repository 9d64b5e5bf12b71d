//! The switch and the stop, on synthetic KLD traces.

use spotsne_simd::random::Random;
use spotsne_tsne::schedule::{Ending, OptSneSchedule, Reading, Rules, Trace};

/// The iterations of the switch and the stop. `early` and `late` give the KLD by the iterations of their own phase.
fn run_schedule(mut rules: OptSneSchedule, early: impl Fn(f64) -> f64, late: impl Fn(f64) -> f64) -> (u32, u32) {
    let mut trace = Trace::default();
    for iteration in 0..rules.n_iter {
        let switch = trace.switch.as_ref().map(|switch| switch.iteration);
        if rules.reads(iteration, &trace) {
            let kld = switch.map_or_else(|| early(iteration.into()), |switch| late((iteration - switch).into()));
            trace.readings.push(Reading { iteration, kld });
        }
        match (rules.ends_phase(iteration, &trace), switch) {
            (Some(reason), None) => trace.switch = Some(Ending { iteration, reason }),
            (Some(_), Some(switch)) => return (switch, iteration),
            (None, _) => {}
        }
    }
    (trace.switch.expect("exaggeration always ends").iteration, rules.n_iter)
}

/// A logistic decrease from `high` to `low`, steepest at `middle`.
fn create_logistic_decrease(high: f64, low: f64, middle: f64) -> impl Fn(f64) -> f64 {
    move |iteration| low + (high - low) / (1.0 + ((iteration - middle) / 6.0).exp())
}

fn noise(iteration: f64) -> f64 {
    1.0 + 1e-4 * Random::new(0, iteration as u64).uniform()
}

/// Its relative change per iteration reaches 1 / 5,000 at iteration 369.
fn converging(iteration: f64) -> f64 {
    2.5 + 2.0 * (-iteration / 100.0).exp()
}

#[test]
fn switch_is_three_evaluations_after_the_peak_and_stop_is_at_convergence() {
    assert_eq!(
        run_schedule(OptSneSchedule::default(), create_logistic_decrease(100.0, 80.0, 40.0), converging),
        (51, 425)
    );
}

#[test]
fn noisy_plateau_triggers_neither_switch_nor_stop() {
    let early = |iteration| create_logistic_decrease(100.0, 80.0, 240.0)(iteration) * noise(iteration);
    let late = |iteration: f64| converging((iteration - 200.0).max(0.0)) * noise(iteration);
    let (switch, stop) = run_schedule(OptSneSchedule::default(), early, late);
    assert!((245..255).contains(&switch) && (550..590).contains(&(stop - switch)), "{switch}, {stop}");
}

#[test]
fn exaggeration_ends_at_its_iteration_limit_without_a_peak() {
    assert_eq!(run_schedule(OptSneSchedule::default(), |iteration| 100.0 * noise(iteration), converging).0, 250);
    let accelerating = |iteration: f64| 100.0 * (-iteration * iteration / 1e5).exp();
    assert_eq!(run_schedule(OptSneSchedule::default(), accelerating, converging).0, 500);
}

#[test]
fn every_schedule_parameter_takes_effect() {
    let default = OptSneSchedule::default();
    let run_schedule = |rules| run_schedule(rules, create_logistic_decrease(100.0, 80.0, 40.0), converging);
    assert_eq!(run_schedule(OptSneSchedule { pollrate_ee: 1, ..default }).0, 44);
    assert_eq!(run_schedule(OptSneSchedule { buffer_ee: 60, ..default }).0, 69);
    assert_eq!(run_schedule(OptSneSchedule { ee_switch_buffer: 0, ..default }).0, 45);
    assert_eq!(run_schedule(OptSneSchedule { pollrate_run: 100, ..default }).1, 500);
    assert_eq!(run_schedule(OptSneSchedule { buffer_run: 600, ..default }).1, 655);
    assert_eq!(run_schedule(OptSneSchedule { optsne_end: 1e9, ..default }).1, 1000);
}
