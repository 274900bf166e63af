"""Switches a running recorder's work in the kernel on and off, quickly enough to compare turns.

A shared machine changes its speed by several percent from one second to the next, but little
between two turns of 51 ms.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import platform
import re
import statistics
import struct
from pathlib import Path

SYS_PIDFD_GETFD = 438
SYS_BPF = {"x86_64": 321, "aarch64": 280}[platform.machine()]
BPF_PROG_LOAD, BPF_RAW_TRACEPOINT_OPEN = 5, 17
PROG_TYPE_RAW_TRACEPOINT, PROG_TYPE_TRACING, MAP_TYPE_RINGBUF = 17, 26, 27
PERF_EVENT_IOC_PERIOD = 0x40082404
PERIOD_NS, NEVER_NS = 10**9 // 99, 10**15
# Five samples, and time for a recorder that the last one wakes.
TURN_NS = 5 * PERIOD_NS + 800_000

_libc = ctypes.CDLL(None, use_errno=True)


def is_on(turn):
    """Off, on, on, off, and so on: a drift favours neither."""
    return turn % 4 in (1, 2)


def count_turns(seconds):
    return int(seconds * 1e9 / TURN_NS) // 4 * 4


def losses(rates):
    """The percentage of the work that was lost, in each pair of turns."""
    on = [rate for turn, rate in enumerate(rates) if is_on(turn)]
    off = [rate for turn, rate in enumerate(rates) if not is_on(turn)]
    mean = statistics.mean(off)
    return [100 * (a - b) / mean for a, b in zip(off, on, strict=True)]


def mean_and_error(values):
    return statistics.mean(values), statistics.stdev(values) / len(values) ** 0.5


@contextlib.contextmanager
def _descriptors(pid, kind, pattern=""):
    """Copies of those of a recorder that we have started."""
    process, copies = os.pidfd_open(pid), []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            details = Path(f"/proc/{pid}/fdinfo/{link.name}")
            if kind in str(link.readlink()) and re.search(pattern, details.read_text()):
                copies.append(_libc.syscall(SYS_PIDFD_GETFD, process, int(link.name), 0))
    os.close(process)
    assert copies and min(copies) >= 0, os.strerror(ctypes.get_errno())
    try:
        yield copies
    finally:
        for copy in copies:
            os.close(copy)


@contextlib.contextmanager
def sampling_clocks(pid):
    """The events that sample each CPU. The recorder must have run for over a second."""
    with _descriptors(pid, "[perf_event]") as events:
        # The others, for side-band records and the like, count nothing.
        clocks = [e for e in events if struct.unpack_from("Q", os.read(e, 4096))[0] > 1e9]
        assert len(clocks) == os.cpu_count()
        yield clocks


def switch_clocks(clocks, on):
    for clock in clocks:
        fcntl.ioctl(clock, PERF_EVENT_IOC_PERIOD, struct.pack("Q", PERIOD_NS if on else NEVER_NS))


def _bpf(command, request):
    return _libc.syscall(SYS_BPF, command, request, len(request))


class Hooks:
    """BPF programs on tracepoints. What they write into their rings is thrown away."""

    def __init__(self, programs, rings=()):
        """`programs` gives each descriptor its tracepoint, or None if it knows that itself."""
        self.programs, self.links = programs, []
        page = mmap.PAGESIZE
        self.positions = [
            (mmap.mmap(ring, page), mmap.mmap(ring, page, prot=mmap.PROT_READ, offset=page))
            for ring in rings
        ]

    def switch(self, on):
        for consumer, producer in self.positions:
            consumer[:8] = producer[:8]
        while self.links and not on:
            os.close(self.links.pop())
        if self.links or not on:
            return
        for program, tracepoint in self.programs.items():
            name = tracepoint and ctypes.create_string_buffer(tracepoint.encode())
            request = struct.pack("QII", ctypes.addressof(name) if name else 0, program, 0)
            self.links.append(_bpf(BPF_RAW_TRACEPOINT_OPEN, request))
        self.links = [link for link in self.links if link >= 0]
        assert len(self.links) >= max(len(self.programs) - 1, 1), "all but a scan are hooks"


@contextlib.contextmanager
def wait_hooks(daemon):
    """Takes them over from a session that ends at once."""
    daemon.perfctl("start", "hooks", "--runtimes=no", "--frequency", 1)
    with (
        _descriptors(daemon.pid, "bpf-prog", rf"prog_type:\s*{PROG_TYPE_TRACING}\b") as programs,
        _descriptors(daemon.pid, "bpf-map", rf"map_type:\s*{MAP_TYPE_RINGBUF}\b") as rings,
        contextlib.ExitStack() as stack,
    ):
        daemon.perfctl("stop", "hooks")
        hooks = Hooks(dict.fromkeys(programs), rings)
        stack.callback(hooks.switch, False)
        yield hooks


@contextlib.contextmanager
def empty_hooks():
    """The least that any tool pays which sees every switch and wake-up."""
    code = ctypes.create_string_buffer(struct.pack("B7xB7x", 0xB7, 0x95))  # return 0
    licence = ctypes.create_string_buffer(b"")
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    program = _bpf(BPF_PROG_LOAD, struct.pack("IIQQ", PROG_TYPE_RAW_TRACEPOINT, 2, *addresses))
    assert program >= 0, os.strerror(ctypes.get_errno())
    with contextlib.ExitStack() as stack:
        hooks = Hooks({program: "sched_switch", os.dup(program): "sched_waking"})
        for descriptor in hooks.programs:
            stack.callback(os.close, descriptor)
        stack.callback(hooks.switch, False)
        yield hooks
