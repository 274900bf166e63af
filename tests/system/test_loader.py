"""The loader's work follows what was sampled, and stacks are whole all the same."""

import json
import shutil

from support.build_host import run_new_programs, whole_and_named
from support.programs import helper_program, run
from support.symbols import perf_stacks, perfctl_stacks, recorded_group
from support.workloads import workload

PROGRAMS = 30
UNHURRIED = ["--flush-interval", "1h"]


def whole_table_bytes():
    return json.loads(run(helper_program("unwind-table-cost"), workload("sprawl")).stdout)["bytes"]


def table_bytes(daemon):
    return daemon.perfctl.json("status")["tracker"]["table_bytes"]


def assert_spinning_is_whole(daemon, stacks):
    spinning = sum(count for stack, count in stacks.items() if "sprawl_leaf" in stack)
    assert whole_and_named(stacks) == spinning > stacks.total() / 2, stacks
    cut = daemon.session()["truncated_by_reason"]
    assert (cut.get("still-loading", 0), cut.get("unreadable-binary", 0)) == (0, 0)


def test_programs_that_barely_ran_get_few_rules_and_whole_stacks(daemon, scratch):
    with recorded_group(daemon, *UNHURRIED) as group:
        run_new_programs(scratch, range(PROGRAMS), 0.04, prefix=group.prefix)
        snapshot = daemon.snapshot("--all", "--comm", "sprawl")
        assert table_bytes(daemon) < PROGRAMS * whole_table_bytes() / 4

    assert_spinning_is_whole(daemon, perfctl_stacks(daemon.perfctl, "--all", "--comm", "sprawl"))
    assert_spinning_is_whole(daemon, perf_stacks(snapshot, daemon.store / "symbols"))


def test_a_deleted_program_gets_rules_for_each_new_function(daemon, scratch):
    # Its last samples are read only when it is long gone.
    with recorded_group(daemon, *UNHURRIED) as group:
        run_new_programs(scratch, [1], 0.5, prefix=group.prefix, paths=10)

    stacks = perfctl_stacks(daemon.perfctl, "--all", "--comm", "sprawl")
    assert_spinning_is_whole(daemon, stacks)
    assert len({stack[4:7] for stack in stacks if "sprawl_leaf" in stack}) == 10


def test_a_crowd_of_new_programs_does_not_push_out_one_whose_samples_are_unread(daemon, scratch):
    daemon.perfctl("start", "-F", 29, "--ring-size", "32M", "--flush-size", "16M", *UNHURRIED)
    run_new_programs(scratch, [1], 0.3)
    # More than the daemon holds open at one time.
    for number in range(400):
        run(shutil.copy(workload("busy"), scratch / f"other{number}"), 0.002)

    stacks = perfctl_stacks(daemon.perfctl, "--all", "--comm", "sprawl")
    assert whole_and_named(stacks) > stacks.total() / 2, stacks


def test_a_program_that_runs_all_over_gets_its_whole_table(daemon):
    whole = whole_table_bytes()
    with recorded_group(daemon, *UNHURRIED) as group:
        run(*group.prefix, workload("sprawl"), 0.05, 1)
        daemon.snapshot()
        before = table_bytes(daemon)
        run(*group.prefix, workload("sprawl"), 0.5, 2, 200)
        daemon.snapshot()
        assert table_bytes(daemon) - before > whole * 0.9

    assert_spinning_is_whole(daemon, perfctl_stacks(daemon.perfctl, "--all", "--comm", "sprawl"))
