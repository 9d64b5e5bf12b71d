"""Describes tiles that are arrays as an experiment, whose files are all in memory."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from spotsne._csv import encode_table
from spotsne._inputs import encode_array
from spotsne._options import Options, is_path

MANIFEST_PATH = "<experiment>.toml"
CODEBOOK_PATH = "<codebook>.csv"

PARAMETER_DESCRIPTIONS = {
    "tiles": "The path of an experiment.toml; or an array of shape (rounds, channels, y, x), or a list of them",
    "codebook": "For arrays: a file, or each gene's code, as letters or as the channel of each round",
    "origins": "For arrays: the position of each tile's first pixel, as [y, x] or [y, x, z]",
    "experiment": 'For arrays: other keys of experiment.toml, such as {"axes": "rczyx", "bases": "ACGT"}',
    "gene_efficiency": "Efficiencies of shape (genes, rounds) in the codebook's order, as an array or a .npy file",
}


def create_experiment_options(command: str, arguments: Mapping[str, Any]) -> Options:
    """Convert the arguments of `decode` or `explain`."""
    arguments = dict(arguments)
    tiles, codebook, origins, settings = map(arguments.pop, ("tiles", "codebook", "origins", "experiment"))
    if is_path(tiles):
        if codebook is not None or origins is not None or settings is not None:
            raise ValueError("codebook, origins and experiment must be None if tiles is an experiment.toml")
        return Options(command, arguments | {"experiment": tiles})
    options = Options(command, arguments | {"experiment": MANIFEST_PATH})
    tile_list = [tiles] if isinstance(tiles, np.ndarray) else tiles
    options.memory_inputs |= _encode_experiment(tile_list, codebook, origins, settings or {})
    return options


def _encode_experiment(tiles: Any, codebook: Any, origins: Any, settings: Mapping[str, object]) -> dict[str, bytes]:
    if codebook is None:
        raise ValueError("codebook is required if tiles are arrays")
    positions = np.zeros((1, 2)) if origins is None else np.atleast_2d(np.asarray(origins, float))
    if len(positions) != len(tiles):
        raise ValueError(f"origins must have one position for each of the {len(tiles)} tiles, got {origins!r}")
    files = {}
    if isinstance(codebook, Mapping):
        codes = ["".join(map(str, code)) for code in codebook.values()]
        files[CODEBOOK_PATH] = encode_table({"gene": list(codebook), "code": codes})
    keys = {"codebook": CODEBOOK_PATH if files else os.path.abspath(codebook), "axes": "rcyx", **settings}
    # JSON's strings, numbers, booleans and lists are also valid TOML.
    lines = [f"{json.dumps(key)} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    for index, (tile, origin) in enumerate(zip(tiles, positions, strict=True)):
        path = f"<tile{index}>.npy"
        files[path] = encode_array(tile)
        lines += ["[[tiles]]", f'path = "{path}"', f"origin = {origin.tolist()}"]
    return files | {MANIFEST_PATH: "\n".join(lines).encode()}
