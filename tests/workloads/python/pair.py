"""pair.py SECONDS: two threads each use that much CPU time. It starts fast under emulation."""

import _thread
import sys
import time

SECONDS = float(sys.argv[1])


def numbers():
    for number in range(3000):
        yield number + 1


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(numbers())


def left():
    spin(SECONDS)


def right(done):
    spin(SECONDS)
    done.release()


def nap():
    time.sleep(SECONDS)


nap()
done = _thread.allocate_lock()
done.acquire()
_thread.start_new_thread(right, (done,))
left()
done.acquire()
nap()
