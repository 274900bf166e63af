"""The benchmarks' load: Debian's own programs, doing real work on every CPU."""

import contextlib
import os
import secrets
import time

from support.cgroups import Cgroup
from support.programs import run, running
from support.symbols import sampled_hierarchy
from support.waiting import wait_for

DESCRIPTION = "redis under redis-benchmark, python3, g++, node and sqlite3"

PYTHON = """
import json, re
while True:
    text = json.dumps([{"id": n, "name": f"user{n}"} for n in range(20000)])
    sorted(json.loads(text), key=lambda row: re.sub("[0-4]", "", row["name"]))
"""
NODE = """
for (;;) {
  const rows = Array.from({ length: 20000 }, (_, id) => ({ id, name: `user${id * 7919 % 20011}` }));
  JSON.parse(JSON.stringify(rows)).sort((a, b) => a.name.localeCompare(b.name));
}
"""
SQL = """
create table t as with recursive c(n) as (select 1 union all select n + 1 from c where n < 200000)
    select n, printf('%x', n * 2654435761 % 1000003) name from c;
create index by_name on t(name);
select count(*), sum(a.n) from t a join t b using (name) group by a.n % 10;
"""
CXX = """
#include <map>
#include <regex>
std::map<std::string, std::regex> patterns;
bool matches(const std::string &s) { return std::regex_search(s, patterns[s] = std::regex(s)); }
"""
SQLITE = ["sqlite3", ":memory:", SQL]


def _again_and_again(*command):
    return ["sh", "-c", 'while "$@" >/dev/null; do :; done', "sh", *command]


@contextlib.contextmanager
def own_cgroup():
    group = Cgroup(sampled_hierarchy() / f"perfcomp-load-{secrets.token_hex(4)}")
    try:
        yield group
    finally:
        group.remove()


def only(group):
    """The settings for a session that may read its processes' memory, as runtimes need."""
    return f"--cgroup /{group.path.name}"


@contextlib.contextmanager
def busy_machine(folder, prefix=()):
    source, socket = folder / "load.cc", folder / "redis.sock"
    source.write_text(CXX)
    commands = [
        _again_and_again("redis-benchmark", "-s", socket, "-q", "-P", 8, "-t", "set,get,zadd"),
        ["/usr/bin/python3", "-c", PYTHON],
        ["node", "-e", NODE],
        _again_and_again(*SQLITE),
        _again_and_again("g++", "-O2", "-c", source, "-o", os.devnull),
    ]
    with contextlib.ExitStack() as stack:
        redis = ["redis-server", "--port", 0, "--unixsocket", socket, "--save", ""]
        stack.enter_context(running(*prefix, *redis, "--logfile", os.devnull, cwd=folder))
        wait_for(lambda: run("redis-cli", "-s", socket, "ping", status=None).returncode == 0)
        copies = -(-os.cpu_count() // 4)
        environment = {"TMPDIR": folder}
        programs = [
            stack.enter_context(running(*prefix, *c, env=environment)) for c in commands * copies
        ]
        time.sleep(1)
        yield
        assert all(program.poll() is None for program in programs), "a part of the load ended"


@contextlib.contextmanager
def sleeping_processes(folder, count):
    ready = folder / "sleeping"
    script = f"for n in $(seq {count}); do sleep 3600 & done; touch {ready}; wait"
    with running("sh", "-c", script):
        wait_for(ready.exists)
        yield
