"""What the scikit-learn estimators share."""

import numbers
import os
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from spotsne._job import Callback, JobResult, run_job
from spotsne._options import Options
from spotsne._types import Report

Seed = int | np.random.RandomState | None
Estimator = TypeVar("Estimator", bound="Embedder")

OUTPUT_NAME = "map.npy"


def resolve_seed(random_state: Seed) -> int:
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def resolve_thread_count(n_jobs: int | None) -> int | None:
    """As in joblib, -1 is all cores and -2 all but one."""
    if n_jobs is None or n_jobs == -1:
        return None
    return n_jobs if n_jobs > 0 else max(1, (os.cpu_count() or 1) + 1 + n_jobs)


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    embedding_: NDArray[Any]
    kl_divergence_: float
    n_iter_: int
    report_: Report

    def _embed_table(self, X: Any) -> None:
        raise NotImplementedError

    def _validate_table(self, X: Any, *, is_fitting: bool) -> Any:
        """Return an array or a CSR matrix. The job rejects a non-finite value, and reports its row and column."""
        return validate_data(
            self,
            X,
            reset=is_fitting,
            accept_sparse="csr",
            ensure_all_finite=False,
            ensure_min_samples=2 if is_fitting else 1,
            dtype=(np.float64, np.float32),
        )

    def _run_job(self, options: Options, callback: Callback | None = None) -> JobResult:
        if options.run_parameters.get("dry_run"):
            raise ValueError("an estimator does not accept dry_run; use spotsne.embed")
        result = run_job(options, in_memory=True, callback=callback)
        self.embedding_ = result.get_array(OUTPUT_NAME)
        self.report_ = result.report
        self.kl_divergence_ = result.report["kld"]
        self.n_iter_ = result.report["iterations"]
        return result

    def fit(self: Estimator, X: Any, y: object = None) -> Estimator:
        """Embed the rows of X, which is not modified. `y` is ignored."""
        self._embed_table(X)
        self._n_features_out = self.embedding_.shape[1]
        return self

    def fit_transform(self, X: Any, y: object = None) -> NDArray[Any]:
        """Embed the rows of X, and return the embedding."""
        return self.fit(X).embedding_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        return tags
