"""--pid, --tid, --comm and --cpus, and snapshots as input, on one real recording."""

import os
from types import SimpleNamespace

import pytest

from support.daemon import Daemon
from support.needs import need_sampling
from support.perf import assert_readable, perf, perf_script
from support.perfdata import folded, small_recording
from support.programs import running
from support.waiting import wait_for
from support.workloads import workload

WANTED, OTHER = f"wanted{os.getpid()}", f"other{os.getpid()}"


@pytest.fixture(scope="module")
def recorded(module_scratch):
    """Two programs, the first with two threads, recorded over a rotation."""
    need_sampling()
    programs = [workload("maze"), workload("busy")]
    for name, program in zip((WANTED, OTHER), programs, strict=True):
        (module_scratch / name).write_bytes(program.read_bytes())
        (module_scratch / name).chmod(0o755)
    with Daemon(module_scratch / "daemon").start() as daemon:
        daemon.perfctl("start", "-F", 999)
        with (
            running(module_scratch / WANTED, 0.2, 2) as wanted,
            running(module_scratch / OTHER, 0.1) as other,
        ):
            other.wait()
            daemon.perfctl("rotate")
            wanted.wait()
        build_id = perf("buildid-list", "-i", module_scratch / OTHER).stdout.strip()
        wait_for(lambda: daemon.call("Snapshot") and daemon.has_symbols(build_id), "the symbols")
        daemon.perfctl("stop")
    whole = daemon.snapshot("--all", output="whole.data")
    samples = perf_script(whole, symbols=daemon.store / "symbols")
    return SimpleNamespace(daemon=daemon, samples=samples, pid=wanted.pid, other_pid=other.pid)


def cases(recorded):
    pid, other = recorded.pid, recorded.other_pid
    thread = next(s for s in recorded.samples if s.pid == pid and s.tid != pid)
    return {
        "pid": (["--pid", pid], lambda s: s.pid == pid),
        "two pids": (["-p", pid, "-p", other], lambda s: s.pid in (pid, other)),
        "tid": (["--tid", thread.tid], lambda s: s.tid == thread.tid),
        # Until its exec, the process had the name of this test. A thread that is sampled in the
        # last moments of its exit has no id any more, and perf calls it ":-1".
        "comm": (
            ["--comm", WANTED],
            lambda s: s.pid == pid and s.comm in (WANTED, "wanderer", ":-1"),
        ),
        "cpus and pid": (
            ["-C", thread.cpu, "-p", pid],
            lambda s: (s.cpu, s.pid) == (thread.cpu, pid),
        ),
    }


@pytest.mark.parametrize("case", ["pid", "two pids", "tid", "comm", "cpus and pid"])
def test_a_filter_keeps_exactly_its_samples(recorded, case):
    flags, is_wanted = cases(recorded)[case]
    daemon, symbols = recorded.daemon, recorded.daemon.store / "symbols"
    expected = list(filter(is_wanted, recorded.samples))
    assert 0 < len(expected) < len(recorded.samples) or case == "two pids"

    snapshot = daemon.snapshot("--all", *flags)
    assert perf_script(snapshot, symbols=symbols) == expected
    daemon.perfctl("verify", "-i", snapshot)
    stacks = folded(daemon.perfctl, "--all", *flags)
    assert sum(stacks.values()) == len(expected)
    assert folded(daemon.perfctl, "-i", snapshot) == stacks


def test_a_filtered_snapshot_holds_nothing_about_other_processes(recorded):
    daemon = recorded.daemon
    assert OTHER.encode() in daemon.snapshot("--all", "--uncompressed").read_bytes()
    snapshot = daemon.snapshot("--all", "--uncompressed", "--comm", WANTED)
    assert WANTED.encode() in snapshot.read_bytes()
    assert OTHER.encode() not in snapshot.read_bytes()
    assert assert_readable(snapshot, symbols=daemon.store / "symbols") > 0


def test_a_filtered_snapshot_beside_the_store_adds_nothing(recorded):
    daemon = recorded.daemon
    snapshot = daemon.snapshot("--all", "--pid", recorded.pid)
    both = daemon.perfctl.json("report", "-i", snapshot, "-i", daemon.store)
    assert both["samples"] == len(recorded.samples)


def test_no_match_is_a_failure_and_writes_nothing(recorded):
    perfctl = recorded.daemon.perfctl
    flags = ["--all", "--pid", recorded.pid, "--comm", OTHER]
    assert OTHER in perfctl.error("report", *flags)
    assert OTHER in perfctl.error("snapshot", *flags, "-o", "nothing.data")
    assert not (recorded.daemon.folder / "nothing.data").exists()


def test_a_filter_on_what_was_not_recorded_says_so(perfctl, scratch):
    small_recording().save(scratch / "in.data")
    assert "--all-cgroups" in perfctl.error("report", "-i", "in.data", "--unit", "redis")


def test_an_uncompressed_snapshot_without_its_footer_is_still_read(recorded, perfctl, scratch):
    daemon = recorded.daemon
    data = daemon.snapshot("--all", "--uncompressed").read_bytes()
    (scratch / "cut.data").write_bytes(data[:-1])
    assert "cut short" in perfctl("report", "-i", "cut.data").stderr
    for command in (["report"], ["report", "-i", daemon.store], ["convert", "-o", "out.data"]):
        assert perfctl.json(*command, "-i", "cut.data")["samples"] == len(recorded.samples)


def test_a_bundle_in_a_folder_is_read(recorded, perfctl, scratch):
    recorded.daemon.perfctl("snapshot", "--all", "--bundle", "-o", scratch / "host.tar.zst")
    assert perfctl.json("report", "-i", ".")["samples"] == len(recorded.samples)


def test_a_file_gets_its_symbols_from_the_store_of_the_running_daemon(recorded, perfctl, scratch):
    daemon = recorded.daemon
    daemon.perfctl("snapshot", "--all", "--pid", recorded.other_pid, "-o", scratch / "in.data")
    (daemon.folder.parent / OTHER).unlink()
    report = ["report", "-i", "in.data", "--socket", daemon.socket]
    environment = {"PERFCOMP_STORE": None, "HOME": scratch}
    assert "busy_inner" not in perfctl(*report, env=environment).stdout
    with daemon.start():
        assert "busy_inner" in perfctl(*report, env=environment).stdout
