"""Recordings that stock perf makes here and now, with perf as the judge of what is in them."""

import collections
import functools
import json
import re
from pathlib import Path

import pytest

from support.needs import need_program, need_sampling
from support.perf import perf, perf_count, perf_script
from support.perfdata import folded
from support.workloads import workload

RECORD = ["record", "--quiet", "--no-buildid-cache", "--no-bpf-event"]  # the last saves a second
FRAME_POINTERS = "-fno-omit-frame-pointer"
KINDS = {
    "flat": [],
    "chains": ["-g", "--sample-cpu"],
    "compressed": ["-g", "-z", "-m", "8"],
    "pipe": ["-g"],
    "compressed pipe": ["-g", "-z"],
    "threads": ["-g", "--threads", "--sample-cpu"],
    "compressed threads": ["-g", "--threads", "-z"],
    "two events": ["-g", "-e", "page-faults"],
    "no times": ["-g", "--no-timestamp", "--per-thread"],
    "dwarf": ["--call-graph", "dwarf", "-z"],
}


@pytest.fixture(scope="module")
def record(module_scratch):
    """Makes each kind of recording once."""
    need_sampling()

    @functools.cache
    def make(kind):
        path = module_scratch / f"{kind}.data"
        command = [*RECORD, "-e", "cpu-clock", "-F", 2000, *KINDS[kind]]
        program = ["--", workload("maze", *[FRAME_POINTERS] * (kind != "dwarf")), 0.08, 2]
        if kind.endswith("pipe"):
            with path.open("wb") as output:
                perf(*command, "-o", "-", *program, stdout=output)
        else:
            perf(*command, "-o", path, *program)
        return path

    return make


def perf_self_counts(path):
    """Of the first event: samples and period for each of the workload's and kernel's functions."""
    options = ["--stdio", "--no-children", "-g", "none", "--no-inline", "-t", "|"]
    text = perf("report", "-f", "-i", path, *options, "-F", "sample,period,dso,sym").stdout
    counts = collections.defaultdict(lambda: [0, 0])
    for line in text.split("# Samples:")[1].splitlines():
        if match := re.fullmatch(r"\s*(\d+)\s*\|\s*(\d+)\s*\|(.*?)\s*\|\[.\] (.*?)\s*", line):
            counts[match[3], match[4]][0] += int(match[1])
            counts[match[3], match[4]][1] += int(match[2])
    return dict(counts)


def by_binary(counts):
    totals = collections.Counter()
    for (binary, _), (samples, _) in counts.items():
        totals[binary] += samples
    return totals


def script(path):
    return perf("script", "-f", "-i", path, "--ns", "--no-inline").stdout


@pytest.mark.threads
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "compressed pipe"])
def test_counts_equal_those_of_perf_report(perfctl, record, kind):
    theirs = perf_self_counts(record(kind))
    rows = perfctl.json("report", "-i", record(kind), "--jobs", 2)["rows"]
    ours = {(r["binary"], r["name"]): [r["self"], r["self_period"]] for r in rows if r["self"]}
    # Elsewhere, one address may have several right names.
    own = {key: value for key, value in theirs.items() if key[1].startswith("room_")}
    assert len(own) >= 8
    assert {key: value for key, value in ours.items() if key[1].startswith("room_")} == own
    assert by_binary(ours)["maze"] == by_binary(theirs)["maze"]
    assert by_binary(ours).total() == by_binary(theirs).total()


def test_totals_and_kernel_names_equal_those_of_perf(perfctl, record):
    samples = perf_script(record("chains"))
    theirs = collections.Counter(name for sample in samples for name in set(sample.symbols))
    rows = perfctl.json("report", "-i", record("chains"))["rows"]
    ours = {row["name"]: row["total"] for row in rows}
    names = [f"room_{number}" for number in range(16)] + ["wander", "do_syscall_64"]
    assert {name: ours.get(name, 0) for name in names} == {name: theirs[name] for name in names}
    assert ours["room_0"] > len(samples) / 2


@pytest.mark.parametrize("kind", ["pipe", "compressed pipe", "chains"])
def test_standard_input(perfctl, record, kind):
    data = record(kind).read_bytes()
    result = perfctl("report", "-i", "-", "--json", stdin_data=data, text=False)
    listed = perf("script", "-f", "-i", record(kind), "-G", "-F", "tid").stdout
    assert json.loads(result.stdout)["samples"] == listed.count("\n") > 100


@pytest.mark.parametrize("kind", KINDS)
def test_perf_script_prints_the_same_after_convert(perfctl, scratch, record, kind):
    perfctl("convert", "-i", record(kind), "-o", "small.data", "--level", 9)
    perfctl("convert", "-i", "small.data", "-o", "plain.data", "--uncompressed")
    perfctl("verify", "-i", "small.data", "plain.data")
    original = script(record(kind))
    assert "room_" in original
    assert script(scratch / "small.data") == original
    assert script(scratch / "plain.data") == original
    assert (scratch / "small.data").stat().st_size < (scratch / "plain.data").stat().st_size
    assert "COMPRESSED" not in perf("report", "-i", scratch / "plain.data", "--stats").stdout


def test_convert_between_pipes_and_in_place(perfctl, scratch, record):
    data = record("pipe").read_bytes()
    result = perfctl("convert", "-i", "-", "-o", "-", stdin_data=data, text=False)
    (scratch / "out.data").write_bytes(result.stdout)
    perfctl("convert", "-i", "out.data", "-o", "out.data", "--uncompressed")
    assert (scratch / "out.data").stat().st_mode & 0o777 == 0o600
    assert folded(perfctl, "-i", "out.data") == folded(perfctl, "-i", record("pipe"))


@pytest.mark.parametrize(
    "flags",
    [["--level", "23"], ["--level", "3", "--uncompressed"], ["-i", "other.data"], ["-o", ""]],
)
def test_wrong_usage_of_convert(perfctl, scratch, flags):
    perfctl.error("convert", "-i", "in.data", "-o", "out.data", *flags, status=2)
    assert list(scratch.iterdir()) == []


def test_counters_of_a_group_are_not_shown_as_idle(perfctl, scratch):
    need_sampling()
    events = ["-e", "{cpu-clock,page-faults}:S"]
    perf(*RECORD, *events, "-o", scratch / "in.data", "--", workload("busy"), 0.05)
    assert perfctl.json("report", "-i", "in.data")["rows"][0]["name"] == "busy_inner"
    assert ":S" in perfctl.error("report", "-i", "in.data", "--event", "page-faults")


def test_jit_code_is_named_from_the_map_of_the_runtime(perfctl, scratch):
    need_sampling()
    code = "function hot(n) { let s = 0; while (n--) s ^= n; return s }; console.log(process.pid)"
    # Starting up takes CPU time too, and a compiler on another thread may not get any.
    code += "; const then = process.cpuUsage(); while (process.cpuUsage(then).user < 3e5) hot(1e6)"
    node = [need_program("node"), "--perf-basic-prof", "--single-threaded", "-e", code]
    recorded = perf(*RECORD, "-e", "cpu-clock", "-o", "perf.data", "--", *node, cwd=scratch)
    try:
        rows = perfctl.json("report", "-i", "perf.data")["rows"]
    finally:
        Path(f"/tmp/perf-{int(recorded.stdout)}.map").unlink()
    assert any("hot" in row["name"] and row["binary"] == "[jit]" for row in rows)


def own_frames(names):
    return tuple(name for name in names if name.startswith(("room_", "wander", "main")))


@pytest.mark.threads
def test_stack_copies_are_unwound(perfctl, scratch, record):
    stacks = folded(perfctl, "-i", record("dwarf"), "--jobs", 2)
    in_rooms = {stack: count for stack, count in stacks.items() if ";room_" in stack}
    whole = {stack: count for stack, count in in_rooms.items() if "[truncated]" not in stack}
    # The kernel copies nothing from a page of the stack that is just being faulted in.
    assert sum(whole.values()) > max(100, 0.95 * sum(in_rooms.values()))
    assert [stack for stack in whole if ";wander;room_0" not in stack] == []

    result = perfctl.json("convert", "-i", record("dwarf"), "-o", "chains.data", "--unwind")
    assert result["stacks_unwound"] > 100
    assert folded(perfctl, "-i", "chains.data") == stacks
    assert perf_count(scratch / "chains.data") == sum(stacks.values())
    assert (scratch / "chains.data").stat().st_size < record("dwarf").stat().st_size

    ours = collections.Counter()
    for stack, count in stacks.items():
        ours[own_frames(reversed(stack.split(";")[1:]))] += count
    seen = perf_script(scratch / "chains.data", cpu=False)
    assert collections.Counter(own_frames(sample.symbols) for sample in seen) == ours


def test_a_rebuilt_binary_neither_names_nor_unwinds(perfctl, scratch):
    need_sampling()
    program, saved = scratch / "program", scratch / "saved"
    saved.mkdir()
    for path in (program, saved / "program"):
        path.write_bytes(workload("busy").read_bytes())
        path.chmod(0o755)
    options = ["-e", "cpu-clock:u", "--call-graph", "dwarf"]
    perf(*RECORD, *options, "-o", scratch / "in.data", "--", program, 0.05)
    program.write_bytes(workload("maze").read_bytes())

    stacks = folded(perfctl, "-i", "in.data")
    assert re.fullmatch(r"program;\[truncated\];program\+0x\w+", max(stacks, key=stacks.get))
    perfctl("convert", "-i", "in.data", "-o", "out.data", "--unwind")
    assert any(
        s.frames[-1].dso == "[truncated]" for s in perf_script(scratch / "out.data", cpu=False)
    )

    stacks = folded(perfctl, "-i", "in.data", "--symbol-dir", saved)
    assert max(stacks, key=stacks.get).endswith(";main;busy_outer;busy_inner")


@pytest.mark.threads
def test_the_result_is_the_same_for_any_number_of_threads(perfctl, record):
    perfctl("convert", "-i", record("chains"), "-o", "indexed.data")
    inputs = ["-i", "indexed.data", "-i", record("compressed"), "-i", record("threads")]
    for kind in ("pprof", "jsonl"):
        outputs = {
            perfctl("export", "--format", kind, *inputs, "--jobs", jobs, text=False).stdout
            for jobs in (1, 2, 7)
        }
        assert len(outputs) == 1
