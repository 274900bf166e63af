"""perfcomp-ship and a strict stand-in for Pyroscope. Go's pprof judges what it is sent."""

import base64
import email.utils
import shutil
import time

import pytest

from support.daemon import Daemon
from support.exports import pprof_counts
from support.needs import need_sampling
from support.receivers import (
    HANG,
    S3,
    Otlp,
    Pyroscope,
    Reply,
    connect_error,
    make_certificate,
    parse_pushes,
)
from support.shipper import Shipper, record, record_containers, report
from support.waiting import wait_for
from support.workloads import workload

CONTAINER = "0123456789ab" + "c" * 52
LABELS = "".join(f"zone.{number} = é{number}\n" for number in range(28))


@pytest.fixture(scope="module")
def store(module_scratch):
    need_sampling()
    jobs = {"web.service": workload("busy"), f"docker-{CONTAINER}.scope": workload("wander")}
    with Daemon(module_scratch).start(f"[labels]\nenv = prod\n{LABELS}") as daemon:
        record(daemon, jobs, segments=2, seconds=0.2)
    return daemon.store


@pytest.fixture
def total(store):
    return report(store / "sessions")["samples"]


@pytest.fixture
def server():
    with Pyroscope() as receiver:
        yield receiver.listen()


def test_each_unit_and_container_is_a_service(store, total, server, perfctl, scratch):
    shipper = Shipper(scratch, store, server.config())
    assert shipper.once() == []
    assert server.samples() == total
    for service, filters, function in [
        ("web", ["--unit", "web"], "busy_inner"),
        (CONTAINER[:12], ["--container", CONTAINER], "wander_leaf"),
    ]:
        pushes = [push for push in server.pushes if push.labels["service_name"] == service]
        assert sum(p.samples for p in pushes) == report(store / "sessions", *filters)["samples"]
        assert any(function in push.functions for push in pushes)
        # The process is a frame, since as a label it would make series.
        assert any(
            name.startswith(function.split("_")[0] + "-") or name == function.split("_")[0]
            for name in pushes[0].functions
        )

    segments = perfctl.json("list", "--store", store)["segments"]
    for push in server.pushes:
        labels = {"__name__": "process_cpu", "session": "default", "env": "prod", "zone_0": "é0"}
        assert push.labels.items() >= labels.items()
        assert {"host", "machine_id", "boot_id", "kernel"} <= set(push.labels)
        start_us, end_us = push.time_ns // 1000, (push.time_ns + push.duration_ns - 1) // 1000
        assert any(s["start_us"] <= start_us <= end_us <= s["end_us"] for s in segments)
        assert start_us // 60_000_000 == end_us // 60_000_000

        (scratch / "push.pb.gz").write_bytes(push.pprof)
        counts = pprof_counts("-symbolize=none", scratch / "push.pb.gz")
        assert sum(flat for flat, _ in counts.values()) == push.samples

    server.requests.clear()
    shipper.once()
    assert not server.requests


def test_the_open_segment_is_sent_and_nothing_twice(daemon, server, spawn, scratch):
    busy = spawn(workload("busy"))
    daemon.perfctl("start", "-F", 999, "--pid", busy.pid, "--flush-interval", "100ms")
    shipper = Shipper(scratch, daemon.store, server.config())
    for _ in range(2):
        sent = server.samples()
        wait_for(lambda sent=sent: shipper.once() == [] and server.samples() > sent, "a push")
    assert not daemon.segments()
    daemon.kill()
    shipper.once()
    daemon.start()
    daemon.perfctl("stop")
    shipper.once()
    assert server.samples() == report(daemon.store / "sessions")["samples"]


def test_a_large_profile_is_split(store, total, server, scratch):
    server.burst = 4096
    assert Shipper(scratch, store, server.config(**{"max-profile-size": "4K"})).once() == []
    assert server.samples() == total
    assert len(server.pushes) > 8
    assert all(sum(p.size for p in parse_pushes(request)) <= 4096 for request in server.requests)


@pytest.mark.parametrize("is_named", [True, False])
def test_a_profile_above_the_burst_limit_is_set_aside(store, total, server, scratch, is_named):
    error, large = (429, "resource_exhausted", "above the burst size"), []

    def fault(request):
        pushes = parse_pushes(request)
        large[:] = large or pushes[:1]
        return not is_named and large[0] in pushes and connect_error(*error)

    server.fault, server.push_fault = fault, lambda push: push == large[0] and error
    shipper = Shipper(scratch, store, server.config())
    with shipper.following():
        wait_for(lambda: shipper.status("pyroscope").get("refused"), "it to give up")
        wait_for(lambda: not shipper.status("pyroscope")["waiting"], "the rest")
    assert server.samples() == total - large[0].samples
    assert shipper.status("pyroscope")["refused"] == 1
    assert sum(large[0] in parse_pushes(request) for request in server.requests) <= 10
    assert sum("set aside" in line for line in shipper.log()) == 1


@pytest.mark.parametrize(
    ("error", "is_named"),
    [
        ((400, "invalid_argument", "too many labels"), True),
        ((400, "invalid_argument", "too many labels"), False),
        ((429, "resource_exhausted", "Maximum active series limit exceeded (5000/5000)"), True),
    ],
)
def test_a_refused_profile_blocks_no_other(store, total, server, scratch, error, is_named):
    def fault(request):
        return any("container" in p.labels for p in parse_pushes(request)) and connect_error(*error)

    if is_named:
        server.push_fault = lambda push: "container" in push.labels and error
    else:
        server.fault = fault
    shipper = Shipper(scratch, store, server.config())
    (line,) = shipper.once(status=1)
    assert "set aside" in line and error[2] in line
    assert (
        server.samples() == total - report(store / "sessions", "--container", CONTAINER)["samples"]
    )
    pushes = [push for request in server.requests for push in parse_pushes(request)]
    refused = {push.pprof for push in pushes if "container" in push.labels}
    assert shipper.status("pyroscope")["refused"] == len(refused)
    assert shipper.once() == []


def test_a_request_that_met_the_series_limit_is_not_sent_again(store, total, server, scratch):
    def store_and_fail(request):
        server.serve(request)
        return connect_error(429, "resource_exhausted", "Maximum active series limit exceeded")

    server.fault = store_and_fail
    (line,) = Shipper(scratch, store, server.config()).once(status=1)
    assert "limit on series" in line and server.samples() == total


def test_only_the_profiles_that_failed_are_sent_again(store, total, server, scratch):
    errors = [(503, "unavailable", "busy"), (400, "invalid_argument", "no")]
    failed = []
    server.push_fault = lambda push: errors and (failed.append(push) or errors.pop())
    Shipper(scratch, store, server.config()).once(status=1)
    assert server.samples() == total - failed[0].samples


def test_a_stop_waits_for_the_answer_to_a_push(store, total, server, scratch):
    # A push that is cut off here is stored, and would be sent again.
    server.fault = lambda request: len(server.requests) == 1 and time.sleep(1.5)
    shipper = Shipper(scratch, store, server.config())
    with shipper.following():
        wait_for(lambda: server.requests, "a push")
    shipper.once()
    assert server.samples() == total


def test_hundreds_of_containers_take_a_few_requests(daemon, server, scratch):
    record_containers(daemon, 200, 0.003, "--waits=no")
    with Otlp().listen() as receiver:
        assert Shipper(scratch, daemon.store, server.config() | receiver.config()).once() == []
    assert server.samples() == receiver.samples() == report(daemon.store / "sessions")["samples"]
    assert len({push.labels["service_name"] for push in server.pushes}) > 150
    assert len(server.requests) <= 4 and len(receiver.requests) <= 2


@pytest.mark.parametrize("status", [408, 429, 503])
def test_a_retry_repeats_nothing_that_was_stored(store, total, server, scratch, status):
    server.fault = lambda request: len(server.requests) > 1 and connect_error(status, "unavailable")
    shipper = Shipper(scratch, store, server.config())
    (line,) = shipper.once(status=1)
    assert f"answered {status}" in line
    server.fault = lambda request: None
    shipper.once()
    assert server.samples() == total


@pytest.mark.parametrize(
    ("reply", "words", "tries"),
    [
        (Reply(307, headers={"Location": "/elsewhere"}), "redirects are not followed", 1),
        (Reply(404, b"404 page not found"), "is a Pyroscope server's", 1),
        (Reply(200, b"<html>Sign in"), "a web page", 1),
        (Reply(500, b'{"message": 7'), "answered 500;", 3),
        (HANG, "was silent for", 3),
    ],
    ids=lambda value: getattr(value, "status", ""),
)
def test_a_bad_answer_gives_one_line_and_loses_nothing(
    store, total, server, scratch, reply, words, tries
):
    server.fault = lambda request: reply
    keys = {"timeout": "200ms"} if reply is HANG else {}
    (line,) = Shipper(scratch, store, server.config(), **keys).once(status=1)
    assert words in line
    wait_for(lambda: len(server.requests) == tries, f"{tries} tries")
    server.fault = lambda request: None
    assert Shipper(scratch, store, server.config()).once() == []
    assert server.samples() == total


def test_the_certificate_is_verified(store, total, scratch):
    certificate = make_certificate(scratch)
    with Pyroscope(certificate).listen() as server:
        (line,) = Shipper(scratch, store, server.config()).once(status=1)
        assert "cannot be verified" in line and not server.requests
        assert Shipper(scratch, store, server.config(**{"ca-file": certificate})).once() == []
        assert server.samples() == total


def test_damaged_progress_stops_it_before_anything_is_sent_twice(store, server, scratch):
    shipper = Shipper(scratch, store, server.config())
    shipper.once()
    server.requests.clear()
    (progress,) = shipper.state.glob("*.progress")
    progress.write_bytes(bytes(100))
    (line,) = shipper.once(status=1)
    assert f"{progress.name} is damaged" in line and not server.requests


def test_a_long_spell_of_429_sets_nothing_aside(store, total, server, scratch):
    limited = connect_error(429, "resource_exhausted")
    server.fault = lambda request: 1 < len(server.requests) < 24 and limited
    shipper = Shipper(scratch, store, server.config(), **{"retry-delay": "0.00001ms"})
    with shipper.following():
        wait_for(lambda: shipper.is_caught_up("pyroscope"), "the backlog to clear")
    assert server.samples() == total


def test_a_skewed_clock_loses_nothing(store, total, server, scratch):
    date = email.utils.formatdate(time.time() - 900, usegmt=True)
    server.fault = lambda request: connect_error(400, "invalid_argument", Date=date)
    shipper = Shipper(scratch, store, server.config())
    (line,) = shipper.once(status=1)
    assert "ahead of" in line
    server.fault = lambda request: None
    shipper.once()
    assert server.samples() == total


def test_a_clock_that_jumps_ahead_expires_nothing(store, total, server, scratch):
    jumped = scratch / "jumped"
    library = workload("wrong_clock", "-shared", "-fPIC")
    env = {"LD_PRELOAD": library, "CLOCK_ERROR_DAYS": "400", "CLOCK_ERROR_FILE": jumped}

    def fault(request):
        if len(server.requests) == 3:
            jumped.touch()
        return len(server.requests) < 6 and Reply(503)

    server.fault = fault
    shipper = Shipper(scratch, store, server.config(), env=env)
    with shipper.following():
        wait_for(lambda: shipper.is_caught_up("pyroscope"), "the backlog to clear")
    assert jumped.exists() and server.samples() == total


@pytest.mark.parametrize("has_backlog", [False, True])
def test_a_start_with_the_clock_far_ahead_expires_nothing(store, total, scratch, has_backlog):
    library = workload("wrong_clock", "-shared", "-fPIC")
    env = {"LD_PRELOAD": library, "CLOCK_ERROR_DAYS": "400"}
    with Pyroscope() as server, Otlp() as receiver:
        sections = server.config() | receiver.config()
        if has_backlog:
            Shipper(scratch, store, sections).once(status=1)
        shipper = Shipper(scratch, store, sections, env=env)
        assert all("no answer" in line for line in shipper.once(status=1))
        server.listen()
        receiver.listen()
        assert shipper.once() == []
    assert server.samples() == receiver.samples() == total


def test_a_server_that_answers_only_pushes_gets_them(store, total, server, scratch):
    copy = shutil.copytree(store, scratch / "store")
    (copy / "sessions/old").mkdir()
    shutil.copy(
        min(copy.glob("sessions/default/*.data")),
        copy / "sessions/old/20200101T000000Z-000001.perf.data",
    )
    server.fault = lambda request: request.method == "HEAD" and HANG
    with Shipper(scratch, copy, server.config(), timeout="500ms").following():
        wait_for(lambda: server.samples() > total, "both sessions")
    assert server.requests[0].method == "HEAD"


def test_a_refusal_of_everything_is_left_to_the_operator(store, server, scratch):
    server.fault = lambda request: Reply(400)
    shipper = Shipper(scratch, store, server.config(**{"max-profile-size": "4K"}))
    assert "one object after another" in shipper.once(status=1)[-1]
    assert (
        shipper.status("pyroscope")["refused"] == 4 and shipper.status("pyroscope")["waiting"] > 0
    )
    assert sum(len(parse_pushes(request)) == 1 for request in server.requests) == 5


def test_tenant_and_password_are_sent(store, total, server, scratch):
    expected = ("team-a", "Basic " + base64.b64encode(b"made-up-user:made-up-word").decode())

    def fault(request):
        given = request.headers["X-Scope-OrgID"], request.headers["Authorization"]
        return given != expected and connect_error(401, "unauthenticated", "not made-up-word")

    server.fault = fault
    env = {"PYROSCOPE_USER": "made-up-user", "PYROSCOPE_PASSWORD": "made-up-word"}
    (line,) = Shipper(scratch, store, server.config(), env=env).once(status=1)
    assert "check the tenant" in line and "made-up" not in line
    assert len(server.requests) == 1
    Shipper(scratch, store, server.config(tenant="team-a"), env=env).once()
    assert server.samples() == total


def test_what_is_too_old_is_counted_and_not_sent(store, server, scratch):
    server.fault = lambda request: Reply(503)
    shipper = Shipper(scratch, store, server.config())
    shipper.once(status=1)
    waiting = shipper.status("pyroscope")["waiting"]
    server.requests.clear()
    server.fault = lambda request: Reply(
        404, headers={"Date": email.utils.formatdate(request.at + 1, usegmt=True)}
    )
    (line,) = Shipper(scratch, store, server.config(**{"max-age": "1ms"})).once()
    assert f"{waiting} expired" in line
    assert [request.method for request in server.requests] == ["HEAD"]

    # What was too old before the first start is no loss.
    assert Shipper(scratch / "new", store, server.config(**{"max-age": "1ms"})).once() == []


def test_a_damaged_segment_blocks_no_other(store, server, scratch):
    copy = shutil.copytree(store, scratch / "store")
    first, second = sorted((copy / "sessions/default").iterdir())
    first.write_bytes(bytes(1000))
    (line,) = Shipper(scratch, copy, server.config()).once(status=1)
    assert "set aside" in line
    assert server.samples() == report(second)["samples"]


@pytest.mark.threads
def test_a_destination_that_hangs_delays_neither_the_other_nor_a_stop(
    store, total, server, scratch
):
    with S3().listen() as s3:
        s3.fault = lambda request: HANG
        shipper = Shipper(scratch, store, server.config() | s3.config(), timeout="1h")
        with shipper.following():
            wait_for(lambda: s3.requests and server.samples() == total, "the profiles")
    assert shipper.status("s3")["sent"] == 0 and shipper.log() == []
