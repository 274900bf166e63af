"""What perfcomp-ship costs its host, and what a fleet of such hosts sends."""

import ctypes
import os
import time
from pathlib import Path

from support.bench import cost_of
from support.daemon import Daemon
from support.load import DESCRIPTION, busy_machine
from support.programs import running
from support.receivers import S3, Otlp, Pyroscope, Reply, make_certificate
from support.shipper import Shipper, record_containers, report
from support.waiting import wait_for
from support.workloads import workload

# The tests' Shipper is in a hurry unless it is given these.
DEFAULTS = {"interval": None, "retry-delay": None}
ROTATION, FLEET, DAY = 300, 10_000, 86_400
WEEK_OF_SEGMENTS = 7 * DAY // ROTATION


def cpu_seconds(pid):
    """Of all its threads, living or not, and of the children that it has waited for."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    children = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    return time.clock_gettime(clock.value) + sum(map(int, children)) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def add_small_segments(daemon, count):
    daemon.perfctl("start", "small", "--pid", daemon.pid)
    daemon.perfctl("stop", "small")
    (small,) = daemon.segments("small")
    for number in range(2, count + 1):
        os.link(small, small.with_name(small.name.replace("-000001", f"-{number:06}")))


def add_traffic(bench, name, requests, seconds):
    per_day = FLEET * DAY / seconds
    bench.row(f"{name}: requests a day, 10,000 hosts", len(requests) * per_day / 1e6, "million")
    size = sum(len(request.body) for request in requests)
    bench.row(f"{name}: bytes a day, 10,000 hosts", size * per_day / 1e9, "GB")


def wait_for_segments(daemon, servers, count, timeout):
    """Until the default session's first `count` are at both destinations. Returns the time."""
    s3, pyroscope = servers

    def count_tables():
        return sum("/default-" in key for key in s3.keys("tables/"))

    def pushed_until_us():
        return max((p.time_ns + p.duration_ns for p in list(pyroscope.pushes)), default=0) / 1000

    wait_for(lambda: count_tables() >= count, f"table {count}", timeout + 120, 0.5)
    end_us = daemon.perfctl.json("list", "default")["segments"][count - 1]["end_us"]
    # A last slice that is shorter than this may hold no sample, and is then not pushed.
    wait_for(lambda: pushed_until_us() > end_us - 50_000, f"segment {count}'s profiles", 120, 0.5)
    return time.time()


def measure_steady_state(bench, daemon, shipper, servers, period, settings):
    """Returns when it began, and how many seconds of recording were sent since."""
    seconds = period * bench.repeats
    with shipper.following() as process:
        wait_for(shipper.is_caught_up, "the old segments", timeout=300, interval=0.5)
        with busy_machine(bench.folder):
            rotation = ["--rotate-interval", period] if period != ROTATION else []
            daemon.perfctl("start", *settings, *rotation)
            # The first half minute brings the symbols, which are sent only once.
            enough = 90 * os.cpu_count() * min(period, 30)
            wait_for(lambda: daemon.session()["samples"] > enough, "samples", 120, 0.5)
            daemon.perfctl("rotate")
            sealed = len(daemon.segments())
            began, before = wait_for_segments(daemon, servers, sealed, 0), cpu_seconds(process.pid)
            wait_for_segments(daemon, servers, sealed + bench.repeats, seconds)
            cpu, peak = cpu_seconds(process.pid) - before, peak_megabytes(process.pid)
    bench.row("CPU a second", 1000 * cpu / seconds, "ms", at_most=None if bench.short else 1)
    bench.row("peak memory", peak, "MB", at_most=64)
    return began, seconds


def bench_native(bench):
    """As `shipper`, for the CPU stream with native frames alone."""
    bench_shipper(bench, ["--waits=no", "--runtimes=no"])


def bench_shipper(bench, settings=()):
    """The shipper in steady state, sending to S3 and Pyroscope. Each repeat is one segment."""
    period, old = (8, 50) if bench.short else (5 * bench.seconds, WEEK_OF_SEGMENTS)
    certificate = make_certificate(bench.folder)
    with (
        S3(certificate).listen() as s3,
        Pyroscope(certificate).listen() as pyroscope,
        Daemon(bench.folder / "daemon").start() as daemon,
    ):
        add_small_segments(daemon, old)
        trust = {"ca-file": certificate}
        keys = DEFAULTS | ({"interval": "1s"} if bench.short else {})
        sections = s3.config(**trust) | pyroscope.config(**trust)
        shipper = Shipper(bench.folder, daemon.store, sections, **keys)
        began, seconds = measure_steady_state(
            bench, daemon, shipper, (s3, pyroscope), period, settings
        )
    for name, requests in [
        ("segments", [put for put in s3.puts() if "/segments/" in put.path]),
        ("tables", [put for put in s3.puts() if "/tables/" in put.path]),
        ("Pyroscope", pyroscope.requests),
    ]:
        add_traffic(bench, name, [request for request in requests if request.at > began], seconds)
    symbols = sum(len(s3.objects[key]) for key in s3.keys("symbols/"))
    bench.row("symbols, once for the fleet", symbols / 1e6, "MB")
    services = len({push.labels["service_name"] for push in pyroscope.pushes})
    bench.note(f"{os.cpu_count()} busy CPUs ({DESCRIPTION}), {services} service(s) a host.")
    bench.note(f"{bench.repeats} segment(s) of {period} s, over TLS, beside {old:,} older ones.")


def record_distinct_stacks(daemon, seconds):
    """One segment in which nearly every stack is new: the worst case for memory."""
    daemon.perfctl("start", "-F", 5000)
    with running(workload("wander")), running(workload("wander")):
        time.sleep(seconds)
    daemon.perfctl("stop")
    return daemon.session()["samples"]


def bench_shipper_backlog(bench):
    """The shipper's memory while it catches up."""
    count = 500 if bench.short else 10_000
    with Daemon(bench.folder / "daemon").start() as daemon:
        samples = record_distinct_stacks(daemon, 4 if bench.short else 50)
        add_small_segments(daemon, count)
    with S3().listen() as s3, Pyroscope().listen() as pyroscope, Otlp().listen() as otlp:
        pyroscope.fault = otlp.fault = lambda request: Reply(200)
        sections = s3.config() | pyroscope.config() | otlp.config()
        shipper = Shipper(bench.folder, daemon.store, sections)
        cost = cost_of(*shipper.command, "--once", env=shipper.env)
        assert len(s3.keys("tables/")) == len(s3.keys("segments/")) > count
    bench.row("peak memory, catching up", cost.peak_bytes / 2**20, "MB", at_most=64)
    bench.note(f"{count:,} small segments, and one of {samples:,} samples with distinct stacks.")


def bench_shipper_containers(bench):
    """500 containers, sent to all three destinations, which take 500 ms over each push."""
    with Daemon(bench.folder / "daemon").start() as daemon:
        record_containers(daemon, 500, 0.003 if bench.short else 0.012, "-F", 10_000)
    samples = report(daemon.store / "sessions")["samples"]
    with S3().listen() as s3, Pyroscope().listen() as pyroscope, Otlp().listen() as otlp:
        pyroscope.fault = otlp.fault = lambda request: time.sleep(0.5) or Reply(200)
        sections = s3.config() | pyroscope.config() | otlp.config()
        shipper, began = Shipper(bench.folder, daemon.store, sections), time.time()
        cost = cost_of(*shipper.command, "--once", env=shipper.env)
    for request in pyroscope.requests:
        pyroscope.serve(request)
    for request in otlp.requests:
        otlp.serve(request)
    assert pyroscope.samples() == otlp.samples() == samples
    for name, server, answer in [("S3", s3, 0), ("Pyroscope", pyroscope, 0.5), ("OTLP", otlp, 0.5)]:
        bench.row(f"{name}: time", server.requests[-1].at + answer - began, "s", at_most=30)
        bench.row(f"{name}: requests", len(server.requests), "")
    bench.row("peak memory", cost.peak_bytes / 2**20, "MB", at_most=64)
    services = len({push.labels["service_name"] for push in pyroscope.pushes})
    minute = samples / 99 / 60
    bench.note(f"{services} services, and {samples:,} samples: a minute of {minute:.0f} busy CPUs.")
