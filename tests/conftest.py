"""Fixtures for every Python test. The helpers behind them are in support/."""

import contextlib
import itertools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.needs import need_sampling
from support.programs import Perfctl, running

SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "detect_stack_use_after_return=1",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1:second_deadlock_stack=1:atexit_sleep_ms=0",
}


def pytest_configure():
    """SIGTERM must tear the fixtures down too, or their programs would outlive the run."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # pytest 8 loads readline, which exports a width that perfctl would fit its tables to.
    os.environ.pop("COLUMNS", None)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """Under CI a skip is a failure, so that a missing tool or privilege cannot hide a test."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") and "optional: " not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skipped under CI: {report.longrepr}"


def pytest_collection_modifyitems(items):
    if choice := os.environ.get("PERFCOMP_ALONE"):
        items[:] = [i for i in items if bool(i.get_closest_marker("alone")) == (choice == "yes")]


@pytest.fixture(scope="session", autouse=True)
def sanitizer_logs():
    """A folder in which any program that a test starts, as any user, leaves its reports."""
    with tempfile.TemporaryDirectory(prefix="perfcomp-sanitizer-") as folder:
        os.chmod(folder, 0o1777)
        for name, options in SANITIZER_OPTIONS.items():
            os.environ[name] = f"{options}:exitcode=86:log_path={folder}/report"
        yield Path(folder)
        fail_on_sanitizer_reports(Path(folder))


def fail_on_sanitizer_reports(folder):
    reports = []
    for path in folder.iterdir():
        reports.append(path.read_text(errors="replace"))
        path.unlink()
    # A program that a test kills in the middle of its leak check leaves a note, but no finding.
    if findings := [text for text in reports if "SUMMARY: " in text or "runtime error" in text]:
        pytest.fail("\n".join(findings), pytrace=False)


@pytest.fixture(autouse=True)
def no_sanitizer_reports(sanitizer_logs):
    yield
    fail_on_sanitizer_reports(sanitizer_logs)


@contextlib.contextmanager
def scratch_folder():
    folder = Path(tempfile.mkdtemp(prefix="perfcomp-"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        if not os.environ.get("PERFCOMP_KEEP"):
            shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def scratch():
    """Like tmp_path, but short enough for sockets, and open to other users."""
    with scratch_folder() as folder:
        yield folder


@pytest.fixture(scope="module")
def module_scratch():
    """For a recording that all the tests of a file share."""
    with scratch_folder() as folder:
        yield folder


@pytest.fixture
def perfctl(scratch):
    """perfctl in `scratch`, with no daemon and the store `scratch/store`."""
    return Perfctl(scratch, scratch / "control.sock", scratch / "store")


@pytest.fixture
def new_daemon(scratch):
    """Makes daemons that are not started yet. At the end each must stop cleanly."""
    need_sampling()
    numbers = itertools.count(1)
    with contextlib.ExitStack() as stack:

        def make(**options):
            daemon = Daemon(scratch / f"daemon{next(numbers)}", **options)
            stack.callback(lambda: print(daemon.log()[-8000:]))
            return stack.enter_context(daemon)

        yield make


@pytest.fixture
def daemon(new_daemon):
    """A running daemon with an empty store and no session."""
    return new_daemon().start()


@pytest.fixture
def spawn():
    """Starts programs in the background, and kills them and their children at the end."""
    with contextlib.ExitStack() as stack:
        yield lambda *command, **options: stack.enter_context(running(*command, **options))
