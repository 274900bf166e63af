"""What recording costs, beside `perf record`: in turn, on the same load, at the same rate."""

import os
import time
from operator import attrgetter
from pathlib import Path

from support import load
from support.daemon import Daemon
from support.recorders import PERF_OPTIONS, PERF_ZSTD, Perfcomp, PerfRecord

CPUS = os.cpu_count()
MB = 1e6
SLEEPERS = 2000


class Comparison:
    """Measures both recorders, and turns what they cost into rows."""

    def __init__(self, bench, title, frequency, settings, perf_options, seconds=None):
        self.bench, self.title, self.perf_options = bench, title, perf_options
        self.ours, self.theirs = [], []
        # Long enough to meet the load's rarer binaries, and half a flush interval more, so that the
        # steady part holds a whole number of rounds.
        warm_up = 5 if bench.short else 45
        lengths = (0, seconds) if seconds else (warm_up, bench.seconds)
        with load.busy_machine(bench.folder):
            for _ in range(bench.repeats):
                ours = Perfcomp(bench.folder, f"--frequency {frequency} {settings}")
                self.ours.append(ours.measure(*lengths))
                theirs = PerfRecord(bench.folder, frequency, perf_options)
                self.theirs.append(theirs.measure(*lengths))
        bench.note(f"The load is {load.DESCRIPTION}. perf record always gets `{PERF_OPTIONS}`.")
        bench.note("Start-up is the first {} s, and steady state {} s more.".format(*lengths))

    def both(self, measure, figure, unit, at_most=None):
        self.bench.row(
            f"{measure}, {self.title}",
            map(figure, self.ours),
            unit,
            beside=f"`{self.perf_options.replace(PERF_ZSTD, '-z')}`",
            theirs=map(figure, self.theirs),
            at_most=at_most,
        )

    def alone(self, measure, figure, unit, at_most=None):
        self.bench.row(f"{measure}, {self.title}", map(figure, self.ours), unit, at_most=at_most)

    def bytes(self, at_most=None):
        self.both("bytes a sample", attrgetter("sample_bytes"), "B", at_most)

    def cpu(self, at_most=None):
        self.both("steady CPU", lambda costs: costs.steady_cpu * 1000, "ms/s", at_most)
        parts = {
            "the workers": lambda c: c.thread_cpu["ring"],
            "the tracker": lambda c: c.thread_cpu["tracker"],
            "the other threads": lambda c: (
                sum(c.thread_cpu.values()) - c.thread_cpu["ring"] - c.thread_cpu["tracker"]
            ),
            "the loaders' children": lambda c: max(c.steady_cpu - sum(c.thread_cpu.values()), 0),
        }
        for name, part in parts.items():
            self.bench.row(f"of that, {name}", [part(costs) * 1000 for costs in self.ours], "ms/s")

    def memory(self):
        self.both("memory with rings", lambda costs: costs.memory / MB, "MB")

    def loss(self):
        self.both("samples lost", lambda c: 100 * c.lost / (c.lost + c.samples), "%", 0)
        self.both("discarded by the kernel", lambda c: 1e6 * c.discarded / c.samples, "ppm")


def bench_whole(bench):
    """The defaults: whole stacks at 99 Hz."""
    perf_options = f"{PERF_ZSTD} --call-graph dwarf,16384 -m 4M"
    result = Comparison(bench, "whole stacks, 99 Hz", 99, "", perf_options)
    result.bytes(1 / 30)
    result.alone("symbols beside them", lambda costs: costs.symbol_bytes / MB, "MB")
    result.cpu(0.5)
    result.both("start-up CPU", lambda costs: costs.start_up_cpu * 1000, "ms")
    result.alone("share of the machine's CPU", lambda c: 100 * c.steady_cpu / CPUS, "%", 0.1)
    result.alone("steady memory", lambda costs: costs.memory / MB, "MB", 24 + 3 * CPUS)
    result.memory()
    result.alone("disk for a busy CPU and day", lambda c: c.sample_bytes * 99 * 86400 / MB, "MB")


def bench_fp(bench):
    """Frame pointer stacks at 99 Hz."""
    result = Comparison(bench, "`fp`, 99 Hz", 99, "--stacks fp", f"{PERF_ZSTD} -g")
    result.bytes(0.85)
    result.cpu()
    result.memory()


def bench_rotation(bench):
    """2,000 sleeping processes, and a rotation every 10 s."""
    title = f"{SLEEPERS:,} sleeping processes, rotation every 10 s"
    settings, perf_options = "--stacks fp --rotate-interval 10s", "-g --switch-output=10s"
    with load.sleeping_processes(bench.folder, SLEEPERS):
        result = Comparison(bench, title, 99, settings, f"{PERF_ZSTD} {perf_options}")
    result.bytes(0.05)
    result.cpu(0.05)


def bench_loss_fp(bench):
    """Samples lost at 10 kHz, with a rotation every second."""
    title = f"`fp`, 10 kHz, rotation every second, {SLEEPERS:,} sleeping processes"
    settings, perf_options = "--stacks fp --rotate-interval 1s", "-g --switch-output=1s"
    with load.sleeping_processes(bench.folder, SLEEPERS):
        Comparison(bench, title, 10000, settings, perf_options, 5 if bench.short else 15).loss()
    bench.note("Where perf rotates, its losses are counted without -z: it cannot read those files.")


def bench_loss_whole(bench):
    """Samples lost at 2 kHz, with whole stacks."""
    perf_options = f"{PERF_ZSTD} --call-graph dwarf,16384 -m 4M"
    Comparison(
        bench, "whole stacks, 2 kHz", 2000, "", perf_options, 5 if bench.short else 15
    ).loss()


def _threads(pid):
    return set(Path(f"/proc/{pid}/task").iterdir())


def _schedstat(threads, column):
    return sum(int((thread / "schedstat").read_text().split()[column]) for thread in threads)


def _timer_interrupts():
    lines = Path("/proc/interrupts").read_text().splitlines()
    (line,) = (line for line in lines if "LOC:" in line or "arch_timer" in line)
    return sum(map(int, line.split()[1 : CPUS + 1]))


def _rates(seconds, *counters):
    before = [counter() for counter in counters]
    time.sleep(seconds)
    return [(counter() - old) / seconds for counter, old in zip(counters, before, strict=True)]


def bench_idle(bench):
    """Wake-ups of the daemon and of the CPUs on an idle host."""
    (unrecorded,) = _rates(3, _timer_interrupts)
    with Perfcomp(bench.folder).recording() as recorder:
        # The first round loads what start-up ran, and the loaders rest 5 s later.
        time.sleep(18)
        threads = _threads(recorder.daemon.pid)
        counters = (lambda: _schedstat(threads, 2), _timer_interrupts)
        rates = [_rates(10, *counters) for _ in range(bench.repeats)]
    wake_ups, interrupts = zip(*rates, strict=True)
    bench.row("the daemon's wake-ups, idle host", wake_ups, "/s", at_most=2 + CPUS / 10)
    bench.row(
        "timer interrupts of an idle CPU",
        [count / CPUS for count in interrupts],
        "/s",
        beside="no recording",
        theirs=unrecorded / CPUS,
    )


def bench_levels(bench):
    """Size and CPU time by zstd level, from sessions that record side by side."""
    threads = {}
    with load.busy_machine(bench.folder), Daemon(bench.folder / "daemon").start() as daemon:
        # The first session also starts the threads that all share.
        daemon.perfctl("start")
        time.sleep(5)
        for level in (1, 3, 5, 9, 12, 15, 19):
            before = _threads(daemon.pid)
            daemon.perfctl("start", f"level{level}", "--level", level)
            threads[level] = _threads(daemon.pid) - before
        time.sleep(bench.seconds)
        for level, own in threads.items():
            name = f"level{level}"
            daemon.perfctl("rotate", name)
            samples, cpu_ns = daemon.session(name)["samples"], _schedstat(own, 0)
            stored = sum(path.stat().st_size for path in daemon.segments(name))
            bench.row(f"bytes a sample, level {level}", stored / samples, "B")
            bench.row(f"workers' and writer's CPU, level {level}", cpu_ns / 1000 / samples, "µs")
