"""Converts Python arguments to the typed options of a command."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from spotsne._csv import encode_table
from spotsne._flags import Flag, get_flags
from spotsne._inputs import encode_array, encode_input

SILENT, NOTES, PROGRESS = range(3)
# These flags take a small table in text, whose header names its columns.
SHEET_FLAGS = ("metadata", "panel", "spillover")


def resolve_verbosity(verbose: object) -> int:
    """By default, notes are shown everywhere, and progress on a terminal and in a notebook."""
    if verbose is None:
        return PROGRESS if os.isatty(2) or "ipykernel" in sys.modules else NOTES
    return PROGRESS if verbose else SILENT


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def convert_number(name: str, value: object, value_type: str) -> int | float:
    """Convert through text, which accepts NumPy scalars and numeric strings, and never truncates a fraction."""
    try:
        number = int(f"{value}") if value_type == "int" else float(f"{value}")
    except ValueError:
        raise ValueError(f"{name} must be of type {value_type}, got {value!r}") from None
    # The options have no NaN or infinity: either would select the default.
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {value}")
    return number


def split_list(value: Any) -> list[Any]:
    """Return the items of a scalar or an iterable, with each string split at commas."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [part for item in items for part in (item.split(",") if isinstance(item, str) else [item])]


class Options:
    """The converted arguments of a command. An argument that is None selects the default.

    `values` holds the job's options, and `run_parameters` those that select where and how it runs. `memory_inputs`
    holds the contents of each input that is not a file, under the path that `values` gives for it.
    """

    def __init__(self, command: str, arguments: Mapping[str, Any]) -> None:
        self.command = command
        self.values: dict[str, Any] = {}
        self.run_parameters: dict[str, Any] = {}
        self.memory_inputs: dict[str, bytes] = {}
        selected = self._select_arguments({name: value for name, value in arguments.items() if name != "verbose"})
        for name, value in selected.items():
            flag = get_flags(command)[name]
            (self.run_parameters if flag.is_run_parameter else self.values)[name] = self._convert_value(flag, value)
        max_verbosity = NOTES if self.run_parameters.get("quiet") else PROGRESS
        self.verbosity = min(resolve_verbosity(arguments.get("verbose")), max_verbosity)

    def _select_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that are set, by their flags' names. Reject unknown and conflicting ones."""
        flags, selected = get_flags(self.command), {}
        for keyword, value in arguments.items():
            flag = flags.get(keyword.replace("-", "_"))
            if flag is None:
                flag_name = "--" + keyword.replace("_", "-")
                raise ValueError(f"unknown option `{keyword}`: `spotsne {self.command}` has no flag {flag_name}")
            # False is a value only for a switch with a `no_` form, whose default depends on the input.
            if value is None or (value is False and f"no_{flag.name}" not in flags):
                continue
            if flag.name in selected:
                raise ValueError(f"{flag.name} and its alias cannot both be set")
            selected[flag.name] = value
        for name, value in selected.items():
            for other in flags[name].conflicts:
                if other in selected and value is not False:
                    raise ValueError(f"{name} and {other} cannot both be set")
        return selected

    def _convert_value(self, flag: Flag, value: Any) -> Any:
        if flag.name == "source" and not isinstance(value, list | tuple):
            value = [value]
        if flag.is_list and (flag.is_positional or flag.name == "source"):
            stem = "source" if flag.name == "source" else "X"
            names = [stem] if len(value) == 1 else [f"{stem}{index}" for index in range(len(value))]
            return [self._convert_input(name, item, encode_input) for name, item in zip(names, value, strict=True)]
        if flag.name == "filter":
            # A condition may contain commas.
            return [value] if isinstance(value, str) else list(value)
        if flag.is_list:
            return [self._convert_scalar(flag, item) for item in split_list(value)]
        if flag.name == "at":
            coordinates = [convert_number("at", item, "float") for item in split_list(value)]
            if len(coordinates) not in (2, 3):
                raise ValueError(f"at must have 2 values (y, x) or 3 (y, x, z), got {len(coordinates)}")
            return dict(zip("yxz", coordinates, strict=False))
        if flag.name == "params" and isinstance(value, Mapping):
            return Options(self.command, value).values
        if flag.name == "memory":
            return f"{value}"
        if flag.name in SHEET_FLAGS:
            return self._convert_input(flag.name, value, lambda sheet: (".csv", encode_table(sheet)))
        if flag.name == "model" and isinstance(value, bytes):
            return self._convert_input(flag.name, value, lambda model: ("", model))
        if flag.value_type == "str" and np.ndim(value) > 0:
            return self._convert_input(flag.name, value, lambda array: (".npy", encode_array(array)))
        return self._convert_scalar(flag, value)

    def _convert_input(self, name: str, data: Any, encode: Callable[[Any], tuple[str, bytes]]) -> str:
        """`encode` returns a file's extension and contents."""
        if is_path(data):
            return os.fsdecode(data)
        extension, content = encode(data)
        path = f"<{name}>{extension}"
        self.memory_inputs[path] = content
        return path

    @staticmethod
    def _convert_scalar(flag: Flag, value: Any) -> object:
        if isinstance(value, bool | np.bool_) != (flag.value_type == "bool"):
            raise ValueError(f"{flag.name} must be of type {flag.value_type}, got {value!r}")
        if flag.value_type == "bool":
            return bool(value)
        if flag.value_type == "str":
            return os.fsdecode(value) if is_path(value) else f"{value}"
        return convert_number(flag.name, value, flag.value_type)
