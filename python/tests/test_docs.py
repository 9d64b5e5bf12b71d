"""The examples in the documentation run unchanged."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


def test_cytometry_tutorial_prints_documented_output(read_code_blocks):
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shell = ["bash", "-ec", read_code_blocks("cytometry.md", "sh")]
    result = subprocess.run(shell, env=os.environ | path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for line in read_code_blocks("cytometry.md", "text").splitlines():
        assert line == "..." or line in result.stdout + result.stderr
    assert all(Path(name).exists() for name in ("map_donor1.fcs", "map_donor3.fcs", "map.png", "cd4.png"))


def test_scanpy_tutorial_prints_documented_output(read_code_blocks, capsys):
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", read_code_blocks("scanpy.md", "sh")], env=os.environ | path, check=True)
    variables = {}
    with pytest.warns(UserWarning, match="X_pca is missing"):
        exec(read_code_blocks("scanpy.md", "python"), variables)
    assert capsys.readouterr().out.split() == read_code_blocks("scanpy.md", "text").split()
    assert all(Path(name).exists() for name in ("markers.png", "heatmap.svg", "cells.html", "later.png"))
    later = variables["later"]
    is_plasma_cell = later.X[:, 4::5].toarray().mean(axis=1) > 1
    assert later.obs["novelty"][is_plasma_cell].min() > later.obs["novelty"][~is_plasma_cell].max()


def test_python_examples_run(read_code_blocks, cluster, run_command):
    run_command("demo -o demo")
    subprocess.run([sys.executable, "-c", read_code_blocks("python.md", "python")], check=True)
    assert Path("results/map.csv").exists() and Path("map.png").exists()


def test_generated_grpc_client_matches_command(read_code_blocks, cluster, run_command, table):
    np.savetxt("cells.csv", table, delimiter=",", header="a,b,c,d,e", comments="")
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    subprocess.run(["sh", "-ec", read_code_blocks("api.md", "sh")], env=environment, check=True)
    subprocess.run([sys.executable, "-c", read_code_blocks("api.md", "python")], env=environment, check=True)

    run_command("embed cells.csv -o local.csv --perplexity 20")
    assert Path("map.csv").read_bytes() == Path("local.csv").read_bytes()
