"""The store stays within its limits, and outlives a full, broken or emptied disk."""

import json
import os
import re
import time
import uuid
from pathlib import Path

import pytest

from support.needs import need_namespaces
from support.perf import assert_readable, perf_count
from support.programs import run
from support.store import bytes_in, causes, listed_samples, make_store
from support.waiting import wait_for
from support.workloads import workload

KIB = 1024
BRISK = ["-F", 2000, "--stacks", "fp", "--flush-interval", "30ms", "--archive-after", "never"]


@pytest.fixture
def record(spawn):
    """Starts a session that writes a steady trickle, whatever else the machine does."""
    busy = spawn(workload("busy"))
    return lambda daemon, *settings: daemon.perfctl("start", *settings, "--pid", busy.pid, *BRISK)


def sequence(path):
    return int(path.name.split("-")[1].split(".")[0])


def oldest_sequence(daemon):
    return min(map(sequence, daemon.segments()), default=0)


def wait_for_state(daemon, state):
    return wait_for(lambda: (s := daemon.session())["state"] == state and s, f"the state {state}")


def wait_for_more_samples(daemon):
    before = daemon.session()["samples"]
    wait_for(lambda: daemon.session()["samples"] > before, "more samples")


def test_keep_size_is_never_passed_and_other_files_stay(daemon, record):
    folder = daemon.store / "sessions/default"
    folder.mkdir(parents=True)
    others = [folder / "notes.txt", folder / "20200101T000000Z-000003.perf.data"]
    for path in others:
        path.write_text("mine")
    record(daemon, "--keep-size", "32K")

    def has_turned_over():
        with daemon.frozen():
            assert bytes_in(folder) <= 32 * KIB + len("mine") * len(others)
        return min((sequence(s) for s in daemon.segments() if s not in others), default=0) > 4

    wait_for(has_turned_over, "the oldest segments to go")
    session = daemon.session()
    assert (session["falls_short"], session["reach_limit"]) == (True, "keep-size")
    assert "raise keep-size" in daemon.perfctl("doctor", status=None).stdout
    daemon.perfctl("stop")
    assert "deleted" not in causes(daemon.perfctl.json("list"))
    daemon.perfctl("remove", "default")
    assert set(folder.iterdir()) == set(others)


def test_keep_time_applies_to_a_stopped_session_after_a_restart(daemon, record):
    record(daemon, "--keep-time", "2s")
    wait_for_more_samples(daemon)
    daemon.perfctl("stop")
    daemon.stop()
    daemon.start()
    wait_for(lambda: not daemon.segments(), "the segment to expire")


@pytest.mark.parametrize("slip", ["keep-time = 1", "keep-time = 6M", "keep-size = 5000"])
def test_a_limit_that_can_mean_two_things_deletes_nothing(new_daemon, slip):
    daemon = new_daemon()
    old = make_store(daemon.store, segments=10, rounds=60, samples=1)
    session = "[session default]\nstacks = none\n"
    daemon.start(session)
    daemon.config.write_text(f"{session}{slip}\n")

    assert "could be" in daemon.perfctl("reload", status=2).stderr
    key, value = slip.split(" = ")
    assert "could be" in daemon.perfctl("start", "other", f"--{key}", value, status=2).stderr
    assert "could be" in str(daemon.call("Start", name="other", settings={key: value}))
    assert daemon.session()["state"] == "running"
    daemon.stop()
    assert daemon.segments()[:10] == old


def test_a_start_that_leaves_the_limits_out_does_not_lower_them(daemon):
    def limits_after(*flags):
        answer = daemon.perfctl.json("start", "--replace", "--stacks", "none", *flags)
        settings = answer["session"]["settings"]
        return settings["keep_time_us"] // 86_400_000_000, settings.get("keep_size")

    assert limits_after("--keep-time", "30d", "--keep-size", "8T") == (30, 8 << 40)
    assert limits_after("-F", 49) == (30, 8 << 40)
    assert limits_after("--keep-time", "7d", "--keep-size", "auto") == (7, None)
    assert limits_after("--keep-time", "1d", "--keep-size", "1M") == (1, 1 << 20)
    assert limits_after("-F", 49) == (7, None)


def test_max_size_takes_a_stopped_sessions_oldest_data_first(new_daemon, record):
    daemon = new_daemon()
    old = make_store(daemon.store, segments=40, rounds=4, samples=1000)
    limit = bytes_in(daemon.store) * 3 // 4
    daemon.start(f"[daemon]\nmax-size = {limit}B\n")
    record(daemon, "new", "--rotate-interval", "100ms")
    wait_for(lambda: len(daemon.segments("new")) >= 3, "segments")
    daemon.perfctl("stop", "new")

    wait_for(lambda: bytes_in(daemon.store) <= limit, "the store to fit")
    kept = daemon.segments()
    assert 10 < len(kept) < 30
    assert kept == old[-len(kept) :]
    assert sequence(daemon.segments("new")[0]) == 1


def blocks_in(folder):
    """The room that its files take, but for the filler."""
    return sum(path.stat().st_blocks for path in folder.rglob("*") if path.name != "filler")


def fill_up(path):
    with path.open("wb", buffering=0) as filler, pytest.raises(OSError, match="space"):
        while True:
            filler.write(bytes(1024 * KIB))


@pytest.mark.parametrize("keep_free", ["0", "1M"])
def test_a_full_disk_pauses_the_session_until_there_is_room(new_daemon, record, keep_free):
    need_namespaces()
    daemon = new_daemon()
    daemon.store.mkdir()
    mount = 'mount -t tmpfs -o size=64m tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", mount, daemon.store]
    daemon.start(f"[daemon]\nmax-size = 1G\nkeep-free = {keep_free}\n", prefix=prefix)
    store = Path(f"/proc/{daemon.pid}/root{daemon.store}")
    record(daemon)
    wait_for_more_samples(daemon)
    # A symbol file that fails half way would give its room back.
    wait_for(lambda: any(store.glob("symbols/*/*/kallsyms")), "the kernel's symbols")

    # At once: on a disk that fills slowly, the session rightly recycles its own segments first.
    with daemon.frozen():
        fill_up(store / "filler")
    paused = wait_for_state(daemon, "paused")
    assert "full" in paused["reason"] or "space" in paused["reason"]
    wait_for(lambda: daemon.session()["lost"] > paused["lost"] + 100, "losses to be counted")
    daemon.perfctl("status", "--check", status=1)
    assert listed_samples(daemon.perfctl.json("list", "--store", store)) == paused["samples"]
    assert daemon.log().count("paused") == 1

    (store / "filler").unlink()
    wait_for_state(daemon, "running")
    wait_for_more_samples(daemon)
    daemon.perfctl("stop")
    wait_for(lambda: not list(store.glob("sessions/default/*.open")), "the repair")
    listing = daemon.perfctl.json("list", "--store", store)
    (gap,) = (gap for gap in listing["gaps"] if gap["cause"] == "disk-full")
    assert gap["lost"] > 100
    assert sum(gap["lost"] for gap in listing["gaps"]) == daemon.session()["lost"]
    # A busy machine also loses samples for other causes, and perf rightly warns of those.
    lost = daemon.session()["lost"]
    counts = [assert_readable(s["path"], programs=["perf"], lost=lost) for s in listing["segments"]]
    assert sum(counts) == daemon.session()["samples"]


def test_a_disk_that_another_program_fills_costs_no_more_than_new_data_takes(new_daemon, record):
    need_namespaces()
    daemon = new_daemon()
    daemon.store.mkdir()
    mount = 'mount -t tmpfs -o size=128m tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", mount, daemon.store]
    daemon.start("[daemon]\nmax-size = 1G\nkeep-free = 64M\n", prefix=prefix)
    store = Path(f"/proc/{daemon.pid}/root{daemon.store}")

    def listing():
        return daemon.perfctl.json("list", "--store", store)

    def sequences():
        return sorted(map(sequence, store.glob("sessions/default/*.perf.data")))

    record(daemon, "--rotate-interval", "100ms")
    wait_for(lambda: any(store.glob("symbols/*/*/kallsyms")), "the kernel's symbols")
    daemon.perfctl("trigger", "--after", 0)
    wait_for(lambda: listing()["incidents"], "the incident")
    wait_for(lambda: len(sequences()) >= 30, "a history")

    with daemon.frozen():
        run("fallocate", "--length", "96M", store / "filler")
        held, last = blocks_in(store), sequences()[-1]
        history = blocks_in(store / "sessions")
    wait_for(lambda: sequences()[0] > last, "new segments to take the place of all the old")
    with daemon.frozen():
        assert held - history / 3 < blocks_in(store) < held + history / 3

    assert daemon.session()["state"] == "running"
    assert (len(listing()["incidents"]), "disk-full" in causes(listing())) == (1, False)
    assert [trim["limit"] for trim in listing()["deleted_early"]] == ["keep-free"]
    assert "before keep-time because of keep-free" in daemon.log()


@pytest.mark.threads
def test_what_goes_before_keep_time_is_logged_and_listed(new_daemon):
    daemon = new_daemon()
    make_store(daemon.store, segments=40, rounds=4, samples=1000)
    before = daemon.perfctl.json("list", "--store", daemon.store)
    assert before["deleted_early"] == []

    for quarters in (3, 2):
        limit = sum(segment["bytes"] for segment in before["segments"]) * quarters // 4
        daemon.start(f"[daemon]\nmax-size = {limit}B\n")
        daemon.stop()

    after = daemon.perfctl.json("list", "--store", daemon.store)
    gone = before["segments"][: -len(after["segments"])]
    (trim,) = after["deleted_early"]
    assert (trim["limit"], trim["files"]) == ("max-size", len(gone))
    assert trim["bytes"] == sum(segment["bytes"] for segment in gone)
    assert trim["end_us"] == gone[-1]["end_us"]
    text = daemon.perfctl("list", "--store", daemon.store).stdout
    assert f"Deleted early:\n{len(gone)} segments of session default" in text
    logged = re.findall(r"(\d+) segments .* before keep-time because of max-size", daemon.log())
    assert sum(map(int, logged)) == len(gone)

    daemon.start()
    daemon.perfctl("remove", "default")
    assert daemon.perfctl.json("list")["deleted_early"] == []


def boot_with_wrong_clock(daemon, days, config=""):
    library = workload("wrong_clock", "-shared", "-fPIC")
    boot_id = daemon.folder / "boot_id"
    boot_id.write_text(f"{uuid.uuid4()}\n")
    mount = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    env = {"LD_PRELOAD": library, "CLOCK_ERROR_DAYS": str(days)}
    daemon.start(config, prefix=["unshare", "--mount", "sh", "-c", mount, boot_id], env=env)


@pytest.mark.parametrize(("days", "end"), [(3650, "stop"), (-3650, "stop"), (-3650, "kill")])
def test_a_boot_with_a_wrong_clock_leaves_a_duration_as_it_was(new_daemon, spawn, days, end):
    need_namespaces()
    daemon = new_daemon()
    spawn(workload("busy"))
    boot_with_wrong_clock(daemon, 0)
    daemon.perfctl("start", *BRISK, "--duration", "1h")
    wait_for_more_samples(daemon)
    getattr(daemon, end)()
    path = daemon.store / "state/default.json"
    saved = json.loads(path.read_text())
    saved["began_boot_ns"] -= 600 * 10**9
    path.write_text(json.dumps(saved))

    boot_with_wrong_clock(daemon, days)

    session = daemon.session()
    assert session["state"] == "running"
    left = session["deadline_us"] / 1e6 - time.time() - days * 86400
    assert left == pytest.approx(3000, abs=120)


def test_boots_with_a_wrong_clock_expire_nothing(new_daemon, record):
    need_namespaces()
    daemon = new_daemon()

    def files():
        return set(daemon.store.glob("sessions/*/*.perf.data")) | set(
            daemon.store.glob("incidents/*.perf.data")
        )

    kept = set()
    for days in (0, 3650, 0, -3650, 40):
        boot_with_wrong_clock(daemon, days)
        record(daemon)
        wait_for_more_samples(daemon)
        fired = daemon.perfctl.json("trigger", "--after", 0, "--wait")
        assert abs(fired["end_us"] / 1e6 - time.time() - days * 86400) < 3600
        daemon.perfctl("stop")
        daemon.stop()
        assert kept < files()
        kept = files()

    boot_with_wrong_clock(daemon, -3650, "[daemon]\nincident-keep-time = 1s\n")
    record(daemon, "--keep-time", "1s")
    wait_for(lambda: not kept & files(), "all to expire in its time, under a clock that is behind")
    assert daemon.perfctl.json("list")["deleted_early"] == []


@pytest.mark.threads
def test_a_failing_disk_pauses_the_session_until_it_works(new_daemon, record):
    daemon = new_daemon()
    library = workload("failing_disk", "-shared", "-fPIC")
    daemon.start(env={"LD_PRELOAD": library, "FAIL_FILE": daemon.folder / "broken"})
    record(daemon)
    wait_for_more_samples(daemon)
    (daemon.folder / "broken").touch()
    assert "Input/output error" in wait_for_state(daemon, "paused")["reason"]
    (daemon.folder / "broken").unlink()
    wait_for_state(daemon, "running")
    daemon.perfctl("stop")

    listing = daemon.perfctl.json("list")
    assert "io-error" in causes(listing)
    assert listed_samples(listing) == daemon.session()["samples"]
    daemon.perfctl("verify")


@pytest.mark.threads
def test_deleting_segments_or_the_whole_store_does_no_harm(daemon, record):
    record(daemon, "--rotate-interval", "100ms")
    for doomed in (daemon.store / "sessions/default", daemon.store):
        wait_for(lambda: len(daemon.segments()) >= 2, "segments")
        last = sequence(daemon.segments()[-1])
        with daemon.frozen():
            run("rm", "-rf", doomed)
        wait_for(lambda last=last: oldest_sequence(daemon) > last, "a new segment")
    wait_for_state(daemon, "running")
    daemon.perfctl("stop")
    wait_for(
        lambda: daemon.session()["segments_stored"] == len(daemon.segments()), "status to catch up"
    )
    assert perf_count(daemon.snapshot("--all")) == listed_samples(daemon.perfctl.json("list"))


def test_symbols_stay_while_a_segment_needs_them(daemon, spawn):
    is_saved = daemon.has_symbols
    ids = {"first": "aa" * 20, "second": "bb" * 20}
    for session, build_id in ids.items():
        busy = spawn(workload("busy", f"-Wl,--build-id=0x{build_id}"))
        daemon.perfctl("start", session, "--pid", busy.pid, *BRISK)
        wait_for(lambda s=session: daemon.session(s)["samples"] and is_saved(ids[s]), "symbols")
        daemon.perfctl("stop", session)
    daemon.perfctl("remove", "first")
    wait_for(lambda: not is_saved(ids["first"]), "unused symbols to go")
    assert is_saved(ids["second"])


def test_ten_thousand_segments_are_all_known(new_daemon):
    daemon = new_daemon()
    make_store(daemon.store, segments=10_000, rounds=1, samples=0)
    daemon.start()
    assert daemon.session()["segments_stored"] == 10_000
    listing = daemon.perfctl.json("list")
    assert (len(listing["segments"]), listing["gaps"]) == (10_000, [])
    daemon.perfctl("remove", "default")
    assert os.listdir(daemon.store / "sessions") == []
