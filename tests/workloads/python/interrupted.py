"""interrupted.py: for each line "SECONDS", prints the percentage of that time that it did not run.

It reads the clock under 40 different functions, and adds up the gaps between the readings.
"""

import sys
import time

DEPTH = 40
GAP_NS = 1500


def watch(seconds):
    clock = time.monotonic_ns
    began = last = clock()
    end, taken = began + seconds * 1e9, 0
    while last < end:
        now = clock()
        if now - last > GAP_NS:
            taken += now - last
        last = now
    return 100 * taken / (last - began)


names = {f"level_{DEPTH}": watch}
for level in range(DEPTH):
    exec(f"def level_{level}(seconds): return level_{level + 1}(seconds)", names)
print("ready", flush=True)
for line in sys.stdin:
    print(names["level_0"](float(line)), flush=True)
