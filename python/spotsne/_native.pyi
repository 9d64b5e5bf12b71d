"""The interface of the native module in python/src. Its calls release the GIL while they block."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from spotsne._inputs import Column
from spotsne._sparse import CsrMatrix

__all__ = [
    "Cluster",
    "Job",
    "__version__",
    "describe_flags",
    "encode_h5ad",
    "encode_parquet",
    "fit_sparse_axes",
    "inspect_inputs",
    "project_sparse_rows",
    "run_command",
]
__version__: str

def run_command(args: list[str]) -> int:
    """Run a command line, whose first argument is the program's name, and return the exit code."""

def describe_flags(command_name: str) -> list[dict[str, Any]]:
    """Return the fields of a `Flag` for each flag and positional argument of a command."""

def inspect_inputs(options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the description of each input by its path."""

def encode_parquet(columns: list[Column], row_count: int) -> bytes:
    """Return a Parquet file of the columns."""

def encode_h5ad(matrix: CsrMatrix) -> bytes:
    """Return an h5ad file whose X is the matrix."""

def fit_sparse_axes(matrix: CsrMatrix, transposed: CsrMatrix, count: int, thread_count: int) -> NDArray[np.float32]:
    """Return the principal axes as a flattened array of shape (columns, count). A thread count of 0 is all cores."""

def project_sparse_rows(matrix: CsrMatrix, axes: NDArray[np.float32], thread_count: int) -> NDArray[np.float32]:
    """Return the flattened product of the matrix and the flattened axes."""

@final
class Job:
    """A job with validated options, whose numbers must be finite. A key of `memory_inputs` is a path in `options`."""

    def __new__(
        cls,
        kind_name: str,
        options: dict[str, Any],
        memory_inputs: dict[str, bytes],
        callback: Callable[[int, float, bool], bool | None] | None,
    ) -> Job: ...
    def run(
        self, parameters: dict[str, Any], in_memory: bool, verbosity: int
    ) -> tuple[dict[str, Any], dict[str, NDArray[np.uint8]]]:
        """Return the report and, with `in_memory`, the bytes of each output by its name."""

@final
class Cluster:
    """The calls to a cluster. A status has the keys of a job in `spotsne jobs list --json`."""

    def __new__(cls, file: str | PathLike[str], address: str | None) -> Cluster: ...
    def submit_job(self, job: Job) -> str: ...
    def list_jobs_and_workers(self) -> dict[str, list[dict[str, Any]]]: ...
    def get_status(self, job_id: str) -> dict[str, Any]: ...
    def wait_for_job(self, job_id: str, verbosity: int) -> dict[str, Any]: ...
    def fetch_outputs(
        self, job_id: str, output_directory: str | PathLike[str], verbosity: int
    ) -> tuple[list[Path], dict[str, Any]]: ...
    def cancel_job(self, job_id: str) -> None: ...
    def resume_job(self, job_id: str) -> None: ...
    def remove_job(self, job_id: str) -> None: ...
