"""Compares the speed of two spotsne executables, and exits with status 1 if the candidate is too slow on any job.

python bench/compare.py BASELINE [CANDIDATE] [--full | --jobs JOB...]

The executables run in alternation, so that drift in the machine's speed affects both equally. Each time is the minimum
over the runs, and each ratio is candidate / baseline. Run it on an otherwise idle machine.

Requires numpy, scipy and $SPOTSNE_TEST_DATA; --full also requires Debian's dataset-fashion-mnist.
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jobs import JOB_BUILDERS, JobContext
from measure import (
    SPOTSNE,
    Command,
    ResourceUsage,
    TableRow,
    add_cases_argument,
    add_threads_argument,
    create_parser,
    print_table,
    run_command,
)

QUICK_JOBS = [
    *["embed-1k", "embed-bendall-csv", "embed-bendall-plot", "embed-narrow", "embed-wide", "embed-3-D"],
    *["decode-brain", "decode-four", "decode-10x4", "fit-four", "fit-10x4", "threshold-four", "explain-brain"],
    "cells-ca1",
]
FULL_JOBS = [
    *QUICK_JOBS,
    *["embed-fashion", "embed-perplexity-200", "embed-1M", "decode-tiles", "decode-many", "decode-stack"],
    *["decode-7x7-large", "fit-real", "fit-10x4-large", "threshold-tiles"],
]


@dataclass(frozen=True)
class Comparison:
    """The per-metric minimum over the runs of each executable."""

    job_name: str
    run_count: int
    baseline: ResourceUsage
    candidate: ResourceUsage

    @property
    def wall_ratio(self) -> float:
        return self.candidate.wall_seconds / self.baseline.wall_seconds

    def build_row(self) -> TableRow:
        return {
            "job": self.job_name,
            "runs": self.run_count,
            "baseline s": f"{self.baseline.wall_seconds:.3f}",
            "candidate s": f"{self.candidate.wall_seconds:.3f}",
            "wall ratio": f"{self.wall_ratio:.3f}",
            "CPU ratio": f"{self.candidate.cpu_seconds / self.baseline.cpu_seconds:.3f}",
            "baseline MiB": self.baseline.peak_mebibytes,
            "candidate MiB": self.candidate.peak_mebibytes,
        }


def compute_minimum_usage(runs: Sequence[ResourceUsage]) -> ResourceUsage:
    return ResourceUsage(
        wall_seconds=min(run.wall_seconds for run in runs),
        cpu_seconds=min(run.cpu_seconds for run in runs),
        peak_memory=min(run.peak_memory for run in runs),
        stdout="",
    )


def run_alternately(commands: Sequence[Command], min_run_count: int, min_seconds: float) -> list[list[ResourceUsage]]:
    """Returns each command's runs. Repeats until both minimums are met, so short, noisy jobs get more samples."""
    runs: list[list[ResourceUsage]] = [[] for _ in commands]
    order = list(range(len(commands)))
    start_time = time.perf_counter()
    while len(runs[0]) < min_run_count or time.perf_counter() - start_time < min_seconds:
        for index in order:
            runs[index].append(run_command(commands[index]))
        # The order AB BA AB ... cancels any advantage of running second.
        order.reverse()
    return runs


def compare_job(
    job_name: str, executables: Sequence[Path], thread_count: int, min_run_count: int, min_seconds: float
) -> Comparison:
    print(f"measuring {job_name}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch_directory:
        commands = []
        for executable in executables:
            context = JobContext(executable, Path(tempfile.mkdtemp(dir=scratch_directory)))
            commands.append([executable, *JOB_BUILDERS[job_name](context).arguments, "--threads", thread_count])
        runs = run_alternately(commands, min_run_count, min_seconds)
    return Comparison(job_name, len(runs[0]), *map(compute_minimum_usage, runs))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("candidate", type=Path, nargs="?", default=SPOTSNE, help="default: %(default)s")
    add_cases_argument(parser, "--jobs", list(JOB_BUILDERS), QUICK_JOBS)
    parser.add_argument("--full", dest="jobs", action="store_const", const=FULL_JOBS, help="add the large jobs")
    add_threads_argument(parser)
    parser.add_argument("--repeats", type=int, default=5, help="minimum run count of each executable on each job")
    parser.add_argument("--min-seconds", type=float, default=6, help="minimum measurement time for each job")
    parser.add_argument("--tolerance", type=float, default=0.05, help="maximum relative increase in wall time")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error(f"--repeats must be at least 1, got {args.repeats}")
    executables = [args.baseline.resolve(), args.candidate.resolve()]
    for executable in executables:
        if not executable.is_file():
            parser.error(f"{executable} is not a file")

    comparisons = [compare_job(name, executables, args.threads, args.repeats, args.min_seconds) for name in args.jobs]
    print_table(f"{args.candidate} relative to {args.baseline}", [result.build_row() for result in comparisons])
    regressions = [result.job_name for result in comparisons if result.wall_ratio > 1 + args.tolerance]
    if regressions:
        raise SystemExit(f"\nwall time increased by more than {args.tolerance:.0%}: {' '.join(regressions)}")


if __name__ == "__main__":
    main()
