"""AnnData files and stores, as anndata writes them, through the command line."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from packaging.version import Version

COMMAND = Path(sys.executable).with_name("spotsne")
ROW_COUNT = 300
GENES = ["CD3D", "CD4", "CD8A", "CD19", "MS4A1"]


@pytest.fixture
def embed_input(run_command):
    """Embed an array, or the inputs and flags in a string, and return the embedding."""

    def embed_input(arguments):
        if not isinstance(arguments, str):
            np.save("array.npy", arguments)
            arguments = "array.npy"
        run_command(f"embed {arguments} -o embedding.npy --iterations 4")
        return np.load("embedding.npy")

    return embed_input


@pytest.fixture
def data(table, groups):
    obs = pd.DataFrame(index=[f"cell{row}" for row in range(ROW_COUNT)])
    obs["kind"] = pd.Categorical(np.array(["T", "é", None])[groups])
    obs["cluster"] = pd.Categorical(groups * 5)
    obs["digits"] = pd.Categorical(groups.astype(str))
    obs["barcode"] = np.arange(ROW_COUNT) + 1_234_567_890_123_456_789
    obs["hash"] = np.arange(ROW_COUNT, dtype=np.uint64) + np.uint64(2**63)
    obs["depth"] = pd.array([None, *range(ROW_COUNT - 1)], "Int64")
    obs["is_good"] = groups > 0
    obs["is_doublet"] = pd.array([True, False, None] * (ROW_COUNT // 3), "boolean")
    obs["score"] = [np.nan, 1e-7, 2.0] * (ROW_COUNT // 3)
    return anndata.AnnData(table, obs=obs, var=pd.DataFrame(index=GENES))


def run_expect_failure(arguments):
    result = subprocess.run([COMMAND, *arguments.split()], capture_output=True, text=True)
    assert result.returncode == 1 and "panicked" not in result.stderr, result.stderr
    return result.stderr


def write_layout_5(data, path):
    with h5py.File(path, "w", libver="latest") as file:
        anndata.io.write_elem(file, "/", data, dataset_kwargs={"compression": "gzip"})


def write_shuffled_zstd(data, path):
    data.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        anndata.io.write_elem(file, "X", data.X, dataset_kwargs={"shuffle": True, **hdf5plugin.Zstd()})


def write_zarr_2(data, path):
    anndata.io.write_elem(zarr.create_group(path, zarr_format=2), "/", data)
    zarr.consolidate_metadata(path)


WRITERS = {
    "default.h5ad": lambda data, path: data.write_h5ad(path),
    "zstd.h5ad": lambda data, path: data.write_h5ad(path, compression=hdf5plugin.FILTERS["zstd"]),
    "zstd_shuffle.h5ad": write_shuffled_zstd,
    "layout_5.h5ad": write_layout_5,
    "version_2.zarr": write_zarr_2,
    "version_3.zarr": lambda data, path: data.write_zarr(path, chunks=(70, 2)),
}
# This format requires anndata 0.14, which requires Python 3.13.
if Version(version("anndata")) >= Version("0.14"):
    WRITERS["indexed_keys.h5ad"] = lambda data, path: data.write_h5ad(path, compat="0.14")
    WRITERS["indexed_keys.zarr"] = lambda data, path: data.write_zarr(path, compat="0.14")


@pytest.mark.parametrize("path", WRITERS)
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_matrices_and_copied_genes_are_read_from_every_container(data, table, layout, path, embed_input, run_command):
    data.X = layout(table)
    data.obsm["X_pca"] = table[:, 1:] * 2
    data.obsm["X_scVI"] = pd.DataFrame(table[::-1] + 1, index=data.obs_names, columns=list("abcde"))
    data.uns["neighbors"] = {"params": {"use_rep": "X_scVI", "n_pcs": 4}}
    WRITERS[path](data, path)
    assert np.array_equal(embed_input(f"{path} --matrix X"), embed_input(table))
    run_command(f"embed {path} --label CD3D --keep CD8* -o embedding.csv --iterations 4")
    result = pd.read_csv("embedding.csv", index_col="index").astype(np.float32)
    assert np.array_equal(result[["tsne1", "tsne2"]], embed_input(table[::-1, :4] + 1))
    assert np.array_equal(result[["CD3D", "CD8A"]], table[:, [0, 2]]) and list(result.index) == list(data.obs_names)
    assert "X_pca, X_scVI" in run_expect_failure(f"inspect {path} --matrix missing")


@pytest.mark.parametrize("path", WRITERS)
def test_obs_keeps_its_types_and_nulls_in_a_new_file(data, path, run_command):
    WRITERS[path](data, path)
    data[:0].copy().write_zarr("empty.zarr")  # With a Zarr input, the output is a new file and not a copy.
    run_command(f"embed {path} empty.zarr --keep {','.join(data.obs)} -o new.h5ad --iterations 0")
    obs = anndata.read_h5ad("new.h5ad").obs
    pd.testing.assert_frame_equal(obs[list(data.obs)], data.obs, check_index_type=False, check_categorical=False)
    with h5py.File("new.h5ad") as file:
        assert file["obs/kind"].attrs["ordered"] is np.False_
        assert list(file["obs/kind/codes"][:3]) == [0, 1, -1]


@pytest.mark.parametrize("path", [path for path in WRITERS if path.endswith(".h5ad")])
def test_copy_adds_or_replaces_the_embedding(data, table, path, embed_input, run_command):
    data.obsm["X_pca"] = table[:, :3]
    WRITERS[path](data, path)
    run_command(f"embed {path} -o first.h5ad --iterations 0")
    run_command("embed first.h5ad -o second.h5ad --iterations 4")
    copy = anndata.read_h5ad("second.h5ad")
    assert sorted(copy.obsm) == ["X_pca", "X_tsne"] and np.array_equal(copy.X, table)
    assert np.array_equal(copy.obsm["X_tsne"], embed_input(table[:, :3]))


@pytest.mark.parametrize("path", ["zstd_shuffle.h5ad", "layout_5.h5ad", "version_3.zarr"])
def test_batches_that_span_chunks_are_read(path, run_command):
    values = np.random.default_rng(0).normal(size=(2500, 700)).astype(np.float32)
    data = anndata.AnnData(values)
    if path.endswith(".zarr"):
        data.write_zarr(path, chunks=(333, 300))
    else:
        WRITERS[path](data, path)
    run_command(f"embed {path} --columns 1,699 --keep 350 -o embedding.csv --iterations 0")
    result = pd.read_csv("embedding.csv")
    assert np.array_equal(result["350"].astype(np.float32), values[:, 350])
    assert list(result["index"]) == list(range(2500))


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8"])
def test_float_types_are_read(table, dtype, embed_input):
    values = table.astype(np.float16)
    anndata.AnnData(values.astype(dtype)).write_h5ad("input.h5ad")
    assert np.array_equal(embed_input("input.h5ad"), embed_input(values.astype(np.float32)))


def test_gene_is_copied_by_its_symbol_from_raw(data, table, run_command):
    data.var = pd.DataFrame({"gene_symbols": GENES}, index=[f"ENSG{gene:011}" for gene in range(5)])
    data.raw = data
    data[:, :3].copy().write_h5ad("input.h5ad")
    run_command("embed input.h5ad --label ms4a1 -o embedding.csv --iterations 0")
    assert np.array_equal(pd.read_csv("embedding.csv").iloc[:, -1].astype(np.float32), table[:, 4])


def test_zarr_string_that_overruns_its_chunk_is_rejected(data):
    write_zarr_2(data, "input.zarr")
    # anndata 0.14 writes the index as a nullable array, whose strings are in `values`.
    array = "var/_index/values" if Path("input.zarr/var/_index/values").exists() else "var/_index"
    Path("input.zarr", array, "0").write_bytes(np.array([5, 999, 0, 0, 0, 0], "<u4").tobytes())
    metadata = Path("input.zarr", array, ".zarray")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"compressor": None}))
    assert f"{array}: a chunk is corrupt" in run_expect_failure("inspect input.zarr")


def add_pca(data, keeps_loadings):
    centred = data.X - data.X.mean(axis=0)
    loadings = np.linalg.svd(centred, full_matrices=False)[2][:4].T
    data.obsm["X_pca"] = centred @ loadings
    if keeps_loadings:
        data.varm["PCs"] = loadings
    return data


@pytest.mark.parametrize("keeps_loadings", [True, False])
def test_pca_of_several_files_is_used_only_if_its_basis_is_shared(
    data, table, keeps_loadings, embed_input, run_command
):
    for name, rows in {"a": slice(0, 140), "b": slice(140, None)}.items():
        add_pca(data[rows].copy(), keeps_loadings).write_h5ad(f"separate_{name}.h5ad")
        add_pca(data.copy(), keeps_loadings)[rows].copy().write_h5ad(f"shared_{name}.h5ad")
    assert np.array_equal(embed_input("separate_a.h5ad separate_b.h5ad"), embed_input(table))
    assert np.array_equal(embed_input("shared_a.h5ad shared_b.h5ad"), embed_input(add_pca(data, False).obsm["X_pca"]))
    assert "embedding X, because each file's X_pca" in run_command("inspect separate_a.h5ad separate_b.h5ad")
    assert not np.array_equal(embed_input("separate_a.h5ad separate_b.h5ad --matrix X_pca"), embed_input(table))


def test_integration_of_unknown_basis_is_rejected(data, table):
    data.obsm["X_scVI"] = table
    data.uns["neighbors"] = {"params": {"use_rep": "X_scVI"}}
    data[:100].copy().write_h5ad("a.h5ad")
    data[100:].copy().write_h5ad("b.h5ad")
    message = run_expect_failure("embed a.h5ad b.h5ad -o embedding.csv")
    assert "X_scVI" in message and "--matrix" in message


def test_directory_skips_own_copies_but_not_the_embeddings_of_scanpy(data, table, run_command):
    Path("samples").mkdir()
    data[:100].copy().write_zarr("samples/a.zarr")
    data.obsm["X_tsne"] = table[:, :2]
    data[100:].copy().write_h5ad("samples/b.h5ad")
    run_command("embed samples/b.h5ad -o samples/copy.h5ad --iterations 0")
    run_command("embed samples -o embedding.csv --iterations 0 --report run.json")
    assert list(pd.read_csv("embedding.csv")["index"]) == list(data.obs_names)
    assert json.loads(Path("run.json").read_text())["files"] == {
        "used": ["samples/a.zarr", "samples/b.h5ad"],
        "skipped": [{"name": "samples/copy.h5ad", "reason": "written by spotsne"}],
    }


def test_partition_keys_of_a_parquet_dataset_are_copied(table, embed_input, run_command):
    keys = pd.DataFrame({"tissue": np.repeat(["gut/ileum", "lung"], 150), "day": np.repeat([1, 2, 1, 2], 75)})
    pd.DataFrame(table, columns=GENES).join(keys).to_parquet("dataset", partition_cols=list(keys))
    Path("dataset/_SUCCESS").touch()
    run_command("embed dataset --label day -o embedding.csv --iterations 4")
    result = pd.read_csv("embedding.csv")
    assert np.array_equal(result[["tsne1", "tsne2"]].astype(np.float32), embed_input(table))
    assert result[list(keys)].equals(keys)
