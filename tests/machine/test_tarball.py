"""The tarball, in a root that has no library of its own, and installed by the manual's commands."""

import json
import shutil

import pytest

from machine.rigs.guest import prepared
from support.manual import as_root, recipes
from support.needs import need_namespaces, need_sampling
from support.perf import assert_readable
from support.programs import BUILD, ROOT, run
from support.receivers import S3, make_certificate
from support.shipper import KEYS
from support.workloads import workload

BUILDING, INSTALLING = recipes("install.md", "On other distributions")
# The root has the authorities where Red Hat's systems keep them.
SESSION = """
    mount -t proc proc /proc; mount -t sysfs -o ro sys /sys
    mkdir '/an odd:place'; tar -xzf /perfcomp.tar.gz -C /; mv /perfcomp-*/* '/an odd:place'
    ln -s '/an odd:place/bin/'* /bin
    perfcompd & daemon=$!
    until perfctl status >/dev/null 2>&1; do kill -0 $daemon; sleep 0.1; done
    perfctl start >&2; /busy 1; perfctl snapshot -o /perf.data >&2
    cat /proc/$daemon/comm >/name
    kill $daemon; wait $daemon
    perfcomp-ship --once >&2
    perfctl report --all --comm busy --json
"""


@pytest.fixture(scope="module", params=["tested", pytest.param("release", marks=pytest.mark.slow)])
def tarball(request):
    build = BUILD if request.param == "tested" else None
    run("bash", "-ec", BUILDING, cwd=ROOT, env={"PERFCOMP_BUILD": build}, timeout=600)
    return max((ROOT / "build-package").glob("*.tar.gz"), key=lambda path: path.stat().st_mtime)


def test_it_records_and_ships_in_a_bare_root(tarball, scratch):
    need_sampling()
    need_namespaces()
    root, certificate = scratch / "root", make_certificate(scratch)
    for folder in (
        "bin",
        "dev",
        "etc/perfcomp",
        "etc/pki/tls/certs",
        "proc",
        "sys",
        "tmp",
        "var/tmp",
    ):
        (root / folder).mkdir(parents=True)
    shutil.copy(prepared("busybox-static") / "bin/busybox", root / "bin")
    shutil.copy(workload("busy", "-static"), root)
    shutil.copy(tarball, root / "perfcomp.tar.gz")
    shutil.copy(certificate, root / "etc/pki/tls/certs/ca-bundle.crt")
    run("mknod", "-m", "666", root / "dev/null", "c", 1, 3)
    run("chroot", root, "/bin/busybox", "--install", "-s", "/bin")

    with S3(certificate).listen() as s3:
        (root / "etc/perfcomp/ship.conf").write_text(f"[s3]\nendpoint={s3.url}\nbucket=profiles\n")
        inside = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "chroot", root]
        env = KEYS | {"SSL_CERT_FILE": None, "TMPDIR": None, "no_proxy": "*"}
        result = run(*inside, "/bin/sh", "-ec", SESSION, env=env)

    report = json.loads(result.stdout)
    totals = {row["name"]: row["total"] for row in report["rows"]}
    assert totals["busy_outer"] > 0.9 * report["samples"] > 50
    # The binaries are not at their paths here, and perf 6.3 crashes on libc's debug file alone.
    symbols = root / "var/lib/perfcomp/symbols"
    assert assert_readable(root / "perf.data", symbols=symbols) >= report["samples"]
    assert s3.keys("segments/") and s3.keys("tables/")
    assert (root / "name").read_text() == "perfcompd\n"
    assert "libc6 glibc " in (root / "an odd:place/LIBRARIES").read_text()


def test_install_record_upgrade_and_remove(tarball, clean_container):
    guest, top = clean_container, "/opt/" + tarball.name.split("-linux")[0]
    shutil.copy(tarball, guest.share)
    busy = guest.put(workload("busy"))

    guest.run(f"tar -C /tmp -xf {tarball.name}; tar -C /srv -xf {tarball.name}; chmod 777 /srv")
    assert "cannot see" in guest.run("/tmp/perfcomp-*/install", status=1).stderr
    assert "/srv/ must belong to root" in guest.run("/srv/perfcomp-*/install", status=1).stderr
    guest.run("chmod 755 /srv; ! command -v perfctl")

    guest.run(as_root(INSTALLING))
    guest.run(f"useradd -m -G perfcomp member; {busy} 0.5; man -w perfctl perfcompd.conf")
    assert "busy_inner" in guest.run("cd; perfctl snapshot; perf report", user="member").stdout
    pid = guest.unit_property("MainPID")
    code = guest.run(
        f"awk '$2 ~ /x/ && $6 ~ /^\\// {{ print $6 }}' /proc/{pid}/maps"
    ).stdout.split()
    assert [path for path in code if not path.startswith(top)] == [] != code
    guest.run("mkdir -p /var/lib/prometheus/node-exporter; systemctl start perfcomp-metrics")
    guest.run("grep 'perfcomp_up 1' /var/lib/prometheus/node-exporter/perfcomp.prom")
    guest.run("systemctl start perfcomp-ship")
    guest.wait_until("journalctl -u perfcomp-ship | grep 'ship.conf names no destination'")

    guest.run("printf '[daemon]\\nmax-sise = 1G\\n' >/etc/perfcomp/perfcompd.conf")
    assert "nothing was changed" in guest.run("/srv/perfcomp-*/install", status=1).stderr
    guest.run("sed -i s/sise/size/ /etc/perfcomp/perfcompd.conf; /srv/perfcomp-*/install")
    guest.wait_for_new_daemon(pid)
    assert "is not what is installed" in guest.run(f"{top}/install --remove", status=1).stderr
    guest.run(f"rm -r {top}; grep max-size /etc/perfcomp/perfcompd.conf")
    assert "busy_inner" in guest.run("perfctl report --all --comm busy").stdout

    guest.run("/srv/perfcomp-*/install --remove; ls /var/lib/perfcomp/sessions/default/*.perf.data")
    guest.run("pgrep -x perfcompd", status=1)
    assert guest.run("find /usr/local /etc/systemd -name '*perfc*'").stdout == ""
