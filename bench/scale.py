"""Measures how time, memory and disk usage scale with a table's row count and an experiment's tile count.

Requires numpy, scipy, a release build and $SPOTSNE_TEST_DATA. 20 million rows need 12 GiB of memory and 35 GB of disk.
"""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from decode import DecodeBenchmark, prepare_inputs
from embed import EmbedBenchmark, EmbedCase, score_embedding
from measure import (
    Command,
    DiskUsageMonitor,
    TableRow,
    add_threads_argument,
    create_parser,
    hash_file,
    run_cases,
    run_command,
)

# The scorer compares each sampled row with all rows. At its default of 2,000, that takes as long as the embedding.
SCORER_FLAGS = ["--sample", "400"]
TILE_SIZE = 2048
TILES_PER_ROW = 20


def measure_embed(benchmark: EmbedBenchmark, row_count: int, flags: Sequence[str]) -> TableRow:
    case, report_path = EmbedCase(("cyto", row_count, 32, 1)), benchmark.scratch_directory / "run.json"
    with tempfile.TemporaryDirectory() as blob_directory, DiskUsageMonitor(Path(blob_directory)) as disk_usage:
        state_flags: Command = ["--state", blob_directory] if row_count > 10_000_000 else []
        command = benchmark.build_command(case, "--report", report_path, *state_flags, *flags)
        usage = run_command(["env", f"TMPDIR={blob_directory}", *command])
    report = json.loads(report_path.read_text())
    scores = score_embedding(case, benchmark.embedding_path, *SCORER_FLAGS)
    return {
        "rows": row_count,
        "s": f"{usage.wall_seconds:.1f}",
        "CPU s": f"{usage.cpu_seconds:.0f}",
        "kNN search, s": f"{report['seconds']['neighbours']:.1f}",
        "iterations": report["iterations"],
        "ms per iteration": f"{1000 * report['seconds']['optimise'] / report['iterations']:.0f}",
        "memory bytes per row": usage.peak_memory // row_count,
        "disk bytes per row": disk_usage.peak_bytes // row_count,
        "neighbour_recall": f"{report['neighbour_recall']:.3f}",
        "SHA-256": hash_file(benchmark.embedding_path),
    } | {key: scores[key] for key in ["kl", "label1nn"]}


def measure_decode(benchmark: DecodeBenchmark, tile_count: int) -> TableRow:
    """Decodes a grid of `tile_count` tiles that are all links to one file."""
    source_directory, directory = prepare_inputs("tiles"), benchmark.scratch_directory / f"{tile_count}-tiles"
    directory.mkdir()
    (directory / "codebook.txt").symlink_to(source_directory / "codebook.txt")
    manifest, *_ = (source_directory / "experiment.toml").read_text().split("[[tiles]]")
    for index in range(tile_count):
        (directory / f"{index}.npy").symlink_to(source_directory / "tile_0_0.npy")
        origin = [TILE_SIZE * step for step in divmod(index, TILES_PER_ROW)]
        manifest += f'[[tiles]]\npath = "{index}.npy"\norigin = {origin}\n'
    experiment = directory / "experiment.toml"
    experiment.write_text(manifest)
    usage = benchmark.measure_job("decode", experiment)
    return {f"{TILE_SIZE}² tiles": tile_count, "s": f"{usage.wall_seconds:.2f}", "MiB": usage.peak_mebibytes}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--millions", nargs="*", type=float, default=[1, 5, 10, 20], help="row counts; those above 10 use --state"
    )
    parser.add_argument("--tiles", nargs="*", type=int, default=[4, 40], help="tile counts")
    add_threads_argument(parser)
    parser.add_argument("flags", nargs="*", help="passed to spotsne embed")
    args = parser.parse_args()
    row_counts = [round(millions * 1e6) for millions in args.millions]
    with tempfile.TemporaryDirectory() as scratch_directory:
        embedding = EmbedBenchmark(Path(scratch_directory), args.threads)
        decoding = DecodeBenchmark(Path(scratch_directory), args.threads, repeat_count=3)
        run_cases("embed by row count", lambda row_count: measure_embed(embedding, row_count, args.flags), row_counts)
        run_cases("decode by tile count", lambda tile_count: measure_decode(decoding, tile_count), args.tiles)


if __name__ == "__main__":
    main()
