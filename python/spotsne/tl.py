"""Tools with the signatures and side effects of `scanpy.tl`. They need anndata, but not scanpy."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from spotsne._estimator import Seed
from spotsne._graph import create_graph_options
from spotsne._sparse import is_sparse
from spotsne._tsne import TSNE

__all__ = ["tsne"]

# scanpy's `settings.N_PCS`.
DEFAULT_PC_COUNT = 50


def tsne(
    adata: Any,
    n_pcs: int | None = None,
    *,
    n_components: int = 2,
    use: Any = None,
    use_rep: str | None = None,
    perplexity: float = 30,
    metric: str = "euclidean",
    early_exaggeration: float = 12,
    learning_rate: float | str = "auto",
    random_state: Seed = 0,
    rng: Any = None,
    use_fast_tsne: bool = False,
    n_jobs: int | None = None,
    out: Any = False,
    key_added: str | None = None,
    copy: bool = False,
    neighbors_key: str | None = None,
    obsp: str | None = None,
    leiden: bool = False,
    resolution: float | None = None,
    verbose: bool | None = None,
    options: Mapping[str, object] | None = None,
) -> Any:
    """Embed the cells with opt-SNE, and set `obsm["X_tsne"]` and `uns["tsne"]`, as `scanpy.tl.tsne` does.

    Returns None, the annotated copy if `copy`, or the embedding if `out` is True.

    Parameters
    ----------
    n_pcs, use, use_rep, n_components, perplexity, early_exaggeration, random_state, rng, out, key_added, copy
        As in scanpy. The default representation is X up to 50 variables, and otherwise X_pca, which is computed if
        it is missing.
    metric, learning_rate, n_jobs, verbose, options
        As in `spotsne.TSNE`. The default learning rate grows with the cell count, and all cores are used.
    use_fast_tsne
        Selects an implementation in scanpy, and has no effect here.
    neighbors_key, obsp
        Embed a precomputed graph: the distances that `uns[neighbors_key]` names, or `obsp[obsp]`. The representation
        then only initialises the embedding. `metric="precomputed"` alone is `neighbors_key="neighbors"`.
    leiden, resolution
        Also cluster the graph, and set `obs["leiden"]` and `uns["leiden"]`, as `scanpy.tl.leiden` does.
    """
    for name, is_set, other_name, is_other_set in [
        ("use", use is not None, "use_rep", use_rep is not None),
        ("rng", rng is not None, "random_state", random_state != 0),
        ("out", not isinstance(out, bool), "key_added", key_added is not None),
        ("out=True", out is True, "copy", copy),
        ("out=True", out is True, "leiden", leiden),
        ("neighbors_key", neighbors_key is not None, "obsp", obsp is not None),
    ]:
        if is_set and is_other_set:
            raise TypeError(f"{name} and {other_name} cannot both be set")
    source = {"use_rep": use_rep} if use is None else _resolve_accessor("use", use)
    if not isinstance(out, bool):
        key_added = _resolve_accessor("out", out).get("use_rep")
        if key_added in (None, "X"):
            raise TypeError(f"out must be an entry of obsm, got {out!r}")

    adata = adata.copy() if copy else adata
    job_options: dict[str, object] = {"save_model": None}
    has_graph = metric == "precomputed" or neighbors_key is not None or obsp is not None
    if has_graph:
        if metric not in ("euclidean", "precomputed"):
            raise ValueError(f"metric must be 'precomputed' with neighbors_key or obsp, got {metric!r}")
        job_options |= create_graph_options(_select_distances(adata, neighbors_key, obsp), perplexity)
    estimator = TSNE(
        n_components,
        perplexity=perplexity,
        early_exaggeration=early_exaggeration,
        learning_rate=learning_rate,
        metric="euclidean" if has_graph else metric,
        leiden=leiden,
        resolution=resolution,
        random_state=random_state if rng is None else int(np.random.default_rng(rng).integers(2**31)),
        n_jobs=n_jobs,
        verbose=verbose,
        options=job_options | dict(options or {}),
    )
    embedding = estimator.fit(_select_representation(adata, source, n_pcs)).embedding_
    if out is True:
        return embedding

    params = dict(
        perplexity=perplexity,
        early_exaggeration=early_exaggeration,
        learning_rate=learning_rate,
        n_jobs=n_jobs,
        metric="precomputed" if has_graph else metric,
        **source,
        n_components=n_components,
        neighbors_key=neighbors_key,
        obsp=obsp,
    )
    adata.obsm[key_added or "X_tsne"] = embedding
    adata.uns[key_added or "tsne"] = {"params": {name: value for name, value in params.items() if value is not None}}
    if estimator.labels_ is not None:
        clusters = estimator.report_["clusters"]
        adata.obs["leiden"] = pd.Categorical.from_codes(estimator.labels_, list(map(str, range(clusters["count"]))))
        adata.uns["leiden"] = {"params": {"resolution": clusters["resolution"]}, "modularity": clusters["modularity"]}
    return adata if copy else None


def _resolve_accessor(name: str, accessor: Any) -> dict[str, str | None]:
    """Return an accessor of `anndata.acc`, or its text, in the form in which scanpy stores it in `uns`."""
    from anndata.acc import A, LayerAcc, MultiAcc

    resolved = A.resolve(accessor, vec=False) if isinstance(accessor, str) else accessor
    if isinstance(resolved, LayerAcc):
        return {"use_rep": "X"} if resolved.k is None else {"layer": resolved.k}
    if isinstance(resolved, MultiAcc) and resolved.dim == "obs":
        return {"use_rep": resolved.k}
    raise TypeError(f"{name} must be X, a layer or an entry of obsm, got {accessor!r}")


def _select_representation(adata: Any, source: Mapping[str, str | None], n_pcs: int | None) -> Any:
    if "layer" in source:
        return adata.layers[source["layer"]]
    key = source["use_rep"]
    if key is None and n_pcs != 0 and adata.n_vars > DEFAULT_PC_COUNT:
        key = next((key for key in ("X_pca", "pca") if key in adata.obsm), None) or _add_pca(adata, n_pcs)
    if key in adata.obsm:
        matrix = adata.obsm[key]
        if n_pcs is not None and not 1 <= n_pcs <= matrix.shape[1]:
            raise ValueError(f"n_pcs must be in [1, {matrix.shape[1]}] for obsm[{key!r}], got {n_pcs}")
        return (matrix.tocsr() if is_sparse(matrix) else np.asarray(matrix))[:, :n_pcs]
    if key not in (None, "X"):
        raise ValueError(f"use_rep must be 'X' or one of the keys of obsm, {list(adata.obsm)}, got {key!r}")
    return _get_x(adata)


def _get_x(adata: Any) -> Any:
    if adata.isbacked or adata.X is None:
        raise ValueError("X is missing or backed by a file; set use_rep, or give the file's path to spotsne.embed")
    return adata.X


def _add_pca(adata: Any, n_pcs: int | None) -> str:
    """Add the results of `scanpy.pp.pca` with its defaults, and return the key of the scores."""
    message = f"X_pca is missing, so it is computed from the {adata.n_vars} variables; use_rep='X' embeds X itself"
    warnings.warn(message, stacklevel=4)
    mask_name = "highly_variable" if "highly_variable" in adata.var else None
    mask = np.ones(adata.n_vars, bool) if mask_name is None else adata.var[mask_name].to_numpy(bool)
    table = _get_x(adata)[:, mask]
    pca = PCA(n_pcs or min(DEFAULT_PC_COUNT, min(table.shape) - 1), svd_solver="arpack", random_state=0)
    adata.obsm["X_pca"] = pca.fit_transform(table).astype(np.float32)
    adata.varm["PCs"] = np.zeros((adata.n_vars, pca.n_components_))
    adata.varm["PCs"][mask] = pca.components_.T
    adata.uns["pca"] = {
        "params": {"zero_center": True} | ({"mask_var": mask_name} if mask_name else {}),
        "variance": pca.explained_variance_,
        "variance_ratio": pca.explained_variance_ratio_,
    }
    return "X_pca"


def _select_distances(adata: Any, neighbors_key: str | None, obsp: str | None) -> Any:
    if obsp is None:
        neighbors_key = neighbors_key or "neighbors"
        if neighbors_key not in adata.uns:
            raise ValueError(f"uns has no {neighbors_key!r}; run scanpy.pp.neighbors, or set obsp")
        obsp = adata.uns[neighbors_key].get("distances_key", "distances")
    if obsp not in adata.obsp:
        raise ValueError(f"obsp must be one of {list(adata.obsp)}, got {obsp!r}")
    if not obsp.endswith("connectivities"):
        return adata.obsp[obsp]
    from scipy.sparse import csr_array

    # Distances that fall as the weights rise. Division is correctly rounded, and a logarithm would not be.
    distances = csr_array(adata.obsp[obsp], dtype=np.float64, copy=True)
    distances.eliminate_zeros()
    distances.data = 1 / np.sqrt(np.sqrt(distances.data))
    return distances
