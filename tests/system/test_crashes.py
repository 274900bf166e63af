"""A daemon that is killed loses at most the round that it was gathering, and SIGTERM nothing."""

import random
import time

import pytest

from support.perf import assert_readable, perf_count, perf_script, share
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
    assert set((daemon.store / "sessions/default").iterdir()) == set(daemon.segments())
    assert not {"damaged", "deleted"} & set(causes(listing))
    daemon.perfctl("verify")
    assert assert_readable(daemon.snapshot("--all")) == before_repair
