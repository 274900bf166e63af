"""Machines larger than this one, and times longer than a test can wait."""

import contextlib
import json
import os
import shutil
import signal
import time
from pathlib import Path

from support import load
from support.bench import cost_of
from support.daemon import Daemon
from support.perf import perf_count
from support.programs import run, running
from support.recording import descriptor_count, replay_program, thread_names
from support.workloads import workload

MB = 1e6
PROCESSES, FORKS_A_SECOND = 10000, 2000
ENDLESS_SQL = (
    "with recursive c(n) as (select 1 union all select n + 1 from c) select sum(n % 7) from c"
)


def replay(bench, programs, cpus, seconds):
    store = bench.folder / f"{cpus}-{seconds}"
    for program in programs:
        program.send_signal(signal.SIGCONT)
    pids = [program.pid for program in programs]
    command = [replay_program(bench.folder), store, cpus, PROCESSES, FORKS_A_SECOND, seconds, *pids]
    result = json.loads(run(*command, timeout=600).stdout)
    (result["segment"],) = (store / "sessions/default").iterdir()
    return result


def perf_microseconds_a_sample(result):
    command = [
        "perf",
        "script",
        "-f",
        "-i",
        result["segment"],
        "--no-inline",
        "-G",
        "-F",
        "tid,ip,sym",
    ]
    assert perf_count(result["segment"]) == result["stored"]
    return cost_of(*command).cpu_seconds / result["stored"] * 1e6


def bench_replay(bench):
    """Replayed: 16 to 256 busy CPUs, 10,000 processes and 2,000 forks a second"""
    seconds = 4 if bench.short else 20
    commands = [
        ["/usr/bin/python3", "-c", load.PYTHON],
        ["node", "-e", load.NODE],
        ["sqlite3", ":memory:", ENDLESS_SQL],
    ]
    with contextlib.ExitStack() as stack:
        programs = [stack.enter_context(running(*command)) for command in commands]
        time.sleep(1)
        results = {cpus: replay(bench, programs, cpus, seconds) for cpus in (2, 16, 64, 256)}
        briefer = replay(bench, programs, 256, seconds // 4)
    for cpus, result in results.items():
        for what, key in (("all", "ns_a_sample"), ("workers and writer", "sampling_ns_a_sample")):
            two = {"beside": "2 CPUs", "theirs": results[2][key] / 1e3, "at_most": 1.5}
            bench.row(f"{cpus} CPUs: CPU a sample, {what}", result[key] / 1e3, "µs", **two)
        bar = 400 if cpus == 256 else None
        bench.row(f"{cpus} CPUs: peak memory", result["memory_bytes"] / MB, "MB", at_most=bar)
        bench.row(f"{cpus} CPUs: records lost", result["dropped"], "", at_most=0)
    bench.row(
        f"perf script on {results[256]['stored']:,} samples of 256 CPUs, a sample",
        perf_microseconds_a_sample(results[256]),
        "µs",
        beside=f"on {briefer['stored']:,}",
        theirs=perf_microseconds_a_sample(briefer),
        at_most=1.2,
    )


def holdings(daemon):
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    resident = int(status.split("RssAnon:")[1].split()[0]) * 1024
    return resident / MB, descriptor_count(daemon.pid), len(thread_names(daemon.pid))


def bench_endurance(bench):
    """200,000 short processes, 5,000 rotations, and 500 starts and stops"""
    scale = 10 if bench.short else 1
    spawn = [workload("spawner"), 2000 // scale // os.cpu_count(), shutil.which("true")]
    tenths = []
    with Daemon(bench.folder).start() as daemon:
        daemon.perfctl("start", "--keep-size", "16M")
        for step in range(1, 101):
            with contextlib.ExitStack() as stack:
                spawners = [stack.enter_context(running(*spawn)) for _ in range(os.cpu_count())]
                for _ in range(50 // scale):
                    assert "error" not in daemon.call("Rotate")
                for _ in range(max(5 // scale, 1)):
                    daemon.perfctl("start", "brief", "--stacks", "fp", "--keep-size", "4M")
                    daemon.perfctl("stop", "brief")
                assert not any(spawner.wait() for spawner in spawners)
            if step in (20, 100):
                time.sleep(8)
                tenths.append(holdings(daemon))
        bench.row("samples lost", daemon.session()["lost"], "", at_most=0)
    for (measure, unit), second, last in zip(
        (("heap and stacks", "MB"), ("descriptors", ""), ("threads", "")), *tenths, strict=True
    ):
        beside = {"beside": "after the second tenth", "theirs": second, "at_most": 1.25}
        bench.row(f"{measure} at the end", last, unit, **beside)
