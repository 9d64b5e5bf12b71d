"""Converts between arrays and the CSV tables of spots and cells."""

import csv
import io
import re
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

# The jobs prefix an apostrophe to text that a spreadsheet would evaluate as a formula.
FORMULA_ESCAPE = re.compile(r"^'(?=[=+\-@\t\r])")


def read_spots(file: BinaryIO) -> NDArray[np.void]:
    with io.TextIOWrapper(file, "utf-8") as text:
        dtypes = {"Gene": "O", "tile": "i8"}
        spots = _read_rows(text, [(name, dtypes.get(name, "f8")) for name in next(csv.reader(text))])
    unescaped_names = {name: FORMULA_ESCAPE.sub("", name) for name in set(spots["Gene"])}
    spots["Gene"] = [unescaped_names[name] for name in spots["Gene"]]
    return spots


def read_cells(file: BinaryIO) -> tuple[NDArray[np.void], list[str], NDArray[np.uint32]]:
    """Return the columns up to `spots`, the gene names, and the counts of shape (cells, genes)."""
    with io.TextIOWrapper(file, "utf-8") as text:
        header = next(csv.reader(text))
        gene_start = header.index("spots") + 1
        dtypes = {"cell": "u8", "area": "i8", "spots": "i8"}
        cell_dtype = [(name, dtypes.get(name, "f8")) for name in header[:gene_start]]
        gene_names = [FORMULA_ESCAPE.sub("", name) for name in header[gene_start:]]
        rows = _read_rows(text, [("cell", cell_dtype), ("counts", "u4", (len(gene_names),))])
    return np.ascontiguousarray(rows["cell"]), gene_names, np.ascontiguousarray(rows["counts"])


def _read_rows(text: io.TextIOWrapper, fields: list[Any]) -> NDArray[np.void]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "loadtxt: input contained no data")
        return np.loadtxt(text, np.dtype(fields), delimiter=",", quotechar='"', comments=None, ndmin=1)


def encode_table(table: Any) -> bytes:
    """Format a structured array, a data frame or a mapping of columns as CSV. NaN becomes an empty field."""
    names = table.dtype.names if isinstance(table, np.ndarray) else getattr(table, "columns", table)
    if names is None or isinstance(table, list | tuple):
        raise ValueError(f"expected a structured array, a data frame or a mapping of columns, got {type(table)}")
    columns = [[value if value == value else None for value in np.asarray(table[name]).tolist()] for name in names]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(names)
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue().encode()
