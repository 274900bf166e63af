"""What perfcomp-ship costs its host, and what a fleet of such hosts sends."""

import os
import time
from pathlib import Path

from support.bench import cost_of
from support.daemon import Daemon
from support.load import DESCRIPTION, busy_machine
from support.programs import running
from support.receivers import S3, Pyroscope, Reply
from support.shipper import Shipper
from support.waiting import wait_for
from support.workloads import workload

DEFAULTS = {"interval": "10s", "retry-delay": "1s"}
FLEET, DAY = 10_000, 86_400


def cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in tasks) / 1e9


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def add_traffic(bench, name, requests, seconds):
    per_day = FLEET * DAY / seconds
    bench.row(f"{name}: requests a day, 10,000 hosts", len(requests) * per_day / 1e6, "million")
    size = sum(len(request.body) for request in requests)
    bench.row(f"{name}: bytes a day, 10,000 hosts", size * per_day / 1e9, "GB")


def bench_shipper(bench):
    """The shipper in steady state, sending to S3 and Pyroscope."""
    period = 8 if bench.short else 5 * bench.seconds
    daemon = Daemon(bench.folder / "daemon")
    with S3().listen() as s3, Pyroscope().listen() as pyroscope, busy_machine(bench.folder), daemon:
        daemon.start().perfctl("start", "--rotate-interval", period)
        keys = {"interval": "1s"} if bench.short else DEFAULTS
        shipper = Shipper(bench.folder, daemon.store, s3.config() | pyroscope.config(), **keys)
        with shipper.following() as process:
            # The first segment brings the symbols, which are sent only once.
            wait_for(lambda: s3.keys("tables/"), timeout=2 * period + 60, interval=0.5)
            began, cpu_before = time.time(), cpu_seconds(process.pid)
            wait_for(lambda: len(s3.keys("tables/")) > 1, timeout=2 * period + 60, interval=0.5)
            seconds, cpu = time.time() - began, cpu_seconds(process.pid) - cpu_before
            peak = peak_megabytes(process.pid)
    bench.row("CPU a second", 1000 * cpu / seconds, "ms", at_most=None if bench.short else 1)
    bench.row("peak memory", peak, "MB", at_most=64)
    for name, requests in [
        ("segments", [put for put in s3.puts() if "/segments/" in put.path]),
        ("tables", [put for put in s3.puts() if "/tables/" in put.path]),
        ("Pyroscope", pyroscope.requests),
    ]:
        add_traffic(bench, name, [request for request in requests if request.at > began], period)
    symbols = sum(len(s3.objects[key]) for key in s3.keys("symbols/"))
    bench.row("symbols, once for the fleet", symbols / 1e6, "MB")
    services = len({push.labels["service_name"] for push in pyroscope.pushes})
    bench.note(f"{os.cpu_count()} busy CPUs ({DESCRIPTION}), {services} service(s) a host.")
    bench.note(f"Default settings, with a segment every {period} s.")


def record_distinct_stacks(daemon, seconds):
    """One segment in which nearly every stack is new: the worst case for memory."""
    daemon.perfctl("start", "-F", 5000)
    with running(workload("wander")), running(workload("wander")):
        time.sleep(seconds)
    daemon.perfctl("stop")
    samples = daemon.session()["samples"]
    daemon.perfctl("start", "small")
    daemon.perfctl("stop", "small")
    return samples


def bench_shipper_backlog(bench):
    """The shipper's memory while it catches up."""
    count = 500 if bench.short else 10_000
    with Daemon(bench.folder / "daemon").start() as daemon:
        samples = record_distinct_stacks(daemon, 4 if bench.short else 50)
    (small,) = daemon.segments("small")
    for number in range(2, count + 1):
        os.link(small, small.with_name(small.name.replace("-000001", f"-{number:06}")))
    with S3().listen() as s3, Pyroscope().listen() as pyroscope:
        pyroscope.fault = lambda request: Reply(200)
        shipper = Shipper(bench.folder, daemon.store, s3.config() | pyroscope.config())
        cost = cost_of(*shipper.command, "--once", env=shipper.env)
        assert len(s3.keys("tables/")) == len(s3.keys("segments/")) > count
    bench.row("peak memory, catching up", cost.peak_bytes / 2**20, "MB", at_most=64)
    bench.note(f"{count:,} small segments, and one of {samples:,} samples with distinct stacks.")
