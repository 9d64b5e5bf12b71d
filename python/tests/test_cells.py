"""Checks `cells` against scikit-image, and its store with SpatialData's reader."""

import numpy as np
import pandas as pd
import pytest
import spatialdata
from skimage.segmentation import expand_labels

GENES = ["Sst", "Vip", "y", "Gad1, 2"]


def write_inputs(shape, pixel_size):
    """Write labels.npy, and spots.csv in units of 0.25 micrometres. Return the labels, spots and spots' pixels."""
    rng = np.random.default_rng(0)
    labels = np.zeros(shape, "u2")
    for label in rng.permutation(300) + 1:
        labels[tuple(slice(start, start + rng.integers(1, 4)) for start in rng.integers(0, shape))] = label
    np.save("labels.npy", labels)
    pixels = rng.integers(0, shape, (3000, len(shape))).T
    y, x = pixels[-2] * pixel_size + 100, pixels[-1] * pixel_size - 20
    spots = pd.DataFrame({"Gene": rng.choice(GENES, 3000), "y": y, "x": x, "y_um": y / 4, "x_um": x / 4})
    spots.assign(z_stack=pixels[0]).to_csv("spots.csv", index=False)
    return labels, spots, tuple(pixels)


@pytest.mark.parametrize(
    ("shape", "distance", "plane_spacing"), [((1100, 600), 25, 1), ((12, 90, 300), 5, 1), ((12, 90, 300), 7.5, 2.5)]
)
def test_store_has_scikit_image_labels_with_their_spots_and_counts(run_command, shape, distance, plane_spacing):
    labels, spots, pixels = write_inputs(shape, pixel_size=2)
    geometry = f"--origin 100,-20 --pixel-size 2 --expand {2 * distance} --plane-spacing {2 * plane_spacing}"
    run_command(f"cells spots.csv --labels labels.npy {geometry} -o cells.zarr --assignments assigned.csv")
    store = spatialdata.read_zarr("cells.zarr")

    expected = expand_labels(labels, distance, spacing=[plane_spacing, 1, 1][-len(shape) :])
    np.testing.assert_array_equal(store["cells"].to_numpy(), expected)
    spots["cell"] = expected[pixels]
    for actual in (store["spots"].compute(), pd.read_csv("assigned.csv")):
        for column in ("Gene", "y", "x", "cell"):
            np.testing.assert_array_equal(actual[column].to_numpy(), spots[column])

    table, cells = store["table"], np.unique(expected)[1:]
    counts = pd.crosstab(spots["cell"], spots["Gene"]).reindex(index=cells, columns=table.var_names, fill_value=0)
    np.testing.assert_array_equal(table.X.toarray(), counts)
    np.testing.assert_array_equal(table.obs["area"], np.bincount(expected.ravel())[cells])
    np.testing.assert_allclose(table.obs["x_um"], table.obsm["spatial"][:, 0] / 4)

    # SpatialData's own centroids, in micrometres, show that the labels and the table are aligned.
    centroids = spatialdata.get_centroids(store["cells"]).compute().loc[table.obs["cell"]]
    np.testing.assert_allclose(centroids[["y", "x"]], table.obs[["y_um", "x_um"]], atol=1e-6)
    points = spatialdata.transform(store["spots"], to_coordinate_system="global").compute()
    np.testing.assert_allclose(points[["y", "x"]], spots[["y_um", "x_um"]])
    joined = spatialdata.join_spatialelement_table(sdata=store, spatial_element_names="cells", table_name="table")[1]
    assert joined.n_obs == len(cells)
    store.write("copy.zarr")
