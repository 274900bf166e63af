"""perfctl top, in a pipe and on a real pseudo-terminal."""

import contextlib
import os
import re
import select
import signal
import termios

import pytest

from support.programs import PERFCTL, running
from support.waiting import wait_for
from support.workloads import workload

LEAVE_SCREEN = "\x1b[?1049l"


class Terminal:
    def __init__(self, master, slave):
        self.master, self.slave = master, slave

    def wait_for(self, pattern):
        """Reads on until the pattern is seen, and returns the match."""
        seen = bytearray()

        def appears():
            while select.select([self.master], [], [], 0)[0]:
                seen.extend(os.read(self.master, 65536))
            return re.search(pattern, seen.decode(errors="replace"))

        return wait_for(appears, pattern)

    def echoes(self):
        return bool(termios.tcgetattr(self.slave)[3] & termios.ECHO)


@pytest.fixture
def terminal():
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (14, 100))
    yield Terminal(master, slave)
    os.close(master)
    os.close(slave)


@contextlib.contextmanager
def on(terminal, daemon, *args, **environment):
    env = daemon.perfctl.env | {"TERM": "xterm", "NO_COLOR": None, "COLUMNS": None} | environment
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.slave)
    with running(PERFCTL, *args, env=env, **streams) as process:
        yield process


def test_top_follows_the_load_and_obeys_keys(daemon, terminal, spawn):
    daemon.perfctl("start")
    with on(terminal, daemon, "top", "--comm", "for-top", "--interval", "200ms") as top:
        terminal.wait_for("No samples")
        assert not terminal.echoes()
        spawn(workload("busy", name="for-top"))
        seen = terminal.wait_for(r"(?s)busy_inner.*?\x1b\[J")
        frame = seen.string[: seen.end()].split("\x1b[H")[-1]
        assert frame.count("\n") < 14
        assert "\x1b[1m" in frame
        os.write(terminal.master, b"c")
        terminal.wait_for(r"COMM.*\n.*for-top")
        os.write(terminal.master, b" ")
        terminal.wait_for("PAUSED")
        os.write(terminal.master, b"q")
        terminal.wait_for(re.escape(LEAVE_SCREEN))
        assert top.wait(60) == 0
    assert terminal.echoes()

    with on(terminal, daemon, "top", "--comm", "for-top", "--count", 1) as top:
        terminal.wait_for(re.escape(LEAVE_SCREEN) + "(?s:.*)busy_inner")
        assert top.wait(60) == 0

    tables = daemon.perfctl("top", "--count", 2, "--interval", "100ms", "--comm", "for-top").stdout
    assert tables.count("busy_inner") == 2
    assert "\x1b" not in tables


def test_signals_and_failures_give_the_terminal_back(daemon, terminal):
    assert "perfctl start" in daemon.perfctl.error("top")
    daemon.perfctl("start")
    with on(terminal, daemon, "top", NO_COLOR="1") as top:
        assert not re.search(r"\x1b\[\d*m", terminal.wait_for("Gaps").string)
        top.send_signal(signal.SIGTSTP)
        os.waitpid(top.pid, os.WUNTRACED)
        assert terminal.echoes()
        top.send_signal(signal.SIGCONT)
        wait_for(lambda: not terminal.echoes(), "top to take the terminal again")
        top.terminate()
        assert top.wait(60) == 0
    assert terminal.echoes()

    with on(terminal, daemon, "export", "--format", "pprof") as export:
        terminal.wait_for("not for a terminal")
        assert export.wait(60) == 2


def test_top_outlives_a_restart_of_the_daemon(daemon, terminal):
    daemon.perfctl("start")
    with on(terminal, daemon, "top", "--interval", "100ms", "--last", "5m") as top:
        terminal.wait_for("Gaps")
        daemon.stop()
        terminal.wait_for("Waiting.*the daemon is down")
        daemon.start()
        terminal.wait_for("Gaps.*1 gap(?s:.*)daemon-down")
        os.write(terminal.master, b"q")
        terminal.wait_for(re.escape(LEAVE_SCREEN))
        assert top.wait(60) == 0
    assert terminal.echoes()
