"""Command lines, and what the programs say without a daemon. None of it needs privileges."""

import fcntl
import json
import os
import re
import socket
import struct
import termios
import threading

import pytest

from support.perfdata import small_recording
from support.programs import PERFCOMPD, run


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([], "no command"),
        (["strat"], "did you mean 'start'?"),
        (["--level", "3", "start"], "cannot come before the command"),
        (["record"], "did you mean 'start'?"),
        (["version"], "did you mean '--version'?"),
        (["--hlep"], "did you mean '--help'?"),
        (["start", "-unit", "nginx"], "did you mean --unit?"),
        (["snapshot", "-output=x"], "did you mean --output?"),
        (["report", "./perf.data"], "write -i before it"),
        (["verify", "a/perf.data"], "write -i before it"),
        (["snapshot", "a/perf.data"], "write -o before it"),
        (["start", "--levle", "3"], "did you mean --level?"),
        (["start", "--level", "23"], "--level: '23' is not a whole number from 0 to 22"),
        (["start", "-e", "cycels"], "did you mean cycles?"),
        (["start", "-F", "99", "-c", "100000"], "keep one"),
        (["start", "--pid", ""], "empty"),
        (["start", "../x"], "not a valid session name"),
        (["start", "a", "b"], "unexpected argument 'b'"),
        (["stop", "a\n\x1b[2J"], r"'a\x0a\x1b[2J' is not a valid"),
        (["remove"], "perfctl remove NAME"),
    ],
)
def test_wrong_usage_gets_one_line_and_status_2(perfctl, arguments, says):
    assert says in perfctl.error(*arguments, status=2)


@pytest.mark.parametrize("command", ["start", "stop", "rotate", "status", "remove a", "reload"])
def test_a_missing_daemon_is_named_with_the_remedy(perfctl, scratch, command):
    line = perfctl.error(*command.split())

    assert f"nothing listens at {scratch}/control.sock" in line
    assert "systemctl start perfcompd" in line


def test_common_flags_go_before_or_after_the_command(perfctl, scratch):
    other = scratch / "other.sock"

    assert str(other) in perfctl.error("--socket", other, "--json", "status")
    assert str(other) in perfctl.error("status", f"--socket={other}")
    assert "choose a shorter one" in perfctl.error("status", "--socket", "x" * 200, status=2)


def test_every_command_has_help(perfctl):
    commands = re.findall(r"^  (\w+)  ", perfctl("--help").stdout, re.MULTILINE)

    assert {"start", "snapshot", "convert", "report", "metrics"} <= set(commands)
    for command in commands:
        text = perfctl(command, "--help").stdout
        assert text.startswith(f"Usage: perfctl {command}")
        assert "--socket PATH" in text
    assert perfctl("help", "help").stdout == perfctl("--help").stdout
    assert perfctl("help", "stop").stdout == perfctl("stop", "-h").stdout


def test_the_programs_agree_on_the_version(perfctl):
    version = re.fullmatch(r"perfctl (\d+\.\d+\.\d+)\n", perfctl("--version").stdout)[1]

    assert run(PERFCOMPD, "--version").stdout == f"perfcompd {version}\n"


@pytest.mark.parametrize("command", [[], ["rotate"], ["start"], ["report"]], ids=str)
def test_help_fits_a_narrow_terminal(perfctl, command):
    whole = perfctl(*command, "--help").stdout
    terminal, program_side = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 50, 0, 0))
    with open(terminal, "rb", buffering=0) as screen, open(program_side, "wb") as output:
        perfctl(*command, "--help", stdout=output)
        os.write(program_side, b"\0")
        text = ""
        while not text.endswith("\0"):
            text += screen.read(4096).decode()

    assert text[:-1].split() == whole.split()
    # An example stays on one line, to be copied.
    assert max(len(line) for line in text.splitlines() if not line.startswith("  perfctl")) <= 50


def test_a_second_file_after_one_input_flag_is_not_passed_over(perfctl, scratch):
    for name in ("a.data", "b.data"):
        small_recording().save(scratch / name)

    line = perfctl.error("report", "-i", "a.data", "b.data", status=2)

    assert "write -i before each file" in line


def test_output_that_cannot_be_written_is_a_failure(perfctl):
    with open("/dev/full", "w") as full:
        assert "cannot write to standard output" in perfctl.error("--help", stdout=full)


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (b"", "hung up"),
        (b"HTTP/1.1 400\0", "is not perfcompd"),
        (b'{"error":"org.varlink.service.MethodNotFound"}\0', "just upgraded"),
    ],
)
def test_something_else_on_the_socket_is_explained(perfctl, scratch, reply, says):
    def serve():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(reply)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(scratch / "control.sock"))
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()

        assert says in perfctl.error("status")


def test_the_doctor_works_without_a_daemon(perfctl):
    result = json.loads(perfctl("doctor", "--json", status=1).stdout)

    checks = {check["name"]: check for check in result["checks"]}
    assert result["ok"] is False
    assert checks["daemon"]["result"] == "failure"
    assert "systemctl start perfcompd" in checks["daemon"]["message"]
    assert {"kernel", "permission", "store"} <= set(checks)
