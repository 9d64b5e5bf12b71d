"""The estimator of opt-SNE's authors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spotsne._estimator import OUTPUT_NAME, Embedder, Seed, resolve_seed, resolve_thread_count
from spotsne._inputs import is_anndata
from spotsne._options import Options


class MulticoreTSNE(Embedder):
    """A drop-in replacement for the class of opt-SNE's authors, with its parameters and defaults.

    `auto_iter=True` turns on opt-SNE's schedule. As in the original, `n_iter_without_progress`, `min_grad_norm`,
    `metric` and `method` are ignored; so is `cheat_metric`, which only tuned its kNN search.
    """

    def __init__(
        self,
        n_components: int = 2,
        perplexity: float = 30.0,
        early_exaggeration: float = 12,
        learning_rate: float = 200,
        n_iter: int = 1000,
        n_iter_early_exag: int = 250,
        n_iter_without_progress: int = 30,
        min_grad_norm: float = 1e-07,
        metric: str = "euclidean",
        init: str | ArrayLike = "random",
        verbose: int = 0,
        random_state: Seed = None,
        method: str = "barnes_hut",
        angle: float = 0.5,
        n_jobs: int = 1,
        cheat_metric: bool = True,
        auto_iter: bool = False,
        auto_iter_end: float = 5000,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.n_iter = n_iter
        self.n_iter_early_exag = n_iter_early_exag
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric = metric
        self.init = init
        self.verbose = verbose
        self.random_state = random_state
        self.method = method
        self.angle = angle
        self.n_jobs = n_jobs
        self.cheat_metric = cheat_metric
        self.auto_iter = auto_iter
        self.auto_iter_end = auto_iter_end

    def _embed_table(self, X: Any) -> None:
        if is_anndata(X):
            raise TypeError('expected an array, got an AnnData object; pass obsm["X_pca"], or use spotsne.TSNE')
        table = self._validate_table(X, is_fitting=True)
        if isinstance(self.init, str) and self.init != "random":
            raise ValueError(f"init must be 'random' or an array, got {self.init!r}")
        init = None if isinstance(self.init, str) else np.array(self.init, np.float64)
        arguments = dict(
            inputs=[table],
            output=OUTPUT_NAME,
            no_normalise=True,
            dims=self.n_components,
            perplexity=self.perplexity,
            exaggeration=self.early_exaggeration,
            learning_rate=None if self.learning_rate == -1 else self.learning_rate,
            iterations=self.n_iter,
            exaggeration_iterations=None if self.auto_iter else self.n_iter_early_exag,
            optsne_end=self.auto_iter_end,
            init=init,
            theta=self.angle,
            seed=resolve_seed(self.random_state) % 2**64,
            threads=resolve_thread_count(self.n_jobs or 1),
            verbose=bool(self.verbose),
        )
        options = Options("embed", arguments)
        # `spotsne optsne` sets these options, which have no flag.
        options.values |= {"recipe": "authors", "bare": True, "log_interval": int(self.verbose)}
        self._run_job(options)
        # The original returns float64, so an initial embedding without iterations must not be rounded to float32.
        self.embedding_ = init if init is not None and self.n_iter == 0 else self.embedding_.astype(np.float64)
