"""Jobs on a cluster that outlive the call which submits them."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from spotsne import _native
from spotsne._flags import get_flags
from spotsne._job import create_job
from spotsne._options import Options, resolve_verbosity
from spotsne._types import Data, File, Report


@dataclass(frozen=True)
class JobStatus:
    """`state` is "waiting", "running", "succeeded", "failed" or "cancelled"."""

    id: str
    kind: str
    title: str
    state: str
    waiting_for: str
    stage: str
    done: int
    total: int
    iteration: int | None
    kld: float | None
    failure: str | None
    resumable: bool
    owner: str = ""
    is_fetched: bool = False


def _parse_status(values: dict[str, Any]) -> JobStatus:
    return JobStatus(**{field.name: values[field.name] for field in fields(JobStatus)})


class Client:
    """The cluster that a cluster.toml describes. `address` overrides the address in that file."""

    def __init__(self, cluster: File, address: str | None = None) -> None:
        self._cluster = _native.Cluster(cluster, address)

    def submit(self, command: str, *inputs: Data, output: str = "map.csv", **flags: object) -> str:
        """Start a job, and return its id.

        `command` is "embed", "decode", "threshold", "explain", "cells" or "fit". `inputs` are its positional arguments
        on the command line, and `flags` the keywords of the function of that name. For "embed" and "cells", `output` is
        the file name that `fetch` writes, and selects the format.
        """
        # The plot of `explain` has a fixed name.
        arguments = flags | {"output": None if command == "explain" else output}
        positional = next((flag for flag in get_flags(command).values() if flag.is_positional), None)
        if positional is not None and positional.is_list:
            arguments[positional.name] = inputs
        elif len(inputs) != (expected_count := 0 if positional is None else 1):
            raise ValueError(f"{command} takes {expected_count} positional inputs, got {len(inputs)}")
        elif positional is not None:
            arguments[positional.name] = inputs[0]
        return self._cluster.submit_job(create_job(Options(command, arguments)))

    def jobs(self) -> list[JobStatus]:
        """Return the status of each job, oldest first."""
        return [_parse_status(job) for job in self._cluster.list_jobs_and_workers()["jobs"]]

    def workers(self) -> list[dict[str, Any]]:
        """Return each worker's name, threads, memory and load."""
        return self._cluster.list_jobs_and_workers()["workers"]

    def status(self, job: str) -> JobStatus:
        """Return the current status of a job."""
        return _parse_status(self._cluster.get_status(job))

    def wait(self, job: str, *, verbose: bool | None = None) -> JobStatus:
        """Block until the job has succeeded, failed or been cancelled. Ctrl-C interrupts the wait, not the job."""
        return _parse_status(self._cluster.wait_for_job(job, resolve_verbosity(verbose)))

    def fetch(self, job: str, folder: File, *, verbose: bool | None = None) -> tuple[list[Path], Report]:
        """Wait for the job, write its outputs to the directory `folder`, and return their paths and the report."""
        return self._cluster.fetch_outputs(job, folder, resolve_verbosity(verbose))

    def cancel(self, job: str) -> None:
        """Stop a job and delete its data."""
        self._cluster.cancel_job(job)

    def resume(self, job: str) -> None:
        """Continue a job that failed with a transient error, such as a full disk."""
        self._cluster.resume_job(job)

    def remove(self, job: str) -> None:
        """Delete the record and the outputs of a job that has ended."""
        self._cluster.remove_job(job)
