"""What the tests of recording waits share."""

import contextlib
import functools
import json
import os
import subprocess
from typing import NamedTuple

from support.programs import run, running
from support.workloads import workload

# For each mode of the workload `waits`: its kind, and whether the process "holder" ends it.
MODES = {
    "mutex": ("lock", True),
    "pipe": ("pipe", True),
    "socket": ("network", True),
    "reply": ("network", True),
    "poll": ("poll", True),
    "child": ("child", True),
    "sleep": ("sleep", False),
    "fsync": ("disk", False),
    "fault": ("memory", False),
}
EXPORT = ["--format", "jsonl", "--wait-kind", "all", "--all"]
ON_ONE_CPU = ["taskset", "-c", min(os.sched_getaffinity(0))]


@functools.cache
def after_holder():
    """A prefix under which `waits` gets the CPU straight from its holder.

    Some virtual machines' kernels fire no tracepoint while their agent runs, and so do not tell the
    end of a wait that follows it. A cgroup may forbid real-time priority.
    """
    real_time = ["chrt", "--fifo", 1]
    is_allowed = run(*real_time, "true", status=None).returncode == 0
    return [*ON_ONE_CPU, *real_time] if is_allowed else []


class Timed(NamedTuple):
    """What the workload `waits` says of itself."""

    pid: int
    holder: int
    blocked: float
    queued: float

    @classmethod
    def parse(cls, text):
        pid, holder, blocked, queued = text.split()
        return cls(int(pid), int(holder), float(blocked), float(queued))


def parse_rows(text):
    return [row for row in map(json.loads, text.splitlines()) if "stack" in row]


def wait_rows(perfctl, *args):
    """The rows of all recorded waits, idle or not."""
    return parse_rows(perfctl("export", *args, *EXPORT, status=None).stdout)


def choose(rows, function=None, **fields):
    return [
        row
        for row in rows
        if (function is None or function in row["stack"])
        and all(row[name] == value for name, value in fields.items())
    ]


def seconds(rows, function=None, **fields):
    return sum(row["wait_ns"] for row in choose(rows, function, **fields)) / 1e9


@contextlib.contextmanager
def parked(threads, *, prefix=()):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with running(*prefix, workload("parked"), threads, **pipes) as process:
        assert process.stdout.readline() == b"parked\n"
        yield process


class Storm(NamedTuple):
    process: subprocess.Popen

    def finish(self):
        """Ends the threads. Returns their waits, the seconds of all, and those queued for a CPU."""
        waits, waited, queued = self.process.communicate(timeout=60)[0].split()
        return int(waits), float(waited), float(queued)


@contextlib.contextmanager
def storm(kind, threads, microseconds, *, prefix=()):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running(*prefix, workload("storm"), kind, threads, microseconds, **pipes) as process:
        yield Storm(process)
