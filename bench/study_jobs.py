"""The jobs of a study, named FEATURE-SIZE: clusters, models, study designs, figures and AnnData."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jobs import Job, JobContext
from measure import CACHE_DIRECTORY, Command, run_command

# The event count of the cytometry data, and the cell count of the sparse counts. "tiny" only tests the scripts.
STUDY_SIZES = {"tiny": (1000, 200), "small": (20_000, 8000), "large": (1_000_000, 100_000)}
MARKERS = ",".join(f"CD{index + 1}" for index in range(16))
SHEET_NAMES = ["metadata", "panel", "spillover"]


class Study:
    """The inputs of one size in `data`, which are cached, and this run's outputs in `results`."""

    def __init__(self, size: str, context: JobContext) -> None:
        self.data, self.results = CACHE_DIRECTORY / "study" / size, context.output_directory / size
        self.executable = context.executable
        self.results.mkdir(exist_ok=True)
        # The script writes this file last.
        if not (self.data / "counts.h5ad").exists():
            self.data.mkdir(parents=True, exist_ok=True)
            run_command([sys.executable, Path(__file__).with_name("study_data.py"), self.data, *STUDY_SIZES[size]])

    def get_sheets(self) -> dict[str, object]:
        return {name: self.data / f"{name}.csv" for name in SHEET_NAMES}

    def prepare_reference(self, name: str) -> Path:
        """Returns an output of the reference embedding, which the jobs that start from an embedding share."""
        directory = self.results / "reference"
        if not directory.exists():
            directory.mkdir()
            keywords = self.get_sheets() | {
                "output": directory / "embedding.csv",
                "leiden": True,
                "save_model": directory / "model.spotsne",
                "save_neighbours": directory / "neighbours.npy",
            }
            run_command([self.executable, "embed", self.data / "samples", *format_flags(keywords)])
        return directory / name

    def create_job(self, command: str, inputs: list[Path], output: str, **keywords: object) -> Job:
        """Returns a command, and the call of its function on the same files."""
        keywords["output"] = self.results / output
        values = {name: str(value) if isinstance(value, Path) else value for name, value in keywords.items()}
        return Job(
            [command, *inputs, *format_flags(keywords)], f"spotsne.{command}(*{list(map(str, inputs))}, **{values})"
        )

    def create_embed_job(self, output: str = "embedding.npy", **keywords: object) -> Job:
        return self.create_job("embed", [self.data / "table.npy"], output, **keywords)

    def create_design_job(self, output: str, **keywords: object) -> Job:
        return self.create_job("embed", [self.data / "samples"], output, **self.get_sheets(), **keywords)

    def create_transform_job(self, output: str) -> Job:
        inputs = [self.prepare_reference("model.spotsne"), self.data / "samples"]
        return self.create_job("transform", inputs, output, spillover=self.data / "spillover.csv")

    def create_plot_job(self, output: str, **keywords: object) -> Job:
        sheets = {name: self.data / f"{name}.csv" for name in ["panel", "spillover"]}
        return self.create_job("plot", [self.prepare_reference("embedding.csv")], output, **sheets, **keywords)

    def create_memory_job(self, input_name: str, load_expression: str, call: str) -> Job:
        """Compares `embed` on a file with a `call` on `data`, which `load_expression` loads before the timing."""
        setup = f"import anndata, pandas, scipy.sparse; spotsne.tl; directory = '{self.data}'; data = {load_expression}"
        arguments = self.create_job("embed", [self.data / input_name], "embedding.npy").arguments
        return Job(arguments, f"{setup}; start_time = time.perf_counter(); {call}")


def format_flags(keywords: dict[str, object]) -> Command:
    return [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in keywords.items()]


FEATURES: dict[str, Callable[[Study], Job]] = {
    "baseline": lambda study: study.create_embed_job(),
    "leiden": lambda study: study.create_embed_job(leiden=True),
    "save-model": lambda study: study.create_embed_job(save_model=study.results / "model.spotsne"),
    "correlation": lambda study: study.create_embed_job(metric="correlation"),
    "precomputed": lambda study: study.create_embed_job(neighbours=study.prepare_reference("neighbours.npy")),
    "design": lambda study: study.create_design_job("design.csv", leiden=True, filter="CD1>-1000"),
    "concatenate": lambda study: study.create_design_job("all.fcs", concatenate=True),
    "transform": lambda study: study.create_transform_job("new.npy"),
    "transform-fcs": lambda study: study.create_transform_job("new.fcs"),
    "plot-markers": lambda study: study.create_plot_job("markers.png", colour_by=MARKERS),
    "plot-facets": lambda study: study.create_plot_job("facets.svg", colour_by="leiden", facet_by="condition"),
    "plot-heatmap": lambda study: study.create_plot_job("heatmap.svg", kind="heatmap"),
    "plot-abundance": lambda study: study.create_plot_job("abundance.svg", kind="abundance"),
    "plot-html": lambda study: study.create_plot_job("page.html", colour_by=f"leiden,{MARKERS}"),
    "estimator": lambda study: study.create_memory_job(
        "table.npy", "numpy.load(directory + '/table.npy')", "spotsne.TSNE().fit(data)"
    ),
    "data-frame": lambda study: study.create_memory_job(
        "table.parquet",
        "pandas.read_parquet(directory + '/table.parquet')",
        f"spotsne.embed(data, output='{study.results / 'embedding.npy'}')",
    ),
    "scanpy": lambda study: study.create_memory_job(
        "pca.h5ad", "anndata.read_h5ad(directory + '/pca.h5ad')", "spotsne.tl.tsne(data, use_rep='X_pca')"
    ),
    "anndata": lambda study: study.create_memory_job(
        "counts.h5ad", "anndata.read_h5ad(directory + '/counts.h5ad')", "spotsne.TSNE().fit(data)"
    ),
    "sparse": lambda study: study.create_memory_job(
        "counts.h5ad", "scipy.sparse.load_npz(directory + '/counts.npz')", "spotsne.TSNE().fit(data)"
    ),
}


def build_study_job(feature: str, size: str, context: JobContext) -> Job:
    return FEATURES[feature](Study(size, context))


def list_study_jobs(size: str) -> list[str]:
    return [f"{feature}-{size}" for feature in FEATURES]


STUDY_JOB_BUILDERS: dict[str, Callable[[JobContext], Job]] = {
    f"{feature}-{size}": partial(build_study_job, feature, size) for feature in FEATURES for size in STUDY_SIZES
}
