"""Workloads for the tests and benchmarks of stacks."""

import json

from support.programs import helper_program, run
from support.workloads import SOURCES, workload

FRAME_POINTERS = ("-fno-omit-frame-pointer",)
NO_RULES = ("-fno-asynchronous-unwind-tables",)

# Ways to build stacks.c, all of which must give the same stacks.
BUILDS = {
    "pie": (),
    "non-pie": ("-no-pie",),
    "high-base": ("-no-pie", "-Wl,-Ttext-segment=0x12340000"),
    "static": ("-static", "-DSTATIC"),
    "no-eh-frame-hdr": ("-Wl,--no-eh-frame-hdr",),
    "stripped": ("-s",),
    "gold": ("-fuse-ld=gold",),
    "lld": ("-fuse-ld=lld",),
    "mold": ("-fuse-ld=mold",),
    "cet": ("-fcf-protection", "-Wl,-z,ibtplt"),
    "debug-frame": (*NO_RULES, "-g", "-gz"),
    "frame-pointers": (*NO_RULES, *FRAME_POINTERS),
    "stripped-frame-pointers": (*NO_RULES, *FRAME_POINTERS, "-s"),
}

_CPP = """
#include <iostream>
#include <map>
#include <regex>
int main(int, char **argv) {
    std::map<std::string, std::regex> patterns{{argv[0], std::regex(argv[1])}};
    std::cout << std::regex_replace(argv[2], patterns[argv[0]], "x");
}
"""
_PYTHON = """
import hashlib, json, re, zlib
for _ in range(ROUNDS * 100):
    text = json.dumps([{"number": i, "text": str(i)} for i in range(1000)])
    json.loads(text), re.findall("[0-9]+", text)
    hashlib.sha256(zlib.compress(text.encode()))
"""
_SQL = """
create table t(number, text); create index by_text on t(text);
with recursive n(i) as (select 1 union all select i + 1 from n limit ROUNDS * 100000)
insert into t select i, hex(randomblob(8)) from n
"""
_LUA = """
for i = 1, ROUNDS * 100000 do
    redis.call('zadd', 'set', i % 977, 'member' .. i % 5003)
    redis.call('hincrby', 'hash', i % 1009, 1)
end
"""
_JAVASCRIPT = """
const fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2));
for (let round = 0; round < ROUNDS * 200; round++) {
    const items = Array.from({length: 1000}, (_, i) => ({number: fib(i % 12), text: 'x' + i}));
    JSON.parse(JSON.stringify(items)).map((item) => item.text.replace(/x(.)/, '$1')).sort();
}
"""


def stacks(build="pie", compiler=None):
    return workload("stacks", *BUILDS[build], compiler=compiler)


def stacks_library(inner, frame_bytes):
    flags = "-shared", "-fPIC", f"-DINNER={inner}", f"-DFRAME_BYTES={frame_bytes}"
    return workload("stacks_library", *flags, name=f"{inner}.so")


def stacks_rust(folder):
    program = folder / "stacks_rust"
    run("rustc", "-O", "-o", program, SOURCES / "stacks_rust.rs")
    return program


def _redis(folder, seen_as, script):
    """A server that listens nowhere but in `folder`, and runs the script as it reads its log."""
    log = "*3\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in ("EVAL", script, "0"))
    (folder / "appendonly.aof").write_text(log)
    options = "--port", "0", "--unixsocket", f"{seen_as}/redis.sock", "--dir", seen_as
    return ["redis-server", *options, "--appendonly", "yes", "--appendfsync", "no"]


def interpreted_programs(folder, rounds, seen_as=None):
    """Those of `debian_programs` that run a script. SEEN_AS is the folder's path for them."""

    def sized(script):
        return script.replace("ROUNDS", str(rounds))

    return {
        "redis-server": _redis(folder, seen_as or folder, sized(_LUA)),
        "python3": ["/usr/bin/python3", "-c", sized(_PYTHON)],
        "sqlite3": ["sqlite3", ":memory:", sized(_SQL)],
    }


def debian_programs(folder, rounds):
    """Commands by name. Each is one process, and works for roughly 0.3 s a round.

    redis-server stays when its work is done.
    """
    source = folder / "regex.cc"
    source.write_text(_CPP)
    compiler = run("g++", "-print-prog-name=cc1plus").stdout.strip()
    multiarch = run("g++", "-print-multiarch").stdout.strip()
    cpp_flags = "-quiet", "-imultiarch", multiarch, "-D_GNU_SOURCE", "-O2", "-o", "/dev/null"
    return interpreted_programs(folder, rounds) | {
        "xz": ["xz", "--threads=1", "--stdout", compiler],
        "cc1plus": [compiler, *cpp_flags, source],
    }


def node_command(rounds):
    return ["node", "-e", _JAVASCRIPT.replace("ROUNDS", str(rounds))]


def compare_with_libdwfl(command, samples):
    """The figures of tests/unit/unwind/compare.c. Its disagreements are printed."""
    result = run(helper_program("unwind-compare"), samples, *command)
    print(result.stderr, end="")
    return json.loads(result.stdout)
