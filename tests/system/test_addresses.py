"""What is stored names the code, and does not tell where it lay."""

import os
import re
from pathlib import Path

import pytest

from support import java
from support.addresses import LINKED_KERNEL, as_first_released, ranges_in, words_within
from support.needs import need_program
from support.perf import PERFS, perf_script
from support.programs import run, running
from support.symbols import (
    ASKING,
    ask,
    count_with,
    names_in,
    perf_stacks,
    perfctl_stacks,
    recorded_group,
)
from support.waiting import wait_for
from support.workloads import SOURCES, workload


def layout_of(process):
    ranges = ranges_in(Path(f"/proc/{process.pid}/maps").read_text())
    assert ranges
    return ranges


def stored_of(daemon, ranges):
    return words_within(daemon.snapshot("--uncompressed").read_bytes(), ranges)


@pytest.mark.parametrize("stacks", ["unwind", "fp", "none"])
def test_no_address_of_a_process_is_stored(daemon, stacks):
    """It runs in a program, libc, the vdso and anonymous memory, with a pointer for a caller."""
    command = workload("everywhere")
    with recorded_group(daemon, "--stacks", stacks) as group:
        ranges, pids = [], []
        for _ in range(2):
            with running(*group.prefix, command, **ASKING) as process:
                ask(process)
                ranges += layout_of(process)
                pids.append(process.pid)
        assert not stored_of(daemon, ranges)
        snapshot = daemon.snapshot()

    for pid in pids:
        ours = perfctl_stacks(daemon.perfctl, "-i", snapshot, "--pid", pid)
        assert count_with(ours, "in_the_program") >= 10, ours
        unnamed = [name for name in names_in(ours) if name.startswith("[jit]+")]
        assert unnamed
        assert not [n for n in unnamed if any(int(n[6:], 16) in part for part in ranges)]
        for program in PERFS:
            for symbols in (None, daemon.store / "symbols"):
                theirs = perf_stacks(snapshot, symbols, pid=pid, program=program)
                assert count_with(theirs, "in_the_program") == count_with(ours, "in_the_program")


def test_anonymous_code_keeps_its_address_once_it_has_a_perf_map(daemon):
    with (
        recorded_group(daemon, "--stacks", "fp") as group,
        running(*group.prefix, workload("jit_runtime"), **ASKING) as process,
    ):
        page = int(ask(process), 16)
        perf_map = Path(f"/tmp/perf-{process.pid}.map")
        ask(process, "0 0.06")
        assert not stored_of(daemon, layout_of(process))
        try:
            perf_map.write_text(f"{page:x} 10 before\n{page + 256:x} 10 after\n")
            daemon.snapshot("--last", "1s")  # the end of a round has the map read
            ask(process, "1 0.06")
            kept = stored_of(daemon, layout_of(process))
            assert kept
            assert all(page <= word < page + os.sysconf("SC_PAGESIZE") for word in kept)
            snapshot = daemon.snapshot()
            ours = perfctl_stacks(daemon.perfctl, "-i", snapshot)
            assert min(count_with(ours, "before"), count_with(ours, "after")) >= 10, ours
            for program in PERFS:
                theirs = perf_stacks(snapshot, None, program=program)
                assert count_with(theirs, "after") == count_with(ours, "after"), program
        finally:
            perf_map.unlink()


def test_stock_perf_names_java_from_the_map_that_it_writes_at_exit(daemon, scratch):
    classes = java.classes(SOURCES / "JitBusy.java")
    options = [
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:+DumpPerfMapAtExit",
        "-XX:TieredStopAtLevel=1",
    ]
    command = [need_program("java"), *options, "-cp", classes, "JitBusy"]
    with recorded_group(daemon, "--stacks", "fp", "--flush-interval", "200ms") as group:
        with running(*group.prefix, *command, cwd=scratch) as process:
            process.wait()
        snapshot = daemon.snapshot()
    try:
        stacks = perf_stacks(snapshot, None)
    finally:
        Path(f"/tmp/perf-{process.pid}.map").unlink()
    assert sum(n for stack, n in stacks.items() if re.search("hotInJava", stack[-1])) >= 20, stacks


def kernel_names(stacks):
    return {name for name in names_in(stacks) if name.endswith("_[k]")} - {"[unknown]_[k]"}


def work_in_the_kernel():
    run("dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=3000")


def test_a_list_with_real_addresses_names_as_before_and_goes_nowhere(daemon, scratch):
    daemon.perfctl("start", "--frequency", 499, "--stacks", "fp")
    work_in_the_kernel()
    daemon.perfctl("stop")
    wait_for(lambda: any(daemon.store.glob("symbols/*/*/kallsyms")), "the kernel's symbols")
    daemon.stop()
    (kallsyms,) = daemon.store.glob("symbols/*/*/kallsyms")
    rebased, named = kallsyms.read_text(), perfctl_stacks(daemon.perfctl, "--all")
    assert "vfs_read_[k]" in kernel_names(named)
    assert re.search(rf"^{LINKED_KERNEL:x} T _s?text$", rebased, re.MULTILINE)

    kallsyms.write_text(as_first_released(rebased))
    assert perfctl_stacks(daemon.perfctl, "--all") == named
    daemon.perfctl("snapshot", "--all", "--bundle", "-o", scratch / "old.tar.zst")
    run("tar", "xf", "old.tar.zst", cwd=scratch)
    assert [path.read_text() for path in scratch.glob("old/symbols/*/*/kallsyms")] == [rebased]

    daemon.start()
    daemon.perfctl("start")
    daemon.perfctl("rotate")
    wait_for(lambda: kallsyms.read_text() == rebased, "the list to be rebased")


def test_runs_with_different_kernel_maps_do_not_share_a_file(daemon, scratch):
    """The second run cannot see where the kernel lies, and so must store none of its frames."""
    for prefix in ([], ["setpriv", "--bounding-set=-syslog"]):
        daemon.stop()
        daemon.start(prefix=prefix)
        daemon.perfctl("start", "--frequency", 499, "--stacks", "fp")
        work_in_the_kernel()
        daemon.perfctl("stop")
    if "hides its addresses" not in daemon.log():
        pytest.skip("this kernel shows its addresses to everybody")
    daemon.perfctl("snapshot", "--all", "--uncompressed", "-o", scratch / "both")

    assert "vfs_read_[k]" in names_in(perfctl_stacks(daemon.perfctl, "-i", scratch / "both.1"))
    hidden = perfctl_stacks(daemon.perfctl, "-i", scratch / "both.2")
    assert "[unknown]_[k]" in names_in(hidden)
    assert not kernel_names(hidden)
    text = range(0xFFFF_8000_0000_0000, 0xFFFF_FFFF_FF00_0000)
    frames = {frame.ip for sample in perf_script(scratch / "both.2") for frame in sample.frames}
    assert not [frame for frame in frames if frame in text]
