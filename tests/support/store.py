"""Made-up stores, and the layout of a segment as docs/format.md gives it."""

import contextlib
import os
import struct
from pathlib import Path
from typing import NamedTuple

from support.programs import helper_program, run
from support.waiting import wait_for

CONTEXT, SAMPLES = 1, 2
VERSION_OFFSET = 112
FOOTER_SIZE = 288


class Chunk(NamedTuple):
    kind: int
    samples: int
    offset: int
    size: int


def make_store(store, *, segments, rounds, samples, full=None):
    """A session that ends now. A round lasts 1 s, and has `samples` on each of two CPUs.

    In round N of a segment the one process runs /synthetic/stageN. With `full`, only that many of
    the newest segments have samples. Returns the files in order.
    """
    shape = (segments, rounds, samples, full or segments)
    run(helper_program("make-store"), store, *shape, timeout=1200)
    return sorted((Path(store) / "sessions/default").iterdir())


def chunks_of(path):
    """The index of a sealed file."""
    data = Path(path).read_bytes()
    start, count = struct.unpack_from("<QI", data, len(data) - FOOTER_SIZE + 224)
    entries = struct.iter_unpack("<B11xI24xQI12x", data[start : start + 64 * count])
    return [Chunk(*entry) for entry in entries]


def flip_byte(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 0x55
    Path(path).write_bytes(data)


def damage(path, chunk):
    flip_byte(path, chunk.offset + chunk.size - 10)


def listed_samples(listing):
    return sum(segment["samples"] for segment in listing["segments"])


def causes(answer):
    """Of the gaps in the JSON of `list`, `snapshot` or `report`."""
    return [gap["cause"] for gap in answer["gaps"]]


def bytes_in(folder):
    """Of all the files beneath it, which may be vanishing."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def _cpu_ns(process):
    with open(f"/proc/{process.pid}/stat") as stat:
        return sum(map(int, stat.read().split()[13:15])) * 10**9 // os.sysconf("SC_CLK_TCK")


def let_it_work(process):
    """Returns once the process has had 50 ms more of a CPU."""
    goal_ns = _cpu_ns(process) + 50_000_000
    wait_for(lambda: _cpu_ns(process) >= goal_ns, "the program to run")
