"""Who a sample belongs to: the host, without its raw machine id, and units inside containers."""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import pytest

from support.cgroups import Cgroup, hierarchies
from support.needs import need_namespaces, need_program, need_sampling
from support.perf import perf_script
from support.programs import ROOT, run
from support.receivers import S3, Pyroscope
from support.shipper import Shipper, report
from support.store import flip_byte
from support.workloads import workload

APPLICATION = "7c1e5b0a93d44f62a8e73d59c0b614f2"
RAW = "0123456789abcdef0123456789abcdef"  # that of the fixture
HOST_KEY = slice(-288 + 104, -288 + 112)


@pytest.fixture
def as_the_fixtures_host(scratch):
    """A command prefix, under which /etc/machine-id holds RAW."""
    need_namespaces()
    (scratch / "id").write_text(RAW + "\n")
    script = 'mount --bind "$0" /etc/machine-id && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, scratch / "id"]


@pytest.fixture
def specific(as_the_fixtures_host):
    need_program("systemd-id128")
    command = ["systemd-id128", "machine-id", f"--app-specific={APPLICATION}"]
    return run(*as_the_fixtures_host, *command).stdout.strip()


@pytest.fixture
def old_store(scratch):
    return shutil.copytree(ROOT / "tests/fixtures/format-1", scratch / "store")


def sealed(store):
    return sorted(store.glob("sessions/default/*.perf.data"))


def machine_ids(perfctl, *args):
    rows = perfctl("export", "--format", "jsonl", "--all", *args).stdout.splitlines()
    return {json.loads(row)["labels"]["machine_id"] for row in rows}


def test_the_manual_gives_the_applications_id():
    assert f"--app-specific={APPLICATION}" in (ROOT / "docs/fleet.md").read_text()


def test_nothing_made_from_an_old_segment_has_the_raw_id(perfctl, scratch, old_store, specific):
    assert RAW.encode() in sealed(old_store)[0].read_bytes()
    perfctl("snapshot", "--all", "-o", "whole")
    perfctl("snapshot", "--all", "--comm", "busy", "-o", "filtered")
    perfctl("snapshot", "--all", "--bundle", "-o", "bundle")
    perfctl("convert", "-i", sealed(old_store)[0], "-o", "converted")
    perfctl("convert", "-i", "converted", "-o", "twice")
    perfctl("export", "--all", "--format", "pprof", "-o", "pprof")

    copies = ["whole", "filtered", "converted", "twice"]
    for data in (
        *((scratch / name).read_bytes() for name in copies),
        run("zstd", "-dc", scratch / "bundle", text=False).stdout,
        gzip.decompress((scratch / "pprof").read_bytes()),
        perfctl("snapshot", "--all", "-o", "-", text=False).stdout,
        perfctl("metrics", text=False).stdout,
    ):
        assert RAW.encode() not in data and specific.encode() in data
    for source in ([], *(["-i", name] for name in (*copies, "bundle"))):
        assert machine_ids(perfctl, *source) == {specific}


def test_old_segments_are_shipped_without_the_raw_id(perfctl, scratch, old_store, specific):
    with S3() as s3:
        s3.listen()
        assert Shipper(scratch, old_store, s3.config()).once() == []

    for key in s3.keys("tables/"):
        assert RAW.encode() not in gzip.decompress(s3.objects[key])
    (scratch / "copy").mkdir()
    for key, path in zip(s3.keys("segments/"), sealed(old_store), strict=True):
        stored, sent, copy = path.read_bytes(), s3.objects[key], scratch / "copy" / Path(key).name
        copy.write_bytes(sent)
        # The key under which a shipper that sent the stored bytes would have put it.
        assert key.endswith(f"-{hashlib.sha256(stored).hexdigest()[:16]}.perf.data")
        assert RAW.encode() not in sent and sent[HOST_KEY] != stored[HOST_KEY]
        assert machine_ids(perfctl, "-i", copy) == {specific}
        assert perf_script(copy) == perf_script(path)
    perfctl("verify", "-i", "copy")
    both, one = (perfctl.json("report", "-i", "store", *more) for more in (["-i", "copy"], []))
    assert (both["samples"], both["gaps"][:3]) == (one["samples"], one["gaps"][:3])


def test_an_upgraded_host_is_one_host(new_daemon, as_the_fixtures_host, specific):
    need_sampling()
    daemon = new_daemon()
    shutil.copytree(ROOT / "tests/fixtures/format-1", daemon.store, dirs_exist_ok=True)
    daemon.start(prefix=as_the_fixtures_host)
    daemon.perfctl("start", "-F", 999, "--keep-time", "3650d")
    run(workload("busy"), 0.1)
    daemon.perfctl("stop")

    *old, new = sealed(daemon.store)
    assert len(old) == 4
    assert RAW.encode() not in new.read_bytes() and specific.encode() in new.read_bytes()
    assert machine_ids(daemon.perfctl) == {specific}
    daemon.perfctl("verify")
    # Only between segments of one host is there a gap.
    listing = daemon.perfctl.json("list")
    before, after = listing["segments"][-2:]
    assert (before["end_us"], after["start_us"]) in [
        (gap["start_us"], gap["end_us"]) for gap in listing["gaps"]
    ]


def test_an_old_segment_with_a_damaged_head_stays_with_its_host(perfctl, old_store):
    lost = report(sealed(old_store)[1])["samples"]
    whole = perfctl.json("report", "--all")["samples"]
    flip_byte(sealed(old_store)[1], 300)

    answer = perfctl.json("snapshot", "--all")

    assert [file["samples"] for file in answer["files"]] == [whole - lost]
    assert "damaged" in [gap["cause"] for gap in answer["gaps"]]


def test_a_unit_of_the_host_and_of_containers_are_apart(daemon, scratch):
    name = f"nginx{scratch.stat().st_ino}"
    unit = f"system.slice/{name}.service"
    services = {
        unit: name,
        f"lxc.payload.one/{unit}": f"one/{name}",
        f"systemd-nspawn@two.service/payload/{unit}": f"two/{name}",
        f"shop.service/libpod-payload-{'a' * 64}": "shop",
        f"shop.service/libpod-payload-{'b' * 64}": "shop",
    }
    top = Cgroup(hierarchies()["unified"] / f"perfcomp-{name}.slice")
    try:
        daemon.perfctl("start", "-F", 999, "--cgroup", f"/{top.path.name}")
        daemon.perfctl("start", "own", "-F", 999, "--unit", name)
        daemon.perfctl("start", "inner", "-F", 999, "--unit", f"one/{name}")
        for path in services:
            (top.path / path).parent.mkdir(parents=True, exist_ok=True)
            run(*Cgroup(top.path / path).prefix, workload("busy"), 0.1)
        daemon.perfctl("stop", "own")
        daemon.perfctl("stop", "inner")
        daemon.perfctl("stop")
    finally:
        top.remove()

    def units(*args):
        rows = daemon.perfctl("export", *args, "--format", "jsonl").stdout.splitlines()
        return {json.loads(row)["unit"].removesuffix(".service") for row in rows}

    assert units() == set(services.values())
    assert units("own") == units("--unit", name) == {name}
    assert units("inner") == units("--unit", f"one/{name}") == {f"one/{name}"}
    assert units("--unit", f"*/{name}") == {f"one/{name}", f"two/{name}"}
    assert units("--container", "two", "--unit", name) == {f"two/{name}"}
    with Pyroscope() as server:
        server.listen()
        Shipper(scratch / "ship", daemon.store, server.config()).once()
    assert {push.labels["service_name"] for push in server.pushes} == set(services.values())
