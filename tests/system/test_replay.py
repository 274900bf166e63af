"""Real samples, replayed through the real workers and writer as a machine with many CPUs."""

import json

import pytest

from support.needs import need_sampling
from support.perf import assert_readable, perf_script
from support.programs import run
from support.recording import other_shares, replay_program, shares

CPUS = 24


@pytest.mark.threads
def test_many_cpus_lose_nothing_and_mix_no_names(scratch, spawn):
    need_sampling()
    pids = [spawn(program, 600).pid for program in (shares(), other_shares())]
    output = run(replay_program(scratch), scratch / "store", CPUS, 1000, 200, 1, *pids).stdout
    counts = json.loads(output)
    assert counts["stored"] == counts["played"] - counts["dropped"] > 0.9 * counts["played"]

    (segment,) = (scratch / "store/sessions/default").iterdir()
    assert assert_readable(segment) == counts["stored"]
    samples = perf_script(segment)
    assert {sample.cpu for sample in samples} == set(range(CPUS))
    for comm, name in (("shares", "three_quarters"), ("other", "other_major")):
        named = [sample for sample in samples if name in sample.symbols]
        assert {sample.comm for sample in named} == {comm}
        assert len(named) > 0.1 * len(samples)
