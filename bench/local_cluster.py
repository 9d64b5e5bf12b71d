"""Runs a coordinator and its workers as processes on this machine, and queries their status."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from measure import SPOTSNE, run_command

# The command prefix that runs a program on a host, such as `nsenter ...` for a network namespace.
HostPrefix = Sequence[str]
LOCAL_HOST: HostPrefix = ()

WAIT_TIMEOUT_SECONDS = 1800


class LocalCluster:
    """A coordinator and its workers. The processes are killed when `stack` closes."""

    def __init__(self, stack: ExitStack, data_root: Path, flags: Sequence[str], host: HostPrefix = LOCAL_HOST) -> None:
        self.stack, self.host = stack, host
        self.workers: list[subprocess.Popen[bytes]] = []
        self.state_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.cluster_file = self.state_directory / "cluster.toml"
        arguments = [f"--state={self.state_directory}", f"--data-root={data_root}", "--log", "json", *flags]
        self.coordinator = self.start_process([*host, SPOTSNE, "coordinator", *arguments], "coordinator")
        wait_until("cluster.toml", lambda: self.cluster_file.exists() or self.coordinator.poll() is not None)
        if not self.cluster_file.exists():
            raise SystemExit((self.state_directory / "coordinator.log").read_text())

    def start_process(self, command: Sequence[str | Path], log_name: str) -> subprocess.Popen[bytes]:
        with open(self.state_directory / f"{log_name}.log", "a") as log:
            process = subprocess.Popen(command, stderr=log)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def add_workers(self, hosts: Sequence[HostPrefix], *flags: str) -> None:
        """Starts one single-threaded worker on each host, and waits until all have registered."""
        for host in hosts:
            name = f"worker-{len(self.workers)}"
            arguments: list[str | Path] = ["--cluster", self.cluster_file, "--name", name, "--threads", "1", *flags]
            self.workers.append(self.start_process([*host, SPOTSNE, "worker", *arguments], name))
        wait_until("worker registration", lambda: len(self.get_status()["workers"]) == len(self.workers))

    def run_client(self, *arguments: str | Path) -> str:
        return run_command([*self.host, SPOTSNE, *arguments, "--cluster", self.cluster_file]).stdout

    def submit_embedding(self, table: Path, *flags: str) -> str:
        """Returns the job id."""
        return self.run_client("embed", table, "-o", "embedding.npy", "--detach", *flags).strip()

    def get_status(self) -> Any:
        return json.loads(self.run_client("jobs", "list", "--json"))

    def get_first_job(self) -> Any:
        return self.get_status()["jobs"][0]

    def find_log_events(self, message: str) -> list[Any]:
        lines = (self.state_directory / "coordinator.log").read_text().splitlines()
        return [event for event in map(json.loads, lines) if event["message"] == message]


def wait_until(description: str, condition: Callable[[], object], poll_interval: float = 0.05) -> float:
    """Polls until `condition` is true, and returns the elapsed seconds."""
    start_time = time.perf_counter()
    while not condition():
        if time.perf_counter() - start_time > WAIT_TIMEOUT_SECONDS:
            raise SystemExit(f"timed out after {WAIT_TIMEOUT_SECONDS} s waiting for {description}")
        time.sleep(poll_interval)
    return time.perf_counter() - start_time
