"""The type aliases of the public signatures."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike, NDArray


class Table(Protocol):
    """A structured array, a data frame or a mapping of columns."""

    def __getitem__(self, name: str, /) -> Any: ...


File: TypeAlias = str | os.PathLike[str]
Sheet: TypeAlias = File | Table
# `Table` also covers sparse matrices and AnnData objects.
Data: TypeAlias = File | ArrayLike | Table
# A string is split at commas.
Columns: TypeAlias = str | int | Sequence[str | int]
Coordinates: TypeAlias = str | Sequence[float] | NDArray[Any]
Tiles: TypeAlias = File | NDArray[Any] | Sequence[ArrayLike]
Codebook: TypeAlias = File | Mapping[str, str | Sequence[int]]
# The contents of run.json.
Report: TypeAlias = dict[str, Any]
