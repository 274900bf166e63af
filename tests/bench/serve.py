"""How quickly the page of `perfctl serve` answers."""

import shutil
import time
from pathlib import Path

from support.daemon import Daemon
from support.load import busy_machine
from support.page import Page, browser
from support.programs import Perfctl, helper_program, run
from support.served import serving

WEEK_SEGMENTS = 7 * 24 * 12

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


def measure_week(bench, store):
    with (
        serving(Perfctl(bench.folder, store / "none", store)) as served,
        browser(bench.folder) as driver,
    ):
        opens = []
        for _ in range(5):
            Page(driver, served.url)
            opens.append(driver.execute_async_script(TIMED, None))
        bench.row("open: the week and its last 5 minutes", opens, "ms", at_most=2000)
        start, end = served.json("/source")["all"].values()
        starts = [int(start + (end - start) * n / 11) for n in range(1, 10)]
        times = [driver.execute_async_script(TIMED, f"#time={s}_{s + 60_000}") for s in starts]
        bench.row("select a minute", times, "ms", at_most=300)
        bench.note(f"A minute: {driver.find_element('id', 'range').text.split(' · ')[-1]}.")
        days = [f"#time={s}_{s + 60_000}&visible={s}_{s + 86_400_000}" for s in starts[:5]]
        bench.row("zoom to a day", [driver.execute_async_script(TIMED, d) for d in days], "ms")
        bench.row("the server's peak memory", _memory(served), "MB")


def bench_week(bench):
    """The served page on a packed week of the mixed load, in headless Chromium without a GPU"""
    seconds = 30 if bench.short else 300
    with Daemon(bench.folder).start() as daemon, busy_machine(bench.folder):
        daemon.perfctl("start", "--rotate-interval", f"{seconds}s", "--archive-after", "never")
        time.sleep(seconds + 5)
    segment = daemon.perfctl.json("list")["segments"][0]["path"]
    run(helper_program("pack-segments"), shutil.copy(segment, bench.folder / "one.perf.data"))
    store = bench.folder / "week"
    replay = [helper_program("replay-archive"), bench.folder / "one.archive"]
    run(*replay, store / "sessions/default", WEEK_SEGMENTS, timeout=1200)
    shutil.copytree(daemon.store / "symbols", store / "symbols")
    measure_week(bench, store)
