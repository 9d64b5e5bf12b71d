"""Embeds a table on a cluster on this machine, and measures either recovery time or traffic and memory.

python bench/cluster.py recovery TABLE
python bench/cluster.py network TABLE --workers 8 --gigabits 1 --memory 1280 [-- EMBED_FLAG...]     (as root)
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import model
from local_cluster import LOCAL_HOST, HostPrefix, LocalCluster, wait_until
from measure import MEBIBYTE, DiskUsageMonitor, create_parser, hash_file, print_table, run_command

# Set after the script has re-executed itself in a new network namespace.
NAMESPACE_VARIABLE = "SPOTSNE_BENCH_NETWORK"
COORDINATOR_LINK = "link1"
# Messages in the coordinator's log.
CHECKPOINT_MESSAGE = "checkpoint"
ASSIGNMENT_MESSAGE = "blocks assigned"


def measure_recovery(table: Path) -> None:
    with ExitStack() as stack:
        cluster = LocalCluster(stack, table.parent, [])
        cluster.add_workers([LOCAL_HOST] * 4)
        job_id = cluster.submit_embedding(table, "--iterations", "100000", "--exaggeration-iterations", "50")
        wait_until("two checkpoints", lambda: len(cluster.find_log_events(CHECKPOINT_MESSAGE)) >= 2, poll_interval=1)
        seconds = {"one checkpoint": cluster.find_log_events(CHECKPOINT_MESSAGE)[-1]["seconds"]}

        def count_assignments() -> int:
            return len(cluster.find_log_events(ASSIGNMENT_MESSAGE))

        def measure_failover(worker: subprocess.Popen[bytes], signal_number: signal.Signals) -> float:
            initial_count = count_assignments()
            worker.send_signal(signal_number)
            return wait_until(
                f"the log message {ASSIGNMENT_MESSAGE!r} and the next iteration",
                lambda: count_assignments() > initial_count and cluster.get_first_job()["iteration"],
            )

        def cancel_and_check_release() -> bool:
            cluster.run_client("jobs", "cancel", job_id)
            return not any(worker["shares"] for worker in cluster.get_status()["workers"])

        seconds["from SIGKILL until iterations resume"] = measure_failover(cluster.workers[0], signal.SIGKILL)
        seconds["from SIGSTOP until iterations resume"] = measure_failover(cluster.workers[1], signal.SIGSTOP)
        seconds["from cancellation until workers are released"] = wait_until("idle workers", cancel_and_check_release)
    rows = [{"interval": name, "seconds": f"{duration:.2f}"} for name, duration in seconds.items()]
    print_table(f"Recovery on {table.name}", rows)


def create_host(stack: ExitStack, host_number: int, gigabits: float) -> HostPrefix:
    """Creates a network namespace at 10.0.0.`host_number`, on a link limited to `gigabits` Gbit/s in each direction."""
    owner = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE)
    stack.callback(owner.kill)
    assert owner.stdout and owner.stdout.readline()
    new_host = ["nsenter", f"--net=/proc/{owner.pid}/ns/net"]
    rate_limit = f"root tbf rate {gigabits}gbit burst 256kb latency 50ms"
    for host, command in [
        (LOCAL_HOST, f"ip link add link{host_number} type veth peer name eth0 netns {owner.pid}"),
        (LOCAL_HOST, f"ip link set link{host_number} master switch up"),
        (LOCAL_HOST, f"tc qdisc add dev link{host_number} {rate_limit}"),
        (new_host, f"ip address add 10.0.0.{host_number}/24 dev eth0"),
        (new_host, "ip link set eth0 up"),
        (new_host, "ip link set lo up"),
        (new_host, f"tc qdisc add dev eth0 {rate_limit}"),
    ]:
        run_command([*host, *command.split()])
    return new_host


def read_link_bytes(link: str) -> int:
    """Returns the bytes received plus transmitted."""
    counters = Path("/proc/net/dev").read_text().split(f"{link}:")[1].split()
    return int(counters[0]) + int(counters[8])


def read_cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")")[-1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def monitor_iteration_traffic(cluster: LocalCluster) -> float:
    """Waits for the job to finish, and returns the mean bytes per iteration on the coordinator's link."""
    samples = []
    while (job := cluster.get_first_job())["state"] in ("waiting", "running"):
        if any(worker.poll() is not None for worker in cluster.workers):
            logs = "".join(map(Path.read_text, cluster.state_directory.glob("worker*.log")))
            raise SystemExit(f"a worker exited during the job:\n{logs}")
        if job["iteration"]:
            samples.append((job["iteration"], read_link_bytes(COORDINATOR_LINK)))
        time.sleep(0.5)
    if not samples:
        raise SystemExit(f"the job reached the state {job['state']!r} before any iteration was sampled")
    (first_iteration, first_bytes), (last_iteration, last_bytes) = samples[0], samples[-1]
    return (last_bytes - first_bytes) / max(last_iteration - first_iteration, 1)


def measure_network(args: argparse.Namespace) -> None:
    if NAMESPACE_VARIABLE not in os.environ:
        os.execvpe("unshare", ["unshare", "--net", sys.executable, *sys.argv], os.environ | {NAMESPACE_VARIABLE: "1"})
    run_command(["ip", "link", "add", "switch", "up", "type", "bridge"])
    with ExitStack() as stack:
        coordinator_host = create_host(stack, 1, args.gigabits)
        cluster = LocalCluster(stack, args.table.parent, ["--listen", "10.0.0.1:0"], coordinator_host)
        memory_flags = ["--memory", f"{args.memory}M"] if args.memory else []
        worker_flags = memory_flags if args.shared_disk else [*memory_flags, "--relay-store"]
        # RLIMIT_DATA rejects any allocation above the limit, even if its pages are never touched.
        rlimit_prefix = ["prlimit", f"--data={args.memory * MEBIBYTE}"] if args.memory else []
        hosts = [[*create_host(stack, 2 + index, args.gigabits), *rlimit_prefix] for index in range(args.workers)]
        cluster.add_workers(hosts[: args.initial_workers], *worker_flags)
        directory = cluster.state_directory
        disk_usage = stack.enter_context(DiskUsageMonitor(directory))
        job_id = cluster.submit_embedding(args.table, *args.flags)
        if len(cluster.workers) < args.workers:
            wait_until("the job to block", lambda: cluster.get_first_job()["waiting_for"])
            print(f"With {len(cluster.workers)} workers, the job waits for", cluster.get_first_job()["waiting_for"])
            cluster.add_workers(hosts[args.initial_workers :], *worker_flags)
        iteration_bytes = monitor_iteration_traffic(cluster)
        cluster.run_client("jobs", "fetch", job_id, "-o", directory, "--report", directory / "run.json")
        report = json.loads((directory / "run.json").read_text())
        row_count, peak_memory = report["rows"], report["peak_memory"]
        stage_bytes = {stage: sum(counters.values()) for stage, counters in report["coordinator_bytes"].items()}
        core_count = min(args.workers, os.cpu_count() or 1)
        is_relayed = not args.shared_disk
        predicted_seconds = model.estimate_seconds(row_count, args.workers, core_count, args.gigabits, is_relayed)
        metrics = {
            "rows": row_count,
            "iterations": report["iterations"],
            "seconds": f"{sum(report['seconds'].values()):.1f}",
            "predicted seconds": f"{predicted_seconds:.1f}",
            "worker CPU seconds": f"{sum(map(read_cpu_seconds, cluster.workers)):.1f}",
            "coordinator CPU seconds": f"{read_cpu_seconds(cluster.coordinator):.1f}",
            "maximum worker MiB": max(peak_memory[name] for name in peak_memory if "worker" in name) // MEBIBYTE,
            "coordinator MiB": peak_memory["coordinator"] // MEBIBYTE,
            "memory bytes per row, all processes": sum(peak_memory.values()) // row_count,
            "disk bytes per row": disk_usage.peak_bytes // row_count,
            "bytes per row per iteration, reported": f"{report['coordinator_bytes_per_iteration'] / row_count:.2f}",
            "bytes per row per iteration, kernel (with checkpoints)": f"{iteration_bytes / row_count:.2f}",
            "total bytes per row, reported": sum(stage_bytes.values()) // row_count,
            "total bytes per row, kernel": read_link_bytes(COORDINATOR_LINK) // row_count,
            "SHA-256 of the embedding": hash_file(directory / "embedding.npy"),
        }
    print_table(
        f"{args.table.name} on {args.workers} workers at {args.gigabits:g} Gbit/s",
        [{"metric": name, "value": value} for name, value in metrics.items()],
    )
    stage_rows = [
        {"stage": stage, "seconds": f"{seconds:.1f}", "bytes per row": stage_bytes[stage] // row_count}
        for stage, seconds in report["seconds"].items()
    ]
    print_table("Coordinator traffic by stage", stage_rows)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("benchmark", choices=["recovery", "network"])
    parser.add_argument("table", type=Path)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--gigabits", type=float, default=1, help="bandwidth of each link, in Gbit/s")
    parser.add_argument("--memory", type=int, help="enforced memory limit of each worker, in MiB")
    parser.add_argument("--shared-disk", action="store_true", help="let the workers access the state directory")
    parser.add_argument("--initial-workers", type=int, help="start this many, and the rest once the job blocks")
    parser.add_argument("flags", nargs="*", help="passed to spotsne embed")
    args = parser.parse_intermixed_args()
    if args.benchmark == "recovery":
        measure_recovery(args.table)
    else:
        measure_network(args)


if __name__ == "__main__":
    main()
