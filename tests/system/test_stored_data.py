"""list, snapshot and verify with no daemon, on made-up stores, with stock perf as the judge."""

import json
import os
import shlex
import shutil
import socket
import stat
from pathlib import Path

import pytest

from support.needs import need_program
from support.perf import assert_readable, perf, perf_count, perf_script
from support.programs import ROOT, helper_program, run
from support.store import (
    CONTEXT,
    SAMPLES,
    VERSION_OFFSET,
    causes,
    chunks_of,
    damage,
    flip_byte,
    listed_samples,
    make_store,
)

SECOND = 10**9
START_NS = 1000 * SECOND
ROUND_SAMPLES = 2 * 50
ALL_SAMPLES = 3 * 4 * ROUND_SAMPLES


@pytest.fixture
def segments(scratch):
    need_program("perf")
    return make_store(scratch / "store", segments=3, rounds=4, samples=50)


def stage_at(sample):
    return f"stage{(sample.time_ns - START_NS) // SECOND % 4}"


def test_perf_reads_all_that_was_synced_after_every_fault_and_every_cut(scratch):
    need_program("perf")
    counts = run(helper_program("store-faults"), scratch, timeout=280).stdout.split()
    assert len(counts) == 12
    assert min(map(int, counts)) >= 10, "some kind of fault was hardly tried"
    files = list(scratch.glob("*.perf.data"))
    assert len(files) >= 10
    for path in files:
        assert assert_readable(path, programs=["perf"]) == int(path.name.split("-")[0])


@pytest.mark.parametrize("flags", [[], ["--uncompressed"]])
def test_a_window_over_segments_has_exactly_its_samples(perfctl, scratch, segments, flags):
    start = perfctl.json("list")["segments"][0]["start_us"] // 10**6
    window = ["--since", f"@{start + 2}.5", "--until", f"@{start + 9}.26"]
    (file,) = perfctl.json("snapshot", *window, *flags)["files"]
    path = scratch / file["path"]

    since, until = START_NS + 2_500_000_000, START_NS + 9_260_000_000
    wanted = [s for part in segments for s in perf_script(part) if since <= s.time_ns < until]
    assert perf_script(path) == wanted
    assert all(sample.comm == stage_at(sample) for sample in wanted)
    assert assert_readable(path) == file["samples"] == len(wanted) == 676
    assert (file["start_us"], file["end_us"]) == (
        start * 10**6 + 2_500_000,
        start * 10**6 + 9_260_000,
    )
    assert file["bytes"] == path.stat().st_size
    assert perfctl.json("verify", "-i", path)["files"][0]["samples"] == len(wanted)
    stats = perf("report", "--stats", "-i", path).stdout
    assert ("COMPRESSED events" in stats) == (not flags)


@pytest.mark.usefixtures("segments")
def test_the_default_file_is_private_and_keeps_its_predecessor(perfctl, scratch):
    (scratch / "perf.data").write_text("earlier")
    assert "perf.data: 1,200 samples" in perfctl("snapshot").stdout
    assert (scratch / "perf.data.old").read_text() == "earlier"
    assert stat.S_IMODE((scratch / "perf.data").stat().st_mode) == 0o600
    with (scratch / "redirected").open("wb") as output:
        perfctl("snapshot", "-o", "-", stdout=output)
    assert (scratch / "redirected").read_bytes() == (scratch / "perf.data").read_bytes()


@pytest.mark.usefixtures("segments")
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["snapshot", "--until", "2001-01-01 00:00"], 1, "the recording runs from"),
        (["snapshot", "--all", "--last", "1m"], 2, "more than one way"),
        (["snapshot", "--pid", "1"], 1, "matches --pid 1"),
        (["snapshot", "other"], 1, "name one that has: default"),
        (["snapshot", "../x"], 2, "not a valid session name"),
        (["snapshot", "-o", "missing/x"], 1, "cannot write missing/x"),
        (["snapshot", "-o", "-", "--json"], 2, "standard output"),
        (["snapshot", "-o", "/dev/full"], 1, "No space left"),
        (["list", "--store", "nowhere"], 1, "no store at nowhere"),
        (["verify", "other"], 1, "has no data"),
        (["report", "defualt"], 1, "name one that has: default"),
        (["report", "perf.data"], 1, "write -i before it"),
        (["verify", "perf.data"], 1, "write -i before it"),
        (["snapshot", "new.data"], 1, "write -o before it"),
        (["flame", "new.html"], 1, "write -o before it"),
        (["verify", "default", "other"], 2, "one session"),
        (["top"], 1, "no daemon records"),
        (["convert", "-i", "store"], 2, "give -i FILE and -o FILE"),
        (["convert", "-i", "store", "-o", "-", "--json"], 2, "beside --json"),
        (["convert", "-i", "store", "-o", "x"], 1, "store"),
        (["convert", "-i", "x", "-o", "y", "--symbol-dir", "z"], 1, "--symbol-dir z"),
        (["snapshot", "-o", "missing/x"], 1, "choose another place with -o"),
        (["snapshot", "--bundle", "-o", "missing/x"], 1, "choose another place with -o"),
        (["flame", "-o", "missing/x"], 1, "choose another place with -o"),
    ],
)
def test_bad_requests_get_one_line_and_leave_no_file(perfctl, scratch, arguments, status, words):
    assert words in perfctl.error(*arguments, status=status)
    assert [path.name for path in scratch.iterdir()] == ["store"]


@pytest.mark.usefixtures("segments")
@pytest.mark.parametrize("command", ["list", "report"])
def test_a_narrow_terminal_has_no_line_broken(perfctl, command):
    wide = perfctl(command).stdout.splitlines()
    narrow = perfctl(command, env={"COLUMNS": 44}).stdout.splitlines()

    assert max(map(len, narrow)) <= 44 < max(map(len, wide))
    assert len(narrow) >= len(wide)


def test_the_list_keeps_the_names_of_files_in_80_columns(perfctl, segments):
    table = perfctl("list", env={"COLUMNS": 80}).stdout

    assert all(segment.name in table for segment in segments)
    assert max(map(len, table.splitlines())) <= 80


def test_a_damaged_chunk_is_named_and_costs_only_itself(perfctl, scratch, segments):
    chunk = [chunk for chunk in chunks_of(segments[1]) if chunk.kind == SAMPLES][3]
    damage(segments[1], chunk)

    files = perfctl.json("verify", status=1)["files"]
    assert [file["ok"] for file in files] == [True, False, True]
    assert f"offset {chunk.offset}" in files[1]["problems"][0]
    assert f"offset {chunk.offset}" in perfctl("verify", "-i", *segments, status=1).stdout

    answer = perfctl.json("snapshot")
    assert [(gap["cause"], gap["lost"]) for gap in answer["gaps"]] == [("damaged", chunk.samples)]
    assert assert_readable(scratch / "perf.data") == ALL_SAMPLES - chunk.samples
    assert "damaged" in perfctl("snapshot").stderr


def test_verify_checks_a_folder(perfctl, scratch, segments):
    (scratch / "empty").mkdir()
    damage(segments[2], chunks_of(segments[2])[-1])

    files = perfctl.json("verify", "-i", "store", "empty", status=1)["files"]

    assert [file["ok"] for file in files] == [True, True, False, False]
    assert "holds no" in files[3]["problems"][0]


def test_damage_stays_a_gap_in_a_filtered_or_converted_copy(perfctl, segments):
    chunk = [chunk for chunk in chunks_of(segments[1]) if chunk.kind == SAMPLES][3]
    damage(segments[1], chunk)

    perfctl("snapshot", "--cpus", "0-1", "-o", "filtered.data")
    assert perfctl.json("convert", "-i", segments[1], "-o", "once.data")["damaged"] == 1
    perfctl("convert", "-i", "once.data", "-o", "twice.data", "--level", 1)

    copies = {"filtered": ALL_SAMPLES, "once": ALL_SAMPLES // 3, "twice": ALL_SAMPLES // 3}
    for name, samples in copies.items():
        report = perfctl.json("report", "-i", f"{name}.data")
        assert report["samples"] == samples - chunk.samples
        assert [(g["cause"], g["lost"]) for g in report["gaps"]] == [("damaged", chunk.samples)]


def test_a_session_with_no_readable_segment_says_why(perfctl, segments):
    for segment in segments:
        os.truncate(segment, 200)

    assert "no segment can be read" in perfctl.error("report")


@pytest.mark.usefixtures("segments")
def test_a_daemon_that_never_answers_does_not_hide_the_store(perfctl, scratch):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(scratch / "control.sock"))
        listener.listen()

        result = perfctl("report", "--json")

    assert json.loads(result.stdout)["samples"] == ALL_SAMPLES
    assert "without the newest samples" in result.stderr
    assert "did not answer" in result.stderr


@pytest.mark.usefixtures("segments")
def test_a_missing_temporary_folder_is_named(perfctl, scratch):
    nowhere = {"TMPDIR": scratch / "nowhere"}
    perfctl("snapshot", "--bundle", "-o", "bundle")

    assert "TMPDIR" in perfctl.error("report", "-i", "bundle", env=nowhere)
    assert "TMPDIR" in perfctl.error("snapshot", "--cpus", "0", env=nowhere)
    assert sorted(path.name for path in scratch.iterdir()) == ["bundle", "store"]


@pytest.mark.usefixtures("segments")
def test_the_command_that_a_timeline_suggests_can_be_pasted(perfctl, scratch):
    odd = (scratch / "store").rename(scratch / "it's a $store")
    source = ["--store", str(odd), "--cpus", "1"]

    program, *words = shlex.split(perfctl("timeline", *source).stdout.splitlines()[-1])

    assert [program, *words[:5]] == ["perfctl", "flame", *source]
    assert perfctl.json(*words)["samples"] > 0


def test_damaged_context_leaves_frames_unnamed_and_never_misnamed(perfctl, scratch, segments):
    damage(segments[1], [chunk for chunk in chunks_of(segments[1]) if chunk.kind == CONTEXT][2])
    assert causes(perfctl.json("snapshot")) == ["damaged"]

    samples = perf_script(scratch / "perf.data")
    assert assert_readable(scratch / "perf.data") == ALL_SAMPLES
    for sample in samples:
        is_affected = (sample.time_ns - START_NS) // SECOND == 6
        assert Path(sample.frames[0].dso).name == sample.comm
        assert sample.comm == ("[unknown]" if is_affected else stage_at(sample))


def test_a_file_without_its_index_is_read_from_its_chunks(perfctl, segments):
    segments[0].write_bytes(segments[0].read_bytes()[:-100])
    assert "index" in perfctl.json("verify", status=1)["files"][0]["problems"][0]
    assert perfctl.json("snapshot")["files"][0]["samples"] == ALL_SAMPLES


def test_a_newer_format_is_refused_by_name(perfctl, segments):
    flip_byte(segments[1], VERSION_OFFSET)
    flip_byte(segments[1], -8)
    result = perfctl("list", "--json")
    assert f"{segments[1]}: it has format version 84" in result.stderr
    assert causes(json.loads(result.stdout)) == ["damaged"]
    assert "upgrade perfcomp" in perfctl("verify", status=1).stdout


def test_a_deleted_segment_is_a_gap(perfctl, segments):
    before = perfctl.json("list")["segments"]
    segments[1].unlink()
    span = {key: before[1][key] for key in ("start_us", "end_us")}
    assert perfctl.json("list")["gaps"] == [span | {"cause": "deleted", "lost": 0}]
    assert "for 4s: deleted" in perfctl("list").stdout


@pytest.mark.parametrize("which", [0, -1])
def test_an_unreadable_first_or_last_segment_is_a_gap(perfctl, segments, which):
    lost = perfctl.json("list")["segments"][which]
    os.truncate(segments[which], 200)
    (gap,) = perfctl.json("list")["gaps"]
    assert gap["cause"] == "damaged"
    assert gap["start_us"] <= lost["start_us"] < gap["end_us"]
    for command in ("snapshot", "report"):
        assert causes(perfctl.json(command, "--all")) == ["damaged"]


def test_verify_notices_what_an_open_segment_has_lost(perfctl, scratch):
    (original,) = (ROOT / "tests/fixtures/format-1").glob("sessions/*/*.open")
    path = Path(shutil.copy(original, scratch))
    (sound,) = perfctl.json("verify", "-i", path)["files"]
    flip_byte(path, -8)
    (flipped,) = perfctl.json("verify", "-i", path, status=1)["files"]
    assert flipped["samples"] == sound["samples"]
    assert "the end of a round" in flipped["problems"][0]
    os.truncate(path, path.stat().st_size - 9)
    assert "is lost" in perfctl("verify", "-i", path, status=1).stdout


@pytest.mark.usefixtures("segments")
@pytest.mark.parametrize("flags", [[], ["--bundle"]])
def test_verify_reads_bundles_and_standard_input(perfctl, scratch, flags):
    perfctl("snapshot", "-o", "out", *flags)
    data = (scratch / "out").read_bytes()
    assert "ok, 1,200 samples" in perfctl("verify", "-i", "out").stdout
    assert b"ok, 1,200 samples" in perfctl("verify", "-i", "-", stdin_data=data, text=False).stdout
    perfctl("verify", "-i", "-", stdin_data=data[:-200], text=False, status=1)


def test_verify_tells_other_files_from_damaged_ones(perfctl, scratch, segments):
    perfctl("snapshot", "--uncompressed", "-o", "plain.data")
    perf("inject", "-i", scratch / "plain.data", "-o", scratch / "perf's.data")
    (scratch / "text").write_text("not a profile")
    flip_byte(segments[0], VERSION_OFFSET - 1)
    inputs = ["perf's.data", "text", "missing", segments[0]]
    files = perfctl.json("verify", "-i", *inputs, status=1)["files"]
    assert [(file["ok"], file["samples"]) for file in files] == [(True, ALL_SAMPLES)] + [
        (False, 0)
    ] * 3


def test_format_1_opens_whole(perfctl, scratch):
    """The fixture was recorded once, and is never made again: see docs/format.md."""
    need_program("perf")
    shutil.copytree(ROOT / "tests/fixtures/format-1", scratch / "store")
    expected = json.loads((scratch / "store/expected.json").read_text())

    listing = perfctl.json("list")
    for segment in listing["segments"]:
        segment["path"] = Path(segment["path"]).name
    assert listing["segments"] == expected["segments"]
    # A fourth runs from the crash up to now.
    assert listing["gaps"][:3] == expected["gaps"]
    assert sum(file["samples"] for file in perfctl.json("verify")["files"]) == listed_samples(
        listing
    )

    perfctl("snapshot", "--all")
    assert perf_count(scratch / "perf.data") == listed_samples(listing)
    folded = perfctl("export", "--all", "--format", "folded").stdout.splitlines()
    counts = [int(line.split()[-1]) for line in folded if "main;busy_outer;busy_inner" in line]
    assert sum(counts) == expected["in_busy_inner"] > 0
