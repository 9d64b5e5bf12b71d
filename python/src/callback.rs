//! Lets a Python function decide when early exaggeration ends and when the optimiser stops.

use std::sync::Arc;

use pyo3::prelude::*;
use spotsne::jobs::embed::Embed;
use spotsne_tsne::schedule::{Rules, Trace};

use crate::errors::PendingException;

pub fn create_embed_kind(callback: Py<PyAny>, exception: PendingException) -> Embed {
    let callback = Arc::new(callback);
    Embed::with_rules(move |default_rules| {
        let (callback, exception) = (callback.clone(), exception.clone());
        Box::new(CallbackRules { default_rules, callback, exception, is_phase_extended: false })
    })
}

struct CallbackRules {
    default_rules: Box<dyn Rules>,
    callback: Arc<Py<PyAny>>,
    exception: PendingException,
    /// Whether the callback last returned `False`, which overrides `default_rules` until the next KLD evaluation.
    is_phase_extended: bool,
}

impl Rules for CallbackRules {
    fn reads(&self, iteration: u32, trace: &Trace) -> bool {
        self.default_rules.reads(iteration, trace)
    }

    fn ends_phase(&mut self, iteration: u32, trace: &Trace) -> Option<String> {
        let reading = trace.readings.last().filter(|reading| reading.iteration == iteration);
        if let Some(reading) = reading.filter(|_| !self.exception.is_set()) {
            let arguments = (iteration, reading.kld, trace.switch.is_none());
            let decision = Python::attach(|py| self.callback.call1(py, arguments)?.extract::<Option<bool>>(py));
            self.is_phase_extended = matches!(decision, Ok(Some(false)));
            match decision {
                Ok(Some(true)) => return Some("the callback said so".to_owned()),
                Ok(_) => {}
                Err(exception) => self.exception.set_if_empty(exception),
            }
        }
        self.default_rules.ends_phase(iteration, trace).filter(|_| !self.is_phase_extended)
    }
}
