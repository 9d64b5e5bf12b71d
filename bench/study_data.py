"""Writes the inputs of the study jobs into a directory: python study_data.py DIRECTORY EVENT_COUNT CELL_COUNT"""

import array
import sys
from pathlib import Path

import anndata
import flowio
import numpy as np
import pandas as pd
import scipy.sparse
from measure import get_test_data_path

FILE_COUNT = 8
MARKER_COUNT = 32
GENE_COUNT = 25_000
READS_PER_CELL = 500
CELL_TYPE_COUNT = 20


def write_cytometry(directory: Path, event_count: int) -> None:
    """Writes one table as .npy and as FCS files, with its metadata, panel and spillover matrix."""
    sys.path.insert(0, str(get_test_data_path("tools")))
    import make_table

    table = np.asarray(make_table.cyto(event_count, MARKER_COUNT, 1)[0], np.float32)
    np.save(directory / "table.npy", table)
    markers, channels = ([pattern.format(index + 1) for index in range(MARKER_COUNT)] for pattern in ("CD{}", "FL{}-A"))
    spillover = np.eye(MARKER_COUNT) + 0.05 * np.eye(MARKER_COUNT, k=1)
    names = [f"sample{index}.fcs" for index in range(FILE_COUNT)]
    (directory / "samples").mkdir(exist_ok=True)
    for name, rows in zip(names, np.array_split(table, FILE_COUNT), strict=True):
        events = (5 * np.sinh(rows) @ spillover).astype(np.float32)
        with open(directory / "samples" / name, "wb") as file:
            flowio.create_fcs(file, array.array("f", events.tobytes()), channels, markers)
    sheets = {
        "metadata": {"file_name": names, "sample_id": range(FILE_COUNT), "condition": ["a", "b"] * (FILE_COUNT // 2)},
        "panel": {"fcs_colname": channels, "antigen": markers, "marker_class": "type", "cofactor": 5},
        "spillover": dict(zip(channels, spillover.T, strict=True)),
    }
    for name, columns in sheets.items():
        pd.DataFrame(columns).to_csv(directory / f"{name}.csv", index=False)
    pd.DataFrame(table, columns=markers).to_parquet(directory / "table.parquet")
    anndata.AnnData(obs=pd.DataFrame(index=np.arange(event_count).astype(str)), obsm={"X_pca": table}).write_h5ad(
        directory / "pca.h5ad"
    )


def write_counts(directory: Path, cell_count: int) -> None:
    """Each cell type draws genes from one power law, in an order of its own."""
    rng = np.random.default_rng(0)
    orders = np.array([rng.permutation(GENE_COUNT) for _ in range(CELL_TYPE_COUNT)], np.int32)
    ranks = (GENE_COUNT * rng.random((cell_count, READS_PER_CELL), np.float32) ** 3).astype(np.int32)
    genes = orders[rng.integers(CELL_TYPE_COUNT, size=(cell_count, 1)), ranks]
    entries = (np.ones(genes.size, np.float32), genes.ravel(), np.arange(cell_count + 1) * READS_PER_CELL)
    counts = scipy.sparse.csr_matrix(entries, shape=(cell_count, GENE_COUNT))
    counts.sum_duplicates()
    scipy.sparse.save_npz(directory / "counts.npz", counts, compressed=False)
    anndata.AnnData(counts).write_h5ad(directory / "counts.h5ad")


if __name__ == "__main__":
    write_cytometry(Path(sys.argv[1]), int(sys.argv[2]))
    write_counts(Path(sys.argv[1]), int(sys.argv[3]))
