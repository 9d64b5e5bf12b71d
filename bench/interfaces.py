"""Times each job through each interface: one process, --state, --workers, --cluster and Python.

The study jobs time clusters, models, study designs, figures and AnnData, at 20,000 rows and at a million.

Requires the dependencies of embed.py and decode.py. Python is timed only if the spotsne package is installed, and
excluding interpreter start-up and imports.
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import jobs
from local_cluster import LOCAL_HOST, LocalCluster
from measure import (
    CACHE_DIRECTORY,
    HAS_PYTHON_PACKAGE,
    SPOTSNE,
    Command,
    TableRow,
    add_cases_argument,
    create_parser,
    get_test_data_path,
    measure_command,
    print_table,
    run_cases,
    run_command,
)
from study_jobs import STUDY_JOB_BUILDERS, STUDY_SIZES, list_study_jobs

JOB_BUILDERS = jobs.JOB_BUILDERS | STUDY_JOB_BUILDERS
DEFAULT_JOBS = [
    *["embed-1k", "embed-bendall", "embed-bendall-plot", "embed-1M", "decode-brain", "decode-tiles"],
    *["fit-real", "threshold-tiles", "explain-brain", "cells-ca1"],
]
PYTHON_SCRIPT_TEMPLATE = """
import time, numpy, spotsne
spotsne.TSNE, spotsne.decode
start_time = time.perf_counter()
{}
print(time.perf_counter() - start_time)
"""


def measure_interfaces(job_name: str, cluster: LocalCluster, scratch_directory: Path) -> TableRow:
    job = JOB_BUILDERS[job_name](jobs.JobContext(SPOTSNE, scratch_directory))
    command = [SPOTSNE, *job.arguments]
    single_process = measure_command(command)
    # --state and --cluster run once, because a repeated command would return the stored result.
    seconds = {
        "one process": single_process.wall_seconds,
        "--state": run_command([*command, "--state", tempfile.mkdtemp(dir=scratch_directory)]).wall_seconds,
        "--workers 2": measure_command([*command, "--workers", 2]).wall_seconds,
        "--cluster": run_command([*command, "--cluster", cluster.cluster_file]).wall_seconds,
    }
    cluster.run_client("jobs", "remove", "--ended")
    memories = {"MiB in one process": single_process.peak_mebibytes}
    if job.python_call and HAS_PYTHON_PACKAGE:
        script = PYTHON_SCRIPT_TEMPLATE.format(job.python_call)
        usage = run_command([sys.executable, "-c", script])
        seconds["Python"], memories["MiB in Python"] = usage.parse_json(), usage.peak_mebibytes
    durations = {interface: f"{duration:.2f}" for interface, duration in seconds.items()}
    return {"job": job_name, **durations, **memories}


def measure_other_commands(scratch_directory: Path) -> list[TableRow]:
    fcs_file = get_test_data_path("data", "fcs", "fcs31_cytek_spectral.fcs")
    commands: dict[str, Command] = {
        "start-up": [SPOTSNE, "--version"],
        "inspect, a 2 MB FCS file": [SPOTSNE, "inspect", fcs_file],
        "demo": [SPOTSNE, "demo", "-o", scratch_directory / "demo"],
    }
    if HAS_PYTHON_PACKAGE:
        commands["start-up from the Python package"] = [sys.executable, "-m", "spotsne", "--version"]
    return [{"command": name, "s": f"{measure_command(commands[name]).wall_seconds:.3f}"} for name in commands]


def main() -> None:
    parser = create_parser(__doc__)
    add_cases_argument(parser, "--jobs", list(JOB_BUILDERS), DEFAULT_JOBS)
    parser.add_argument("--study", choices=STUDY_SIZES, help="instead of --jobs, run every study job at this size")
    args = parser.parse_args()
    job_names = list_study_jobs(args.study) if args.study else args.jobs
    with ExitStack() as stack:
        scratch_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        data_root_flags = [f"--data-root={root}" for root in (get_test_data_path("data"), scratch_directory)]
        cluster = LocalCluster(stack, CACHE_DIRECTORY, data_root_flags)
        cluster.add_workers([LOCAL_HOST] * 2)
        run_cases("seconds by interface", lambda name: measure_interfaces(name, cluster, scratch_directory), job_names)
        if not args.study:
            print_table("other commands", measure_other_commands(scratch_directory))


if __name__ == "__main__":
    main()
