"""Times the embedding of one table in each file format and from a Python array, including reading and writing.

Requires FlowIO, anndata, pyarrow and $SPOTSNE_TEST_DATA. The Python row also requires the spotsne package.
"""

import argparse
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from measure import (
    HAS_PYTHON_PACKAGE,
    SPOTSNE,
    ResourceUsage,
    TableRow,
    add_repeats_argument,
    build_tool_command,
    create_parser,
    print_table,
    run_command,
)

SUFFIXES = [".npy", ".csv", ".fcs", ".h5ad", ".parquet"]
PYTHON_ARRAY = "Python array"
PYTHON_SCRIPT = """
import json, sys, time, numpy, spotsne
table, model = numpy.load(sys.argv[1]), spotsne.TSNE()
start_time = time.perf_counter()
print(json.dumps([model.fit(table).report_["seconds"], time.perf_counter() - start_time]))
"""

StageSeconds = dict[str, float]


def convert_table(table: Path) -> None:
    """Writes a copy of a .npy table in each other format, with that format's standard library and default settings."""
    import array

    import anndata
    import flowio
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    values = np.load(table)
    column_names = [f"CD{index}" for index in range(values.shape[1])]
    arrow_table = pa.table(dict(zip(column_names, values.T, strict=True)))
    pyarrow.csv.write_csv(arrow_table, table.with_suffix(".csv"))
    pyarrow.parquet.write_table(arrow_table, table.with_suffix(".parquet"))
    anndata.AnnData(values).write_h5ad(table.with_suffix(".h5ad"))
    with open(table.with_suffix(".fcs"), "wb") as file:
        flowio.create_fcs(file, array.array("f", values.tobytes()), column_names)


def prepare_tables(directory: Path, row_count: int) -> Path:
    """Generates the table in every format unless it is cached, and returns the path of the .npy file."""
    if not any(directory.glob("cyto*.fcs")):
        run_command(build_tool_command("make_table.py", "cyto", directory, "--rows", row_count))
        table = next(path for path in directory.glob("cyto*.npy") if "labels" not in path.name)
        # A subprocess keeps the arrays out of this process's RSS, which the measured runs inherit as their peak.
        run_command([sys.executable, __file__, directory, "--convert", table])
    return next(directory.glob("cyto*.fcs")).with_suffix(".npy")


def measure_format(table: Path, format_name: str) -> tuple[ResourceUsage, StageSeconds]:
    # Otherwise the previous run's writeback would overlap with this run.
    os.sync()
    if format_name == PYTHON_ARRAY:
        usage = run_command([sys.executable, "-c", PYTHON_SCRIPT, table])
        stage_seconds, wall_seconds = usage.parse_json()
        return replace(usage, wall_seconds=wall_seconds), stage_seconds
    output, report = table.with_name(f"embedding{format_name}"), table.with_name("run.json")
    usage = run_command([SPOTSNE, "embed", table.with_suffix(format_name), "-o", output, "--report", report])
    return usage, json.loads(report.read_text())["seconds"]


def build_row(format_name: str, usage: ResourceUsage, stage_seconds: StageSeconds, baseline: ResourceUsage) -> TableRow:
    return {
        "input and output format": format_name,
        "seconds": f"{usage.wall_seconds:.1f}",
        "relative to .npy": f"{usage.wall_seconds / baseline.wall_seconds - 1:+.0%}",
        "reading": f"{stage_seconds['read']:.2f}",
        "writing": f"{stage_seconds['write']:.2f}",
        "peak MiB": usage.peak_mebibytes,
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("directory", type=Path, help="where the tables and embeddings are written")
    parser.add_argument("--rows", type=int, default=1_000_000)
    add_repeats_argument(parser, default=2)
    parser.add_argument("--convert", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.convert:
        return convert_table(args.convert)

    table = prepare_tables(args.directory / f"formats-{args.rows}", args.rows)
    format_names = SUFFIXES + ([PYTHON_ARRAY] if HAS_PYTHON_PACKAGE else [])
    # The formats are interleaved, because the machine's speed drifts by more than they differ.
    repeats = [[measure_format(table, name) for name in format_names] for _ in range(args.repeats)]
    best_runs = [min(runs, key=lambda run: run[0].wall_seconds) for runs in zip(*repeats, strict=True)]
    baseline, _ = best_runs[0]
    rows = [build_row(name, *run, baseline) for name, run in zip(format_names, best_runs, strict=True)]
    print_table(f"Formats: cyto, {args.rows:,} rows", rows)


if __name__ == "__main__":
    main()
