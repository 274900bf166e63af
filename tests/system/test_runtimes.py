"""What all runtimes share: stored names, the choice of frames, waits, and hostile processes."""

import secrets
import time

import pytest

from support import otlp
from support.needs import need_namespaces, need_root
from support.perf import PERFS, assert_readable, perf_script
from support.programs import NOBODY, Perfctl, run
from support.python import CHAINS, UNNAMED, await_walker, chains
from support.receivers import S3, Otlp, Pyroscope
from support.runtimes import CUT, count_in_order, runtime_program, stacks_with_lines, versions
from support.shipper import Shipper
from support.symbols import (
    ASKING,
    ask,
    assert_mostly,
    count_with,
    names_in,
    perf_stacks,
    perfctl_stacks,
    recorded_group,
)
from support.waiting import wait_for
from support.workloads import SOURCES, workload

PYTHON = "/usr/bin/python3"
LOOP = "_PyEval_EvalFrameDefault"
GENERATORS = "generators", "relay", "produce", "spin"


def fake_python(*flags):
    return workload("fake_python", "-rdynamic", *flags, name="python3")


def runtime_stacks(perfctl, *args):
    return perfctl_stacks(perfctl, "--frames", "runtime", *args)


@pytest.mark.threads
def test_native_frames_are_those_of_a_session_without_runtimes(daemon):
    with recorded_group(daemon) as group, chains(*group.prefix, PYTHON) as program:
        plain = "--cgroup", f"/{group.path.name}", "--frequency", 499, "--runtimes", "no"
        daemon.perfctl("start", "plain", *plain)
        await_walker(daemon)
        program.work("native", 0.3)
        daemon.perfctl("stop", "plain")

    def to_the_extension(stacks):
        return {stack[: stack.index("native_spin")] for stack in stacks if "native_spin" in stack}

    without = perfctl_stacks(daemon.perfctl, "plain")
    native = perfctl_stacks(daemon.perfctl, "--frames", "native")
    assert len(to_the_extension(without)) == 1
    assert to_the_extension(native) == to_the_extension(without)
    assert "called_back" not in names_in(native) | names_in(without)
    assert "native_spin" not in names_in(runtime_stacks(daemon.perfctl))
    assert {"native_spin", "called_back"} <= names_in(perfctl_stacks(daemon.perfctl))
    assert "all, runtime or native" in daemon.perfctl.error("report", "--frames", "java", status=2)


def test_names_travel_with_the_data_and_stock_perf_shows_them(daemon, scratch):
    private = f"private_{secrets.token_hex(4)}"
    other = f"def {private}():\n sum(i for i in range(3000000))\n{private}()"
    with recorded_group(daemon) as group, chains(*group.prefix, PYTHON) as program:
        await_walker(daemon)
        run(*group.prefix, PYTHON, "-c", other)
        program.work("generators", 0.1)
        daemon.perfctl("rotate")
        program.work("generators", 0.1)
        snapshot = daemon.snapshot("--all")
        live = perf_stacks(snapshot, daemon.store / "symbols", pid=program.pid)
    bundle = daemon.snapshot("--all", "--pid", program.pid, "--bundle", output="one.tar.zst")
    run("tar", "xf", bundle, cwd=scratch)
    unpacked = scratch / "one"

    ours = count_in_order(perfctl_stacks(daemon.perfctl, "-i", snapshot), *GENERATORS)
    assert count_in_order(live, *GENERATORS) == ours > 50
    assert_readable(unpacked / "perf.data", symbols=unpacked / "symbols")
    for perf in PERFS:
        stacks = perf_stacks(unpacked / "perf.data", unpacked / "symbols", program=perf)
        assert count_in_order(stacks, *GENERATORS) == ours, perf
    assert private in names_in(runtime_stacks(daemon.perfctl))
    plain = daemon.snapshot("--all", "--pid", program.pid, "--uncompressed", output="plain.data")
    for path in [plain, *unpacked.glob("symbols/**/elf")]:
        assert private.encode() not in path.read_bytes(), path
    nowhere = {"PERFCOMP_STORE": scratch / "nowhere"}
    alone = daemon.perfctl("export", "--format", "folded", "-i", plain, env=nowhere).stdout
    assert ";produce;spin" in alone


def test_names_reach_every_destination(daemon, scratch):
    with recorded_group(daemon) as group, chains(*group.prefix, PYTHON) as program:
        await_walker(daemon)
        program.work("generators", 0.1)
    stacks = runtime_stacks(daemon.perfctl)

    with S3().listen() as s3, Pyroscope().listen() as pyroscope, Otlp().listen() as collector:
        config = s3.config() | pyroscope.config() | collector.config()
        assert Shipper(scratch, daemon.store, config).once() == []

    copy = s3.download(scratch / "copy")
    nowhere = Perfctl(scratch, scratch / "no.sock", scratch / "nowhere")
    assert (
        count_with(runtime_stacks(nowhere, "-i", copy), *GENERATORS)
        == count_with(stacks, *GENERATORS)
        > 20
    )
    assert any("produce" in push.functions for push in pyroscope.pushes)
    profiles = otlp.decode(collector.bodies)
    frames = [f for profile in profiles for sample in profile["samples"] for f in sample["frames"]]
    assert ("produce", "cpython") in {(f["name"], f.get("profile.frame.type")) for f in frames}


def test_a_snapshot_that_ends_in_a_wait_keeps_its_names(daemon):
    with recorded_group(daemon) as group, chains(*group.prefix, PYTHON) as program:
        await_walker(daemon)
        program.work("nap", 1)
        ended = time.time()
        daemon.call("Snapshot")  # the name is read only as the nap ends, and needs the process
    snapshot = daemon.snapshot("--wait-kind=all", "--since=@0", "--until", f"@{ended - 0.5:.3f}")

    stacks = runtime_stacks(daemon.perfctl, "-i", snapshot, "--wait-kind", "all")
    assert stacks["<module>", "main", "nap"] > 0


def test_names_survive_a_crash(daemon):
    with chains(PYTHON) as program:
        daemon.perfctl("start", "-F", 499, "--pid", program.pid, "--flush-interval", "200ms")
        await_walker(daemon)
        program.work("generators", 0.2)
        wait_for(lambda: daemon.session()["samples"] > 60, "the samples to be stored")
        daemon.kill()
    assert_mostly(runtime_stacks(daemon.perfctl), *GENERATORS)

    daemon.start()
    wait_for(daemon.segments, "the repair")

    def named_by_perf():
        samples = perf_script(daemon.segments()[0], symbols=daemon.store / "symbols")
        return sum("produce" in sample.symbols for sample in samples) > 30

    wait_for(named_by_perf, "the symbols for perf", timeout=20)


def test_a_function_has_its_file_line_and_language(daemon):
    with recorded_group(daemon) as group, chains(*group.prefix, PYTHON) as program:
        await_walker(daemon)
        program.work("generators", 0.1)

    line = CHAINS.read_text().splitlines().index("    yield from produce(seconds)") + 1
    frames = {frame for stack in stacks_with_lines(daemon.perfctl) for frame in stack}
    assert ("relay", str(CHAINS), line) in frames
    assert '"python"' in daemon.perfctl("flame", "-o", "-").stdout


def test_waits_have_the_frames_and_show_the_gil(daemon):
    with recorded_group(daemon) as group, chains(*group.prefix, PYTHON) as program:
        await_walker(daemon)
        # This stands for the first scan, which could else meet a nap that ends before it is read.
        daemon.perfctl("rotate")
        program.work("naps", 0.33)
        program.work("threads", 0.3)
        wait_for(
            lambda: count_with(
                runtime_stacks(daemon.perfctl, "--wait-kind", "pipe", "--last", "200ms"),
                "<module>",
                "main",
            ),
            "the wait that goes on",
            timeout=20,
        )

    asleep = runtime_stacks(daemon.perfctl, "--wait-kind", "sleep")
    assert count_with(asleep, "main", "naps", "nap") > 300_000
    locked = runtime_stacks(daemon.perfctl, "--wait-kind", "lock")
    for thread in "left", "right":
        assert count_with(locked, thread, "spin", "[waiting for the GIL]") > 20_000
    assert count_with(locked, "Thread.join") > 200_000
    assert count_in_order(locked, "Thread.join", "[waiting for the GIL]") < 100_000


@pytest.mark.parametrize("version", versions("php"))
def test_php(daemon, version):
    with recorded_group(daemon) as group:
        run(*group.prefix, runtime_program("php", version), "-n", SOURCES / "chains.php", 0.25)

    stacks = runtime_stacks(daemon.perfctl)
    for callers in ["Shop::checkout"], ["produce"], ["array_map", "visit"]:
        assert count_with(stacks, "{main}", "main", *callers, "spin") >= 5, stacks
    mixed = perfctl_stacks(daemon.perfctl)
    assert count_in_order(mixed, "array_map", "zend_call_function", "execute_ex", "visit") >= 5
    line = (SOURCES / "chains.php").read_text().splitlines().index("        spin($seconds);") + 1
    frames = {frame for stack in stacks_with_lines(daemon.perfctl) for frame in stack}
    assert ("Shop::checkout", str(SOURCES / "chains.php"), line) in frames


def test_an_unknown_version_keeps_native_frames_and_is_named(daemon, spawn):
    problem = "CPython 3.99.0 has only native frames: this version is not supported"
    with recorded_group(daemon) as group:
        fake = spawn(*group.prefix, fake_python("-DVERSION=0x036300f0"), "none", **ASKING)
        wait_for(lambda: problem in daemon.perfctl("status").stderr, "status to say so")
        assert "3.99.0 in 1 process, with only native frames" in daemon.perfctl("status").stdout
        ask(fake, 0.1)
        assert problem in " ".join(daemon.perfctl("report").stdout.split())
        assert daemon.perfctl.json("report")["runtime_problems"] == [problem]
        fake.communicate("")

    assert_mostly(runtime_stacks(daemon.perfctl), "main", LOOP)


def test_no_memory_is_read_of_a_process_that_no_session_wants(daemon):
    with chains(PYTHON) as outside, recorded_group(daemon) as group:
        with chains(*group.prefix, PYTHON):
            await_walker(daemon)
            outside.work("methods", 0.1)
            (listed,) = daemon.perfctl.json("status")["runtimes"]
        assert listed["processes"] == 1


def test_a_process_is_let_go_with_the_session_that_wanted_it(daemon):
    def followed():
        return sum(runtime["processes"] for runtime in daemon.perfctl.json("status")["runtimes"])

    with chains(PYTHON) as program, recorded_group(daemon) as group:
        daemon.perfctl("start", "own", "--pid", program.pid, "--waits", "no")
        wait_for(lambda: followed() == 1, "the process to be followed")
        daemon.perfctl("stop", "own")
        wait_for(lambda: followed() == 0, "the process to be let go")

        (group.path / "cgroup.procs").write_text(str(program.pid))
        wait_for(lambda: program.work("methods", 0.05) or followed(), "its samples to be seen")
        program.work("generators", 0.1)
        program.process.communicate("")

    assert count_with(runtime_stacks(daemon.perfctl), *GENERATORS) >= 20


def test_a_daemon_that_needs_a_filter_reads_nothing_for_the_whole_host(daemon):
    with chains(PYTHON) as program:
        daemon.perfctl("start", "-F", 499, "--waits", "no")
        program.work("generators", 0.1)
        stacks = perfctl_stacks(daemon.perfctl, "--pid", program.pid)
        assert daemon.perfctl.json("status")["runtimes"] == []

    assert LOOP in names_in(stacks) and "spin" not in names_in(stacks)


@pytest.mark.threads
def test_corrupt_runtimes_give_marked_stacks(daemon, spawn):
    expected = {
        "none": ("outer", "inner"),
        "escapes": ("outer", r"a\x1b[2J:\x0ab"),
        "huge": ("outer", UNNAMED),
        "data": ("outer", UNNAMED),
        "wild-frame": (CUT, "inner"),
        "cycle": (CUT, *["outer", "inner"] * 320),
    }
    fakes = {}
    with recorded_group(daemon) as group:
        for fault in [*expected, "thread-cycle"]:
            fake = spawn(*group.prefix, fake_python(), fault, **ASKING)
            await_walker(daemon, len(fakes) + 1)
            ask(fake, 0.06)
            fakes[fault] = fake
        daemon.perfctl("rotate")
        for fake in fakes.values():
            fake.communicate("")

    for fault, stack in expected.items():
        stacks = runtime_stacks(daemon.perfctl, "--pid", fakes[fault].pid)
        assert stacks[stack] >= 10, (fault, stacks)
    stacks = runtime_stacks(daemon.perfctl, "--pid", fakes["thread-cycle"].pid)
    assert count_in_order(stacks, CUT, LOOP) >= 10


def test_a_corrupt_process_hides_its_runtime_from_no_other_user(daemon, spawn):
    need_root()
    # Under this name it is looked into only once it is sampled.
    program = workload("fake_python", "-rdynamic", name="embedder")
    as_nobody = "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"
    with recorded_group(daemon, "--flush-interval", "50ms") as group:
        corrupt = spawn(
            *group.prefix, *as_nobody, "./embedder", "no-header", cwd=program.parent, **ASKING
        )
        for _ in range(2):
            ask(corrupt, 0.05)
            daemon.perfctl("rotate")
        assert daemon.perfctl.json("status")["runtimes"] == []
        sound = spawn(*group.prefix, program, "none", **ASKING)
        wait_for(
            lambda: ask(sound, 0.05) and daemon.perfctl.json("status")["runtimes"], "the runtime"
        )
        ask(sound, 0.06)
        daemon.perfctl("rotate")
        for fake in corrupt, sound:
            fake.communicate("")

    assert runtime_stacks(daemon.perfctl, "--pid", sound.pid)["outer", "inner"] >= 10


@pytest.mark.threads
def test_memory_that_blocks_for_ever_holds_up_no_other_process(daemon, spawn, scratch):
    need_namespaces()
    with recorded_group(daemon) as group:
        command = *group.prefix, "unshare", "--mount", fake_python(), "blocked", scratch
        fakes = [spawn(*command, **ASKING) for _ in range(2)]
        await_walker(daemon, len(fakes))
        for fake in fakes:
            ask(fake, 0.05)
        with chains(*group.prefix, PYTHON) as program:
            await_walker(daemon, len(fakes) + 1)
            program.work("generators", 0.15)
            daemon.perfctl("stop")
        daemon.perfctl("start", "--pid", daemon.pid)
        for fake in fakes:
            fake.communicate("")

    assert_mostly(runtime_stacks(daemon.perfctl, "--pid", program.pid), *GENERATORS)
    for fake in fakes:
        stacks = runtime_stacks(daemon.perfctl, "--pid", fake.pid)
        assert sum(count for stack, count in stacks.items() if stack[-1] == UNNAMED) >= 10
