import numpy as np
import pytest

import spotsne


def test_job_is_submitted_awaited_fetched_and_removed(table, cluster):
    client = spotsne.Client(cluster)
    job = client.submit("embed", table, output="map.npy", iterations=20)
    assert client.wait(job).state == "succeeded" and not client.status(job).is_fetched
    (path,), report = client.fetch(job, "results")
    assert np.array_equal(np.load(path), spotsne.TSNE(max_iter=20).fit_transform(table)) and report["rows"] == 300
    assert [status.id for status in client.jobs()] == [job] and client.workers()[0]["threads"] == 1
    assert client.status(job).is_fetched
    client.remove(job)
    assert client.jobs() == []


def test_cancellation_and_failure_are_reported(table, cluster):
    client = spotsne.Client(cluster)
    long_job = client.submit("embed", table, iterations=100_000, exaggeration_iterations=10)
    client.cancel(long_job)
    assert client.status(long_job).state == "cancelled"

    failing_job = client.submit("embed", table, columns=["CD3"])
    assert "no column" in client.wait(failing_job).failure
    with pytest.raises(ValueError, match="no column"):
        client.fetch(failing_job, "results")


def test_fit_is_submitted_with_arrays_as_keywords(cluster):
    client, codes = spotsne.Client(cluster), np.eye(4, dtype=np.float32).reshape(4, 2, 2)
    client.fetch(client.submit("fit", colors=codes, bled_codes=codes, max_genes=1), folder="results")
    assert np.array_equal(np.load("results/gene_coefs.npy"), spotsne.fit(codes, codes, max_genes=1).gene_coefs)
    with pytest.raises(ValueError, match="fit takes 0 positional inputs, got 1"):
        client.submit("fit", codes)
