"""Finds the benchmarks in tests/bench, runs the chosen ones and prints their table."""

import argparse
import fnmatch
import importlib
import os
import platform
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path

from support.bench import Bench, markdown_table
from support.perf import perf
from support.programs import PERFCTL, ROOT, run


def find_benchmarks():
    """Maps FILE.NAME to each function bench_NAME."""
    found = {}
    for path in sorted((ROOT / "tests/bench").glob("*.py")):
        for name, value in vars(importlib.import_module(f"bench.{path.stem}")).items():
            if name.startswith("bench_") and callable(value):
                found[f"{path.stem}.{name.removeprefix('bench_')}"] = value
    return found


def matches(name, pattern):
    return any(fnmatch.fnmatch(part, pattern) for part in (name, *name.split(".")))


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpus = f"{os.cpu_count()} CPUs ({model[1] if model else platform.machine()})"
    versions = (run(PERFCTL, "--version").stdout.strip(), perf("--version").stdout.strip())
    return ", ".join([cpus, f"Linux {platform.release()}", *versions])


def run_benchmark(name, function, bench):
    """Shows the rows at once, so that an interrupted run loses nothing."""
    print(f"==> {name}", file=sys.stderr)
    began, first_row, succeeded = time.monotonic(), len(bench.rows), True
    # /tmp may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="perfcomp-", dir="/var/tmp") as folder:
        bench.folder = Path(folder)
        try:
            function(bench)
        except Exception:
            traceback.print_exc()
            succeeded = False
    for row in bench.rows[first_row:]:
        print("   ", " | ".join(filter(None, row)), file=sys.stderr)
    print(f"    took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return succeeded


def main():
    parser = argparse.ArgumentParser("scripts/bench")
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--seconds", type=int)
    parser.add_argument("--list", action="store_true")
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="NAME")
    options = parser.parse_intermixed_args()

    known, chosen = find_benchmarks(), {}
    for pattern in options.patterns:
        if not (names := [name for name in known if matches(name, pattern)]):
            parser.error(f"no benchmark is called {pattern}; see --list")
        chosen |= {name: known[name] for name in names}
    if options.list:
        for name, function in chosen.items():
            print(f"{name:28} {(function.__doc__ or '').partition(chr(10))[0]}")
        return 0
    if os.geteuid() != 0:
        parser.error("the benchmarks record the whole machine; run them as root")

    repeats, seconds = (1, 10) if options.short else (3, 60)
    bench = Bench(Path(), options.short, options.repeats or repeats, options.seconds or seconds)
    failed = [name for name, function in chosen.items() if not run_benchmark(name, function, bench)]
    print(f"{describe_machine()}. Medians, with the least and the greatest.\n")
    print(markdown_table(bench.rows), "", *(f"- {n}" for n in dict.fromkeys(bench.notes)), sep="\n")
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
