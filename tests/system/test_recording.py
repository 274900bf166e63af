"""Sampling, compression and rotation, with stock perf as the judge."""

import os
import re
import shutil
from pathlib import Path

import pytest

from support.cgroups import Cgroup, hierarchies
from support.perf import assert_readable, perf, perf_count, perf_script
from support.programs import PERFCOMPD, run, running
from support.recording import FREQUENCY, shares, thread_names
from support.waiting import wait_for
from support.workloads import workload

CPUS = sorted(os.sched_getaffinity(0))
READ_ZEROS = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "status=none"]


def test_every_segment_stands_alone_and_the_counts_agree(daemon):
    # Seconds of room, for a daemon on a busy host: perf rightly warns of lost samples.
    settings = ["--level", 5, "-F", 499, "--rotate-interval", "1s", "--ring-size", "64M"]
    with running(shares(), 600), running(*READ_ZEROS):
        daemon.perfctl("start", *settings)
        wait_for(lambda: len(daemon.segments()) >= 3, "three rotations")
        daemon.perfctl("stop")

    listed = daemon.perfctl.json("list")["segments"]
    assert sum(segment["samples"] for segment in listed) == daemon.session()["samples"]
    for segment in listed[:3]:
        assert assert_readable(segment["path"]) == segment["samples"]
        symbols = {name for sample in perf_script(segment["path"]) for name in sample.symbols}
        assert {"three_quarters", "main", "vfs_read"} <= symbols
    for earlier, later in zip(listed, listed[1:], strict=False):
        assert earlier["end_us"] == later["start_us"]


@pytest.mark.threads
def test_rotation_neither_loses_nor_repeats_a_sample(daemon, spawn):
    """With a period of one page fault, the right number of samples is known exactly."""
    program = spawn(workload("page_toucher"), 1000, stdin=-1, stdout=-1)
    program.stdout.readline()
    settings = ["-e", "page-faults", "-c", 1, "--stacks", "none", "--ring-size", "32M"]
    daemon.perfctl("start", *settings, "--pid", program.pid)
    for _ in range(20):
        os.write(program.stdin.fileno(), b"\n")
        daemon.call("Rotate")
        program.stdout.readline()
    daemon.perfctl("stop")

    assert daemon.session()["lost"] == 0
    assert len(daemon.segments()) == 21
    samples = perf_script(daemon.snapshot("--all"))
    assert sum(sample.symbols == ["touch_pages"] for sample in samples) == 20 * 1000
    assert {(sample.pid, sample.period) for sample in samples} == {(program.pid, 1)}


def test_a_segment_ends_at_its_size(daemon, spawn):
    # One process alone: a round waits for the rules of new binaries, which other tests keep making.
    settings = "--level", 0, "-F", 999, "--stacks", "fp", "--rotate-size", "128K"
    daemon.perfctl("start", "--pid", spawn(shares(), 600).pid, *settings)

    def one_is_near_the_size():
        """A writer that is kept off the CPU ends its segment late, so not every one is."""
        sizes = [segment.stat().st_size >> 10 for segment in daemon.segments()]
        assert all(size >= 128 for size in sizes)
        return any(size < 192 for size in sizes)

    wait_for(one_is_near_the_size, "a segment of about 128 KiB")


@pytest.mark.parametrize("level", [0, 1, 22])
def test_the_header_has_the_true_level_and_ratio(daemon, level):
    daemon.perfctl("start", "--level", level, "-F", FREQUENCY, "--stacks", "fp")
    run(shares(), 0.2)
    daemon.perfctl("stop")

    (segment,) = daemon.segments()
    status = daemon.session()
    assert perf_count(segment) == status["samples"] > 200
    header = perf("report", "-f", "-i", segment, "--header-only").stdout
    match = re.search(r"compressed : Zstd, level = (\d+), ratio = (\d+)", header)
    assert int(match[1]) == level
    assert abs(int(match[2]) - status["bytes_uncompressed"] / status["bytes_compressed"]) <= 1
    assert (int(match[2]) > 2) == (level > 0)
    for fact in (os.uname().nodename, os.uname().release, "nrcpus online", "name = cpu-clock"):
        assert fact in header


def test_each_chosen_cpu_has_a_worker(daemon, spawn):
    spawn("taskset", "-c", CPUS[-1], shares(), 600)
    daemon.perfctl("start", "all")
    daemon.perfctl("start", "last", "--cpus", CPUS[-1], "-F", FREQUENCY, "--stacks", "fp")
    workers = [name for name in thread_names(daemon.pid) if name.startswith("ring/")]
    assert workers == sorted(f"ring/{cpu}" for cpu in [*range(os.cpu_count()), CPUS[-1]])
    samples = wait_for(lambda: perf_script(daemon.snapshot("last")), "samples")
    assert {sample.cpu for sample in samples} == {CPUS[-1]}


def test_the_flush_size_wakes_the_worker(daemon, spawn):
    spawn(shares(), 600)
    quiet = ["--stacks", "none", "--flush-interval", "10m", "--ring-size", "8M"]
    daemon.perfctl("start", "late", *quiet, "--flush-size", "4M")
    daemon.perfctl("start", "soon", *quiet, "--flush-size", "4K")
    seen = set()
    wait_for(lambda: seen.add(daemon.session("soon")["bytes_transferred"]) or len(seen) > 3)
    assert daemon.session("late")["flush_size"] == 4 << 20
    assert daemon.session("soon")["samples"] == 0


def test_a_session_for_a_process_has_all_its_threads_and_ends_with_it(daemon, spawn):
    program = spawn("sh", "-c", 'read -r _; exec "$0" 0.1 4', shares(), stdin=-1)
    spawn(workload("busy"))
    daemon.perfctl("start", "--pid", program.pid, "-F", 499)
    program.stdin.close()
    wait_for(lambda: daemon.session()["state"] == "stopped", "the session to end")

    samples = perf_script(daemon.segments()[0])
    assert {sample.pid for sample in samples} == {program.pid}
    assert len({sample.tid for sample in samples if "work" in sample.symbols}) == 4
    assert "process ended" in daemon.session()["reason"]


def test_a_session_for_a_cgroup_has_its_descendants_and_nothing_else(daemon):
    parent = Cgroup(hierarchies()["unified"] / f"perfcomp-test-{os.getpid()}")
    try:
        daemon.perfctl("start", "--cgroup", f"/{parent.path.name}", "-F", 499)
        child = Cgroup(parent.path / "made-later")
        run(*child.prefix, shares(), 0.1)
        run(workload("busy"), 0.1)
    finally:
        parent.remove()
    snapshot = daemon.snapshot()
    assert {sample.comm for sample in perf_script(snapshot)} <= {"shares", "sh"}
    report = perf("report", "-i", snapshot, "--stdio", "-g", "none", "--sort", "cgroup").stdout
    assert f"/{parent.path.name}/made-later" in report


def test_context_is_written_only_for_sampled_processes(daemon, spawn):
    sleeper = spawn("sh", "-c", "echo; read -r _", stdin=-1, stdout=-1)
    sleeper.stdout.readline()
    daemon.perfctl("start", "-F", FREQUENCY, "--stacks", "fp")
    run(shares(), 0.05)
    options = ["--show-task-events", "--show-mmap-events", "-F", "pid"]
    records = perf("script", "-i", daemon.snapshot(), *options).stdout
    assert str(shares()) in records
    assert not re.search(rf"^\s*{sleeper.pid}\s", records, re.MULTILINE)


def test_a_unit_that_never_ran_is_pointed_out(daemon):
    daemon.perfctl("start", "--unit", "mistyped")
    assert "mistyped.service" in wait_for(lambda: daemon.session()["reason"])
    assert daemon.session()["state"] == "running"


def test_a_missing_loader_costs_names_and_is_pointed_out(new_daemon, scratch):
    daemon = new_daemon(program=shutil.copy(PERFCOMPD, scratch)).start()
    if Path("/usr/local/libexec/perfcomp/perfcomp-loader").exists():
        pytest.skip("optional: an installed perfcomp-loader would stand in")
    daemon.perfctl("start", "-F", FREQUENCY, "--stacks", "fp")
    run(shares(), 0.05)
    samples = perf_script(daemon.snapshot(), comm="shares")
    assert any(sample.frames[0].dso == f"{shares()} (unverified)" for sample in samples)
    assert not any("three_quarters" in sample.symbols for sample in samples)
    assert "perfcomp-loader" in " ".join(daemon.perfctl.json("status")["warnings"])
