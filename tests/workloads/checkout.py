"""checkout.py LEDGER: the service of scripts/demo. It takes orders at a steady pace, and writes
each to LEDGER under a lock. After SIGUSR1, its pattern for addresses backtracks for two seconds.
"""

import fcntl
import json
import re
import signal
import sys
import time

ADDRESS = re.compile(r"^(\w+\.?)+@[\w.]+$")
odd_until = 0.0


def meet_odd_customer(*_):
    global odd_until
    odd_until = time.monotonic() + 2


def validate_address(address):
    return bool(ADDRESS.match(address))


def price_basket():
    return sum(item["price"] for item in [{"price": n % 97} for n in range(5000)])


def write_ledger(order):
    with open(sys.argv[1], "w") as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        json.dump(order, ledger)


def take_order(address):
    write_ledger({"valid": validate_address(address), "total": price_basket()})


def serve():
    print("ready", flush=True)
    while True:
        take_order("a" * 20 if time.monotonic() < odd_until else "a@example.org")
        time.sleep(0.005)


signal.signal(signal.SIGUSR1, meet_odd_customer)
serve()
