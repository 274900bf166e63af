"""Stock perf as the judge of the files that perfcomp writes.

PERFCOMP_PERFS lists further perf programs, separated by colons, and PERFCOMP_CHECKER names a
program that checks a file's structure. `assert_readable` uses them when they are set.
"""

import os
import re
from typing import NamedTuple

from support.programs import run

PERFS = ["perf", *filter(None, os.environ.get("PERFCOMP_PERFS", "").split(":"))]

# perf must not read the caller's settings, fill the caller's cache, or ask the network.
_ENVIRONMENT = {"HOME": "/nonexistent", "PERF_CONFIG": "/dev/null", "DEBUGINFOD_URLS": ""}
_FIELDS = "comm,pid,tid,cpu,time,period,ip,sym,dso"
_FRAME = r"\s*(?P<ip>[0-9a-f]+) (?P<symbol>.*?) \((?P<dso>[^()]*(?:\([^()]*\)[^()]*)*)\)"
_FRAME_LINE = re.compile(_FRAME)
_SAMPLE_LINE = re.compile(
    r"\s*(?P<comm>.*?)\s+(?P<pid>-?\d+)/(?P<tid>-?\d+)\s+(?:\[(?P<cpu>\d+)\]\s+)?"
    rf"(?P<seconds>\d+)\.(?P<ns>\d{{9}}):\s+(?P<period>\d+)\s*(?:{_FRAME})?"
)


class Frame(NamedTuple):
    ip: int
    symbol: str
    dso: str


class Sample(NamedTuple):
    comm: str
    pid: int
    tid: int
    cpu: int | None
    time_ns: int
    period: int
    frames: list[Frame]  # innermost first

    @property
    def symbols(self):
        return [frame.symbol for frame in self.frames]

    @property
    def user_symbols(self):
        return [frame.symbol for frame in self.frames if frame.ip < 1 << 63]


def perf(*args, program="perf", symbols=None, env=None, **options):
    """Runs perf. `symbols` is a build-id folder, such as STORE/symbols."""
    build_ids = ["--buildid-dir", symbols] if symbols else []
    return run(program, *build_ids, *args, env=_ENVIRONMENT | (env or {}), **options)


def _frame(match):
    return Frame(int(match["ip"], 16), match["symbol"], match["dso"])


def parse_script(text):
    """Parses what `script_command` prints."""
    samples, head = [], ""
    for line in filter(None, text.split("\n")):
        if line.startswith("\t") and (match := _FRAME_LINE.fullmatch(line)):
            samples[-1].frames.append(_frame(match))
            continue
        match = _SAMPLE_LINE.fullmatch(line)
        # Any thread of the host may have a line break among the 15 bytes of its name.
        if not match and len(head + line.lstrip()) < 15:
            head += line.lstrip() + "\n"
            continue
        assert match, f"unexpected line from perf script: {head + line!r}"
        comm, head = head + match["comm"], ""
        time_ns = int(match["seconds"] + match["ns"])
        cpu = int(match["cpu"]) if match["cpu"] else None
        frames = [_frame(match)] if match["ip"] else []
        ids = int(match["pid"]), int(match["tid"])
        samples.append(Sample(comm, *ids, cpu, time_ns, int(match["period"]), frames))
    assert not head, f"unexpected end of perf script: {head!r}"
    return samples


def script_command(path, *, cpu=True):
    fields = _FIELDS if cpu else _FIELDS.replace("cpu,", "")
    return ["script", "-f", "-i", path, "--ns", "--no-inline", "--max-stack", 2048, "-F", fields]


def perf_script(path, *args, pid=None, comm=None, cpu=True, **options):
    """The file's samples as perf sees them. `cpu=False` is for files that do not store it."""
    samples = parse_script(perf(*script_command(path, cpu=cpu), *args, **options).stdout)
    return [s for s in samples if pid in (None, s.pid) and comm in (None, s.comm)]


def perf_count(path, **options):
    """The number of samples that perf finds."""
    stats = perf("report", "-f", "-i", path, "--stats", **options).stdout
    match = re.search(r"^\s*SAMPLE events:\s+(\d+)", stats, re.MULTILINE)
    return int(match[1]) if match else 0


def share(samples, symbol):
    """The part of the samples, from 0 to 1, that has `symbol` on its stack."""
    assert samples, "no samples"
    return sum(symbol in sample.symbols for sample in samples) / len(samples)


def _complaints(stderr, path):
    """perf's messages, less the one that it prints for any valid file without samples."""
    return [line for line in stderr.splitlines() if line != f"The {path} data has no samples!"]


def assert_readable(path, *, symbols=None, programs=PERFS, lost=0):
    """Asserts that every perf opens the file without a warning. Returns the count of samples.

    If `lost` samples are known to be missing, perf may warn of a loss of up to so many.
    """
    counts = {}
    for program in programs:
        options = {"program": program, "symbols": symbols}
        report = perf("report", "-f", "-i", path, "--stdio", "--no-inline", "-g", "none", **options)
        script = perf("script", "-f", "-i", path, "-G", "-F", "tid", **options)
        counts[program] = count = script.stdout.count("\n")
        for result in (report, script):
            stderr = result.stderr
            loss = re.search(r"Warning:\nProcessed (\d+) samples and lost \S+\s*", stderr)
            if loss and count < int(loss[1]) <= count + lost:
                stderr = stderr.replace(loss[0], "")
            lines = _complaints(stderr, path)
            assert lines in ([], ["Error:"]), f"{' '.join(result.args)} warns:\n{result.stderr}"
    assert len(set(counts.values())) == 1, f"the counts of samples in {path} differ: {counts}"
    if checker := os.environ.get("PERFCOMP_CHECKER"):
        run(checker, path)
    return counts[programs[0]]
