"""Waits are recorded as the workloads' own clocks, and the kernel's statistics, saw them."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.daemon import Daemon
from support.needs import need_namespaces, need_sampling
from support.perf import assert_readable, perf_script
from support.programs import BUILD, run
from support.store import bytes_in
from support.symbols import recorded_group
from support.waiting import wait_for
from support.waits import (
    MODES,
    ON_ONE_CPU,
    Timed,
    after_holder,
    choose,
    parked,
    seconds,
    storm,
    wait_rows,
)
from support.workloads import workload

SHORT_WAITS = {"fsync": 4000, "fault": 500, "child": 500}


def timed(group, mode, count, microseconds, *prefix):
    # The build folder is on a disk, where /tmp may not be.
    command = [*group.prefix, *prefix, workload("waits"), mode, count, microseconds]
    return Timed.parse(run(*command, cwd=BUILD).stdout)


def wait_segments(daemon):
    return sorted(daemon.store.glob("sessions/default/waits/*.perf.data"))


@pytest.fixture(scope="module")
def recording(module_scratch):
    """Each mode with many short waits, and with one long wait over several segments."""
    need_sampling()
    rotation = ["--flush-interval", "4s", "--rotate-interval", "1s"]
    jobs = {(mode, "short"): (SHORT_WAITS.get(mode, 2000), 400) for mode in MODES}
    for mode in MODES.keys() - {"fsync", "fault"}:
        jobs[mode, "long"] = 1, 1_600_000, *after_holder()
    with Daemon(module_scratch).start() as daemon:
        with recorded_group(daemon, *rotation) as group, ThreadPoolExecutor(len(jobs)) as pool:
            timed(group, "sleep", 1, 200_000)
            daemon.call("Snapshot")  # so that the unwind tables are built
            results = list(pool.map(lambda job: timed(group, job[0], *jobs[job]), jobs))
        yield daemon, dict(zip(jobs, results, strict=True)), wait_rows(daemon.perfctl)


@pytest.mark.parametrize("mode", MODES)
def test_waits_have_their_kind_stack_waker_and_length(recording, mode):
    _, results, rows = recording
    kind, has_holder = MODES[mode]

    for (_, length), own in (item for item in results.items() if item[0][0] == mode):
        # A fault is in the function itself, so even a stack that is marked as cut has its name.
        inside = choose(rows, f"wait_for_{mode}", pid=own.pid, truncated=False)
        blocked = [row for row in inside if row["wait"] != "cpu"]
        print(length, *(row for row in rows if row["pid"] == own.pid), sep="\n")
        assert seconds(blocked, wait=kind) == pytest.approx(own.blocked, rel=0.1), length
        for row in choose(blocked, wait=kind):
            assert row["stack"][0] == "_start"
            assert row["stack"][row["stack"].index("main") + 1] == f"wait_for_{mode}"
            assert row["stack"][-1].endswith("_[k]")
        if has_holder:
            assert seconds(blocked, waker="holder") > 0
            assert {row["waker"] for row in blocked} <= {"holder", ""}
        if mode in ("mutex", "socket", "reply", "fsync", "fault"):
            assert not any(row["idle"] for row in choose(blocked, wait=kind))
        if mode == "sleep":
            assert {row["waker"] for row in blocked} == {""}
        if length == "long":
            assert seconds(blocked) == pytest.approx(own.blocked, rel=0.02)


def test_no_thread_has_a_stack_of_another_mode(recording):
    _, results, rows = recording

    for (mode, _), own in results.items():
        names = {name for row in choose(rows, pid=own.pid) for name in row["stack"]}
        assert {name for name in names if name.startswith("wait_for_") and name[-1] != "]"} == {
            f"wait_for_{mode}"
        }


@pytest.mark.threads
def test_stock_perf_adds_up_the_segments_alike(recording):
    daemon, results, rows = recording
    own, segments = results["mutex", "long"], wait_segments(daemon)

    samples = [s for path in segments for s in perf_script(path, pid=own.pid)]

    assert len(segments) > 1
    assert sum(s.period for s in samples) / 1e9 == pytest.approx(seconds(rows, pid=own.pid))
    assert assert_readable(max(segments, key=lambda path: path.stat().st_size)) > 0
    daemon.perfctl("verify")
    assert daemon.session()["waits"]["lost"] == 0


def test_time_in_the_run_queue_is_that_of_schedstat(daemon, spawn):
    with recorded_group(daemon) as group:
        spawn(*ON_ONE_CPU, workload("busy", name="neighbour"))
        own = timed(group, "cpu", 1, 700_000, *ON_ONE_CPU)

    rows = choose(wait_rows(daemon.perfctl), pid=own.pid, wait="cpu")
    assert own.queued > 0.2
    assert seconds(rows) == pytest.approx(own.queued, rel=0.1)
    assert seconds(rows, "wait_for_cpu") > 0.8 * seconds(rows)
    assert seconds(rows, waker="neighbour") > 0


def test_a_deadlock_older_than_the_session_shows_and_survives_a_crash(daemon):
    with parked(0) as process:
        daemon.perfctl("start", "--pid", process.pid, "--flush-interval", "2s")
        wait_for(lambda: daemon.session()["waits"]["stacks_whole"] >= 6, "a flush")
        daemon.kill()
    daemon.start()

    rows = wait_rows(daemon.perfctl)
    (segment, *_) = daemon.perfctl.json("list")["wait_segments"]
    recorded = (segment["end_us"] - segment["start_us"]) / 1e6
    assert segment["state"] == "sealed"
    assert seconds(rows, "deadlock", wait="lock", idle=False) == pytest.approx(recorded, rel=0.02)
    assert {row["pid"] for row in rows} == {process.pid}


def test_idle_threads_are_told_from_a_request_that_waits(daemon):
    with parked(2) as process:
        daemon.perfctl("start", "--pid", process.pid)
        for request in b".......s":
            time.sleep(0.02)  # the loop must have been seen waiting
            process.stdin.write(bytes([request]))
            process.stdout.read(1)
        daemon.perfctl("stop")

    rows = [row for row in wait_rows(daemon.perfctl) if row["wait"] != "cpu"]
    for function, kind, is_idle in (
        ("wait_for_work", "lock", True),
        ("wait_for_client", "network", True),
        ("wait_for_tick", "sleep", True),
        ("read", "pipe", True),
        ("deadlock", "lock", False),
        ("serve", "sleep", False),
    ):
        found = {(row["wait"], row["idle"]) for row in choose(rows, function)}
        assert found == {(kind, is_idle)}, function


def test_a_crowd_of_parked_threads_takes_few_samples_and_adds_up(daemon):
    threads = 3000
    with parked(threads) as process:
        daemon.perfctl("start", "--pid", process.pid)
        wait_for(lambda: daemon.call("Snapshot") and daemon.session()["running_us"] > 500_000)
        daemon.perfctl("stop")

    rows = wait_rows(daemon.perfctl)
    assert seconds(rows, "wait_for_work") == pytest.approx(
        threads * seconds(rows, "deadlock"), rel=0.05
    )
    pieces = sum(row["samples"] for row in choose(rows, "deadlock"))
    assert sum(row["samples"] for row in choose(rows, "wait_for_work")) < 100 * pieces


def test_a_storm_is_sampled_less_and_still_adds_up(daemon):
    # Each thread's total is off by up to a quantum, and that grows with the number of threads.
    # The standard error of the sum is 2% with these, and would be 7% with 300.
    with recorded_group(daemon) as group, storm("lock", 22, 1000, prefix=group.prefix) as load:
        wait_for(lambda: daemon.session()["waits"]["thinning"] > 1, "thinning")
        assert "sampling is thinned" in daemon.perfctl("status").stdout
        time.sleep(1)  # the threads are to end at any point between two samples
        waits, waited, _ = load.finish()

    rows = wait_rows(daemon.perfctl)
    assert seconds(rows, "wait_once") == pytest.approx(waited, rel=0.1)
    assert daemon.session()["waits"]["samples"] < min(waits / 3, 4000)
    assert daemon.session()["waits"]["lost"] == 0


def test_waits_of_microseconds_add_up_though_few_are_timed(daemon):
    # Ahead of other tests, whose time slices would outweigh the brief waits.
    ahead = [*ON_ONE_CPU, "nice", "-n", -20]
    with (
        recorded_group(daemon) as group,
        storm("turn", 3, 0, prefix=[*group.prefix, *ahead]) as load,
    ):
        wait_for(lambda: group.cpu_seconds() > 1, "a second of turns")
        _, waited, queued = load.finish()

    rows = choose(wait_rows(daemon.perfctl), "wait_once")
    assert seconds(rows) == pytest.approx(waited, rel=0.1)
    assert seconds(rows, wait="cpu") == pytest.approx(queued, rel=0.1)
    assert {row["waker"] for row in choose(rows, wait="lock")} == {"storm"}


def test_a_switching_neighbour_leaves_other_waits_their_length_and_waker(daemon):
    with recorded_group(daemon) as group, storm("turn", 2, 0, prefix=[*ON_ONE_CPU, "nice"]):
        runs = [
            timed(group, "pipe", count, microseconds, *ON_ONE_CPU)
            for count, microseconds in ((20_000, 30), (300, 3000), (2, 150_000))
        ]

    rows = wait_rows(daemon.perfctl)
    for own in runs:
        blocked = choose(rows, "wait_for_pipe", pid=own.pid, wait="pipe")
        assert seconds(blocked) == pytest.approx(own.blocked, rel=0.1)
        assert {row["waker"] for row in blocked} == {"holder"}


def test_a_wait_that_has_shown_keeps_its_waker_beyond_the_rate(daemon):
    # Each is long enough for a scan to see it, and they end at all distances from the last scan.
    lengths = range(600_000, 700_000, 2500)
    with (
        recorded_group(daemon, "--flush-interval", "300ms") as group,
        storm("lock", 300, 110_000, prefix=group.prefix),
        ThreadPoolExecutor(len(lengths)) as pool,
    ):
        wait_for(lambda: daemon.session()["waits"]["long_sampled"], "the burst to be spent")
        runs = list(pool.map(lambda us: timed(group, "mutex", 5, us, *after_holder()), lengths))

    rows = wait_rows(daemon.perfctl)
    for own in runs:
        blocked = choose(rows, "wait_for_mutex", pid=own.pid, wait="lock")
        assert {row["waker"] for row in blocked} == {"holder"}


def test_a_lock_released_just_after_a_timer_has_its_waker(daemon):
    with recorded_group(daemon) as group:
        own = timed(group, "retry", 6, 200_000, *after_holder())

    blocked = choose(wait_rows(daemon.perfctl), "wait_for_retry", pid=own.pid, wait="lock")
    assert {row["waker"] for row in blocked} == {"holder"}


def test_idle_timers_leave_the_rate_to_other_waits(daemon):
    with (
        recorded_group(daemon, "--flush-interval", "1s") as group,
        storm("sleep", 300, 101_000, prefix=group.prefix),
    ):
        wait_for(lambda: daemon.session()["waits"]["samples"] > 1200, "the burst to be spent")
        long = timed(group, "mutex", 8, 110_000, *after_holder())
        short = timed(group, "mutex", 500, 1000)

    rows = wait_rows(daemon.perfctl)
    assert daemon.session()["waits"]["long_sampled"] == 0
    assert seconds(rows, pid=long.pid, wait="lock") == pytest.approx(long.blocked, rel=0.02)
    assert sum(row["samples"] for row in choose(rows, pid=short.pid, wait="lock")) > 2


def test_waits_can_be_switched_off_and_go_with_their_session(daemon):
    with parked(0) as process:
        daemon.perfctl("start", "with", "--pid", process.pid)
        daemon.perfctl("start", "without", "--pid", process.pid, "--waits", "no")
        assert daemon.session("with")["waits"]["state"] == "running"
        assert daemon.session("without")["waits"]["state"] == "off"
        for name in ("with", "without"):
            daemon.perfctl("stop", name)

    assert list(daemon.store.glob("sessions/*/waits")) == [daemon.store / "sessions/with/waits"]
    daemon.perfctl("remove", "with")
    assert not (daemon.store / "sessions/with").exists()


HIDE_BTF = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/kernel/btf && exec "$@"', "sh"]


@pytest.mark.parametrize(
    ("prefix", "remedy"),
    [
        (["setpriv", "--bounding-set=-bpf,-sys_admin"], "CAP_BPF"),
        (HIDE_BTF, "CONFIG_DEBUG_INFO_BTF"),
    ],
    ids=["permission", "btf"],
)
def test_without_bpf_the_cpu_is_recorded_and_the_cause_is_named(new_daemon, spawn, prefix, remedy):
    need_namespaces()
    busy = spawn(workload("busy"))
    daemon = new_daemon().start(prefix=prefix)
    daemon.perfctl("start", "--pid", busy.pid, "--flush-interval", "200ms")

    wait_for(lambda: daemon.session()["samples"], "CPU samples")
    assert daemon.session()["waits"]["state"] == "unavailable"
    assert remedy in daemon.perfctl("status").stdout
    assert remedy in daemon.perfctl("doctor").stdout
    assert remedy in daemon.perfctl("report", "--waits", status=1).stderr


def test_a_size_too_small_for_both_streams_goes_to_the_cpu(daemon):
    with parked(0) as process:
        daemon.perfctl("start", "--pid", process.pid, "--keep-size", "64K")
        daemon.call("Snapshot")

        session = daemon.session()
        assert (session["state"], session["waits"]["state"]) == ("running", "paused")
        assert "raise keep-size" in session["waits"]["reason"]
        assert bytes_in(daemon.store / "sessions/default") == session["bytes_stored"]
