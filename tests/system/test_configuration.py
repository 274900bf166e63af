"""Configuration as people type it, and reloading it."""

import os
import re
import shutil
import signal

import pytest

from support.control import states
from support.programs import NOBODY, PERFCOMPD, ROOT, run
from support.waiting import wait_for

CLEAN = """\
[daemon]
max-size = 2G
[labels]
data-centre = north 1
[session web]
frequency = 199
unit = nginx
flush-interval = 90s
idle = yes
"""


@pytest.fixture
def check(scratch):
    """Writes a configuration, and returns what perfcompd makes of it."""
    path = scratch / "perfcompd.conf"

    def write_and_check(text, status=0):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        result = run(PERFCOMPD, "--print-config", "--config", path, status=status)
        return result.stderr if status else result.stdout

    return write_and_check


def each_line(pattern, replacement):
    return re.sub(pattern, replacement, CLEAN, flags=re.MULTILINE)


def test_a_clean_file_is_understood_and_prints_as_itself(check):
    printed = check(CLEAN)

    expected = ["max-size = 2G", 'data_centre = "north 1"', "[session web]", "frequency = 199"]
    expected += ["unit = nginx.service", "flush-interval = 90s", "idle = yes", "level = 3"]
    assert set(expected) <= set(printed.splitlines())
    assert check(printed) == printed


def test_keep_free_may_be_a_share_of_the_disk(check, new_daemon):
    assert "keep-free = 16%\n" in check("[daemon]\nkeep-free = 1G\nkeep-free = 16 %")
    assert "keep-free = 1G\n" in check("[daemon]\nkeep-free = 16%\nkeep-free = 1G")
    daemon = new_daemon().start("[daemon]\nkeep-free = 16%")
    wanted = shutil.disk_usage(daemon.store).total * 0.16
    assert daemon.perfctl.json("status")["disk"]["keep_free"] == pytest.approx(wanted, rel=1e-4)


UNTIDY = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "no last newline": CLEAN.rstrip(),
    "capitals": each_line(r"^\[?[\w-]+|yes$|90s$", lambda match: match[0].upper()),
    "double quotes": each_line(r"= (.*)", r'= "\1"'),
    "single quotes": each_line(r"= (.*)", r"= '\1' # why"),
    "quoted name": CLEAN.replace("[session web]", '[ session   "web" ]'),
    "no spaces": CLEAN.replace(" = ", "="),
    "indented": each_line(r"^(.+)$", "\t  \\1 \t"),
    "no-break spaces": CLEAN.replace(" = ", "\u00a0=\u00a0"),
    "colons": CLEAN.replace(" = ", ": "),
    "underscores": CLEAN.replace("-", "_"),
    "hash comments": each_line(r"(.)$", r"\1 # it's = [a] note"),
    "semicolon comments": each_line(r"(.)$", "\\1\t; note"),
    "long comment line": f"# {'x' * 100_000} level = 9\n{CLEAN}",
    "long comment after a value": CLEAN.replace("199", "199 # " + "x" * 100_000),
    "long padding": CLEAN.replace("= 199", "=" + " " * 3000 + "199"),
    "other units": CLEAN.replace("2G", "2048 MiB").replace("90s", "1min 30s"),
    "units of other tools": CLEAN.replace("2G", "2Gi").replace("199", "199 Hz"),
    "joined files with marks": CLEAN.replace("[", "\ufeff["),
    "last value wins": "[session web]\nfrequency = 7\n" + CLEAN,
}


@pytest.mark.parametrize("style", UNTIDY)
def test_an_untidy_file_means_the_same(check, style):
    assert UNTIDY[style] != CLEAN
    assert check(UNTIDY[style]) == check(CLEAN)


def test_comment_signs_inside_a_value_stay(check):
    printed = check('[labels]\na = x#1;y\nb = "x # 1 ; y"\n')

    assert 'a = "x#1;y"\nb = "x # 1 ; y"\n' in printed


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("[session a]\n\nlevel = 23", 3, "level: '23' is not a whole number from 0 to 22"),
        ("[session a]\r\nlevle = 2", 2, "did you mean level?"),
        ("[session a]\nlevel =", 2, "empty"),
        ("[session a]\nlevel 3", 2, "'key = value'"),
        ('[session a]\nevent = "cycles', 2, "quotes"),
        ("[session a]\npid = 1\nunit = b", 1, "only one of"),
        ("[session a] level = 3", 1, "stands alone"),
        ("[session a\nlevel = 3", 1, "brackets"),
        ("[session ../x]", 1, "not a valid session name"),
        (f"[session {'a' * 60}]", 1, "shorten it"),
        ("[session]\n[session default]", 2, "again"),
        ("".join(f"[session s{n}]\n" for n in range(9)), 9, "at most 8"),
        ("[session a]\nfrequency = 500\n[daemon]\nmax-frequency = 100", 1, "max-frequency"),
        ("[sesion a]", 1, "did you mean [session]?"),
        ("level = 3", 1, "outside any section"),
        ("[daemon x]", 1, "takes no name"),
        ("[daemon]\nlevel = 3", 2, "the keys there are max-size"),
        ("[daemon]\nmax-size = 10", 2, "with a unit"),
        ("[daemon]\nmax-size = 100000", 2, "100000B, 100000M"),
        ("[daemon]\nkeep-free = 5", 2, "5B, 5M or 5G"),
        ("[daemon]\nkeep-free = 100%", 2, "from 1 to 99"),
        ("[daemon]\nkeep-free = 1,5%", 2, "whole percentage"),
        ("[daemon]\nincident-keep-size = 500000", 2, "500000B, 500000M"),
        ("[daemon]\nincident-keep-time = 30", 2, "30s or 30d"),
        ("[daemon]\nincident-keep-time = 6 M", 2, "minutes or months"),
        ("[daemon]\nmax-size = 1,5G", 2, "not a size"),
        ("[daemon]\nadmin-group = no-such-group", 2, "groupadd"),
        ("[labels]\na b = c", 2, "not a label's name"),
        ("[labels]\na = \x1b[2J", 2, "control character"),
        (f"[labels]\na = {'x' * 9000}", 2, "shorten it"),
        ("[daemon]\n".encode("utf-16"), 1, "UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_named_with_its_file_and_line(check, scratch, text, line, says):
    (complaint,) = check(text, status=2).splitlines()

    assert f"{scratch}/perfcompd.conf:{line}: " in complaint
    assert says in complaint


def test_drop_ins_follow_in_name_order_and_can_be_checked_alone(check, scratch):
    folder = scratch / "perfcompd.conf.d"
    folder.mkdir()
    (folder / "20-b.conf").write_text("[session web]\nlevel = 7\n")
    (folder / "10-a.conf").write_text("[session web]\nlevel = 5\nfrequency = 49\n")
    (folder / "30-c.conf.dpkg-old").write_text("not read")

    assert {"level = 7", "frequency = 49", "idle = yes"} <= set(check(CLEAN).splitlines())

    user = NOBODY if os.geteuid() == 0 else None
    assert "valid" in run(PERFCOMPD, "--check-config", folder / "10-a.conf", user=user).stdout
    (folder / "20-b.conf").write_text("[session web]\nlevel = high\n")
    assert "20-b.conf:2: level" in check(CLEAN, status=2)


def test_a_file_that_cannot_be_read_is_named(scratch):
    for path in (scratch / "missing.conf", scratch):
        result = run(PERFCOMPD, "--check-config", "--config", path, status=2)
        assert f"cannot read {path}: " in result.stderr


def test_the_shipped_file_has_no_session_and_its_examples_are_valid(check):
    shipped = (ROOT / "conf/perfcompd.conf").read_text()

    assert check(shipped) == check("")
    examples = re.sub(r"^#(?=\S)", "", shipped, flags=re.MULTILINE).replace("= adm", "= root")
    assert "[session web]" in check(examples)


def test_a_bad_file_keeps_the_daemon_from_starting_and_leaves_nothing(new_daemon):
    daemon = new_daemon()
    daemon.config.write_text("[session a]\nlevel = 23\n")

    assert "perfcompd.conf:2" in run(*daemon.command, status=2).stderr
    assert list(daemon.folder.iterdir()) == [daemon.config]


def sections(**levels):
    return "".join(f"[session {name}]\nstacks = fp\nlevel = {n}\n" for name, n in levels.items())


@pytest.mark.threads
def test_reload_touches_only_the_sessions_that_changed(new_daemon):
    daemon = new_daemon().start(sections(same=1, changed=1, gone=1))
    daemon.perfctl("start", "by-hand", "--stacks", "fp")
    daemon.config.write_text(sections(same=1, changed=2, new=1))

    changes = daemon.perfctl.json("reload")

    assert changes == {
        "started": ["new"],
        "restarted": ["changed"],
        "stopped": ["gone"],
        "failed": [],
    }
    running = dict.fromkeys(["same", "changed", "new", "by-hand"], "running")
    assert states(daemon) == running | {"gone": "stopped"}
    assert daemon.session("changed")["settings"]["level"] == 2
    sealed = {name: len(daemon.segments(name)) for name in ("same", "by-hand", "changed", "gone")}
    assert sealed == {"same": 0, "by-hand": 0, "changed": 1, "gone": 1}
    assert not any(daemon.perfctl.json("reload").values())
    assert daemon.perfctl.json("remove", "gone")["changed"]


def test_a_bad_reload_leaves_the_old_settings_running(new_daemon):
    daemon = new_daemon().start(sections(a=1))

    for bad, says in [("level = 23", "conf:7: level"), ("cpus = 4000", "conf:4: [session a]")]:
        daemon.config.write_text(f"{sections(b=1, a=2)}{bad}\n")
        assert says in daemon.perfctl.error("reload", status=2)
    daemon.config.unlink()
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "keeping the old configuration: cannot read" in daemon.log())

    assert states(daemon) == {"a": "running"}
    assert (daemon.session("a")["settings"]["level"], daemon.segments("a")) == (1, [])

    daemon.config.write_text(sections(a=1, b=1))
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: states(daemon) == {"a": "running", "b": "running"})


def test_reload_reports_a_new_session_that_cannot_start(daemon):
    daemon.config.write_text(sections(good=1, bad=1) + "cpus = 4000\n")

    assert "cannot start session 'bad'" in daemon.perfctl.error("reload")
    assert states(daemon) == {"good": "running", "bad": "failed"}


def test_the_configuration_owns_its_sessions(new_daemon):
    daemon = new_daemon().start(sections(a=1))

    assert "configuration owns" in daemon.perfctl.error("start", "a", "-z", "2", "--replace")
    daemon.perfctl("stop", "a")
    assert "configuration owns" in daemon.perfctl.error("remove", "a")
    daemon.config.write_text(sections(a=2))
    daemon.perfctl("reload")
    assert states(daemon) == {"a": "stopped"}
    assert daemon.perfctl.json("start", "a")["session"]["settings"]["level"] == 2

    daemon.perfctl("stop", "a")
    daemon.stop()
    assert states(daemon.start()) == {"a": "running"}
    daemon.stop()
    assert states(daemon.start("")) == {"a": "stopped"}
    assert len(daemon.segments("a")) == 3


def test_max_frequency_limits_frequencies_and_periods(new_daemon):
    daemon = new_daemon().start("[daemon]\nmax-frequency = 100\n")

    for rate in (["-F", "101"], ["-c", "1000000"]):
        assert "max-frequency" in daemon.perfctl.error("start", *rate, status=2)
    assert daemon.perfctl.json("start", "-F", "100")["changed"]
