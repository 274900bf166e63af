"""The versions of each runtime that the tests run, and stacks with their files and lines.

By default a test runs the oldest version, Debian's and the newest. With PERFCOMP_ALL_VERSIONS set,
as scripts/test-runtimes does, it runs them all. Those that Debian lacks come from conda-forge.
"""

import functools
import os
import platform
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support.exports import go_pprof
from support.needs import need_program
from support.programs import ROOT, run


class Runtime(NamedTuple):
    versions: list[str]  # oldest first
    debian_version: str
    debian_program: str


_IS_BOOKWORM = platform.freedesktop_os_release().get("VERSION_ID") == "12"
_PYTHON, _JDK, _PHP = ("3.11", "17", "8.2") if _IS_BOOKWORM else ("3.13", "21", "8.4")

# By the name that tests/machine/rigs/prepare knows them by.
RUNTIMES = {
    "python": Runtime(["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"], _PYTHON, "/usr/bin/python3"),
    "jdk": Runtime(["8", "11", "17", "21", "25"], _JDK, "java"),
    # Many hosts have a Node that is not Debian's. Its makers' builds are static, unlike these.
    "node": Runtime(["18", "20", "22", "24"], "installed", "node"),
    "php": Runtime([_PHP], _PHP, "php"),
}
CUT = "[truncated]"


def versions(package):
    known, debian, _ = RUNTIMES[package]
    if os.environ.get("PERFCOMP_ALL_VERSIONS"):
        return list(dict.fromkeys([*known, debian]))
    return list(dict.fromkeys([known[0], debian, known[-1]]))


@functools.cache
def from_conda_forge(package, version):
    """The folder in which it is installed."""
    need_program("micromamba")
    prepare = ROOT / "tests/machine/rigs/prepare"
    return Path(run(prepare, f"{package}{version}", timeout=280).stdout.strip())


def runtime_program(package, version=None):
    """The path of `python3`, `java`, `node` or `php`. Without a version it is Debian's."""
    _, debian, program = RUNTIMES[package]
    if version in (None, debian):
        return Path(need_program(program))
    return from_conda_forge(package, version) / "bin" / Path(program).name


def mapping_slowly(library):
    """A command prefix that stalls the dynamic linker after each part of LIBRARY that it maps."""
    stall = "--trace=mmap", "--inject=mmap:delay_exit=100ms", f"--trace-path={library.resolve()}"
    return need_program("strace"), "--daemonize", "--output=/dev/null", *stall


class Frame(NamedTuple):
    name: str
    file: str
    line: int

    def __repr__(self):
        return f"{self.name}:{self.line}" if self.line else self.name


def stacks_with_lines(perfctl, *args):
    """Counts the samples of each stack, a tuple of Frames from the root to the leaf."""
    path = perfctl.cwd / "lines.pb.gz"
    perfctl("export", "--format", "pprof", "-o", path, *args)
    samples, _, locations = go_pprof("-symbolize=none", "-raw", path).partition("\nLocations\n")
    frames = {}
    for line in locations.partition("\nMappings\n")[0].splitlines():
        if start := re.match(r" *(\d+): 0x\w+ (?:M=\d+ )?", line):
            location = frames[start[1]] = []
        text = line[start.end() :] if start else line.lstrip()
        match = re.fullmatch(r"(.*?) (/.*?|<.*>|\S*?):(\d+)(?::\d+)? s=\d+(?:\(.*\))?", text)
        location.append(Frame(match[1], match[2], int(match[3])))
    stacks = Counter()
    for count, numbers in re.findall(r"^ *(\d+) +\d+: ([\d ]+)$", samples, re.MULTILINE):
        stack = [frame for number in numbers.split() for frame in frames[number]]
        stacks[tuple(reversed(stack))] += int(count)
    return stacks


def names_only(stacks):
    names = Counter()
    for stack, count in stacks.items():
        names[tuple(frame.name for frame in stack)] += count
    return names


def count_in_order(stacks, *names):
    """The samples whose stack has these names in this order, perhaps with others between."""

    def has_all(stack):
        rest = iter(stack)
        return all(name in rest for name in names)

    return sum(count for stack, count in stacks.items() if has_all(stack))
