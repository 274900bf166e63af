"""deploy.py PATTERN SECONDS: a service with three handlers, one of which matches with PATTERN."""

import json
import re
import sys
import time

ADDRESS = re.compile(sys.argv[1])


def handle_signup(text):
    return ADDRESS.match(text)


def handle_search(text):
    return sorted(text * 400)


def handle_status(text):
    return json.dumps({"echo": [text] * 100})


def serve(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for handler in (handle_signup, handle_search, handle_status):
            for _ in range(10):
                handler("a" * 14 + "!")
        time.sleep(0.01)


serve(float(sys.argv[2]))
