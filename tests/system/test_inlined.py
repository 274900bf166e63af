"""Inlined functions are shown by default, and outlive the binary that they came from."""

import os
import random
import shutil
from pathlib import Path

import pytest

from support.needs import need_root, need_sampling
from support.perf import perf
from support.programs import NOBODY, run
from support.store import flip_byte
from support.symbols import (
    OFFLINE,
    TOOL,
    Layout,
    SymbolStore,
    assert_mostly,
    build_id,
    by_build_id,
    names_in,
    perf_stacks,
    perfctl_stacks,
    recorded_group,
    split_debug_file,
)
from support.waiting import wait_for
from support.workloads import workload

LIBC = Path(run("gcc", "-print-file-name=libc.so.6").stdout.strip()).resolve()


@pytest.fixture
def store(scratch):
    return SymbolStore(scratch / "symbols")


@pytest.fixture
def app(scratch):
    return Path(shutil.copy(workload("inlined", "-g", "-fno-omit-frame-pointer"), scratch / "app"))


def chain(place):
    return "main", f"{place}_host", f"{place}_outer", f"{place}_inner", "inlined_leaf", "spin"


def table_of(daemon, identity):
    return by_build_id(daemon.store / "symbols", identity, "/inlines")


def record(daemon, app, *arguments):
    with recorded_group(daemon) as group:
        run(*group.prefix, app, 0.1, *arguments)


def names_at(store, identity, offsets, **options):
    return {name for names in store.chains(identity, offsets, **options) for name in names}


def test_they_outlive_a_deploy_and_travel_in_a_bundle(daemon, perfctl, scratch, app):
    with recorded_group(daemon) as group:
        run(*group.prefix, app, 0.1)
        app.unlink()
        shutil.copy(workload("busy", "-g"), app)
    source = ["--all", "--comm", "app"]

    assert_mostly(perfctl_stacks(daemon.perfctl, *source), *chain("near"))
    top = daemon.perfctl.json("report", *source)["rows"][0]
    assert (top["name"], top["binary"]) == ("spin", "app")

    plain = perfctl_stacks(daemon.perfctl, *source, "--no-inline")
    assert_mostly(plain, "main", "near_host", "inlined_leaf")
    theirs = perf_stacks(daemon.snapshot(*source), daemon.store / "symbols")
    ours = {"main", "near_host", "inlined_leaf", *chain("near")}
    assert names_in(plain) & ours == names_in(theirs) & ours

    daemon.perfctl("snapshot", *source, "--bundle", "-o", scratch / "app.tar.zst")
    assert_mostly(perfctl_stacks(perfctl, "-i", "app.tar.zst"), *chain("near"))


def test_the_table_grows_with_the_sampled_code_and_heals(daemon, app):
    identity, far = build_id(app), Layout(app).functions["far_host"]
    saved = SymbolStore(daemon.store / "symbols")
    record(daemon, app)
    assert names_at(saved, identity, far) == {"far_host"}
    record(daemon, app, "far")
    assert "far_inner" in names_at(saved, identity, far)

    flip_byte(table_of(daemon, identity), 40)
    assert names_at(saved, identity, far) == {"far_host"}
    assert "/inlines" in daemon.perfctl("verify", status=1).stdout
    with recorded_group(daemon) as group:

        def is_healed():
            run(*group.prefix, app, 0.05, "far")
            daemon.call("Snapshot")
            return "far_inner" in names_at(saved, identity, far)

        wait_for(is_healed, "the table to be saved again")
    app.unlink()
    stacks = perfctl_stacks(daemon.perfctl, "--all", "--comm", "app")
    assert {"near_inner", "far_inner"} <= names_in(stacks)


def test_a_caller_that_perf_recorded_is_looked_up_before_its_return_address(perfctl, scratch, app):
    need_sampling()
    perf("record", "-e", "cpu-clock", "-F", 999, "-g", "-N", "-o", scratch / "perf.data", app, 0.05)

    for flags in ([], ["--lines"]):
        stacks = perfctl_stacks(perfctl, "-i", "perf.data", *flags)
        assert_mostly(stacks, *chain("near"))
        assert not [stack for stack in stacks if "afterwards" in stack[:-1]]
    rows = perfctl.json("report", "-i", "perf.data", "--by", "line", "--no-inline")["rows"]
    assert (rows[0]["function"], Path(rows[0]["name"]).name) == ("inlined_leaf", "inlined.c:17")


@pytest.mark.parametrize(("owner", "is_used"), [(0, True), (NOBODY, False)])
def test_a_report_parses_no_strangers_dwarf_unasked(store, app, owner, is_used):
    need_root()
    os.chown(app, owner, owner)
    identity, near = store.save(app), Layout(app).functions["near_host"]

    assert ("near_inner" in names_at(store, identity, near, path=app)) == is_used
    assert "near_inner" in names_at(store, identity, near, path=app, mode="lines")


def test_a_users_dwarf_does_not_name_the_copy_of_another(scratch, store, app):
    """Only DWARF tells the two apart, which a claim to a build id does not cover."""
    need_root()
    near = Layout(app).functions["near_host"]
    doctored = scratch / "doctored"
    doctored.write_bytes(app.read_bytes().replace(b"near_inner", b"near_liars"))
    doctored.chmod(0o755)
    os.chown(doctored, NOBODY, NOBODY)

    assert "near_liars" in names_at(store, store.save(doctored, inlines=True), near)
    assert "near_inner" in names_at(store, store.save(app, inlines=True), near)

    shared = SymbolStore(scratch / "shared")
    assert shared.save(app) == shared.save(doctored)
    refusal = run(TOOL, "save-inlines", shared.folder, doctored, "/", doctored, status=1).stderr
    assert "other users" in refusal
    assert names_at(shared, build_id(app), near) == {"near_host"}


def test_they_come_from_a_debug_file_in_the_root_of_the_process(scratch, store, app):
    near, root = Layout(app).functions["near_host"], scratch / "root"
    split_debug_file(app, root / "opt/.debug/app.debug")
    identity = store.save(Path(shutil.move(app, root / "opt")), root, inlines=True)
    shutil.rmtree(root)

    assert ["near_inner", "near_outer", "near_host"] in store.chains(identity, near)


def test_the_table_of_debians_libc_says_what_its_dwarf_says(scratch, store):
    identity = store.save(LIBC, inlines=True)
    table = by_build_id(store.folder, identity, "/inlines")
    debug = by_build_id(Path("/usr/lib/debug"), identity, ".debug")
    offsets = random.Random(1).sample(Layout(LIBC, debug).code, 3000)

    found = store.chains(identity, offsets, env=OFFLINE)
    assert found == store.chains(identity, offsets, mode="lines")
    assert sum(len(names) > 1 for names in found) > 300
    assert table.stat().st_size < debug.stat().st_size / 20
