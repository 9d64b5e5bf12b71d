"""Round trips through the reference library of each table format."""

import json
from decimal import Decimal

import anndata
import flowio
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import spotsne

NAMES = ["CD3", "CD4", "CD8", "CD19", "GFP/FITC-A"]


def compute_embedding(*inputs, **flags):
    spotsne.embed(*inputs, output="expected.npy", iterations=4, **flags)
    return np.load("expected.npy")


def write_fcs(path, values, names=NAMES, **keywords):
    with open(path, "wb") as file:
        flowio.create_fcs(file, values.ravel().tolist(), names, metadata_dict=keywords)


def read_events(path):
    return flowio.FlowData(path).as_array(preprocess=False)


@pytest.mark.parametrize("padding", [*range(380, 460, 8), *range(9380, 9460, 8)])
def test_fcs_copy_keeps_values_and_keywords_for_any_text_segment_length(table, padding):
    write_fcs("in.fcs", table[:20], note="x" * padding, cyt="a|b")
    spotsne.embed("in.fcs", output="out.fcs", iterations=4)
    assert np.array_equal(read_events("out.fcs"), np.hstack([table[:20], compute_embedding("in.fcs")]))
    before, after = flowio.FlowData("in.fcs"), flowio.FlowData("out.fcs")
    assert after.pnn_labels == [*NAMES, "tsne1", "tsne2"]
    assert (after.text["cyt"], after.text["p1r"]) == ("a|b", before.text["p1r"])
    assert after.text["note"] == before.text["note"]


def test_source_row_indexes_each_sampled_event(table):
    write_fcs("a.fcs", table[:100])
    write_fcs("b.fcs", table[100:, ::-1], NAMES[::-1])
    spotsne.embed("a.fcs", "b.fcs", output="map.fcs", sample=80, iterations=4)
    copies = [read_events("map_a.fcs"), read_events("map_b.fcs")]
    for copy, source in zip(copies, ["a.fcs", "b.fcs"], strict=True):
        assert len(copy) == 40 and np.array_equal(copy[:, :5], read_events(source)[copy[:, 7].astype(int)])
    assert np.array_equal(np.vstack(copies)[:, 5:7], compute_embedding("a.fcs", "b.fcs", sample=80))


def test_fcs_data_may_end_past_byte_99_999_999():
    values = np.random.default_rng(0).random((6400, 4000), np.float32)
    spotsne.embed(values, output="wide.fcs", iterations=0, perplexity=2, components=1)
    spotsne.embed("wide.fcs", output="copy.fcs", iterations=0, perplexity=2, columns="1")
    copy = flowio.FlowData("copy.fcs")
    assert int(copy.text["enddata"]) > 99_999_999 and copy.header["data_stop"] == 0
    assert np.array_equal(np.frombuffer(copy.events, np.float32).reshape(6400, -1)[:, :4000], values)


@pytest.fixture
def cells(table, groups):
    obs = pd.DataFrame(index=[f"cell{row}" for row in range(300)])
    obs["kind"] = pd.Categorical(np.array(["T", "B", None])[groups])
    obs["depth"] = pd.array([None, *range(299)], "Int64")
    obs["good"] = groups > 0
    data = anndata.AnnData(np.maximum(table, 0), obs=obs, var=pd.DataFrame(index=list("abcde")))
    data.layers["counts"] = scipy.sparse.csc_matrix(np.round(data.X))
    data.uns["notes"] = {"by": "a test", "values": np.arange(3)}
    data.obsp["graph"] = scipy.sparse.eye(300, format="csr")
    data.raw = data
    return data


@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_every_h5ad_matrix_is_read(cells, layout, compression):
    dense, counts = cells.X, cells.layers["counts"].toarray()
    cells.X = layout(dense)
    cells.write_h5ad("in.h5ad", compression=compression)
    assert np.array_equal(compute_embedding("in.h5ad"), compute_embedding(dense))
    assert np.array_equal(compute_embedding("in.h5ad", matrix="raw"), compute_embedding(dense))
    assert np.array_equal(compute_embedding("in.h5ad", matrix="counts"), compute_embedding(counts, normalise=True))
    cells.obsm["X_pca"] = dense[:, :2].astype(np.float64)
    cells.write_h5ad("in.h5ad", compression=compression)
    assert np.array_equal(compute_embedding("in.h5ad"), compute_embedding(dense[:, :2]))


def read_hdf5_items(path):
    items = {}

    def record_item(name, item):
        items[name] = (repr(sorted(item.attrs.items())), item[()].__repr__() if isinstance(item, h5py.Dataset) else "")

    with h5py.File(path) as file:
        record_item("/", file)
        file.visititems(record_item)
    return items


def test_h5ad_copy_differs_only_by_the_embedding(cells):
    cells.write_h5ad("in.h5ad")
    spotsne.embed("in.h5ad", output="out.h5ad", iterations=4)
    assert np.array_equal(anndata.read_h5ad("out.h5ad").obsm["X_tsne"], compute_embedding("in.h5ad"))
    after = read_hdf5_items("out.h5ad")
    del after["obsm/X_tsne"]
    assert after == read_hdf5_items("in.h5ad")

    spotsne.embed("out.h5ad", output="again.h5ad", iterations=4, sample=50)
    spotsne.embed("out.h5ad", output="again.csv", iterations=4, sample=50, keep=["kind", "depth", "good"])
    sampled, table = anndata.read_h5ad("again.h5ad"), pd.read_csv("again.csv", index_col="index")
    assert np.isfinite(sampled.obsm["X_tsne"]).sum() == 100
    assert np.array_equal(sampled[table.index].obsm["X_tsne"], table[["tsne1", "tsne2"]].astype(np.float32))
    for column in ("kind", "depth", "good"):
        assert table[column].dropna().to_dict() == cells.obs.loc[table.index, column].dropna().to_dict()


def test_ids_and_labels_keep_their_types_in_new_files(table, groups):
    frame = pd.DataFrame(table, columns=NAMES, index=[f"{row:04}x" for row in range(300)])
    frame = frame.assign(cluster=groups, kind=np.array(["T", "=B", "é"])[groups])
    frame.to_csv("in.csv")
    for name in ("out.h5ad", "out.parquet"):
        spotsne.embed("in.csv", output=name, iterations=4)
    data, columns = anndata.read_h5ad("out.h5ad"), pq.read_table("out.parquet").to_pandas().set_index("index")
    assert np.array_equal(data.X, table) and list(data.var_names) == NAMES
    assert np.array_equal(data.obsm["X_tsne"], compute_embedding(table))
    assert np.array_equal(columns[["tsne1", "tsne2"]], compute_embedding(table))
    for metadata in (data.obs, columns):
        assert metadata[["cluster", "kind"]].to_dict() == frame[["cluster", "kind"]].to_dict()


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip"])
def test_parquet_of_any_number_type_is_read(table, compression, run_command):
    values = np.round(np.abs(table) * 4).astype(np.float64)
    data_types = [pa.float16(), pa.float64(), pa.int8(), pa.uint64()]
    columns = {name: pa.array(values[:, index]).cast(data_types[index]) for index, name in enumerate("abcd")}
    columns["e"] = pa.array([Decimal(value) for value in values[:, 4]], pa.decimal128(9, 2))
    columns["cell_id"] = pa.array(2**60 + np.arange(300))
    columns["when"] = pa.array(np.arange(300), pa.timestamp("s"))
    pq.write_table(pa.table(columns), "in.parquet", compression=compression, row_group_size=70)
    assert np.array_equal(compute_embedding("in.parquet"), compute_embedding(values))
    spotsne.embed("in.parquet", output="out.parquet", iterations=0)
    assert pq.read_table("out.parquet")["cell_id"].to_pylist() == columns["cell_id"].to_pylist()

    columns["b"] = pa.array(values[:, 1], mask=np.arange(300) == 200)
    pq.write_table(pa.table(columns), "in.parquet", compression=compression, row_group_size=70)
    with pytest.raises(ValueError, match='row 200 .*column "b"'):
        compute_embedding("in.parquet")
    assert json.loads(run_command("inspect in.parquet --json --drop-bad-rows"))["rows"] == 299


def test_cells_h5ad_matches_csv(run_command):
    random = np.random.default_rng(0)
    np.save("labels.npy", np.arange(1, 41, dtype=np.uint16).reshape(5, 8).repeat(10, 0).repeat(10, 1))
    spots = {"Gene": random.choice(list("ABCD"), 900), "y": random.random(900) * 49, "x": random.random(900) * 79}
    pd.DataFrame(spots).to_csv("spots.csv", index=False)
    for name in ("cells.csv", "cells.h5ad"):
        run_command(f"cells spots.csv --labels labels.npy -o {name}")
    data, table = anndata.read_h5ad("cells.h5ad"), pd.read_csv("cells.csv", index_col="cell")
    assert np.array_equal(data.X.toarray(), table[data.var_names]) and data.X.sum() == 900
    assert np.array_equal(data.obs, table[["y", "x", "area", "spots"]])
    assert np.array_equal(data.obsm["spatial"], table[["x", "y"]]) and list(data.obs_names.astype(int)) == list(
        table.index
    )
    assert np.array_equal(compute_embedding("cells.h5ad"), compute_embedding("cells.csv"))


@pytest.mark.parametrize("name", ["table.parquet", "table.h5ad"])
def test_corrupt_file_is_read_or_rejected_without_panic(table, name, capfd):
    pq.write_table(pa.table(dict(zip(NAMES, table[:40].round().T, strict=True))), "table.parquet", compression="none")
    anndata.AnnData(table[:40]).write_h5ad("table.h5ad")
    original, random, rejection_count = np.fromfile(name, np.uint8), np.random.default_rng(1), 0
    for _ in range(150):
        corrupt = original.copy()
        corrupt[random.choice(np.flatnonzero(original), 2)] = random.choice([0, 0x7F, 0xFF])
        corrupt.tofile(name)
        try:
            compute_embedding(name, verbose=False)
        except ValueError:
            rejection_count += 1
    assert rejection_count > 0 and "panicked" not in capfd.readouterr().err
