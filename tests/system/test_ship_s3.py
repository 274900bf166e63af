"""perfcomp-ship and a strict stand-in for S3, which fails in ways that a real server will not."""

import email.utils
import gzip
import hashlib
import json
import os
import re
import shutil
import time

import pytest

from support.addresses import as_first_released
from support.daemon import Daemon
from support.needs import need_namespaces, need_sampling, optional_path
from support.programs import run
from support.receivers import ACCESS_KEY, HANG, S3, SECRET_KEY, Reply, make_certificate, s3_error
from support.shipper import KEYS, Shipper, named_host, record, report
from support.symbols import Layout, SymbolStore, build_id, by_build_id
from support.waiting import wait_for
from support.workloads import workload

ODD_HOST, ODD_LABEL = "a/b c=%é\n..", 'say "hi" \\ {x},$y'


@pytest.fixture(scope="module")
def recording(module_scratch):
    need_sampling()
    need_namespaces()
    config = f"[labels]\nenv = prod\nodd = {ODD_LABEL}\n"
    with Daemon(module_scratch).start(config, prefix=named_host(ODD_HOST)) as daemon:
        record(daemon, {"web.service": workload("busy")})
    return daemon


@pytest.fixture
def store(recording, scratch):
    """A copy, without the kernel's symbols: they are large, and one test of them is enough."""
    ignore = shutil.ignore_patterns("kallsyms")
    return shutil.copytree(recording.store, scratch / "store", ignore=ignore)


@pytest.fixture
def s3():
    with S3() as server:
        yield server.listen()


def segments_of(store):
    return sorted((store / "sessions/default").iterdir())


def assert_holds_segments(s3, paths):
    assert [s3.objects[key] for key in s3.keys("segments/")] == [p.read_bytes() for p in paths]


def test_the_kernels_real_addresses_are_not_uploaded(recording, store, s3, scratch):
    (kallsyms,) = recording.store.glob("symbols/*/*/kallsyms")
    path = kallsyms.relative_to(recording.store)
    (store / path).write_text(as_first_released(kallsyms.read_text()))
    assert Shipper(scratch, store, s3.config()).once() == []
    assert (
        run("zstd", "-d", stdin_data=s3.objects[f"{path}.zst"], text=False).stdout
        == kallsyms.read_bytes()
    )


def test_the_bucket_gets_segments_tables_and_symbols(recording, s3, scratch):
    shipper = Shipper(scratch, recording.store, s3.config(prefix="/our fleet/"))
    assert shipper.once() == []
    for path in segments_of(recording.store):
        day = "-".join(re.match(r"(\d{4})(\d\d)(\d\d)", path.name).groups())
        folder = f"day={day}/host=a%2Fb%20c%3D%25%C3%A9%0A.."
        name = f"{path.name.split('.')[0]}-{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
        segment = s3.objects[f"our fleet/segments/{folder}/default/{name}.perf.data"]
        table = s3.objects[f"our fleet/tables/{folder}/default-{name}.jsonl.gz"]
        rows = [json.loads(line) for line in gzip.decompress(table).splitlines()]
        assert segment == path.read_bytes()
        assert sum(row["samples"] for row in rows) == report(path)["samples"] > 0
        assert "busy_inner" in {row["function"] for row in rows}
        assert {(row["host"], row["session"]) for row in rows} == {(ODD_HOST, "default")}
        assert rows[0]["labels"].items() >= {"env": "prod", "odd": ODD_LABEL}.items()
        assert {"machine_id", "boot_id", "kernel"} <= set(rows[0]["labels"])

    symbols = s3.keys("our fleet/symbols/")
    assert any(key.endswith("/kallsyms.zst") for key in symbols)
    for key in symbols:
        original = recording.store / re.fullmatch(r"our fleet/(.*?)(-\w{16})?\.zst", key)[1]
        unpacked = run("zstd", "-d", stdin_data=s3.objects[key], text=False).stdout
        assert unpacked == original.read_bytes()
    assert shipper.status()["sent"] == len(s3.objects) == len(s3.puts())
    assert shipper.status()["bytes_sent"] == sum(map(len, s3.objects.values()))


def test_every_part_of_a_build_s_symbols_is_sent_and_read(s3, scratch):
    """Two hosts sample other functions of one build, and the first then samples more."""
    binary = workload("sprawl")
    functions = Layout(binary).functions
    names = [f"sprawl_step_{number}" for number in (1, 2, 3)]
    offsets = [functions[name][0] for name in names]
    for host, offset in zip("aba", offsets, strict=True):
        (scratch / host / "store/sessions").mkdir(parents=True, exist_ok=True)
        identity = SymbolStore(scratch / host / "store/symbols").save(binary, offsets=[offset])
        assert Shipper(scratch / host, scratch / host / "store", s3.config()).once() == []
    assert len(s3.keys("symbols/")) == 3
    copy = s3.download(scratch / "copy")
    assert SymbolStore(copy / "symbols").names(identity, offsets) == names


def test_the_inlined_functions_of_each_host_are_sent_and_read(s3, scratch):
    binary = workload("inlined", "-g")
    hosts = {place: Layout(binary).functions[f"{place}_host"] for place in ("near", "far")}
    for place, code in hosts.items():
        (scratch / place / "store/sessions").mkdir(parents=True)
        store = SymbolStore(scratch / place / "store/symbols")
        identity = store.save(binary, offsets=[code[0]], inlines=True)
        assert Shipper(scratch / place, scratch / place / "store", s3.config()).once() == []
    copy = SymbolStore(s3.download(scratch / "copy") / "symbols")
    for place, code in hosts.items():
        assert [f"{place}_inner", f"{place}_outer", f"{place}_host"] in copy.chains(identity, code)


def test_damaged_symbols_are_sent_only_once_they_are_healed(store, s3, scratch):
    stored = by_build_id(store / "symbols", build_id(workload("busy")), "/elf")
    key, sound = f"{stored.relative_to(store)}.zst", stored.read_bytes()
    shipper = Shipper(scratch, store, s3.config())
    stored.write_bytes(sound.replace(b"main", b"lain"))
    (warning,) = shipper.once()
    assert "damaged symbols" in warning and key not in s3.objects
    stored.write_bytes(sound)
    assert shipper.once() == [] and key in s3.objects


def test_a_current_libcurl_signs_the_same_requests(store, s3, scratch):
    libraries = {"LD_LIBRARY_PATH": str(optional_path("PERFCOMP_LIBCURL"))}
    config = s3.config(prefix="our fleet/a+b=é")
    current = Shipper(scratch / "current", store, config, env=KEYS | libraries)
    loaded = run("ldd", current.command[0], env=libraries).stdout
    assert f"{libraries['LD_LIBRARY_PATH']}/libcurl.so" in loaded

    # The loader remarks on a library that was built without Debian's symbol versions.
    assert [line for line in current.once() if "no version information" not in line] == []

    objects = dict(s3.objects)
    s3.objects.clear()
    Shipper(scratch / "usual", store, config).once()
    # The folder has a libzstd too, which may compress symbols differently.
    assert s3.objects.keys() == objects.keys() and objects
    assert all(s3.objects[key] == objects[key] for key in objects if not key.endswith(".zst"))


def test_progress_lasts_and_a_repeat_does_no_harm(store, s3, scratch):
    first = Shipper(scratch / "first", store, s3.config())
    first.once()
    objects, requests = dict(s3.objects), len(s3.requests)
    first.once()
    assert len(s3.requests) == requests

    s3.requests.clear()
    Shipper(scratch / "second", store, s3.config()).once()
    assert s3.objects == objects
    assert s3.puts() and not any("/symbols/" in put.path for put in s3.puts())

    # Progress belongs to the address.
    Shipper(scratch / "first", store, s3.config(prefix="other", tables="no")).once()
    assert len(s3.keys("other/segments/")) == 3 and not s3.keys("other/tables/")


@pytest.mark.parametrize("conditional", [True, False])
def test_symbols_go_to_a_server_that_will_not_say_what_it_has(store, s3, scratch, conditional):
    def fault(request):
        if request.headers["If-None-Match"] and not conditional:
            return s3_error(501, "NotImplemented")
        return Reply(403) if request.method == "HEAD" else None

    s3.fault = fault
    for name in ("first", "second"):
        assert Shipper(scratch / name, store, s3.config()).once() == []
        assert s3.keys("symbols/")


@pytest.mark.threads
def test_it_follows_a_running_daemon(daemon, s3, scratch):
    shipper = Shipper(scratch, daemon.store, s3.config())
    with shipper.following():
        record(daemon, {"web.service": workload("busy")}, segments=2)
        daemon.perfctl("start", "other", "--pid", daemon.pid)
        daemon.perfctl("trigger", "other", "--after", 0, "--wait")
        wait_for(lambda: s3.keys("incidents/") and len(s3.keys("tables/")) == 2, "the uploads")
    (incident,) = daemon.store.glob("incidents/*.data")
    assert [s3.objects[key] for key in s3.keys("incidents/")] == [incident.read_bytes()]
    assert_holds_segments(s3, daemon.segments())
    assert shipper.log() == []


@pytest.mark.parametrize("outage", ["refuses", "503", "hangs"])
def test_an_outage_is_waited_out(store, scratch, outage):
    with S3() as s3:
        s3.fault = lambda request: HANG if outage == "hangs" else s3_error(503, "SlowDown")
        if outage != "refuses":
            s3.listen()
        timeout = "300ms" if outage == "hangs" else "30s"
        shipper = Shipper(scratch, store, s3.config(), timeout=timeout)
        failures = 1 if outage == "hangs" else 7
        began = time.monotonic()
        with shipper.following():
            wait_for(lambda: shipper.status().get("failures", 0) >= failures, "failures")
            # The delays are at least 5, 10, 20, ... ms.
            assert time.monotonic() - began >= 0.005 * (2 ** (failures - 1) - 1)
            assert len(shipper.log()) == 1
            assert shipper.status()["sent"] == 0 and shipper.status()["waiting"] >= 6
            assert shipper.log()[0].endswith(shipper.status()["error"])
            s3.fault = lambda request: None
            s3.listen()
            wait_for(shipper.is_caught_up, "the backlog to clear")
    assert_holds_segments(s3, segments_of(store))
    assert shipper.log()[-1].endswith("s3: caught up")


def test_status_and_metrics_show_the_backlog(store, daemon, scratch):
    with S3() as s3:
        shipper = Shipper(scratch, store, s3.config())
        shipper.once(status=1)
    env, waiting = {"PERFCOMP_SHIP_STATE": shipper.state}, shipper.status()["waiting"]
    text = daemon.perfctl("status", env=env).stdout
    assert f"shipping to s3: {waiting} waiting" in text and "Connection refused" in text
    assert daemon.perfctl.json("status", env=env)["shipping"] == [shipper.status()]
    oldest_age = time.time() - segments_of(store)[0].stat().st_mtime
    metrics = daemon.perfctl("metrics", "--ship-state", shipper.state).stdout
    assert f'perfcomp_ship_backlog{{destination="s3"}} {waiting}\n' in metrics
    lag = re.search(r'perfcomp_ship_lag_seconds{destination="s3"} (\S+)', metrics)[1]
    assert float(lag) >= oldest_age - 1


def test_what_expires_first_is_counted(store, scratch):
    first, second, third = segments_of(store)
    later = third.read_bytes()
    second.unlink()
    third.unlink()
    with S3() as s3:
        shipper = Shipper(scratch, store, s3.config())
        shipper.once(status=1)
        # The shipper saw the first waiting. The second came and went while it was down.
        first.unlink()
        third.write_bytes(later)
        s3.listen()
        (line,) = shipper.once()
    assert "2 expired before they could be sent" in line
    assert shipper.status()["expired"] == 2
    assert_holds_segments(s3, [third])


AN_HOUR_AGO = email.utils.formatdate(time.time() - 3600, usegmt=True)


@pytest.mark.parametrize(
    ("reply", "words", "tries"),
    [
        (s3_error(403, "RequestTimeTooSkewed", Date=AN_HOUR_AGO), "clock is 1h", 1),
        (s3_error(400, "ExpiredToken"), "renew the session token", 1),
        (s3_error(403, "AccessDenied"), "may put objects", 3),
        (s3_error(429, "SlowDown", "\x1b[2J\n"), "429 SlowDown (\\x1b[2J", 3),
        (s3_error(500, "InternalError", "x" * 100_000), "500 InternalError", 3),
        (s3_error(400, "BadDigest"), "tried again", 3),
        (Reply(200, b"<!doctype html><html>Sign in"), "a web page", 1),
        (Reply(200, b"ok"), "is an S3 server", 1),
        (Reply(200, b"<html>", {"ETag": '"x"', "Content-Type": "text/html"}), "a web page", 1),
        (Reply(405), "is an S3 server", 1),
    ],
    ids=lambda value: getattr(value, "status", ""),
)
def test_a_bad_answer_gives_one_line_and_marks_nothing(store, s3, scratch, reply, words, tries):
    s3.fault = lambda request: reply
    shipper = Shipper(scratch, store, s3.config())
    (line,) = shipper.once(status=1)
    assert words in line and len(line) < 600
    assert len(s3.puts()) == tries
    s3.fault = lambda request: None
    assert shipper.once() == []
    assert_holds_segments(s3, segments_of(store))
    assert len(s3.objects) == shipper.status()["sent"]
    saved = [path for name in ("elf", "vdso", "inlines") for path in store.glob(f"**/{name}")]
    assert len(s3.keys("symbols/")) == len(saved)


@pytest.mark.parametrize(
    ("keys", "env", "words"),
    [
        ({}, {"AWS_SECRET_ACCESS_KEY": "another-made-up-secret"}, "SignatureDoesNotMatch"),
        ({}, {"AWS_ACCESS_KEY_ID": "ANOTHERMADEUPKEY"}, "there is no key ****************)"),
        ({"bucket": "missing"}, {}, "create the bucket"),
        ({"region": "eu-north-1"}, {}, "check endpoint and region"),
    ],
)
def test_wrong_settings_give_one_line(store, s3, scratch, keys, env, words):
    (line,) = Shipper(scratch, store, s3.config(**keys), env=KEYS | env).once(status=1)
    assert words in line
    assert len(s3.puts()) == 1 and not s3.objects


def test_a_redirect_is_not_followed(store, s3, scratch):
    with S3().listen() as elsewhere:
        s3.fault = lambda request: Reply(307, headers={"Location": elsewhere.url + request.path})
        (line,) = Shipper(scratch, store, s3.config()).once(status=1)
    assert "redirects are not followed" in line
    assert not elsewhere.requests


def test_retry_after_is_obeyed(store, s3, scratch):
    busy = s3_error(503, "SlowDown", **{"Retry-After": 1})
    s3.fault = lambda request: busy if s3.puts() == [request] else None
    Shipper(scratch, store, s3.config()).once()
    assert s3.puts()[1].at - s3.puts()[0].at >= 0.99


def test_certificates_are_verified(store, scratch):
    right, other = make_certificate(scratch), make_certificate(scratch, "DNS:other.invalid")
    for certificate, authority in [(right, None), (right, other), (other, other)]:
        with S3(certificate).listen() as s3:
            config = s3.config(**({"ca-file": authority} if authority else {}))
            (line,) = Shipper(scratch, store, config).once(status=1)
        assert "cannot be verified" in line and not s3.requests
    with S3(right).listen() as s3:
        assert Shipper(scratch, store, s3.config(**{"ca-file": right})).once() == []
    assert_holds_segments(s3, segments_of(store))


@pytest.mark.parametrize(
    "reply",
    [
        s3_error(400, "EntityTooLarge"),
        s3_error(500, "InternalError"),
        s3_error(403, "AccessDenied"),
    ],
    ids=lambda reply: reply.status,
)
def test_one_refused_object_blocks_no_other(store, s3, scratch, reply):
    first, *others = segments_of(store)
    s3.fault = lambda request: reply if request.body == first.read_bytes() else None
    shipper = Shipper(scratch, store, s3.config())
    (line,) = shipper.once(status=1)
    assert first.name.split(".")[0] in line
    assert_holds_segments(s3, others)
    assert len(s3.keys("tables/")) == 3
    assert shipper.status()["refused"] == shipper.status()["set_aside"] == (reply.status == 400)
    s3.fault = lambda request: None
    shipper.once()
    assert_holds_segments(s3, [first, *others])


def test_a_refusal_of_everything_is_left_to_the_operator(store, s3, scratch):
    s3.fault = lambda request: s3_error(400, "InvalidRequest")
    shipper = Shipper(scratch, store, s3.config())
    assert "one object after another" in shipper.once(status=1)[-1]
    assert len(s3.puts()) == 5 and shipper.status()["waiting"] > 0
    s3.fault = lambda request: None
    shipper.once()
    assert_holds_segments(s3, segments_of(store))


def test_a_refused_segment_that_expires_is_counted(store, s3, scratch):
    first = segments_of(store)[0]
    body = first.read_bytes()
    s3.fault = lambda request: request.body == body and s3_error(400, "EntityTooLarge")
    shipper = Shipper(scratch, store, s3.config())
    shipper.once(status=1)
    first.unlink()
    shipper.once()
    assert shipper.status()["expired"] == 1


def test_a_denied_prefix_blocks_no_other(store, s3, scratch):
    s3.fault = lambda request: "/symbols/" in request.path and s3_error(403, "AccessDenied")
    Shipper(scratch, store, s3.config()).once(status=1)
    assert_holds_segments(s3, segments_of(store))


def test_a_file_that_is_no_segment_is_set_aside(store, s3, scratch):
    first, *others = segments_of(store)
    first.write_bytes(b"not perf.data" * 100)
    (line,) = Shipper(scratch, store, s3.config()).once(status=1)
    assert "set aside" in line
    assert_holds_segments(s3, others)


def test_bandwidth_is_limited(store, s3, scratch):
    Shipper(scratch / "free", store, s3.config()).once()
    size = sum(map(len, s3.objects.values()))
    s3.objects.clear()
    began = time.monotonic()
    Shipper(scratch / "limited", store, s3.config(), **{"bandwidth-limit": size * 2}).once()
    assert time.monotonic() - began >= 0.5
    assert_holds_segments(s3, segments_of(store))


def test_keys_come_from_credentials_and_appear_nowhere(store, s3, scratch):
    token, folder = "made-up-token" * 100, scratch / "credentials"
    folder.mkdir()
    (folder / "aws-access-key-id").write_text(f"{ACCESS_KEY}\n")
    (folder / "aws-secret-access-key").write_text(f"{SECRET_KEY}\r\n")
    (folder / "aws-session-token").write_text(token)
    env = {"CREDENTIALS_DIRECTORY": folder, "AWS_ACCESS_KEY_ID": "IGNORED"}
    shipper = Shipper(scratch / "ship", store, s3.config(), env=env)
    s3.fault = lambda request: s3_error(400, "InvalidToken", f"{ACCESS_KEY} {SECRET_KEY} {token}")
    (line,) = shipper.once(status=1)
    written = line + "".join(path.read_text() for path in shipper.state.iterdir())
    assert "InvalidToken" in line and not re.search("(?i)made-?up", written)

    s3.fault = lambda request: None
    shipper.once()
    assert {request.headers["x-amz-security-token"] for request in s3.requests} == {token}


@pytest.mark.parametrize(
    ("keys", "env", "words"),
    [
        ({"endpoint": "https://me:hunter2@127.0.0.1"}, KEYS, "must not hold a user or a password"),
        ({"endpoint": "file:///hunter2"}, KEYS, "not a URL"),
        ({"secret-key": "hunter2"}, KEYS, "secret-key"),
        ({"bucket": "a/b"}, KEYS, "is not a name"),
        ({"buckt": "a"}, KEYS, "did you mean bucket"),
        ({"prefix": "a/../b"}, KEYS, "folder names"),
        ({"ca-file": "/nonexistent"}, KEYS, "cannot read /nonexistent"),
        ({}, {}, "AWS_ACCESS_KEY_ID"),
        ({}, KEYS | {"AWS_SESSION_TOKEN": "hunter2\r\nX-Other: 1"}, "control character"),
    ],
)
def test_bad_configuration_is_refused(s3, scratch, keys, env, words):
    (line,) = Shipper(scratch, scratch, s3.config(**keys), env=env).once(status=2)
    assert words in line and "hunter2" not in line
    assert not s3.requests


def test_there_is_no_default_destination(scratch):
    (line,) = Shipper(scratch, scratch, {}).once(status=2)
    assert "names no destination" in line
    (line,) = Shipper(scratch, scratch, {"s3": {"bucket": "b"}}).once(status=2)
    assert "has no 'endpoint'" in line


def test_a_long_backlog_takes_no_more_descriptors_than_a_short_one(store, s3, scratch):
    first = segments_of(store)[0]
    for number in range(4, 101):
        os.link(first, first.with_name(first.name.replace("-000001", f"-{number:06}")))
    shipper = Shipper(scratch, store, s3.config())
    shipper.command[:0] = ["prlimit", "--nofile=64"]
    assert shipper.once() == []
    tables = [gzip.decompress(s3.objects[key]) for key in s3.keys("tables/")]
    assert len(tables) == 100 and all(b"busy_inner" in table for table in tables)


@pytest.mark.parametrize("tree", ["tables", "symbols"])
def test_a_full_temporary_folder_holds_up_no_segment(store, s3, scratch, tree):
    if tree == "tables":
        shutil.rmtree(store / "symbols")
    script = 'mount -t tmpfs -o size=4k none "$0" && head -c 4096 /dev/zero >"$0/x" && exec "$@"'
    (scratch / "full").mkdir()
    shipper = Shipper(scratch, store, s3.config(), env=KEYS | {"TMPDIR": scratch / "full"})
    command = shipper.command
    shipper.command = ["unshare", "--mount", "sh", "-c", script, scratch / "full", *command]
    (line,) = shipper.once(status=1)
    assert f"cannot send {tree[:5]}" in line and "No space" in line and "set TMPDIR" in line
    assert_holds_segments(s3, segments_of(store))
    assert s3.keys("") == s3.keys("segments/")

    shipper.command = command
    assert not any("cannot" in line for line in shipper.once())
    assert s3.keys(f"{tree}/")


def test_a_missing_temporary_folder_is_not_taken_for_expiry(store, s3, scratch):
    shipper = Shipper(scratch, store, s3.config(), env=KEYS | {"TMPDIR": scratch / "missing"})
    assert "set TMPDIR" in shipper.once(status=1)[0]
    (scratch / "missing").mkdir()
    shipper.once()
    assert len(s3.keys("tables/")) == len(segments_of(store))


def test_an_incident_is_found_beside_a_store_that_is_at_rest(store, s3, scratch):
    folder, shipper = store / "incidents", Shipper(scratch, store, s3.config())
    folder.mkdir(exist_ok=True)
    with shipper.following():
        wait_for(shipper.is_caught_up, "the segments")
        # Until then, the shipper does not trust a folder's timestamp, and lists it at every look.
        wait_for(lambda: time.time() - folder.stat().st_ctime > 3.5, "the folder to age")
        os.link(segments_of(store)[0], folder / "late.perf.data")
        wait_for(lambda: s3.keys("incidents/"), "the incident")


def test_symbols_that_are_saved_late_name_the_next_table(daemon, s3, scratch):
    program = shutil.copy(workload("busy"), scratch / "gone")
    record(daemon, {"web.service": program}, segments=2)
    daemon.stop()
    program.unlink()
    late = [*(daemon.store / "symbols/.build-id").iterdir(), segments_of(daemon.store)[1]]
    for path in late:
        path.rename(scratch / path.name)
    with Shipper(scratch, daemon.store, s3.config()).following():
        wait_for(lambda: s3.keys("tables/"), "the first table")
        for path in late:
            (scratch / path.name).rename(path)
        wait_for(lambda: len(s3.keys("tables/")) == 2, "the second table")
    tables = [gzip.decompress(s3.objects[key]) for key in s3.keys("tables/")]
    assert [b"busy_inner" in table for table in tables] == [False, True]


def test_the_systems_authorities_are_trusted(store, scratch):
    certificate, authorities = make_certificate(scratch), scratch / "certs"
    authorities.mkdir()
    shutil.copy(certificate, authorities / "ca-certificates.crt")
    with S3(certificate).listen() as s3:
        shipper = Shipper(scratch, store, s3.config())
        script = 'mount --bind "$0" /etc/ssl/certs && exec "$@"'
        shipper.command[:0] = ["unshare", "--mount", "sh", "-c", script, authorities]
        assert shipper.once() == []
        assert_holds_segments(s3, segments_of(store))


def test_the_environment_may_name_the_authorities(store, scratch):
    certificate, other = make_certificate(scratch), make_certificate(scratch, "DNS:other")
    env = KEYS | {"SSL_CERT_FILE": certificate}
    with S3(certificate).listen() as s3:
        (line,) = Shipper(scratch, store, s3.config(**{"ca-file": other}), env=env).once(status=1)
        assert "cannot be verified" in line
        assert Shipper(scratch, store, s3.config(), env=env).once() == []


def test_a_mended_file_of_authorities_needs_no_restart(store, scratch):
    certificate, trusted = make_certificate(scratch), make_certificate(scratch, "DNS:other")
    with S3(certificate).listen() as s3:
        shipper = Shipper(scratch, store, s3.config(**{"ca-file": trusted}))
        with shipper.following():
            wait_for(lambda: shipper.status().get("failures"), "a failure")
            assert "cannot be verified" in shipper.status()["error"] and not s3.requests
            shutil.copy(certificate, trusted)
            wait_for(shipper.is_caught_up, "the shipper to catch up")


def test_a_missing_store_loses_no_progress(store, s3, scratch):
    shipper = Shipper(scratch, store, s3.config())
    shipper.once()
    s3.requests.clear()
    store.rename(scratch / "away")
    (line,) = shipper.once(status=1)
    assert "cannot read the store" in line
    (scratch / "away").rename(store)
    assert shipper.once() == [] and not s3.requests


def test_two_shippers_do_not_share_a_state_folder(store, s3, scratch):
    shipper = Shipper(scratch, store, s3.config())
    with shipper.following():
        wait_for(shipper.status, "the first to start")
        (line,) = shipper.once(status=1)
    assert "another perfcomp-ship" in line


def test_a_downloaded_bucket_has_names_and_hosts(recording, new_daemon, s3, scratch):
    other = new_daemon().start(prefix=named_host("web2"))
    # A build that is gone by the time of the report, so only the bucket has its names.
    program = shutil.copy(workload("wander"), scratch / "gone")
    record(other, {"db.service": program}, segments=1, seconds=0.3)
    program.unlink()
    stores = {ODD_HOST: recording.store, "web2": other.store}
    for number, store in enumerate(stores.values()):
        Shipper(scratch / str(number), store, s3.config(prefix="fleet")).once()
    copy = s3.download(scratch / "copy")
    by_host = {row["name"]: row["self"] for row in report(copy, "--by", "host")["rows"]}
    assert by_host == {
        host: report(store / "sessions")["samples"] for host, store in stores.items()
    }
    assert {row["name"] for row in report(copy)["rows"][:2]} == {"busy_inner", "wander_leaf"}
