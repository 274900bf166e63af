"""Damaged symbol files give no names, are found and are healed; the best symbols win."""

import random
import shutil
import tarfile

import pytest

from support.programs import run
from support.symbols import (
    OFFLINE,
    Layout,
    SymbolStore,
    assert_mostly,
    build_id,
    by_build_id,
    named,
    names_in,
    perfctl_stacks,
    recorded_group,
    wait_until_saved,
)
from support.waiting import wait_for
from support.workloads import workload

CHECKSUM_BYTES = 33


def flip(data, bit):
    return data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :]


def damaged_copies(data, count):
    """With damage to both ends, where the checksum and the headers are, and anywhere."""
    chance = random.Random(1)
    yield from (b"", data[:40], data[: len(data) // 2], data[:-1], bytes(len(data)), data + b"\n")
    yield data[: data.rfind(b"\n", 0, -1) + 1]  # less one line
    yield data[:-200] + bytes(200)
    for at in (*range(0, CHECKSUM_BYTES, 4), *range(len(data) - CHECKSUM_BYTES, len(data), 4)):
        yield flip(data, at * 8 + chance.randrange(8))
    for _ in range(count):
        yield flip(data, chance.randrange(len(data) * 8))


def record(daemon, binary, hot):
    with recorded_group(daemon) as group:
        run(*group.prefix, binary, 0.05)
        wait_until_saved(daemon, hot)
    return by_build_id(daemon.store / "symbols", build_id(binary), "/elf")


def test_no_damage_gives_a_name(scratch):
    binary = named(scratch / "app", "hot")
    store = SymbolStore(scratch / "symbols")
    identity, offset = store.save(binary), Layout(binary).functions["main"][0]
    stored = by_build_id(store.folder, identity, "/elf")
    sound = stored.read_bytes()
    for data in damaged_copies(sound, 60):
        stored.write_bytes(data)
        assert store.names(identity, [offset]) == [f"app+{offset:#x}"]
        assert store.names(identity, [offset], path=binary) == ["main"]
        store.save(binary)
        assert stored.read_bytes() == sound

    stored.write_bytes(sound[:-CHECKSUM_BYTES])  # as the first release wrote it
    assert store.names(identity, [offset]) == ["main"]


@pytest.mark.parametrize("kind", ["elf", "vdso", "kallsyms"])
def test_verify_finds_any_damage_and_the_daemon_heals_it(daemon, scratch, kind):
    binary = named(scratch / "app", "healed")
    stored = record(daemon, binary, "healed")
    if kind == "vdso":
        binary = workload("clock_reader")
        with recorded_group(daemon) as group:
            run(*group.prefix, binary, 0.2)
    if kind != "elf":
        (stored,) = wait_for(lambda: list((daemon.store / "symbols").rglob(kind)))
    sound = stored.read_bytes()
    assert "symbol files: " in daemon.perfctl("verify").stdout
    for data in damaged_copies(sound, 10):
        stored.write_bytes(data)
        files = daemon.perfctl.json("verify", status=1)["files"]
        assert [file["path"] for file in files if not file["ok"]] == [str(stored)]
    daemon.perfctl("verify", "-i", daemon.store, status=1)
    daemon.perfctl("verify", "-i", *daemon.segments(), status=1)

    with recorded_group(daemon) as group:
        wait_for(lambda: run(*group.prefix, binary, 0.05) and stored.read_bytes() == sound)
    assert "damaged symbols" in daemon.log()
    daemon.perfctl("verify")


def test_readers_tell_of_damage_and_bundles_do_not_pass_it_on(daemon, perfctl, scratch):
    binary = named(scratch / "app", "spinner")
    stored = record(daemon, binary, "spinner")
    binary.unlink()
    daemon.perfctl("snapshot", "--bundle", "-o", "sound.tar.zst")
    stored.write_bytes(stored.read_bytes().replace(b"\0main\0", b"\0lain\0"))
    report = daemon.perfctl("export", "--format", "folded", env=OFFLINE)
    assert "lain" not in report.stdout
    assert report.stderr.count("cannot use damaged symbols") == 1
    assert "damaged" in daemon.perfctl("snapshot", "--bundle", "-o", "b.tar.zst").stderr
    assert stored.parent.name not in run("tar", "tf", daemon.folder / "b.tar.zst").stdout
    assert_mostly(perfctl_stacks(daemon.perfctl, "-i", "sound.tar.zst"), "spinner")

    run("zstd", "-qd", daemon.folder / "sound.tar.zst", "-o", scratch / "sound.tar")
    with tarfile.open(scratch / "sound.tar", "a") as archive:
        archive.add(stored, "sound" / stored.relative_to(daemon.store))
    run("zstd", "-q", scratch / "sound.tar", "-o", scratch / "bad.tar.zst")
    assert "checksum is wrong" in perfctl("verify", "-i", "bad.tar.zst", status=1).stdout


@pytest.mark.parametrize("better", ["bundle", "store"])
def test_the_best_symbols_win_from_wherever(daemon, scratch, better):
    full, bare = named(scratch / "full", "only_in_symtab"), scratch / "bare"
    run("strip", "-o", bare, full)
    recorded, other = (full, bare) if better == "bundle" else (bare, full)
    with recorded_group(daemon) as group:
        run(*group.prefix, recorded, 0.1)
    daemon.perfctl("snapshot", "--bundle", "-o", "b.tar.zst")
    shutil.rmtree(daemon.store / "symbols")
    SymbolStore(daemon.store / "symbols").save(other)
    full.unlink()
    assert_mostly(perfctl_stacks(daemon.perfctl, "-i", "b.tar.zst"), "only_in_symtab")


def test_the_symbols_of_a_recording_go_before_those_of_the_readers_store(daemon, scratch):
    """GNU ld gives one id to builds that differ only in the names of static functions."""
    binary = named(scratch / "app", "recorded_name")
    record(daemon, binary, "recorded_name")
    daemon.perfctl("snapshot", "--bundle", "-o", "b.tar.zst")
    shutil.move(daemon.store / "symbols", scratch / "symbols")
    daemon.perfctl("snapshot", "-o", "beside.data")
    binary.write_bytes(binary.read_bytes().replace(b"recorded_name", b"another_name_"))
    SymbolStore(daemon.store / "symbols").save(binary)
    for source in ("beside.data", "b.tar.zst"):
        stacks = perfctl_stacks(daemon.perfctl, "-i", source)
        assert "recorded_name" in names_in(stacks)
        assert "another_name_" not in names_in(stacks)
        shutil.rmtree(scratch / "symbols", ignore_errors=True)
