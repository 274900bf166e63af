"""app.py SOCKET [slow]: a web application. With `slow`, its pattern for addresses backtracks."""

import json
import re
import socketserver
import sys
from http.server import BaseHTTPRequestHandler

ADDRESS = re.compile(r"^(\w+\.?)+@\w+$" if "slow" in sys.argv else r"^[\w.]+@\w+$")


def validate_address(text):
    return bool(ADDRESS.match(text))


def render_catalog():
    return json.dumps([{"id": n, "name": f"teapot {n}"} for n in range(1000)]).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        validate_address("a" * 18)
        body = render_catalog()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


socketserver.UnixStreamServer(sys.argv[1], Handler).serve_forever()
