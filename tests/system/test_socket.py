"""The Varlink socket: what it promises, and clients that misbehave."""

import contextlib
import json
import random
import re
import resource
import select
import socket
import time
from pathlib import Path

import pytest

from support.control import Client, message, states
from support.daemon import Daemon
from support.needs import need_sampling, optional_path
from support.programs import ROOT, run
from support.waiting import wait_for

OURS, SERVICE = "io.perfcomp.Daemon", "org.varlink.service"
DESCRIPTION = (ROOT / f"daemon/api/{OURS}.varlink").read_text()


@pytest.fixture(scope="module")
def shared(module_scratch):
    """One daemon takes all the abuse, and must be recording, without a break, at the end."""
    need_sampling()
    with Daemon(module_scratch).start("[session default]\nstacks = fp\n") as daemon:
        yield daemon
        assert states(daemon)["default"] == "running"
        assert daemon.perfctl.json("list")["gaps"] == []


def fields(declaration):
    return dict(re.findall(r"(\w+): (\([^)]*\)|[^,\s)]+)", declaration))


def assert_conforms(value, kind):
    """Judges a value by a type of the interface description."""
    if kind.startswith("?"):
        if value is not None:
            assert_conforms(value, kind[1:])
    elif kind.startswith("["):
        container, item = kind.split("]", 1)
        for element in value.values() if container == "[string" else value:
            assert_conforms(element, item)
    elif kind in ("int", "bool", "string"):
        assert type(value) is {"int": int, "bool": bool, "string": str}[kind], (value, kind)
    elif not kind.startswith("("):
        assert_conforms(value, re.search(rf"^type {kind} (\(.*?\))$", DESCRIPTION, re.M | re.S)[1])
    elif ":" not in kind:
        assert value in re.findall(r"\w+", kind)
    else:
        assert set(value) <= set(fields(kind))
        for name, member in fields(kind).items():
            assert_conforms(value.get(name), member)


def test_every_method_answers_as_the_interface_describes(daemon):
    info = daemon.call(f"{SERVICE}.GetInfo")["parameters"]
    served = daemon.call(f"{SERVICE}.GetInterfaceDescription", interface=OURS)["parameters"]
    assert set(info["interfaces"]) == {OURS, SERVICE}
    assert served["description"] == DESCRIPTION
    pattern = r"^method (\w+)(\(.*?\))\s+-> (\(.*?\))$"
    methods = {name: rest for name, *rest in re.findall(pattern, DESCRIPTION, re.M | re.S)}
    order = ["Start", "Rotate", "Status", "Snapshot", "Trigger", "Reload", "Stop", "Remove"]
    assert set(methods) == set(order)

    for method in order:
        takes, returns = methods[method]
        reply = daemon.call(method, **dict.fromkeys(fields(takes)))
        assert "error" not in reply, reply
        assert_conforms(reply["parameters"], returns)


def test_the_interface_lists_every_setting(perfctl):
    settings = perfctl("start", "--help").stdout.split("Settings:")[1].split("Options:")[0]
    flags = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", settings, re.M)) - {"call-graph"}

    declared = fields(re.search(r"^type Settings (\(.*?\))$", DESCRIPTION, re.M | re.S)[1])

    assert {name.removesuffix("_us").replace("_", "-") for name in declared} == flags


def test_varlinkctl_drives_the_daemon(shared):
    varlinkctl = optional_path("PERFCOMP_VARLINKCTL")

    assert "method Snapshot(" in run(varlinkctl, "introspect", shared.socket, OURS).stdout
    status = run(varlinkctl, "call", shared.socket, f"{OURS}.Status", '{"name":"default"}')
    assert json.loads(status.stdout)["sessions"][0]["state"] == "running"


@pytest.mark.parametrize(
    ("method", "parameters", "error"),
    [
        ("Explode", {}, f"{SERVICE}.MethodNotFound"),
        ("io.other.Status", {}, f"{SERVICE}.InterfaceNotFound"),
        (f"{SERVICE}.GetInterfaceDescription", {"interface": "x"}, f"{SERVICE}.InterfaceNotFound"),
        (f"{SERVICE}.GetInterfaceDescription", {}, f"{SERVICE}.InvalidParameter"),
        ("Stop", {"session": "other"}, f"{SERVICE}.InvalidParameter"),
        ("Stop", {"name": 7}, f"{SERVICE}.InvalidParameter"),
        ("Stop", {"name": "default\0x"}, f"{SERVICE}.InvalidParameter"),
        ("Remove", {"name": "../.."}, f"{OURS}.InvalidSettings"),
        ("Start", {"name": "a", "settings": {"level": 23}}, f"{OURS}.InvalidSettings"),
        ("Start", {"name": "a", "settings": {"cgroup": "../x"}}, f"{OURS}.InvalidSettings"),
        ("Start", {"settings": {"level": 9}}, f"{OURS}.Conflict"),
        ("Snapshot", {"since_us": 2, "until_us": 1}, f"{OURS}.InvalidSettings"),
        ("Snapshot", {"name": "other"}, f"{OURS}.NoSuchSession"),
    ],
)
def test_a_wrong_call_gets_its_error_and_the_connection_goes_on(shared, method, parameters, error):
    with Client(shared) as client:
        assert client.call(method, **parameters)["error"] == error
        assert "error" not in client.call("Status")


def test_calls_are_answered_in_order_even_after_the_client_closes_its_side(shared):
    silent = message("Explode", {"oneway": True}) + message("Status", {"oneway": True})

    with Client(shared) as client:
        client.sendall(message("Snapshot") + silent + message("Status", {"more": True}))
        client.shutdown(socket.SHUT_WR)

        assert "cut_us" in client.reply()["parameters"]
        assert "sessions" in client.reply()["parameters"]
        assert client.reply() is None


def test_a_oneway_call_is_carried_out_after_its_client_has_gone(shared):
    with shared.frozen(), Client(shared) as client:
        for level in (1, 2):
            settings = {"level": level, "stacks": "none"}
            client.sendall(
                message("Start", {"oneway": True}, name="brief", settings=settings, replace=True)
            )

    wait_for(
        lambda: "brief" in states(shared) and shared.session("brief")["settings"]["level"] == 2
    )
    shared.perfctl("stop", "brief")


def test_snapshot_lists_what_is_on_disk_up_to_the_call(shared):
    shared.perfctl("rotate")
    asked_us = time.time_ns() // 1000

    reply = shared.call("Snapshot")["parameters"]

    *sealed, last = reply["segments"]
    assert [segment["path"] for segment in sealed] == list(map(str, shared.segments()))
    assert all(Path(s["path"]).stat().st_size == s["length"] for s in sealed)
    assert last["state"] == "open"
    assert asked_us <= reply["cut_us"] <= last["end_us"] + 1000
    recent = shared.call("Snapshot", since_us=asked_us + 1)["parameters"]["segments"]
    assert [segment["path"] for segment in recent] == [last["path"]]
    assert shared.call("Snapshot", since_us=-(2**63), until_us=5)["parameters"]["segments"] == []


def test_segments_do_not_expire_while_the_connection_lasts(daemon):
    daemon.perfctl("start", "--stacks", "none", "--keep-time", "1s", "--flush-interval", "100ms")

    with Client(daemon) as client:
        client.call("Snapshot")
        daemon.perfctl("rotate")
        first = daemon.segments()[0]
        time.sleep(1.3)
        daemon.perfctl("rotate")
        assert first.exists()

    wait_for(lambda: daemon.call("Rotate") and not first.exists(), "the segment to expire")


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        b"[]",
        b"null",
        b"{}",
        b'{"method":7}',
        b'{"method":"io.perfcomp.Daemon.Stop"} trailing',
        b'{"method":"io.perfcomp.Daemon.Stop","parameters":"other"}',
        b'{"method":"io.perfcomp.Daemon.Stop","paramters":{"name":"other"}}',
        b'{"method":"\xff\xfe"}',
        b'{"method":"a.B","parameters":' + b'{"a":' * 16 + b"1" + b"}" * 17,
        b"[" * 60_000,
        random.Random(1).randbytes(4096),
    ],
    ids=lambda text: repr(text[:40]),
)
def test_garbage_is_refused_and_the_connection_closed(shared, text):
    with Client(shared) as client:
        client.sendall(text + b"\0")

        assert client.reply()["error"] == f"{OURS}.BadMessage"
        assert client.reply() is None


def test_a_call_may_have_64_kib_and_no_more(shared):
    def padded(size):
        return message("Status").rjust(size)

    with Client(shared) as client:
        client.sendall(padded(65536))
        assert "sessions" in client.reply()["parameters"]
    for text in (padded(65537), b" " * 10_000_000):
        with Client(shared) as client:
            with contextlib.suppress(ConnectionError):
                client.sendall(text)
            refusal = client.reply()
            assert refusal["error"] == f"{OURS}.LimitReached"
            assert "65536 bytes" in refusal["parameters"]["message"]


def test_slow_deaf_and_vanishing_clients_delay_nobody(shared):
    with Client(shared) as half, Client(shared) as deaf:
        half.sendall(message("Status")[:20])
        deaf.setblocking(False)
        sent = 0
        while select.select([], [deaf], [], 0.2)[1]:
            sent += deaf.send(message("Status") * 100)
            assert sent < 10_000_000, "the daemon goes on reading from a client that does not read"
        for method in ("Status", "Snapshot", "Rotate") * 10:
            with Client(shared) as vanishing:
                vanishing.sendall(message(method))

        shared.perfctl("status", "--check")

        half.sendall(message("Status")[20:])
        assert "sessions" in half.reply()["parameters"]


def test_idle_connections_make_way_and_busy_ones_are_limited(daemon):
    daemon.perfctl("start", "--stacks", "none")
    daemon.perfctl("stop")
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(Client(daemon)) for _ in range(140)]
        daemon.perfctl("status")
        assert "128 connections" in idle[0].reply()["parameters"]["message"]
        assert "error" not in idle[-1].call("Status")

        for _ in range(128):
            assert "error" not in stack.enter_context(Client(daemon)).call("Snapshot")
        assert "limit of 128 connections" in daemon.perfctl.error("status")

    wait_for(lambda: daemon.perfctl("status", status=None).returncode == 0)


def test_a_client_that_stops_waiting_frees_its_connection(daemon):
    def sockets():
        return Path("/proc/net/unix").read_text().count(str(daemon.socket))

    with Client(daemon) as client:
        client.sendall(message("Start", settings={"stacks": "none", "duration": "1h"}, wait=True))
        wait_for(lambda: states(daemon) == {"default": "running"})

    wait_for(lambda: sockets() == 1, "only the listening socket to be left")
    assert states(daemon) == {"default": "running"}


def test_running_out_of_descriptors_only_delays_clients(daemon):
    def cpu_ticks():
        stat = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/stat").read_text()
        return sum(map(int, stat.split()[13:15]))

    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with Client(daemon) as client:
        client.sendall(message("Status"))
        before = cpu_ticks()
        assert not select.select([client], [], [], 0.5)[0]
        assert cpu_ticks() - before < 10

        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
        assert "sessions" in client.reply()["parameters"]


def test_odd_text_stays_text_in_json_the_log_and_the_terminal(new_daemon, scratch):
    odd = 'a"\n\x1b[2J\udcff'
    daemon = new_daemon(store=scratch / odd).start()

    assert daemon.perfctl.json("status")["store"] == f'{scratch}/a"\n\x1b[2J\\xff'
    for text in (
        daemon.log(),
        daemon.perfctl("status").stdout,
        daemon.perfctl("doctor", status=None).stdout,
    ):
        assert r'/a"\x0a\x1b[2J\xff' in text
        assert "\x1b" not in text
