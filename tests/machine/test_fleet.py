"""Three hosts, a real S3 server that goes away, and the documented queries on what it holds."""

import contextlib
import gzip
import json
import random
import re
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from machine.rigs.guest import prepared
from machine.rigs.s3 import SeaweedFs
from support.daemon import Daemon
from support.needs import need_namespaces, need_sampling
from support.programs import ROOT, helper_program, run
from support.receivers import S3, Pyroscope, parse_pushes
from support.shipper import Shipper, named_host, record, report, report_as_shipped
from support.waiting import wait_for
from support.workloads import workload

# The release that each host runs, and the program that stands for it.
HOSTS = {"web1": ("2026.08", "busy"), "web2": ("2026.08", "busy"), "web 3/é": ("2026.09", "wander")}
DUCKDB_VIEW, _, COSTLIEST, RELEASE, UNLIKE, WAITS = re.findall(
    r"```sql\n(.*?)```", (ROOT / "docs/fleet.md").read_text(), re.DOTALL
)


@pytest.fixture(scope="module", autouse=True)
def follower(module_scratch):
    """Started first, so that a minute ends while the other tests run."""
    need_sampling()
    with Daemon(module_scratch / "follower").start() as daemon, Pyroscope().listen() as server:
        daemon.perfctl("start", "--flush-interval", "1s", "--rotate-interval", "1h")
        shipper = Shipper(daemon.folder, daemon.store, server.config(), interval="500ms")
        with shipper.following():
            yield SimpleNamespace(daemon=daemon, server=server, shipper=shipper)


def record_hosts(folder):
    stores = {}
    for number, (host, (release, program)) in enumerate(HOSTS.items()):
        config = f"[labels]\nrelease = {release}\nrack = r{number}\n"
        with Daemon(folder / f"host{number}").start(config, prefix=named_host(host)) as daemon:
            record(daemon, {"checkout.service": workload(program)}, segments=6)
            if not number:
                # Its files begin as those of `default` do, and no query may count its samples.
                daemon.perfctl("start", "default-2", "-F", 999)
                run(workload("busy"), 0.1)
                daemon.perfctl("trigger", "default-2", "--after", 0, "--wait")
        stores[host] = daemon.store
    return stores


def slow_shippers(stores, server, rate):
    keys = {"bandwidth-limit": rate, "retry-delay": "2ms"}
    return [Shipper(store.parent, store, server.config(), **keys) for store in stores.values()]


def count(shippers, field):
    return [shipper.status().get(field, 0) for shipper in shippers]


@pytest.fixture(scope="module")
def fleet(module_scratch):
    need_namespaces()
    chance = random.Random(1)
    with SeaweedFs(module_scratch / "s3") as server:
        server.start()
        stores = record_hosts(module_scratch)

        # At this rate an upload is always under way when the server goes.
        shippers = slow_shippers(stores, server, "4K")
        with contextlib.ExitStack() as stack:
            for shipper in shippers:
                stack.enter_context(shipper.following())
            wait_for(lambda: server.connections() >= len(shippers), "the uploads to begin", 120)
            server.stop()
            wait_for(lambda: all(count(shippers, "failures")), "the shippers to notice", 120)
            assert all(count(shippers, "waiting"))
            server.start()

        shippers = slow_shippers(stores, server, "2M")
        kills, deadline = 0, time.monotonic() + 300
        while any(count(shippers, "waiting")):
            assert time.monotonic() < deadline, [shipper.log() for shipper in shippers]
            with contextlib.ExitStack() as stack:
                for shipper in shippers:
                    stack.enter_context(shipper.started())
                kills += 1
                time.sleep(chance.uniform(0, 0.02 * kills))
        assert kills > 3
        assert all(shipper.once() == [] for shipper in shippers)
        return SimpleNamespace(stores=stores, copy=server.download(module_scratch / "copy"))


def contents(folder, pattern):
    return sorted(path.read_bytes() for path in folder.glob(pattern))


def test_every_object_arrives_whole(fleet):
    stores = fleet.stores.values()
    for tree, folder in [("segments", "sessions"), ("incidents", "incidents")]:
        stored = sorted(body for store in stores for body in contents(store / folder, "**/*.data"))
        assert contents(fleet.copy, f"**/{tree}/**/*.data") == stored != []
    tables = contents(fleet.copy / "tables", "*/*/*.jsonl.gz")
    assert len(list(map(gzip.decompress, tables))) == 19

    # Each version of a partial file has a key of its own, with a suffix.
    symbols = {
        (str(path.relative_to(store)), path.read_bytes())
        for store in stores
        for path in store.glob("symbols/**/*")
        if path.name in ("elf", "vdso", "kallsyms", "inlines")
    }
    uploaded = {
        (
            re.sub(r"(-\w+)?\.zst$", "", str(path.relative_to(fleet.copy))),
            run("zstd", "-dc", path, text=False).stdout,
        )
        for path in fleet.copy.glob("symbols/**/*.zst")
    }
    assert uploaded == symbols != set()


def samples_by_host(fleet):
    return {host: report(store / "sessions")["samples"] for host, store in fleet.stores.items()}


def test_a_report_merges_the_hosts(fleet):
    rows = report(fleet.copy, "--by", "host")["rows"]
    assert {row["name"]: row["self"] for row in rows} == samples_by_host(fleet)


def duckdb(fleet, query):
    text = DUCKDB_VIEW.replace("s3://profiles", str(fleet.copy)) + query
    text = text.replace("2026-03-01", time.strftime("%F", time.gmtime(time.time() - 86400)))
    command = [prepared("duckdb") / "bin/duckdb", "-json", "-bail", "-init", "/dev/null"]
    offline = "SET autoinstall_known_extensions = false;\n"
    return json.loads(
        run(*command, stdin_data=offline + text, env={"HOME": fleet.copy.parent}).stdout
    )


def self_samples(source, *args):
    rows = report_as_shipped(source, "--limit", 10**5, *args)["rows"]
    return Counter({(row["name"], row["binary"]): row["self"] for row in rows if row["self"]})


def self_samples_on_hosts(fleet, *args):
    stores = fleet.stores.values()
    return sum((self_samples(store / "sessions", *args) for store in stores), Counter())


def test_the_copy_names_the_functions_as_the_hosts_do(fleet):
    assert self_samples(fleet.copy, "--no-inline") == self_samples_on_hosts(fleet, "--no-inline")


def test_the_costliest_functions_agree_with_the_report(fleet):
    rows = duckdb(fleet, COSTLIEST.replace("LIMIT 20", ""))
    # Not that of the copy, where a host's samples also get the inlined functions that others saved.
    expected = self_samples_on_hosts(fleet)
    assert {(row["function"], row["binary"]): int(row["samples"]) for row in rows} == expected
    assert [row["function"] for row in rows[:2]] == ["busy_inner", "wander_leaf"]


def test_a_release_is_compared_with_the_last(fleet):
    rows, (*old, new) = (
        duckdb(fleet, RELEASE.replace("LIMIT 20", "")),
        samples_by_host(fleet).values(),
    )
    assert sum(int(row["old_samples"]) for row in rows) == sum(old)
    assert sum(int(row["new_samples"]) for row in rows) == new
    assert (rows[0]["function"], rows[-1]["function"]) == ("wander_leaf", "busy_inner")


def test_the_odd_host_is_found(fleet):
    rows = duckdb(fleet, UNLIKE)
    assert {row["host"]: int(row["samples"]) for row in rows} == samples_by_host(fleet)
    assert (rows[0]["host"], rows[0]["mostly_in"]) == ("web 3/é", "wander_leaf")


def test_waits_have_a_query_of_their_own_and_change_no_other(scratch):
    run(helper_program("make-waits"), scratch / "store")
    with S3().listen() as s3:
        Shipper(scratch, scratch / "store", s3.config()).once()
    bucket = SimpleNamespace(copy=s3.download(scratch / "copy"))
    rows = duckdb(bucket, WAITS.replace("s3://profiles", str(bucket.copy)))
    assert rows[0]["wait"] == "lock" and sum(row["seconds"] for row in rows) == pytest.approx(129)
    rows = duckdb(bucket, COSTLIEST.replace("LIMIT 20", ""))
    assert sum(int(row["samples"]) for row in rows) == report(scratch / "store/sessions")["samples"]


def test_promtool_accepts_the_metrics_and_the_rules(follower):
    promtool, rules = prepared("promtool") / "bin/promtool", ROOT / "conf/examples/alerts.yml"
    wait_for(lambda: follower.shipper.status("pyroscope"), "the shipper to start")
    command = ["metrics", "--ship-state", follower.shipper.state]
    up = wait_for(
        lambda: "reach_seconds" in (text := follower.daemon.perfctl(*command).stdout) and text,
        "an estimate of the history's reach",
        timeout=180,
        interval=0.5,
    )
    down = follower.daemon.perfctl(*command, "--socket", "nowhere").stdout
    for text in (up, down):
        assert "perfcomp_history_seconds{" in text
        run(promtool, "check", "metrics", stdin_data=text)
    run(promtool, "check", "rules", rules)
    run(promtool, "test", "rules", ROOT / "tests/machine/alerts_test.yml")

    printed = set(re.findall(r"^# TYPE (\w+)", up, re.MULTILINE))
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/fleet.md").read_text()))
    assert set(re.findall(r"perfcomp_\w+", rules.read_text())) <= printed
    assert {name.removeprefix("perfcomp_") for name in printed} <= documented


def test_pyroscope_gets_each_minute_from_the_open_segment(follower):
    wait_for(lambda: follower.server.pushes, "the first minute", timeout=180)
    for request in list(follower.server.requests):
        for push in parse_pushes(request):
            assert push.time_ns + push.duration_ns <= request.at * 1e9
    ends = [push.time_ns + push.duration_ns for push in follower.server.pushes]
    assert any(end % (60 * 10**9) == 0 for end in ends)
    assert not follower.daemon.segments() and follower.shipper.log() == []
