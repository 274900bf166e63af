"""The shipped unit under a real systemd, on the host's kernel."""

import json
import re
from pathlib import Path

import pytest

from support.perf import assert_readable
from support.waiting import wait_for
from support.workloads import workload


@pytest.fixture
def recording(container):
    container.run("systemctl start perfcompd; perfctl start --flush-interval 1s")
    return container


def test_four_commands_give_a_profile(container):
    busy = container.put(workload("busy"))

    report = container.run(f"""
        systemctl start perfcompd
        perfctl start --level 5 >&2
        {busy} 1
        dd if=/dev/urandom of=/dev/null bs=1M count=200 status=none
        perfctl snapshot >&2
        perf report --header 2>warnings
    """).stdout

    assert (container.share / "warnings").read_text() == ""
    assert re.search(r"compressed : Zstd, level = 5\b", report)
    for function in ("busy_inner", "busy_outer", "main", "__libc_start_main"):
        assert re.search(rf"% +busy +\S+ +\[\.\] {function}\b", report), function
    assert re.search(r"% +dd +\[kernel\.kallsyms\] +\[k\] vfs_read\b", report)
    assert assert_readable(container.share / "perf.data") >= 50


def totals(guest, comm):
    rows = guest.json(f"perfctl report --all --comm {comm} --json")["rows"]
    return {row["name"]: row["total"] for row in rows}


def test_a_program_that_has_ended_does_not_block_an_unmount(recording):
    """The mounts propagate into the unit's namespace, where the daemon could not clone them."""
    unmounter, busy = (recording.put(workload(name)) for name in ("unmounter", "busy"))
    seconds = "0.5" + " 0 0.002 0.01 0.03" * 25

    refusals = recording.run(f"mkdir /srv/m; {unmounter} tmpfs /srv/m {busy} {seconds}").stdout

    assert int(refusals) <= 1
    assert totals(recording, "program")["busy_inner"] > 30


def test_moved_code_of_another_user_is_named(recording):
    program = recording.put(workload("moved_text", "-fno-toplevel-reorder"))

    recording.run(f"{program} mmap same 0.5", user="nobody")

    assert totals(recording, "moved_text")["moved_inner"] > 30


def test_systemd_shows_what_is_recording(recording):
    assert recording.unit_property("Type") == "notify"
    wait_for(lambda: "default" in recording.unit_property("StatusText"), "the status line")
    recording.run("perfctl status --check")

    recording.run("perfctl stop; systemctl stop perfcompd")

    assert recording.unit_property("Result") == "success"


def test_a_renamed_host_has_its_new_name_from_the_next_segment_on(recording):
    recording.run("hostname renamed; perfctl rotate; perfctl rotate")

    segments = recording.json("perfctl list --json")["segments"]
    headers = [recording.run(f"perf report -f --header-only -i {s['path']}") for s in segments[:2]]
    assert ["hostname : renamed" in header.stdout for header in headers] == [False, True]


def test_the_journal_has_priorities_and_callers(recording):
    lines = recording.run("journalctl --sync; journalctl -u perfcompd -o json").stdout.splitlines()
    entries = [entry for entry in map(json.loads, lines) if entry.get("_COMM") == "perfcompd"]

    def priority_of(pattern):
        return {entry["PRIORITY"] for entry in entries if re.search(pattern, entry["MESSAGE"])}

    assert priority_of("(?i)pid namespace") == {"4"}
    assert priority_of(r"uid 0\b") in ({"5"}, {"6"})


def test_the_daemon_has_few_privileges(recording):
    status = recording.daemon_status()

    assert status["Uid"].split() == recording.run("id -u perfcomp").stdout.split() * 4
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    wanted = {"perfmon", "bpf", "ipc_lock", "syslog", "sys_ptrace", "dac_read_search"}
    wanted.add("checkpoint_restore")
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        wanted.add("sys_admin")
    assert recording.daemon_capabilities() == wanted
    assert recording.unit_property("RestrictAddressFamilies") == "AF_UNIX"


def test_systemd_finds_no_fault_with_the_units(container):
    verified = container.run("""
        units=$(systemctl list-unit-files --no-legend 'perfcomp*' | awk '!/@/ { print $1 }')
        systemd-analyze verify --man=no $units
    """)
    assert verified.stdout + verified.stderr == ""

    security = container.run("systemd-analyze security perfcompd").stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", security)[1]) <= 3.0


def test_members_may_read_and_strangers_may_not(recording):
    recording.run("useradd -m -G perfcomp member; useradd -m stranger; perfctl rotate")

    recording.run("cd; perfctl status; perfctl snapshot; perfctl verify", user="member")
    for command in ("stop", "start other", "rotate", "reload", "remove default"):
        refusal = recording.run(f"perfctl {command}", user="member", status=1)
        assert "admin-group" in refusal.stderr
    recording.run("rm /var/lib/perfcomp/sessions/default/*.perf.data", user="member", status=1)
    for command in ("status", "list", "snapshot"):
        refusal = recording.run(f"cd; perfctl {command}", user="stranger", status=1)
        assert re.search(r"group '?perfcomp", refusal.stderr), refusal.stderr

    assert recording.session()["state"] == "running"


@pytest.mark.parametrize(
    "interruption", ["systemctl restart perfcompd", "systemctl kill -s KILL perfcompd"]
)
def test_the_session_resumes_and_the_gap_is_on_record(recording, interruption):
    recording.run(f"{recording.put(workload('busy'))} 0.3; perfctl snapshot")
    stored, pid = recording.session()["samples"], recording.unit_property("MainPID")

    recording.run(interruption)

    recording.wait_for_new_daemon(pid)
    recording.run("perfctl rotate; perfctl verify")
    listing = recording.json("perfctl list --json")
    assert listing["segments"][0]["samples"] >= stored > 0
    assert "daemon-down" in [gap["cause"] for gap in listing["gaps"]]


def test_reload_starts_a_configured_session_and_refuses_a_bad_file(recording):
    drop_in = "$(find /etc /usr/local/etc -name perfcompd.conf).d"
    recording.run(f"""
        mkdir -p {drop_in}
        printf '[session fast]\\nfrequency = 199\\n' >{drop_in}/fast.conf
        systemctl reload perfcompd
    """)
    recording.wait_until("perfctl status fast --check")

    recording.run(f"echo 'level = 23' >>{drop_in}/fast.conf")
    recording.run("systemctl reload perfcompd", status=None)

    wait_for(lambda: "fast.conf:3" in recording.journal(), "the complaint")
    assert recording.session("fast")["settings"]["frequency"] == 199
    recording.run("perfctl status --check")


@pytest.mark.parametrize("thread", ["ring/0", "writer"])
def test_the_watchdog_replaces_a_daemon_with_a_stuck_thread(container, thread):
    hold = container.put(workload("hold_thread"))
    container.override_unit("WatchdogSec=3s")
    container.run("systemctl restart perfcompd; perfctl start --flush-interval 500ms")
    pid = container.unit_property("MainPID")

    tid = f"$(grep -lx '{thread}' /proc/{pid}/task/*/comm | cut -d/ -f5)"
    container.run(f"timeout 60 {hold} {tid}")

    container.wait_for_new_daemon(pid)
    assert "Watchdog timeout" in container.journal()
