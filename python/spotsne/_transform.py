"""The `transform` command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from spotsne._flags import document_parameters
from spotsne._job import run_job
from spotsne._options import Options
from spotsne._tables import INPUTS_DESCRIPTION
from spotsne._types import Columns, Data, File, Report, Sheet

EMBEDDING_NAME, LEIDEN_NAME, NOVELTY_NAME = "map.npy", "map.leiden.npy", "map.novelty.npy"
# These leave out rows or copy columns.
OUTPUT_OPTIONS = {"sample", "filter", "drop_bad_rows", "label", "labels", "keep", "metadata"}


@dataclass(frozen=True)
class Transformed:
    """Each new row's coordinates, cluster and novelty score, which is about 1 for a typical row of the reference.

    `leiden` is None if the model has no clusters. The arrays are empty if the results were written to a file, and
    after a dry run.
    """

    embedding: NDArray[np.float32]
    leiden: NDArray[np.int32] | None
    novelty: NDArray[np.float32]
    report: Report


@document_parameters(
    "transform",
    model="The file that `save_model` wrote, or its contents, such as `TSNE.model_`",
    inputs=INPUTS_DESCRIPTION,
    output="A file to write instead of returning the arrays; its extension selects the format",
)
def transform(
    model: File | bytes,
    *inputs: Data,
    output: File | None = None,
    concatenate: bool = False,
    no_summaries: bool = False,
    label: str | int | None = None,
    labels: Data | None = None,
    keep: Columns | None = None,
    metadata: Sheet | None = None,
    filter: str | Sequence[str] | None = None,
    sample: int | None = None,
    in_proportion: bool = False,
    seed: int | None = None,
    drop_bad_rows: bool = False,
    header: bool | None = None,
    no_header: bool = False,
    decimal: Literal["point", "comma"] | None = None,
    compensate: bool | None = None,
    no_compensate: bool = False,
    spillover: Sheet | None = None,
    matrix: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    workers: int | None = None,
    state: File | None = None,
    cluster: File | None = None,
    address: str | None = None,
    dry_run: bool = False,
    report: File | None = None,
    quiet: bool = False,
    verbose: bool | None = None,
) -> Transformed:
    """Add new rows to a saved embedding without moving its rows, as `spotsne transform` does."""
    options = Options("transform", locals() | ({} if output else {"output": EMBEDDING_NAME, "no_summaries": True}))
    if not output and (names := OUTPUT_OPTIONS & options.values.keys()):
        raise ValueError(f"{min(names)} requires output, because the arrays hold only the results of every input row")
    result = run_job(options, in_memory=not output)
    if output or dry_run:
        return Transformed(np.empty((0, 0), np.float32), None, np.empty(0, np.float32), result.report)
    leiden = result.get_array(LEIDEN_NAME) if LEIDEN_NAME in result.outputs else None
    return Transformed(result.get_array(EMBEDDING_NAME), leiden, result.get_array(NOVELTY_NAME), result.report)
