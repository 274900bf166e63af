"""Snapshots and conversions that go through a pipe, to stock perf and back to perfctl."""

import json
import re
import shutil
import socket

import pytest

from support.needs import need_program, need_sampling
from support.perf import PERFS, assert_readable, parse_script, perf, perf_script, script_command
from support.programs import ROOT
from support.workloads import workload


@pytest.fixture
def store(scratch):
    need_program("perf")
    return shutil.copytree(ROOT / "tests/fixtures/format-1", scratch / "store")


def piped_to_perf(stream, *args, **options):
    result = perf(*args, stdin_data=stream, text=False, **options)
    # The fixture has a ring overflow.
    assert re.fullmatch(rb"(Warning:\nProcessed \d+ samples and lost \S+\s*)?", result.stderr)
    return result.stdout.decode()


@pytest.mark.parametrize("flags", [[], ["--uncompressed"], ["--comm", "busy"]])
def test_a_pipe_gives_what_a_file_gives(perfctl, scratch, store, flags):
    file, saved, symbols = scratch / "file.data", scratch / "saved.data", store / "symbols"
    perfctl("snapshot", "--all", *flags, "-o", file)
    stream = perfctl("snapshot", "--all", *flags, "-o", "-", text=False).stdout
    saved.write_bytes(stream)

    for program in PERFS:
        options = {"program": program, "symbols": symbols}
        wanted = perf_script(file, **options)
        assert any("busy_inner" in sample.symbols for sample in wanted)
        assert parse_script(piped_to_perf(stream, *script_command("-"), **options)) == wanted
        assert perf_script(saved, **options) == wanted
        report = piped_to_perf(stream, "report", "-i", "-", "--stdio", "--header", **options)
        assert "hostname : " in report and "of event 'cpu-clock'" in report
        assert "busy_outer" in report

    # The daemon of the fixture crashed, so its last gap runs up to the moment of each call.
    wanted = perfctl.json("report", "-i", file)
    piped = json.loads(perfctl("report", "-i", "-", "--json", stdin_data=stream, text=False).stdout)
    assert piped == perfctl.json("report", "-i", saved)
    assert piped["rows"] == wanted["rows"] and piped["gaps"][:3] == wanted["gaps"][:3] != []
    assert perfctl.json("verify", "-i", saved)["files"][0]["samples"] == wanted["samples"]
    rows = [perfctl("export", "--format", "jsonl", "-i", path).stdout for path in (saved, file)]
    assert rows[0] == rows[1] and "machine_id" in rows[0]


@pytest.mark.usefixtures("store")
def test_a_socket_is_a_pipe_too(perfctl):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        perfctl("snapshot", "--all", "-o", "-", stdout=theirs)
        assert ours.recv(16) == b"PERFILE2" + (16).to_bytes(8, "little")


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize("share", [0.02, 0.3, 0.7, 0.999])
def test_a_stream_that_is_cut_short_says_so(perfctl, scratch, share):
    stream = perfctl("snapshot", "--all", "-o", "-", text=False).stdout
    (scratch / "cut.data").write_bytes(stream[: int(len(stream) * share)])

    assert not perfctl.json("verify", "-i", "cut.data", status=1)["files"][0]["ok"]
    assert "cut.data" in perfctl("report", "-i", "cut.data", status=None).stderr


@pytest.mark.usefixtures("store")
def test_a_stream_that_went_through_perf_inject_keeps_its_samples(perfctl, scratch):
    stream = perfctl("snapshot", "--all", "--uncompressed", "-o", "-", text=False).stdout
    injected = perf("inject", "-b", stdin_data=stream, text=False).stdout
    (scratch / "injected.data").write_bytes(injected)

    wanted = perfctl.json("report", "--all")["samples"]
    assert perfctl.json("report", "-i", "injected.data")["samples"] == wanted


def test_a_conversion_of_two_events_goes_through_a_pipe(perfctl, scratch):
    need_sampling()
    need_program("perf")
    original, saved = scratch / "original.data", scratch / "saved.data"
    events = ["-e", "cpu-clock", "-e", "page-faults"]
    perf("record", "-N", "-g", *events, "-o", original, "--", workload("busy"), 0.05)
    stream = perfctl("convert", "-i", original, "-o", "-", text=False).stdout
    saved.write_bytes(stream)

    script = ["script", "-G", "-F", "event,time,ip,sym", "-i"]
    for program in PERFS:
        wanted = perf(*script, original, program=program).stdout
        assert "page-faults" in wanted and "cpu-clock" in wanted
        assert piped_to_perf(stream, *script, "-", program=program).split() == wanted.split()
    assert perfctl.json("verify", "-i", saved)["files"][0]["samples"] == assert_readable(original)
