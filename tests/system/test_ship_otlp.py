"""OTLP from perfctl and from perfcomp-ship. OpenTelemetry's own bindings decode it."""

import collections
import email.utils
import gzip
import itertools
import json
import time

import pytest

from support import otlp
from support.daemon import Daemon
from support.needs import need_sampling
from support.perfdata import CGROUP_ID, SECOND, USER, USUAL, Recording, small_recording
from support.programs import PERFCTL, run
from support.receivers import HANG, S3, Otlp, Pyroscope, Reply, length_field
from support.shipper import Shipper, record, report, report_as_shipped
from support.symbols import build_id
from support.waiting import wait_for
from support.workloads import workload

CONTAINER = "0123456789ab" + "c" * 52


@pytest.fixture(scope="module")
def store(module_scratch):
    need_sampling()
    jobs = {"web.service": workload("busy"), f"docker-{CONTAINER}.scope": workload("wander")}
    with Daemon(module_scratch).start("[labels]\nenv = pröd\n") as daemon:
        record(daemon, jobs, segments=6, seconds=0.04)
    return daemon.store


@pytest.fixture(scope="module")
def total(store):
    return report(store / "sessions")["samples"]


@pytest.fixture
def server():
    with Otlp() as receiver:
        yield receiver.listen()


def export(source, *args):
    command = [PERFCTL, "export", "-i", source, "--format", "otlp", *args]
    return otlp.decode([run(*command, text=False).stdout])


def assert_agrees_with_the_report(profiles, store, judge=report):
    leaves = collections.Counter()
    for sample in (sample for profile in profiles for sample in profile["samples"]):
        leaves[sample["frames"][0]["name"]] += sample["value"]
    expected = collections.Counter()
    for row in judge(store / "sessions", "--limit", 10**5)["rows"]:
        expected[row["name"]] += row["self"]
    assert leaves == expected

    for service, filters, attributes in [
        ("web", ["--unit", "web"], {"perfcomp.unit": "web.service"}),
        (CONTAINER[:12], ["--container", CONTAINER], {"container.id": CONTAINER}),
    ]:
        own = [p for p in profiles if p["resource"]["service.name"] == service]
        assert otlp.total(own) == report(store / "sessions", *filters)["samples"]
        assert all(p["resource"].items() >= attributes.items() for p in own)
    for profile in profiles:
        assert profile["resource"].items() >= {"env": "pröd", "perfcomp.session": "default"}.items()
        assert {"host.name", "host.id"} <= set(profile["resource"])
        assert profile["period_type"] == "cpu/nanoseconds"
        assert profile["period"] == pytest.approx(1e9 / 999, rel=0.2)
        assert profile["time_ns"] / 1e9 == pytest.approx(time.time(), abs=1800)
    samples = [sample for profile in profiles for sample in profile["samples"]]
    busy = next(sample for sample in samples if sample["frames"][0]["name"] == "busy_inner")
    assert busy["frames"][0]["profile.frame.type"] == "native"
    assert busy["frames"][0]["process.executable.build_id.gnu"] == build_id(workload("busy"))
    assert "main" in [frame["name"] for frame in busy["frames"][1:]]
    assert busy["attributes"]["process.executable.name"].startswith("busy")
    return busy


def test_an_export_agrees_with_the_report(store):
    busy = assert_agrees_with_the_report(export(store / "sessions"), store)
    assert busy["attributes"]["process.pid"] > 1 and busy["attributes"]["thread.name"]


def test_names_that_are_no_text_do_not_spoil_an_export(scratch):
    recording = small_recording()
    recording.comm(SECOND, 77, "bad\udcff\x01")
    recording.sample(SECOND + 1, 77, [USER, 0x1000])
    recording.save(scratch / "perf.data")
    profiles = export(scratch / "perf.data")
    assert otlp.total(profiles) == report(scratch / "perf.data")["samples"]
    names = {s["attributes"].get("thread.name") for p in profiles for s in p["samples"]}
    assert "bad\\xff\\x01" in names


def test_a_deployments_pods_are_one_service(scratch):
    recording, pods = Recording(fields=USUAL | CGROUP_ID), {}
    for number, name in enumerate(["web-7d9f8b6c54-x2x4z", "web-5bc66df9-qqjr7"], 2):
        pods[name] = uid = f"{number:08}-0000-4000-8000-{number:012}"
        recording.comm(0, number, "web")
        recording.cgroup(0, number, f"/kubepods/burstable/pod{uid}/{number:064}")
        recording.ksymbol(0, number, 0, f"shop/{name}", kind=0x7002, flags=1)
        recording.sample(SECOND, number, [USER, 0x1000], tail=recording.pack("Q", number))
    recording.save(scratch / "perf.data")
    resources = [profile["resource"] for profile in export(scratch / "perf.data")]
    assert {r["k8s.pod.name"]: r["k8s.pod.uid"] for r in resources} == pods
    assert {(r["service.name"], r["k8s.namespace.name"]) for r in resources} == {
        ("shop/web", "shop")
    }
    table = run(PERFCTL, "export", "-i", scratch / "perf.data", "--format", "jsonl").stdout
    assert [json.loads(row)["service"] for row in table.splitlines()] == ["shop/web"] * 2


def test_the_shipper_sends_each_sample_once(store, server, scratch):
    shipper = Shipper(scratch, store, server.config())
    assert shipper.once() == []
    assert_agrees_with_the_report(otlp.decode(server.bodies), store, report_as_shipped)
    assert {request.path for request in server.requests} == {"/v1development/profiles"}
    server.requests.clear()
    assert shipper.once() == [] and not server.requests


def test_a_url_with_a_path_is_used_as_it_is(store, server, scratch):
    Shipper(scratch, store, server.config(url=f"{server.url}/api/org/v1/profiles")).once()
    assert {request.path for request in server.requests} == {"/api/org/v1/profiles"}


def samples_when_caught_up(shipper, server):
    server.fault = lambda request: None
    assert shipper.once() == []
    return server.samples()


@pytest.mark.parametrize("reply", [*map(Reply, (429, 502, 503, 504)), HANG])
def test_what_the_protocol_retries_is_retried(store, total, server, scratch, reply):
    server.fault = lambda request: len(server.requests) == 2 and reply
    keys = {"timeout": "1s"} if reply is HANG else {}
    assert Shipper(scratch, store, server.config(), **keys).once()
    assert server.samples() == total


@pytest.mark.parametrize("status", [400, 408, 413, 500, 501])
def test_nothing_else_is_retried(store, total, server, scratch, status):
    reply = Reply(status, length_field(2, b"no such index"))
    server.fault = lambda request: len(server.requests) == 2 and reply
    shipper = Shipper(scratch, store, server.config())
    (line,) = shipper.once(status=1)
    assert f"answered {status} (no such index)" in line and "set aside" in line
    refused = server.requests[1].body
    lost = server.samples_in(gzip.decompress(refused))
    assert samples_when_caught_up(shipper, server) == total - lost
    assert [request.body for request in server.requests].count(refused) == 1
    assert shipper.status("otlp")["refused"] == 1


def test_a_refusal_of_everything_slows_it_down_and_repeats_nothing(store, server, scratch):
    server.fault = lambda request: Reply(500, b"out of order\n", {"Content-Type": "text/plain"})
    shipper = Shipper(scratch, store, server.config())
    assert "another is refused" in (line := shipper.once(status=1)[-1]) and "(out of order)" in line
    assert len(server.requests) == 5 and samples_when_caught_up(shipper, server)
    assert len({request.body for request in server.requests}) == len(server.requests)


@pytest.mark.parametrize(("status", "words"), [(401, "headers"), (404, "url"), (307, "redirects")])
def test_a_wrong_set_up_loses_nothing(store, total, server, scratch, status, words):
    server.fault = lambda request: Reply(status)
    shipper = Shipper(scratch, store, server.config())
    (line,) = shipper.once(status=1)
    assert words in line and len(server.requests) == 1
    assert samples_when_caught_up(shipper, server) == total


@pytest.mark.parametrize("rejected", [0, 1])
def test_a_partial_success_is_logged_and_never_sent_again(store, total, server, scratch, rejected):
    server.answer_body = length_field(1, bytes([8, rejected]) + length_field(2, b"too deep"))
    shipper = Shipper(scratch, store, server.config())
    (line,) = shipper.once(status=rejected)
    assert "too deep" in line
    assert shipper.status("otlp")["refused"] == rejected * len(server.requests)
    assert samples_when_caught_up(shipper, server) == total


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(store, server, scratch, as_date):
    def fault(request):
        later = email.utils.formatdate(request.at + 2, usegmt=True) if as_date else 1
        return len(server.requests) == 1 and Reply(503, headers={"Retry-After": later})

    server.fault = fault
    Shipper(scratch, store, server.config()).once()
    assert server.requests[1].at - server.requests[0].at >= 0.9


@pytest.mark.parametrize(
    "text",
    [
        "Authorization=Bearer%20made-up%2Ctoken,X-Scope-OrgID=7",
        "\ufeffAuthorization = Bearer made-up%2Ctoken\r\n X-Scope-OrgID=7,\r\n",
    ],
)
def test_headers_are_sent_and_appear_nowhere(store, server, scratch, text):
    (scratch / "otlp-headers").write_text(text)
    env = (
        {"CREDENTIALS_DIRECTORY": scratch} if "\n" in text else {"OTEL_EXPORTER_OTLP_HEADERS": text}
    )
    server.fault = lambda request: Reply(403, length_field(2, b"made-up,token is too old"))
    shipper = Shipper(scratch / "ship", store, server.config(), env=env)
    (line,) = shipper.once(status=1)
    assert "is too old" in line and "made-up" not in line + str(shipper.status("otlp"))
    headers = server.requests[0].headers
    assert (headers["Authorization"], headers["X-Scope-OrgID"]) == ("Bearer made-up,token", "7")


@pytest.mark.parametrize("text", ["Bearer made-up", "a=made-up%0D%0AHost: x"])
def test_malformed_headers_are_refused(store, server, scratch, text):
    env = {"OTEL_EXPORTER_OTLP_HEADERS": text}
    (line,) = Shipper(scratch, store, server.config(), env=env).once(status=2)
    assert "OTEL_EXPORTER_OTLP_HEADERS" in line and "made-up" not in line and not server.requests


@pytest.mark.threads
@pytest.mark.parametrize(
    ("healthy", "faults"),
    zip(range(3), itertools.cycle([(HANG, Reply(400)), (Reply(429), HANG)]), strict=False),
)
def test_no_destination_holds_up_another(store, total, scratch, healthy, faults):
    with S3().listen() as s3, Pyroscope().listen() as pyroscope, Otlp().listen() as receiver:
        others = [s3, pyroscope, receiver]
        sections = s3.config() | pyroscope.config() | receiver.config()
        server = others.pop(healthy)
        for other, reply in zip(others, faults, strict=True):
            other.fault = lambda request, reply=reply: reply
        shipper = Shipper(scratch, store, sections, timeout="1h")
        with shipper.started():
            wait_for(lambda: all(other.requests for other in others), "the others to be tried")
            wait_for(lambda: shipper.is_caught_up(*server.config()), "the one that works")
    assert len(s3.keys("tables/")) == 6 if server is s3 else server.samples() == total
