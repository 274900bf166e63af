"""The symbol store stays bounded, and bundles from strangers do no harm."""

import io
import os
import signal
import subprocess
import tarfile

import pytest

from support.perfdata import small_recording
from support.programs import PERFCTL, run, running
from support.symbols import (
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
    """Programs with 1 MiB of names each, and build ids that differ."""
    source = folder / "names.s"
    names = (f"f{number}_{'x' * 1000}" for number in range(1000))
    source.write_text("".join(f".type {n},@function\n{n}: ret\n.size {n},1\n" for n in names))
    marker = bytes(range(20))
    flags = [str(source), f"-Wl,-z,noexecstack,--build-id=0x{marker.hex()}"]
    image = named(folder / "one-off", "one_off", *flags).read_bytes()
    for number in range(count):
        path = folder / f"one-off{number}"
        path.write_bytes(image.replace(marker, number.to_bytes(20, "little")))
        path.chmod(0o755)
        yield path


def test_one_off_binaries_do_not_push_the_samples_out(new_daemon, scratch):
    first, *others = one_off_binaries(scratch, 50)
    daemon = new_daemon().start("[daemon]\nmax-size = 40M\n")
    with recorded_group(daemon) as farm:
        run(*farm.prefix, first, 0.05)
        wait_until_saved(daemon, "one_off")
        daemon.perfctl("rotate")
        (oldest,) = daemon.segments()
        for binary in others:
            run(*farm.prefix, binary, 0.01)
    daemon.stop()
    assert oldest.exists()
    files = [path for path in (daemon.store / "symbols").rglob("*") if path.is_file()]
    assert 2 * MIB < sum(path.stat().st_size for path in files) <= 10 * MIB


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
