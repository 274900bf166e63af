"""What a report costs, beside perf's, and how that grows."""

from support.bench import cost_of
from support.daemon import Daemon
from support.load import busy_machine
from support.programs import PERFCTL, Perfctl
from support.store import make_store
from support.waiting import wait_for

FREQUENCY = 5000
MEGABYTE = 1e6


def record(bench, samples):
    """A snapshot of the mixed load with about that many samples, and the store's symbols."""
    with Daemon(bench.folder / "daemon").start() as daemon, busy_machine(bench.folder):
        daemon.perfctl("start", "--frequency", FREQUENCY)
        wait_for(lambda: daemon.session()["samples"] >= samples, timeout=1200, interval=0.5)
        daemon.perfctl("stop")
    return daemon, daemon.snapshot("--all")


def costs(bench, *command, **options):
    return [cost_of(*command, **options) for _ in range(bench.repeats)]


def seconds(measured):
    return [cost.seconds for cost in measured]


def megabytes(measured):
    return [cost.peak_bytes / MEGABYTE for cost in measured]


def bench_report(bench):
    """A report on a million samples with whole stacks, beside perf report."""
    daemon, snapshot = record(bench, 50_000 if bench.short else 1_000_000)
    report = [PERFCTL, "report", "--store", daemon.store, "-i"]
    judge = ["perf", "--buildid-dir", daemon.store / "symbols", "report", "--stdio", "--no-inline"]
    beside = "perf report --stdio"

    def row(*args, at_most, **options):
        """The limits are for a million samples. In a short run, reading symbols takes the time."""
        bench.row(*args, at_most=None if bench.short else at_most, **options)

    ours, theirs = costs(bench, *report, snapshot), costs(bench, *judge, "-i", snapshot)
    row("report: time", seconds(ours), "s", beside=beside, theirs=seconds(theirs), at_most=1 / 20)
    row(
        "report: memory",
        megabytes(ours),
        "MB",
        beside=beside,
        theirs=megabytes(theirs),
        at_most=1 / 15,
    )

    one, two = (seconds(costs(bench, *report, snapshot, "--jobs", jobs)) for jobs in (1, 2))
    row("report: two threads", two, "s", beside="one thread", theirs=one, at_most=1 / 1.6)

    segments = daemon.perfctl.json("list")["segments"]
    length_us = segments[-1]["end_us"] - segments[0]["start_us"]
    part = daemon.snapshot(
        "--until", f"@{(segments[0]['start_us'] + length_us / 10) / 1e6:.6f}", output="tenth.data"
    )
    tenth = seconds(costs(bench, *report, part))
    row(
        "report: all samples",
        seconds(ours),
        "s",
        beside="a tenth of them",
        theirs=tenth,
        at_most=11,
    )

    count = sum(segment["samples"] for segment in segments)
    bench.note(
        f"{count:,} samples of the mixed load at {FREQUENCY} Hz. perf was given --no-inline."
    )


def bench_report_minute(bench):
    """One minute out of a store of 10,000 segments."""
    store = bench.folder / "store"
    make_store(store, segments=10_000, rounds=1 if bench.short else 6, samples=99)
    perfctl = Perfctl(bench.folder, bench.folder / "no.sock", store)
    window = ["--around", "1h ago", "--span", "1m"]
    assert perfctl.json("report", *window)["samples"] == 60 * 2 * 99
    measured = costs(bench, PERFCTL, "report", *window, env=perfctl.env)
    bench.row(
        "report: one minute of 10,000 segments",
        [s * 1000 for s in seconds(measured)],
        "ms",
        at_most=200,
    )
    bench.note("The segments are made up, and in the page cache.")
