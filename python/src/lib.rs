//! The native module of the Python package. `spotsne/_native.pyi` declares and documents its Python interface.

mod callback;
mod client;
mod errors;
mod flags;
mod job;
mod run_parameters;
mod sparse;
mod tables;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: spotsne::HugePages = spotsne::HugePages;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use pythonize::pythonize;
    use serde_json::{Map, json};
    use spotsne::jobs::create_registry;
    use spotsne::runtime::parse_options;

    #[pymodule_export]
    use crate::client::Cluster;
    use crate::errors::convert_error;
    #[pymodule_export]
    use crate::flags::describe_flags;
    #[pymodule_export]
    use crate::job::Job;
    use crate::job::extract_options;
    #[pymodule_export]
    use crate::sparse::{fit_sparse_axes, project_sparse_rows};
    #[pymodule_export]
    use crate::tables::{encode_h5ad, encode_parquet};

    #[pyfunction]
    fn run_command(py: Python, args: Vec<OsString>) -> u8 {
        py.detach(|| spotsne::cli::main(&create_registry(), args))
    }

    #[pyfunction]
    fn inspect_inputs<'py>(py: Python<'py>, options: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let options = parse_options(extract_options(options)?).map_err(convert_error)?;
        let descriptions = py.detach(|| spotsne::inspect::inspect_inputs(options)).map_err(convert_error)?;
        let descriptions: Map<_, _> = descriptions.into_iter().map(|(name, value)| (name, json!(value))).collect();
        Ok(pythonize(py, &descriptions)?)
    }

    #[pymodule_init]
    fn initialise_module(module: &Bound<PyModule>) -> PyResult<()> {
        let py = module.py();
        let interpreter: Option<OsString> = py.import("sys")?.getattr("executable")?.extract()?;
        // Workers run the script by its path, because `python -m` would search the working directory first.
        let package_file: PathBuf = py.import("spotsne")?.getattr("__file__")?.extract()?;
        let script = package_file.with_file_name("__main__.py");
        spotsne::set_worker_program(interpreter.unwrap_or_default(), vec![script.into()]);
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
