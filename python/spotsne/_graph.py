"""Converts a matrix of distances to the arrays of `neighbours` and `distances`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spotsne._sparse import convert_to_csr, is_sparse


def create_graph_options(matrix: Any, perplexity: float) -> dict[str, object]:
    """Return the keywords of `embed` for a square matrix. Of a sparse one, only the stored entries are neighbours."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"a precomputed distance matrix must be square, got shape {matrix.shape}")
    row_count = matrix.shape[0]
    # A row may list itself.
    max_count = min(int(3 * max(perplexity, 1)) + 1, row_count)
    rows, columns, values = _list_entries(matrix, max_count)
    counts = np.bincount(rows, minlength=row_count)
    if counts.max() > max_count:
        order = np.lexsort((values, rows))
        columns, values = columns[order], values[order]
    ranks = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    is_kept = ranks < max_count
    shape = (row_count, int(np.clip(counts.max(), 1, max_count)))
    neighbours, distances = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
    positions = (rows[is_kept], ranks[is_kept])
    neighbours[positions], distances[positions] = columns[is_kept], values[is_kept]
    return {"neighbours": neighbours, "distances": distances}


def _list_entries(matrix: Any, max_count: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the rows, in ascending order, the columns and the values of entries that include each row's nearest."""
    if is_sparse(matrix):
        values, columns, row_starts, _ = convert_to_csr(matrix)
        _validate_distances(values)
        return np.repeat(np.arange(matrix.shape[0]), np.diff(row_starts)), columns, values
    matrix = np.asarray(matrix)
    _validate_distances(matrix)
    max_distances = np.partition(matrix, max_count - 1, axis=1)[:, [max_count - 1]]
    dense_rows, dense_columns = np.nonzero(matrix <= max_distances)
    return dense_rows, dense_columns, matrix[dense_rows, dense_columns]


def _validate_distances(values: NDArray[Any]) -> None:
    if values.size and not (values.min() >= 0 and values.max() < np.inf):
        raise ValueError(f"precomputed distances must be finite and at least 0, got {values.min()} to {values.max()}")
