"""The `plot` command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Literal

from spotsne._flags import document_parameters
from spotsne._job import run_job
from spotsne._options import Options
from spotsne._types import Columns, Data, File, Report, Sheet


@dataclass(frozen=True)
class Figure:
    """`content` is the file's contents in `format`. A notebook displays it."""

    content: bytes = field(repr=False)
    format: str
    report: Report = field(repr=False)

    def _repr_png_(self) -> bytes | None:
        return self.content if self.format == "png" else None

    def _repr_svg_(self) -> str | None:
        return self.content.decode() if self.format == "svg" else None

    def _repr_html_(self) -> str | None:
        if self.format != "html":
            return None
        page = escape(self.content.decode())
        return f'<iframe sandbox="allow-scripts allow-downloads" width="100%" height="700" srcdoc="{page}"></iframe>'


@document_parameters(
    "plot",
    embeddings="Saved embeddings or spots: files, arrays, data frames or AnnData objects",
    output="A .png, .svg or .html file to write",
    format='The format of the returned figure if there is no `output` [default: "png"]',
    source="The tables that were embedded, if the embedding lacks their markers: one or a list, as files or in memory",
)
def plot(
    *embeddings: Data,
    output: File | None = None,
    format: Literal["png", "svg", "html"] | None = None,
    colour_by: Columns | None = None,
    color_by: Columns | None = None,
    facet_by: str | None = None,
    kind: Literal["scatter", "heatmap", "abundance"] | None = None,
    group_by: str | None = None,
    source: Data | Sequence[Data] | None = None,
    coordinates: Columns | None = None,
    grid_columns: int | None = None,
    size: int | None = None,
    point_size: float | None = None,
    no_labels: bool = False,
    arcsinh: float | None = None,
    panel: Sheet | None = None,
    spillover: Sheet | None = None,
    matrix: str | None = None,
    no_compensate: bool = False,
    no_normalise: bool = False,
    no_normalize: bool = False,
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
) -> Figure:
    """Draw a saved embedding, as `spotsne plot` does.

    >>> spotsne.plot(adata, colour_by=["CD3D", "leiden"], facet_by="condition", output="figure.svg")
    """
    arguments = dict(locals())
    del arguments["format"]
    if output and format:
        raise ValueError("output and format cannot both be set; the extension of output selects the format")
    path = Path(output or f"plot.{format or 'png'}")
    result = run_job(Options("plot", arguments | {"output": output or path}), in_memory=not output)
    extension = path.suffix[1:].lower()
    if dry_run:
        return Figure(b"", extension, result.report)
    with result.open_output(path.name, path) as file:
        return Figure(file.read(), extension, result.report)
