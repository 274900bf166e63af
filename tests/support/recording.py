"""What the tests of recording share."""

import os
import shutil
from pathlib import Path

from support.programs import BUILD, helper_program
from support.workloads import workload

# Not a multiple of the workloads' 10 ms cycle, so that samples do not keep step with it.
FREQUENCY = 1873


def shares(*flags, name="shares"):
    """The program that spends 75% in three_quarters and 25% in one_quarter."""
    return workload("shares", "-no-pie", *flags, name=name)


def other_shares():
    """Its twin, with other names at the same addresses."""
    return shares("-DMAJOR=other_major", "-DMINOR=other_minor", name="other")


def assert_shares(samples, major="three_quarters", minor="one_quarter"):
    counts = [sum(name in sample.symbols for sample in samples) for name in (major, minor)]
    assert sum(counts) > 400, counts
    assert sum(counts) > 0.8 * len(samples), (counts, len(samples))
    assert abs(counts[0] / sum(counts) - 0.75) < 0.07, counts


def replay_program(folder):
    """A copy of the replayer, with the loader beside it as the daemon's code expects."""
    shutil.copy(BUILD / "loader/perfcomp-loader", folder)
    return shutil.copy(helper_program("replay"), folder)


def thread_names(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    names = []
    for task in tasks:
        try:
            names.append((task / "comm").read_text().strip())
        except (FileNotFoundError, ProcessLookupError):
            continue
    return sorted(names)


def descriptor_count(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))
