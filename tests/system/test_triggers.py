"""Incidents, from perfctl and from thresholds."""

import os
import shutil
import time
from pathlib import Path

import pytest

from support.needs import need_namespaces
from support.perf import assert_readable, perf_script
from support.programs import PERFCOMPD, run
from support.shipper import report, services
from support.waiting import wait_for
from support.workloads import workload


def incidents(daemon):
    return daemon.perfctl.json("list")["incidents"]


def samples_of(path, pid):
    return [sample.time_ns for sample in perf_script(path, pid=pid)]


@pytest.fixture
def recorder(new_daemon):
    """Starts a daemon that records one cgroup, in which its `burn` spins and returns the pid."""
    daemon = new_daemon()
    with services(daemon.folder, "web.service") as (cgroup, prefixes):

        def burn(seconds=0.1, program="busy"):
            command = ["sh", "-c", 'echo $$; exec "$@"', "-", workload(program), seconds]
            return int(run(*prefixes["web.service"], *command).stdout)

        def start(config="", session="flush-interval = 1h"):
            daemon.start(f"[session default]\nfrequency=999\ncgroup={cgroup}\n{session}\n{config}")
            daemon.burn, daemon.in_cgroup = burn, prefixes["web.service"]
            return daemon

        yield start


@pytest.mark.threads
def test_an_incident_holds_the_time_before_and_after(recorder):
    daemon, reason = recorder(), 'slow "checkout"\n\x1b[31m é'
    before = daemon.burn()
    fired = daemon.perfctl.json("trigger", "--reason", reason, "--after", "1s")
    path = Path(fired["path"])
    after = daemon.burn()
    wait_for(path.exists, "the incident")
    (listed,) = incidents(daemon)
    assert (listed["path"], listed["reason"]) == (str(path), reason)
    assert abs(listed["end_us"] - fired["end_us"]) < 1000
    assert fired["end_us"] - fired["start_us"] == 301_000_000
    assert "\x1b" not in daemon.log() + daemon.perfctl("list").stdout

    assert_readable(path)
    whole = daemon.snapshot("--until", f"@{fired['end_us'] / 1e6}")
    assert samples_of(path, before) == samples_of(whole, before) != []
    assert samples_of(path, after) == samples_of(whole, after)


def test_a_cool_down_stops_a_storm_even_over_a_restart(recorder):
    daemon = recorder("[trigger deploy]\non = manual\nafter = 0\ncool-down = 1h\n")
    first = daemon.perfctl.json("trigger", "deploy", "--wait")
    assert first["changed"] and "-deploy-" in first["path"]
    for _ in range(20):
        assert daemon.call("Trigger", name="deploy")["parameters"] == first | {"changed": False}
    daemon.stop()
    daemon.start()
    again = daemon.perfctl("trigger", "deploy")
    assert again.stdout == first["path"] + "\n" and "cool-down" in again.stderr
    assert daemon.perfctl.json("trigger", "--after", 0, "--wait")["changed"]
    assert len(incidents(daemon)) == 2


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_pending_incident_survives_a_restart(recorder, end):
    daemon = recorder()
    pid = daemon.burn()
    # With a flush interval of an hour, only the trigger can have put these samples on disk.
    path = Path(daemon.perfctl("trigger", "--after", "1s", "--reason", "why").stdout.strip())
    getattr(daemon, end)()
    daemon.start()
    wait_for(path.exists, "the incident")
    assert len(samples_of(path, pid)) > 50
    assert [incident["reason"] for incident in incidents(daemon)] == ["why"]


def test_an_incident_outlives_retention(recorder):
    daemon = recorder(session="keep-time = 1s\nrotate-interval = 1s\nflush-interval = 100ms")
    wait_for(lambda: daemon.burn() and daemon.session()["samples"], "samples")
    pid = daemon.burn()
    held = daemon.perfctl.json("list")["segments"][-1]["path"].replace(".open", ".perf.data")
    path = daemon.perfctl("trigger", "--after", "2s", "--wait").stdout.strip()
    wait_for(lambda: not os.path.exists(held), "the segment to expire")
    rows = report(path, "--pid", pid, "--symbol-dir", daemon.store / "symbols")["rows"]
    assert rows[0]["name"] == "busy_inner"


SMALL_QUOTA = "[daemon]\nincident-keep-size = 64K\n"


def test_incidents_keep_to_their_quota(recorder):
    daemon = recorder(f"{SMALL_QUOTA}[trigger now]\non = manual\nafter = 0\ncool-down = 0\n")
    daemon.burn(0.3, "wander")
    paths, sizes = [], []
    while sum(sizes) < 96 * 1024:
        paths.append(Path(daemon.perfctl("trigger", "now", "--wait").stdout.strip()))
        sizes.append(paths[-1].stat().st_size)
        if len(paths) == 1:
            foreign = shutil.copy(paths[0], paths[0].with_name("mine.perf.data"))
    fitting = [sum(sizes[i:]) <= 64 * 1024 for i in range(len(sizes))]
    assert [path.exists() for path in paths] == fitting
    wait_for(
        lambda: (
            [
                (trim["limit"], trim["files"])
                for trim in daemon.perfctl.json("list")["deleted_early"]
            ]
            == [("incident-keep-size", fitting.count(False))]
        ),
        "the list to tell what went",
    )
    wait_for(lambda: "went before incident-keep-time" in daemon.log(), "the log to tell")

    daemon.config.write_text(daemon.config.read_text().replace("size = 64K", "time = 1s"))
    daemon.perfctl("reload")
    wait_for(
        lambda: [path for path in foreign.parent.rglob("*") if not path.is_dir()] == [foreign],
        "the incidents and their waits to expire",
    )


def test_an_incident_larger_than_the_quota_keeps_its_end(recorder):
    daemon = recorder(SMALL_QUOTA, "frequency = 5000")
    while daemon.burn(0.3, "wander") and daemon.snapshot().stat().st_size < 80 * 1024:
        pass
    fired = daemon.perfctl.json("trigger", "--after", 0, "--wait")
    (incident,) = incidents(daemon)
    assert Path(incident["path"]).stat().st_size <= 64 * 1024
    assert abs(incident["end_us"] - fired["end_us"]) < 1000
    wait_for(lambda: "raise incident-keep-size" in daemon.log(), "the warning")


def test_wait_returns_when_the_store_is_in_another_mount_namespace(new_daemon):
    need_namespaces()
    daemon = new_daemon()
    daemon.store.mkdir()
    mount = 'mount -t tmpfs -o size=256m tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", mount, daemon.store]
    daemon.start("[daemon]\nkeep-free = 1M\n", prefix=prefix)
    daemon.perfctl("start", "--pid", daemon.pid)

    result = daemon.perfctl("trigger", "--after", "200ms", "--wait")

    path = result.stdout.strip()
    assert not os.path.exists(path) and "not to be seen here" in result.stderr
    assert os.path.getsize(f"/proc/{daemon.pid}/root{path}") > 0


def test_wait_fails_when_the_incident_cannot_be_saved(recorder):
    daemon = recorder()
    fired = daemon.perfctl.json("trigger", "--after", "2s")
    assert daemon.perfctl.json("status")["unsaved_incidents"] == [
        {"path": fired["path"], "pending": True}
    ]
    daemon.kill()
    shutil.rmtree(daemon.store / "sessions")
    wait_for(lambda: time.time() > fired["end_us"] / 1e6 + 1, "the incident's window to pass")
    daemon.start()

    # During the cool-down, this waits for the same incident.
    assert "was not written" in daemon.perfctl.error("trigger", "--wait")
    daemon.stop()
    daemon.start()
    assert daemon.perfctl.json("status")["unsaved_incidents"] == [
        {"path": fired["path"], "pending": False}
    ]


def test_pressure_counts_from_when_it_began(new_daemon, scratch):
    """The daemon sees a /proc/pressure of the test's own, since no test may starve the machine."""
    need_namespaces()
    folder = scratch / "pressure"
    folder.mkdir()
    stalled = {"memory": 0, "io": 0}

    def stall(source):
        stalled[source] += 10**7
        (folder / "new").write_text(f"some avg10=0.00 total={stalled[source]}\n")
        (folder / "new").rename(folder / source)

    stall("memory")
    stall("io")
    rules = "".join(
        f"[trigger {name}]\non = {name}-pressure\nabove = 10%\nfor = 1s\nbefore = 1s\nafter = 0\n"
        for name in ("cpu", "memory", "io")
    )
    script = 'mount --bind "$0" /proc/pressure && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, folder]
    daemon = new_daemon().start(rules, prefix=prefix)
    daemon.perfctl("start", "--pid", daemon.pid)
    wait_for(lambda: "boot the kernel with psi=1" in daemon.log(), "a word on the missing file")
    deadline = time.monotonic() + 120
    while "fired" not in daemon.log() and time.monotonic() < deadline:
        stall("io")
        time.sleep(0.01)
    (incident,) = wait_for(lambda: incidents(daemon), "the incident")
    assert incident["reason"].startswith("io-pressure above 10% for 1s")
    # A repeat during the cool-down tells the window, which is `before` and `for` together.
    window = daemon.perfctl.json("trigger", "io")
    assert not window["changed"] and window["end_us"] - window["start_us"] > 2_000_000
    assert daemon.log().count("cannot fire") == 1


@pytest.mark.parametrize("source", ["cpu-use", "cpu-pressure"])
def test_a_spike_is_saved_from_its_beginning(recorder, spawn, source):
    """Other tests may load the machine too, so the trigger is set only once the spike has begun."""
    daemon, busy = recorder(), workload("busy")
    spikes = [spawn(*daemon.in_cgroup, busy) for _ in range(2 * os.cpu_count())]
    rule = f"[trigger spike]\non = {source}\nabove = 30%\nfor = 400ms\nafter = 0\nbefore = 1m\n"
    daemon.config.write_text(daemon.config.read_text() + rule)
    daemon.perfctl("reload")
    (incident,) = wait_for(lambda: incidents(daemon), "an incident")
    for spike in spikes:
        spike.kill()
    assert incident["reason"].startswith(f"{source} above 30% for 400ms")
    saved = samples_of(incident["path"], spikes[0].pid)
    assert saved and saved == samples_of(daemon.snapshot(), spikes[0].pid)[: len(saved)]


def test_bad_requests_are_refused(daemon):
    assert "perfctl start default" in daemon.perfctl.error("trigger")
    daemon.perfctl("start", "--pid", daemon.pid)
    assert "shorten" in daemon.perfctl.error("trigger", "--reason", "x" * 2000, status=2)
    assert "after" in daemon.perfctl.error("trigger", "--after", "2h", status=2)
    assert "does not own" in daemon.perfctl.error("trigger", "--store", daemon.folder, status=2)
    assert "error" in daemon.call("Trigger", before_us=-1)
    assert incidents(daemon) == []


def test_pending_incidents_are_bounded(recorder):
    daemon = recorder("[trigger now]\non = manual\nafter = 1h\ncool-down = 0\n")
    for _ in range(16):
        assert daemon.call("Trigger", name="now")["parameters"]["changed"]
    assert "16 incidents are waiting" in daemon.perfctl.error("trigger", "now")


@pytest.mark.threads
def test_a_record_that_cannot_be_written_is_reported_and_tried_again(recorder):
    daemon = recorder()
    record = daemon.store / "triggers.json"
    record.mkdir()
    assert "not on record" in daemon.perfctl.error("trigger", "--after", "1h", "--reason", "why")
    record.rmdir()
    wait_for(record.exists, "another try")
    assert '"why"' in record.read_text()
    assert daemon.log().count("would not survive") == 1


def test_a_damaged_record_does_not_stop_the_daemon(recorder):
    daemon = recorder()
    daemon.stop()
    (daemon.store / "triggers.json").write_text('{"incidents": [{"na')
    daemon.start()
    assert "triggers.json" in daemon.log()
    assert daemon.perfctl.json("trigger", "--after", 0, "--wait")["changed"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[trigger]\non = manual", "has no name"),
        ("[trigger a/b]\non = manual", "named as sessions are"),
        ("[trigger a]\nabove = 5%", "has no 'on'"),
        ("[trigger a]\non = cpu", "cpu-use, cpu-pressure"),
        ("[trigger a]\non = cpu-use", "no threshold"),
        ("[trigger a]\non = cpu-use\nabove = 0.8", "write it as 80%"),
        ("[trigger a]\non = cpu-use\nabove = nan%", "write it as 80%"),
        ("[trigger a]\non = manual\nabove = 5%", "remove 'above'"),
        ("[trigger a]\non = manual\nafter = 2h", "out of range"),
        ("[trigger a]\non = manual\ncooldown = 1m", "did you mean cool-down"),
    ],
)
def test_bad_rules_are_refused(scratch, text, words):
    (scratch / "bad.conf").write_text(text)
    result = run(PERFCOMPD, "--check-config", "--config", scratch / "bad.conf", status=2)
    (line,) = result.stderr.splitlines()
    assert words in line and "bad.conf:" in line
