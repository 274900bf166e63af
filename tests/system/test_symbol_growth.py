"""The symbols that are saved of a short-lived program follow what was sampled."""

import random
import re
import shutil
import signal
from pathlib import Path

import pytest

from support.build_host import run_new_programs
from support.programs import run, running
from support.symbols import (
    Layout,
    SymbolStore,
    build_id,
    by_build_id,
    perf_stacks,
    perfctl_stacks,
    recorded_group,
    wait_until_saved,
)
from support.waiting import wait_for
from support.workloads import workload

KIB = 1 << 10


@pytest.fixture
def sprawl(scratch):
    return Path(shutil.copy(workload("sprawl"), scratch))


def chains(stacks):
    """The stacks that reach the leaf, from main on. Each of their frames must have a name."""
    deep = {stack for stack in stacks if len(stack) >= 8 and stack[0] != "[truncated]"}
    # Late in execve() the user's frames are those of a program that is gone.
    deep = {stack for stack in deep if not any(f.endswith("sys_execve") for f in stack)}
    assert not [stack for stack in deep if any(re.match(r"sprawl\+|\[unk", f) for f in stack[:8])]
    return {stack[3:8] for stack in deep if "sprawl_leaf" in stack}


@pytest.mark.parametrize("stripped", [False, True])
def test_a_part_names_each_address_as_the_whole_does_or_not_at_all(scratch, sprawl, stripped):
    layout, chance = Layout(sprawl), random.Random(1)
    if stripped:
        run("strip", sprawl)
    whole, part = SymbolStore(scratch / "whole"), SymbolStore(scratch / "part")
    identity = whole.save(sprawl)
    start = range(layout.code.start, layout.code.start + 1024, 3)  # the PLT, and _start
    sampled = []
    for more in (layout.code, layout.code, start, layout.code):
        sampled += chance.sample(more, 20)
        part.save(sprawl, offsets=sampled[-20:])
        assert part.names(identity, sampled) == whole.names(identity, sampled)
    others = [*start, *chance.sample(layout.code, 2000)]
    for offset, *names in zip(
        others, part.names(identity, others), whole.names(identity, others), strict=True
    ):
        assert names[0] in (names[1], f"app+{offset:#x}")
    assert len(part.contents()) < 8 * KIB < len(whole.contents()) / 10
    # The binary, while it is there, makes up for the rest.
    assert part.names(identity, others, path=sprawl) == whole.names(identity, others, path=sprawl)
    part.save(sprawl)
    assert part.names(identity, others) == whole.names(identity, others)


def test_a_stripped_copy_takes_no_name_away(scratch, sprawl):
    store, functions = SymbolStore(scratch / "symbols"), Layout(sprawl).functions
    first, second = functions["sprawl_step_7"][0], functions["sprawl_step_9"][0]
    identity = store.save(sprawl, offsets=[first])
    run("strip", sprawl)
    for offsets in ([second], []):
        assert store.save(sprawl, offsets=offsets) == identity
        assert store.names(identity, [first]) == ["sprawl_step_7"]


def test_an_entry_grows_with_the_samples_and_perf_reads_it(daemon, sprawl):
    stored = by_build_id(daemon.store / "symbols", build_id(sprawl), "/elf")
    with recorded_group(daemon) as group:
        for seed in range(1, 5):
            run(*group.prefix, sprawl, 0.05, seed)
            daemon.call("Snapshot")
        run(*group.prefix, "sh", "-c", f"{sprawl} 0.05 5 && rm {sprawl}")
    daemon.perfctl("snapshot", "-o", "all.data")
    assert stored.stat().st_size < 4 * KIB
    ours = chains(perfctl_stacks(daemon.perfctl, "--comm", "sprawl"))
    assert len(ours) == 5
    theirs = perf_stacks(daemon.folder / "all.data", daemon.store / "symbols", comm="sprawl")
    assert chains(theirs) == ours


def test_a_binary_that_keeps_growing_is_saved_in_full(daemon, sprawl):
    stored = by_build_id(daemon.store / "symbols", build_id(sprawl), "/elf")
    with recorded_group(daemon) as group:
        run(*group.prefix, sprawl, 1.5, 1, 600)
        wait_for(lambda: b"# perfcomp full" in stored.read_bytes() or not daemon.call("Snapshot"))


def test_a_stripped_binary_is_saved_in_full_at_its_second_growth(daemon, sprawl):
    run("strip", sprawl)
    stored = by_build_id(daemon.store / "symbols", build_id(sprawl), "/elf")
    with recorded_group(daemon) as group:
        for seed in range(1, 4):
            run(*group.prefix, sprawl, 0.05, seed)
            daemon.call("Snapshot")
    assert b"# perfcomp full" in stored.read_bytes()


def test_a_damaged_part_is_healed_in_full(daemon, sprawl):
    stored = by_build_id(daemon.store / "symbols", build_id(sprawl), "/elf")
    with recorded_group(daemon) as group:
        run(*group.prefix, sprawl, 0.05, 1)
        wait_until_saved(daemon, "sprawl_leaf")
        daemon.perfctl("rotate")
        stored.write_bytes(b"")
        run(*group.prefix, sprawl, 0.05, 2)
    sprawl.unlink()
    assert len(chains(perfctl_stacks(daemon.perfctl, "--comm", "sprawl"))) == 2


def test_sigterm_waits_for_the_names_of_deleted_programs(daemon, scratch):
    daemon.perfctl("start", "--frequency", 499)
    run_new_programs(scratch, range(1, 41), 0.02)
    daemon.stop()
    assert len(chains(perfctl_stacks(daemon.perfctl, "--comm", "sprawl"))) >= 38


def test_a_process_that_lasts_gets_all_its_symbols_saved(daemon, sprawl):
    """It may be upgraded, and reach new functions only as it ends."""
    stored = by_build_id(daemon.store / "symbols", build_id(sprawl), "/elf")
    with recorded_group(daemon) as group, running(*group.prefix, sprawl, 60, 1) as process:
        wait_until_saved(daemon, "sprawl_leaf")
        process.send_signal(signal.SIGSTOP)
        assert b"# perfcomp part" in stored.read_bytes()

        def is_full():
            daemon.perfctl("rotate")
            run(*group.prefix, "sh", "-c", "i=0; while [ $((i+=1)) -lt 9999 ]; do :; done")
            return b"# perfcomp full" in stored.read_bytes()

        wait_for(is_full, timeout=120, interval=2)
