"""JavaScript's frames, in each version of Node."""

import re
from pathlib import Path

import pytest

from support.needs import need_namespaces
from support.node import CHAINS, STEADY, TOP, UNNAMED, chains, judge
from support.programs import run, running
from support.python import await_walker
from support.runtimes import (
    CUT,
    RUNTIMES,
    count_in_order,
    from_conda_forge,
    mapping_slowly,
    names_only,
    runtime_program,
    stacks_with_lines,
    versions,
)
from support.symbols import ASKING, ask, count_with, names_in, perfctl_stacks, recorded_group
from support.waiting import wait_for
from support.workloads import workload

NEWEST = RUNTIMES["node"].versions[-1]


def runtime_stacks(perfctl, *args):
    return stacks_with_lines(perfctl, "--frames", "runtime", *args)


def line_of(text):
    return CHAINS.read_text().splitlines().index(text) + 1


@pytest.mark.parametrize("version", versions("node"))
def test_known_chains_are_whole_and_right(daemon, version):
    with chains(runtime_program("node", version)) as program:
        daemon.perfctl("start", "--frequency", 499, "--pid", program.pid, "--waits", "no")
        program.work("calls", 0.05)
        await_walker(daemon)
        daemon.perfctl("rotate")
        for task in STEADY:
            program.work(task, 0.12)
        program.work("query", 0.1)
        daemon.perfctl("rotate")
        for task, seconds in ("freshCode", 0.2), ("churn", 0.6), ("workers", 0.3), ("tooDeep", 0.1):
            program.work(task, seconds)
        daemon.perfctl("stop")
    _, steady, changing = daemon.segments()

    stacks = runtime_stacks(daemon.perfctl, "-i", steady)
    verdict = judge(stacks)
    assert verdict.wrong == []
    assert verdict.samples > 400 and verdict.share >= 0.98, verdict.others
    names = names_only(stacks)
    for chain in (
        [TOP, "main", "repeat", "inlined", "small", "tiny"],
        ["calls", "ping"],
        ["constructs", "Box", "größe", "spin"],
        ["throughNative", "revive", "spin"],
        ["deep", *["descend"] * 101, "spin"],
        ["closures", "shortLived"],
        ["query", "repeat", "visit", "spin"],
    ):
        assert count_with(names, *chain) >= 3, chain
    for chain in (
        ["builtins", "Builtins_ArrayPrototypeSort", "compare", "spin"],
        ["generators", "produce", "spin"],
        ["matches", "[RegExp]"],
    ):
        assert count_in_order(names, *chain) >= 3, chain
    frames = {frame for stack in stacks for frame in stack}
    assert ("small", str(CHAINS), line_of("  return tiny(x) ^ 1;")) in frames
    assert "Builtins_JSEntry" not in names_in(names)

    mixed = perfctl_stacks(daemon.perfctl, "-i", steady)
    through = "_start", "throughNative", "v8::internal::Execution::Call", "Builtins_JSEntry"
    assert count_in_order(mixed, *through, "revive") >= 20

    stacks = runtime_stacks(daemon.perfctl, "-i", changing)
    assert judge(stacks).wrong == []
    names = names_only(stacks)
    assert len({name for name in names_in(names) if name.startswith("made_")}) >= 10
    assert count_with(names, "main", "repeat", "churn") >= 100
    for thread in "left", "right":
        assert count_with(names, TOP, "repeat", thread, "spin") >= 10, thread
    cut = [(count, len(stack), stack[-3:]) for stack, count in names.items() if stack[0] == CUT]
    assert count_in_order(names, CUT, *["descend"] * 200, "spin") >= 10, str(sorted(cut)[-5:])


def test_a_function_is_one_row_in_every_tier_and_process(daemon):
    tiers = [["--max-opt=0"], ["--max-opt=1", "--always-sparkplug"], ["--max-opt=2"], []]
    samples = 0
    with recorded_group(daemon, "--waits", "no") as group:
        for flags in tiers:
            node = runtime_program("node", NEWEST), "--no-enable-lazy-source-positions", *flags
            with chains(*group.prefix, *node) as program:
                program.work("constructs", 0.25)
                daemon.perfctl("rotate")
            stacks = runtime_stacks(daemon.perfctl, "--pid", program.pid)
            assert judge(stacks).wrong == []
            lines = [("Box", line_of("  größe();")), ("größe", line_of("  spin(20000);"))]
            whole = sum(n for s, n in stacks.items() if [f[::2] for f in s[-3:-1]] == lines)
            assert whole >= 60, (flags, stacks)
            samples += whole

    rows = daemon.perfctl.json("report", "--frames", "runtime")["rows"]
    (row,) = (row for row in rows if row["name"] == "spin")
    assert row["binary"] == "chains.js" and row["self"] >= samples


def test_a_stripped_and_deleted_node_in_a_container_has_its_waits_named(daemon, scratch):
    need_namespaces()
    home = from_conda_forge("node", NEWEST)
    stripped = scratch / "engine.so"
    run("strip", "-o", stripped, next(home.glob("lib/libnode.so.*")))
    container = "unshare", "--pid", "--mount", "--fork", "--kill-child"
    node = "env", f"LD_PRELOAD={stripped}", f"LD_LIBRARY_PATH={home}/lib", home / "bin/node"
    with recorded_group(daemon) as group, chains(*group.prefix, *container, *node) as program:
        await_walker(daemon)
        program.work("builtins", 0.2)
        stripped.unlink()
        program.work("nap", 0.3)
        program.work("builtins", 0.1)
        daemon.perfctl("rotate")

    names = names_only(runtime_stacks(daemon.perfctl))
    assert count_in_order(names, "builtins", "Builtins_ArrayPrototypeSort", "compare") >= 5
    assert count_in_order(names, "main", "builtins", "visit", "spin") >= 15
    waits = perfctl_stacks(daemon.perfctl, "--frames", "runtime", "--wait-kind", "lock,sleep")
    assert count_with(waits, TOP, "main", "nap") > 250_000


def test_a_perf_map_names_the_native_frames_and_doubles_none(daemon, scratch):
    with chains(runtime_program("node"), "--perf-basic-prof", cwd=scratch) as program:
        try:
            daemon.perfctl("start", "--frequency", 499, "--pid", program.pid)
            program.work("deep", 0.3)
            daemon.perfctl("stop")
        finally:
            Path(f"/tmp/perf-{program.pid}.map").unlink()

    def descents(stacks):
        spinning = (s for s in stacks if re.search(r"\bspin\b", s[-1]))  # not _raw_spin_lock
        return {sum("descend" in name for name in s) for s in spinning}

    native = perfctl_stacks(daemon.perfctl, "--frames", "native")
    assert sum(n for s, n in native.items() if re.match(r"\w+:.spin ", s[-1])) >= 50
    mixed = perfctl_stacks(daemon.perfctl)
    assert descents(mixed) == {101}
    assert not any("chains.js" in name for name in names_in(mixed))


def test_a_module_has_its_path_and_lines_however_it_is_written(daemon, scratch):
    hot = "{ for (const end = Date.now() + 150; Date.now() < end; ); }"
    folder = scratch / "my app"
    package = folder / "node_modules/windows/index.js"
    package.parent.mkdir(parents=True)
    package.write_bytes(f"//\r\n//\r\nexports.crlf = () => {hot}".encode())
    (folder / "main.mjs").write_text(
        'import { crlf } from "windows/index.js";\n'
        f'import {{ inline }} from "data:text/javascript,export function inline() {hot}";\n'
        f"/* \u2028 \U0001f600 */ function \U0001d4b3() {hot}\n"
        'crlf(); inline(); \U0001d4b3(); console.log("done"); process.stdin.resume();\n'
    )
    with recorded_group(daemon, "--waits", "no") as group:
        node = runtime_program("node", NEWEST)
        with running(*group.prefix, node, folder / "main.mjs", **ASKING) as process:
            ask(process)
            daemon.perfctl("rotate")

    frames = {frame for stack in runtime_stacks(daemon.perfctl) for frame in stack}
    assert ("exports.crlf", str(package), 3) in frames
    assert ("\U0001d4b3", str(folder / "main.mjs"), 4) in frames
    assert ("inline", "data:", 1) in frames
    rows = daemon.perfctl.json("report", "--frames", "runtime")["rows"]
    assert ("exports.crlf", "windows/index.js") in [(row["name"], row["binary"]) for row in rows]


@pytest.mark.parametrize("version", ["18", "24"])
def test_a_node_that_is_seen_half_mapped_is_followed(daemon, version):
    home = from_conda_forge("node", version)
    (library,) = home.glob("lib/libnode.so.*")
    command = *mapping_slowly(library), home / "bin/node"
    with recorded_group(daemon) as group, chains(*group.prefix, *command):
        await_walker(daemon)


def test_an_unknown_version_keeps_native_frames_and_is_named(daemon, spawn):
    problem = "V8 99.3 has only native frames: this version is not supported"
    with recorded_group(daemon) as group:
        program = workload("fake_node", "-rdynamic", "-DMAJOR=99", name="node")
        fake = spawn(*group.prefix, program, **ASKING)
        wait_for(lambda: problem in daemon.perfctl("status").stderr, "status to say so")
        ask(fake, 0.1)
        assert daemon.perfctl.json("report")["runtime_problems"] == [problem]
        fake.communicate("")

    assert UNNAMED not in names_in(perfctl_stacks(daemon.perfctl))


@pytest.mark.threads
def test_a_corrupt_runtime_gives_marked_stacks(daemon):
    program = workload("fake_node", "-rdynamic", name="node")
    with recorded_group(daemon) as group, running(*group.prefix, program, **ASKING) as fake:
        await_walker(daemon)
        ask(fake, 0.1)
        daemon.perfctl("rotate")

    stacks = perfctl_stacks(daemon.perfctl, "--frames", "runtime")
    assert count_with(stacks, CUT, UNNAMED) >= 30, stacks
