"""The cost model of docs/scaling.md, for 32 columns, perplexity 30 and a 2-D embedding. Prints the projections."""

from dataclasses import dataclass

from measure import TableRow, print_table

ITERATION_COUNT = 210
MEMORY_BYTES_PER_ROW = 620
DISK_BYTES_PER_ROW = 1600
# The fraction of a link's bandwidth that remains after the Ethernet, IP and TCP headers.
PAYLOAD_FRACTION = 0.956


@dataclass(frozen=True)
class PhaseCost:
    """The cost per row of one phase of the job."""

    cpu_microseconds: float
    link_bytes: float


def estimate_phase_costs(row_count: int, worker_count: int, is_relayed: bool) -> dict[str, PhaseCost]:
    """`is_relayed` means that the coordinator serves blobs (no --store). Only their busier direction is counted."""
    million_rows = row_count / 1e6
    # Traffic per row decreases with the row count. This is not extrapolated beyond the measured 5 million rows.
    iteration_bytes = 2.8 * worker_count**0.5 / min(million_rows, 5) ** 0.25
    return {
        "kNN search": PhaseCost(2 + 9.2 * million_rows**0.5, is_relayed * 960 * million_rows ** (2 / 3)),
        "other tasks": PhaseCost(7, is_relayed * 3200),
        "iterations": PhaseCost(0.11 * ITERATION_COUNT, iteration_bytes * ITERATION_COUNT),
    }


def estimate_seconds(row_count: int, worker_count: int, core_count: int, gigabits: float, is_relayed: bool) -> float:
    """In each phase, half of the shorter of computation and transfer overlaps with the longer."""
    total_seconds = 0.0
    for cost in estimate_phase_costs(row_count, worker_count, is_relayed).values():
        compute_seconds = row_count * cost.cpu_microseconds / 1e6 / core_count
        transfer_seconds = row_count * cost.link_bytes * 8 / (gigabits * 1e9 * PAYLOAD_FRACTION)
        total_seconds += max(compute_seconds, transfer_seconds) + min(compute_seconds, transfer_seconds) / 2
    return total_seconds


def project_resources(row_count: int, worker_count: int = 64, core_count: int = 1024) -> TableRow:
    costs = estimate_phase_costs(row_count, worker_count, is_relayed=False).values()
    cpu_seconds = sum(cost.cpu_microseconds for cost in costs) * row_count / 1e6
    row: TableRow = {
        "rows": f"{row_count:,}",
        "memory, GiB": round(row_count * MEMORY_BYTES_PER_ROW / 2**30),
        "disk, GiB": round(row_count * DISK_BYTES_PER_ROW / 2**30),
        "CPU hours": f"{cpu_seconds / 3600:.1f}",
    }
    for gigabits in (1, 25):
        seconds = estimate_seconds(row_count, worker_count, core_count, gigabits, is_relayed=False)
        row[f"minutes at {gigabits} Gbit/s"] = round(seconds / 60)
    return row


if __name__ == "__main__":
    print_table("64 workers of 16 cores, with --store", [project_resources(10**8), project_resources(10**9)])
