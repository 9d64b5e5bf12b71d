"""Measures how much one slow or stalled worker out of four delays `embed` and `decode`.

Fails if a job takes more than 1.5 times as long as on the other three workers, plus the worker timeout, or if its
output differs. Run it on an idle machine.
"""

import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import tomllib
from decode import prepare_inputs
from embed import EmbedCase, prepare_table
from local_cluster import LOCAL_HOST, LocalCluster
from measure import CACHE_DIRECTORY, Command, TableRow, add_cases_argument, create_parser, hash_file, print_table

MAX_SLOWDOWN = 1.5
# The slow worker runs for a tenth of each period.
THROTTLE_PERIOD_SECONDS = 0.05
# LocalCluster gives this name to the first worker, which the scheduler prefers when all else is equal.
STRAGGLER_NAME = b"worker-0"


def start_thread(target: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()


class StallingProxy:
    """A TCP proxy for one worker. Once `is_stalled` is set, it forwards commands and heartbeats but no blob request."""

    def __init__(self, stack: ExitStack, cluster: LocalCluster) -> None:
        host, port = tomllib.loads(cluster.cluster_file.read_text())["address"].rsplit(":", 1)
        self.coordinator_address = (host, int(port))
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.is_stalled = threading.Event()
        start_thread(self.accept_connections)

    def accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                worker, _ = self.listener.accept()
                coordinator = socket.create_connection(self.coordinator_address)
                start_thread(self.forward_stream, worker, coordinator, True)
                start_thread(self.forward_stream, coordinator, worker, False)

    def forward_stream(self, source: socket.socket, destination: socket.socket, may_stall: bool) -> None:
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**20):
                # Only the connection that carries the commands contains the worker's name.
                may_stall = may_stall and STRAGGLER_NAME not in data[:1024]
                if may_stall and self.is_stalled.is_set():
                    return
                destination.sendall(data)


def throttle_process(process: subprocess.Popen[bytes]) -> None:
    while process.poll() is None:
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.9 * THROTTLE_PERIOD_SECONDS)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.1 * THROTTLE_PERIOD_SECONDS)


def measure_job(job: str, row_count: int, timeout: float, fault: str | None, onset_seconds: float) -> tuple[float, str]:
    """Runs `job` on three healthy workers, and on a fourth if `fault` is set. Returns (seconds, output hash)."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command: Command
        if job == "embed":
            output = directory / "embedding.npy"
            command = ["embed", prepare_table(EmbedCase(("cyto", row_count, 32, 1))), "-o", output]
        else:
            output = directory / "spots.csv"
            command = ["decode", prepare_inputs("many") / "experiment.toml", "-o", directory]
        cluster = LocalCluster(stack, CACHE_DIRECTORY, ["--worker-timeout", str(timeout)])
        timer = None
        if fault == "stalled":
            proxy = StallingProxy(stack, cluster)
            cluster.add_workers([LOCAL_HOST], "--address", proxy.address, "--relay-store")
            timer = threading.Timer(onset_seconds, proxy.is_stalled.set)
        elif fault == "slow":
            cluster.add_workers([LOCAL_HOST])
            timer = threading.Timer(onset_seconds, start_thread, [throttle_process, cluster.workers[0]])
        cluster.add_workers([LOCAL_HOST] * 3)
        if timer:
            timer.start()
            stack.callback(timer.cancel)
        start_time = time.perf_counter()
        cluster.run_client(*map(str, command))
        return time.perf_counter() - start_time, hash_file(output)


def main() -> None:
    parser = create_parser(__doc__)
    add_cases_argument(parser, "--jobs", ["embed", "decode"])
    add_cases_argument(parser, "--faults", ["slow", "stalled"])
    parser.add_argument("--onsets", nargs="*", type=float, default=[0, 0.5], help="as fractions of the baseline's time")
    parser.add_argument("--rows", type=int, default=300_000, help="row count of the embedded table")
    parser.add_argument("--worker-timeout", type=float, default=15, help="in seconds")
    args = parser.parse_args()
    rows: list[TableRow] = []
    for job in args.jobs:
        baseline_seconds, expected_hash = measure_job(job, args.rows, args.worker_timeout, None, 0)
        max_seconds = MAX_SLOWDOWN * baseline_seconds + args.worker_timeout
        for fault in args.faults:
            for onset in args.onsets:
                seconds, output_hash = measure_job(job, args.rows, args.worker_timeout, fault, onset * baseline_seconds)
                result = (
                    "output differs" if output_hash != expected_hash else "too slow" if seconds > max_seconds else "ok"
                )
                rows.append(
                    {
                        "job": job,
                        "fourth worker": f"{fault} from {onset:.0%}",
                        "seconds": f"{seconds:.1f}",
                        "on three workers": f"{baseline_seconds:.1f}",
                        "limit": f"{max_seconds:.1f}",
                        "result": result,
                    }
                )
    print_table(f"One straggler among four workers, with --worker-timeout {args.worker_timeout:g}", rows)
    if any(row["result"] != "ok" for row in rows):
        raise SystemExit("a job exceeded its limit, or its output differs")


if __name__ == "__main__":
    main()
