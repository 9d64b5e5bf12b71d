"""Times `spotsne embed` and the fastest peer, and scores both embeddings.

Requires numpy, FlowIO, manifolds-rs, openTSNE, Debian's dataset-fashion-mnist, a release build and $SPOTSNE_TEST_DATA.
spotsne is timed from process start to exit; a peer is timed on its fit call only. A peer takes 10 to 20 minutes on
1 million rows, so its results are cached beside the tables in $TMPDIR/spotsne-bench, for --reuse-peers.
"""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import (
    CACHE_DIRECTORY,
    SPOTSNE,
    Command,
    TableRow,
    add_cases_argument,
    add_threads_argument,
    build_tool_command,
    create_parser,
    measure_command,
    run_cases,
    run_command,
)

DATA_SCRIPT = Path(__file__).with_name("embed_data.py")


@dataclass(frozen=True)
class EmbedCase:
    table: tuple[str | int, ...]
    """The name of a real table or FCS file, or "cyto" followed by a row count, a column count and a seed."""
    peers: tuple[str, ...] = ("manifolds-fft",)
    dims: int = 2
    perplexity: int = 30
    flags: tuple[str, ...] = ()


# "aria", "mouse" and "250k" are held out: no default was tuned on them.
CASES = {
    "1k": EmbedCase(("cyto", 1000, 32, 2), ("manifolds-fft", "manifolds-bh", "manifolds-qd")),
    "10k": EmbedCase(("cyto", 10_000, 32, 3), ("manifolds-fft", "manifolds-qd")),
    "bendall": EmbedCase(("bendall",)),
    "fashion": EmbedCase(("fashion",)),
    "aria": EmbedCase(("fcs30_aria_float_identity_spill",)),
    "cytek": EmbedCase(("fcs31_cytek_spectral",)),
    "mouse": EmbedCase(("fcs30_mouse_spill_gated",)),
    "macsquant": EmbedCase(("fcs2_macsquant_float_le",)),
    "narrow": EmbedCase(("cyto", 50_000, 3, 4)),
    "wide": EmbedCase(("cyto", 10_000, 2000, 5)),
    "perplexity-5": EmbedCase(("bendall",), perplexity=5),
    "perplexity-200": EmbedCase(("bendall",), perplexity=200),
    "1-D": EmbedCase(("bendall",), ("opentsne",), dims=1),
    "3-D": EmbedCase(("bendall",), ("opentsne",), dims=3),
    "bendall-best": EmbedCase(("bendall",), ("opentsne",)),
    "fashion-best": EmbedCase(("fashion",), ("opentsne",)),
    "longer": EmbedCase(("fashion",), (), flags=("--optsne-end", "10000")),
    "exact-neighbours": EmbedCase(("fashion",), (), flags=("--neighbour-recall", "1")),
    "all-edges": EmbedCase(("fashion",), (), flags=("--weakest-edge", "0")),
    "finer-tree": EmbedCase(("fashion",), (), flags=("--theta", "0.25")),
    "all-columns": EmbedCase(("cyto", 10_000, 2000, 5), (), flags=("--components", "0")),
    "250k": EmbedCase(("cyto", 250_000, 32, 6), ()),
    "multicenter": EmbedCase(("multicenter",)),
    "1M": EmbedCase(("cyto", 1_000_000, 32, 1)),
    # The peers would need 30 GB.
    "5M": EmbedCase(("cyto", 5_000_000, 32, 1), ()),
}


def prepare_table(case: EmbedCase) -> Path:
    """Generates the case's table unless it is cached, and returns its path."""
    path = CACHE_DIRECTORY / "embed" / ("-".join(map(str, case.table)) + ".npy")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        run_command([sys.executable, DATA_SCRIPT, "table", path, *case.table])
    return path


def build_embed_arguments(case: EmbedCase, output: Path) -> Command:
    settings: Command = ["--dims", case.dims, "--perplexity", case.perplexity, *case.flags]
    return ["embed", prepare_table(case), "-o", output, *settings]


def score_embedding(case: EmbedCase, embedding: Path, *flags: str | Path) -> dict[str, Any]:
    command = build_tool_command("score_embedding.py", prepare_table(case), embedding, "--dims", case.dims, *flags)
    lines = run_command(command).stdout.splitlines()
    return {key: value for line in lines for key, value in json.loads(line).items()}


@dataclass(frozen=True)
class EmbedBenchmark:
    scratch_directory: Path
    thread_count: int
    reuse_peers: bool = False

    @property
    def embedding_path(self) -> Path:
        return self.scratch_directory / "embedding.npy"

    def build_command(self, case: EmbedCase, *flags: str | float | Path) -> Command:
        return [SPOTSNE, *build_embed_arguments(case, self.embedding_path), "--threads", self.thread_count, *flags]

    def measure_peer(self, case: EmbedCase, peer: str) -> dict[str, Any]:
        table, output = prepare_table(case), self.scratch_directory / "peer.npy"
        cache_path = table.with_suffix(f".{peer}-{case.dims}-{case.perplexity}-{self.thread_count}.json")
        if not (self.reuse_peers and cache_path.exists()):
            if (case.dims, case.perplexity) == (2, 30):
                runner = build_tool_command("run_peer.py")
            else:
                runner = [sys.executable, DATA_SCRIPT, "peer", "--dims", case.dims, "--perplexity", case.perplexity]
            usage = run_command([*runner, peer, table, output, "--threads", self.thread_count])
            result = {"peer": peer, "seconds": usage.parse_json()["seconds"], "MiB": usage.peak_mebibytes}
            cache_path.write_text(json.dumps(result | score_embedding(case, output)))
        return dict(json.loads(cache_path.read_text()))

    def measure_embed(self, case_name: str) -> TableRow:
        case, neighbours = CASES[case_name], self.scratch_directory / "neighbours.npy"
        usage = measure_command(self.build_command(case, "--save-neighbours", neighbours))
        # The scorer requires 90 neighbours per row, which is 3 x perplexity 30.
        scorer_flags = ["--neighbours", str(neighbours)] if case.perplexity >= 30 else []
        scores = score_embedding(case, self.embedding_path, *scorer_flags)
        row: TableRow = {"case": case_name, "s": f"{usage.wall_seconds:.2f}", "MiB": usage.peak_mebibytes}
        row |= {key: scores.get(key, "") for key in ["kl", "recall30", "neighbour_recall"]}
        if case.peers:
            fastest = min((self.measure_peer(case, peer) for peer in case.peers), key=lambda result: result["seconds"])
            row |= {"speed-up": f"{fastest['seconds'] / usage.wall_seconds:.1f}x", "peer": fastest["peer"]}
            row |= {"peer s": f"{fastest['seconds']:.2f}"}
            row |= {f"peer {key}": fastest[key] for key in ["MiB", "kl", "recall30"]}
        return row

    def measure_optsne(self, case_name: str) -> TableRow:
        case = CASES[case_name]
        csv_table, output = self.scratch_directory / "table.csv", self.scratch_directory / "embedding.csv"
        script = "import numpy, sys; numpy.savetxt(sys.argv[2], numpy.load(sys.argv[1]), '%.9g', ',', header='x')"
        run_command([sys.executable, "-c", script, prepare_table(case), csv_table])
        flags: Command = ["--optsne", "--data", csv_table, "--outfile", output, "--n_threads", self.thread_count]
        usage = measure_command([SPOTSNE, "optsne", *flags])
        scores = score_embedding(case, output)
        return {"case": case_name, "s": f"{usage.wall_seconds:.2f}", "kl": scores["kl"], "recall30": scores["recall30"]}


def main() -> None:
    parser = create_parser(__doc__)
    add_cases_argument(parser, "--embed", list(CASES))
    add_cases_argument(parser, "--optsne", list(CASES), ["bendall", "fashion"])
    add_threads_argument(parser)
    parser.add_argument("--reuse-peers", action="store_true", help="use the peers' cached results")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        benchmark = EmbedBenchmark(Path(scratch_directory), args.threads, args.reuse_peers)
        run_cases("embed and the fastest peer", benchmark.measure_embed, args.embed)
        run_cases("optsne --optsne", benchmark.measure_optsne, args.optsne)


if __name__ == "__main__":
    main()
