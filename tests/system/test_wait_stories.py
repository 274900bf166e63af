"""Incidents in which a service is slow but does not compute, each found with one command."""

import contextlib
import os
import shutil
import time
from pathlib import Path

import pytest

from support.cgroups import Cgroup
from support.postgres import running_postgres
from support.symbols import recorded_group, wait_until_saved
from support.waiting import wait_for
from support.workloads import workload

CLIENTS = 4


def moment(seconds):
    return f"@{seconds:.6f}"


def test_a_table_lock_tops_the_diff_and_its_holder_is_the_waker(daemon, scratch):
    with (
        recorded_group(daemon, "--frequency", 99, "--flush-interval", "2s") as group,
        running_postgres(scratch / "postgres", prefix=group.prefix) as postgres,
        postgres.pgbench("--select-only", "--rate", 400, clients=CLIENTS, prefix=group.prefix),
    ):
        wait_until_saved(daemon, "ProcSleep")
        calm = time.time()
        time.sleep(2)
        locked = time.time()
        with postgres.table_lock() as holder:
            wait_for(lambda: postgres.count_backends("wait_event_type = 'Lock'") == CLIENTS)
            all_wait = time.time()
            time.sleep(4)
            live = daemon.perfctl.json("report", "--waits", "--since", moment(all_wait))
            time.sleep(max(0, locked + 5 - time.time()))
            released = time.time()
        wait_for(lambda: postgres.count_backends("wait_event_type = 'Lock'") == 0)

    base = "--base-since", moment(calm), "--base-until", moment(locked)
    window = "--since", moment(all_wait), "--until", moment(released)
    diff = daemon.perfctl.json("diff", "--waits", *window, *base)
    table = daemon.perfctl("diff", "--waits", *window, *base).stdout
    print(table)

    top = diff["rows"][0]
    assert (top["name"], top["waker"], top["waker_pid"]) == ("ProcSleep", "postgres", holder)
    assert top["wait"] == "lock"
    assert top["delta"] == pytest.approx(CLIENTS, rel=0.1)
    assert diff["unit"] == "threads" and diff["base"]["idle_threads"] > 1
    first_row = table.split("DELTA")[1].splitlines()[1]
    assert f"postgres[{holder}]" in first_row and "ProcSleep" in first_row

    by_waker = daemon.perfctl.json("diff", "--by", "waker-pid", *window, *base)
    assert by_waker["rows"][0]["name"] == str(holder)
    # With the first second, which ended in the server's check for deadlocks.
    assert by_waker["rows"][0]["current"] == pytest.approx(CLIENTS, rel=0.05)
    # While it was held, it showed as well, and nobody had ended it.
    assert live["rows"][0]["name"] == "ProcSleep" and "waker" not in live["rows"][0]
    assert live["rows"][0]["self_threads"] == pytest.approx(CLIENTS, rel=0.1)


@contextlib.contextmanager
def cpu_controlled(group, quota_us=None):
    """Gives the prefix that puts a command in the group, with that quota of every 100 ms.

    The group goes first on its CPUs, so that other tests' programs are not what it waits for.
    """
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    version_1 = [Path(m[1]) for m in mounts if m[2] == "cgroup" and "cpu" in m[3].split(",")]
    if version_1:
        own = Cgroup(version_1[0] / group.path.name)
        files = {"cpu.shares": 200_000, "cpu.cfs_quota_us": quota_us or -1}
    else:
        own, files = group, {"cpu.weight": 10_000, "cpu.max": quota_us or "max"}
    try:
        for name, value in files.items():
            if not (own.path / name).exists():
                pytest.skip(f"needs the cgroup file {name}")
            (own.path / name).write_text(str(value))
        yield [*group.prefix, *own.prefix]
    finally:
        if version_1:
            own.remove()


def test_a_neighbour_on_the_same_cpu_is_named(daemon, scratch, spawn):
    neighbour = shutil.copy(workload("busy"), scratch / "neighbour")
    pinned = ["taskset", "-c", max(os.sched_getaffinity(0))]
    with recorded_group(daemon) as group, cpu_controlled(group) as prefix:
        hog = spawn(*prefix, *pinned, neighbour)
        try:
            victim = spawn(*prefix, *pinned, workload("busy"), 0.7)
            victim.wait()
        finally:
            hog.kill()
            hog.wait()

    top = daemon.perfctl.json("report", "--waits", "--pid", victim.pid)["rows"][0]

    assert (top["name"], top["wait"]) == ("busy_inner", "cpu")
    assert (top["waker"], top["waker_pid"]) == ("neighbour", hog.pid)
    assert top["self_period"] > 0.4e9
    by_waker = daemon.perfctl.json("report", "--by", "waker", "--pid", victim.pid)["rows"][0]
    assert (by_waker["name"], by_waker["waker_pid"]) == ("neighbour", hog.pid)


def test_a_cpu_quota_is_named(daemon, spawn):
    with recorded_group(daemon) as group, cpu_controlled(group, quota_us=10_000) as prefix:
        victim = spawn(*prefix, workload("busy"), 0.2)
        victim.wait()

    rows = daemon.perfctl.json("report", "--wall", "--by", "wait", "--pid", victim.pid)["rows"]
    seconds = {row["name"]: row["self_period"] / 1e9 for row in rows}

    assert rows[0]["name"] == "throttled"
    assert seconds["running"] == pytest.approx(0.2, rel=0.3)
    assert seconds["throttled"] > 4 * seconds["running"]
