"""Snapshots of a session that goes on recording."""

import os
import signal
import time

import pytest

from support.perf import assert_readable, perf_count, perf_script, share
from support.store import causes, let_it_work, listed_samples
from support.workloads import workload


@pytest.mark.threads
def test_a_snapshot_reaches_the_instant_of_the_call_across_rotations(daemon, spawn):
    busy = spawn(workload("busy"))
    daemon.perfctl(
        "start", "--pid", busy.pid, "-F", 999, "--stacks", "fp", "--flush-interval", "1h"
    )
    for _ in range(2):
        let_it_work(busy)
        daemon.perfctl("rotate")
    let_it_work(busy)
    called_ns = time.monotonic_ns()
    (file,) = daemon.perfctl.json("snapshot")["files"]
    let_it_work(busy)
    daemon.perfctl("stop")

    path = daemon.folder / file["path"]
    taken = perf_script(path)
    stored = [sample for segment in daemon.segments() for sample in perf_script(segment)]
    assert taken == stored[: len(taken)]
    assert stored[len(taken)].time_ns > called_ns
    assert share(taken, "busy_inner") > 0.5
    assert assert_readable(path) == file["samples"]


def test_an_idle_window_is_a_valid_empty_file(daemon, spawn):
    idler = spawn("sleep", 600)
    idler.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, idler.pid, os.WSTOPPED)
    daemon.perfctl("start", "--pid", idler.pid, "--stacks", "fp")
    answer = daemon.perfctl.json("snapshot", "--last", "1m")
    assert (answer["files"][0]["samples"], answer["gaps"]) == (0, [])
    assert assert_readable(daemon.folder / "perf.data") == 0
    daemon.perfctl("verify", "-i", "perf.data")


def test_a_change_of_event_gives_two_files_and_the_pause_between(daemon, spawn):
    busy = spawn(workload("busy"))
    for event in ("cpu-clock", "task-clock"):
        daemon.perfctl("start", "--pid", busy.pid, "-e", event, "-F", 999, "--stacks", "fp")
        let_it_work(busy)
        daemon.perfctl("stop")
    answer = daemon.perfctl.json("snapshot", "-o", "out")
    assert [file["path"] for file in answer["files"]] == ["out.1", "out.2"]
    assert "stopped" in causes(answer)
    counts = [perf_count(daemon.folder / name) for name in ("out.1", "out.2")]
    assert min(counts) > 0
    assert sum(counts) == listed_samples(daemon.perfctl.json("list"))
    assert "needs 2 files" in daemon.perfctl.error("snapshot", "-o", "-")

    (daemon.folder / "perf.data").write_text("earlier")
    daemon.perfctl("snapshot")
    assert sorted(path.suffix for path in daemon.folder.glob("perf.data*")) == [".1", ".2", ".old"]


def test_the_base_of_a_diff_may_be_of_another_session(daemon, spawn):
    busy = spawn(workload("busy"))
    for name in ("before", "after"):
        daemon.perfctl("start", name, "--pid", busy.pid, "-F", 999, "--stacks", "fp")
        let_it_work(busy)
        daemon.perfctl("stop", name)
    assert daemon.perfctl.json("diff", "after", "--base", daemon.snapshot("before"))["rows"]
    rows = daemon.perfctl.json("diff", "after", "--base", daemon.store, "--relative")["rows"]
    assert all(row["delta"] == 0 for row in rows)
