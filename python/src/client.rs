//! The calls to a cluster. A status is a dictionary with the keys of `spotsne jobs list --json`.

use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pythonize::pythonize;
use spotsne::{Client, Destination, JobStatus};
use spotsne_coordinator::access::generate_token;
use spotsne_coordinator::service::convert_list_to_json;
use spotsne_proto::ListResponse;

use crate::errors::{PendingException, SILENT, Verbosity};
use crate::job::Job;

#[pyclass(frozen)]
pub struct Cluster(spotsne::Cluster);

impl Cluster {
    /// Ctrl-C abandons the call, and does not affect the job.
    fn call_client<T: Send>(
        &self,
        py: Python,
        verbosity: Verbosity,
        call: impl AsyncFnOnce(&mut Client) -> spotsne::Result<T> + Send,
    ) -> PyResult<T> {
        let exception = PendingException::default();
        let result = py.detach(|| {
            Client::new(self.0.clone(), Duration::ZERO).block_on(call, exception.create_observer(verbosity))
        });
        exception.resolve_result(result)
    }
}

#[pymethods]
impl Cluster {
    #[new]
    fn new(file: PathBuf, address: Option<String>) -> Self {
        Self(spotsne::Cluster { file, address })
    }

    fn submit_job(&self, py: Python, job: &Job) -> PyResult<String> {
        self.call_client(py, SILENT, async |client| Ok(client.submit(&job.inner, &generate_token()?, false).await?.id))
    }

    fn list_jobs_and_workers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let list = self.call_client(py, SILENT, async |client| client.list().await)?;
        Ok(pythonize(py, &convert_list_to_json(&list))?)
    }

    fn get_status<'py>(&self, py: Python<'py>, job_id: &str) -> PyResult<Bound<'py, PyAny>> {
        convert_status(py, self.call_client(py, SILENT, async |client| client.get_status(job_id).await)?)
    }

    fn wait_for_job<'py>(&self, py: Python<'py>, job_id: &str, verbosity: Verbosity) -> PyResult<Bound<'py, PyAny>> {
        convert_status(py, self.call_client(py, verbosity, async |client| client.watch(job_id).await)?)
    }

    fn fetch_outputs<'py>(
        &self,
        py: Python<'py>,
        job_id: &str,
        output_directory: PathBuf,
        verbosity: Verbosity,
    ) -> PyResult<(Vec<PathBuf>, Bound<'py, PyAny>)> {
        let destination = Destination::Directory(output_directory);
        let result =
            self.call_client(py, verbosity, async |client| client.fetch_outputs(job_id, &destination).await)?;
        Ok((result.files, pythonize(py, &result.report)?))
    }

    fn cancel_job(&self, py: Python, job_id: &str) -> PyResult<()> {
        self.call_client(py, SILENT, async |client| client.cancel(job_id).await.map(drop))
    }

    fn resume_job(&self, py: Python, job_id: &str) -> PyResult<()> {
        self.call_client(py, SILENT, async |client| client.resume(job_id).await.map(drop))
    }

    fn remove_job(&self, py: Python, job_id: &str) -> PyResult<()> {
        self.call_client(py, SILENT, async |client| client.remove(job_id).await.map(drop))
    }
}

fn convert_status(py: Python, status: JobStatus) -> PyResult<Bound<PyAny>> {
    let list = convert_list_to_json(&ListResponse { jobs: vec![status], workers: Vec::new() });
    Ok(pythonize(py, &list["jobs"][0])?)
}
