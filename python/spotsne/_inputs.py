"""Encodes in-memory data as the contents of a file. The copy isolates a job from changes by other threads."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spotsne import _native
from spotsne._sparse import convert_to_csr, is_sparse

COLUMN_DTYPES = {"f": np.float64, "i": np.int64, "u": np.uint64, "b": np.bool_}


class Column(NamedTuple):
    """`nulls` is empty if the column has no null."""

    name: str
    values: NDArray[Any] | list[str]
    nulls: NDArray[np.bool_]
    is_categorical: bool


def is_anndata(data: object) -> bool:
    return hasattr(data, "obsm")


def has_column_names(data: object) -> bool:
    """Whether it is a pandas or Polars data frame with names; pandas' default labels are integers."""
    return any(isinstance(name, str) for name in getattr(data, "columns", ()))


def encode_input(data: Any) -> tuple[str, bytes]:
    """Return the extension and the contents of a table file."""
    if is_anndata(data):
        return ".h5ad", _encode_anndata(data)
    if is_sparse(data):
        return ".h5ad", _native.encode_h5ad(convert_to_csr(data))
    if has_column_names(data):
        return ".parquet", _encode_frame(data)
    return ".npy", encode_array(data)


def encode_array(values: Any) -> bytes:
    # NumPy would index an AnnData object recursively, for minutes, before it fails.
    if is_anndata(values) or is_sparse(values):
        raise TypeError(f"expected a dense array, got {type(values).__name__}")
    array = np.asarray(values)
    if array.dtype == object and any(isinstance(value, str) for value in array.flat):
        is_null = _find_nulls(values) if hasattr(values, "to_numpy") else (array == None) | (array != array)  # noqa: E711
        array = np.where(is_null, "", array).astype(str)
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def drop_unused_elements(adata: Any) -> Any:
    """Return an AnnData object with only the matrices from which a job selects its default, without copying them."""
    import anndata

    params = adata.uns.get("neighbors", {}).get("params", {})
    params = {name: params[name] for name in ("use_rep", "n_pcs") if params.get(name) is not None}
    obsm = {key: adata.obsm[key] for key in ("X_pca", params.get("use_rep")) if key in adata.obsm}
    if "X_pca" in obsm and params.get("use_rep") != "X":
        elements = {"obs": adata.obs[[]]}
    else:
        elements = {"X": adata.to_memory().X if adata.isbacked else adata.X, "obs": adata.obs[[]], "var": adata.var[[]]}
    return anndata.AnnData(**elements, obsm=obsm, uns={"neighbors": {"params": params}})


def _encode_anndata(adata: Any) -> bytes:
    import anndata
    import h5py

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file, anndata.settings.override(allow_write_nullable_strings=True):
        anndata.io.write_elem(file, "/", adata.to_memory() if adata.isbacked else adata)
    return buffer.getvalue()


def _encode_frame(frame: Any) -> bytes:
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"the data frame has several columns named {duplicate!r}")
    columns = [_convert_series(name, frame[label]) for name, label in zip(names, frame.columns, strict=True)]
    index = getattr(frame, "index", None)
    if index is not None and not np.array_equal(index, np.arange(len(frame))):
        name = "index" if index.name is None else str(index.name)
        if name not in names:
            # As text, an index is copied to the output and never embedded.
            columns.insert(0, Column(name, [str(label) for label in index], np.empty(0, bool), False))
    return _native.encode_parquet(columns, len(frame))


def _convert_series(name: str, series: Any) -> Column:
    values, nulls = series.to_numpy(), _find_nulls(series)
    if values.dtype.kind not in COLUMN_DTYPES:
        values = values.astype(str).tolist()
    elif values.dtype != np.float32:
        values = values.astype(COLUMN_DTYPES[values.dtype.kind], copy=False)
    is_categorical = str(series.dtype).lower().startswith(("categor", "enum"))
    return Column(name, values, nulls if nulls.any() else nulls[:0], is_categorical)


def _find_nulls(series: Any) -> NDArray[np.bool_]:
    return np.asarray(series.isna() if hasattr(series, "isna") else series.is_null())
