"""Times `spotsne fit`, `spotsne decode` and SPAMS, the fastest OMP library, and scores the calls.

Requires numpy, scipy, spams-bin, a release build and $SPOTSNE_TEST_DATA. The inputs take 8 GB, and are cached in
$TMPDIR/spotsne-bench. SPAMS is timed on its solver only, without decoys; `decode` is timed from process start to exit.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import (
    CACHE_DIRECTORY,
    SPOTSNE,
    Command,
    ResourceUsage,
    TableRow,
    add_cases_argument,
    add_repeats_argument,
    add_threads_argument,
    build_tool_command,
    create_parser,
    get_test_data_path,
    run_cases,
    run_command,
)

DATA_SCRIPT = Path(__file__).with_name("decode_data.py")

# The two cases on real data.
MOUSE_BRAIN = "brain"
REAL_PIXELS = "real"
# Each case has a title and either flags of make_tiles.py or (rounds, channels, genes, tile size, planes).
SYNTHETIC_CASES: dict[str, tuple[str, tuple[int | str, ...]]] = {
    "small": ("7 x 7, 73 genes, one 512² tile", ("--side", 512, "--grid", 1)),
    "tiles": ("7 x 7, 73 genes, four 2048² tiles", ("--side", 2048, "--grid", 2)),
    "many": ("7 x 7, 73 genes, 36 512² tiles", ("--side", 512, "--grid", 6)),
    "four": ("7 x 7, 73 genes, four 512² tiles", ("--side", 512, "--grid", 2)),
    "dim": ("7 x 7, 73 genes, four dim 512² tiles", ("--brightness", "0.25", "--jitter", "0.6", "--spacing", 120)),
    "4x4": ("4 x 4, 50 genes, one 4096² tile", (4, 4, 50, 4096, 1)),
    "10x4": ("10 x 4, 300 genes, one 2048² tile", (10, 4, 300, 2048, 1)),
    "10x4-large": ("10 x 4, 1,100 genes, one 2048² tile", (10, 4, 1100, 2048, 1)),
    "7x7-large": ("7 x 7, 1,100 genes, one 2048² tile", (7, 7, 1100, 2048, 1)),
    "stack": ("7 x 7, 73 genes, 20 planes of 1024²", (7, 7, 73, 1024, 20)),
}
DECODE_CASE_NAMES = [MOUSE_BRAIN, *SYNTHETIC_CASES]
FIT_CASE_NAMES = [REAL_PIXELS, *SYNTHETIC_CASES]


def prepare_inputs(case_name: str) -> Path:
    """Generates the case's inputs unless they are cached, and returns their directory."""
    directory = CACHE_DIRECTORY / "decode" / case_name
    if (directory / "bled_codes.npy").exists():
        return directory
    if case_name == REAL_PIXELS:
        run_command([sys.executable, DATA_SCRIPT, directory, "--real", 2_000_000])
        return directory
    _, settings = SYNTHETIC_CASES[case_name]
    if isinstance(settings[0], str):
        run_command(build_tool_command("make_tiles.py", directory, *settings))
        run_command([sys.executable, DATA_SCRIPT, directory])
    else:
        run_command([sys.executable, DATA_SCRIPT, directory, "--simulate", *settings])
    return directory


def prepare_experiment(case_name: str) -> Path:
    if case_name == MOUSE_BRAIN:
        return get_test_data_path("data", "iss", "postcode-mouse-brain", "experiment.toml")
    return prepare_inputs(case_name) / "experiment.toml"


def prepare_arrays(case_name: str) -> tuple[Path, Path]:
    """Returns the paths of the colours and the bled codes."""
    directory = prepare_inputs(case_name)
    return directory / "colors.npy", directory / "bled_codes.npy"


@dataclass(frozen=True)
class JobRun:
    usage: ResourceUsage
    report: Any


@dataclass(frozen=True)
class DecodeBenchmark:
    scratch_directory: Path
    thread_count: int
    repeat_count: int

    @property
    def output_directory(self) -> Path:
        return self.scratch_directory / "output"

    def run_job(self, *arguments: str | int | Path, thread_count: int | None = None) -> JobRun:
        report_path = self.scratch_directory / "run.json"
        flags: Command = ["-o", self.output_directory, "--threads", thread_count or self.thread_count]
        usage = run_command([SPOTSNE, *arguments, *flags, "--report", report_path])
        return JobRun(usage, json.loads(report_path.read_text()))

    def measure_job(self, *arguments: str | int | Path, thread_count: int | None = None) -> ResourceUsage:
        runs = (self.run_job(*arguments, thread_count=thread_count).usage for _ in range(self.repeat_count))
        return min(runs, key=lambda usage: usage.wall_seconds)

    def compare_with_peer(
        self, peer_case_name: str, get_seconds: Callable[[JobRun], float], *arguments: str | Path
    ) -> TableRow:
        """Compares the best run of each. They run in alternation, because the machine's speed drifts."""
        peer_arrays = prepare_arrays(peer_case_name)
        peer_command = build_tool_command("run_omp_peer.py", *peer_arrays, "--threads", self.thread_count)
        peer_runs, job_runs = [], []
        for _ in range(self.repeat_count):
            peer_runs.append(run_command(peer_command))
            job_runs.append(self.run_job(*arguments))
        peer_rate = max(run.parse_json()["pixels_per_second"] for run in peer_runs)
        best_run = min(job_runs, key=get_seconds)
        rate = best_run.report["pixels"] / get_seconds(best_run)
        return {
            "Mpixel/s": f"{rate / 1e6:.1f}",
            "SPAMS": f"{peer_rate / 1e6:.2f}",
            "speed-up": f"{rate / peer_rate:.1f}x",
            "wall s": f"{best_run.usage.wall_seconds:.2f}",
            "CPU s": f"{best_run.usage.cpu_seconds:.2f}",
            "MiB": best_run.usage.peak_mebibytes,
            "SPAMS MiB": peer_runs[0].peak_mebibytes,
        }

    def measure_fit(self, case_name: str) -> TableRow:
        colours, bled_codes = prepare_arrays(case_name)
        arguments: list[str | Path] = ["fit", "--colors", colours, "--bled-codes", bled_codes]
        if case_name == REAL_PIXELS:
            title = "7 x 7, 73 genes, 2 million real pixels"
            arguments += ["--gene-efficiency", colours.with_name("gene_efficiency.npy")]
        else:
            title = SYNTHETIC_CASES[case_name][0].rsplit(",", 1)[0]
        rates = self.compare_with_peer(case_name, lambda run: run.report["seconds"]["fit"], *arguments)
        return {"case": title, **rates}

    def measure_decode(self, case_name: str) -> TableRow:
        experiment = prepare_experiment(case_name)
        if case_name == MOUSE_BRAIN:
            title, truth_name, peer_case_name = "4 x 4, 50 genes, the real 1000² tile", "postcode_calls.csv", "4x4"
        else:
            title, truth_name, peer_case_name = SYNTHETIC_CASES[case_name][0], "truth.csv", case_name
        rates = self.compare_with_peer(peer_case_name, lambda run: run.usage.wall_seconds, "decode", experiment)
        truth, calls = experiment.with_name(truth_name), self.output_directory / "spots.csv"
        scores = run_command(build_tool_command("score_spots.py", truth, calls)).parse_json()
        return {"case": title, **rates, "F1": scores["f1"], "count r": scores["gene_count_r"]}

    def measure_worker_scaling(self, case_name: str) -> TableRow:
        experiment = prepare_experiment(case_name)
        serial, parallel = (
            self.measure_job("decode", experiment, "--workers", worker_count, thread_count=worker_count)
            for worker_count in (1, 2)
        )
        return {
            "case": SYNTHETIC_CASES[case_name][0],
            "1 worker, s": f"{serial.wall_seconds:.2f}",
            "2 workers, s": f"{parallel.wall_seconds:.2f}",
            "speed-up": f"{serial.wall_seconds / parallel.wall_seconds:.2f}x",
            "MiB": parallel.peak_mebibytes,
        }


def main() -> None:
    parser = create_parser(__doc__)
    add_cases_argument(parser, "--fit", FIT_CASE_NAMES, [REAL_PIXELS, "4x4", "10x4", "10x4-large"])
    add_cases_argument(parser, "--decode", DECODE_CASE_NAMES)
    add_cases_argument(parser, "--scaling", list(SYNTHETIC_CASES), ["many", "4x4"])
    add_threads_argument(parser)
    add_repeats_argument(parser, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        benchmark = DecodeBenchmark(Path(scratch_directory), args.threads, args.repeats)
        run_cases("fit: the `fit` stage, including reading the colours", benchmark.measure_fit, args.fit)
        run_cases("decode: fitted pixels per second of wall time", benchmark.measure_decode, args.decode)
        run_cases("decode: single-threaded worker processes", benchmark.measure_worker_scaling, args.scaling)


if __name__ == "__main__":
    main()
