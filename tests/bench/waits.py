"""What recording waits costs the workload, beside offcputime, and what it costs the daemon."""

import contextlib
import os
import re
import signal
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import load
from support.daemon import Daemon
from support.postgres import postgres_program, running_postgres
from support.programs import run, running
from support.recorders import Perfcomp
from support.waiting import wait_for
from support.waits import parked, storm

ON_ONE_CPU = ["taskset", "-c", max(os.sched_getaffinity(0))]
PARKED_THREADS = 10_000


@contextlib.contextmanager
def _session(daemon, *settings):
    daemon.perfctl("start", *settings)
    time.sleep(0.35)  # past the first scan
    yield
    daemon.perfctl("stop")


@contextlib.contextmanager
def _offcputime():
    def is_attached():
        with contextlib.suppress(FileNotFoundError):
            return any("bpf_link" in os.readlink(fd) for fd in descriptors.iterdir())

    with running("/usr/sbin/offcputime", stdout=subprocess.DEVNULL) as process:
        descriptors = Path(f"/proc/{process.pid}/fd")
        wait_for(is_attached, "offcputime", interval=0.02)
        yield
        process.send_signal(signal.SIGKILL)


def _compare(bench, title, rounds, throughput, at_most):
    """Each recorder's figure is set against those without one, just before and after."""
    with Daemon(bench.folder / "daemon").start() as daemon:
        recorders = [
            lambda: _session(daemon, "--waits", "yes"),
            lambda: _session(daemon, "--waits", "no"),
            _offcputime,
        ]
        losses = [[] for _ in recorders]
        # A session that samples nothing keeps the unwind tables from one turn to the next.
        daemon.perfctl("start", "spare", "--pid", os.getpid(), "-F", 1, "--waits", "no")
        with _session(daemon):
            throughput()
            daemon.call("Snapshot")
        before = throughput()
        for turn in range(3 * rounds):
            which = (turn + turn // 3) % 3
            with recorders[which]():
                recorded = throughput()
            after = throughput()
            losses[which].append(100 * (1 - 2 * recorded / (before + after)))
            before = after
    ours, cpu_only, theirs = map(statistics.median, losses)
    errors = [statistics.stdev(values) / len(values) ** 0.5 for values in losses]
    bench.row(f"{title}, defaults (standard error {errors[0]:.2g})", ours, "%", at_most=at_most)
    bench.row(f"{title}, `--waits no` (standard error {errors[1]:.2g})", cpu_only, "%")
    bench.row(f"{title}, defaults", ours, "%", beside="offcputime", theirs=theirs)
    return ours


def bench_waits_redis(bench):
    """The worst case: redis and one client on one CPU, which switch at every request."""
    socket = bench.folder / "redis.sock"
    server = ["redis-server", "--port", 0, "--unixsocket", socket, "--save", ""]

    def throughput():
        client = ["redis-benchmark", "-s", socket, "-c", 1, "-n", 10000, "-t", "get", "--csv"]
        return float(run(*ON_ONE_CPU, *client).stdout.split('"GET","')[1].split('"')[0])

    with running(*ON_ONE_CPU, *server, "--logfile", os.devnull, cwd=bench.folder):
        wait_for(socket.exists)
        _compare(bench, "redis's loss", 10 if bench.short else 40, throughput, 5)


def bench_waits_pgbench(bench):
    """pgbench's own mix of transactions, with four clients."""
    bench.folder.chmod(0o755)
    with running_postgres(bench.folder / "postgres", scale=4) as server:

        def throughput():
            command = [postgres_program("pgbench"), "-n", "-c", 4, "-t", 300]
            return float(re.search(r"tps = ([\d.]+)", run(*command, env=server.env).stdout)[1])

        _compare(bench, "pgbench's loss", 8 if bench.short else 40, throughput, 1)


def bench_waits_switches(bench):
    """What one switch costs, from two processes that do nothing else, on one CPU."""
    loops = 30_000

    def throughput():
        output = run(*ON_ONE_CPU, "perf", "bench", "sched", "pipe", "-l", loops).stdout
        rates.append(2e6 / float(re.search(r"([\d.]+) usecs/op", output)[1]))
        return rates[-1]

    rates = []
    loss = _compare(bench, "a ping-pong's loss", 4 if bench.short else 12, throughput, None)
    bare = statistics.median(rates[1::2])
    bench.row("its switches, unrecorded", bare, "a second")
    bench.row("added to each switch, defaults", 1e9 / bare * loss / (100 - loss), "ns")


def _side_by_side(bench, title, limits):
    """Two daemons at once, so that both see the same load."""
    recorders = Perfcomp(bench.folder), Perfcomp(bench.folder, "--waits no")
    warm_up, seconds = (15, 20) if bench.short else (45, bench.seconds)

    def written():
        session = recorders[0].daemon.session()
        return session["bytes_compressed"], session["waits"]["bytes_compressed"]

    with ThreadPoolExecutor(2) as pool:
        measuring = [pool.submit(recorder.measure, warm_up, seconds) for recorder in recorders]
        time.sleep(warm_up - 1)
        before = written()
        time.sleep(seconds)
        cpu_bytes, wait_bytes = ((b - a) / seconds for a, b in zip(before, written(), strict=True))
        with_waits, without = (future.result() for future in measuring)
    added_ms = 1000 * (with_waits.steady_cpu - without.steady_cpu)
    added_mb = (with_waits.memory - without.memory) / 1e6
    bench.row(f"the daemon's added CPU, {title}", added_ms, "ms/s", at_most=limits and 1)
    bench.row("of that, the thread `waits`", 1000 * with_waits.thread_cpu["waits"], "ms/s")
    bench.row(f"the daemon's added memory, {title}", added_mb, "MB", at_most=limits and 8)
    beside = {"beside": "the CPU stream", "theirs": cpu_bytes, "at_most": 0.5} if limits else {}
    bench.row(f"bytes of waits, {title}", wait_bytes, "B/s", **beside)
    bench.note(f"The wait stream, {title}: {recorders[0].status['waits']}")


def bench_waits_daemon(bench):
    """What waits add to the daemon's CPU, memory and disk, on the mixed load."""
    with load.busy_machine(bench.folder):
        _side_by_side(bench, "mixed load", True)


def bench_waits_storm(bench):
    """The same while 500 threads each wait a hundred times a second."""
    with storm("lock", 500, 10_000):
        _side_by_side(bench, "storm", None)


def bench_waits_parked(bench):
    """The same with 10,000 parked threads, and no other load."""
    with parked(PARKED_THREADS):
        _side_by_side(bench, f"{PARKED_THREADS:,} parked threads", None)
