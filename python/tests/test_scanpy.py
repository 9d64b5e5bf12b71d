"""`spotsne.tl.tsne` has the side effects of `scanpy.tl.tsne`."""

from functools import partial

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.neighbors import kneighbors_graph

import spotsne

run_tsne = partial(spotsne.tl.tsne, options={"iterations": 4})


def embed_array(table, **parameters):
    return spotsne.TSNE(max_iter=4, **parameters).fit_transform(table)


@pytest.fixture
def data(table):
    values = np.random.default_rng(1).random((300, 60), np.float32)
    return anndata.AnnData(scipy.sparse.csr_matrix(values), obsm={"X_pca": table, "X_scVI": table[::-1].copy()})


def test_embedding_and_parameters_are_stored(data, table):
    assert run_tsne(data, perplexity=10, random_state=3) is None
    assert np.array_equal(data.obsm["X_tsne"], embed_array(table, perplexity=10, random_state=3))
    expected = dict(perplexity=10, early_exaggeration=12, learning_rate="auto", metric="euclidean", n_components=2)
    data.write_h5ad("data.h5ad")
    assert anndata.read_h5ad("data.h5ad").uns == {"tsne": {"params": expected}}


def test_copy_key_added_and_out_select_the_destination(data):
    copy = run_tsne(data, copy=True, key_added="custom", n_components=3)
    assert copy.obsm["custom"].shape == (300, 3) and list(copy.uns) == ["custom"]
    assert np.array_equal(run_tsne(data, out=True, n_components=3), copy.obsm["custom"])
    assert sorted(data.obsm) == ["X_pca", "X_scVI"] and not data.uns


def test_representation_is_selected(data, table):
    for parameters, expected in [
        ({"n_pcs": 3}, table[:, :3]),
        ({"use_rep": "X_scVI", "n_pcs": 4}, table[::-1, :4]),
        ({"use_rep": "X"}, data.X.toarray()),
        ({"n_pcs": 0}, data.X.toarray()),
    ]:
        assert np.array_equal(run_tsne(data, out=True, **parameters), embed_array(expected)), parameters
    assert np.array_equal(run_tsne(data[:, :50], out=True), embed_array(data.X[:, :50]))


def test_missing_pca_is_computed_from_highly_variable_genes(data):
    del data.obsm["X_pca"]
    data.var["highly_variable"] = np.arange(60) >= 20
    with pytest.warns(UserWarning, match="X_pca is missing"):
        run_tsne(data, 7)
    centred = data.X.toarray() - data.X.toarray().mean(axis=0)
    assert np.allclose(centred @ data.varm["PCs"], data.obsm["X_pca"], atol=1e-4) and not data.varm["PCs"][:20].any()
    assert data.uns["pca"]["variance"].shape == (7,)
    assert np.array_equal(data.obsm["X_tsne"], embed_array(data.obsm["X_pca"]))


@pytest.mark.parametrize(
    "parameters", [{"metric": "precomputed"}, {"neighbors_key": "other"}, {"obsp": "connectivities"}]
)
def test_graph_is_embedded_and_clustered(data, parameters):
    graph_groups = np.arange(300) // 100
    corrected = np.random.default_rng(0).normal(size=(300, 8)) + 20 * graph_groups[:, None]
    data.obsp["distances"] = data.obsp["other_distances"] = kneighbors_graph(corrected, 14, mode="distance")
    data.obsp["connectivities"] = kneighbors_graph(corrected, 14) + kneighbors_graph(corrected, 14).T
    data.uns["neighbors"], data.uns["other"] = {}, {"distances_key": "other_distances"}
    spotsne.tl.tsne(data, leiden=True, resolution=0.1, **parameters)
    nearest = kneighbors_graph(data.obsm["X_tsne"], 1).indices
    assert np.mean(graph_groups[nearest] == graph_groups) > 0.97
    assert list(data.obs["leiden"].cat.categories) == ["0", "1", "2"]
    assert pd.crosstab(data.obs["leiden"].to_numpy(), graph_groups).max().sum() == 300


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"n_pcs": 6}, ValueError, r"n_pcs must be in \[1, 5\]"),
        ({"use_rep": "X_umap"}, ValueError, "X_scVI"),
        ({"metric": "precomputed"}, ValueError, "uns has no 'neighbors'"),
        ({"obsp": "distances"}, ValueError, "obsp must be one of"),
        ({"obsp": "distances", "metric": "cosine"}, ValueError, "metric must be 'precomputed'"),
        ({"rng": 1, "random_state": 2}, TypeError, "rng and random_state"),
        ({"out": True, "copy": True}, TypeError, "out=True and copy"),
    ],
)
def test_invalid_parameters_are_rejected(data, parameters, error, message):
    with pytest.raises(error, match=message):
        run_tsne(data, **parameters)
