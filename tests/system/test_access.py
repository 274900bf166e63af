"""Who may do what, and which privileges the daemon keeps."""

import contextlib
import os
import stat
from pathlib import Path

import pytest

from support.control import ADMINS, READERS, STRANGERS, Client, proc_status, states, with_groups
from support.needs import need_namespaces
from support.programs import NOBODY

CAP_SYS_ADMIN, CAP_PERFMON = 21, 38
PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
SESSION = "[session default]\nstacks = fp\n"
CHANGES = ["start other", "stop", "rotate", "remove default", "reload", "trigger"]

READER = {"user": NOBODY, "groups": [READERS]}
ADMIN = {"user": ADMINS}
STRANGER = {"user": STRANGERS}


@pytest.fixture
def guarded(new_daemon):
    need_namespaces()
    daemon = new_daemon()
    return daemon.start(SESSION, prefix=with_groups(daemon.folder))


def allow_operators(daemon, allowed=True):
    daemon.config.write_text(SESSION + "[daemon]\nadmin-group = operators\n" * allowed)
    daemon.perfctl("reload")


def test_readers_can_read_and_change_nothing(guarded):
    guarded.perfctl("rotate")

    guarded.perfctl("status", "--check", **READER)
    assert guarded.perfctl.json("list", **READER)["segments"]
    assert guarded.perfctl("snapshot", "-o", "-", text=False, **READER).stdout[:8] == b"PERFILE2"
    for command in CHANGES:
        assert "admin-group" in guarded.perfctl.error(*command.split(), **READER)

    assert states(guarded) == {"default": "running"}
    assert len(guarded.segments()) == 1
    assert f"refused Stop to uid {NOBODY}" in guarded.log()
    for path in (guarded.store, *guarded.store.rglob("*")):
        with contextlib.suppress(FileNotFoundError):
            assert path.is_symlink() or not path.stat().st_mode & (stat.S_IWGRP | stat.S_IRWXO), (
                path
            )


def test_strangers_cannot_connect_whatever_the_mode_of_the_socket(guarded):
    assert stat.S_IMODE(guarded.socket.stat().st_mode) == 0o660
    for command in ("status", "stop", "list"):
        assert "group perfcomp" in guarded.perfctl.error(command, **STRANGER)

    allow_operators(guarded)

    assert f"uid {STRANGERS} may not use perfcompd" in guarded.perfctl.error("status", **STRANGER)
    for _ in range(30):
        with Client(guarded, user=STRANGERS) as client:
            assert client.reply()["error"] == "io.perfcomp.Daemon.PermissionDenied"
            assert client.reply() is None
    assert guarded.log().count("refused a connection") == 10


def test_the_admin_group_may_control_and_is_logged_until_it_is_taken_away(guarded):
    allow_operators(guarded)

    for command in ("start a --stacks fp", "rotate a", "stop a", "remove a", "reload"):
        guarded.perfctl(*command.split(), **ADMIN)

    actions = [
        line.split(") ")[1] for line in guarded.log().splitlines() if f"uid {ADMINS} " in line
    ]
    verbs = ["started", "rotated", "stopped", "removed"]
    assert actions == [f"{verb} session a" for verb in verbs] + ["asked for a reload"]
    with Client(guarded, user=ADMINS) as client:
        assert "error" not in client.call("Status")
        allow_operators(guarded, False)
        assert client.call("Stop")["error"] == "io.perfcomp.Daemon.PermissionDenied"


def test_a_reader_cannot_take_all_the_connections(guarded):
    guarded.perfctl("stop")

    with contextlib.ExitStack() as stack:
        for _ in range(32):
            assert "error" not in stack.enter_context(Client(guarded, user=READERS)).call(
                "Snapshot"
            )

        assert "limit of 32 connections" in guarded.perfctl.error("status", user=READERS)
        guarded.perfctl("status", **READER)
        guarded.perfctl("start")


def test_every_thread_gives_up_cap_sys_admin_unless_the_kernel_demands_it(daemon):
    daemon.perfctl("start")

    for thread in Path(f"/proc/{daemon.pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            permitted = int(proc_status(daemon.pid, thread.name)["CapPrm"], 16)
            assert bool(permitted >> CAP_SYS_ADMIN & 1) == (PARANOID > 2)
            assert permitted >> CAP_PERFMON & 1


def test_a_daemon_without_privileges_says_what_it_lacks(new_daemon):
    if PARANOID <= 0:
        pytest.skip("optional: this kernel lets anyone sample every CPU")
    daemon = new_daemon()
    os.chown(daemon.folder, NOBODY, NOBODY)
    daemon.start(user=NOBODY)
    needed = "CAP_SYS_ADMIN" if PARANOID > 2 else "CAP_PERFMON"

    assert needed in daemon.perfctl.error("start", user=NOBODY)

    assert states(daemon) == {}
    assert not list(daemon.store.glob("s[et]*/*"))
    assert f"demands {needed}" in daemon.perfctl("doctor", status=1).stdout
    assert "perfctl doctor" in daemon.log()
