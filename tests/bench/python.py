"""Python's frames: how many are right, how they compare with py-spy's, and what they cost."""

import contextlib
import re
import signal
import statistics
import time
from collections import Counter
from pathlib import Path

from support.daemon import Daemon
from support.programs import running
from support.python import CHAINS, TASKS, await_walker, chains, judge
from support.runtimes import RUNTIMES, from_conda_forge, runtime_program, stacks_with_lines
from support.shares import compare_shares
from support.symbols import ASKING, ask, recorded_group

PYTHON = "/usr/bin/python3"
MB = 1e6
# Parts of Python's own test suite that compute, in one thread and one process.
SUITES = "argparse", "difflib", "statistics", "pickle", "fractions", "ast"


def bench_versions(bench):
    """Known chains on each version, and under code that is made and freed every 5 ms."""
    seconds = 0.2 if bench.short else 1
    for version in RUNTIMES["python"].versions:
        with Daemon(bench.folder / version).start() as daemon:
            python = runtime_program("python", version)
            with recorded_group(daemon) as group, chains(*group.prefix, python) as program:
                await_walker(daemon)
                for tasks in TASKS, ["fresh_code"] * 2:
                    daemon.perfctl("rotate")
                    for task in tasks:
                        program.work(task, seconds)
            for name, segment in zip(("steady", "exec()"), daemon.segments()[1:], strict=True):
                found = judge(stacks_with_lines(daemon.perfctl, "-i", segment, "--frames=runtime"))
                title = f"CPython {version}, {name}, {found.samples} samples"
                bench.row(f"{title}: not whole", 100 * (1 - found.share), "%", at_most=1)
                bench.row(f"{title}: wrong", len(found.wrong), "", at_most=0)


def _thread_seconds(pid):
    seconds = Counter()
    for thread in Path(f"/proc/{pid}/task").iterdir():
        name = (thread / "comm").read_text().strip().split("/")[0]
        seconds[name] += int((thread / "schedstat").read_text().split()[0]) / 1e9
    return seconds


def _cpu_during_suites(pid, tests, seconds):
    """The percentage of one CPU that the process uses meanwhile, by the name of the thread."""
    before, began = _thread_seconds(pid), time.monotonic()
    while time.monotonic() - began < seconds:
        ask(tests, "run")
    used, passed = _thread_seconds(pid) - before, time.monotonic() - began
    return Counter({name: 100 * each / passed for name, each in used.items()})


@contextlib.contextmanager
def _py_spy(pid, output):
    program = from_conda_forge("pyspy", "") / "bin/py-spy"
    options = "--rate", 99, "--format", "raw", "--nolineno", "--output", output
    with running(program, "record", "--pid", pid, *options, **ASKING) as process:
        ask(process)  # it says that it has begun
        yield process
        process.send_signal(signal.SIGINT)
        process.communicate()


def _py_spy_stacks(path):
    stacks = Counter()
    for line in path.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        frames = re.findall(r"([^;]+?) \(([^;]*)\)(?:;|$)", stack)
        stacks[tuple(f"{name} ({Path(file).name})" for name, file in frames)] += int(count)
    return stacks


def _stacks_as_py_spy_names_them(perfctl, segment):
    stacks = Counter()
    for stack, count in stacks_with_lines(perfctl, "--frames=runtime", "-i", segment).items():
        names = (f"{frame.name.rpartition('.')[2]} ({Path(frame.file).name})" for frame in stack)
        stacks[tuple(names)] += count
    return stacks


RUN_SUITES = """
import sys, unittest
suite = lambda: unittest.defaultTestLoader.loadTestsFromNames(sys.argv[1:])
print(suite().countTestCases(), flush=True)
for line in sys.stdin:
    print(suite().run(unittest.TestResult()).testsRun, flush=True)
"""


def bench_test_suite(bench):
    """Python's own test suite under perfcomp and py-spy, both at 99 Hz."""
    command = PYTHON, "-W", "ignore", "-c", RUN_SUITES, *(f"test.test_{name}" for name in SUITES)
    output = bench.folder / "py-spy.txt"
    with (
        Daemon(bench.folder).start() as daemon,
        running(*command, cwd=bench.folder, **ASKING) as tests,
    ):
        ask(tests)
        daemon.perfctl("start", "--pid", tests.pid)
        ask(tests, "run")  # so that tables are built, and symbols saved
        daemon.perfctl("rotate")
        # Apart from py-spy, each of whose stops would be a wait to record.
        cpu = _cpu_during_suites(daemon.pid, tests, bench.seconds)
        with _py_spy(tests.pid, output) as spy:
            daemon.perfctl("rotate")
            their_cpu = _cpu_during_suites(spy.pid, tests, bench.seconds)
        daemon.perfctl("stop")
        segment = daemon.segments()[2]
        ours = _stacks_as_py_spy_names_them(daemon.perfctl, segment)
    theirs = _py_spy_stacks(output)
    bench.row("samples", ours.total(), "", beside="py-spy", theirs=theirs.total())
    marked = sum(n for stack, n in ours.items() if any(name[0] == "[" for name in stack))
    bench.row("stacks with a missing frame", 100 * marked / ours.total(), "%", at_most=1)
    compare_shares(bench, "py-spy", ours, theirs, 20, leaf_only=True)
    compare_shares(bench, "py-spy", ours, theirs, 100, leaf_only=False)
    bench.row(
        "CPU, of one", cpu.total(), "%", beside="py-spy", theirs=their_cpu.total(), at_most=0.25
    )
    for name, percent in cpu.most_common(5):
        bench.row(f"  {name}", percent, "%")
    bench.row("bytes a sample, with names", segment.stat().st_size / ours.total(), "B", at_most=40)


def bench_interruptions(bench):
    """The time that recording at 99 Hz takes from a Python thread, measured by that thread."""
    script = CHAINS.with_name("interrupted.py")
    with Daemon(bench.folder).start() as daemon, running(PYTHON, script, **ASKING) as program:

        @contextlib.contextmanager
        def session(runtimes):
            daemon.perfctl("start", "--replace", "--pid", program.pid, "--runtimes", runtimes)
            yield
            daemon.perfctl("stop")

        recorders = [
            contextlib.nullcontext,
            lambda: session("yes"),
            lambda: session("no"),
            lambda: _py_spy(program.pid, bench.folder / "py-spy.txt"),
        ]
        ask(program)
        figures = [[] for _ in recorders]
        for _ in range(2 if bench.short else 10):
            for recorder, taken in zip(recorders, figures, strict=True):
                with recorder():
                    ask(program, 0.3)
                    taken.append(float(ask(program, 0.7)))
    alone = statistics.median(figures[0])
    ours, native, theirs = ([value - alone for value in taken] for taken in figures[1:])
    bench.row("time taken, 42 frames deep", ours, "%", at_most=0.5)
    bench.row("the same", ours, "%", beside="py-spy", theirs=theirs)
    bench.row("the same", ours, "%", beside="`runtimes = no`", theirs=native)


def bench_workers(bench):
    """The daemon's memory for each of 200 forked workers."""
    count, script = 200, CHAINS.with_name("workers.py")
    with Daemon(bench.folder).start() as daemon, recorded_group(daemon) as group:
        before = daemon.perfctl.json("status")["memory_bytes"]
        with running(*group.prefix, PYTHON, script, count, 0.05, **ASKING) as server:
            ask(server)
            daemon.snapshot()
            status = daemon.perfctl.json("status")
            server.communicate("")
    (listed,) = status["runtimes"]
    assert listed["processes"] == count + 1
    bench.row("names and lines, each", status["tracker"]["runtime_bytes"] / count / MB, "MB")
    grown = (status["memory_bytes"] - before) / count / MB
    bench.row("all growth of the daemon, each", grown, "MB", at_most=2)
