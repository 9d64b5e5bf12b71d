"""Decodes in situ sequencing tiles and embeds tables with opt-SNE, on a laptop or a cluster."""

import importlib
from typing import TYPE_CHECKING

from spotsne._native import __version__

if TYPE_CHECKING:
    from spotsne import tl
    from spotsne._cells import CellCounts, cells
    from spotsne._client import Client, JobStatus
    from spotsne._decoding import Decoded, Explained, Fitted, Thresholded, decode, explain, fit, threshold
    from spotsne._multicore import MulticoreTSNE
    from spotsne._plot import Figure, plot
    from spotsne._tables import embed, inspect
    from spotsne._transform import Transformed, transform
    from spotsne._tsne import TSNE, Reading
else:
    # Imports are lazy, because the command and its workers import this package and need no NumPy or scikit-learn.
    def __getattr__(name: str) -> object:
        if name == "tl":
            return importlib.import_module("spotsne.tl")
        modules = ("_tables", "_transform", "_plot", "_client", "_decoding", "_cells", "_tsne", "_multicore")
        for module in modules if name in __all__ else ():
            if value := getattr(importlib.import_module(f"spotsne.{module}"), name, None):
                return value
        raise AttributeError(f"module 'spotsne' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "TSNE",
    "CellCounts",
    "Client",
    "Decoded",
    "Explained",
    "Figure",
    "Fitted",
    "JobStatus",
    "MulticoreTSNE",
    "Reading",
    "Thresholded",
    "Transformed",
    "__version__",
    "cells",
    "decode",
    "embed",
    "explain",
    "fit",
    "inspect",
    "plot",
    "threshold",
    "tl",
    "transform",
]
