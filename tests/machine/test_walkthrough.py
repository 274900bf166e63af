"""The walk-through in docs/investigating.md, command by command, on a spike that really happens."""

import datetime
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

from support.page import Page, browser
from support.programs import PERFCTL, ROOT, run
from support.workloads import workload

QUIET_SECONDS = 10
LATER_SECONDS = 7 * 60
MOMENT = r"\d{4}-\d\d-\d\dT[\d:]{8}[+-]\d\d:\d\d"


def record_incident(daemon, spawn):
    """Returns when the spike began and ended. The daemon is stopped afterwards."""
    shop = spawn(workload("shop"), stdout=subprocess.PIPE)
    shop.stdout.readline()
    daemon.perfctl("start", "--pid", shop.pid)
    time.sleep(QUIET_SECONDS)
    began = time.time()
    shop.send_signal(signal.SIGUSR1)
    shop.stdout.readline()
    ended = time.time()
    time.sleep(2)
    daemon.stop()
    return began, ended


def minutes_later(daemon, command):
    """Runs a command with all of its clocks ahead, in place of waiting."""
    (faketime,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    clocks = ["--monotonic", LATER_SECONDS, "--boottime", LATER_SECONDS]
    wall = [f"LD_PRELOAD={faketime}", f"FAKETIME=+{LATER_SECONDS}", "DONT_FAKE_MONOTONIC=1"]
    prefix = ["unshare", "--time", "--fork", *clocks, "env", *wall, PERFCTL]
    arguments = shlex.split(command)[1:]
    output = run(*prefix, *arguments, env=daemon.perfctl.env, cwd=daemon.folder).stdout
    print(f"$ {command}\n{output}")
    return output


def test_a_spike_is_found_explained_and_compared(daemon, spawn, scratch):
    page = (ROOT / "docs/investigating.md").read_text()
    walk_through = page.split("\n## ")[1].replace("\\\n", "")
    timeline, flame, diff, callers = re.findall(r"^\$ (perfctl .*)", walk_through, re.M)
    began, ended = record_incident(daemon, spawn)

    found = minutes_later(daemon, timeline)
    assert "[gap: " in found
    suggested = found.splitlines()[-1].strip()
    assert suggested.split()[:3] == flame.split()[:3]
    parse = datetime.datetime.fromisoformat
    around = parse(re.search(MOMENT, suggested)[0]).timestamp()
    span = int(re.search(r"--span (\d+)s", suggested)[1])
    assert span <= 30
    assert began - span / 2 < around < ended + span / 2
    minutes_later(daemon, suggested)

    # The page's times move so that its spike, whose middle `flame` names, falls on ours.
    middle = datetime.datetime.fromtimestamp((began + ended) / 2, datetime.UTC)
    shift = middle - parse(re.search(MOMENT, flame)[0])

    def moved(command):
        return re.sub(MOMENT, lambda match: (parse(match[0]) + shift).isoformat(), command)

    minutes_later(daemon, moved(flame))
    with browser(scratch) as driver:
        graph = Page(driver, daemon.folder / "flame.html")
        graph.press("/", "rebuild_index")
        assert float(re.match(r"Matched (\S+)%", graph.text("matched"))[1]) > 50

    table = minutes_later(daemon, moved(diff))
    assert re.search(r"^ *\+\S+ +0\.000 +\S+ +new +match_category +shop$", table, re.M)
    table = minutes_later(daemon, moved(callers))
    assert re.search(r" match_category +shop$", table, re.M)
