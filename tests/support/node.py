"""Running tests/workloads/node/chains.js, and judging its stacks by its source."""

import contextlib
import functools
import re
from itertools import pairwise

from support.programs import running
from support.python import Chains, Verdict
from support.runtimes import CUT
from support.symbols import ASKING
from support.workloads import SOURCES

CHAINS = SOURCES / "node/chains.js"
UNNAMED = "[javascript]"
TOP = "(top level)"
STEADY = (
    *("inlined", "calls", "constructs", "builtins", "throughNative"),
    *("matches", "generators", "deep", "closures"),
)
ROOTS = TOP, "(anonymous)", "main", "query", "workers"


@contextlib.contextmanager
def chains(*command, **options):
    with running(*command, CHAINS, **ASKING, **options) as process:
        yield Chains(process)


@functools.cache
def _source():
    """The lines, and the range of them that each function has."""
    lines = ["", *CHAINS.read_text().splitlines()]
    spans = {TOP: range(1, len(lines)), "(anonymous)": range(1, len(lines))}
    for number, line in enumerate(lines):
        if start := re.match(r"(?:async )?function\*? (\w+)|    const (shortLived)", line):
            end = "    };" if start[2] else line if line.endswith("{}") else "}"
            spans[start[1] or start[2]] = range(number, lines.index(end, number) + 1)
    return lines, spans


def _has_right_place(frame):
    if frame.name.startswith("made_"):
        return frame[1:] == (f"<{frame.name}>", frame.line and int(frame.name[5:]) % 50 + 1)
    span = _source()[1].get(frame.name, ())
    return frame.file != str(CHAINS) or (frame.line in span if frame.line else bool(span))


def _may_call(caller, callee):
    lines, spans = _source()
    if callee.name.startswith("made_"):
        return caller.name == f"lane{int(callee.name[5:]) % 3}"
    if callee.name == "pong":
        return caller.name == "ping"
    if callee.file != str(CHAINS) and callee.name != "ping":
        return True
    if caller.file != str(CHAINS):
        return callee.name in ROOTS
    span = spans[caller.name]
    # Where V8 has no table of positions, a frame has the function's first line.
    is_vague = caller.line in (0, span[0])
    text = " ".join(lines[n] for n in span[1:]) if is_vague else lines[caller.line]
    is_task = "// tasks" in text and callee.name not in (
        "spin",
        "tiny",
        "small",
        "größe",
        "descend",
    )
    return is_task or callee.name == "(anonymous)" or bool(re.search(rf"\b{callee.name}\b", text))


def _is_right(stack):
    functions = [frame for frame in stack if frame.file or frame.name in (CUT, UNNAMED)]
    return all(map(_has_right_place, functions)) and all(
        _may_call(caller, callee)
        for caller, callee in pairwise(functions)
        if caller.file and callee.file
    )


def _has_root(stack):
    first = next((frame for frame in stack if frame.file == str(CHAINS)), None)
    return not first or first.name in ROOTS


def judge(stacks):
    """For the stacks of `--frames runtime`. One with only native frames is outside JavaScript."""
    samples, right, wrong, others = 0, 0, [], []
    for stack, count in stacks.most_common():
        names = [frame.name for frame in stack]
        lacks_line = any(frame.file == str(CHAINS) and not frame.line for frame in stack)
        is_marked = CUT in names or UNNAMED in names or lacks_line
        is_native = not any(re.search(r"\.js$|^node:|^<made", frame.file) for frame in stack)
        if is_native and not is_marked and not re.search(r"\[jit|Builtins_", " ".join(names)):
            continue
        samples += count
        if is_native or (is_marked and _is_right(stack)):
            others.append((count, stack))
        elif _is_right(stack) and _has_root(stack):
            right += count
        else:
            wrong.append((count, stack))
    return Verdict(samples, right, wrong, others)
