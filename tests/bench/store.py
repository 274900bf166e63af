"""What snapshots and listings cost, on made-up stores."""

import time

from support.bench import cost_of
from support.daemon import Daemon
from support.programs import PERFCTL
from support.store import make_store

# A segment of the default session on two busy CPUs: 5 minutes at 99 Hz.
DEFAULT_SEGMENT = {"rounds": 300, "samples": 99}


def milliseconds(bench, *command):
    return [cost_of(*command, cwd=bench.folder).seconds * 1000 for _ in range(bench.repeats)]


def perfctl_on(store):
    return lambda *arguments: [PERFCTL, *arguments, "--store", store, "--socket", store / "none"]


def bench_snapshot(bench):
    """A 5-minute snapshot over two segments, at 99 Hz on 2 busy CPUs"""
    hours = 1 if bench.short else 24
    for name, count in (("10 minutes", 2), (f"{hours} h", 12 * hours)):
        store = bench.folder / f"store-{count}"
        make_store(store, segments=count, **DEFAULT_SEGMENT)
        perfctl = perfctl_on(store)
        end = int(time.time())
        window = ["--since", f"@{end - 450}.5", "--until", f"@{end - 150}.5", "-o", "out.data"]
        ours = milliseconds(bench, *perfctl("snapshot", *window))
        bench.row(f"snapshot from a store of {name}", ours, "ms", at_most=100)
    plain = milliseconds(bench, *perfctl("snapshot", *window, "--uncompressed"))
    bench.row("the same, uncompressed", plain, "ms")
    filtered = milliseconds(bench, *perfctl("snapshot", *window, "--cpus", 0))
    bench.row("the same, filtered", filtered, "ms")
    bench.note("The times include starting perfctl and syncing the file.")


def seconds_to_start(daemon):
    began = time.perf_counter()
    daemon.start()
    seconds = time.perf_counter() - began
    daemon.stop()
    return seconds


def bench_segments(bench):
    """A store of 10,000 segments, in the page cache"""
    daemon = Daemon(bench.folder)
    make_store(daemon.store, segments=10_000, rounds=1, samples=10)
    perfctl = perfctl_on(daemon.store)
    starts = [seconds_to_start(daemon) * 1000 for _ in range(bench.repeats)]
    bench.row("until the daemon answers", starts, "ms", at_most=1000)
    bench.row("perfctl list", milliseconds(bench, *perfctl("list")), "ms", at_most=1000)
    as_json = milliseconds(bench, *perfctl("list", "--json"))
    bench.row("perfctl list --json", as_json, "ms", at_most=1000)


def bench_history(bench):
    """A 5-minute snapshot from 10,000 segments, beside the same from 10"""
    end, times = int(time.time()), {}
    for count in (10, 10_000):
        make_store(bench.folder / str(count), segments=count, full=10, **DEFAULT_SEGMENT)
    by_clock = ["--since", f"@{end - 1650}.5", "--until", f"@{end - 1350}.5"]
    for title, window in (("the last 5 minutes", []), ("5 minutes by the clock", by_clock)):
        for _ in range(7 * bench.repeats):
            for count in (10, 10_000):
                snapshot = perfctl_on(bench.folder / str(count))("snapshot", *window, "-o", "out")
                cost = cost_of(*snapshot, cwd=bench.folder)
                times.setdefault((title, count), []).append(cost.seconds * 1000)
        many, few = times[title, 10_000], times[title, 10]
        bench.row(f"{title}, of 10,000", many, "ms", beside="of 10", theirs=few, at_most=1.5)
    bench.note("Only the newest 10 segments have samples.")
