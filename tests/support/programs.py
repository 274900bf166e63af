"""Where the built programs are, and how to run any program and check how it ended."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PERFCOMP_BUILD", ROOT / "build")).resolve()
PERFCOMPD = BUILD / "daemon/perfcompd"
PERFCTL = BUILD / "client/perfctl"
SHIP = BUILD / "shipper/perfcomp-ship"
NOBODY = 65534


def helper_program(name):
    """A program that a meson.build under tests/unit lists in `test_programs`."""
    return BUILD / "tests" / name


def _popen(command, *, env=None, user=None, groups=(), **options):
    command = [os.fsdecode(a) if isinstance(a, bytes) else str(a) for a in command]
    # No daemon may read the memory of a process that the tests did not start.
    merged = {**os.environ, "PERFCOMP_RUNTIMES_NEED_FILTER": "1", **(env or {})}
    options["env"] = {name: str(value) for name, value in merged.items() if value is not None}
    options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("start_new_session", True)
    if user is None:
        return subprocess.Popen(command, **options)
    options |= {"user": user, "group": user, "extra_groups": list(groups)}
    if not Path(command[0]).is_relative_to(BUILD):
        return subprocess.Popen(command, **options)
    # The build may lie in a folder that the other user cannot enter.
    with open(command[0], "rb") as program:
        fd = program.fileno()
        return subprocess.Popen(command, executable=f"/proc/self/fd/{fd}", pass_fds=[fd], **options)


def kill_group(process):
    """Ends a process that `start` began, and its children."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def start(*command, **options):
    """Starts a program in a process group of its own, and returns its Popen.

    `env` adds to the environment (None removes a name). `user` is a uid, which is also the gid,
    and `groups` are further gids. Other options are Popen's.
    """
    return _popen(command, **options)


@contextlib.contextmanager
def running(*command, **options):
    """`start`, for the length of a `with` block."""
    with start(*command, **options) as process:
        try:
            yield process
        finally:
            kill_group(process)


def run(*command, status=0, stdin_data=None, text=True, timeout=120, **options):
    """Runs a program to its end, asserts its exit status (None: any) and returns its output."""
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("stderr", subprocess.PIPE)
    if stdin_data is not None:
        options["stdin"] = subprocess.PIPE
    if text:
        options |= {"encoding": "utf-8", "errors": "surrogateescape"}
    with start(*command, **options) as process:
        try:
            stdout, stderr = process.communicate(stdin_data, timeout)
        except BaseException:
            kill_group(process)
            raise
    result = subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
    assert status is None or result.returncode == status, (
        f"{' '.join(result.args)}: exit status {result.returncode}, not {status}\n"
        f"{stderr}\n{(stdout or '')[-4000:]}"
    )
    return result


class Perfctl:
    """Calls perfctl with one socket, store and working folder. Options are those of `run`."""

    def __init__(self, cwd, socket, store):
        self.cwd = cwd
        self.env = {"PERFCOMP_SOCKET": socket, "PERFCOMP_STORE": store}

    def __call__(self, *args, env=None, **options):
        options.setdefault("cwd", self.cwd)
        return run(PERFCTL, *args, env=self.env | (env or {}), **options)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def error(self, *args, status=1, **options):
        """Asserts a failure with one line on standard error, and returns that line."""
        lines = self(*args, status=status, **options).stderr.splitlines()
        assert len(lines) == 1, f"expected one line of error, got {lines}"
        return lines[0]
