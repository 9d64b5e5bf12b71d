"""opt-SNE as a scikit-learn estimator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from spotsne._estimator import OUTPUT_NAME, Embedder, Seed, resolve_seed, resolve_thread_count
from spotsne._graph import create_graph_options
from spotsne._inputs import drop_unused_elements, has_column_names, is_anndata
from spotsne._options import Options
from spotsne._sparse import MAX_UNREDUCED_COLUMN_COUNT, SparseProjection, is_sparse
from spotsne._transform import LEIDEN_NAME, Transformed, transform
from spotsne._types import File

MODEL_NAME = "model.spotsne"
# With any of these in `options`, the job needs the input's own columns, with their names.
COLUMN_OPTIONS = {"columns", "exclude", "label", "keep", "filter", "panel", "spillover", "matrix"}
VALUE_OPTIONS = {"arcsinh", "normalise", "normalize", "components", "drop_bad_rows", "metric"}
RUN_OPTIONS = {"threads", "memory", "workers", "cluster", "address", "quiet", "verbose"}
STOPPING_HINT = "opt-SNE stops by the KLD: use options={'optsne_end': ...}, max_iter or callback"
# Parameters of scikit-learn and openTSNE, with the only values that do not request another algorithm, and the reason.
FIXED_PARAMETERS: dict[str, tuple[tuple[object, ...], str]] = {
    "n_iter_without_progress": ((None, 300), STOPPING_HINT),
    "min_grad_norm": ((None, 1e-7), STOPPING_HINT),
    "metric_params": ((None, {}), "the metrics have no parameters; use metric='precomputed'"),
    "exaggeration": ((None, 1), "there is no constant exaggeration after the early phase"),
    "dof": ((1,), "the kernel is Student's t with one degree of freedom"),
}


@dataclass(frozen=True)
class Reading:
    """The KLD at one iteration. During early exaggeration it is that of the exaggerated affinities."""

    iteration: int
    kld: float
    exaggerated: bool


class TSNE(Embedder):
    """opt-SNE, with the defaults of `spotsne embed`. The embedding is deterministic for a given table and seed.

    It takes an array, a data frame, a sparse matrix or an AnnData object.

    Parameters
    ----------
    n_components, perplexity, early_exaggeration, max_iter, angle
        As in scikit-learn, but `max_iter` is only a limit.
    learning_rate
        On the scale of opt-SNE and openTSNE, on which scikit-learn's 1000 is 4000.
    metric
        "euclidean", "cosine", "correlation", or "precomputed" for a square matrix of distances, dense or sparse.
    method
        "barnes_hut", or "exact" for exact neighbours and repulsion. Affinities still span 3 * perplexity neighbours.
    init
        "pca" for the default of `spotsne embed` (see its `init_method`), "random", or an initial embedding.
        Precomputed distances have no principal components, so their default is random.
    leiden, resolution
        Whether to cluster the kNN graph, and the resolution of the modularity.
    random_state
        The seed. None draws one from NumPy's generator.
    n_jobs
        Threads in total; by default, all.
    workers, cluster
        Run on this many local processes, or on the cluster that a cluster.toml describes.
    callback
        Receives each `Reading`. True ends the current phase: first early exaggeration, then the run. False continues
        it, and None applies opt-SNE's rules. A job on a cluster does not accept a callback.
    verbose
        True shows progress and notes, and False nothing. By default, progress is shown on a terminal and in a notebook.
    options
        Further keywords of `spotsne.embed`, such as `{"arcsinh": 5, "memory": "8G"}`.
    n_iter_without_progress, min_grad_norm, metric_params, exaggeration, dof
        Only the defaults of scikit-learn and openTSNE are accepted.

    Attributes
    ----------
    embedding_, kl_divergence_, n_iter_
        The embedding as float32, its KLD, and the iteration count.
    labels_
        With `leiden`, each row's cluster, numbered from 0 by decreasing size; otherwise None.
    model_
        The contents of the file that `save_model` writes; None for a precomputed graph.
    report_
        The contents of run.json: settings, times, memory and the KLD trace.
    """

    labels_: NDArray[np.int32] | None
    model_: bytes | None

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int = 1000,
        metric: str = "euclidean",
        method: str = "barnes_hut",
        init: str | ArrayLike = "pca",
        angle: float = 0.5,
        leiden: bool = False,
        resolution: float | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        workers: int | None = None,
        cluster: File | None = None,
        callback: Callable[[Reading], bool | None] | None = None,
        verbose: bool | int | None = None,
        options: Mapping[str, object] | None = None,
        n_iter_without_progress: int | None = None,
        min_grad_norm: float | None = None,
        metric_params: Mapping[str, object] | None = None,
        exaggeration: float | None = None,
        dof: float = 1,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.metric = metric
        self.method = method
        self.init = init
        self.angle = angle
        self.leiden = leiden
        self.resolution = resolution
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.workers = workers
        self.cluster = cluster
        self.callback = callback
        self.verbose = verbose
        self.options = options
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric_params = metric_params
        self.exaggeration = exaggeration
        self.dof = dof

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Return the coordinates of new rows in the fitted embedding, which does not change."""
        return self.transform_rows(X).embedding

    def transform_rows(self, X: Any) -> Transformed:
        """As `transform`, but also return each row's cluster and novelty score."""
        check_is_fitted(self)
        if self.model_ is None:
            raise ValueError(
                "model_ is None, because the embedding was fitted to a precomputed graph or with save_model=None"
            )
        arguments = self._get_run_arguments() | self._get_overrides()
        run_arguments: dict[str, Any] = {name: arguments[name] for name in RUN_OPTIONS & set(arguments)}
        return transform(self.model_, self._prepare_table(X, is_fitting=False), **run_arguments)

    def _embed_table(self, X: Any) -> None:
        self._validate_parameters()
        seed, overrides = resolve_seed(self.random_state), self._get_overrides()
        table = self._prepare_table(X, is_fitting=True)
        arguments = self._get_run_arguments() | dict(
            inputs=[table],
            output=OUTPUT_NAME,
            save_model=None if "neighbours" in overrides else MODEL_NAME,
            dims=self.n_components,
            perplexity=self.perplexity,
            exaggeration=self.early_exaggeration,
            learning_rate=None if self.learning_rate == "auto" else self.learning_rate,
            iterations=self.max_iter,
            metric="euclidean" if self._projection else self.metric,
            init=self._create_init(table.shape[0], seed),
            theta=self.angle,
            leiden=self.leiden,
            resolution=self.resolution,
            no_summaries=True,
            seed=seed,
        )
        if self.method == "exact":
            arguments |= dict(theta=0, neighbour_recall=1, weakest_edge=0)
        if is_sparse(table) and not overrides.keys() & {"normalise", "normalize", "no_normalise", "no_normalize"}:
            arguments["normalise"] = False
        if self.metric == "precomputed":
            # The table only partitions the rows.
            arguments |= dict(inputs=[np.arange(table.shape[0])], metric=None, save_model=None)
            arguments |= create_graph_options(table, self.perplexity)
        options, callback = Options("embed", arguments | overrides), self.callback
        result = self._run_job(options, None if callback is None else lambda *reading: callback(Reading(*reading)))
        self.labels_ = result.get_array(LEIDEN_NAME) if LEIDEN_NAME in result.outputs else None
        self.model_ = result.outputs[MODEL_NAME].tobytes() if MODEL_NAME in result.outputs else None

    def _validate_parameters(self) -> None:
        for name, (accepted_values, reason) in FIXED_PARAMETERS.items():
            if getattr(self, name) not in accepted_values:
                raise ValueError(f"{name} must be one of {accepted_values}, got {getattr(self, name)!r}; {reason}")
        if self.method not in ("barnes_hut", "exact"):
            raise ValueError(f"method must be 'barnes_hut' or 'exact', got {self.method!r}")
        if self.metric not in (metrics := ("euclidean", "cosine", "correlation", "precomputed")):
            raise ValueError(f"metric must be one of {metrics}, got {self.metric!r}")

    def _get_overrides(self) -> dict[str, object]:
        return {keyword.replace("-", "_"): value for keyword, value in (self.options or {}).items()}

    def _get_run_arguments(self) -> dict[str, object]:
        threads = resolve_thread_count(self.n_jobs)
        return dict(threads=threads, workers=self.workers, cluster=self.cluster, verbose=self.verbose)

    def _prepare_table(self, X: Any, *, is_fitting: bool) -> Any:
        """Return the job's input. A wide sparse matrix is reduced here, because the job would store it dense."""
        option_names = {name for name, value in self._get_overrides().items() if value is not None}
        has_default_columns = not option_names & (COLUMN_OPTIONS | VALUE_OPTIONS)
        if is_fitting:
            self._projection: SparseProjection | None = None
        if is_anndata(X):
            if self.metric == "precomputed":
                raise TypeError('metric="precomputed" takes a matrix such as obsp["distances"], not an AnnData object')
            return drop_unused_elements(X) if is_fitting and has_default_columns else X
        if has_column_names(X) and option_names & COLUMN_OPTIONS:
            return X
        table, thread_count = self._validate_table(X, is_fitting=is_fitting), resolve_thread_count(self.n_jobs)
        is_reducible = self.metric in ("euclidean", "cosine") and has_default_columns
        if is_fitting and is_reducible and is_sparse(table) and table.shape[1] > MAX_UNREDUCED_COLUMN_COUNT:
            self._projection = SparseProjection.fit_axes(table, self.metric == "cosine", thread_count)
        return self._projection.project_rows(table, thread_count) if self._projection else table

    def _create_init(self, row_count: int, seed: int) -> NDArray[Any] | None:
        if not isinstance(self.init, str):
            return np.asarray(self.init, np.float32)
        if self.init not in ("pca", "random"):
            raise ValueError(f"init must be 'pca', 'random' or an array, got {self.init!r}")
        if self.init == "pca" and self.metric != "precomputed":
            return None
        return np.random.RandomState(seed).normal(0, 1e-2, (row_count, self.n_components))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags
