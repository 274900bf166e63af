"""The Debian package's whole life, in a clean container."""

import re
import shutil

import pytest

from support.needs import need_program
from support.perf import assert_readable
from support.programs import PERFCTL, ROOT, run
from support.workloads import workload

CONFIG = "/etc/perfcomp/perfcompd.conf"
INSTALL = "DEBIAN_FRONTEND=noninteractive apt-get install --yes"


@pytest.fixture(scope="module")
def package(module_scratch):
    """scripts/package fails on any error or warning from lintian."""
    need_program("lintian")
    environment = {"DEB_BUILD_OPTIONS": "nocheck noautodbgsym terse"}
    run(ROOT / "scripts/package", module_scratch, env=environment, timeout=1100)
    (path,) = module_scratch.glob("perfcomp_*.deb")
    return path


def version_of(package):
    return run("dpkg-deb", "--field", package, "Version").stdout.strip()


def make_newer(package, folder):
    """The same files under a higher version."""
    run("dpkg-deb", "--raw-extract", package, folder / "newer")
    control = folder / "newer/DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+1", control.read_text()))
    run("dpkg-deb", "-Znone", "--build", folder / "newer")


def test_the_version_is_the_same_everywhere(package):
    version = version_of(package)

    assert run(PERFCTL, "--version").stdout.split()[-1] == version
    assert re.search(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text())[1] == version


def test_install_record_upgrade_remove_and_purge(clean_container, package):
    guest = clean_container
    shutil.copy(package, guest.share / "first.deb")
    make_newer(package, guest.share)
    busy = guest.put(workload("busy"))

    guest.run(f"{INSTALL} ./first.deb; useradd -m -G perfcomp member")
    guest.run("man -w perfctl perfcompd perfcomp-ship perfcompd.conf")
    guest.run("ls /usr/share/{bash-completion/completions/,zsh/vendor-completions/_}perfctl")
    assert guest.run("systemctl is-enabled perfcomp-ship", status=1).stdout == "disabled\n"
    guest.run(f"systemctl start perfcompd; perfctl start --level 5; {busy} 0.5")
    report = guest.run("cd; perfctl snapshot; perf report", user="member").stdout
    assert "busy_inner" in report

    guest.run(f"echo '# a local change' >>{CONFIG}")
    pid, samples = guest.unit_property("MainPID"), guest.session()["samples"]
    guest.run(f"{INSTALL} ./newer.deb")
    guest.wait_for_new_daemon(pid)
    assert guest.session()["settings"]["level"] == 5
    guest.run(f"grep 'a local change' {CONFIG}; perfctl verify; perfctl snapshot --all")
    assert assert_readable(guest.share / "perf.data") >= samples > 0

    guest.run("apt-get remove --yes perfcomp")
    guest.run("pgrep -x perfcompd", status=1)
    guest.run(f"ls {CONFIG} /var/lib/perfcomp/sessions/default/*.perf.data")
    guest.run("ls /var/lib/perfcomp/sessions/default/*.open", status=2)

    guest.run("apt-get purge --yes perfcomp")
    assert guest.run("find /etc /usr /var -xdev -name '*perfcomp*'").stdout == ""
