"""The symbol store stays bounded, and bundles from strangers do no harm."""

import io
import os
import signal
import subprocess
import tarfile

import pytest

from support.perfdata import small_recording
from support.programs import PERFCTL, run, running
from support.store import VERSION_OFFSET
from support.symbols import (
    OFFLINE,
    add_mini_debug_info,
    assert_mostly,
    build_id,
    by_build_id,
    named,
    perfctl_stacks,
    recorded_group,
    wait_until_saved,
)
from support.waiting import wait_for

MIB = 1 << 20


def test_symbols_are_saved_once_and_go_with_the_last_segment_that_needs_them(daemon, scratch):
    binary = named(scratch / "app", "saved_once")
    stored = by_build_id(daemon.store / "symbols", build_id(binary), "/elf")

    def record(program):
        with recorded_group(daemon) as group:
            run(*group.prefix, program, 0.05)
            wait_until_saved(daemon, "saved_once")

    record(binary)
    first = stored.stat()
    daemon.stop()
    daemon.start()
    record(named(scratch / "copy", "saved_once"))
    assert_mostly(perfctl_stacks(daemon.perfctl, "--comm", "copy"), "saved_once")
    assert (stored.stat().st_ino, stored.stat().st_mtime_ns) == (first.st_ino, first.st_mtime_ns)

    daemon.perfctl("remove", "default")
    wait_for(lambda: not stored.exists(), "the symbols to be collected")
    record(binary)


def test_symbols_that_cannot_be_saved_are_logged_once(daemon, scratch):
    (daemon.store / "symbols").mkdir(exist_ok=True)
    for tree in (".build-id", ".content"):
        (daemon.store / "symbols" / tree).write_text("in the way")
    with recorded_group(daemon) as group:
        for name in ("first", "second"):
            run(*group.prefix, named(scratch / name, name), 0.05)
        wait_for(lambda: daemon.call("Snapshot") and "cannot save the symbols" in daemon.log())
    assert daemon.log().count("cannot save the symbols") == 1
    assert_mostly(perfctl_stacks(daemon.perfctl, "--comm", "second"), "second")


def one_off_binaries(folder, count):
    """Programs with 1 MiB of names each, which cannot be saved in part, and ids that differ."""
    source = folder / "names.s"
    names = (f"f{number}_{'x' * 1000}" for number in range(1000))
    source.write_text("".join(f".type {n},@function\n{n}: ret\n.size {n},1\n" for n in names))
    marker = bytes(range(20))
    flags = [str(source), f"-Wl,-z,noexecstack,--build-id=0x{marker.hex()}"]
    add_mini_debug_info(named(folder / "one-off", "one_off", *flags))
    image = (folder / "one-off").read_bytes()
    for number in range(count):
        path = folder / f"one-off{number}"
        path.write_bytes(image.replace(marker, number.to_bytes(20, "little")))
        path.chmod(0o755)
        yield path


def bytes_in(folder):
    return int(run("du", "-sB1", folder, status=None).stdout.split()[0])


def fill_with_symbols(daemon, binaries):
    """Gives each binary a segment of its own, and deletes it."""
    with recorded_group(daemon, "--rotate-size", "1M") as farm:
        for binary in binaries:
            run(*farm.prefix, binary, 0.03)
            daemon.perfctl("rotate")
            binary.unlink()


def assert_all_are_named(daemon):
    """Returns the names of the programs that have samples."""
    lines = daemon.perfctl("export", "--format", "folded", env=OFFLINE).stdout.splitlines()
    programs = {line.split(";")[0] for line in lines if line.startswith("one-off")}
    assert programs == {line.split(";")[0] for line in lines if ";one_off" in line}
    return programs


def test_symbols_that_samples_need_stay_while_the_store_has_room(new_daemon, scratch):
    daemon = new_daemon().start("[daemon]\nmax-size = 60M\n")
    fill_with_symbols(daemon, one_off_binaries(scratch, 25))
    assert len(assert_all_are_named(daemon)) == 25

    daemon.stop()
    daemon.start("[daemon]\nmax-size = 24M\n")
    wait_for(lambda: bytes_in(daemon.store) <= 21 * MIB, "the store to shrink")
    assert {"one-off22", "one-off23", "one-off24"} <= assert_all_are_named(daemon)


def test_in_a_full_store_the_oldest_samples_go_with_their_symbols(new_daemon, scratch):
    daemon = new_daemon().start("[daemon]\nmax-size = 40M\n")

    def paced(binaries):
        for binary in binaries:
            wait_for(lambda: bytes_in(daemon.store) < 33.5 * MIB, "old symbols to go")
            yield binary

    fill_with_symbols(daemon, paced(one_off_binaries(scratch, 45)))
    programs = assert_all_are_named(daemon)
    assert 15 <= len(programs) < 40
    assert programs == {f"one-off{number}" for number in range(45 - len(programs), 45)}
    assert bytes_in(daemon.store) <= 40 * MIB


@pytest.mark.parametrize("folder", ["sessions/old", "incidents"])
@pytest.mark.parametrize("fault", ["newer", "damaged"])
def test_a_file_that_cannot_be_read_keeps_its_symbols(daemon, scratch, folder, fault):
    binary = named(scratch / "app", "kept")
    stored = by_build_id(daemon.store / "symbols", build_id(binary), "/elf")
    with recorded_group(daemon) as group:
        run(*group.prefix, binary, 0.05)
        wait_until_saved(daemon, "kept")
    (segment,) = daemon.segments()
    (daemon.store / folder).mkdir(exist_ok=True)
    unreadable = daemon.store / folder / segment.name
    data = bytearray(segment.read_bytes())
    if fault == "newer":
        data[VERSION_OFFSET] = data[-8] = 99
    else:
        data[:4096], data[-4096:] = bytes(4096), bytes(4096)
    unreadable.write_bytes(data)
    # The daemon learns of these bytes when it next collects.
    (stored.parent / "ballast").write_bytes(bytes(64 * MIB))
    daemon.perfctl("remove", "default")

    def has_collected():
        counted = daemon.perfctl.json("status")["disk"]["symbol_bytes"]
        return counted >= 64 * MIB or not stored.exists()

    wait_for(has_collected)
    assert stored.exists()


def bundle_of(path, *members):
    with tarfile.open(path.with_suffix(""), "w") as archive:
        for name, kind, contents in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            if kind == tarfile.REGTYPE:
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))
            else:
                member.linkname = contents
                archive.addfile(member)
    run("zstd", "-q", "--rm", path.with_suffix(""))
    return path


@pytest.fixture
def unpacking(perfctl, scratch):
    """The folder in which perfctl unpacks, which it must leave empty."""
    folder = scratch / "unpacking"
    folder.mkdir()
    perfctl.env["TMPDIR"] = folder
    yield folder
    assert not list(folder.iterdir())


@pytest.mark.usefixtures("unpacking")
def test_a_bundle_cannot_write_outside_its_folder(perfctl, scratch):
    outside = scratch / "outside"
    outside.mkdir()
    (outside / "victim").write_text("untouched")
    plain, link = tarfile.REGTYPE, tarfile.SYMTYPE
    bundle = bundle_of(
        scratch / "bad.tar.zst",
        (f"{outside}/absolute", plain, b"x"),
        ("../../outside/relative", plain, b"x"),
        ("b/symbols/../../../outside/nested", plain, b"x"),
        ("b/symbols/.build-id/ab/../../../../../outside/elf", plain, b"x"),
        ("b/symbols/.build-id/ab/cdef", link, str(outside)),
        ("b/symbols/.build-id/ab/cdef/elf", plain, b"x"),
        ("b/perf.data", link, f"{outside}/victim"),
        ("b/perf.data", tarfile.LNKTYPE, f"{outside}/victim"),
        ("b/perf.data", tarfile.FIFOTYPE, ""),
        ("b/perf.data", plain, b"not a recording"),
    )
    perfctl("report", "-i", bundle, status=1)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"victim": "untouched"}


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_an_unpacked_bundle_goes_however_perfctl_ends(unpacking, scratch, end):
    data = small_recording().save(scratch / "in.data").read_bytes()
    bundle = bundle_of(scratch / "b.tar.zst", ("b/perf.data", tarfile.REGTYPE, data))
    # It waits for its second input, with the first unpacked.
    command = [PERFCTL, "report", "-i", bundle, "-i", "-"]
    with running(*command, env={"TMPDIR": unpacking}, stdin=subprocess.PIPE) as process:
        wait_for(lambda: list(unpacking.glob("*/symbols")), "the bundle to be unpacked")
        os.killpg(process.pid, end)
        assert process.wait(60) == -end
    wait_for(lambda: not list(unpacking.iterdir()), "the folder to go")


@pytest.mark.usefixtures("unpacking")
def test_a_cut_or_foreign_archive_is_refused_in_one_line(perfctl, scratch):
    foreign = bundle_of(scratch / "foreign.tar.zst", ("b/README", tarfile.REGTYPE, b"hello"))
    assert "perf.data" in perfctl.error("report", "-i", foreign)
    cut = bundle_of(scratch / "cut.tar.zst", ("b/perf.data", tarfile.REGTYPE, os.urandom(MIB)))
    os.truncate(cut, MIB // 2)
    assert "not a sound bundle at byte" in perfctl.error("report", "-i", cut)


@pytest.mark.usefixtures("unpacking")
def test_a_compression_bomb_is_refused(perfctl, scratch):
    member = tarfile.TarInfo("b/zeros")
    member.size = 1 << 32
    zeros = run("zstd", "-c", stdin_data=bytes(16 * MIB), text=False).stdout
    header = run("zstd", "-c", stdin_data=member.tobuf(), text=False).stdout
    (scratch / "bomb.tar.zst").write_bytes(header + zeros * 256)
    assert "times its size" in perfctl.error("report", "-i", "bomb.tar.zst")
