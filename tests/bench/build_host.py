"""Whether the loader keeps up with a host that makes new programs all the time."""

import time

from support.build_host import cut_or_unnamed, run_new_programs
from support.daemon import Daemon
from support.symbols import perfctl_stacks
from support.workloads import workload

MB = 1e6
BATCHES = 3
SECONDS = 0.02


def bench_build_host(bench):
    """Batches of new 2.6 MB programs, each run for 20 ms and deleted, under default settings."""
    size = 150 if bench.short else 500
    workload("sprawl")
    with Daemon(bench.folder / "daemon").start() as daemon:
        daemon.perfctl("start")
        for batch in range(BATCHES):
            since = f"@{time.time():.6f}"
            cpu_us = daemon.perfctl.json("status")["cpu_us"]
            run_new_programs(bench.folder, range(batch * size, (batch + 1) * size), SECONDS)
            window, began = ["--since", since, "--comm", "sprawl"], time.perf_counter()
            daemon.perfctl("report", *window)
            seconds = time.perf_counter() - began
            stacks = perfctl_stacks(daemon.perfctl, *window)
            status = daemon.perfctl.json("status")
            spoiled = 100 * cut_or_unnamed(stacks) / stacks.total()
            name = f"batch {batch + 1}"
            bench.row(f"{name}: stacks cut or unnamed", spoiled, "%", at_most=1)
            bench.row(f"{name}: a live report", seconds, "s", at_most=2)
            bench.row(f"{name}: CPU for a program", (status["cpu_us"] - cpu_us) / size / 1e3, "ms")
    bench.row("unwind tables", status["tracker"]["table_bytes"] / MB, "MB")
    bench.row("stored symbols", status["disk"]["symbol_bytes"] / MB, "MB")
    bench.note(f"A batch is {size} programs. CPU time is that of the daemon and its loaders.")
