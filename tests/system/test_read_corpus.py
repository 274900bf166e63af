"""Other people's recordings, from the folder that PERFCOMP_CORPUS names.

Its expected.tsv has the columns `file` and `samples`, the count over all events.
"""

import csv
import os
from pathlib import Path

import pytest

from support.needs import optional_path
from support.perf import perf


def expected_counts():
    if not os.environ.get("PERFCOMP_CORPUS"):
        return {"absent": 0}
    with (Path(os.environ["PERFCOMP_CORPUS"]) / "expected.tsv").open() as table:
        return {row["file"]: int(row["samples"]) for row in csv.DictReader(table, delimiter="\t")}


COUNTS = expected_counts()


def script(path):
    fields = ["-F", "comm,tid,ip,dso", "--no-itrace", "--no-inline", "--kallsyms", "/dev/null"]
    return perf("script", "-f", "-i", path, *fields, status=None)


@pytest.mark.parametrize("name", COUNTS)
def test_every_sample_is_read_and_survives_conversion(perfctl, scratch, name):
    original, converted = optional_path("PERFCOMP_CORPUS") / name, scratch / "converted.data"
    report = perfctl.json("report", "-i", original)
    assert sum(event["samples"] for event in report["events"]) == COUNTS[name]
    assert sum(row["self"] for row in report["rows"]) == report["samples"] > 0

    assert perfctl.json("convert", "-i", original, "-o", converted)["samples"] == COUNTS[name]
    perfctl("verify", "-i", converted)
    again = perfctl.json("report", "-i", converted)
    assert (again["events"], again["rows"]) == (report["events"], report["rows"])

    before, after = script(original), script(converted)
    assert after.returncode == 0, after.stderr
    if before.returncode == 0:  # some are newer than this perf
        assert after.stdout == before.stdout
