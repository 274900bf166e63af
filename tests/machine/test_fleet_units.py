"""The shipper's, the metrics' and the trigger's units, under real systemd."""

import shutil

import pytest

from support.programs import ROOT
from support.receivers import ACCESS_KEY, SECRET_KEY
from support.workloads import workload

# The stand-ins, on the guest's own loopback.
SERVERS = """
import pathlib, time
from support.receivers import S3, Pyroscope
s3, pyroscope = S3().listen(), Pyroscope().listen()
pathlib.Path("/etc/perfcomp/ship.conf").write_text(
    f"[ship]\\ninterval=100ms\\n[s3]\\nendpoint={s3.url}\\nbucket=profiles\\n"
    f"[pyroscope]\\nurl={pyroscope.url}\\n")
while True:
    names = {name for push in list(pyroscope.pushes) for name in push.functions}
    pathlib.Path("/run/arrived").write_text("\\n".join([*s3.keys(""), *names]))
    time.sleep(0.1)
"""


@pytest.fixture
def host(container):
    container.run("mkdir -p /etc/perfcomp; systemctl start perfcompd; perfctl start")
    return container


def test_the_shipper_works_inside_its_sandbox(host):
    shutil.copytree(ROOT / "tests/support", host.share / "support")
    (host.share / "servers.py").write_text(SERVERS)
    host.run("systemd-run python3 -B /mnt/servers.py")
    host.wait_until("test -e /run/arrived", timeout=60)

    host.run("systemctl start perfcomp-ship")
    host.wait_until("systemctl is-failed perfcomp-ship")
    assert "aws-access-key-id" in host.journal("perfcomp-ship")

    host.run(f"""
        install -d -m 700 /etc/credstore
        echo {ACCESS_KEY} >/etc/credstore/aws-access-key-id
        echo {SECRET_KEY} >/etc/credstore/aws-secret-access-key
        systemctl start perfcomp-ship
        {host.put(workload("busy"))} 0.5
        perfctl rotate
    """)
    for wanted in ("^symbols/", "^segments/", "^tables/", "^busy_inner$"):
        host.wait_until(f"grep -q '{wanted}' /run/arrived")

    pid = int(host.run("systemctl show --value -p MainPID perfcomp-ship").stdout)
    status = host.run(f"cat /proc/{pid}/status").stdout
    assert "CapBnd:\t0000000000000000" in status and "Uid:\t0\t" not in status
    host.run(f"! grep -qF {SECRET_KEY} /proc/{pid}/environ /proc/{pid}/cmdline")
    host.run("systemd-analyze security --threshold=25 perfcomp-ship")

    host.run("useradd --groups perfcomp reader")
    assert "shipping to s3" in host.run("perfctl status", user="reader").stdout
    host.run("systemctl stop perfcomp-ship; ! systemctl is-failed perfcomp-ship")


def test_the_timer_writes_for_node_exporter(host):
    folder = "/var/lib/prometheus/node-exporter"
    host.run(f"install -d -o nobody {folder}; systemctl start perfcomp-metrics.timer")
    host.wait_until(f"test -e {folder}/perfcomp.prom")
    text = host.run(f"cat {folder}/perfcomp.prom", user="nobody").stdout
    assert "perfcomp_up 1\n" in text and 'perfcomp_session_running{session="default"} 1\n' in text
    host.run("systemctl stop perfcompd; systemctl restart perfcomp-metrics")
    assert "perfcomp_up 0\n" in host.run(f"cat {folder}/*").stdout


def test_a_failing_unit_saves_an_incident(host):
    host.run("""
        printf '[trigger default]\\non = manual\\nafter = 0\\n' >>/etc/perfcomp/perfcompd.conf
        perfctl reload
        printf '[Unit]\\nOnFailure=perfcomp-trigger@%%n.service\\n[Service]\\nExecStart=false\\n' \
            >/etc/systemd/system/my-shop.service
        systemctl start my-shop
    """)
    host.wait_until("ls /var/lib/perfcomp/incidents/*.perf.data")
    (incident,) = host.json("perfctl list --json")["incidents"]
    assert incident["reason"] == "my-shop.service failed"
