"""The wait stream and packed segments in every destination."""

import collections
import gzip
import json
import os
import shutil

import pytest

from support import otlp
from support.programs import PERFCTL, helper_program, run
from support.receivers import S3, Otlp, Pyroscope, Reply, s3_error
from support.shipper import Shipper, record_containers, report

# What make-waits holds, in nanoseconds, but for an idle wait.
WAITS = {("reader", "disk"): 10**9, ("client", "lock"): 128 * 10**9}
EXPECTED = pytest.approx(WAITS, abs=10)


@pytest.fixture(scope="module")
def made(module_scratch):
    run(helper_program("make-waits"), module_scratch / "store")
    return module_scratch / "store"


@pytest.fixture(params=["segments", "archives"])
def store(made, scratch, request):
    copy = shutil.copytree(made, scratch / "store")
    if request.param == "archives":
        run(helper_program("pack-segments"), *copy.glob("sessions/**/*.data"))
    return copy


@pytest.fixture(scope="module")
def samples(made):
    return report(made / "sessions")["samples"]


def rows(s3, prefix):
    tables = [gzip.decompress(s3.objects[key]) for key in s3.keys(prefix)]
    return [json.loads(line) for table in tables for line in table.splitlines()]


def summed(pairs):
    sums = collections.Counter()
    for key, value in pairs:
        sums[key] += value
    return dict(sums)


def test_s3_has_waits_in_trees_of_their_own(made, store, samples, scratch):
    first = min(made.glob("sessions/default/waits/*"))
    (store / "incidents/waits").mkdir(parents=True)
    shutil.copy(first, store / "incidents/waits/slow.perf.data")
    with S3().listen() as s3, S3().listen() as unpacked:
        shipper = Shipper(scratch, store, s3.config())
        assert shipper.once() == [] and shipper.once() == []
        assert len(s3.requests) == len(s3.objects) == 9
        Shipper(scratch / "unpacked", made, unpacked.config()).once()
    assert set(unpacked.objects) <= set(s3.objects)
    assert [s3.objects[key] for key in s3.keys("waits/incidents/day=")] == [first.read_bytes()]

    assert sum(row["samples"] for row in rows(s3, "tables/")) == samples
    assert {row["cpu_ns"] for row in rows(s3, "waits/tables/")} == {0}
    waits = rows(s3, "waits/tables/")
    assert summed(((row["comm"], row["wait"]), row["wait_ns"]) for row in waits) == EXPECTED
    assert {row["waker"] for row in waits if row["wait"] == "lock"} >= {"holder"}

    del s3.objects[s3.keys("waits/incidents/")[0]]
    copy = s3.download(scratch / "copy")
    assert report(copy)["samples"] == samples
    assert report(copy, "--waits")["rows"] == report(made / "sessions", "--waits")["rows"] != []


def test_packing_between_two_runs_sends_the_rest_and_nothing_twice(made, samples, scratch):
    store = shutil.copytree(made, scratch / "store")
    newest = max(store.glob("sessions/default/*.data"))
    with S3().listen() as s3:
        shipper = Shipper(scratch, store, s3.config())
        newest.rename(scratch / "newest")
        shipper.once()
        assert len(s3.keys("segments/")) == 1
        (scratch / "newest").rename(newest)
        run(helper_program("pack-segments"), *store.glob("sessions/**/*.data"))
        assert shipper.once() == []
    assert len(s3.requests) == len(s3.objects) == 8
    assert report(s3.download(scratch / "copy"))["samples"] == samples


def test_a_policy_that_denies_waits_holds_up_nothing_else(made, scratch):
    with S3().listen() as s3:
        s3.fault = lambda request: "/waits/" in request.path and s3_error(403, "AccessDenied")
        Shipper(scratch, made, s3.config()).once(status=1)
    assert len(s3.keys("segments/")) == len(s3.keys("tables/")) == 2


def test_pyroscope_has_waits_as_a_profile_of_their_own(store, samples, scratch):
    with Pyroscope().listen() as server:
        assert Shipper(scratch, store, server.config()).once() == []
    assert server.samples() == samples
    waits = [push for push in server.pushes if push.labels["__name__"] == "off_cpu"]
    assert sum(push.nanoseconds for push in waits) == pytest.approx(sum(WAITS.values()), abs=10)
    assert {push.types for push in waits} == {("samples/count", "off_cpu/nanoseconds")}
    names = set().union(*(push.functions for push in waits))
    assert {"[lock]", "[disk]", "client"} <= names and "pool" not in names


def waits_in(profiles):
    profiles = [profile for profile in profiles if profile["type"] == "off_cpu/nanoseconds"]
    assert not any(profile["period"] for profile in profiles)
    return summed(
        ((s["attributes"]["process.executable.name"], s["attributes"]["perfcomp.wait"]), s["value"])
        for profile in profiles
        for s in profile["samples"]
    )


def test_otlp_has_waits_as_profiles_of_their_own(store, samples, scratch):
    with Otlp().listen() as server:
        assert Shipper(scratch, store, server.config()).once() == []
    profiles = otlp.decode(server.bodies)
    assert otlp.total(profiles) == samples and waits_in(profiles) == EXPECTED


def test_an_otlp_export_has_waits(made):
    command = [PERFCTL, "export", "-i", made / "sessions", "--waits", "--format", "otlp"]
    assert waits_in(otlp.decode([run(*command, text=False).stdout])) == EXPECTED


def test_recorded_waits_add_up_in_every_destination(daemon, scratch):
    # They wait for a CPU.
    record_containers(daemon, 4 * os.cpu_count(), 0.04)
    args = ["export", "-i", daemon.store / "sessions", "--waits", "--format", "jsonl"]
    waited = sum(json.loads(row)["wait_ns"] for row in run(PERFCTL, *args).stdout.splitlines())
    with S3().listen() as s3, Pyroscope().listen() as pyroscope, Otlp().listen() as receiver:
        s3.fault = lambda request: "/symbols/" in request.path and Reply(200, headers={"ETag": "x"})
        sections = s3.config() | pyroscope.config() | receiver.config()
        assert Shipper(scratch, daemon.store, sections).once() == []
    totals = [
        sum(row["wait_ns"] for row in rows(s3, "waits/tables/")),
        sum(push.nanoseconds for push in pyroscope.pushes if push.labels["__name__"] == "off_cpu"),
        otlp.total(otlp.decode(receiver.bodies), "off_cpu/nanoseconds"),
    ]
    assert waited > 10**8 and totals == pytest.approx([waited] * 3, rel=0.01)
