"""Data frames, sparse matrices and AnnData objects give the results of their files."""

import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.decomposition import PCA

import spotsne
from spotsne import TSNE
from spotsne._sparse import SparseProjection

MARKERS = ["CD3", "CD4", "CD8", "CD19", "CD56"]


def embed_table(table, **parameters):
    spotsne.embed(table, output="map.npy", iterations=4, **parameters)
    return np.load("map.npy")


@pytest.fixture
def counts(groups):
    """600 genes, of which each group expresses a third more."""
    rates = np.where(groups[:, None] == np.arange(600) % 3, 0.6, 0.05)
    return scipy.sparse.csr_array(np.random.default_rng(0).poisson(rates).astype(np.float32))


def test_data_frame_keeps_its_names_types_and_index(table, groups):
    frame = pd.DataFrame(table, columns=MARKERS, index=pd.Index(np.arange(300) * 7, name="barcode"))
    frame["Time"] = 3.7 * np.arange(300)
    frame["cluster"] = pd.Categorical(groups * 100)
    frame["kind"] = pd.array(np.array(["T", "é", None])[groups], "string")
    frame["is_good"] = groups > 0
    spotsne.embed(frame, output="map.parquet", label="cluster", iterations=4)
    result = pd.read_parquet("map.parquet")
    assert np.array_equal(result[["tsne1", "tsne2"]], embed_table(table))
    assert list(result["barcode"]) == list(frame.index.astype(str)) and list(result["cluster"]) == list(groups * 100)
    assert list(result["kind"].fillna("")) == list(frame["kind"].fillna("")) and list(result["is_good"]) == list(
        groups > 0
    )
    selected = TSNE(max_iter=4, options={"columns": ["CD3", "CD8"]}).fit_transform(frame)
    assert np.array_equal(selected, embed_table(table[:, [0, 2]]))
    with pytest.raises(ValueError, match="several columns named 'CD3'"):
        embed_table(frame.rename(columns={"CD4": "CD3"}))


def test_data_frame_of_several_row_groups_keeps_its_rows():
    frame = pd.DataFrame({"a": np.arange(70_000, dtype=np.int16) % 97, "b": np.linspace(0, 1, 70_000)})
    frame["name"] = [None, *map(str, range(1, 70_000))]
    with open("frame.parquet", "wb") as file:
        file.write(spotsne._inputs.encode_input(frame)[1])
    result = pd.read_parquet("frame.parquet")
    assert np.array_equal(result[["a", "b"]], frame[["a", "b"]]) and result["name"][1:].equals(frame["name"][1:])
    assert result["name"].isna().sum() == 1


@pytest.mark.parametrize("convert", [list, pd.Series, lambda labels: pd.Series(labels, dtype="category")])
def test_missing_labels_are_null(table, groups, convert):
    labels = np.array(["T", "B", None])[groups]
    spotsne.embed(table, output="map.csv", labels=convert(labels), iterations=0)
    assert list(pd.read_csv("map.csv")["label"].fillna("")) == [label or "" for label in labels]


def test_sparse_matrix_and_anndata_match_their_file(counts):
    data = anndata.AnnData(counts)
    data.write_h5ad("counts.h5ad")
    expected = embed_table("counts.h5ad")
    for table in (counts, counts.tocsc(), counts.tocoo().astype(np.int64), data):
        assert np.array_equal(embed_table(table), expected)
    assert np.array_equal(TSNE(max_iter=4).fit_transform(data), expected)
    assert np.array_equal(TSNE(max_iter=4, options={"normalise": True}).fit_transform(counts), expected)


def test_estimator_selects_the_matrix_of_anndata(table, counts):
    data = anndata.AnnData(counts, obsm={"X_pca": table, "X_scVI": table[::-1] + 1})
    assert np.array_equal(TSNE(max_iter=4).fit_transform(data), embed_table(table))
    assert np.array_equal(TSNE(max_iter=4).fit_transform(data[:100]), embed_table(table[:100]))
    data.uns["neighbors"] = {"params": {"use_rep": "X_scVI", "n_pcs": 4}}
    assert np.array_equal(TSNE(max_iter=4).fit_transform(data), embed_table(table[::-1, :4] + 1))


@pytest.mark.parametrize("has_unit_rows", [False, True])
def test_sparse_projection_matches_dense_pca(counts, has_unit_rows):
    dense = counts.toarray()
    expected = PCA(128, svd_solver="full").fit(dense / np.linalg.norm(dense, axis=1)[:, None] ** has_unit_rows)
    projection = SparseProjection.fit_axes(counts, has_unit_rows, 2)
    scores = projection.project_rows(counts, 2)
    variances = scores.var(axis=0, ddof=1)
    assert variances.sum() == pytest.approx(expected.explained_variance_.sum(), rel=0.02)
    assert variances[:2].sum() == pytest.approx(expected.explained_variance_[:2].sum(), rel=0.01)
    assert np.array_equal(SparseProjection.fit_axes(counts, has_unit_rows, 1).project_rows(counts.tocsc(), 1), scores)


def test_wide_sparse_matrix_is_embedded_and_transformed(counts, groups):
    estimator = TSNE(leiden=True, resolution=0.3).fit(counts[:240])
    assert pd.crosstab(estimator.labels_, groups[:240]).max().sum() == 240
    assert np.array_equal(estimator.transform_rows(counts[240:].toarray()).leiden, estimator.labels_[:60])
    counts.data[5] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        estimator.fit(counts)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_wide_sparse_matrix_is_never_dense():
    script = """
import numpy, scipy.sparse, spotsne
rng = numpy.random.default_rng(0)
entries = (rng.random(60_000), rng.integers(14_000, size=60_000), numpy.arange(6001) * 10)
spotsne.TSNE(max_iter=0, perplexity=5).fit(scipy.sparse.csr_array(entries, shape=(6000, 14_000)))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peak_kibibytes = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert 1024 * peak_kibibytes < 6000 * 14_000 * 4
