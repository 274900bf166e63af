"""Builds with chosen names, what binutils say about them, and what perfcomp and perf do."""

import contextlib
import hashlib
import json
import re
import secrets
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from support.cgroups import Cgroup, hierarchies
from support.perf import perf_script
from support.programs import helper_program, run
from support.waiting import wait_for
from support.workloads import workload

TOOL = helper_program("symbols-tool")
OFFLINE = {"HOME": "/nonexistent", "DEBUGINFOD_URLS": None}
ASKING = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def named(target, hot, *flags):
    """Puts at `target` a build of named.c that spins in the function `hot`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # GNU ld's own build id leaves out the names of static functions.
    identity = hashlib.sha256(repr((hot, flags)).encode()).hexdigest()[:40]
    program = workload("named", f"-DHOT={hot}", f"-Wl,--build-id=0x{identity}", *flags)
    return Path(shutil.copy(program, target))


def ask(process, line=None):
    """Gives a line to a workload that was started with ASKING, and waits for its next one."""
    if line is not None:
        print(line, file=process.stdin, flush=True)
    answer = process.stdout.readline()
    assert answer, "the workload ended"
    return answer.strip()


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-nW", path).stdout)[1]


def by_build_id(tree, identity, ending):
    path = tree / ".build-id" / identity[:2] / f"{identity[2:]}{ending}"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def split_debug_file(binary, debug, *, link=True):
    """Strips `binary`, and leaves its symbols and DWARF in `debug`."""
    debug.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", binary, debug)
    run("objcopy", "--strip-all", *([f"--add-gnu-debuglink={debug}"] if link else []), binary)
    return debug


def add_mini_debug_info(binary):
    inner = split_debug_file(binary, binary.with_name("mini"), link=False)
    run("objcopy", "--strip-debug", inner)
    run("xz", "-1", inner)
    run("objcopy", f"--add-section=.gnu_debugdata={inner}.xz", binary)
    Path(f"{inner}.xz").unlink()


class Layout:
    """Where a binary's functions lie, according to binutils."""

    def __init__(self, path, symbols_from=None):
        loads = re.findall(
            r"LOAD +(\S+) (\S+) \S+ (\S+) \S+ R E", run("readelf", "-lW", path).stdout
        )
        ((offset, address, size),) = ([int(number, 16) for number in load] for load in loads)
        self.bias = address - offset
        self.code = range(offset, offset + size)
        listing = run("nm", "-S", "--defined-only", symbols_from or path).stdout
        self.functions = {}  # by name, as ranges of file offsets
        self.aliases = {}  # by first offset
        for start, length, name in re.findall(r"^(\w+) (\w+) [tTwWi] (.+)$", listing, re.MULTILINE):
            first = int(start, 16) - self.bias
            if first in self.code:
                self.functions[name] = range(first, first + int(length, 16))
                self.aliases.setdefault(first, set()).add(name)


class SymbolStore:
    """A symbol store that symbols-tool fills and reads."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def save(self, binary, root=None, offsets=(), inlines=False):
        """Returns the id. `root` is the root folder of the process that runs it."""
        path = f"/{binary.relative_to(root)}" if root else binary
        command = "save-inlines" if inlines else "save"
        return run(TOOL, command, self.folder, binary, root or "/", path, *offsets).stdout.strip()

    def frames(self, identity, offsets, *folders, path="/gone/app", mode="lines", env=None):
        command = [TOOL, mode, identity, path, self.folder, *folders]
        text = "".join(f"{offset}\n" for offset in offsets)
        output = run(*command, stdin_data=text, env=OFFLINE | (env or {})).stdout
        return [json.loads(line) for line in output.splitlines()]

    def names(self, *args, **options):
        return [frames[-1]["name"] for frames in self.frames(*args, mode="names", **options)]

    def chains(self, *args, mode="inlined", **options):
        """For each offset the inlined functions, innermost first, and the one that holds them."""
        return [[f["name"] for f in frames] for frames in self.frames(*args, mode=mode, **options)]

    def contents(self):
        return b"".join(path.read_bytes() for path in self.folder.rglob("*") if path.is_file())


def perfctl_stacks(perfctl, *args):
    """Counts the samples of each stack, a tuple of names from the root to the leaf."""
    stacks = Counter()
    for line in perfctl("export", "--format", "folded", *args, env=OFFLINE).stdout.splitlines():
        frames, count = line.rsplit(" ", 1)
        stacks[tuple(frames.split(";")[1:])] += int(count)
    return stacks


def perf_stacks(path, symbols, *args, **options):
    samples = perf_script(path, *args, symbols=symbols, **options)
    return Counter(tuple(reversed(sample.symbols)) for sample in samples)


def count_with(stacks, *chain):
    """The samples whose stack has these frames, one directly after the other."""
    return sum(
        count
        for stack, count in stacks.items()
        if any(stack[at : at + len(chain)] == chain for at in range(len(stack)))
    )


def names_in(stacks):
    return {name for stack in stacks for name in stack}


def assert_mostly(stacks, *chain, share=0.5):
    assert count_with(stacks, *chain) >= max(5, share * stacks.total()), (chain, stacks)


def sampled_hierarchy():
    """Samples carry the cgroup of the hierarchy that has the perf_event controller."""
    for line in Path("/proc/mounts").read_text().splitlines():
        _, path, kind, options, *_ = line.split()
        if kind == "cgroup" and "perf_event" in options.split(","):
            return Path(path)
    return hierarchies()["unified"]


@contextlib.contextmanager
def recorded_group(daemon, *settings, name=None):
    """Records a new cgroup alone, so that the loader is not kept busy by other tests' programs.

    The rate is one at which 0.05 s gives plenty of samples.
    """
    group = Cgroup(sampled_hierarchy() / (name or f"perfcomp{secrets.token_hex(4)}"))
    try:
        daemon.perfctl("start", "--frequency", 499, "--cgroup", f"/{group.path.name}", *settings)
        yield group
        daemon.perfctl("stop")
    finally:
        group.remove()


def wait_until_saved(daemon, *symbols):
    """Returns once the loader, which works in the background, has saved all these names."""

    def holds_all():
        saved = b""
        for path in (daemon.store / "symbols").glob("*/*/*/elf"):
            with contextlib.suppress(FileNotFoundError):
                saved += path.read_bytes()
        if all(f"\0{symbol}\0".encode() in saved for symbol in symbols):
            return True
        daemon.call("Snapshot")  # ends a round, so that the samples so far are looked at
        return False

    wait_for(holds_all, f"the symbols {symbols} to be saved", interval=0.05)


def child_of(process):
    """The pid of the only child, such as the one that `unshare --fork` makes."""
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
