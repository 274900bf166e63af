"""What a benchmark is given, and how its figures are printed. scripts/bench runs them.

A benchmark is a function `bench_NAME(bench)` in a file of tests/bench. The first line of its
docstring says what it measures.
"""

import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from support.programs import run

HEADINGS = ("measure", "perfcomp", "beside", "its figure", "ratio", "at most", "met")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def cost_of(*command, **options):
    """Runs a program with its output thrown away, and returns what it cost."""
    # A child of this interpreter would inherit its peak memory; one of time(1) does not.
    with tempfile.NamedTemporaryFile("r") as peak:
        before, began = os.times(), time.perf_counter()
        options = {"stdout": subprocess.DEVNULL, "timeout": 1800} | options
        run("/usr/bin/time", "-f", "%M", "-o", peak.name, *command, **options)
        seconds, after = time.perf_counter() - began, os.times()
        cpu_seconds = sum(after[2:4]) - sum(before[2:4])
        return Cost(seconds, cpu_seconds, int(peak.read().split()[-1]) * 1024)


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def _figure(values, unit):
    """The median, and the least and the greatest if they differ."""
    text = f"{_number(statistics.median(values))} {unit}".strip()
    if min(values) == max(values):
        return text
    return f"{text} ({_number(min(values))} to {_number(max(values))})"


def _as_list(values):
    return [values] if isinstance(values, int | float) else list(values)


@dataclass
class Bench:
    folder: Path  # empty, and removed afterwards
    short: bool  # finish in about 20 s, with smaller inputs if need be
    repeats: int
    seconds: int  # the length of a recording's steady part
    rows: list[tuple[str, ...]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def row(self, measure, ours, unit, *, beside="", theirs=None, at_most=None):
        """Adds a row. `ours` and `theirs` are a number, or one number for each repeat.

        `at_most` bounds the ratio of the medians or, without `theirs`, our median.
        """
        ours = _as_list(ours)
        judged, their_figure, ratio = statistics.median(ours), "", ""
        if theirs is not None:
            theirs = _as_list(theirs)
            their_figure = _figure(theirs, unit)
            if base := statistics.median(theirs):
                judged /= base
                ratio = _number(judged)
        limit, met = "", ""
        if at_most is not None:
            limit, met = _number(at_most), "yes" if judged <= at_most else "NO"
        self.rows.append((measure, _figure(ours, unit), beside, their_figure, ratio, limit, met))

    def note(self, text):
        """Adds a line below the table, such as the options that perf was given."""
        self.notes.append(text)


def markdown_table(rows):
    widths = [max(map(len, column)) for column in zip(HEADINGS, *rows, strict=True)]
    lines = [HEADINGS, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
