"""The named jobs that interfaces.py and compare.py time. A job's inputs are generated when it is first built."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import decode
import embed
from measure import Command, get_test_data_path, run_command


@dataclass(frozen=True)
class JobContext:
    executable: Path
    """Runs the jobs whose output is this job's input."""
    output_directory: Path


@dataclass(frozen=True)
class Job:
    arguments: Command
    python_call: str = ""
    """The equivalent Python expression, if it is benchmarked."""


def build_embed_job(case_name: str, context: JobContext) -> Job:
    case = embed.CASES[case_name]
    arguments = embed.build_embed_arguments(case, context.output_directory / "embedding.npy")
    has_default_settings = case == embed.EmbedCase(case.table, case.peers)
    python_call = f"spotsne.TSNE().fit(numpy.load('{embed.prepare_table(case)}'))"
    return Job(arguments, python_call if has_default_settings else "")


def build_plot_job(context: JobContext) -> Job:
    return Job([*build_embed_job("bendall", context).arguments, "--plot", context.output_directory / "embedding.png"])


def build_csv_job(context: JobContext) -> Job:
    table = get_test_data_path("data", "bendall20k", "bendall20k-data.csv")
    return Job(["embed", table, "-o", context.output_directory / "embedding.csv"])


def build_decode_job(case_name: str, context: JobContext) -> Job:
    experiment = decode.prepare_experiment(case_name)
    return Job(["decode", experiment, "-o", context.output_directory / "spots"], f"spotsne.decode('{experiment}')")


def build_fit_job(case_name: str, context: JobContext) -> Job:
    colours, bled_codes = decode.prepare_arrays(case_name)
    arguments: Command = ["fit", "--colors", colours, "--bled-codes", bled_codes]
    return Job([*arguments, "-o", context.output_directory / "fit"], f"spotsne.fit('{colours}', '{bled_codes}')")


def build_threshold_job(case_name: str, context: JobContext) -> Job:
    run_command([context.executable, *build_decode_job(case_name, context).arguments])
    directory = context.output_directory
    return Job(["threshold", directory / "spots", "--min-quality", 15, "-o", directory / "thresholded"])


def build_explain_job(context: JobContext) -> Job:
    experiment = decode.prepare_experiment(decode.MOUSE_BRAIN)
    return Job(["explain", experiment, "--at", "500,500", "-o", context.output_directory / "spot.png"])


def build_cells_job(context: JobContext) -> Job:
    directory = get_test_data_path("data", "iss", "pciseq-ca1")
    inputs: Command = [directory / "spots.csv", "--labels", directory / "label_image.coo.npz"]
    return Job(["cells", *inputs, "-o", context.output_directory / "cells.h5ad"])


JOB_BUILDERS: dict[str, Callable[[JobContext], Job]] = {
    **{f"embed-{name}": partial(build_embed_job, name) for name in embed.CASES},
    "embed-bendall-plot": build_plot_job,
    "embed-bendall-csv": build_csv_job,
    **{f"decode-{name}": partial(build_decode_job, name) for name in decode.DECODE_CASE_NAMES},
    **{f"fit-{name}": partial(build_fit_job, name) for name in decode.FIT_CASE_NAMES},
    **{f"threshold-{name}": partial(build_threshold_job, name) for name in ["four", "tiles"]},
    "explain-brain": build_explain_job,
    "cells-ca1": build_cells_job,
}
