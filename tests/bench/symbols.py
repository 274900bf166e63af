"""What it costs to save the symbols of a very large binary."""

import contextlib
import re
import time
from pathlib import Path

from support.daemon import Daemon
from support.programs import run, running
from support.symbols import build_id, by_build_id, named
from support.waiting import wait_for
from support.workloads import SOURCES

MB = 1e6
FUNCTIONS = 250_000
FUNCTION = """
.type {name},@function
{name}: .cfi_startproc
.skip 660
ret
.cfi_endproc
.size {name},.-{name}
"""


def large_binary(folder):
    """200 MB, with as many functions as a database server, and names as long."""
    source = folder / "functions.s"
    with source.open("w") as file:
        for number in range(FUNCTIONS):
            file.write(FUNCTION.format(name=f"function_{number}_{'x' * 64}"))
    small = named(folder / "small", "small")
    flags = ["-O2", "-I", SOURCES, "-Wl,-z,noexecstack"]
    run("gcc", *flags, SOURCES / "named.c", source, "-o", folder / "large")
    source.unlink()
    return small, folder / "large"


def peak_memory(pid):
    """Of the daemon and of the loaders that it has now, each at its own highest."""
    total = 0
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        status = Path(f"/proc/{pid}/status").read_text()
        total = sum(map(int, re.findall(r"VmHWM:\s+(\d+)", status))) * 1024
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(map(peak_memory, children.read_text().split()))
    return total


def sample_until_saved(daemon, binary):
    """Returns the highest memory seen, the seconds that it took, and the size of the symbols."""
    stored = by_build_id(daemon.store / "symbols", build_id(binary), "/elf")
    peaks, began = [], time.monotonic()

    def is_saved():
        peaks.append(peak_memory(daemon.pid))
        return stored.exists()

    with running(binary, 600):
        wait_for(is_saved, "the symbols to be saved", timeout=300, interval=0.002)
        seconds = time.monotonic() - began
        is_saved()
    return max(peaks), seconds, stored.stat().st_size


def bench_symbols(bench):
    """Saving the symbols and unwind rules of a 200 MB binary, while sampling goes on."""
    small, large = large_binary(bench.folder)
    added, seconds, lost = [], [], []
    for repeat in range(bench.repeats):
        with Daemon(bench.folder / f"daemon{repeat}").start() as daemon:
            daemon.perfctl("start")
            before, _, _ = sample_until_saved(daemon, small)
            peak, took, size = sample_until_saved(daemon, large)
            daemon.perfctl("stop")
            added.append((peak - before) / MB)
            seconds.append(took)
            lost.append(daemon.session()["lost"])
    bench.row("added to the peak memory of daemon and loader", added, "MB", at_most=32)
    bench.row("samples lost meanwhile", lost, "", at_most=0)
    bench.row("from its start until its symbols are saved", seconds, "s")
    bench.row(
        "stored symbols", size / MB, "MB", beside="the binary", theirs=large.stat().st_size / MB
    )
    bench.note(f"The binary has {FUNCTIONS:,} functions, with names of 80 characters.")
