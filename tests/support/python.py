"""Running tests/workloads/python/chains.py, and judging its stacks by its source."""

import ast
import contextlib
import functools
import re
from typing import NamedTuple

from support.exports import parse_folded
from support.programs import running
from support.runtimes import CUT, count_in_order
from support.symbols import ASKING, ask, count_with
from support.waiting import wait_for
from support.workloads import SOURCES, workload

CHAINS = SOURCES / "python/chains.py"
UNNAMED = "[python]"
LOOP = "_PyEval_EvalFrameDefault"
ROOTS = "<module>", "_bootstrap"
TASKS = "methods", "generators", "coroutines", "threads", "native", "deep"


class Chains:
    def __init__(self, process):
        self.process, self.pid = process, process.pid
        assert ask(process) == "ready"

    def work(self, task, seconds):
        assert ask(self.process, f"{task} {seconds}") == "done"


@contextlib.contextmanager
def chains(*command, **options):
    library = workload("python/chains_native.c", "-shared", "-fPIC", name="libchains.so")
    with running(*command, CHAINS, library, **ASKING, **options) as process:
        yield Chains(process)


@functools.cache
def _source():
    """The lines, and the range of them that each function has."""
    text = CHAINS.read_text()
    spans = {"<module>": range(1, text.count("\n") + 1)}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in [node, *node.decorator_list])
            spans[node.name] = range(first, node.end_lineno + 1)
    return ["", *text.splitlines()], spans


def _own_name(frame):
    return frame.name.rpartition(".")[2]


def _is_root(frame):
    # As a thread ends, C code frees its Thread, and that calls back into threading's WeakSet.
    is_callback = _own_name(frame) == "_remove" and frame.file.endswith("/_weakrefset.py")
    return is_callback or _own_name(frame) in ROOTS


def _is_right(frame, callee):
    lines, spans = _source()
    if frame.file.startswith("<made "):
        number = int(frame.file[6:12])
        return frame.name == "<module>" or frame[::2] == (f"made_{number:06}", number % 50 + 1)
    if frame.file != str(CHAINS) or frame.name.endswith("<listcomp>"):
        return True
    if frame.line and frame.line not in spans[_own_name(frame)]:
        return False
    if callee and callee.name.startswith("made_"):
        return frame.name == f"lane_{int(callee.name[5:]) % 3}"
    if callee and callee.file == frame.file and not callee.name.endswith("<listcomp>"):
        return bool(re.search(rf"\b({_own_name(callee)}|any)\b", lines[frame.line]))
    return True


class Verdict(NamedTuple):
    samples: int
    right: int  # whole, and with every frame named
    wrong: list
    others: list

    @property
    def share(self):
        return self.right / self.samples


def judge(stacks):
    """For the stacks of `--frames runtime`. One with only native frames is outside Python."""
    samples, right, wrong, others = 0, 0, [], []
    for stack, count in stacks.most_common():
        names = [frame.name for frame in stack]
        is_marked = CUT in names or UNNAMED in names
        if not is_marked and not any(frame.file for frame in stack):
            continue
        samples += count
        if not all(map(_is_right, stack, [*stack[1:], None])):
            wrong.append((count, stack))
        elif is_marked:
            others.append((count, stack))
        elif _is_root(stack[0]):
            right += count
        else:
            wrong.append((count, stack))
    return Verdict(samples, right, wrong, others)


def await_walker(daemon, processes=1):
    def count():
        listed = daemon.perfctl.json("status")["runtimes"]
        return sum(runtime["processes"] for runtime in listed if "problem" not in runtime)

    wait_for(lambda: count() >= processes, "the daemon to recognise the runtime")


def assert_pair_is_seen(export):
    """For a recording of pair.py. `export(*flags)` gives the output of `perfctl export`."""

    def stacks(*flags):
        return parse_folded(export("--format=folded", *flags))

    running = stacks("--frames=runtime")
    sides = [count_with(running, side, "spin") for side in ("left", "right")]
    print(sides, running.total())
    assert min(sides) >= 20
    assert sum(sides) == count_with(running, "spin")
    assert count_in_order(stacks(), LOOP, "left", "spin", LOOP, "numbers") >= 5
    waiting = stacks("--frames=runtime", "--wait-kind=all")
    assert count_with(waiting, "<module>", "nap") > 100_000
    for side in "left", "right":
        assert count_in_order(waiting, side, "spin", "[waiting for the GIL]") > 10_000
