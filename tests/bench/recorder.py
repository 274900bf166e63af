"""What recording costs, beside `perf record`: in turn, on the same load, at the same rate."""

import os
import shutil
import time
from operator import attrgetter
from pathlib import Path

from support import load
from support.daemon import Daemon
from support.programs import run
from support.recorders import PERF_OPTIONS, PERF_ZSTD, Perfcomp, PerfRecord
from support.workloads import workload

CPUS = os.cpu_count()
MB = 1e6
SLEEPERS = 2000
# Hosts deploy all day, so the store is empty, and the load's rarer binaries are met after this.
START_UP_SECONDS = 10
NATIVE = "--waits=no --runtimes=no"
PERF_STACKS = f"{PERF_ZSTD} --call-graph dwarf,16384 -m 4M"


class Comparison:
    """Measures both recorders, and turns what they cost into rows.

    With `settings`, ours records the CPU stream with native frames alone. With None it has all the
    defaults.
    """

    def __init__(self, bench, title, frequency, settings, perf_options, seconds=None):
        self.bench, self.title, self.perf_options = bench, title, perf_options
        self.ours, self.theirs = [], []
        lengths = (0, seconds) if seconds else (START_UP_SECONDS, bench.seconds)
        with load.own_cgroup() as group, load.busy_machine(bench.folder, group.prefix):
            chosen = load.only(group) if settings is None else f"{NATIVE} {settings}"
            for _ in range(bench.repeats):
                ours = Perfcomp(bench.folder, f"--frequency {frequency} {chosen}")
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
    """Whole native stacks at 99 Hz, without waits."""
    result = Comparison(bench, "whole stacks, 99 Hz", 99, "", PERF_STACKS)
    result.bytes(1 / 30)
    result.alone("symbols beside them", lambda costs: costs.symbol_bytes / MB, "MB")
    result.cpu(0.35)
    result.both("start-up CPU", lambda costs: costs.start_up_cpu * 1000, "ms")
    result.alone("share of the machine's CPU", lambda c: 100 * c.steady_cpu / CPUS, "%", 0.1)
    result.alone("steady memory", lambda costs: costs.memory / MB, "MB", 24 + 3 * CPUS)
    result.memory()
    result.alone("disk for a busy CPU and day", lambda c: c.sample_bytes * 99 * 86400 / MB, "MB")


def bench_defaults(bench):
    """All the defaults: whole stacks at 99 Hz, waits, and the frames of runtimes."""
    result = Comparison(bench, "the defaults", 99, None, PERF_STACKS)
    result.bytes()
    result.alone("symbols beside them", lambda costs: costs.symbol_bytes / MB, "MB")
    result.cpu(1)
    result.both("start-up CPU", lambda costs: costs.start_up_cpu * 1000, "ms")
    result.memory()


def _microseconds_a_process(recorder, count):
    spawn = [workload("spawner"), count, shutil.which("true")]
    with recorder.recording():
        began = time.monotonic()
        while time.monotonic() < began + START_UP_SECONDS:
            run(spawn[0], 1000, *spawn[2:])
        before = recorder.cgroup.cpu_seconds()
        run(*spawn, timeout=600)
        return (recorder.cgroup.cpu_seconds() - before) / count * 1e6


def bench_short_processes(bench):
    """The recorder's CPU for each of 20,000 runs of /bin/true, one after the other."""
    count, ours, theirs = 2000 if bench.short else 20_000, [], []
    for _ in range(bench.repeats):
        ours.append(_microseconds_a_process(Perfcomp(bench.folder, NATIVE), count))
        theirs.append(_microseconds_a_process(PerfRecord(bench.folder, 99, PERF_STACKS), count))
    beside = f"`{PERF_STACKS.replace(PERF_ZSTD, '-z')}`"
    bench.row("CPU for each short process", ours, "µs", beside=beside, theirs=theirs, at_most=0.5)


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
    Comparison(bench, "whole stacks, 2 kHz", 2000, "", PERF_STACKS, 5 if bench.short else 15).loss()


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
        # The first round loads what start-up ran, and the loaders tidy up 5 s later.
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
