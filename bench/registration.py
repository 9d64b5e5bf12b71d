"""Measures what registration costs, against a build that does not register and against scikit-image.

python bench/registration.py BASELINE

BASELINE decodes four aligned 2048 x 2048 tiles. The current build decodes those, and the same tiles with each round
shifted, rotated and scaled. The runs alternate, and each time is the minimum.

Requires numpy, scipy, scikit-image, tifffile and $SPOTSNE_TEST_DATA.
"""

import tempfile
from pathlib import Path

from compare import compute_minimum_usage, run_alternately
from decode import prepare_inputs
from measure import (
    SPOTSNE,
    Command,
    TableRow,
    add_repeats_argument,
    add_threads_argument,
    build_tool_command,
    create_parser,
    print_table,
    run_command,
)


def measure_peer_seconds(experiment: Path, scratch_directory: Path) -> float:
    """Returns the CPU time of a translation-only registration and its resampling, without I/O."""
    command = build_tool_command("register_baseline.py", experiment, scratch_directory / "registered")
    result = run_command(["env", "OMP_NUM_THREADS=1", *command]).parse_json()
    return float(result["megapixels"] * result["cpu_seconds_per_megapixel"])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("--no-peer", action="store_true", help="skip scikit-image, which takes minutes")
    add_threads_argument(parser)
    add_repeats_argument(parser, 5)
    args = parser.parse_args()
    aligned = prepare_inputs("tiles") / "experiment.toml"
    raw = aligned.parent.with_name("raw-tiles") / "experiment.toml"
    if not raw.exists():
        run_command(build_tool_command("perturb_tiles.py", "affine", aligned, raw.parent))

    cases = {"baseline, aligned": (args.baseline, aligned), "aligned": (SPOTSNE, aligned), "raw": (SPOTSNE, raw)}
    with tempfile.TemporaryDirectory() as directory_name:
        directories = [Path(directory_name, str(index)) for index in range(len(cases))]
        commands: list[Command] = [
            [executable, "decode", experiment, "-o", directory, "--threads", args.threads]
            for (executable, experiment), directory in zip(cases.values(), directories, strict=True)
        ]
        usages = [compute_minimum_usage(runs) for runs in run_alternately(commands, args.repeats, 0)]
        rows: list[TableRow] = []
        for name, usage, directory in zip(cases, usages, directories, strict=True):
            scorer = build_tool_command("score_spots.py", aligned.with_name("truth.csv"), directory / "spots.csv")
            rows.append(
                {
                    "run": name,
                    "s": f"{usage.wall_seconds:.2f}",
                    "ratio": f"{usage.wall_seconds / usages[0].wall_seconds:.2f}",
                    "CPU s": f"{usage.cpu_seconds:.2f}",
                    "MiB": usage.peak_mebibytes,
                    "F1": run_command(scorer).parse_json()["f1"],
                }
            )
        if not args.no_peer:
            rows.append({"run": "scikit-image", "CPU s": f"{measure_peer_seconds(raw, Path(directory_name)):.1f}"})
    print_table("decode with registration", rows)


if __name__ == "__main__":
    main()
