"""The flame graph page in headless Chromium, used as a person would: pointer, keys and eyes."""

import contextlib
import os

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By

from support.needs import need_program
from support.waiting import wait_for

ROW_HEIGHT = 20
_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900"""


@contextlib.contextmanager
def browser(folder):
    options = webdriver.ChromeOptions()
    options.binary_location = need_program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in [*_FLAGS.split(), f"--user-data-dir={folder}/chromium"]:
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    driver = webdriver.Chrome(service=Service(need_program("chromedriver")), options=options)
    try:
        yield driver
    finally:
        driver.quit()


class Page:
    """Places are a row of the graph, from 0 at the top, and a share of the width, from 0 to 1."""

    def __init__(self, driver, path, scheme="light"):
        self.driver = driver
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        driver.get("about:blank")
        driver.get(path if isinstance(path, str) else path.as_uri())

    def element(self, name):
        return self.driver.find_element(By.ID, name)

    def text(self, name):
        return self.element(name).text

    def wait_for_text(self, name, wanted):
        wait_for(lambda: wanted in self.text(name), f"{wanted!r} in #{name}")
        return self.text(name)

    def rows(self, selector):
        """The cells' texts, of the table rows in SELECTOR."""
        script = """return [...document.querySelectorAll(arguments[0] + " tr")].map(
            (row) => [...row.cells].map((cell) => cell.firstChild?.textContent ?? ""))"""
        return self.driver.execute_script(script, selector)

    @contextlib.contextmanager
    def sized(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        try:
            yield
        finally:
            self.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def _actions(self):
        return ActionChains(self.driver, duration=0)

    def _pointing(self, canvas, across, y):
        box = self.element(canvas).rect
        actions = self._actions()
        x = box["x"] + across * box["width"]
        actions.w3c_actions.pointer_action.move_to_location(int(x), int(box["y"] + y))
        actions.w3c_actions.key_action.pause()
        return actions

    def hover(self, row, across):
        """The lines of the tooltip; none where there is no frame."""
        self._pointing("graph", across, (row + 0.5) * ROW_HEIGHT).perform()
        return self.text("tooltip").splitlines()

    def hover_time(self, across):
        self._pointing("timeline", across, 50).perform()
        return self.text("tooltip").splitlines()

    def click(self, row, across):
        self._pointing("graph", across, (row + 0.5) * ROW_HEIGHT).click().perform()

    def drag_time(self, start, end, holding=None):
        width = self.element("timeline").rect["width"]
        actions = self._pointing("timeline", start, 50)
        if holding:
            actions.key_down(holding)
        actions.click_and_hold().move_by_offset(int((end - start) * width), 0).release()
        if holding:
            actions.key_up(holding)
        actions.perform()

    def press(self, *keys, holding=None):
        actions = self._actions()
        if holding:
            actions.key_down(holding).send_keys(*keys).key_up(holding).perform()
        else:
            actions.send_keys(*keys).perform()

    def pixel(self, canvas, across, y):
        """Red, green and blue."""
        script = """const [canvas, across, y] = arguments;
            return [...canvas.getContext("2d").getImageData(across * canvas.width, y, 1, 1).data]"""
        return self.driver.execute_script(script, self.element(canvas), across, y)[:3]

    def colour(self, row, across):
        return self.pixel("graph", across, row * ROW_HEIGHT + 2)

    def complaints(self):
        """Script errors, and loads that the page's policy refused."""
        return [entry for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]


class SettledPage(Page):
    """The served page, which is looked at only when the server's answers are in."""

    _IS_IDLE = """return ["time", "content"].every(
        (id) => document.getElementById(id).ariaBusy === "false")"""

    def _settle(self):
        wait_for(lambda: self.driver.execute_script(self._IS_IDLE), "the server's answers")

    def element(self, name):
        self._settle()
        return super().element(name)

    def _actions(self):
        self._settle()
        return super()._actions()

    def rows(self, selector):
        self._settle()
        return super().rows(selector)
