"""What recording takes from the programs that are recorded, the kernel's stack copy included."""

import contextlib
import functools
import multiprocessing
import os
import sqlite3
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from support import load, turns
from support.daemon import Daemon
from support.programs import run
from support.recorders import PERF_ZSTD, Perfcomp, PerfRecord
from support.workloads import workload

PERF_STACKS = "--call-graph dwarf,16384"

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


def _work_in_turns(cpu, start_ns, turn_count, events):
    """Returns the queries a second of each turn, and switches the events between turns."""
    os.sched_setaffinity(0, [cpu])
    database = sqlite3.connect(":memory:")
    database.executescript(TABLE)
    rates, key = [], 0
    time.sleep(max(start_ns - time.monotonic_ns(), 0) / 1e9)
    for turn in range(turn_count):
        turns.switch_clocks(events, turns.is_on(turn))
        began = now = time.monotonic_ns()
        count = 0
        while now < start_ns + (turn + 1) * turns.TURN_NS:
            key = (key + 7919) % ROWS
            database.execute(QUERY, (key, key + 20)).fetchall()
            count, now = count + 1, time.monotonic_ns()
        rates.append(count / max(now - began, 1) * 1e9)
    return rates


def _slowdowns(seconds, events, group=None):
    """The percentage of the work that sampling costs, in each pair of turns."""
    cpus, count = sorted(os.sched_getaffinity(0)), turns.count_turns(seconds)
    join = group and functools.partial((group.path / "cgroup.procs").write_text, "0")
    with ProcessPoolExecutor(len(cpus), multiprocessing.get_context("fork"), join) as pool:
        start_ns = time.monotonic_ns() + 1_000_000_000
        jobs = [
            pool.submit(_work_in_turns, cpu, start_ns, count, events if cpu == cpus[0] else [])
            for cpu in cpus
        ]
        rates = [sum(turn) for turn in zip(*(job.result() for job in jobs), strict=True)]
    return turns.losses(rates)


def _slowdowns_under(bench, recorder, group):
    with recorder.recording():
        _slowdowns(3, [], group)  # so that the unwind tables are built
        with turns.sampling_clocks(recorder.pid) as clocks:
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
