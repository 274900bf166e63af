"""perfctl serve: its guards and bounds, and its page in a browser."""

import contextlib
import gzip
import json
import os
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from support.page import Page, SettledPage, browser
from support.perf import perf_count
from support.programs import Perfctl, run, running
from support.served import samples_in, serving
from support.store import make_store
from support.symbols import recorded_group
from support.waiting import wait_for
from support.workloads import workload

SEGMENTS, ROUNDS, SAMPLES = 40, 120, 50
PER_SECOND = 2 * SAMPLES


@pytest.fixture(scope="module")
def stored(module_scratch):
    """80 minutes, less the two of a segment that has been deleted."""
    store = module_scratch / "store"
    make_store(store, segments=SEGMENTS, rounds=ROUNDS, samples=SAMPLES)[SEGMENTS // 2].unlink()
    return Perfctl(module_scratch, module_scratch / "none", store)


@pytest.fixture(scope="module")
def server(stored):
    with serving(stored, env={"TZ": "UTC"}) as served:
        yield served


@pytest.fixture(scope="module")
def driver(module_scratch):
    with browser(module_scratch) as chromium:
        yield chromium


@pytest.fixture
def page(driver, server):
    opened = Page(driver, server.url)
    opened.wait_for_text("range", "samples")
    yield opened
    assert opened.complaints() == []


def last(server, seconds):
    end = server.json("/source")["all"]["end"]
    return f"{end - 1000 * seconds}_{end}"


@pytest.mark.parametrize("path", ["/", "/source", "/download", "/nothing"])
def test_only_the_token_the_right_host_and_no_other_origin_get_an_answer(server, path):
    own = server.address.netloc
    for options in [
        {"token": ""},
        {"token": server.token[:-1]},
        {"token": "0" * 32},
        {"headers": {"Host": f"example.org:{server.address.port}"}},
        {"headers": {"Host": "localhost.example.org"}},
        {"headers": {"Origin": "http://example.org"}},
        {"headers": {"Origin": "null"}},
        {"headers": {"Origin": f"http://127.0.0.1:{server.address.port + 1}"}},
    ]:
        assert server.get(path, **options)[0] == 403, options
    forwarded = {"Host": "localhost:7070", "Origin": "http://localhost:7070"}
    for headers in [{"Origin": f"http://{own}"}, {"Host": "[::1]:1"}, forwarded]:
        assert server.get(path, headers=headers)[0] != 403


def test_bad_requests_are_refused_and_the_server_goes_on(server):
    time = last(server, 1)
    assert server.address.hostname == "127.0.0.1"
    assert server.get("/../sessions/default")[0] == 404
    assert server.get("/source", method="POST")[0] in (405, 501)
    with contextlib.suppress(ConnectionError):
        assert server.get("/source", padding="x" * 40_000)[0] in (400, 413)
    for values in [{}, {"time": "5_1"}, {"time": "nan_inf"}, {"time": "1_1e300"}]:
        assert server.get("/profile", **values)[0] == 400
    for values in [{"pid": "x"}, {"measure": "x"}, {"measure": "waits", "wait": "x"}]:
        assert server.get("/profile", time=time, **values)[0] == 400
    assert server.get("/chart", time=server.all_time(), heat=1)[0] == 400
    assert server.get("/download", time=time, format="../x")[0] == 400
    assert b"nothing was recorded" in server.get("/profile", time="1_2")[1]
    assert samples_in(server.json("/profile", time=time, input="other.data")) == PER_SECOND
    policy = server.get("/")[1].split(b"Content-Security-Policy")[1].split(b">")[0]
    assert b"default-src 'none'" in policy
    assert b"unsafe" not in policy


def test_a_long_timeline_comes_from_the_index_and_agrees_with_the_samples(server):
    time = server.all_time()
    quick, exact = server.json("/chart", time=time), server.json("/chart", time=time, cpus="0-1")
    assert (quick["estimated"], exact["estimated"]) == (True, False)
    assert quick["time"]["recorded"] == exact["time"]["recorded"]
    assert [gap["text"] for gap in quick["time"]["gaps"]] == ["deleted"]
    rates = [sum(each) for each in zip(*(layer["rates"] for layer in exact["layers"]), strict=True)]
    assert max(rates) > 0
    # The made-up samples claim a period of 1 ns, where their event says 99 Hz.
    assert quick["layers"][0]["rates"] == pytest.approx([r * 1e9 / 99 for r in rates], rel=0.02)


def test_downloads_are_what_the_commands_give(server, stored, scratch):
    time = last(server, 10)
    since, until = (f"@{float(ms) / 1000}" for ms in time.split("_"))
    folded = stored("export", "--format", "folded", "--since", since, "--until", until).stdout
    assert server.get("/download", time=time, format="folded") == (200, folded.encode())
    assert b"stage119" in gzip.decompress(server.get("/download", time=time, format="pprof")[1])
    for values, count in [({}, 10 * PER_SECOND), ({"cpus": 0}, 10 * SAMPLES)]:
        (scratch / "got").write_bytes(
            server.get("/download", time=time, format="perf", **values)[1]
        )
        assert perf_count(scratch / "got") == count


@pytest.mark.threads
def test_requests_at_once_are_answered_or_told_to_wait(server):
    time, answers = last(server, 60), []

    def ask(path):
        answers.append((path, *server.get(path, time=time)))

    paths = ["/profile", "/chart", "/choices"] * 12
    threads = [threading.Thread(target=ask, args=[path]) for path in paths]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(answers) == len(paths)
    assert {status for _, status, _ in answers} <= {200, 503}
    profiles = [body for path, status, body in answers if (path, status) == ("/profile", 200)]
    assert {samples_in(json.loads(body)) for body in profiles} == {60 * PER_SECOND}


def test_an_abandoned_query_is_cancelled(server):
    def bytes_read():
        return int(Path(f"/proc/{server.process.pid}/io").read_text().split()[1])

    time, moment = server.all_time(), last(server, 1)
    before = bytes_read()
    server.json("/profile", time=time)
    whole = bytes_read() - before
    for _ in range(6):
        server.send("/profile", time=time).close()
    server.json("/profile", time=moment)
    assert bytes_read() - before - whole < 2 * whole


def test_idle_connections_are_bounded(stored):
    with serving(stored) as served:
        descriptors = Path(f"/proc/{served.process.pid}/fd")
        with contextlib.ExitStack() as stack:
            for _ in range(300):
                connection = stack.enter_context(socket.socket())
                connection.setblocking(False)
                connection.connect_ex(("127.0.0.1", served.address.port))
            wait_for(lambda: len(os.listdir(descriptors)) > 100)
            assert len(os.listdir(descriptors)) < 290
        assert served.get("/source")[0] == 200


def test_the_command_line_chooses_the_first_window_and_limits_all(stored):
    with serving(stored, "--last", "1h", "--comm", "other") as served:
        first = served.json("/source")["first"]
        assert 30 * 60_000 < first["end"] - first["start"] <= 3_600_000
        assert samples_in(served.json("/profile", time=last(served, 5))) == 0
        assert served.get("/profile", time=last(served, 5), comm="*")[0] == 400
        assert "already in use" in stored.error("serve", "--listen", served.address.netloc)
    assert "ADDRESS:PORT" in stored.error("serve", "--listen", "localhost", status=2)
    assert "cannot open" in stored.error("serve", "-i", "missing.data")


def test_a_bundle_in_a_pipe_can_be_asked_again(stored, scratch):
    stored("snapshot", "--bundle", "-o", scratch / "b.tar.zst")
    with (
        subprocess.Popen(["cat", scratch / "b.tar.zst"], stdout=subprocess.PIPE) as cat,
        serving(stored, "-i", "-", stdin=cat.stdout) as served,
    ):
        for seconds in (1, 2):
            data = served.json("/profile", time=last(served, seconds))
            assert samples_in(data) == seconds * PER_SECOND
        assert data["title"].startswith("standard input")


def test_the_page_opens_on_all_time_and_zooms_to_milliseconds(page, driver):
    assert page.text("range").endswith(f"{300 * PER_SECOND:,} samples")
    page.wait_for_text("series", "from the index")
    assert page.hover_time(0.512)[1:] == ["Not recorded", "Gap: deleted"]
    page.drag_time(0.45, 0.55)
    page.wait_for_text("range", "· 1 gap ·")
    page.drag_time(0.1, 0.2)
    page.wait_for_text("range", "(8m")
    page.press("g", "40ms", Keys.ENTER)
    wait_for(lambda: "(5ms)" in page.hover_time(0.5)[0])
    shown = page.wait_for_text("range", "samples")
    assert "(40ms)" in shown
    driver.refresh()
    assert page.wait_for_text("range", "samples") == shown
    driver.back()
    page.wait_for_text("range", "(8m")


def test_two_selections_make_a_comparison_that_can_be_saved(page, driver, scratch):
    page.press("g", "10s", Keys.ENTER)
    page.wait_for_text("range", f" {10 * PER_SECOND:,} samples")
    page.element("compare").click()
    page.drag_time(0.05, 0.3)
    page.wait_for_text("legend", "grew")
    page.press("f")
    rows = page.rows("#table")
    # Five minutes before the end is the middle of a segment.
    assert {row[-1][:6] for row in rows[1:11]} == {"stage6"}
    assert rows[1][0].startswith("+")

    where = {"behavior": "allow", "downloadPath": str(scratch)}
    driver.execute_cdp_cmd("Browser.setDownloadBehavior", where)
    Select(page.element("download")).select_by_value("html")
    (saved,) = wait_for(lambda: list(scratch.glob("perfcomp-*.html")))
    alone = Page(driver, saved)
    alone.press("f")
    assert alone.rows("#table") == rows


def test_the_heat_map_selects_within_a_second(page):
    page.press("g", "2s", Keys.ENTER, "h")
    wait_for(lambda: "(20ms)" in page.hover_time(0.4)[0])
    page.drag_time(0.4, 0.41)
    page.wait_for_text("range", "(20ms)")
    with page.sized(640, 400):
        page.press("h")
        assert page.element("viewport").rect["height"] > 150


def test_the_zoom_and_the_search_outlast_a_new_selection(page):
    name = page.hover(1, 0.001)[0]
    page.click(1, 0.001)
    page.press("i", "/", f"{name}|other ", Keys.ENTER, "g", "1ms", Keys.ENTER)
    page.wait_for_text("range", "sample")
    page.press("g", "3m", Keys.ENTER)
    page.wait_for_text("range", f" {180 * PER_SECOND:,} samples")
    assert page.text("reset") == f"in {name}"
    assert page.hover(1, 0.001)[0].startswith(f"{name}+0x")
    assert page.text("matched").startswith(f"Matched 100.0% of {name}")


def test_one_host_of_several_can_be_chosen(new_daemon, perfctl, driver, scratch):
    daemon, samples = new_daemon(), {}
    for host in ("east", "west"):
        daemon.start(f"[labels]\nhost = {host}\n")
        with recorded_group(daemon) as group:
            run(*group.prefix, workload("busy"), 0.1)
        samples[host] = perf_count(daemon.snapshot(output=f"{host}.data"))
        (daemon.folder / f"{host}.data").rename(scratch / f"{host}.data")
        daemon.perfctl("remove", "default")
        daemon.stop()
    with serving(perfctl, "-i", "east.data", "-i", "west.data") as served:
        assert b"no host" in served.get("/profile", time=served.all_time(), host="north")[1]
        page = Page(driver, served.url)
        page.wait_for_text("range", f" {sum(samples.values())} samples")
        for host, count in samples.items():
            page.wait_for_text("filter-host", host)
            Select(page.element("filter-host")).select_by_value(host)
            page.wait_for_text("title", f"only {host}")
            assert page.text("range").endswith(f" {count} samples")


SERVICE = """
import sys, time
def encode():
    return sum(i * i for i in range(20_000))
while True:
    encode()
    time.sleep(0.02)
"""


def test_a_live_store_with_waits_a_language_an_incident_and_a_finding(daemon, driver):
    with (
        recorded_group(daemon) as group,
        running(*group.prefix, "/usr/bin/python3", "-c", SERVICE),
        serving(daemon.perfctl) as served,
    ):
        steps = ["serve", "serve", "reindex", "lock", "serve"]
        run(*group.prefix, workload("stalls"), daemon.folder / "lock", *steps)
        daemon.perfctl("trigger", "--reason", "<b>slow</b>", "--after", "1ms", "--wait")
        page = Page(driver, served.url)
        page.wait_for_text("legend", "Python")
        wait_for(lambda: "Incident: <b>slow</b>" in page.hover_time(0.5))
        Select(page.element("frames")).select_by_value("native")
        wait_for(lambda: "Python" not in page.text("legend"))

        page.press("w")
        page.wait_for_text("findings", "reindex")
        card = "//article[contains(., 'used more CPU in') and contains(., 'reindex')]/button"
        driver.find_element("xpath", card).click()
        page.wait_for_text("legend", "grew")
        assert page.text("details").startswith("reindex\n+")
        assert page.element("filter-comm").get_property("value") == "stalls"

        page = SettledPage(driver, f"{served.url}#measure=waits&wait=lock&comm=stalls")
        page.press("f")
        assert page.rows("#table")[1][-1] == "open_ledger"
        assert page.text("range").endswith("s in all")
        assert page.complaints() == []
