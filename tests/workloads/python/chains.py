"""chains.py LIBRARY: for each line "TASK SECONDS", uses that much CPU time and prints "done".

A line that calls one of these functions names it, if only in a comment. The tests judge by that.
"""

import asyncio
import ctypes
import os
import sys
import threading
import time

library = ctypes.CDLL(sys.argv[1])
library.native_spin.argtypes = [ctypes.c_double]


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        total = 0
        for number in range(3000):
            total += number


def tiny(number):
    return number + 1


def small(number):
    return tiny(number) + tiny(number)


class Box:
    def __init__(self, number):
        self.number = small(number)


class Shop:
    def checkout(self, seconds):
        def größe():
            spin(seconds / 2)

        größe()
        end = time.thread_time() + seconds / 2
        while time.thread_time() < end:
            for number in range(1000):
                Box(number)  # __init__


def methods(seconds):
    Shop().checkout(seconds)


def produce(seconds):
    for _ in range(20):
        spin(seconds / 20)
        yield


def relay(seconds):
    yield from produce(seconds)


def generators(seconds):
    for _ in relay(seconds):
        pass


async def query(seconds):
    for _ in range(10):
        spin(seconds / 10)
        await asyncio.sleep(0)


async def handle(seconds):
    await query(seconds)


async def serve(seconds):
    await asyncio.gather(handle(seconds / 2), handle(seconds / 2))


def coroutines(seconds):
    asyncio.run(serve(seconds))  # handle query


def left(seconds):
    spin(seconds)


def right(seconds):
    spin(seconds)


def threads(seconds):
    stop = threading.Event()
    busy = [threading.Thread(target=task, args=[seconds / 2]) for task in (left, right)]
    idle = [threading.Thread(target=stop.wait) for _ in range(12)]
    for thread in idle + busy:
        thread.start()
    for thread in busy:
        thread.join()
    stop.set()


@ctypes.CFUNCTYPE(None, ctypes.c_double)
def called_back(seconds):
    spin(seconds / 2)
    library.native_spin(seconds / 2)


def native(seconds):
    library.native_call(called_back, ctypes.c_double(seconds))


def descend(depth, seconds):
    return descend(depth - 1, seconds) if depth else spin(seconds)


def deep(seconds):
    descend(300, seconds)


def too_deep(seconds):
    descend(800, seconds)


def make(number):
    """Its objects take the addresses of those before it. Its line and its file tell its number."""
    source = "\n" * (number % 50) + f"def made_{number:06}(seconds): spin(seconds)"
    names = {"spin": spin}
    exec(compile(source, f"<made {number:06}>", "exec"), names)
    return names.pop(f"made_{number:06}")


def lane_0(number, seconds):
    make(number)(seconds)


def lane_1(number, seconds):
    make(number)(seconds)


def lane_2(number, seconds):
    make(number)(seconds)


def fresh_code(seconds):
    for number in range(int(seconds / 0.005)):
        (lane_0, lane_1, lane_2)[number % 3](number, 0.005)


def in_child(seconds):
    spin(seconds)


def forks(seconds):
    if not os.fork():
        in_child(seconds)
        os._exit(0)
    os.wait()


def nap(seconds):
    time.sleep(seconds)


def naps(seconds):
    for _ in range(3):
        nap(seconds / 3)


def main():
    print("ready", flush=True)
    for line in sys.stdin:
        task, seconds = line.split()
        globals()[task](float(seconds))  # any
        print("done", flush=True)


main()
