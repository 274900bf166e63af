"""The right names and shares, however processes begin, change and end."""

import shutil
from pathlib import Path

import pytest

from support.cgroups import Cgroup, hierarchies
from support.needs import need_namespaces
from support.perf import assert_readable, perf_script
from support.programs import run
from support.recording import FREQUENCY, assert_shares, other_shares, shares
from support.waiting import wait_for
from support.workloads import workload

pytestmark = pytest.mark.threads

OURS = {"three_quarters", "one_quarter"}
THEIRS = {"other_major", "other_minor"}


def start(daemon, stacks="unwind"):
    daemon.perfctl("start", "-F", FREQUENCY, "--stacks", stacks, "--stack-size", 12288)


def own_copy(program, folder):
    """Other tests run the same programs at the same time, so these go by a name of their own."""
    return Path(shutil.copy(program, folder / f"{program.name[0]}{folder.name[-8:]}"))


def samples_of(daemon, program):
    return perf_script(daemon.snapshot("--all"), comm=program.name)


def assert_whole(samples, names):
    stacks = [sample.user_symbols for sample in samples if names & set(sample.symbols)]
    assert sum(stack[-1] == "_start" for stack in stacks) > 0.98 * len(stacks)


@pytest.mark.parametrize("stacks", ["fp", "unwind"])
def test_a_program_that_began_before_the_session(daemon, spawn, stacks):
    program = spawn(shares(), 600)
    wait_for(lambda: Path(f"/proc/{program.pid}/exe").resolve() == shares())
    start(daemon, stacks)

    def enough_samples():
        samples = perf_script(daemon.snapshot(), pid=program.pid)
        return len(samples) > 700 and samples

    assert_shares(wait_for(enough_samples, interval=0.25))


@pytest.mark.parametrize("stacks", ["fp", "unwind"])
def test_a_program_with_many_threads(daemon, scratch, stacks):
    program = own_copy(shares(), scratch)
    start(daemon, stacks)
    run(program, 0.02, 30)
    samples = samples_of(daemon, program)
    assert_shares(samples)
    assert len({sample.tid for sample in samples if "three_quarters" in sample.symbols}) == 30


@pytest.mark.parametrize("stacks", ["fp", "unwind"])
def test_processes_that_live_30_ms(daemon, scratch, stacks):
    program = own_copy(shares(), scratch)
    start(daemon, stacks)
    run(workload("spawner"), 20, program, 0.03)
    samples = samples_of(daemon, program)
    assert_shares(samples)
    assert len({sample.pid for sample in samples if "three_quarters" in sample.symbols}) == 20
    if stacks == "unwind":
        assert_whole(samples, OURS)


def test_fork_then_exec_at_the_same_addresses(daemon, scratch):
    first, second = own_copy(shares(), scratch), own_copy(other_shares(), scratch)
    start(daemon)
    run(first, 0.3, 0, second)
    before, after = samples_of(daemon, first), samples_of(daemon, second)

    assert_shares(before)
    assert_shares(after, "other_major", "other_minor")
    assert not any(THEIRS & set(sample.symbols) for sample in before)
    assert not any(OURS & set(sample.symbols) for sample in after)
    assert {sample.pid for sample in after} < {sample.pid for sample in before}
    assert_whole(before + after, OURS | THEIRS)
    assert_readable(daemon.snapshot())


def test_a_reused_pid_has_the_names_of_each_program_in_turn(daemon, scratch):
    programs = own_copy(shares(), scratch), own_copy(other_shares(), scratch)
    # The kernel hands out pids in rising order, so one that was just used stays free for long.
    pid = int(run("sh", "-c", "echo $$").stdout)
    start(daemon)
    for program in programs * 2:
        run(workload("spawner"), 1, program, 0.05, env={"SPAWNER_PID": pid})

    turns = []
    for sample in perf_script(daemon.snapshot(), pid=pid):
        for names in (OURS, THEIRS):
            if names & set(sample.symbols) and turns[-1:] != [(sample.comm, names)]:
                turns.append((sample.comm, names))
    assert turns == [(programs[0].name, OURS), (programs[1].name, THEIRS)] * 2


def test_fifty_copies_of_a_large_program_share_one_table(daemon, scratch):
    large = shares("-static", name="large")
    copies = [shutil.copy(large, scratch / f"copy{number}") for number in range(50)]
    unit = Cgroup(hierarchies()["unified"] / f"tables{scratch.name[-8:]}.service")
    together = [*unit.prefix, "sh", "-c", 'for copy; do "$copy" 0.02 & done; wait', "sh"]
    try:
        daemon.perfctl("start", "-F", 499, "--unit", unit.path.name)
        run(*together, *copies)
    finally:
        unit.remove()
    samples = perf_script(daemon.snapshot())
    assert len({sample.comm for sample in samples if "three_quarters" in sample.symbols}) == 50
    assert_whole(samples, OURS)
    # The table of one copy takes about 20 KB, and those of the shell and its libraries 100 KB.
    assert daemon.perfctl.json("status")["tracker"]["table_bytes"] < 300_000


def test_a_program_that_has_ended_does_not_block_an_unmount(daemon, scratch):
    need_namespaces()
    daemon.perfctl("start", "--flush-interval", "10m", "--stacks", "fp")
    script = (
        'mount -t tmpfs none "$0" && cp "$1" "$0/program" && "$0/program" 0.1 && '
        'until umount "$0" 2>/dev/null; do sleep 0.05; done'
    )
    (scratch / "mount").mkdir()
    run("unshare", "--mount", "sh", "-c", script, scratch / "mount", shares(), timeout=25)
    samples = perf_script(daemon.snapshot(), symbols=daemon.store / "symbols", comm="program")
    assert any("three_quarters" in sample.symbols for sample in samples)
