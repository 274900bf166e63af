"""What recording takes from the programs that are recorded, the kernel's stack copy included."""

import contextlib
import ctypes
import fcntl
import functools
import multiprocessing
import os
import sqlite3
import statistics
import struct
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from support import load
from support.daemon import Daemon
from support.programs import run
from support.recorders import PERF_ZSTD, Perfcomp, PerfRecord
from support.workloads import workload

PERF_STACKS = "--call-graph dwarf,16384"

SYS_PIDFD_GETFD = 438
PERF_EVENT_IOC_PERIOD = 0x40082404
PERIOD_NS, NEVER_NS = 10**9 // 99, 10**15
# Five samples, and time for a recorder that the last one wakes. A shared machine changes its speed
# by several percent from one second to the next, but little between two such turns.
TURN_NS = 5 * PERIOD_NS + 800_000

ROWS = 50_000
TABLE = f"""
create table t(n integer primary key, name);
with recursive c(n) as (select 1 union all select n + 1 from c where n < {ROWS})
    insert into t select n, printf('%x', n * 2654435761 % 1000003) from c;
"""
QUERY = "select name, count(*) from t where n between ? and ? group by substr(name, 1, 1)"


def _on_every_cpu(*command):
    cpus = sorted(os.sched_getaffinity(0))
    with ThreadPoolExecutor(len(cpus)) as pool:
        return list(pool.map(lambda cpu: run("taskset", "-c", cpu, *command).stdout, cpus))


@contextlib.contextmanager
def _session(daemon):
    daemon.perfctl("start")
    yield
    daemon.perfctl("stop")


def _take_turns(bench, rounds, measure):
    """Returns the figures without a recorder, with perfcomp and with perf, one of each a round."""
    figures = [], [], []
    with Daemon(bench.folder / "daemon").start() as daemon:
        recorders = (
            contextlib.nullcontext,
            lambda: _session(daemon),
            lambda: PerfRecord(bench.folder, 99, f"{PERF_ZSTD} {PERF_STACKS}").recording(),
        )
        with _session(daemon):
            measure()  # so that the unwind tables are built
        for turn in range(3 * rounds):
            # The order changes from round to round, so that a drift favours nobody.
            which = (turn + turn // 3) % 3
            with recorders[which]():
                time.sleep(0.2)
                figures[which].append(measure())
    return figures


def _add_row(bench, measure, ours, theirs):
    errors = [statistics.stdev(values) / len(values) ** 0.5 for values in (ours, theirs)]
    means = [statistics.mean(values) for values in (ours, theirs)]
    title = f"{measure} (standard error {errors[0]:.2g}, perf's {errors[1]:.2g})"
    bench.row(title, means[0], "%", beside=f"`-z {PERF_STACKS}`", theirs=means[1])


def _events_of(pid):
    """Descriptors of our own for the perf events of a recorder that we have started."""
    libc, process = ctypes.CDLL(None, use_errno=True), os.pidfd_open(pid)
    events = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "[perf_event]" in str(link.readlink()):
                events.append(libc.syscall(SYS_PIDFD_GETFD, process, int(link.name), 0))
    os.close(process)
    assert events and min(events) >= 0, os.strerror(ctypes.get_errno())
    return events


def _is_sampled(turn):
    """Off, on, on, off, and so on: a drift favours neither."""
    return turn % 4 in (1, 2)


def _work_in_turns(cpu, start_ns, turns, events):
    """Returns the queries a second of each turn, and switches the events between turns."""
    os.sched_setaffinity(0, [cpu])
    database = sqlite3.connect(":memory:")
    database.executescript(TABLE)
    rates, key = [], 0
    time.sleep(max(start_ns - time.monotonic_ns(), 0) / 1e9)
    for turn in range(turns):
        period = struct.pack("Q", PERIOD_NS if _is_sampled(turn) else NEVER_NS)
        for event in events:
            fcntl.ioctl(event, PERF_EVENT_IOC_PERIOD, period)
        began = now = time.monotonic_ns()
        count = 0
        while now < start_ns + (turn + 1) * TURN_NS:
            key = (key + 7919) % ROWS
            database.execute(QUERY, (key, key + 20)).fetchall()
            count, now = count + 1, time.monotonic_ns()
        rates.append(count / max(now - began, 1) * 1e9)
    return rates


def _slowdowns(seconds, events, group=None):
    """The percentage of the work that sampling costs, in each pair of turns."""
    cpus, turns = sorted(os.sched_getaffinity(0)), int(seconds * 1e9 / TURN_NS) // 4 * 4
    join = group and functools.partial((group.path / "cgroup.procs").write_text, "0")
    with ProcessPoolExecutor(len(cpus), multiprocessing.get_context("fork"), join) as pool:
        start_ns = time.monotonic_ns() + 1_000_000_000
        jobs = [
            pool.submit(_work_in_turns, cpu, start_ns, turns, events if cpu == cpus[0] else [])
            for cpu in cpus
        ]
        rates = [sum(turn) for turn in zip(*(job.result() for job in jobs), strict=True)]
    on = [rate for turn, rate in enumerate(rates) if _is_sampled(turn)]
    off = [rate for turn, rate in enumerate(rates) if not _is_sampled(turn)]
    return [100 * (a - b) / statistics.mean(off) for a, b in zip(off, on, strict=True)]


def _slowdowns_under(bench, recorder, group):
    with recorder.recording(), contextlib.ExitStack() as stack:
        _slowdowns(3, [], group)  # so that the unwind tables are built
        events = _events_of(recorder.pid)
        for event in events:
            stack.callback(os.close, event)
        # The other events, for side-band records and the like, count nothing.
        clocks = [e for e in events if struct.unpack_from("Q", os.read(e, 4096))[0] > 1e9]
        assert len(clocks) == os.cpu_count()
        return _slowdowns(bench.seconds, clocks, group)


def bench_sqlite(bench):
    """The work that Python and SQLite lose on every CPU, in interleaved turns of 51 ms."""
    with load.own_cgroup() as group:
        ours = _slowdowns_under(bench, Perfcomp(bench.folder, load.only(group)), group)
    perf = PerfRecord(bench.folder, 99, f"{PERF_ZSTD} {PERF_STACKS} -m 4M")
    theirs = _slowdowns_under(bench, perf, None)
    _add_row(bench, f"slowdown of Python and SQLite, {len(ours)} pairs", ours, theirs)
    bench.note("A recorder runs throughout, and its events sample only in every other turn.")


def bench_interruptions(bench):
    """The time that sampling takes from a thread, measured by that thread."""
    program = workload("interrupted")

    def percent_taken():
        return 100 * statistics.mean(map(float, _on_every_cpu(program, 0.5)))

    alone, *recorded = _take_turns(bench, 4 if bench.short else 20, percent_taken)
    added = [[p - a for p, a in zip(parts, alone, strict=True)] for parts in recorded]
    _add_row(bench, "time taken from a thread with a deep stack", *added)
