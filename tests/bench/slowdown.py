"""What recording takes from the programs that are recorded, the kernel's stack copy included."""

import contextlib
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from support import load
from support.daemon import Daemon
from support.programs import run
from support.recorders import PERF_ZSTD, PerfRecord
from support.workloads import workload

PERF_STACKS = "--call-graph dwarf,16384"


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


def bench_sqlite(bench):
    """How much longer a fixed job takes while it is recorded with the defaults."""

    def job_seconds():
        began = time.perf_counter()
        _on_every_cpu(*load.SQLITE)
        return time.perf_counter() - began

    alone, *recorded = _take_turns(bench, 6 if bench.short else 40, job_seconds)
    slowdowns = [[100 * (t / a - 1) for t, a in zip(ts, alone, strict=True)] for ts in recorded]
    _add_row(bench, "slowdown of sqlite3", *slowdowns)


def bench_interruptions(bench):
    """The time that sampling takes from a thread, measured by that thread."""
    program = workload("interrupted")

    def percent_taken():
        return 100 * statistics.mean(map(float, _on_every_cpu(program, 0.5)))

    alone, *recorded = _take_turns(bench, 4 if bench.short else 20, percent_taken)
    added = [[p - a for p, a in zip(parts, alone, strict=True)] for parts in recorded]
    _add_row(bench, "time taken from a thread with a deep stack", *added)
