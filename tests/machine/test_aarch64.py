"""Cross-compiles for aarch64 against Debian's arm64 libraries, and runs the result in qemu-user."""

import pytest

from machine.rigs.guest import prepared
from support.needs import need_program, need_root
from support.programs import ROOT, run

CROSS_FILE = """
[binaries]
c = ['clang', '--target=aarch64-linux-gnu', '--sysroot={root}']
c_ld = 'lld'
ar = 'ar'
strip = 'true'
pkgconfig = 'pkgconf'
exe_wrapper = ['qemu-aarch64', '-L', '{root}']

[properties]
sys_root = '{root}'
pkg_config_libdir = ['{root}/usr/lib/aarch64-linux-gnu/pkgconfig', '{root}/usr/share/pkgconfig']

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
"""


@pytest.fixture(scope="module")
def build(module_scratch):
    need_root()
    need_program("qemu-aarch64")
    cross_file, folder = module_scratch / "aarch64.ini", module_scratch / "build"
    cross_file.write_text(CROSS_FILE.format(root=prepared("arm64")))
    features = [f"-D{name}=enabled" for name in ("tests", "ship", "debuginfod")]
    options = ["--cross-file", cross_file, "-Dwerror=true", "-Ddebug=false", "-Doptimization=1"]
    run("meson", "setup", folder, ROOT, *options, *features)
    run("ninja", "-C", folder, timeout=900)
    return folder


def emulated(program, *args, **options):
    return run("qemu-aarch64", "-L", prepared("arm64"), program, *args, **options)


def test_the_unit_tests_pass(build):
    run("meson", "test", "-C", build, "--no-rebuild", "--print-errorlogs", timeout=900)


def test_the_programs_are_for_aarch64_and_run(build):
    for program in ("daemon/perfcompd", "client/perfctl", "shipper/perfcomp-ship"):
        assert "AArch64" in run("readelf", "--file-header", build / program).stdout
        assert emulated(build / program, "--version").stdout.startswith("perfc")


def test_start_says_that_unwinding_uses_frame_pointers(build, daemon):
    """qemu-user has no perf events, so the daemon is the host's."""

    def start(*args):
        return emulated(build / "client/perfctl", "start", *args, env=daemon.perfctl.env).stderr

    assert "--stacks unwind uses frame pointers" in start("named", "--stacks", "unwind")
    assert "--stacks unwind uses frame pointers" in start()
    assert "frame pointers" not in start("plain", "--stacks", "fp")
    assert "frame pointers" not in daemon.perfctl("start").stderr
