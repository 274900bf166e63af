"""Node's frames: how many are right, how they compare with --cpu-prof's, and what they cost."""

import json
import re
import statistics
from collections import Counter
from pathlib import Path

from support.daemon import Daemon
from support.node import CHAINS, STEADY, TOP, UNNAMED, chains, judge
from support.programs import ROOT, run, running
from support.runtimes import CUT, RUNTIMES, runtime_program, stacks_with_lines
from support.shares import compare_shares
from support.symbols import ASKING, ask, recorded_group

MB = 1e6
PAGE = ROOT / "client/web/page"


def bench_versions(bench):
    """Known chains on each version; then eval(), deoptimisation and full collections in a loop."""
    seconds = 0.15 if bench.short else 1
    for version in RUNTIMES["node"].versions:
        with (
            Daemon(bench.folder / version).start() as daemon,
            chains(runtime_program("node", version)) as program,
        ):
            daemon.perfctl("start", "--frequency", 499, "--pid", program.pid, "--waits", "no")
            program.work("calls", 0.1)
            for tasks in STEADY, ["churn"] * 6:
                daemon.perfctl("rotate")
                for task in tasks:
                    program.work(task, seconds)
            daemon.perfctl("stop")
            for name, segment in zip(("steady", "churn"), daemon.segments()[1:], strict=True):
                found = judge(stacks_with_lines(daemon.perfctl, "-i", segment, "--frames=runtime"))
                title = f"Node {version}, {name}, {found.samples} samples"
                bound = 2 if name == "steady" else None
                bench.row(f"{title}: not whole", 100 * (1 - found.share), "%", at_most=bound)
                bench.row(f"{title}: wrong", len(found.wrong), "", at_most=0)


def _tsc():
    """TypeScript's compiler checking ESLint's source, both as the page's lint has them."""
    if not (PAGE / "node_modules/typescript").exists():
        run("npm", "ci", "--no-audit", "--no-fund", cwd=PAGE, timeout=280)
    options = "--allowJs", "--checkJs", "--noEmit", "--target", "esnext", "--module", "nodenext"
    sources = sorted(PAGE.glob("node_modules/eslint/lib/**/*.js"))
    return PAGE / "node_modules/typescript/lib/tsc.js", *options, *sources


def _their_stacks(path):
    profile = json.loads(path.read_text())
    nodes = {node["id"]: node for node in profile["nodes"]}
    parents = {child: node["id"] for node in nodes.values() for child in node.get("children", ())}
    stacks = Counter()
    # Its list of samples also has one for each deoptimisation.
    for node in nodes.values():
        number, count, frames = node["id"], node.get("hitCount", 0), []
        while number:
            frames.insert(0, nodes[number]["callFrame"])
            number = parents.get(number)
        if names := [f["functionName"] or "(anonymous)" for f in frames if "_tsc.js" in f["url"]]:
            stacks[tuple(names)] += count
    return stacks


def _our_stacks(stacks):
    """As --cpu-prof has them, which leaves out the collector, and the writing of its profile."""
    ours = Counter()
    for stack, count in stacks.items():
        names = [f.name.replace(TOP, "(anonymous)") for f in stack if "_tsc.js" in f.file]
        if names and not any(
            re.search("Heap::CollectGarbage|node::profiler", f.name) for f in stack
        ):
            ours[tuple(names)] += count
    return ours


def bench_cpu_prof(bench):
    """tsc under perfcomp at 499 Hz and under --cpu-prof, in the same run."""
    # In Node 24, --cpu-prof does not see the functions that Maglev has inlined.
    profile = "--cpu-prof", "--cpu-prof-interval=2000", "--cpu-prof-name=tsc.json"
    node, tsc = runtime_program("node", "22"), _tsc()
    with Daemon(bench.folder).start() as daemon:
        with recorded_group(daemon, "--waits", "no", "--stack-size", "60K") as group:
            run(*group.prefix, node, *profile, *tsc, cwd=bench.folder, status=None, timeout=600)
        ours = _our_stacks(stacks_with_lines(daemon.perfctl))
    theirs = _their_stacks(bench.folder / "tsc.json")
    bench.row("samples", ours.total(), "", beside="--cpu-prof", theirs=theirs.total())
    compare_shares(bench, "--cpu-prof", ours, theirs, 20, leaf_only=True)
    compare_shares(bench, "--cpu-prof", ours, theirs, 100, leaf_only=False)


def _thread_seconds(pid, name=""):
    threads = Path(f"/proc/{pid}/task").iterdir()
    chosen = (thread for thread in threads if (thread / "comm").read_text().startswith(name))
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in chosen) / 1e9


def _heap_bytes(pid):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


# It stays after its last act, so that the daemon's memory can be read.
STAYS = """
process.exit = () => { fs.writeSync(1, "\\nchecked\\n"); fs.readSync(0, Buffer.alloc(1)); };
require(process.argv[1]);
"""


def bench_tsc(bench):
    """tsc with no flag, from its start, at 99 Hz; and the same with `runtimes = no`."""
    node, tsc = runtime_program("node", RUNTIMES["node"].versions[-1]), _tsc()
    memory, cpu, stored = {}, {}, {}
    for runtimes in "no", "yes":
        with Daemon(bench.folder / runtimes).start() as daemon:
            settings = "--frequency", 99, "--runtimes", runtimes, "--waits", "no"
            with (
                recorded_group(daemon, *settings) as group,
                running(*group.prefix, node, "-e", STAYS, *tsc, **ASKING) as process,
            ):
                while ask(process) != "checked":
                    pass
                daemon.perfctl("rotate")
                memory[runtimes] = _heap_bytes(daemon.pid) / MB
                cpu[runtimes] = 100 * _thread_seconds(daemon.pid) / _thread_seconds(process.pid)
                samples = daemon.session()["samples"]
            stored[runtimes] = daemon.segments()[0].stat().st_size / samples
            stacks = stacks_with_lines(daemon.perfctl, "--frames=runtime", "--tid", process.pid)
    for mark in CUT, UNNAMED:
        marked = sum(n for stack, n in stacks.items() if mark in [frame.name for frame in stack])
        bench.row(f"stacks with {mark}, of {stacks.total()}", 100 * marked / stacks.total(), "%")
    for what, figures, unit in (
        ("the daemon's memory", memory, "MB"),
        ("the daemon's CPU time, of tsc's", cpu, "%"),
        ("stored for a sample, with names", stored, "B"),
    ):
        bench.row(what, figures["yes"], unit, beside="`runtimes = no`", theirs=figures["no"])


def bench_steady(bench):
    """A process that has warmed up, at 99 Hz."""
    with Daemon(bench.folder).start() as daemon, chains(runtime_program("node")) as program:
        daemon.perfctl("start", "--pid", program.pid, "--waits", "no")
        program.work("all", 2)
        daemon.perfctl("rotate")
        samples, cpu = daemon.session()["samples"], _thread_seconds(daemon.pid)
        program.work("all", bench.seconds)
        daemon.perfctl("rotate")
        samples, cpu = daemon.session()["samples"] - samples, _thread_seconds(daemon.pid) - cpu
        stored = daemon.segments()[1].stat().st_size
    bench.row(f"stored for each of {samples} samples", stored / samples, "B", at_most=40)
    bench.row("the daemon's CPU time, of one CPU", 100 * cpu / bench.seconds, "%")


def bench_interruptions(bench):
    """The time that recording at 99 Hz takes from a thread, measured by that thread."""
    command = runtime_program("node"), CHAINS.with_name("interrupted.js")
    taken = {None: [], "yes": [], "no": []}
    with Daemon(bench.folder).start() as daemon, running(*command, **ASKING) as program:
        for _ in range(3 if bench.short else 10):
            for runtimes, figures in taken.items():
                if runtimes:
                    settings = "--pid", program.pid, "--runtimes", runtimes
                    daemon.perfctl("start", "--replace", *settings)
                ask(program, 0.4)
                figures.append(float(ask(program, 0.7)))
                if runtimes:
                    daemon.perfctl("stop")
    alone = statistics.median(taken[None])
    ours, native = ([value - alone for value in taken[key]] for key in ("yes", "no"))
    bench.row("time taken", ours, "%", at_most=0.5)
    bench.row("the same", ours, "%", beside="`runtimes = no`", theirs=native)
