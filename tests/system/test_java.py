"""Java's frames, from JVMs that were given no flags."""

import re
from pathlib import Path

import pytest

from support.java import chains, jdk, judge
from support.needs import need_namespaces
from support.perf import assert_readable
from support.python import await_walker
from support.runtimes import (
    CUT,
    count_in_order,
    mapping_slowly,
    names_only,
    stacks_with_lines,
    versions,
)
from support.symbols import (
    ASKING,
    ask,
    assert_mostly,
    child_of,
    count_with,
    names_in,
    perfctl_stacks,
    recorded_group,
)
from support.waiting import wait_for
from support.workloads import workload

VERSIONS = versions("jdk")
ROOT = "Chains.main", "Chains.work", "Chains.step"


def assert_right(stacks, at_least=300):
    verdict = judge(stacks)
    assert not verdict.wrong
    assert verdict.samples >= at_least
    assert verdict.share >= 0.98, "\n".join(text[-300:] for text in verdict.others[:10])


def record(daemon, jvm, **seconds_by_task):
    """The main thread's stacks, in a session that begins when the JVM is already running."""
    daemon.perfctl("start", "--frequency", 997, "--pid", jvm.pid)
    for task, seconds in seconds_by_task.items():
        jvm.work(task, seconds)
    daemon.perfctl("stop")
    return stacks_with_lines(daemon.perfctl, "--tid", jvm.tid)


@pytest.mark.parametrize("version", VERSIONS)
def test_chains_are_whole_through_all_tiers_stubs_and_jni(daemon, version):
    with chains(jdk(version)) as jvm:
        # Some take under a hundredth of "all".
        rare = dict.fromkeys(("recursive", "virtual", "copy", "jni", "exceptions"), 0.1)
        stacks = record(daemon, jvm, all=1.5, **rare)

    assert_right(stacks)
    names = names_only(stacks)
    assert count_with(names, "Chains.inlined", "Chains.outer", "Chains.middle", "Chains.inner") > 20
    assert count_with(names, "Chains.fibonacci", "Chains.fibonacci") > 5
    assert count_with(names, "Chains.virtual", "Chains$Cube.size") > 0
    assert count_with(names, "Chains.copy", "[StubRoutines]") > 5
    assert count_with(names, "Chains.jni", "Chains.down", "Java_Chains_down", "native_work") > 5
    assert count_with(names, "Chains.up", "Chains.inner") > 5
    assert count_with(names, "Chains.exceptions", "Chains.fail", "Chains.fail") > 5
    assert not [name for name in names_in(names) if name.startswith("[jit]")]
    assert_readable(daemon.segments()[0])


@pytest.mark.parametrize("version", VERSIONS)
def test_no_class_gets_the_name_of_one_that_took_its_place(daemon, version):
    with chains(jdk(version), "-XX:ReservedCodeCacheSize=8m", "-Xmx32m") as jvm:
        daemon.perfctl("start", "warm", "--frequency", 997, "--pid", jvm.pid)
        jvm.work("all", 0.5)
        # In this order, since the daemon forgets a JVM's code when no session wants it.
        daemon.perfctl("start", "--frequency", 997, "--pid", jvm.pid)
        daemon.perfctl("stop", "warm")
        # Samples are read some thirty at a time, so one unlucky read may need more to outweigh it.
        for _ in range(4):
            jvm.work("churn", 1)
            churned = stacks_with_lines(daemon.perfctl, "--tid", jvm.tid)
            if judge(churned).share >= 0.98:
                break
        everything = stacks_with_lines(daemon.perfctl, "--pid", jvm.pid)

    assert_right(churned)
    assert not judge(everything).wrong
    assert count_in_order(names_only(everything), "Chains.nextTwin", "Chains.twin") > 20


def test_a_class_that_stays_is_named_in_its_predecessors_place(daemon):
    with chains(jdk(), "-Xmx32m") as jvm:
        daemon.perfctl("start", "--frequency", 997, "--pid", jvm.pid)
        for task in ["nextTwin", "twin"] * 3:
            jvm.work(task, 0.05 if task == "twin" else 0)
            daemon.snapshot()

    stacks = stacks_with_lines(daemon.perfctl)
    assert not judge(stacks).wrong
    for number in 1, 2, 3:
        chain = f"Chains.via{number % 3}", f"Twin000{number}.run"
        assert count_with(names_only(stacks), *chain) > 10


def test_the_interpreter_is_followed_through_its_calls_and_returns(daemon):
    with chains(jdk(), "-Xint") as jvm:
        assert_right(record(daemon, jvm, all=0.7))


def test_a_jvm_in_a_container_is_followed(daemon, scratch):
    need_namespaces()
    inside = scratch / "jdk"
    inside.mkdir()
    container = "unshare", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"
    mounting = "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', jdk(VERSIONS[0]), inside
    with chains(inside, prefix=(*container, *mounting)) as jvm:
        assert not list(inside.iterdir())
        daemon.perfctl("start", "--frequency", 997, "--pid", child_of(jvm.process))
        jvm.work("inlined", 0.4)
        daemon.perfctl("stop")

    stacks = stacks_with_lines(daemon.perfctl, "--frames", "runtime")
    assert not judge(stacks).wrong
    assert count_with(names_only(stacks), *ROOT, "Chains.inlined", "Chains.outer") > 300


def test_a_jvm_that_is_seen_half_mapped_is_followed(daemon):
    slowly = mapping_slowly(jdk() / "lib/server/libjvm.so")
    with recorded_group(daemon) as group, chains(jdk(), prefix=group.prefix):
        # From the first, the daemon knows where the variables of the second will be.
        await_walker(daemon)
        with chains(jdk(), prefix=(*group.prefix, *slowly)):
            await_walker(daemon, 2)


def test_a_method_is_one_row_across_tiers_and_processes(daemon):
    with recorded_group(daemon) as group:
        for options in (["-Xint"], []):
            with chains(jdk(), *options, prefix=group.prefix) as jvm:
                jvm.work("inlined", 0.4)
                daemon.snapshot()

    rows = daemon.perfctl.json("report")["rows"]
    (row,) = (row for row in rows if "inner" in row["name"] and "Chains" in row["name"])
    assert row["name"] == "Chains.inner"
    assert row["self"] > 250


def test_waits_have_java_frames(daemon):
    with chains(jdk()) as jvm:
        daemon.perfctl("start", "--pid", jvm.pid)
        for _ in range(3):
            jvm.work("pause", 0)
        daemon.perfctl("stop")

    stacks = perfctl_stacks(daemon.perfctl, "--wait-kind", "all", "--tid", jvm.tid)
    chain = *ROOT, "Chains.pause", "java.lang.Thread.sleep"
    assert count_with(stacks, *chain) > 800_000, stacks


def test_a_perf_map_neither_renames_nor_doubles_a_frame(daemon):
    options = "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"
    with recorded_group(daemon) as group, chains(jdk(), *options, prefix=group.prefix) as jvm:
        jvm.work("inlined", 0.5)
        daemon.snapshot()
        jvm.process.stdin.close()
        jvm.process.wait()
        daemon.snapshot()
        Path(f"/tmp/perf-{jvm.pid}.map").unlink()

    mapped = r"long Chains\.\w+\(long\)"
    stacks = perfctl_stacks(daemon.perfctl, "--tid", jvm.tid)
    assert count_with(stacks, "Chains.outer", "Chains.middle", "Chains.inner") > 150
    assert not [name for name in names_in(stacks) if re.search(f"{mapped}|^Interpreter$", name)]
    native = perfctl_stacks(daemon.perfctl, "--tid", jvm.tid, "--frames", "native")
    assert [name for name in names_in(native) if re.search(mapped, name)]


@pytest.mark.parametrize("version", [17, 23])
def test_a_fake_or_unknown_jvm_keeps_native_frames_and_is_named(daemon, spawn, version):
    problem = f"HotSpot {version} has only native frames: this version is not supported"
    program = workload("java/fake_jvm.c", "-rdynamic", f"-DVERSION={version}", name="libjvm.so")
    with recorded_group(daemon) as group:
        fake = spawn(*group.prefix, program, **ASKING)
        wait_for(lambda: problem in daemon.perfctl("status").stderr, "status to say so")
        ask(fake, 0.1)
        fake.communicate("")

    assert daemon.perfctl.json("report")["runtime_problems"] == [problem]
    assert_mostly(perfctl_stacks(daemon.perfctl), "main")


def test_a_corrupt_jvm_gets_marked_stacks_and_harms_no_other(daemon):
    with (
        recorded_group(daemon) as group,
        chains(jdk(), "-XX:+UseSerialGC", "-Xint", prefix=group.prefix) as corrupt,
        chains(jdk(), prefix=group.prefix) as sound,
    ):
        print("inlined 0.8", file=sound.process.stdin, flush=True)
        corrupt.work("corrupt", 0.8)
        assert sound.process.stdout.readline() == "done\n"
        daemon.snapshot()

    stacks = perfctl_stacks(daemon.perfctl, "--tid", corrupt.tid)
    assert count_with(stacks, "Java_Chains_corrupt") > 200
    assert sum(n for stack, n in stacks.items() if {CUT, "Java_Chains_corrupt"} <= set(stack)) > 10
    stacks = stacks_with_lines(daemon.perfctl, "--tid", sound.tid)
    assert not judge(stacks).wrong
    assert count_with(names_only(stacks), *ROOT) > 300
