"""The commands that decode spots: `fit`, `decode`, `threshold` and `explain`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spotsne._csv import read_spots
from spotsne._experiment import PARAMETER_DESCRIPTIONS, create_experiment_options
from spotsne._flags import document_parameters
from spotsne._job import run_job
from spotsne._options import Options
from spotsne._types import Codebook, Coordinates, Data, File, Report, Tiles

PARAMS_DESCRIPTION = (
    "A mapping or JSON file of the parameters from `max_genes` to `efficiency_shift`, which override it"
)


class Fitted(NamedTuple):
    """The coefficients, of shape (pixels, genes) and (pixels, channels)."""

    gene_coefs: NDArray[np.float32]
    background_coefs: NDArray[np.float32]


@dataclass(frozen=True)
class Decoded:
    """`spots` has the columns of spots.csv as fields, so `pandas.DataFrame(decoded.spots)` is that table."""

    spots: NDArray[np.void]
    calibration: dict[str, Any]
    report: Report


@dataclass(frozen=True)
class Thresholded:
    """`spots` is as in `Decoded`."""

    spots: NDArray[np.void]
    report: Report


@dataclass(frozen=True)
class Explained:
    """`png` is the plot, which a notebook displays."""

    png: bytes = field(repr=False)
    report: Report

    def _repr_png_(self) -> bytes:
        return self.png


@document_parameters(
    "fit",
    colors="An array or .npy file of shape (pixels, rounds, channels), scaled so that a bright spot is near 1",
    bled_codes="An array or .npy file of shape (genes, rounds, channels), which is not normalised",
    gene_efficiency="An array or .npy file of shape (genes, rounds) [default: all 1]",
    params=PARAMS_DESCRIPTION,
)
def fit(
    colors: Data,
    bled_codes: Data,
    gene_efficiency: Data | None = None,
    *,
    output: File | None = None,
    params: File | Mapping[str, float] | None = None,
    max_genes: int | None = None,
    threshold_factor: float | None = None,
    threshold_min: float | None = None,
    threshold_max: float | None = None,
    weight_shift: float | None = None,
    weight_power: float | None = None,
    efficiency_scale: float | None = None,
    efficiency_shift: float | None = None,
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
) -> Fitted:
    """Fit genes and a background to each pixel's colour by orthogonal matching pursuit, as `spotsne fit` does."""
    result = run_job(Options("fit", locals()), in_memory=not output)
    if dry_run:
        return Fitted(np.empty((0, 0), np.float32), np.empty((0, 0), np.float32))
    names = [f"{name}.npy" for name in Fitted._fields]
    return Fitted(*(np.load(Path(output, name)) if output else result.get_array(name) for name in names))


@document_parameters("decode", params=PARAMS_DESCRIPTION, **PARAMETER_DESCRIPTIONS)
def decode(
    tiles: Tiles,
    codebook: Codebook | None = None,
    *,
    origins: ArrayLike | None = None,
    experiment: Mapping[str, object] | None = None,
    output: File | None = None,
    parquet: bool = False,
    save_registered: bool = False,
    strip_rows: int | None = None,
    no_register: bool = False,
    transforms: File | None = None,
    false_call_rate: float | None = None,
    min_quality: float | None = None,
    min_intensity: float | None = None,
    min_score: float | None = None,
    min_neighbours: int | None = None,
    calibration: File | None = None,
    gene_efficiency: Data | None = None,
    learn_efficiency: bool = False,
    original: bool = False,
    decoys: int | None = None,
    seed: int | None = None,
    min_brightness: float | None = None,
    params: File | Mapping[str, float] | None = None,
    max_genes: int | None = None,
    threshold_factor: float | None = None,
    threshold_min: float | None = None,
    threshold_max: float | None = None,
    weight_shift: float | None = None,
    weight_power: float | None = None,
    efficiency_scale: float | None = None,
    efficiency_shift: float | None = None,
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
) -> Decoded:
    """Decode an experiment's tiles into gene spots, as `spotsne decode` does."""
    result = run_job(create_experiment_options("decode", locals()), in_memory=not output)
    if dry_run:
        return Decoded(np.empty(0, np.void), {}, result.report)
    with result.open_output("calibration.json", Path(output or "", "calibration.json")) as file:
        spots = read_spots(result.open_output("spots.csv", Path(output or "", "spots.csv")))
        return Decoded(spots, json.load(file), result.report)


@document_parameters("threshold", results="The directory that `decode` wrote")
def threshold(
    results: File,
    *,
    output: File | None = None,
    parquet: bool = False,
    false_call_rate: float | None = None,
    min_quality: float | None = None,
    min_intensity: float | None = None,
    min_score: float | None = None,
    min_neighbours: int | None = None,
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
) -> Thresholded:
    """Call the candidates of a decode job again with other thresholds, as `spotsne threshold` does."""
    result = run_job(Options("threshold", locals()), in_memory=not output)
    if dry_run:
        return Thresholded(np.empty(0, np.void), result.report)
    return Thresholded(read_spots(result.open_output("spots.csv", Path(output or "", "spots.csv"))), result.report)


@document_parameters(
    "explain",
    at="The spot's position, as [y, x] or [y, x, z]",
    params=PARAMS_DESCRIPTION,
    **PARAMETER_DESCRIPTIONS,
)
def explain(
    tiles: Tiles,
    codebook: Codebook | None = None,
    *,
    at: Coordinates,
    origins: ArrayLike | None = None,
    experiment: Mapping[str, object] | None = None,
    output: File | None = None,
    no_register: bool = False,
    transforms: File | None = None,
    calibration: File | None = None,
    gene_efficiency: Data | None = None,
    learn_efficiency: bool = False,
    original: bool = False,
    decoys: int | None = None,
    seed: int | None = None,
    min_brightness: float | None = None,
    params: File | Mapping[str, float] | None = None,
    max_genes: int | None = None,
    threshold_factor: float | None = None,
    threshold_min: float | None = None,
    threshold_max: float | None = None,
    weight_shift: float | None = None,
    weight_power: float | None = None,
    efficiency_scale: float | None = None,
    efficiency_shift: float | None = None,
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
) -> Explained:
    """Plot how one spot was fitted, as `spotsne explain` does. Pass the same parameters as to `decode`."""
    result = run_job(create_experiment_options("explain", locals()), in_memory=not output)
    if dry_run:
        return Explained(b"", result.report)
    with result.open_output("spot.png", Path(output or "")) as file:
        return Explained(file.read(), result.report)
