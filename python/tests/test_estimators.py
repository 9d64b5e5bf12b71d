import os
import pickle
import signal
import threading

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.manifold
from sklearn.base import clone
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from spotsne import TSNE, MulticoreTSNE


def compute_purity(embedding, groups):
    nearest = NearestNeighbors(n_neighbors=1).fit(embedding).kneighbors(return_distance=False)[:, 0]
    return np.mean(groups[nearest] == groups)


def test_embedding_matches_command(table, groups, run_command):
    original = table.copy()
    model = TSNE(perplexity=20, random_state=3).fit(table)
    np.save("table.npy", table)
    run_command("embed table.npy -o map.npy --perplexity 20 --seed 3")
    assert np.array_equal(model.embedding_, np.load("map.npy")) and np.array_equal(table, original)
    assert compute_purity(model.embedding_, groups) == 1 and 0 < model.kl_divergence_ < 2 and model.n_iter_ < 1000


def test_embedding_is_bit_identical_across_array_types_and_targets(table, cluster):
    expected = TSNE(max_iter=20).fit_transform(table)
    arrays = [np.asfortranarray(table, np.float64), table.tolist(), pd.DataFrame(table), scipy.sparse.csr_matrix(table)]
    for array in arrays:
        assert np.array_equal(TSNE(max_iter=20).fit_transform(array), expected)
    for target in ({"n_jobs": 1}, {"workers": 2}, {"cluster": cluster}):
        assert np.array_equal(TSNE(max_iter=20, **target).fit_transform(table), expected)


def test_estimator_supports_pipelines_cloning_and_pickling(table):
    pipeline = clone(make_pipeline(StandardScaler(), TSNE(3, max_iter=5))).set_output(transform="pandas")
    frame = pipeline.fit_transform(table)
    assert frame.shape == (300, 3) and list(frame) == ["tsne0", "tsne1", "tsne2"]
    assert np.array_equal(pickle.loads(pickle.dumps(pipeline))[-1].embedding_, frame)


def test_bad_input_raises_value_error_that_names_the_cause(table):
    with pytest.raises(ValueError, match="perplexity must be"):
        TSNE(perplexity=-1).fit(table)
    with pytest.raises(ValueError, match="--nonsense"):
        TSNE(options={"nonsense": 1}).fit(table)
    table[7, 2] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        TSNE().fit(table)


def test_callback_ends_both_phases(table):
    def should_end_phase(reading):
        return reading.iteration >= (120 if reading.exaggerated else 700)

    report = TSNE(callback=should_end_phase).fit(table).report_
    assert (report["exaggeration_iterations"], report["iterations"]) == (120, 700)


# The default rules depend on the number of rows.
@pytest.mark.parametrize("row_count", [300, 5000])
def test_callback_that_returns_none_does_not_change_the_embedding(row_count):
    table, readings = np.random.default_rng(1).normal(size=(row_count, 5)), []
    observed = TSNE(callback=readings.append).fit_transform(table)
    assert np.array_equal(observed, TSNE().fit_transform(table))
    assert readings[0].exaggerated and not readings[-1].exaggerated and readings[-1].kld < readings[0].kld


def test_exception_in_callback_cancels_job(table):
    with pytest.raises(ZeroDivisionError):
        TSNE(callback=lambda reading: 1 / 0).fit(table)


def test_sigint_cancels_job(table):
    # A shell starts its background jobs with SIGINT ignored, and Python leaves it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    last_iteration = []

    def send_sigint(reading):
        if not last_iteration:
            threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT)).start()
        last_iteration[:] = [reading.iteration]
        return False

    with pytest.raises(KeyboardInterrupt):
        TSNE(max_iter=100_000, callback=send_sigint).fit(table)
    assert last_iteration[0] < 50_000


def test_multicore_tsne_matches_optsne_command(table, groups, run_command):
    model = MulticoreTSNE(auto_iter=True, learning_rate=25, random_state=42, n_jobs=2).fit(table)
    np.savetxt("table.csv", table, delimiter=",", header="a,b,c,d,e")
    run_command("optsne --optsne --data table.csv --verbose 0")
    assert np.array_equal(model.embedding_, np.loadtxt("tsne_results.csv", np.float32, delimiter=","))
    assert compute_purity(model.embedding_, groups) == 1 and model.n_iter_ < 1000

    init = np.random.default_rng(1).normal(size=(300, 2))
    assert np.array_equal(MulticoreTSNE(init=init, n_iter=0).fit_transform(table), init)
    updated = MulticoreTSNE(init=init, n_iter=1, learning_rate=1).fit_transform(table)
    assert np.corrcoef(updated[:, 0], init[:, 0])[0, 1] > 0.5 and not np.array_equal(updated, init)


def test_multicore_tsne_rejects_anndata_before_conversion(table):
    with pytest.raises(TypeError, match="AnnData"):
        MulticoreTSNE().fit(anndata.AnnData(table))


def test_callback_is_rejected_on_a_cluster(table, cluster):
    with pytest.raises(ValueError, match="cluster"):
        TSNE(callback=lambda reading: None, cluster=cluster).fit(table)


def test_scikit_learn_checks_pass():
    check_estimator(TSNE(n_jobs=1, verbose=False))


@pytest.mark.parametrize(
    "parameters",
    [{"min_grad_norm": 0.1}, {"n_iter_without_progress": 5}, {"metric_params": {"p": 1}}, {"exaggeration": 4}]
    + [{"dof": 0.5}, {"method": "fft"}, {"metric": "manhattan"}],
)
def test_parameter_that_requests_another_algorithm_is_rejected(table, parameters):
    with pytest.raises(ValueError, match=f"^{next(iter(parameters))} must be"):
        TSNE(**parameters).fit(table)


def test_parameters_of_scikit_learn_are_accepted(table):
    parameters = sklearn.manifold.TSNE(method="exact", random_state=0).get_params() | {"max_iter": 5}
    settings = TSNE(**parameters).fit(table).report_["settings"]
    assert (settings["theta"], settings["neighbour_recall"], settings["weakest_edge"]) == (0, 1, 0)


def test_verbose_false_is_silent(table, capfd):
    TSNE(max_iter=5, verbose=False).fit(table).transform(table)
    assert capfd.readouterr() == ("", "")
    TSNE(max_iter=5).fit(table)
    assert "note: " in capfd.readouterr().err


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_precomputed_distances_give_the_kld_of_their_metric(table, metric):
    def compute_kld(X, metric):
        return TSNE(perplexity=10, max_iter=0, init=table[:, :2], metric=metric).fit(X).kl_divergence_

    distances = pairwise_distances(table.astype(float), metric=metric) ** (1 if metric == "euclidean" else 0.5)
    graph = NearestNeighbors(n_neighbors=40, metric="precomputed").fit(distances).kneighbors_graph(mode="distance")
    for matrix in (distances, graph, graph.tocsc()):
        assert compute_kld(matrix, "precomputed") == pytest.approx(compute_kld(table, metric), abs=1e-3)


def test_invalid_precomputed_distances_are_rejected(table):
    estimator = TSNE(metric="precomputed")
    with pytest.raises(ValueError, match="precomputed graph"):
        estimator.fit(pairwise_distances(table[:20])).transform(table)
    for matrix, message in [(table, "square"), (-np.ones((4, 4)), "at least 0"), (np.full((4, 4), np.nan), "finite")]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(matrix)
