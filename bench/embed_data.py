"""Writes a benchmark table with its labels, or runs a peer with settings that run_peer.py does not support."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from measure import get_test_data_path
from numpy.typing import NDArray


def read_markers(path: Path) -> NDArray[np.float32]:
    import flowio

    file = flowio.FlowData(path)
    return np.ascontiguousarray(np.arcsinh(file.as_array()[:, file.fluoro_indices] / 150), np.float32)


def write_table(args: argparse.Namespace) -> None:
    sys.path.insert(0, str(get_test_data_path("tools")))
    import make_table

    if args.kind == "cyto":
        # The generator requires at least 8 columns.
        table, labels = make_table.cyto(args.rows, max(args.columns, 8), args.seed)
        table = table[:, : args.columns]
    elif args.kind.startswith("fcs"):
        return np.save(args.table, read_markers(get_test_data_path("data", "fcs", f"{args.kind}.fcs")))
    else:
        table, labels = getattr(make_table, args.kind)()
    np.save(args.table.with_suffix(".labels.npy"), labels.astype(np.int32))
    np.save(args.table, np.ascontiguousarray(table, np.float32))


def run_peer(args: argparse.Namespace) -> None:
    settings = {"n_components": args.dims, "perplexity": args.perplexity}
    if args.peer == "opentsne":
        from openTSNE import TSNE

        method = "bh" if args.dims == 3 else "auto"
        fit_embedding = TSNE(**settings, n_jobs=args.threads, random_state=1, negative_gradient_method=method).fit
    else:
        import manifolds_rs

        manifolds_rs.set_num_threads(args.threads)
        fit_embedding = manifolds_rs.TSNE(**settings, approx="fft_3k").fit_transform
    table = np.load(args.table)
    start_time = time.perf_counter()
    embedding = np.asarray(fit_embedding(table))
    print(json.dumps({"seconds": time.perf_counter() - start_time}))
    np.save(args.output, embedding)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    table_parser = commands.add_parser("table")
    table_parser.add_argument("table", type=Path)
    table_parser.add_argument("kind", help="bendall, fashion, multicenter, cyto, or the name of an FCS file")
    for name in ["rows", "columns", "seed"]:
        table_parser.add_argument(name, type=int, nargs="?")
    table_parser.set_defaults(handler=write_table)
    peer_parser = commands.add_parser("peer")
    peer_parser.add_argument("peer", choices=["manifolds-fft", "opentsne"])
    peer_parser.add_argument("table", type=Path)
    peer_parser.add_argument("output", type=Path)
    peer_parser.add_argument("--threads", type=int, required=True)
    peer_parser.add_argument("--dims", type=int, default=2)
    peer_parser.add_argument("--perplexity", type=float, default=30.0)
    peer_parser.set_defaults(handler=run_peer)
    args = parser.parse_args()
    args.handler(args)


if __name__ == "__main__":
    main()
