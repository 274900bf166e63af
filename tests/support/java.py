"""Running tests/workloads/java/Chains.java, and judging its stacks by its source."""

import contextlib
import fcntl
import functools
import hashlib
import re
from typing import NamedTuple

from support.programs import BUILD, run, running
from support.runtimes import CUT, runtime_program
from support.symbols import ASKING, ask
from support.workloads import SOURCES, workload

FOLDER = SOURCES / "java"
ROOTS = "Chains.main", "Chains.<clinit>", "Chains$Churn.run"
UNNAMED = "[java]"


def jdk(version=None):
    """Its folder. Without a version it is Debian's."""
    return runtime_program("jdk", version).resolve().parents[1]


@functools.cache
def classes(*sources):
    """The folder that has SOURCES compiled. Without any, those of Chains."""
    sources = sources or sorted(FOLDER.glob("*.java"))
    key = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    folder = BUILD / "workloads" / key
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".built").exists():
            run(jdk() / "bin/javac", "--release", 8, "-d", folder, *sources)
            (folder / ".built").touch()
    return folder


class Chains:
    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self.tid = int(ask(process))

    def work(self, task, seconds):
        assert ask(self.process, f"{task} {seconds}") == "done"


@contextlib.contextmanager
def chains(home, *options, prefix=()):
    include = jdk() / "include"
    flags = "-shared", "-fPIC", f"-I{include}", f"-I{include}/linux"
    library = workload("java/chains_jni.c", *flags, name="libchains.so")
    arguments = "-cp", classes(), "Chains", library, classes() / "Twin0000.class"
    # The counters stay in memory, and leave no file behind a JVM that is killed.

    command = home / "bin/java", "-XX:+PerfDisableSharedMem", *options, *arguments
    with running(*prefix, *command, **ASKING) as process:
        yield Chains(process)


def _method(frame):
    return frame.name.rpartition(".")[2]


def _source(frame):
    """The file that it should have, if it is one of the workload's."""
    match = re.fullmatch(r"(Chains|Twin\d{4})(\$\w+)?\.[\w<>$]+", frame.name)
    return match and f"{match[1]}.java"


@functools.cache
def _lines(source):
    """For each line, the method that it is in and those that it calls."""
    lines, method = {}, None
    for number, text in enumerate((FOLDER / source).read_text().splitlines(), 1):
        if header := re.match(r"\s*(?:static |public |synchronized )*[\w<>?]+ (\w+)\(.*\{$", text):
            method = header[1]
        lines[number] = method, text.partition("// calls ")[2].split()
    return lines


def _is_wrong(stack):
    named = [f for f in stack if _source(f) or re.match(r"\[java\]|(java|jdk|sun|com)\.", f.name)]
    via = None
    for frame, callee in zip(named, [*named[1:], None], strict=False):
        method, source = _method(frame), _source(frame)
        if not source or method.startswith(("<", "access$")):
            continue
        if method.startswith("via"):
            via = int(method[-1])
        twins = {f.name[4:8] for f in (frame, callee) if f and f.name.startswith("Twin")}
        if len(twins) > 1 or any(via not in (None, int(number) % 3) for number in twins):
            return True
        owner, calls = _lines(re.sub(r"\d", "0", source)).get(frame.line, (method, []))
        calls = ["up"] if method == "down" else calls
        if owner != method or frame.file != source:
            return True
        if callee and _source(callee) and _method(callee) not in [*calls, "<clinit>"]:
            return True
    return False


class Verdict(NamedTuple):
    samples: int
    right: int  # whole, and with every frame named
    wrong: list[str]
    others: list[str]

    @property
    def share(self):
        return self.right / self.samples


def judge(stacks):
    """A whole stack that skips a caller of the workload's is wrong too."""
    right, wrong, others = 0, [], []
    for stack, count in stacks.most_common():
        names = [frame.name for frame in stack]
        ours = [frame.name for frame in stack if _source(frame)]
        is_whole = CUT not in names and UNNAMED not in names
        text = f"{count} " + ";".join(map(repr, stack))
        if _is_wrong(stack) or (is_whole and ours and ours[0] not in ROOTS):
            wrong.append(text)
        elif is_whole and ours:
            right += count
        else:
            others.append(text)
    return Verdict(stacks.total(), right, wrong, others)
