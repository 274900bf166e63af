"""Input that is not what it claims to be: one clear line, or a warning and what can be read."""

import json
import random
import re
import struct

import pytest

from support import perfdata as pd
from support.needs import need_program, sanitized
from support.perfdata import SECOND, SMALL_FOLDED, USER, Recording, parse_folded, small_recording
from support.programs import PERFCTL, run

GOOD = small_recording().as_file()
DATA_AT, DATA_SIZE = struct.unpack_from("QQ", GOOD, 40)
SAMPLE_SIZE = len(small_recording().records[-1])
LAST_SAMPLE_AT = DATA_AT + DATA_SIZE - SAMPLE_SIZE


def patched(offset, layout, value):
    data = bytearray(GOOD)
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


HOPELESS = {
    "empty": (b"", "offset 0: the file is empty"),
    "text": (b"main;work 12\n" * 20, "offset 0: this is not perf.data"),
    "only the magic": (GOOD[:8], "offset 8: the file is cut short"),
    "half a header": (GOOD[:60], "offset 60: the file is cut short"),
    "header size": (patched(8, "Q", 40), "offset 8: 40 is no possible size"),
    "attr size": (patched(16, "Q", 0), "offset 16: 0 is no possible size"),
    "attrs size": (patched(32, "Q", 2**63), "would pass the end"),
    "no attrs": (patched(32, "Q", 0), "describes no event"),
    "ids size": (patched(DATA_AT - 8, "Q", 2**64 - 8), "would pass the end"),
    "data offset": (patched(40, "Q", 2**64 - 1), "offset 40"),
    "first record": (patched(DATA_AT + 6, "H", 0), f"offset {DATA_AT}: a record of type 3"),
    "cut before the samples": (GOOD[: DATA_AT + 20], "cut short"),
    "pipe of noise": (b"PERFILE2" + struct.pack("Q", 16) + bytes(64), "offset 16"),
}


@pytest.mark.parametrize("case", HOPELESS)
def test_what_cannot_be_read_gets_one_line(perfctl, scratch, case):
    data, expected = HOPELESS[case]
    (scratch / "bad.data").write_bytes(data)
    for command in (["report"], ["convert", "-o", "out.data"]):
        line = perfctl.error(*command, "-i", "bad.data")
        assert "bad.data" in line
        assert expected in line
    assert [path.name for path in scratch.iterdir()] == ["bad.data"]


DAMAGED = {
    "cut inside a sample": (GOOD[: LAST_SAMPLE_AT + 20], 39, "cut short"),
    "cut before the features": (GOOD[: DATA_AT + DATA_SIZE + 4], 40, "table of features"),
    "never finished": (patched(48, "Q", 0)[: DATA_AT + DATA_SIZE], 40, "never finished"),
    "record size": (patched(LAST_SAMPLE_AT + 6, "H", 4), 39, f"offset {LAST_SAMPLE_AT}"),
    "chain length": (
        patched(LAST_SAMPLE_AT - SAMPLE_SIZE + 56, "Q", 2**61),
        39,
        f"offset {LAST_SAMPLE_AT - SAMPLE_SIZE}",
    ),
    "text of a feature": (
        patched(DATA_AT + DATA_SIZE + 32, "I", 2**31),
        40,
        "feature section is malformed",
    ),
    "feature size": (patched(DATA_AT + DATA_SIZE + 8, "Q", 2**40), 40, "feature section"),
    "cut pipe": (small_recording().as_pipe()[:-10], 39, "cut short"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_what_is_left_of_a_damaged_file_is_reported(perfctl, scratch, case):
    data, samples, expected = DAMAGED[case]
    (scratch / "bad.data").write_bytes(data)
    for command in (["report"], ["convert", "-o", "out.data"]):
        result = perfctl(*command, "-i", "bad.data", "--json")
        assert json.loads(result.stdout)["samples"] == samples
        assert re.search(f"warning: bad.data: .*{expected}", result.stderr)
    assert perfctl("report", "-i", "out.data").stderr == ""


def test_a_damaged_file_among_good_ones(perfctl, scratch):
    (scratch / "good.data").write_bytes(GOOD)
    (scratch / "empty.data").write_bytes(b"")
    result = perfctl("export", "--format", "folded", "-i", ".")
    assert parse_folded(result.stdout) == SMALL_FOLDED
    assert "empty.data" in result.stderr
    assert "empty.data" in perfctl.error("report", "-i", "good.data", "-i", "empty.data")


def test_inputs_that_are_no_files(perfctl, scratch):
    (scratch / "folder").mkdir()
    assert "No such file" in perfctl.error("report", "-i", "missing.data")
    assert "holds no recording" in perfctl.error("report", "-i", "folder")
    assert "not perf.data" in perfctl.error("report", "-i", "/dev/zero")
    assert "standard input" in perfctl.error("report", "-i", "-", stdin_data="hello, world")


def two_programs(perfctl, scratch):
    """An indexed file with a chunk of context and one of samples for each of two programs."""
    recording = Recording()
    for start, name in ((SECOND, "old"), (2 * SECOND, "new")):
        recording.comm(start, 10, name)
        recording.mmap(start, 10, 0x10000, 0x1000, f"/nowhere/{name}")
        for i in range(1, 6):
            recording.sample(start + i, 10, [USER, 0x10010])
        recording.add(pd.ROUND)
    recording.save(scratch / "in.data")
    perfctl("convert", "-i", "in.data", "-o", "indexed.data", "--level", 0)
    return (scratch / "indexed.data").read_bytes()


def test_damaged_context_gives_no_wrong_name(perfctl, scratch):
    data = two_programs(perfctl, scratch)
    (scratch / "bad.data").write_bytes(data.replace(b"/nowhere/new", b"/nowhere/NEW", 1))
    result = perfctl("export", "--format", "folded", "-i", "bad.data")
    assert parse_folded(result.stdout) == {"old;old+0x10": 5, ":10;[unknown]": 5}
    assert "offset" in result.stderr


def test_a_damaged_chunk_costs_only_its_samples_and_leaves_a_gap(perfctl, scratch):
    data = two_programs(perfctl, scratch)
    time = struct.pack("Q", SECOND + 3)
    (scratch / "bad.data").write_bytes(data.replace(time, bytes(8), 1))
    report = perfctl.json("report", "-i", "bad.data")
    assert [(row["name"], row["self"]) for row in report["rows"]] == [("new+0x10", 5)]
    assert [gap["cause"] for gap in report["gaps"]] == ["damaged"]


def bomb_of(record, copies):
    """zstd frames may follow each other, so a small one is repeated."""
    need_program("zstd")
    recording = Recording()
    frame = pd.zstd(record * (16 * 2**20 // len(record)))
    for _ in range(copies):
        recording.add(pd.COMPRESSED, frame)
    return recording.as_file()


def sole_record(add):
    recording = Recording()
    add(recording)
    return recording.records[0]


BOMBS = {
    "zeros": (bytes(8), "impossible size"),
    "samples": (sole_record(lambda r: r.sample(1, 1, [USER, *[1] * 1000])), "times its size"),
    "maps": (sole_record(lambda r: r.mmap(1, 1, 0x1000, 0x1000, "/x")), "processes and maps"),
}


@pytest.mark.parametrize("case", BOMBS)
def test_a_compression_bomb_is_refused_in_bounded_memory(scratch, case):
    record, expected = BOMBS[case]
    (scratch / "bomb.data").write_bytes(bomb_of(record, 128))  # 2 GiB
    limit = [] if sanitized() else ["prlimit", f"--as={400 * 2**20}"]
    result = run(*limit, PERFCTL, "report", "-i", scratch / "bomb.data", status=1)
    assert re.fullmatch(f".*at offset \\d+: .*{expected}.*\n", result.stderr)


def test_very_many_overlapping_maps_take_bounded_work(scratch):
    """Each sample lies in every map. To look at them all would take minutes."""
    recording, count = Recording(), 200_000
    recording.comm(0, 10, "a")
    for i in range(1, count + 1):
        recording.mmap(i, 10, 0x10000, 0x1000 + i, f"/nowhere/{'ab'[i % 2]}")
        recording.sample(i, 10, [USER, 0x10010])
    path = recording.save(scratch / "maps.data")

    result = run("prlimit", "--cpu=30", PERFCTL, "export", "--format", "folded", "-i", path)

    assert parse_folded(result.stdout) == {"a;a+0x10": count // 2, "a;b+0x10": count // 2}


def test_what_is_not_supported_is_named(perfctl, scratch):
    def refusal(recording):
        return perfctl.error("report", "-i", recording.save(scratch / "in.data"))

    trace = Recording()
    trace.records.append(trace.record(pd.AUXTRACE, trace.words([16, 0, 0, 0, 0])) + bytes(16))
    assert "hardware trace" in refusal(trace)

    later = Recording()
    later.add(200, bytes(8))
    assert "later perf" in refusal(later)

    method = small_recording()
    method.features[pd.COMPRESSION] = method.pack("5I", 0, 2, 3, 1, 4096)
    assert "compression method 2" in refusal(method)

    part = small_recording()
    part.features[pd.DIR_FORMAT] = part.words([1])
    assert "--threads" in refusal(part)


def test_a_sample_of_an_unknown_event_costs_only_itself(perfctl, scratch):
    recording = small_recording(events=(0, 2))
    recording.sample(SECOND, 10, [USER, 0x10010], event=77)

    result = perfctl("report", "--json", "-i", recording.save(scratch / "in.data"))

    assert [event["samples"] for event in json.loads(result.stdout)["events"]] == [40, 0]
    assert "the id 77, which no event has" in result.stderr


def test_a_hardware_trace_beside_samples_survives_conversion(perfctl, scratch):
    recording, trace = small_recording(), random.Random(1).randbytes(300_000)
    header = recording.record(pd.AUXTRACE, recording.words([len(trace), 0, 0, 0, 0]))
    recording.records.insert(10, header + trace)
    recording.save(scratch / "in.data")

    perfctl("convert", "-i", "in.data", "-o", "small.data")
    perfctl("convert", "-i", "small.data", "-o", "plain.data", "--uncompressed")

    for name in ("small.data", "plain.data"):
        assert header + trace in (scratch / name).read_bytes()
        assert pd.folded(perfctl, "-i", name) == SMALL_FOLDED


def test_a_stream_that_began_in_another_file(perfctl, scratch):
    need_program("zstd")
    recording = small_recording()
    recording.compress(100)
    del recording.records[0]
    assert "--switch-output" in perfctl.error("report", "-i", recording.save(scratch / "in.data"))


def test_stack_copies_of_another_architecture_are_marked_as_truncated(perfctl, scratch):
    recording = Recording(fields=pd.USUAL | pd.REGS_USER | pd.STACK_USER)
    recording.features[pd.ARCH] = recording.string("riscv64")
    state = recording.words([2, *[0] * 20, 8, 0, 8])
    recording.sample(1, 10, [pd.KERNEL, 2**63], tail=state)
    recording.save(scratch / "in.data")
    result = perfctl("export", "--format", "folded", "-i", "in.data")
    assert parse_folded(result.stdout) == {":10;[truncated];[unknown]_[k]": 1}
    assert "only for x86-64" in result.stderr
    assert "riscv64" in perfctl.error("convert", "-i", "in.data", "-o", "out.data", "--unwind")


@pytest.mark.parametrize("seed", range(3))
def test_random_damage_never_crashes(perfctl, scratch, seed):
    generator = random.Random(seed)
    original = [GOOD, small_recording(order=">").as_pipe(), two_programs(perfctl, scratch)][seed]
    for _ in range(15):
        data = bytearray(original)
        for _ in range(4):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 0x7F, 0x80, 0xFF])
        (scratch / "bad.data").write_bytes(data)
        result = perfctl("timeline", "-i", "bad.data", status=None)
        assert result.returncode in (0, 1), result.stderr


def test_a_damaged_file_is_not_converted_onto_itself(perfctl, scratch):
    data = GOOD[: LAST_SAMPLE_AT + 20]
    (scratch / "bad.data").write_bytes(data)
    result = perfctl("convert", "-i", "bad.data", "-o", "./bad.data", status=1)
    assert "another name" in result.stderr
    assert (scratch / "bad.data").read_bytes() == data
