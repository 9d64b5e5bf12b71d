"""Runs a job, and reads its outputs."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from spotsne import _native
from spotsne._options import Options
from spotsne._types import Report

# Takes the iteration, the KLD, and whether early exaggeration is in effect.
Callback: TypeAlias = Callable[[int, float, bool], bool | None]

MAX_NPY_HEADER_BYTES = 4096


@dataclass(frozen=True)
class JobResult:
    """`outputs` holds the outputs that were kept in memory, by file name."""

    report: Report
    outputs: dict[str, NDArray[np.uint8]]

    def get_array(self, name: str) -> NDArray[Any]:
        """Return a view of an output in the .npy format."""
        content = self.outputs[name]
        header = io.BytesIO(content[:MAX_NPY_HEADER_BYTES].tobytes())
        np.lib.format.read_magic(header)
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
        return content[header.tell() :].view(dtype).reshape(shape)

    def open_output(self, name: str, path: Path) -> BinaryIO:
        """Open the output `name` if it is in memory, and otherwise `path`, where it was written."""
        return io.BytesIO(self.outputs[name].data) if name in self.outputs else path.open("rb")


def create_job(options: Options, callback: Callback | None = None) -> _native.Job:
    kind, values = options.command, dict(options.values)
    if kind == "explain":
        kind, values["explain"] = "decode", values.pop("at", None)
        if values["explain"] is None:
            raise ValueError("at is required")
    return _native.Job(kind, values, options.memory_inputs, callback)


def run_job(options: Options, *, in_memory: bool, callback: Callback | None = None) -> JobResult:
    """Run a job to completion. With `in_memory`, its outputs are returned and not written."""
    return JobResult(*create_job(options, callback).run(options.run_parameters, in_memory, options.verbosity))
