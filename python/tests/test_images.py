"""Checks that images written by tifffile, Pillow, zarr-python and SciPy yield the same results as `.npy`."""

from pathlib import Path

import numcodecs
import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
import tifffile
import zarr
from PIL import Image
from zarr import codecs

rng = np.random.default_rng(0)
# The labels mix compressible runs, incompressible noise, and zero chunks, which Zarr omits from the store.
LABELS = rng.integers(0, 700, (31, 27)).astype("u2").repeat(7, 0).repeat(9, 1)
LABELS[:40] = rng.integers(0, 700, (40, 243))
LABELS[128:, :128] = 0


def make_tiff_writer(dtype="u2", **options):
    return lambda path: tifffile.imwrite(path, LABELS.astype(dtype), **options)


def make_zarr_writer(version, dtype="u2", chunks=(64, 100), **options):
    return lambda path: zarr.create_array(
        path, data=LABELS.astype(dtype), zarr_format=version, chunks=chunks, **options
    )


def make_npz_writer(kind, compressed=True):
    def write_labels(path):
        with open(path, "wb") as file:
            scipy.sparse.save_npz(file, kind(LABELS), compressed=compressed)

    return write_labels


def make_ome_zarr_writer(version):
    def write_labels(path):
        levels = [{"axes": [{"name": name} for name in "tczyx"], "datasets": [{"path": "s0"}, {"path": "s1"}]}]
        attributes = {"multiscales": levels} if version == 2 else {"ome": {"multiscales": levels}}
        group = zarr.create_group(path, zarr_format=version, attributes=attributes)
        group.create_array("s0", data=LABELS[None, None, None])
        group.create_array("s1", data=LABELS[None, None, None, ::2, ::2])

    return write_labels


def write_zip_store(path):
    with zarr.storage.ZipStore(path, mode="w") as store:
        make_zarr_writer(3)(store)


def write_tiff_pyramid(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(LABELS, subifds=1, tile=(64, 64), compression="zlib")
        file.write(LABELS[::2, ::2], subfiletype=1, tile=(64, 64))


def write_sparse_tiff(path, **options):
    tiles = (LABELS[y : y + 64, x : x + 64] for y in range(0, 217, 64) for x in range(0, 243, 64))
    stored_tiles = (tile if tile.any() else None for tile in tiles)
    tifffile.imwrite(path, stored_tiles, shape=LABELS.shape, dtype="u2", tile=(64, 64), **options)


def write_tiff_with_thumbnail(path, ome):
    with tifffile.TiffWriter(path, ome=ome) as file:
        file.write(np.ones((130, 40, 3), "u1"), compression="jpeg")
        file.write(LABELS)
        file.write(LABELS[::4, ::4])


WRITERS = {
    "png": lambda path: Image.fromarray(LABELS).save(path, "PNG"),
    "tiff-12-bit": make_tiff_writer(bitspersample=12),
    "tiff-float-predictor": make_tiff_writer("f4", compression="zstd", predictor=True, tile=(48, 32)),
    "tiff-jpeg2000": make_tiff_writer(compression="jpeg2000", rowsperstrip=50),
    "tiff-jpeg2000-signed": make_tiff_writer("i2", compression="jpeg2000", tile=(64, 96)),
    "tiff-lzw-big-endian": make_tiff_writer(compression="lzw", predictor=True, byteorder=">", tile=(256, 256)),
    "tiff-palette": make_tiff_writer(colormap=np.zeros((3, 65536), "u2"), compression="packbits"),
    "tiff-sparse": write_sparse_tiff,
    "tiff-sparse-zstd": lambda path: write_sparse_tiff(path, compression="zstd"),
    "tiff-thumbnail": lambda path: write_tiff_with_thumbnail(path, ome=False),
    "tiff-thumbnail-ome": lambda path: write_tiff_with_thumbnail(path, ome=True),
    "tiff-white-is-zero": make_tiff_writer(photometric="miniswhite", compression="zlib"),
    "tiff": make_tiff_writer(),
    "tiff-big-endian": make_tiff_writer("i4", byteorder=">", bigtiff=True, rowsperstrip=5),
    "tiff-deflate": make_tiff_writer("u4", compression="zlib", predictor=True, rowsperstrip=50),
    "tiff-tiles": make_tiff_writer("u8", tile=(32, 48)),
    "tiff-imagej": make_tiff_writer("f4", imagej=True),
    "tiff-pyramid": write_tiff_pyramid,
    "zarr2": make_zarr_writer(2),
    "zarr2-plain": make_zarr_writer(2, ">i4", compressors=None, order="F"),
    "zarr2-nested": make_zarr_writer(
        2, chunk_key_encoding={"name": "v2", "separator": "/"}, compressors=numcodecs.Zlib()
    ),
    "zarr2-lz4": make_zarr_writer(2, compressors=numcodecs.LZ4()),
    "zarr2-gzip": make_zarr_writer(2, "f8", compressors=numcodecs.GZip()),
    **{
        f"zarr2-blosc-{name}-{shuffle}-{dtype}": make_zarr_writer(
            2, dtype, chunks, compressors=numcodecs.Blosc(name, 5, shuffle, block)
        )
        for name, dtype, chunks, block in [
            ("lz4", "u2", (64, 100), 0),
            ("lz4hc", "i8", (217, 243), 2048),
            ("zstd", "u4", (51, 37), 1024),
            ("zlib", "u2", (128, 128), 512),
            ("blosclz", "u2", (64, 100), 0),
        ]
        for shuffle in range(3)
    },
    "zarr2-blosc-stored": make_zarr_writer(2, compressors=numcodecs.Blosc("lz4", 0)),
    "zarr2-delta": make_zarr_writer(2, filters=numcodecs.Delta("<u2")),
    "zarr2-nan-attribute": make_zarr_writer(2, attributes={"exposure": float("nan")}),
    "zarr3": make_zarr_writer(3),
    "zarr3-nan-attribute": make_zarr_writer(3, attributes={"exposure": float("nan")}),
    "zarr3-delta": make_zarr_writer(3, filters=codecs.numcodecs.Delta(dtype="<u2")),
    "zarr3-delta-shards": make_zarr_writer(
        3, "i4", (32, 50), shards=(64, 100), filters=codecs.numcodecs.Delta(dtype="int32")
    ),
    "zarr3-zip": write_zip_store,
    "zarr3-shards": make_zarr_writer(3, chunks=(32, 50), shards=(128, 100), compressors=codecs.BloscCodec()),
    "zarr3-transposed": make_zarr_writer(
        3,
        "i4",
        filters=codecs.TransposeCodec(order=(1, 0)),
        serializer=codecs.BytesCodec(endian="big"),
        compressors=[codecs.GzipCodec(), codecs.Crc32cCodec()],
    ),
    "ome-zarr2": make_ome_zarr_writer(2),
    "ome-zarr3": make_ome_zarr_writer(3),
    "coo": make_npz_writer(scipy.sparse.coo_matrix),
    "coo-array": make_npz_writer(scipy.sparse.coo_array, compressed=False),
    "csr": make_npz_writer(scipy.sparse.csr_array),
    "csc": make_npz_writer(scipy.sparse.csc_matrix),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_cell_table_matches_numpy_for_each_label_format(run_command, tmp_path, kind):
    WRITERS[kind](tmp_path / "labels")
    y, x = np.indices(LABELS.shape).reshape(2, -1)
    (tmp_path / "spots.csv").write_text(
        "Gene,y,x\n" + "".join(f"Sst,{y},{x}\n" for y, x in zip(y[::5], x[::5], strict=True))
    )
    run_command("cells spots.csv --labels labels -o cells.csv")

    labels = LABELS.ravel()
    cells = np.unique(labels)[1:]
    area, spots = (np.bincount(labels[::step], minlength=700)[cells] for step in (1, 5))
    centroid = [np.bincount(labels, coordinate)[cells] / area for coordinate in (y, x)]
    table = np.loadtxt(tmp_path / "cells.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table, np.column_stack([cells, *centroid, area, spots, spots]), atol=0.0051, rtol=0)


def write_ome_zarr_tile(path, tile, **multiscale):
    attributes = {"multiscales": [{"datasets": [{"path": "0"}], **multiscale}]}
    zarr.create_group(path, zarr_format=2, attributes=attributes).create_array("0", data=tile)


AXIS_TYPES = {"step": "time", "dye": "channel", "row": "space", "column": "space"}
TILE_WRITERS = {
    "ome": lambda path, tile: tifffile.imwrite(
        path, tile, ome=True, photometric="minisblack", metadata={"axes": "TCYX"}
    ),
    "ome-channels-first": lambda path, tile: tifffile.imwrite(
        path, tile.swapaxes(0, 1), ome=True, photometric="minisblack", metadata={"axes": "CTYX"}, compression="zlib"
    ),
    "imagej": lambda path, tile: tifffile.imwrite(path, tile, imagej=True, metadata={"axes": "TCYX"}),
    "imagej-one-page": lambda path, tile: tifffile.imwrite(
        path, tile, imagej=True, truncate=True, byteorder=">", metadata={"axes": "TCYX"}
    ),
    "ome-interleaved": lambda path, tile: tifffile.imwrite(
        path, np.moveaxis(tile, 1, -1), ome=True, planarconfig="contig", metadata={"axes": "TYXS"}, compression="zlib"
    ),
    "ome-zarr-axis-types": lambda path, tile: write_ome_zarr_tile(
        path, tile, axes=[{"name": name, "type": kind} for name, kind in AXIS_TYPES.items()]
    ),
    "ome-zarr-0.2": lambda path, tile: write_ome_zarr_tile(path, tile[:, :, None], version="0.2"),
    "zarr": lambda path, tile: zarr.create_array(
        path, data=tile.transpose(2, 0, 3, 1), chunks=(50, 2, 64, 4), dimension_names=["y", "round", "x", "channel"]
    ),
}


def test_tiles_with_axis_metadata_decode_identically_to_npy(run_command):
    def decode_tile(path, settings=""):
        Path("one.toml").write_text(f'codebook = "demo/tissue/codebook.txt"\n{settings}\n[[tiles]]\npath = "{path}"')
        run_command("decode one.toml -o decoded --workers 2")
        return Path("decoded/spots.csv").read_text()

    run_command("demo -o demo")
    expected = decode_tile("demo/tissue/tile_0.npy", 'axes = "rcyx"')
    assert expected.count("\n") > 1000
    for kind, write in TILE_WRITERS.items():
        write(kind, np.load("demo/tissue/tile_0.npy"))
        assert decode_tile(kind) == expected, kind


@pytest.mark.parametrize("colour_space", ["ycbcr", "rgb"])
def test_jpeg_tile_has_the_colours_that_tifffile_reads(run_command, colour_space):
    random = np.random.default_rng(1)
    codes = np.array([[0, 1, 2, 0], [1, 2, 0, 2], [2, 0, 1, 1], [0, 2, 2, 1], [1, 0, 0, 1], [2, 1, 0, 0]])
    tile = np.zeros((4, 160, 160, 3))
    for index, (y, x) in enumerate(np.ndindex(12, 12)):
        tile[range(4), 14 + 12 * y, 14 + 12 * x, codes[index % 6]] = random.uniform(1500, 2500)
    tile = scipy.ndimage.gaussian_filter(tile, (0, 1.5, 1.5, 0)) + random.normal(30, 2, tile.shape)
    options = {"level": 95, "outcolorspace": colour_space}
    tifffile.imwrite("tile.tif", tile.astype("u1"), compression="jpeg", compressionargs=options, rowsperstrip=48)
    np.save("tile.npy", tifffile.imread("tile.tif"))
    Path("genes.txt").write_text("".join(f"g{index} {''.join(map(str, code))}\n" for index, code in enumerate(codes)))

    def decode_tile(path):
        Path("one.toml").write_text(f'codebook = "genes.txt"\naxes = "ryxc"\n[[tiles]]\npath = "{path}"')
        run_command("decode one.toml -o decoded")
        rows = [line.split(",") for line in Path("decoded/spots.csv").read_text().splitlines()[1:]]
        return {(row[0], round(float(row[1])), round(float(row[2]))) for row in rows}

    expected = decode_tile("tile.npy")
    assert len(expected) > 130
    # JPEG decoders round differently.
    assert len(decode_tile("tile.tif") ^ expected) <= 6
