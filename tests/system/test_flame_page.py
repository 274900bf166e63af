"""The page of `flame` and `serve`, by clicking, on profiles whose figures are known."""

import contextlib
import itertools
import math
import random

import pytest
from selenium.webdriver.common.keys import Keys

from support.described import record_described
from support.needs import need_program, need_sampling
from support.page import Page, SettledPage, browser
from support.perf import perf
from support.programs import helper_program, run
from support.served import serving
from support.workloads import workload

# 8 of 10 seconds are recorded. The frames of row 3 lie at 0-50%, 50-75% and 75-100%.
SERVICE = """profile 10
row 0 200 web\tmain\tparse\tl:malloc
gap 2 4
row 5 300 web\tmain\trender\tl:malloc
row 6 100 web\tmain\trender\tl:write\tk:sys_write
row 9 200 db\tmain\tscan
"""


@pytest.fixture(scope="module")
def driver(module_scratch):
    with browser(module_scratch) as chromium:
        yield chromium


@pytest.fixture
def show(driver, scratch):
    """Opens the page of a described profile. It must raise no error, whatever the test does."""
    pages = []

    def show(description, **options):
        path = scratch / "flame.html"
        with path.open("w") as out:
            command = [helper_program("render-made"), "page"]
            run(*command, stdin_data=description, stdout=out, env={"TZ": "CET-1"})
        pages.append(Page(driver, path, **options))
        return pages[-1]

    yield show
    assert [page.complaints() for page in pages] == [[]] * len(pages)


@pytest.fixture(params=["file", "served"])
def explore(request, driver, perfctl, scratch):
    """Like `show`, through the commands. With `base`, second 1 is compared with second 0."""
    zone = {"TZ": "CET-1"}
    with contextlib.ExitStack() as stack:

        def explore(description, base=False):
            record_described(description, scratch / "made.data")
            start = 1_772_334_600
            if request.param == "served":
                url = stack.enter_context(serving(perfctl, "-i", "made.data", env=zone)).url
                times = f"#base={start}000_{start + 1}000&time={start + 1}000_{start + 2}000"
                page = SettledPage(driver, url + times * base)
            else:
                times = ["--base-since", f"@{start}", "--base-until", f"@{start + 1}"]
                times += ["--since", f"@{start + 1}", "--until", f"@{start + 2}"]
                command = ["diff", *times] if base else ["flame"]
                perfctl(*command, "-i", "made.data", "-o", "made.html", env=zone)
                page = Page(driver, scratch / "made.html")
            stack.callback(check_complaints, page)
            page.wait_for_text("range", "samples")
            return page

        yield explore


def check_complaints(page):
    assert page.complaints() == []


def test_frames_have_their_figures_and_kernel_frames_stand_apart(show, driver):
    page = show(SERVICE)
    assert page.text("range") == "04:10:00 – 04:10:10 CET (10s) · 1.00 cores · 800 samples"
    assert "2s not recorded" in page.text("facts")
    assert page.hover(3, 0.2)[:2] == ["render", "50.0% · 0.50 cores · 400 samples · self 0.0%"]
    assert page.hover(4, 0.2)[2] == "user · lib.so"
    assert page.hover(5, 0.45)[::2] == ["sys_write", "kernel · [kernel]"]
    assert page.hover(5, 0.2) == []
    red, _, blue = page.colour(4, 0.45)
    assert red > blue + 50
    red, _, blue = page.colour(5, 0.45)
    assert blue > red + 50
    assert driver.execute_script("return performance.getEntriesByType('resource')") == []


def test_each_language_has_its_colour(show):
    names = ["java.f", "javascript.f", "l:f", "main", "php.f", "python.f"]
    rows = "profile 1\n" + "".join(f"row 0 {100 - i} t\t{name}\n" for i, name in enumerate(names))
    for scheme in ("light", "dark"):
        page = show(rows, scheme=scheme)
        assert page.text("legend").split()[1:5] == ["Python", "Java", "JavaScript", "PHP"]
        colours = [page.colour(2, (i + 0.5) / len(names)) for i in range(len(names))]
        assert min(itertools.starmap(math.dist, itertools.combinations(colours, 2))) > 20


def test_a_click_zooms(show):
    page = show(SERVICE)
    page.click(3, 0.2)
    assert page.hover(4, 0.7)[0] == "malloc"
    assert page.hover(4, 0.8)[:2] == ["write", "12.5% · 0.13 cores · 100 samples · self 0.0%"]
    page.element("reset").click()
    assert page.hover(3, 0.8)[0] == "scan"


def test_search_counts_each_sample_once(explore):
    page = explore(SERVICE)
    plain = page.colour(4, 0.2)
    page.press("/", "MALL")
    assert page.text("matched") == "Matched 62.5% · 0.50 cores · 500 samples"
    assert page.colour(4, 0.2) == page.colour(4, 0.6) != plain
    for query, result in [
        ("write", "Matched 12.5% · 0.10 cores · 100 samples"),
        ("/^(scan|parse)$/", "Matched 50.0% · 0.40 cores · 400 samples"),
        ("scan | parse", "Matched 50.0% · 0.40 cores · 400 samples"),
        ("^sc.*n$", "Matched 25.0% · 0.20 cores · 200 samples"),
        ("malloc ", "Matched 62.5% · 0.50 cores · 500 samples"),
        ("sys_write [k]", "Matched 12.5% · 0.10 cores · 100 samples"),
        ("(", "No match"),
        ("/(/", "Not a valid regular expression"),
    ]:
        page.press(Keys.ESCAPE, "/", query)
        assert page.wait_for_text("matched", result) == result


def test_the_inverted_view_joins_a_function_over_its_callers(show):
    page = show(SERVICE)
    page.element("invert").click()
    assert page.hover(1, 0.3)[:2] == ["malloc", "62.5% · 0.63 cores · 500 samples"]
    assert [page.hover(2, across)[0] for across in (0.2, 0.5)] == ["render", "parse"]


def test_dragging_selects_time_and_gaps_are_shaded(show):
    page = show(SERVICE)
    assert page.hover_time(0.25)[1:] == ["Not recorded", "Gap: daemon-down"]
    assert page.hover_time(0.45)[1:] == ["0.00 cores"]
    assert page.hover_time(0.55)[1:] == ["3.00 cores", "user 3.00"]
    assert sum(page.pixel("timeline", 0.25, 70)) < sum(page.pixel("timeline", 0.45, 70)) - 50

    page.drag_time(0.65, 0.35)
    assert page.text("range") == "04:10:03 – 04:10:07 CET (4s) · 1.33 cores · 400 samples"
    assert page.hover(3, 0.9)[:2] == ["render", "100.0% · 1.33 cores · 400 samples · self 0.0%"]
    page.drag_time(0.21, 0.39)
    assert page.element("empty").is_displayed()
    page.element("clear-range").click()
    assert page.text("range").endswith("800 samples")


def test_the_keyboard_does_all_that_the_pointer_does(show):
    page = show(SERVICE)

    def after(*keys):
        page.press(*keys)
        return page.text("details").splitlines()[0]

    assert after(Keys.DOWN * 3) == "render"
    assert after(Keys.RIGHT, Keys.ENTER) == "parse"
    assert page.hover(4, 0.95)[0] == "malloc"
    assert after(Keys.BACKSPACE) == "main"
    assert after(Keys.ESCAPE, "/", "malloc", Keys.ENTER, Keys.UP) == "render"
    assert after("nn", Keys.UP, "s") == "parse"
    assert page.text("matched").startswith("Matched 25.0%")
    assert after(Keys.ESCAPE, "i", Keys.DOWN) == "malloc"

    page.press("t", Keys.RIGHT)
    assert page.text("range") == "04:10:05 – 04:10:06 CET (1s) · 3.00 cores · 300 samples"
    page.press(Keys.RIGHT, holding=Keys.SHIFT)
    assert page.text("range").endswith("(2s) · 2.00 cores · 400 samples")
    page.press(Keys.UP, Keys.END)
    assert page.text("range").startswith("04:10:06 – 04:10:10")
    page.press("?")
    assert page.element("help").is_displayed()


def test_an_endless_expression_is_stopped(explore):
    page = explore("row 0 100 t\t" + "a_long_name" * 6 + "\n")
    page.element("search").send_keys(r"/^(\w+)*::$/")
    page.wait_for_text("matched", "takes too long")
    page.press(Keys.ESCAPE, "/", "long")
    assert page.text("matched").startswith("Matched 100.0%")


def test_a_reload_keeps_the_view_and_back_undoes_a_step(explore, driver):
    page = explore(SERVICE)
    page.drag_time(0.15, 0.75)
    page.click(3, 0.2)
    page.press("i", "/", "write", Keys.ENTER)

    def seen():
        return page.text("range"), page.text("matched"), page.text("reset"), page.hover(1, 0.9)

    before = seen()
    assert before[1].startswith("Matched 25.0% of render")
    driver.refresh()
    assert seen() == before
    driver.back()
    assert (page.text("matched"), page.hover(1, 0.9)[0]) == ("", "sys_write")
    driver.back()
    assert page.hover(1, 0.9)[0] == "web"
    driver.back()
    assert not page.element("reset").is_displayed()


ALLOCATIONS = """profile 1
row 0 142 web\tparse\tl:malloc
row 0 461 web\trender\tl:malloc\tl:_int_malloc
row 0 397 db\tscan
"""


def test_inverting_keeps_the_zoom_and_a_function_has_all_its_callers(explore):
    page = explore(ALLOCATIONS)
    page.click(1, 0.3)
    page.press("i")
    assert [page.hover(1, across)[0] for across in (0.1, 0.95)] == ["_int_malloc", "malloc"]
    page.click(1, 0.95)
    assert page.hover(1, 0.5)[:2] == ["malloc", "60.3% · 6.03 cores · 603 samples"]
    assert [page.hover(2, across)[0] for across in (0.1, 0.95)] == ["render", "parse"]


def test_the_table_ranks_the_zoom_and_sums_callers_and_callees(explore, driver):
    page = explore(ALLOCATIONS)
    page.click(1, 0.3)
    page.press("f")
    assert page.rows("#table")[1:3] == [
        ["76.5%", "4.61", "76.5%", "4.61", "_int_malloc"],
        ["23.5%", "1.42", "100.0%", "6.03", "malloc"],
    ]
    page.press(Keys.DOWN)
    assert page.rows("#function") == [
        ["76.5%", "4.61", "render"],
        ["23.5%", "1.42", "parse"],
        ["76.5%", "4.61", "_int_malloc"],
    ]
    driver.find_element("xpath", "//th/button[.='Total']").click()
    assert page.rows("#table")[1][-1] == "malloc"


def test_the_zoom_outlasts_a_time_in_which_it_was_idle(explore):
    page = explore(SERVICE)
    page.click(3, 0.2)
    page.drag_time(0.05, 0.15)
    assert page.text("empty") == "No samples of render in this stretch of time."
    page.drag_time(0.05, 0.55)
    assert page.hover(3, 0.95)[0] == "render"


def test_narrow_frames_can_be_reached(explore):
    rows = "".join(f"row 0 {1 + (i < 50)} t\tsmall_{i}\tleaf_{i}\n" for i in range(100))
    page = explore(f"profile 1\nrow 0 20000 t\tbig\n{rows}")
    page.click(1, 0.5)
    page.click(2, 0.998)
    assert page.hover(2, 0.01)[0].startswith("small_")
    assert page.hover(2, 0.95)[0] == "60 frames too narrow to draw"
    page.press(Keys.ESCAPE, "/", "leaf_77", Keys.ENTER, Keys.ENTER)
    assert page.hover(3, 0.5)[0] == "leaf_77"


def test_a_few_keys_select_a_time_and_copy_a_frame(explore):
    page = explore(SERVICE)
    for keys, selected in [
        (["g", "4:10:05 +3s", Keys.ENTER], "04:10:05 – 04:10:08"),
        (["g", "04:10:01-04:10:02", Keys.ENTER], "04:10:01 – 04:10:02"),
        (["g", "3 s", Keys.ENTER], "04:10:01 – 04:10:04"),
        (["t", Keys.UP, "t"], "04:10:01 – 04:10:07"),
    ]:
        page.press(*keys)
        assert page.text("range").replace(".000", "").startswith(selected)
    page.press(Keys.DOWN * 3, "c", "/")
    page.press("v", holding=Keys.CONTROL)
    assert page.element("search").get_property("value") == "render"


def test_a_comparison_sorts_by_growth_and_fits_a_small_window(explore):
    base = "row 0 600 t\tbig\nrow 0 10 t\tgrown\nrow 0 20 t\tgone\n"
    page = explore(base + "row 1 500 t\tbig\nrow 1 90 t\tgrown\n", base=True)
    page.element("order").send_keys("by growth")
    assert page.hover(2, 0.02)[0] == "grown"
    page.element("search").send_keys("gone")
    assert page.text("matched") == "Matched −0.20 cores · base 0.20 cores · current 0.00 cores"
    with page.sized(640, 400):
        filters = page.element("choice").rect["height"]
        assert page.element("viewport").rect["height"] + filters > 170
    page.press(Keys.ESCAPE, "f")
    assert [row[-1] for row in page.rows("#table")[1:]] == ["grown", "gone", "big"]


def test_the_theme_follows_the_system_until_it_is_switched(show):
    page = show(SERVICE, scheme="dark")
    assert max(page.colour(0, 0.5)) < 100
    page.element("theme").click()
    assert min(page.colour(0, 0.5)) > 200


def test_odd_names_stay_text(show, scratch):
    names = ["</script><img src=x onerror=alert(1)>", "<!--]]>&amp;\"'\\", "\x1b[31m\udcff\uffff"]
    huge = "f<" + "pair<int&, char>, " * 3000
    rows = [f"row 0 1 t\t{name}" for name in [*names, f"{huge}1>", f"{huge}2>"]]
    page = show("\n".join(["profile 1", *rows, ""]))
    run(need_program("xmllint"), "--noout", scratch / "flame.html")
    shown = [page.hover(2, (i + 0.5) / 5) for i in range(5)]
    assert {lines[1] for lines in shown} == {"20.0% · 0.010 cores · 1 sample · self 20.0%"}
    assert {lines[0][:40] for lines in shown} == {*names[:2], "\\x1b[31m\\xff\uffff", huge[:40]}


def test_a_deep_stack_scrolls_and_a_cut_one_is_marked(show):
    frames = "\t".join(f"level_{i}" for i in range(1024))
    page = show(f"profile 1\nrow 0 5 t\t[truncated]\t{frames}\n")
    assert page.hover(2, 0.5)[::2] == [
        "[truncated]",
        "the outer frames of these stacks are missing",
    ]
    page.press("/", "level_1023", Keys.ENTER)
    assert page.element("viewport").get_property("scrollTop") > 19000
    assert page.hover(3, 0.5)[0].startswith(("level_99", "level_10"))


def test_an_idle_window_is_an_empty_page(show):
    page = show("profile 3\n")
    assert page.element("empty").is_displayed()
    page.press("i", Keys.DOWN, Keys.ENTER, "s", "n", "t", Keys.RIGHT)
    assert page.text("range").endswith("0.00 cores · 0 samples")


def test_a_comparison_shows_what_grew_and_what_is_gone(show):
    current = "profile 1\nrow 0 50 t\tsame\nrow 0 200 t\tgrown\n"
    base = "profile 10\nrow 0 500 t\tl:same\nrow 0 200 t\tgrown\nrow 0 800 t\tgone\n"
    page = show(current + base)
    assert page.hover(2, 0.3)[:2] == ["grown", "+1.80 cores · base 0.20 cores · current 2.00 cores"]
    assert page.hover(2, 0.7)[1] == "+0.00 cores · base 0.50 cores · current 0.50 cores"
    assert page.hover(2, 0.9)[:2] == ["gone", "−0.80 cores · base 0.80 cores · current 0.00 cores"]
    grown, gone = page.colour(2, 0.3), page.colour(2, 0.9)
    assert grown[0] > grown[2] + 80
    assert gone[2] > gone[0] + 80
    page.element("widths").send_keys("current")
    assert page.hover(2, 0.9)[0] == "same"


def test_a_hundred_thousand_stacks_keep_exact_figures(show):
    paths = list(itertools.product(range(10), repeat=5))
    random.Random(1).shuffle(paths)
    rows = [
        f"row {i // 1000} 1 t\t" + "\t".join(f"f{level}_{n}" for level, n in enumerate(path))
        for i, path in enumerate(paths)
    ]
    page = show("\n".join(["profile 100", *rows, ""]))
    assert page.hover(4, 0.005)[0] == "10 frames too narrow to draw"
    page.drag_time(0.255, 0.745)
    page.press("i", "/", "f4_7")
    matched = sum(path[4] == 7 for path in paths[25_000:75_000])
    assert page.text("matched").endswith(f" {matched:,} samples")


def test_the_page_of_a_real_recording_agrees_with_the_table(driver, perfctl, scratch):
    need_sampling()
    program = workload("busy", "-fno-omit-frame-pointer")
    perf(
        "record",
        "-e",
        "cpu-clock",
        "-F",
        999,
        "-g",
        "-N",
        "-o",
        scratch / "perf.data",
        program,
        0.2,
    )
    assert "Wrote    flame.html" in perfctl("flame", "-i", "perf.data").stdout
    assert (scratch / "flame.html").stat().st_mode & 0o777 == 0o600
    rows = perfctl.json("report", "-i", "perf.data")["rows"]
    (inner,) = (row for row in rows if row["name"] == "busy_inner")
    page = Page(driver, scratch / "flame.html")
    page.press("/", "busy_inner")
    assert page.text("matched").endswith(f" {inner['total']:,} samples")
    assert page.complaints() == []
