"""The right names and shares, however processes begin, change and end."""

import shutil
from pathlib import Path

import pytest

from support.cgroups import Cgroup, hierarchies
from support.perf import assert_readable, perf_script
from support.programs import run
from support.recording import FREQUENCY, assert_shares, other_shares, shares
from support.symbols import recorded_group
from support.waiting import wait_for
from support.workloads import workload

pytestmark = pytest.mark.threads

OURS = {"three_quarters", "one_quarter"}
THEIRS = {"other_major", "other_minor"}


@pytest.fixture
def unit(scratch):
    """Holds this test's processes, so that the daemon need not keep up with all other tests."""
    group = Cgroup(hierarchies()["unified"] / f"{scratch.name}.service")
    yield group
    group.remove()


def start(daemon, unit, stacks="unwind"):
    sizes = ["--stack-size", 12288, "--ring-size", "64M" if stacks == "unwind" else "8M"]
    daemon.perfctl("start", "-F", FREQUENCY, "--unit", unit.path.name, "--stacks", stacks, *sizes)


def samples_of(daemon, program):
    return perf_script(daemon.snapshot("--all"), comm=program.name)


def assert_whole(samples, names):
    stacks = [sample.user_symbols for sample in samples if names & set(sample.symbols)]
    assert sum(stack[-1] == "_start" for stack in stacks) > 0.98 * len(stacks)


@pytest.mark.parametrize("stacks", ["fp", "unwind"])
def test_a_program_that_began_before_the_session(daemon, unit, spawn, stacks):
    program = spawn(*unit.prefix, shares(), 600)
    wait_for(lambda: Path(f"/proc/{program.pid}/exe").resolve() == shares())
    start(daemon, unit, stacks)

    def enough_samples():
        samples = perf_script(daemon.snapshot(), pid=program.pid)
        return len(samples) > 700 and samples

    assert_shares(wait_for(enough_samples, interval=0.25))


@pytest.mark.parametrize("stacks", ["fp", "unwind"])
def test_a_program_with_many_threads(daemon, unit, stacks):
    program = shares()
    start(daemon, unit, stacks)
    run(*unit.prefix, program, 0.02, 30)
    samples = samples_of(daemon, program)
    assert_shares(samples)
    assert len({sample.tid for sample in samples if "three_quarters" in sample.symbols}) == 30


@pytest.mark.parametrize("stacks", ["fp", "unwind"])
def test_processes_that_live_30_ms(daemon, unit, stacks):
    program = shares()
    start(daemon, unit, stacks)
    run(*unit.prefix, workload("spawner"), 20, program, 0.03)
    samples = samples_of(daemon, program)
    assert_shares(samples)
    assert len({sample.pid for sample in samples if "three_quarters" in sample.symbols}) == 20
    if stacks == "unwind":
        assert_whole(samples, OURS)


def test_fork_then_exec_at_the_same_addresses(daemon, unit):
    first, second = shares(), other_shares()
    start(daemon, unit)
    run(*unit.prefix, first, 0.3, 0, second)
    before, after = samples_of(daemon, first), samples_of(daemon, second)

    assert_shares(before)
    assert_shares(after, "other_major", "other_minor")
    assert not any(THEIRS & set(sample.symbols) for sample in before)
    assert not any(OURS & set(sample.symbols) for sample in after)
    assert {sample.pid for sample in after} < {sample.pid for sample in before}
    assert_whole(before + after, OURS | THEIRS)
    assert_readable(daemon.snapshot())


def test_a_reused_pid_has_the_names_of_each_program_in_turn(daemon, unit):
    programs = shares(), other_shares()
    # The kernel hands out pids in rising order, so one that was just used stays free for long.
    pid = int(run("sh", "-c", "echo $$").stdout)
    start(daemon, unit)
    for program in programs * 2:
        run(*unit.prefix, workload("spawner"), 1, program, 0.05, env={"SPAWNER_PID": pid})

    turns = []
    for sample in perf_script(daemon.snapshot(), pid=pid):
        for names in (OURS, THEIRS):
            if names & set(sample.symbols) and turns[-1:] != [(sample.comm, names)]:
                turns.append((sample.comm, names))
    assert turns == [(programs[0].name, OURS), (programs[1].name, THEIRS)] * 2


def test_fifty_copies_of_a_large_program_share_one_table(daemon, unit, scratch):
    large = shares("-static", name="large")
    copies = [shutil.copy(large, scratch / f"copy{number}") for number in range(50)]
    start(daemon, unit)
    run(*unit.prefix, "sh", "-c", 'for copy; do "$copy" 0.01 & done; wait', "sh", *copies)
    samples = perf_script(daemon.snapshot())
    assert len({sample.comm for sample in samples if "three_quarters" in sample.symbols}) == 50
    assert_whole(samples, OURS)
    # The table of one copy takes about 20 KB, and those of the shell and its libraries 100 KB.
    assert daemon.perfctl.json("status")["tracker"]["table_bytes"] < 300_000


def test_a_thread_that_has_lost_its_id_is_stored_with_one_that_perf_can_follow(daemon):
    script = "import threading\nfor _ in range(8000): (t := threading.Thread()).start(); t.join()"
    with recorded_group(daemon, "--frequency", 4999, "--stacks", "fp", "--waits=no") as group:
        run(*group.prefix, "/usr/bin/python3", "-c", script)

    samples = perf_script(daemon.snapshot())
    assert [s for s in samples if "do_task_dead" in s.symbols and s.pid > 0]
    assert [s for s in samples if s.tid == -1 and s.pid != -1] == []
