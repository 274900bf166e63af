"""Starting, stopping and removing sessions, and bringing them back."""

import itertools
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.control import Client, message, proc_status, states
from support.needs import need_sampling
from support.programs import PERFCOMPD, run
from support.waiting import wait_for
from support.workloads import workload

FP = ("--stacks", "fp")


def edit_saved(daemon, name, **changes):
    path = daemon.store / "state" / f"{name}.json"
    saved = json.loads(path.read_text())
    path.write_text(
        json.dumps(saved | {key: change(saved[key]) for key, change in changes.items()})
    )


def files_of(daemon):
    """What the store holds of sessions, whatever their segments are called."""
    return {
        p.relative_to(daemon.store)
        for d in ("sessions", "state")
        for p in daemon.store.glob(f"{d}/*")
    }


@pytest.mark.threads
def test_repeating_a_command_changes_nothing(daemon):
    for command in (
        ["start", "a", *FP],
        ["stop", "a"],
        ["start", "a"],
        ["stop", "a"],
        ["remove", "a"],
    ):
        assert daemon.perfctl.json(*command)["changed"] is True, command
        assert daemon.perfctl.json(*command)["changed"] is False, command
        assert " a" in daemon.perfctl(*command).stdout

    assert (states(daemon), files_of(daemon)) == ({}, set())


def test_stop_and_rotate_return_once_the_segment_is_sealed(daemon):
    daemon.perfctl("start", *FP)

    daemon.perfctl("rotate")
    assert len(daemon.segments()) == 1
    assert "perfctl stop default" in daemon.perfctl.error("remove", "default")
    daemon.perfctl("stop")
    assert len(daemon.segments()) == 2
    assert not list(daemon.store.glob("sessions/default/*.open"))
    assert "not running" in daemon.perfctl.error("rotate")
    assert "did you mean 'default'?" in daemon.perfctl.error("rotate", "defualt")


def test_commands_aimed_at_a_copy_spare_the_real_store(daemon, scratch):
    daemon.perfctl("start", *FP)
    daemon.perfctl("stop")
    copy = shutil.copytree(daemon.store / "sessions", scratch / "copy/sessions").parent

    for command in ("start", "stop", "rotate", "remove"):
        assert "does not own" in daemon.perfctl.error(command, "default", "--store", copy, status=2)
    assert len(daemon.segments()) == 1


def test_other_settings_need_replace_and_are_then_remembered(daemon):
    daemon.perfctl("start", *FP)

    line = daemon.perfctl.error("start", *FP, "--level", "5")
    assert "(level 3 -> 5)" in line
    assert "second session" in line
    assert daemon.segments() == []

    assert daemon.perfctl.json("start", *FP, "--level", "5", "--replace")["changed"]
    assert len(daemon.segments()) == 1
    daemon.perfctl("stop")
    settings = daemon.perfctl.json("start")["session"]["settings"]
    assert (settings["level"], settings["stacks"]) == (5, "fp")


def test_settings_that_this_machine_refuses_leave_everything_as_it_was(daemon):
    daemon.perfctl("start", *FP)
    daemon.call("Snapshot")
    before = files_of(daemon)
    limit = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    cases = [
        (["-F", str(limit + 1)], 2, "perf_event_max_sample_rate"),
        (["--cpus", "4000"], 2, "4000"),
        (["--pid", "4194304"], None, "4194304"),
        (["--cgroup", "/no/such/cgroup"], None, "/no/such/cgroup"),
    ]
    if not list(Path("/sys/bus/event_source/devices").glob("cpu*")):
        cases.append((["-e", "cycles"], 1, "cpu-clock"))

    for settings, status, says in cases:
        for target in (["other"], ["--replace"]):
            result = daemon.perfctl("start", *target, *settings, status=status)
            (line,) = result.stderr.splitlines()
            assert result.returncode != 0
            assert says in line

    assert states(daemon) == {"default": "running"}
    assert (files_of(daemon), daemon.segments()) == (before, [])


def test_a_start_that_fails_at_any_step_leaves_nothing_behind(daemon):
    def holdings():
        return [sorted(os.listdir(f"/proc/{daemon.pid}/{kind}")) for kind in ("fd", "task")]

    settings = {"stacks": "fp", "cpus": str(min(os.sched_getaffinity(0)))}
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Client(daemon) as client:
        client.call("Status")
        before = holdings()
        for descriptors in itertools.count(len(before[0])):
            resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (descriptors, limits[1]))
            reply = client.call("Start", settings=settings)
            if "error" not in reply:
                break
            assert "cannot start session" in reply["parameters"]["message"]
            assert client.call("Status")["parameters"]["sessions"] == []
            assert files_of(daemon) == set()
            wait_for(
                lambda: all(
                    set(now) <= set(then) for now, then in zip(holdings(), before, strict=True)
                ),
                timeout=10,
            )
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (limits[1], limits[1]))

    assert descriptors > len(before[0]) + 2


def test_eight_sessions_run_at_once_each_with_its_own_settings(daemon):
    def start(level):
        return daemon.perfctl("start", f"s{level}", *FP, "-z", level, status=None)

    with ThreadPoolExecutor(9) as pool:
        (refused,) = (result for result in pool.map(start, range(9)) if result.returncode)

    assert "8 sessions are running" in refused.stderr
    sessions = daemon.perfctl.json("status")["sessions"]
    assert [s["state"] for s in sessions] == ["running"] * 8
    assert all(s["name"] == f"s{s['settings']['level']}" for s in sessions)


@pytest.mark.threads
def test_racing_commands_leave_a_session_in_a_known_state(daemon):
    def meddle(level):
        for _ in range(3):
            settings = {"stacks": "none", "level": level}
            assert "error" not in daemon.call("Start", settings=settings, replace=True)
            for method in ("Rotate", "Snapshot", "Stop", "Remove"):
                error = daemon.call(method).get("error", "").split(".")[-1]
                assert error in ("", "Conflict", "NoSuchSession")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(meddle, range(3)))

    daemon.perfctl("remove", "default")
    assert (states(daemon), files_of(daemon)) == ({}, set())


def test_wait_returns_once_the_duration_has_ended_and_is_sealed(daemon):
    assert "--duration" in daemon.perfctl.error("start", "--wait", status=2)

    began = time.monotonic()
    session = daemon.perfctl.json("start", *FP, "--duration", "200ms", "--wait")["session"]

    assert session["state"] == "stopped"
    assert "duration" in session["reason"]
    assert time.monotonic() - began >= 0.2
    assert len(daemon.segments()) == 1


def test_status_tells_people_and_monitors(daemon):
    assert "perfctl start" in daemon.perfctl.error("status", "--check")
    daemon.perfctl("start", "-F", "499", "--level", "5")
    run(workload("busy"), "0.2")
    daemon.perfctl("rotate")

    assert daemon.perfctl("status", "--check").stdout == "Recording: default\n"
    doctor = daemon.perfctl.json("doctor")
    assert doctor["ok"]
    assert "default" in next(c for c in doctor["checks"] if c["name"] == "sessions")["message"]
    daemon.perfctl("stop")

    status = daemon.perfctl.json("status")
    (session,) = status["sessions"]
    assert (status["pid"], status["store"]) == (daemon.pid, str(daemon.store))
    assert min(status["cpu_us"], status["memory_bytes"]) > 0
    assert session["samples"] >= 50
    assert session["bytes_transferred"] > session["bytes_compressed"] > 0
    assert session["bytes_stored"] == sum(path.stat().st_size for path in daemon.segments())
    text = daemon.perfctl("status").stdout
    for part in (
        "default: stopped",
        "at 499 Hz",
        "level 5",
        f"{session['samples']:,} at",
        "in 2 segments",
    ):
        assert part in text
    daemon.perfctl("status", "--check", status=1)


def test_status_and_doctor_warn_of_a_history_that_falls_short(daemon, spawn):
    spawn(workload("busy"), "60")
    daemon.perfctl(
        "start", *FP, "--keep-size", "1M", "--flush-interval", "100ms", "--rotate-interval", "200ms"
    )

    wait_for(lambda: daemon.session()["falls_short"], "an estimate of the reach")

    assert "short of keep-time, 7d; raise keep-size" in daemon.perfctl("status").stderr
    assert "short of keep-time" in daemon.perfctl("doctor").stdout


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_sessions_come_back_until_they_are_stopped(daemon, end):
    daemon.perfctl("start", "stopped", *FP, "--level", "7")
    daemon.perfctl("stop", "stopped")
    before = daemon.perfctl.json("start", *FP, "-F", "49", "--duration", "1h")["session"]

    getattr(daemon, end)()
    edit_saved(daemon, "default", began_boot_ns=lambda ns: ns - 600 * 10**9)
    daemon.start()

    assert states(daemon) == {"default": "running", "stopped": "stopped"}
    after = daemon.session()
    assert after["settings"] == before["settings"]
    assert (before["deadline_us"] - after["deadline_us"]) / 1e6 == pytest.approx(600, abs=10)
    assert daemon.perfctl.json("start", "stopped")["session"]["settings"]["level"] == 7


def test_what_ended_while_the_daemon_was_down_stays_ended(daemon, spawn):
    gone, alive = spawn("sleep", "600"), spawn("sleep", "600")
    daemon.perfctl("start", "gone", *FP, "--pid", gone.pid)
    for name in ("alive", "namesake", "rebooted"):
        daemon.perfctl("start", name, *FP, "--pid", alive.pid)
    daemon.perfctl("start", "timed", *FP, "--duration", "1h")
    daemon.stop()
    gone.kill()
    gone.wait()
    edit_saved(daemon, "namesake", process_ticks=lambda ticks: ticks - 1)
    edit_saved(daemon, "rebooted", boot_id=lambda _: "11" * 16)
    edit_saved(daemon, "timed", began_boot_ns=lambda ns: ns - 3601 * 10**9)

    daemon.start()

    reasons = {
        s["name"]: (s["state"], s["reason"]) for s in daemon.perfctl.json("status")["sessions"]
    }
    assert reasons == {
        "alive": ("running", ""),
        "timed": ("stopped", "its duration has ended"),
    } | dict.fromkeys(["gone", "namesake", "rebooted"], ("stopped", "its process has ended"))


def test_a_session_that_cannot_resume_says_why_and_stops_no_other(daemon):
    for name in ("good", "torn", "newer", "fast"):
        daemon.perfctl("start", name, *FP, "-F", 999 if name == "fast" else 99)
    daemon.stop()
    (daemon.store / "state/torn.json").write_text('{"format":1,"rec')
    edit_saved(daemon, "newer", format=lambda _: 2)
    newer = (daemon.store / "state/newer.json").read_text()

    daemon.start("[daemon]\nmax-frequency = 500\n")

    assert states(daemon) == {"good": "running"} | dict.fromkeys(
        ["torn", "newer", "fast"], "failed"
    )
    assert "torn.json" in daemon.session("torn")["reason"]
    assert "newer perfcomp" in daemon.session("newer")["reason"]
    assert "max-frequency" in daemon.perfctl("status", "fast").stdout
    assert "'fast' has failed" in daemon.perfctl.error("status", "--check")
    daemon.perfctl("status", "good", "--check")
    daemon.perfctl("doctor", status=1)

    daemon.config.write_text("")
    daemon.perfctl("reload")
    wait_for(lambda: states(daemon)["fast"] == "running", "another try")
    daemon.perfctl("start", "torn", *FP)
    daemon.stop()
    assert (daemon.store / "state/newer.json").read_text() == newer
    assert daemon.log().count("cannot start session fast") == 1


def test_a_session_comes_back_although_the_store_was_deleted(daemon):
    daemon.perfctl("start", *FP)
    daemon.call("Snapshot")

    shutil.rmtree(daemon.store, ignore_errors=True)
    daemon.stop()

    assert states(daemon.start()) == {"default": "running"}


def test_a_change_that_cannot_be_saved_is_reported(daemon):
    (daemon.store / "state").write_text("in the way")

    daemon.perfctl("start", *FP)

    wait_for(lambda: "a restart would forget" in daemon.perfctl("status").stderr)
    (daemon.store / "state").unlink()
    daemon.stop()
    assert states(daemon.start()) == {"default": "running"}


def test_replies_do_not_wait_for_the_threads_that_write(daemon, spawn):
    daemon.perfctl("start", *FP, "--flush-interval", "1h")
    wait_for(lambda: list(daemon.store.glob("sessions/default/*.open")))
    tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
    threads = {proc_status(daemon.pid, task.name)["Name"]: task.name for task in tasks}
    held = [threads[name] for name in ("writer", "disk", "slow-calls")]
    wait_for(lambda: all(proc_status(daemon.pid, t)["State"].startswith("S") for t in held))
    holders = [spawn(workload("hold_thread"), thread) for thread in held]
    wait_for(lambda: all(proc_status(daemon.pid, t)["State"].startswith("t") for t in held))

    with Client(daemon) as rotating:
        rotating.sendall(message("Rotate"))
        assert daemon.perfctl.json("start", "other", *FP)["changed"]
        assert states(daemon) == {"default": "running", "other": "running"}
        assert daemon.segments() == []

        for holder in holders:
            holder.kill()
        assert rotating.reply()["parameters"]["changed"]
    assert len(daemon.segments()) == 1


def test_a_second_daemon_is_refused_and_leaves_nothing(daemon, scratch):
    daemon.perfctl("start", *FP)
    second = scratch / "second"
    second.mkdir()

    def refusal(address, store):
        paths = ["--config", daemon.config, "--socket", address, "--store", store]
        (line,) = run(PERFCOMPD, *paths, status=1).stderr.splitlines()
        return line

    assert "already listening" in refusal(daemon.socket, second / "store")
    assert str(daemon.store) in refusal(second / "control.sock", daemon.store)
    assert "not a socket" in refusal(daemon.config, second / "store")
    assert list(second.iterdir()) == []
    assert states(daemon) == {"default": "running"}


def test_a_socket_that_outlives_its_daemon_is_taken_over(new_daemon, spawn):
    daemon = new_daemon()
    listen = "import socket, sys; socket.socket(fileno=int(sys.argv[1])).listen()"
    with socket.socket(socket.AF_UNIX) as inherited:
        inherited.bind(str(daemon.socket))
        run(sys.executable, "-c", listen, inherited.fileno(), pass_fds=[inherited.fileno()])
        daemon.config.write_text("")

        process = spawn(*daemon.command, stderr=subprocess.PIPE)

        assert b"is listening at" in process.stderr.readline()
        assert states(daemon) == {}


def test_the_daemon_runs_by_hand_in_any_folder(perfctl, scratch, spawn):
    need_sampling()
    paths = {"PERFCOMP_SOCKET": "run/control.sock", "PERFCOMP_STORE": "data"}
    process = spawn(PERFCOMPD, "--config", os.devnull, cwd=scratch, env=paths)
    elsewhere = {"PERFCOMP_SOCKET": scratch / "run/control.sock", "PERFCOMP_STORE": None}
    wait_for(lambda: perfctl("start", *FP, env=elsewhere, status=None).returncode == 0)

    perfctl("rotate", env=elsewhere)
    listing = perfctl.json("list", env=elsewhere, cwd="/")
    process.terminate()

    assert listing["segments"][0]["path"].startswith(f"{scratch}/data/sessions/default/")
    assert process.wait(60) == 0
    assert list((scratch / "run").iterdir()) == []


def test_the_control_loop_sleeps_while_nobody_calls(daemon):
    def wake_ups():
        return int(proc_status(daemon.pid)["voluntary_ctxt_switches"])

    daemon.perfctl("start", *FP, "--flush-interval", "1h")

    def slept_for_a_second():
        before = wake_ups()
        time.sleep(1.1)
        return wake_ups() == before

    wait_for(slept_for_a_second, timeout=20)


def test_the_cost_includes_children_that_still_run(new_daemon, scratch):
    """A child inherited from the shell stands in for a loader, whose cost is hard to foresee."""
    child = (
        "import time\n"
        "ballast = b'x' * 2**27\n"
        "while time.process_time() < 0.5: pass\n"
        "open('../ready', 'w').close()\n"
        "time.sleep(600)"
    )
    daemon = new_daemon().start(prefix=["sh", "-c", '/usr/bin/python3 -c "$0" & exec "$@"', child])
    wait_for((scratch / "ready").exists, "the child to do its work")
    status = daemon.perfctl.json("status")
    assert status["cpu_us"] >= 500_000
    assert status["memory_bytes"] > 2**27
