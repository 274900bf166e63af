"""perfcomp and `perf record`, behind one interface that counts all that they cost."""

import contextlib
import os
import re
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support.cgroups import Cgroup, hierarchies
from support.daemon import Daemon
from support.perf import perf, perf_count
from support.programs import running
from support.waiting import wait_for

# These spare perf its pass over the data at the end, and a thread. Level 3 is perfcomp's default.
PERF_OPTIONS = "-a -e cpu-clock --no-buildid --no-buildid-cache --no-bpf-event"
PERF_ZSTD = "--compression-level=3"


class Costs(NamedTuple):
    start_up_cpu: float  # seconds
    steady_cpu: float  # seconds a second
    thread_cpu: dict[str, float]  # the same, by the name of a thread that lasts
    memory: int
    samples: int
    lost: int  # because the recorder fell behind
    discarded: int  # by the kernel, whatever the recorder does
    sample_bytes: float  # on disk, with context and index
    symbol_bytes: int


def _areas_of(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for area in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text()):
            sizes = re.findall(r"^(\w+):\s+(\d+) kB", area, re.MULTILINE)
            yield area.partition("\n")[0].split(), Counter({k: int(n) * 1024 for k, n in sizes})


def _memory_of(pids):
    """Resident memory, with a library that the processes share counted once.

    perf's rings count at their full size, since RSS leaves them out.
    """
    own, shared = 0, Counter()
    for head, sizes in (area for pid in pids for area in _areas_of(pid)):
        if head and head[-1].endswith("[perf_event]"):
            own += sizes["Size"]
        elif len(head) > 5 and head[5].startswith("/"):
            own += sizes["Anonymous"]
            shared |= Counter({tuple(head[1:5]): sizes["Rss"] - sizes["Anonymous"]})
        else:
            own += sizes["Rss"]
    return own + shared.total()


def _thread_seconds(pid):
    """The CPU time of the threads, by name, with "ring/0" and "ring/1" both as "ring"."""
    seconds = Counter()
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name = (thread / "comm").read_text().strip().split("/")[0]
            seconds[name] += int((thread / "schedstat").read_text().split()[0]) / 1e9
    return seconds


def _bytes_in(paths):
    return sum(path.stat().st_size for path in paths if path.is_file() and not path.is_symlink())


class Recorder:
    """A subclass supplies `_record`, a context manager that sets `pid`, and `_totals`."""

    def __init__(self, folder):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.cgroup = self.pid = None

    @contextlib.contextmanager
    def recording(self):
        self.cgroup = Cgroup(hierarchies()["unified"] / f"perfcomp-bench-{self.folder.name}")
        try:
            with self._record():
                yield self
        finally:
            self.cgroup.remove()

    def measure(self, warm_up, seconds):
        with self.recording():
            time.sleep(warm_up)
            start_up_cpu, began = self.cgroup.cpu_seconds(), time.monotonic()
            before = _thread_seconds(self.pid)
            time.sleep(seconds)
            steady_cpu = (self.cgroup.cpu_seconds() - start_up_cpu) / (time.monotonic() - began)
            used = _thread_seconds(self.pid) - before
            memory = _memory_of(self.cgroup.pids())
        samples, lost, discarded, stored, symbols = self._totals()
        cpu = (start_up_cpu, steady_cpu, {name: cost / seconds for name, cost in used.items()})
        return Costs(*cpu, memory, samples, lost, discarded, stored / samples, symbols)


class Perfcomp(Recorder):
    def __init__(self, folder, settings=""):
        super().__init__(folder)
        self.settings = settings.split()
        self.daemon = Daemon(self.folder)
        self.status = None

    @contextlib.contextmanager
    def _record(self):
        with self.daemon.start(prefix=self.cgroup.prefix):
            self.pid = self.daemon.pid
            self.daemon.perfctl("start", *self.settings)
            yield
            self.daemon.perfctl("stop")
            self.status = self.daemon.session()

    def _totals(self):
        symbols = _bytes_in((self.daemon.store / "symbols").rglob("*"))
        discarded = self.status["lost_by_cause"]["discarded"]
        return (
            self.status["samples"],
            self.status["lost"] - discarded,
            discarded,
            _bytes_in(self.daemon.segments()),
            symbols,
        )


class PerfRecord(Recorder):
    def __init__(self, folder, frequency, options):
        super().__init__(folder)
        self.frequency = frequency
        self.options = f"{PERF_OPTIONS} -F {frequency} {options}".split()
        self.seconds = 0

    def _files(self):
        return sorted(self.folder.glob("perf.data*"))

    @contextlib.contextmanager
    def _record(self):
        command = [*self.cgroup.prefix, "perf", "record", "-qo", "perf.data", *self.options]
        with running(*command, cwd=self.folder) as process:
            self.pid = process.pid
            wait_for(lambda: _bytes_in(self._files()), "perf to begin")
            began = time.monotonic()
            yield
            self.seconds = time.monotonic() - began
            assert process.poll() is None, "perf record ended by itself"
            process.send_signal(signal.SIGINT)
            process.wait(120)

    def _totals(self):
        files = self._files()
        if PERF_ZSTD in self.options and len(files) > 1:
            # perf 6.1 cannot read its own compressed files from the second on. It keeps idle
            # samples too, so their number follows from the time.
            return round(self.seconds * self.frequency * os.cpu_count()), 0, 0, _bytes_in(files), 0
        lost = sum(map(_lost_in, files))
        discarded = max(_kernel_loss_count(files[-1]) - lost, 0)
        return sum(map(perf_count, files)), lost, discarded, _bytes_in(files), 0


def _lost_in(path):
    text = perf("script", "-i", path, "--show-lost-events", "-G", "-F", "tid").stdout
    return sum(map(int, re.findall(r"PERF_RECORD_LOST lost (\d+)", text)))


def _kernel_loss_count(path):
    """perf reads it once, at its end. It covers overflows and discards alike."""
    by_event = perf("report", "-i", path, "--stats").stdout.partition("cpu-clock stats:")[2]
    return sum(map(int, re.findall(r"LOST_SAMPLES events:\s+(\d+)", by_event)[:1]))
