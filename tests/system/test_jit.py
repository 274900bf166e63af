"""Code that no file holds: perf maps, from real runtimes and from liars, and BPF programs."""

import contextlib
import os
import re
import shutil
import time

import pytest

from support import java
from support.needs import need_namespaces, need_program
from support.perf import assert_readable, perf_script
from support.programs import NOBODY, run, running
from support.symbols import (
    ASKING,
    ask,
    child_of,
    count_with,
    names_in,
    perf_stacks,
    perfctl_stacks,
    recorded_group,
)
from support.workloads import SOURCES, workload

SECONDS = 0.06


@pytest.fixture
def group(daemon):
    """The cgroup that `daemon` records."""
    with recorded_group(daemon, "--stacks", "fp") as recorded:
        yield recorded


def with_own_tmp(group, folder, *command):
    """The command as pid 1 of a container whose /tmp is `folder`."""
    need_namespaces()
    folder.mkdir()
    folder.chmod(0o1777)
    script = 'mount --bind "$0" /tmp && exec "$@"'
    unshare = ["unshare", "-mpf", "--mount-proc", "--kill-child"]
    return [*group.prefix, *unshare, "sh", "-c", script, folder, *command]


class Runtime:
    """jit_runtime in a container, as the user nobody. Its functions are numbered."""

    def __init__(self, process, folder):
        self.process, self.map = process, folder / "perf-1.map"
        self.page = int(ask(process), 16)
        self.pid = child_of(process)

    def line(self, index, name):
        return f"{self.page + 256 * index:x} 10 {name}\n"

    def append(self, text, path=None, owner=NOBODY):
        with (path or self.map).open("a") as file:
            os.fchown(file.fileno(), owner, owner)
            file.write(text)

    def spin(self, *indexes):
        for index in indexes:
            ask(self.process, f"{index} {SECONDS}")


@contextlib.contextmanager
def runtime_in(group, folder):
    as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    command = with_own_tmp(group, folder, *as_nobody, "/tmp/jit_runtime")
    shutil.copy(workload("jit_runtime"), folder)
    with running(*command, **ASKING) as process:
        yield Runtime(process, folder)


def end_round(daemon):
    daemon.snapshot("--last", "1s")


@pytest.mark.threads
def test_a_growing_map_in_a_container_is_followed_and_kept(daemon, group, scratch):
    with runtime_in(group, scratch / "tmp") as runtime:
        half = runtime.line(1, "completed later")
        runtime.append(f"rubbish\n{runtime.line(0, 'first')}12 zz broken\n{half[:-9]}")
        runtime.spin(0, 1, 2)
        end_round(daemon)
        runtime.append(half[-9:] + runtime.line(0, "reuses the address"))
        runtime.spin(1)
        end_round(daemon)
        runtime.spin(0)
        daemon.perfctl("rotate")
        runtime.spin(0)
    shutil.rmtree(scratch / "tmp")
    snapshot = daemon.snapshot("--pid", runtime.pid)

    for source in (["--all", "--pid", runtime.pid], ["-i", snapshot]):
        stacks = perfctl_stacks(daemon.perfctl, *source)
        shares = {"first": 1, "completed later": 2, "reuses the address": 2}
        for name, sixths in shares.items():
            assert 0.4 < count_with(stacks, name) / stacks.total() * 6 / sixths < 1.6, stacks
        assert not {"broken", "comple", "complet"} & names_in(stacks)
    assert daemon.perfctl.json("status")["tracker"]["jit_lines_broken"] >= 2
    assert "broken lines skipped: " in daemon.log()
    assert assert_readable(snapshot) == stacks.total()
    assert [name for name in names_in(stacks) if name.startswith("[jit]+")]


def test_a_name_that_comes_late_reaches_every_earlier_window(daemon, group, scratch):
    """Each stretch is followed by its own name: in a later round, and in a later segment."""
    windows = []
    with runtime_in(group, scratch / "tmp") as runtime:
        runtime.append(runtime.line(0, "prompt"))
        for index, rotations in ((1, 0), (2, 2)):
            since = time.time()
            runtime.spin(index)
            windows.append(["--since", f"@{since:.6f}", "--until", f"@{time.time():.6f}"])
            end_round(daemon)
            for _ in range(rotations):
                runtime.spin(0)
                daemon.perfctl("rotate")
            runtime.spin(index)
            end_round(daemon)
            runtime.append(runtime.line(index, f"late{index}"))
            runtime.spin(0)
            end_round(daemon)
    shutil.rmtree(scratch / "tmp")

    for index, window in enumerate(windows, 1):
        bundle = scratch / "late.tar.zst"
        daemon.perfctl("snapshot", *window, "--bundle", "-o", bundle)
        whole = daemon.snapshot(*window)
        filtered = daemon.snapshot(*window, "--pid", runtime.pid, output="filtered.data")
        for source in (window, ["-i", whole], ["-i", filtered], ["-i", bundle]):
            stacks = perfctl_stacks(daemon.perfctl, *source)
            assert count_with(stacks, f"late{index}") > stacks.total() / 2, (source, stacks)
        assert assert_readable(whole) == stacks.total()
        daemon.perfctl("verify", "-i", whole)
    stacks = perfctl_stacks(daemon.perfctl, "--all", "--pid", runtime.pid)
    assert not [name for name in names_in(stacks) if name.startswith("[jit]+")]
    # The shipper reads one segment at a time.
    assert "late2" in names_in(perfctl_stacks(daemon.perfctl, "-i", daemon.segments()[0]))


def test_code_that_reuses_an_address_never_gets_the_name_of_the_old(daemon, group, scratch):
    with runtime_in(group, scratch / "tmp") as runtime:
        runtime.append(runtime.line(0, "never runs") + runtime.line(1, "other"))
        runtime.spin(1)
        end_round(daemon)
        for name in ("runs", "does not run either", "runs"):
            runtime.append(runtime.line(0, name))
            if name == "runs":
                runtime.spin(0)
        end_round(daemon)
        runtime.spin(0)
        stacks = perfctl_stacks(daemon.perfctl, "--pid", runtime.pid)
    assert count_with(stacks, "runs") >= 10, stacks
    assert not {"never runs", "does not run either", ""} & names_in(stacks)


def test_only_a_plain_fresh_map_of_the_processs_user_is_read(daemon, group, scratch):
    def planted(kind, runtime):
        secret = runtime.map.with_name("secret")
        runtime.append(runtime.line(0, "secret"), secret, NOBODY - (kind == "other user"))
        if kind == "symlink":
            runtime.map.symlink_to("secret")
        elif kind == "hard link":
            runtime.map.hardlink_to(secret)
        elif kind == "fifo":
            os.mkfifo(runtime.map)
            os.chown(runtime.map, NOBODY, NOBODY)
        else:
            os.utime(secret, (0, 0) if kind == "left over" else None)
            secret.rename(runtime.map)

    pids = {}
    for kind in ("other user", "symlink", "hard link", "fifo", "left over", "honest"):
        with runtime_in(group, scratch / kind) as runtime:
            planted(kind, runtime)
            runtime.spin(0)
            end_round(daemon)
            pids[kind] = runtime.pid
    for kind, pid in pids.items():
        stacks = perfctl_stacks(daemon.perfctl, "--pid", pid)
        assert ("secret" in names_in(stacks)) == (kind == "honest"), kind


NODE = """
function hotInNode(seed) {
  for (let i = 0; i < 1e5; i++) seed = (seed * 31 + i) | 0;
  return seed;
}
for (const end = process.cpuUsage().user + 3e5; process.cpuUsage().user < end; ) hotInNode(1);
"""


def stacks_of_runtime(daemon, group, folder, *command):
    """Runs it to its end, and has it leave no trace."""
    run(*with_own_tmp(group, folder, *command), cwd=folder)
    end_round(daemon)
    shutil.rmtree(folder)
    return perfctl_stacks(daemon.perfctl)


def samples_matching(stacks, pattern):
    return sum(count for stack, count in stacks.items() if re.search(pattern, stack[-1]))


def test_node_functions_are_named(daemon, group, scratch):
    command = [need_program("node"), "--perf-basic-prof", "-e", NODE]
    stacks = stacks_of_runtime(daemon, group, scratch / "tmp", *command)
    assert samples_matching(stacks, "hotInNode") >= 30, stacks


def test_java_methods_are_named_from_a_map_written_at_exit(daemon, group, scratch):
    classes = java.classes(SOURCES / "JitBusy.java")
    options = [
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:+DumpPerfMapAtExit",
        "-XX:TieredStopAtLevel=1",
    ]
    command = [need_program("java"), *options, "-cp", classes, "JitBusy"]
    stacks = stacks_of_runtime(daemon, group, scratch / "tmp", *command)
    assert samples_matching(stacks, r"JitBusy\.hotInJava") >= 20, stacks


# A ring that holds all the samples of a stall.
WHILE_FROZEN = "--stacks", "fp", "--ring-size", "32M"


# The programs of other tests' daemons could fill the ring of notices.
@pytest.mark.alone
def test_a_bpf_program_that_comes_and_goes_while_the_daemon_stalls_is_named(new_daemon, spawn):
    program = workload("bpf_busy")
    daemon = new_daemon().start()
    daemon.perfctl("start", "--frequency", 199, *WHILE_FROZEN)
    with daemon.frozen():
        process = spawn(program, "brief", **ASKING)
        ask(process)
        ask(process, "bpf")
        ask(process, "seccomp")
        process.stdin.close()
        process.wait()
    stacks = perf_stacks(daemon.snapshot(), None, pid=process.pid)
    assert samples_matching(stacks, r"^bpf_prog_\w{16}_brief") >= 5, stacks


def test_a_packet_filter_is_not_named_after_the_program_that_takes_its_address(new_daemon, spawn):
    program = workload("bpf_busy")
    daemon = new_daemon().start()
    filtered = spawn(program, "idle", **ASKING)
    # So often that some samples meet the filter without its frame, and so skip its caller.
    daemon.perfctl("start", "--frequency", 4999, *WHILE_FROZEN, "--pid", filtered.pid)
    with daemon.frozen():
        ask(filtered)
        ask(filtered, "packet")
        for _ in range(3):
            ask(spawn(program, "successor", **ASKING))
    stacks = perf_stacks(daemon.snapshot(), None, pid=filtered.pid)
    assert not samples_matching(stacks, r"^bpf_prog_\w{16}_successor"), stacks
    assert sum(count for stack, count in stacks.items() if "sk_filter_trim_cap" in stack) >= 5


# The kernel's notices have no time, so the daemon must read the unload before the next load.
@pytest.mark.alone
def test_bpf_programs_are_named_and_the_filters_between_them_are_not(new_daemon, spawn):
    program = workload("bpf_busy")
    early = spawn(program, "early", **ASKING)
    ask(early)
    daemon = new_daemon().start()
    late, filtered = (spawn(program, name, **ASKING) for name in ("late", "idle"))
    ask(late)
    ask(filtered)
    daemon.perfctl("start", "--frequency", 499, "--stacks", "fp")
    daemon.snapshot()  # by which the kernel's own names have been read
    ask(late, "bpf")
    ask(filtered, "seccomp")
    late.stdin.close()  # which unloads its program before the round ends
    late.wait()
    ask(early, "bpf")
    successor = spawn(program, "next", **ASKING)  # as a rule, it gets the address of `late`
    ask(successor)
    ask(successor, "bpf")
    snapshot = daemon.snapshot()

    for name, process in (("early", early), ("late", late), ("next", successor)):
        ours = perfctl_stacks(daemon.perfctl, "-i", snapshot, "--pid", process.pid)
        for stacks in (ours, perf_stacks(snapshot, None, pid=process.pid)):
            assert samples_matching(stacks, rf"^bpf_prog_\w{{16}}_{name}") >= 10, stacks
    ours = perfctl_stacks(daemon.perfctl, "-i", snapshot, "--pid", filtered.pid)
    assert not [name for name in names_in(ours) if re.match(r"bpf_prog_\w{16}_(ea|la|id)", name)]
    leaves = [sample.frames[0] for sample in perf_script(snapshot, pid=filtered.pid)]
    assert sum(leaf.ip >> 63 and leaf.symbol == "[unknown]" for leaf in leaves) >= 10
