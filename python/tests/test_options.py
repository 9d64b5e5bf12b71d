"""Every flag is a typed, documented parameter, and its values are converted as on the command line."""

import inspect
import json
import re
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spotsne
from spotsne._flags import get_flags

COMMANDS = ["embed", "transform", "plot", "decode", "threshold", "explain", "cells", "fit", "inspect"]
# These only select what the program prints. `Client.submit` replaces --detach.
COMMAND_LINE_FLAGS = {"help", "log", "json", "detach"}
# `transform` shares the table flags of `embed`, and rejects those that its model fixes.
MODEL_FLAGS = {
    "columns",
    "exclude",
    "panel",
    "arcsinh",
    "metric",
    "normalise",
    "normalize",
    "no_normalise",
    "no_normalize",
}
PYTHON_PARAMETERS = {"verbose", "tiles", "codebook", "origins", "format"}


@pytest.fixture
def embed_csv(table):
    pd.DataFrame(table, columns=list("abcde")).to_csv("table.csv", index=False)

    def embed_csv(**parameters):
        spotsne.embed(Path("table.csv"), output=Path("map.npy"), **{"iterations": 4} | parameters)
        return np.load("map.npy")

    return embed_csv


def test_every_job_command_has_a_function(run_command):
    commands = re.findall(r"^  ([a-z]+) ", run_command("--help"), re.MULTILINE)
    job_commands = {name for name in commands if name != "help" and "dry_run" in get_flags(name)}
    assert job_commands - {"optsne", "demo"} == set(COMMANDS) - {"inspect"}


@pytest.mark.parametrize("command", COMMANDS)
def test_parameters_match_flags(command, run_command):
    function, flags = getattr(spotsne, command), get_flags(command)
    parameters = inspect.signature(function).parameters
    documented_flags = re.findall(r"^ {2,6}(?:-\w, )?--([a-z-]+)", run_command(f"{command} --help"), re.MULTILINE)
    expected = {name.replace("-", "_") for name in documented_flags} - COMMAND_LINE_FLAGS
    assert len(expected) > 10 and expected <= set(flags)
    omitted_flags = COMMAND_LINE_FLAGS | {"colours"} | (MODEL_FLAGS if command == "transform" else set())
    assert set(flags) - omitted_flags <= set(parameters) <= set(flags) | PYTHON_PARAMETERS
    for name, parameter in parameters.items():
        assert re.search(rf"^{name}\n    \S", function.__doc__, re.MULTILINE), name
        if name in flags and flags[name].value_type != "str" and not flags[name].is_list:
            types = typing.get_args(parameter.annotation) or [parameter.annotation]
            assert flags[name].value_type in [annotation.__name__ for annotation in types], name


@pytest.mark.parametrize("command", ["embed", "decode", "threshold", "cells", "fit"])
@pytest.mark.parametrize("value", [np.nan, np.float32("inf"), "nan"])
def test_non_finite_numbers_are_rejected(command, value):
    names = [name for name, flag in get_flags(command).items() if flag.value_type == "float"]
    arguments = {"embed": ["a"], "decode": ["a"], "threshold": ["a"]}.get(command, ["a", "b"])
    assert names
    for name in names:
        with pytest.raises(ValueError, match=f"{name} must be finite"):
            getattr(spotsne, command)(*arguments, output="out.csv", **{name: value})


def test_equivalent_values_match_command(embed_csv, run_command):
    run_command("embed table.csv -o expected.npy --iterations 4 --columns a,b,c --perplexity 10 --seed 3")
    for parameters in [
        {"columns": ["a", "b", "c"], "perplexity": 10, "seed": 3, "memory": 2**32, "no_compensate": True},
        {"columns": "a,b,c", "perplexity": "10", "seed": "3", "memory": "8G", "threads": "1"},
        {"columns": ("a,b", "c"), "perplexity": np.float32(10), "seed": np.int64(3), "drop_bad_rows": False},
        {"columns": np.array(["a", "b", "c"]), "perplexity": 10.0, "seed": 3, "no_normalize": np.True_},
        {"exclude": [4, 5], "perplexity": 10, "seed": 3, "arcsinh": False},
    ]:
        assert np.array_equal(embed_csv(**parameters), np.load("expected.npy")), parameters


def test_false_selects_the_negated_flag():
    counts = np.random.default_rng(0).poisson(3, (100, 8))
    spotsne.cells(
        {"Gene": np.repeat(np.tile(list("abcdefgh"), 100), counts.ravel())}
        | {"y": np.zeros(counts.sum()), "x": np.repeat(np.arange(100), counts.sum(axis=1))},
        np.arange(1, 101)[None],
        output="cells.csv",
    )
    embeddings = []
    for parameters in ({"normalise": False}, {"no_normalise": True}, {}):
        spotsne.embed("cells.csv", output="map.npy", iterations=4, **parameters)
        embeddings.append(np.load("map.npy"))
    assert np.array_equal(embeddings[0], embeddings[1]) and not np.array_equal(embeddings[0], embeddings[2])


def test_labels_and_init_accept_arrays(table, groups):
    labels = pd.Series(np.array(["T", "B", "NK"])[groups])
    spotsne.embed(table[:100], table[100:], output="map.csv", labels=labels, start=table[:, :2], iterations=0)
    result = pd.read_csv("map.csv")
    assert any(column.tolist() == labels.tolist() for _, column in result.items())
    assert np.corrcoef(result["tsne1"], table[:, 0])[0, 1] > 0.999


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"iterations": 2.5}, "iterations must be of type int, got 2.5"),
        ({"perplexity": True}, "perplexity must be of type float, got True"),
        ({"drop_bad_rows": "no"}, "drop_bad_rows must be of type bool"),
        ({"sample": -1}, "`sample`"),
        ({"seed": 2**200}, "invalid option"),
        ({"metric": "manhattan"}, "`metric`.*euclidean"),
        ({"threads": 0}, r"threads must be in \[1, "),
        ({"memory": "lots"}, "`memory`"),
        ({"address": "127.0.0.1:1"}, "address requires cluster"),
        ({"label": "a", "labels": "labels.txt"}, "label.* cannot both be set"),
        ({"cluster": "cluster.toml", "workers": 2}, "cluster and workers cannot both be set"),
        ({"init": "a.npy", "start": "b.npy"}, "init and its alias"),
    ],
)
def test_invalid_values_raise_value_error(embed_csv, parameters, message):
    with pytest.raises(ValueError, match=message):
        embed_csv(**parameters)


def test_inspect_matches_command(table, run_command):
    pd.DataFrame(table, columns=list("abcde")).to_csv("table.csv", index=False)
    np.save("image.npy", np.zeros((2, 3, 4), np.uint16))
    lines = run_command("inspect image.npy table.csv --exclude b --json").splitlines()
    expected = dict(zip(["image.npy", "table.csv"], map(json.loads, lines), strict=True))
    assert spotsne.inspect("image.npy", Path("table.csv"), exclude="b") == expected
    assert expected["table.csv"]["rows"] == 300 and expected["image.npy"]["shape"] == [2, 3, 4]
