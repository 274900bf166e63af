"""report, timeline, diff and export on real recordings, judged by stock perf and Go's pprof."""

import collections
import gzip
import json
import os
import re
import shutil
import socket

import pytest

from support.daemon import Daemon
from support.exports import go_pprof, parse_folded, pprof_counts
from support.needs import need_program, need_sampling
from support.perf import perf, perf_script
from support.programs import helper_program, run
from support.symbols import OFFLINE, recorded_group, split_debug_file
from support.workloads import workload

# Other programs are sampled too, so ours have names of their own.
FIRST, LATER = f"first-{os.getpid()}", f"later-{os.getpid()}"
FRAME_POINTERS = "-fno-omit-frame-pointer"
ODD_THREADS = ["[net 0]", "worker 12", "a;b", '<&">', "esc\x1b[31m", "new\nline", "bad\udcff"]
ODD_FUNCTION = "</script><b>a;b&\x1b[31m 7"


def record(path, *command, events="cpu-clock", frequency=999):
    need_sampling()
    perf("record", "-e", events, "-F", frequency, "-g", "-N", "-o", path, *command)
    return path


@pytest.fixture(scope="module")
def recorded(module_scratch):
    """A store in which FIRST ran, then the daemon was down, then LATER ran."""
    need_sampling()
    daemon = Daemon(module_scratch / "daemon")
    with daemon:
        for name in (FIRST, LATER):
            daemon.start("[labels]\nteam = shop\n[session default]\nfrequency = 499\n")
            daemon.perfctl("rotate")
            run(shutil.copy(workload("busy"), daemon.folder / name), 0.4)
            daemon.stop()
    return daemon


@pytest.fixture(scope="module")
def busy(recorded):
    """The SOURCE of the first program's samples, which stock perf can read too."""
    return ["-i", recorded.snapshot("--all", "--comm", FIRST)]


def by_name(result):
    return {row["name"]: row for row in result["rows"]}


def test_self_and_total_equal_what_perf_sees(recorded, busy):
    samples = perf_script(busy[1], symbols=recorded.store / "symbols")
    report = recorded.perfctl.json("report", *busy)
    rows = by_name(report)
    assert report["samples"] == len(samples) == sum(row["self"] for row in report["rows"])
    for name in ("busy_inner", "busy_outer", "main"):
        assert rows[name]["self"] == sum(s.symbols[0] == name for s in samples)
        assert rows[name]["total"] == sum(name in s.symbols for s in samples) > 100
    cpu_seconds = report["cores"] * report["recorded_us"] / 1e6
    assert cpu_seconds == pytest.approx(len(samples) / 499, rel=0.01)


def test_the_table_says_what_it_covers(recorded):
    text = recorded.perfctl("report", "--all", "--comm", FIRST, env={"TZ": "CET-1"}).stdout
    for line in [
        f"Source +session default on .+, --comm {FIRST}",
        r"Window +\d{4}-.* CET \(.+\)",
        r"Samples +[\d,]+ of cpu-clock, \d\.\d{3} cores on average",
        r"Stacks +\S+% truncated, \S+% of frames unnamed",
        r"Gaps +\d+ gaps?, .+ not recorded.*",
        rf" *[\d.]+% +[\d.]+ +\d+ +[\d.]+% +[\d.]+ +busy_inner +{FIRST}",
    ]:
        assert re.search(f"^{line}$", text, re.M), text
    assert "\x1b" not in text


def test_every_key_splits_the_same_samples(recorded, busy):
    samples = perf_script(busy[1])
    pid = samples[0].pid
    expected = {
        "comm": {FIRST: len(samples)},
        "pid": {str(pid): len(samples)},
        "thread": {f"{pid}:{FIRST}": len(samples)},
        "thread-name": {FIRST: len(samples)},
        "cpu": collections.Counter(str(sample.cpu) for sample in samples),
        "host": {socket.gethostname(): len(samples)},
    }
    for key in [*expected, "binary", "line", "unit", "container", "pod", "cgroup"]:
        rows = recorded.perfctl.json("report", *busy, "--by", key)["rows"]
        assert sum(row["self"] for row in rows) == len(samples), key
        if key in expected:
            assert {row["name"]: row["self"] for row in rows} == expected[key]


@pytest.mark.parametrize("command", [["flame"], ["export", "--format", "folded"]])
def test_json_tells_what_was_written(recorded, scratch, command):
    answer = recorded.perfctl.json(*command, "--all", "-o", scratch / "out")
    report = recorded.perfctl.json("report", "--all")
    assert (answer["samples"], answer["gaps"]) == (report["samples"], report["gaps"])
    assert answer["path"] == str(scratch / "out")
    assert (scratch / "out").stat().st_size > 0


def test_callers(recorded, busy):
    stacks = [s.symbols for s in perf_script(busy[1], symbols=recorded.store / "symbols")]
    expected = sum("busy_inner" in stack and "main" in stack for stack in stacks)
    callers = by_name(recorded.perfctl.json("report", *busy, "--callers", "busy_inner"))
    assert callers["busy_outer"]["self"] == callers["main"]["total"] == expected > 100
    assert callers["main"]["self"] == 0
    assert "did you mean 'busy_inner'" in recorded.perfctl.error(
        "report", *busy, "--callers", "inner"
    )


def test_callees_in_a_recursion(perfctl, scratch):
    source = record(scratch / "perf.data", workload("maze", FRAME_POINTERS), 0.3)
    folded = perfctl("export", "-i", source, "--format", "folded").stdout
    direct, total = collections.Counter(), collections.Counter()
    for stack, count in parse_folded(folded).items():
        names = [name.removesuffix("_[k]") for name in stack]
        if "room_9" in names:
            beneath = names[names.index("room_9") :]
            innermost = max(at for at, name in enumerate(beneath) if name == "room_9")
            callee = [*beneath, "[self]"][innermost + 1]
            direct[callee] += count
            total.update(dict.fromkeys({callee, *beneath} - {"room_9"}, count))

    rows = by_name(perfctl.json("report", "-i", source, "--callees", "room_9"))
    assert {name: row["self"] for name, row in rows.items() if row["self"]} == direct
    assert {name: row["total"] for name, row in rows.items()} == total
    assert len(direct) > 3 and direct["[self]"] and total != direct
    assert "Callees  of room_9" in perfctl("report", "-i", source, "--callees", "room_9").stdout


@pytest.mark.parametrize("command", ["report", "timeline", "flame"])
def test_the_head_says_whose_names_are_missing_and_what_to_do(perfctl, scratch, command):
    program = shutil.copy(workload("maze", FRAME_POINTERS), scratch / "stripped")
    debug = split_debug_file(program, scratch / "debug/any", link=False)
    source = ["-i", record(scratch / "perf.data", program, 0.1)]

    head = " ".join(perfctl(command, *source, env=OFFLINE).stdout.split())
    share = re.search(r"missing in stripped \((.*?)% of frames\).*--symbol-dir.*DEBUGINFOD", head)
    counts = perfctl.json(command, *source, env=OFFLINE)
    most = counts["unnamed_in"][0]
    assert (most["binary"], share[1]) == (
        "stripped",
        f"{100 * most['frames'] / counts['frames']:.1f}",
    )
    assert sum(entry["frames"] for entry in counts["unnamed_in"]) == counts["frames_unnamed"]
    folded = parse_folded(perfctl("export", *source, "--format", "folded", env=OFFLINE).stdout)
    assert most["frames"] == sum(n for s, n in folded.items() for f in s if "stripped+0x" in f)
    named = perfctl(command, *source, "--symbol-dir", debug.parent).stdout
    assert not re.search(r"\bmissing\b", named)


def test_a_flame_graph_of_too_many_stacks_is_drawn_from_a_fair_part(daemon, perfctl, scratch):
    with recorded_group(daemon, "--frequency", 9999) as group:
        run(*group.prefix, workload("wander"), 0.4)
    (segment,) = daemon.perfctl.json("list")["segments"]
    run(helper_program("pack-segments"), shutil.copy(segment["path"], scratch / "one.perf.data"))
    copies = 1_500_000 // segment["samples"]
    folder = scratch / "store/sessions/default"
    run(helper_program("replay-archive"), scratch / "one.archive", folder, copies)
    source = ["--all", "--symbol-dir", daemon.store / "symbols"]

    exact = perfctl.json("timeline", *source)
    drawn = perfctl.json("flame", *source, "-j", 1, "-o", "one.html")
    assert (exact["thinning"], exact["samples"]) == (1, copies * segment["samples"])
    assert drawn["thinning"] > 1
    assert drawn["cores"] == pytest.approx(exact["cores"], rel=0.08)
    head = perfctl("flame", *source, "-j", 3, "-o", "three.html").stdout
    assert f"estimates from one sample in {drawn['thinning']};" in head
    assert (scratch / "one.html").read_bytes() == (scratch / "three.html").read_bytes()


def test_lines_name_the_source_and_inlined_code(perfctl, scratch):
    source = ["-i", record(scratch / "perf.data", workload("busy", "-g", FRAME_POINTERS), 0.1)]
    top = perfctl.json("report", *source, "--by", "line")["rows"][0]
    assert re.search(r"spin\.h:\d+$", top["name"])
    assert top["function"] == "spin"
    perfctl("export", *source, "--lines", "--format", "pprof", "-o", "cpu.pb.gz")
    assert re.search(
        r"spin \S*spin\.h:\d+.*\n +busy_inner ", go_pprof("-raw", scratch / "cpu.pb.gz")
    )


def test_the_timeline_adds_up_and_shows_the_gap(recorded):
    source = ["--all", "--comm", FIRST, "--comm", LATER]
    timeline = recorded.perfctl.json("timeline", *source, "--step", "1ms")
    report = recorded.perfctl.json("report", *source)
    rows = timeline["rows"]
    assert sum(row["samples"] for row in rows) == report["samples"]
    assert [row["start_us"] for row in rows[1:]] == [row["end_us"] for row in rows[:-1]]
    (gap,) = (gap for gap in timeline["gaps"] if gap["cause"] == "daemon-down")
    inside = [r for r in rows if gap["start_us"] < r["start_us"] and r["end_us"] < gap["end_us"]]
    assert {(row["recorded_us"], row["samples"]) for row in inside} == {(0, 0)}
    for row in rows:
        program = FIRST if row["start_us"] <= gap["start_us"] else LATER
        assert [user["name"] for user in row["top"]] in ([], [program])
    assert "[gap: daemon-down]" in recorded.perfctl("timeline", *source).stdout


def test_diff_of_two_windows_with_a_program_on_each_side(recorded):
    whole = recorded.perfctl.json("report", "--all")
    (gap,) = (gap for gap in whole["gaps"] if gap["cause"] == "daemon-down")
    start, middle = (f"@{us / 1e6:.6f}" for us in (whole["start_us"], gap["end_us"]))
    windows = ["--since", middle, "--base-since", start, "--base-until", middle]

    rows = by_name(recorded.perfctl.json("diff", *windows, "--by", "comm"))
    later = recorded.perfctl.json("report", "--since", middle, "--comm", LATER)
    assert rows[LATER]["base"] == rows[FIRST]["current"] == 0
    assert rows[LATER]["delta"] == pytest.approx(later["cores"])
    assert rows[FIRST]["delta"] == -rows[FIRST]["base"] < 0

    for program, change in ((FIRST, "gone"), (LATER, "new")):
        table = recorded.perfctl("diff", *windows, "--comm", program).stdout
        assert re.search(f" {change} +busy_inner ", table)
    recorded.perfctl.error("diff", *windows, "--comm", "neither")


def test_diff_around_a_time_compares_after_with_before(recorded):
    gaps = recorded.perfctl.json("report", "--all")["gaps"]
    (middle,) = (gap["end_us"] for gap in gaps if gap["cause"] == "daemon-down")
    before, time, after = (f"@{middle / 1e6 + seconds:.6f}" for seconds in (-150, 0, 150))
    spelt_out = ["--since", time, "--until", after, "--base-since", before, "--base-until", time]

    result = recorded.perfctl.json("diff", "--around", time, "--by", "comm")
    assert result["rows"] == recorded.perfctl.json("diff", *spelt_out, "--by", "comm")["rows"]
    assert by_name(result)[LATER]["delta"] > 0 > by_name(result)[FIRST]["delta"]
    assert "base: " in recorded.perfctl.error("diff", "--around", before, "--span", "10m")


def test_a_sessions_host_is_chosen_by_name(recorded):
    everything = recorded.perfctl.json("report", "--all")
    assert recorded.perfctl.json("report", "--all", "--host", socket.gethostname()) == everything
    assert "no host" in recorded.perfctl.error("report", "--host", "another-host")


def test_diff_allows_for_rates_lengths_and_builds(perfctl, scratch):
    record(scratch / "old.data", workload("busy", "-O1", name="old"), 0.3, frequency=499)
    record(scratch / "new.data", workload("busy", name="new"), 0.1, frequency=1999)
    sides = ["-i", "new.data", "--base", "old.data"]
    old, new = (by_name(perfctl.json("report", "-i", f"{n}.data")) for n in ("old", "new"))

    (row,) = (r for r in perfctl.json("diff", *sides)["rows"] if r["name"] == "busy_inner")
    assert row["base"] == pytest.approx(old["busy_inner"]["self_cores"])
    assert row["current"] == pytest.approx(new["busy_inner"]["self_cores"])
    shares = perfctl.json("diff", *sides, "--relative")["rows"]
    assert [sum(r[side] for r in shares) for side in ("base", "current")] == pytest.approx([1, 1])
    start = perfctl.json("report", "-i", "new.data")["start_us"]
    head = " ".join(perfctl("diff", *sides, "--since", f"@{start / 1e6:.6f}").stdout.split())
    assert re.search("against all of old.data.*, which has nothing in the window", head)
    assert "against all of" not in perfctl("diff", *sides).stdout
    perfctl("diff", *sides, "-o", "diff.html")
    run(need_program("xmllint"), "--noout", scratch / "diff.html")


def test_pprof_has_names_mappings_build_ids_and_labels(recorded, busy):
    path = recorded.folder / "cpu.pb.gz"
    recorded.perfctl("export", *busy, "--format", "pprof", "-o", path)
    rows = by_name(recorded.perfctl.json("report", *busy))
    counts = pprof_counts(path)
    for name in ("busy_inner", "busy_outer", "main"):
        assert counts[name] == (rows[name]["self"], rows[name]["total"])

    program = recorded.folder / FIRST
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1]
    raw = go_pprof("-raw", path)
    assert re.search(rf"^Mappings\n1: \S+ {re.escape(str(program))} {build_id} \[FN\]", raw, re.M)
    assert "PeriodType: cpu nanoseconds" in raw
    for label in (f"comm:[{FIRST}]", "team:[shop]", f"host:[{socket.gethostname()}]"):
        assert label in raw


def test_pprof_splits_under_its_limits_with_totals_unchanged(scratch):
    rows = [f"row 0 {i % 7 + 1} t\tmain\t{'wide' * (i > 300) * 20}{i}" for i in range(400)]
    deep = "row 0 9 t\t" + "\t".join(f"level_{i}" for i in range(80))
    description = "\n".join(["profile 1", *rows, deep, ""])
    run(helper_program("render-made"), "pprof", stdin_data=description, cwd=scratch)
    parts = sorted(scratch.glob("*.pb.gz"))
    assert all(len(gzip.decompress(part.read_bytes())) <= 8000 for part in parts)
    assert sum(pprof_counts(parts[0])["main"]) == sum(i % 7 + 1 for i in range(100))
    counts = pprof_counts(*parts)
    assert counts["main"] == (0, sum(i % 7 + 1 for i in range(400)))
    assert counts["level_79"] == (9, 9)
    assert counts["[truncated]"] == counts["level_31"] == (0, 9)
    assert "level_30" not in counts
    assert "Time: 2026-03-01 03:10:00.001 " in go_pprof("-raw", parts[1])


def test_json_lines_have_one_row_for_each_minute_process_and_stack(recorded):
    text = recorded.perfctl("export", "--all", "--format", "jsonl").stdout
    rows = [json.loads(line) for line in text.split("\n")[:-1]]
    report = recorded.perfctl.json("report", "--all")
    assert sum(row["samples"] for row in rows) == report["samples"]
    assert {row["time_us"] % 60_000_000 for row in rows} == {0}
    assert {row["session"] for row in rows} == {"default"}
    assert {(row["host"], row["labels"]["team"]) for row in rows} == {
        (socket.gethostname(), "shop")
    }
    ours = [row for row in rows if row["comm"] == FIRST and row["function"] == "busy_inner"]
    assert len(ours) == len({(row["time"], *row["stack"]) for row in ours})
    assert max(ours, key=lambda row: row["samples"])["stack"][-3:] == [
        "main",
        "busy_outer",
        "busy_inner",
    ]


def test_odd_names_stay_text_in_every_output(perfctl, scratch):
    program = shutil.copy(workload("odd_names", FRAME_POINTERS), scratch / "odd names (1)")
    source = ["-i", record(scratch / "perf.data", program, *ODD_THREADS)]
    report = perfctl.json("report", *source)
    assert report["rows"][0]["name"] == ODD_FUNCTION
    assert report["rows"][0]["binary"] == "odd names (1)"
    threads = by_name(perfctl.json("report", *source, "--by", "thread-name"))
    assert set(threads) >= {*ODD_THREADS[:-1], "bad\\xff"}

    stacks = parse_folded(perfctl("export", *source, "--format", "folded").stdout)
    assert stacks.total() == report["samples"]
    odd = {s: n for s, n in stacks.items() if s[-1] == "</script><b>a:b&\\x1b[31m_7"}
    assert sum(odd.values()) == report["rows"][0]["self"]
    folded = {"[net_0]", "worker_12", "a:b", '<&">', "esc\\x1b[31m", "new\\x0aline", "bad\\xff"}
    assert {stack[0] for stack in odd} == folded
    assert len({len(stack) for stack in odd}) == 1

    for command in (
        ["report"],
        ["report", "--by", "thread"],
        ["timeline", "--by", "thread-name"],
        ["diff", "--base", "perf.data"],
        ["export", "--format", "jsonl"],
        ["flame", "-o", "-"],
    ):
        text = perfctl(*command, *source, text=False).stdout.decode()
        assert not re.search(r"[\x00-\x09\x0b-\x1f]|^line", text, re.M), command
    run(need_program("xmllint"), "--noout", "-", stdin_data=text)
    perfctl("export", *source, "--format", "pprof", "-o", "cpu.pb.gz")
    counts = pprof_counts(scratch / "cpu.pb.gz")
    assert sum(flat for flat, _ in counts.values()) == report["samples"]


def test_huge_names_keep_tables_readable_and_functions_apart(perfctl, scratch):
    source = ["-i", record(scratch / "perf.data", workload("huge_names.cc"))]
    first, second = perfctl.json("report", *source)["rows"][:2]
    assert first["name"] != second["name"]
    assert len(first["name"]) > 20_000
    assert first["name"].startswith("hot<pair_of<")

    for columns, widest in ((60, 60), (None, 240)):
        table = perfctl("report", *source, env={"COLUMNS": columns}).stdout.split("\n\n")[1]
        assert max(map(len, table.splitlines())) <= widest
        assert len(set(re.findall(r"hot<.*#\w{6}", table))) == 2
    assert len(perfctl("timeline", *source, "--by", "function").stdout) < 10_000
    run(need_program("xmllint"), "--noout", "-", stdin_data=perfctl("flame", *source, "-o-").stdout)


def test_events_are_kept_apart_and_weighted_by_period(perfctl, scratch):
    events = "cpu-clock,page-faults"
    path = record(scratch / "perf.data", workload("uneven_faults"), events=events)
    report = perfctl.json("report", "-i", path)
    counts = {event["name"]: event["samples"] for event in report["events"]}
    assert list(counts) == events.split(",")
    assert report["samples"] == counts["cpu-clock"]
    table = perfctl("report", "-i", path).stdout
    assert re.search(r" of cpu-clock, .*Not shown: page-faults", table, re.S)

    table = perfctl("report", "-i", path, "--event", "page-faults").stdout
    options = ["--stdio", "--no-children", "-g", "none", "--sort", "symbol", "-n"]
    theirs = perf("report", "-i", path, *options).stdout.split("'page-faults'")[1]
    for name in ("fault_quickly", "fault_slowly"):
        share, samples = re.search(rf"(\S+%) +(\d+) +\[\.\] {name}", theirs).groups()
        assert re.search(rf"^ *{share} +\S+ +{samples} .* {name} ", table, re.M), table
    assert "EVENTS/S" in table

    faults = record(scratch / "faults.data", workload("uneven_faults"), events="page-faults")
    assert "--event" in perfctl.error("diff", "-i", path, "--base", faults)
    perfctl("diff", "-i", path, "--base", faults, "--event", "page-faults")
    perfctl("export", "-i", faults, "--format", "pprof", "-o", "faults.pb.gz")
    assert "samples/count page_faults/count" in go_pprof("-raw", scratch / "faults.pb.gz")


@pytest.mark.parametrize(
    ("command", "status", "advice"),
    [
        ("report --by fuction", 2, "did you mean 'function'"),
        ("report --by zzzzzzz", 2, "use one of function, binary"),
        ("report --sort comm", 2, "--by"),
        ("report --callers a --callees b", 2, "one at a time"),
        ("report --limit -1", 2, "--limit"),
        ("timeline --step 1us", 2, "--step"),
        ("export", 2, "--format"),
        ("export --format prof", 2, "did you mean 'pprof'"),
        ("export --format folded -o /dev/full", 1, "No space left"),
        ("export --format folded --json", 2, "name a file with -o"),
        ("flame -o - --json", 2, "name a file with -o"),
        ("flame -o flame.svg", 2, "FILE.html"),
        ("flame -o missing/flame.html", 1, "missing"),
        ("flame --comm nothing", 1, "--comm nothing"),
        ("diff", 2, "--base"),
        ("diff --base missing.data", 1, "missing.data"),
        ("diff --base-since never", 2, "never"),
        ("diff --base-since -1m -o flame.html --by comm", 2, "--by"),
        ("diff --base-since -1m -i -", 2, "twice"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(recorded, command, status, advice):
    assert advice in recorded.perfctl.error(*command.split(), status=status)
    assert list(recorded.folder.glob("flame*")) == []


def test_a_folder_of_several_sessions_needs_a_name(daemon):
    for name in ("one", "two"):
        daemon.perfctl("start", name, "--idle", "--duration", "100ms", "--wait")

    assert "name one of: " in daemon.perfctl.error("report", "-i", daemon.store, status=2)
    assert "no session 'three'" in daemon.perfctl.error("report", "three", "-i", daemon.store)
    named = daemon.perfctl.json("report", "two", "-i", daemon.store)
    assert named["samples"] == daemon.session("two")["samples"]


def test_the_table_of_callers_names_the_callee(perfctl, busy):
    head, table = perfctl("report", *busy, "--callers", "busy_inner").stdout.split("\n\n")

    assert "of busy_inner, which is on the stack in" in head
    assert "busy_outer" in table
