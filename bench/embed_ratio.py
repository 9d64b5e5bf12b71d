"""Times `spotsne embed` beside another build, and scores both embeddings.

python bench/embed_ratio.py BASELINE [--cases CASE...]

The builds run in alternation, and each time is the minimum. Requires numpy, FlowIO, Debian's dataset-fashion-mnist and
$SPOTSNE_TEST_DATA.
"""

import tempfile
from functools import partial
from pathlib import Path

from compare import compute_minimum_usage, run_alternately
from embed import CASES, build_embed_arguments, score_embedding
from measure import (
    SPOTSNE,
    Command,
    TableRow,
    add_cases_argument,
    add_repeats_argument,
    add_threads_argument,
    create_parser,
    run_cases,
)

DEFAULT_CASES = ["10k", "bendall", "mouse", "aria", "fashion", "250k", "multicenter", "1M"]


def compare_case(baseline: Path, thread_count: int, run_count: int, case_name: str) -> TableRow:
    case = CASES[case_name]
    with tempfile.TemporaryDirectory() as directory:
        outputs = [Path(directory, name) for name in ["baseline.npy", "current.npy"]]
        commands: list[Command] = [
            [executable, *build_embed_arguments(case, output), "--threads", thread_count]
            for executable, output in zip([baseline, SPOTSNE], outputs, strict=True)
        ]
        before, after = map(compute_minimum_usage, run_alternately(commands, run_count, 0))
        baseline_scores, scores = (score_embedding(case, output) for output in outputs)
    return {
        "case": case_name,
        "s": f"{after.wall_seconds:.2f}",
        "speed-up": f"{before.wall_seconds / after.wall_seconds:.2f}",
        "in CPU time": f"{before.cpu_seconds / after.cpu_seconds:.2f}",
        "kl": scores["kl"],
        "kl change": f"{scores['kl'] - baseline_scores['kl']:+.3f}",
        "recall30": scores["recall30"],
        "recall30 ratio": f"{scores['recall30'] / baseline_scores['recall30']:.3f}",
        "MiB": after.peak_mebibytes,
        "baseline MiB": before.peak_mebibytes,
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("baseline", type=Path)
    add_cases_argument(parser, "--cases", list(CASES), DEFAULT_CASES)
    add_threads_argument(parser)
    add_repeats_argument(parser, 3)
    args = parser.parse_args()
    measure_case = partial(compare_case, args.baseline.resolve(), args.threads, args.repeats)
    run_cases(f"embed relative to {args.baseline}", measure_case, args.cases)


if __name__ == "__main__":
    main()
