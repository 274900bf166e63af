"""The judge must be right before it judges: try the perf helpers on perf's own recordings."""

import pytest

from support.needs import need_sampling
from support.perf import perf, perf_count, perf_script, share
from support.workloads import workload


@pytest.mark.parametrize("stacks", [["-g"], []], ids=["call chains", "flat"])
def test_perf_script_is_parsed_whole(scratch, stacks):
    need_sampling()
    program = workload("busy", "-fno-omit-frame-pointer", name="busy (a b)")
    data = scratch / "perf.data"
    options = ["-e", "cpu-clock", "-F", 999, "--sample-cpu", "--no-buildid", "--no-bpf-event"]
    perf("record", *options, *stacks, "-o", data, program, 0.1)

    samples = perf_script(data)

    assert len(samples) == perf_count(data) > 20
    inner = [sample for sample in samples if sample.symbols[0] == "busy_inner"]
    assert len(inner) > len(samples) / 2
    assert {(s.comm, s.frames[0].dso) for s in inner} == {("busy (a b)", str(program))}
    assert share(inner, "main") == (1 if stacks else 0)
