"""A daemon that is killed loses at most one flush interval, and SIGTERM nothing."""

import random
import shutil
import time

import pytest

from support.perf import assert_readable, perf_count, perf_script, share
from support.programs import BUILD, PERFCOMPD, PERFCTL
from support.store import VERSION_OFFSET, causes, flip_byte, let_it_work, listed_samples, make_store
from support.waiting import wait_for
from support.workloads import workload

KILLS = 100


def session_config(pid, *lines):
    common = ["[session default]", f"pid = {pid}", "frequency = 999", "stacks = fp"]
    return "\n".join([*common, *lines, ""])


@pytest.fixture
def busy(spawn):
    return spawn(workload("busy"))


def test_a_dead_daemons_segment_is_read_repaired_and_followed_by_a_gap(new_daemon, busy):
    daemon = new_daemon().start(session_config(busy.pid, "flush-interval = 50ms"))
    wait_for(lambda: daemon.session()["samples"] >= 100, "samples")
    counted = daemon.session()["samples"]
    daemon.kill()

    dead = daemon.perfctl.json("list")
    (segment,) = dead["segments"]
    assert segment["state"] == "open"
    assert segment["samples"] >= counted
    assert causes(dead)[-1] == "daemon-down"
    assert "daemon-down" in daemon.perfctl("snapshot", "--last", "1h").stderr
    assert perf_count(daemon.folder / "perf.data") == segment["samples"]
    daemon.perfctl("verify")

    daemon.start()
    wait_for(lambda: daemon.session()["samples"], "samples after the restart")
    listing = daemon.perfctl.json("list")
    repaired, resumed = listing["segments"]
    assert (repaired["state"], repaired["end_us"]) == ("sealed", segment["end_us"])
    assert assert_readable(repaired["path"]) == segment["samples"]
    assert share(perf_script(repaired["path"]), "busy_inner") > 0.5
    (gap,) = (gap for gap in listing["gaps"] if gap["cause"] == "daemon-down")
    assert gap["start_us"] == repaired["end_us"]
    assert abs(gap["end_us"] - resumed["start_us"]) < 10_000


@pytest.fixture
def stall(scratch):
    """The loader of the daemon `scratch/perfcompd` does not start while this file exists."""
    shutil.copy(PERFCOMPD, scratch)
    loader, stall = scratch / "perfcomp-loader", scratch / "stall"
    real = BUILD / "loader/perfcomp-loader"
    loader.write_text(f"#!/bin/sh\nwhile [ -e {stall} ]; do sleep 0.05; done\nexec {real}\n")
    loader.chmod(0o755)
    stall.touch()
    return stall


def test_no_round_waits_for_a_stalled_loader(new_daemon, busy, stall, spawn):
    daemon = new_daemon(program=stall.with_name("perfcompd"))
    daemon.start(f"[session default]\npid = {busy.pid}\nflush-interval = 500ms\n")
    wait_for(lambda: daemon.session()["state"] == "running", "the session")
    # It waits for symbols, and rounds must go on meanwhile.
    snapshot = spawn(PERFCTL, "snapshot", "-o", daemon.folder / "waiting", env=daemon.perfctl.env)
    ends_us = set()

    def has_stored_rounds():
        segments = daemon.perfctl.json("list")["segments"]
        ends_us.update(segment["end_us"] for segment in segments if segment["samples"])
        return len(ends_us) >= 5

    wait_for(has_stored_rounds, "five rounds")
    assert snapshot.poll() is None
    daemon.kill()

    (segment,) = daemon.perfctl.json("list")["segments"]
    assert segment["end_us"] >= max(ends_us)
    stored = perf_script(daemon.snapshot("--all"))
    assert len(stored) == segment["samples"] > 0
    assert all(sample.frames[-1].dso == "[truncated]" for sample in stored)


def test_a_stop_waits_for_a_slow_loader_while_the_interval_allows(new_daemon, busy, stall, spawn):
    daemon = new_daemon(program=stall.with_name("perfcompd")).start()
    daemon.perfctl("start", "--pid", busy.pid, "-F", 999, "--flush-interval", "1h")
    let_it_work(busy)
    stop = spawn(PERFCTL, "stop", env=daemon.perfctl.env)
    let_it_work(busy)
    stall.unlink()
    assert stop.wait(60) == 0

    assert daemon.session()["truncated_by_reason"].get("still-loading", 0) == 0
    stored = perf_script(daemon.snapshot("--all"), symbols=daemon.store / "symbols")
    assert share(stored, "busy_outer") > 0.9


def test_sigterm_loses_nothing(new_daemon, busy):
    daemon = new_daemon().start(session_config(busy.pid, "flush-interval = 1h"))
    wait_for(lambda: daemon.session()["state"] == "running", "the session")
    let_it_work(busy)
    signalled_us = time.time_ns() // 1000
    daemon.stop()

    listing = daemon.perfctl.json("list")
    (segment,) = listing["segments"]
    assert segment["state"] == "sealed"
    assert segment["end_us"] >= signalled_us
    assert perf_count(segment["path"]) == segment["samples"] >= 20
    assert causes(listing)[-1] == "daemon-down"


def test_a_file_of_a_newer_format_is_named_and_left_alone(new_daemon):
    daemon = new_daemon()
    (sealed,) = make_store(daemon.store, segments=1, rounds=1, samples=10)
    flip_byte(sealed, VERSION_OFFSET)
    flip_byte(sealed, -8)
    path = sealed.rename(str(sealed).replace(".perf.data", ".open"))
    contents = path.read_bytes()
    daemon.start("[daemon]\nmax-size = 1M\n")
    assert f"{path}: it has format version" in daemon.log()
    daemon.perfctl("remove", "default")
    assert path.read_bytes() == contents


def test_a_hundred_kills_lose_nothing_that_was_counted(new_daemon, busy):
    moments = random.Random(1)
    lines = ["flush-interval = 10ms", "rotate-size = 4K"]
    daemon = new_daemon()
    counted = 0
    for kill in range(KILLS):
        daemon.start(session_config(busy.pid, *lines))
        if kill % 10 == 0:
            wait_for(lambda: daemon.session()["samples"], "samples", interval=0.005)
        time.sleep(moments.uniform(0, 0.04))
        counted += sum(s["samples"] for s in daemon.call("Status")["parameters"]["sessions"])
        time.sleep(moments.uniform(0, 0.01))
        daemon.kill()
    before_repair = listed_samples(daemon.perfctl.json("list"))
    daemon.start("")

    listing = daemon.perfctl.json("list")
    assert listed_samples(listing) == before_repair >= counted > 0
    assert {segment["state"] for segment in listing["segments"]} == {"sealed"}
    folder = daemon.store / "sessions/default"
    assert set(folder.iterdir()) - {folder / "waits"} == set(daemon.segments())
    assert {path.suffix for path in folder.glob("waits/*")} <= {".data"}
    assert not {"damaged", "deleted"} & set(causes(listing))
    daemon.perfctl("verify")
    assert assert_readable(daemon.snapshot("--all")) == before_repair
