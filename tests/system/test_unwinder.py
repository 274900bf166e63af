"""The unwinder alone, against a shadow stack at every instruction and against libdwfl."""

import json
from collections import Counter

import pytest

from support.needs import need_sampling
from support.programs import helper_program, run
from support.unwind import BUILDS, compare_with_libdwfl, debian_programs, stacks, stacks_library
from support.workloads import workload

CASES = ("plain", "prologues", "switch", "callback", "vdso", "plt", "kernel", "signals")


def single_step(program, *cases):
    result = run(helper_program("unwind-single-step"), program, 0, *cases)
    print(result.stderr)
    counts = json.loads(result.stdout)
    assert counts["wrong"] == 0
    assert counts["exact"] > 500
    return counts


@pytest.mark.parametrize("build", BUILDS)
def test_the_stack_is_exact_at_every_instruction(build):
    counts = single_step(stacks(build), *CASES, "near_stack", "realign")
    # Without rules, a function that realigns its stack has a few instructions at either end where
    # neither the stack pointer nor the frame pointer leads to its caller.
    assert counts["cut"] <= (8 if "frame-pointers" in build else 0)


@pytest.mark.parametrize("build", ["pie", "frame-pointers"])
def test_code_from_clang_is_exact_too(build):
    assert single_step(stacks(build, "clang"), *CASES, "realign")["cut"] == 0


def test_assembly_that_keeps_its_frame_address_in_odd_places():
    assert single_step(workload("stacks_assembly"))["cut"] == 0


def test_the_dynamic_linker_is_crossed_while_it_loads_a_library():
    assert single_step(stacks(), stacks_library("first_inner", 256))["cut"] == 0


def test_libdwfl_finds_the_same_frames_in_20000_samples(scratch):
    need_sampling()
    total = Counter()
    for name, command in debian_programs(scratch, rounds=30).items():
        figures = compare_with_libdwfl(command, 4000)
        print(name, figures)
        assert figures.pop("whole")["32768"] >= 0.99 * figures["samples"], name
        total.update(figures)

    assert total["samples"] == 20000
    # After `pop %rbp` the rules still place it on the stack, below the part that is copied. There
    # libdwfl gives up, with the same frames as far as it got.
    assert total["same"] + total["judge_lost_in_epilogue"] >= 0.999 * total["samples"]
    assert total["same"] >= 0.99 * total["samples"]
