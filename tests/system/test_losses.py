"""What the daemon cannot record is counted, and never turns into wrong names."""

import os
import shutil
from pathlib import Path

import pytest

from support.perf import assert_readable, perf, perf_script
from support.programs import run
from support.recording import descriptor_count, other_shares, shares, thread_names
from support.waiting import wait_for
from support.workloads import workload

CPU = min(os.sched_getaffinity(0))


def lost_to(daemon, cause):
    return sum(gap["lost"] for gap in daemon.perfctl.json("list")["gaps"] if gap["cause"] == cause)


def test_a_ring_overflow_is_counted_everywhere_and_logged_once(daemon, spawn):
    daemon.perfctl("start", "-F", 1000, "--stacks", "fp", "--ring-size", "8K")
    for _ in range(2):
        with daemon.frozen():
            run(shares(), 0.2)
            newcomer = spawn(other_shares(), 600)
        daemon.snapshot()

    def newcomer_has_names():
        samples = perf_script(daemon.snapshot(), pid=newcomer.pid, comm="other")
        return any("other_major" in sample.symbols for sample in samples)

    wait_for(newcomer_has_names)
    daemon.perfctl("stop")
    status = daemon.session()
    assert status["lost"] > 300
    assert lost_to(daemon, "ring-overflow") == status["lost_by_cause"]["ring-overflow"]
    assert "ring-overflow" in daemon.perfctl("snapshot").stderr
    assert sum(gap["lost"] for gap in daemon.perfctl.json("report")["gaps"]) == status["lost"]
    report = perf("report", "-i", daemon.folder / "perf.data", "--stdio", "-g", "none").stdout
    assert f"Total Lost Samples: {status['lost']}\n" in report
    assert daemon.log().count(" lost ") == 1


def test_a_lost_exec_gives_no_name_until_proc_gives_the_right_one(daemon, scratch, spawn):
    """The two programs have different functions at the same addresses."""
    pinned = ["taskset", "-c", CPU]
    second = Path(shutil.copy(other_shares(), scratch / "second"))
    steady = spawn(workload("busy"))
    changing = spawn(*pinned, "sh", "-c", 'read -r _; exec "$0" 600', second, stdin=-1)
    daemon.perfctl("start", "--stacks", "fp", "--ring-size", "8M", "-F", 499)
    wait_for(lambda: perf_script(daemon.snapshot(), pid=steady.pid), "the first samples")
    with daemon.frozen():
        run(*pinned, workload("spawner"), 600, shutil.which("true"))
        changing.stdin.close()
        wait_for(lambda: Path(f"/proc/{changing.pid}/exe").resolve() == second)
        run(*pinned, shares(), 0.1)

    def both_kinds_of_sample():
        samples = [s for s in perf_script(daemon.snapshot(), pid=changing.pid) if s.user_symbols]
        return any(sample.comm == "second" for sample in samples) and samples

    samples = wait_for(both_kinds_of_sample)
    in_the_hole = [sample for sample in samples if sample.comm == "[unknown]"]
    assert len(in_the_hole) > 10
    assert all(not sample.symbols[0].startswith("other") for sample in in_the_hole)
    assert not any(
        sample.comm == "sh" for sample in samples if sample.time_ns > in_the_hole[0].time_ns
    )
    assert any("other_major" in sample.symbols for sample in samples)
    assert {sample.comm for sample in perf_script(daemon.snapshot(), pid=steady.pid)} == {"busy"}
    assert daemon.perfctl.json("status")["tracker"]["rescans"] >= 1


def test_a_snapshot_right_after_the_first_start_waits_for_the_writer(new_daemon):
    preload = workload("late_threads", "-shared", "-fPIC")
    daemon = new_daemon().start(env={"LD_PRELOAD": preload})
    daemon.perfctl("start", "--waits=no")

    assert daemon.snapshot().read_bytes().startswith(b"PERFILE2")


@pytest.mark.threads
def test_a_stalled_disk_costs_counted_samples_and_no_reply(new_daemon, scratch):
    stall = scratch / "stall"
    preload = workload("failing_disk", "-shared", "-fPIC")
    daemon = new_daemon().start(env={"LD_PRELOAD": preload, "STALL_FILE": stall})
    settings = ["-e", "page-faults", "-c", 1, "--level", 0, "--stacks", "fp", "--ring-size", "32M"]
    daemon.perfctl("start", *settings)
    stall.touch()
    try:

        def overflows():
            run(workload("spawner"), 200, shutil.which("true"))
            return daemon.session()["lost_by_cause"]["queue-full"]

        wait_for(overflows, "the queue to fill")
    finally:
        stall.unlink()
    daemon.perfctl("stop")
    status = daemon.session()
    assert lost_to(daemon, "queue-full") == status["lost_by_cause"]["queue-full"]
    assert daemon.perfctl.json("verify")["files"][0]["ok"]


def test_sessions_and_rotations_leave_no_thread_or_descriptor_behind(daemon):
    def use():
        daemon.perfctl("start", "--stacks", "fp")
        for _ in range(3):
            daemon.call("Rotate")
        daemon.perfctl("stop")

    def holdings():
        return thread_names(daemon.pid), descriptor_count(daemon.pid)

    use()
    wait_for(lambda: "tracker" not in thread_names(daemon.pid), "the session's threads to end")
    threads, descriptors = holdings()
    for _ in range(5):
        use()
    wait_for(lambda: holdings()[0] == threads and holdings()[1] <= descriptors)
    assert assert_readable(daemon.snapshot("--all"), programs=["perf"]) > 0


def test_ended_processes_leave_the_table(daemon):
    daemon.perfctl("start", "--stacks", "fp", "--flush-interval", "10m")
    daemon.snapshot()
    before = daemon.perfctl.json("status")["tracker"]["processes"]
    run(workload("spawner"), 4000)
    wait_for(lambda: daemon.perfctl.json("status")["tracker"]["processes"] < before + 2500)
