"""Whether `perfctl why` finds the cause of staged incidents, and keeps quiet in calm times."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

from support.bench import cost_of
from support.cgroups import Cgroup, hierarchies
from support.daemon import Daemon
from support.postgres import running_postgres
from support.programs import PERFCTL, run, running
from support.waiting import wait_for
from support.workloads import SOURCES, workload

PROGRAMS = SOURCES / "incidents"
PYTHON = "/usr/bin/python3"
INCIDENT_SECONDS = 4
CALM_WINDOWS = 20
NGINX = """daemon off; pid {0}/nginx.pid; error_log {0}/nginx.log; user root; events {{}}
http {{ access_log off; proxy_temp_path {0}; client_body_temp_path {0};
    server {{ listen unix:{0}/web; location / {{ proxy_pass http://unix:{0}/app; }} }} }}"""
SLOW_SCRIPT = """local function now() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end
local finish = now() + 0.3 while now() < finish do for i = 1, 20000 do end end"""


class Site:
    """PostgreSQL, nginx, redis, Python and Java under a steady load, each in a unit's cgroup."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        # Entered first, so that cgroups are removed after their processes have ended.
        self.removals = stack.enter_context(contextlib.ExitStack())
        self.root = self.cgroup(hierarchies()["unified"] / f"perfcomp{os.getpid()}.slice")
        self.units = {}
        self.postgres = stack.enter_context(
            running_postgres(folder / "postgres", prefix=self.unit("postgresql"), settings=())
        )
        stack.enter_context(self.postgres.pgbench("-N", "-R", 60, prefix=self.unit("orders")))
        (folder / "nginx.conf").write_text(NGINX.format(folder))
        self.start("nginx", "nginx", "-e", folder / "nginx.log", "-c", folder / "nginx.conf")
        self.start(
            "redis", "redis-server", "--port", 0, "--unixsocket", folder / "redis", "--save", ""
        )
        run("javac", "-d", folder, PROGRAMS / "Cache.java")
        java = ["java", "-Xmx64m", "-XX:+UseG1GC", "-cp", folder, "Cache"]
        self.java = self.start("cache", *java, stdin=subprocess.PIPE, bufsize=0)
        self.app = stack.enter_context(contextlib.ExitStack())
        self.deploy()
        self.start("visitors", PYTHON, PROGRAMS / "visitors.py", folder / "web", folder / "redis")

    def cgroup(self, path):
        group = Cgroup(path)
        self.removals.callback(group.remove)
        return group

    def unit(self, name):
        if name not in self.units:
            self.units[name] = Cgroup(self.root.path / f"{name}.service")
        return self.units[name].prefix

    def running(self, unit, *command, **options):
        return running(*self.unit(unit), *command, stdout=subprocess.DEVNULL, **options)

    def start(self, unit, *command, **options):
        return self.stack.enter_context(self.running(unit, *command, **options))

    def deploy(self, *arguments):
        self.app.close()
        (socket := self.folder / "app").unlink(missing_ok=True)
        self.app.enter_context(self.running("app", PYTHON, PROGRAMS / "app.py", socket, *arguments))
        wait_for(socket.exists)

    @contextlib.contextmanager
    def limit(self, unit, old, new):
        """`old` is (controller, file, limit, none) for cgroup v1, and `new` the same for v2."""
        group, hierarchy = self.units[unit], Path("/sys/fs/cgroup", old[0])
        controller, file, limit, none = old if (hierarchy / "tasks").exists() else new
        if (hierarchy / "tasks").exists():
            pids, group = group.pids(), self.cgroup(hierarchy / f"{self.root.path.name}-{unit}")
            for pid in pids:
                (group.path / "cgroup.procs").write_text(str(pid))
        else:
            for parent in (self.root.path.parent, self.root.path):
                (parent / "cgroup.subtree_control").write_text(f"+{controller}")
        (group.path / file).write_text(limit)
        try:
            yield
        finally:
            (group.path / file).write_text(none)


@contextlib.contextmanager
def a_lost_index(site):
    site.postgres.sql("ALTER TABLE pgbench_accounts DROP CONSTRAINT pgbench_accounts_pkey")
    yield {"unit": "postgresql.service", "kind": "cpu", "about": ("scan", "heap")}
    site.postgres.sql("ALTER TABLE pgbench_accounts ADD PRIMARY KEY (aid)")


@contextlib.contextmanager
def a_table_lock(site):
    with site.postgres.table_lock():
        yield {"unit": "postgresql.service", "waker": "postgres", "about": ("lock", "procsleep")}


@contextlib.contextmanager
def slow_syncs(site):
    device = site.folder.stat().st_dev
    path = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}")
    disk = ((path / ".." if (path / "partition").exists() else path) / "dev").read_text().strip()
    old = ("blkio", "blkio.throttle.write_iops_device", f"{disk} 10", f"{disk} 0")
    with site.limit("postgresql", old, ("io", "io.max", f"{disk} wiops=10", f"{disk} wiops=max")):
        yield {"unit": "postgresql.service", "wait": "disk", "about": ("sync", "xlog")}


@contextlib.contextmanager
def a_bad_regex_after_a_deploy(site):
    site.deploy("slow")
    yield {"unit": "app.service", "kind": "cpu", "about": ("validate_address",)}
    site.deploy()


@contextlib.contextmanager
def gc_pressure(site):
    site.java.stdin.write(b"\n")
    yield {"unit": "cache.service", "kind": "cpu", "about": ("g1", "gc", "worker", "gang")}
    site.java.stdin.write(b"\n")


@contextlib.contextmanager
def a_noisy_neighbour(site):
    with contextlib.ExitStack() as stack:
        for _ in range(2 * os.cpu_count()):
            stack.enter_context(site.running("batch", workload("busy")))
        yield {"unit": "batch.service", "kind": "cpu", "about": ("busy_inner",)}


@contextlib.contextmanager
def a_cpu_quota(site):
    old = ("cpu", "cpu.cfs_quota_us", "1000", "-1")
    with site.limit("app", old, ("cpu", "cpu.max", "1000", "max")):
        yield {"unit": "app.service", "wait": "throttled"}


@contextlib.contextmanager
def a_fork_storm(site):
    with site.running("cron", "sh", "-c", "while :; do /bin/true; done"):
        yield {"unit": "cron.service", "kind": "cpu"}


@contextlib.contextmanager
def a_hiccup_of_300_ms(site):
    run("redis-cli", "-s", site.folder / "redis", "EVAL", SLOW_SCRIPT, 0)
    yield {"unit": "redis.service", "kind": "cpu", "about": ("lua", "eval")}


INCIDENTS = [
    a_lost_index,
    a_table_lock,
    slow_syncs,
    a_bad_regex_after_a_deploy,
    gc_pressure,
    a_noisy_neighbour,
    a_cpu_quota,
    a_fork_storm,
    a_hiccup_of_300_ms,
]


def record(daemon, folder, calm_seconds, pause_seconds):
    """Returns the calm windows, and each incident's window and cause."""
    calm, incidents = [], {}
    workload("busy")
    with contextlib.ExitStack() as stack:
        site = Site(folder, stack)
        daemon.perfctl("start", "--cgroup", f"/{site.root.path.name}")
        time.sleep(3 * pause_seconds)
        for _ in range(CALM_WINDOWS):
            calm.append((time.time(), time.time() + calm_seconds))
            time.sleep(calm_seconds)
        for incident in INCIDENTS:
            time.sleep(pause_seconds)
            began = time.time()
            with incident(site) as cause:
                time.sleep(INCIDENT_SECONDS)
            incidents[incident.__name__] = (began - 2, time.time() + 2), cause
        time.sleep(pause_seconds)
        daemon.perfctl("stop")
    return calm, incidents


def is_cause(finding, cause):
    """The function or its nearest callers must have one of the words in `about`."""
    names = " ".join([finding["function"] or "", *finding["callers"]]).lower()
    return all(finding[key] == value for key, value in cause.items() if key != "about") and any(
        word in names for word in cause.get("about", [""])
    )


def between(window):
    return ["--since", f"@{window[0]:.3f}", "--until", f"@{window[1]:.3f}"]


def bench_incidents(bench):
    """Nine staged incidents and 20 calm windows, with PostgreSQL, nginx, redis, Python and Java."""
    bench.folder.chmod(0o755)
    with Daemon(bench.folder / "daemon").start() as daemon:
        calm, incidents = record(daemon, bench.folder, *((1, 4) if bench.short else (4, 10)))
    (bench.folder / "windows.json").write_text(json.dumps([calm, incidents]))
    missed = 0
    for name, (window, cause) in incidents.items():
        findings = daemon.perfctl.json("why", *between(window))["findings"]
        missed += (is_missed := not (findings and is_cause(findings[0], cause)))
        text = findings[0]["text"] if findings else "no finding"
        bench.note(f"{name.replace('_', ' ')}{' (MISSED)' * is_missed}: {text}")
    false = [f for window in calm for f in daemon.perfctl.json("why", *between(window))["findings"]]
    for finding in false:
        bench.note(f"in a calm window: {finding['text']}")
    bench.row("incidents whose cause is not the first finding", missed, "of 9", at_most=1)
    bench.row(f"findings in {CALM_WINDOWS} calm windows", len(false), "", at_most=1)
    costs = [cost_of(PERFCTL, "why", "--all", env=daemon.perfctl.env) for _ in range(bench.repeats)]
    bench.row("why, on all of that recording", [cost.seconds for cost in costs], "s", at_most=1)
