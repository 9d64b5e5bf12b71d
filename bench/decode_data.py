"""Generates the inputs of decode.py. Runs as a subprocess, so that its arrays do not inflate measured peak RSS."""

import argparse
from pathlib import Path

import numpy as np
from measure import get_test_data_path
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

Float32Array = NDArray[np.float32]

PEER_PIXEL_COUNT = 500_000
PIXELS_PER_SPOT = 250
SPOT_SIGMA = 1.5
SPOT_RADIUS = 5


def resample_real_pixels(directory: Path, pixel_count: int) -> None:
    source = get_test_data_path("data", "omp-golden", "real_7x7_default")
    colours = np.load(source / "colors.npy")
    np.save(directory / "colors.npy", colours[np.random.default_rng(1).integers(len(colours), size=pixel_count)])
    for name in ("bled_codes.npy", "gene_efficiency.npy"):
        np.save(directory / name, np.load(source / name))


def sample_codes(gene_count: int, round_count: int, channel_count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Samples codes whose digit sum is a multiple of `channel_count`, so the minimum Hamming distance is 2."""
    codes: dict[tuple[int, ...], None] = {}
    while len(codes) < gene_count:
        code = rng.integers(channel_count, size=round_count)
        code[-1] = -code[:-1].sum() % channel_count
        if len(set(code)) > 1:
            codes[tuple(code)] = None
    return np.array(list(codes))


def render_spots(
    shape: tuple[int, int, int], centres: NDArray[np.float64], amplitudes: NDArray[np.float64]
) -> Float32Array:
    """Renders one plane of one round as [channel, y, x]: a Gaussian for each spot, scaled by its `amplitudes`."""
    channel_count, tile_size, _ = shape
    offsets = np.arange(-SPOT_RADIUS, SPOT_RADIUS + 1)
    pixels = np.round(centres).astype(int)[:, :, None] + offsets
    is_inside = (pixels >= 0) & (pixels < tile_size)
    gaussians = np.exp(-((pixels - centres[:, :, None]) ** 2) / (2 * SPOT_SIGMA**2)) * is_inside
    pixels = pixels.clip(0, tile_size - 1)
    pixel_indices = (pixels[:, 0, :, None] * tile_size + pixels[:, 1, None, :]).ravel()
    point_spread = gaussians[:, 0, :, None] * gaussians[:, 1, None, :]
    images = [
        np.bincount(pixel_indices, (point_spread * amplitudes[:, channel, None, None]).ravel(), tile_size * tile_size)
        for channel in range(channel_count)
    ]
    return np.array(images, np.float32).reshape(shape)


def simulate_tile(
    directory: Path, round_count: int, channel_count: int, gene_count: int, tile_size: int, plane_count: int
) -> None:
    """Writes one tile with the noise and spot density of make_tiles.py, for any code length, dye count and depth."""
    rng = np.random.default_rng(1)
    dyes = sample_codes(gene_count, round_count, channel_count, rng)
    bleed_matrix = 0.8 * np.eye(channel_count) + 0.2 * np.eye(channel_count, k=1) + 0.08 * np.eye(channel_count, k=-1)
    spot_count = tile_size * tile_size * max(plane_count // 5, 1) // PIXELS_PER_SPOT
    abundance = rng.lognormal(0, 1, gene_count)
    spot_genes = rng.choice(gene_count, spot_count, p=abundance / abundance.sum())
    centres, depths = rng.uniform(0, tile_size - 1, (spot_count, 2)), rng.uniform(0, plane_count - 1, spot_count)
    amplitudes = bleed_matrix[dyes[spot_genes]] * rng.lognormal(np.log(900), 0.5, (spot_count, 1, 1))
    amplitudes *= rng.lognormal(0, 0.2, (spot_count, round_count, 1))

    shape = (round_count, channel_count, plane_count, tile_size, tile_size)
    tile = np.lib.format.open_memmap(directory / "tile_0_0.npy", "w+", np.uint16, shape)
    noise = rng.standard_normal(2 * channel_count * tile_size * tile_size, np.float32)
    for round_index, z in np.ndindex(round_count, plane_count):
        is_in_focus = np.abs(depths - z) < 3.5
        attenuation = np.exp(-((depths[is_in_focus] - z) ** 2) / 2)[:, None]
        image = 300 + render_spots(
            (channel_count, tile_size, tile_size),
            centres[is_in_focus],
            amplitudes[is_in_focus, round_index] * attenuation,
        )
        image += 2 * np.sqrt(image) * noise[rng.integers(image.size) :][: image.size].reshape(image.shape)
        tile[round_index, :, z] = image.clip(0, 65535)
    codes = (f"g{gene}\t{''.join(map(str, code))}\n" for gene, code in enumerate(dyes))
    (directory / "codebook.txt").write_text("".join(codes))
    truth = (f"g{gene},{y:.2f},{x:.2f}\n" for gene, (y, x) in zip(spot_genes, centres, strict=True))
    (directory / "truth.csv").write_text("gene,y,x\n" + "".join(truth))
    manifest = 'codebook = "codebook.txt"\naxes = "rczyx"\n[[tiles]]\npath = "tile_0_0.npy"\norigin = [0, 0]\n'
    (directory / "experiment.toml").write_text(manifest)


def write_arrays(directory: Path) -> None:
    """Writes the first tile's band-pass filtered colours and one-hot bled codes, for the solvers that take arrays."""
    tile = np.load(directory / "tile_0_0.npy", mmap_mode="r")
    plane = tile if tile.ndim == 4 else tile[:, :, tile.shape[2] // 2]
    round_count, channel_count, _, tile_size = plane.shape
    image = plane[:, :, : PEER_PIXEL_COUNT // tile_size].astype(np.float32)
    image = gaussian_filter(image, 1.3, axes=(2, 3)) - gaussian_filter(image, 2.6, axes=(2, 3))
    colours = image.reshape(round_count, channel_count, -1).transpose(2, 0, 1) / np.float32(np.percentile(image, 99.95))
    np.save(directory / "colors.npy", np.resize(colours, (PEER_PIXEL_COUNT, round_count, channel_count)))
    lines = (directory / "codebook.txt").read_text().splitlines()
    dyes = np.array([[int(digit) for digit in line.split()[1]] for line in lines])
    np.save(directory / "bled_codes.npy", (np.eye(channel_count)[dyes] / np.sqrt(round_count)).astype(np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--real", type=int, metavar="PIXELS")
    parser.add_argument("--simulate", type=int, nargs=5, metavar=("ROUNDS", "CHANNELS", "GENES", "SIZE", "PLANES"))
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    if args.real:
        return resample_real_pixels(args.directory, args.real)
    if args.simulate:
        simulate_tile(args.directory, *args.simulate)
    write_arrays(args.directory)


if __name__ == "__main__":
    main()
