"""Kinds of perf.data that the installed perf does not write, and what context records mean."""

import itertools
import os

import pytest

from support import perfdata as pd
from support.needs import need_program
from support.perf import perf
from support.perfdata import (
    KERNEL,
    SECOND,
    SMALL_FOLDED,
    USER,
    Recording,
    folded,
    small_recording,
)

pytestmark = pytest.mark.threads


@pytest.fixture
def stacks_of(perfctl, scratch):
    """The folded stacks of a recording, which must be the same after it is converted."""

    def read(recording, *args):
        data = recording if isinstance(recording, bytes) else recording.as_file()
        (scratch / "in.data").write_bytes(data)
        stacks = folded(perfctl, "-i", "in.data", *args)
        perfctl("convert", "-i", "in.data", "-o", "out.data")
        assert folded(perfctl, "-i", "out.data", "--jobs", 3, *args) == stacks
        return stacks

    return read


def script(path):
    need_program("perf")
    return perf("script", "-f", "-i", path, "--ns", "-F", "comm,pid,cpu,time,period,ip,dso").stdout


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_both_byte_orders_in_files_and_pipes(stacks_of, order, form):
    recording = small_recording(order=order, events=(0, 1))
    assert stacks_of(getattr(recording, form)()) == SMALL_FOLDED


def test_a_big_endian_file_converts_to_what_perf_reads_in_it(perfctl, scratch):
    recording = small_recording(order=">", fields=pd.USUAL | pd.RAW)
    recording.records = recording.records[:4]
    for i in range(3):
        raw = recording.pack("I", 12) + bytes(range(12))
        recording.sample(SECOND + i, 10, [USER, 0x10010, 0x10100], cpu=i, period=7 + i, tail=raw)
    recording.save(scratch / "big.data")
    perfctl("convert", "-i", "big.data", "-o", "little.data", "--uncompressed")
    assert script(scratch / "big.data").count("/nowhere/a") == 6
    assert script(scratch / "little.data") == script(scratch / "big.data")
    assert (scratch / "little.data").read_bytes().count(bytes(range(12))) == 3


def test_the_features_of_a_32_bit_big_endian_writer(perfctl, scratch):
    (scratch / "in.data").write_bytes(small_recording(order=">").as_file(narrow_bitmap=True))
    rows = perfctl.json("report", "-i", "in.data", "--by", "host")["rows"]
    assert [(row["name"], row["self"]) for row in rows] == [("elsewhere", 40)]


@pytest.mark.parametrize("attr_size", [64, 80, 128, 144, 256])
def test_attrs_older_and_newer_than_ours(stacks_of, attr_size):
    assert stacks_of(small_recording(attr_size=attr_size)) == SMALL_FOLDED


def test_the_oldest_magic(stacks_of):
    assert stacks_of(small_recording().as_file(b"PERFFILE")) == SMALL_FOLDED


@pytest.mark.parametrize(
    ("kind", "piece_size"), itertools.product([pd.COMPRESSED, pd.COMPRESSED2], [1, 61, 60000])
)
def test_one_zstd_stream_cut_anywhere(stacks_of, kind, piece_size):
    need_program("zstd")
    recording = small_recording()
    for i in range(6000):  # more than zstd hands out at once, so records are split too
        recording.sample(2 * SECOND + i, 10, [USER, 0x1001A, 0x10100])
    recording.compress(piece_size, kind)
    recording.records.insert(len(recording.records) // 2, recording.record(pd.ROUND))
    assert stacks_of(recording) == SMALL_FOLDED | {"a;a+0x100;a+0x1a": 6030}


def test_without_times_the_order_of_the_file_decides(stacks_of):
    recording = Recording(fields=pd.IP | pd.TID | pd.CALLCHAIN, timed=False)
    for name, count in (("first", 2), ("second", 3)):
        recording.comm(0, 10, name)
        recording.mmap(0, 10, 0x10000, 0x1000, f"/nowhere/{name}")
        for _ in range(count):
            recording.sample(0, 10, [USER, 0x10010])
    assert stacks_of(recording) == {"first;first+0x10": 2, "second;second+0x10": 3}


def test_context_applies_by_time_and_not_by_place_in_the_file(stacks_of):
    recording = Recording()
    for time in (15, 25, 35, 45):
        recording.sample(time, 11, [USER, 0x10810, 0x10010])
    recording.fork(40, 11, 99)  # the pid is used again, by a child of an unknown process
    recording.mmap(30, 11, 0x10800, 0x100, "/nowhere/patch")
    recording.mmap(20, 10, 0x10000, 0x1000, "/nowhere/only-in-parent")
    recording.comm(20, 11, "child")
    recording.fork(10, 11, 10)
    recording.comm(1, 10, "parent")
    recording.mmap(1, 10, 0x10000, 0x1000, "/nowhere/old")
    assert stacks_of(recording) == {
        "parent;old+0x10;old+0x810": 1,
        "child;old+0x10;old+0x810": 1,
        "child;old+0x10;patch+0x10": 1,
        ":11;[unknown];[unknown]": 1,
    }


def test_a_bpf_program_is_named_only_while_it_is_loaded(stacks_of):
    recording, address = Recording(), 0xFFFFFFFFC0001000
    recording.ksymbol(10, address, 0x100, "bpf_prog_one")
    recording.ksymbol(20, address, 0x100, "bpf_prog_one", flags=1)
    recording.ksymbol(30, address, 0x100, "bpf_prog_two")
    for time in (5, 15, 25, 35):
        recording.sample(time, 0, [KERNEL, address + 8])
    assert stacks_of(recording) == {
        "swapper;[unknown]_[k]": 2,
        "swapper;bpf_prog_one_[k]": 1,
        "swapper;bpf_prog_two_[k]": 1,
    }


def test_a_jit_symbol_holds_from_its_time_and_the_first_also_before(stacks_of):
    recording = Recording()
    recording.comm(1, 10, "vm")
    recording.mmap(1, 10, 0x10000, 0x1000, "//anon")
    recording.ksymbol(20, 0x10000, 0x100, "first", kind=0x7001, flags=1, pid=10)
    recording.ksymbol(30, 0x10000, 0x100, "second", kind=0x7001, flags=1, pid=10)
    for time in (15, 25, 35):
        recording.sample(time, 10, [USER, 0x10010])
    recording.sample(35, 10, [USER, 0x10100])
    assert stacks_of(recording) == {"vm;first": 2, "vm;second": 1, "vm;[jit]+0x10100": 1}


def test_deferred_chains(stacks_of):
    recording = small_recording()
    recording.records = recording.records[:2]
    for cookie in (7, 7, 8):
        recording.sample(SECOND, 10, [KERNEL, 0xFFFFFFFF81000000, pd.USER_DEFERRED, cookie])
    recording.context(pd.DEFERRED, recording.words([7, 2, 0x10010, 0x10100]), 2 * SECOND, 10)
    assert stacks_of(recording) == {
        "a;a+0x100;a+0x10;[unknown]_[k]": 2,
        "a;[truncated];[unknown]_[k]": 1,
    }


def test_call_stacks_from_the_branch_buffer(stacks_of):
    recording = Recording(fields=pd.USUAL | pd.BRANCHES)
    recording.branch_type = 1 << 11 | 1 << 17  # calls, with the hardware's index
    recording.comm(1, 10, "a")
    recording.mmap(1, 10, 0x10000, 0x1000, "/nowhere/a")
    calls = recording.words([2, 0, 0x10200, 0x10000, 0, 0x10300, 0x10180, 0])
    recording.sample(5, 10, [USER, 0x10010], tail=calls)
    assert stacks_of(recording) == {"a;a+0x300;a+0x200;a+0x10": 1}


def test_odd_chains(stacks_of):
    recording = small_recording()
    recording.records = recording.records[:2]
    recording.sample(1, 10, [USER, 0x10012, 0x10100], ip=0x10010)  # a precise event
    recording.sample(2, 10, [USER, 0x10020, 2**64 - 1, 0x10100])  # a bad frame pointer
    recording.sample(3, 10, [USER, 0x10030], mode=pd.GUEST_MODE)
    recording.sample(4, 10, [USER, *[0x10040] * 127])  # as deep as the kernel goes
    assert stacks_of(recording) == {
        "a;a+0x100;a+0x10": 1,
        "a;[truncated];a+0x20": 1,
        "a;[unknown]": 1,
        ";".join(["a", "[truncated]", *["a+0x40"] * 127]): 1,
    }


def test_a_chain_is_cut_at_the_depth_that_its_event_asked_for(stacks_of):
    recording = small_recording()
    recording.records = recording.records[:2]
    recording.max_stack = 200
    for time, depth in enumerate((127, 200), 1):
        recording.sample(time, 10, [USER, *[0x10040] * depth])
    assert stacks_of(recording) == {
        ";".join(["a", *["a+0x40"] * 127]): 1,
        ";".join(["a", "[truncated]", *["a+0x40"] * 200]): 1,
    }


def test_events_are_never_added_up(perfctl, scratch):
    recording = small_recording(events=(9, 2, 2))
    recording.records = recording.records[:4]
    for event in (2, 2, 3):
        recording.sample(SECOND, 10, [USER, 0x10010], event=event)
    recording.save(scratch / "in.data")
    report = perfctl.json("report", "-i", "in.data")
    counts = [(event["name"], event["samples"]) for event in report["events"]]
    assert counts == [("dummy", 0), ("page-faults", 2), ("page-faults#3", 1)]
    assert report["samples"] == 2
    assert perfctl.json("report", "-i", "in.data", "--event", "page-faults#3")["samples"] == 1
    assert "page-faults" in perfctl.error("report", "-i", "in.data", "--event", "cycles")


@pytest.mark.parametrize(("total", "beyond"), [(25, []), (28, [("discarded", 3)])])
def test_a_loss_that_perf_tells_twice_counts_once(perfctl, scratch, total, beyond):
    recording = small_recording()
    recording.context(pd.LOST, recording.words([1, 25]), SECOND + 5000)
    recording.context(pd.LOST_SAMPLES, recording.words([total]), 0)
    recording.save(scratch / "in.data")
    perfctl("convert", "-i", "in.data", "-o", "out.data")
    for inputs in (["-i", "in.data"], ["-i", "out.data"]):
        gaps = perfctl.json("report", *inputs)["gaps"]
        found = sorted((gap["cause"], gap["lost"]) for gap in gaps)
        assert found == [*beyond, ("ring-overflow", 25)]


def ten_seconds():
    recording = Recording()
    for second in range(1, 11):
        recording.sample(second * SECOND, second, [USER, 0x10010])
    return recording


@pytest.mark.parametrize(
    ("window", "pids"),
    [
        (["--since", f"@{pd.EPOCH + 3}", "--until", f"@{pd.EPOCH + 5}"], [3, 4]),
        (["--until", f"@{pd.EPOCH + 2}.000000001"], [1, 2]),
        (["--around", f"@{pd.EPOCH + 6}", "--span", "2s"], [5, 6]),
        (["--last", "1500ms"], [9, 10]),
        (["--all"], list(range(1, 11))),
    ],
)
def test_windows_are_exact(stacks_of, window, pids):
    recording = ten_seconds()
    recording.set_wall_clock()
    assert stacks_of(recording, *window) == {f":{pid};[unknown]": 1 for pid in pids}


def test_without_a_wall_clock_a_file_ends_when_it_was_written(perfctl, scratch):
    os.utime(ten_seconds().save(scratch / "in.data"), (0, 1_700_000_000))
    perfctl("convert", "-i", "in.data", "-o", "out.data")
    for name in ("in.data", "out.data"):
        stacks = folded(perfctl, "-i", name, "--since", "@1699999999.5", "--until", "@1700000001")
        assert stacks == {":10;[unknown]": 1}
    assert "modification time" in perfctl.error("report", "-i", "in.data", "--until", "@1600000000")


@pytest.mark.parametrize(
    "window",
    [
        ["--last", "1m", "--all"],
        ["--since", "now", "--around", "now"],
        ["--span", "1m"],
        ["--since", "-1m", "--until", "-2m"],
        ["--since", "teatime"],
        ["--last", "0"],
    ],
)
def test_a_window_that_makes_no_sense_is_wrong_usage(perfctl, scratch, window):
    small_recording().save(scratch / "in.data")
    assert window[0] in perfctl.error("report", "-i", "in.data", *window, status=2)


def test_a_sample_in_several_files_counts_once(perfctl, scratch):
    whole, part = small_recording(), small_recording()
    part.records = part.records[:4] + part.records[20:]
    for recording in (whole, part):  # the same sample twice in one file is two samples
        recording.records.append(recording.records[-1])
    part.sample(2 * SECOND, 20, [USER, 0x10024, 0x10100])
    whole.save(scratch / "perf.data.1")
    part.save(scratch / "perf.data.2")
    expected = {"a;a+0x100;a+0x1a": 31, "b;b+0x100;b+0x24": 11}
    assert folded(perfctl, "-i", "perf.data.1", "-i", "perf.data.2", "--jobs", 2) == expected
    assert folded(perfctl, "-i", ".", "-i", "perf.data.2") == expected

    part.features[pd.HOSTNAME] = part.string("another")
    part.save(scratch / "perf.data.2")
    assert sum(folded(perfctl, "-i", ".").values()) == 41 + 26


@pytest.mark.parametrize("output", ["/dev/stdout", "/dev/fd/1"])
def test_standard_output_by_any_name_gets_only_the_recording(perfctl, scratch, output):
    small_recording().save(scratch / "in.data")
    expected = perfctl("convert", "-i", "in.data", "-o", "-", text=False).stdout
    assert perfctl("convert", "-i", "in.data", "-o", output, text=False).stdout == expected


def test_a_folder_is_searched_in_depth(perfctl, scratch):
    for host in ("one", "two"):
        recording = small_recording()
        recording.features[pd.HOSTNAME] = recording.string(host)
        (scratch / "hosts" / host).mkdir(parents=True)
        recording.save(scratch / "hosts" / host / "perf.data")
    (scratch / "hosts/other.tar.zst").write_bytes(b"no bundle")
    result = perfctl("export", "--format", "folded", "-i", "hosts")
    assert sum(pd.parse_folded(result.stdout).values()) == 80
    assert "other.tar.zst" in result.stderr


@pytest.mark.parametrize(
    ("globs", "hosts"),
    [(["web-1"], ["web-1"]), (["WEB-*"], ["web-1", "web-2"]), (["db", "*-2"], ["db", "web-2"])],
)
def test_hosts_are_chosen_by_name(perfctl, scratch, globs, hosts):
    for host in ("db", "web-1", "web-2"):
        recording = small_recording()
        recording.features[pd.HOSTNAME] = recording.string(host)
        recording.save(scratch / f"{host}.data")
    source = ["-i", scratch, *(f"--host={glob}" for glob in globs)]

    rows = perfctl.json("report", *source, "--by", "host")["rows"]
    assert [(row["name"], row["self"]) for row in rows] == [(host, 40) for host in hosts]
    assert "--host " in perfctl("timeline", *source).stdout.split("To see why")[1]
    assert "no host 'web'" in perfctl.error("report", "-i", scratch, "--host", "web")
