"""How quickly the page of `perfctl serve` answers."""

import contextlib
import time
from pathlib import Path

from support import load
from support.daemon import Daemon
from support.page import Page, browser
from support.programs import Perfctl, running
from support.served import serving
from support.store import make_store
from support.symbols import recorded_group

# Changes the view, unless it is given none, and ends when the timeline and the graph are drawn.
TIMED = """
const [fragment, done] = arguments, began = fragment ? performance.now() : 0;
const isIdle = (id) => document.getElementById(id).ariaBusy === "false";
if (fragment) {
    history.pushState(null, "", fragment);
    dispatchEvent(new PopStateEvent("popstate"));
}
const look = () => {
    if (!isIdle("time") || !isIdle("content")) return setTimeout(look, 1);
    document.getElementById("graph").getContext("2d").getImageData(0, 0, 1, 1);
    done(performance.now() - began);
};
look();
"""


def _memory(served):
    status = Path(f"/proc/{served.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def bench_week(bench):
    """The served page on a week of 5-minute segments, in headless Chromium without a GPU"""
    store = bench.folder / "week"
    make_store(store, segments=2016, rounds=300, samples=99, full=12)
    with serving(Perfctl(bench.folder, store / "none", store)) as served:
        end = served.json("/source")["all"]["end"]
        with browser(bench.folder) as driver:
            opens = []
            for _ in range(5):
                Page(driver, served.url)
                opens.append(driver.execute_async_script(TIMED, None))
            bench.row("open: the week and its last 5 minutes", opens, "ms", at_most=2000)
            minutes = [f"#time={end - 60_000 * n}_{end - 60_000 * (n - 1)}" for n in range(2, 11)]
            times = [driver.execute_async_script(TIMED, minute) for minute in minutes]
            bench.row("select a minute", times, "ms", at_most=300)
        bench.row("the server's peak memory", _memory(served), "MB")
    bench.note("Only the last hour has samples, at 99 Hz on 2 CPUs; the week is read from footers.")


def bench_minute(bench):
    """Selecting as many real samples as 2 busy CPUs give in a minute"""
    commands = [["/usr/bin/python3", "-c", load.PYTHON], ["node", "-e", load.NODE]]
    with Daemon(bench.folder).start() as daemon:
        with recorded_group(daemon, "--frequency", 999) as group, contextlib.ExitStack() as stack:
            for command in commands:
                stack.enter_context(running(*group.prefix, *command))
            time.sleep(7)
        with serving(daemon.perfctl) as served, browser(bench.folder) as driver:
            end = served.json("/source")["all"]["end"]
            page = Page(driver, served.url)
            bench.row("open, with no symbols read", driver.execute_async_script(TIMED, None), "ms")
            windows = [f"#time={end - 6000 - 50 * n}_{end - 50 * n}" for n in range(9)]
            times = [driver.execute_async_script(TIMED, window) for window in windows]
            bench.row("select", times, "ms", at_most=300)
            bench.row("the server's peak memory", _memory(served), "MB")
            bench.note(f"Python and node at 999 Hz: {page.text('range').split(' · ')[-1]}.")
