"""Building and installing from source, as a user or a distribution would."""

import re
import shutil
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.needs import need_sampling
from support.programs import BUILD, ROOT, Perfctl, run
from support.workloads import workload


def pkg_config_without(folder, library):
    """Returns the environment in which meson does not find that library."""
    wrapper = folder / "pkg-config"
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in *{library}*) exit 1 ;; esac\nexec pkgconf "$@"\n')
    wrapper.chmod(0o755)
    return {"PKG_CONFIG": wrapper, "CMAKE": "/bin/false"}


def path_without(folder, program):
    """Returns the environment in which all of /usr/bin is found, but for that program."""
    (folder / "bin").mkdir()
    for path in Path("/usr/bin").iterdir():
        if not path.name.startswith(program):
            (folder / "bin" / path.name).symlink_to(path)
    return {"PATH": folder / "bin"}


@pytest.fixture(scope="module")
def source(module_scratch):
    """The unpacked `meson dist` archive of a fresh clone."""
    clone = module_scratch / "clone"
    run("git", "clone", "--quiet", ROOT, clone)
    run("meson", "setup", "build", cwd=clone)
    run("meson", "dist", "-C", "build", "--no-tests", "--formats", "gztar", cwd=clone)
    (archive,) = (clone / "build/meson-dist").glob("*.tar.gz")
    run("tar", "-xf", archive, "-C", module_scratch)
    shutil.rmtree(clone)
    (folder,) = module_scratch.glob("perfcomp-*")
    return folder


def install(source, prefix, *options, env=None):
    """Leaves nothing of the build behind, so that the programs cannot depend on it."""
    build = prefix.with_name("build")
    run(
        "meson",
        "setup",
        build,
        source,
        f"--prefix={prefix}",
        "-Dbuildtype=plain",
        *options,
        env=env,
    )
    run("meson", "install", "-C", build, timeout=900)
    log = (build / "meson-logs/install-log.txt").read_text().splitlines()
    shutil.rmtree(build)
    assert [line for line in log if not line.startswith(("#", str(prefix)))] == []


def test_it_installs_under_any_prefix_without_test_dependencies(source, scratch):
    need_sampling()
    prefix = scratch / "prefix"

    install(source, prefix, env=pkg_config_without(scratch, "cmocka"))

    (unit,) = prefix.rglob("perfcompd.service")
    assert f"ExecStart={prefix}/sbin/perfcompd" in unit.read_text()
    assert (prefix / "lib/sysusers.d/perfcomp.conf").exists()
    run(prefix / "sbin/perfcompd", "--check-config")
    refusal = run(prefix / "bin/perfcomp-ship", "--check-config", status=2).stderr
    assert f"{prefix}/etc/perfcomp/ship.conf names no destination" in refusal
    with Daemon(scratch / "daemon", program=prefix / "sbin/perfcompd").start() as daemon:
        daemon.perfctl("start")
        run(workload("busy"), 0.5)
        report = run(prefix / "bin/perfctl", "report", "--comm", "busy", env=daemon.perfctl.env)
    assert "busy_outer" in report.stdout


def test_the_optional_parts_can_be_left_out(source, scratch):
    need_sampling()
    prefix = scratch / "prefix"
    options = "-Dship=disabled", "-Ddebuginfod=disabled", "-Dman=disabled"

    install(source, prefix, *options, env=path_without(scratch, "clang"))

    assert [p for p in prefix.rglob("perfcomp-ship*") if "completions" not in p.parts] == []
    for program in ("bin/perfctl", "sbin/perfcompd"):
        run(prefix / program, "--version")
        assert not re.search(rb"lib(curl|debuginfod)\.so", (prefix / program).read_bytes())
    with Daemon(scratch / "daemon", program=prefix / "sbin/perfcompd").start() as daemon:
        daemon.perfctl("start")
        run(workload("busy"), 0.2)
        assert "busy_outer" in daemon.perfctl("report", "--comm", "busy").stdout
        for command in ("status", "doctor"):
            assert "install clang, and build again" in daemon.perfctl(command).stdout


def test_a_missing_libzstd_stops_the_setup(source, scratch):
    environment = pkg_config_without(scratch, "libzstd")

    result = run("meson", "setup", scratch / "build", source, env=environment, status=1)

    assert re.search(r"ERROR.*libzstd .* or later is needed: install libzstd-dev", result.stdout)


@pytest.mark.parametrize(("version", "status"), [("1.3.8", 1), ("1.9.9", 0)])
def test_another_libzstd_is_taken_unless_too_old(source, scratch, version, status):
    (scratch / "libzstd.pc").write_text(f"Name: zstd\nDescription: -\nVersion: {version}\n")
    option = f"-Dpkg_config_path={scratch}"

    output = run("meson", "setup", scratch / "build", source, option, status=status).stdout

    assert ("or later is needed" if status else f"libzstd found: YES {version}") in output


def test_the_demo_explains_its_incidents(scratch):
    need_sampling()
    environment = {"TMPDIR": scratch, "PERFCOMP_BUILD": BUILD}

    output = run(ROOT / "scripts/demo", env=environment, timeout=900).stdout

    findings = " ".join(output.split())
    assert "used more CPU in validate_address" in findings
    assert "waited for a lock in write_ledger" in findings
    assert "0.0% of frames unnamed" in output
    (folder,) = scratch.glob("perfcomp-demo.*")
    assert (folder / "flame.html").exists()
    perfctl = Perfctl(folder, folder / "control.sock", folder / "store")
    rows = perfctl.json("report", "--comm", "python3", "--limit", 1000)["rows"]
    assert "_PyEval_EvalFrameDefault" in [row["name"] for row in rows]
    assert not (folder / "control.sock").exists()
