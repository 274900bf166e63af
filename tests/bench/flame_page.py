"""How quickly the flame graph page answers."""

import random

from support.page import Page, browser
from support.programs import helper_program, run

STACKS = 100_000
SECONDS = 300

# Each returns the milliseconds from an event to the end of the painting that it causes.
TIMED = """
const timeline = document.getElementById("timeline"), graph = document.getElementById("graph");
const key = (key) => document.dispatchEvent(new KeyboardEvent("keydown", {key}));
const point = (canvas, type, x, y) => canvas.dispatchEvent(new PointerEvent(type, {
    pointerId: 1, clientX: x, clientY: canvas.getBoundingClientRect().top + y}));
const search = document.getElementById("search");
const step = arguments[0], began = performance.now();
ACTION;
graph.getContext("2d").getImageData(0, 0, 1, 1);
return performance.now() - began;
"""
ACTIONS = {
    "zoom": 'point(graph, "click", 40 + step, 20 * (4 + step % 3) + 5)',
    "a letter in the search": 'search.value = "f" + step; search.dispatchEvent(new Event("input"))',
    "a step of a drag": """if (!step) point(timeline, "pointerdown", 100, 40);
        point(timeline, "pointermove", 600 + 40 * step, 40)""",
    "invert (the first time sorts)": 'key("i")',
}


def _description():
    """Stacks of 10 to 40 frames, which branch off earlier ones as real stacks do."""
    generator = random.Random(1)
    stacks = [("main",)]
    seen = set(stacks)
    while len(stacks) < STACKS:
        stack = generator.choice(stacks)[: generator.randrange(1, 36)]
        more = max(generator.randrange(1, 6), 10 - len(stack))
        stack += tuple(f"f{generator.randrange(2000)}" for _ in range(more))
        if stack not in seen:
            seen.add(stack)
            stacks.append(stack)
    rows = (
        f"row {i * SECONDS // STACKS} {generator.randrange(1, 9)} app\t" + "\t".join(stack)
        for i, stack in enumerate(stacks)
    )
    return "\n".join([f"profile {SECONDS}", *rows, ""])


def bench_flame_page(bench):
    """The flame graph page with 100,000 distinct stacks, in headless Chromium without a GPU"""
    path = bench.folder / "flame.html"
    with path.open("w") as out:
        run(helper_program("render-made"), "page", stdin_data=_description(), stdout=out)
    bench.row("size", path.stat().st_size / 1e6, "MB")
    loads = []
    with browser(bench.folder) as driver:
        for name, action in ACTIONS.items():
            Page(driver, path)
            load = "return performance.getEntriesByType('navigation')[0].domComplete"
            loads.append(driver.execute_script(load))
            script = TIMED.replace("ACTION", action)
            bench.row(name, [driver.execute_script(script, step) for step in range(9)], "ms")
    bench.row("open", loads, "ms")
