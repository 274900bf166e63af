"""What recording waits costs the workload, beside offcputime, and what it costs the daemon."""

import contextlib
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import load, turns
from support.daemon import Daemon
from support.postgres import running_postgres
from support.programs import running
from support.recorders import Perfcomp
from support.waiting import wait_for
from support.waits import parked, storm

ON_ONE_CPU = ["taskset", "-c", max(os.sched_getaffinity(0))]
PARKED_THREADS = 10_000
TURN_SECONDS = 0.5

# What each has open once it records, and its command. The second is the way without BPF.
EVERY_SWITCH = "perf record -qa -e context-switches -c 1 --call-graph dwarf -N -B -o -"
PEERS = {
    "offcputime": ("bpf_link", "/usr/sbin/offcputime"),
    "perf, with a stack at each switch": ("perf_event", *EVERY_SWITCH.split()),
}


@contextlib.contextmanager
def _peer(descriptor, *command):
    def is_attached():
        with contextlib.suppress(FileNotFoundError):
            return any(descriptor in os.readlink(fd) for fd in descriptors.iterdir())

    with running(*command, stdout=subprocess.DEVNULL) as process:
        descriptors = Path(f"/proc/{process.pid}/fd")
        wait_for(is_attached, command[0], interval=0.02)
        time.sleep(0.3)
        yield
        process.send_signal(signal.SIGKILL)


def _rate(progress, seconds=TURN_SECONDS):
    count, began = progress(), time.monotonic()
    time.sleep(seconds)
    return (progress() - count) / (time.monotonic() - began)


def _losses(recorder, count, progress):
    """In percent. Each turn is set against the time without a recorder just before and after."""
    losses, before = [], _rate(progress)
    for _ in range(count):
        with recorder():
            recorded = _rate(progress)
        after = _rate(progress)
        losses.append(100 * (1 - 2 * recorded / (before + after)))
        before = after
    return losses


def _losses_in_turns(seconds, progress, hooks, clocks):
    rates = []
    for turn in range(turns.count_turns(seconds)):
        hooks.switch(turns.is_on(turn))
        turns.switch_clocks(clocks, turns.is_on(turn))
        rates.append(_rate(progress, turns.TURN_NS / 1e9))
    return turns.losses(rates)


def _compare(bench, title, seconds, progress, at_most=None):
    """`progress` counts the work of a load that runs throughout. Returns the loss."""
    with Daemon(bench.folder / "daemon").start() as daemon, turns.wait_hooks(daemon) as hooks:
        daemon.perfctl("start", "--waits", "no")
        time.sleep(2)
        with turns.sampling_clocks(daemon.pid) as clocks:
            ours, error = turns.mean_and_error(_losses_in_turns(seconds, progress, hooks, clocks))
    bench.row(f"{title} (standard error {error:.2g})", ours, "%", at_most=at_most)
    with turns.empty_hooks() as hooks:
        least, error = turns.mean_and_error(_losses_in_turns(seconds, progress, hooks, []))
    bench.row(title, ours, "%", beside=f"empty hooks (standard error {error:.2g})", theirs=least)
    for name, peer in PEERS.items():
        theirs = _losses(lambda peer=peer: _peer(*peer), 1 if bench.short else 3, progress)
        bench.row(title, ours, "%", beside=name, theirs=theirs)
    bench.note(f"{title}: {_rate(progress):,.0f} a second when not recorded.")
    return ours


def _counter(pid, file, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def bench_redis(bench):
    """The worst case: redis and one client on one CPU, which switch at every request."""
    socket = bench.folder / "redis.sock"
    server = ["redis-server", "--port", 0, "--unixsocket", socket, "--save", ""]
    client = ["redis-benchmark", "-s", socket, "-c", 1, "-n", 10**9, "-t", "get", "--csv"]
    with running(*ON_ONE_CPU, *server, "--logfile", os.devnull, cwd=bench.folder) as redis:
        wait_for(socket.exists)
        with running(*ON_ONE_CPU, *client, stdout=subprocess.DEVNULL):
            _compare(
                bench,
                "redis's loss",
                bench.seconds / 2,
                lambda: _counter(redis.pid, "io", "syscw"),
                5,
            )


def bench_pgbench(bench):
    """pgbench's own mix of transactions, with four clients."""
    bench.folder.chmod(0o755)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        running_postgres(bench.folder / "postgres", scale=4) as server,
        server.pgbench(),
        running(*server.psql, env=server.env, **pipes) as psql,
    ):

        def transactions():
            psql.stdin.write(b"SELECT txid_current();\n")
            return int(psql.stdout.readline())

        _compare(bench, "pgbench's loss", 3 * bench.seconds, transactions, 1)


def bench_switches(bench):
    """What one switch costs, from two threads on one CPU that do nothing else."""
    command = ["perf", "bench", "sched", "pipe", "--threaded", "--loop", 10**9]
    with running(*ON_ONE_CPU, *command, stdout=subprocess.DEVNULL) as process:

        def switches():
            return _counter(process.pid, "io", "syscw")

        loss = _compare(bench, "a ping-pong's loss", bench.seconds / 4, switches)
        bench.row("added to each switch", 1e9 / _rate(switches) * loss / (100 - loss), "ns")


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


def bench_daemon(bench):
    """What waits add to the daemon's CPU, memory and disk, on the mixed load."""
    with load.busy_machine(bench.folder):
        _side_by_side(bench, "mixed load", True)


def bench_storm(bench):
    """The same while 500 threads each wait a hundred times a second."""
    with storm("lock", 500, 10_000):
        _side_by_side(bench, "storm", None)


def bench_parked(bench):
    """The same with 10,000 parked threads, and no other load."""
    with parked(PARKED_THREADS):
        _side_by_side(bench, f"{PARKED_THREADS:,} parked threads", None)
