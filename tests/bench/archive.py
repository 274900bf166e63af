"""What an archive takes, and what reading a long packed history costs."""

import json
import shutil
import time

from support.bench import cost_of
from support.daemon import Daemon
from support.load import busy_machine, only, own_cgroup
from support.programs import PERFCTL, helper_program, run

WEEK_SECONDS = 7 * 86400


def record_one_segment(bench):
    seconds = 30 if bench.short else 300
    with (
        own_cgroup() as group,
        Daemon(bench.folder).start() as daemon,
        busy_machine(bench.folder, group.prefix),
    ):
        settings = f"{only(group)} --rotate-interval {seconds}s --archive-after never"
        daemon.perfctl("start", *settings.split())
        time.sleep(seconds + 5)
    return daemon


def pack(bench, name, segment):
    """Returns the archive's path."""
    path = shutil.copy(segment["path"], bench.folder / f"{name}.perf.data")
    cost = cost_of(helper_program("pack-segments"), path)
    archive = bench.folder / f"{name}.archive"
    size, samples = archive.stat().st_size, segment["samples"]
    seconds = (segment["end_us"] - segment["start_us"]) / 1e6
    bar = 8 if name == "CPU" and not bench.short else None
    bench.row(f"{name}: as perf.data", segment["bytes"] / samples, "bytes a sample")
    bench.row(f"{name}: packed", size / samples, "bytes a sample", at_most=bar)
    bench.row(f"{name}: a week of this host", size * WEEK_SECONDS / seconds / 1e6, "MB")
    bench.row(f"{name}: packing it", cost.seconds * 1000, "ms")
    return archive


def bench_archive(bench):
    """A 5-minute segment of the mixed load, packed; and reports on 100 million samples of copies"""
    daemon = record_one_segment(bench)
    listing = daemon.perfctl.json("list")
    segment = listing["segments"][0]
    archive = pack(bench, "CPU", segment)
    for waits in listing["wait_segments"][:1]:
        pack(bench, "waits", waits)

    store = bench.folder / "replayed"
    copies = -(-(1_000_000 if bench.short else 100_000_000) // segment["samples"])
    run(helper_program("replay-archive"), archive, store / "sessions/default", copies, timeout=1200)
    shutil.copytree(daemon.store / "symbols", store / "symbols")
    source = ["--store", store, "--socket", store / "none"]
    whole = cost_of(PERFCTL, "report", "--all", *source, timeout=600)
    title = f"a report on {copies * segment['samples']:,} samples"
    bench.row(title, whole.seconds, "s", at_most=10)
    bench.row("its memory", whole.peak_bytes / 1e6, "MB", at_most=300)
    for command in (["timeline"], ["flame", "-o", bench.folder / "flame.html"]):
        cost = cost_of(PERFCTL, *command, "--all", *source, timeout=600)
        bench.row(f"{command[0]} of them", cost.seconds, "s")
        bench.row(f"{command[0]}: its memory", cost.peak_bytes / 1e6, "MB", at_most=300)
    middle = json.loads(run(PERFCTL, "list", "--json", *source).stdout)["archives"][copies // 2]
    minute = ["--since", f"@{middle['start_us'] // 10**6 + 1}", "--span", "1m"]
    times = [cost_of(PERFCTL, "report", *minute, *source).seconds for _ in range(bench.repeats)]
    bench.row("one minute of them", [seconds * 1000 for seconds in times], "ms", at_most=100)
