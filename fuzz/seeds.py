"""Writes the seed corpus: a few small, valid files for each fuzz target."""

import gzip
import io
import json
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import flowio
import numpy as np
import pandas as pd
import scipy.sparse
import tifffile
import zarr
from PIL import Image

VALUES = np.arange(24, dtype=np.float32).reshape(6, 4) % 5
STACK = np.arange(2 * 3 * 16 * 16, dtype=np.uint16).reshape(2, 3, 16, 16)
FRAME = pd.DataFrame(VALUES, columns=list("abcd")).assign(id=range(6), kind=pd.Categorical(list("xyxyxy")))
SEPARATOR = b"\n=====\n"


def write_to_bytes(write: Callable[[io.BytesIO], object]) -> bytes:
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def generate_csv_seeds() -> Iterator[bytes]:
    text = FRAME.to_csv()
    yield from (text.encode(), text.encode("utf-16"), gzip.compress(text.encode()))
    yield b"A title\r\n\r\n" + FRAME.to_csv(sep=";", decimal=",").encode()
    yield b'# cell y x area spots A\n1 2 3 4 5 "1,234.5"\n2 3 4 5 6 NA\n'


def generate_npy_seeds() -> Iterator[bytes]:
    for array in (VALUES, np.asfortranarray(VALUES, ">i2"), STACK[:, :, :3, :3]):
        yield write_to_bytes(partial(np.save, arr=array))


def generate_fcs_seeds() -> Iterator[bytes]:
    keywords = {"spillover": "2,A,B,1,0.1,0.2,1", "timestep": "0.1"}
    names = ["A", "B", "Nd142Di", "Time"]
    float_file = write_to_bytes(
        lambda file: flowio.create_fcs(file, VALUES.ravel().tolist(), names, metadata_dict=keywords)
    )
    yield from (float_file, float_file.replace(b"DATATYPE/F", b"DATATYPE/I").replace(b"P1E/0,0", b"P1E/4,1"))


def generate_h5ad_seeds() -> Iterator[bytes]:
    with TemporaryDirectory() as directory:
        path = Path(directory, "a.h5ad")
        for matrix in (VALUES, scipy.sparse.csr_matrix(VALUES), scipy.sparse.csc_matrix(VALUES)):
            anndata.AnnData(matrix, obs=FRAME[["kind"]].rename(index=str)).write_h5ad(path)
            yield path.read_bytes()


def generate_anndata_zarr_seeds() -> Iterator[bytes]:
    for zarr_format, matrix in ((2, VALUES), (3, scipy.sparse.csr_matrix(VALUES))):
        files: dict[str, zarr.core.buffer.Buffer] = {}
        annotated = anndata.AnnData(matrix, obs=FRAME[["kind"]].rename(index=str))
        anndata.io.write_elem(zarr.create_group(files, zarr_format=zarr_format), "/", annotated)
        yield b"".join(key.encode() + b"\n" + content.to_bytes() + SEPARATOR for key, content in files.items())


def generate_row_label_seeds() -> Iterator[bytes]:
    yield from (b'label\n"T, a"\n\nB\nB\n1\n2\n', b"1\r\n2\r\n3\r\n4\r\n")
    yield write_to_bytes(partial(np.save, arr=np.array(list("abcdef"))))


def generate_parquet_seeds() -> Iterator[bytes]:
    for compression in (None, "snappy"):
        yield FRAME.to_parquet(compression=compression, row_group_size=4, store_schema=False)


def generate_codebook_seeds() -> Iterator[bytes]:
    yield from (b"Gene,Code\nActb,ACGT\nGad1,TTGA\n", b"Actb 0123\nGad1 3210\n")
    codeword = [{"r": 0, "c": 1, "v": 1}, {"r": 1, "c": 0, "v": 1}]
    yield json.dumps({"version": "0.0.0", "mappings": [{"codeword": codeword, "target": "Actb"}]}).encode()


def generate_experiment_seeds() -> Iterator[bytes]:
    yield b'codebook = "c"\naxes = "rcyx"\nuse_channels = [0, 2]\n[[tiles]]\npath = "t"\norigin = [0.5, 2]\n'
    yield (
        b'codebook = "c"\naxes = "czyx"\nbases = "AC"\nrounds = ["a", "b"]\nfiltered = true\noffset = 1\n'
        b'pixel_size = 0.2\n[[tiles]]\npath = "t{round}"\norigin = [0, 0, 0]\nanchor = "a"\n'
    )


def generate_calibration_seeds() -> Iterator[bytes]:
    required = {"version": 1, "channel_norm": [1, 2.5], "bleed_matrix_dye_by_channel": [[1, 0], [0.1, 1]]}
    optional = {"channels": ["A", "C"], "filter_radii": [2, 4], "gene_efficiency": {"Actb": [1, 0.5]}}
    yield json.dumps(required | optional).encode()


def generate_candidate_seeds() -> Iterator[bytes]:
    header = b"Gene,y,x,z_stack,score,intensity,quality,tile,coefficient,gap,near,ring,passes,decoy,called\n"
    yield header + b"Actb,1.5,2,0,0.5,0.25,9.5,0,0.5,0,9,3,1,0,1\n'=Gad1,3,4,1,1,1,1,1,1,0.1,1,1,0,0,0\n"


def generate_transform_seeds() -> Iterator[bytes]:
    image = {"matrix": [[1.01, 0, 2.5], [0, 1, -3]], "z_shift": 0.5}
    warp = {"size": [90, 80], "control_points": [[[0, 0.5]] * 4] * 4}
    tile = {"origin": [0, 1.5, 0], "rounds": [{"channels": [image], "warp": warp}]}
    yield json.dumps({"version": 1, "tile_size": [90, 80], "tiles": [tile]}).encode()


def generate_summary_seeds() -> Iterator[bytes]:
    names = {"genes": ["Actb"], "decoys": ["decoy_1"], "controls": 1, "decoy_codes": ["01"]}
    yield json.dumps({"version": 1, **names, "tiles": [[0, 0, 9, 9]], "stack": False, "pixel_size": 0.2}).encode()


def generate_cluster_seeds() -> Iterator[bytes]:
    yield b'address = "a:1"\nother_addresses = ["[::1]:1"]\ntoken = "t"\nserver_name = "a"\ncertificate = """c"""\n'


def generate_directory_seeds() -> Iterator[bytes]:
    index = b"\x02\x07.zarray\x02\x030.0\x03"
    yield len(index).to_bytes(8, "little") + index + b"{}abc"


def generate_png_seeds() -> Iterator[bytes]:
    grey = Image.fromarray(STACK[0, 0].astype(np.uint8))
    for image in (Image.fromarray(STACK[0, 0]), grey.quantize(4), grey.convert("RGBA"), grey.convert("1")):
        yield write_to_bytes(partial(image.save, format="PNG"))


def generate_zip_seeds() -> Iterator[bytes]:
    for seed, compression in zip(generate_zarr_seeds(), (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), strict=False):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", compression) as archive:
            for name, content in zip((".zarray", "1.1"), seed.split(SEPARATOR), strict=True):
                archive.writestr(name, content)
        yield file.getvalue()


def generate_tiff_seeds() -> Iterator[bytes]:
    layouts = [{}, {"ome": True, "compression": "zlib"}, {"imagej": True}, {"bigtiff": True, "tile": (16, 16)}]
    for layout in layouts:
        yield write_to_bytes(partial(tifffile.imwrite, data=STACK, photometric="minisblack", **layout))
    encodings = [{"compression": name} for name in ("jpeg2000", "packbits", "zstd")]
    for encoding in [*encodings, {"compression": "lzw", "predictor": True, "byteorder": ">"}, {"bitspersample": 12}]:
        yield write_to_bytes(partial(tifffile.imwrite, data=STACK[0, 0], rowsperstrip=9, **encoding))
    yield write_to_bytes(partial(tifffile.imwrite, data=STACK[0].T.astype(np.uint8), compression="jpeg"))


def generate_zarr_seeds() -> Iterator[bytes]:
    chunk = STACK[0, 0, :4, :4].tobytes()
    v2_metadata = {"zarr_format": 2, "shape": [6, 6], "chunks": [4, 4], "dtype": "<u2", "order": "C", "fill_value": 0}
    blosc_chunk = bytes([2, 1, 3, 2]) + np.array([32, 32, 48], "<u4").tobytes() + chunk
    bytes_codecs = [{"name": "bytes", "configuration": {"endian": "little"}}]
    sharding = {"chunk_shape": [4, 4], "codecs": bytes_codecs, "index_codecs": bytes_codecs}
    v3_metadata = {"zarr_format": 3, "node_type": "array", "shape": [6, 6], "data_type": "uint16", "fill_value": 0}
    v3_metadata["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": [4, 4]}}
    v3_metadata["chunk_key_encoding"] = {"name": "default"}
    arrays = [
        (v2_metadata | {"compressor": {"id": "zlib"}}, zlib.compress(chunk)),
        (v2_metadata | {"compressor": {"id": "blosc"}}, blosc_chunk),
        (v3_metadata | {"codecs": bytes_codecs}, chunk),
        (
            v3_metadata | {"codecs": [{"name": "sharding_indexed", "configuration": sharding}]},
            chunk + np.array([0, 32], "<u8").tobytes(),
        ),
    ]
    for metadata, content in arrays:
        yield json.dumps(metadata).encode() + SEPARATOR + content


def generate_npz_seeds() -> Iterator[bytes]:
    for layout in (scipy.sparse.coo_matrix, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix):
        yield write_to_bytes(partial(scipy.sparse.save_npz, matrix=layout(VALUES), compressed=False))


GENERATORS = {
    "csv": generate_csv_seeds,
    "npy": generate_npy_seeds,
    "fcs": generate_fcs_seeds,
    "h5ad": generate_h5ad_seeds,
    "anndata_zarr": generate_anndata_zarr_seeds,
    "row_labels": generate_row_label_seeds,
    "parquet": generate_parquet_seeds,
    "codebook": generate_codebook_seeds,
    "experiment": generate_experiment_seeds,
    "calibration": generate_calibration_seeds,
    "candidates": generate_candidate_seeds,
    "transforms": generate_transform_seeds,
    "summary": generate_summary_seeds,
    "cluster": generate_cluster_seeds,
    "directory": generate_directory_seeds,
    "png": generate_png_seeds,
    "zip": generate_zip_seeds,
    "tiff": generate_tiff_seeds,
    "zarr": generate_zarr_seeds,
    "npz": generate_npz_seeds,
}

if __name__ == "__main__":
    for target, generate_seeds in GENERATORS.items():
        directory = Path(sys.argv[1], target)
        directory.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(generate_seeds()):
            (directory / f"seed{index}").write_bytes(seed)
