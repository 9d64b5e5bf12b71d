"""Sparse matrices: their conversion for the native module, and their reduction by PCA."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spotsne import _native

# As `spotsne embed` does for a dense table.
MAX_UNREDUCED_COLUMN_COUNT = 256
COMPONENT_COUNT = 128
SAMPLE_ROW_COUNT = 16_384


class CsrMatrix(NamedTuple):
    data: NDArray[np.float32]
    indices: NDArray[np.int32]
    indptr: NDArray[np.int64]
    shape: tuple[int, int]


def is_sparse(data: object) -> bool:
    return hasattr(data, "tocsr")


def convert_to_csr(matrix: Any) -> CsrMatrix:
    """Sorting and merging the entries makes every sum independent of the order in which they are stored."""
    if matrix.ndim != 2 or matrix.shape[1] >= 2**31:
        raise ValueError(f"a sparse matrix must have 2 dimensions and under 2**31 columns, got shape {matrix.shape}")
    csr = matrix.tocsr()
    csr.check_format(full_check=True)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return CsrMatrix(
        np.ascontiguousarray(csr.data, np.float32),
        np.ascontiguousarray(csr.indices, np.int32),
        np.ascontiguousarray(csr.indptr, np.int64),
        csr.shape,
    )


@dataclass(frozen=True)
class SparseProjection:
    """The principal axes of a sparse matrix. With `has_unit_rows`, each row is first scaled to length 1."""

    axes: NDArray[np.float32]
    has_unit_rows: bool

    @classmethod
    def fit_axes(cls, matrix: Any, has_unit_rows: bool, thread_count: int | None) -> "SparseProjection":
        row_count = matrix.shape[0]
        if row_count > SAMPLE_ROW_COUNT:
            matrix = matrix[np.arange(SAMPLE_ROW_COUNT) * row_count // SAMPLE_ROW_COUNT]
        sample = _prepare_rows(matrix, has_unit_rows)
        count = min(COMPONENT_COUNT, row_count)
        axes = _native.fit_sparse_axes(convert_to_csr(sample), convert_to_csr(sample.T), count, thread_count or 0)
        return cls(axes, has_unit_rows)

    def project_rows(self, matrix: Any, thread_count: int | None) -> NDArray[np.float32]:
        csr = convert_to_csr(_prepare_rows(matrix, self.has_unit_rows))
        return _native.project_sparse_rows(csr, self.axes, thread_count or 0).reshape(csr.shape[0], -1)


def _prepare_rows(matrix: Any, has_unit_rows: bool) -> Any:
    from scipy.sparse import csr_array
    from sklearn.preprocessing import normalize
    from sklearn.utils import assert_all_finite

    csr = csr_array(matrix)
    assert_all_finite(csr, input_name="X")
    if not has_unit_rows:
        return csr
    data, indices, indptr, shape = convert_to_csr(csr)
    return normalize(csr_array((data, indices, indptr), shape))
