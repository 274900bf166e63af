"""Readers for what `perfctl export` writes. Go's own tool is the judge of pprof."""

import collections
import re

from support.needs import need_program
from support.programs import run
from support.workloads import GO


def go_pprof(*args):
    result = run(need_program(GO), "tool", "pprof", *args, env={"GOROOT": None, "TZ": "UTC"})
    assert result.stderr == ""
    return result.stdout


def pprof_counts(*args):
    """Self and total samples by function."""
    options = ["-top", "-sample_index=samples", "-nodefraction=0", "-nodecount=100000"]
    rows = re.findall(r"^ *(\d+) +\S+% +\S+% +(\d+) +\S+%  (.*)$", go_pprof(*options, *args), re.M)
    return {name: (int(flat), int(total)) for flat, total, name in rows}


def parse_folded(text):
    """Samples by stack. No stack may have two lines."""
    stacks = collections.Counter()
    for line in text.removesuffix("\n").split("\n"):
        match = re.fullmatch(r"(.+) ([1-9]\d*)", line)
        assert match, f"not a folded line: {line!r}"
        assert not re.search(r" [\d.]+$", match[1]), f"reads as two counts: {line!r}"
        stack = tuple(match[1].split(";"))
        assert stack not in stacks, f"repeated: {line!r}"
        stacks[stack] = int(match[2])
    return stacks
