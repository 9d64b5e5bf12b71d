"""Writes a simulated flow cytometry study into a directory, and a later sample into `later`. Requires FlowIO."""

import sys
from pathlib import Path

import flowio
import numpy as np

EVENT_COUNT = 15_000
DYES = ["BV421", "BV510", "BV605", "FITC", "PerCP", "PE", "PE-Cy7", "APC", "APC-Cy7"]
DETECTORS = [f"{dye}-A" for dye in DYES]
MARKERS = ["CD3", "CD4", "CD8", "CD45RA", "CD19", "CD56", "CD16", "CD14", "HLA-DR"]
# A relative abundance, and the log10 intensity of each expressed marker.
Population = tuple[float, dict[str, float]]
POPULATIONS: list[Population] = [
    (18, {"CD3": 4, "CD4": 4, "CD45RA": 4}),
    (20, {"CD3": 4, "CD4": 4, "CD45RA": 2.5}),
    (10, {"CD3": 4, "CD8": 4.2, "CD45RA": 4}),
    (9, {"CD3": 4, "CD8": 4.2, "CD45RA": 2.7, "HLA-DR": 2.6}),
    (2, {"CD3": 3.9, "CD8": 3.3, "CD56": 3.5}),
    (10, {"CD19": 3.9, "CD45RA": 4, "HLA-DR": 4.2}),
    (9, {"CD56": 3.5, "CD16": 4.1, "CD45RA": 3.9}),
    (1, {"CD56": 4.3, "CD45RA": 3.4}),
    (16, {"CD14": 4.3, "CD4": 2.9, "HLA-DR": 3.8}),
    (3, {"CD14": 3.1, "CD16": 4, "CD4": 2.9, "HLA-DR": 4.1}),
    (1, {"CD4": 3.1, "HLA-DR": 4.5}),
]
ACTIVATED_T_CELLS = {"CD3": 4, "CD8": 4.2, "HLA-DR": 4}
BLASTS = {"CD19": 4, "CD56": 4, "CD14": 3.5}
CONDITIONS = {"healthy": (1, ACTIVATED_T_CELLS), "infected": (20, ACTIVATED_T_CELLS)}


def write_sample(path: Path, extra_population: Population, rng: np.random.Generator) -> None:
    populations = [*POPULATIONS, extra_population]
    weights = np.array([weight for weight, _ in populations]) * rng.lognormal(0, 0.25, len(populations))
    population_means = np.array([[markers.get(marker, 1) for marker in MARKERS] for _, markers in populations])
    event_means = population_means[rng.choice(len(populations), EVENT_COUNT, p=weights / weights.sum())]
    intensities = 10 ** rng.normal(event_means, 0.17) + rng.normal(0, 60, event_means.shape)
    spillover = np.eye(len(DYES)) + 0.15 * np.eye(len(DYES), k=1) + 0.03 * np.eye(len(DYES), k=-1)
    scatter = rng.normal([90_000, 30_000], 8000, (EVENT_COUNT, 2))
    is_debris = rng.random(EVENT_COUNT) < 0.05
    scatter[is_debris] /= 4
    events = np.column_stack([np.arange(EVENT_COUNT) / 500, scatter, intensities @ spillover])

    keywords = {"spillover": ",".join(map(str, [len(DYES), *DETECTORS, *spillover.ravel()]))}
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        names, labels = ["Time", "FSC-A", "SSC-A", *DETECTORS], ["", "", "", *MARKERS]
        flowio.create_fcs(file, events.ravel().tolist(), names, labels, keywords)


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    metadata = ["file_name,sample_id,condition"]
    for donor, condition in enumerate(["healthy", "healthy", "infected", "infected"], start=1):
        write_sample(directory / f"donor{donor}.fcs", CONDITIONS[condition], np.random.default_rng(donor))
        metadata.append(f"donor{donor}.fcs,D{donor},{condition}")
    write_sample(directory / "later" / "donor5.fcs", (5, BLASTS), np.random.default_rng(5))

    panel = [f"{detector},{marker},type,150" for detector, marker in zip(DETECTORS, MARKERS, strict=True)]
    (directory / "metadata.csv").write_text("\n".join([*metadata, ""]))
    (directory / "panel.csv").write_text("\n".join(["fcs_colname,antigen,marker_class,cofactor", *panel, ""]))
