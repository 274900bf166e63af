"""Code that a program has moved to anonymous memory keeps its names, and other code gets none."""

import subprocess

import pytest

from support.needs import need_program
from support.perf import perf_script
from support.programs import run, running
from support.symbols import count_with, names_in, perfctl_stacks, recorded_group
from support.waiting import wait_for
from support.workloads import workload

CHAIN = ["main", "moved_outer", "moved_inner"]
NODE = """
const rows = Array.from({length: 500}, (_, number) => ({number, text: String(number)}));
console.log("ready");
for (const end = process.cpuUsage().user + process.argv[1] * 1e6; process.cpuUsage().user < end; )
    JSON.parse(JSON.stringify(rows));
"""


def program(*flags):
    return workload("moved_text", "-fno-toplevel-reorder", *flags)


def count_containing(stacks, text):
    return sum(count for stack, count in stacks.items() if any(text in name for name in stack))


def record_running(daemon, process, samples):
    assert process.stdout.readline() == b"ready\n"
    daemon.perfctl("start", "-F", 499, "--pid", process.pid, "--flush-interval", "1s")
    wait_for(lambda: daemon.session()["samples"] > samples, interval=0.1)


def assert_right(daemon, what):
    stacks = perfctl_stacks(daemon.perfctl, "--comm", "moved_text")
    samples = perf_script(daemon.snapshot(), symbols=daemon.store / "symbols", comm="moved_text")
    by_perf = [sample.user_symbols for sample in samples]
    assert len(samples) > 20
    if what == "other":
        assert "moved_inner" not in names_in(stacks)
        assert not any("moved_inner" in stack for stack in by_perf)
        assert count_containing(stacks, "[jit]") > 0.8 * stacks.total(), stacks
        return
    assert count_with(stacks, *CHAIN) > 0.8 * stacks.total(), stacks
    assert count_with(stacks, "_start") >= count_with(stacks, *CHAIN)
    whole = sum(stack[:3] == CHAIN[::-1] and stack[-1] == "_start" for stack in by_perf)
    assert whole > 0.8 * len(samples)


@pytest.mark.parametrize("what", ["same", "other"])
@pytest.mark.parametrize("how", ["mmap", "rwx", "mremap"])
def test_code_that_is_moved_while_we_watch(daemon, how, what):
    moving = program()
    with recorded_group(daemon) as group:
        run(*group.prefix, moving, how, what, 0.3)
        assert_right(daemon, what)


@pytest.mark.parametrize("what", ["same", "other"])
@pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
def test_code_that_was_moved_before_the_session(daemon, flag, what):
    with running(program(flag), "mmap", what, 600, stdout=subprocess.PIPE) as process:
        record_running(daemon, process, 50)
        assert_right(daemon, what)


@pytest.mark.parametrize("is_before", [False, True])
def test_node_with_large_pages_is_named_as_without(daemon, is_before):
    node = [need_program("node"), "--use-largepages=on", "-e", NODE]
    if is_before:
        with running(*node, 600, stdout=subprocess.PIPE) as process:
            record_running(daemon, process, 200)
            stacks = perfctl_stacks(daemon.perfctl)
    else:
        with recorded_group(daemon) as group:
            run(*group.prefix, *node, 0.5)
            stacks = perfctl_stacks(daemon.perfctl)
    assert count_containing(stacks, "Json") > 0.5 * stacks.total(), stacks
