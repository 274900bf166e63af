"""Java's frames: how many are right, how they compare with JFR's, and what they cost."""

import json
import math
import re
import statistics
import zipfile
from collections import Counter
from pathlib import Path

from support.daemon import Daemon
from support.java import UNNAMED, chains, classes, jdk, judge
from support.programs import run, running
from support.runtimes import CUT, RUNTIMES, stacks_with_lines
from support.symbols import ASKING, ask, names_in, perfctl_stacks, recorded_group

MB = 1e6
CHAINS, CHAIN_LENGTH = 250, 200


def _percent(part, whole):
    return 100 * part / whole


def bench_versions(bench):
    """Known chains on each version, in a calm JVM and in one that unloads classes all the time."""
    for version in RUNTIMES["jdk"].versions:
        for task, options in (("all", []), ("churn", ["-XX:ReservedCodeCacheSize=8m", "-Xmx32m"])):
            with (
                Daemon(bench.folder / f"{version}-{task}").start() as daemon,
                chains(jdk(version), *options) as jvm,
            ):
                jvm.work("all", 2 if task == "churn" else 0)
                daemon.perfctl("start", "--frequency", 499, "--pid", jvm.pid)
                jvm.work(task, 3 if bench.short else bench.seconds)
                daemon.perfctl("stop")
                main = judge(stacks_with_lines(daemon.perfctl, "--tid", jvm.tid))
                wrong = judge(stacks_with_lines(daemon.perfctl, "--pid", jvm.pid)).wrong
            name = f"Java {version}, {task}"
            bench.row(
                f"{name}: not whole, of {main.samples}", 100 * (1 - main.share), "%", at_most=2
            )
            bench.row(f"{name}: wrong stacks", len(wrong), "", at_most=0)


def _jfr_stacks(home, recording):
    command = "print", "--json", "--stack-depth", 1024, "--events", "jdk.ExecutionSample"
    events = json.loads(run(home / "bin/jfr", *command, recording).stdout)["recording"]["events"]
    return Counter(
        tuple(
            f"{frame['method']['type']['name'].replace('/', '.')}.{frame['method']['name']}"
            for frame in reversed(event["values"]["stackTrace"]["frames"])
        )
        for event in events
        if event["values"]["sampledThread"]["javaName"] == "main"
    )


def _shares(stacks, leaf_only):
    counts = Counter()
    for stack, count in stacks.items():
        counts.update(dict.fromkeys(stack[-1:] if leaf_only else stack, count))
    return {name: count / stacks.total() for name, count in counts.items()}


def _compare(bench, what, ours, theirs, leaf_only):
    shares = [_shares(stacks, leaf_only) for stacks in (ours, theirs)]
    both = Counter(shares[0]) + Counter(shares[1])
    names = [name for name, _ in both.most_common() if "$$Lambda" not in name]
    names = [name for name in names if "LambdaForm" not in name and "$Holder" not in name]
    distances = {}
    for name in names[: 20 if leaf_only else 100]:
        a, b = (each.get(name, 0) for each in shares)
        mean = min((a + b) / 2, 0.999)
        error = math.sqrt(mean * (1 - mean) * (1 / ours.total() + 1 / theirs.total()))
        distances[name] = abs(a - b) / error, a, b
    far = {name: each for name, each in distances.items() if each[0] > 3}
    bench.row(f"top {len(distances)} by {what}: over 3 standard errors from JFR", len(far), "")
    for name, (_, a, b) in list(far.items())[:5]:
        bench.row(f"  {name}", 100 * a, "%", beside="JFR", theirs=100 * b)


def bench_javac(bench):
    """javac compiling itself under perfcomp at 99 Hz and under JFR, in the same run."""
    home = jdk("25")
    with zipfile.ZipFile(next(home.glob("**/src.zip"))) as archive:
        wanted = [name for name in archive.namelist() if name.startswith("jdk.compiler/")]
        archive.extractall(bench.folder, wanted)
    sources = bench.folder / "jdk.compiler"
    recording = bench.folder / "javac.jfr"
    command = [home / "bin/javac", "-nowarn", "--patch-module", f"jdk.compiler={sources}"]
    command += ["-d", bench.folder / "out", *sources.glob("com/**/*.java")]
    command += [f"-J-XX:StartFlightRecording=settings=profile,filename={recording}"]
    command += ["-J-XX:FlightRecorderOptions=stackdepth=1024"]
    stacks, theirs, cpu = Counter(), Counter(), []
    with Daemon(bench.folder).start() as daemon:
        with recorded_group(daemon, "--frequency", 99) as group:
            for _ in range(bench.repeats):
                run(*group.prefix, *command, timeout=600)
                theirs += _jfr_stacks(home, recording)
            daemon.snapshot()
            for thread in Path(f"/proc/{daemon.pid}/task").iterdir():
                seconds = int((thread / "schedstat").read_text().split()[0]) / 1e9
                cpu.append(((thread / "comm").read_text().strip(), seconds))
            status = daemon.session()
            workload_seconds = group.cpu_seconds()
        stacks = perfctl_stacks(daemon.perfctl, "--comm", "javac")
        stored = sum(path.stat().st_size for path in daemon.segments())

    def is_java(name):
        return re.fullmatch(r"(com|java|javax|jdk|sun)\.[\w.$<>]+", name)

    def share_of(test):
        return _percent(sum(n for stack, n in stacks.items() if test(stack)), stacks.total())

    stacks = Counter({s: n for s, n in stacks.items() if UNNAMED in s or any(map(is_java, s))})
    bench.row(f"cut stacks, of {stacks.total()} in Java", share_of(lambda s: CUT in s), "%")
    bench.row(
        "  among the Java frames", share_of(lambda s: CUT in s and "start_thread" not in s), "%"
    )
    bench.row("stacks with an unnamed frame", share_of(lambda s: UNNAMED in s), "%")
    bench.row("in the JVM, stubs or the kernel", share_of(lambda s: not is_java(s[-1])), "%")
    reasons = {reason: n for reason, n in status["truncated_by_reason"].items() if n}
    bench.note(f"Cut stacks by their reason: {reasons}. JFR took {theirs.total()} samples.")
    # JFR samples only threads that are running Java code.
    ours = Counter()
    for stack, count in stacks.items():
        if is_java(stack[-1]) and CUT not in stack:
            ours[tuple(filter(is_java, stack))] += count
    _compare(bench, "own time", ours, theirs, leaf_only=True)
    _compare(bench, "total time", ours, theirs, leaf_only=False)
    bench.row("stored for a sample", stored / status["samples"], "bytes", at_most=40)
    reading = sum(seconds for name, seconds in cpu if name.startswith("runtime"))
    bench.row("CPU time of the walker, of javac's", _percent(reading, workload_seconds), "%")
    bench.row("  of the whole daemon", _percent(sum(s for _, s in cpu), workload_seconds), "%")


def bench_slowdown(bench):
    """The time that a session at 99 Hz takes from a Java thread, measured by that thread."""
    command = jdk() / "bin/java", "-XX:+PerfDisableSharedMem", "-cp", classes(), "Interrupted"
    added = {"yes": [], "no": []}
    with Daemon(bench.folder).start() as daemon, running(*command, **ASKING) as jvm:
        ask(jvm, 1)
        for _ in range(3 if bench.short else 10):
            alone = float(ask(jvm, 0.5))
            for runtimes, figures in added.items():
                daemon.perfctl("start", "--pid", jvm.pid, "--runtimes", runtimes)
                ask(jvm, 0.2)
                figures.append(float(ask(jvm, 0.5)) - alone)
                daemon.perfctl("stop")
    error = statistics.stdev(added["yes"]) / len(added["yes"]) ** 0.5
    title = f"time taken from a Java thread (standard error {error:.2g})"
    bench.row(title, statistics.mean(added["yes"]), "%", at_most=0.5)
    bench.row("  with runtimes = no", statistics.mean(added["no"]), "%")


def bench_storage(bench):
    """Bytes for a sample of a JVM that runs the known chains, at 99 Hz."""
    with Daemon(bench.folder).start() as daemon, chains(jdk()) as jvm:
        jvm.work("all", 1)
        daemon.perfctl("start", "--pid", jvm.pid)
        jvm.work("all", bench.seconds)
        daemon.snapshot()
        samples = daemon.session()["samples"]
        daemon.perfctl("stop")
        stored = sum(path.stat().st_size for path in daemon.segments())
    bench.row(f"stored for a sample, of {samples}", stored / samples, "bytes", at_most=40)


def _many_methods(folder):
    """Chains of methods, so that a few samples meet them all."""
    for chain in range(CHAINS):
        methods = [
            f"static long m{i}(long x) {{\nreturn m{i + 1}(x + {i}) ^ x;\n}}"
            for i in range(CHAIN_LENGTH - 1)
        ]
        methods.append(f"static long m{CHAIN_LENGTH - 1}(long x) {{ return Many.spin(x); }}")
        (folder / f"Many{chain}.java").write_text(f"class Many{chain} {{ {' '.join(methods)} }}")
    calls = "".join(f"x = Many{chain}.m0(x);" for chain in range(CHAINS))
    (folder / "Many.java").write_text(
        "public class Many { static long rounds = 1; static long spin(long x) {"
        "for (long i = 0; i < rounds; i++) x = x * 31 + (i ^ x >> 7); return x; }"
        "public static void main(String[] a) { java.util.Scanner in = new java.util.Scanner("
        f"System.in); for (long x = 1;; rounds = in.nextLong()) {{ {calls} System.out.println(x);"
        "} } }"
    )
    run(jdk() / "bin/javac", "-d", folder, *folder.glob("Many*.java"))


def _heap_bytes(pid):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def bench_many_methods(bench):
    """The daemon's memory for a JVM in which 50,000 compiled methods are all sampled."""
    _many_methods(bench.folder)
    options = ["-Xcomp", "-XX:TieredStopAtLevel=1", "-XX:-Inline", "-XX:CompileCommand=quiet"]
    options += ["-XX:CompileCommand=compileonly,Many*::*", "-XX:ReservedCodeCacheSize=128m"]
    options += ["-XX:+PerfDisableSharedMem"]
    memory = {}
    with running(jdk() / "bin/java", *options, "-cp", bench.folder, "Many", **ASKING) as jvm:
        ask(jvm)
        for runtimes in ("no", "yes"):
            with Daemon(bench.folder / runtimes).start() as daemon:
                settings = "--pid", jvm.pid, "--runtimes", runtimes, "--waits", "no"
                daemon.perfctl("start", *settings, "--frequency", 99)
                ask(jvm, 15_000_000)
                daemon.snapshot()
                memory[runtimes] = _heap_bytes(daemon.pid)
                names = names_in(perfctl_stacks(daemon.perfctl))
    bench.row("methods named", sum(name.startswith("Many") for name in names), "")
    bench.row("memory for them", (memory["yes"] - memory["no"]) / MB, "MB", at_most=16)
