"""perfcomp-ship with made-up keys and a state folder of its own, and recordings for it to send."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

from support.cgroups import Cgroup, hierarchies
from support.needs import need_namespaces
from support.programs import PERFCTL, SHIP, run, running
from support.receivers import ACCESS_KEY, SECRET_KEY
from support.symbols import build_id
from support.waiting import wait_for

KEYS = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
QUICK = {"interval": "50ms", "retry-delay": "10ms"}


def without_callers_keys():
    """An `env` that removes the caller's keys and proxies."""
    pattern = r"(?i)AWS_.*|PYROSCOPE_.*|OTEL_.*|.*_PROXY|CREDENTIALS_DIRECTORY"
    return {name: None for name in os.environ if re.fullmatch(pattern, name)}


class Shipper:
    def __init__(self, folder, store, sections, *, env=KEYS, **ship):
        """`sections` maps names to keys and values; others are keys of [ship], or None."""
        self.folder, self.store = Path(folder), store
        self.folder.mkdir(parents=True, exist_ok=True)
        self.state, self.log_path = self.folder / "state", self.folder / "ship.log"
        self.env = without_callers_keys() | env
        config = self.folder / "ship.conf"
        lines = []
        for name, keys in ({"ship": QUICK | ship} | sections).items():
            lines += [f"[{name}]", *(f"{k} = {v}" for k, v in keys.items() if v is not None)]
        config.write_text("\n".join(lines) + "\n")
        self.command = [SHIP, "--config", config, "--store", store, "--state", self.state]

    def once(self, status=0):
        """Returns the lines on standard error."""
        return run(*self.command, "--once", env=self.env, status=status).stderr.splitlines()

    @contextlib.contextmanager
    def started(self):
        """Leaving the block kills it."""
        with (
            self.log_path.open("ab") as log,
            running(*self.command, env=self.env, stderr=log) as process,
        ):
            yield process

    @contextlib.contextmanager
    def following(self):
        """Leaving the block stops it, and asserts a clean exit."""
        with self.started() as process:
            yield process
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0, self.log()

    def log(self):
        return self.log_path.read_text().splitlines()

    def status(self, destination="s3"):
        """What it has published, or {} before the first time."""
        path = self.state / f"{destination}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def is_caught_up(self, destination="s3"):
        status = self.status(destination)
        return status.get("sent") and not status["waiting"] and not status["error"]


@contextlib.contextmanager
def services(folder, *names):
    """Yields a cgroup's path, and for each of the names a command prefix that runs in it."""
    root = hierarchies()["unified"]
    top = Cgroup(root / f"perfcomp-fleet-{folder.stat().st_ino}.slice")
    try:
        yield f"/{top.path.name}", {name: Cgroup(top.path / name).prefix for name in names}
    finally:
        top.remove()


def record(daemon, jobs, *settings, segments=3, seconds=0.1):
    """Records `jobs`, which maps cgroups to programs, and nothing else; by default no waits.

    Returns with the session stopped, and the programs' symbols saved.
    """
    with services(daemon.folder, *jobs) as (cgroup, prefixes):
        daemon.perfctl("start", "-F", 999, "--waits=no", "--cgroup", cgroup, *settings)
        for number in range(segments):
            if number:
                daemon.perfctl("rotate")
            for name, program in jobs.items():
                run(*prefixes[name], program, seconds)
        daemon.perfctl("stop")
    builds = [build_id(program) for program in jobs.values()]
    wait_for(lambda: all(map(daemon.has_symbols, builds)), "the symbols to be saved")


def record_containers(daemon, count, seconds, *settings):
    """One segment of `count` containers, which take turns to compute for `seconds` each."""
    script = """if True:
        import os, sys, time
        gate, opener = os.pipe()
        for path in sys.argv[2:]:
            if not os.fork():
                with open(f"{path}/cgroup.procs", "w") as file:
                    file.write(str(os.getpid()))
                os.close(opener)
                os.read(gate, 1)
                end = time.process_time() + float(sys.argv[1])
                while time.process_time() < end:
                    sorted(map(repr, range(100)))
                    os.sched_yield()
                os._exit(0)
        os.close(opener)
        assert not any(os.wait()[1] for _ in sys.argv[2:])
    """
    names = [f"docker-{number:012x}{'c' * 52}.scope" for number in range(count)]
    with services(daemon.folder, *names) as (cgroup, _):
        daemon.perfctl("start", "-F", 999, "--cgroup", cgroup, *settings)
        paths = [f"{hierarchies()['unified']}{cgroup}/{name}" for name in names]
        run("/usr/bin/python3", "-c", script, seconds, *paths)
        daemon.perfctl("stop")


def report(source, *args, prefix=()):
    """`perfctl report --json` of a folder or a file."""
    return json.loads(run(*prefix, PERFCTL, "report", "-i", source, "--json", *args).stdout)


def report_as_shipped(source, *args):
    """The shipper has only the inlined functions that the daemon saved.

    perfctl would find more, for code with few samples, in the host's debug files and in
    perf's cache of them. Both are hidden.
    """
    need_namespaces()
    hide = 'test ! -d /usr/lib/debug || mount -t tmpfs none /usr/lib/debug && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", hide, "sh", "env", "HOME=/nonexistent"]
    return report(source, *args, prefix=prefix)


def named_host(name):
    """A command prefix that gives the command a host name of its own, of any bytes."""
    script = (
        "import os, socket, sys;"
        "socket.sethostname(os.fsencode(sys.argv[1]));"
        "os.execvp(sys.argv[2], sys.argv[2:])"
    )
    return ["unshare", "--uts", "/usr/bin/python3", "-c", script, name]
