//! Converts errors to exceptions, and carries an exception out of code that runs without the GIL.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use spotsne::cli::Progress;
use spotsne::{Error, ErrorKind, JobStatus};

/// What is printed on standard error: nothing, only notes (1), or notes and progress.
pub type Verbosity = u8;
pub const SILENT: Verbosity = 0;
const PROGRESS: Verbosity = 2;

/// Bad input is a `ValueError`, and any other error a `RuntimeError`.
pub fn convert_error(error: Error) -> PyErr {
    let message = if error.hint.is_empty() { error.to_string() } else { format!("{error}\nhint: {}", error.hint) };
    match error.kind() {
        ErrorKind::BadInput => PyValueError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// The first exception that a callback or a signal handler raised during a call.
#[derive(Clone, Default)]
pub struct PendingException(Arc<Mutex<Option<PyErr>>>);

impl PendingException {
    pub fn set_if_empty(&self, exception: PyErr) {
        self.0.lock().unwrap().get_or_insert(exception);
    }

    pub fn is_set(&self) -> bool {
        self.0.lock().unwrap().is_some()
    }

    /// Returns an observer that shows progress, runs the signal handlers, and breaks once an exception is pending.
    pub fn create_observer(&self, verbosity: Verbosity) -> impl FnMut(&JobStatus) -> ControlFlow<()> {
        let mut progress = (verbosity != SILENT).then(|| Progress::new(verbosity < PROGRESS));
        move |status| {
            progress.iter_mut().for_each(|progress| progress.update(status));
            if let Err(exception) = Python::attach(|py| py.check_signals()) {
                self.set_if_empty(exception);
            }
            if self.is_set() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
    }

    /// A pending exception takes precedence over `result`, whose error it caused.
    pub fn resolve_result<T>(&self, result: spotsne::Result<T>) -> PyResult<T> {
        let Some(exception) = self.0.lock().unwrap().take() else { return result.map_err(convert_error) };
        // A hint means that a job on a cluster was not cancelled. Python 3.10 has no notes, and shows none.
        if let Err(error) = result.as_ref()
            && error.kind() == ErrorKind::Preempted
            && !error.hint.is_empty()
        {
            _ = Python::attach(|py| {
                exception.value(py).call_method1("add_note", (format!("{error}\nhint: {}", error.hint),)).map(drop)
            });
        }
        Err(exception)
    }
}
