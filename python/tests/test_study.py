"""Clusters, models, study designs and figures match the command line's."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spotsne

MARKERS = ["CD3", "CD4", "CD8", "CD19", "CD56"]


def test_estimator_and_transform_match_commands(table, run_command):
    np.save("reference.npy", table[:240])
    np.save("later.npy", table[240:])
    run_command("embed reference.npy -o map.npy --leiden --resolution 0.3 --save-model model.spotsne")
    run_command("transform model.spotsne later.npy -o new.npy")
    estimator = pickle.loads(pickle.dumps(spotsne.TSNE(leiden=True, resolution=0.3).fit(table[:240])))
    assert np.array_equal(estimator.labels_, np.load("map.leiden.npy")) and set(estimator.labels_) == {0, 1, 2}
    assert np.array_equal(estimator.transform(table[240:]), np.load("new.npy"))
    for result in (
        estimator.transform_rows(table[240:]),
        spotsne.transform("model.spotsne", table[240:]),
        spotsne.transform(estimator.model_, "later.npy"),
    ):
        assert np.array_equal(result.embedding, np.load("new.npy"))
        assert np.array_equal(result.leiden, np.load("new.leiden.npy"))
        assert np.array_equal(result.novelty, np.load("new.novelty.npy"))
    with pytest.raises(ValueError, match="sample requires output"):
        spotsne.transform("model.spotsne", "later.npy", sample=10)
    spotsne.transform("model.spotsne", "later.npy", output="written.npy")
    assert Path("written.npy").read_bytes() == Path("new.npy").read_bytes()


def test_sheets_in_memory_match_their_files(table, run_command):
    for name, rows in {"a.csv": table[:100], "b.csv": table[100:200], "c.csv": table[200:]}.items():
        pd.DataFrame(rows, columns=MARKERS).to_csv(name, index=False)
    sheets = {
        "metadata": {"file_name": ["c.csv", "b.csv", "a.csv"], "condition": ["x", "y", "z"]},
        "panel": pd.DataFrame({"fcs_colname": MARKERS, "antigen": MARKERS, "marker_class": ["type"] * 4 + ["none"]}),
    }
    for name, sheet in sheets.items():
        pd.DataFrame(sheet).to_csv(f"{name}.csv", index=False)
    flags = "--metadata metadata.csv --panel panel.csv --filter condition=x,z"
    run_command(f"embed a.csv b.csv c.csv -o expected.csv --iterations 4 {flags}")
    spotsne.embed("a.csv", "b.csv", "c.csv", output="map.csv", iterations=4, filter="condition=x,z", **sheets)
    assert Path("map.csv").read_bytes() == Path("expected.csv").read_bytes()
    assert list(pd.read_csv("map.csv")["condition"]) == ["z"] * 100 + ["x"] * 100


def test_plot_of_tables_in_memory_matches_command(table, run_command):
    frame = pd.DataFrame(table, columns=MARKERS)
    frame.to_parquet("source.parquet")
    np.save("map.npy", table[:, :2])
    run_command("plot map.npy --source source.parquet --colour-by CD3,CD8 --size 200 -o expected.png")
    figure = spotsne.plot(table[:, :2], source=frame, color_by=["CD3", "CD8"], size=200)
    assert figure.content == figure._repr_png_() == Path("expected.png").read_bytes()
    written = spotsne.plot("map.npy", source=["source.parquet"], colour_by="CD3", output="plot.svg")
    assert written._repr_svg_() == Path("plot.svg").read_text() and written._repr_png_() is None
    assert spotsne.plot("map.npy", format="html")._repr_html_().count("<") == 2
    with pytest.raises(ValueError, match="output and format"):
        spotsne.plot("map.npy", output="plot.png", format="svg")
