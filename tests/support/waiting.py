"""Waiting for a condition, so that no test depends on how fast the machine is."""

import time


def wait_for(condition, what="the condition", timeout=60, interval=0.02):
    """Calls `condition` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s in vain for {what}"
        time.sleep(interval)
        interval = max(interval, min(interval * 1.3, 0.25))
    return value
