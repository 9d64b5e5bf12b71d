//! Shows a job's progress on standard error: a bar on a terminal, and plain lines elsewhere.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use spotsne_proto::JobStatus;

const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// Shorter waits are routine between stages, and are not printed.
const MIN_REPORTED_WAIT: Duration = Duration::from_millis(300);
const MIN_REPORTED_TASK_AGE_SECONDS: u32 = 10;

/// Displays the statuses of one job on standard error.
pub struct Progress {
    bar: ProgressBar,
    is_quiet: bool,
    start_time: Instant,
    shown_notice_count: usize,
    /// The current stage or wait reason, and its start time.
    activity: (String, Instant),
    next_line_time: Instant,
}

impl Progress {
    /// With `is_quiet`, only notices are printed.
    pub fn new(is_quiet: bool) -> Self {
        let bar = if is_quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        let start_time = Instant::now();
        Self {
            bar,
            is_quiet,
            start_time,
            shown_notice_count: 0,
            activity: (String::new(), start_time),
            next_line_time: start_time,
        }
    }

    /// Displays the latest status, and its new notices.
    pub fn update(&mut self, status: &JobStatus) {
        for notice in status.notices.iter().skip(self.shown_notice_count) {
            self.bar.suspend(|| print_message(format_args!("note: {notice}")));
        }
        self.shown_notice_count = self.shown_notice_count.max(status.notices.len());
        if self.is_quiet || status.has_ended() {
            return;
        }
        if self.bar.is_hidden() { self.print_line(status) } else { self.draw_bar(status) }
    }

    fn draw_bar(&self, status: &JobStatus) {
        let has_bar = status.total > 1 && status.waiting_for.is_empty();
        let template =
            if has_bar { "{spinner} {elapsed:>3} {bar:30} {wide_msg}" } else { "{spinner} {elapsed:>3} {wide_msg}" };
        self.bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        self.bar.set_length(status.total);
        self.bar.set_position(status.done);
        self.bar.set_message(escape_control_characters(&describe_activity(status)));
        self.bar.tick();
    }

    fn print_line(&mut self, status: &JobStatus) {
        let is_waiting = !status.waiting_for.is_empty();
        let activity = if is_waiting { &status.waiting_for } else { &status.stage };
        if *activity != self.activity.0 {
            self.activity = (activity.clone(), Instant::now());
            self.next_line_time = self.activity.1 + if is_waiting { MIN_REPORTED_WAIT } else { Duration::ZERO };
        }
        if Instant::now() >= self.next_line_time && !activity.is_empty() {
            print_message(format_args!(
                "[{:6.1} s] {}",
                self.start_time.elapsed().as_secs_f64(),
                describe_activity(status)
            ));
            self.next_line_time = Instant::now() + LINE_INTERVAL;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Formats the stage and progress of an unfinished job, or what it waits for.
pub fn describe_activity(status: &JobStatus) -> String {
    match status.task_age_seconds {
        ..MIN_REPORTED_TASK_AGE_SECONDS => describe_stage(status),
        seconds => format!("{} (a task has run for {seconds} s)", describe_stage(status)),
    }
}

fn describe_stage(status: &JobStatus) -> String {
    let stage = &status.stage;
    match (status.iteration, status.kld) {
        _ if !status.waiting_for.is_empty() => format!("waiting for {}", status.waiting_for),
        _ if stage.is_empty() => "submitting".to_owned(),
        (Some(iteration), Some(kld)) => format!("{stage}: iteration {iteration}, KLD {kld:.4}"),
        (Some(iteration), None) => format!("{stage}: iteration {iteration}"),
        _ if status.tiles > 0 => {
            format!(
                "{stage}: {:.1} of {} tiles",
                (status.done * status.tiles) as f64 / status.total as f64,
                status.tiles
            )
        }
        _ if status.total > 1 => format!("{stage}: {} of {}", status.done, status.total),
        _ => stage.clone(),
    }
}

/// Prints a line on standard error. Ignores write errors, so that a closed pipe does not fail a job.
pub fn print_message(line: impl Display) {
    let lines: String = line.to_string().lines().map(|line| escape_control_characters(line) + "\n").collect();
    _ = io::stderr().write_all(lines.as_bytes());
}

/// Prevents terminal escape sequences in untrusted text, such as column names.
pub fn escape_control_characters(text: &str) -> String {
    text.chars().map(|char| if char.is_control() { char.escape_default().to_string() } else { char.into() }).collect()
}
