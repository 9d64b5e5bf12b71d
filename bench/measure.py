"""Utilities for all benchmarks: locating inputs, measuring a command's resource usage, and printing tables."""

import argparse
import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
SPOTSNE = Path(os.environ.get("SPOTSNE", REPOSITORY / "target" / "release" / "spotsne"))
# Generated inputs and peer results, reused across runs.
CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "spotsne-bench"
MEBIBYTE = 2**20
HAS_PYTHON_PACKAGE = importlib.util.find_spec("spotsne") is not None
# `measure_command` does not repeat a command that takes at least this long.
LONG_RUN_SECONDS = 5

Command = Sequence[str | int | float | Path]
TableRow = dict[str, object]


@dataclass(frozen=True)
class ResourceUsage:
    wall_seconds: float
    cpu_seconds: float
    """User plus system time, including child processes."""
    peak_memory: int
    """Peak RSS in bytes of the largest process. Linux initialises it to the parent's RSS, so keep the parent small."""
    stdout: str

    def parse_json(self) -> Any:
        """Parses the last line of `stdout`."""
        return json.loads(self.stdout.splitlines()[-1])

    @property
    def peak_mebibytes(self) -> int:
        return round(self.peak_memory / MEBIBYTE)


def get_test_data_path(*components: str) -> Path:
    """Returns a path under $SPOTSNE_TEST_DATA. Exits if the variable is unset or the path does not exist."""
    root = os.environ.get("SPOTSNE_TEST_DATA")
    if not root:
        raise SystemExit(
            "SPOTSNE_TEST_DATA is not set: set it to the directory that contains data/ and tools/ (see CONTRIBUTING.md)"
        )
    path = Path(root, *components).resolve()
    if not path.exists():
        raise SystemExit(f"{path} does not exist (SPOTSNE_TEST_DATA={root})")
    return path


def build_tool_command(name: str, *arguments: str | float | Path) -> Command:
    """Returns the command for a generator, peer runner or scorer in $SPOTSNE_TEST_DATA/tools."""
    return [sys.executable, get_test_data_path("tools", name), *arguments]


def create_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def add_cases_argument(
    parser: argparse.ArgumentParser, flag: str, choices: Sequence[str], default: Sequence[str] | None = None
) -> None:
    """Adds a flag that selects any subset of `choices`. Without `default`, all are selected."""
    parser.add_argument(flag, nargs="*", choices=choices, default=default or choices)


def add_threads_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, default=2, help="thread count of each run")


def add_repeats_argument(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument("--repeats", type=int, default=default, help="each figure is the best of this many runs")


def run_command(command: Command) -> ResourceUsage:
    """Runs `command` to completion. If it fails, exits with its stderr."""
    arguments = [str(argument) for argument in command]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode != 0:
            raise SystemExit(f"{' '.join(arguments)} exited with status {process.returncode}:\n{stderr.read()}")
        rss_unit = 1 if sys.platform == "darwin" else 1024
        return ResourceUsage(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * rss_unit, stdout.read())


def measure_command(command: Command) -> ResourceUsage:
    """Returns the fastest of three runs, or the only run if it takes at least `LONG_RUN_SECONDS`."""
    runs = [run_command(command)]
    if runs[0].wall_seconds < LONG_RUN_SECONDS:
        runs += [run_command(command) for _ in range(2)]
    return min(runs, key=lambda usage: usage.wall_seconds)


class DiskUsageMonitor:
    """A context manager that samples the total file size under `directory`, and records its maximum."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.peak_bytes = 0
        self.stopped = threading.Event()

    def __enter__(self) -> "DiskUsageMonitor":
        threading.Thread(target=self.poll_directory, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped.set()

    def poll_directory(self) -> None:
        while not self.stopped.wait(0.5):
            total_bytes = 0
            for directory, _, file_names in os.walk(self.directory):
                for file_name in file_names:
                    with suppress(FileNotFoundError):
                        total_bytes += os.stat(os.path.join(directory, file_name)).st_size
            self.peak_bytes = max(self.peak_bytes, total_bytes)


def hash_file(path: Path) -> str:
    """Returns the first 16 hexadecimal digits of the file's SHA-256."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Prints a Markdown table. The columns are the union of the rows' keys."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
    widths = [max(len(line[index]) for line in lines) for index in range(len(columns))]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n### {title}\n")
    for line in lines:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |", flush=True)


def run_cases(title: str, measure_case: Callable[[Any], TableRow], cases: Sequence[Any]) -> None:
    """Prints a table with one row for each case, or nothing if `cases` is empty."""
    if cases:
        print_table(title, [measure_case(case) for case in cases])
