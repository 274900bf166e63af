"""visitors.py WEB REDIS: steady requests to nginx and redis, at these Unix sockets."""

import contextlib
import socket
import sys
import threading
import time


def visit(path, request, interval):
    while True:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            connection.sendall(request)
            while connection.recv(65536):
                pass
        time.sleep(interval)


threading.Thread(target=visit, args=(sys.argv[1], b"GET / HTTP/1.0\r\n\r\n", 0.015)).start()
visit(sys.argv[2], b"INCR visits\r\nQUIT\r\n", 0.005)
