import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spotsne

CODES = {"Actb": "0123", "Gad1": "1302", "Sst": "2031", "Vip": "3210", "Npy": "0312", "=Cck": "2103"}
ONE_HOT = np.array([np.eye(4)[list(map(int, code))] for code in CODES.values()], np.float32)
POSITIONS = [(y, x) for y in range(12, 250, 14) for x in range(12, 250, 14)]
GENES = np.random.default_rng(0).integers(6, size=len(POSITIONS))


@pytest.fixture(scope="module")
def tile():
    """Gaussian spots of GENES at POSITIONS, with noise."""
    tile = np.random.default_rng(1).normal(300, 5, (4, 4, 256, 256))
    y, x = np.mgrid[:256, :256]
    for (spot_y, spot_x), gene in zip(POSITIONS, GENES, strict=True):
        tile += 1000 * ONE_HOT[gene, :, :, None, None] * np.exp(-((y - spot_y) ** 2 + (x - spot_x) ** 2) / 5)
    return tile.astype(np.uint16)


@pytest.fixture
def manifest(tile):
    np.save("tile.npy", tile)
    Path("codes.txt").write_text("".join(f"{gene} {code}\n" for gene, code in CODES.items()))
    text = 'codebook = "codes.txt"\naxes = "rcyx"\n[[tiles]]\npath = "tile.npy"\norigin = [1000, 0]\n'
    Path("experiment.toml").write_text(text)
    return Path("experiment.toml")


def test_fit_finds_the_genes_of_arrays_and_of_files():
    genes = np.arange(60) % 6
    codes = ONE_HOT / 2
    colors = 2 * codes[genes] + np.random.default_rng(0).normal(0, 0.01, (60, 4, 4))
    fitted = spotsne.fit(colors, codes, max_genes=1)
    assert np.array_equal(fitted.gene_coefs.argmax(1), genes) and fitted.background_coefs.shape == (60, 4)
    assert np.count_nonzero(fitted.gene_coefs) == 60

    np.save("colors.npy", colors)
    from_file = spotsne.fit(Path("colors.npy"), codes.tolist(), max_genes=1, output="fitted")
    assert np.array_equal(from_file.gene_coefs, fitted.gene_coefs)
    assert np.array_equal(np.load("fitted/background_coefs.npy"), fitted.background_coefs)


def test_params_is_a_mapping_or_a_file_that_keywords_override():
    def count_genes(**parameters):
        return np.count_nonzero(spotsne.fit(ONE_HOT[:1] + ONE_HOT[1:2], ONE_HOT / 2, **parameters).gene_coefs)

    Path("params.json").write_text('{"max_genes": 1}')
    assert count_genes(params={"max_genes": np.int64(1)}) == count_genes(params=Path("params.json")) == 1
    assert count_genes(params={"max_genes": 1}, max_genes=2) == 2
    with pytest.raises(ValueError, match="weight_power must be finite"):
        count_genes(params={"weight_power": np.nan})
    with pytest.raises(ValueError, match="params"):
        count_genes(params={"colors": "colors.npy"})


def test_result_is_writable_and_outlives_its_job():
    colors = ONE_HOT[np.arange(50_000) % 6]
    coefs = spotsne.fit(colors, ONE_HOT).gene_coefs
    expected = coefs.copy()
    # A second result of the same size would reuse the memory if it had been freed.
    spotsne.fit(-colors, ONE_HOT)
    coefs *= 2
    assert expected.any() and np.array_equal(coefs, 2 * expected)


def test_decode_finds_the_spots_of_an_array_and_of_files(tile, manifest, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    decoded = spotsne.decode(tile, CODES, origins=[1000, 0])
    actual = {(round(spot["y"]) - 1000, round(spot["x"]), spot["Gene"]) for spot in decoded.spots}
    expected = {(*position, list(CODES)[gene]) for position, gene in zip(POSITIONS, GENES, strict=True)}
    assert len(actual & expected) > 0.95 * len(actual | expected)

    assert np.array_equal(spotsne.decode(manifest, output="out").spots, decoded.spots)
    assert json.loads(Path("out/calibration.json").read_text()) == decoded.calibration
    assert Path("out/tissue.png").exists()


def test_tile_arrays_are_sent_to_workers(tile, manifest, cluster):
    arguments = {"tiles": [tile, tile], "codebook": "codes.txt", "origins": [[0, 0], [0, 300]]}
    expected = spotsne.decode(**arguments).spots
    assert set(expected["tile"]) == {0, 1}
    for target in ({"workers": 2}, {"cluster": cluster}):
        assert np.array_equal(spotsne.decode(**arguments, **target).spots, expected)


def test_threshold_matches_decode_with_the_same_thresholds(manifest):
    spots = spotsne.decode(manifest, output="all", min_quality=0).spots
    thresholds = {"min_quality": 0, "min_intensity": np.median(spots["intensity"])}
    expected = spotsne.decode(manifest, **thresholds).spots
    assert 0 < len(expected) < len(spots)
    assert np.array_equal(spotsne.threshold("all", **thresholds).spots, expected)
    assert np.array_equal(spotsne.threshold("all", output="bright", **thresholds).spots, expected)
    assert len(spotsne.threshold("all", min_intensity=1e6).spots) == 0


def test_explain_matches_command(tile, manifest, run_command, cluster):
    run_command("explain experiment.toml --at 1012,26 -o expected.png")
    expected = Path("expected.png").read_bytes()
    assert spotsne.explain(tile, CODES, origins=[1000, 0], at=(1012, 26)).png == expected
    assert spotsne.explain(manifest, at="1012,26", output="spot.png").png == Path("spot.png").read_bytes() == expected
    client = spotsne.Client(cluster)
    (path,), _ = client.fetch(client.submit("explain", manifest, at=[1012, 26], output="spot.png"), "results")
    assert path.read_bytes() == expected
    with pytest.raises(ValueError, match="at must be finite"):
        spotsne.explain(manifest, at=(1012, 26, np.nan))


def test_cells_counts_decoded_spots_like_numpy(tile):
    spots = spotsne.decode(tile, CODES, origins=[1000, 0], output="decoded").spots
    labels = np.array([[1, 2], [3, 4]], np.uint8).repeat(130, 0).repeat(130, 1)
    spot_labels = labels[np.round(spots["y"] - 1000).astype(int), np.round(spots["x"]).astype(int)]
    expected = pd.crosstab(spot_labels, spots["Gene"])
    for source in (spots, pd.DataFrame(spots), "decoded/spots.csv"):
        result = spotsne.cells(source, labels, origin=[1000, 0])
        assert result.genes == sorted(CODES) and np.array_equal(result.counts, expected)
        assert result.cells[0].tolist() == (1, 1064.5, 64.5, 130**2, expected.loc[1].sum())

    assert np.array_equal(spotsne.cells(spots, labels, origin="1000,0", output="table.csv").counts, expected)
    written = spotsne.cells(spots, labels, origin=[1000, 0], output="table.h5ad")
    assert written.counts is None and written.report["cells"] == 4 and Path("table.h5ad").exists()


def test_dry_run_returns_estimate_and_writes_nothing(manifest):
    decoded = spotsne.decode(manifest, output="out", dry_run=True)
    assert decoded.report["estimate"]["memory"] > 0 and len(decoded.spots) == 0 and not Path("out").exists()
