"""A file system can be unmounted as soon as its last program has ended."""

import os
import subprocess
from pathlib import Path

import pytest

from support.cgroups import Cgroup, hierarchies
from support.needs import need_namespaces
from support.perf import perf_script
from support.programs import NOBODY, run, running
from support.recording import shares
from support.symbols import count_with, perfctl_stacks
from support.waiting import wait_for
from support.workloads import workload


@pytest.fixture
def group(daemon, scratch):
    """The cgroup that `daemon` records."""
    need_namespaces()
    group = Cgroup(hierarchies()["unified"] / f"{scratch.name}.service")
    daemon.perfctl("start", "-F", 499, "--unit", group.path.name, "--flush-interval", "200ms")
    yield group
    group.remove()


# Every daemon on the host looks up the program, and the bound is for one.
@pytest.mark.alone
@pytest.mark.parametrize("kind", ["tmpfs", "bind"])
def test_a_program_that_has_ended_does_not_block_an_unmount(daemon, group, scratch, kind):
    for name in ("mount", "source"):
        (scratch / name).mkdir()
    source = kind if kind == "tmpfs" else scratch / "source"
    command = ["unshare", "-m", workload("unmounter"), source, scratch / "mount", shares()]
    seconds = [0.3] + [0, 0.002, 0.01, 0.03] * 25

    # Even a lookup by path keeps a mount busy for some microseconds.
    assert int(run(*group.prefix, *command, *seconds).stdout) <= 1

    samples = perf_script(daemon.snapshot("--all"), symbols=daemon.store / "symbols")
    first = next(sample.pid for sample in samples if sample.comm == "program")
    stacks = [sample.user_symbols for sample in samples if sample.pid == first]
    named = [stack for stack in stacks if {"three_quarters", "one_quarter"} & set(stack)]
    assert sum(stack[-1] == "_start" for stack in named) > 0.8 * len(stacks)


def test_the_copy_of_a_program_is_named_by_its_owners_debug_file(daemon, group, scratch):
    """The debug file counts only if it is root's or that of the program's owner."""
    program, debug = scratch / "source/program", scratch / "source/program.debug"
    program.parent.mkdir()
    run("objcopy", "--only-keep-debug", shares(), debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", shares(), program)
    for path in (program, debug):
        os.chown(path, NOBODY, NOBODY)
    script = 'mount -t tmpfs none /mnt && cp -p "$0"/* /mnt && exec /mnt/program 600'

    with running(*group.prefix, "unshare", "-m", "sh", "-c", script, program.parent):
        wait_for(
            lambda: count_with(perfctl_stacks(daemon.perfctl), "three_quarters"), interval=0.25
        )


def test_a_perf_map_does_not_block_the_unmount_of_tmp(daemon, group):
    script = """
    exec 3<"$0" && mount -t tmpfs none /tmp && cat <&3 >/tmp/jit && chmod +x /tmp/jit || exit
    /tmp/jit
    umount /tmp
    """
    command = [*group.prefix, "unshare", "-m", "sh", "-c", script, workload("jit_runtime")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with running(*command, **pipes) as shell:
        page = int(shell.stdout.readline(), 16)
        (pid,) = set(group.pids()) - {shell.pid}

        def is_named(index, name):
            print(index, 0.05, file=shell.stdin)
            shell.stdout.readline()
            return count_with(perfctl_stacks(daemon.perfctl), name)

        for index, name in enumerate(["first", "appended"]):
            with Path(f"/proc/{pid}/root/tmp/perf-{pid}.map").open("a") as file:
                file.write(f"{page + 256 * index:x} 10 {name}\n")
            wait_for(lambda index=index, name=name: is_named(index, name))
        shell.stdin.close()

        assert shell.wait(60) == 0
