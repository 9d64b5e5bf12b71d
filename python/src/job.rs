//! Creates a job from Python values, and runs it without the GIL.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::Bytes;
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pythonize::{depythonize, pythonize};
use serde_json::{Value, json};
use spotsne::jobs::create_registry;
use spotsne::runtime::parse_options;
use spotsne::{Destination, JobResult, MemoryInputs};

use crate::callback::create_embed_kind;
use crate::errors::{PendingException, Verbosity, convert_error};
use crate::run_parameters::RunParameters;

/// Each array owns the buffer of an output, since a copy would double the memory of a large one.
type OutputArrays<'py> = HashMap<String, Bound<'py, PyArray1<u8>>>;

#[pyclass(frozen)]
pub struct Job {
    pub inner: spotsne::Job,
    exception: PendingException,
}

#[pymethods]
impl Job {
    #[new]
    fn new(
        py: Python,
        kind_name: &str,
        options: &Bound<PyAny>,
        memory_inputs: HashMap<PathBuf, PyBackedBytes>,
        callback: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let (options, exception) = (extract_options(options)?, PendingException::default());
        let memory_inputs: MemoryInputs =
            memory_inputs.into_iter().map(|(path, bytes)| (path, Bytes::from_owner(bytes))).collect();
        let registry = match callback {
            Some(callback) => create_registry().with_kind(create_embed_kind(callback, exception.clone())),
            None => create_registry(),
        };
        let job = py.detach(|| registry.create_job_from_json(kind_name, options, memory_inputs));
        Ok(Self { inner: job.map_err(convert_error)?, exception })
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        parameters: &Bound<'py, PyAny>,
        in_memory: bool,
        verbosity: Verbosity,
    ) -> PyResult<(Bound<'py, PyAny>, OutputArrays<'py>)> {
        let parameters: RunParameters = parse_options(extract_options(parameters)?).map_err(convert_error)?;
        let options = parameters.into_run_options().map_err(convert_error)?;
        let mut job = self.inner.clone();
        if in_memory {
            job.destination = Destination::Memory;
        }
        let result = py.detach(|| spotsne::run(&job, &options, self.exception.create_observer(verbosity)));
        let JobResult { status, mut report, outputs, .. } = self.exception.resolve_result(result)?;
        if let Some(estimate) = status.estimate.filter(|_| options.dry_run) {
            report["estimate"] = json!({"memory": estimate.compute_memory_per_worker(1), "disk": estimate.disk});
        }
        let arrays = outputs.into_iter().map(|(name, bytes)| (name, Vec::from(bytes).into_pyarray(py)));
        Ok((pythonize(py, &report)?, arrays.collect()))
    }
}

/// The caller must have rejected NaN and infinity, which would become null and select the default.
pub fn extract_options(options: &Bound<PyAny>) -> PyResult<Value> {
    depythonize(options).map_err(|cause| PyValueError::new_err(format!("invalid options: {cause}")))
}
