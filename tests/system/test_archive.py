"""Packing loses nothing: not to a reader, a crash, a full disk or a wrong byte."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.needs import need_namespaces, need_program, need_sampling
from support.perf import assert_readable, perf, perf_count
from support.programs import ROOT, Perfctl, helper_program, run, running
from support.python import await_walker, chains
from support.store import bytes_in, causes, flip_byte, make_store
from support.symbols import ASKING, ask, recorded_group
from support.waiting import wait_for
from support.workloads import workload

BRISK = ["-F", 2000, "--flush-interval", "50ms"]
PACK_ALL = ["--archive-after", "0s"]
NEXT_TO_NOTHING = ["--stacks", "none", "--pid", os.getpid()]


def files(store, suffix):
    return sorted((store / "sessions").rglob(f"*{suffix}"))


def is_all_packed(store):
    return not files(store, ".perf.data") and not files(store, ".open")


def reader(store):
    return Perfctl(store.parent, store / "none", store)


def all_samples(store):
    listing = reader(store).json("list")
    cpu = [a for a in listing["archives"] if a["stream"] == "cpu"]
    return sum(file["samples"] for file in listing["segments"] + cpu)


def lines(store, *flags):
    """Every stack, with its process, names and count."""
    command = ["export", "--all", "--format", "jsonl", *flags]
    return sorted(reader(store)(*command).stdout.splitlines())


def pack(store):
    run(helper_program("pack-segments"), *files(store, ".perf.data"))


@pytest.fixture(scope="module")
def stores(module_scratch):
    """One recording: as perf.data, and as a daemon has packed it."""
    need_sampling()
    plain, packed = module_scratch / "plain/store", module_scratch / "packed/store"
    settings = [*BRISK, "--rotate-interval", "500ms", "--archive-after", "never"]
    with (
        Daemon(plain.parent).start() as daemon,
        recorded_group(daemon, *settings) as group,
        chains(*group.prefix, "/usr/bin/python3") as python,
        running(*group.prefix, workload("jit_runtime"), **ASKING) as jit,
    ):
        perf_map = Path(f"/tmp/perf-{jit.pid}.map")
        perf_map.write_text(f"{int(ask(jit), 16):x} 10 made_at_run_time\n")
        await_walker(daemon)
        daemon.perfctl("rotate")
        for task in ("methods", "threads", "native", "fresh_code", "too_deep"):
            python.work(task, 0.06)
            ask(jit, "0 0.02")
            run(*group.prefix, workload("busy"), 0.04)
        wait_for(lambda: len(daemon.segments()) >= 3, "segments")
        daemon.snapshot()
        perf_map.unlink()
    shutil.copytree(plain, packed)
    with Daemon(packed.parent).start() as daemon:
        daemon.perfctl("start", *NEXT_TO_NOTHING, *PACK_ALL)
        wait_for(lambda: files(packed, ".open"), "a segment")
        daemon.perfctl("stop")
        wait_for(lambda: is_all_packed(packed), "the archives")
    kept = {path.relative_to(plain).with_suffix("").with_suffix("") for path in plain.rglob("*")}
    for path in files(packed, ".archive"):
        if path.relative_to(packed).with_suffix("") not in kept:
            path.unlink()
    shutil.rmtree(packed / "symbols")
    shutil.copytree(plain / "symbols", packed / "symbols")
    return plain, packed


def window_inside(store):
    segments = reader(store).json("list")["segments"]
    first, *_, last = (s for s in segments if s["samples"] > 50)
    start, end = ((s["start_us"] + s["end_us"]) // 2 for s in (first, last))
    return ["--since", f"@{start / 1e6:.6f}", "--until", f"@{end / 1e6:.6f}"]


@pytest.mark.threads
@pytest.mark.parametrize(
    "command",
    [
        ["report", "--json"],
        ["report", "--json", "-j", 3, "--by", "thread"],
        ["report", "--json", "--by", "binary", "--comm", "busy"],
        ["report", "--json", "--callers", "busy_inner"],
        ["report", "--json", "--frames", "runtime", "--lines"],
        ["report", "--json", "--wait-kind", "all", "--by", "waker"],
        ["timeline", "--json", "--step", "100ms"],
        ["export", "--format", "folded", "--frames", "native"],
        ["export", "--format", "jsonl"],
        ["export", "--format", "jsonl", "--wall"],
        ["flame", "-o", "-"],
        ["export", "--format", "pprof"],
    ],
    ids=lambda command: " ".join(map(str, command)),
)
def test_every_answer_is_the_same(stores, command):
    for window in (["--all"], window_inside(stores[0])):
        before, after = (reader(store)(*command, *window, text=False).stdout for store in stores)
        assert before == after
        assert len(before) > 200


def test_names_of_every_kind_are_kept_also_in_a_bundle(stores, scratch):
    perfctl = reader(stores[1])
    perfctl("snapshot", "--all", "--bundle", "-o", scratch / "all.tar.zst")
    folded = ["export", "--all", "--format", "folded"]
    stacks = perfctl(*folded).stdout
    for name in ("busy_inner", "made_at_run_time", "Shop.checkout", "made_000"):
        assert f";{name}" in stacks
    assert reader(scratch / "none")(*folded, "-i", scratch / "all.tar.zst").stdout == stacks


def test_comparisons_are_the_same(stores):
    window = window_inside(stores[0])
    base = ["--base-since", "@0", "--base-until", window[1]]
    for command in ("diff", "why"):
        before, after = (reader(store).json(command, *window, *base) for store in stores)
        assert before == after


def test_a_snapshot_has_the_same_records_for_stock_perf(stores):
    need_program("perf")
    for window in (["--all"], window_inside(stores[0])):
        dumps = []
        for store in stores:
            path = store.parent / "perf.data"
            gaps = reader(store).json("snapshot", *window, "-o", path)["gaps"]
            shown = ["--show-task-events", "--show-mmap-events", "--ns", "-F", "tid,time,ip,dso"]
            dumps.append(perf("script", "-i", path, *shown).stdout)
        assert dumps[0] == dumps[1]
        assert perf_count(path) > 50
    assert_readable(path, lost=sum(gap["lost"] for gap in gaps))


def test_list_and_verify_know_archives(stores):
    before, after = (reader(store).json("list") for store in stores)
    facts = ("start_us", "end_us", "samples")
    assert after["segments"] == after["wait_segments"] == before["archives"] == []
    assert [[a[fact] for fact in facts] for a in after["archives"]] == [
        [s[fact] for fact in facts] for s in before["segments"] + before["wait_segments"]
    ]
    assert all(a["bytes"] == os.path.getsize(a["path"]) for a in after["archives"])
    assert after["gaps"] == before["gaps"]
    assert bytes_in(stores[1] / "sessions") < bytes_in(stores[0] / "sessions")
    perfctl = reader(stores[1])
    assert "packed" in perfctl("list").stdout
    assert len(perfctl.json("verify")["files"]) >= len(after["archives"])
    # A script may still hold the name that the file had.
    first = max(before["segments"], key=lambda segment: segment["samples"])
    stale = stores[1] / Path(first["path"]).relative_to(stores[0])
    assert perfctl.json("report", "-i", stale)["samples"] == first["samples"]


def test_damage_is_found_and_stays_local(stores, scratch):
    store = Path(shutil.copytree(stores[1], scratch / "store"))
    perfctl, whole = reader(store), lines(store)
    cpu = [a for a in perfctl.json("list")["archives"] if a["stream"] == "cpu"]
    victim = max(cpu, key=lambda archive: archive["samples"])
    flip_byte(victim["path"], victim["bytes"] // 2)
    assert "costs no samples" in perfctl("verify", status=1).stdout
    assert lines(store) == whole

    with open(victim["path"], "r+b") as file:
        file.seek(victim["bytes"] // 4)
        file.write(bytes(victim["bytes"] // 2))
    (damaged,) = (f for f in perfctl.json("verify", status=1)["files"] if not f["ok"])
    assert damaged["path"] == victim["path"]
    report = perfctl.json("report", "--all", status=None)
    assert "damaged" in causes(report)
    assert report["samples"] == all_samples(store) - victim["samples"]


@pytest.fixture(scope="module")
def due(module_scratch):
    """A store with one segment, which any daemon will pack."""
    need_sampling()
    daemon = Daemon(module_scratch / "due")
    with daemon.start(), running(workload("busy")) as busy:
        daemon.perfctl("start", *BRISK, "--waits", "no", "--pid", busy.pid, *PACK_ALL)
        wait_for(lambda: daemon.session()["samples"] > 300, "samples")
        wait_for(lambda: all_samples(daemon.store) > 300, "samples on disk")
        daemon.kill()
    shutil.rmtree(daemon.store / "state", ignore_errors=True)
    return daemon.store


def tampered(daemon, step, **more):
    names = {"STEP_FILE": daemon.folder / "steps", "KILL_FILE": daemon.folder / "kill"}
    library = workload("fatal_step", "-shared", "-fPIC")
    return daemon.start(env={"LD_PRELOAD": library, "FATAL_STEP": step, **names, **more})


def assert_one_whole_archive(store, expected):
    (archive,) = (store / "sessions/default").iterdir()
    assert archive.suffix == ".archive"
    assert lines(store) == expected
    reader(store)("verify")


def test_a_kill_at_any_step_loses_and_doubles_nothing(due, new_daemon):
    expected, seen = lines(due), set()
    for step in itertools.count(1):
        daemon = new_daemon()
        store, kill = Path(shutil.copytree(due, daemon.store)), daemon.folder / "kill"
        tampered(daemon, step)
        wait_for(lambda k=kill, s=store: k.exists() or is_all_packed(s), "the step")
        daemon.kill()
        if not kill.exists():
            break
        seen.add(tuple(sorted(path.suffix for path in (store / "sessions/default").iterdir())))
        assert lines(store) == expected
        assert reader(store).json("report", "-i", store)["samples"] == all_samples(due)
        daemon.start()
        wait_for(lambda s=store: is_all_packed(s), "the archive")
        daemon.stop()
        assert_one_whole_archive(store, expected)
    assert seen == {(".data",), (".data", ".partial"), (".archive", ".data")}


def test_a_failure_at_any_step_keeps_the_segment_and_is_tried_again(due, new_daemon):
    daemons = []
    for step in range(1, 13):
        daemon = new_daemon()
        shutil.copytree(due, daemon.store)
        daemons.append(tampered(daemon, step, STEP_ERRNO=errno.EIO))
    expected = lines(due)
    for daemon in daemons:
        wait_for(lambda d=daemon: is_all_packed(d.store), "the archive")
        assert "stays unpacked for now" in daemon.log()
        assert_one_whole_archive(daemon.store, expected)


def test_a_full_disk_only_delays_packing(due, new_daemon):
    need_namespaces()
    daemon = new_daemon()
    daemon.store.mkdir()
    expected = lines(due)
    # Repaired beforehand, so that only packing needs room.
    repairer = new_daemon()
    shutil.copytree(due, repairer.store)
    tampered(repairer, 1)
    wait_for((repairer.folder / "kill").exists, "the repair")
    repairer.kill()
    script = (
        'mount -t tmpfs -o size=32M none "$1" && cp -a "$2"/. "$1" && '
        '{ cat /dev/zero >"$1/ballast"; shift 2; exec "$@"; }'
    )
    prefix = ["unshare", "-m", "sh", "-c", script, "sh", daemon.store, repairer.store]
    daemon.start("[daemon]\nmax-size = 1G\n", prefix=prefix)
    store = Path(f"/proc/{daemon.pid}/root{daemon.store}")
    wait_for(lambda: "stays unpacked for now" in daemon.log(), "the failure")
    assert [path.suffix for path in (store / "sessions/default").iterdir()] == [".data"]
    (store / "ballast").unlink()
    wait_for(lambda: is_all_packed(store), "the archive")
    assert_one_whole_archive(shutil.copytree(store, daemon.folder / "copy"), expected)


def test_the_work_is_done_at_idle_priority(due, new_daemon):
    daemon = new_daemon()
    shutil.copytree(due, daemon.store)
    tampered(daemon, 1)
    wait_for((daemon.folder / "kill").exists, "the first write")
    lists = Path(f"/proc/{daemon.pid}/task").glob("*/children")
    (child,) = (int(pid) for path in lists for pid in path.read_text().split())
    assert os.sched_getscheduler(child) == os.SCHED_IDLE
    daemon.stop()
    assert not files(daemon.store, ".archive")


def test_a_damaged_segment_stays_as_it_is_and_holds_up_no_other(stores, new_daemon):
    daemon = new_daemon()
    shutil.copytree(stores[0], daemon.store)
    victim = max(daemon.segments(), key=os.path.getsize)
    flip_byte(victim, victim.stat().st_size // 2)
    before = victim.read_bytes()
    daemon.start().perfctl("start", *NEXT_TO_NOTHING, *PACK_ALL)
    wait_for(lambda: daemon.segments() == [victim], "the others")
    assert victim.read_bytes() == before
    assert daemon.log().count(f"{victim.name} stays unpacked") == 1


def test_a_segment_that_cannot_be_deleted_holds_up_no_other(stores, new_daemon):
    daemon = new_daemon()
    shutil.copytree(stores[0], daemon.store)
    oldest = daemon.segments()[0]
    tampered(daemon, 0, IMMUTABLE_FILE=oldest).perfctl("start", *NEXT_TO_NOTHING, *PACK_ALL)
    wait_for(lambda: daemon.segments() == [oldest], "the others")
    assert not oldest.with_suffix("").with_suffix(".archive").exists()
    assert f"{oldest.name} stays unpacked: cannot delete it" in daemon.log()


@pytest.mark.threads
def test_auto_packs_only_what_would_expire_early(new_daemon, spawn):
    tight, never, roomy = daemons = [new_daemon() for _ in range(3)]
    history = make_store(tight.store, segments=40, rounds=4, samples=1000)
    size = bytes_in(tight.store)
    for daemon in never, roomy:
        shutil.copytree(tight.store, daemon.store)
    for daemon in daemons:
        daemon.start()
    oldest_us = tight.perfctl.json("list")["segments"][0]["start_us"]
    # So slow a rate that the limits alone decide, however long the packer is kept off the CPU.
    slow = ["--stacks", "none", "--waits", "no", "--flush-interval", "100ms"]
    start = ["start", "--replace", "--pid", spawn(workload("busy")).pid, *slow]

    def keep(share):
        limit = ["--keep-size", f"{int(share * size) >> 10}K"]
        never.perfctl(*start, *limit, "--archive-after", "never")
        tight.perfctl(*start, *limit)

    roomy.perfctl(*start)
    keep(1.05)
    wait_for(lambda: bytes_in(tight.store / "sessions") < 0.94 * size, "packing")
    keep(0.99)
    wait_for(lambda: never.perfctl.json("list")["deleted_early"], "expiry")
    for daemon in daemons:
        daemon.stop()

    assert files(never.store, ".archive") == files(roomy.store, ".archive") == []
    assert never.perfctl.json("list")["segments"][0]["start_us"] > oldest_us
    listing = tight.perfctl.json("list")
    assert listing["archives"][0]["start_us"] == oldest_us
    assert listing["archives"][-1]["end_us"] <= listing["segments"][0]["start_us"]
    assert not listing["deleted_early"] and "deleted" not in causes(listing)
    assert history[len(history) // 2].exists()


def test_the_reach_allows_for_packing(daemon, spawn):
    common = [*BRISK, "--stacks", "fp", "--waits", "no", "--pid", spawn(workload("busy")).pid]
    sessions = {
        "never": ["--keep-size", "16M", "--archive-after", "never"],
        "tight": ["--keep-size", "16M"],
        "roomy": [],
    }
    for name, settings in sessions.items():
        daemon.perfctl("start", name, *common, *settings)
    wait_for(lambda: daemon.session("roomy")["samples"] > 2000, "a rate")
    never, tight, roomy = (daemon.session(name)["reach_us"] for name in sessions)
    assert 0 < never < tight < roomy


def test_an_age_is_kept_to_and_symbols_stay(daemon, spawn):
    busy = spawn(workload("busy"))
    daemon.perfctl("start", *BRISK, "--pid", busy.pid, "--archive-after", "2s")
    wait_for(lambda: daemon.session()["samples"] > 100, "samples")
    daemon.snapshot()
    daemon.perfctl("stop")
    (archive,) = wait_for(lambda: list(daemon.store.glob("sessions/*/*.archive")), "the archive")
    end_us = daemon.perfctl.json("list")["archives"][0]["end_us"]
    assert archive.stat().st_ctime - end_us / 1e6 > 1.9
    # Removing a session with data has the symbols collected.
    daemon.perfctl("start", "other", *NEXT_TO_NOTHING, *BRISK)
    wait_for(lambda: daemon.segments("other") or files(daemon.store, ".open"), "a segment")
    daemon.perfctl("stop", "other")
    daemon.perfctl("remove", "other")
    daemon.stop()
    daemon.start()
    assert "busy_inner" in daemon.perfctl("report", "--all").stdout


@pytest.mark.parametrize("text", ["soon", "5", "-1h"])
def test_a_wrong_age_is_refused(perfctl, text):
    assert "archive-after" in perfctl.error("start", f"--archive-after={text}", status=2)


def test_a_format_1_store_packs_to_the_same_answers(scratch):
    store = Path(shutil.copytree(ROOT / "tests/fixtures/format-1", scratch / "store"))
    before, samples = lines(store), all_samples(store)
    pack(store)
    assert (lines(store), all_samples(store)) == (before, samples)
    assert len(files(store, ".archive")) == 3


def test_archive_1_opens_whole(perfctl, scratch):
    """The fixture was packed once, and is never made again: see docs/format.md."""
    need_program("perf")
    store = Path(shutil.copytree(ROOT / "tests/fixtures/archive-1", scratch / "store"))
    expected = json.loads((store / "expected.json").read_text())
    archives = perfctl.json("list")["archives"]
    for archive in archives:
        archive["path"] = str(Path(archive["path"]).relative_to(store))
    assert archives == expected["archives"]
    perfctl("verify")
    for name, flags in (("cpu", []), ("waits", ["--wait-kind", "all"])):
        report = perfctl.json("report", "--all", "--by", "comm", *flags)
        assert report["samples"] == expected[name]["samples"]
        folded = perfctl("export", "--all", "--format", "folded", *flags).stdout.splitlines()
        counts = [int(line.split()[-1]) for line in folded if expected[name]["stack"] in line]
        assert sum(counts) == expected[name]["in_stack"] > 0
    perfctl("snapshot", "--all")
    assert perf_count(scratch / "perf.data") == expected["cpu"]["samples"]
