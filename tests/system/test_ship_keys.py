"""S3 as clouds offer it, and the manual's recipes, against stand-ins on loopback."""

import re
import shutil

import pytest

from support.daemon import Daemon
from support.needs import need_sampling
from support.programs import ROOT, SHIP, run
from support.receivers import ACCESS_KEY, S3, SECRET_KEY, Otlp, Pyroscope, Reply, Sts, s3_error
from support.shipper import Shipper, record, report, without_callers_keys
from support.waiting import wait_for
from support.workloads import workload

KEYS_FILE = f"[default]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"


@pytest.fixture(scope="module")
def store(module_scratch):
    need_sampling()
    with Daemon(module_scratch).start() as daemon:
        record(daemon, {"web.service": workload("busy")}, seconds=0.03)
    shutil.rmtree(daemon.store / "symbols")
    return daemon.store


@pytest.fixture
def s3():
    with S3() as server:
        yield server.listen()


@pytest.fixture
def sts(s3, scratch):
    with Sts(s3, scratch / "token") as server:
        yield server.listen()


def has_all(s3):
    return len(s3.keys("segments/")) == len(s3.keys("tables/")) == 3


def test_the_bucket_can_be_in_the_host_name(store, s3, scratch):
    endpoint = s3.url.replace("127.0.0.1", "localhost")
    assert Shipper(scratch, store, s3.config(endpoint=endpoint, addressing="virtual")).once() == []
    assert has_all(s3)
    for request in s3.requests:
        assert request.headers["Host"].startswith("profiles.localhost:")
        assert not request.path.startswith("/profiles")


def test_a_credentials_file_is_read_again_for_each_request(store, s3, scratch):
    path = scratch / "credentials"

    def renew(request):
        if len(s3.requests) == 2:
            s3.secrets = {"SECOND": ("other", "made-up=token")}
            path.write_text(
                f"\ufeff{KEYS_FILE}\r\n[ ship ]\r\n# renewed\r\nAWS_ACCESS_KEY_ID=SECOND\r\n"
                'aws_secret_access_key = "other" # x\r\naws_session_token=made-up=token\r\n[last]'
            )
            return s3_error(400, "ExpiredToken")
        return None

    s3.fault = renew
    config = s3.config(**{"credentials-file": path, "profile": "ship"})
    shipper = Shipper(scratch, store, config, env={})
    assert str(path) in shipper.once(status=1)[0]
    path.write_text(KEYS_FILE)
    assert "under [ship]" in shipper.once(status=1)[0] and not s3.requests
    path.write_text(KEYS_FILE.replace("default", "ship"))
    assert "new keys" in shipper.once()[0] and has_all(s3)


def test_a_token_is_exchanged_once_and_again_when_the_keys_are_turned_down(store, s3, sts, scratch):
    def expire(request):
        if len(s3.requests) == 3:
            sts.replace_token("second+token")
            return s3_error(400, "ExpiredToken")
        return None

    s3.fault = expire
    Shipper(scratch, store, s3.config(**sts.keys()), env={}).once()
    assert has_all(s3) and len(sts.requests) == 2
    assert "Authorization" not in sts.requests[0].headers


def test_keys_are_renewed_before_they_expire_and_outlast_an_outage(store, s3, sts, scratch):
    copy = shutil.copytree(store, scratch / "store")
    last = sorted((copy / "sessions/default").iterdir())[-1]
    last.rename(scratch / "later")
    sts.lifetime = 6
    sts.fault = lambda request: len(sts.requests) > 1 and Reply(503)
    shipper = Shipper(scratch, copy, s3.config(**sts.keys()), env={})
    with shipper.following():
        wait_for(shipper.is_caught_up, "the first segments")
        wait_for(lambda: sts.age() > 3.1, "half of the keys' life")
        (scratch / "later").rename(last)
        wait_for(lambda: len(sts.requests) > 1, "a renewal")
        sts.fault = lambda request: None
        wait_for(lambda: has_all(s3), "the last segment")
    assert "answered 503" in shipper.log()[0]


def test_a_refused_token_is_not_shown_and_stops_no_other_destination(store, s3, sts, scratch):
    sts.fault = lambda request: s3_error(400, "InvalidIdentityToken", f"not {sts.token}")
    with Pyroscope().listen() as pyroscope:
        sections = s3.config(**sts.keys()) | pyroscope.config()
        (line,) = Shipper(scratch, store, sections, env={}).once(status=1)
    assert "InvalidIdentityToken" in line and "trust policy" in line and sts.token not in line
    assert pyroscope.samples() == report(store / "sessions")["samples"] and not s3.requests


def test_the_environment_alone_reaches_no_sts_and_no_file(store, s3, sts, scratch):
    (scratch / "credentials").write_text(KEYS_FILE)
    env = sts.environment() | {"AWS_ENDPOINT_URL_STS": sts.url}
    env["AWS_SHARED_CREDENTIALS_FILE"] = scratch / "credentials"
    (line,) = Shipper(scratch, store, s3.config(), env=env).once(status=2)
    assert "a key is missing" in line and not sts.requests and not s3.requests


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"addressing": "virtual"}, "needs a host name"),
        ({"addressing": "dns"}, "path or virtual"),
        ({"addressing": "virtual", "endpoint": "http://profiles.localhost"}, "begins with"),
        ({"role-arn": "x"}, "no 'sts-endpoint'"),
        ({"profile": "x"}, "no 'credentials-file'"),
        ({"sts-endpoint": "http://localhost"}, "needs 'role-arn'"),
        ({"sts-endpoint": "http://localhost", "credentials-file": "x"}, "remove one"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(s3, scratch, keys, words):
    shipper = Shipper(scratch, scratch, s3.config(**keys))
    assert words in run(*shipper.command, "--check-config", env=shipper.env, status=2).stderr


def recipe(heading):
    """The configuration and the commands under a heading of the manual."""
    text = (ROOT / "docs/fleet.md").read_text().split(f"### {heading}\n")[1].split("\n##")[0]
    return ["".join(re.findall(rf"(?s)```{kind}\n(.*?)```", text)) for kind in ("ini", "sh")]


@pytest.mark.parametrize(
    "heading",
    [
        "S3 with fixed keys",
        "S3 with a credentials file",
        "S3 with a web-identity token",
        "Pyroscope with a password",
        "An OpenTelemetry Collector",
    ],
)
def test_the_manuals_recipes_work(store, s3, sts, scratch, heading):
    inputs = {"key-id": ACCESS_KEY, "secret": SECRET_KEY, "credentials": KEYS_FILE}
    for name, text in (inputs | {"user": "me", "password": "made-up", "token": sts.token}).items():
        (scratch / name).write_text(f"{text}\n")
    s3.region = "eu-west-1"
    with Pyroscope().listen() as pyroscope, Otlp().listen() as collector:
        ours = {
            "https://s3.eu-west-1.amazonaws.com": s3.url.replace("127.0.0.1", "localhost"),
            "https://sts.eu-west-1.amazonaws.com": sts.url,
            "https://pyroscope.example.com": pyroscope.url,
            "https://collector.example.com:4318": collector.url,
            "/var/run/secrets/eks.amazonaws.com/serviceaccount": scratch,
            "/etc/": f"{scratch}/etc/",
            "-o perfcomp-ship ": "",
        }
        config, commands = recipe(heading)
        for theirs, own in ours.items():
            config, commands = (text.replace(theirs, str(own)) for text in (config, commands))
        assert set(re.findall(r"//([\w.]+)", config + commands)) <= {"127.0.0.1", "localhost"}
        (scratch / "etc/perfcomp").mkdir(parents=True)
        (scratch / "ship.conf").write_text(config)
        run("sh", "-ec", f"cd {scratch}\n{commands}")
        env = without_callers_keys() | {"CREDENTIALS_DIRECTORY": scratch / "etc/credstore"}
        places = ["--config", scratch / "ship.conf", "--store", store, "--state", scratch / "state"]
        assert run(SHIP, *places, "--once", env=env).stderr == ""
    if heading.startswith("S3"):
        assert has_all(s3)
    else:
        server = pyroscope if heading.startswith("Pyroscope") else collector
        assert server.samples() == report(store / "sessions")["samples"]
        assert server.requests[0].headers["Authorization"]
