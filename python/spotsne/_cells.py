"""The `cells` command."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spotsne._csv import encode_table, read_cells
from spotsne._flags import document_parameters
from spotsne._job import run_job
from spotsne._options import Options, is_path
from spotsne._types import Columns, Coordinates, Data, File, Report, Sheet

SPOTS_PATH = "<spots>.csv"
DEFAULT_OUTPUT = "cells.csv"


@dataclass(frozen=True)
class CellCounts:
    """A cell-by-gene table. All but `report` is None if it was written as .h5ad or .zarr, and after a dry run.

    `cells` has the fields cell (the label), y, x, z for a stack, area, and spots; and y_um, x_um and area_um2 if the
    unit's size is known. `counts` has shape (cells, genes).
    """

    cells: NDArray[np.void] | None
    genes: list[str] | None
    counts: NDArray[np.uint32] | None
    report: Report


@document_parameters(
    "cells",
    spots="A file, a structured array such as `Decoded.spots`, a data frame or a mapping of columns",
    labels="The label of each pixel's cell, or 0: an array, or a TIFF, PNG, .npy, Zarr or SciPy sparse .npz file",
)
def cells(
    spots: Sheet,
    labels: Data,
    *,
    output: File | None = None,
    gene: str | None = None,
    columns: Columns | None = None,
    origin: Coordinates | None = None,
    pixel_size: float | None = None,
    expand: float | None = None,
    plane_spacing: float | None = None,
    unit_size: float | None = None,
    assignments: File | None = None,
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
) -> CellCounts:
    """Count the spots of each gene in each cell of a label image, as `spotsne cells` does."""
    if assignments and not output:
        raise ValueError("assignments requires output")
    arguments = dict(locals(), spots=spots if is_path(spots) else SPOTS_PATH, output=output or DEFAULT_OUTPUT)
    options = Options("cells", arguments)
    if not is_path(spots):
        options.memory_inputs[SPOTS_PATH] = encode_table(spots)
    result = run_job(options, in_memory=not output)
    if dry_run or Path(output or "").suffix.lower() in (".h5ad", ".zarr"):
        return CellCounts(None, None, None, result.report)
    return CellCounts(*read_cells(result.open_output(DEFAULT_OUTPUT, Path(output or ""))), result.report)
