"""The commands that read tables: `embed` and `inspect`."""

from collections.abc import Sequence
from typing import Any, Literal

from spotsne import _native
from spotsne._flags import document_parameters
from spotsne._job import run_job
from spotsne._options import Options
from spotsne._types import Columns, Data, File, Report, Sheet

INPUTS_DESCRIPTION = "Files, directories, arrays, data frames, sparse matrices or AnnData objects, read as one table"


@document_parameters(
    "embed",
    inputs=INPUTS_DESCRIPTION,
    init="The initial embedding, as an array or a file; it replaces `init_method`",
    labels="One label for each row, as an array or a file",
)
def embed(
    *inputs: Data,
    output: File,
    plot: File | None = None,
    save_neighbours: File | None = None,
    save_model: File | None = None,
    concatenate: bool = False,
    no_summaries: bool = False,
    leiden: bool = False,
    resolution: float | None = None,
    dims: int | None = None,
    perplexity: float | None = None,
    seed: int | None = None,
    init: Data | None = None,
    start: Data | None = None,
    columns: Columns | None = None,
    exclude: Columns | None = None,
    label: str | int | None = None,
    labels: Data | None = None,
    keep: Columns | None = None,
    metadata: Sheet | None = None,
    panel: Sheet | None = None,
    spillover: Sheet | None = None,
    filter: str | Sequence[str] | None = None,
    arcsinh: float | None = None,
    sample: int | None = None,
    in_proportion: bool = False,
    drop_bad_rows: bool = False,
    metric: Literal["euclidean", "cosine", "correlation"] | None = None,
    header: bool | None = None,
    no_header: bool = False,
    decimal: Literal["point", "comma"] | None = None,
    compensate: bool | None = None,
    no_compensate: bool = False,
    normalise: bool | None = None,
    normalize: bool | None = None,
    no_normalise: bool = False,
    no_normalize: bool = False,
    matrix: str | None = None,
    init_method: Literal["auto", "pca", "graph"] | None = None,
    no_link_duplicates: bool = False,
    components: int | None = None,
    neighbour_recall: float | None = None,
    neighbours: Data | None = None,
    distances: Data | None = None,
    weakest_edge: float | None = None,
    theta: float | None = None,
    exaggeration: float | None = None,
    learning_rate: float | None = None,
    momentum: float | None = None,
    exaggeration_decay: int | None = None,
    iterations: int | None = None,
    exaggeration_iterations: int | None = None,
    optsne_end: float | None = None,
    pollrate_ee: int | None = None,
    pollrate_run: int | None = None,
    buffer_ee: int | None = None,
    ee_switch_buffer: int | None = None,
    buffer_run: int | None = None,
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
) -> Report:
    """Embed a table with opt-SNE and write the embedding, as `spotsne embed` does. Return the report.

    >>> spotsne.embed("samples", output="map.fcs", columns=["CD*"], sample=500_000, plot="map.png")
    """
    return run_job(Options("embed", locals()), in_memory=False).report


@document_parameters("inspect", inputs="Tables, directories of tables, experiment.toml files, codebooks or images")
def inspect(
    *inputs: File,
    codebook: bool = False,
    columns: Columns | None = None,
    exclude: Columns | None = None,
    label: str | int | None = None,
    labels: File | None = None,
    keep: Columns | None = None,
    metadata: Sheet | None = None,
    panel: Sheet | None = None,
    spillover: Sheet | None = None,
    filter: str | Sequence[str] | None = None,
    arcsinh: float | None = None,
    sample: int | None = None,
    in_proportion: bool = False,
    drop_bad_rows: bool = False,
    metric: Literal["euclidean", "cosine", "correlation"] | None = None,
    header: bool | None = None,
    no_header: bool = False,
    decimal: Literal["point", "comma"] | None = None,
    compensate: bool | None = None,
    no_compensate: bool = False,
    normalise: bool | None = None,
    normalize: bool | None = None,
    no_normalise: bool = False,
    no_normalize: bool = False,
    matrix: str | None = None,
) -> dict[str, dict[str, Any]]:
    """Describe what each file holds and what a job would use. Return `spotsne inspect --json`'s objects by path."""
    options = Options("inspect", locals())
    if options.memory_inputs or not inputs:
        raise ValueError("inspect requires at least one path, and does not accept arrays")
    return _native.inspect_inputs(options.values)
