"""The definitions of each command's flags, which are the single source of parameter types and descriptions."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from spotsne import _native

Function = TypeVar("Function", bound=Callable[..., object])

COMMON_DESCRIPTIONS = {
    "dry_run": "Stop once memory and disk are estimated, with no results; a returned report has the `estimate`",
    "verbose": "True shows progress and notes, and False nothing. By default, progress needs a terminal or notebook",
}


@dataclass(frozen=True)
class Flag:
    """A flag or positional argument. Names have `_` for `-`."""

    name: str
    aliases: list[str]
    help: str
    value_type: Literal["bool", "int", "float", "str"]
    is_list: bool
    is_positional: bool
    is_run_parameter: bool
    conflicts: list[str]


@functools.cache
def get_flags(command: str) -> dict[str, Flag]:
    """Return the flags of `command` by name and by alias."""
    flags = [Flag(**fields) for fields in _native.describe_flags(command)]
    return {keyword: flag for flag in flags for keyword in (flag.name, *flag.aliases)}


def document_parameters(command: str, **descriptions: str) -> Callable[[Function], Function]:
    """Append a section on every parameter to a docstring: its entry in `descriptions`, or else its flag's help."""

    def describe_parameter(name: str) -> str:
        if description := (COMMON_DESCRIPTIONS | descriptions).get(name):
            return description
        flag = get_flags(command)[name]
        if name != flag.name:
            return f"An alias of `{flag.name}`"
        return re.sub(r"--([a-z-]+)", lambda match: f"`{match[1].replace('-', '_')}`", flag.help)

    def decorate_function(function: Function) -> Function:
        lines = [inspect.getdoc(function) or "", "", "Parameters", "----------"]
        for name in inspect.signature(function).parameters:
            lines += [name, textwrap.indent(textwrap.fill(describe_parameter(name), 100), "    ")]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate_function
