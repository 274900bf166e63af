"""perfctl metrics. promtool's verdict is in tests/machine."""

import contextlib
import http.client
import socket
import subprocess
from pathlib import Path

import pytest

from support.needs import need_namespaces
from support.programs import NOBODY, PERFCTL
from support.shipper import named_host, record
from support.workloads import workload


def parse(text):
    """Maps each series, as it is written, to its value. It checks what promtool lets pass."""
    series, described = {}, []
    assert text.endswith("\n")
    for line in text.split("\n")[:-1]:
        if line.startswith("# TYPE "):
            described.append(line.split()[2])
        elif not line.startswith("# HELP "):
            name, _, value = line.rpartition(" ")
            assert name not in series and name.split("{")[0] == described[-1]
            series[name] = float(value)
    assert len(described) == len(set(described))
    return series


def test_metrics_agree_with_status_and_outlast_the_daemon(new_daemon):
    need_namespaces()
    daemon = new_daemon().start('[labels]\nmy.env = a"b\\c\n', prefix=named_host("a\n\x1b\udcff"))
    record(daemon, {"web.service": workload("busy")}, segments=1)
    daemon.perfctl("start", "other", "--pid", daemon.pid)
    up, session = parse(daemon.perfctl("metrics").stdout), daemon.session()
    assert up["perfcomp_up"] == 1 and session["samples"] > 50
    assert up['perfcomp_session_running{session="other"}'] == 1
    assert up['perfcomp_session_running{session="default"}'] == 0
    assert up['perfcomp_lost_samples_total{session="other",cause="ring-overflow"}'] >= 0
    assert up["perfcomp_cpu_seconds_total"] > 0 and up["perfcomp_memory_bytes"] > 2**20
    for metric, field in {
        "samples_total": "samples",
        "transferred_bytes_total": "bytes_transferred",
        "compressed_bytes_total": "bytes_compressed",
        "whole_stacks_total": "stacks_whole",
        "stored_bytes": "bytes_stored",
    }.items():
        assert up[f'perfcomp_{metric}{{session="default"}}'] == session[field] > 0
    (info,) = (name for name in up if name.startswith("perfcomp_info"))
    assert r'label_my_env="a\"b\\c"' in info and r'host="a\n\\x1b\\xff"' in info

    daemon.stop()
    daemon.perfctl("metrics", "-o", "perfcomp.prom", umask=0o077)
    path = daemon.folder / "perfcomp.prom"
    down = parse(path.read_text())
    assert path.stat().st_mode & 0o777 == 0o644
    assert down["perfcomp_up"] == down['perfcomp_session_running{session="other"}'] == 0
    assert info in down and down["perfcomp_store_bytes"] > session["bytes_stored"]
    assert down['perfcomp_stored_bytes{session="default"}'] == session["bytes_stored"]
    history, synced = (
        f'perfcomp_{name}{{session="default"}}'
        for name in ("history_seconds", "last_sync_timestamp_seconds")
    )
    assert 0 < up[history] < down[history] < 600
    assert down[synced] == pytest.approx(up[synced], abs=30)


def test_metrics_without_a_daemon_or_a_store(perfctl):
    assert parse(perfctl("metrics").stdout)["perfcomp_up"] == 0
    assert "cannot write" in perfctl.error("metrics", "-o", "missing/perfcomp.prom")


def test_a_stranger_is_not_told_that_the_daemon_is_down(daemon):
    assert "group" in daemon.perfctl.error("metrics", user=NOBODY)
    assert "group" in daemon.perfctl.error("metrics", "--listen", 0, user=NOBODY)


def test_metrics_are_served_to_a_scraper(new_daemon, spawn):
    node = "node-" + ".".join(["a" * 60] * 4)
    daemon = new_daemon().start(env={"PERFCOMP_HOSTNAME": node})
    record(daemon, {"web.service": workload("busy")}, segments=1)
    options = {"env": daemon.perfctl.env, "stderr": subprocess.PIPE, "text": True}
    server = spawn(PERFCTL, "metrics", "--listen", "127.0.0.1:0", **options)
    port = int(server.stderr.readline().split()[-1])
    scraper = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def get(path):
        scraper.request("GET", path, headers={"Host": "a-name-in.example.com"})
        response = scraper.getresponse()
        return response.status, response.headers["Content-Type"], response.read().decode()

    status, kind, text = get("/metrics")
    assert (status, kind) == (200, "text/plain; version=0.0.4; charset=utf-8")
    assert parse(text)['perfcomp_samples_total{session="default"}'] == daemon.session()["samples"]
    assert f'host="{node}"' in text and parse(text)["perfcomp_up"] == 1
    assert get("/")[0] == 404
    daemon.stop()
    assert parse(get("/metrics")[2])["perfcomp_up"] == 0
    assert "in use" in daemon.perfctl.error("metrics", "--listen", port)
    assert "give one" in daemon.perfctl.error("metrics", "--listen", 0, "-o", "file", status=2)
    scraper.close()
    server.terminate()
    assert server.wait(60) == 0


def test_requests_are_read_no_faster_than_they_are_answered(daemon, spawn):
    options = {"env": daemon.perfctl.env, "stderr": subprocess.PIPE, "text": True}
    server = spawn(PERFCTL, "metrics", "--listen", "127.0.0.1:0", **options)
    port = int(server.stderr.readline().split()[-1])

    def read_minus_written():
        words = Path(f"/proc/{server.pid}/io").read_text().split()
        return int(words[words.index("rchar:") + 1]) - int(words[words.index("wchar:") + 1])

    before = read_minus_written()
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.settimeout(1)
        with contextlib.suppress(TimeoutError):
            client.sendall(b"GET /none HTTP/1.1\r\n\r\n" * 2**20)
        client.settimeout(60)
        assert client.makefile("rb").readline().startswith(b"HTTP/1.1 404")
        # Each reply is longer than its request.
        assert read_minus_written() - before < 2**18
