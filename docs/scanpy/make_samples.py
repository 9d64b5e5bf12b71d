"""Writes five simulated, log-normalised scRNA-seq samples into a directory. Only the last has plasma cells."""

import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.sparse

CELL_COUNT = 600
GENES_PER_TYPE = 25
# The first gene of each cell type's programme: T cells, B cells, NK cells, monocytes and plasma cells.
MARKERS = ["CD3D", "MS4A1", "NKG7", "LYZ", "JCHAIN"]
# Each sample's condition, and the relative abundance of each cell type.
SAMPLES = {
    "donor1": ("healthy", [55, 15, 10, 20, 0]),
    "donor2": ("healthy", [52, 17, 12, 19, 0]),
    "donor3": ("infected", [35, 14, 9, 42, 0]),
    "donor4": ("infected", [38, 13, 11, 38, 0]),
    "later": ("infected", [35, 12, 10, 33, 10]),
}


def simulate_sample(name: str, rng: np.random.Generator) -> anndata.AnnData:
    condition, weights = SAMPLES[name]
    programmes = np.tile(np.arange(len(MARKERS)), GENES_PER_TYPE)
    cell_types = rng.choice(len(MARKERS), CELL_COUNT, p=np.divide(weights, sum(weights)))
    rates = np.where(cell_types[:, None] == programmes, 5, 0.2) * rng.lognormal(0, 0.2, (CELL_COUNT, 1))
    counts = rng.poisson(rates)
    values = np.log1p(200 * counts / counts.sum(axis=1, keepdims=True), dtype=np.float32)
    cells = [f"{name}-{row}" for row in range(CELL_COUNT)]
    genes = MARKERS + [f"GENE{column}" for column in range(len(MARKERS), len(programmes))]
    obs = pd.DataFrame({"sample": name, "condition": condition}, index=cells)
    return anndata.AnnData(scipy.sparse.csr_matrix(values), obs=obs, var=pd.DataFrame(index=genes))


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    directory.mkdir(exist_ok=True)
    for seed, name in enumerate(SAMPLES):
        simulate_sample(name, np.random.default_rng(seed)).write_h5ad(directory / f"{name}.h5ad")
