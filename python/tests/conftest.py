"""These tests run against the installed wheel; python/check builds and installs it."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

COMMAND = Path(sys.executable).with_name("spotsne")
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_command():
    """Run the console script with the arguments in a string, assert that it succeeds, and return its stdout."""

    def run_command(arguments):
        result = subprocess.run([COMMAND, *arguments.split()], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_command


@pytest.fixture
def read_code_blocks(working_directory):
    """Return a page's code in one language. The directories that such code refers to are linked."""
    for directory in ("docs", "proto"):
        Path(directory).symlink_to(ROOT / directory)

    def read_code_blocks(page, language):
        return "\n".join(re.findall(rf"```{language}\n(.*?)```", Path("docs", page).read_text(), re.DOTALL))

    return read_code_blocks


@pytest.fixture
def groups():
    return np.arange(300) % 3


@pytest.fixture
def table(groups):
    """Three clusters in five columns."""
    return (np.random.default_rng(0).normal(size=(300, 5)) + 8 * np.eye(5)[groups]).astype(np.float32)


@pytest.fixture
def cluster(tmp_path):
    file = tmp_path / "state" / "cluster.toml"
    processes = [subprocess.Popen([COMMAND, "coordinator", "--state", file.parent, "--listen", "127.0.0.1:0"])]
    try:
        while not file.exists():
            assert processes[0].poll() is None
            time.sleep(0.02)
        processes.append(subprocess.Popen([COMMAND, "worker", "--cluster", file, "--threads", "1"]))
        yield file
    finally:
        for process in processes:
            process.kill()
            process.wait()
