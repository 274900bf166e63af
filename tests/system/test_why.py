"""perfctl why, on a service whose troubles are known."""

import shlex
import shutil

import pytest

from support.daemon import Daemon
from support.programs import run
from support.symbols import recorded_group
from support.workloads import workload

STEPS = ["serve", "serve", "reindex", "serve", "serve", "serve"]


def stage(group, folder, *steps, program=None):
    """The times at which the steps began, and the last one ended."""
    output = run(*group.prefix, program or workload("stalls"), folder / "lock", *steps).stdout
    return [float(line) for line in output.split()]


def between(start, end, prefix=""):
    return [f"--{prefix}since", f"@{start:.6f}", f"--{prefix}until", f"@{end:.6f}"]


def of_kind(kind, answer):
    """Other tests keep the CPUs busy at times, so waits for a CPU are true findings."""
    return [f for f in answer["findings"] if f["kind"] == kind and f["wait"] != "cpu"]


@pytest.fixture(scope="module")
def burst(module_scratch):
    workload("stalls")
    with Daemon(module_scratch).start() as daemon, recorded_group(daemon) as group:
        times = stage(group, module_scratch, *STEPS)
        daemon.perfctl("rotate")
        yield daemon.perfctl, times


@pytest.mark.parametrize("window", ["around", "all", "base"])
def test_a_burst_is_found_dated_and_explained(burst, window):
    perfctl, times = burst
    flags = {
        "around": between(times[1], times[4]),
        "all": ["--all"],
        "base": between(times[1], times[4]) + between(times[4], times[6], "base-"),
    }[window]

    (finding,) = of_kind("cpu", perfctl.json("why", *flags))

    assert (finding["comm"], finding["function"]) == ("stalls", "reindex")
    assert finding["base"] == pytest.approx(0, abs=0.01)
    assert finding["start_us"] / 1e6 == pytest.approx(times[2], abs=0.5)
    assert finding["end_us"] / 1e6 == pytest.approx(times[3], abs=0.5)
    seconds = (finding["end_us"] - finding["start_us"]) / 1e6
    assert finding["current"] * seconds == pytest.approx(0.3, rel=0.3)
    assert " reindex " in perfctl(*shlex.split(finding["command"])[1:]).stdout


def test_the_answer_is_the_same_every_time_and_in_words(burst):
    perfctl, times = burst
    flags = between(times[1], times[4]) + between(times[4], times[6], "base-")

    (text,) = {perfctl("why", *flags, "--jobs", jobs).stdout for jobs in (1, 2, 4)}

    assert "stalls used more CPU in reindex" in text


def test_a_calm_window_has_no_finding(burst):
    perfctl, times = burst
    flags = between(times[4], times[5])

    assert of_kind("cpu", perfctl.json("why", *flags)) == []
    assert "Nothing differs" in perfctl("why", *flags, "--wait-kind", "lock").stdout


def test_what_cannot_be_compared_is_refused(burst):
    perfctl, _ = burst
    assert "no sample matches --comm absent" in perfctl.error("why", "--comm", "absent")
    assert "standard input" in perfctl.error("why", "-i", "-", status=2)
    assert "base" in perfctl.error("why", "--base-since", "soon", status=2)


def test_a_wait_names_its_function_and_who_held_it_up(daemon, scratch):
    workload("stalls")
    with recorded_group(daemon) as group:
        times = stage(group, scratch, "serve", "lock", "serve")

    answer = daemon.perfctl.json("why", *between(times[1] - 0.2, times[2] + 0.2))

    (finding,) = (f for f in of_kind("wait", answer) if f["comm"] == "stalls")
    assert (finding["wait"], finding["function"]) == ("lock", "open_ledger")
    assert finding["waker"] == "backup"
    assert finding["current"] == pytest.approx(1, abs=0.2)
    assert " open_ledger " in daemon.perfctl(*shlex.split(finding["command"])[1:]).stdout


def test_a_new_build_and_a_gap_are_named(daemon, scratch):
    program, builds = scratch / "stalls", [workload("stalls"), workload("stalls", "-O1")]
    with recorded_group(daemon) as group:
        stage(group, scratch, "serve", "serve", program=shutil.copy(builds[0], program))
        daemon.perfctl("stop")
        program.unlink()
        daemon.perfctl("start", "--frequency", 499, "--cgroup", f"/{group.path.name}")
        times = stage(group, scratch, "reindex", program=shutil.copy(builds[1], program))
    flags = between(times[0], times[1])

    (finding,) = of_kind("cpu", daemon.perfctl.json("why", *flags))

    assert (finding["new_build"], finding["new_processes"]) == (str(program), 1)
    assert "may be hidden by the gap" in daemon.perfctl("why", *flags).stdout
