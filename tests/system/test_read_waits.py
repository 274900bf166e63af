"""Every command on the waits of a real recording, with stock perf as the judge of snapshots."""

import json
import shutil
import tarfile
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from support.daemon import Daemon
from support.exports import go_pprof
from support.needs import need_sampling
from support.perf import PERFS, assert_readable, perf_script
from support.perfdata import folded
from support.programs import kill_group, run
from support.store import chunks_of, damage
from support.symbols import recorded_group, wait_until_saved
from support.waiting import wait_for
from support.waits import after_holder
from support.workloads import workload

HELD = 3  # seconds, over several rounds and a rotation


def moment(us):
    return f"@{us // 10**6}.{us % 10**6:06}"


@pytest.fixture(scope="module")
def recording(module_scratch):
    """`waits` waits HELD seconds for a mutex, while `holder` has it and sleeps."""
    need_sampling()
    with Daemon(module_scratch / "daemon").start() as daemon:
        settings = "--flush-interval", "1s", "--rotate-interval", "2s"
        with recorded_group(daemon, *settings) as group:
            run(*group.prefix, workload("busy"), 0.1)
            command = *after_holder(), workload("waits"), "mutex", 1, HELD * 10**6
            output = run(*group.prefix, *command).stdout
            ended_us = time.time_ns() // 1000
            wait_until_saved(daemon, "wait_for_mutex", "busy_inner")
            trigger = ["trigger", "--before", "1m", "--after", "1ms", "--wait"]
            incident = daemon.perfctl.json(*trigger)["path"]
    pid, holder, seconds, _ = output.split()
    # One second from the middle of the wait, whose edges are not those of a round.
    rows = daemon.perfctl.json("timeline", "--wait-kind", "lock", "--step", "10ms")["rows"]
    start_us = next(row["start_us"] for row in rows if row["period"] >= 10**7) + 700_000
    assert start_us + 10**6 < ended_us
    return SimpleNamespace(
        daemon=daemon,
        perfctl=daemon.perfctl,
        pid=int(pid),
        holder=int(holder),
        seconds=float(seconds),
        incident=incident,
        middle=("--since", moment(start_us), "--span", "1s"),
    )


def assert_the_lock_is_on_top(recording, report, seconds=None):
    top = report["rows"][0]
    assert (top["name"], top["wait"]) == ("wait_for_mutex", "lock")
    assert (top["waker"], top["waker_pid"]) == ("holder", recording.holder)
    assert top["self_period"] / 1e9 == pytest.approx(seconds or recording.seconds, rel=0.02)


def test_a_long_wait_counts_once_and_is_cut_to_the_window(recording):
    perfctl = recording.perfctl
    assert_the_lock_is_on_top(recording, perfctl.json("report", "--waits"))

    middle = perfctl.json("report", "--waits", *recording.middle)
    assert_the_lock_is_on_top(recording, middle, 1)
    assert middle["threads"] == pytest.approx(1, abs=0.001)

    # The holder's sleep is idle.
    assert middle["idle_us"] == pytest.approx(10**6, abs=1000)
    assert "Idle     1s left out" in perfctl("report", "--waits", *recording.middle).stdout
    rows = perfctl.json("report", "--wait-kind", "all", "--by", "wait", *recording.middle)["rows"]
    assert {row["name"]: round(row["self_threads"], 2) for row in rows} == {"lock": 1, "sleep": 1}


def test_a_timeline_spreads_a_wait_over_its_time(recording):
    timeline = recording.perfctl.json(
        "timeline", "--by", "waker", "--step", "200ms", *recording.middle
    )

    assert len(timeline["rows"]) >= 5
    for row in timeline["rows"]:
        assert row["threads"] == pytest.approx(1, abs=0.01)
        assert [entry["name"] for entry in row["top"]] == ["holder"]


def test_exports_agree(recording, scratch):
    perfctl, source = recording.perfctl, ("--waits", *recording.middle)

    ((stack, microseconds),) = folded(perfctl, *source).items()
    assert stack.startswith("waits;") and ";main;wait_for_mutex;" in stack
    assert microseconds == pytest.approx(10**6, abs=1)
    assert folded(perfctl, *source, "--by", "waker") == {f"holder;{stack}": microseconds}

    rows = [
        json.loads(line)
        for line in perfctl("export", *source, "--format", "jsonl").stdout.splitlines()
    ]
    assert {(r["function"], r["wait"], r["waker"], r["cpu_ns"]) for r in rows} == {
        ("wait_for_mutex", "lock", "holder", 0)
    }
    assert sum(row["wait_ns"] for row in rows) == pytest.approx(10**9, abs=1000)

    perfctl("export", *source, "--format", "pprof", "-o", scratch / "waits.pb.gz")
    top = go_pprof("-top", "-unit=ms", "-tagfocus=waker=holder", scratch / "waits.pb.gz")
    assert "Type: off_cpu" in top and "100% of 1000ms total" in top

    perfctl("flame", *source, "--by", "waker", "-o", scratch / "flame.html")
    page = (scratch / "flame.html").read_text()
    assert all(f'"{name}"' in page for name in ("threads", "[lock]", "holder", "wait_for_mutex"))


@pytest.mark.parametrize(
    "flags, is_cut",
    [("--waits", False), ("--wait-kind all", True), ("--wait-kind sleep --uncompressed", True)],
)
def test_stock_perf_agrees_on_a_snapshot(recording, scratch, flags, is_cut):
    perfctl, path = recording.perfctl, scratch / "waits.data"
    window = recording.middle if is_cut else ["--all"]
    choice = flags.removesuffix(" --uncompressed").split()
    rows = perfctl.json("report", *choice, *window, "--by", "comm")["rows"]

    perfctl("snapshot", *flags.split(), *window, "-o", path)

    assert_readable(path, programs=PERFS if "all" in choice else PERFS[:1])
    by_perf = Counter()
    for sample in perf_script(path, symbols=recording.daemon.store / "symbols"):
        by_perf[sample.comm] += sample.period
        if sample.pid == recording.pid and sample.period > 10**8:
            assert "wait_for_mutex" in sample.symbols
    assert by_perf == {row["name"]: row["self_period"] for row in rows}
    assert perfctl.json("report", "-i", path, *choice, "--by", "comm")["rows"] == rows
    perfctl("verify", "-i", path)


def test_a_snapshot_of_wall_time_is_two_files(recording, scratch):
    perfctl = recording.perfctl

    files = perfctl.json("snapshot", "--wall", "--all", "-o", scratch / "x.data")["files"]

    assert [file["path"] for file in files] == [
        str(scratch / n) for n in ("x.data", "x.waits.data")
    ]
    assert folded(perfctl, "-i", scratch, "--wall") == folded(perfctl, "--all", "--wall")
    assert folded(perfctl, "-i", scratch / "x.waits.data") == folded(perfctl, "--all", "--waits")
    assert "--bundle" in perfctl.error("report", "-i", scratch / "x.data", "--waits")
    assert "name a file" in perfctl.error("snapshot", "--wall", "-o", "-", status=2)


def test_a_filtered_snapshot_names_no_other_process(recording, scratch):
    perfctl, path = recording.perfctl, scratch / "waits.data"

    perfctl("snapshot", "--waits", "--pid", recording.pid, "--uncompressed", "-o", path)

    assert b"holder" not in path.read_bytes()
    assert perfctl.json("report", "-i", path, "--by", "waker")["rows"][0]["name"] == "[other]"
    perfctl("snapshot", "--waits", "--pid", f"{recording.pid},{recording.holder}", "-o", path)
    assert_the_lock_is_on_top(recording, perfctl.json("report", "-i", path))


def test_a_bundle_has_both_streams(recording, perfctl, scratch):
    bundle = scratch / "slow.tar.zst"

    recording.perfctl("snapshot", "--bundle", "--all", "-o", bundle)

    run("zstd", "-qd", bundle)
    with tarfile.open(scratch / "slow.tar") as archive:
        assert {"slow/perf.data", "slow/perf.waits.data"} <= set(archive.getnames())
    assert_the_lock_is_on_top(recording, perfctl.json("report", "-i", bundle, "--waits"))
    for flags in ([], ["--wall", "--wait-kind", "all"]):
        assert folded(perfctl, "-i", bundle, *flags) == folded(recording.perfctl, "--all", *flags)
    assert len(perfctl.json("verify", "-i", bundle)["files"]) == 2


def test_an_incident_has_its_waits(recording):
    perfctl = recording.perfctl

    (incident,) = perfctl.json("list")["incidents"]

    assert incident["path"] == recording.incident
    assert_readable(incident["waits_path"], programs=PERFS[:1])
    assert_the_lock_is_on_top(
        recording, perfctl.json("report", "-i", recording.incident, "--waits")
    )
    # The store holds that wait twice now.
    assert_the_lock_is_on_top(
        recording, perfctl.json("report", "-i", recording.daemon.store, "--waits")
    )


def test_waits_in_a_folder_change_nothing_for_cpu_time(recording, perfctl, scratch):
    shutil.copytree(recording.daemon.store, scratch / "copy", symlinks=True)
    commands = ["report", "timeline", "report --json --by pid", "export --format jsonl"]

    def outputs():
        results = (perfctl(*command.split(), "-i", "copy") for command in commands)
        return [(result.stdout, result.stderr) for result in results]

    with_waits = outputs()
    for folder in ("sessions/default/waits", "incidents/waits"):
        shutil.rmtree(scratch / "copy" / folder)

    assert outputs() == with_waits and "busy_inner" in with_waits[0][0]
    assert "doctor" in perfctl.error("report", "--store", "copy", "--waits")


def test_list_verify_and_metrics_know_of_waits(recording, perfctl, scratch):
    shutil.copytree(recording.daemon.store, scratch / "store", symlinks=True)
    listing = perfctl.json("list")
    paths = [entry["path"] for entry in listing["wait_segments"]]

    assert paths == sorted(map(str, (scratch / "store/sessions/default/waits").iterdir()))
    assert len(paths) > 1 and not set(paths) & {entry["path"] for entry in listing["segments"]}
    assert "\nWaits: " in perfctl("list").stdout
    stored = sum(entry["bytes"] for entry in listing["wait_segments"])
    assert (
        f'perfcomp_wait_stored_bytes{{session="default"}} {stored}\n' in perfctl("metrics").stdout
    )

    perfctl("verify")
    path = scratch / paths[0]
    damage(path, next(chunk for chunk in chunks_of(path) if chunk.samples))
    files = json.loads(perfctl("verify", "--json", status=1).stdout)["files"]
    assert [file["path"] for file in files if not file["ok"]] == paths[:1]
    assert "damaged" in [gap["cause"] for gap in perfctl.json("report", "--waits")["gaps"]]
    assert not perfctl.json("report")["damaged"]


def test_top_and_metrics_show_waits_as_they_go_on(daemon, spawn):
    with recorded_group(daemon) as group:
        waiter = spawn(*group.prefix, workload("waits"), "mutex", 1, 600 * 10**6)
        try:
            wait_for(lambda: " lock" in daemon.perfctl("top", "--by", "wait").stdout)
            metrics = daemon.perfctl("metrics").stdout
        finally:
            kill_group(waiter)
    assert 'perfcomp_waits_running{session="default"} 1\n' in metrics
    assert 'perfcomp_wait_samples_total{session="default"} 0\n' not in metrics
    assert "perfcomp_wait_samples_total{" in metrics


def test_a_session_without_waits_says_why(daemon):
    daemon.perfctl("start", "--waits", "no", "--pid", daemon.pid)

    for command in ("report", "top", "snapshot"):
        assert "'waits' set to no" in daemon.perfctl.error(command, "--wall")
    assert daemon.perfctl.json("list")["wait_segments"] == []
    daemon.perfctl("snapshot", "--bundle")
