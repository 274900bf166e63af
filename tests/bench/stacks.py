"""What unwinding costs, and how many stacks it gives whole."""

import json
from collections import Counter
from pathlib import Path

from support.bench import cost_of
from support.load import busy_machine
from support.programs import helper_program, run
from support.recorders import Perfcomp
from support.unwind import compare_with_libdwfl, debian_programs, node_command
from support.workloads import SOURCES, workload

MIB = 1 << 20


def _percent(part, whole):
    return 100 * part / whole


def bench_unwind(bench):
    """The unwinder beside libdwfl, on the same samples."""
    total = Counter()
    for name, command in debian_programs(bench.folder, rounds=30).items():
        runs = [compare_with_libdwfl(command, 4000) for _ in range(bench.repeats)]
        ours, theirs = ([each[key] for each in runs] for key in ("frame_ns", "judge_frame_ns"))
        bench.row(f"a warm frame, {name}", ours, "ns", at_most=100)
        bench.row(f"a warm frame, {name}", ours, "ns", beside="libdwfl", theirs=theirs)
        for each in runs:
            total.update({key: value for key, value in each.items() if key != "whole"})
    unlike = total["samples"] - total["same"]
    bench.row("stacks unlike libdwfl's", _percent(unlike, total["samples"]), "%", at_most=0.1)
    bench.note(
        f"Of {total['samples']:,} samples {unlike} differ: in {total['judge_lost_in_epilogue']} "
        f"libdwfl stops early in an epilogue, {total['judge_without_rules']} are in code without "
        f"rules, and {total['different']} have another cause."
    )


def bench_wholeness(bench):
    """The share of stacks that are cut, by program and by stack-size."""
    run("javac", "-d", bench.folder, SOURCES / "StacksJava.java")
    java = "-cp", bench.folder, "StacksJava", 30
    others = {
        "node": node_command(rounds=30),
        "java": ["java", *java],
        "java -XX:+PreserveFramePointer": ["java", "-XX:+PreserveFramePointer", *java],
        "Go, stripped": [workload("stacks_go.go", "-ldflags=-s -w"), 30, "garbage"],
    }
    for name, command in (debian_programs(bench.folder, rounds=60) | others).items():
        figures = compare_with_libdwfl(command, 4000 if bench.short else 15000)
        for size, whole in figures["whole"].items():
            cut = 100 - _percent(whole, figures["samples"])
            limit = 1 if size == "32768" and name not in others else None
            bench.row(f"cut stacks, {name}, {int(size) // 1024} KiB", cut, "%", at_most=limit)


def bench_tables(bench):
    """Building the unwind tables of large binaries."""
    program = helper_program("unwind-table-cost")
    for command in (
        ["gcc", "-print-file-name=libc.so.6"],
        ["g++", "-print-prog-name=cc1plus"],
        ["node", "--print", "process.execPath"],
    ):
        path = Path(run(*command).stdout.strip())
        runs = [json.loads(run(program, path).stdout) for _ in range(bench.repeats)]
        bench.row(f"table of {path.name}", runs[0]["bytes"] / 1024, "KiB")
        bench.row("  CPU time to build it", [each["cpu_ms"] for each in runs], "ms")
        bench.row("  peak memory to build it", cost_of(program, path).peak_bytes / MIB, "MiB")


def bench_stack_size(bench):
    """Memory, CPU time and losses by stack-size, at 999 Hz on a busy machine."""
    with busy_machine(bench.folder):
        for size in (32768,) if bench.short else (16384, 32768, 65528):
            recorder = Perfcomp(bench.folder, f"--frequency 999 --stack-size {size}")
            costs = recorder.measure(warm_up=5, seconds=bench.seconds)
            bench.row(f"samples lost, stack-size {size}", costs.lost, "", at_most=0)
            bench.row("  memory, with rings and loader", costs.memory / MIB, "MiB")
            bench.row("  share of a CPU", 100 * costs.steady_cpu, "%")
