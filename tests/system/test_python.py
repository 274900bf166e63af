"""CPython's frames, in each version."""

import shutil
import sys
from pathlib import Path

import pytest

from support.needs import need_namespaces
from support.programs import run, running
from support.python import CHAINS, TASKS, await_walker, chains, judge
from support.runtimes import (
    CUT,
    count_in_order,
    names_only,
    runtime_program,
    stacks_with_lines,
    versions,
)
from support.symbols import ASKING, ask, assert_mostly, count_with, perfctl_stacks, recorded_group
from support.waiting import wait_for
from support.workloads import workload

PYTHON = "/usr/bin/python3"
LOOP = "_PyEval_EvalFrameDefault"


@pytest.mark.parametrize("version", versions("python"))
def test_known_chains_are_whole_and_right(daemon, version):
    python = runtime_program("python", version)
    with recorded_group(daemon) as group, chains(*group.prefix, python) as program:
        await_walker(daemon)
        (listed,) = daemon.perfctl.json("status")["runtimes"]
        daemon.perfctl("rotate")
        for task in TASKS:
            # The innermost method has a twentieth of its task's time.
            program.work(task, 0.8 if task == "methods" else 0.2)
        daemon.perfctl("rotate")
        program.work("fresh_code", 0.4)
        program.work("forks", 0.15)
        program.work("too_deep", 0.05)
    _, steady, changing = daemon.segments()

    assert listed["name"] == "CPython" and listed["version"].startswith(version)
    stacks = stacks_with_lines(daemon.perfctl, "-i", steady, "--frames", "runtime")
    verdict = judge(stacks)
    assert verdict.wrong == []
    assert verdict.samples > 400 and verdict.share >= 0.99, verdict.others
    names = names_only(stacks)
    # Before 3.11 a code object does not know its class.
    methods = ["Shop.checkout", "Shop.checkout.<locals>.größe", "Box.__init__"]
    checkout, inner, init = (m.split(".")[-1] if version in ("3.9", "3.10") else m for m in methods)
    for chain in (
        ["<module>", "main", "methods", checkout, inner, "spin"],
        ["methods", checkout, init, "small", "tiny"],
        ["main", "generators", "relay", "produce", "spin"],
        ["handle", "query", "spin"],
        ["left", "spin"],
        ["right", "spin"],
        ["main", "deep", *["descend"] * 301, "spin"],
    ):
        assert count_with(names, *chain) >= 3, chain

    mixed = perfctl_stacks(daemon.perfctl, "-i", steady)
    through = "main", "native", "ffi_call", "native_call", LOOP, "called_back"
    assert count_in_order(mixed, *through, "spin") >= 20
    assert count_in_order(mixed, *through, "ffi_call", "native_spin") >= 20
    assert count_in_order(mixed, "native_call", "native") == 0
    assert count_in_order(mixed, "called_back", "native_call") == 0

    locked = perfctl_stacks(daemon.perfctl, "--wait-kind", "lock", "--frames", "runtime")
    assert count_with(locked, "left", "spin", "[waiting for the GIL]") > 0

    stacks = stacks_with_lines(daemon.perfctl, "-i", changing, "--frames", "runtime")
    assert judge(stacks).wrong == []
    names = names_only(stacks)
    assert len({name for stack in names for name in stack if name.startswith("made_")}) >= 10
    assert count_with(names, "main", "forks", "in_child", "spin") >= 10
    assert count_with(names, CUT, *["descend"] * 639, "spin") >= 10


def test_a_process_that_ran_before_the_session_is_recognised(daemon):
    with chains(PYTHON) as program:
        daemon.perfctl("start", "--frequency", 499, "--pid", program.pid)
        await_walker(daemon)
        program.work("generators", 0.15)
        daemon.perfctl("stop")

    assert_mostly(perfctl_stacks(daemon.perfctl, "--frames", "runtime"), "produce", "spin")


def test_a_renamed_and_deleted_interpreter_in_a_container_is_recognised(daemon, scratch):
    need_namespaces()
    copy = shutil.copy(Path(PYTHON).resolve(), scratch / "service")
    container = "unshare", "--pid", "--mount", "--fork", "--kill-child"
    with recorded_group(daemon) as group, chains(*group.prefix, *container, copy) as program:
        Path(copy).unlink()

        def is_recognised():
            program.work("methods", 0.1)
            return daemon.perfctl.json("status")["runtimes"]

        wait_for(is_recognised, "its first samples to be looked at")
        program.work("generators", 0.15)

    stacks = perfctl_stacks(daemon.perfctl, "--frames", "runtime")
    assert count_with(stacks, "generators", "relay", "produce", "spin") >= 30


def test_a_shared_libpython_is_recognised(daemon):
    flags = run("/usr/bin/python3-config", "--embed", "--ldflags").stdout.split()
    host = workload("python/embedder.c", *flags)
    with recorded_group(daemon) as group, chains(*group.prefix, host) as program:
        assert "libpython3" in Path(f"/proc/{program.pid}/maps").read_text()
        await_walker(daemon)
        program.work("generators", 0.15)

    stacks = perfctl_stacks(daemon.perfctl)
    # From 3.12 on, a generator runs in its caller's loop.
    inner = [LOOP] if sys.version_info < (3, 12) else []
    assert count_in_order(stacks, "embed", LOOP, "generators", *inner, "produce", "spin") >= 30


def test_one_diff_names_the_handler_whose_regex_went_bad(daemon, scratch):
    with recorded_group(daemon) as group:
        for release, pattern in ("v1", r"\w+@"), ("v2", r"(\w+)+@"):
            (scratch / release).mkdir()
            script = shutil.copy(CHAINS.with_name("deploy.py"), scratch / release)
            run(*group.prefix, PYTHON, script, pattern, 0.5)
            daemon.perfctl("rotate")
    before, after, *_ = daemon.segments()

    diff = daemon.perfctl.json("diff", "-i", after, "--base", before, "--frames", "runtime")

    names = [row["name"] for row in diff["rows"]]
    assert (names[0], diff["rows"][0]["binary"]) == ("handle_signup", "deploy.py")
    assert names.count("handle_signup") == names.count("handle_search") == 1


def test_files_of_one_name_in_two_packages_are_two_rows(daemon, scratch):
    paths = "v1/site-packages/a/utils.py", "v2/dist-packages/a/utils.py", "site-packages/b/utils.py"
    script = """
import sys, time
source = "def parse(end):\\n while time.process_time() < end: pass"
for path in sys.argv[1:]:
    exec(compile(source, path, "exec"))
    parse(time.process_time() + 0.1)
print("done", flush=True)
sys.stdin.read()
"""
    with recorded_group(daemon) as group:
        command = PYTHON, "-c", script, *(scratch / path for path in paths)
        with running(*group.prefix, *command, **ASKING) as process:
            ask(process)
            daemon.perfctl("rotate")

    rows = daemon.perfctl.json("report", "--frames", "runtime")["rows"]
    files = sorted(row["binary"] for row in rows if row["name"] == "parse")
    assert files == ["a/utils.py", "b/utils.py"]
