"""Files as `perf record --off-cpu` writes them. Debian's perf lacks it, so they are made up."""

import json

import pytest

from support import perfdata as pd
from support.exports import go_pprof
from support.needs import need_program
from support.perf import perf
from support.perfdata import SECOND, USER, Recording, folded

CPU_CLOCK, CYCLES_STAND_IN, BPF_OUTPUT = 0, 2, 10
EVENT_DESC = 12
NO_TIME = 2**64 - 2**32  # of the sums that perf writes at its end
MS = SECOND // 1000
START, LENGTH = 100 * SECOND, 4 * SECOND


def off_cpu_recording(*, in_raw=False, first=CPU_CLOCK):
    """`a` runs for one of four seconds. It waits 2 s at a+0x20 and 1 s at a+0x30."""
    fields = pd.USUAL | pd.RAW * in_raw
    recording = Recording(fields=fields, events=(first, BPF_OUTPUT))
    recording.set_wall_clock()
    names = ["cpu-clock" if first == CPU_CLOCK else "page-faults", "offcpu-time"]
    recording.features[EVENT_DESC] = recording.pack("II", 2, recording.attr_size) + b"".join(
        recording._attr(config)
        + recording.pack("I", 1)
        + recording.string(name)
        + recording.words([number])
        for number, (config, name) in enumerate(zip(recording.events, names, strict=True), 1)
    )
    recording.comm(START, 10, "a")
    recording.mmap(START, 10, 0x10000, 0x1000, "/nowhere/a")
    no_raw = {"tail": recording.pack("II", 4, 0)} if in_raw else {}
    for i in range(1, 101):
        recording.sample(
            START + i * 10 * MS, 10, [USER, 0x10010, 0x10100], period=10 * MS, **no_raw
        )

    def wait(time, address, period):
        chain = [USER, address, 0x10100]
        if not in_raw:
            return recording.sample(time, 10, chain, period=period, event=2)
        raw = recording.pack("ii", 10, 10) + recording.words([period, 3, *chain, 1]) + bytes(4)
        tail = recording.pack("I", len(raw)) + raw
        return recording.sample(time, 99, [pd.KERNEL, 1], period=1, event=2, tail=tail)

    wait(START + 3 * SECOND - 1 if in_raw else NO_TIME, 0x10020, 2 * SECOND)
    recording.comm(START + LENGTH - 1, 11, "last")
    wait(NO_TIME + 1, 0x10030, SECOND)
    return recording


@pytest.fixture
def source(scratch):
    return "-i", off_cpu_recording().save(scratch / "off.data")


@pytest.mark.parametrize("in_raw", [False, True])
def test_waits_are_microseconds_and_threads(perfctl, scratch, in_raw):
    source = "-i", off_cpu_recording(in_raw=in_raw).save(scratch / "off.data")
    waits = {"a;a+0x100;a+0x20": 2_000_000, "a;a+0x100;a+0x30": 1_000_000}

    assert folded(perfctl, *source) == {"a;a+0x100;a+0x10": 100}
    assert folded(perfctl, *source, "--waits") == waits
    assert folded(perfctl, *source, "--event", "offcpu-time") == waits
    assert folded(perfctl, *source, "--wall") == waits | {"a;a+0x100;a+0x10": 1_000_000}
    report = perfctl.json("report", *source, "--waits")
    assert (report["threads"], report["idle_us"]) == (0.75, 0)
    assert "cores" not in report
    assert [(row["name"], row["self_threads"]) for row in report["rows"][:2]] == [
        ("a+0x20", 0.5),
        ("a+0x30", 0.25),
    ]
    assert perfctl.json("report", *source, "--wall")["threads"] == 1


def test_stock_perf_reads_the_same_waits(source):
    need_program("perf")
    lines = perf("script", "-f", *source, "-G", "-F", "event,period").stdout.splitlines()
    assert sum(int(line.split()[0]) for line in lines if "offcpu-time" in line) == 3 * SECOND


def test_sums_are_spread_over_the_recording_and_timed_waits_over_their_time(perfctl, scratch):
    source = "-i", off_cpu_recording(in_raw=True).save(scratch / "off.data")

    timeline = perfctl.json("timeline", *source, "--waits", "--step", "1s")

    assert [row["threads"] for row in timeline["rows"]] == [0.25, 1.25, 1.25, 0.25]
    assert "summed waits without their times" in perfctl("timeline", *source, "--waits").stdout
    assert perfctl.json("report", *source, "--waits", "--last", "2s")["period"] == 1500 * MS


def test_wall_time_tells_running_from_waiting(perfctl, scratch, source):
    rows = perfctl.json("report", *source, "--wall", "--by", "wait")["rows"]
    assert [(row["name"], row["self_threads"]) for row in rows] == [
        ("other", 0.75),
        ("running", 0.25),
    ]
    assert folded(perfctl, *source, "--wall", "--by", "wait") == {
        "other;a;a+0x100;a+0x20": 2_000_000,
        "other;a;a+0x100;a+0x30": 1_000_000,
        "running;a;a+0x100;a+0x10": 1_000_000,
    }

    lines = perfctl("export", *source, "--wall", "--format", "jsonl").stdout.splitlines()
    assert sorted((r["wait"], r["cpu_ns"], r["wait_ns"]) for r in map(json.loads, lines)) == [
        ("other", 0, SECOND),
        ("other", 0, 2 * SECOND),
        ("running", SECOND, 0),
    ]

    perfctl("export", *source, "--wall", "--format", "pprof", "-o", "wall.pb.gz")
    top = go_pprof("-top", "-tagfocus=wait=other", scratch / "wall.pb.gz")
    assert "Type: wall" in top
    assert "accounting for 3s, 75.00% of 4s total" in top


def test_what_cannot_be_shown_is_explained(perfctl, scratch, source):
    plain = pd.small_recording().save(scratch / "plain.data")
    counted = off_cpu_recording(first=CYCLES_STAND_IN).save(scratch / "counted.data")

    assert "perf record --off-cpu" in perfctl.error("report", "-i", plain, "--waits")
    assert "--wall needs CPU time" in perfctl.error("report", "-i", counted, "--wall")
    assert "no wait matches" in perfctl.error("report", *source, "--waits", "--comm", "b")
    assert "did you mean 'lock'" in perfctl.error("report", "--wait-kind", "lok", status=2)
    assert "use wait or waker" in perfctl.error("flame", "--by", "unit", status=2)
    assert "leave out --event" in perfctl.error(
        "report", *source, "--waits", "--event", "cpu-clock", status=2
    )
