"""Rates are right whatever was lost, and whenever each source recorded."""

import json
import os
import re
import struct
import time

import pytest

from support import perfdata as pd
from support.programs import running
from support.waiting import wait_for
from support.workloads import workload

TICK = pd.SECOND // 100
CYCLES = 0


class Clock(pd.Recording):
    """cpu-clock at 100 Hz, with a wall clock."""

    def __init__(self, host="elsewhere"):
        super().__init__()
        self.features[pd.HOSTNAME] = self.string(host)
        self.set_wall_clock()
        self.comm(0, 10, "app")

    def _attr(self, config):
        attr = bytearray(super()._attr(config))
        struct.pack_into("<Q", attr, 16, TICK)
        return bytes(attr)

    def run(self, since, until, every=1, period=TICK):
        """Keeps one CPU busy for 1/`every` of these seconds."""
        for tick in range(since * 100 + 1, until * 100 + 1, every):
            self.sample(tick * TICK - 2, 10, [pd.USER, 0x10010], period=period)
        return self


class Cycles(Clock):
    def _attr(self, _config):
        attr = bytearray(super()._attr(CYCLES))
        struct.pack_into("<I", attr, 0, 0)  # PERF_TYPE_HARDWARE
        struct.pack_into("<Q", attr, 16, 1)
        attr[41] |= 4  # freq
        return bytes(attr)


def about(value):
    return pytest.approx(value, rel=0.02)


def page_data(path):
    return json.JSONDecoder().raw_decode(re.search(r'(?s)\{"timed".*', path.read_text())[0])[0]


def test_a_host_is_averaged_over_its_own_time(perfctl, scratch):
    Clock("whole").run(10, 30).save(scratch / "whole.data")
    Clock("part").run(10, 12, every=2).save(scratch / "part.data")
    source = ["-i", "whole.data", "-i", "part.data"]

    report = perfctl.json("report", *source, "--by", "host")
    cores = {row["name"]: row["self_cores"] for row in report["rows"]}
    assert cores == {"whole": about(1), "part": about(0.5)}
    assert report["cores"] == about(1.5)
    (function,) = perfctl.json("report", *source)["rows"]
    assert function["self_cores"] == about(1.5)

    steps = perfctl.json("timeline", *source, "--step", "10s")["rows"]
    assert [step["cores"] for step in steps if step["samples"]] == [about(1.5), about(1)]
    diff = perfctl.json("diff", *source, "--base", "part.data", "--by", "host")
    assert {row["name"]: row["delta"] for row in diff["rows"]}["part"] == pytest.approx(0, abs=1e-3)

    perfctl("flame", *source)
    page = page_data(scratch / "flame.html")
    assert sum(page["cells"][3::3]) * page["weightUnit"] / 1e6 == about(1.5 * 20_000)
    assert sum(page["bucketWeights"]) * page["weightUnit"] / 1e9 == about(21)

    lines = perfctl("export", "--format", "jsonl", *source).stdout.splitlines()
    assert {row["host"]: row["cpu_ns"] / 1e9 for row in map(json.loads, lines)} == {
        "whole": about(20),
        "part": about(1),
    }


def test_files_of_one_host_are_one_source(perfctl, scratch):
    Clock().run(10, 12).save(scratch / "first.data")
    Clock().run(20, 22).save(scratch / "second.data")
    assert perfctl.json("report", "-i", "first.data", "-i", "second.data")["cores"] == about(1)


def test_what_perf_lost_is_made_up_for(perfctl, scratch):
    recording = Clock().run(10, 12)
    recording.context(2, recording.pack("QQ", 1, 600), 18 * pd.SECOND, 10)  # PERF_RECORD_LOST
    recording.run(18, 20).save(scratch / "in.data")

    report = perfctl.json("report", "-i", "in.data")
    assert (report["samples"], report["cores"]) == (400, about(1))
    steps = perfctl.json("timeline", "-i", "in.data", "--step", "2s")["rows"][-5:]
    assert [step["recorded_us"] > 0 for step in steps] == [True, False, False, False, True]
    assert [steps[0]["cores"], steps[-1]["cores"]] == [about(1), about(1)]


def test_the_first_sample_of_a_clock_has_its_own_period(perfctl, scratch):
    recording = Clock()
    for tick in (100, 101):
        recording.sample(tick * TICK, 10, [pd.USER, 0x10010], period=TICK)
    assert perfctl.json("report", "-i", recording.save(scratch / "in.data"))["cores"] == about(1)


def test_cycles_are_no_measure_of_time(perfctl, scratch):
    """Asked for 1 Hz, the kernel begins with a burst of samples."""
    Cycles().run(10, 11, period=1000).save(scratch / "in.data")
    assert "cores" not in perfctl.json("report", "-i", "in.data")
    rate = re.search(r"([\d,]+) events/s on average", perfctl("report", "-i", "in.data").stdout)
    assert int(rate[1].replace(",", "")) == about(100_000)
    assert json.loads(perfctl("export", "--format", "jsonl", "-i", "in.data").stdout)["cpu_ns"] == 0


def test_the_window_applies_to_a_base_that_has_none(perfctl, scratch):
    Clock().run(10, 15, every=2).run(15, 30).save(scratch / "base.data")
    Clock().run(10, 30).save(scratch / "new.data")
    diff = ["diff", "-i", "new.data", "--base", "base.data"]
    start, middle = f"@{pd.EPOCH + 10}", f"@{pd.EPOCH + 15}"

    for window in (
        ["--since", start, "--until", middle],
        ["--since", start, "--span", "5s"],
        ["--until", middle, "--span", "5s"],
    ):
        result = perfctl.json(*diff, *window)
        assert (result["base"]["samples"], result["current"]["samples"]) == (250, 500)
    own = perfctl.json(*diff, "--since", start, "--span", "5s", "--base-since", middle)
    assert own["base"]["samples"] == 500
    assert perfctl.json(*diff, "--last", "2s")["base"]["recorded_us"] == 2_000_000
    Clock().run(1, 3).save(scratch / "base.data")
    assert perfctl.json(*diff, "--since", start, "--span", "5s")["base"]["samples"] == 200


def test_a_filter_that_matches_nothing_says_what_ran(perfctl, scratch):
    Clock().run(10, 11).run(20, 21).save(scratch / "in.data")
    report = ["report", "-i", "in.data", "--comm"]
    assert perfctl.json(*report, "a?[op]*")["samples"] == 200
    assert "nothing like that ran" in perfctl.error(*report, "other")
    idle = ["--since", f"@{pd.EPOCH + 12}", "--span", "5s"]
    assert "nothing ran in the window" in perfctl.error(*report, "app", *idle)


def cpu_seconds(pid):
    with open(f"/proc/{pid}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9


def test_a_ring_overflow_does_not_lower_the_cores(daemon):
    """The scheduler's own count is the judge. A high priority keeps the load even."""
    cpu = min(os.sched_getaffinity(0))
    daemon.perfctl("start", "-F", 499, "--stacks", "none", "--ring-size", "8K", "-C", cpu)
    with running("nice", "-n", "-20", "taskset", "-c", cpu, workload("busy"), 60) as busy:
        wait_for(lambda: cpu_seconds(busy.pid) > 0.1)
        start, used = time.time(), cpu_seconds(busy.pid)
        wait_for(lambda: cpu_seconds(busy.pid) > used + 0.5)
        with daemon.frozen():
            wait_for(lambda: cpu_seconds(busy.pid) > used + 2)
        wait_for(lambda: cpu_seconds(busy.pid) > used + 2.5)
        end, used = time.time(), cpu_seconds(busy.pid) - used
    selection = ["--since", f"@{start:.6f}", "--until", f"@{end:.6f}", "--pid", busy.pid]

    report = daemon.perfctl.json("report", *selection)
    assert report["period"] / 1e9 < 0.7 * used
    assert report["cores"] == pytest.approx(used / (end - start), rel=0.25)
    lines = daemon.perfctl("export", "--format", "jsonl", *selection).stdout.splitlines()
    assert sum(json.loads(line)["cpu_ns"] for line in lines) / 1e9 > 1.1 * report["period"] / 1e9
    snapshot = daemon.perfctl.json("report", "-i", daemon.snapshot(*selection))
    assert snapshot["cores"] == pytest.approx(report["cores"], rel=0.01)
